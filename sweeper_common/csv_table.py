"""The one rule for CSV tables, of results and of training data. docs/sources.md states it.

pyarrow parses. Rows are numbered as in a spreadsheet, so that a message can point at one.
"""

import contextlib
import csv
import io
import re
from collections import Counter
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv

from sweeper_common.errors import InputError

GAPS = ["na", "n/a", "#n/a", "nan", "null", "?", "-", "–"]  # in any letter case
TEXT = pd.StringDtype("pyarrow")
_HEADER_LINES, _HEADER_BYTES = 50, 1_000_000
_DELIMITERS = ",;\t|"
_NUMBER = r"[+−-]?(?:(?:[0-9]+[{0}]?[0-9]*|[{0}][0-9]+)(?:[eE][+−-]?[0-9]+)?|(?i:inf|infinity))"
_MAYBE_THOUSANDS = r"[+−-]?[1-9]\d{0,2}[.,]\d{3}"
_TOTAL = r"(?i:((grand |sub)?totals?|sum|average|mean):?)"


class CsvTable(NamedTuple):
    """Cells are trimmed text, or NA if empty. The index is the row number."""

    cells: pd.DataFrame  # the columns that have a name
    unnamed: pd.DataFrame  # the other columns that hold anything, by their position from 0
    header: list[str]
    above: list[str]  # the lines above the header
    delimiter: str


def decode(data: bytes) -> str:
    """Return UTF-8 data as text, with plain line ends. Raises `InputError` for other data."""
    try:
        return io.IncrementalNewlineDecoder(None, True).decode(data.decode("utf-8-sig"), True)
    except UnicodeDecodeError as error:
        raise InputError(
            f"it is not UTF-8 text (see byte {error.start}); save it as UTF-8, or 'CSV UTF-8'"
        ) from None


def read_csv(
    data: bytes,
    wanted: Sequence[str],
    required: bool = True,
    may_repeat: Callable[[list[str]], object] = lambda header: False,
) -> CsvTable:
    """Return the table under the first line that names one of the `wanted` columns.

    If none does and none is `required`, the header is the first line that is as wide as the table.
    Blank rows and repeats of the header are left out. If `may_repeat(header)`, the second column
    called `lr` becomes `lr (2)`. Raises `InputError` if the data is not UTF-8, or has no header, no
    rows, a ragged row, an open quote or a column name twice.
    """
    if not data.isascii() or b"\r" in data:
        data = decode(data).encode()
    lines = io.StringIO(data[:_HEADER_BYTES].decode(errors="ignore")).readlines()[:_HEADER_LINES]
    start, delimiter = _find_header(lines, wanted, required)
    header = [name.strip() for name in _fields(lines[start:], delimiter)]
    names = pd.Series(header)
    uses = names.groupby(names).cumcount().where(names != "", 0) + 1
    if (uses > 1).any() and not may_repeat(header):
        raise InputError(f"two columns are called {names[uses > 1].iloc[0]!r}")
    named = (names != "").to_numpy()
    rows = _read_rows(data[len("".join(lines[:start]).encode()) :], header, delimiter, start + 1)
    cells = rows.loc[:, named]
    keep, headers = np.zeros(len(rows), bool), np.arange(len(rows)) > 0  # The first row is one.
    for position, column in cells.items():
        keep |= column.notna().to_numpy()
        if headers.any():
            headers &= (column == header[position]).to_numpy(bool, na_value=False)
    keep[0] = False
    keep &= ~headers
    if not keep.any():
        raise InputError("there are no rows under the header")
    # A slice copies nothing, and most files have no blank row between their first and last.
    kept = np.flatnonzero(keep)
    rows = rows.iloc[kept[0] : kept[-1] + 1] if kept[-1] - kept[0] < len(kept) else rows[keep]
    names = names.mask(uses > 1, names + " (" + uses.astype(str) + ")")
    cells = rows.loc[:, named].set_axis(names[named].tolist(), axis=1)
    unnamed = rows.loc[:, ~named].dropna(axis=1, how="all")
    above = [line.strip() for line in lines[:start]]
    return CsvTable(cells, unnamed, header, above, delimiter)


