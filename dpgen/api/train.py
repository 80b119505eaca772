"""The keeper's entry point."""

import inspect
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from datetime import datetime
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from pydantic import StrictBool

from dpgen.api.inputs import ReleaseSource, is_run, opened
from dpgen.api.runs import Run
from dpgen.common.errors import OptionError
from dpgen.common.progress import Progress, Watcher
from dpgen.common.settings import Seed, Settings
from dpgen.common.types import PathLike
from dpgen.evaluation.plan import Plan, plan
from dpgen.gan.networks import MakeDiscriminator, MakeGenerator
from dpgen.privacy.table_ledger import TableLedger
from dpgen.release.config import Config, ConfigSource, load_config
from dpgen.release.request import Request
from dpgen.release.training import run_training
from dpgen.report.progress_bar import progress_bar
from dpgen.report.run_page import run_page
from dpgen.report.uploads import tracked_run
from dpgen.synthesizers.analyses import with_declared_summaries
from dpgen.synthesizers.interface import Synthesizer
from dpgen.synthesizers.method import Method
from dpgen.synthesizers.registry import CUSTOM
from dpgen.tables.public_sample import PublicSample, read_public
from dpgen.tables.public_tables import with_public
from dpgen.tables.schema import Schema, SchemaSource, load_schema
from dpgen.tables.source import Dialect
from dpgen.tables.stores import LinkedSource
from dpgen.tables.table import TableSource

if TYPE_CHECKING:
    from lightning import Callback
    from lightning.pytorch.loggers import Logger

    from dpgen.gan.modules import GAN

GAN_CODE = ("generator", "discriminator", "module", "callbacks", "logger")


class _Switches(Settings):
    insecure_noise_seed: Seed | None = None
    non_private: StrictBool = False
    resume: StrictBool = False


def train(
    data: TableSource | LinkedSource,
    schema: SchemaSource,
    *,
    out: PathLike | None = None,
    epsilon: float | None = None,
    delta: float | None = None,
    method: str | Synthesizer | Method | None = None,
    config: ConfigSource | None = None,
    rows: int | None = None,
    public: ReleaseSource | None = None,
    public_weight: str | None = None,
    holdout: float | None = None,
    seed: int | None = None,
    device: str | None = None,
    wandb: str | None = None,
    encoding: str | None = None,
    decimal: str | None = None,
    multiline: bool = False,
    insecure_noise_seed: int | None = None,
    non_private: bool = False,
    resume: bool = False,
    ledger: PathLike | None = None,
    cap: float | None = None,
    cap_delta: float | None = None,
    progress: bool = True,
    gan: Mapping[str, Any] | None = None,
    generator: MakeGenerator | None = None,
    discriminator: MakeDiscriminator | None = None,
    module: "type[GAN] | None" = None,
    callbacks: "Sequence[Callback] | None" = None,
    logger: "Logger | Sequence[Logger] | None" = None,
) -> Run:
    """Spend (epsilon, delta) on a private table, and write a run to the new folder `out`.

    An argument left as None takes its value from `config`, or else its default. Bad input raises
    InputError before anything is spent. Those up to `progress` are the flags of `dpgen train`.

    Args:
        data: The private table, as a DataFrame or a path. Linked tables are a dict of frames, a
            folder, a workbook or a database URL.
        schema: Its columns, bounds and categories, as a dict or a path. It is taken as public.
        out: A budget is spent once, so a run is always stored: by default in runs/DATE-TIME.
        epsilon: The budget of the whole run. It has no default.
        delta: 1e-5 by default.
        method: A built-in method's name, or your own `dpgen.synthesizers.Synthesizer` or `Method`.
        config: Further options, as a dict or a path.
        rows: The number of rows to write, or of units in linked tables; by default the noisy count.
        public: Rows that need no protection, in the form of `data`, or an earlier run. They are a
            prior, and the release may show them. They may lack some columns.
        public_weight: A column of theirs with a weight for each row, if the schema lacks it.
        holdout: The proportion of rows to set aside for `score`.
        seed: For weights and sampling. It never reaches the noise.
        device: "auto", "cpu" or "cuda".
        wandb: "off", "offline" or "online".
        encoding: That of the file; utf-8 by default.
        decimal: "." or ",", where a number is ambiguous.
        insecure_noise_seed: For tests: it fixes the noise, and all privacy is lost.
        non_private: A GAN baseline with no noise, and no privacy.
        resume: Go on with the stopped run in `out`, within the same epsilon.
        ledger: A file that adds up all runs on this table.
        cap: For a new ledger, the most epsilon that they may spend.
        cap_delta: And the most delta.
        progress: Whether to show a progress bar.
        gan: Entries over the config's `gan`, such as {"loss": "hinge", "generator_lr": 1e-3}.
        generator: `make(sizes, latent)` gives a module from [B, latent] to logits [B, sum(sizes)],
            where `sizes` are the columns' numbers of codes.
        discriminator: `make(sizes)` gives a module from one-hot rows [B, sum(sizes)] to logits [B].
            One that mixes the rows of a batch is refused.
        module: A subclass of `dpgen.gan.DPGAN`, or of `PATEGAN` under PATE.
        callbacks: Lightning callbacks for the GAN's steps. They are given no private row.
        logger: A Lightning logger for the same. Its time stamps are not private.
    """
    request = _request(**locals())
    watch_and_train(request, progress)
    return Run(request.out)


