"""The noisy sum of products. They are too many to form for each row, so they have their own sum."""

import torch
from torch import Tensor

from dpgen.common.types import Floats, Ints
from dpgen.privacy.curator import Curator
from dpgen.privacy.isolation import isolated
from dpgen.privacy.ledger import Budget
from dpgen.privacy.mechanisms import SubsampledGaussian
from dpgen.privacy.streamed_units import AnyUnits
from dpgen.statistics.products import Products


@isolated()
@torch.no_grad()
def noisy_products(
    units: AnyUnits, products: Products, curator: Curator, budget: Budget, device: torch.device
) -> tuple[Floats, float]:
    """One DP-SGD step of the quadratic discriminator, scaled up to all rows; and the noise's sd."""
    features, clip = products.features(units.sizes, device).bounded(), products.clip

    def clipped_sum(batch: Ints) -> Tensor:
        total = features.of_codes.new_zeros(features.pairs.shape)
        for values in features.in_chunks(units.codes[batch]):
            total.addmm_(values.T * features.clip_factors(values, clip), values)
        return total.take(features.places)

    planned = SubsampledGaussian.costing(budget.rho, products.sample_rate, curator.ledger.order)
    sums, used = curator.sampled_sum(
        clipped_sum, len(units), clip, planned, budget.stage, "products"
    )
    return sums.cpu().numpy() / used.sample_rate, used.noise_multiplier * clip / used.sample_rate