def _fields(lines: list[str], delimiter: str) -> list[str]:
    try:
        return next(csv.reader(lines, delimiter=delimiter, skipinitialspace=True), [])
    except csv.Error as error:
        raise InputError(f"it cannot be read as CSV: {error}") from None


def _find_header(lines: list[str], wanted: Sequence[str], required: bool) -> tuple[int, str]:
    split = {
        delimiter: [[name.strip() for name in _fields([line], delimiter)] for line in lines]
        for delimiter in _DELIMITERS
    }
    for number in range(len(lines)):
        for delimiter, rows in split.items():
            names = [name.casefold() for name in rows[number] if name]
            if len(names) > 1 and any(name.casefold() in names for name in wanted):
                return number, delimiter
    if not required and (found := _widest_line(split)):
        return found
    first = next(filter(None, map(str.strip, lines)), "")
    columns = "two columns"
    if required:
        columns = f"a {' or '.join(map(repr, wanted))} column and another"
    raise InputError(
        f"there is no header with {columns} in its first {_HEADER_LINES} lines; "
        f"it starts with {first[:80]!r}"
    )


def _widest_line(split: dict[str, list[list[str]]]) -> tuple[int, str] | None:
    """Return the first line, and its delimiter, that fills the columns of the lines below it."""
    found = []
    for delimiter, rows in split.items():
        filled = [{i for i, field in enumerate(row) if field} for row in rows]
        for number, row in enumerate(rows):
            below = [i for i in range(number + 1, len(rows)) if filled[i]]
            if len(row) < 2 or not filled[number] or row[0].startswith(("#", "sep=")):
                continue
            used = Counter(position for i in below for position in filled[i])
            usual = {position for position, count in used.items() if 2 * count > len(below)}
            alike = sum(len(rows[i]) == len(row) for i in below)
            # An index may lack a name, but a title leaves all the columns on its right bare.
            bare = [position for position in usual if position > max(filled[number])]
            covers = bare in ([], [len(row) - 1]) and 2 * alike >= len(below)
            if covers and (len(filled[number]) > 1 or (len(usual) == 2 and not bare)):
                found.append((len(below) - 2 * alike, number, -len(row), delimiter))
                break
    return (min(found)[1], min(found)[3]) if found else None


def parse(
    buffer: pa.Buffer | bytes,
    types: Sequence[pa.DataType],
    delimiter: str,
    has_quotes: bool,
    on_ragged: Callable[[pyarrow.csv.InvalidRow], str] | None = None,
    **reading: int,
) -> pa.Table:
    """Return UTF-8 data as columns of these types, blank rows too. Raises `pa.ArrowInvalid`."""
    columns = {str(position): kind for position, kind in enumerate(types)}
    return pyarrow.csv.read_csv(
        pa.BufferReader(buffer),
        pyarrow.csv.ReadOptions(column_names=list(columns), **reading),
        pyarrow.csv.ParseOptions(
            delimiter=delimiter,
            newlines_in_values=has_quotes,
            ignore_empty_lines=False,
            invalid_row_handler=on_ragged,
        ),
        pyarrow.csv.ConvertOptions(
            check_utf8=False, column_types=columns, null_values=[""], strings_can_be_null=True
        ),
    )


