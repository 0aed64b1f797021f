"""Finding the columns of a table of runs, and grouping its rows by them."""

import contextlib
import re
import unicodedata
from collections.abc import Callable, Container, Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype, is_bool_dtype, is_numeric_dtype

from analysis.errors import AnalysisError, unknown
from analysis.options import Names
from analysis.record import column_of

PROVENANCE = ("finished_at", "host", "device", "git_commit", "code_hash", "versions")
PHASES = ("grid", "search", "confirm")
SAMPLE = 2000
_TOOL_PREFIX = re.compile(r"^(params|metrics|config|summary|user_attrs|values?)[._/]")


def split_names(names: Names, whole: Container[str] = ()) -> list[str]:
    """Return the names in a list, in text separated by commas, or in a list of such texts.

    Those in `whole` are not split, since a column's own name may have a comma.
    """
    found: list[str] = []
    for item in [names] if isinstance(names, str) else names or ():
        found += [item] if item in whole else filter(None, map(str.strip, item.split(",")))
    return found


def find_column(frame: pd.DataFrame, name: str) -> str:
    """Return the column of that name, in any letter case, with or without a prefix like `params.`.

    Raises `AnalysisError` unless exactly one fits.
    """
    if name in frame.columns:
        return name
    wanted = unicodedata.normalize("NFC", name).casefold()
    folded = {column: column.casefold() for column in frame.columns}
    matches = [column for column, text in folded.items() if text == wanted] or [
        column
        for column, text in folded.items()
        if _TOOL_PREFIX.sub("", text) == wanted or text == _TOOL_PREFIX.sub("", wanted)
    ]
    if not matches and "stage" in frame:  # A parent's column goes by its own name too.
        matches = [column for column, text in folded.items() if text.partition(".")[2] == wanted]
    if len(matches) != 1:
        raise unknown("column", name, frame.columns)
    return matches[0]


def find_parameter(frame: pd.DataFrame, name: str) -> str:
    """As `find_column`, but a parameter such as `steps` comes before the column of that name."""
    return column_of(name) if column_of(name) in frame else find_column(frame, name)


def find_columns(
    frame: pd.DataFrame, names: Names, find: Callable[[pd.DataFrame, str], str] = find_column
) -> list[str]:
    """Return the column of each name, without repeats. A name may list several, as `a,b`."""
    return list(dict.fromkeys(find(frame, name) for name in split_names(names, frame)))


def present_columns(frame: pd.DataFrame, names: Iterable[str]) -> list[str]:
    """Return the columns of those names that the frame has."""
    found = []
    for name in names:
        with contextlib.suppress(AnalysisError):
            found.append(find_column(frame, name))
    return found


def is_number(column: pd.Series) -> bool:
    """Return whether the column has a numeric type. Booleans do not count."""
    return is_numeric_dtype(column) and not is_bool_dtype(column)


def floats(column: pd.Series) -> np.ndarray:
    """Return a column as floats, with NaN for what is no number."""
    numbers = column if column.dtype == float else pd.to_numeric(column, errors="coerce")
    return numbers.to_numpy(float, na_value=np.nan)


def completed(frame: pd.DataFrame) -> np.ndarray:
    """Return a mask of the runs that completed. In a table without a `status`, all did."""
    if "status" not in frame:
        return np.ones(len(frame), bool)
    return (frame["status"] == "completed").to_numpy(bool, na_value=False)


