"""The error that users can act on, and the words that help them to."""

import difflib
from collections.abc import Iterable


class InputError(ValueError):
    """A file, an option or a value cannot be used. The message says which, and why."""


class OptionError(InputError):
    """A bad option, kept apart from its name so the command line can spell it as a flag."""

    def __init__(self, option: str, problem: str) -> None:
        super().__init__(option, problem)
        self.option, self.problem = option, problem

    def __str__(self) -> str:
        return f"{self.option}: {self.problem}"


def quote(text: object, limit: int = 60) -> str:
    """A user's text, short enough for a message and with control characters escaped."""
    spelt = str(text)
    return repr(spelt if len(spelt) <= limit else spelt[:limit] + "...")


def suggest(word: object, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known word, or nothing where none is near."""
    by_folded = {option.casefold(): option for option in known}
    nearest = difflib.get_close_matches(str(word)[:200].casefold(), by_folded, n=1)
    return f" Did you mean {quote(by_folded[nearest[0]])}?" if nearest else ""
