"""The runs that another tool has stored, in the one form that all their readers return."""

import functools
import io
import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.fs

from analysis.errors import AnalysisError, listing, warn
from analysis.readers.cell_types import typed
from analysis.record import RESERVED_NAMES, columns
from analysis.record.folder import download
from analysis.schema import declare, group_codes
from analysis.text import plural
from sweeper_common import csv_table, curves
from sweeper_common.curves import SECONDS, WALL_TIME, Row
from sweeper_common.logs import mlflow

SQLITE = b"SQLite format 3\0"
MOST_VALUES, MOST_DEPTH = 100_000, 32


@dataclass
class Place:
    """A file or folder that the user has named, on this machine or in an object store."""

    filesystem: pyarrow.fs.FileSystem
    path: str
    is_file: bool

    @property
    def local(self) -> Path | None:
        """Its path, if it is on this machine."""
        return Path(self.path) if isinstance(self.filesystem, pyarrow.fs.LocalFileSystem) else None

    @functools.cached_property
    def start(self) -> bytes:
        """The first kilobytes of a local file, and nothing for anything else."""
        if not (self.local and self.is_file):
            return b""
        with self.local.open("rb") as file:
            return file.read(4096)

    def read_bytes(self) -> bytes:
        """Return a file's content. Raises `OSError`."""
        if self.local:
            return self.local.read_bytes()
        download(self.filesystem, self.path, buffer := io.BytesIO())
        return buffer.getvalue()

    def tables(self) -> set[str]:
        """Return the tables of an SQLite database, or none for anything else."""
        if not self.start.startswith(SQLITE):
            return set()
        with mlflow.connect(Path(self.path)) as database:
            return {name for (name,) in database.execute("SELECT name FROM sqlite_master")}


@dataclass
class ToolRun:
    """One run. A status of None means that the tool does not record how a run ended."""

    run_id: str
    settings: dict[str, Any]  # its parameters and seed; a name or an output folder is left aside
    metrics: dict[str, Any]
    status: str | None = "completed"
    history: Callable[[], list[Row]] = list  # as in `sweeper_common.curves`; called only if needed
    state: dict[str, Any] = field(default_factory=dict)  # such as `error`, `steps` and `duration`
    parameters: dict[str, Any] = field(default_factory=dict)  # settings that always count
    details: dict[str, Any] = field(default_factory=dict)  # settings that others may imply
    others: dict[str, Any] = field(default_factory=dict)  # values whose role is not known
    started: float | None = None  # in seconds since 1970


class Store(NamedTuple):
    """What a reader returns. `runs` may be a generator, so that few are in memory at a time."""

    tool: str
    name: str
    runs: Iterable[ToolRun]
    directions: Mapping[str, str] = {}  # "min" or "max", for the metrics where the tool knows
    settings_are_text: bool = False


class Found(NamedTuple):
    """A row for each run, and a function that returns a row for each `run_id` and `step`."""

    runs: pd.DataFrame
    history: Callable[[], pd.DataFrame] | None = None
    path: str = ""
    is_sweep: bool = False


def collect(store: Store, with_history: bool) -> Found:
    """Return a store's runs as tables. Raises `AnalysisError` if there are none."""
    runs, steps = [], []
    for run in store.runs:
        if with_history and (history := run.history()):
            steps.append(_steps(run, history))
        run.history = list  # Let go of its logs.
        runs.append(run)
    if not runs:
        raise AnalysisError(f"it holds no {store.tool} runs")
    settings = {key for run in runs for key in run.settings | run.parameters | run.details}
    reserved = RESERVED_NAMES - {"trainable", "seed"}

    def prefixed(values: Mapping[str, Any], prefix: str, taken: Iterable[str]) -> dict[str, Any]:
        return {f"{prefix}/{k}" if k in taken else k: v for k, v in values.items()}

    def history_frame() -> pd.DataFrame:
        if not steps:
            raise AnalysisError(f"these {store.tool} runs have no learning curves")
        table = columns.stack(steps)
        names = dict.fromkeys(columns.joined_names(table.schema.names))
        taken = (settings | RESERVED_NAMES) - {"run_id", "step"}
        return columns.to_frame(table.rename_columns(list(prefixed(names, "metric", taken))))

    rows, known, taken = [], dict[str, str](), settings | RESERVED_NAMES
    for run in runs:
        parts = {
            "detail": prefixed(run.details, "config", reserved),
            "setting": prefixed(run.settings, "config", reserved),
            "parameter": run.parameters,
            "metric": prefixed(run.metrics, "metric", taken),
        }
        row = {"run_id": run.run_id, "status": run.status or "completed"} | run.state
        for role, values in parts.items():
            row |= values
            known |= {k: role for k in values if role != "detail" or k not in known}
        known |= dict.fromkeys(run.state, "bookkeeping")
        rows.append(row | prefixed(run.others, "other", taken - {"seed"}))
    counters = [name for name in known if known[name] == "metric" and curves.is_counter(name)]
    known |= dict.fromkeys(counters, "bookkeeping")
    frame = from_records(rows)
    for name in (name for name in known if store.settings_are_text and known[name] == "setting"):
        frame[name] = typed(frame[name].astype(csv_table.TEXT).replace("", pd.NA))
    unsure = [run.run_id for run in runs if run.status is None]
    about = {"name": store.name, "tool": store.tool, "known": known, "unsure": unsure}
    about |= {"directions": dict(store.directions)} if store.directions else {}
    return Found(declare(frame, **about), history_frame)


