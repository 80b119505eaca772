"""A finished run: loading it, drawing more rows, refitting it, and checking its claim."""

import copy
import secrets
from pathlib import Path
from typing import Any

import numpy as np
from torch import nn

from dpgen.common.device import working_device
from dpgen.common.errors import InputError, OptionError, quote
from dpgen.common.files import make_folder
from dpgen.common.settings import Seed, Settings
from dpgen.common.types import PathLike
from dpgen.estimation.drawing import Where, parse_where
from dpgen.gan.networks import MakeDiscriminator, MakeGenerator
from dpgen.release.config import MAX_HELD_ROWS, MAX_ROWS, ConfigSource, Rows, load_config
from dpgen.release.folder import copy_run
from dpgen.release.refit import refit_run
from dpgen.release.stored import MANIFEST, PRIVACY, read_run
from dpgen.report.progress_bar import progress_bar
from dpgen.report.run_page import run_page
from dpgen.tables.export import check_export, export, is_streamed
from dpgen.tables.linked import Linked
from dpgen.tables.linked_write import to_frames


class Run:
    """A run folder. Get one from `train` or `load`."""

    def __init__(self, path: PathLike) -> None:
        self._stored = read_run(Path(path))

    def __repr__(self) -> str:
        return f"Run({str(self.path)!r})"

    @property
    def path(self) -> Path:
        return self._stored.path

    @property
    def privacy(self) -> dict[str, Any]:
        """The content of privacy.json."""
        return copy.deepcopy(self._stored.privacy)

    @property
    def synthetic(self) -> Any:
        """The rows of synthetic.csv as a DataFrame, or linked tables as a dict of them."""
        run = read_run(self.path)
        return to_frames(run.written_units) if run.schema.is_linked else run.written.to_frame()

    def sample(
        self, rows: int | None = None, *, where: Where | None = None, seed: int | None = None
    ) -> Any:
        """Fresh rows, at no cost in privacy: `dpgen.sample` on this run."""
        return sample(self, rows, where=where, seed=seed)

    def save(self, out: PathLike) -> None:
        """Copy the run to a new folder, which `load` opens. Files added since stay behind."""
        copy_run(self.path, Path(out))

    @property
    def steps(self) -> tuple[int, ...]:
        """The training steps that have a checkpoint."""
        return self._stored.steps

    def checkpoint(
        self,
        step: int,
        *,
        generator: MakeGenerator | None = None,
        discriminator: MakeDiscriminator | None = None,
    ) -> tuple[nn.Module, nn.Module]:
        """The generator and the discriminator after a step, on the CPU.

        Args:
            step: One of `steps`.
            generator: For a run with your own generator, the function that `train` was given.
            discriminator: Likewise. A run holds weights, and never code.
        """
        for option, make in {"generator": generator, "discriminator": discriminator}.items():
            if (name := self._stored.privacy.get("custom_code", {}).get(option)) and not make:
                raise OptionError(option, f"is required, as this run's was made by {quote(name)}.")
            if make and not name:
                raise OptionError(option, "is not needed, as this run's is the built-in one.")
        checkpoint = self._stored.checkpoint(step, generator, discriminator)
        return checkpoint.generator, checkpoint.discriminator


def load(run: PathLike) -> Run:
    """Open a run folder. This needs no private file, and runs no code from the folder."""
    return Run(run)


class _SampleOptions(Settings):
    rows: Rows | None = None
    seed: Seed | None = None


def sample(
    run: Run | PathLike,
    rows: int | None = None,
    *,
    where: Where | None = None,
    seed: int | None = None,
    out: PathLike | None = None,
) -> Any:
    """Draw rows from a run, at no cost in privacy; by default, the noisy count of them.

    A run of histories gives whole people, and by default the noisy count of those. One of linked
    tables gives a dict of DataFrames, and `rows` counts its units.

    `where` maps columns to a value, a range such as "40..60", None for a blank, or a list of
    those. With `out`, the rows are also written to that new .csv, .parquet, .xlsx or .sqlite file.
    Linked tables go to a folder, or to one of the last two.

    More than 20 million rows need a .csv or .parquet file as `out`. They are not held in memory,
    so only their number is returned.
    """
    options = _SampleOptions.from_options({"rows": rows, "seed": seed})
    stored = (run if isinstance(run, Run) else Run(run))._stored
    conditions = [] if where is None else parse_where(where, stored.schema)
    count = options.rows or min(stored.noisy_rows, MAX_ROWS)
    is_long = count > MAX_HELD_ROWS and bool(options.rows or stored.schema.is_one_table)
    if is_long and not (out and stored.schema.is_one_table and is_streamed(Path(out))):
        problem = "can only be written to a .csv or .parquet file, and of a single table."
        raise OptionError("rows", f"over {MAX_HELD_ROWS:,} {problem}")
    if out is not None:
        check_export(Path(out), count, stored.schema.is_linked)
        if Path(out).exists():
            raise OptionError("out", f"{out} already exists and is never overwritten.")
        make_folder(Path(out).parent)
    rng = np.random.default_rng(options.seed)
    if is_long and out:
        blocks = stored.blocks_for_totals(count, rng, conditions)
        export(next(blocks), Path(out), blocks)
        return count
    table = stored.drawn_for_totals(options.rows, rng, conditions)
    if out is not None:
        check_export(Path(out), len(table), stored.schema.is_linked)  # the count was one of people
        export(table, Path(out))
    return to_frames(table) if isinstance(table, Linked) else table.to_frame()


def refit(
    run: Run | PathLike,
    *,
    out: PathLike,
    rows: int | None = None,
    config: ConfigSource | None = None,
    seed: int | None = None,
    device: str | None = None,
    progress: bool = True,
) -> Run:
    """Make a new release from a run's stored measurements, with no budget and no real row.

    The new run has the same privacy.json. That one claim covers both runs together.

    Args:
        run: A run, or its folder.
        out: The new run's folder, which must not exist.
        rows: The number of synthetic rows. By default, as many as the run wrote.
        config: A config, for its `boosting.pool_rows`. Its entries about spending are ignored.
        seed: For the same release again.
        device: auto, cpu or cuda.
        progress: Whether to show a progress bar.
    """
    stored = (run if isinstance(run, Run) else Run(run))._stored
    new = load_config(config, {"rows": rows, "seed": seed, "device": device})
    old = stored.config
    pool_rows = {"pool_rows": new.boosting.pool_rows or old.boosting.pool_rows}
    changes = {
        "rows": new.rows or old.rows,
        "seed": secrets.randbits(32) if new.seed is None else new.seed,
        "device": working_device(new.device),
        "boosting": old.boosting.model_copy(update=pool_rows),
    }
    with progress_bar(progress) as watch:
        refit_run(stored, old.model_copy(update=changes), Path(out), watch, run_page)
    return Run(out)


def verify(run: Run | PathLike) -> dict[str, Any]:
    """Recompute a run's epsilon with dp-accounting, and check its files' hashes and its fit.

    A failed check raises nothing: read `passed`, and `problems` for what failed. The hashes lie
    in the folder, so they show damage and not forgery. `misfit` is None, or says how the rows miss
    the run's measurements by more than their noise explains.

    Args:
        run: A run, or its folder.
    """
    from dpgen.evaluation.verification import verification  # dp-accounting is slow to load

    path = run.path if isinstance(run, Run) else Path(run)
    if not any((path / name).is_file() for name in (PRIVACY, MANIFEST)):
        raise InputError(f"{path} is not a run folder: it has neither {PRIVACY} nor {MANIFEST}.")
    return verification(path)
