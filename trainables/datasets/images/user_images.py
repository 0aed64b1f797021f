"""A user's own images. Runs read a prepared copy, which is known by a digest of its pixels.

The digest is a parameter, so changed images give new runs and do not affect a run under way.
"""

import functools
import hashlib
import json
import logging
import os
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from sweeper_common.cache import cache_dir
from sweeper_common.errors import InputError
from trainables.datasets import files
from trainables.datasets.images import arrays, convert, folders, from_torchvision
from trainables.datasets.images.prepared import (
    MAX_IMAGES,
    SPLITS,
    ClassesBySize,
    ImageRules,
    Labelled,
)

MAX_DEPTH = 8  # of folders
_RECIPE = "images 2"  # Change it when the prepared arrays change.
# Today's comes first. The others give the stored runs of earlier versions their data.
_EDITIONS = (
    convert.Edition(),
    convert.Edition(ranks_prepared=True),
    convert.Edition(ranks_prepared=True, pads=True),
)
_warn_once = functools.cache(logging.getLogger(__name__).warning)


class Description(NamedTuple):
    """The digest, classes and shape of a prepared file, and notes on what was left out of it."""

    digest: str
    classes: ClassesBySize
    notes: list[str]
    shape: str  # "28x20" for a rectangle, a vector's length, or "" for a square


class UserImages(NamedTuple):
    """A folder, a file or torchvision:NAME. A relative `path` starts at the spec's folder."""

    path: str
    rules: ImageRules

    def describe(self) -> Description:
        """Describe the copy that came with a submitted job, or else the images as they are now.

        Logs what was left out. Raises `InputError` or `OSError` if the images cannot be used.
        """
        description = describe(self._current())
        for note in description.notes:
            _warn_once(f"{self.path}: {note}")
        return description

    def prepare(self, digest: str) -> Path:
        """Return the prepared file with this digest. Raises `InputError` if the images changed."""
        if (kept := cache_dir() / digest / self._name).exists():
            return kept
        editions = (each for each in _EDITIONS if not (each.pads and self.rules.vectors))
        copies = map(self._current, editions)
        if not (current := next((f for f in copies if describe(f).digest == digest), None)):
            raise InputError(f"{self.path} has changed: its data_digest is no longer {digest}")
        return files.make_once(f"{digest}/{self._name}", lambda to: to.write(current.read_bytes()))

    @property
    def _name(self) -> str:
        return f"images-{files.fingerprint(json.dumps([_RECIPE, self.path, *self.rules]))}.npz"

    def _current(self, edition: convert.Edition = _EDITIONS[0]) -> Path:
        """Images are decoded again only if a file's name, size or time has changed."""
        if shipped := files.shipped(self._name):
            return shipped
        notes: list[str] = []
        found, images = self._open(notes)
        stamps = [(str(file), (about := file.stat()).st_size, about.st_mtime_ns) for file in found]
        name = f"{files.fingerprint(json.dumps([edition, stamps]))}/{self._name}"
        write = functools.partial(convert.convert, images, self.rules, notes, edition)
        return files.make_once(name, write)

    def _open(self, notes: list[str]) -> tuple[list[Path], Iterator[Labelled]]:
        """The files, and an iterator that reads their images when it is asked for them."""
        if self.path.startswith(from_torchvision.PREFIX):
            return [], from_torchvision.read(self.path.removeprefix(from_torchvision.PREFIX))
        if not (root := Path(self.path).expanduser().absolute()).is_dir():
            return [root], arrays.read([root], self.rules, notes)
        found = _files_under(root)
        saved = [file for file in found if file.suffix.lower() == ".npy" and file.parent == root]
        if saved and not any(file.suffix.lower() in folders.SUFFIXES for file in found):
            return found, arrays.read(saved, self.rules, notes)
        return found, folders.read(root, found, notes)


def _files_under(root: Path) -> list[Path]:
    """List a folder's files, without hidden ones and those that archivers leave."""
    found: list[Path] = []
    for folder, below, names in os.walk(root, followlinks=True):
        if len(Path(folder).relative_to(root).parts) > MAX_DEPTH:
            raise InputError(f"{folder} is more than {MAX_DEPTH} folders deep")
        below[:] = [name for name in below if not name.startswith((".", "__MACOSX"))]
        found += [Path(folder, name) for name in names if not name.startswith(".")]
        if len(found) > MAX_IMAGES:
            raise InputError(f"it has more than {MAX_IMAGES:,} files")
    if broken := next((file for file in found if not file.exists()), None):
        raise InputError(f"{broken} is a link to nothing")
    return sorted(file for file in found if file.is_file())


@functools.cache
def describe(prepared: Path) -> Description:
    """Return the description of a prepared file of a user's images."""
    digest = hashlib.sha256()
    classes: ClassesBySize = {}
    with np.load(prepared) as saved:
        for split in SPLITS:
            sizes, names = saved[f"{split}_sizes"].tolist(), defaultdict(list)
            digest.update(repr(sizes).encode() + saved[split].tobytes())
            for name, size in zip(saved[f"{split}_names"].tolist(), sizes, strict=True):
                names[size].append(name)
            classes[split] = dict(names)
        lengths = saved["shape"].tolist()
        shape = "" if lengths[:1] == lengths[1:] else "x".join(map(str, lengths))
        return Description(digest.hexdigest()[:12], classes, saved["notes"].tolist(), shape)
