"""From log files to runs: which files belong together, and what they say of a run's end.

No log records how a run ended, so `tool_runs.with_short_runs_missing` deals with those that end
early.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from analysis.errors import warn
from analysis.readers.tool_runs import ToolRun, flatten, steps_of
from sweeper_common import curves
from sweeper_common.logs import Format, Log, huggingface, stable_baselines, tensorboard, wandb
from sweeper_common.logs.labels import SPLITS, by_label
from sweeper_common.logs.log import chained, history, last_values

Files = list[tuple[Path, Format]]
_SPLITS = set(SPLITS) - {"dev"}  # A folder of that name is seldom a split.
_PARTS = re.compile(
    rf"checkpoint[-_]\w+|logs?|tb|tb_logs|tensorboard|{tensorboard.HPARAMS_FOLDER.pattern}"
)


def by_run(files: Files) -> dict[Path, Files]:
    """Group files by their run's folder. Some loggers spread a run over subfolders."""
    trainers = {_run_folder(path) for path, kind in files if kind.tool == huggingface.TOOL}
    found: dict[Path, Files] = defaultdict(list)
    first_folders: dict[str, Path] = {}
    for path, kind in files:
        folder = _run_folder(path)
        if folder.parent.name == "runs" and folder.parents[1] in trainers:
            folder = folder.parents[1]  # Trainer's event files lie in runs/TIME_HOST.
        elif kind is wandb.RUN:  # A resumed run has a new folder, and its id in the file's name.
            folder = first_folders.setdefault(path.name, folder)
        elif kind is tensorboard.EVENTS and folder.parent in found:
            folder = folder.parent if _scalars_prefix(path, kind.read(path)) else folder
        found[folder].append((path, kind))
    return found


def logs_by_run(folder: Path, files: Files) -> list[list[Log]]:
    """Return the logs of each run in a folder, the most trusted first."""
    groups: dict[tuple[int, Format, str, Path | None], list[Log]] = defaultdict(list)
    is_trainers = any(kind.tool == huggingface.TOOL for _, kind in files)
    for path, kind in files:
        log = kind.read(path)
        if len({str(row["seed"]) for row in log.rows if row.get("seed") is not None}) > 1:
            warn(f"{path} is a table of several runs, and is skipped; name it as a source")
            continue
        log = by_label(log)
        log.unread = [f"{path}: {why}" for why in log.unread]
        log.lost = log.lost and f"{path}: {log.lost}"
        below = path.parent.relative_to(folder).parts if path.is_relative_to(folder) else ()
        prefix = "/".join(part for part in below if part.lower() in _SPLITS)
        if kind is stable_baselines.MONITOR:  # `eval.monitor.csv` is no environment of training.
            words = re.split(r"[\W_]", path.name.lower())
            prefix = prefix or next((word for word in words if word in _SPLITS), "")
        if kind is tensorboard.EVENTS and below:
            prefix = _scalars_prefix(path, log) or prefix
        if kind.name == "evaluations.npz" or (is_trainers and kind.tool):
            prefix = ""  # These name their metrics themselves.
        # Other logs outrank one of a checkpoint's moment, and Trainer's copy of its own.
        in_checkpoint = not kind.tool and any("checkpoint" in part for part in below)
        is_copy = is_trainers and kind is tensorboard.EVENTS
        rank = kind.rank + (1000 if in_checkpoint or is_copy else 0)
        groups[rank, kind, prefix, None if kind.runs else path].append(log)
    series = []
    for (_, kind, prefix, _), own in sorted(groups.items(), key=lambda group: group[0][0]):
        if kind.runs and kind is not wandb.RUN:
            separate = kind.runs(own)
        else:
            separate = [_without_redone(chained(own))]
        if kept := [log for log in separate if log != Log() or kind is tensorboard.EVENTS]:
            series.append([prefixed(log, prefix) for log in kept])
    # A log that each run writes anew is the latest one's.
    count = max(map(len, series), default=0)
    if is_trainers:  # Its folder holds one run, and the event files of all its earlier starts.
        count = min(count, 1)
    return [[each[at] for each in series if len(each) >= -at] for at in range(-count, 0)]


def prefixed(log: Log, prefix: str) -> Log:
    """Return a log whose metrics are called `prefix/loss`, unless the prefix is empty."""
    return log.renamed({name: f"{prefix}/{name}" for name in log.metrics}) if prefix else log


def logged_run(run_id: str, own: Sequence[Log]) -> ToolRun:
    """Return the run that wrote these logs, which come with the most trusted first."""
    whole = last_values(own)
    metrics = {n: v for n, v in whole.final.items() if n not in ("step", curves.SECONDS)}
    status = "completed" if any(map(_shows_the_end, own)) else None
    ends = [max(steps_of(log.rows)) for log in own if log.rows]
    state = {"steps": max(ends)} if ends else {}
    planned = max((log.planned or 0 for log in own), default=0)
    if ends and max(ends) < planned and not any(log.final for log in own):
        status, state["planned_steps"] = None, planned
    if whole.lost or not curves.metrics_of([metrics]):
        status = "missing"
    elif curves.has_diverged(metrics, first_values(row for log in own for row in log.rows)):
        status = "diverged"
    warn_of_damage(whole)
    run = ToolRun(run_id, flatten(whole.settings), metrics, status, lambda: history(own), state)
    return replace(run, started=whole.started)


def first_values(rows: Iterable[curves.Row]) -> curves.Row:
    """Return the first value under each name that is not blank."""
    return {n: v for row in reversed(list(rows)) for n, v in row.items() if v is not None}


def warn_of_damage(log: Log, start: str = "") -> None:
    """Name what could not be read of a log, and say what follows from that."""
    if log.lost:
        warn(f"{start}{log.lost}; the run counts as missing")
    elif log.unread:
        more = f", as are {len(log.unread) - 1} more" if log.unread[1:] else ""
        warn(f"{start}{log.unread[0]}; it is skipped{more}")


def _shows_the_end(log: Log) -> bool:
    """A final value, or a metric that comes only at the last step, shows that the run got there."""
    if log.final or not log.rows:
        return bool(log.final)
    counts = Counter(name for row in log.rows for name, value in row.items() if value is not None)
    end = curves.counters_of(log.rows[-1])
    last = curves.metrics_of(row for row in log.rows[-20:] if curves.counters_of(row) == end)
    most = max((counts[name] for name in counts if not curves.is_counter(name)), default=0)
    return most > 2 and any(counts[name] == 1 and log.rows[0].get(name) is None for name in last)


def _run_folder(file: Path) -> Path:
    """Return the run's folder, also for a file in its `validation` or `checkpoint-500`."""
    folder = file.parent
    while folder.name.lower() in _SPLITS or _PARTS.fullmatch(folder.name):
        folder = folder.parent
    return folder


def _scalars_prefix(path: Path, log: Log) -> str:
    """`add_scalars("loss", {"val": 1})` logs `loss` in a subfolder `loss_val`. Return `val`."""
    if len(tags := log.metrics) == 1:
        start = tags.pop().replace("/", "_") + "_"
        return path.parent.name.removeprefix(start) if path.parent.name.startswith(start) else ""
    return ""


def _without_redone(log: Log) -> Log:
    """A single value out of order leaves the curve, but may still be the metric's last."""
    if (rows := curves.without_redone(log.rows)) == log.rows:
        return log
    last, kept = (first_values(reversed(each)) for each in (log.rows, rows))
    strays = {n: last[n] for n in kept.keys() - curves.NO_RESULTS if last[n] is not kept[n]}
    return replace(log, rows=rows, final=strays | log.final)
