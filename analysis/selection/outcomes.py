"""How each run counts: as a result, as a loss of its method, or as a missing seed."""

from dataclasses import replace

import numpy as np
import pandas as pd

from analysis.record.runs import SOURCE_PATH, keeps_finite_metrics
from analysis.run_table import RunTable, rows_with
from analysis.schema import completed, group_codes, is_number
from analysis.text import plural


def with_outcomes(runs: RunTable) -> tuple[RunTable, pd.Index]:
    """Count a run that a machine lost as missing, and one that ended early as failed.

    Also returns the rows of those that ended early.
    """
    frame = runs.frame
    if not {"status", "code_hash"} <= set(frame):  # Other tools' readers have settled this.
        return runs, frame.index[:0]
    lost, early = rows_with(frame, "lost", True), _ended_early(runs)
    if lost.any() or early.any():
        status = frame["status"].astype(object).mask(lost, "missing").mask(early, "failed")
        error = frame.get("error", pd.Series(None, frame.index)).astype(object)
        error = error.mask(early, "It ended early, without the final metrics of the other seeds.")
        frame = frame.assign(status=status, error=error)
    return replace(runs, frame=frame), frame.index[early]


def completed_steps(frame: pd.DataFrame) -> pd.Series:
    """Return the steps of each completed run and NaN for the others, or nothing if unknown."""
    has_steps = "steps" in frame and is_number(frame["steps"])
    return frame["steps"].astype(float).where(completed(frame)) if has_steps else pd.Series()


def _ended_early(runs: RunTable) -> np.ndarray:
    """Return a mask of the runs that lack a metric of all the longest seeds of their configuration.

    A run that stops early on purpose goes on to report what the others do.
    """
    frame = runs.frame
    if "step" in frame or (steps := completed_steps(frame)).nunique() < 2:
        return np.zeros(len(frame), bool)
    keys = [*runs.schema.parameters, *frame.columns.intersection(["phase", SOURCE_PATH])]
    siblings = group_codes(frame, [*keys, runs.origins[1]])
    longest = steps.groupby(siblings).transform("max")
    reported = frame[runs.schema.metrics].notna()
    is_longest = (steps == longest).to_numpy()
    expected = (reported | ~is_longest[:, None]).groupby(siblings).transform("all")
    return ((steps < longest) & (expected & ~reported).any(axis=1)).to_numpy()


def with_finite_metrics(runs: RunTable) -> RunTable:
    """Count a run as diverged in its non-finite metrics only, unless one of those is a loss."""
    frame = runs.frame
    diverged = rows_with(frame, "status", "diverged")
    if "code_hash" not in frame or "error" not in frame or "step" in frame or not diverged.any():
        return runs
    sound = diverged.copy()
    sound[diverged] = [keeps_finite_metrics(cause) for cause in frame["error"][diverged]]
    if not sound.any():
        return runs
    # A completed run with an infinite value is counted as diverged in that metric alone.
    values = frame[runs.schema.metrics].select_dtypes("float")
    frame = frame.assign(**values.mask(values.isna() & sound[:, None], -np.inf))
    frame["status"] = frame["status"].mask(sound, "completed")
    note = f"A metric is not finite in {plural(sound.sum(), 'run')}, whose other metrics count."
    return replace(runs, frame=frame).noting(note)
