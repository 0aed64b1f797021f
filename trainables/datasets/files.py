"""Where raw and prepared data live, and how a file is made once among concurrent workers."""

import contextlib
import hashlib
import os
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import platformdirs
from filelock import FileLock

from trainables.context import PREPARED_VARIABLE

DATA_VARIABLE = "SWEEPER_DATA_DIR"
CACHE_VARIABLE = "SWEEPER_CACHE_DIR"


def cache_dir() -> Path:
    return _folder(CACHE_VARIABLE) or platformdirs.user_cache_path("sweeper")


def placed(name: str) -> Path | None:
    """The raw file that the user put under the data folder, if there is one."""
    return _find(DATA_VARIABLE, name)


def shipped(name: str) -> Path | None:
    """The prepared file that a sweep's driver copied to this node, if there is one."""
    return _find(PREPARED_VARIABLE, name)


def fingerprint(recipe: str, sources: Iterable[Path]) -> str:
    """Names what `recipe` makes of these files, wherever they lie."""
    digest = hashlib.sha256(recipe.encode())
    for source in sources:
        with source.open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()[:16]


def make_once(target: Path, write: Callable[[Path], object]) -> Path:
    """Unless `target` exists, have one process `write` it. No reader ever sees a part of it."""
    if target.exists():
        return target
    target.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{target}.lock"):
        if not target.exists():
            partial = target.with_stem(f"{target.stem}.partial")
            try:
                write(partial)
                with partial.open("rb+") as file:
                    os.fsync(file.fileno())
                partial.replace(target)
            finally:
                partial.unlink(missing_ok=True)
    return target


@contextlib.contextmanager
def preparing(dataset: str) -> Iterator[None]:
    """Report trouble with the disk as bad input, with the way out."""
    try:
        yield
    except OSError as error:
        raise ValueError(
            f"cannot prepare {dataset}: {error}. Prepared data goes to {cache_dir()}; "
            f"{CACHE_VARIABLE} chooses another folder."
        ) from error


def _folder(variable: str) -> Path | None:
    value = os.environ.get(variable)
    return Path(value).expanduser().absolute() if value else None


def _find(variable: str, name: str) -> Path | None:
    folder = _folder(variable)
    return folder / name if folder and (folder / name).is_file() else None
