"""Sampling a batch of posteriors with a named engine."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager

import torch

from dpgen.inference.draws import Draws, Effort
from dpgen.inference.hmc import hmc
from dpgen.inference.modes import Laplace, laplace_at_deepest_mode
from dpgen.inference.nuts import nuts
from dpgen.inference.options import EngineName
from dpgen.inference.posterior import Posteriors
from dpgen.inference.svi import svi

ENGINES: Mapping[EngineName, Callable[[Posteriors, Laplace, Effort], Draws]] = {
    "nuts": nuts,
    "svi": svi,
    "hmc": hmc,
}


@contextmanager
def seeded(seed: int, device: torch.device) -> Iterator[None]:
    """Pyro draws from torch's global generator, so seed that, and give the caller's state back."""
    gpus = [device] if device.type == "cuda" else []
    with torch.random.fork_rng(devices=gpus):
        torch.default_generator.manual_seed(seed)
        if gpus:
            torch.cuda.manual_seed(seed)
        yield


def infer(posteriors: Posteriors, engine: EngineName, effort: Effort) -> Draws:
    """Draws from each posterior. Those that fail their diagnostics get one longer try."""
    laplace = laplace_at_deepest_mode(posteriors)
    draws = ENGINES[engine](posteriors, laplace, effort)
    if (failed := ~draws.converged).any():
        again = ENGINES[engine](posteriors.take(failed), laplace.take(failed), effort.raised())
        thinned = again.coefficients[:, :: Effort.RAISE]
        draws.coefficients[failed] = thinned.to(draws.coefficients)
        draws.converged[failed] = again.converged
        for name, values in again.diagnostics.items():
            draws.diagnostics[name][failed] = values.to(draws.diagnostics[name])
    draws.diagnostics["second_mode_gap"] = laplace.rival_gap
    return draws
