"""Load what finished runs keep.

Each function takes a row of the results, or a sweep folder and the start of a run's id.
"""

import contextlib
import hashlib
import inspect
import os
import sys
import warnings
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeAlias

import pandas as pd
import pyarrow as pa

from analysis import record
from analysis.record import Sweep, code
from analysis.record.code import Files
from analysis.record.folder import Location, state_file, weights_file
from analysis.record.runs import SOURCE_PATH, full_id
from sweeper.planning.manifest import project_folder, recorded_folders
from sweeper.project import names
from sweeper.project.code import digest_of
from sweeper.project.imports import file_of_module
from sweeper.project.loading import Project
from sweeper.project.staleness import Staleness
from sweeper_common.cache import cache_dir
from sweeper_common.errors import InputError
from sweeper_common.files import replacing
from trainables import archive
from trainables.protocol import config_for

Row: TypeAlias = pd.Series | pd.DataFrame | Mapping[str, Any]  # A DataFrame must have one row.
_projects: dict[Path, Project] = {}  # Models from one version of the code share their classes.


def load_weights(out: Location | Row, run_id: str | Row | None = None) -> Any:
    """Return what the trainable's `weights()` gave at the end of a run, on the CPU.

    Raises `InputError` if there is no such run, or it has kept none.
    """
    why = "its trainable has no weights() method, or the spec has `keep: nothing`"
    return _load(*_named(out, run_id), weights_file, why)


def load_state(out: Location | Row, run_id: str | Row | None = None) -> Any:
    """Return the last `state_dict()` of a run in a sweep with `keep: checkpoint`.

    Raises `InputError` if there is no such run, or it has kept none.
    """
    return _load(*_named(out, run_id), state_file, "that takes `keep: checkpoint`")


def load_model(
    out: Location | Row, run_id: str | Row | None = None, *, trainable: Any = None
) -> Any:
    """Return a finished run's model, built by its trainable's `from_weights(config, weights)`.

    This imports the code that the run names, unless you pass the class as `trainable`, and warns
    if that code has changed since. Where the project is not to be found, it imports the copy that
    the sweep folder has kept. Raises `InputError` as `load_weights` does.
    """
    return _model(*_named(out, run_id), trainable, as_trained=False)


def load_as_trained(out: Location, run_id: str) -> Any:
    """As `load_model`, but with the code that the run had, if that has changed since."""
    return _model(Sweep(out), run_id, None, as_trained=True)


def _model(folder: Sweep, run_id: str, trainable: Any, as_trained: bool) -> Any:
    weights = load_weights(folder.location, run_id)
    run, manifest = _find(folder, run_id)[0], folder.manifest()
    home, files = project_folder(folder, manifest), code.parse(run.provenance.get("code_files"))
    lacking, edited = _lacking_or_edited(files, home)
    # A file of the same name in the current folder may well be another project's.
    is_unsure = as_trained or home not in recorded_folders(folder, manifest)
    kept = _restore_code(folder, files) if lacking or (edited and is_unsure) else None
    project = Project(kept or home) if as_trained else _project_at(kept or home)
    row = pa.Table.from_pylist([run.fixed_columns()])
    if changed := Staleness(folder, manifest, project.folder).of(row).get(run.run_id):
        since = f"{', '.join(changed)} changed since {run.run_id} ran"
        warnings.warn(f"{since}; the code of that time is under {folder}/code", stacklevel=3)
    with project:
        if kept and as_trained:  # The child may have imported today's versions of these.
            project.hide(_loaded_modules(files))
        target = trainable or project.load(run.trainable)
        if not hasattr(target, "from_weights"):
            raise InputError(f"{run.trainable} has no from_weights: use sweeper.load_weights")
        wants_metrics = "metrics" in inspect.signature(target.from_weights).parameters
        more = {"metrics": run.metrics} if wants_metrics else {}
        with project.as_working_directory(), contextlib.chdir(project.folder if lacking else home):
            return target.from_weights(config_for(target, run.params), weights, **more)