def dry_run(data: TableSource | LinkedSource, schema: SchemaSource, **options: Any) -> Plan:
    """Make the checks of `train`, whose arguments it takes, and spend and write nothing.

    The plan follows from the true number of rows, so it is not private.
    """
    arguments = inspect.signature(train).bind(data, schema, **options)
    arguments.apply_defaults()
    return plan(_request(**arguments.arguments))


def _request(
    data: TableSource | LinkedSource,
    schema: SchemaSource,
    public: ReleaseSource | None,
    **rest: Any,
) -> Request:
    def given(kind: type[Settings]) -> dict[str, Any]:
        return {name: rest[name] for name in kind.model_fields if rest.get(name) is not None}

    options = given(Config)
    code = {name: rest[name] for name in GAN_CODE if rest[name] not in (None, False, [], ())}
    if not isinstance(method := options.get("method", ""), str):
        if not isinstance(method, Synthesizer | Method):
            problem = (
                "should be a name, or an instance of dpgen.synthesizers.Synthesizer or Method."
            )
            raise OptionError("method", problem)
        options["method"], code["synthesizer"] = CUSTOM, method
    config = load_config(rest["config"], options).with_code(code)
    dialect = Dialect.from_options(given(Dialect))
    switches = _Switches.from_options(given(_Switches)).model_dump()
    ledger = TableLedger.from_options(given(TableLedger)) if given(TableLedger) else None
    if rest["out"] is None and switches["resume"]:
        raise OptionError("out", "is required to resume: name the stopped run's folder.")
    out = _unused_folder() if rest["out"] is None else Path(rest["out"])
    loaded = load_schema(schema)
    if loaded.is_linked:
        loaded = with_public(loaded, cast(LinkedSource, data), dialect)
    loaded = with_declared_summaries(config.analyses, loaded)
    sample = _public(public, rest["public_weight"], data, loaded, dialect)
    return Request(data, loaded, dialect, config, out, sample, ledger=ledger, **switches)


def _public(
    public: ReleaseSource | None,
    weight: str | None,
    data: TableSource | LinkedSource,
    schema: Schema,
    dialect: Dialect,
) -> PublicSample | None:
    if public is None:
        if weight is not None:
            raise OptionError("public_weight", "needs a public table.")
        return None
    if _same(public, data):
        raise OptionError(
            "public", "is the private table. Its rows would be published as they are."
        )
    if isinstance(public, Run) or is_run(public):
        public, _, run = opened(public, None)
        if not (run and run.privacy["private"]):
            raise OptionError(
                "public", "is a run that is NOT PRIVATE, and its rows would be shown."
            )
        dialect = Dialect()
    return read_public(public, schema, dialect, None if weight is None else str(weight))


def _unused_folder() -> Path:
    now = f"{datetime.now():%Y%m%d-%H%M%S}"
    folders = (Path("runs", f"{now}-{nth}" if nth > 1 else now) for nth in count(1))
    return next(folder for folder in folders if not folder.exists())


def _same(public: ReleaseSource, data: TableSource | LinkedSource) -> bool:
    """By name alone: comparing the rows would be a look at them."""
    if isinstance(public, str | os.PathLike) and isinstance(data, str | os.PathLike):
        return Path(public).resolve() == Path(data).resolve()
    return public is data


def watch_and_train(request: Request, progress: bool) -> None:
    @contextmanager
    def watching(resolved: Config) -> Iterator[Watcher]:
        with ExitStack() as stack:
            watchers = []
            if resolved.wandb != "off":
                tracked = tracked_run(resolved, request.out, request.insecure_noise_seed is None)
                watchers.append(stack.enter_context(tracked))
            watchers.append(stack.enter_context(progress_bar(progress)))

            def watch(event: Progress) -> None:
                for watcher in watchers:
                    watcher(event)

            yield watch

    run_training(request, watching, run_page)
