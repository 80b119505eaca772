"""The keeper's entry point."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from pydantic import StrictBool

from dpgen._api._run import Run
from dpgen._errors import OptionError
from dpgen._progress import Progress, Watcher
from dpgen._settings import Seed, Settings
from dpgen._types import PathLike
from dpgen.release._config import Config, ConfigSource, load_config
from dpgen.release._request import Request
from dpgen.release._training import run_training
from dpgen.report._progress_bar import progress_bar
from dpgen.report._tracking import tracking
from dpgen.tables._dialect import Dialect
from dpgen.tables._read import read_table
from dpgen.tables._schema import SchemaSource, load_schema
from dpgen.tables._table import TableSource


class _NoiseOptions(Settings):
    insecure_noise_seed: Seed | None = None
    non_private: StrictBool = False


def train(
    data: TableSource,
    schema: SchemaSource,
    *,
    out: PathLike,
    epsilon: float | None = None,
    delta: float | None = None,
    method: str | None = None,
    config: ConfigSource | None = None,
    rows: int | None = None,
    public: TableSource | None = None,
    holdout: float | None = None,
    seed: int | None = None,
    device: str | None = None,
    wandb: str | None = None,
    encoding: str | None = None,
    decimal: str | None = None,
    insecure_noise_seed: int | None = None,
    non_private: bool = False,
    progress: bool = True,
) -> Run:
    """Spend (epsilon, delta) on a private table, and write a run to the new folder `out`.

    The arguments are the flags of `dpgen train`. One left as None takes its value from `config`,
    or else its default; epsilon has none. Bad input raises InputError before anything is spent.
    """
    options = {"epsilon": epsilon, "delta": delta, "method": method, "rows": rows, "seed": seed}
    settled = load_config(config, options | {"holdout": holdout, "device": device, "wandb": wandb})
    dialect = Dialect.from_options({"encoding": encoding, "decimal": decimal})
    noise = _NoiseOptions.from_options(
        {"insecure_noise_seed": insecure_noise_seed, "non_private": non_private}
    )
    loaded = load_schema(schema)
    if public is not None and _same(public, data):
        raise OptionError(
            "public", "is the private table. Its rows would be published as they are."
        )
    public_rows = None if public is None else read_table(public, loaded, dialect, "public")
    request = Request(data, loaded, dialect, settled, Path(out), public_rows, **noise.model_dump())

    @contextmanager
    def watching(resolved: Config) -> Iterator[Watcher]:
        with ExitStack() as stack:
            watchers = []
            if resolved.wandb != "off":
                sent = resolved.model_dump(exclude_none=True, exclude={"workload": {"sets"}})
                sent["private"] = insecure_noise_seed is None
                watchers.append(stack.enter_context(tracking(resolved.wandb, sent)))
            watchers.append(stack.enter_context(progress_bar(progress)))

            def watch(event: Progress) -> None:
                for watcher in watchers:
                    watcher(event)

            yield watch

    run_training(request, watching)
    return Run(out)


def _same(public: TableSource, data: TableSource) -> bool:
    """By name alone: comparing the rows would be a look at them."""
    if isinstance(public, str | os.PathLike) and isinstance(data, str | os.PathLike):
        return Path(public).resolve() == Path(data).resolve()
    return public is data
