"""A linear map that spends a marginal's budget on what its columns' own counts do not tell.

Let P project a table of N counts onto its links: what is left once the total and each column's own
effect are taken out. The map is N(I + P). It keeps whole numbers whole, and gives the links twice
the weight of the rest, which earlier measurements have mostly settled.
"""

import math

from dpgen.common.types import Floats
from dpgen.marginals.marginal import link_share

STRESS = 2


def _links(counts: Floats) -> Floats:
    """N·P applied to the counts, with no division."""
    axes = set(range(counts.ndim))
    effects = sum(counts.shape[at] * counts.sum(tuple(axes - {at}), keepdims=True) for at in axes)
    return counts.size * counts - effects + (counts.ndim - 1) * counts.sum()


def stressed(counts: Floats) -> Floats:
    return counts.size * counts + _links(counts)


def unstressed(values: Floats) -> Floats:
    """The inverse of `stressed`, as (I + P)(I − P/2) = I."""
    return (values - _links(values) / (2 * values.size)) / values.size


def sensitivity(shape: tuple[int, ...]) -> float:
    """The length of one row's image. For any cell e, |e + Pe|² = 1 + 3·e'Pe."""
    return math.prod(shape) * math.sqrt(1 + 3 * link_share(shape))


def cell_noise(shape: tuple[int, ...]) -> float:
    """The sd of one count's noise, over that of a plain measurement of the same cost."""
    links = link_share(shape)
    return math.sqrt((1 + 3 * links) * (1 - 3 * links / 4))