def sample_of(column: pd.Series) -> pd.Series:
    """Return a short column whole, and `SAMPLE` values from all over a long one."""
    if len(column) <= SAMPLE:
        return column
    starts = np.linspace(0, len(column), 8, endpoint=False, dtype=int)
    parts = [column.array[start : start + SAMPLE // 8].astype(object) for start in starts]
    return pd.Series(np.concatenate(parts), dtype=column.dtype)


def holds_numbers(column: pd.Series) -> bool:
    """Return whether a column is numeric. Text such as "n/a" in some runs does not change that."""
    if infer_dtype(column) != "string":
        return is_number(column)
    sample = sample_of(column.dropna() if column.hasnans else column)
    return 2 * pd.to_numeric(sample, errors="coerce").count() >= sample.count() > 0


def group_codes(frame: pd.DataFrame, keys: Sequence[str]) -> np.ndarray:
    """Return each row's group, numbered in key order. Null is a key too, and sorts last."""
    return joined_codes((pd.factorize(frame[key], sort=True)[0] for key in keys), len(frame))


def first_rows(codes: np.ndarray) -> np.ndarray:
    """Return the position of each group's first row, in the order of their codes."""
    return np.unique(codes, return_index=True)[1]


def joined_codes(columns: Iterable[np.ndarray], rows: int) -> np.ndarray:
    """Number the combinations of these columns of codes in order, with the code -1 last."""
    codes, combinations = np.zeros(rows, np.int64), 1
    for own in columns:
        has_null = own.min(initial=0) < 0
        size = int(own.max(initial=0)) + 1 + int(has_null)
        if combinations * size >= 2**63:
            codes, combinations = pd.factorize(codes, sort=True)[0], rows
        codes *= size
        codes += own % size if has_null else own
        combinations *= size
    if combinations > 16 * rows:
        return pd.factorize(codes, sort=True)[0]
    occurs = np.zeros(combinations, bool)  # Counting is quicker than hashing.
    occurs[codes] = True
    if occurs[: np.count_nonzero(occurs)].all():
        return codes
    return (np.cumsum(occurs, dtype=np.int32) - 1)[codes].astype(np.int64)


def count_groups(frame: pd.DataFrame, keys: Sequence[str]) -> int:
    """Return how many combinations of these keys occur."""
    return int(group_codes(frame, keys).max(initial=-1)) + 1


def implied_by(frame: pd.DataFrame, keys: Sequence[str], names: Iterable[str]) -> list[str]:
    """Return those of the `names` that have one value in each group of these keys."""
    count = count_groups(frame, keys)
    return [name for name in names if count_groups(frame, [*keys, name]) == count]


def declaration(frame: pd.DataFrame) -> dict[str, Any]:
    """Return what the source said about these runs, such as roles and directions, or {}."""
    return frame.attrs.get("sweeper", {})


def declare(frame: pd.DataFrame, **entries: Any) -> pd.DataFrame:
    """Add entries to the frame's `declaration`, in place, and return the frame."""
    frame.attrs = frame.attrs | {"sweeper": declaration(frame) | entries}
    return frame


def in_spec_order(frame: pd.DataFrame, parameters: Sequence[str]) -> pd.DataFrame:
    """Return the runs with text parameters that sort as they first appear, as in the spec."""
    texts = [name for name in parameters if infer_dtype(frame[name], skipna=True) == "string"]
    ordered = {name: pd.Categorical.from_codes(*pd.factorize(frame[name])) for name in texts}
    return frame.assign(**ordered)


def has_phases(frame: pd.DataFrame) -> bool:
    """Return whether `phase` is a sweep's column, and not a user's of that name."""
    return "phase" in frame and bool(frame["phase"].dropna().isin(PHASES).all())


def varying(frame: pd.DataFrame, parameters: Iterable[str]) -> list[str]:
    """Return the parameters that tell configurations apart.

    One that has a single value or none is left out, unless only its absence sets runs apart. So
    is a mapping such as `opt` that varies only through its leaves, such as `opt.lr`.
    """

    def values_of(name: str) -> pd.Series:  # Two are enough, and the first rows often have them.
        first = frame[name].iloc[:1000].drop_duplicates()
        return first if first.count() > 1 else frame[name].drop_duplicates()

    values = {name: values_of(name) for name in parameters}
    names = [name for name in values if len(values[name]) > 1]
    leaves = {name: [leaf for leaf in names if leaf.startswith(f"{name}.")] for name in names}
    names = [n for n in names if not (leaves[n] and implied_by(frame, leaves[n], [n]))]
    chosen = [name for name in names if values[name].count() > 1]
    for name in names:
        if name not in chosen and not implied_by(frame, chosen, [name]):
            chosen.append(name)
    return [name for name in names if name in chosen]
