"""One value from each run's steps: at its best step, at its last, or a score of its curve.

These are the options `at_best` and `take`.
"""

import itertools
from dataclasses import replace

import numpy as np
import pandas as pd

from analysis.errors import AnalysisError, blaming, listing, warn
from analysis.labels import Labels
from analysis.record import Sweep
from analysis.record.runs import SOURCE_PATH
from analysis.run_table import HELD_OUT, RunTable, rows_with
from analysis.schema import completed, first_rows, floats, group_codes
from analysis.selection.histories import UNKNOWN_RUNS, Histories
from analysis.text import Recomputed, StepNote, plural
from sweeper_common.curves import SECONDS, is_counter
from sweeper_common.scores import Take, best_rows

BEST_STEP = "best_step"


def at_best_step(runs: RunTable, on: str, needed: list[str]) -> RunTable:
    """Return one row per run, with the metrics of its first step that has the best value of `on`.

    The steps are the rows of `runs` if it has a `step` column, and else those in its sweep folders.
    Metrics that only the end of a run reports are removed. Raises `AnalysisError` if there are no
    steps, if `on` has no direction, or if no step reports it or one of the `needed` metrics.
    """
    frame, sign = runs.frame, runs.require_sign(on)
    if "step" in frame:
        history, owners = frame, run_codes(runs)
        frame = frame.iloc[first_rows(owners)].drop(columns="step")
    else:
        history, owners = _stored_steps(runs)
    stepwise = [m for m in runs.schema.metrics if m in history and history[m].notna().any()]
    wanted = [m for m in [on, *needed] if m == on or m in runs.schema.metrics]
    if lacking := [m for m in dict.fromkeys(wanted) if m not in stepwise]:
        raise AnalysisError(
            f"{listing(lacking)} is not reported step by step, so it has no value at a run's best "
            f"step. The steps have {listing(stepwise) or 'no metric'}"
        )
    rows = best_rows(-sign * floats(history[on]), history["step"].to_numpy(float), owners)
    best = history.iloc[rows][[*stepwise, "step"]].set_axis(frame.index[owners[rows]])
    held_out = [name for name in frame if name.startswith(HELD_OUT)]
    frame = frame.drop(columns=[*runs.schema.metrics, *held_out, BEST_STEP], errors="ignore")
    frame = frame.join(best.rename(columns={"step": BEST_STEP}))
    notes = [StepNote(f"Each run is taken at its step with the best {runs.labels.name(on)}.")]
    if (rescued := rows_with(frame, "status", "diverged") & frame[BEST_STEP].notna()).any():
        frame["status"] = frame["status"].mask(rescued, "completed")
        notes.append(StepNote(f"{plural(rescued.sum(), 'run')} diverged after that step."))
    metrics = [name for name in runs.metrics if name in frame] or [on]
    for name in set(metrics) & set(stepwise):
        if gaps := best[name].isna().sum():
            warn(f"{name} has no value at the best step of {plural(gaps, 'run')}")
    schema = replace(runs.schema, metrics=[*stepwise, BEST_STEP])
    return replace(runs, frame=frame, schema=schema, metrics=metrics, notes=[*runs.notes, *notes])


def _stored_steps(runs: RunTable) -> tuple[pd.DataFrame, np.ndarray]:
    """Return the steps in the runs' sweep folders, and the position of each one's run, or -1.

    Raises `AnalysisError` if the runs come from no folder.
    """
    frame, parts, owners = runs.frame, [], []
    if not runs.folders or "run_id" not in frame:
        raise AnalysisError(
            "--at-best needs each run's steps: a sweep folder, or what load_history returns"
        )
    for folder in runs.folders:
        own = np.flatnonzero(rows_with(frame, SOURCE_PATH, folder))
        steps = Sweep(folder).history_frame()
        steps.attrs = {}
        positions = pd.Index(frame["run_id"].iloc[own]).get_indexer(steps["run_id"])
        parts.append(steps)
        owners.append(np.append(own, -1)[positions])
    return pd.concat(parts, ignore_index=True), np.concatenate(owners)


