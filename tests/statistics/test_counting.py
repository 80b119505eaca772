import numpy as np
import pytest
import torch

from dpgen.statistics import counting
from dpgen.statistics.counting import CPU, Incidence, by_column, counts_of
from dpgen.statistics.marginal import Axis, CodedRows, Marginal

SIZES = (2, 3, 2, 200, 190)
A, B, C, D, E = (Axis.whole(column, size) for column, size in enumerate(SIZES))
MERGED = Axis(1, np.array([1, 0, 1]))
SMALL = [
    Marginal(()),
    Marginal((A,)),
    Marginal((MERGED, C)),
    Marginal((C, B, A)),
    Marginal((A, MERGED, C), parity=True),
    Marginal((D, B)),
]
CASES = {
    "small": SMALL,
    "more than three columns": [
        *SMALL,
        Marginal((A, B, C, D)),
        Marginal((A, B, C, D), parity=True),
    ],
    "more cells than an int16 holds": [*SMALL, Marginal((D, E))],
}


def cells_by_loop(marginal, codes):
    cells = []
    for row in codes:
        groups = [axis.groups[row[axis.column]] for axis in marginal.axes]
        cell = 0
        for axis, group in zip(marginal.axes, groups, strict=True):
            cell = cell * axis.size + group
        cells.append(sum(groups) % 2 if marginal.parity else cell)
    return np.array(cells)


@pytest.mark.parametrize("compiled", [{"cpu"}, set()], ids=["kernels", "PyTorch"])
@pytest.mark.parametrize("case", CASES)
def test_counts_and_sums_match_a_loop(case, compiled, monkeypatch):
    monkeypatch.setattr(counting, "COMPILED", compiled)
    monkeypatch.setitem(counting.CHUNK_VALUES, "cpu", 1)  # the rows then come in several chunks
    rng, marginals = np.random.default_rng(0), CASES[case]
    codes, weights = rng.integers(SIZES, size=(8300, 5), dtype=np.int16), rng.random(8300)
    cells = {marginal: cells_by_loop(marginal, codes) for marginal in set(marginals)}
    expected = [np.bincount(cells[marginal], weights, marginal.size) for marginal in marginals]

    found = counts_of(marginals, by_column(codes, CPU), torch.from_numpy(weights))
    for marginal, counts, by_loop in zip(marginals, found, expected, strict=True):
        np.testing.assert_allclose(counts, by_loop)
        np.testing.assert_allclose(CodedRows(codes).counts(marginal, weights), by_loop)

    incidence = Incidence(marginals, by_column(codes, CPU))
    np.testing.assert_allclose(incidence.totals(torch.from_numpy(weights)), np.hstack(expected))
    values = [rng.normal(size=marginal.size) for marginal in marginals]
    sums = sum(own[cells[marginal]] for marginal, own in zip(marginals, values, strict=True))
    np.testing.assert_allclose(
        incidence.scores(torch.from_numpy(np.hstack(values))), sums, atol=1e-4
    )


def test_no_rows_give_counts_of_zero():
    codes = by_column(np.zeros((0, 5), dtype=np.int16), CPU)
    found = counts_of(SMALL, codes, torch.zeros(0, dtype=torch.float64))
    assert [counts.tolist() for counts in found] == [[0] * marginal.size for marginal in SMALL]
