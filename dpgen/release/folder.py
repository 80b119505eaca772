"""The run folder. Everything in it may be published, and loading it runs no code."""

import json
import logging
import shutil
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, astuple, dataclass
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, TypeAlias

import numpy as np
import pandas as pd
import safetensors.numpy
from pydantic import Field, PositiveInt

from dpgen.common.errors import InputError, OptionError, quote
from dpgen.common.files import (
    check_sha256,
    check_unused,
    check_version,
    make_folder,
    reading,
    sha256,
    write_bytes,
    write_json,
)
from dpgen.common.settings import Settings, to_yaml
from dpgen.estimation.histories.model import HistoryModel
from dpgen.estimation.mixture import Mixture
from dpgen.gan.checkpoints import Checkpoint, checkpoint_path
from dpgen.gan.config import Layers, Width
from dpgen.gan.networks import Architecture
from dpgen.inference.intervals import Estimates, Measured
from dpgen.marginals.marginal import Measurement
from dpgen.release import histories
from dpgen.release.analyses import declared_estimates, measured_by
from dpgen.release.config import MAX_ROWS, Config
from dpgen.release.fit_check import MeasuredFit, measured_fits, misfit
from dpgen.release.measurements import Answers, json_array
from dpgen.synthesizers.options import BINS_LIMIT
from dpgen.tables.coding import Bins, Coding
from dpgen.tables.grids import EVERY_TICK, Grid
from dpgen.tables.modelling import Modelling
from dpgen.tables.rules import Condition, Never
from dpgen.tables.schema import Number, Schema, load_schema
from dpgen.tables.table import Table, write_frame
from dpgen.version import VERSION

log = logging.getLogger(__name__)

FORMAT_VERSION = 2

MANIFEST = "run.json"
PRIVACY = "privacy.json"
SCHEMA = "schema.yaml"
CONFIG = "config.yaml"
MIXTURE = "mixture.safetensors"
HISTORIES = "histories.safetensors"
MEASUREMENTS = "measurements.safetensors"
REPORT = "report.html"
CODEBOOK = "codebook.csv"
SYNTHETIC = "synthetic.csv"
CHECKPOINTS = "checkpoints"

_CLAIM = ("private", "epsilon", "delta", "order", "neighbours", "spends")
_BIN_ARRAYS = ("edges", "mass", "starts")

Page: TypeAlias = Callable[["StoredRun"], bytes]


class _Networks(Settings):
    sizes: tuple[int, ...]
    latent: Width
    generator_width: Width
    discriminator_width: Width
    condition: int | None = None
    ordered: tuple[Annotated[int, Field(ge=0, le=BINS_LIMIT)], ...]
    further_layers: Layers = ()


class _Manifest(Settings):
    format_version: int
    dpgen_version: str
    noisy_rows: PositiveInt
    networks: _Networks | None
    checkpoints: tuple[int, ...]
    holdout: str | None = None
    refit_of: str | None = None  # the hash of the manifest of the run that spent the budget
    sha256: dict[str, str] = Field(default_factory=dict)


def holdout_path(run: Path) -> Path:
    """Beside the run folder, which may be published, and never in it."""
    return Path(f"{run.resolve()}.holdout")


def enclosing_run(path: Path) -> Path | None:
    folders = path.resolve(), *path.resolve().parents
    return next((f for f in folders if (f / PRIVACY).exists() and (f / CONFIG).exists()), None)


