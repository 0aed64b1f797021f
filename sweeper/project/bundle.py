"""One folder with all that a node needs: Sweeper's packages, the user's project, prepared data.

The project sits in a subfolder, so none of its files can shadow a package when Ray puts the
bundle first on a worker's `sys.path`.
"""

import functools
import hashlib
import logging
import os
import re
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO, NamedTuple

from pathspec import GitIgnoreSpec

from analysis.errors import listing
from analysis.record import Sweep
from analysis.record.folder import PREPARED, StorageError
from sweeper.project import names
from sweeper.project.masking import Mask
from sweeper.project.publishing import PRIVATE_LIST, Publisher
from sweeper.project.snapshot import is_left_alone
from sweeper_common.cache import cache_dir
from sweeper_common.errors import InputError
from trainables.context import PREPARED_VARIABLE
from trainables.datasets.files import make_once

MAX_PROJECT_BYTES = 100_000_000  # The Jobs API refuses an upload of over 100 MiB.
MAX_PROJECT_FILES = 20_000
_PROJECT, _DATA, _MARK = "project", "prepared", "sweeper-bundle"
_IGNORE_FILES = (".gitignore", ".rayignore")
_NOT_SENT = GitIgnoreSpec.from_lines(
    ["__pycache__", ".*_cache", ".ipynb_checkpoints", *_IGNORE_FILES]
)

log = logging.getLogger(__name__)


class Project(NamedTuple):
    """All under `root` is sent, and the `used` files from elsewhere, if they may be published.

    The files that the spec names as its code, `starts`, are sent in any case.
    """

    root: Path
    starts: list[Path]
    used: list[Path]
    secret_variables: frozenset[str] = frozenset()


class Contents(NamedTuple):
    """What a bundle holds beside Sweeper: the spec's `folder` if it has code, and `data`."""

    folder: Path
    project: Project | None
    data: list[Path]
    with_project: bool = True


def stage(into: Path, contents: Contents, out: Sweep | None = None) -> Path:
    """Fill a bundle. Returns the spec's folder, relative to the bundle if it is in there.

    Data that would take the bundle past the limit goes into the sweep folder `out` instead.
    Raises `InputError` if the project is too large, and `StorageError`.
    """
    for package in names.PACKAGES:
        skip = shutil.ignore_patterns("__pycache__")
        shutil.copytree(names.INSTALLED_IN / package, into / package, ignore=skip)
    project, sent_to = _stage_project(into, contents), ""
    data = {prepared_name(file, contents.data): file for file in contents.data}
    size = sum(path.stat().st_size for path in [*into.rglob("*"), *contents.data])
    if out and data and size > MAX_PROJECT_BYTES:
        sent_to = _store_data(out, data)
    else:
        for name, file in data.items():
            _copy(file, into / _DATA / name)
    (into / _MARK).write_text(sent_to, encoding="utf-8")
    return project


def _stage_project(into: Path, contents: Contents) -> Path:
    folder, project, _, with_project = contents
    if not project:
        (into / _PROJECT).mkdir()
        return Path(_PROJECT)
    if not with_project:
        return folder
    publisher = Publisher(project.root, Mask(project.secret_variables, {folder, project.root}))
    found = dict.fromkeys([*_walk(project.root, publisher), *project.used])
    reasons = {file: publisher.why_not_uploaded(file) for file in found.keys() - project.starts}
    files = [*project.starts, *(file for file in found if not reasons.get(file))]
    top = Path(os.path.commonpath([project.root, *(file.parent for file in files)]))
    for file in _within_limits(top, files):
        _copy(file, into / _PROJECT / file.relative_to(top))
    inside = _PROJECT / folder.relative_to(top)
    (into / inside).mkdir(parents=True, exist_ok=True)
    # The upload loses modes and ignore files. This keeps what was sent on purpose out of `code/`.
    if private := [file for file in files if publisher.is_sent_on_purpose(file)]:
        lines = [re.sub(r"[][*?!#\\]", r"\\\g<0>", f"/{file.relative_to(top)}") for file in private]
        (into / _PROJECT / PRIVATE_LIST).write_text("\n".join(lines), encoding="utf-8")
    if stay := {os.path.relpath(f, folder): why for f, why in sorted(reasons.items()) if why}:
        listed = listing((f"{name} ({why})" for name, why in stay.items()), 10)
        log.warning(
            f"not uploaded: {listed}. To send one on purpose, add a line such as "
            f"`!{Path(next(iter(stay))).name}` to .rayignore beside it"
        )
    return inside


