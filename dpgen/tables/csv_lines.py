"""Joining columns of text into the lines of a CSV file, in Arrow."""

from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc


def quoted(texts: Sequence[str], is_only_column: bool) -> pa.Array:
    """Only where they must be. An empty line would be no row, so a blank that is alone is too."""
    cells = pa.array(texts, pa.string())
    needs = pc.match_substring_regex(cells, '[",\r\n]' + "|^$" * is_only_column)
    inside = pc.replace_substring(cells, '"', '""')
    return pc.if_else(needs, pc.binary_join_element_wise('"', inside, '"', ""), cells)


def lines(columns: Sequence[pa.Array]) -> pa.Buffer:
    """In UTF-8. The cells must have any quotation marks already."""
    comma, end, nothing = (pa.scalar(text, pa.large_string()) for text in (",", "\n", ""))
    *others, last = (each.cast(pa.large_string()) for each in columns)
    ended = pc.binary_join_element_wise(
        *others, pc.binary_join_element_wise(last, nothing, end), comma
    )
    return pc.binary_join(pa.LargeListArray.from_arrays([0, len(ended)], ended), nothing)[
        0
    ].as_buffer()
