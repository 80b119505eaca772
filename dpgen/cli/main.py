"""The `dpgen` command: its table of subcommands, its exit status and its messages.

Values stay text here: the API checks them.
"""

import argparse
import atexit
import gc
import logging
import os
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NoReturn

from dpgen.cli import evaluate, keeper
from dpgen.common.errors import InputError, OptionError, suggest
from dpgen.common.urls import without_passwords
from dpgen.version import VERSION

FAILED, BAD_INPUT, INTERRUPTED = 1, 2, 130
# NumPy's and PyTorch's idle threads would spin, each on the cores that the other needs.
THREADS = {"OPENBLAS_NUM_THREADS": "1", "GOMP_SPINCOUNT": "3000"}
COLLECTED_AFTER = 100_000  # new objects


def main(arguments: Sequence[str] | None = None) -> int:
    if "numpy" not in sys.modules:  # both read these once, as they load
        os.environ.update(THREADS | dict(os.environ))
        # The libraries make a million objects that last, which Python would search again and again.
        gc.set_threshold(COLLECTED_AFTER)
        atexit.register(gc.freeze)
    options = vars(build_parser().parse_args(sys.argv[1:] if arguments is None else arguments))
    try:
        with _notes_on_console():
            options.pop("command")(**options)
    except OptionError as error:
        return _stop(f"--{error.option.replace('_', '-')}: {error.problem}", BAD_INPUT)
    except InputError as error:
        return _stop(str(error), BAD_INPUT)
    except OSError as error:
        return _stop(str(error), FAILED)
    except KeyboardInterrupt:
        return _stop("interrupted.", INTERRUPTED)
    return 0


def _stop(message: str, status: int) -> int:
    print(f"error: {without_passwords(message)}", file=sys.stderr)
    return status


@contextmanager
def _notes_on_console() -> Iterator[None]:
    logger = logging.getLogger("dpgen")
    handler = logging.StreamHandler()
    handler.setFormatter(logging.Formatter("warning: %(message)s"))
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)


COMMANDS = {
    "schema": keeper.declare_schema,
    "train": keeper.declare_train,
    "sample": keeper.declare_sample,
    "refit": keeper.declare_refit,
    "replicates": evaluate.declare_replicates,
    "example": keeper.declare_example,
    "study": evaluate.declare_study,
    "verify": keeper.declare_verify,
    "audit": keeper.declare_audit,
}
ANALYSES = {
    "fit": evaluate.declare_fit,
    "describe": evaluate.declare_describe,
    "trajectory": evaluate.declare_trajectory,
    "score": evaluate.declare_score,
    "utility": evaluate.declare_utility,
}


class Parser(argparse.ArgumentParser):
    """Short errors, which offer the nearest flag. No abbreviations: a new flag would break them."""

    def __init__(self, **settings: Any) -> None:
        super().__init__(allow_abbrev=False, **settings)

    def parse_known_args(  # type: ignore[override]
        self, args: Sequence[str], namespace: Any = None
    ) -> tuple[Any, list[str]]:
        flags = self._option_string_actions
        if self._subparsers is None:
            for flag in (word.partition("=")[0] for word in args if word.startswith("--")):
                if flag not in flags:
                    self.error(f"unknown option {flag}.{suggest(flag, flags)}")
        return super().parse_known_args(args, namespace)

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"error: {without_passwords(message)}\nSee `{self.prog} --help`.\n")


def build_parser() -> Parser:
    parser = Parser(prog="dpgen", description="Differentially private synthetic tables.")
    parser.add_argument("--version", action="version", version=f"dpgen {VERSION}")
    commands = _add_commands(parser, COMMANDS, "COMMAND")
    summary = "Learn from a synthetic table, or score it."
    analyses = commands.add_parser("evaluate", help=summary, description=summary)
    _add_commands(analyses, ANALYSES, "ANALYSIS")
    return parser


def _add_commands(
    parent: Parser, commands: Mapping[str, Callable[[Parser], None]], word: str
) -> Any:
    """A command's summary is the docstring of the function that declares its flags."""
    group = parent.add_subparsers(required=True, metavar=word)
    for name, declare in commands.items():
        declare(group.add_parser(name, help=declare.__doc__, description=declare.__doc__))
    return group
