"""The quadratic discriminator's one private step: which features it gets, and what the step shows.

The step gives the real rows' mean products of features, with noise. Any number of generators and
pools can then be played against it at no further cost.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from scipy.linalg import block_diag
from torch import Tensor

from dpgen.common.types import Floats
from dpgen.estimation.pool import Pool
from dpgen.marginals.signal import signal
from dpgen.privacy.default_discriminator import LEAST_VARIANCE
from dpgen.privacy.handle import PrivateCodes
from dpgen.privacy.ledger import Allowance
from dpgen.privacy.quadratic_discriminator import Features

MOST_ROWS = 400_000  # in the step's batch
CLEAR = 8.0  # a further feature is kept if its sd is so many times the noise on a product
CLIPPED = 0.15  # of rows with independent columns
TRIAL_ROWS = 4_096
# Cosine k has the height k^-smoothness. Fast cosines take the budget from slow ones, so they count
# only with little noise on a product, and with room for many features a column.
SMOOTHNESS, NOISES, ROOM = (2.0, 0.5), (0.05, 0.003), (4, 20)
# An entry's prior variance is one of these times the product of its features' sds to the power 1.5.
DISPERSIONS = (0, *(4.0 ** -np.arange(8)))
EM_STEPS = 30


@dataclass(frozen=True)
class NoisyProducts:
    """Matrices are at [feature, feature], and hold each pair of columns once."""

    features: Features
    feature_sds: Tensor
    clip: float
    means: Tensor  # of the real rows' clipped products
    sd: float  # of the noise on each

    @cached_property
    def denoised(self) -> Tensor:
        """Dependence is a few factors that many columns share, and a few strong pairs."""
        pairs = self.features.pairs
        shared = _shrunk_spectrum((self.means + self.means.T).double(), self.sd, pairs) * pairs
        scales = torch.outer(self.feature_sds, self.feature_sds).double() ** 1.5
        rest = _shrunk_entries((self.means - shared)[pairs], self.sd, scales[pairs])
        return (shared + torch.zeros_like(shared).masked_scatter(pairs, rest)).float()


def measure_products(
    private: PrivateCodes,
    proportions: Sequence[Floats],
    ordered: Sequence[int],
    noisy_rows: int,
    allowance: Allowance,
    most_features: int,
    rng: np.random.Generator,
    device: torch.device,
) -> NoisyProducts:
    """`ordered` has, for each column, how many of its first codes are a number's bins."""
    noise = len(proportions) / math.sqrt(2) / signal(noisy_rows, allowance.rho)
    features, sds = planned_features(proportions, ordered, noise, most_features, device)
    trial = Pool.independent(proportions, TRIAL_ROWS, rng).codes
    norms = torch.cat([features.gradient_norms(values) for values in features.in_chunks(trial)])
    clip = max(float(norms.quantile(1 - CLIPPED)), 1e-3)
    plan = private.plan_steps(allowance, 1, MOST_ROWS, noisy_rows, clip)
    means = private.products(features, plan).to(sds) / plan.batch_size
    means = sds.new_zeros(features.pairs.shape).masked_scatter(features.pairs, means)
    sd = plan.mechanism.noise_multiplier * clip / plan.batch_size
    return NoisyProducts(features, sds, clip, means, sd)


def planned_features(
    proportions: Sequence[Floats],
    ordered: Sequence[int],
    noise: float,
    most: int,
    device: torch.device,
) -> tuple[Features, Tensor]:
    """Each column's strongest feature and those others that stand clear of the noise, with sds."""
    smoothness = max(
        float(np.interp(-np.log(noise), -np.log(NOISES), SMOOTHNESS)),
        float(np.interp(np.log(most / len(proportions)), np.log(ROOM), SMOOTHNESS)),
    )
    blocks = [
        _contrasts(own, bins, smoothness, most)
        for own, bins in zip(proportions, ordered, strict=True)
    ]
    sds = [np.sqrt(own @ block**2) for own, block in zip(proportions, blocks, strict=True)]
    crowded_out = np.sort(np.concatenate(sds))[::-1][most:].max(initial=0)
    least = max(CLEAR * noise, crowded_out)
    kept = [(own > least) | (np.arange(len(own)) == own.argmax()) for own in sds]
    of_codes = block_diag(*(block[:, own] for block, own in zip(blocks, kept, strict=True)))
    columns = np.repeat(np.arange(len(kept)), [own.sum() for own in kept])
    features = Features(
        torch.tensor(of_codes, dtype=torch.float32, device=device),
        torch.tensor(columns, device=device),
        [len(own) for own in proportions],
    )
    kept_sds = np.concatenate(sds)[np.concatenate(kept)].clip(min=1e-3)
    return features, torch.tensor(kept_sds, dtype=torch.float32, device=device)


def _contrasts(proportions: Floats, bins: int, smoothness: float, most: int) -> Floats:
    """At [code, feature]: cosines of a number's rank, and indicators of the commonest other codes.

    Each has mean 0, and their variances sum to at most 1.
    """
    codes = np.arange(len(proportions))
    others = bins + np.argsort(-proportions[bins:], kind="stable")[: most if len(codes) > 2 else 1]
    features = (codes[:, None] == others).astype(float)
    if bins:
        own = proportions[:bins] / proportions[:bins].sum()
        frequencies = np.arange(1.0, bins)
        cosines = np.cos(np.pi * (own.cumsum() - own / 2)[:, None] * frequencies)
        # Uneven bins make the cosines alike, so each keeps only what the slower ones lack.
        root = np.sqrt(own)[:, None]
        basis, triangle = np.linalg.qr(root * (cosines - own @ cosines))
        cosines = basis / root * np.abs(triangle.diagonal()) * frequencies**-smoothness
        features = np.hstack([np.pad(cosines, ((0, len(codes) - bins), (0, 0))), features])
    features -= proportions @ features
    return features / math.sqrt(max((proportions @ features**2).sum(), LEAST_VARIANCE))


def _shrunk_spectrum(noisy: Tensor, sd: float, pairs: Tensor) -> Tensor:
    """The rotationally invariant estimator (Bun, Allez, Bouchaud and Potters 2016)."""
    variance = 2 * sd**2 * pairs.sum() / len(pairs)  # of the noise's own eigenvalues
    values, vectors = torch.linalg.eigh(noisy)
    gaps = values[:, None] - values
    repulsion = (gaps / (gaps**2 + variance / len(values))).mean(dim=1)
    return (vectors * (values - 2 * variance * repulsion)) @ vectors.T


def _shrunk_entries(noisy: Tensor, sd: float, scales: Tensor) -> Tensor:
    """Posterior means under a mixture of centred normals, whose weights the entries give by EM."""
    priors = torch.outer(scales, scales.new_tensor(DISPERSIONS))
    variances = priors + sd**2
    likelihoods = (-(noisy[:, None] ** 2 / variances + variances.log()) / 2).softmax(dim=1)
    beliefs = likelihoods
    for _ in range(EM_STEPS):
        beliefs = likelihoods * beliefs.mean(dim=0)
        beliefs /= beliefs.sum(dim=1, keepdim=True)
    return noisy * (beliefs * priors / variances).sum(dim=1)
