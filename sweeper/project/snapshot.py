"""The project as it was when a sweep began: copies of its small files, and links to the rest.

The walk is bounded, so a project of any size costs the same few seconds at most.
"""

import contextlib
import enum
import hashlib
import itertools
import os
import shutil
import tempfile
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from analysis.record.folder import MANIFEST, Folder
from sweeper.project import publishing
from sweeper_common.cache import cache_dir
from sweeper_common.errors import InputError

MOST_ENTRIES = 10_000
MOST_OF_ONE_FOLDER = 3_000  # At any depth under one entry of the project's top.
MOST_BYTES = 128 * 2**20
_TOOLS = {".git", ".hg", ".svn", ".cache", ".dvc", ".pixi", ".tox", "node_modules"}
_MARKS = ("pyvenv.cfg", "conda-meta", MANIFEST)
_SCRATCH_PREFIX = ".sweeper-work-"


class Kind(enum.StrEnum):
    """How a workspace shows one of the project's files or folders."""

    FOLDER = enum.auto()
    COPY = enum.auto()
    LINK = enum.auto()  # A run must not change what this leads to.
    SHARED = enum.auto()  # A link through which runs may write.
    ALIAS = enum.auto()  # The project's own link to another of its files.


@dataclass
class Snapshot:
    """`entries` has the kind of each real path, folders before what they hold.

    `root` is the top of the project, and `folder` the spec's folder in it. Each folder above the
    root is listed too, so that `../data` works. The copies are under `store`, at their own paths.
    `linked` has the size and time of each of the project's files that is too large to copy.
    """

    root: str
    folder: str
    store: str
    entries: dict[str, Kind] = field(default_factory=dict)
    linked: dict[str, list[int]] = field(default_factory=dict)


def root_of(folder: Path) -> Path:
    """Return the top of a folder's project: its repository, unless that is the user's home."""
    repository = publishing.repository_of(folder)
    return repository if repository and not Path.home().is_relative_to(repository) else folder


def take(root: Path, folder: Path, shared: Iterable[str], scratch: Path) -> Snapshot:
    """Copy what is small into a new folder in `scratch`. `shared` are paths from `folder`.

    Raises `OSError`, or `InputError` if the project's own top holds too many files.
    """
    snapshot = Snapshot(str(root), str(folder), tempfile.mkdtemp(prefix="project-", dir=scratch))
    common = [os.path.normpath(folder / name) for name in shared]
    for path in common:
        if not os.path.lexists(path):
            os.makedirs(path, exist_ok=True)
    # These are real folders in a workspace, whatever else they hold.
    ways = {str(folder), *(str(p) for path in (str(folder), *common) for p in Path(path).parents)}
    walk = _Walk(snapshot, ways, set(common))
    tops = []
    for way in sorted(ways):
        listing = listing_of(way, 2 * MOST_ENTRIES + 1)
        if len(listing) > 2 * MOST_ENTRIES and Path(way).is_relative_to(root):
            raise InputError(
                f"{way} holds over {2 * MOST_ENTRIES:,} files side by side, too many to show each "
                "run its own view of them: move the data to a subfolder, or use `workdir: project`"
            )
        tops += walk.add_folder(way, listing)
    walk.add_trees(sorted(tops, key=lambda top: not top.startswith(f"{folder}/")))
    walk.copy_small_files()
    return snapshot


def stamp(file: str | Path) -> list[int]:
    """Return a file's size and the time of its last change, or nothing if it is not there."""
    with contextlib.suppress(OSError):
        status = os.stat(file)
        return [status.st_size, status.st_mtime_ns]
    return []


def is_left_alone(folder: str) -> bool:
    """Tell whether a folder belongs to a tool: a repository's data, an environment or a sweep."""
    name = os.path.basename(folder)
    is_known = name in _TOOLS or (name[:1] == "." and publishing.has_secret_name(name))
    return is_known or any(os.path.lexists(f"{folder}/{mark}") for mark in _MARKS)


