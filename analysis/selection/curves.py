"""Choosing the runs whose learning curves are drawn, by the same options as for a table."""

import contextlib
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Unpack

import numpy as np
import pandas as pd

from analysis import record
from analysis.errors import AnalysisError
from analysis.options import ReadOptions, RunOptions, only
from analysis.readers.loading import load, load_history
from analysis.record.runs import SOURCE_PATH
from analysis.run_table import RunTable, rows_with
from analysis.schema import Names, declaration, find_column, first_rows, group_codes
from analysis.selection.cells import Cells, Groups
from analysis.selection.choosing import choose_runs
from analysis.selection.histories import Histories
from analysis.selection.reading import Source, listed, read_table
from analysis.selection.steps import BEST_STEP, run_codes
from analysis.selection.where import parse_where
from analysis.stats.curves import Curve, on_grid, smoothed
from analysis.text import StepNote
from sweeper_common.curves import is_counter

RUN = "\0run"  # A column with the number of each row's history.


@dataclass(frozen=True)
class Folders:
    """A source of curves: what `load` gave for some sweep folders, and those folders if open."""

    runs: pd.DataFrame
    sweeps: Sequence[record.Sweep] = ()


@dataclass(frozen=True)
class Curves:
    """The chosen runs and their curves, by metric.

    `runs` has a row for each seed of a configuration. Its value of a metric is the mean of its
    curve, so that `Cells` counts and audits the seeds as it does for a table.
    """

    runs: RunTable
    x: str
    by_metric: dict[str, list[Curve]]
    places: list[Curve] | None  # If `x` falls, curves meet by counter, and these lead on to `x`.
    best: np.ndarray | None  # With `at_best`, the x of each run's best step.

    def numbers(self, rows: pd.Index) -> list[list[int]]:
        """Return the numbers of the runs behind each row: one, or one for each fold."""
        return [self._behind[row] for row in rows]

    @cached_property
    def _behind(self) -> dict[int, list[int]]:
        rows, found = self.runs.rows, defaultdict(list)
        numbers = rows[RUN].iloc[np.argsort(group_codes(rows, self.runs.over), kind="stable")]
        for row, number in zip(numbers.index.tolist(), numbers.tolist(), strict=True):
            found[row].append(number)
        return found

    def seeds(self, cells: Cells, group: int) -> list[list[Curve]]:
        """Return the curves of each of a group's usable seeds."""
        curves = self.by_metric[cells.metric]
        return [[curves[run] for run in folds] for folds in self.numbers(cells.rows(group))]

    def placed(self, xs: np.ndarray, numbers: list[int]) -> np.ndarray:
        """Return where on the x axis these points of these runs' curves are drawn."""
        if self.places is None or not len(xs):
            return xs
        known = [self.places[run] for run in numbers if len(self.places[run][0])]
        return on_grid(known, xs).mean(0) if known else xs * np.nan

    def unfinished(self, groups: Groups, group: int) -> list[int]:
        """Return the numbers of a group's runs that are still going, or were stopped."""
        frame = self.runs.frame
        rows = (groups.codes == group) & rows_with(frame, "status", "missing")
        return [] if self.runs.over else frame[RUN][rows].tolist()


