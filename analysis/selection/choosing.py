"""The options that every analysis function takes, and how they choose the runs to analyse."""

import contextlib
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Unpack

import numpy as np
import pandas as pd

from analysis.errors import AnalysisError, check_choice, check_probability, listing
from analysis.labels import labels_for
from analysis.options import RunOptions
from analysis.readers.items import Items
from analysis.record import is_test_metric
from analysis.record.runs import STOPPING_RULE
from analysis.run_table import INTERVALS, RunTable, is_fold, rows_with
from analysis.schema import Names, completed, find_parameter, has_phases, split_names, varying
from analysis.selection import reading
from analysis.selection.origins import keep_apart
from analysis.selection.outcomes import with_finite_metrics, with_outcomes
from analysis.selection.over import average_over
from analysis.selection.reading import Source, read_table
from analysis.selection.select_on import keep_best
from analysis.selection.stages import average_children
from analysis.selection.steps import (
    BEST_STEP,
    at_best_step,
    at_last_step,
    take_scores,
    with_score_notes,
)
from analysis.selection.where import apply_where, in_order, parse_where
from analysis.text import Advice, Incomparable, Proviso, first_few, plural
from sweeper_common.options import keywords

_REDO_ENDED_EARLY = Advice(
    "The record has such a run as completed, so `resume` skips it: find it with `sweeper runs`, "
    "and redo it with `sweeper rerun --run`."
)
_UNCONFIRMED = Proviso(
    "These are a search's own runs, and none is a winner confirmed on fresh seeds: "
    "see `sweeper best`."
)


@keywords
def choose_runs(
    source: Source,
    metric: Names,
    *keys: Names,
    interval: str = "t",
    over_folds: bool = False,
    keep_steps: bool = False,
    **options: Unpack[RunOptions],
) -> RunTable:
    """Read a source and apply the options. `keys` are the columns that the caller groups by.

    Search runs are left out if there are others, unless `phase` is a key. With `over_folds`, any
    folds are averaged if the runs allow it. A table of steps gives each run's last, unless with
    `keep_steps`. Raises `AnalysisError` for an unknown name, or a condition that no run meets.
    """
    check_choice("interval", interval, INTERVALS)
    check_probability("level", level := options["level"])
    if options.get("take") and options.get("at_best"):
        raise AnalysisError("--take and --at-best both say which value counts: give one of them")
    if options.get("x") and not options.get("take"):
        raise AnalysisError("--x says along what --take measures: give that too")
    runs = read_table(source, keys, metric, **options)
    if options.get("items") and not runs.items:
        runs = _with_items(runs, metric, interval, options)
    if options.get("at_best"):
        runs = replace(runs, frame=runs.frame.assign(**{BEST_STEP: np.nan}))
    metrics = runs.metric_columns(metric)
    on, at_best = (_criterion(runs, options, name) for name in ("select_on", "at_best"))
    grouped = [name for names in keys for name in runs.columns(names)]
    over = runs.columns(options.get("over"))
    if levels := [name for name in over if name in runs.levels]:
        raise AnalysisError(f"{levels[0]} is what n counts, so --over cannot average it away")
    is_averaged = any(name not in runs.frame for name in runs.over)
    if not is_averaged:  # What `select` returns has a row per fold, and names the folds.
        over = over or [name for name in runs.over if name not in grouped]
        runs = replace(runs, over=[])
    runs = replace(runs, metrics=metrics or runs.metrics or (on + at_best)[:1])
    runs = _described(replace(runs, interval=interval, level=level), options)
    runs = _filtered(runs, grouped, options)
    runs = keep_apart(runs, grouped, over, [*runs.metrics, *on, *at_best])
    grouped += [name for name in runs.apart if name not in grouped]
    if at_best:
        runs = at_best_step(runs, at_best[0], [n for n in metrics + on if n != BEST_STEP])
    if take := options.get("take"):
        runs = take_scores(runs, take, options.get("x"), metrics, on)
    by_step = keep_steps or "step" in (*grouped, *over, *runs.schema.parameters)
    if "step" in runs.frame and not by_step:
        runs = at_last_step(runs)
    if not is_averaged:
        runs = with_finite_metrics(runs)
        runs = average_children(replace(runs, rows=runs.frame), grouped)
        if over or (over_folds and runs.rows.index.has_duplicates and _folds(runs)):
            runs = replace(runs, rows=runs.frame)  # Each fold then has one value for a parent.
    if runs.items:  # The rule of `decide` knows nothing of items.
        runs = first_seeds(runs)
    if over:
        runs = average_over(runs, over, grouped)
    elif over_folds and (folds := _folds(runs)):
        with contextlib.suppress(AnalysisError):
            runs = average_over(runs, folds, grouped)
    if on:
        runs = keep_best(runs, on[0], grouped)
    return with_metrics(with_score_notes(runs), runs.metrics)


