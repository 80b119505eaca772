import numpy as np
import pytest
import torch
from pyro import poutine

from dpgen.inference.engines import ENGINES, Draws, Effort, as_pyro_model, infer
from dpgen.inference.hmc import hmc
from dpgen.inference.logistic import BetaLoss, LikelihoodTerm, LogisticPosteriors, LogLoss
from dpgen.inference.signed_rows import SignedRows

LOSSES = [LogLoss(), BetaLoss(0.5)]


def plain_rows(rows):
    """From a matrix at [posterior, row, term]."""
    codes = rows.new_zeros(len(rows), 0, rows.shape[1], dtype=torch.int16)
    return SignedRows(rows.mT.contiguous(), rows.new_ones(rows.shape[2]).diag(), codes)


def posteriors(loss, terms):
    rng = np.random.default_rng(0)
    real, synthetic = (torch.from_numpy(rng.normal(0.3, 1, (2, n, terms))) for n in (20, 60))
    weights = real.new_tensor([0.5, 1.25])
    real, synthetic = plain_rows(real), plain_rows(synthetic)
    return LogisticPosteriors(
        LikelihoodTerm(real, LogLoss(), weights**0), LikelihoodTerm(synthetic, loss, weights), 2.0
    )


def test_the_beta_loss_has_its_check_values():
    values = BetaLoss(0.5).value(torch.tensor([0.0, -2.0]))
    np.testing.assert_allclose(values, [-0.942809, -0.111988], atol=1e-6)


@pytest.mark.parametrize("loss", LOSSES)
def test_gradients_and_curvatures_match_autograd_even_far_out(loss):
    margin = torch.tensor([-1e4, -30, -2, 0, 0.7, 30, 1e4], dtype=torch.float64, requires_grad=True)
    f = margin.sigmoid().detach()
    (gradient,) = torch.autograd.grad(loss.value(margin).sum(), margin)
    expected_loss = f * loss.value(margin) + (1 - f) * loss.value(-margin)
    (expected_gradient,) = torch.autograd.grad(expected_loss.sum(), margin, create_graph=True)
    (curvature,) = torch.autograd.grad(expected_gradient.sum(), margin)
    torch.testing.assert_close(loss.gradient(margin.detach()), gradient)
    torch.testing.assert_close(loss.expected_curvature(margin), curvature)


@pytest.mark.parametrize("loss", LOSSES)
def test_the_pyro_model_and_the_energy_are_one_density(loss):
    batch = posteriors(loss, terms=3)

    def gap(coefficients):
        conditioned = poutine.condition(as_pyro_model, {"parameters": coefficients[None]})
        log_density = poutine.trace(conditioned).get_trace(batch, 3).log_prob_sum()
        return log_density + batch.energy(coefficients[:, None]).sum()

    point = torch.arange(6, dtype=torch.float64).view(2, 3)
    torch.testing.assert_close(gap(point), gap(-point / 3))


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("engine", ENGINES)
def test_each_engine_agrees_with_quadrature(engine, loss):
    batch = posteriors(loss, terms=1)
    grid = torch.linspace(-8, 8, 4001, dtype=torch.float64)
    density = (-batch.energy(grid.expand(2, -1)[..., None])).softmax(dim=1)
    mean = density @ grid
    sd = (density @ grid**2 - mean**2).sqrt()
    effort = Effort(chains=2, warmup=40, draws=400)
    draws = infer(batch, engine, effort, torch.Generator().manual_seed(0))
    assert draws.converged.all()
    assert ((draws.parameters[..., 0].mean(dim=1) - mean).abs() < 0.15 * sd).all()
    torch.testing.assert_close(draws.parameters[..., 0].std(dim=1).double(), sd, rtol=0.12, atol=0)


def test_diagnostics_fail_chains_that_disagree_stick_or_diverge():
    chains = torch.from_numpy(np.random.default_rng(0).normal(size=(5, 2, 300, 1)))
    chains[1, 0] += 2
    chains[2] = chains[2, :, ::30].repeat_interleave(30, dim=1)
    chains[3] = 0
    draws = Draws.of_chains(chains, torch.tensor([0, 0, 0, 0, 50]))
    assert draws.converged.tolist() == [True, False, False, False, False]


def test_hmc_samples_any_density_from_the_generator_that_it_is_given():
    shapes = torch.tensor([2.0, 20.0])[:, None, None]

    def log_gammas(seed):
        def log_density(x):
            return (shapes * x - x.exp()).sum(dim=-1)

        start, generator = (shapes.log(), torch.ones(2, 1, 1)), torch.Generator().manual_seed(seed)
        return hmc(log_density, *start, generator, chains=16, warmup=50, draws=200).draws

    state, draws = torch.get_rng_state(), log_gammas(0)
    assert torch.equal(state, torch.get_rng_state())
    assert torch.equal(draws, log_gammas(0))
    assert not torch.equal(draws, log_gammas(1))
    np.testing.assert_allclose(draws.exp().flatten(1).mean(dim=1), [2, 20], rtol=0.05)
    np.testing.assert_allclose(draws.exp().flatten(1).var(dim=1), [2, 20], rtol=0.15)


def test_a_long_table_of_indicators_keeps_its_density_in_single_precision():
    rng = np.random.default_rng(0)
    features = np.c_[np.ones(100_000), (rng.random((100_000, 11)) < 0.1) - 0.1]
    rows = torch.from_numpy(features * rng.choice([-1, 1], (100_000, 1)))[None]
    exact = LikelihoodTerm(plain_rows(rows), BetaLoss(0.5), rows.new_tensor([10]))
    points = torch.from_numpy(rng.normal(0, 0.002, (1, 3, 12)))
    fast = exact.in_single_precision(points[:, :1])
    found = fast.total_loss(points.float()).diff(), fast.gradient(points.float())
    np.testing.assert_allclose(found[0], exact.total_loss(points).diff(), atol=0.05)
    np.testing.assert_allclose(found[1], exact.gradient(points), atol=0.5)
