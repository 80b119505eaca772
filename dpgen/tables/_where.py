"""The conditions of `sample --where`."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any, TypeAlias

import pandas as pd

from dpgen._errors import OptionError, quote
from dpgen.tables._cells import CellError
from dpgen.tables._conditions import Condition, column_named
from dpgen.tables._rules import as_list
from dpgen.tables._schema import Schema

Where: TypeAlias = Mapping[str, Any] | str | Iterable[str]


def parse_where(where: Where, schema: Schema) -> list[Condition]:
    """A row must meet every column's condition, by any one of that column's values."""
    try:
        if isinstance(where, Mapping):
            pairs = [(name, v) for name, values in where.items() for v in as_list(values) or [()]]
        else:
            pairs = [_split(str(text), schema) for text in as_list(where)]
        texts: dict[str, list[str]] = {}
        for name, value in pairs:
            text = "" if pd.isna(value) is True else str(value)
            texts.setdefault(column_named(str(name), schema.columns), []).append(text)
        return [Condition.parse(*entry, schema.columns, schema.missing) for entry in texts.items()]
    except CellError as error:
        raise OptionError("where", str(error)) from None


def _split(text: str, schema: Schema) -> tuple[str, str]:
    """A column's name may hold `=` too."""
    for at in (at for at, character in enumerate(text) if character == "="):
        with suppress(CellError):
            return column_named(text[:at], schema.columns), text[at + 1 :]
    name, equals, value = text.partition("=")
    if not equals or name.rstrip().endswith(("<", ">", "!")):
        raise CellError(f"{quote(text)} should be COLUMN=VALUE, or a range such as age=40..60.")
    return name, value