def with_metrics(runs: RunTable, metrics: list[str]) -> RunTable:
    """Return the table for these metrics, with notes on those of them that do not compare."""
    notes = [note for note in runs.notes if not isinstance(note, Incomparable)]
    runs = replace(runs, metrics=metrics, notes=notes)
    alike: dict[str, list[str]] = {}
    for name in filter(runs.incomparable, runs.metrics):
        alike.setdefault(runs.labels.names(runs.incomparable(name)), []).append(name)
    for across, names in alike.items():
        subject = f"{runs.labels.names(names)} {'do' if names[1:] else 'does'}"
        runs = runs.noting(Incomparable(f"{subject} not compare across {across}."))
    return runs


def _folds(runs: RunTable) -> list[str]:
    return varying(runs.frame, filter(is_fold, runs.schema.parameters))


def select(
    source: Source, on: str, by: Names = None, **options: Unpack[RunOptions]
) -> pd.DataFrame:
    """Return the runs of the configuration with the best mean of `on` in each `by` group.

    Pass them on to `summarize`, `compare`, `table` or a plot for their test metrics. `options`
    are the `RunOptions`. Raises `AnalysisError` if `on` is a test metric or has no direction.
    """
    return choose_runs(source, None, by, **options | {"select_on": on}).export()


def first_seeds(runs: RunTable) -> RunTable:
    """Keep only the seeds that `decide` ran whatever their results. Fixed-seed tests hold there."""
    if not runs.decisions or STOPPING_RULE not in runs.rows:
        return runs
    rows, later = runs.rows, np.zeros(len(runs.rows), bool)
    seeds = runs.frame["seed"].reindex(rows.index)  # With stages, these are the parents' seeds.
    for rule, decision in runs.decisions.items():
        is_first = seeds.isin(decision.log.seeds[: decision.log.start]).to_numpy()
        later |= rows_with(rows, STOPPING_RULE, rule) & ~is_first

    def fixed(frame: pd.DataFrame) -> pd.DataFrame:
        frame = frame[~frame.index.isin(rows.index[later])]
        if STOPPING_RULE not in frame:
            return frame
        rules = frame[STOPPING_RULE].astype(object)
        return frame.assign(**{STOPPING_RULE: rules.mask(rules.isin(list(runs.decisions)))})

    runs = replace(runs, frame=fixed(runs.frame), rows=fixed(rows), decisions={})
    note = "This uses only the first seeds, since `decide` chose the later ones by their results."
    return runs.noting(note) if later.any() else runs


def _with_items(runs: RunTable, metric: Names, interval: str, options: RunOptions) -> RunTable:
    """Give the runs their items. A score that no run reports as a metric becomes one."""
    for name in ("select_on", "at_best", "take"):
        if options.get(name):
            flag = f"--{name.replace('_', '-')}"
            advice = "fix the chosen values with --where" if name == "select_on" else "give one"
            raise AnalysisError(f"--items tests each run's final scores, unlike {flag}: {advice}")
    if interval != "t":
        raise AnalysisError("--items goes only with --interval t")
    items, frame = Items(), runs.frame
    done = frame[completed(frame)]
    metrics = [] if metric else [name for name in runs.metrics if items.explains(done, name)]
    if metrics or (metric and all(name in frame for name in split_names(metric))):
        return replace(runs, items=items, metrics=metrics or runs.metrics)
    means = items.means(done)
    if means.columns.empty and not metric:
        items.parts(done[:1].reset_index(drop=True), "")  # This says which file is absent.
    new = [name for name in means if name not in frame]
    schema = replace(runs.schema, metrics=[*runs.schema.metrics, *new])
    metrics = [name for name in means if name in schema.metrics]
    return replace(runs, frame=frame.join(means[new]), schema=schema, items=items, metrics=metrics)


