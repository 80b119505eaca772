"""A finished run as it is read. Loading it runs no code from the folder."""

import importlib
import json
import pkgutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import safetensors.numpy
from pydantic import Field, PositiveInt

from dpgen import statistics
from dpgen.common.errors import InputError
from dpgen.common.files import check_sha256, check_version, reading
from dpgen.common.settings import Settings, read_yaml
from dpgen.common.storing import from_arrays
from dpgen.estimation.columns import COUNT, Columns, floored
from dpgen.estimation.declared import declared_estimates, evidence_of
from dpgen.estimation.links.fitting import fitted_model
from dpgen.estimation.links.model import LinkModel
from dpgen.estimation.long_draws import in_blocks
from dpgen.estimation.mixture import Mixture
from dpgen.estimation.rescaling import as_modelled, standing_for
from dpgen.estimation.surplus import Surplus
from dpgen.gan.checkpoints import Checkpoint, checkpoint_path
from dpgen.gan.config import Layers, Width
from dpgen.gan.networks import Architecture
from dpgen.inference.discrepancy.evidence import Evidence
from dpgen.inference.discrepancy.particles import Particles
from dpgen.inference.intervals import Estimates
from dpgen.inference.replicates import Replicates, replicates
from dpgen.release import children, old_formats, old_histories
from dpgen.release.config import MAX_HELD_ROWS, MAX_ROWS, Config
from dpgen.release.fit_check import Comparison, comparisons, misfit
from dpgen.statistics.marginal import Marginal
from dpgen.statistics.score import ModelScore
from dpgen.statistics.statistic import Measurement, Measurements, of_kind
from dpgen.statistics.units import Units
from dpgen.synthesizers.options import BINS_LIMIT
from dpgen.tables.coding import Bins, Coding
from dpgen.tables.grids import EVERY_TICK, Grid
from dpgen.tables.linked import Linked
from dpgen.tables.linked_read import read_release
from dpgen.tables.modelling import Modelling
from dpgen.tables.public_tables import with_public
from dpgen.tables.read import read_head, read_unclamped
from dpgen.tables.rules import Condition, Never, all_met
from dpgen.tables.schema import Number, Schema, load_schema
from dpgen.tables.source import Dialect
from dpgen.tables.table import Table

# A file may hold any kind of statistic, and each makes itself known when it is imported.
for _home in pkgutil.iter_modules(statistics.__path__, f"{statistics.__name__}."):
    importlib.import_module(_home.name)
importlib.import_module("dpgen.privacy.ranking")

FORMAT_VERSION = 3

MANIFEST = "run.json"
PRIVACY = "privacy.json"
SCHEMA = "schema.yaml"
CONFIG = "config.yaml"
MIXTURE = "mixture.safetensors"
THINNINGS = "thinnings."  # the start of some of its arrays' names
LINKS = "links.safetensors"
HISTORIES = "histories.safetensors"  # in its place, in format 2
MEASUREMENTS = "measurements.safetensors"
PUBLIC = "public.safetensors"
REPORT = "report.html"
CODEBOOK = "codebook.csv"
SYNTHETIC = "synthetic.csv"
TABLES = "synthetic"  # the folder that linked tables have in its place
CHECKPOINTS = "checkpoints"

_CLAIM = ("private", "epsilon", "delta", "order", "neighbours", "spends")
BIN_ARRAYS = ("edges", "mass", "starts")

WHOLE_UNITS = 8_000, 20_000
MOST_CHECKED_UNITS = 200_000  # the rows are in random order, and more would tell little more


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
    left_out: tuple[str, ...] = ()  # the steps that failed
    sha256: dict[str, str] = Field(default_factory=dict)


