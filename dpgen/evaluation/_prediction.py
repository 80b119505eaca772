"""Train on one table, test on real rows."""

import numpy as np
import pandas as pd
from sklearn.dummy import DummyClassifier
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss, roc_auc_score

from dpgen.tables._features import Features, labels
from dpgen.tables._table import Table


def prediction_scores(sources: dict[str, Table], test: Table) -> pd.DataFrame:
    """The AUROC and log score on `test` of two models, each fitted to each source."""
    outcomes = labels(test)
    rankable = 0 < outcomes.sum() < len(outcomes)
    rows = []
    for source, table in sources.items():
        features, seen = Features.scaled_to([table]), labels(table)
        models = {
            "logistic": LogisticRegression(max_iter=1_000),
            "boosted_trees": HistGradientBoostingClassifier(
                max_depth=4, early_stopping=False, random_state=0
            ),
        }
        for name, model in models.items():
            fitted = model if 0 < seen.sum() < len(seen) else DummyClassifier()
            fitted.fit(features.matrix(table), seen)
            risks = fitted.predict_proba(features.matrix(test)) @ fitted.classes_
            rows.append(
                {
                    "model": name,
                    "trained_on": source,
                    "auroc": roc_auc_score(outcomes, risks) if rankable else np.nan,
                    "log_score": log_loss(outcomes, risks, labels=[False, True]),
                }
            )
    return pd.DataFrame(rows)