def prepared_name(file: Path, all_files: list[Path]) -> Path:
    """Return a prepared file's name, with as many folders as tell it from others of that name."""
    namesakes = [os.path.normpath(other.parent) for other in all_files if other.name == file.name]
    return Path(os.path.normpath(file)).relative_to(os.path.commonpath(namesakes))


def is_running_from_one() -> bool:
    """Tell whether Sweeper itself was loaded from a bundle, as on a cluster's node."""
    return (names.INSTALLED_IN / _MARK).exists()


def within(folder: Path) -> Path:
    """Return a folder's path relative to the running bundle: each node unpacks it elsewhere."""
    folder = folder.resolve()
    inside = folder.is_relative_to(names.INSTALLED_IN)
    return folder.relative_to(names.INSTALLED_IN) if inside else folder


def use_its_data(out: Sweep) -> None:
    """If this is running from a bundle, let trainables find the prepared files in it."""
    if is_running_from_one():
        sent_to = (names.INSTALLED_IN / _MARK).read_text(encoding="utf-8")
        data = _fetch_data(out, sent_to) if sent_to else names.INSTALLED_IN / _DATA
        if data.is_dir():
            os.environ[PREPARED_VARIABLE] = str(data)


def _store_data(folder: Sweep, files: dict[Path, Path]) -> str:
    """Copy `files`, keyed by the names that nodes will use, unless the folder has them already.

    Returns the subfolder, whose name is a digest of the files. Raises `StorageError`.
    """
    digest = hashlib.sha256()
    for name, file in sorted(files.items()):
        with file.open("rb") as source:
            digest.update(bytes(name) + hashlib.file_digest(source, "sha256").digest())
    directory = f"{PREPARED}/{digest.hexdigest()[:16]}"
    stored = set(folder.walk(directory))
    for name, file in files.items():
        if (target := f"{directory}/{name.as_posix()}") not in stored:
            with file.open("rb") as source, folder.writing(target) as copy:
                shutil.copyfileobj(source, copy)
    return directory


def _fetch_data(folder: Sweep, directory: str) -> Path:
    """Return a local folder with what `_store_data` put in `directory`. Raises `StorageError`.

    A shared disk is read in place. From an object store, each node downloads a file once.
    """
    if not (stored := folder.walk(directory)):
        raise StorageError(f"the prepared data is not in {folder}: --out must be shared, or a URI")
    if folder.local:
        return folder.local / directory

    def download(name: str, into: BinaryIO) -> None:
        with folder.reading(name) as source:
            shutil.copyfileobj(source, into)

    for name in stored:
        if ".." not in Path(name).parts:
            make_once(name, functools.partial(download, name))
    return cache_dir() / directory


def _copy(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    shutil.copy(source, target)


def _walk(folder: Path, publisher: Publisher) -> Iterator[Path]:
    for path in sorted(folder.iterdir()):
        if _NOT_SENT.match_file(path.name) or publisher.is_ignored(path, *_IGNORE_FILES):
            continue
        if path.is_file():
            yield path
        elif path.is_dir() and not is_left_alone(str(path)):
            loops = path.is_symlink() and any(path.samefile(parent) for parent in path.parents)
            yield from () if loops else _walk(path, publisher)


def _within_limits(root: Path, files: Iterable[Path]) -> list[Path]:
    sizes: dict[Path, int] = {}
    total = 0
    for file in dict.fromkeys(files):
        sizes[file] = file.stat().st_size
        total += sizes[file]
        if total > MAX_PROJECT_BYTES or len(sizes) > MAX_PROJECT_FILES:
            largest = max(sizes, key=sizes.__getitem__)
            raise InputError(
                f"{root} is too large to upload: the limit is {MAX_PROJECT_BYTES // 10**6} MB in "
                f"{MAX_PROJECT_FILES:,} files (largest so far: {largest.relative_to(root)}, "
                f"{sizes[largest] / 1e6:.1f} MB). List what the runs do not need in .rayignore"
            )
    return list(sizes)
