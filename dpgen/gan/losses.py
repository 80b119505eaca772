"""The GAN's losses. A new one needs only an entry in LOSSES."""

from collections.abc import Callable
from dataclasses import dataclass

from torch import Tensor

from dpgen.privacy.default_discriminator import RowLoss, logistic


@dataclass(frozen=True)
class Loss:
    discriminator: RowLoss  # of one row's margin: its logit, negated for a fake
    generator: Callable[[Tensor], Tensor]  # of each fake's logit
    gives_odds: bool = False  # whether the best logit is the log odds, as rejection sampling needs
    weight_limit: float | None = None  # on the discriminator's weights, unless the config has one


LOSSES = {
    "logistic": Loss(logistic, logistic, gives_odds=True),
    "hinge": Loss(lambda margin: (1 - margin).relu(), Tensor.neg),
    # Clamped weights keep the critic Lipschitz (Arjovsky et al. 2017). A gradient penalty would
    # look at the real rows again.
    "wasserstein": Loss(Tensor.neg, Tensor.neg, weight_limit=1.0),
}
