"""One run, from the private table to the run folder, so that no stop loses what was spent."""

import json
import logging
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, Protocol, cast

from dpgen.common.errors import InputError, OptionError
from dpgen.common.files import reading, remove_scratch
from dpgen.common.progress import Progress, Watcher
from dpgen.privacy.curator import Curator, NoiselessCurator
from dpgen.privacy.journal import Journal
from dpgen.privacy.laplace import perturbed_rows, rows_statement
from dpgen.privacy.ledger import Ledger
from dpgen.privacy.table import PrivateTable
from dpgen.release.config import Config
from dpgen.release.folder import Page, RunWriter, holdout_path
from dpgen.release.recovery import RELEASE, Recovery, State
from dpgen.release.request import Request, check_output, new_ledger, settled_config
from dpgen.release.spending import make_release
from dpgen.release.stages import planned_fractions
from dpgen.release.stored import CONFIG, MANIFEST, PRIVACY, SCHEMA, stored_config
from dpgen.synthesizers.analyses import declared_models
from dpgen.synthesizers.interface import Stages
from dpgen.tables.table import TableSource
from dpgen.version import VERSION

log = logging.getLogger(__name__)


class Watching(Protocol):
    """Opens a watcher for a run, once its input has passed every check."""

    def __call__(self, config: Config, /) -> AbstractContextManager[Watcher]: ...


def run_training(request: Request, watching: Watching, page: Page | None = None) -> None:
    recovery = Recovery(request.out)
    if request.resume:
        _resume(request, recovery, watching, page)
        return
    config, seed = settled_config(request), request.insecure_noise_seed
    check_output(request)
    if config.synthesizer().perturbs_rows:
        _release_rows(request, watching, page)
        return
    state = State(has_ledger=request.ledger is not None)
    if request.non_private:
        curator: Curator = NoiselessCurator(seed)
    else:
        curator = Curator(new_ledger(config, request.schema), seed, state.split_key)
    declared = declared_models(config.analyses, request.schema)
    table = PrivateTable.read(request.data, request.schema, request.dialect, curator, declared)
    if request.non_private or not request.resumable:
        _train(request, config, table, curator, state, None, watching, page)
        return
    state.inputs = _inputs(request, config, table)
    with recovery.locked():
        check_output(request)  # another run may have come and gone during the reading
        _train(request, config, table, curator, state, recovery, watching, page)


def _resume(request: Request, recovery: Recovery, watching: Watching, page: Page | None) -> None:
    with ExitStack() as stack:
        if recovery.path.exists():
            stack.enter_context(recovery.locked())
        if (request.out / MANIFEST).exists():
            began = _entries(stored_config(request.out))
            State(inputs=began).check_same(_entries(_config_as_begun(request, began)))
            recovery.remove()
            log.warning(
                f"{request.out} was finished already, so nothing was spent or written. Its options "
                "match this command's. The table was not read, and the schema was not compared."
            )
            return
        state = recovery.read()
        config, claim = _config_as_begun(request, state.inputs), recovery.claim()
        state.check_same(_entries(config))
        with reading(request.out / PRIVACY):
            ledger = new_ledger(config, request.schema)
            ledger = Ledger.resumed(claim, ledger.delta_aside > 0) if claim else ledger
        if (ledger.epsilon, ledger.delta) != (config.epsilon, config.delta):
            raise OptionError("resume", f"{request.out / PRIVACY} is not this run's.")
        curator = Curator(ledger, request.insecure_noise_seed, state.split_key)
        table = PrivateTable.read(request.data, request.schema, request.dialect, curator)
        state.check_same(_inputs(request, config, table))
        if state.has_ledger and not request.ledger and not ledger.spent:
            raise OptionError("ledger", "is required: the run may have stopped before its booking.")
        _train(request, config, table, curator, state, recovery, watching, page)


def _config_as_begun(request: Request, began: dict[str, Any]) -> Config:
    """A seed that was left to chance is the one that the run drew."""
    seed = began.get("seed") if request.config.seed is None else request.config.seed
    config = request.config.model_copy(update={"seed": seed})
    return settled_config(replace(request, config=config))


def _entries(config: Config) -> dict[str, Any]:
    """What must not change when a run resumes. The device may change."""
    return config.model_dump(mode="json", exclude={"device"})


def _inputs(request: Request, config: Config, table: PrivateTable) -> dict[str, Any]:
    public = request.public and request.public.digest
    return _entries(config) | {
        RELEASE: VERSION,
        "insecure_noise_seed": request.insecure_noise_seed,
        "the schema": json.dumps(request.schema.entries()),
        "the public table": public,
        "the table": table.fingerprint(),
    }


