"""All that an analysis reads: its source, and what only a sweep's folder knows about the runs."""

import os
from collections.abc import Iterable, Sequence
from typing import TypeAlias, Unpack

import numpy as np
import pandas as pd

from analysis.errors import AnalysisError, NoStepsError
from analysis.options import ReadOptions, RunOptions, only
from analysis.readers.loading import load, load_history
from analysis.record import Sweep, column_of, is_sweep
from analysis.record.folder import Location
from analysis.record.runs import SOURCE_PATH
from analysis.record.stages import STAGE
from analysis.run_table import RunTable, rows_with
from analysis.schema import Names, split_names
from analysis.selection import stages
from analysis.selection.origins import with_origins

Source: TypeAlias = Location | pd.DataFrame | Sequence[Location | pd.DataFrame] | RunTable


def read_table(
    source: Source, keys: Iterable[Names] = (), metric: Names = None, **options: Unpack[RunOptions]
) -> RunTable:
    """Return the whole table of a DataFrame, of what `load` takes, or of a list of those.

    `keys` are the columns that the caller groups by. With `at_best` or `take`, a path that is no
    sweep folder gives a row per step, or per `x` if it has no steps. Raises `AnalysisError` if the
    source is unreadable.
    """
    if isinstance(source, RunTable):
        return source
    how = only(ReadOptions, options)
    if isinstance(source, pd.DataFrame):
        if any(how.values()):
            source = (load_history if "step" in source else load)(source, **how)
    else:
        several, steps = listed(source), options.get("at_best") or options.get("take")
        in_folders = all(not isinstance(each, pd.DataFrame) and is_sweep(each) for each in several)
        try:
            source = (load_history if steps and not in_folders else load)(*several, **how)
        except NoStepsError:
            if not options.get("x"):
                raise
            source = load(*several, **how)
    keys = [*keys, options.get("over")]
    metrics = [metric, options.get("select_on"), options.get("at_best")]
    is_by_stage = any(STAGE in split_names(names) for names in keys)
    source = stages.of_stage(source, options.get("stage"), options.get("where"), is_by_stage)
    return with_origins(stages.with_levels(RunTable.of(source, keys, metrics), source))


def listed(source: Source) -> list[Location | pd.DataFrame]:
    """Return one source or several as a list. Raises `AnalysisError` for anything else."""
    several = list(source) if isinstance(source, list | tuple) else [source]
    if not several or not all(isinstance(s, str | os.PathLike | pd.DataFrame) for s in several):
        raise AnalysisError("expected a path, a DataFrame, or a list of those")
    return several


def is_current(runs: RunTable) -> np.ndarray:
    """Return a mask of the runs that their folder's latest spec asks for, or that have no folder.

    Raises `AnalysisError` if no run comes from a sweep folder.
    """
    if not (plans := _planned(runs)):
        raise AnalysisError("--current needs a sweep folder, which knows its latest spec")
    return np.any(plans, axis=0) | runs.frame[SOURCE_PATH].isna().to_numpy()


def ran_without(runs: RunTable) -> dict[str, pd.Index]:
    """Return for each parameter the runs that lack it because their spec did not set it.

    They used some value that nobody recorded. The other runs that lack it are those to which it
    does not apply, and may stand beside any of its values.
    """
    frame, parameters = runs.frame, runs.schema.parameters
    if not runs.is_sweep or not (gappy := [name for name in parameters if frame[name].hasnans]):
        return {}
    named = [_parameters_of(spec) for sweep in _sweeps(runs) for spec in _specs(sweep)]
    # A trainable that fills in defaults records every parameter that applies.
    defaults = [name for name in parameters if name not in {"trainable"}.union(*named)]
    found = {}
    for name in gappy:
        unset = frame[name].isna().to_numpy()
        if name not in runs.set_later:
            if len({name in names for names in named}) < 2 or "trainable" not in frame:
                continue
            takes_it = frame["trainable"].isin(frame["trainable"][~unset].unique())
            unset = unset & (takes_it & frame[defaults].isna().all(axis=1)).to_numpy()
        for planned in _planned(runs):
            if frame[name][planned].notna().any():  # One spec gives it to only some runs.
                unset = unset & ~planned
        if unset.any():
            found[name] = frame.index[unset]
    return found


def _sweeps(runs: RunTable) -> list[Sweep]:
    return [Sweep(folder) for folder in runs.folders if is_sweep(folder)]


def _planned(runs: RunTable) -> list[np.ndarray]:
    """Return for each folder a mask of the runs that its latest spec asks for."""
    frame = runs.frame
    return [
        rows_with(frame, SOURCE_PATH, str(sweep))
        & frame["run_id"].isin(sweep.plan().to_pylist()).to_numpy()
        for sweep in (_sweeps(runs) if "run_id" in frame else ())
    ]


def _specs(sweep: Sweep) -> list[dict]:
    manifest = sweep.manifest()
    return [spec for spec in (*manifest["earlier_specs"], manifest["spec"]) if spec]


def _parameters_of(spec: dict) -> set[str]:
    space = (spec.get("search") or {}).get("space", ())
    names = {*spec["params"], *spec["grid"], *space}.union(*spec.get("include", ()))
    return set(map(column_of, names))