def _read_rows(data: bytes, header: list[str], delimiter: str, first_row: int) -> pd.DataFrame:
    has_quotes = b'"' in data
    if has_quotes and b' "' in data:  # pyarrow would not take a quote after a space for a quote.
        data = re.sub(rf'(?m)(^|[{delimiter}]) *("[^"]*")'.encode(), rb"\1\2", data)
    # Arrow's threads need a buffer that Arrow owns (apache/arrow#34314). It ends in a blank row,
    # unless an open quote swallows that.
    buffer = pa.allocate_buffer(len(data) + 2)
    writer = pa.FixedSizeBufferWriter(buffer)
    writer.write(data)
    writer.write(b"\n\n")
    layout = [pa.large_string()] * len(header), delimiter, has_quotes
    ragged: dict[int, list[str]] = {}

    def set_aside(row: pyarrow.csv.InvalidRow) -> str:
        ragged[first_row + row.number - 1] = _fields([row.text[:100_000]], delimiter)
        return "skip"

    try:
        table = parse(buffer, *layout)
    except pa.ArrowInvalid:  # Only a slower pass, in one block, can number the ragged rows.
        table = parse(buffer, *layout, set_aside, use_threads=False, block_size=len(buffer))
    rows = table.to_pandas(types_mapper=lambda _: TEXT)
    numbers = pd.RangeIndex(first_row, first_row + len(rows) + len(ragged))
    rows.columns = range(len(header))
    rows.index = numbers.drop(list(ragged)) if ragged else numbers
    if ragged:
        padded = [(fields + [""] * len(header))[: len(header)] for fields in ragged.values()]
        rows = pd.concat([rows, pd.DataFrame(padded, list(ragged), dtype=TEXT)]).sort_index()
    if ragged or has_quotes or not data.isascii() or b" " in data or b"\t" in data:
        rows = rows.apply(_trimmed)
    if rows.iloc[-1].notna().any():
        raise InputError(f"row {rows.index[-1]} opens a quote that is never closed")
    # A row may have more or fewer fields than the header only in the empty margin on the right.
    width = max(position for position, name in enumerate(header, 1) if name)
    for number, fields in ragged.items():
        if "".join(fields[len(header) if len(fields) >= width else 0 :]).strip():
            raise InputError(f"row {number} has {len(fields)} fields, and the header has {width}")
    return rows


def _trimmed(column: pd.Series) -> pd.Series:
    column = column.str.strip()
    return column.mask(blank) if (blank := (column == "").fillna(False)).any() else column


def refuse_totals(cells: pd.DataFrame) -> None:
    """Raise `InputError` if the last row alone is called a total or a mean in some column."""
    for _, column in cells.items():
        last = column.iloc[-1]
        if isinstance(last, str) and re.fullmatch(_TOTAL, last) and (column == last).sum() == 1:
            raise InputError(f"row {column.index[-1]} has {last!r} and is a summary; remove it")


def decimal_mark(cells: pd.DataFrame, delimiter: str, warn: Callable[[str], None]) -> str:
    """Return the one decimal mark of these cells, which is "." or ",".

    If all numbers with a mark look like 1,234, it could also separate thousands. Between
    semicolons it is then taken for a decimal mark and `warn` is told, unless whole numbers share
    the column. Raises `InputError` in the other doubtful cases, and if both marks are in use.
    """

    def numbers_with(mark: str) -> list[pd.Series]:
        marked = (cells[name][cells[name].str.contains(mark, regex=False)] for name in cells)
        numbers = (column[column.str.fullmatch(_NUMBER.format(mark))] for column in marked)
        return [column for column in numbers if len(column)]

    def example(columns: list[pd.Series]) -> str:
        return f"{columns[0].name!r} has {columns[0].iloc[0]!r} in row {columns[0].index[0]}"

    commas = numbers_with(",")
    if not commas and delimiter != ";":
        return "."
    points = numbers_with(".")
    if commas and points and delimiter != ",":
        raise InputError(f"{example(points)} and {example(commas)}; save it with one decimal mark")
    if points and commas:  # Among decimal points, a quoted "64,64" is a label.
        return "."
    mark, numbers = (",", commas) if commas else (".", points)
    if numbers and all(column.str.fullmatch(_MAYBE_THOUSANDS).all() for column in numbers):
        doubt = f"{example(numbers)}, where {mark!r} may mark decimals or thousands"
        whole = (cells[column.name].str.fullmatch(r"[+−-]?\d+").any() for column in numbers)
        if delimiter != ";" or any(whole):
            raise InputError(f"{doubt}; save it with commas between columns and decimal points")
        warn(f"{doubt}; it is read as a decimal mark")
    return mark


def parse_numbers(column: pd.Series, mark: str) -> pd.Series:
    """Return a column of cells as floats, given the decimal mark. Text and gaps become NaN."""
    with contextlib.suppress(pa.ArrowInvalid):  # Most columns are plain numbers, which is quick.
        pa.array(column[:100]).cast(pa.float64())
        return pd.Series(pa.array(column).cast(pa.float64()), column.index, float)
    numbers = column.where(column.str.fullmatch(_NUMBER.format(mark)))
    return parse_numbers(numbers.str.replace("−", "-").str.replace(mark, "."), ".")
