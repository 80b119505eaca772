"""Arrow's fast parser, for lines of a CSV file that leave nothing to judge.

It takes only lines that it reads exactly as `csv_files.py` would. So which of the two reads a row,
which does depend on the rows around it, changes nothing.
"""

from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from dpgen.tables.source import MAX_CELL_LENGTH

_ODD = r'"\r\n\x00\x{feff}'
_SPACES = r"\pZ\t\x0b\x0c\x1c-\x1f\x85"  # all that Python strips, but for the ends of lines


def plain_columns(
    lines: Sequence[str], separator: str, width: int, positions: Sequence[int]
) -> list[pa.Array] | None:
    """None unless each line is one record of `width` cells, of which one is filled."""
    if max(map(len, lines)) > MAX_CELL_LENGTH:
        return None
    text, mark = pa.array(["".join(lines)], pa.large_string()), rf"\x{ord(separator):02x}"
    cell = rf'(?:[^{_ODD}{mark} ][^{_ODD}{mark}]*|"(?:[^{_ODD}]|"")*")?'
    are_records, has_blank = (
        pc.match_substring_regex(text, pattern)[0].as_py()
        for pattern in (
            rf"\A(?:{cell}(?:{mark}{cell})*\r?\n)*\z",
            rf'(?:\A|\n)[{_SPACES}{mark}"]*\r?\n',
        )
    )
    if has_blank or not are_records:
        return None
    names, data = [str(at) for at in range(width)], text[0].as_buffer()
    wanted = [names[at] for at in positions if at < width]
    if len(wanted) < len(positions):
        return None
    try:
        table = csv.read_csv(
            pa.BufferReader(data),
            csv.ReadOptions(use_threads=False, block_size=data.size + 1, column_names=names),
            csv.ParseOptions(delimiter=separator),
            csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.string()),
                include_columns=list(dict.fromkeys(wanted)),
            ),
        )
    except pa.ArrowInvalid:  # a line has too few cells, or too many
        return None
    return [table[name].combine_chunks() for name in wanted]
