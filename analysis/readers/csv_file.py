"""A CSV file of runs: the cells of `sweeper_common.csv_table`, with a type for each column."""

import pandas as pd
import pyarrow as pa

from analysis.errors import AnalysisError, warn
from analysis.options import ReadOptions
from analysis.readers import exports
from analysis.readers.cell_types import are_measurements, typed
from analysis.schema.columns import SAMPLE, declare
from sweeper_common import csv_table
from sweeper_common.csv_table import CsvTable
from sweeper_common.errors import InputError

_HEAD_BYTES = 2**20
_MOST_NANS = 10_000


def read_table(data: bytes, options: ReadOptions) -> pd.DataFrame:
    """Return the table in a CSV file, with row numbers for its index. Raises `InputError`."""
    wanted = [options.get("seed_column") or "seed"]
    table = _read_large(data, wanted) or csv_table.read_csv(
        data, wanted, required=False, may_repeat=exports.tool_of
    )
    cells = table.cells
    # pandas and R save their index without a name. Other such columns are notes in the margin.
    unnamed = [c for at, c in table.unnamed.items() if not (any(table.header[:at]) and c.hasnans)]
    for place, column in enumerate(unnamed):
        if (name := f"index_{place + 1}" if place else "index") not in cells:
            cells.insert(place, name, column)
    if len(cells) > 1 and not any(map(str.isalnum, "".join(map(str, cells.iloc[0].dropna())))):
        cells = cells.iloc[1:]  # a rule, or a row of units such as % and -
    # A method may be called "sum". A row of sums stands out from the rows above it.
    gaps, labels = cells.iloc[-1000:].isna(), cells.iloc[:-1, 0].iloc[:1000]
    if labels.duplicated().any() or (gaps.iloc[-1] > gaps.iloc[:-1].any()).any():
        csv_table.refuse_totals(cells.iloc[:, :1])
    plain = table.delimiter == "," and ((cells.dtypes == "float64").any() or b'"' not in data)
    mark = "." if plain else csv_table.decimal_mark(cells, table.delimiter, warn)
    _refuse_numbers_for_names(table.header, mark, options)
    frame = pd.DataFrame({name: typed(cells[name], mark) for name in cells}, copy=False)
    # Once it has a type, a NaN looks like an empty cell. Only the NaN shows that a run diverged.
    gappy = [name for name in frame if frame[name].hasnans and cells[name].dtype == csv_table.TEXT]
    nans = {name: cells.index[cells[name].isin(["nan", "NaN", "-nan"])].tolist() for name in gappy}
    nans = {name: rows for name, rows in nans.items() if 0 < len(rows) <= _MOST_NANS}
    return declare(frame, nans=nans) if nans else frame


def _refuse_numbers_for_names(header: list[str], mark: str, options: ReadOptions) -> None:
    names = pd.Series(header, dtype=csv_table.TEXT)
    fractions = names[csv_table.parse_numbers(names, mark) % 1 > 0]
    if len(fractions) and not options.get("wide") and "seed" not in map(str.lower, header):
        raise AnalysisError(
            f"the first row has the number {fractions.iloc[0]} for a column's name. Add a header; "
            "or, if the columns are values of a parameter, name it: --wide NAME"
        )


def _read_large(data: bytes, wanted: list[str]) -> CsvTable | None:
    """Return a large file that a program wrote, or None if it is small or at all irregular.

    Measurements are parsed straight to floats, and repeating cells to categories. That takes half
    the time of `csv_table.read_csv`, which makes text of every cell.
    """
    if len(data) < 2 * _HEAD_BYTES or not data.isascii():
        return None
    has_quotes = b'"' in data
    if has_quotes and (data.count(b'"') % 2 or b', "' in data):
        return None
    try:
        head = csv_table.read_csv(data[: data.rfind(b"\n", 0, _HEAD_BYTES)], wanted, required=False)
    except InputError:
        return None
    if head.above or head.delimiter != "," or exports.tool_of(head.header):
        return None
    types = []
    for position, name in enumerate(head.header):
        sample = (head.cells[name] if name else head.unnamed.get(position, pd.Series()))[:SAMPLE]
        repeats = 2 * sample.nunique() < len(sample)
        text = pa.dictionary(pa.int32(), pa.string()) if repeats else pa.large_string()
        types.append(pa.float64() if len(sample) and are_measurements(sample) else text)
    if pa.float64() not in types:  # A repeat of the header must fail to convert.
        return None
    try:
        parsed = csv_table.parse(data, types, ",", has_quotes, skip_rows=1, block_size=2**22)
    except pa.ArrowInvalid:
        return None
    rows = parsed.to_pandas(types_mapper={pa.large_string(): csv_table.TEXT}.get, split_blocks=True)
    if all(column.null_count for column in parsed.columns):  # There may be blank rows.
        rows = rows.dropna(how="all")
    rows = rows.set_axis(range(len(types)), axis=1).set_axis(rows.index + 2)
    named = [position for position, name in enumerate(head.header) if name]
    cells = rows[named].set_axis(head.cells.columns, axis=1)
    return head._replace(cells=cells, unnamed=rows[list(head.unnamed)])
