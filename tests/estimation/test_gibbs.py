import numpy as np
import pytest
import torch
from scipy import special

from dpgen.estimation import gibbs
from dpgen.estimation.gibbs import FEW_CODES, GibbsSampler, inverse_cdf
from dpgen.statistics import counting
from dpgen.statistics.counting import CPU, by_column
from dpgen.statistics.marginal import Axis, CodedRows, Marginal

SIZES = (2, 3, 2, 4)
A, B, C, D = (Axis.whole(column, size) for column, size in enumerate(SIZES))
MERGED = Axis(3, np.array([1, 0, 1, 0]))
POTENTIALS = [
    *(Marginal((axis,)) for axis in (A, B, C, D)),
    Marginal((MERGED, A)),
    Marginal((C, B, D)),
    Marginal((A, C, MERGED), parity=True),
]
CONSTANT = Marginal((B, A))
DOMAIN = CodedRows(np.array(list(np.ndindex(SIZES)), dtype=np.int16))


@pytest.fixture
def model():
    """A sampler with two latents, its θ, and its log density at [latent, *codes]."""
    rng = np.random.default_rng(0)
    base = [np.log(rng.dirichlet(np.full(size, 3), 2)) for size in SIZES]
    sampler = GibbsSampler(
        [torch.tensor(logs).float() for logs in base], torch.Generator().manual_seed(0)
    )
    logs, theta = sum(own[:, DOMAIN.codes[:, at]] for at, own in enumerate(base)), []
    for at, marginal in enumerate(POTENTIALS):
        sampler.add_potential(marginal)
        theta.append(rng.normal(0, 0.6, marginal.size))
        logs += theta[-1][DOMAIN.cells(marginal)]
        if at > 4:  # twice on the same cells, and between two potentials
            sampler.add_constant(CONSTANT, values := rng.normal(0, 0.6, CONSTANT.size))
            logs += values[DOMAIN.cells(CONSTANT)]
    return sampler, torch.from_numpy(np.hstack(theta)), logs.reshape(2, *SIZES)


@pytest.mark.parametrize("column", range(4))
def test_each_conditional_is_that_of_the_whole_density(model, column, monkeypatch):
    (sampler, theta, logs), seen = model, []

    def watched(logits, uniforms):
        seen.append(logits.softmax(dim=1))
        return inverse_cdf(logits, uniforms)

    monkeypatch.setattr(gibbs, "inverse_cdf", watched)
    monkeypatch.setattr(counting, "COMPILED", set())
    rows, latents = np.tile(DOMAIN.codes, (2, 1)), torch.arange(2).repeat_interleave(len(DOMAIN))
    sampler.sweep(by_column(rows, CPU), latents, theta, [column])
    exact = special.softmax(logs, axis=column + 1)
    expected = [
        exact[(latent, *row[:column], slice(None), *row[column + 1 :])]
        for latent, row in zip(latents.tolist(), rows, strict=True)
    ]
    np.testing.assert_allclose(torch.cat(seen), expected, atol=1e-5)


def test_sweeps_reach_the_density(model):
    sampler, theta, logs = model
    codes = torch.zeros(4, 40_000, dtype=torch.int16)
    for _ in range(15):
        sampler.sweep(codes, torch.ones(40_000, dtype=torch.int64), theta, range(4))
    found = CodedRows(codes.numpy().T).counts(Marginal((A, B, C, D))) / 40_000
    assert np.abs(found - special.softmax(logs[1]).ravel()).sum() < 0.04


@pytest.mark.parametrize("size", [1, 5, FEW_CODES + 6])
def test_even_uniform_draws_give_each_code_its_probability(size):
    logits = torch.from_numpy(np.random.default_rng(0).normal(500, 2, size)).float()
    logits[1:2] = -1e4
    codes = inverse_cdf(logits.repeat(10_000, 1), (torch.arange(10_000) + 0.5) / 10_000)
    counts = np.bincount(codes.long(), minlength=size)
    np.testing.assert_allclose(counts, 10_000 * logits.softmax(dim=0), atol=1.1)
    assert not counts[1:2].any()


def test_the_kernel_draws_what_pytorch_draws(model, monkeypatch):
    (sampler, theta, _), drawn = model, []
    sampler.add_zeros(CONSTANT, np.arange(CONSTANT.size) == 2)
    sampler.penalise(1000)
    for compiled in {"cpu"}, set():
        monkeypatch.setattr(counting, "COMPILED", compiled)
        sampler._rng.manual_seed(0)
        drawn.append(codes := by_column(np.tile(DOMAIN.codes, (101, 1)), CPU))
        sampler.sweep(codes, torch.arange(codes.shape[1]) % 2, 5 * theta, [2, 0, 3, 1])
    assert (drawn[0] != drawn[1]).sum() <= 4
