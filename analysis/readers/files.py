"""Files that hold one table: Parquet, CSV, JSON Lines and Excel."""

import csv
import io
import json
import warnings
import zipfile
from pathlib import PurePosixPath
from typing import Any

import pandas as pd
import pyarrow as pa

from analysis import record
from analysis.errors import AnalysisError, listing, unknown, warn
from analysis.options import ReadOptions
from analysis.readers.cell_types import typed
from analysis.readers.csv_file import read_table
from analysis.readers.tool_runs import SQLITE, Place, flatten, from_records
from analysis.schema import is_number
from sweeper_common.csv_table import TEXT, decode
from sweeper_common.errors import InputError
from sweeper_common.logs.text import json_value

_MOST_BLOCKS = 50  # pandas warns of a frame with 100 columns that lie apart in memory.
MOST_FILE_BYTES = 2**30
MOST_SHEET_CELLS = 10_000_000


def read_file(place: Place, options: ReadOptions) -> pd.DataFrame:
    """Return the table in a file. Its index numbers the rows, as messages do.

    Raises `InputError` if the file is too large, damaged or of another kind.
    """
    if place.filesystem.get_file_info(place.path).size > MOST_FILE_BYTES:
        raise AnalysisError("the file is over 1 GiB; read what you need of it into a DataFrame")
    path = PurePosixPath(place.path)
    if place.start.startswith(b"PAR1"):  # Its bytes would take as much memory again as its table.
        with pa.OSFile(place.path) as file:
            return _parquet(file, path.name)
    data, extension = place.read_bytes(), path.suffix[1:].lower()
    if data.startswith(b"PAR1"):
        return _parquet(data, path.name)
    if data.startswith(SQLITE):
        raise AnalysisError(
            "this database is neither MLflow's nor Optuna's, or not on this machine"
        )
    if extension in ("xlsx", "xlsm"):
        return _workbook(data, options)
    if extension in ("jsonl", "ndjson", "json"):
        return _json_lines(decode(data))
    if extension in ("csv", "tsv", "txt", ""):
        return read_table(data, options)
    raise AnalysisError(
        "it is not a Parquet file or a database, and not named .csv, .tsv, .txt, .jsonl or .xlsx"
    )


def _parquet(data: bytes | pa.NativeFile, name: str) -> pd.DataFrame:
    try:
        table = record.parquet_table(data)
    except (pa.ArrowException, OSError) as error:
        raise AnalysisError(f"the Parquet file is damaged: {error}") from error
    saved = json.loads((table.schema.metadata or {}).get(b"PANDAS_ATTRS", "{}"))
    about = record.describe(table) or saved.get("sweeper")
    if table.num_columns > _MOST_BLOCKS:
        frame = table.to_pandas()
    else:
        # Columns that share Arrow's memory are read-only. Copied one by one, none exists twice.
        frame = table.to_pandas(self_destruct=True, split_blocks=True)
        del table
        for place in range(frame.shape[1]):
            frame.isetitem(place, frame.iloc[:, place].copy())
            pa.default_memory_pool().release_unused()
    if about:
        record.check_version(about.get("format_version", 0), name)
        frame.attrs = {"sweeper": about}
    return frame


def _json_lines(text: str) -> pd.DataFrame:
    """Read an object on each line, or one array of objects."""
    if text.lstrip().startswith("["):
        objects = dict(enumerate(json_value(text) or [None], 1))
        if not all(isinstance(each, dict) for each in objects.values()):
            raise AnalysisError("it is neither JSON Lines nor a JSON array of objects")
    else:
        lines = text.split("\n")
        objects = {n: json_value(line) for n, line in enumerate(lines, 1) if line.strip()}
        damaged = [number for number, each in objects.items() if not isinstance(each, dict)]
        if damaged == [len(lines)] and len(objects) > 1:
            warn(f"line {damaged[0]}, the last, is cut short and is skipped")
            del objects[damaged[0]]
        elif damaged:
            raise AnalysisError(f"line {damaged[0]} is not a JSON object; write one on each line")
    if not any(objects.values()):
        raise AnalysisError("it holds no runs")
    frame = from_records([flatten(each) for each in objects.values()]).set_axis(list(objects))
    texts = frame.select_dtypes(["string", "object"])  # A logger may write every value as text.
    return frame.assign(**{name: typed(texts[name].astype(TEXT)) for name in texts})


def _workbook(data: bytes, options: ReadOptions) -> pd.DataFrame:
    book = _open_workbook(data, data_only=True)
    sheets = {sheet.title: sheet for sheet in book.worksheets}
    name = options.get("sheet")
    if name is None:
        shown = {k: sheet for k, sheet in sheets.items() if sheet.sheet_state == "visible"}
        names = [k for k, sheet in shown.items() if len(shown) > 1 and _holds_runs(sheet, options)]
        if len(names) > 1:
            raise AnalysisError(f"it has the sheets {listing(names)}; choose one with --sheet")
        name = (names or list(shown or sheets))[0]
    elif name not in sheets:
        raise unknown("sheet", name, sheets)
    frame = read_table(_as_csv(sheets[name]), options)
    if frame.isna().any(axis=None):
        for row in _open_workbook(data, data_only=False)[name].iter_rows():
            for cell in row:
                saved = sheets[name][cell.coordinate]
                if cell.data_type == "f" and saved.value is None and saved.data_type == "n":
                    raise AnalysisError(
                        f"the formula in {cell.coordinate} has no saved value; open the workbook "
                        "in a spreadsheet program and save it"
                    )
    return frame


def _open_workbook(data: bytes, data_only: bool) -> Any:
    import openpyxl

    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            size = sum(member.file_size for member in archive.infolist())
        if size <= MOST_FILE_BYTES // 4:
            with warnings.catch_warnings(action="ignore"):  # These are about styles and extensions.
                return openpyxl.load_workbook(io.BytesIO(data), data_only=data_only)
    except (zipfile.BadZipFile, KeyError, ValueError, SyntaxError, OSError) as error:
        raise AnalysisError(f"it is damaged, encrypted or no Excel workbook: {error}") from None
    raise AnalysisError("the workbook unpacks to over 256 MiB; save the sheet as CSV")


def _holds_runs(sheet: Any, options: ReadOptions) -> bool:
    try:
        with warnings.catch_warnings(action="ignore"):
            frame = read_table(_as_csv(sheet), options)
    except InputError:  # A faulty table of some size is still a table.
        return sheet.max_row > 2 and sheet.max_column > 2
    return any(is_number(frame[name]) and frame[name].count() for name in frame)


def _as_csv(sheet: Any) -> bytes:
    """Return a sheet as CSV, so that one set of rules reads both. A merged cell fills its range."""
    if sheet.max_row * sheet.max_column > MOST_SHEET_CELLS:
        raise AnalysisError(f"sheet {sheet.title} has over {MOST_SHEET_CELLS:,} cells")
    rows = [list(row) for row in sheet.iter_rows(min_row=1, min_col=1, values_only=True)]
    for merged in sheet.merged_cells.ranges:
        for row in rows[merged.min_row : merged.max_row]:
            row[merged.min_col - 1] = rows[merged.min_row - 1][merged.min_col - 1]
    text = io.StringIO()
    csv.writer(text).writerows(rows)
    return text.getvalue().encode()