@dataclass(frozen=True)
class StoredRun:
    path: Path
    privacy: dict[str, Any]
    noisy_rows: int  # the noisy count of the units
    schema: Schema
    mixture: Mixture | None  # the laplace method has none; with child tables, a path a unit
    architecture: Architecture | None
    steps: tuple[int, ...]
    holdout: str | None
    hashes: Mapping[str, str]
    format_version: int
    refit_of: str | None
    left_out: Sequence[str]

    def sound(self, name: str) -> Path:
        """A file of the run, unless it is damaged."""
        return check_sha256(self.path / name, self.hashes.get(name))

    def _arrays(self, name: str) -> dict[str, Any]:
        return safetensors.numpy.load_file(self.sound(name))

    @cached_property
    def config(self) -> Config:
        return stored_config(self.sound(CONFIG).parent)

    @cached_property
    def written(self) -> Table:
        """The rows of synthetic.csv."""
        return read_unclamped(self.sound(SYNTHETIC), replace(self.schema, missing=()), Dialect())

    @cached_property
    def checked_rows(self) -> Table:
        """Of one table, with any weights as measured. A long file's first block stands for all."""
        rows, is_all = read_head(self.sound(SYNTHETIC), replace(self.schema, missing=()))
        part = 1 if is_all else len(rows) / (self.config.rows or min(self.noisy_rows, MAX_ROWS))
        return as_modelled(rows, part * self.noisy_rows)

    @cached_property
    def written_units(self) -> Linked:
        """The release of linked tables or of a history."""
        if self.schema.history:
            return Linked.of_history(replace(self.written, schema=self.schema)).in_order()
        return read_release(_sound_tables(self.path, self.hashes), self.schema).in_order()

    def drawn(
        self, rows: int | None, rng: np.random.Generator, where: Sequence[Condition] = ()
    ) -> Table | Linked:
        """In the form of the release, and by default as many as the noisy count."""
        return as_released(self._units(rows, rng, where), self.schema)

    def drawn_for_totals(
        self, rows: int | None, rng: np.random.Generator, where: Sequence[Condition] = ()
    ) -> Table | Linked:
        """The same. Any survey weights add up to the part of the population that meets `where`."""
        units = self._units(rows, rng, where)
        return as_released(standing_for(units, self._meeting(where, rng), rng), self.schema)

    def blocks_for_totals(
        self, rows: int, rng: np.random.Generator, where: Sequence[Condition] = ()
    ) -> Iterator[Table]:
        """The same in blocks, of one table."""
        return in_blocks(
            self._drawing(rng, where), rows, self.schema, self._meeting(where, rng), rng
        )

    def _meeting(self, where: Sequence[Condition], rng: np.random.Generator) -> float:
        """The real units that meet them, if that matters."""
        if not (where and self.schema.weight and self.mixture):
            return self.noisy_rows
        rows = self.mixture.draw(MOST_CHECKED_UNITS, rng)
        return self.noisy_rows * float(all_met(where, rows.values).mean())

    def _units(
        self, rows: int | None, rng: np.random.Generator, where: Sequence[Condition]
    ) -> Table | Linked:
        if self._fitted_links:
            return children.sample(self._fitted_links, rows, rng, where)
        return self._drawing(rng, where)(rows or min(self.noisy_rows, MAX_HELD_ROWS), False)

    def _drawing(
        self, rng: np.random.Generator, where: Sequence[Condition]
    ) -> Callable[[int, bool], Table]:
        if (mixture := self.mixture) is None:
            raise InputError(f"{self.path} is a laplace run: it has no rows but {SYNTHETIC}.")
        if where:  # no measurement is of these rows alone
            return lambda rows, _: mixture.sample(rows, rng, where)
        surplus = Surplus.drawn(mixture, self.noisy_rows, rng)
        calibrated = surplus.calibrated(mixture, self.columns, self.measurements)
        return lambda rows, anew: calibrated.chosen(rows, rng, anew)

    def sample(
        self, rows: int | None, rng: np.random.Generator, where: Sequence[Condition] = ()
    ) -> Table:
        """Of a run that is not of linked tables."""
        table = self.drawn(rows, rng, where)
        assert isinstance(table, Table)
        return table

    def sample_units(self, count: int, rng: np.random.Generator) -> Linked:
        """Of a run of linked tables or of a history."""
        assert self.mixture is not None
        if self._fitted_links:
            return self._fitted_links.units(count, rng)
        return Linked.of_paths(self.mixture.sample(count, rng))

    @cached_property
    def links(self) -> LinkModel | None:
        name = HISTORIES if self.format_version < 3 else LINKS
        if self.mixture is None or name not in self.hashes:
            return None
        with reading(self.path / name):
            arrays = self._arrays(name)
            tables = (
                [old_histories.table(arrays, self.mixture)]
                if name == HISTORIES
                else from_arrays(arrays)
            )
            return LinkModel(self.mixture, tables, self.columns, self.measurements)

    @cached_property
    def _fitted_links(self) -> LinkModel | None:
        """The odds of format 2 served another simulation, so new ones are fitted to its tables."""
        if self.links and self.format_version < 3:
            return fitted_model(self.links, np.random.default_rng(0))
        return self.links

    @cached_property
    def measurements(self) -> Measurements:
        """Every noisy sum, in the order of its measuring."""
        if self.mixture is None:
            return []
        with reading(self.path / MEASUREMENTS):
            arrays = self._arrays(MEASUREMENTS)
            if self.format_version >= 3:
                return from_arrays(arrays)
            old = old_formats.measurements(
                arrays, self.mixture.coding.sizes, self.had_marginal_rounds
            )
            later = self._arrays(HISTORIES) if self.schema.history else {}
            return [*old, *old_histories.measurements(later)]

    @cached_property
    def columns(self) -> Columns:
        assert self.mixture is not None
        count = next((floored(m) for m in self.measurements if m.stage == COUNT), self.noisy_rows)
        with reading(self.path / MEASUREMENTS):
            columns = Columns.of(self.mixture.coding, count, self.measurements)
            if self.format_version < 3:
                return replace(columns, findings=old_formats.findings(self._arrays(MEASUREMENTS)))
            findings = json.loads(self._arrays(MIXTURE)["findings"].tobytes())
            public = from_arrays(self._arrays(PUBLIC)) if PUBLIC in self.hashes else None
            return replace(columns, findings=findings, public=public)

    @property
    def marginals(self) -> list[Measurement[Marginal]]:
        """Each column's noisy counts, and then every marginal in the order of its measuring."""
        return [*self.columns.one_way, *Columns.joint(self.measurements)] if self.mixture else []

    @cached_property
    def evidence(self) -> Evidence:
        """What intervals are made from. With child tables, its particles are paths."""
        assert self.mixture is not None
        return evidence_of(self.mixture, self.columns, self.measurements)

    @cached_property
    def whole_evidence(self) -> Evidence:
        """The same, with whole units for its particles."""
        if self.schema.is_one_table:
            return self.evidence
        count = int(np.clip(self.noisy_rows, *WHOLE_UNITS))
        units = self.sample_units(count, np.random.default_rng(0))
        return replace(self.evidence, particles=Particles.of(units))

    def replicates(self, count: int = 80, seed: int = 0) -> Replicates:
        if self.mixture is None:
            raise InputError(f"{self.path} is a laplace run, which has no measurements to go by.")
        return replicates(self.whole_evidence, count, np.random.default_rng(seed))

    @cached_property
    def analyses(self) -> list[Estimates]:
        """The declared analyses. Each has its `fitted.model`, and intervals as `coefficients()`."""
        return declared_estimates(self.evidence) if of_kind(self.measurements, ModelScore) else []

    @property
    def unfitted(self) -> list[str]:
        """The declared analyses that have no estimates, as `left_out` names them."""
        declared = [analysis.title for analysis in self.config.analyses or ()]
        fitted = {each.fitted.model.title for each in self.analyses} if declared else ()
        return [f"the analysis {formula}" for formula in declared if formula not in fitted]

    @property
    def modelled_names(self) -> list[str]:
        """The columns that measurements know by their positions."""
        return list((self.mixture.coding if self.mixture else self).schema.columns)

    @property
    def had_marginal_rounds(self) -> bool:
        return any(spend["stage"] == "marginals" for spend in self.privacy["spends"])

    @cached_property
    def fits(self) -> list[Comparison]:
        """The rows of synthetic.csv beside each of `marginals`, and then the other measurements."""
        if (mixture := self.mixture) is None:
            return []
        measurements = [
            m for m in self.measurements if self.links or not m.statistic.reads_children
        ]
        if not self.schema.is_one_table:
            linked = as_modelled(self.written_units, self.noisy_rows)
            units = Units.of_linked(linked.take(np.arange(min(len(linked), MOST_CHECKED_UNITS))))
        else:
            units = Units(self.checked_rows.take(slice(MOST_CHECKED_UNITS)))
        units = replace(units, modelling=mixture.modelling, coding=mixture.coding)
        return comparisons(units, self.columns, measurements, self.privacy["epsilon"] is not None)

    @property
    def misfit(self) -> str | None:
        """In words, how the rows miss the measurements by more than their noise explains."""
        if not (said := misfit(self.fits, self.modelled_names, self.noisy_rows)):
            return None
        if self.format_version < 3:
            said += " `dpgen refit` fits them again, and spends nothing."
        elif self.schema.rules or self.schema.formulas:
            said += " The real rows may break a rule of the schema, or a computed column's bounds."
        return f"{said} Privacy is not affected."

    def checkpoint(self, step: int, *own: Any) -> Checkpoint:
        if step not in self.steps or self.architecture is None:
            raise InputError(f"{self.path} has no checkpoint for step {step}.")
        with reading(self.sound(checkpoint_path(Path(CHECKPOINTS), step).as_posix())):
            return Checkpoint.load(self.path / CHECKPOINTS, step, self.architecture, *own)


