"""A run's working directory: a worker's own copy of the project, put back after each run.

What a run writes there is hard-linked into `work/` in the run's folder, and laid over the project
again for its next attempt. The workspace itself lies outside the sweep folder, as it holds files
that must not be published, but on the same disk, so that nothing is copied.
"""

import contextlib
import json
import os
import shutil
import stat
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from os import scandir  # A run replaces these three with ones that hide our links.
from os.path import islink, realpath
from pathlib import Path
from typing import Any

from sweeper.project.snapshot import Kind, Snapshot, is_left_alone, listing_of, stamp
from sweeper.project.watching.sweeper_links import GUARDED, SHARED, guarded_target, own

WORK = "work"
_UP = "__up__"  # It stands for `..` in a run's folder.
_DELETED = ".sweeper/deleted.json"
_MOST_LOOKED_AT = 2_000  # Entries behind links that are looked at for changes, after a run.


@dataclass
class Changes:
    """The real paths of what a run did to its workspace, and of what it is seen to have used."""

    written: list[str] = field(default_factory=list)
    folders: list[str] = field(default_factory=list)
    deleted: list[str] = field(default_factory=list)
    read: list[str] = field(default_factory=list)
    followed: list[str] = field(default_factory=list)
    replaced: list[str] = field(default_factory=list)  # These must go, to put the project back.


