"""The `over` option: one value per seed, from its runs on several folds or datasets."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from analysis.errors import AnalysisError, listing
from analysis.run_table import HELD_OUT, RunTable, rows_with
from analysis.schema import count_groups, floats, group_codes, implied_by, varying
from analysis.selection.cells import Groups
from analysis.text import ABSENCES, Recomputed, extent


def average_over(runs: RunTable, over: list[str], grouped: list[str]) -> RunTable:
    """Return a row per configuration and seed, with each metric's mean over the axes `over`.

    A seed gets no value unless it has one on every fold, since the rest would be a biased sample.
    Raises `AnalysisError` if an axis is also one of the `grouped` keys, or no seed is complete.
    """
    if clash := [name for name in over if name in (*grouped, "seed", "step")]:
        raise AnalysisError(f"{listing(clash)} cannot be both averaged over and kept apart")
    runs.require_seeds("--over")
    frame, keys = runs.frame, _configuration_keys(runs, over, grouped)
    Groups(runs, [*keys, *over])  # Refuses repeated runs.
    units = pd.factorize(group_codes(frame, [*keys, "seed"]))[0]
    first, sizes = np.unique(units, return_index=True, return_counts=True)[1:]
    applies = frame[over].notna().any(axis=1).to_numpy()
    blocks = group_codes(frame, ["dataset"] if "dataset" in keys else [])
    parts = pd.Series(group_codes(frame, over)).where(applies)
    expected = np.where(applies, parts.groupby(blocks).transform("nunique"), 1)[first]
    if len(frame) and (sizes < expected).all():
        raise AnalysisError(
            f"no seed of any configuration has a run for every {' and '.join(over)}, so there is "
            "nothing to average: each must have the same seeds and other parameters"
        )
    others = [name for name in runs.schema.parameters if name not in over]
    same = implied_by(frame, keys, others)
    means = frame[list(dict.fromkeys([*same, *keys, "seed"]))].iloc[first].reset_index(drop=True)
    held_out = [name for name in frame if name.startswith(HELD_OUT)]
    for name in dict.fromkeys([*runs.schema.metrics, *runs.metrics, *held_out]):
        values = floats(frame[name])
        if "status" not in frame:  # As in `Cells`, a blank then counts as diverged.
            values = np.where(frame[name].isna(), np.inf, values)
        means[name] = np.bincount(units, values) / sizes
    status = np.where(sizes < expected, "missing", "completed").astype(object)
    for absence in reversed(ABSENCES):
        status[units[rows_with(frame, "status", absence)]] = absence
    names = runs.labels.names(over)
    what = f"{names}s" if names in ("fold", "dataset") else f"values of {names}"
    note = f"Each seed is averaged over {extent(set(expected.astype(int)) or {0})} {what}"
    if differing := [name for name in varying(frame, others) if name not in same]:
        note += f", which differ in {runs.labels.names(differing)} too"
    chosen = [name for name in runs.schema.chosen if name in same]
    return replace(
        runs,
        frame=means.assign(status=status),
        schema=replace(runs.schema, parameters=same, chosen=chosen),
        rows=runs.rows.loc[frame.index].set_axis(units),
        over=over,
        all_parameters=runs.schema.parameters,
    ).noting(Recomputed(f"{note}."))


def _configuration_keys(runs: RunTable, over: list[str], grouped: list[str]) -> list[str]:
    """Return the columns that set configurations apart, less those that go with the fold."""
    frame = runs.frame
    given = [*grouped, *(["step"] if "step" in frame else [])]
    given += varying(frame, ["phase"]) if "phase" in frame else []
    given = [name for name in dict.fromkeys(given) if name != "seed"]
    keys = [n for n in runs.keys(without=over + given) if frame[n].nunique(dropna=False) > 1]
    if runs.schema.chosen or rows_with(frame, "phase", "confirm").any():  # Tuned fold by fold.
        keys = independent(frame, keys, over + given)
    of_fold = implied_by(frame, over, keys)
    return given + [name for name in keys if name not in of_fold]


def independent(frame: pd.DataFrame, keys: list[str], given: Sequence[str] = ()) -> list[str]:
    """Return the keys, less those that follow from the rest, as tuned values do from their cell."""
    free = [key for key in keys if key not in given]
    configurations = count_groups(frame, [*given, *free])
    for key in sorted(free, key=lambda key: (-frame[key].nunique(), -keys.index(key))):
        fewer = [other for other in free if other != key]
        if count_groups(frame, [*given, *fewer]) == configurations:
            free = fewer
    return free