class RunWriter:
    def __init__(self, path: Path, schema: Schema, resumed: bool = False) -> None:
        """Claim the folder. Of two runs that name the same one, only the first gets it."""
        if not resumed:
            check_unused(path)
        make_folder(path)
        try:
            (path / SCHEMA).touch(exist_ok=resumed)
        except FileExistsError:
            raise OptionError("out", f"another run is writing to {path}.") from None
        for scratch in path.rglob(".*.partial"):
            scratch.unlink()
        self.path = path
        self.holdout: str | None = None  # a random name, which ties held-out rows to this run
        self._provenance = schema.provenance()
        self._custom: dict[str, Any] = {}
        self._steps: list[int] = []
        self._refit_of: str | None = None
        self._written: set[Path] = set()
        self.write_schema(schema)

    def _file(self, name: str) -> Path:
        self._written.add(self.path / name)
        return self.path / name

    def write_schema(self, schema: Schema) -> None:
        write_bytes(self._file(SCHEMA), to_yaml(schema.entries()))

    def write_config(self, config: Config) -> None:
        self._custom = {"custom_code": config.custom} if config.custom else {}
        write_bytes(self._file(CONFIG), to_yaml(config.model_dump(exclude_none=True)))

    def write_privacy(self, statement: dict[str, Any]) -> None:
        write_json(self._file(PRIVACY), statement | {"provenance": self._provenance} | self._custom)

    def write_checkpoint(self, checkpoint: Checkpoint) -> None:
        self._written.add(checkpoint.save(self.path / CHECKPOINTS))
        self._steps.append(checkpoint.step)

    def write_mixture(self, mixture: Mixture) -> None:
        arrays: dict[str, Any] = {"codes": mixture.codes, "weights": mixture.weights}
        for at, name in enumerate(mixture.coding.schema.columns):
            if name in mixture.coding.bins:
                bins = mixture.coding.bins[name]
                arrays |= {f"bins.{at}.{part}": getattr(bins, part) for part in _BIN_ARRAYS}
                if bins.grid is not EVERY_TICK:
                    arrays[f"bins.{at}.grid"] = np.r_[bins.grid.period, bins.grid.residues]
        if mixture.modelling.gaps or mixture.modelling.times:
            arrays["gaps_and_times"] = np.ones(1, dtype=bool)
        nevers = mixture.coding.forbidden
        arrays["forbidden"] = json_array([list(map(astuple, each.conditions)) for each in nevers])
        self._write_arrays(MIXTURE, arrays)

    def write_histories(self, model: HistoryModel) -> None:
        self._write_arrays(HISTORIES, histories.to_arrays(model))

    def write_answers(self, answers: Answers) -> None:
        self._write_arrays(MEASUREMENTS, answers.to_arrays())

    def inherit(self, run: "StoredRun") -> None:
        """Take over a run's claim, and every file of it that a refit does not make anew."""
        files = _checked_files(run.path)
        for name in files.keys() - {CONFIG, MEASUREMENTS, MIXTURE, SYNTHETIC, CODEBOOK, REPORT}:
            (self.path / name).parent.mkdir(exist_ok=True)
            shutil.copyfile(files[name], self._file(name))
        self.holdout, self._steps = run.holdout, list(run.steps)
        self._refit_of = run.refit_of or sha256(run.path / MANIFEST)

    def _write_arrays(self, name: str, arrays: Mapping[str, Any]) -> None:
        # safetensors stores raw memory, and would scramble an array laid out by column.
        by_row = {key: np.ascontiguousarray(array) for key, array in arrays.items()}
        write_bytes(self._file(name), safetensors.numpy.save(by_row))

    def write_table(self, name: str, table: pd.DataFrame) -> None:
        write_frame(self._file(name), table)

    def write_synthetic(self, table: Table) -> None:
        table.write_csv(self._file(SYNTHETIC))
        self.write_table(CODEBOOK, pd.DataFrame(table.schema.codebook()))

    def finish(self, noisy_rows: int, architecture: Architecture | None, page: Page | None) -> None:
        """The manifest comes last: its presence says that the run is whole."""
        manifest = {
            "format_version": FORMAT_VERSION,
            "dpgen_version": VERSION,
            "noisy_rows": noisy_rows,
            "networks": asdict(architecture) if architecture and self._steps else None,
            "checkpoints": self._steps,
            "holdout": self.holdout,
            "refit_of": self._refit_of,
        }
        run = _stored_run(self.path, manifest)
        try:
            if run.misfit:
                log.warning(run.misfit)
            content = page and page(run)
        except Exception as error:  # The budget is spent, so neither may fail the run.
            log.warning(f"{REPORT} could not be made: {error!r}")
        else:
            if content:
                write_bytes(self._file(REPORT), content)
        hashes = {f.relative_to(self.path).as_posix(): sha256(f) for f in sorted(self._written)}
        write_json(self.path / MANIFEST, manifest | {"sha256": hashes})