class Workspace:
    """The folder `home` holds `tree`, under which each path mirrors the real one, and its index.

    The index has the kind and stamp of each entry, by folder. Methods raise `OSError`.
    """

    def __init__(self, home: Path) -> None:
        self.home = home
        index = json.loads((home / "index.json").read_bytes())
        self.root: str = index["root"]
        self.folder: str = index["folder"]
        self._store: str = index["store"]
        self._has_atimes: bool = index["has_atimes"]
        self._index: dict[str, dict[str, tuple[str, list[int]]]] = index["folders"]

    @classmethod
    def create(cls, home: Path, snapshot: Snapshot) -> "Workspace":
        """Lay out a snapshot in an empty folder."""
        top = f"{home}/tree"
        folders: dict[str, dict[str, tuple[Kind, list[int]]]] = {}
        for path, kind in snapshot.entries.items():
            _lay(snapshot, top, path, kind)
            folder, name = os.path.split(path)
            folders.setdefault(folder, {})[name] = kind, _stamp(os.lstat(top + path), kind)
            if kind == Kind.FOLDER:
                folders.setdefault(path, {})
        del folders["/"][""]
        for folder in folders:
            os.utime(top + folder, ns=(0, 0))
        os.symlink(".", probe := home / "probe")
        os.utime(probe, ns=(0, 0), follow_symlinks=False)
        has_atimes = probe.exists() and probe.lstat().st_atime_ns > 0
        index = {"root": snapshot.root, "folder": snapshot.folder, "store": snapshot.store}
        index_text = json.dumps(index | {"has_atimes": has_atimes, "folders": folders})
        (home / "index.json").write_text(index_text)
        return cls(home)

    @property
    def top(self) -> str:
        """The prefix of each real path in this workspace."""
        return f"{self.home}/tree"

    def is_copy(self, path: str) -> bool:
        """Tell whether the workspace was given its own copy of a real path."""
        folder, name = os.path.split(path)
        return self._index.get(folder, {}).get(name, [None])[0] == Kind.COPY

    def original_of(self, name: str, log: Path) -> tuple[Path, str | None] | None:
        """Return the project's file that one in a run's folder began as, if there is one.

        Also return what the `log` of the run's watch first says of it: "read", "emptied" or None.
        """
        first, _, rest = name.partition("/")
        path = self._path_of(rest)
        original = Path(self._store + path if self.is_copy(path) else path)
        if first != WORK or not original.is_file():
            return None
        return original, first_uses(read_log(log)).get(self.top + path)

    def files_read(self, changes: Changes) -> list[str]:
        """Return the project's files that any program has read, if the disk notes that."""
        followed = changes.followed if self._has_atimes else ()
        laid = (path for path in followed if os.path.dirname(path) in self._index)
        return changes.read + [p for p in laid if p.startswith(self.root) and os.path.isfile(p)]

    def put_in(self, run_folder: Path) -> bool:
        """Lay what earlier attempts wrote over the project, and tell whether there was any."""
        deleted = run_folder / _DELETED
        for name in json.loads(deleted.read_bytes()) if deleted.exists() else ():
            _remove(self.top + self._path_of(name))
        for name, entry in _walk(run_folder / WORK):
            path = self.top + self._path_of(name)
            own(self.top, path if entry.is_dir(follow_symlinks=False) else os.path.dirname(path))
            if not realpath(os.path.dirname(path)).startswith(self.top):
                continue  # The folder is shared by now.
            if entry.is_dir(follow_symlinks=False):
                os.makedirs(path, exist_ok=True)
            else:
                _link(entry.path, path)
        return deleted.exists() or (run_folder / WORK).exists()

    def overwrite(self, files: dict[str, bytes]) -> None:
        """Give some files, named by their real paths, another content until `put_back`."""
        for path, content in files.items():
            own(self.top, os.path.dirname(path))
            os.makedirs(os.path.dirname(self.top + path), exist_ok=True)
            _remove(self.top + path)
            Path(self.top + path).write_bytes(content)

    def written(self) -> list[str]:
        """Return the names that the run's folder has for what it has written here so far."""
        return [f"{WORK}/{self.name_of(path)}" for path in self.changes().written]

    def take_out(self, run_folder: Path) -> Changes:
        """Make `work/` in the run's folder hold what the run has written so far, and no more."""
        changes, work = self.changes(), run_folder / WORK
        names = {self.name_of(path): path for path in changes.written}
        folders = set(map(self.name_of, changes.folders))
        for folder in folders:
            if not (work / folder).is_dir() or (work / folder).is_symlink():
                _remove(str(work / folder))
                os.makedirs(work / folder, exist_ok=True)
        for name, path in names.items():
            with contextlib.suppress(FileNotFoundError):  # A run that goes on may have moved it.
                _link(self.top + path, str(work / name), self.top)
        kept = {str(parent) for name in (*names, *folders) for parent in Path(name).parents}
        for name, entry in list(_walk(work)):
            if name not in names and name not in folders and name not in kept:
                _remove(entry.path)
        if changes.deleted:
            (run_folder / _DELETED).parent.mkdir(exist_ok=True)
            deleted = [os.path.relpath(path, self.folder) for path in changes.deleted]
            (run_folder / _DELETED).write_text(json.dumps(deleted))
        else:
            (run_folder / _DELETED).unlink(missing_ok=True)
        return changes

    def put_back(self, snapshot: Snapshot, changes: Changes) -> None:
        """Make the workspace show the project again."""
        for path in changes.replaced:
            _remove(self.top + path)
            if path.endswith(".py"):
                _remove(f"{self.top}{os.path.dirname(path)}/__pycache__")
        for path in (*changes.read, *changes.followed):
            if os.path.basename(path) in self._index.get(os.path.dirname(path), ()):
                with contextlib.suppress(FileNotFoundError, NotADirectoryError):
                    _forget_access(self.top + path)
        waiting = [*changes.replaced, *changes.deleted]
        for path in waiting:
            folder, name = os.path.split(path)
            if name in self._index[folder]:
                _lay(snapshot, self.top, path, snapshot.entries[path])
                waiting += [f"{path}/{inside}" for inside in self._index.get(path, ())]

    def changes(self) -> Changes:
        """Compare the workspace with its index."""
        changes, waiting = Changes(), ["/"]
        near = f"{os.path.dirname(self.root).rstrip('/')}/"
        unsure = () if self._has_atimes else (f"{self.root}/",)
        for folder in waiting:
            known, prefix = self._index[folder], folder.rstrip("/") + "/"
            if not prefix.startswith(near) and not os.lstat(self.top + folder).st_mtime_ns:
                waiting += [prefix + n for n, (kind, _) in known.items() if kind == Kind.FOLDER]
                continue
            with scandir(self.top + folder) as listing:
                found = {entry.name: entry for entry in listing}
            changes.deleted += [prefix + name for name in known.keys() - found.keys()]
            for name, entry in found.items():
                (kind, was), path = known.get(name, ("", [])), prefix + name
                if name == "__pycache__":
                    continue
                if kind == Kind.FOLDER and entry.is_dir(follow_symlinks=False):
                    waiting.append(path)
                    continue
                with contextlib.suppress(FileNotFoundError):
                    status = entry.stat(follow_symlinks=False)
                    if _stamp(status, kind) != was:
                        changes.replaced.append(path)
                        self._add_new(path, status, changes)
                    elif kind == Kind.COPY and status.st_atime_ns:
                        changes.read.append(path)
                    elif kind == Kind.LINK and (status.st_atime_ns or path.startswith(unsure)):
                        changes.followed.append(path)
        return changes

    def damage(self, snapshot: Snapshot, changes: Changes, since: int) -> str | None:
        """Return a real file that the run could reach through a link, and that has changed.

        A large file counts from the sweep's start, and one in a linked folder from `since`.
        """
        gone = [*changes.deleted]
        for path in gone:
            gone += [f"{path}/{name}" for name in self._index.get(path, ())]
        used = [path for path in gone if snapshot.entries[path] == Kind.LINK]  # Perhaps, at least.
        waiting, room = [*changes.followed, *used], _MOST_LOOKED_AT
        for path in waiting:
            with contextlib.suppress(OSError):
                status = os.stat(path)
                if not stat.S_ISDIR(status.st_mode):
                    is_ours = stat.S_ISREG(status.st_mode) and status.st_uid == os.getuid()
                    is_new = is_ours and since <= status.st_mtime_ns <= time.time_ns()
                    if is_new or snapshot.linked.get(path, now := stamp(path)) != now:
                        return path
                elif path.startswith(f"{self.root}/") and _has_other_entries(path, since):
                    return path
                elif room > 0 and not is_left_alone(path) and not self.top.startswith(f"{path}/"):
                    inside = [entry.path for entry in listing_of(path, room)]
                    waiting += [entry for entry in inside if not entry.endswith("__pycache__")]
                    room -= len(inside)
        return None

    def _add_new(self, path: str, status: os.stat_result, changes: Changes) -> None:
        if stat.S_ISDIR(status.st_mode):
            if not os.path.isdir(path):
                changes.folders.append(path)
            for name in set(os.listdir(self.top + path)) - {"__pycache__"}:
                with contextlib.suppress(FileNotFoundError):
                    inside = f"{path}/{name}"
                    self._add_new(inside, os.lstat(self.top + inside), changes)
        elif target := guarded_target(self.top + path):  # Its folder was opened up, or it moved.
            changes.followed.append(target)
            if target != path:
                changes.written.append(path)
        elif stat.S_ISREG(status.st_mode) or stat.S_ISLNK(status.st_mode):
            changes.written.append(path)

    def name_of(self, path: str) -> str:
        """Return the name that a real path has under `work/` in a run's folder."""
        parts = os.path.relpath(path, self.folder).split("/")
        return "/".join(_UP if part == ".." else part for part in parts)

    def _path_of(self, name: str) -> str:
        parts = (".." if part == _UP else part for part in name.split("/"))
        return os.path.normpath(os.path.join(self.folder, *parts))


