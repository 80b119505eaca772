import numpy as np
import pytest
import torch
from scipy import special, stats

from dpgen.estimation.shrinkage import (
    DISPERSIONS,
    nearest_proportions,
    positive_proportions,
    posterior,
)

GRID = np.linspace(0, 1, 20_001) ** 2


def found(noisy, sd, expected, least_variance, tail=0.3, evidence=0.5):
    given = noisy, np.full(len(noisy), sd**2), expected, least_variance
    return [each.numpy() for each in posterior(*map(torch.from_numpy, given), tail, evidence)]


def moments_by_quadrature(noisy, sd, expected, variance):
    """The integrals of 1, x and x² under prior × likelihood."""
    scale = np.sqrt(2 / np.pi) * (expected + variance / expected)
    filled = expected / stats.halfnorm.mean(scale=scale)
    if filled < 1:
        density = filled * stats.halfnorm.pdf(GRID, scale=scale)
    else:
        spread = variance**0.5
        density = stats.norm.pdf(GRID, expected, spread) / special.ndtr(expected / spread)
    joint = density * stats.norm.pdf(noisy, GRID, sd)
    spike = max(1 - filled, 0) * stats.norm.pdf(noisy, 0, sd)
    return np.trapezoid([joint, joint * GRID, joint * GRID**2], GRID) + np.array([spike, 0, 0])


def test_the_posterior_matches_quadrature_of_the_hierarchical_model():
    expected = np.array([0.5, 0.3, 0.19, 0.009, 0.001])
    noisy, sd, least = np.array([0.47, 0.31, 0.15, -0.01, 0.06]), 0.015, expected / 1e4
    integrals = np.array(
        [
            [
                moments_by_quadrature(y, sd, e, v + dispersion * e**1.5)
                for y, e, v in zip(noisy, expected, least, strict=True)
            ]
            for dispersion in DISPERSIONS.tolist()
        ]
    )
    given_typical = np.array(
        [
            np.average(integrals[at:], axis=0, weights=0.3 ** np.arange(len(integrals) - at))
            for at in range(len(integrals))
        ]
    )
    belief = special.softmax(0.5 * np.log(given_typical[..., 0]).sum(axis=1))
    _, mean, square = np.tensordot(belief, given_typical / given_typical[..., :1], 1).T
    means, variances = found(noisy, sd, expected, least)
    np.testing.assert_allclose(means, mean, rtol=1e-3)
    np.testing.assert_allclose(variances, square - mean**2, rtol=1e-3)


@pytest.mark.parametrize("sd", [1e-4, 1e-7, 1e-11])
def test_with_little_noise_the_posterior_is_the_measurement(sd):
    noisy, expected = np.array([0.6, 0.3, 0.1]), np.array([0.2, 0.3, 0.5])
    means, variances = found(noisy, sd, expected, expected / 1e4)
    np.testing.assert_allclose(means, noisy, atol=sd / 10)
    np.testing.assert_allclose(variances, sd**2, rtol=0.01)


def test_shrinking_a_sparse_table_beats_both_the_counts_and_the_model():
    rng = np.random.default_rng(0)
    true, expected = rng.dirichlet(np.full(400, 0.2)), np.full(400, 1 / 400)
    noisy = true + rng.normal(0, 0.003, 400)
    means, _ = found(noisy, 0.003, expected, expected / 1e5)
    errors = [np.square(each - true).sum() for each in (means, noisy.clip(0), expected)]
    assert errors[0] < 0.8 * min(errors[1:])


def test_nearest_proportions():
    np.testing.assert_allclose(nearest_proportions(np.array([0.9, 0.3, -0.2])), [0.8, 0.2, 0])


def test_counts_that_noise_has_cancelled_still_give_positive_proportions():
    proportions = positive_proportions(np.array([9.8, -9.8]), 10)
    assert proportions.sum() == pytest.approx(1)
    assert 0 < proportions[1] < 0.01
