"""A run's noisy answers as they were drawn, and their layout as the arrays of a file."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from dpgen.common.types import Ints
from dpgen.estimation.columns import Columns
from dpgen.marginals.marginal import (
    Axis,
    CommonValues,
    Histogram,
    Marginal,
    Measurement,
    RangeCounts,
)
from dpgen.marginals.strategy import STRATEGY_WEIGHT
from dpgen.regression.fitting import Score
from dpgen.regression.model import Model
from dpgen.regression.statistics import ModelScore, NoisySum, Products, Statistic
from dpgen.tables.coding import Coding
from dpgen.tables.schema import Schema

_PRODUCT_ARRAYS = ("features", "centres", "whitening", "factors", "means")


@dataclass(frozen=True)
class Answers:
    """Format 1 kept no count, domains or histograms, but smoothed counts of each number's bins."""

    count: Measurement | None
    columns: Columns
    marginals: Sequence[Measurement]  # the method's own, in the order of their measuring
    domains: Sequence[CommonValues | RangeCounts] = ()  # of the columns that the schema left open
    moments: NoisySum | None = None
    probes: NoisySum | None = None
    scores: Sequence[NoisySum] = ()  # of the declared analyses, step by step
    findings: Sequence[str] = ()  # the patterns that were learnt, in words

    def to_arrays(self) -> dict[str, Any]:
        measurements = [*self.columns.counted, *self.marginals]
        arrays = {
            "sd": np.array([measured.sd for measured in measurements]),
            "strategy_weight": np.array([m.strategy_weight for m in measurements], dtype=float),
            "parity": np.array([measured.marginal.parity for measured in measurements], dtype=bool),
            "histograms.sd": np.array([h.sd for h in self.columns.histograms]),
            "histograms.column": np.array([h.column for h in self.columns.histograms], dtype=int),
        }
        arrays["findings"] = json_array(list(self.findings))
        if self.count:
            arrays |= {"count": self.count.counts, "count.sd": np.array([self.count.sd])}
        for at, measured in enumerate(measurements):
            groups = [axis.groups for axis in measured.marginal.axes]
            arrays[f"{at}.counts"] = measured.counts
            arrays[f"{at}.columns"] = np.array(measured.marginal.columns, dtype=int)
            arrays[f"{at}.groups"] = np.concatenate([np.zeros(0, dtype=int), *groups])
        for at, histogram in enumerate(self.columns.histograms):
            arrays[f"histograms.{at}.edges"] = histogram.edges
            arrays[f"histograms.{at}.counts"] = histogram.counts
        for answer in self.domains:
            parts = _domain_arrays(answer)
            arrays |= {f"domains.{answer.column}.{part}": array for part, array in parts.items()}
        sums = {f"scores.{at}": each for at, each in enumerate(self.scores)}
        for name, each in (sums | {"moments": self.moments, "probes": self.probes}).items():
            parts = _sum_arrays(each) if each else {}
            arrays |= {f"{name}.{part}": array for part, array in parts.items()}
        return arrays

    @classmethod
    def from_arrays(
        cls, arrays: Mapping[str, Any], coding: Coding, written: Schema, noisy_rows: int
    ) -> Self:
        count = None
        if "count" in arrays:
            count = Measurement(Marginal(()), arrays["count"], arrays["count.sd"].item())
        histograms = [
            Histogram(
                int(column),
                arrays[f"histograms.{at}.edges"],
                arrays[f"histograms.{at}.counts"],
                float(arrays["histograms.sd"][at]),
            )
            for at, column in enumerate(arrays.get("histograms.column", ()))
        ]
        measurements = [_measurement(arrays, at, coding.sizes) for at in range(len(arrays["sd"]))]
        own = len(coding.sizes) - len({histogram.column for histogram in histograms})
        columns = Columns.of(coding, noisy_rows, histograms, measurements[:own])
        moments, probes = (_sum(arrays, name, written) for name in ("moments", "probes"))
        scores = (_sum(arrays, f"scores.{at}", written) for at in range(len(arrays)))
        domains, steps = list(_domains(arrays, len(coding.sizes))), [*filter(None, scores)]
        findings = json.loads(arrays["findings"].tobytes()) if "findings" in arrays else []
        return cls(count, columns, measurements[own:], domains, moments, probes, steps, findings)

    def with_strategy_weight(self) -> Self:
        """Format 1 left the weight out. It was the same in all marginal rounds, and 1 elsewhere."""
        weighted = [replace(m, strategy_weight=STRATEGY_WEIGHT) for m in self.marginals]
        return replace(self, marginals=weighted)


