"""A Ray Tune experiment, read from its trials' JSON files. No pickle is ever opened."""

import contextlib
import math
import posixpath
import re
from typing import Any

import pyarrow.fs

from analysis.errors import warn
from analysis.readers.tool_runs import Place, Store, ToolRun, flatten
from sweeper_common import curves
from sweeper_common.curves import SECONDS, Row
from sweeper_common.logs.text import json_value

_BOOKKEEPING = re.compile(
    r"checkpoint_dir_name|config|date|done|episodes_total|experiment_(id|tag)|hostname|node_ip|pid"
    r"|(iterations|time|timesteps)_since_restore|should_checkpoint|time_(this_iter|total)_s"
    r"|timestamp|training_iteration|trial_id"
)


def _trial_folders(filesystem: pyarrow.fs.FileSystem, path: str) -> list[str]:
    """Return the folders of the trials, of which there are none if this is no experiment."""
    entries = filesystem.get_file_info(pyarrow.fs.FileSelector(path))
    folders = sorted(entry.path for entry in entries if not entry.is_file)

    def having(name: str, folders: list[str]) -> list[str]:
        files = filesystem.get_file_info([f"{folder}/{name}" for folder in folders])
        return [folder for folder, file in zip(folders, files, strict=True) if file.is_file]

    trials = having("params.json", folders)
    return trials if having("result.json", trials) or having("params.pkl", trials) else []


def read(place: Place) -> Store | None:
    """Return the trials, with the last value of each metric."""
    if place.is_file or not (folders := _trial_folders(place.filesystem, place.path)):
        return None
    runs = [_trial(place.filesystem, folder) for folder in folders]
    lengths = {run.state["steps"] for run in runs if run.status == "completed"}
    if len(lengths) > 1:
        warn(
            f"the trials ran for {min(lengths)} to {max(lengths)} steps, and Tune's files do not "
            "say whether one finished or was stopped; filter on steps to leave out stopped ones"
        )
    return Store("Ray Tune", posixpath.basename(posixpath.dirname(folders[0])), runs)


def _trial(filesystem: pyarrow.fs.FileSystem, folder: str) -> ToolRun:
    def text_of(name: str) -> str:
        with contextlib.suppress(FileNotFoundError):
            return Place(filesystem, f"{folder}/{name}", True).read_bytes().decode(errors="replace")
        return ""

    name, error = posixpath.basename(folder), text_of("error.txt") or None
    lines = [line for line in text_of("result.json").splitlines() if line.strip()]
    reports = [report for line in lines if isinstance(report := json_value(line), dict)]
    if len(reports) < len(lines):
        warn(f"result.json of trial {name} has a damaged line, which is skipped")
    if not isinstance(config := json_value(text_of("params.json")), dict):
        warn(f"params.json of trial {name} is damaged; the run counts as missing")
        return ToolRun(name, {}, {}, "missing")
    config = flatten(config, "/")
    rows, last = _history(reports, config), reports[-1] if reports else {}
    metrics = {k: v for k, v in curves.last_values(rows).items() if k not in ("step", SECONDS)}
    if error and not last.get("done"):  # error.txt stays after a retry that succeeds.
        status = "failed"
    elif not reports:
        status = "missing"
    else:
        status = "diverged" if curves.has_diverged(metrics, rows[0]) else "completed"
    state = {"error": error, "steps": len(rows), "duration": last.get("time_total_s")}
    return ToolRun(name, config, metrics, status, rows.copy, state)


def _history(reports: list[dict[str, Any]], config: dict[str, Any]) -> list[Row]:
    """A step that was logged again after a restore counts once, with its later values."""
    steps = {}
    for position, report in enumerate(reports, 1):
        own = flatten({k: v for k, v in report.items() if not _BOOKKEEPING.fullmatch(k)}, "/")
        step = report.get("training_iteration", position)
        steps[step] = {"step": step, SECONDS: report.get("time_total_s")} | {
            # Tune writes NaN as "null".
            "metric/step" if name == "step" else name: math.nan if value == "null" else value
            for name, value in own.items()
            if name not in config
        }
    return [steps[step] for step in sorted(steps)]
