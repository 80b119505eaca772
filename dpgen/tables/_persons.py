"""Which rows share an id. Case and stray spaces do not count, and 007 and 7.0 are 7."""

import logging
from collections.abc import Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dpgen._errors import InputError, quote
from dpgen._types import Ints
from dpgen.tables._schema import Schema

log = logging.getLogger(__name__)

NOBODY = -1


def persons_of(ids: Mapping[str, list[pa.Array]], schema: Schema, origin: str) -> Ints | None:
    """A number for each row's person, where the schema has a unit. Otherwise repeats are noted."""
    if schema.unit is not None:
        persons = _numbered(ids[schema.unit], schema)
        if (unknown := persons == NOBODY).any():
            raise InputError(
                f"{origin}: {unknown.sum():,} row(s) have no {quote(schema.unit)}, and the first "
                f"is row {unknown.argmax() + 1:,} of the table. Fill in each row's person."
            )
        return persons
    for name, texts in ids.items():
        persons = _numbered(texts, schema)
        if (most := np.bincount(persons[persons != NOBODY]).max(initial=0)) > 1:
            log.warning(
                f"{origin}: the id {quote(name)} repeats, in up to {most:,} rows. The guarantee is "
                "for a row and not a person. To keep one row for each, add "
                f"{quote(f'unit: {name}')} to the schema."
            )
    return None


def _numbered(texts: list[pa.Array], schema: Schema) -> Ints:
    ids = _folded(pa.chunked_array(texts).cast(pa.large_string()).combine_chunks())
    blank = pc.is_in(ids, _folded(pa.array(["", *schema.missing], pa.large_string())))
    return np.where(blank, NOBODY, ids.dictionary_encode().indices.to_numpy())


def _folded(ids: pa.Array) -> pa.Array:
    ids = pc.utf8_trim_whitespace(pc.utf8_lower(pc.utf8_normalize(ids, "NFKC")))
    ids = pc.replace_substring_regex(ids, r"\s+", " ")
    return pc.replace_substring_regex(ids, r"^(-?)0*(\d+)([.,]0{1,2})?$", r"\1\2")
