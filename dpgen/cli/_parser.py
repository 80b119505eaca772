"""The table of commands. Each has a module that declares its flags and calls its Python twin.

Values stay text here: the API checks them.
"""

import argparse
from collections.abc import Mapping, Sequence
from types import ModuleType
from typing import Any, NoReturn

from dpgen._errors import suggest
from dpgen._version import VERSION
from dpgen.cli import (
    _audit,
    _example,
    _fit,
    _sample,
    _schema,
    _score,
    _study,
    _train,
    _trajectory,
    _utility,
    _verify,
)

COMMANDS = {
    "schema": _schema,
    "train": _train,
    "sample": _sample,
    "example": _example,
    "study": _study,
    "verify": _verify,
    "audit": _audit,
}
ANALYSES = {"fit": _fit, "trajectory": _trajectory, "score": _score, "utility": _utility}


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
        self.exit(2, f"error: {message}\nSee `{self.prog} --help`.\n")


def build_parser() -> Parser:
    parser = Parser(prog="dpgen", description="Differentially private synthetic tables.")
    parser.add_argument("--version", action="version", version=f"dpgen {VERSION}")
    commands = _add_commands(parser, COMMANDS, "COMMAND")
    summary = "Learn from a synthetic table, or score it."
    evaluate = commands.add_parser("evaluate", help=summary, description=summary)
    _add_commands(evaluate, ANALYSES, "ANALYSIS")
    return parser


def _add_commands(parent: Parser, modules: Mapping[str, ModuleType], word: str) -> Any:
    group = parent.add_subparsers(required=True, metavar=word)
    for name, module in modules.items():
        parser = group.add_parser(name, help=module.SUMMARY, description=module.SUMMARY)
        module.declare(parser)
        parser.set_defaults(command=module.run)
    return group
