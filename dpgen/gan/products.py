"""The products that a GAN measures: which features they have, and what their noisy means show."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import torch
from scipy.linalg import block_diag
from torch import Tensor

from dpgen.common.types import Floats, Ints
from dpgen.estimation.pool import Pool
from dpgen.privacy.default_discriminator import LEAST_VARIANCE
from dpgen.statistics.counting import CPU
from dpgen.statistics.products import CodeFeatures, Products
from dpgen.statistics.signal import signal
from dpgen.statistics.statistic import Measurement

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
class ProductMeans:
    """Matrices are at [feature, feature], and hold each pair of columns once."""

    features: CodeFeatures
    feature_sds: Tensor
    clip: float
    means: Tensor  # of the real rows' clipped products
    sd: float  # of the noise on each
    public: Tensor | None = None  # the same means, of any public rows

    @classmethod
    def of(
        cls,
        measured: Measurement[Products],
        sizes: Sequence[int],
        rows: int,
        device: torch.device,
        public_codes: Ints | None = None,
    ) -> Self:
        products = measured.statistic
        features = products.features(sizes, device)
        sds, means = (
            features.of_codes.new_tensor(v) for v in (products.feature_sds, measured.sums / rows)
        )
        means = sds.new_zeros(features.pairs.shape).masked_scatter(features.pairs, means)
        public = None
        if public_codes is not None:
            chunks = features.in_chunks(public_codes)
            totals = sum((v.T * features.clip_factors(v, products.clip)) @ v for v in chunks)
            public = totals * features.pairs / len(public_codes)
        return cls(features, sds, products.clip, means, measured.sd / rows, public)

    @cached_property
    def denoised(self) -> Tensor:
        """Dependence is a few factors that many columns share, and a few strong pairs.

        Public rows' means are first taken out, as far as the noisy ones follow them.
        """
        pairs, start = self.features.pairs, torch.zeros_like(self.means)
        if (public := self.public) is not None:
            slope = (public * self.means).sum() / (public.square().sum() + self.sd**2)
            start = public * slope.clamp(0, 1)
        means = self.means - start
        shared = _shrunk_spectrum((means + means.T).double(), self.sd, pairs) * pairs
        scales = torch.outer(self.feature_sds, self.feature_sds).double() ** 1.5
        rest = _shrunk_entries((means - shared)[pairs], self.sd, scales[pairs])
        return (start + shared + torch.zeros_like(shared).masked_scatter(pairs, rest)).float()


def planned_products(
    proportions: Sequence[Floats],
    ordered: Sequence[int],
    noisy_rows: int,
    rho: float,
    most_features: int,
    rng: np.random.Generator,
) -> Products:
    """`ordered` has, for each column, how many of its first codes are a number's bins."""
    noise = len(proportions) / math.sqrt(2) / signal(noisy_rows, rho)
    products = planned_features(proportions, ordered, noise, most_features)
    trial = Pool.independent(proportions, TRIAL_ROWS, rng)
    features = products.features(trial.sizes, CPU)
    norms = torch.cat(list(map(features.gradient_norms, features.in_chunks(trial.codes))))
    clip = max(float(norms.quantile(1 - CLIPPED)), 1e-3)
    return replace(products, clip=clip, sample_rate=min(MOST_ROWS / noisy_rows, 1))


def planned_features(
    proportions: Sequence[Floats], ordered: Sequence[int], noise: float, most: int
) -> Products:
    """Each column's strongest feature, and any others that stand clear of the noise."""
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
    kept_sds = np.concatenate(sds)[np.concatenate(kept)].clip(min=1e-3)
    return Products(of_codes.astype(np.float32), columns, kept_sds, math.inf)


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
