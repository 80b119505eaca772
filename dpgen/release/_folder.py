"""The run folder. Everything in it may be published, and loading it runs no code."""

import json
import secrets
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import safetensors.numpy

from dpgen._errors import InputError, OptionError
from dpgen._files import check_unused, check_version, make_folder, reading, write_bytes, write_json
from dpgen._settings import to_yaml
from dpgen._version import VERSION
from dpgen.gan._checkpoints import Checkpoint
from dpgen.gan._networks import Architecture
from dpgen.release._config import Config
from dpgen.release._mixture import Mixture
from dpgen.tables._coding import Bins, Coding
from dpgen.tables._schema import Number, Schema, load_schema
from dpgen.tables._table import Table

FORMAT_VERSION = 1

MANIFEST = "run.json"
PRIVACY = "privacy.json"
SCHEMA = "schema.yaml"
CONFIG = "config.yaml"
MIXTURE = "mixture.safetensors"
SYNTHETIC = "synthetic.csv"
CHECKPOINTS = "checkpoints"

_BIN_ARRAYS = ("edges", "mass", "starts")


def holdout_path(run: Path) -> Path:
    """Beside the run folder, which may be published, and never in it."""
    return Path(f"{run.resolve()}.holdout")


def enclosing_run(path: Path) -> Path | None:
    folders = path.resolve(), *path.resolve().parents
    return next((f for f in folders if (f / PRIVACY).exists() and (f / CONFIG).exists()), None)


class RunWriter:
    def __init__(self, path: Path, schema: Schema) -> None:
        """Claim the folder. Of two runs that name the same one, only the first gets it."""
        check_unused(path)
        make_folder(path)
        try:
            (path / SCHEMA).touch(exist_ok=False)
        except FileExistsError:
            raise OptionError("out", f"another run is writing to {path}.") from None
        self.path = path
        self._steps: list[int] = []
        self._holdout: str | None = None
        write_bytes(path / SCHEMA, to_yaml(schema.entries()))

    def name_holdout(self) -> str:
        """A random name, which ties the held-out rows' file to this run."""
        self._holdout = secrets.token_hex(8)
        return self._holdout

    def write_config(self, config: Config) -> None:
        write_bytes(self.path / CONFIG, to_yaml(config.model_dump(exclude_none=True)))

    def write_privacy(self, statement: dict[str, Any]) -> None:
        write_json(self.path / PRIVACY, statement)

    def write_checkpoint(self, checkpoint: Checkpoint) -> None:
        checkpoint.save(self.path / CHECKPOINTS)
        self._steps.append(checkpoint.step)

    def write_mixture(self, mixture: Mixture) -> None:
        arrays: dict[str, Any] = {"codes": mixture.codes, "weights": mixture.weights}
        for at, name in enumerate(mixture.coding.schema.columns):
            if name in mixture.coding.bins:
                bins = mixture.coding.bins[name]
                arrays |= {f"bins.{at}.{part}": getattr(bins, part) for part in _BIN_ARRAYS}
        # safetensors stores raw memory, and would scramble an array laid out by column.
        arrays = {key: np.ascontiguousarray(array) for key, array in arrays.items()}
        write_bytes(self.path / MIXTURE, safetensors.numpy.save(arrays))

    def write_manifest(self, noisy_rows: int, architecture: Architecture | None) -> None:
        """Its presence says that the run can be loaded."""
        manifest = {
            "format_version": FORMAT_VERSION,
            "dpgen_version": VERSION,
            "noisy_rows": noisy_rows,
            "networks": asdict(architecture) if architecture and self._steps else None,
            "checkpoints": self._steps,
            "holdout": self._holdout,
        }
        write_json(self.path / MANIFEST, manifest)

    def write_table(self, name: str, table: pd.DataFrame) -> None:
        write_bytes(self.path / name, table.to_csv(index=False).encode())

    def write_synthetic(self, table: Table) -> None:
        table.write_csv(self.path / SYNTHETIC)


@dataclass(frozen=True)
class StoredRun:
    path: Path
    privacy: dict[str, Any]
    noisy_rows: int
    schema: Schema
    mixture: Mixture | None  # the laplace method has none
    architecture: Architecture | None
    steps: tuple[int, ...]
    holdout: str | None

    def sample(self, rows: int, rng: np.random.Generator) -> Table:
        if self.mixture is None:
            raise InputError(f"{self.path} is a laplace run: it has no rows but {SYNTHETIC}.")
        return self.mixture.sample(rows, rng)

    def checkpoint(self, step: int) -> Checkpoint:
        if step not in self.steps or self.architecture is None:
            raise InputError(f"{self.path} has no checkpoint for step {step}.")
        with reading(self.path / CHECKPOINTS):
            return Checkpoint.load(self.path / CHECKPOINTS, step, self.architecture)


def read_run(path: Path) -> StoredRun:
    if not (path / MANIFEST).is_file():
        raise InputError(f"{path} is not a finished run: it has no {MANIFEST}.")
    with reading(path / MANIFEST):
        manifest = json.loads((path / MANIFEST).read_bytes())
        check_version(path, manifest["format_version"], FORMAT_VERSION)
        networks = manifest["networks"]
        architecture = networks and Architecture(**networks | {"sizes": tuple(networks["sizes"])})
        noisy_rows, steps = int(manifest["noisy_rows"]), tuple(map(int, manifest["checkpoints"]))
    with reading(path / PRIVACY):
        privacy = dict(json.loads((path / PRIVACY).read_bytes()))
        has_mixture = privacy["order"] is not None
    schema = load_schema(path / SCHEMA)
    mixture = _read_mixture(path / MIXTURE, schema) if has_mixture else None
    holdout = manifest.get("holdout")
    return StoredRun(path, privacy, noisy_rows, schema, mixture, architecture, steps, holdout)


def _read_mixture(path: Path, schema: Schema) -> Mixture:
    with reading(path):
        arrays = safetensors.numpy.load_file(path)
        bins = {
            name: Bins(*(arrays[f"bins.{at}.{part}"] for part in _BIN_ARRAYS))
            for at, (name, column) in enumerate(schema.columns.items())
            if isinstance(column, Number)
        }
        return Mixture(Coding(schema, bins), arrays["codes"], arrays["weights"])
