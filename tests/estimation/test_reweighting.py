import numpy as np
from scipy import optimize, special

from dpgen.estimation.reweighting import Potential, nearest_shares, refit
from dpgen.marginals.marginal import Axis, CodedRows, Marginal, Measurement

ROWS = CodedRows(np.array(list(np.ndindex(2, 3, 2)) * 20))
EVEN = np.full(len(ROWS), 1 / len(ROWS))
A, B, C = Axis.whole(0, 2), Axis.whole(1, 3), Axis.whole(2, 2)


def test_counts_on_merged_codes_match_a_loop():
    marginal = Marginal((Axis(1, np.array([1, 0, 1])), C))
    weights, expected = np.random.default_rng(0).random(len(ROWS)), np.zeros((2, 2))
    for (_, b, c), weight in zip(ROWS.codes, weights, strict=True):
        expected[[1, 0, 1][b], c] += weight
    np.testing.assert_allclose(ROWS.counts(marginal, weights), expected.ravel())


def test_iterative_scaling_finds_the_minimum_that_a_general_optimiser_does():
    rng = np.random.default_rng(0)
    potentials = [
        Potential(Marginal(axes), rng.dirichlet(np.full(6, 5)), 0.05, np.zeros(6))
        for axes in [(A, B), (B, C)]
    ]

    def objective(logits):
        weights = np.tile(special.softmax(logits), 20) / 20
        misfit = [np.square(ROWS.counts(p.marginal, weights) - p.target).sum() for p in potentials]
        return special.rel_entr(weights, EVEN).sum() + sum(misfit) / (2 * 0.05)

    best = special.softmax(optimize.minimize(objective, np.zeros(12)).x)
    np.testing.assert_allclose(20 * refit(ROWS, EVEN, potentials, passes=200)[:12], best, atol=1e-4)


def test_a_measurement_is_followed_only_as_far_as_its_noise_allows():
    def fitted(sd):
        measured = Measurement(Marginal((A,)), np.array([700.0, 300.0]), sd)
        potential = Potential.of(measured, np.full(2, 0.5), 1000)
        return ROWS.counts(measured.marginal, refit(ROWS, EVEN, [potential], passes=50))[0]

    assert abs(fitted(5) - 0.7) < 0.002
    assert 0.5 < fitted(400) < 0.63


def test_a_cell_that_no_row_fills_keeps_a_small_theta():
    # With a huge θ there, the next Gibbs sweep would move every row into the cell.
    potential = Potential(Marginal((Axis.whole(0, 3),)), np.full(3, 1 / 3), 1e-5, np.zeros(3))
    refit(ROWS, EVEN, [potential], passes=100)
    assert 0 < potential.theta[2] - potential.theta[:2].max() < 3


def test_nearest_shares():
    np.testing.assert_allclose(nearest_shares(np.array([0.9, 0.3, -0.2])), [0.8, 0.2, 0])


def test_measurements_that_disagree_do_not_drive_theta_to_its_limit():
    # Opposed terms cancel on the pool, but a Gibbs sweep would find rows where they do not.
    potentials = [
        Potential.of(Measurement(Marginal((A,)), np.array(counts), 200), np.full(2, 0.5), 100_000)
        for counts in ([90_020.0, 9_980.0], [89_980.0, 10_020.0])
    ]
    refit(ROWS, EVEN, potentials, passes=3000)
    assert max(np.abs(potential.theta).max() for potential in potentials) < 4