def stored_config(run: Path) -> Config:
    """Of a run of any format, finished or not."""
    with reading(run / CONFIG):
        entries = old_formats.config_entries(read_yaml(run / CONFIG))
    return Config.parse(entries, str(run / CONFIG))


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
    return stored_run(path, read_manifest(path))


def stored_run(path: Path, manifest: Mapping[str, Any]) -> StoredRun:
    stored = _Manifest.parse(manifest, f"{path / MANIFEST} is damaged")
    privacy, hashes = read_privacy(path), stored.sha256
    check_sha256(path / PRIVACY, hashes.get(PRIVACY))
    schema = load_schema(check_sha256(path / SCHEMA, hashes.get(SCHEMA)))
    schema.require_declared()
    if schema.is_linked:
        schema = with_public(schema, _sound_tables(path, hashes), Dialect())
    mixture = None
    if privacy["order"] or MIXTURE in hashes:
        mixture = _read_mixture(
            check_sha256(path / MIXTURE, hashes.get(MIXTURE)), schema.of_people()
        )
    networks = Architecture(**stored.networks.model_dump()) if stored.networks else None
    if networks and not (mixture and networks.sizes == mixture.coding.sizes):
        raise InputError(f"{path / MANIFEST} is damaged: its networks do not fit the schema.")
    parts = stored.noisy_rows, schema, mixture, networks, stored.checkpoints, stored.holdout, hashes
    return StoredRun(path, privacy, *parts, stored.format_version, stored.refit_of, stored.left_out)