def at_last_step(runs: RunTable) -> RunTable:
    """Return the last row of each run in a table of steps.

    Raises `AnalysisError` if a configuration's runs end at different steps, or all end without a
    metric, and no status says that they finished.
    """
    frame = runs.frame
    steps = pd.DataFrame({"run": run_codes(runs), "step": frame["step"].to_numpy()}, frame.index)
    if steps["run"].is_unique or steps.duplicated().any():  # Reruns are refused with their cell.
        return runs
    steps = steps.sort_values("step", kind="stable")
    ends = steps.index[~steps["run"].duplicated(keep="last")]
    last = frame.loc[ends].sort_index()
    lengths = last["step"].groupby(group_codes(last, runs.schema.parameters))
    if "status" not in frame and (uneven := lengths.transform("nunique") > 1).any():
        first, final = last["step"][uneven].min(), last["step"][uneven].max()
        raise AnalysisError(
            f"runs of one configuration end at different steps, from {first} to {final}. Compare "
            f"them at one step, as with --take 'at {first}'; or, if they all finished, say "
            "--take last"
        )
    for name in (name for name in runs.schema.metrics if last[name].isna().all()):
        if "status" in frame:  # It tells divergence from a metric that is logged at other steps.
            last[name] = frame[name][steps.index].groupby(steps["run"]).transform("last")
        elif name in runs.metrics:
            raise AnalysisError(
                f"{name} is empty or NaN at the last step of every run. If they have not "
                "diverged, say --take last for the last value that each has"
            )
    note = StepNote("Each run is taken at its last step.")
    return replace(runs, frame=last.drop(columns="step")).noting(note)


def run_codes(runs: RunTable) -> np.ndarray:
    """Return the number of the run that each row of a history belongs to."""
    identity = runs.frame.columns.intersection(["run_id"])
    return pd.factorize(group_codes(runs.frame, [*identity, *runs.schema.parameters, "seed"]))[0]


def take_scores(
    runs: RunTable, text: str, x: str | None, named: list[str], also: list[str]
) -> RunTable:
    """Return one row per run, in which each metric is the score of its curve along `x`.

    Those are the `named` metrics, or else the headline ones that have a curve, and `also` these.
    The steps are the rows of `runs` if it has a `step` column, and else those in its sweep folders.
    Raises `AnalysisError` if there are none, or if no run has a score.
    """
    with blaming("--take"):
        take = Take.parse(text)
    if x and x in runs.frame and "step" not in runs.frame and not runs.is_sweep:
        runs = _with_steps(runs, x)
    frame = runs.frame
    headline = [runs.scores[name]["of"] if name in runs.scores else name for name in runs.metrics]
    shown = named or [name for name in headline or runs.schema.metrics if not is_counter(name)]
    wanted = list(dict.fromkeys(shown + also))
    if "step" in frame:
        owners = run_codes(runs)
        histories = Histories.in_table(runs, owners, [*wanted, x or "step"])
        frame = frame.iloc[first_rows(owners)].drop(columns="step")
    elif runs.folders and "run_id" in frame:
        histories = Histories.in_folders(runs, [*wanted, x or "step"])
    else:
        raise AnalysisError(
            "--take needs each run's steps: a sweep folder, or what load_history returns"
        )
    metrics = list(filter(histories.has, wanted))
    histories.require([*named, *also, *([x] if x else []), *([] if metrics else wanted)])
    broken = {name: _ends_in_nan(runs, histories, name) for name in metrics}
    frame = frame.drop(columns=[n for n in frame if n in runs.schema.metrics or HELD_OUT in n])
    labels, directions, notes = Labels(runs.labels), dict(runs.directions), []
    by_counter: dict[str, list[str]] = {}
    for name in metrics:
        counter = x or _counter(histories, name, take)
        sign, label = runs.require_sign(name) if take.is_time else 0, runs.labels.name(name)
        curves = histories.curves(name, counter)
        sound = completed(frame) & ~broken[name]
        own = take.among(xs for xs, _ in itertools.compress(curves, sound))
        scores = np.array([own.of(*curve, sign) for curve in curves])
        frame[name] = np.where(broken[name], -np.inf, scores)
        if own != take:
            where = f"{runs.labels.name(counter)} {own.start:,.10g}"
            notes.append(f"Areas of {label} start at {where}, from where all runs have values.")
        by_counter.setdefault(runs.labels.name(counter), []).append(label)
        ends = [xs[-1] for xs, _ in curves if len(xs)]
        if np.isnan(scores).all() and take.kind in ("at", "area"):
            first = min(xs[0] for xs, _ in curves if len(xs))
            raise AnalysisError(
                f"no curve of {name} covers {counter} {take.amount:,.15g}: they go from "
                f"{first:,.10g} to {max(ends):,.10g}. Take another budget, or another --x"
            )
        if lacking := (np.isnan(scores) & sound).sum():
            notes.append(f"Counted as missing: {plural(lacking, 'run')} with no such {label}.")
        if take.is_time:
            labels[name] = f"{runs.labels.name(counter)} to {name} {take.amount:g}"
            directions[name] = "min"
            notes += _never_there(np.isinf(scores) & sound, label)
    for counter, names in reversed(by_counter.items()):
        what = names[0] if len(names) == 1 else "each metric" if len(by_counter) == 1 else ""
        score = take.describe(what or Labels().names(names), counter)
        notes.insert(0, f"A run's score is {score}.")
    if "status" not in frame:  # Without a status, a blank would count as diverged.
        frame["status"] = "completed"
    return replace(
        runs,
        frame=frame,
        schema=replace(runs.schema, metrics=metrics),
        metrics=[name for name in dict.fromkeys(shown) if name in metrics] or metrics,
        directions=directions,
        labels=labels,
        percent=[] if take.is_time else runs.percent,
        scores={},
        times=metrics if take.is_time else [],
    ).noting(*map(StepNote, notes))