def steps_of(history: Sequence[Row]) -> list[Any]:
    """Return the step of each row: by the finest counter of whole numbers, or else from 1 on."""
    names = set[str]().union(*history)
    for name in (name for name in reversed(curves.COUNTERS) if name in names):
        steps = [row.get(name) for row in history]
        known = [step for step in steps if step is not None and step == step]
        if known and all(type(step) in (int, float) and step % 1 == 0 for step in known):
            # A row without the counter stays at the step before it.
            whole = (None if step is None or step != step else int(step) for step in steps)
            filled = itertools.accumulate(whole, lambda a, b: a if b is None else b, initial=0)
            return list(filled)[1:]
    return list(range(1, len(history) + 1))


def _steps(run: ToolRun, history: list[Row]) -> pa.Table:
    table = columns.from_metrics(history)
    if (clock := table.pop(WALL_TIME, None)) is not None and SECONDS not in table:
        table[SECONDS] = pc.subtract(clock, run.started or pc.min(clock))
    keys = {"run_id": pa.repeat(run.run_id, len(history)), "step": pa.array(steps_of(history))}
    return pa.table(keys | {name: table[name] for name in table if name not in keys})


def with_short_runs_missing(
    frame: pd.DataFrame, parameters: list[str], unsure: list[str]
) -> pd.DataFrame:
    """Return the runs with those `unsure` ones as missing that fell short of their fellows.

    A run is short if another of its configuration logged more steps. That shows that it did not
    finish if runs have a fixed length, or if the finished ones end with a result of their own.
    Otherwise it may have stopped early on purpose, and there is only a warning. A log may also
    say itself that it fell short of its `planned_steps`.
    """
    if not unsure or "steps" not in frame:
        return frame
    steps = frame["steps"].astype(float).where(frame["status"] == "completed")
    longest = steps.groupby(group_codes(frame, parameters)).transform("max")
    is_unsure = frame["run_id"].isin(unsure)
    short = is_unsure & (steps < 0.99 * longest)  # Episodes end a little before a budget does.
    fixed_length = longest.map(steps.value_counts()) > 1
    unfinished = short & (fixed_length | (~is_unsure & steps.notna()).any())
    midway = steps < 0.99 * frame.get("planned_steps", steps).astype(float)
    planned, fellows = "the run's planned steps", "others of the same configuration"
    for rows, before, outcome in (
        (midway, planned, "missing; to take the values so far, add --keep-short"),
        (unfinished & ~midway, fellows, "missing; if that was early stopping, add --keep-short"),
        (short & ~unfinished & ~midway, fellows, "finished; if not, filter on steps with --where"),
    ):
        if rows.any():
            logs, names = plural(rows.sum(), "log"), listing(frame["run_id"][rows], 2)
            warn(f"{logs} ended before {before} ({names}) and counted as {outcome}")
    return frame.assign(status=frame["status"].mask(unfinished | midway, "missing"))


def from_records(rows: Sequence[Mapping[str, Any]]) -> pd.DataFrame:
    """Return a column for each name that any row has. Values such as 1 and "1" stay apart."""
    table = {}
    for name in dict.fromkeys(name for row in rows for name in row):
        values = [row.get(name) for row in rows]
        numeric = all(type(value) in (int, float) or value is None for value in values)
        as_column = columns.column if numeric else columns.parameter_column
        table[columns.printable(name)] = as_column(values)
    return columns.to_frame(pa.table(table))


def flatten(mapping: Mapping[Any, Any], separator: str = ".") -> dict[str, Any]:
    """Return nested mappings as one, with names such as `model.depth`.

    Raises `AnalysisError` past `MOST_VALUES` values or `MOST_DEPTH` levels.
    """
    visits = itertools.count(1)

    def plain(value: Any, depth: int) -> Any:
        if next(visits) > MOST_VALUES or depth > MOST_DEPTH:
            raise AnalysisError(f"a run has over {MOST_VALUES:,} values or {MOST_DEPTH} levels")
        if isinstance(value, Mapping):
            return {str(key): plain(item, depth + 1) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [plain(item, depth + 1) for item in value]
        return value if value is None or type(value) in (bool, int, float, str) else str(value)

    def leaves(values: dict[str, Any], prefix: str) -> dict[str, Any]:
        flat: dict[str, Any] = {}
        for key, value in values.items():
            nested = isinstance(value, dict)
            flat |= leaves(value, prefix + key + separator) if nested else {prefix + key: value}
        return flat

    return leaves(plain(mapping, 0), "")
