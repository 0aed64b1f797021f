"""Folders in which each run has left its logs, in the formats of `sweeper_common.logs`.

This module finds the runs, and takes their settings from their paths and configuration files.
"""

import contextlib
import json
import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from analysis.errors import AnalysisError, warn
from analysis.readers import config_files, hydra_jobs, run_logs
from analysis.readers.run_logs import Files
from analysis.readers.tool_runs import Store, ToolRun
from analysis.schema.vocabulary import SEED_NAMES, Kind, kind_of_name, plain_name
from sweeper_common import curves, logs
from sweeper_common.logs import Format, stable_baselines, text

MOST_FOLDERS = 200_000
_SETTING = re.compile(r"([A-Za-z][\w.]*)=([^,/]*?)(?=[,/]|[_-][A-Za-z][\w.]*=|$)")
# The second form is CleanRL's, in which the time follows.
_SEED = re.compile(r"(?i)[_-]?(?<![a-z])seed[_=-]?(\d+)|__(\d+)(?=__\d{10})")
_COUNTER_OR_TIME = re.compile(
    r"(offline-)?run-\d{8}_\d{6}-\w+|[A-Z][a-z]{2}\d\d_\d\d-\d\d-\d\d"
    r"|(?i:(?<![a-z])(version|run|trial|rep|repeat)[_-]?\d+)"
    r"|\d{10}|\d{4}-?\d\d-?\d\d([T_/-]?\d\d[-:]?\d\d([-:]?\d\d)?)?"
)
_HOST = re.compile(r"tfevents\.\d+\.(.+)\.\d+\.\d+")
_CONFIG = re.compile(r"(config|args|params|settings|hparams)\.(json|yaml)")
_ANY_JSON = Format("JSON", "", text.read_json)


def is_log_file(path: Path) -> bool:
    """Tell whether a file that the user has named is one run's log, and not a table of runs."""
    if not (kind := logs.format_of(path)) or kind.tool == "MLflow":
        return False
    if kind.tool not in ("", stable_baselines.TOOL):
        return True
    log = kind.read(path)
    if not log.rows:
        return bool(log.final)
    first = log.rows[0]
    has_text = any(isinstance(value, str) for value in first.values())
    counted = "step" in first or curves.counter_of(log.rows, next(iter(first)))
    return bool(counted) and "seed" not in first and not has_text


def read(paths: Sequence[Path]) -> Store:
    """Return the runs in these folders and log files. Raises `AnalysisError` if one holds none."""
    root = Path(os.path.commonpath([path if path.is_dir() else path.parent for path in paths]))
    found: dict[Path, Files] = defaultdict(list)
    for path in paths:
        kind = None if path.is_dir() else logs.format_of(path)
        if not (own := run_logs.by_run([(path, kind)]) if kind else _search(path)):
            raise AnalysisError(
                f"{path} is neither a sweep folder nor a folder of another tool's runs or logs"
            )
        for folder, files in own.items():
            found[folder] = list(dict.fromkeys(found[folder] + files))
    tools = (kind.tool or kind.name for files in found.values() for _, kind in files)
    tool = "Hydra" if any(map(hydra_jobs.is_job, found)) else " and ".join(dict.fromkeys(tools))
    return Store(tool, root.name, _runs(found, root))


def settings_in_name(name: str) -> tuple[dict[str, Any], str]:
    """Return what a path or a name says, as `lr=0.1` and `seed_3` do, and what is left of it."""
    seed = min(_SEED.finditer(name), key=lambda found: found[0][0] == "_", default=None)
    # Beside the run's seed, `data_seed=3` is a setting like any other.
    own = seed and seed.span()
    rest = _SEED.sub(lambda m: m[0] if "=" in m[0] and m.span() != own else "", name)
    named = {key: _value(value) for key, value in _SETTING.findall(rest)}
    if seed:
        named["seed"] = int(seed[1] or seed[2])
    parts = _COUNTER_OR_TIME.sub("", _SETTING.sub("", rest)).split("/")
    stripped = (stable_baselines.without_attempt(part.strip("_-,. ")) for part in parts)
    return named, "/".join(filter(None, stripped))


def _value(written: str) -> Any:
    with contextlib.suppress(ValueError):
        # 1.10 stays as it is written.
        if json.dumps(value := json.loads(written)) == written or "e" in written:
            return value
    return written


