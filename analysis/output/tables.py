"""Tables for a paper: mean ± uncertainty, the best in bold, and a caption that explains both."""

import re
import warnings
from collections.abc import Mapping
from dataclasses import replace
from typing import Annotated, Any, Unpack

import numpy as np
import pandas as pd

from analysis.errors import AnalysisError, check_choice, listing
from analysis.inference.effects import axes_of, strata_of
from analysis.inference.families import judge, outcomes
from analysis.inference.pairs import TESTS, Pairs
from analysis.inference.results import About, key_names
from analysis.options import IntervalKind, Metrics, RunOptions, Test, assignments, command, several
from analysis.output import references
from analysis.output.layout import METRIC, Cell
from analysis.output.marks import Marks, mark
from analysis.output.rendering import Table
from analysis.record.variants import VARIANT
from analysis.run_table import RunTable, is_fold
from analysis.schema import Names, first_rows, group_codes, split_names
from analysis.selection.cells import Cells, Groups
from analysis.selection.choosing import choose_runs
from analysis.selection.reading import Source, read_table
from analysis.selection.shortlist import shortlist
from analysis.summaries import estimates, unvarying
from analysis.text import BLANK, Caption, decimals_for, number, plural
from sweeper_common.options import Option

MOST_CELLS = 100_000
OVERVIEW_ROWS = 32
_AGAINST = Option(
    "Add each row's difference from this one. Default: the first variant.", metavar="VALUE"
)
_OF_A_DIFFERENCE = {
    "diff": "diff",
    "diff_low": "ci_low",
    "diff_high": "ci_high",
    "p_holm": "p_holm",
}


@command("table", "A table for a paper: mean ± interval, with the best marked.")
def table(
    source: Source,
    metric: Metrics = None,
    rows: Annotated[Names, several("Parameters down the side, or 'metric'.")] = None,
    cols: Annotated[Names, several("Parameters across the top, or 'metric'.")] = None,
    *,
    baseline: Annotated[Any, _AGAINST] = None,
    interval: IntervalKind = "t",
    test: Test = "auto",
    digits: Annotated[int | None, Option("Decimal places.", minimum=0)] = None,
    best_per: Annotated[
        Names, several("Mark a best cell per value of these. Default: --cols.")
    ] = None,
    spans: Annotated[
        Mapping[str, Names] | None,
        assignments("--span", "Set metrics under one header.", "TEXT=M,M"),
    ] = None,
    reference: references.Argument = None,
    **options: Unpack[RunOptions],
) -> pd.DataFrame:
    """Return a DataFrame of text cells such as "108.2 ± 0.4", for `render` or a notebook.

    `rows` defaults to the varying parameters that are not in `cols`. Several metrics stand side by
    side, unless the word "metric" places them on either axis. The best cell is marked for each
    metric and each value of `best_per`, which defaults to `cols`. `digits` sets the decimal places.
    With a `baseline`, a value of the first of `rows`, each mean has its difference from that beside
    it, in place of marks. A sweep's first variant is one by default, and "none" turns that off.
    `spans` maps the text of a header to the metrics that stand under it. `reference` is a table of
    figures to set beside these: a DataFrame, a CSV file, "vae_paper" or "gp_review". `test` is as
    in `compare`, and the other arguments are as in `summarize`.

    Raises `AnalysisError` if a cell mixes configurations, or there are over 100,000 cells.
    """
    source = read_table(source, [rows, cols], metric, **options)
    placeholder = "metric" not in source.frame

    def keys_of(names: Names) -> Names:
        if placeholder and "metric" in split_names(names):
            return [name for name in split_names(names) if name != "metric"]
        return names

    runs = choose_runs(source, metric, keys_of(rows), keys_of(cols), interval=interval, **options)
    headers = {m: text for text, names in (spans or {}).items() for m in runs.metric_columns(names)}
    runs = replace(runs, metrics=_side_by_side(runs.require_metrics(), headers))

    def axis(names: Names) -> list[str]:
        keys = runs.columns(keys_of(names))
        if keys_of(names) is not names:
            keys.insert(split_names(names).index("metric"), METRIC)
        return keys

    across = axis(cols)
    down = [] if rows is None else axis(rows)
    named = None if rows is None else [key for key in down + across if key != METRIC]
    down += runs.keys(named, without=down + across)
    contests = None if best_per is None else runs.columns(keys_of(best_per))
    check_choice("test", test, TESTS)
    key = next((name for name in down if name != METRIC), None)
    against = None if baseline in (None, "none") else (key, baseline)
    if against and not key:
        raise AnalysisError("a baseline is a value of --rows, and this table has none")
    if baseline is None and best_per is None and reference is None:
        against = _ablation(runs, down, across)
    built = _build(runs, down, across, contests, test, digits, reference, against)
    return replace(About.of(built), spans=headers).attach(built)