@dataclass(frozen=True)
class StoredRun:
    path: Path
    privacy: dict[str, Any]
    noisy_rows: int  # of histories, the noisy count of people
    schema: Schema
    mixture: Mixture | None  # the laplace method has none; of histories, a row a person
    architecture: Architecture | None
    steps: tuple[int, ...]
    holdout: str | None
    hashes: Mapping[str, str]
    format_version: int
    refit_of: str | None

    def sound(self, name: str) -> Path:
        """A file of the run, unless it is damaged."""
        return check_sha256(self.path / name, self.hashes.get(name))

    def sample(
        self, rows: int | None, rng: np.random.Generator, where: Sequence[Condition] = ()
    ) -> Table:
        """By default as many as the noisy count."""
        if self.mixture is None:
            raise InputError(f"{self.path} is a laplace run: it has no rows but {SYNTHETIC}.")
        if self.schema.history:
            return histories.sample(self.histories, rows, rng, where)
        return self.mixture.sample(rows or min(self.noisy_rows, MAX_ROWS), rng, where)

    @cached_property
    def histories(self) -> HistoryModel:
        assert self.mixture is not None
        with reading(self.path / HISTORIES):
            arrays = safetensors.numpy.load_file(self.sound(HISTORIES))
            return histories.from_arrays(arrays, self.schema, self.mixture, self.noisy_rows)

    @cached_property
    def answers(self) -> Answers:
        assert self.mixture is not None
        with reading(self.path / MEASUREMENTS):
            arrays = safetensors.numpy.load_file(self.sound(MEASUREMENTS))
            coding, written = self.mixture.coding, self.schema.of_people()
            answers = Answers.from_arrays(arrays, coding, written, self.noisy_rows)
        lost_weight = self.format_version == 1 and self.had_marginal_rounds
        return answers.with_strategy_weight() if lost_weight else answers

    @cached_property
    def measured(self) -> Measured:
        """What intervals are made from: its `estimates` takes any model."""
        assert self.mixture is not None
        return measured_by(self.mixture, self.answers)

    @cached_property
    def analyses(self) -> list[Estimates]:
        """The declared analyses. Each has its `fitted.model`, and intervals as `coefficients()`."""
        return declared_estimates(self.measured) if self.mixture and self.answers.scores else []

    @property
    def modelled_names(self) -> list[str]:
        """The columns that measurements know by their positions."""
        return list((self.mixture.coding if self.mixture else self).schema.columns)

    def measurements(self) -> list[Measurement]:
        """Each column's noisy counts, and then every marginal in the order of its measuring."""
        return [*self.answers.columns.one_way, *self.answers.marginals] if self.mixture else []

    @property
    def had_marginal_rounds(self) -> bool:
        return any(spend["stage"] == "marginals" for spend in self.privacy["spends"])

    @property
    def can_refit(self) -> bool:
        """Whether it stores measurements beyond each column's own counts."""
        return bool(self.mixture and self.answers.marginals and not self.schema.history)

    @cached_property
    def fits(self) -> list[MeasuredFit]:
        """The mixture beside each of `measurements`."""
        if self.mixture is None:
            return []
        return measured_fits(self.mixture, self.answers, self.privacy["epsilon"] is not None)

    @property
    def misfit(self) -> str | None:
        """In words, how the rows miss the measurements by more than their noise explains."""
        said = misfit(self.fits, self.modelled_names)
        remedy = " `dpgen refit` fits them again, and spends nothing." if self.can_refit else ""
        return said and f"{said} Privacy is not affected.{remedy}"

    def checkpoint(self, step: int, *own: Any) -> Checkpoint:
        if step not in self.steps or self.architecture is None:
            raise InputError(f"{self.path} has no checkpoint for step {step}.")
        with reading(self.sound(checkpoint_path(Path(CHECKPOINTS), step).as_posix())):
            return Checkpoint.load(self.path / CHECKPOINTS, step, self.architecture, *own)


