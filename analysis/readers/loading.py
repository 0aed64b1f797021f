"""Reading runs from any source: sweeps, other tools' stores and folders, tables and DataFrames."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TypeAlias, Unpack

import pandas as pd
import pyarrow.fs

from analysis import record
from analysis.errors import AnalysisError, NoStepsError, blaming
from analysis.options import ReadOptions
from analysis.readers import files, log_folders, merging, tool_runs, tools
from analysis.readers.cell_types import settle_numbers
from analysis.readers.note import report_roles
from analysis.readers.preparing import Reading, prepare, with_given_roles
from analysis.readers.tool_runs import Found, Place
from analysis.record import Sweep
from analysis.record.folder import Location, canonical, locate
from analysis.schema import Schema, declaration, declare, standard
from analysis.schema.reruns import without_reruns
from sweeper_common.options import keywords

Source: TypeAlias = Location | pd.DataFrame


@keywords
def load(source: Source, *more: Source, **options: Unpack[ReadOptions]) -> pd.DataFrame:
    """Return one row per run, from any number of paths, URIs and DataFrames.

    A run that several sources hold counts once, and `seed` is null where a run has none. Unless
    the sources are sweeps, a note on what each column was taken for is logged. `options` are the
    `ReadOptions`. Raises `AnalysisError` if a source cannot be read, or is ambiguous.
    """
    reading = Reading(options)
    return _runs(_read((source, *more), reading, curves=False), reading)


@keywords
def load_history(source: Source, *more: Source, **options: Unpack[ReadOptions]) -> pd.DataFrame:
    """Return one row per run and `step`, with the run's parameters, seed and status.

    Takes what `load` takes. Raises `AnalysisError` if a source holds no learning curves.
    """
    reading = Reading(options)
    parts = _read((source, *more), reading, curves=True)
    frames = [_history([part], reading) for part in parts if part.is_sweep]
    if tools := [part for part in parts if part.history and not part.is_sweep]:
        frames.append(_history(tools, reading))
    if tables := [part for part in parts if not part.history]:
        if any("step" not in part.runs for part in tables):
            raise NoStepsError(
                "a table of learning curves needs a 'step' column; for --take, --x names another"
            )
        frames.append(_runs(tables, reading, ["run_id", "step"]))
    return merging.merge(frames, ["run_id", "step"]) if frames[1:] else frames[0]


def _runs(
    parts: list[Found], reading: Reading, identity: Sequence[str] = ("run_id",)
) -> pd.DataFrame:
    """Join the sources, settle the roles of their columns, and leave one row for each run."""
    frames, options = [part.runs for part in parts], reading.options
    if len(parts) == 1 and parts[0].is_sweep:
        return frames[0]
    is_new = any(not {"roles", "guessed"} & set(declaration(each)) for each in frames)
    frame = merging.merge(frames, list(identity), _short_names([part.path for part in parts]))
    if parts[1:]:
        frame = standard.tidy(with_given_roles(frame, reading))
    if all(declaration(each).get("roles") for each in frames):
        choice = options.get("reruns")
        return without_reruns(frame, Schema.of(frame).roles, choice) if choice else frame
    about, distinct = declaration(frame), "format_version" in declaration(frame)
    if about.get("roles"):
        roles = {name: "bookkeeping" for name in frame if name != "seed"} | Schema.of(frame).roles
    else:
        frame, roles, distinct = standard.with_guessed_roles(frame)
    frame = settle_numbers(frame, roles)
    if unsure := about.get("unsure"):
        if not options.get("keep_short"):
            parameters = [name for name, role in roles.items() if role == "parameter"]
            frame = tool_runs.with_short_runs_missing(frame, parameters, unsure)
        declare(frame, unsure=[])
    if is_new and not options.get("quiet"):
        report_roles(frame, roles)
    if not distinct:
        frame = without_reruns(frame, roles, options.get("reruns"))
    if all(part.history for part in parts) and not about.get("roles"):
        Schema.of(frame)  # It refuses a role that is unclear.
        final = {name: "state" if role == "bookkeeping" else role for name, role in roles.items()}
        declare(frame, roles=final | {"run_id": "key", "seed": "key"})
    return frame


def _history(parts: list[Found], reading: Reading) -> pd.DataFrame:
    results = _runs(parts, reading)
    histories, seen = [], set[str]()
    for steps in (part.history() for part in parts if part.history):
        histories.append(steps[~steps["run_id"].isin(seen)] if seen else steps)  # Each counts once.
        seen.update(steps["run_id"].unique() if parts[1:] else ())
    history = pd.concat(histories)
    about, parameters = declaration(results), Schema.of(results).parameters
    carried = ("seed", "status", "phase", "code_hash", "code_files", "source_path", "stopping_rule")
    state = [name for name in carried if name in results]
    metrics = [name for name in history if name not in ("run_id", "step", *parameters, *state)]
    metrics = [name for name in metrics if name not in reading.columns(history, "ignore")]
    runs = results[["run_id", *parameters, *state]]
    joined = runs.merge(history[["run_id", "step", *metrics]], on="run_id")
    roles = {name: about["roles"].get(name, "state") for name in runs} | {"step": "key"}
    states = [name for name in metrics if about["roles"].get(name) == "state"]
    roles |= dict.fromkeys(metrics, "metric") | dict.fromkeys(states, "state")
    joined.attrs = {"sweeper": about | {"roles": roles}}
    return joined


def _short_names(paths: list[str]) -> list[str]:
    """Return as little of each path as tells it from the others, or [] if one is no path."""
    if not all(paths):
        return []
    stems = [Path(path).stem for path in paths]
    if len(set(stems)) == len(paths):
        return stems
    parts = [Path(path).parts for path in paths]
    shared = next((i for i, at in enumerate(zip(*parts, strict=False)) if len(set(at)) > 1), 0)
    return ["/".join(each[shared:]) for each in parts]


def _read(sources: Sequence[Source], reading: Reading, curves: bool) -> list[Found]:
    parts, logs, seen = [], [], set()
    for source in sources:
        if isinstance(source, pd.DataFrame):
            parts.append(Found(prepare(source, reading)))
            continue
        location = canonical(os.fspath(source).removeprefix("sqlite:///"))
        if location in seen:
            continue
        seen.add(location)
        filesystem, path = locate(location)
        info = filesystem.get_file_info(path)
        if not info.is_file and record.is_sweep(location):
            parts.append(_sweep(location, reading, curves))
        elif info.type == pyarrow.fs.FileType.NotFound:
            raise AnalysisError(f"there is no file or folder {source}")
        else:
            with blaming(source):
                found = _other(Place(filesystem, info.path, info.is_file), reading, curves)
            if found:
                parts.append(found._replace(path=location))
            else:
                logs.append(Path(path))
    if logs:  # These are read together, because their paths tell the runs apart.
        with blaming(None):
            found = tool_runs.collect(log_folders.read(logs), curves)
        parts.append(found._replace(runs=prepare(found.runs, reading), path=str(logs[0])))
    reading.check_names([merging.SOURCE] if parts[1:] else [])
    return parts


def _sweep(location: str, reading: Reading, curves: bool) -> Found:
    # History first: a run that finishes in between is then in the results too.
    history = Sweep(location).history_frame() if curves else pd.DataFrame()
    runs = Sweep(location).results_frame()
    if any(value for option, value in reading.options.items() if option != "quiet"):
        runs = prepare(runs, reading)
    return Found(runs, lambda: history, location, is_sweep=True)


def _other(place: Place, reading: Reading, curves: bool) -> Found | None:
    """Read a source that is no sweep folder. Return None if it is one for `log_folders`."""
    if store := tools.read(place):
        found = tool_runs.collect(store, curves)
        return found._replace(runs=prepare(found.runs, reading))
    if place.local and (not place.is_file or log_folders.is_log_file(place.local)):
        return None
    if not place.is_file:
        raise AnalysisError(
            "it is neither a sweep folder nor a Ray Tune experiment; copy other folders to this "
            "machine first"
        )
    return Found(prepare(files.read_file(place, reading.options), reading, from_file=True))
