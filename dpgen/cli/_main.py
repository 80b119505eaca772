"""The `dpgen` command: its exit status, and its messages on standard error."""

import logging
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from dpgen._errors import InputError, OptionError
from dpgen.cli._parser import build_parser

FAILED, BAD_INPUT, INTERRUPTED = 1, 2, 130


def main(arguments: Sequence[str] | None = None) -> int:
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
    print(f"error: {message}", file=sys.stderr)
    return status


@contextmanager
def _notes_on_console() -> Iterator[None]:
    logger = logging.getLogger("dpgen")
    handler = logging.StreamHandler()
    handler.setFormatter(logging.Formatter("warning: %(message)s"))
    logger.addHandler(handler)
    # Importing Opacus gives the root logger a handler, which would repeat each note.
    logger.propagate = False
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.propagate = True
