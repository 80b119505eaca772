import numpy as np

from dpgen.estimation.reweighting import Margins
from dpgen.marginals.marginal import Axis, Marginal, Measurement

A, B = Axis.whole(0, 2), Axis.whole(1, 3)


def test_a_sum_and_a_one_way_count_are_averaged_by_their_precision():
    margins = Margins(
        [
            Measurement(Marginal((A,)), np.array([600.0, 400.0]), 2),
            Measurement(Marginal((B,)), np.array([300.0, 300.0, 400.0]), 1e6),
        ]
    )
    cells = np.array([100.0, 200, 340, 100, 100, 160])
    agreed = margins.reconcile(Measurement(Marginal((A, B)), cells, 2)).counts.reshape(2, 3)
    # The sums 640 and 360 have three times the variance of the counts 600 and 400.
    np.testing.assert_allclose(agreed.sum(axis=1), [610, 390])
    np.testing.assert_allclose(margins.shares[0], [0.61, 0.39])
    np.testing.assert_allclose(margins.shares[1], [0.2, 0.3, 0.5])


def test_counts_that_noise_has_cancelled_still_give_shares():
    (shares,) = Margins([Measurement(Marginal((A,)), np.array([98.0, -98.0]), 100)]).shares
    np.testing.assert_allclose(shares, [0.99, 0.01])