def choose_curves(
    source: Source | Folders,
    metric: Names,
    *keys: Names,
    along: str | None,
    smooth: float | None,
    interval: str,
    **options: Unpack[RunOptions],
) -> Curves:
    """Return the curves of the chosen runs, `along` a column or else their counter.

    `select_on` looks at the values that a table would show. Raises `AnalysisError` if the source
    has no steps, and as `choose_runs` does.
    """
    if smooth is not None and not (0 <= smooth < 1 or (smooth >= 1 and smooth % 1 == 0)):
        raise AnalysisError("--smooth is a number of values, or a weight below 1 such as 0.9")
    rest: Any = dict(options)
    chosen, asked = None, (metric, keys, along, interval, rest)
    if not isinstance(source, pd.DataFrame | RunTable):
        how: Any = {name: rest.pop(name) for name in only(ReadOptions, options)}  # They apply once.
        chosen = _in_folders(source, how, *asked)
        source = list(map(str, source.sweeps)) if isinstance(source, Folders) else source
        if not chosen:
            source = with_unfinished(load_history(*listed(source), **how))
    runs, firsts, histories, x = chosen or _in_steps(source, *asked)
    rows, metrics = runs.rows, runs.metrics
    done = rows[RUN][~rows_with(rows, "status", "missing")]
    finished = histories.only(done if len(done) else rows[RUN])
    counter = x if x and not finished.falls(x) else finished.counter(metrics)

    def curves_of(name: str, smooth: float) -> list[Curve]:
        curves = [(xs, smoothed(ys, smooth)) for xs, ys in histories.curves(name, counter, True)]
        return [(xs, 100 * ys) for xs, ys in curves] if name in runs.percent else curves

    by_metric = {name: curves_of(name, smooth or 1) for name in metrics}
    frame, diverged = runs.frame.copy(), rows_with(firsts, "status", "diverged")
    for name, curves in by_metric.items():
        lost = diverged if "status" in firsts else histories.ends_blank(name)
        means = np.where(lost, np.inf, [ys.sum() / (len(ys) or np.nan) for _, ys in curves])
        frame[name] = rows[RUN].groupby(level=0).agg(lambda own, of=means: of[own].mean())
    if "status" not in frame:  # Without a status, a blank would count as diverged.
        frame["status"] = "completed"
    best = None
    if options.get("at_best"):
        best = np.full(len(firsts), np.nan)
        for run, step in zip(rows[RUN], rows[BEST_STEP].astype(float), strict=True):
            best[run] = histories.x_at(run, step, counter)
    places = curves_of(x, 1) if x and x != counter else None
    return Curves(replace(runs, frame=frame), x or counter, by_metric, places, best)


class _Chosen(NamedTuple):
    """The chosen runs. The column `RUN` of their rows numbers `firsts` and `histories`."""

    runs: RunTable
    firsts: pd.DataFrame
    histories: Histories
    x: str | None


def _in_folders(
    source: Source | Folders,
    how: ReadOptions,
    metric: Names,
    keys: tuple[Names, ...],
    along: str | None,
    interval: str,
    options: RunOptions,
) -> _Chosen | None:
    """Choose among the results of sweep folders, and read the steps of the chosen runs alone.

    Returns None for other sources, and if the choice itself depends on the steps.
    """
    if options.get("at_best") or options.get("take"):
        return None
    if not isinstance(source, Folders):
        places: list[Any] = listed(source)
        if any(isinstance(each, pd.DataFrame) or not record.is_sweep(each) for each in places):
            return None
        source = Folders(load(*places, **how))
    frame = with_unfinished(source.runs, last_only=True)
    try:
        # Without its error, a run that diverged in any metric has no curve in the mean.
        table = read_table(frame.drop(columns="error", errors="ignore"), keys, metric, **options)
        table.metric_columns(metric)
        if any(is_counter(each.column) for each in parse_where(frame, options.get("where"))):
            return None
    except AnalysisError:  # A name may be one that only the steps have.
        return None
    numbered = table.frame.assign(**{RUN: np.arange(len(table.frame))})
    table = replace(table, frame=numbered, rows=numbered, searched_at_best=None)
    runs = choose_runs(table, metric, *keys, interval=interval, **options)
    metrics, rows = runs.require_metrics(), runs.kept_rows
    firsts = numbered.iloc[np.unique(rows[RUN])]

    def renumbered(part: pd.DataFrame) -> pd.DataFrame:
        return part.assign(**{RUN: firsts[RUN].searchsorted(part[RUN])} if RUN in part else {})

    x = along
    with contextlib.suppress(AnalysisError):
        x = along and find_column(numbered.assign(step=0), along)
    _check_x(x, runs)
    wanted = [*metrics, x or "step"]
    table = replace(table, frame=firsts, rows=firsts)
    histories = Histories.in_folders(table, wanted, source.sweeps)
    histories.require(name for name in wanted if name not in histories.names)
    notes = [note for note in runs.notes if not isinstance(note, StepNote)]
    runs = replace(runs, frame=renumbered(runs.frame), rows=renumbered(rows), notes=notes)
    return _Chosen(runs, firsts, histories, x)


