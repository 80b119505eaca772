"""What a keeper sees of a run: the progress bar, W&B and the report."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from dpgen._progress import Progress, Watcher
from dpgen.release._config import Config
from dpgen.release._request import Request
from dpgen.release._training import run_training
from dpgen.report._progress_bar import progress_bar
from dpgen.report._run_page import run_page
from dpgen.report._tracking import tracking


def watch_and_train(request: Request, progress: bool) -> None:
    @contextmanager
    def watching(resolved: Config) -> Iterator[Watcher]:
        with ExitStack() as stack:
            watchers = []
            if resolved.wandb != "off":
                sent = resolved.model_dump(exclude_none=True, exclude={"workload": {"sets"}})
                sent["private"] = request.insecure_noise_seed is None
                watchers.append(stack.enter_context(tracking(resolved.wandb, sent)))
            watchers.append(stack.enter_context(progress_bar(progress)))

            def watch(event: Progress) -> None:
                for watcher in watchers:
                    watcher(event)

            yield watch

    run_training(request, watching, run_page)
