"""MLflow's stores: `mlruns`, the folder of one experiment in it, or `mlflow.db`.

They are read directly, because MLflow's own library writes to what it opens, and refuses a whole
store for one damaged file.
"""

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from analysis.errors import AnalysisError, warn
from analysis.readers.config_files import read_yaml
from analysis.readers.run_logs import first_values, warn_of_damage
from analysis.readers.tool_runs import Place, Store, ToolRun
from sweeper_common import curves
from sweeper_common.curves import Row
from sweeper_common.logs import mlflow, text

_STATUS = {"FINISHED": "completed", "FAILED": "failed", "KILLED": "failed"}
_STATUS_NAMES = {3: "FINISHED", 4: "FAILED", 5: "KILLED"}  # as a file store numbers them
_RUNS = """
    SELECT run_uuid, runs.name, experiments.name, status, start_time, end_time
    FROM runs JOIN experiments USING (experiment_id)
    WHERE runs.lifecycle_stage = 'active' AND experiments.lifecycle_stage = 'active'
"""


@dataclass
class _Run:
    """What both stores hold of a run. `rows` reads its metrics, and `last` has the latest."""

    run_id: str
    name: str | None
    experiment: str
    status: str | None
    start: int | None
    end: int | None
    rows: Callable[[], list[Row]] = list
    params: dict[str, str] = field(default_factory=dict)
    tags: dict[str, str] = field(default_factory=dict)
    last: Row = field(default_factory=dict)

    def history(self) -> list[Row]:
        return curves.joined([curves.without_redone(self.rows())])


def read(place: Place) -> Store | None:
    """Return the runs that are not deleted. Raises `InputError` for a damaged database."""
    if not (path := place.local):
        return None
    if {"experiments", "runs", "latest_metrics"} <= place.tables():
        runs = _in_database(path)
    elif place.is_file or not (experiments := _experiments(path)):
        return None
    else:
        runs = [run for folder, name in experiments.items() for run in _in_folder(folder, name)]
    return Store("MLflow", path.stem, _tool_runs(runs), settings_are_text=True)


def _tool_runs(runs: list[_Run]) -> Iterator[ToolRun]:
    by_id = {run.run_id: run for run in runs}
    if nesting := {run.tags.get("mlflow.parentRunId") for run in runs} & by_id.keys():
        warn(f"{len(nesting)} of the runs only hold nested runs, which are read in their place")
    for run in sorted(runs, key=lambda run: (run.start or 0, run.run_id)):
        if run.run_id in nesting:
            continue
        parent = by_id.get(run.tags.get("mlflow.parentRunId", ""), run)
        status = _STATUS.get(run.status or "", "missing")
        may_be_broken = status == "completed" and curves.has_diverged(run.last, {})
        if may_be_broken and curves.has_diverged(run.last, first_values(run.rows())):
            status = "diverged"
        tags = {f"tags.{k}": v for k, v in run.tags.items() if not k.startswith("mlflow.")}
        yield ToolRun(
            run.run_id,
            dict(sorted((parent.params | run.params).items())),
            dict(sorted(run.last.items())),
            status,
            run.history,
            {"duration": (run.end - run.start) / 1000 if run.start and run.end else None},
            details={"experiment": run.experiment},
            others={"run_name": run.name or run.tags.get("mlflow.runName")} | tags,
            started=run.start / 1000 if run.start else None,
        )


def _in_database(path: Path) -> list[_Run]:
    def rows(run_id: str) -> list[Row]:
        with mlflow.connect(path) as database:
            return mlflow.history(database, run_id)

    with mlflow.connect(path) as database:
        runs = {fields[0]: _Run(*fields) for fields in database.execute(_RUNS)}
        for table in ("params", "tags"):
            for run_id, key, value in database.execute(f"SELECT run_uuid, key, value FROM {table}"):
                if run_id in runs:
                    getattr(runs[run_id], table)[key] = value
        query = "SELECT run_uuid, key, value, is_nan FROM latest_metrics"
        for run_id, key, value, is_nan in database.execute(query):
            if run_id in runs:
                runs[run_id].last[key] = mlflow.stored_value(value, is_nan)
    for run in runs.values():
        run.rows = functools.partial(rows, run.run_id)
    return list(runs.values())


def _experiments(path: Path) -> dict[Path, str]:
    """Return the name of each experiment, by its folder."""
    files = list(path.glob("meta.yaml")) or sorted(path.glob("*/meta.yaml"))
    if not any(b"lifecycle_stage" in file.read_bytes() for file in files[:3]):
        return {}
    found = {file.parent: _active(file) for file in files if file.parent.name != ".trash"}
    return {folder: str(meta.get("name")) for folder, meta in found.items() if meta is not None}


def _active(file: Path) -> dict[str, Any] | None:
    """Return what a `meta.yaml` says, or None for something deleted. A damaged one says nothing."""
    try:
        meta = read_yaml(file)
    except AnalysisError as error:
        warn(f"{error}; its run counts as missing")
        return {}
    return None if meta.get("lifecycle_stage") == "deleted" else meta


def _in_folder(experiment: Path, name: str) -> Iterator[_Run]:
    for file in sorted(experiment.glob("*/meta.yaml")):
        folder = file.parent
        if (meta := _active(file)) is None:
            continue
        status = _STATUS_NAMES.get(meta.get("status", 0))
        times = meta.get("start_time"), meta.get("end_time")
        run = _Run(folder.name, meta.get("run_name"), name, status, *times)
        run.params, run.tags = (
            {key: text.text_of(path) for key, path in _files(folder / kind).items()}
            for kind in ("params", "tags")
        )
        for key, path in _files(folder / "metrics").items():
            log = mlflow.read_metric(path, key)
            if log.lost:
                run.status = None
            warn_of_damage(log, f"{path}: ")
            if log.rows:  # As in MLflow, the highest step counts.
                run.last[key] = max(reversed(log.rows), key=lambda row: row["step"])[key]
        run.rows = functools.partial(_rows_in, folder)
        yield run


def _rows_in(folder: Path) -> list[Row]:
    files = _files(folder / "metrics").items()
    rows = [row for key, path in files for row in mlflow.read_metric(path, key).rows]
    return sorted(rows, key=lambda row: row[curves.WALL_TIME])


def _files(folder: Path) -> dict[str, Path]:
    """A name with a slash is a file in a subfolder."""
    paths = (path for path in folder.rglob("[!.]*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path for path in paths}
