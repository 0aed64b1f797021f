"""One run: its record, its log and files, and what has changed in its code since."""

import contextlib
import difflib
import itertools
import os
import re
import shlex
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import Any

import pyarrow as pa
from pyarrow.fs import FileSelector

from analysis.record import Sweep, code, stages
from analysis.record.folder import FILES, LOGS, PICTURES, UNFINISHED
from analysis.schema import Schema
from analysis.text import is_null, label, short_label
from sweeper.control import lock
from sweeper.planning.manifest import project_folder
from sweeper.project.masking import Mask
from sweeper.project.publishing import Publisher
from sweeper.project.staleness import Staleness
from sweeper.ui.commands import Json
from sweeper.ui.sources import Sources
from sweeper_common.errors import InputError

_LOG_BYTES, _MOST_FILES = 200_000, 300


def describe(sources: Sources, run_id: str, source: str) -> Json:
    """Return all that is known of a run. `source` is the end of its folder's name, if needed."""
    sweeps = sorted(sources.sweeps, key=lambda sweep: not str(sweep).endswith(f"/{source}"))
    for sweep in sweeps if re.fullmatch(r"\w+", run_id) else ():
        if found := _in_sweep(sweep, run_id):
            return found | {"sweep": sources.sweeps.index(sweep)}
    frame = sources.runs()
    rows = frame[frame["run_id"].map(label) == run_id] if "run_id" in frame else frame[:0]
    if rows.empty:
        raise InputError(f"there is no run {run_id}")
    row, schema = rows.iloc[-1], Schema.of(frame)
    return {
        "status": label(row.get("status", "completed")),
        "parameters": _texts({name: row[name] for name in [*schema.parameters, "seed"]}),
        "metrics": _texts({name: row[name] for name in schema.metrics}, short_label),
        "has_steps": True,
    }


def _in_sweep(sweep: Sweep, run_id: str) -> Json | None:
    record, begun = sweep.read_run(run_id), sweep.read_begun(run_id)
    driver = lock.read_driver(sweep)
    is_running = lock.is_alive(driver) and run_id in driver.get("running", ())
    if record:
        found = {
            "status": record.status,
            "parameters": _texts(record.params | {"seed": record.seed}),
            "metrics": {name: _metric(value) for name, value in record.metrics.items()},
            "error": record.cause,
            "has_steps": bool(record.history),
        }
        facts = (
            record.fixed_columns() | record.provenance | {"duration": f"{record.duration:.1f} s"}
        )
        hidden = ("run_id", "seed", "status", "error", "lost", "code_files")
        found["facts"] = _texts({name: v for name, v in facts.items() if name not in hidden})
        parents, code_files = record.parents, record.provenance.get("code_files")
    else:
        so_far: Json = {}
        with contextlib.suppress(InputError):  # A power cut can tear this file.
            so_far = sweep.read_json(f"{UNFINISHED}/{run_id}.json") or {}
        if not (begun or so_far or is_running):
            return None
        parameters = begun.params if begun else so_far.get("params", {})
        found = {
            "status": "running" if is_running else "stopped",
            "parameters": _texts(parameters | {"seed": so_far.get("seed")}),
            "metrics": {
                n: _metric(points[-1][1]) for n, points in so_far.get("curves", {}).items()
            },
            "has_steps": bool(so_far),
        }
        parents, code_files = (begun.parents, begun.code_files) if begun else ({}, None)
    manifest = sweep.manifest()
    pictures = [name for name in sweep.names(PICTURES) if name.startswith(f"{run_id}.")]
    files = (each for each in _files(sweep, f"{FILES}/{run_id}") if "/.sweeper/" not in each[0])
    return found | {
        "stage": stages.read(sweep).get(run_id) if stages.is_staged(manifest) else None,
        "parents": list(parents),
        "pictures": [f"{PICTURES}/{name}" for name in sorted(pictures)],
        "files": sorted(itertools.islice(files, _MOST_FILES)),
        "changes": list(_changes(sweep, manifest, code_files)),
        **_log(sweep, run_id),
    }


def _texts(values: dict[str, Any], text: Any = label) -> dict[str, str]:
    return {name: text(value) for name, value in values.items() if not is_null(value)}


def _metric(value: Any) -> str:
    return "nan" if value != value else short_label(value)


def open_file(sweep: Sweep, name: str) -> pa.NativeFile:
    """Open a run's log, picture or file. Raises `FileNotFoundError` for anything else."""
    parts = PurePosixPath(name).parts
    if not parts or parts[0] not in (FILES, LOGS, PICTURES) or ".." in parts or "\0" in name:
        raise FileNotFoundError(name)
    if not sweep.local:
        filesystem, root = sweep.located()
        return filesystem.open_input_file(f"{root}/{name}")
    path = Path(os.path.realpath(sweep.local / name))
    if not (path.is_relative_to(sweep.local.resolve()) and path.is_file()):
        raise FileNotFoundError(name)
    return pa.OSFile(os.fsencode(path))


def _files(sweep: Sweep, directory: str) -> Iterator[tuple[str, int]]:
    """Yield the name and size of each file. Links are left out: they lead to the project."""
    if not sweep.local:
        filesystem, root = sweep.located()
        listed = filesystem.get_file_info(FileSelector(f"{root}/{directory}", True, True))
        yield from ((e.path.removeprefix(f"{root}/"), e.size) for e in listed if e.is_file)
    elif (sweep.local / directory).resolve().is_relative_to(sweep.local.resolve()):
        for folder, _, names in os.walk(sweep.local / directory):
            for path in (Path(folder, name) for name in names):
                with contextlib.suppress(OSError):  # A running script may just have deleted it.
                    if path.is_file() and not path.is_symlink():
                        yield path.relative_to(sweep.local).as_posix(), path.stat().st_size


def _log(sweep: Sweep, run_id: str) -> Json:
    """Return the end of a run's log, and the command line that a script's log starts with."""
    try:
        with open_file(sweep, f"{LOGS}/{run_id}.log") as file:
            head = file.read(min(_LOG_BYTES, size := file.size())).decode(errors="replace")
            file.seek(start := max(0, size - _LOG_BYTES))
            tail = file.read(size - start).decode(errors="replace")
    except OSError:
        return {}
    found = {"log": tail, "log_is_cut": bool(start)}
    lines = head[2:].splitlines(keepends=True)[:100] if head.startswith("$ ") else []
    for text in itertools.accumulate(lines):
        with contextlib.suppress(ValueError):  # A quoted argument goes on in the next line.
            shlex.split(text)
            return found | {"command": text.strip()}
    return found


def _changes(sweep: Sweep, manifest: Json, code_files: str | None) -> Iterator[Json]:
    """Yield each changed file. It has a diff if a sweep folder may hold both of its versions."""
    project, files = project_folder(sweep, manifest).resolve(), code.parse(code_files)
    for name in Staleness(sweep, manifest, project).of_files({"": code_files}).get("", ()):
        path, diff = Path(os.path.realpath(project / name)), None
        if name in files and path.is_relative_to(project) and path.is_file():
            then = sweep.read(code.copy_of(name, files[name][0]))
            now = then and Publisher(project, Mask(folders=[project])).to_keep(path, path)
            if then and now is not None and code.digest(name, then) == files[name][0]:
                old, new = (text.decode(errors="replace").splitlines() for text in (then, now))
                diff = list(difflib.unified_diff(old, new, lineterm=""))[2:]
        yield {"name": name, "diff": diff}
