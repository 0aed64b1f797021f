"""Applying the user's options to one source, and refusing a table whose empty cells are unclear."""

from typing import Any

import pandas as pd

from analysis.errors import AnalysisError, check_choice, listing
from analysis.options import ReadOptions
from analysis.readers import exports, wide
from analysis.schema import (
    completed,
    declaration,
    declare,
    find_columns,
    group_codes,
    is_number,
    present_columns,
    reruns,
    split_names,
    standard,
)
from analysis.schema.guessing import guess_roles
from analysis.text import label
from sweeper_common import csv_table

_OF_COLUMNS = ("seed_column", "as_parameter", "as_metric", "ignore", "fill_down")


class Reading:
    """The options of one call. A column that they name need only be in one of its sources.

    Raises `AnalysisError` for a bad value.
    """

    def __init__(self, options: ReadOptions) -> None:
        if choice := options.get("reruns"):
            check_choice("choice of reruns", choice, reruns.CHOICES)
        self.options = options
        self._seen: dict[str, None] = {}

    def columns(self, frame: pd.DataFrame, option: str) -> list[str]:
        """Return the columns that an option names and this table has."""
        self._seen |= dict.fromkeys(frame.columns)
        return present_columns(frame, self._names(option))

    def check_names(self, more: list[str]) -> None:
        """Raise `AnalysisError` if an option names a column that is in no table, nor in `more`."""
        everything = pd.DataFrame(columns=list(self._seen | dict.fromkeys(more)))
        find_columns(everything, [name for option in _OF_COLUMNS for name in self._names(option)])
        if both := set(self._names("as_parameter")) & set(self._names("as_metric")):
            raise AnalysisError(f"{listing(both)} cannot be both a parameter and a metric")

    def _names(self, option: str) -> list[str]:
        given: Any = self.options.get(option)
        return split_names(given, self._seen)


def prepare(frame: pd.DataFrame, reading: Reading, from_file: bool = False) -> pd.DataFrame:
    """Return a source's table with a row for each run, in the form that `standard.tidy` gives.

    The index of a table `from_file` numbers its rows. Raises `AnalysisError` if the layout of the
    table is ambiguous.
    """
    about = declaration(frame)
    is_table = not about.get("roles") and "unsure" not in about
    if is_table and frame.index.names == [None] and not is_number(frame.index.to_series()):
        frame = frame if "index" in frame else frame.rename_axis("index")
    frame = standard.with_plain_names(frame)
    nans = declaration(frame).pop("nans", {})
    if is_table and len(frame):
        frame = exports.with_known_roles(exports.with_divergence(frame, nans))
    for name in reading.columns(frame, "fill_down"):
        frame[name] = frame[name].ffill()
    frame = with_given_roles(frame, reading)
    by_hand = from_file and is_table and not declaration(frame).get("tool")
    if by_hand:
        _refuse_blocks(frame)
    if is_table and ("guessed" not in about or reading.options.get("wide")):
        named = reading.columns(frame, "seed_column")
        frame = wide.as_long(frame, reading.options.get("wide"), next(iter(named), None), nans)
    named = reading.columns(frame, "seed_column")
    frame = standard.with_seed_column(frame, next(iter(named), standard.find_seed_column(frame)))
    rows, frame = frame.index, standard.tidy(frame)
    if by_hand:
        _refuse_odd_seeds(frame, rows)
    return frame


def with_given_roles(frame: pd.DataFrame, reading: Reading) -> pd.DataFrame:
    """Return the table without the ignored columns, and with the roles that the user gave."""
    frame = frame.drop(columns=reading.columns(frame, "ignore"))
    given = dict.fromkeys(reading.columns(frame, "as_parameter"), "parameter")
    given |= dict.fromkeys(reading.columns(frame, "as_metric"), "metric")
    entry = "roles" if declaration(frame).get("roles") else "known"
    return declare(frame, **{entry: declaration(frame).get(entry, {}) | given}) if given else frame


def _refuse_blocks(frame: pd.DataFrame) -> None:
    """Refuse a first column that is filled only where its value changes, as in a printed table."""
    name = next((name for name in frame if name != "index"), None)
    if name is None or name in declaration(frame).get("known", {}) or not frame[name].hasnans:
        return
    column, filled = frame[name], frame[name].dropna()
    in_blocks = column.notna().iloc[0] and column.shift(-1)[filled.index].isna().all()
    if in_blocks and len(filled) > 1 and (filled != filled.shift()).iloc[1:].all():
        raise AnalysisError(
            f"{name} is empty in row {column.index[column.isna()][0]} and others. For the value "
            f"above, say --fill-down {name}; for no value, say --as-parameter {name}"
        )


def _refuse_odd_seeds(frame: pd.DataFrame, rows: pd.Index) -> None:
    """Refuse a likely row of means: a word for a seed, or none where its fellows have one."""
    seeds, name = frame["seed"], declaration(frame).get("seed_column", "seed")
    if not is_number(seeds):
        numeric = csv_table.parse_numbers(seeds.astype(csv_table.TEXT), ".").notna()
        if numeric.any() and name == "seed" and len(words := seeds[~numeric].dropna()):
            row, word = rows[words.index[0]], words.iloc[0]
            raise AnalysisError(f"row {row} has {label(word)!r} for a seed")
    if not seeds.hasnans or not seeds.count():
        return
    roles = guess_roles(frame)
    groups = group_codes(frame, [column for column, role in roles.items() if role == "parameter"])
    odd = seeds.isna() & seeds.notna().groupby(groups).transform("any")
    odd &= frame[[column for column, role in roles.items() if role == "metric"]].notna().any(axis=1)
    odd &= completed(frame)
    if odd.any():
        raise AnalysisError(
            f"row {rows[odd.argmax()]} has '' for a seed, unlike others of its configuration. Fill "
            f"it in or remove the row; or say --fill-down {name} if it means the seed above, or "
            f"--ignore {name} to count all repeats as unpaired"
        )