def _in_steps(
    source: Source,
    metric: Names,
    keys: tuple[Names, ...],
    along: str | None,
    interval: str,
    options: RunOptions,
) -> _Chosen:
    """Choose among the rows of a table with one for each step."""
    rest: Any = dict(options)
    choice = {name: rest.pop(name, None) for name in ("select_on", "at_best", "take", "over")}
    table = read_table(source, keys, metric, **options)
    if "step" not in table.frame:
        raise AnalysisError("learning curves need a 'step' column: read them with load_history")
    steps = choose_runs(replace(table, over=[]), metric, *keys, keep_steps=True, **rest)
    metrics, owners = steps.require_metrics(), run_codes(steps)
    steps = replace(steps, frame=steps.frame.assign(**{RUN: owners}), over=table.over)
    firsts = steps.frame.iloc[first_rows(owners)]
    ends = steps if choice["at_best"] or choice["take"] else _final_rows(steps, firsts, choice)
    rest |= {"where": None, "current": False, "order": None}
    runs = choose_runs(ends, None, *keys, interval=interval, **rest | choice)
    x = along and find_column(steps.frame, along)
    histories = Histories.in_table(steps, owners, [*metrics, x or "step"])
    _check_x(x, steps)
    notes = [note for note in runs.notes if note in steps.notes or not isinstance(note, StepNote)]
    runs = replace(runs, rows=runs.kept_rows, notes=notes, metrics=metrics, percent=steps.percent)
    runs = replace(runs, labels=steps.labels, directions=steps.directions)
    return _Chosen(runs, firsts, histories, x)


def _check_x(x: str | None, runs: RunTable) -> None:
    if x in (*runs.schema.parameters, *runs.all_parameters, "seed"):
        raise AnalysisError(f"{x} is not reported step by step, so it cannot be the x axis")


def with_unfinished(history: pd.DataFrame, last_only: bool = False) -> pd.DataFrame:
    """Return a history with the steps so far of its folders' unfinished runs added.

    Their status is "missing", so they enter no mean, and `plot_curves` draws them one by one.
    With `last_only`, `history` has a row for each run, and each of those adds its last step.
    """
    about = declaration(history)
    extra = [record.unfinished_history(folder) for folder in about.get("folders", ())]
    if not (extra := [each.assign(status="missing") for each in extra if len(each)]):
        return history
    roles = {name: role for each in extra for name, role in declaration(each)["roles"].items()}
    if last_only:
        extra = [each.drop_duplicates("run_id", keep="last").drop(columns="step") for each in extra]
        del roles["step"]
    joined = pd.concat([history, *extra] if len(history) else extra, ignore_index=True)
    joined.attrs = {"sweeper": about | {"roles": roles | about["roles"]}}
    return joined


def _final_rows(steps: RunTable, firsts: pd.DataFrame, choice: dict[str, Any]) -> RunTable:
    """Return a row per run. A sweep folder also has the metrics that only a run's end reports."""
    frame, metrics = firsts.drop(columns="step"), steps.schema.metrics
    if choice["select_on"]:
        last = steps.frame.sort_values("step").groupby(RUN)[metrics].last()
        frame = frame.assign(**{name: last[name].to_numpy() for name in metrics})
    if choice["select_on"] and steps.folders:
        finals, keys = pd.concat(map(load, steps.folders)), ["run_id", SOURCE_PATH]
        if (name := choice["select_on"]) in finals:
            values = finals.set_index(keys)[name].reindex(pd.MultiIndex.from_frame(frame[keys]))
            frame[name], metrics = values.to_numpy(), list(dict.fromkeys([*metrics, name]))
    return replace(steps, frame=frame, schema=replace(steps.schema, metrics=metrics))
