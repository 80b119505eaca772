"""Losses of the logistic model (Wilde, Jewson, Vollmer and Holmes 2021).

Each is a function of a row's margin u: its log odds, negated if its label is 0. The model gives
the label seen the probability f = sigmoid(u).
"""

from dataclasses import dataclass
from typing import TypeAlias

from torch import Tensor
from torch.nn.functional import logsigmoid


@dataclass(frozen=True)
class LogLoss:
    """−log f: the ordinary likelihood."""

    def value(self, margin: Tensor) -> Tensor:
        return -logsigmoid(margin)

    def slope(self, margin: Tensor) -> Tensor:
        return margin.sigmoid() - 1

    def expected_curvature(self, margin: Tensor) -> Tensor:
        f = margin.sigmoid()
        return f * (1 - f)


@dataclass(frozen=True)
class BetaLoss:
    """∫ f^(β+1) / (β+1) − f^β / β. It is bounded, so a row that fits badly loses its pull."""

    beta: float

    def _powers(self, margin: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """f, f^β and (1 − f)^β."""
        log_f = logsigmoid(margin)
        scaled = self.beta * log_f
        return log_f.exp(), scaled.exp(), scaled.sub(margin, alpha=self.beta).exp()

    def value(self, margin: Tensor) -> Tensor:
        f, seen, other = self._powers(margin)
        integral = other.lerp(seen, f)
        return integral.div(self.beta + 1).sub(seen, alpha=1 / self.beta)

    def slope(self, margin: Tensor) -> Tensor:
        if self.beta == 0.5:  # the default, and the sampler's main cost: roots are far cheaper
            f = margin.sigmoid()
            rest = 1 - f
            return f.sqrt().lerp_(rest.sqrt(), f).mul_(rest).neg_()
        f, seen, other = self._powers(margin)
        return (f - 1) * seen.lerp(other, f)

    def expected_curvature(self, margin: Tensor) -> Tensor:
        f, seen, other = self._powers(margin)
        return f * (1 - f) * seen.lerp(other, f)


Loss: TypeAlias = LogLoss | BetaLoss
