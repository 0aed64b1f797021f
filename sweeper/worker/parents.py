"""Give a run its parents: read their records, and copy their files to where it may change them."""

import contextlib
import json
import os
import shutil
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from analysis.record import RunRecord, Sweep
from analysis.record.folder import FILES, StorageError
from analysis.record.runs import keeps_finite_metrics
from sweeper.events import last_line
from sweeper.project import snapshot
from sweeper.runs import Job, Parent, Run
from sweeper.worker.records import new_record
from sweeper.worker.workspace import WORK
from trainables import parents

_LOADERS = {"model": "sweeper.artifacts:load_as_trained", "weights": "sweeper:load_weights"}
_Stamps = dict[str, tuple[int, ...]]


class Parents:
    """One worker's copies. A copy serves the next child too, if the last has left it unchanged.

    A parent's record is written after all its files, so a parent that has one is whole. Methods
    raise `StorageError`.
    """

    def __init__(self, job: Job) -> None:
        self._job = job
        self._home: Path | None = None
        self._records: dict[str, RunRecord] = {}  # Those of the latest run's parents.
        self._copies: dict[str, tuple[Path, _Stamps]] = {}

    def resolved(self, run: Run) -> tuple[Run, RunRecord | None]:
        """Return the run with its parents' versions, and its record if they block it."""
        known, self._records = self._records, {}
        for parent in run.parents:
            record = known.get(parent.reference) or self._folder(parent).read_run(parent.run_id)
            if record is None:
                problem = f"its parent {parent.run_id} has no record in {self._folder(parent)}"
                return run, new_record(self._job, run, "failed", problem)
            self._records[parent.reference] = record
        if not run.evaluation:
            versions = (p._replace(version=self._records[p.reference].version) for p in run.parents)
            run = run._replace(parents=tuple(versions))
        unsound = [p for p in run.parents if not _is_sound(self._records[p.reference])]
        if not unsound or run.evaluation:
            return run, None
        cause = self._records[unsound[0].reference]
        error = f"its parent {cause.run_id} of {unsound[0].stage} {cause.status}"
        why = cause.error if cause.status == "blocked" else f"{error}: {last_line(cause.cause)}"
        blocked = new_record(self._job, run, "blocked", why)
        blocked.lost = all(self._records[parent.reference].lost for parent in unsound)
        return run, blocked

    def variables(self, run: Run) -> dict[str, str]:
        """Copy a resolved run's parents, and return the variable through which it finds them."""
        if not run.parents:
            return {parents.VARIABLE: ""} if parents.VARIABLE in os.environ else {}
        try:
            self._home = self._home or Path(
                tempfile.mkdtemp(prefix=".parents-", dir=snapshot.scratch_folder(self._job.folder))
            )
            wanted = {parent.reference for parent in run.parents}
            for reference, (path, stamps) in list(self._copies.items()):
                if reference not in wanted or _stamps(path) != stamps:
                    shutil.rmtree(self._copies.pop(reference)[0], ignore_errors=True)
            file = self._home / "upstream.json"
            file.write_text(json.dumps([self._described(p, self._home) for p in run.parents]))
        except OSError as error:
            raise StorageError(f"cannot copy the files of a parent: {error}") from error
        return {parents.VARIABLE: str(file)}

    def close(self) -> None:
        """Delete the copies."""
        if self._home:
            shutil.rmtree(self._home, ignore_errors=True)
        self._home, self._copies = None, {}

    def _folder(self, parent: Parent) -> Sweep:
        return self._job.parent_folders[parent.reference.rpartition("/")[0]]

    def _described(self, parent: Parent, home: Path) -> dict[str, Any]:
        folder, record = self._folder(parent), self._records[parent.reference]
        if parent.reference not in self._copies:
            path = Path(tempfile.mkdtemp(prefix=f"{parent.stage}-{parent.run_id}-", dir=home))
            _copy(folder, parent.run_id, path)
            self._copies[parent.reference] = path, _stamps(path)
        return {
            "stage": parent.stage,
            "run_id": parent.run_id,
            "dir": str(self._copies[parent.reference][0]),
            "config": record.params,
            "seed": record.seed,
            "metrics": record.metrics,
            "sweep": str(folder),
            "loaders": _LOADERS,
        }


def _is_sound(parent: RunRecord) -> bool:
    return parent.status == "completed" or (
        parent.status == "diverged" and keeps_finite_metrics(parent.cause)
    )


def _copy(folder: Sweep, run_id: str, into: Path) -> None:
    """Copy a run's files. What it wrote to its working directory is linked at the top as well."""
    copy_files(folder, run_id, folder.walk(f"{FILES}/{run_id}"), into)
    for entry in (into / WORK).glob("*"):
        with contextlib.suppress(FileExistsError):
            (into / entry.name).symlink_to(entry.relative_to(into))


def copy_files(folder: Sweep, run_id: str, names: Iterable[str], into: Path) -> None:
    """Copy some of a run's files, by their names in the sweep folder. Raises `OSError`."""
    top = f"{FILES}/{run_id}"
    for name in (name for name in names if ".." not in Path(name).parts):
        target = into / Path(name).relative_to(top)
        target.parent.mkdir(parents=True, exist_ok=True)
        if folder.local and (source := folder.local / name).is_symlink():
            real, own = source.resolve(), (folder.local / top).resolve()
            inside = os.path.relpath(real, source.parent.resolve())
            target.symlink_to(inside if real.is_relative_to(own) else real)
        elif folder.local:
            shutil.copy2(source, target)
        else:
            with folder.reading(name) as stored:
                stored.download(str(target))


def _stamps(folder: Path) -> _Stamps:
    found = ((str(path), path.lstat()) for path in folder.rglob("*"))
    return {path: (status.st_ino, status.st_size, status.st_mtime_ns) for path, status in found}
