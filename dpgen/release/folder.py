"""Writing the run folder. Everything in it may be published."""

import logging
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, astuple
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import safetensors.numpy

from dpgen.common.errors import InputError, OptionError, quote
from dpgen.common.files import (
    check_sha256,
    check_unused,
    make_folder,
    reading,
    sha256,
    write_bytes,
    write_json,
)
from dpgen.common.settings import to_yaml
from dpgen.common.storing import json_array, to_arrays
from dpgen.estimation.links.model import LinkModel
from dpgen.estimation.mixture import Mixture
from dpgen.estimation.public import PublicRows
from dpgen.gan.checkpoints import Checkpoint
from dpgen.gan.networks import Architecture
from dpgen.release.config import Config
from dpgen.release.stored import (
    BIN_ARRAYS,
    CHECKPOINTS,
    CODEBOOK,
    CONFIG,
    FORMAT_VERSION,
    HISTORIES,
    LINKS,
    MANIFEST,
    MEASUREMENTS,
    MIXTURE,
    PRIVACY,
    PUBLIC,
    REPORT,
    SCHEMA,
    SYNTHETIC,
    TABLES,
    THINNINGS,
    StoredRun,
    read_manifest,
    stored_run,
)
from dpgen.statistics.statistic import Measurements
from dpgen.tables.linked import Linked
from dpgen.tables.linked_write import write_folder
from dpgen.tables.schema import Schema
from dpgen.tables.table import Table, write_frame
from dpgen.version import VERSION

log = logging.getLogger(__name__)

Page: TypeAlias = Callable[[StoredRun], bytes]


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
        self.left_out: Sequence[str] = ()
        self._networks: Architecture | None = None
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

    def write_checkpoint(self, architecture: Architecture, checkpoint: Checkpoint) -> None:
        self._networks = architecture
        self._written.add(checkpoint.save(self.path / CHECKPOINTS))
        self._steps.append(checkpoint.step)

    def write_mixture(self, mixture: Mixture, findings: Sequence[str]) -> None:
        arrays: dict[str, Any] = {"codes": mixture.codes, "weights": mixture.weights}
        for at, name in enumerate(mixture.coding.schema.columns):
            if name in mixture.coding.bins:
                bins = mixture.coding.bins[name]
                arrays |= {f"bins.{at}.{part}": getattr(bins, part) for part in BIN_ARRAYS}
                if bins.grid.period > 1:
                    arrays[f"bins.{at}.grid"] = np.r_[bins.grid.period, bins.grid.residues]
                    arrays[f"bins.{at}.off_grid"] = np.array([bins.grid.exceptions], dtype=float)
        if mixture.modelling.gaps or mixture.modelling.times:
            arrays["gaps_and_times"] = np.ones(1, dtype=bool)
        arrays["apart"] = json_array(list(mixture.modelling.apart))
        nevers = mixture.coding.forbidden
        arrays["forbidden"] = json_array([list(map(astuple, each.conditions)) for each in nevers])
        arrays |= {THINNINGS + key: array for key, array in to_arrays(mixture.thinnings).items()}
        self._write_arrays(MIXTURE, arrays | {"findings": json_array(list(findings))})

    def write_public(self, rows: PublicRows) -> None:
        self._write_arrays(PUBLIC, to_arrays(rows))

    def write_links(self, model: LinkModel) -> None:
        self._write_arrays(LINKS, to_arrays(model.tables))

    def write_measurements(self, measurements: Measurements) -> None:
        self._write_arrays(MEASUREMENTS, to_arrays(measurements))

    def inherit(self, run: StoredRun) -> None:
        """Take over a run's claim, and every file of it that a refit does not make anew."""
        files = _checked_files(run.path)
        anew = {CONFIG, MEASUREMENTS, MIXTURE, HISTORIES, LINKS, SYNTHETIC, CODEBOOK, REPORT}
        for name in (n for n in files.keys() - anew if not n.startswith(f"{TABLES}/")):
            (self.path / name).parent.mkdir(exist_ok=True)
            shutil.copyfile(files[name], self._file(name))
        self.holdout, self._steps, self._networks = run.holdout, list(run.steps), run.architecture
        self._refit_of = run.refit_of or sha256(run.path / MANIFEST)

    def _write_arrays(self, name: str, arrays: Mapping[str, Any]) -> None:
        # safetensors stores raw memory, and would scramble an array laid out by column.
        by_row = {key: np.ascontiguousarray(array) for key, array in arrays.items()}
        write_bytes(self._file(name), safetensors.numpy.save(by_row))

    def write_table(self, name: str, table: pd.DataFrame) -> None:
        write_frame(self._file(name), table)

    def write_synthetic(self, table: Table | Linked, later: Iterable[Table] = ()) -> None:
        """`later` has any further blocks of one table."""
        if isinstance(table, Linked):
            self._written.update(write_folder(table, self.path / TABLES))
        else:
            table.write_csv(self._file(SYNTHETIC), later=later)
        self.write_table(CODEBOOK, pd.DataFrame(table.schema.codebook()))

    def finish(self, noisy_rows: int, page: Page | None) -> None:
        """The manifest comes last: its presence says that the run is whole."""
        manifest: dict[str, Any] = {
            "format_version": FORMAT_VERSION,
            "dpgen_version": VERSION,
            "noisy_rows": noisy_rows,
            "networks": self._networks and asdict(self._networks),
            "checkpoints": self._steps,
            "holdout": self.holdout,
            "refit_of": self._refit_of,
            "left_out": list(self.left_out),
        }
        hashes = {f.relative_to(self.path).as_posix(): sha256(f) for f in sorted(self._written)}
        run, content = stored_run(self.path, manifest | {"sha256": hashes}), None
        with _if_possible("the fit check", left_out := manifest["left_out"]):
            left_out += run.unfitted
            if run.misfit:
                log.warning(run.misfit)
        with _if_possible(REPORT, left_out):
            content = page and page(run)
        if content:
            write_bytes(self.path / REPORT, content)
            hashes = dict(sorted((hashes | {REPORT: sha256(self.path / REPORT)}).items()))
        write_json(self.path / MANIFEST, manifest | {"sha256": hashes})


@contextmanager
def _if_possible(name: str, left_out: list[str]) -> Iterator[None]:
    """The release is written by now, and nothing that only describes it may fail the run."""
    try:
        yield
    except Exception as error:
        log.warning(f"{name} could not be made, and is left out: {error!r}")
        left_out.append(name)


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
