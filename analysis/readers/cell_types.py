"""Giving a column of text cells its type, without making two different values one."""

import contextlib

import pandas as pd
import pyarrow as pa

from analysis.errors import warn
from analysis.schema.columns import SAMPLE, sample_of
from analysis.schema.vocabulary import Kind, kind_of_name
from sweeper_common import csv_table

_NO_VALUE = [*csv_table.GAPS, "-nan", "+nan", "none", "#num!", "#div/0!"]


def typed(column: pd.Series, mark: str = ".") -> pd.Series:
    """Return integers, floats, booleans or text, whichever holds every value.

    `mark` is the decimal mark. Numbers stay text if two that are written differently would become
    one, as the versions 1.1 and 1.10 would. `settle_numbers` converts those that are metrics.
    """
    if column.dtype == "float64":
        return column
    if isinstance(column.dtype, pd.CategoricalDtype):
        codes, values = column.cat.codes.to_numpy(), list(column.cat.categories)
        values += [None] * column.hasnans  # The code -1 then finds this.
    else:
        if len(column) > SAMPLE and (numbers := _plain_numbers(column)) is not None:
            return numbers
        codes, values = pd.factorize(column, use_na_sentinel=False)
    written = pd.Series(values, name=column.name, dtype=csv_table.TEXT)
    distinct = _typed_values(written.str.strip().replace("", None), mark)
    if distinct.dtype == csv_table.TEXT:
        is_number = csv_table.parse_numbers(distinct, ".").notna().to_numpy()
        is_word = ~(is_number | distinct.isna() | distinct.str.lower().isin(_NO_VALUE)).to_numpy()
        if is_number.any() and is_number[codes].sum() > 2 * is_word[codes].sum() > 0:
            row, word = next(column[is_word[codes]].items())
            warn(f"{column.name} is read as text, because row {row} has {word!r}")
    return pd.Series(distinct.array.take(codes), column.index, name=column.name)


def are_measurements(sample: pd.Series) -> bool:
    """Return whether these cells are decimal numbers that hardly ever repeat."""
    decimals = sample.str.fullmatch(r"-?\d+\.\d+(e.\d+)?").sum()
    return bool(min(decimals, sample.nunique()) > 0.75 * len(sample))


def _plain_numbers(column: pd.Series) -> pd.Series | None:
    """Convert many measurements or row numbers at once, or return None for other cells."""
    sample = sample_of(column)
    with contextlib.suppress(pa.ArrowInvalid):
        if are_measurements(sample):
            return pd.Series(pa.array(column).cast(pa.float64()), column.index, float)
        if sample.is_unique and sample.str.fullmatch(r"0|[1-9]\d*").all() and not column.hasnans:
            return pd.Series(pa.array(column).cast(pa.int64()), column.index, "int64")
    return None


def _typed_values(values: pd.Series, mark: str) -> pd.Series:
    values = values.str.replace(r"[\pZ\x00]+", " ", regex=True).str.strip()  # no-break spaces too
    if values.dropna().str.lower().isin(["true", "false"]).all() and values.count():
        return values.str.lower() == "true"
    numbers = _numbers(values, mark)
    would_merge = numbers.count() and not numbers.is_unique
    is_label = would_merge and kind_of_name(str(values.name)) is not Kind.MEASURE
    if is_label or not _are_gaps(values[numbers.isna()]):
        return values.mask(numbers.notna(), values.str.replace(mark, "."))
    if values.dropna().str.fullmatch(r"-?\d{1,18}").all() and values.count():
        if not values.hasnans:
            return values.astype("int64")
        if numbers.abs().max() > 2**53:
            return values.astype("Int64")
    return numbers


def _are_gaps(cells: pd.Series) -> bool:
    return bool(cells.dropna().str.lower().isin(_NO_VALUE).all())


def _numbers(values: pd.Series, mark: str) -> pd.Series:
    """Return the cells as floats. A percentage is the number before its sign, if all have one."""
    numbers = csv_table.parse_numbers(values, mark)
    if numbers.count():
        return numbers
    return csv_table.parse_numbers(values.str.replace(r" ?%$", "", regex=True), mark)


def settle_numbers(frame: pd.DataFrame, roles: dict[str, str]) -> pd.DataFrame:
    """Return the table with its metrics as numbers, and warn of doubtful values of parameters."""
    for name in frame.select_dtypes(["string", "object"]):
        if roles.get(name) == "parameter":
            values = pd.Series(frame[name].unique(), name=name, dtype=csv_table.TEXT)
            _warn_of_spellings(values.dropna())
        elif roles.get(name) == "metric":
            cells = frame[name].astype(csv_table.TEXT).str.strip('"')
            numbers = _numbers(cells, ".")
            if _are_gaps(cells[numbers.isna()]):
                frame = frame.assign(**{name: numbers})
    return frame


def _warn_of_spellings(values: pd.Series) -> None:
    name, numbers = values.name, csv_table.parse_numbers(values, ".")
    words = values[numbers.isna()]
    same = values.str.normalize("NFC").str.lower().mask(numbers.notna(), numbers.astype(str))
    if len(twice := values[same.duplicated()]):
        first = values[same == same[twice.index[0]]].iloc[0]
        warn(
            f"{name} spells {twice.iloc[0]!r} in more than one way, also as {first!r}; "
            "each is a value of its own"
        )
    elif numbers.count() and len(words) and _are_gaps(words):
        warn(f"{name} has {words.iloc[0]!r} and other kinds of gap; each is a value of its own")
