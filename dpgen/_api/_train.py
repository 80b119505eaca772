"""The keeper's entry point."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from dpgen._api._run import Run
from dpgen._progress import Progress, Watcher
from dpgen._settings import Seed, Settings
from dpgen._types import PathLike
from dpgen.release._config import Config, ConfigSource, load_config
from dpgen.release._training import run_training
from dpgen.report._progress_bar import progress_bar
from dpgen.report._tracking import tracking
from dpgen.tables._dialect import Dialect
from dpgen.tables._schema import SchemaSource, load_schema
from dpgen.tables._table import TableSource


class _NoiseOptions(Settings):
    """Not part of the config, so that no stored or shared file can switch privacy off."""

    insecure_noise_seed: Seed | None = None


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
    holdout: float | None = None,
    seed: int | None = None,
    device: str | None = None,
    wandb: str | None = None,
    encoding: str | None = None,
    decimal: str | None = None,
    insecure_noise_seed: int | None = None,
    progress: bool = True,
) -> Run:
    """Spend (epsilon, delta) on a private table, and write a run to the new folder `out`.

    The arguments are the flags of `dpgen train`. One left as None takes its value from `config`,
    or else its default; epsilon has none. Bad input raises InputError before anything is spent.
    """
    options = {"epsilon": epsilon, "delta": delta, "method": method, "rows": rows, "seed": seed}
    settled = load_config(config, options | {"holdout": holdout, "device": device, "wandb": wandb})
    dialect = Dialect.from_options({"encoding": encoding, "decimal": decimal})
    noise = _NoiseOptions.from_options({"insecure_noise_seed": insecure_noise_seed})

    @contextmanager
    def watching(resolved: Config) -> Iterator[Watcher]:
        with ExitStack() as stack:
            watchers = []
            if resolved.wandb != "off":
                public = resolved.model_dump(exclude_none=True)
                public["private"] = insecure_noise_seed is None
                watchers.append(stack.enter_context(tracking(resolved.wandb, public)))
            watchers.append(stack.enter_context(progress_bar(progress)))

            def watch(event: Progress) -> None:
                for watcher in watchers:
                    watcher(event)

            yield watch

    run_training(
        data, load_schema(schema), dialect, settled, Path(out), noise.insecure_noise_seed, watching
    )
    return Run(out)
