"""What a keeper sees of a run: the progress bar, W&B and the report."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from dpgen._progress import Progress, Watcher
from dpgen.release._config import Config
from dpgen.release._request import Request
from dpgen.release._training import run_training
from dpgen.report._progress_bar import progress_bar
from dpgen.report._run_page import run_page
from dpgen.report._tracked_run import tracked_run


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
