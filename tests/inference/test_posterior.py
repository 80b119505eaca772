import numpy as np
import pytest
import torch
from pyro import poutine

from dpgen.inference.draws import Draws, Effort
from dpgen.inference.engines import ENGINES, infer, seeded
from dpgen.inference.losses import BetaLoss, LogLoss
from dpgen.inference.posterior import Evidence, Posteriors
from dpgen.inference.svi import model

LOSSES = [LogLoss(), BetaLoss(0.5)]


def posteriors(loss, terms):
    rng = np.random.default_rng(0)
    real, synthetic = (torch.from_numpy(rng.normal(0.3, 1, (2, n, terms))) for n in (20, 60))
    weights = real.new_tensor([0.5, 1.25])
    return Posteriors(
        Evidence(real, LogLoss(), weights**0), Evidence(synthetic, loss, weights), 2.0
    )


def test_the_beta_loss_has_its_check_values():
    values = BetaLoss(0.5).value(torch.tensor([0.0, -2.0]))
    np.testing.assert_allclose(values, [-0.942809, -0.111988], atol=1e-6)


@pytest.mark.parametrize("loss", LOSSES)
def test_slopes_and_curvatures_match_autograd_even_far_out(loss):
    margin = torch.tensor([-1e4, -30, -2, 0, 0.7, 30, 1e4], dtype=torch.float64, requires_grad=True)
    f = margin.sigmoid().detach()
    (slope,) = torch.autograd.grad(loss.value(margin).sum(), margin)
    expected_loss = f * loss.value(margin) + (1 - f) * loss.value(-margin)
    (expected_slope,) = torch.autograd.grad(expected_loss.sum(), margin, create_graph=True)
    (curvature,) = torch.autograd.grad(expected_slope.sum(), margin)
    torch.testing.assert_close(loss.slope(margin.detach()), slope)
    torch.testing.assert_close(loss.expected_curvature(margin), curvature)


@pytest.mark.parametrize("loss", LOSSES)
def test_the_pyro_model_and_the_energy_are_one_density(loss):
    batch = posteriors(loss, terms=3)

    def gap(coefficients):
        conditioned = poutine.condition(model, {"coefficients": coefficients})
        log_density = poutine.trace(conditioned).get_trace(batch).log_prob_sum()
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
    with seeded(0, torch.device("cpu")):
        draws = infer(batch, engine, Effort(chains=2, warmup=100, draws=600))
    assert draws.converged.all()
    assert ((draws.coefficients[..., 0].mean(dim=1) - mean).abs() < 0.15 * sd).all()
    torch.testing.assert_close(
        draws.coefficients[..., 0].std(dim=1).double(), sd, rtol=0.12, atol=0
    )


def test_diagnostics_fail_chains_that_disagree_stick_or_diverge():
    chains = torch.from_numpy(np.random.default_rng(0).normal(size=(5, 2, 300, 1)))
    chains[1, 0] += 2
    chains[2] = chains[2, :, ::30].repeat_interleave(30, dim=1)
    chains[3] = 0
    draws = Draws.of_chains(chains, torch.tensor([0, 0, 0, 0, 50]))
    assert draws.converged.tolist() == [True, False, False, False, False]
