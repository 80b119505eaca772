"""The built-in model: logistic regression (Wilde, Jewson, Vollmer and Holmes 2021).

Each loss is a function of a row's margin u: its log odds, negated if its label is 0. The model
gives the label seen the probability f = sigmoid(u). Derivatives are written out, for speed.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid
from torch.nn.utils.rnn import pad_sequence

from dpgen.common.types import Bools, Floats, Ints
from dpgen.inference.posterior import Job, descend, without_high_leverage
from dpgen.inference.signed_rows import SignedRows, coded_terms
from dpgen.tables.features import Features, labels
from dpgen.tables.table import Table

# Over this, a sum of losses in single precision is not resolved to a hundredth.
SINGLE_PRECISION_ENERGY = 5e4
MOST_START_ROWS, START_ROWS_A_TERM = 2_500, 10  # whichever gives more
SCORED_ROWS_AT_ONCE = 1_000
MARGINS = 16  # about so many are held for each row at once


@dataclass(frozen=True)
class LogLoss:
    """−log f: the ordinary likelihood."""

    def value(self, margin: Tensor) -> Tensor:
        return -logsigmoid(margin)

    def gradient(self, margin: Tensor) -> Tensor:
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

    def gradient(self, margin: Tensor) -> Tensor:
        f, seen, other = self._powers(margin)
        return (f - 1) * seen.lerp(other, f)

    def expected_curvature(self, margin: Tensor) -> Tensor:
        f, seen, other = self._powers(margin)
        return f * (1 - f) * seen.lerp(other, f)


@dataclass(frozen=True)
class LikelihoodTerm:
    """A weighted sum of losses."""

    rows: SignedRows
    loss: LogLoss | BetaLoss
    weight: Tensor  # [posterior]
    counts: Tensor | None = None  # [posterior, 1, row]: what a row counts for, if not 1
    offset: Tensor | None = None  # [posterior, 1]: taken off a large total, to keep its precision

    def total_loss(self, coefficients: Tensor) -> Tensor:
        losses = self._counted(self.loss.value(self.rows.margins(coefficients)))
        if self.offset is None:
            return self.weight[:, None] * losses.sum(dim=-1)
        return (self.weight[:, None] * losses.double().sum(dim=-1) - self.offset).to(losses)

    def gradient(self, coefficients: Tensor) -> Tensor:
        is_sampling = coefficients.dtype == torch.float32 and coefficients.is_cpu
        if is_sampling and self.loss in (LogLoss(), BetaLoss(0.5)):  # the defaults have a kernel
            sums = self.rows.gradient(coefficients, self.counts, self.loss != LogLoss())
        else:
            by_row = self.loss.gradient(self.rows.margins(coefficients))
            sums = self.rows.summed(self._counted(by_row))
        return self.weight[:, None, None] * sums

    def curvature(self, coefficients: Tensor) -> Tensor:
        by_row = self.loss.expected_curvature(self.rows.margins(coefficients)).mean(1, keepdim=True)
        return self.rows.scatter(self.weight[:, None, None] * self._counted(by_row))

    def in_single_precision(self, near: Tensor) -> "LikelihoodTerm":
        """For sampling around these points, at twice the speed or more."""
        total = self.total_loss(near)
        offset = total if total.abs().max() > SINGLE_PRECISION_ENERGY else None
        counts = None if self.counts is None else self.counts.float()
        return LikelihoodTerm(self.rows.float(), self.loss, self.weight.float(), counts, offset)

    def take(self, which: Tensor | slice, stride: int = 1) -> "LikelihoodTerm":
        """Of some of the posteriors, with one row in every `stride`."""
        counts = None if self.counts is None else self.counts[which][..., ::stride]
        rows = self.rows.take(which, slice(None, None, stride))
        return LikelihoodTerm(rows, self.loss, self.weight[which], counts)

    def _counted(self, by_row: Tensor) -> Tensor:
        return by_row if self.counts is None else by_row * self.counts


@dataclass(frozen=True)
class LogisticPosteriors:
    """With a normal prior of sd `prior_sd` on every coefficient."""

    real: LikelihoodTerm
    synthetic: LikelihoodTerm
    prior_sd: float

    def __len__(self) -> int:
        return len(self.real.rows)

    @property
    def terms(self) -> int:
        return self.real.rows.terms

    @property
    def identity(self) -> Tensor:
        return self.real.weight.new_ones(self.terms).diag()

    def take(self, which: Tensor | slice) -> Self:
        return replace(self, real=self.real.take(which), synthetic=self.synthetic.take(which))

    def for_sampling(self, near: Tensor) -> tuple[Self, torch.dtype]:
        real, synthetic = (part.in_single_precision(near) for part in (self.real, self.synthetic))
        return replace(self, real=real, synthetic=synthetic), torch.float32

    def starts(self) -> list[Tensor]:
        """Zero; and for the β loss, ordinary fits with and without the rows of highest leverage."""
        # A start need only be near a mode, so some of a long table's rows stand for them all.
        most = max(MOST_START_ROWS, START_ROWS_A_TERM * self.terms)
        stride = math.ceil(self.synthetic.rows.rows / most) or 1
        some = self.synthetic.take(slice(None), stride)
        zero = some.weight.new_zeros(len(self), 1, self.terms)
        if not isinstance(self.synthetic.loss, BetaLoss) or not some.rows.rows:
            return [zero]

        def ordinary_fit(kept: Tensor) -> Tensor:
            term = LikelihoodTerm(some.rows, LogLoss(), stride * self.real.weight, kept)
            return descend(replace(self, synthetic=term), zero)

        matrices = (some.rows.take(slice(at, at + 1)).matrix() for at in range(len(self)))
        masks = zip(*([*without_high_leverage(matrix)] for matrix in matrices), strict=True)
        counts = torch.ones_like(some.rows.plain[:, :1]) if some.counts is None else some.counts
        return [ordinary_fit(counts), *(ordinary_fit(counts * torch.cat(own).mT) for own in masks)]

    def energy(self, coefficients: Tensor) -> Tensor:
        prior = coefficients.square().sum(dim=-1) / (2 * self.prior_sd**2)
        return prior + self.real.total_loss(coefficients) + self.synthetic.total_loss(coefficients)

    def gradient(self, coefficients: Tensor) -> Tensor:
        prior = coefficients / self.prior_sd**2
        return prior + self.real.gradient(coefficients) + self.synthetic.gradient(coefficients)

    def curvature(self, coefficients: Tensor) -> Tensor:
        """The energy's expected Hessian, which is positive definite, averaged over the chains."""
        prior = self.identity / self.prior_sd**2
        return prior + self.real.curvature(coefficients) + self.synthetic.curvature(coefficients)


