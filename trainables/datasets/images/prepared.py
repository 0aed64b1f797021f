"""The form in which every image dataset reaches a run, and what is known of it beforehand."""

import functools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

SPLITS = ("train", "val", "test")
SPLIT_NAMES = {"train": "train", "training": "train", "test": "test", "testing": "test"}
SPLIT_NAMES |= dict.fromkeys(("val", "valid", "validation"), "val")
UNLABELLED = "(no label)"  # the class of images that have none
MAX_IMAGES = 200_000  # of a user's own
ClassesBySize = dict[str, dict[int, Sequence[str]]]  # by split and number of images: class names


class Split(NamedTuple):
    """The images of one split, class after class."""

    # Bytes, (images, pixels); in colour, all red values, then green, then blue. Vectors are floats.
    ink: np.ndarray
    sizes: tuple[int, ...]  # the number of images in each class
    names: tuple[str, ...] = ()  # of the classes, if the images are a user's
    is_padded: bool = False  # Some of the pixels are then no part of the data.

    @property
    def has_labels(self) -> bool:
        """Whether the images came with classes."""
        return self.names != (UNLABELLED,)


class Labelled(NamedTuple):
    """One of a user's images, as it was found."""

    split: str  # "" if the source names none
    name: str  # of its class
    image: Any  # a Pillow image, or a vector as an array
    source: np.ndarray | None = None  # the array behind `image`, if it can be read as a picture


class ImageRules(NamedTuple):
    """How a user's images are prepared: `image_size`, and the parameters of the other names."""

    side: int
    ink: str  # for a drawing "auto", "dark" or "light"; "grey" or "colour" keeps an image's values
    min_class_size: int
    vectors: bool = False  # Whether an array's rows are vectors, and no flat images.

    @property
    def is_drawing(self) -> bool:
        """Whether an image becomes ink on a blank background."""
        return self.ink not in ("grey", "colour")


@dataclass(frozen=True)
class Layout:
    """The sizes of a named dataset: its images' side, and each split's classes and their images."""

    side: int
    classes: dict[str, int]
    drawings: dict[str, int]

    @functools.cached_property
    def classes_by_size(self) -> ClassesBySize:
        """The classes, with empty names."""
        return {split: {self.drawings[split]: [""] * self.classes[split]} for split in SPLITS}


LAYOUTS = {
    "omniglot": Layout(28, {"train": 1028, "val": 172, "test": 423}, dict.fromkeys(SPLITS, 20)),
    "quickdraw": Layout(28, {"train": 50, "val": 10, "test": 25}, dict.fromkeys(SPLITS, 200)),
    "digits": Layout(8, dict.fromkeys(SPLITS, 10), {"train": 100, "val": 20, "test": 40}),
}


@functools.lru_cache(maxsize=4)
def read(file: Path | None) -> dict[str, Split]:
    """Return the splits of a prepared file, or for None those of the digits.

    A process reads a file once, so the arrays are read-only. In the file a split is either
    (classes, images, pixels), or (images, pixels) with its classes' sizes beside it.
    """
    splits, arrays = {}, np.load(file) if file else _digits()
    for split in SPLITS:
        ink = arrays[split]
        sizes = [ink.shape[1]] * len(ink) if ink.ndim == 3 else arrays[f"{split}_sizes"].tolist()
        names = arrays[f"{split}_names"].tolist() if f"{split}_names" in arrays else ()
        is_padded = bool(arrays.get("padded", False))
        splits[split] = Split(ink.reshape(-1, ink.shape[-1]), tuple(sizes), tuple(names), is_padded)
        splits[split].ink.flags.writeable = False
    return splits


def some(names: Iterable[str]) -> str:
    """Return the first five names and the number of the others, for a message."""
    names = list(names)
    return ", ".join(names[:5]) + (f" and {len(names) - 5:,} more" if names[5:] else "")


def _digits() -> Mapping[str, np.ndarray]:
    """Ten classes are too few to hold any out, so each digit's images are divided in order."""
    from sklearn.datasets import load_digits  # It takes a second to import.

    pixels, labels = load_digits(return_X_y=True)
    ink = np.round(pixels / 16 * 255).astype(np.uint8)
    ends = np.cumsum(list(LAYOUTS["digits"].drawings.values()))
    by_class = np.stack([ink[labels == digit][: ends[-1]] for digit in range(10)])
    return dict(zip(SPLITS, np.split(by_class, ends[:-1], axis=1), strict=True))
