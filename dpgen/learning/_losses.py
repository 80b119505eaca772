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
    """−w log f. At w = 1 it is the ordinary likelihood."""

    weight: float = 1.0

    def value(self, margin: Tensor) -> Tensor:
        return -self.weight * logsigmoid(margin)

    def slope(self, margin: Tensor) -> Tensor:
        return -self.weight * (-margin).sigmoid()

    def expected_curvature(self, margin: Tensor) -> Tensor:
        return self.weight * margin.sigmoid() * (-margin).sigmoid()


@dataclass(frozen=True)
class BetaLoss:
    """w [∫ f^(β+1) / (β+1) − f^β / β]. It is bounded, so a row that fits badly loses its pull."""

    beta: float
    weight: float

    def _powers(self, margin: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """f, f^β and (1 − f)^β."""
        log_f = logsigmoid(margin)
        return log_f.exp(), (self.beta * log_f).exp(), (self.beta * (log_f - margin)).exp()

    def value(self, margin: Tensor) -> Tensor:
        f, seen, other = self._powers(margin)
        integral = f * seen + (1 - f) * other
        return self.weight * (integral / (self.beta + 1) - seen / self.beta)

    def slope(self, margin: Tensor) -> Tensor:
        f, seen, other = self._powers(margin)
        return self.weight * (f - 1) * seen.lerp(other, f)

    def expected_curvature(self, margin: Tensor) -> Tensor:
        f, seen, other = self._powers(margin)
        return self.weight * f * (1 - f) * seen.lerp(other, f)


Loss: TypeAlias = LogLoss | BetaLoss
