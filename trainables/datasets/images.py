"""Image datasets by name. Each split is a uint8 array of ink, (classes, drawings, pixels)."""

import functools
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import numpy as np

SPLITS = ("train", "val", "test")


@dataclass(frozen=True)
class Layout:
    """What is known of a dataset without loading it."""

    pixels: int
    classes: dict[str, int]
    drawings: dict[str, int]  # of each class


LAYOUTS = {
    "omniglot": Layout(784, {"train": 1028, "val": 172, "test": 423}, dict.fromkeys(SPLITS, 20)),
    "digits": Layout(64, dict.fromkeys(SPLITS, 10), {"train": 100, "val": 20, "test": 40}),
}


def prepare(name: str) -> list[Path]:
    """Download and prepare a dataset if need be, and return the files that `load` will read."""
    if name == "digits":
        return []
    from trainables.datasets import omniglot

    return [omniglot.prepare()]


def load(name: str) -> "dict[str, np.ndarray]":
    """A dataset's splits, read once per process and therefore read-only."""
    return _read(name, *prepare(name))


@functools.cache
def _read(name: str, file: Path | None = None) -> "dict[str, np.ndarray]":
    import numpy as np

    if file is None:
        from trainables.datasets import digits

        splits = digits.read(LAYOUTS[name].drawings)
    else:
        with np.load(file) as arrays:
            splits = dict(arrays)
    for images in splits.values():
        images.flags.writeable = False
    return splits
