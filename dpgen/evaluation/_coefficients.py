"""One logistic model, fitted to each table, as an analyst who trusts the rows would fit it."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression

from dpgen.learning._options import PRIOR_SD
from dpgen.tables._features import Features, labels
from dpgen.tables._table import Table

SDS_95 = 1.96
COLUMNS = ["term", "trained_on", "mean", "sd", "lower", "upper", "scale"]


def compared_coefficients(tables: Mapping[str, Table]) -> pd.DataFrame:
    """Modes and normal intervals, on the columns' own scale. A table of one outcome has none.

    `scale` is a number's sd in the table named "real". A weak prior keeps rare terms finite.
    """
    features = Features.scaled_to([tables["real"]])
    terms, scales, fitted = [term.name for term in features.terms], features.scales, []
    for role, table in tables.items():
        matrix, outcomes = features.matrix(table), labels(table)
        if not terms or not 0 < outcomes.sum() < len(outcomes):
            continue
        model = LogisticRegression(C=PRIOR_SD**2, fit_intercept=False, solver="newton-cholesky")
        risks = model.fit(matrix, outcomes).predict_proba(matrix)[:, 1]
        precision = (matrix.T * (risks * (1 - risks))) @ matrix + np.eye(features.width) / model.C
        mean = model.coef_[0, 1:] / scales
        sd = np.sqrt(np.diag(np.linalg.inv(precision)))[1:] / scales
        values = terms, role, mean, sd, mean - SDS_95 * sd, mean + SDS_95 * sd, scales
        fitted.append(pd.DataFrame(dict(zip(COLUMNS, values, strict=True))))
    return pd.concat(fitted, ignore_index=True) if fitted else pd.DataFrame(columns=COLUMNS)