def _with_steps(runs: RunTable, x: str) -> RunTable:
    """Return a table whose rows differ in `x`, such as an epoch or a budget, as one of steps."""
    frame = runs.frame.assign(step=pd.to_numeric(runs.frame[x], errors="coerce"))
    if frame["step"].hasnans:
        raise AnalysisError(f"--x {x} must be a number in every row")
    if not runs.schema.paired:
        raise AnalysisError(UNKNOWN_RUNS)
    parameters = [name for name in runs.schema.parameters if name != x]
    return replace(runs, frame=frame, schema=replace(runs.schema, parameters=parameters))


def _ends_in_nan(runs: RunTable, histories: Histories, metric: str) -> np.ndarray:
    """Return a mask of the runs that diverged in a metric. Its earlier values do not stand in."""
    frame = runs.frame
    if "step" in frame and "status" in frame:  # A run that diverged counts so in all its metrics.
        return np.zeros(len(histories.runs), bool)
    if "step" in frame:
        return histories.ends_blank(metric)
    finals = pd.to_numeric(frame.get(metric, np.nan), errors="coerce")
    return rows_with(frame, "status", "diverged") & ~np.isfinite(np.asarray(finals, float))


def _counter(histories: Histories, metric: str, take: Take) -> str:
    """Return the curves' counter. A budget or a time means nothing unless all runs count alike."""
    counter = histories.counter([metric])
    if counter == "step" and histories.is_sweep and take.needs_common_x:
        each = (histories.only([run]) for run in range(len(histories.runs)))
        if len(own := {run.counter([metric]) for run in each if run.has(metric)}) > 1:
            raise AnalysisError(
                f"the runs count {metric} by {listing(sorted(own))}: name what they share with "
                f"--x, such as {SECONDS}"
            )
    return counter


def with_score_notes(runs: RunTable) -> RunTable:
    """Say in the caption how the spec's scores among the metrics are defined."""
    notes = []
    for name, score in runs.scores.items():
        label, curve = runs.labels.name(name), runs.labels.name(score["of"])
        if name not in runs.frame and "step" not in runs.frame:
            warn(f"no run has the score {name}: it needs {score['of']} step by step, and its x")
        if name in runs.metrics and name in runs.frame:
            x = score.get("x") and runs.labels.name(score["x"])
            notes.append(f"{label} is {Take.parse(score['take']).describe(curve, x)}.")
            notes += _never_there(rows_with(runs.frame, name, np.inf), curve)
    return runs.noting(*map(Recomputed, notes))


def _never_there(runs: np.ndarray, metric: str) -> list[str]:
    if not (count := runs.sum()):
        return []
    return [f"{metric} never gets there in {plural(count, 'run')}: those count as losses."]
