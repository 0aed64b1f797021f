"""What the plots draw alike: colours, names, error bars and the sentences about them."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from analysis.errors import AnalysisError
from analysis.labels import Labels
from analysis.run_table import RunTable
from analysis.schema import first_rows, group_codes
from analysis.text import ARROWS, absence_note, extent, is_null, label

MOST_LINES = 24
# Okabe and Ito's colours, which colour-blind readers can tell apart.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#333333", "#999999")
DASHES: Any = ("-", "--", ":")
GREY, DARK = "#555555", "#222222"
Worn = dict[tuple[str, ...], dict[tuple[str, ...], int]]  # Styles' numbers, by keys and by values.


class Line(NamedTuple):
    """The rows of some keys that one line shows, with its name and its matplotlib style."""

    members: np.ndarray
    name: str
    style: dict[str, Any]


def lines(
    keys: pd.DataFrame, labels: Labels, dashed: bool = True, worn: Worn | None = None
) -> list[Line]:
    """Return a line for each distinct row. If it can, the first key sets the dashes.

    A row keeps the style that it has in `worn`, where a new one is added. Raises `AnalysisError`
    if there are too many to tell apart, with or without dashes.
    """
    by, codes = list(keys), group_codes(keys, list(keys))
    check_size(len(set(codes)), limit := MOST_LINES if dashed else len(COLOURS), "lines")
    keys = keys.iloc[first_rows(codes)]
    dashes, colours = group_codes(keys, by[:1]), group_codes(keys, by[1:])
    if not dashed or dashes.max() >= len(DASHES) or not 0 < colours.max() < len(COLOURS):
        numbers = np.arange(len(keys))
        if len(by) == 1 and keys[by[0]].dtype == "category":  # Its colours are alike in all plots.
            own = keys[by[0]].cat.codes.to_numpy()
            numbers = own if 0 <= own.min() <= own.max() < limit else numbers
        dashes, colours = np.divmod(numbers, len(COLOURS))
        markers = numbers % 7  # They keep the lines apart in a grey print.
    else:
        markers = dashes
    if worn is not None and dashed:
        numbers = _kept(keys, dashes * len(COLOURS) + colours, worn.setdefault(tuple(by), {}))
        dashes, colours = np.divmod(numbers, len(COLOURS))
    found = []
    for line, name in enumerate(row_names(keys, labels)):
        style = {"color": COLOURS[colours[line]], "linestyle": DASHES[dashes[line]]}
        style |= {"marker": "os^DvPX"[markers[line]], "markersize": 4, "linewidth": 1.3}
        found.append(Line(np.flatnonzero(codes == line), name, style))
    return found


def _kept(keys: pd.DataFrame, usual: np.ndarray, worn: dict[tuple[str, ...], int]) -> np.ndarray:
    """Return each row's style. A new row gets its `usual` one, or else the next that is free."""
    rows = [tuple(map(label, row)) for row in keys.to_numpy(object)]
    for row, number in zip(rows, usual.tolist(), strict=True):
        if row not in worn:
            if len(worn) == MOST_LINES:
                del worn[next(old for old in worn if old not in rows)]
            free = set(range(MOST_LINES)).difference(worn.values())
            worn[row] = min((each for each in free if each >= number), default=min(free))
    return np.array([worn[row] for row in rows])


def colour_of(runs: RunTable, method: Any) -> str:
    """Return the colour that a value of `runs.method` has in every plot."""
    methods = runs.methods
    return COLOURS[methods.index(method) % len(COLOURS)] if method in methods else DARK


def noted(name: str, *notes: str) -> str:
    """Return a name with its notes in parentheses."""
    note = ", ".join(filter(None, notes))
    return f"{name} ({note})" if name and note else name or note


def absences(numbers: pd.DataFrame) -> str:
    """Return a note on the seeds that these rows of a result lack, in all."""
    return absence_note(numbers.select_dtypes("integer").sum().to_dict())


def axis_title(runs: RunTable, metric: str) -> str:
    """Return a metric's label, with an arrow for its direction."""
    return runs.labels.name(metric) + ARROWS.get(runs.directions.get(metric, ""), "")


def row_names(keys: pd.DataFrame, labels: Labels) -> list[str]:
    """Return a name for each row of keys: text as it is, and a number with its parameter."""
    parts = [
        np.where(list(map(is_null, keys[name])), "", labels.column(name, keys[name], named=True))
        for name in keys
    ]
    blank = ", ".join(f"{labels.name(name)}=null" for name in keys if keys[name].notna().any())
    return [", ".join(filter(None, (p[row] for p in parts))) or blank for row in range(len(keys))]


def bar_lengths(numbers: pd.DataFrame, centre: str = "mean") -> np.ndarray:
    """Return the (2, rows) lengths of the error bars below and above `centre`."""
    return np.abs([numbers[centre] - numbers["ci_low"], numbers["ci_high"] - numbers[centre]])


def mean_caption(runs: RunTable, seeds: np.ndarray, what: str = "bars") -> str:
    """Return a sentence on the number of seeds, and on what the bars or bands are, if any."""
    if not seeds.any():
        return "No run has completed."
    if (n := extent(seeds[seeds > 0])) == "1" and runs.interval != "corrected":
        return "One seed, which gives no interval."
    return f"Mean over n = {n} seeds" + (f"; {what}: {runs.interval_name}." if what else ".")


def unjoined(differing: list[str], labels: Labels) -> str:
    """Return a sentence on why points that differ in these parameters are not joined, or ""."""
    if not differing:
        return ""
    return f"Points differ in {labels.names(differing)} too, and so are not joined."


def check_size(count: int, limit: int, what: str) -> None:
    """Raise `AnalysisError` unless a plot has from 1 to `limit` of `what`."""
    if not count:
        raise AnalysisError("there are no runs to plot")
    if count > limit:
        raise AnalysisError(
            f"the plot would have {count:,} {what} and the limit is {limit}; narrow it with --where"
        )