def _side_by_side(metrics: list[str], headers: dict[str, str]) -> list[str]:
    """Return the metrics, with those under one header moved up to the first of them."""
    if strangers := [name for name in headers if name not in metrics]:
        raise AnalysisError(f"{listing(strangers)} is under a header, but not among the metrics")
    blocks = {name: headers.get(name, name) for name in metrics}
    return sorted(metrics, key=lambda name: list(blocks.values()).index(blocks[name]))


def overview(
    source: Source,
    reference: references.Source | None = None,
    *,
    test: str = "auto",
    **options: Unpack[RunOptions],
) -> pd.DataFrame:
    """Return a table of the headline metrics of each configuration, averaged over any folds.

    Of more than 32 configurations it shows each method's best by a validation metric. A grid of
    several axes gets no †: its `effects` are the tests with power. The other arguments and the
    errors are as in `table`.
    """
    runs, keys = shortlist(choose_runs(source, None, over_folds=True, **options), OVERVIEW_ROWS)
    check_choice("test", test, TESTS)
    if runs.metrics and len(runs.frame):
        best_per = [key for key in keys if key == "dataset" or is_fold(key)]
        against = None if reference is not None else _ablation(runs, keys, [])
        is_grid = len(axes_of(runs, [], strata_of(runs, [], best_per))) > 1 and not runs.decisions
        own_test = None if is_grid and not against else test
        return _build(runs, keys, [], best_per, own_test, None, reference, against)
    counted = replace(runs, frame=runs.frame.assign(**{METRIC: 0.0}))
    cells = Cells(Groups(counted, keys), METRIC)
    counts = [Cell.of(str(n), note=cells.absences(group)) for group, n in enumerate(cells.n)]
    index = _index(cells.groups.keys)
    counts_table = Table({"completed": pd.Series(counts, index, object)})
    return About(Caption.of(["No metric has been reported.", *runs.notes])).attach(counts_table)


def _ablation(runs: RunTable, down: list[str], across: list[str]) -> tuple[str, str] | None:
    """Return the key and the value of the baseline, if the rows are a sweep's variants."""
    if (first := runs.first_variant) is None or VARIANT not in down:
        return None
    within = [key for key in down + across if key not in (VARIANT, METRIC)]
    try:
        with warnings.catch_warnings(action="ignore"):  # The table itself will warn.
            Pairs(runs, [VARIANT], [first], within)
    except AnalysisError:  # No row has one baseline, as when the first variant has its own axis.
        return None
    return VARIANT, first


