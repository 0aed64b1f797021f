"""Give each of a worker's runs a place to work in, and find out afterwards what it did there."""

import contextlib
import filecmp
import json
import os
import re
import shlex
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from analysis.record import Sweep
from analysis.record.folder import FILES, StorageError
from sweeper.project import snapshot
from sweeper.project.snapshot import Snapshot
from sweeper.project.watching import sitecustomize
from sweeper.project.watching.sitecustomize import Watch
from sweeper.runs import Job, Run
from sweeper.worker.workspace import WORK, Changes, Workspace, read_log
from sweeper_common.cache import cache_dir

_SIZE_OF_A_DOWNLOAD = 2**20
_CHECKPOINTS = (".ckpt", ".pt", ".pth", ".tar", ".pkl", ".npz", ".safetensors")
_LOG = "opened.jsonl"  # It is there only while a run is, and its first line names the run.
# A shell script may set PYTHONPATH anew. This stands before its `python`, and adds ours again.
_SHIM = """#!/bin/sh
PATH=${{PATH%%"${{0%/*}}":*}}${{PATH#*"${{0%/*}}":}}
PYTHONPATH={folder}${{PYTHONPATH:+:$PYTHONPATH}} exec "${{0##*/}}" "$@"
"""
# Left to itself, `find` would see none of the files that a workspace links to.
_FIND = """#!/bin/sh
case " $* " in *" -delete "* | *" -exec"* | *" -type l "*) ;; *) set -- -L "$@" ;; esac
PATH=${PATH%%"${0%/*}":*}${PATH#*"${0%/*}":} exec find "$@"
"""


class Place(NamedTuple):
    """Where a run works. `has_files` says that it holds earlier attempts' files, or old code."""

    cwd: Path
    watch: tuple[str, ...]  # The arguments of its `Watch`.
    has_files: bool = False

    @property
    def home(self) -> Path:
        """The folder of its workspace."""
        return Path(self.watch[0]).parent

    @property
    def top(self) -> str:
        """The prefix of each real path in its workspace, or "" if it has none."""
        return self.watch[1]


@dataclass
class Stay:
    """One attempt in a place. After it, `changes` and `log` are final."""

    place: Place
    workspace: Workspace | None
    snapshot: Snapshot | None
    run_folder: Path | None  # What the run writes is kept there.
    has_old_code: bool
    since: int = field(default_factory=time.time_ns)
    changes: Changes = field(default_factory=Changes)
    log: list[list[Any]] = field(default_factory=list)
    damage: str | None = None

    def read_log(self) -> None:
        """Take what the run's Pythons have logged so far."""
        self.log = read_log(self.place.home / _LOG)

    def look(self) -> None:
        """Bring `changes`, `damage` and `log` up to date."""
        if (space := self.workspace) and self.snapshot:
            self.changes = space.take_out(self.run_folder) if self.run_folder else space.changes()
            self.damage = space.damage(self.snapshot, self.changes, self.since)
        self.read_log()

    def keep_files(self) -> None:
        """Bring the run's folder up to date. Any thread may call this."""
        if self.workspace and self.run_folder:
            self.workspace.take_out(self.run_folder)

    def is_spoiled(self) -> bool:
        """Tell whether a stack has written to the working directory that its runs share."""
        self.look()
        return bool(self.changes.written or self.changes.deleted or self.damage)


