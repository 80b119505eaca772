"""The three-way error of a synthetic CSV, with no code from dpgen."""

import math
from itertools import combinations
from pathlib import Path

import numpy as np
import pandas as pd
import yaml

MOST_SETS = 2_000


def three_way_errors(table: Path, synthetic: Path, *quantiles: int) -> list[float]:
    """The mean total variation distance over sets of three columns, for each number of quantiles.

    Numbers are cut at the real quantiles, and a missing value is a cell of its own. Of too many
    sets, a fixed random sample is taken.
    """
    columns = yaml.safe_load((table / "schema.yaml").read_text())["columns"]
    kinds = {name: "category" if "values" in spec else float for name, spec in columns.items()}
    real, fake = (
        pd.read_csv(path, dtype=kinds, keep_default_na=False, na_values=[""])
        for path in (table / "train.csv", synthetic)
    )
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
