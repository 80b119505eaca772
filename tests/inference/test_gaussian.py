import numpy as np
import pytest
from scipy import stats

from dpgen.inference.gaussian import GaussianModel, GaussianPrior, log_normal_laplace, predictive

X = np.linspace(-3, 3, 13)
PRIOR = GaussianPrior(mean=1)


@pytest.mark.parametrize(("own", "rows"), [(0, 0), (2, 0), (0, 3), (5, 20), (5, 3000)])
def test_the_weighted_predictive_is_the_conjugate_student_t(own, rows):
    rng = np.random.default_rng(0)
    real, synthetic = rng.normal(size=own), rng.normal(0.5, 4, rows)
    values = np.r_[PRIOR.mean, real, synthetic]
    weights = np.r_[PRIOR.sd**-2, np.ones(own), np.full(rows, 0.5)]
    centre = np.average(values, weights=weights)
    shape = PRIOR.shape + weights[1:].sum() / 2
    scale = PRIOR.scale + weights @ (values - centre) ** 2 / 2
    exact = stats.t(2 * shape, centre, np.sqrt(scale / shape * (1 + 1 / weights.sum())))
    fitted = predictive(real, synthetic, GaussianModel(loss="weighted"), PRIOR, 1)
    np.testing.assert_allclose(fitted.log_density(X), exact.logpdf(X), atol=0.01)
    np.testing.assert_allclose(fitted.cdf(X), exact.cdf(X), atol=0.002)
    assert fitted.excess(3) == pytest.approx(exact.expect(lambda x: max(abs(x) - 3, 0)), abs=0.01)


def test_the_noise_aware_density_is_the_convolution():
    noise = np.linspace(-40, 40, 40001)
    products = stats.norm.pdf(X[:, None] - noise, scale=0.7) * stats.laplace.pdf(noise, scale=2)
    found = np.exp(log_normal_laplace(X, np.array(0.7), 2))
    np.testing.assert_allclose(found, np.trapezoid(products, noise), rtol=1e-4)


def test_the_noise_aware_model_sees_through_the_noise():
    rng = np.random.default_rng(0)
    noisy = rng.normal(size=5000) + rng.laplace(size=5000)
    fitted = predictive(noisy[:0], noisy, GaussianModel(loss="noise-aware"), PRIOR, 1)
    assert fitted.sigma @ fitted.weights == pytest.approx(1, abs=0.1)


def test_the_beta_model_ignores_outliers_and_is_unbiased_without_them():
    rows = np.r_[np.random.default_rng(0).normal(size=3000), np.full(100, 30.0)]
    fitted = predictive(rows[:0], rows, GaussianModel(loss="beta"), PRIOR, 1)
    np.testing.assert_allclose([fitted.mu, fitted.sigma] @ fitted.weights, [0, 1], atol=0.06)