class Workplace:
    """A worker's one workspace. It is made when the first run needs it."""

    def __init__(self, job: Job, project: Path) -> None:
        self._job, self.project = job, project.resolve()
        self.root = Path(os.path.normpath(self.project / job.root))
        self._home: Path | None = None
        self._space: tuple[Workspace, Snapshot] | None = None
        self._large_files: dict[str, Path] = {}  # The last one that a run wrote under each name.

    @contextlib.contextmanager
    def stay(
        self, run: Run, run_folder: Path | None, old_code: dict[str, bytes] | None = None
    ) -> Iterator[Stay]:
        """Give a run, or the stack that it leads, its working directory. Raises `StorageError`.

        What is written is kept only with a `run_folder`, and without `old_code`: the content that
        some files are to have, by their real paths.
        """
        isolated = run.trainable in self._job.isolated or bool(old_code)
        with self._explained():
            home = self._home = self._home or self._new_home()
            space, taken = self._workspace(home) if isolated else (None, None)
            # With the same path in each attempt, a path that a checkpoint holds stays right.
            # But a template that has imported the user's code holds paths of its own.
            if space and run.trainable not in self._job.preloads:
                shutil.rmtree(moved := home.with_name(run.run_id), ignore_errors=True)
                space.home = self._home = home.rename(moved)
            has_files = bool(space and run_folder and space.put_in(run_folder))
            if space and old_code is not None:
                has_files, run_folder = True, None
                space.overwrite(old_code)
            owner = run.run_id if space and run_folder else ""
            (self._home / _LOG).write_text(json.dumps(["run", owner]) + "\n")
        top = space.top if space else ""
        skipped = [Path(str(self._job.folder)), *(self.project / name for name in self._job.shared)]
        skipped += [other.local for other in self._job.parent_folders.values() if other.local]
        skipped += [cache_dir()] if cache_dir().is_relative_to(self.root) else []
        watch = self._home / _LOG, top, self.root, self.project
        prefixes = (f"{os.path.normpath(path)}/" for path in skipped)
        place = Place(Path(f"{top}{self.project}"), (*map(str, watch), *prefixes), has_files)
        try:
            yield (stay := Stay(place, space, taken, run_folder, old_code is not None))
        finally:
            with self._explained():
                stay.look()
                if space:
                    self._log_other_reads(stay, space)
                (self._home / _LOG).unlink()
                if space and taken:
                    space.put_back(taken, stay.changes)
                    space.home = self._home = self._home.rename(home)

    def inputs_folder(self) -> Path:
        """Return the folder in which runs find the spec's `inputs`. Raises `StorageError`."""
        if not (self._job.code.inputs and self._job.isolated):
            return self.project
        with self._explained():
            self._home = self._home or self._new_home()
            return Path(f"{self._workspace(self._home)[0].top}{self.project}")

    def advice(self, stay: Stay, run_folder: Path) -> str | None:
        """Return a warning if a run has resumed from the project, or repeated a download."""
        read = {entry[1]: entry[2:] for entry in stay.log if entry[0] == "read"}
        if not stay.workspace:
            return None
        for path in stay.changes.written:
            name = os.path.relpath(path, self.project)
            seen = read.get(stay.place.top + path)
            if path.endswith(_CHECKPOINTS) and seen == snapshot.stamp(path):
                return (
                    f"runs read the project's {name} and then overwrite it. If it is left from an "
                    "earlier training, they all resume from it: remove it, and rerun them"
                )
            file = run_folder / WORK / stay.workspace.name_of(path)
            if "/" in name and (snapshot.stamp(file) or [0])[0] >= _SIZE_OF_A_DOWNLOAD:
                before, self._large_files[name] = self._large_files.get(name, file), file
                if before != file and before.is_file() and filecmp.cmp(before, file, shallow=False):
                    folder = re.sub(r"^((\.\./)*[^/]+).*", r"\1", name)
                    return (
                        f"each run downloads or makes its own copy of the same files in {folder}/. "
                        f"To keep them once, add `shared: [{folder}]` to the spec"
                    )
        return None

    def close(self) -> None:
        """Delete the workspace, unless it holds files that a run's folder may lack."""
        if self._home and not (self._home / _LOG).exists():
            shutil.rmtree(self._home, ignore_errors=True)
        self._home = self._space = None

    @staticmethod
    def _log_other_reads(stay: Stay, space: Workspace) -> None:
        """Compiled code and shells have no audit hook, but most disks note that a file was read."""
        logged = {entry[1] for entry in stay.log if entry[0] == "read"}
        files = [path for path in space.files_read(stay.changes) if space.top + path not in logged]
        parents = [entry[1] for entry in stay.log if entry[0] == "started"]
        is_python = all(entry[0] != "command" or entry[1] in parents for entry in stay.log)
        if is_python and any(path.endswith("/.gitignore") for path in files):  # Git reads them all.
            files = [path for path in files if path.endswith(".sh")]
        if files:
            watch = Watch(*stay.place.watch)
            for path in files:
                watch.on_read(space.top + path)
            stay.read_log()

    def _new_home(self) -> Path:
        home = Path(
            tempfile.mkdtemp(prefix="worker-", dir=snapshot.scratch_folder(self._job.folder))
        )
        (home / "bin").mkdir()
        shim = _SHIM.format(folder=shlex.quote(os.path.dirname(sitecustomize.__file__)))
        for name, script in {"python": shim, "python3": shim, "find": _FIND}.items():
            (home / "bin" / name).touch(0o700)
            (home / "bin" / name).write_text(script)
        return home

    def _workspace(self, home: Path) -> tuple[Workspace, Snapshot]:
        if not self._space:
            taken = self._job.snapshot
            if not (taken and taken.folder == str(self.project) and os.path.isdir(taken.store)):
                taken = snapshot.take(self.root, self.project, self._job.shared, home.parent)
            self._space = Workspace.create(home, taken), taken
        return self._space

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            self._home = self._space = None  # The next run starts with a new one.
            raise StorageError(f"a run's working directory cannot be kept: {error}") from error


def clear(sweep: Sweep) -> None:
    """Delete a sweep's workspaces, but keep what killed runs wrote there. It needs the lock."""
    try:
        recover(sweep, lambda run_id: bool(sweep.read_begun(run_id)))
        shutil.rmtree(snapshot.scratch_folder(sweep), ignore_errors=True)
    except OSError as error:
        raise StorageError(f"cannot keep the files of an interrupted run: {error}") from error


def recover(sweep: Sweep, is_wanted: Callable[[str], bool]) -> None:
    """Keep what these runs wrote in workspaces whose workers were killed. Raises `OSError`."""
    for log in snapshot.scratch_folder(sweep).glob(f"*/{_LOG}") if sweep.local else ():
        try:
            run_id = json.loads(log.read_bytes().partition(b"\n")[0])[1]
        except (FileNotFoundError, ValueError):  # Another worker is just taking its next run.
            continue
        if sweep.local and run_id and is_wanted(run_id):
            Workspace(log.parent).take_out(sweep.local / FILES / run_id)
            log.unlink()
