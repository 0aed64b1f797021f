"""CSV as people and spreadsheets save it."""

import csv
import io
import re

import pandas as pd

from analysis.errors import AnalysisError, listing, warn

_DELIMITERS = ",;\t|"
_HEADER_WITHIN = 50  # lines
_NO_NUMBER = {"", "nan", "na", "n/a", "#n/a", "null", "none", "-", "–", "#num!", "#div/0!"}
_NUMBER = r"[+-]?(?:(?:\d+{0}?\d*|{0}\d+)(?:e[+-]?\d+)?|inf|infinity)"
_THOUSANDS = r"[+-]?[1-9]\d{{0,2}}{0}\d{{3}}"


def read_delimited(data: bytes) -> pd.DataFrame:
    """The table under the first line that names a seed column."""
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise AnalysisError(
            f"it is not UTF-8 text (byte {error.start}); save it as UTF-8"
        ) from None
    lines = io.StringIO(text, newline=None).readlines()
    try:
        start, delimiter = _find_header(lines)
        cells = _read_cells(lines, start, delimiter)
    except csv.Error as error:
        raise AnalysisError(f"it is not valid CSV ({error}); look for an unclosed quote") from None
    decimal = _decimal_mark(cells, delimiter)
    typed = {name: _typed(cells[name], decimal) for name in cells}
    return pd.DataFrame(typed).reset_index(drop=True)


def _find_header(lines: list[str]) -> tuple[int, str]:
    for start, line in enumerate(lines[:_HEADER_WITHIN]):
        for delimiter in _DELIMITERS:
            names = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
            names = [name.strip().casefold() for name in names if name.strip()]
            if "seed" in names and len(names) > 1:
                return start, delimiter
    first = next((line.strip() for line in lines if line.strip()), "")
    raise AnalysisError(
        f"no header with a 'seed' column in the first {_HEADER_WITHIN} lines, separated by commas, "
        f"semicolons or tabs; the file starts with {first[:80]!r}"
    )


def _read_cells(lines: list[str], start: int, delimiter: str) -> pd.DataFrame:
    """Stripped text, indexed by line number."""
    reader = csv.reader(lines[start:], delimiter=delimiter, skipinitialspace=True)
    header = [name.strip() for name in next(reader)]
    names = [name for name in header if name]
    if twice := {name for name in names if names.count(name) > 1}:
        raise AnalysisError(f"the header names {listing(sorted(twice))} more than once")
    width = max(i for i, name in enumerate(header) if name) + 1
    seed = [name.casefold() for name in header].index("seed")
    rows = {}
    for fields in reader:
        line = start + reader.line_num
        row = [field.strip() for field in fields]
        if not any(row) or row == header:
            continue
        if len(row) < width or any(row[width:]):
            raise AnalysisError(
                f"line {line} has {len(row)} fields and the header has {width}: "
                f"{delimiter.join(row)[:80]!r}"
            )
        if not row[seed]:
            raise AnalysisError(f"line {line} has no seed: {delimiter.join(row)[:80]!r}")
        rows[line] = row[:width]
    if not rows:
        raise AnalysisError("there are no rows under the header")
    # A column without a name is a saved index or a spreadsheet's margin.
    return pd.DataFrame(list(rows.values()), list(rows), header[:width], dtype=object)[names]


def _decimal_mark(cells: pd.DataFrame, delimiter: str) -> str:
    """The file's one decimal mark. It is never guessed from numbers like 1,234 alone."""
    seen: dict[str, pd.Series] = {}
    for mark in ",.":
        pattern = re.compile(_NUMBER.format(re.escape(mark)), re.IGNORECASE)
        columns = (cells[name].drop_duplicates() for name in cells)
        found = [c[[mark in v and bool(pattern.fullmatch(v)) for v in c]] for c in columns]
        seen[mark] = pd.concat(found)
        if seen[","].empty:
            return "."
    certain = {m: v[~v.str.fullmatch(_THOUSANDS.format(re.escape(m)))] for m, v in seen.items()}
    if len(seen["."]):
        if delimiter == "," and len(certain["."]):
            return "."  # a quoted "64,64" among decimal points is a label
        problem = f"and line {seen['.'].index[0]} has '{seen['.'].iloc[0]}'"
    elif len(certain[","]) or delimiter == ";":
        return ","
    else:
        problem = "where the comma may mark decimals or thousands"
    raise AnalysisError(
        f"line {seen[','].index[0]} has '{seen[','].iloc[0]}' {problem}; "
        "save it with one decimal mark and no thousands separator"
    )


def _typed(column: pd.Series, decimal: str) -> pd.Series:
    codes, texts = pd.factorize(column)
    folded = [text.casefold().replace("−", "-") for text in texts]
    present = [text for text in folded if text not in _NO_NUMBER]
    pattern = re.compile(_NUMBER.format(re.escape(decimal)))
    values: pd.Series
    if all(map(pattern.fullmatch, present)):
        if all(re.fullmatch(r"[+-]?\d{1,18}", text) for text in folded):
            values = pd.Series([int(text) for text in folded])
        else:
            plain = ["nan" if t in _NO_NUMBER else t.replace(decimal, ".") for t in folded]
            values = pd.Series([float(text) for text in plain])
    elif set(folded) <= {"true", "false", ""}:
        values = pd.Series([{"true": True, "false": False}.get(t) for t in folded], dtype="boolean")
    else:
        _check_labels(column, list(texts), folded, pattern)
        values = pd.Series([text or None for text in texts])
    return values.take(codes).set_axis(column.index)


def _check_labels(
    column: pd.Series, texts: list[str], folded: list[str], number: re.Pattern
) -> None:
    if str(column.name).casefold() == "seed" and any(map(number.fullmatch, folded)):
        text = next(t for t, f in zip(texts, folded, strict=True) if not number.fullmatch(f))
        raise AnalysisError(f"line {(column == text).idxmax()} has '{text}' for a seed")
    if len(set(folded)) < len(folded) and str(column.name).casefold() != "status":
        first: dict[str, str] = {}
        text = next(t for t, f in zip(texts, folded, strict=True) if first.setdefault(f, t) != t)
        warn(f"{column.name} has '{text}' in more than one letter case; each is a value of its own")
