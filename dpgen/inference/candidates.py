"""Candidates for the keeper to score: draws of logistic coefficients, in a file with no code."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import numpy as np
import safetensors.numpy
from pydantic import Field

from dpgen.common.errors import InputError
from dpgen.common.files import check_version, reading
from dpgen.common.settings import Settings
from dpgen.common.types import Floats
from dpgen.tables.features import Features, terms_of
from dpgen.tables.schema import Schema, load_schema

FORMAT_VERSION = 1
MOST_CANDIDATES = 1_000
MOST_BYTES = 500_000_000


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
class Candidates:
    """Each is a posterior predictive, described by its loss and its numbers of rows."""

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