def _build(
    runs: RunTable,
    down: list[str],
    across: list[str],
    best_per: list[str] | None,
    test: str | None,
    digits: int | None,
    reference: references.Source | None,
    against: tuple[Any, Any] | None,
) -> Table:
    if against and reference is not None:
        raise AnalysisError("a table takes a --baseline or a --reference, not both")
    if METRIC in down and METRIC in across:
        raise AnalysisError("metric cannot be on both axes")
    if METRIC not in down + across and (len(runs.metrics) > 1 or not across):
        across = [METRIC, *across]
    row_keys, column_keys = ([key for key in axis if key != METRIC] for axis in (down, across))
    groups = Groups(runs, row_keys + column_keys)
    if best_per is None:
        best_per = column_keys if row_keys else []
    best_per = best_per + [key for key in runs.apart if key not in best_per]
    if strangers := [key for key in best_per if key not in groups.keys]:
        raise AnalysisError(f"{listing(strangers)} is on neither axis of the table")
    all_cells = [Cells(groups, metric) for metric in runs.metrics]
    places = pd.concat([groups.keys] * len(all_cells), ignore_index=True)
    places[METRIC] = pd.Categorical(np.repeat(runs.metrics, len(groups)), runs.metrics)
    row_of, column_of = group_codes(places, down), group_codes(places, across)
    shape = (row_of.max(initial=-1) + 1, column_of.max(initial=-1) + 1)
    if shape[0] * shape[1] > MOST_CELLS:
        raise AnalysisError(
            f"the table would have {shape[0] * shape[1]:,} cells and the limit is {MOST_CELLS:,}; "
            "narrow it with --where, or use summary"
        )
    counts = np.concatenate([cells.n for cells in all_cells])
    frequency = np.bincount(counts[counts > 0], minlength=1)
    usual_n = int(np.flatnonzero(frequency == frequency.max())[-1])
    unmarked, has_best = Marks([""] * len(groups)), not (against or runs.is_unconfirmed)
    all_marks = [mark(cells, best_per, test) if has_best else unmarked for cells in all_cells]
    marked = zip(all_cells, all_marks, strict=True)
    entries = [e for cells, marks in marked for e in _entries(cells, marks.marks, usual_n, digits)]
    body = np.empty(shape, object)
    body.fill(Cell.of(BLANK))
    for row, column, entry in zip(row_of, column_of, entries, strict=True):
        body[row, column] = entry

    index = _index(places[down].iloc[first_rows(row_of)])
    built = Table(body, index, _index(places[across].iloc[first_rows(column_of)]), dtype=object)
    remarks = list(dict.fromkeys(remark for marks in all_marks for remark in marks.remarks))
    if untested := [m for m, marks in zip(runs.metrics, all_marks, strict=True) if marks.too_few]:
        names = runs.labels.names(untested)
        remarks.append(f"There are too few seeds to test the gaps in {names}.")
    legend = _legend(runs, best_per, all_marks) if any(each.mark for each in entries) else ""
    caption = _caption(all_cells, usual_n)
    if against:
        found = _Differences(groups, *against, test or "auto", digits)
        built, legend = found.beside(built, row_of, column_of), found.legend
        caption, remarks = [*caption, found.caption], found.remarks
    text = Caption.of([*caption, *runs.notes, *remarks])
    About(text, runs.labels, directions=runs.directions, legend=legend).attach(built)
    if reference is None:
        return built
    configurations = groups.configurations
    known = references.Reference.of(reference, runs.metrics, list(configurations[0]))
    figures = np.full(shape, "", object)
    figures[row_of, column_of] = [known.figure(m, c) for m in runs.metrics for c in configurations]
    for entry, figure in zip(entries, figures[row_of, column_of], strict=True):
        entry.numbers = (entry.numbers or {}) | {"reference": figure}
    others = known.other_methods(runs.metrics if across == [METRIC] else [], configurations)
    return references.beside(built, known, figures, others)


def _index(keys: pd.DataFrame) -> pd.Index:
    if not len(keys.columns):
        return pd.Index([""] * len(keys))
    keys = keys.astype(object).rename(columns={METRIC: "metric"})
    if len(keys.columns) == 1:
        return pd.Index(keys.iloc[:, 0])
    return pd.MultiIndex.from_frame(keys)


def _entries(cells: Cells, marks: list[str], usual_n: int, digits: int | None) -> list[Cell]:
    numbers = estimates(cells)
    half_widths = ((numbers["ci_high"] - numbers["ci_low"]) / 2).to_numpy()
    places = decimals_for(cells.mean, half_widths) if digits is None else [digits] * len(marks)
    keys = cells.groups.keys.rename(columns=key_names(cells.groups.keys, [*numbers, "mark"]))
    records = pd.concat([keys, numbers.assign(mark=marks)], axis=1).to_dict("records")
    entries = []
    for group, record in enumerate(records):
        n, decimals = record["n"], places[group]
        text, low, high = (number(record[name], decimals) for name in ("mean", "ci_low", "ci_high"))
        if cells.groups.runs.interval == "bootstrap" and not np.isnan(half_widths[group]):
            text += f" [{low}, {high}]"
        elif not np.isnan(half_widths[group]):
            text += f" ± {number(half_widths[group], decimals)}"
        notes = [f"n={n}" if n not in (0, usual_n) else "", cells.absences(group)]
        entries.append(Cell.of(text, marks[group], ", ".join(filter(None, notes)), record))
    return entries


def _caption(all_cells: list[Cells], usual_n: int) -> list[str]:
    runs, counts = all_cells[0].groups.runs, np.concatenate([cells.n for cells in all_cells])
    if not usual_n:
        return [f"No run has a value of {listing(runs.metrics)}."]
    subject = f"{runs.with_direction(runs.metrics[0])}: mean" if len(runs.metrics) == 1 else "Mean"
    has_interval = (counts > 1) | (runs.interval == "corrected")
    if has_interval.any():
        subject += f" {'with its' if runs.interval == 'bootstrap' else '±'} {runs.interval_name}"
    unless = " unless stated" if ((counts > 0) & (counts != usual_n)).any() else ""
    sentences = [f"{subject} over n = {plural(usual_n, 'seed')}{unless}."]
    if ((counts == 1) & ~has_interval).any():
        sentences.append("One seed gives no interval.")
    return sentences + unvarying(all_cells)