def _named(out: Location | Row, run: str | Row | None) -> tuple[Sweep, str]:
    """Return the folder and the id that the arguments name."""
    if not isinstance(out, str | os.PathLike):
        out, run = _value(out, SOURCE_PATH), run or out
    if run is None:
        raise InputError("name the run: give a row of the results, or a folder and a run's id")
    return Sweep(out), run if isinstance(run, str) else _value(run, "run_id")


def _value(row: Row, column: str) -> str:
    if isinstance(row, pd.DataFrame):
        if len(row) != 1:
            raise InputError(f"this table has {len(row)} rows: choose one, as with .iloc[0]")
        row = row.iloc[0]
    # `itertuples` gives named tuples.
    value = getattr(row, column, None) if isinstance(row, tuple) else row.get(column)
    if not isinstance(value, str):
        raise InputError(f"this row has no {column}: give the sweep's folder and the run's id")
    return value


def _project_at(folder: Path) -> Project:
    if folder not in _projects or _projects[folder].is_edited():
        _projects[folder] = Project(folder, lasting=True)
    return _projects[folder]


def _find(folder: Sweep, prefix: str) -> tuple[record.RunRecord, str]:
    """Return a run, and the prefix of its paths while a correction is moving it."""
    folder.manifest()
    ledger, absent = folder.ledger(), f"{folder} has no finished run"
    run_id = full_id(prefix, [*folder.run_ids(), *ledger.pending], absent)
    root = ledger.root_of(run_id)
    run = None if root is None else folder.read_run(run_id, root)
    if run is None or run.status in ("failed", "blocked"):
        raise InputError(f"{absent} {run_id!r}")
    return run, root or ""


def _load(folder: Sweep, prefix: str, file_of: Callable[[str], str], why_absent: str) -> Any:
    run, root = _find(folder, prefix)
    data = folder.read(root + (name := file_of(run.run_id)))
    if data is None:
        raise InputError(f"{folder} has no {name}: {why_absent}")
    return archive.loads(data)


def _lacking_or_edited(files: Files, project: Path) -> tuple[bool, bool]:
    """Tell whether a project lacks one of a run's Python files, and whether one is edited."""
    paths = {project / name: digests[-1] for name, digests in files.items() if name.endswith(".py")}
    found = [path for path in paths if path.is_file()]
    return len(found) < len(paths), any(digest_of(path) != paths[path] for path in found)


def _loaded_modules(files: Files) -> list[str]:
    """Return the user's loaded modules whose files are named as one of a run's."""
    ends = tuple(f"/{Path(name).name}" for name in files if name.endswith(".py"))
    loaded = ((name, file_of_module(module) or "") for name, module in list(sys.modules.items()))
    return [
        n for n, f in loaded if n != "__main__" and f.endswith(ends) and names.is_users_source(f)
    ]


def _restore_code(folder: Sweep, files: Files) -> Path | None:
    """Rebuild a run's project in the cache, from the copies that its sweep folder has kept.

    Returns the folder that stands for the spec's, or None if a module was not kept.
    Raises `OSError`.
    """
    versions = {os.path.normpath(n): d[-1] for n, d in files.items() if n[0] not in "</"}
    depth = max((Path(name).parts.count("..") for name in versions), default=0)
    version = hashlib.sha256(os.fsencode(code.as_text(files))).hexdigest()[:16]
    project = cache_dir().joinpath(".code", version, *["project"] * depth)
    for name, digest in versions.items():
        if not (path := Path(os.path.normpath(project / name))).is_file():
            content = folder.read(code.copy_of(name, digest))
            if content is not None and code.digest(name, content) == digest:
                with replacing(path, durable=False) as partial:
                    partial.write_bytes(content)
            elif name.endswith(".py"):
                return None
    return project if project.is_dir() else None