@dataclass(frozen=True)
class LogisticModel:
    """Predicts the table's target from `features`, with its tensors on `device`."""

    table: Table
    features: Features
    device: torch.device
    survey_weights: Floats | None = None

    @property
    def size(self) -> int:
        return self.features.width

    @property
    def cells_per_row(self) -> int:
        coded = coded_terms(self.features, self.device)
        return self.features.width - sum(map(len, coded)) + len(coded) + MARGINS

    def posteriors(self, jobs: Sequence[Job]) -> LogisticPosteriors:
        beta, prior_sd = jobs[0].updating.beta, jobs[0].updating.prior_sd
        assert prior_sd is not None
        real, synthetic = zip(*(job.counts(self.survey_weights) for job in jobs), strict=True)
        pairs = zip(jobs, synthetic, strict=True)
        weights = [job.updating.weight_of(counts.sum()) for job, counts in pairs]
        loss = LogLoss() if beta is None else BetaLoss(beta)
        return LogisticPosteriors(
            self._term([job.real for job in jobs], real, LogLoss(), [1.0] * len(jobs)),
            self._term([job.synthetic for job in jobs], synthetic, loss, weights),
            prior_sd,
        )

    def log_scorer(self, rows: Ints) -> Callable[[Ints, Tensor], Floats]:
        signed = SignedRows.of(self.table, self.features, [rows], torch.device("cpu")).float()

        def log_scores(positions: Ints, draws: Tensor) -> Floats:
            parts = torch.tensor(positions).split(SCORED_ROWS_AT_ONCE)
            margins = (signed.take(slice(1), part).margins(draws[None].float()) for part in parts)
            predictive = torch.cat([each[0].sigmoid_().mean(dim=0) for each in margins])
            return -predictive.clamp(min=1e-37).log().numpy()

        return log_scores

    def labels(self, rows: Ints) -> Bools:
        return labels(self.table.take(rows))

    def named(self, draws: Tensor) -> dict[str, Floats]:
        names = ["intercept"]
        for term in self.features.terms:
            names.append(f"{term.name} (column)" if term.name in names else term.name)
        return dict(zip(names, self.features.unscaled(draws.double().numpy()).T, strict=True))

    def _term(
        self,
        row_sets: Sequence[Ints],
        counts: Sequence[Floats],
        loss: LogLoss | BetaLoss,
        weights: Sequence[float],
    ) -> LikelihoodTerm:
        rows, own = SignedRows.of(self.table, self.features, row_sets, self.device), None
        if self.survey_weights is not None:
            own = pad_sequence(list(map(rows.plain.new_tensor, counts)), batch_first=True)[:, None]
        return LikelihoodTerm(rows, loss, rows.plain.new_tensor(weights), own)
