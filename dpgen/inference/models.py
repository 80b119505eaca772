"""The ways to learn from synthetic rows: a loss, its settings, and a prior."""

from dataclasses import asdict, dataclass, fields
from typing import Any

from dpgen.inference.losses import BetaLoss, LogLoss, Loss

REAL_ONLY = "none"
RESAMPLED = "resampled"


@dataclass(frozen=True, kw_only=True)
class Model:
    loss: str
    weight: float | None = None
    beta: float | None = None
    effective_rows: float | None = None
    prior_sd: float

    @property
    def row_loss(self) -> Loss:
        return LogLoss() if self.beta is None else BetaLoss(self.beta)

    def weight_of(self, rows: int) -> float:
        """The weight w of each of `rows` synthetic rows."""
        if self.effective_rows is not None:
            return self.effective_rows / max(rows, 1)
        return 1.0 if self.weight is None else self.weight

    def without_synthetic_rows(self) -> "Model":
        return Model(loss=REAL_ONLY, prior_sd=self.prior_sd)

    def entries(self) -> dict[str, Any]:
        return asdict(self)


MODEL_COLUMNS = [field.name for field in fields(Model)]