def _train(
    request: Request,
    config: Config,
    table: PrivateTable,
    curator: Curator,
    state: State,
    recovery: Recovery | None,
    watching: Watching,
    page: Page | None,
) -> None:
    def record() -> None:
        folder.write_privacy(curator.statement())

    with _undone_if_unspent(curator) as undo:
        if recovery:
            curator.journal = Journal(recovery.path, curator.ledger, record)
            if not request.resume:
                undo.append(recovery.remove)
                recovery.write(state)
        had_folder = request.out.exists()
        folder = _open_folder(request, config, curator.statement())
        if not request.resume:
            undo.append(lambda: _discard(request.out, had_folder))
        _book(request, state, undo)
        remove_scratch(held := holdout_path(request.out))
        if config.holdout:
            if not request.resume:
                undo.append(lambda: held.unlink(missing_ok=True))
            folder.holdout = state.name
            table.hold_out(config.holdout, held, state.name)
        with watching(config) as watch:
            stages = Stages(curator.ledger, planned_fractions(config, request.schema), watch)
            with _on_record(curator, folder):
                count = make_release(table, request.public, config, stages, folder)
            folder.finish(count, page)
            if recovery:
                recovery.remove()


@contextmanager
def _undone_if_unspent(curator: Curator) -> Iterator[list[Callable[[], None]]]:
    """A list of steps, taken last to first if the run stops before it has drawn any noise.

    A new run then leaves no booking and no file, so that its command can simply be repeated.
    """
    steps: list[Callable[[], None]] = []
    try:
        yield steps
    except BaseException:
        if curator.journal and not curator.journal.has_drawn:
            try:
                for step in reversed(steps):
                    step()
            except (InputError, OSError) as error:
                log.warning(f"Any booking stays, and --resume will use it: {error}")
        raise


def _book(request: Request, state: State, undo: list[Callable[[], None]]) -> None:
    if (ledger := request.ledger) is None:
        return
    # An earlier booking of this run may cover spending, and is never released.
    if not ledger.lists(state.name, request.out):
        undo.append(lambda: ledger.release(state.name, request.out))
    budget = request.config.epsilon or 0, request.config.delta
    ledger.book(state.name, request.out, *budget, request.unit)


def _discard(out: Path, keep_folder: bool) -> None:
    """Remove what a new run writes before it spends."""
    with suppress(OSError):
        for name in (PRIVACY, CONFIG, SCHEMA):
            (out / name).unlink(missing_ok=True)
        if not keep_folder:
            out.rmdir()


@contextmanager
def _on_record(curator: Curator, folder: RunWriter) -> Iterator[None]:
    """Replace what was reserved by what was spent. If the disk is full, the larger figure stays."""

    def settle() -> None:
        curator.closed, curator.ledger.reserved_to = True, 0
        if curator.journal:
            curator.journal.save()
        folder.write_privacy(curator.statement())

    try:
        yield
    except BaseException:
        with suppress(OSError):
            settle()
        if curator.journal and curator.journal.has_drawn:
            log.warning(
                f"The run stopped with {curator.ledger.spent / curator.ledger.rho:.0%} of its "
                "budget spent. Repeat the command with --resume to go on within the same epsilon."
            )
        raise
    settle()


def _open_folder(request: Request, config: Config, claim: dict[str, Any]) -> RunWriter:
    """The claim comes before any output, so that none lacks it."""
    had_folder = request.out.exists()
    try:
        folder = RunWriter(request.out, request.schema, request.resume)
        folder.write_config(config)
        folder.write_privacy(claim)
    except (OSError, KeyboardInterrupt):
        if not request.resume:
            _discard(request.out, had_folder)
        raise
    if not claim["private"]:
        cause = "There is no noise" if request.non_private else "The noise is seeded"
        log.warning(f"{cause}, so this run is NOT PRIVATE. Do not publish it.")
    return folder


def _release_rows(request: Request, watching: Watching, page: Page | None) -> None:
    """The laplace method, which has no stages and no mixture."""
    config, seed = request.config, request.insecure_noise_seed
    assert config.epsilon is not None
    data = cast(TableSource, request.data)  # a schema of linked tables has been refused
    draw = perturbed_rows(data, request.schema, request.dialect, config.epsilon, seed)
    folder = _open_folder(request, config, rows_statement(config.epsilon, seed))
    log.warning("laplace protects against replacing a row, and publishes the exact row count.")
    with watching(config) as watch:
        folder.write_synthetic(rows := draw())
        folder.finish(len(rows), page)
        watch(Progress("rows", 1, 1, config.epsilon))
