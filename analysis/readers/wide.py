"""Wide tables, with a column for each seed or each method, turned into a row for each run."""

import itertools
import re

import numpy as np
import pandas as pd

from analysis.errors import AnalysisError, listing
from analysis.readers.cell_types import typed
from analysis.schema import declaration, declare, vocabulary
from analysis.schema.columns import holds_numbers
from analysis.schema.standard import find_seed_column
from analysis.schema.vocabulary import Kind, kind_of_name, plain_name
from sweeper_common import csv_table

Nans = dict[str, list[int]]  # For some columns, the rows that have a NaN, and no empty cell.
VALUE = "value"
_COUNTERS = "|".join(["seed", "fold", "split", *sorted(vocabulary.REPEAT_NAMES, reverse=True)])
_NUMBERED = re.compile(rf"(?i)(?:(.*)[\W_])?({_COUNTERS})[ _=#-]*(\d+)(?:[\W_](.*))?")
_SUMMARY = re.compile(r"(?i)(.*[\W_])?(mean|avg|average|median|std|stdev|sd|sem?|total)\W*")
_ROW_LABELS = vocabulary.DATASET_NAMES | vocabulary.REPEAT_NAMES | vocabulary.COUNTER_NAMES


def as_long(
    frame: pd.DataFrame, name: str | None, seed_column: str | None, nans: Nans
) -> pd.DataFrame:
    """Return a wide table with a row for each cell, and any other table as it is.

    `name` is what the columns stand for, if the user has said so. Raises `AnalysisError` if the
    table is wide and that is not clear, or it has a row of totals.
    """
    known = declaration(frame).get("known", {})
    seeded = bool(seed_column or find_seed_column(frame))
    if name is None and ("seed" in frame or declaration(frame).get("tool")):
        return frame
    numbers = [c for c in frame if known.get(c, "metric") == "metric" and holds_numbers(frame[c])]
    numbered = {c: found for c in numbers if (found := _NUMBERED.fullmatch(c))}
    if len({found[3] for found in numbered.values()}) > 1:
        counter = name or next(iter(numbered.values()))[2].lower()
        places = {c: (m[1] or m[4] or VALUE, m[3]) for c, m in numbered.items()}
        return _melted(frame, places, counter, nans)
    if len(digits := [c for c in numbers if c.isdecimal()]) > 1:
        consecutive = all(int(b) - int(a) == 1 for a, b in itertools.pairwise(digits))
        if name is None and (seeded or not consecutive):
            raise AnalysisError(
                f"what are the columns {listing(digits, 4)}? Say --wide seed if they are seeds, or "
                "--wide NAME if they are the values of a parameter"
            )
        return _melted(frame, {c: (VALUE, c) for c in digits}, name or "seed", nans)
    if name is None:
        scores = frame.drop(columns=seed_column or [])
        if known or (seeded and not seed_column) or not could_be_methods(scores):
            return frame
        name = "method"
    chosen = [c for c in numbers if c in known] or [
        c for c in numbers if c != seed_column and not _labels_rows(frame, c)
    ]
    if not (chosen := [c for c in chosen if c in known or not _SUMMARY.fullmatch(c)]):
        raise AnalysisError("--wide needs columns of numbers, and there are none")
    return _melted(frame, {c: (VALUE, c) for c in chosen}, name, nans)


def could_be_methods(frame: pd.DataFrame) -> bool:
    """Return whether the table has only seeds or datasets, and numbers under unknown names."""
    labels = [c for c in frame if c in ("seed", "index") or plain_name(c) in _ROW_LABELS]
    others = [c for c in frame if c not in labels and not _SUMMARY.fullmatch(c)]
    others = [c for c in others if holds_numbers(frame[c]) or kind_of_name(c) is not Kind.RECORD]
    is_numeric = all(holds_numbers(frame[c]) and not _labels_rows(frame, c) for c in others)
    return len(others) > 1 and is_numeric and Kind.MEASURE not in map(kind_of_name, others)


def _labels_rows(frame: pd.DataFrame, name: str) -> bool:
    """Return whether a column of numbers says which run a row is, and not how it did."""
    kind = kind_of_name(name)
    if kind in (Kind.TIME, Kind.RECORD, Kind.PROGRESS) or plain_name(name) in _ROW_LABELS:
        return True
    values = pd.to_numeric(frame[name][:1000], errors="coerce").dropna().to_numpy(float)
    # A method may be called "dropout", but its scores do not repeat as a grid's values do.
    on_grid = 2 * len(set(values)) <= len(values) or vocabulary.look_chosen(values)
    return kind is Kind.SETTING and (on_grid or not (values % 1).any())


def _melted(
    frame: pd.DataFrame, places: dict[str, tuple[str, str]], name: str, nans: Nans
) -> pd.DataFrame:
    """`places` gives each column's metric, and its value of the new column `name`."""
    keys = [c for c in frame if c not in places and not _SUMMARY.fullmatch(c)]
    keys = [c for c in keys if c != "seed" or frame[c].count()]
    metrics = list(dict.fromkeys(metric for metric, _ in places.values()))
    if taken := [c for c in (name, *metrics) if c in keys]:
        raise AnalysisError(f"there is a column {taken[0]} already; rename it, or change --wide")
    rows = frame[keys]
    labels = [c for c in keys if not holds_numbers(rows[c])]
    for end in (len(rows) - 1, len(rows)) if len(rows) > 2 else ():  # A mean, and then a spread.
        csv_table.refuse_totals(rows[labels][:end].astype("string"))
    columns_of: dict[str, dict[str, str]] = {}
    for column, (metric, value) in places.items():
        columns_of.setdefault(value, {})[metric] = column
    parts = [
        rows.assign(**{name: value}, **{metric: frame[c] for metric, c in columns.items()})
        for value, columns in columns_of.items()
    ]
    long = pd.concat(parts)
    long[name] = typed(long[name].astype(csv_table.TEXT))
    if "status" not in long:
        nan_rows = [[r for c in v.values() for r in nans.get(c, ())] for v in columns_of.values()]
        diverged = np.concatenate([rows.index.isin(own) for own in nan_rows])
        has_value = long[metrics].notna().any(axis=1)
        long["status"] = np.select([diverged, has_value], ["diverged", "completed"], "missing")
    known = dict.fromkeys(metrics, "metric")
    known |= {} if name == "seed" or name in vocabulary.REPEAT_NAMES else {name: "parameter"}
    known |= {c: "setting" for c in labels if kind_of_name(c) is not Kind.RECORD}
    # Rows that have only names are datasets, unless the columns are.
    if (first := frame.columns[0]) in labels and (first == "index" or first.endswith(":")):
        new = "dataset" if name == "method" else "name"
        new = "method" if name in vocabulary.DATASET_NAMES else new
        if new not in long:
            long, known = long.rename(columns={first: new}), known | {new: "parameter"}
    known = declaration(frame).get("known", {}) | known
    return declare(long, known=known, wide=f"{listing(places, 4)} are values of {name}")
