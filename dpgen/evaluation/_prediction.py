"""Train on one table, test on real rows."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

import numpy as np
import pandas as pd
from sklearn.dummy import DummyClassifier
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import average_precision_score, log_loss, roc_auc_score

from dpgen.tables._features import Features, labels
from dpgen.tables._table import Table

MOST_FOREST_ROWS = 20_000  # for each tree
MOST_REGRESSION_ROWS = 100_000


def prediction_scores(sources: Mapping[str, Table], test: Table) -> pd.DataFrame:
    """The scores on `test` of three classifiers, each fitted to each source."""
    outcomes = labels(test)
    rankable = 0 < outcomes.sum() < len(outcomes)
    rows = []
    for source, table in sources.items():
        features, seen = Features.scaled_to([table]), labels(table)
        models = {
            "logistic": LogisticRegression(max_iter=1_000),
            "random_forest": RandomForestClassifier(
                min_samples_leaf=5, max_samples=min(len(table), MOST_FOREST_ROWS), random_state=0
            ),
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
                    "accuracy": np.mean((risks > 0.5) == outcomes),
                    "pr_auc": average_precision_score(outcomes, risks) if rankable else np.nan,
                }
            )
    return pd.DataFrame(rows)


def regression_scores(
    sources: Mapping[str, Table], test: Table, columns: Iterable[str]
) -> pd.DataFrame:
    """The RMSE on `test` of a linear model of each numeric column on all the others."""
    rows = []
    for column in columns:
        scored = _predicting(test, column)
        for source, table in sources.items():
            seen = _predicting(table, column)
            if len(seen) and len(scored):
                features = Features.scaled_to([seen])
                # The slight penalty only settles terms that the rows cannot tell apart.
                model = Ridge(alpha=1).fit(features.matrix(seen), seen.column(column))
                errors = model.predict(features.matrix(scored)) - scored.column(column)
                rows.append((column, source, np.sqrt(np.square(errors).mean())))
    return pd.DataFrame(rows, columns=["column", "trained_on", "rmse"])


def _predicting(table: Table, column: str) -> Table:
    known = np.flatnonzero(~np.isnan(table.column(column)))
    spaced = known[:: 1 + len(known) // MOST_REGRESSION_ROWS]
    return Table(replace(table.schema, target=column, positive=None), table.values[spaced])