def _legend(runs: RunTable, best_per: list[str], all_marks: list[Marks]) -> str:
    legend = f"best per {runs.labels.names(best_per)}" if best_per else "best"
    if any(set(runs.incomparable(metric)) - set(best_per) for metric in runs.metrics):
        legend += " among the cells that compare"
    tests = dict.fromkeys(marks.test for marks in all_marks if "tied" in marks.marks)
    if len(tests) > 1:  # The metrics differ in their number of pairs.
        tests = dict.fromkeys(re.sub(r" for [\d,]+ pairs", "", name) for name in tests)
    if tests:
        each = ", metric by metric" if len(runs.metrics) > 1 else ""
        legend += f". †: not distinguishable from it ({'; '.join(tests)}{each})"
    if any("untested" in marks.marks for marks in all_marks):
        legend += ". ‡: too few seeds to test"
    return f"{legend}."


class _Differences:
    """An ablation's differences from the baseline, in a column beside each column of means.

    Each group is tested against the one that has the `baseline` for its `key`, as `compare` does.
    Raises `AnalysisError` if there is no such group.
    """

    def __init__(
        self, groups: Groups, key: str, baseline: Any, test: str, digits: int | None
    ) -> None:
        runs = groups.runs
        pairs = Pairs(runs, [key], [baseline], [name for name in groups.keys if name != key])
        first = pairs.groups.settings(pairs.pairs[0][1])[key]
        name = runs.labels.column(key, [first], named=True)[0]
        self.remarks: list[str] = []
        self._entries = [Cell.of("")] * (len(groups) * len(runs.metrics))
        tests, has_interval = [], False
        for index, metric in enumerate(runs.metrics):
            cells = Cells(pairs.groups, metric)
            if tested := pairs.comparable(cells):
                family = judge(cells, tested, test, runs.level)
                own = groups.codes[pairs.groups.first[[group for group, _ in tested]]]
                entries = _difference_entries(family.rows, runs.level, digits)
                for group, entry in zip(own, entries, strict=True):
                    self._entries[index * len(groups) + group] = entry
                self.remarks += [each for each in family.caption if each not in self.remarks]
                tests.append(family.name)
                has_interval |= (family.rows["ci_high"] - family.rows["ci_low"]).notna().any()
        self.caption = f"Δ: the difference from {name}, with its own interval."
        each = ", metric by metric" if tests[1:] else ""
        how = f"{'; '.join(dict.fromkeys(tests))}{each}"
        self.legend = f"shown to differ from {name} ({how})."
        if not any(entry.mark for entry in self._entries):
            self.legend = ""
            if has_interval:
                self.remarks.insert(0, f"No difference is shown ({how}).")

    def beside(self, table: Table, rows: np.ndarray, columns: np.ndarray) -> Table:
        """Return a table with a column of differences after each of its own.

        `rows` and `columns` give the place of each metric's groups in it.
        """
        body = np.empty((len(table), 2 * table.shape[1]), object)
        body.fill(Cell.of(""))
        body[:, ::2] = table.to_numpy(object)
        for row, column, entry in zip(rows, 2 * columns, self._entries, strict=True):
            body[row, column + 1] = Cell.of(entry.text, entry.mark, entry.note)
            body[row, column].numbers |= entry.numbers or {}  # CSV has one line for both.
        headings = table.columns.repeat(2).to_frame(index=False)
        headings[""] = ["mean", "Δ"] * table.shape[1]
        return Table(body, table.index, pd.MultiIndex.from_frame(headings), dtype=object)


def _difference_entries(rows: pd.DataFrame, level: float, digits: int | None) -> list[Cell]:
    """A difference that is shown is marked as "best", and so is bold."""
    shown, is_lopsided = outcomes(rows, level)[1], "verdict" in rows
    rows = rows.reindex(columns=[*_OF_A_DIFFERENCE.values(), "withheld"])
    half_widths = ((rows["ci_high"] - rows["ci_low"]) / 2).to_numpy(float)
    places = decimals_for(rows["diff"].to_numpy(float), half_widths)
    entries = []
    for index, row in enumerate(rows.to_dict("records")):
        decimals = places[index] if digits is None else digits
        text, low, high = (number(row[each], decimals) for each in ("diff", "ci_low", "ci_high"))
        text = f"+{text}" if row["diff"] > 0 and text.strip("0.") else text
        if not np.isnan(half := half_widths[index]):
            text += f" [{low}, {high}]" if is_lopsided else f" ± {number(half, decimals)}"
        note = "no test" if isinstance(row["withheld"], str) else ""
        numbers = {name: row[column] for name, column in _OF_A_DIFFERENCE.items()}
        entries.append(Cell.of(text, "best" if shown[index] else "", note, numbers))
    return entries
