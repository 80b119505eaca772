"""Scores of a synthetic CSV, with no code from dpgen."""

import math
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import yaml
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import roc_auc_score

MOST_SETS, MOST_ROWS = 2_000, 1_000_000


def _schema(table: Path) -> dict[str, Any]:
    return yaml.safe_load((table / "schema.yaml").read_text())


def _read(table: Path, path: Path) -> pd.DataFrame:
    """Numbers and categories. Ids and dates are not scored."""
    kinds: dict[str, Any] = {
        name: pd.CategoricalDtype(list(map(str, spec["values"]))) if "values" in spec else float
        for name, spec in _schema(table)["columns"].items()
        if "values" in spec or spec["type"] in ("integer", "float")
    }
    return pd.read_csv(path, dtype=kinds, keep_default_na=False, na_values=[""], nrows=MOST_ROWS)[
        list(kinds)
    ]


def scores(table: Path, synthetic: Path) -> dict[str, float]:
    """The three-way and correlation errors, and two AUCs of boosted trees.

    One is of trees fitted to the synthetic rows, on the real test rows. The other is of trees that
    tell real rows from synthetic ones, where 0.5 is best.
    """
    real, fake, schema = _read(table, table / "train.csv"), _read(table, synthetic), _schema(table)
    found = {"tvd3": three_way_errors(table, synthetic, 10)[0]}
    gaps = (_correlations(real) - _correlations(fake).fillna(0)).to_numpy()
    if len(gaps) > 1:
        found["correlation"] = float(np.sqrt(np.nanmean(gaps[np.triu_indices(len(gaps), 1)] ** 2)))
    if "positive" in schema and (table / "test.csv").exists():
        target, test = schema["target"], _read(table, table / "test.csv")
        fitted, scored = (
            (rows.drop(columns=target), rows[target] == str(schema["positive"]))
            for rows in (fake, test)
        )
        found["auc_gbm"] = _auc(*fitted, *scored)
    both = pd.concat([real, fake], ignore_index=True)
    is_real = pd.Series(both.index < len(real))
    first = np.random.default_rng(0).random(len(both)) < 0.5
    return found | {"detection": _auc(both[first], is_real[first], both[~first], is_real[~first])}


def _correlations(rows: pd.DataFrame) -> pd.DataFrame:
    """Of the ranks of numbers and of categories with two values."""
    two = [name for name in rows.select_dtypes("category") if len(rows[name].cat.categories) == 2]
    codes = {str(name): rows[name].cat.codes.mask(rows[name].isna()) for name in two}
    return rows.select_dtypes(float).assign(**codes).corr("spearman")


def _auc(rows: pd.DataFrame, labels: pd.Series, test: pd.DataFrame, truth: pd.Series) -> float:
    trees = HistGradientBoostingClassifier(categorical_features="from_dtype", random_state=0)
    return float(roc_auc_score(truth, trees.fit(rows, labels).decision_function(test)))


def three_way_errors(table: Path, synthetic: Path, *quantiles: int) -> list[float]:
    """The mean total variation distance over sets of three columns, for each number of quantiles.

    Numbers are cut at the real quantiles, and a missing value is a cell of its own. Of too many
    sets, a fixed random sample is taken.
    """
    real, fake = _read(table, table / "train.csv"), _read(table, synthetic)
    columns = list(real.columns)
    sets = list(combinations(columns, min(3, len(columns))))
    chosen = np.random.default_rng(0).permutation(len(sets))[:MOST_SETS]
    errors = []
    for count in quantiles:
        codes = {name: _codes(real[name], fake[name], count) for name in columns}
        distances = [_distance([codes[name] for name in sets[at]], len(real)) for at in chosen]
        errors.append(float(np.mean(distances)))
    return errors


def _codes(real: pd.Series, fake: pd.Series, quantiles: int) -> tuple[np.ndarray, int]:
    """Both tables' cells of one column, the real rows first, and the number of cells."""
    both = pd.concat([real, fake])
    if real.dtype == float:
        edges = np.nanquantile(real, np.arange(1, quantiles) / quantiles, method="lower")
        both = pd.Series(np.searchsorted(edges, both)).mask(both.isna().to_numpy())
    codes, distinct = pd.factorize(both, use_na_sentinel=False)
    return codes, len(distinct)


def _distance(columns: list[tuple[np.ndarray, int]], real_rows: int) -> float:
    cells = np.zeros(len(columns[0][0]), dtype=np.int64)
    for codes, size in columns:
        cells *= size
        cells += codes
    size = math.prod(size for _, size in columns)
    real, fake = (
        np.bincount(part, minlength=size) / len(part) for part in np.split(cells, [real_rows])
    )
    return float(np.abs(real - fake).sum() / 2)