def read_privacy(run: Path) -> dict[str, Any]:
    with reading(run / PRIVACY):
        privacy = json.loads((run / PRIVACY).read_bytes())
        return {key: privacy[key] for key in _CLAIM} | privacy


def read_manifest(run: Path) -> dict[str, Any]:
    if not (run / MANIFEST).is_file():
        raise InputError(f"{run} is not a finished run: it has no {MANIFEST}.")
    with reading(run / MANIFEST):
        manifest = json.loads((run / MANIFEST).read_bytes())
        check_version(run, manifest["format_version"], FORMAT_VERSION)
        return manifest


def read_run(path: Path) -> StoredRun:
    return _stored_run(path, read_manifest(path))


def _stored_run(path: Path, manifest: Mapping[str, Any]) -> StoredRun:
    stored = _Manifest.parse(manifest, f"{path / MANIFEST} is damaged")
    privacy, hashes = read_privacy(path), stored.sha256
    check_sha256(path / PRIVACY, hashes.get(PRIVACY))
    schema = load_schema(check_sha256(path / SCHEMA, hashes.get(SCHEMA)))
    schema.require_declared()
    mixture = None
    if privacy["order"] or MIXTURE in hashes:
        mixture = _read_mixture(
            check_sha256(path / MIXTURE, hashes.get(MIXTURE)), schema.of_people()
        )
    networks = Architecture(**stored.networks.model_dump()) if stored.networks else None
    if networks and not (mixture and networks.sizes == mixture.coding.sizes):
        raise InputError(f"{path / MANIFEST} is damaged: its networks do not fit the schema.")
    parts = stored.noisy_rows, schema, mixture, networks, stored.checkpoints, stored.holdout, hashes
    return StoredRun(path, privacy, *parts, stored.format_version, stored.refit_of)


def _read_mixture(path: Path, schema: Schema) -> Mixture:
    with reading(path):
        arrays, bins = safetensors.numpy.load_file(path), {}
        modelling = Modelling.of(schema) if "gaps_and_times" in arrays else Modelling(schema)
        for at, (name, column) in enumerate(modelling.schema.columns.items()):
            if isinstance(column, Number):
                stored = arrays.get(f"bins.{at}.grid")
                grid = EVERY_TICK if stored is None else Grid(int(stored[0]), stored[1:])
                edges, mass, starts = (arrays[f"bins.{at}.{part}"] for part in _BIN_ARRAYS)
                bins[name] = Bins(edges, mass, starts, grid)
        nevers = modelling.forbidden
        if "forbidden" in arrays:
            nevers = [
                Never(tuple(Condition(n, at, tuple(map(tuple, s)), m) for n, at, s, m in each))
                for each in json.loads(arrays["forbidden"].tobytes())
            ]
        coding = Coding(modelling.schema, bins, tuple(nevers))
        return Mixture(coding, arrays["codes"], arrays["weights"], modelling)


def copy_run(run: Path, out: Path) -> None:
    with whole_or_nothing(out) as scratch:
        for name, path in {**_checked_files(run), MANIFEST: run / MANIFEST}.items():
            (scratch / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path, scratch / name)


def _checked_files(run: Path) -> dict[str, Path]:
    """Only what the run itself wrote: a file put there later, or changed, may be private."""
    with reading(run / MANIFEST):
        hashes = dict(read_manifest(run)["sha256"])
    present = {path.relative_to(run).as_posix(): path for path in run.rglob("*") if path.is_file()}
    for name, recorded in hashes.items():
        if name not in present:
            raise InputError(f"{run} has lost {quote(name)}.")
        check_sha256(present[name], recorded)
    return {name: present[name] for name in hashes}


@contextmanager
def whole_or_nothing(out: Path) -> Iterator[Path]:
    """A scratch folder that becomes the new run `out` once it is filled."""
    check_unused(out)
    if enclosing := enclosing_run(out):
        raise OptionError("out", f"{out} lies inside the run {enclosing}.")
    make_folder(out.parent)
    with tempfile.TemporaryDirectory(".partial", ".", out.parent) as scratch:
        yield Path(scratch, "run")
        Path(scratch, "run").replace(out)
