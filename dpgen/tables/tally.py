"""What a draft knows of a table: each column's distinct texts, and how many rows hold each."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dpgen.common.errors import InputError, quote
from dpgen.common.types import Bools, Ints
from dpgen.tables.columns import fold, tidy
from dpgen.tables.header import is_number, likely_header, locate_columns
from dpgen.tables.read import open_source
from dpgen.tables.source import Dialect, Source, check_size
from dpgen.tables.table import TableSource


@dataclass(frozen=True, repr=False)
class Tally:
    """The commonest text comes first."""

    texts: pa.Array
    counts: Ints

    @classmethod
    def of(cls, parts: Sequence[pa.Array]) -> Self:
        texts = pa.chunked_array([part.cast(pa.large_string()) for part in parts])
        counted = pc.value_counts(pc.utf8_trim_whitespace(texts))
        counts = counted.field("counts").to_numpy()
        order = np.argsort(-counts, kind="stable")
        return cls(counted.field("values").take(order), counts[order])

    def __len__(self) -> int:
        return len(self.counts)

    @property
    def rows(self) -> int:
        return int(self.counts.sum())

    def take(self, kept: Bools | slice) -> Self:
        at = np.arange(len(self))[kept]
        return type(self)(self.texts.take(at), self.counts[at])

    def among(self, words: Collection[str]) -> Bools:
        """Which texts are one of these words, in any case."""
        known = pa.array([word.lower() for word in words], self.texts.type)
        return pc.is_in(pc.utf8_lower(self.texts), known).to_numpy(zero_copy_only=False)

    def share(self, pattern: str) -> float:
        """Of the rows, those whose text has a match."""
        found = pc.match_substring_regex(self.texts, pattern).to_numpy(zero_copy_only=False)
        return float(self.counts[found].sum() / self.rows)

    @cached_property
    def spellings(self) -> Counter[str]:
        """Texts that differ only in case or spacing, counted under the commonest of them."""
        first: dict[str, str] = {}
        counts: Counter[str] = Counter()
        for text, count in zip(self.texts.to_pylist(), self.counts.tolist(), strict=True):
            counts[first.setdefault(fold(text), tidy(text))] += count
        return counts


def tallies(given: TableSource, dialect: Dialect) -> tuple[dict[str, Tally], Source]:
    """Of every column that has a name."""
    with open_source(given, dialect, "data", likely_header, None) as source:
        names = [tidy(name) for name in source.names if name.strip()]
        if not names:
            raise InputError(f"{source.origin} has no header.")
        parts, rows = [], 0
        for chunk in source.chunks(locate_columns(source.names, names, source.origin)):
            parts.append(chunk.columns)
            rows += len(chunk.labels)
            check_size(source.origin, rows, len(names))
    if not rows:
        raise InputError(f"{source.origin} has no rows.")
    columns = dict(zip(names, map(Tally.of, zip(*parts, strict=True)), strict=True))
    if source.row_word == "line":
        _check_header(columns, source.origin)
    return columns, source


def _check_header(columns: Mapping[str, Tally], origin: str) -> None:
    """A first row that is taken for the header would be published. Years in order may be one."""
    numbers = list(filter(is_number, columns))
    rising = all(map(str.isdecimal, numbers)) and all(
        0 < int(second[:9]) - int(first[:9]) <= 10 for first, second in pairwise(numbers)
    )
    suspects = [] if rising and len(numbers) > 1 else numbers
    # A ticked box may hold its column's name, but then the column has no other value.
    values = [
        name
        for name, cells in columns.items()
        if cells.among([name]).any() and not cells.among([name, ""]).all()
    ]
    if suspects := suspects or (values if len(values) > max(1, len(columns) / 2) else []):
        raise InputError(
            f"{origin} seems to have no header, as {quote(suspects[0])} would be a column's name. "
            "Put a line of names, in words, above the rows and nowhere else."
        )