def json_array(value: object) -> Ints:
    """An array file holds no text, so text goes in as the bytes of JSON."""
    return np.frombuffer(json.dumps(value).encode(), dtype=np.uint8)


def _measurement(arrays: Mapping[str, Any], at: int, sizes: Sequence[int]) -> Measurement:
    columns = arrays[f"{at}.columns"].tolist()
    groups = np.split(
        arrays[f"{at}.groups"], np.cumsum([sizes[c] for c in columns], dtype=int)[:-1]
    )
    marginal = Marginal(tuple(map(Axis, columns, groups)), bool(arrays["parity"][at]))
    weight = float(arrays["strategy_weight"][at]) if "strategy_weight" in arrays else 1.0
    counts = arrays[f"{at}.counts"].reshape(marginal.size)
    return Measurement(marginal, counts, float(arrays["sd"][at]), weight)


def _domain_arrays(answer: CommonValues | RangeCounts) -> dict[str, Any]:
    if isinstance(answer, RangeCounts):
        return {"edges": answer.edges, "counts": answer.counts, "sd": np.array([answer.sd])}
    return {
        "spellings": json_array(list(answer.counts)),
        "counts": np.array(list(answer.counts.values()), dtype=float),
        "sd": np.array([answer.sd]),
        "threshold": np.array([answer.threshold]),
    }


def _domains(arrays: Mapping[str, Any], columns: int) -> Iterator[CommonValues | RangeCounts]:
    for at in range(columns):
        key = f"domains.{at}"
        if f"{key}.counts" not in arrays:
            continue
        counts, sd = arrays[f"{key}.counts"], arrays[f"{key}.sd"].item()
        if f"{key}.edges" in arrays:
            yield RangeCounts(at, arrays[f"{key}.edges"], counts, sd)
        else:
            spellings = json.loads(arrays[f"{key}.spellings"].tobytes())
            shown = dict(zip(spellings, counts.tolist(), strict=True))
            yield CommonValues(at, shown, sd, arrays[f"{key}.threshold"].item())


def _sum_arrays(noisy: NoisySum) -> dict[str, Any]:
    statistic = noisy.statistic
    arrays = {"sums": noisy.sums, "sd": np.array([noisy.sd]), "clip": np.array([statistic.clip])}
    if not isinstance(statistic, ModelScore):
        return arrays | {part: getattr(statistic, part) for part in _PRODUCT_ARRAYS}
    model = statistic.model
    described = None if model.keeps_incomplete else [model.formula, model.family]
    return arrays | {
        "model": json_array(described),
        "coefficients": statistic.score.coefficients,
        "baseline": statistic.score.baseline,
        "whitening": statistic.whitening,
    }


def _sum(arrays: Mapping[str, Any], name: str, schema: Schema) -> NoisySum | None:
    if f"{name}.sums" not in arrays:
        return None
    own = {
        key.removeprefix(f"{name}."): array
        for key, array in arrays.items()
        if key.startswith(f"{name}.")
    }
    if "model" in own:
        described = json.loads(own["model"].tobytes())
        model = (
            Model.parse(described[0], described[1], schema)
            if described
            else Model.of_target(schema)
        )
        score = Score(model.family, own["coefficients"], own["baseline"])
        statistic: Statistic = ModelScore(own["clip"].item(), model, score, own["whitening"])
    else:
        statistic = Products(own["clip"].item(), *(own[part] for part in _PRODUCT_ARRAYS))
    return NoisySum(statistic, own["sums"], own["sd"].item())