class _Walk:
    def __init__(self, snapshot: Snapshot, ways: set[str], shared: set[str]) -> None:
        self._snapshot, self._ways, self._shared = snapshot, ways, shared
        self._files: dict[str, list[int]] = {}
        self._room = MOST_ENTRIES

    def add_folder(self, folder: str, listing: list[os.DirEntry[str]]) -> list[str]:
        """Show a folder as a real one, and return its subfolders that could be shown so too."""
        entries, root, subfolders = self._snapshot.entries, self._snapshot.root, []
        entries[folder] = Kind.FOLDER
        is_inside = f"{folder}/".startswith(f"{root}/")
        for entry in listing:
            path = entry.path
            if path in self._ways or entry.name.startswith(("__pycache__", _SCRATCH_PREFIX)):
                continue
            entries[path] = Kind.LINK
            if path in self._shared or (is_inside and os.path.isdir(path) and is_left_alone(path)):
                entries[path] = Kind.SHARED
            elif not is_inside:
                continue
            elif entry.is_symlink() and f"{os.path.realpath(path)}/".startswith(f"{root}/"):
                entries[path] = Kind.ALIAS
            elif os.path.isfile(path):
                self._files[path] = stamp(path) or [0, 0]
            elif os.path.isdir(path) and not root.startswith(os.path.realpath(path)):
                subfolders.append(path)
        return subfolders

    def add_trees(self, tops: list[str]) -> None:
        """Go down one level at a time. A tree's level that does not fit whole stays linked."""
        trees = [([top], MOST_OF_ONE_FOLDER) for top in tops]
        while trees:
            level, room = trees.pop(0)
            listings, left = [], min(room, self._room)
            for folder in level:
                listings.append(listing_of(folder, left + 1))
                if (left := left - len(listings[-1])) < 0:
                    break
            else:
                count = sum(map(len, listings))
                self._room -= count
                pairs = zip(level, listings, strict=True)
                if below := [found for pair in pairs for found in self.add_folder(*pair)]:
                    trees.append((below, room - count))

    def copy_small_files(self) -> None:
        snapshot, files, room = self._snapshot, self._files, MOST_BYTES
        for path in sorted(files, key=lambda path: (not path.endswith(".py"), files[path][0])):
            room -= files[path][0]
            if room >= 0 and os.access(path, os.R_OK):
                with contextlib.suppress(FileNotFoundError):
                    os.makedirs(os.path.dirname(snapshot.store + path), exist_ok=True)
                    shutil.copy2(path, snapshot.store + path)
                    snapshot.entries[path] = Kind.COPY
            else:
                snapshot.linked[path] = files[path]


def listing_of(folder: str, most: int) -> list[os.DirEntry[str]]:
    """Return at most so many of a folder's entries, or none if it cannot be read."""
    with contextlib.suppress(OSError), os.scandir(folder) as entries:
        return list(itertools.islice(entries, most))
    return []


def scratch_folder(sweep: Folder) -> Path:
    """Return the private folder for a running sweep's snapshot and workspaces. Raises `OSError`.

    It is made on the sweep's own disk if that is possible.
    """
    name = f"{_SCRATCH_PREFIX}{hashlib.sha256(f'{os.getuid()} {sweep}'.encode()).hexdigest()[:12]}"
    temporary, places = Path(tempfile.gettempdir()), []
    if sweep.local:
        disk = _disk_of(sweep.local)
        places = [p for p in (cache_dir(), temporary, sweep.local.parent) if _disk_of(p) == disk]
    for place in (*places, temporary):
        with contextlib.suppress(OSError):
            (path := place.resolve() / name).mkdir(0o700, parents=True, exist_ok=True)
            if path.lstat().st_uid == os.getuid():
                (path / ".gitignore").write_text("*\n")
                return path
    raise OSError(f"no folder for the runs to work in can be made in {temporary}")


def _disk_of(path: Path) -> int:
    return next(folder.stat().st_dev for folder in (path, *path.parents) if os.path.exists(folder))