def _search(top: Path) -> dict[Path, Files]:
    """Return the log files under a folder, by the folder of their run."""
    jobs: dict[Path, Files] = {}
    files, plain = Files(), []
    for count, (folder, subfolders, names) in enumerate(os.walk(top)):
        if count > MOST_FOLDERS:
            raise AnalysisError(f"{top} has over {MOST_FOLDERS:,} folders; name one with runs only")
        if ".hydra" in subfolders and hydra_jobs.is_job(folder):
            jobs[Path(folder)] = []
        if own := [name for name in names if name.endswith(".wandb")]:
            names, subfolders[:] = own, []  # W&B keeps copies of the script's other logs there.
        subfolders[:] = sorted((name for name in subfolders if name[0] != "."), key=_natural)
        for path in (Path(folder, name) for name in sorted(names, key=_natural)):
            if (kind := logs.format_of(path)) and kind.tool != "MLflow":
                files.append((path, kind))
            elif path.suffix == ".json":
                plain.append(path)
    # W&B's folders are apart from the other logs of the same runs, which would then count twice.
    files = [(path, kind) for path, kind in files if kind.tool != "W&B"] or files
    for path, kind in files if jobs else ():
        if job := next((parent for parent in path.parents if parent in jobs), None):
            jobs[job].append((path, kind))
    if jobs or files:
        return jobs or run_logs.by_run(files)
    # A file such as seed_3.json is a run, and so is a folder such as seed_3 with any JSON files.
    found: dict[Path, Files] = defaultdict(list)
    for path in filter(config_files.may_hold_results, plain):
        if _SEED.search(path.relative_to(top.parent).as_posix()):
            run = path.with_suffix("") if _SEED.search(path.stem) else path.parent
            found[run].append((path, _ANY_JSON))
    return found


def _natural(name: str) -> str:
    return re.sub(r"\d+", lambda number: number[0].zfill(20), name)


def _runs(found: dict[Path, Files], root: Path) -> Iterator[ToolRun]:
    above = {parent for folder in found for parent in folder.parents}
    for folder, files in found.items():
        if hydra_jobs.is_job(folder):
            yield hydra_jobs.read(folder, files)
            continue
        for number, own in enumerate(run_logs.logs_by_run(folder, files), 1):
            # A writer that logged nothing, or a summary of the runs below it, is no run.
            if folder in above and not any(log.rows for log in own):
                continue
            run_id = folder.as_posix() + (f" ({number})" if number > 1 else "")
            run = run_logs.logged_run(run_id, own)
            _set_aside_non_results(run, is_scripts_own=not any(kind.tool for _, kind in files))
            _add_settings(run, folder, root)
            yield run


def _set_aside_non_results(run: ToolRun, is_scripts_own: bool) -> None:
    """Leave the role of text open. A script's own JSON object may also repeat its settings."""
    may_be_setting = is_scripts_own and "steps" not in run.state
    for name, value in list(run.metrics.items()):
        if is_scripts_own and plain_name(name) in SEED_NAMES:
            run.settings[name] = run.metrics.pop(name)
        elif isinstance(value, str) or (may_be_setting and kind_of_name(name) is not Kind.MEASURE):
            run.others[name] = run.metrics.pop(name)


def _add_settings(run: ToolRun, folder: Path, root: Path) -> None:
    """Add the settings in the run's files and in its path. What is left of that is `folder`."""
    names = sorted(os.listdir(folder)) if folder.is_dir() else []
    for name in filter(_CONFIG.fullmatch, names):
        try:
            values = config_files.read_settings(folder / name)
            (run.settings if name == "hparams.yaml" else run.details).update(values)
        except AnalysisError as error:
            run.status = "missing"
            warn(f"{error}; the run counts as missing")
    path = folder.relative_to(root).as_posix() if folder.is_relative_to(root) else ""
    for host in filter(None, map(_HOST.search, names)):  # PyTorch names a run after time and host.
        path = re.sub(rf"(?<=\d\d-\d\d)_{re.escape(host[1])}", "", path)
    named, rest = settings_in_name(path)
    if any(plain_name(k) in SEED_NAMES and v is not None for k, v in run.settings.items()):
        named.pop("seed", None)
    given = {k: v for k, v in run.settings.items() if v is not None or k not in named}
    run.settings = named | given
    run.others = {k: v for k, v in run.others.items() if k not in run.settings | run.details}
    above, _, last = rest.rpartition("/")
    if last.isdecimal():
        run.details["subfolder"], rest = int(last), above
    if rest:
        run.details["folder"] = rest
