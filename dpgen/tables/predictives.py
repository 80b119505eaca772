"""Candidate predictives: draws of logistic coefficients, in a file that holds no code."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import numpy as np
import safetensors.numpy
from pydantic import Field
from scipy.special import expit

from dpgen.common.errors import InputError
from dpgen.common.files import check_version, reading
from dpgen.common.settings import Settings
from dpgen.common.types import Floats
from dpgen.tables.features import Features, labels, terms_of
from dpgen.tables.schema import Schema, load_schema
from dpgen.tables.table import Table

FORMAT_VERSION = 1
MOST_CANDIDATES = 1_000
MOST_BYTES = 500_000_000
SCORED_CELLS = 2**22


class _Description(Settings):
    loss: Literal["none", "naive", "weighted", "effective", "beta"]
    weight: float | None
    beta: float | None
    effective_rows: float | None
    prior_sd: float
    real_rows: int
    synthetic_rows: int


class _Header(Settings):
    format_version: int
    table: dict[str, Any]
    candidates: Annotated[list[_Description], Field(min_length=1, max_length=MOST_CANDIDATES)]


@dataclass(frozen=True)
class Predictives:
    schema: Schema
    features: Features
    coefficients: Floats  # [candidate, draw, term]
    descriptions: list[dict[str, Any]]

    def to_bytes(self) -> bytes:
        arrays = {
            "coefficients": self.coefficients.astype(np.float32),
            "centres": self.features.centres,
            "scales": self.features.scales,
        }
        header = {
            "format_version": FORMAT_VERSION,
            "table": self.schema.entries(),
            "candidates": self.descriptions,
        }
        arrays = {key: np.ascontiguousarray(array) for key, array in arrays.items()}
        return safetensors.numpy.save(arrays, {"candidates": json.dumps(header)})

    @classmethod
    def load(cls, path: Path) -> Self:
        """The file comes from a stranger, so every part of it is checked."""
        with reading(path):
            if path.stat().st_size > MOST_BYTES:
                raise InputError(f"{path} is larger than the limit of {MOST_BYTES:,} bytes.")
            with safetensors.safe_open(path, "numpy") as file:
                entries = json.loads(file.metadata()["candidates"])
            check_version(path, entries["format_version"], FORMAT_VERSION)
            header, arrays = _Header.parse(entries, str(path)), safetensors.numpy.load_file(path)
            schema = load_schema(header.table)
            schema.outcome()
            centres, scales = arrays["centres"].astype(float), arrays["scales"].astype(float)
            features, draws = Features(terms_of(schema), centres, scales), arrays["coefficients"]
            fitting = (len(header.candidates), features.width, *[(len(features.terms),)] * 2)
            if (*draws.shape[::2], centres.shape, scales.shape) != fitting or draws.ndim != 3:
                raise ValueError("its arrays do not match its schema")
            if not (draws.size and all(np.isfinite(array).all() for array in arrays.values())):
                raise ValueError("its numbers are not all finite")
        return cls(schema, features, draws, [entry.model_dump() for entry in header.candidates])

    def log_scores(self, table: Table, candidate: int) -> Floats:
        """−log predictive of each row's label, or 0 where it has none.

        The products are exact, so no choice of coefficients makes a row's score depend on the
        order of a sum, and through that on the other rows.
        """
        draws = _snapped(self.coefficients[candidate].T, whole_bits=8, fraction_bits=12)
        scores = np.zeros(len(table))
        step = max(1, SCORED_CELLS // max(draws.shape))
        for start in range(0, len(table), step):
            part = table.take(slice(start, start + step)).narrowed(self.schema)
            with np.errstate(all="ignore"):
                rows = _snapped(self.features.matrix(part), whole_bits=10, fraction_bits=10)
                margins = (2.0 * labels(part) - 1)[:, None] * (rows @ draws)
                scores[start : start + step] = -np.log(expit(margins).mean(axis=1))
        return np.where(np.isnan(table.column(self.schema.outcome()[0])), 0, scores)


def _snapped(values: Floats, whole_bits: int, fraction_bits: int) -> Floats:
    bounded = np.nan_to_num(values.astype(float)).clip(-(2.0**whole_bits), 2.0**whole_bits)
    return np.rint(bounded * 2**fraction_bits) / 2**fraction_bits