def read_log(file: Path) -> list[list[Any]]:
    """Return the finished lines of a run's watch log, which `sitecustomize` describes."""
    return json.loads(b"[%s]" % b",".join(file.read_bytes().split(b"\n")[:-1]))


def first_uses(log: list[list[Any]]) -> dict[str, str]:
    """Return, for each path, whether the run first "read" or first "emptied" it."""
    return {entry[1]: entry[0] for entry in reversed(log) if entry[0] in ("read", "emptied")}


def _has_other_entries(folder: str, since: int) -> bool:
    """Tell whether a folder has gained or lost an entry, unless that may be Python's cache."""
    is_recent = since <= os.stat(folder).st_mtime_ns <= time.time_ns()
    return is_recent and not os.path.isdir(f"{folder}/__pycache__")


def _lay(snapshot: Snapshot, top: str, path: str, kind: Kind) -> None:
    if kind == Kind.FOLDER:
        return os.makedirs(top + path, exist_ok=True)
    if kind == Kind.COPY:
        shutil.copy2(snapshot.store + path, top + path)
    elif kind == Kind.ALIAS:
        os.symlink(os.path.relpath(realpath(path), os.path.dirname(path)), top + path)
    else:
        os.symlink((GUARDED if kind == Kind.LINK else SHARED) + path, top + path)
    _forget_access(top + path)


def _forget_access(path: str) -> None:
    """Most disks then note the next use of the file or link, by any program."""
    os.utime(path, ns=(0, os.lstat(path).st_mtime_ns), follow_symlinks=False)


def _stamp(status: os.stat_result, kind: str) -> list[int]:
    """A link that is laid again has a new time, but the same length."""
    return [status.st_mode, status.st_size, status.st_mtime_ns if kind == Kind.COPY else 0]


def _link(source: str, target: str, top: str = "") -> None:
    """Give a file a second name. A link that leads into the workspace at `top` becomes relative."""
    status = os.lstat(source)
    with contextlib.suppress(OSError):
        there = os.lstat(target)
        if (there.st_size, there.st_mtime_ns) == (status.st_size, status.st_mtime_ns) and (
            there.st_ino == status.st_ino or there.st_dev != status.st_dev
        ):
            return
    os.makedirs(os.path.dirname(target), exist_ok=True)
    partial = f"{target}.{os.getpid()}.partial"
    if stat.S_ISLNK(status.st_mode):
        to = os.readlink(source)
        is_inside = top and to.startswith(f"{top}/")
        os.symlink(os.path.relpath(to, os.path.dirname(source)) if is_inside else to, partial)
    else:
        try:
            os.link(source, partial)
        except OSError:  # Not every disk has hard links.
            shutil.copy2(source, partial)
    if os.path.isdir(target):
        _remove(target)
    os.replace(partial, target)


def _remove(path: str) -> None:
    if os.path.isdir(path) and not islink(path):
        shutil.rmtree(path)
    elif os.path.lexists(path):
        os.unlink(path)


def _walk(folder: Path | str, prefix: str = "") -> Iterator[tuple[str, os.DirEntry[str]]]:
    """Yield all that a folder holds, each folder before its content, without following links."""
    with contextlib.suppress(FileNotFoundError):
        for entry in list(scandir(folder)):
            yield prefix + entry.name, entry
            if entry.is_dir(follow_symlinks=False):
                yield from _walk(entry.path, f"{prefix}{entry.name}/")
