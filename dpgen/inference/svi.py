"""The Pyro model, and stochastic variational inference with a full-rank normal guide."""

import pyro
import torch
from pyro.distributions import MultivariateNormal, Normal
from pyro.infer import SVI, Trace_ELBO
from pyro.optim import ClippedAdam

from dpgen.inference.draws import Draws, Effort
from dpgen.inference.modes import Laplace
from dpgen.inference.posterior import Posteriors

PARTICLES = 8
LEAST_STEPS = 250
FIRST_RATE, LAST_RATE = 0.1, 0.003
# At the optimum the energy's gradient averages zero over the guide. In the guide's own sds:
MOST_DRIFT = 0.3


def model(posteriors: Posteriors) -> None:
    prior = Normal(torch.zeros(posteriors.terms, dtype=torch.float64), posteriors.prior_sd)
    with pyro.plate("posteriors", len(posteriors)):
        sampled = pyro.sample("coefficients", prior.to_event(1))
        coefficients = sampled.reshape(-1, len(posteriors), posteriors.terms).transpose(0, 1)
        for name, evidence in (("real", posteriors.real), ("synthetic", posteriors.synthetic)):
            pyro.factor(name, -evidence.total_loss(coefficients).T.reshape(sampled.shape[:-1]))


def _approximation(laplace: Laplace) -> MultivariateNormal:
    """The Laplace approximation, moved and reshaped by parameters that start at zero."""
    shift = pyro.param("shift", torch.zeros_like(laplace.mode))
    reshape = pyro.param("reshape", torch.zeros_like(laplace.root))
    # The many off-diagonal entries move slowly, or their noise would swamp the few variances.
    factor = (
        reshape.tril(-1) / reshape.shape[-1] ** 0.5 + reshape.diagonal(0, 1, 2).exp().diag_embed()
    )
    root = torch.linalg.cholesky(laplace.root.mT @ laplace.root)
    return MultivariateNormal(laplace.coloured(shift)[:, 0], scale_tril=root @ factor)


def svi(posteriors: Posteriors, laplace: Laplace, effort: Effort) -> Draws:
    def guide(posteriors: Posteriors) -> None:
        approximation = _approximation(laplace)
        with pyro.plate("posteriors", len(posteriors)):
            pyro.sample("coefficients", approximation)

    steps = max(LEAST_STEPS, effort.warmup + 2 * effort.draws)
    optimizer = ClippedAdam({"lr": FIRST_RATE, "lrd": (LAST_RATE / FIRST_RATE) ** (1 / steps)})
    elbo = Trace_ELBO(PARTICLES, max_plate_nesting=1, vectorize_particles=True)
    # Pyro's parameter store is global. A scope keeps fits apart, and the user's own intact.
    with pyro.get_param_store().scope():
        inference = SVI(model, guide, optimizer, elbo)
        for _ in range(steps):
            inference.step(posteriors)
        with torch.no_grad():
            fitted = _approximation(laplace)

    # Mirrored pairs cancel most of the sampling error in the mean and in the drift.
    offsets = fitted.sample((effort.chains * effort.draws // 2,)) - fitted.mean
    draws = (fitted.mean + torch.cat([offsets, -offsets])).transpose(0, 1)
    gradient = torch.stack([posteriors.gradient(part).sum(1) for part in draws.split(PARTICLES, 1)])
    drift = (gradient.sum(0)[:, None] @ fitted.scale_tril).abs().amax(dim=(1, 2)) / draws.shape[1]
    return Draws(draws, {"drift": drift}, drift <= MOST_DRIFT)