def _sound_tables(run: Path, hashes: Mapping[str, str]) -> Path:
    for name in (name for name in hashes if name.startswith(f"{TABLES}/")):
        check_sha256(run / name, hashes[name])
    return run / TABLES


def as_released(rows: Table | Linked, schema: Schema) -> Table | Linked:
    """In the form of the schema. A row of the mixture becomes a unit with only that path."""
    if isinstance(rows, Table) and (rows.schema.children or schema.is_linked):
        rows = Linked.of_paths(rows)
    return rows.as_history(schema) if isinstance(rows, Linked) and schema.history else rows


def _read_mixture(path: Path, schema: Schema) -> Mixture:
    with reading(path):
        arrays, bins = safetensors.numpy.load_file(path), {}
        apart = [*map(tuple, json.loads(arrays["apart"].tobytes()))] if "apart" in arrays else []
        modelling = Modelling.of(schema, apart) if "gaps_and_times" in arrays else Modelling(schema)
        for at, (name, column) in enumerate(modelling.schema.columns.items()):
            if isinstance(column, Number):
                stored = arrays.get(f"bins.{at}.grid")
                (off,) = arrays.get(f"bins.{at}.off_grid", [0])
                grid = EVERY_TICK if stored is None else Grid(int(stored[0]), stored[1:], off)
                edges, mass, starts = (arrays[f"bins.{at}.{part}"] for part in BIN_ARRAYS)
                bins[name] = Bins(edges, mass, starts, grid)
        nevers = modelling.forbidden
        if "forbidden" in arrays:
            nevers = [
                Never(tuple(Condition(n, at, tuple(map(tuple, s)), m) for n, at, s, m in each))
                for each in json.loads(arrays["forbidden"].tobytes())
            ]
        coding = Coding(modelling.schema, bins, tuple(nevers))
        own = {k.removeprefix(THINNINGS): v for k, v in arrays.items() if k.startswith(THINNINGS)}
        thinnings = from_arrays(own) if own else ()
        return Mixture(coding, arrays["codes"], arrays["weights"], modelling, thinnings)