def _criterion(runs: RunTable, options: Mapping[str, Any], option: str) -> list[str]:
    """Return the metric that an option chooses by, in a list that is empty if it is not given."""
    names = runs.metric_columns(options.get(option))
    if names[1:]:
        raise AnalysisError(f"--{option.replace('_', '-')} takes one metric, such as {names[0]}")
    curves = [runs.scores[name]["of"] for name in names if name in runs.scores]
    if any(map(is_test_metric, names + curves)) and not options.get("allow_test"):
        raise AnalysisError(
            f"{names[0]} is a test metric, and choosing by it makes the reported result look "
            "better than it is. Choose by a validation metric, or insist with --allow-test"
        )
    return names


def _described(runs: RunTable, options: RunOptions) -> RunTable:
    """Apply the options that say what columns mean, and how they are shown."""
    lower = runs.metric_columns(options.get("minimize"))
    higher = runs.metric_columns(options.get("maximize"))
    if both := set(lower) & set(higher):
        raise AnalysisError(f"cannot both minimize and maximize {listing(both)}")
    if runs.searched_at_best and not options.get("at_best") and "step" not in runs.frame:
        runs = runs.noting(
            "These are last steps, but the search aimed at the best.",
            Advice(f"To match it, add --at-best {runs.searched_at_best}."),
        )
    percent = [*runs.percent, *runs.metric_columns(options.get("percent"))]
    given = options.get("labels") or {}
    return replace(
        runs,
        directions=runs.directions | dict.fromkeys(lower, "min") | dict.fromkeys(higher, "max"),
        incomparable_across={} if options.get("allow_incomparable") else runs.incomparable_across,
        searched_at_best=None,
        labels=labels_for(runs.frame, runs.labels, given, percent, options["math"]),
        percent=percent,
    )


def _filtered(runs: RunTable, grouped: list[str], options: RunOptions) -> RunTable:
    """Keep the runs that the options ask for, less search runs and those that came too late."""
    runs, ended_early = with_outcomes(runs)
    frame, notes, unset = runs.frame, [], reading.ran_without(runs)
    conditions = parse_where(frame, options.get("where"))
    if options.get("current"):
        frame = frame[reading.is_current(runs)]
    if conditions:
        frame = apply_where(frame, conditions, runs.schema.parameters, unset)
        notes.append(f"Runs with {' and '.join(each.text(runs.labels) for each in conditions)}.")
    for name, values in (options.get("order") or {}).items():
        name = find_parameter(frame, name)
        frame = frame.assign(**{name: in_order(runs.frame[name], values)})
    searching = rows_with(frame, "phase", "search")
    if has_phases(frame) and "phase" not in grouped and 0 < searching.sum() < len(frame):
        count = frame["run_id"][searching].nunique() if "run_id" in frame else searching.sum()
        frame = frame[~searching]
        notes.append(f"Left out: {plural(count, 'search run')}.")
        if cells := [runs.labels.describe(keys) for keys in runs.without_winner]:
            notes.append(Proviso(f"The search has no winner with {first_few(cells, 3)}."))
    decisions = runs.decisions
    if len(decisions) > 1 and STOPPING_RULE in frame:
        decisions = {r: d for r, d in decisions.items() if rows_with(frame, STOPPING_RULE, r).any()}
    for rule, decision in decisions.items() if "run_id" in frame else ():
        unused = rows_with(frame, STOPPING_RULE, rule) & frame["run_id"].isin(decision.unused)
        if count := frame["run_id"][unused].nunique():
            frame = frame[~unused]
            notes.append(f"Left out: {plural(count, 'run')} past the look that gave the verdict.")
    if count := ended_early.isin(frame.index).sum():
        early = f"{plural(count, 'run')} that ended early"
        notes.append(f"Counted as failed: {early}, without the final metrics of the other seeds.")
        notes.append(_REDO_ENDED_EARLY)
    if replace(runs, frame=frame).is_unconfirmed and "phase" not in grouped:
        notes.append(_UNCONFIRMED)
    narrowed = {each.column for each in conditions}
    return replace(
        runs.noting(*notes),
        frame=frame,
        decisions=decisions,
        asked_seeds=[] if "seed" in narrowed else runs.asked_seeds,
        levels={name: [] if name in narrowed else seeds for name, seeds in runs.levels.items()},
        set_later=[name for name, rows in unset.items() if rows.isin(frame.index).any()],
    )
