"""Turn a user's images into three splits of small ones. `docs/vae.md` states the rules."""

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import BinaryIO, NamedTuple

import numpy as np

from sweeper_common.errors import InputError
from trainables.datasets.images.ink import as_drawing, centred, to_ink, to_levels
from trainables.datasets.images.prepared import SPLITS, ImageRules, Labelled, some

CLASSES_TO_HOLD_OUT = 25  # from here on, a fifth of the classes makes a 5-way task
# The default `image_size` and `ink`. Every split follows from them, so they must not change.
RANKING_SIDE, RANKING_INK = 28, "auto"
MIN_DISTINCT = 0.99  # the share of vectors that must still differ as drawings, to be ranked so

Classes = dict[str, list[tuple[bytes, bytes]]]  # the rank and the pixels of each class's images


class Edition(NamedTuple):
    """What an earlier version did otherwise, which the runs that it stored still need."""

    ranks_prepared: bool = False  # Images are ordered by their prepared pixels.
    pads: bool = False  # Rectangles are padded even if all have one shape.


class _Fitted(NamedTuple):
    split: str
    name: str
    image: np.ndarray  # as prepared
    drawing: np.ndarray | None  # what the default settings make of it, if they can read it
    source: bytes  # a digest of what it was made from


def convert(
    images: Iterable[Labelled],
    rules: ImageRules,
    notes: list[str],
    edition: Edition,
    target: BinaryIO,
) -> None:
    """Write the prepared arrays of these images to `target`, with `notes` on what was left out.

    Images of differing shapes are padded to squares. Raises `InputError` if they cannot be split.
    """
    found = list(_fitted(images, rules, notes))
    shapes = {image.shape[-2:] for _, _, image, *_ in found}
    if pad := edition.pads or len(shapes) > 1:
        notes.append(
            f"its images differ in shape, so they are padded to {rules.side} × {rules.side}. "
            "Nats include the padding, and bits per dimension are not reported"
        )
    given: dict[str, Classes] = defaultdict(lambda: defaultdict(list))
    for each, rank in zip(found, _ranks(found), strict=True):
        pixels = (centred(each.image, rules.side) if pad else each.image).tobytes()
        given[each.split][each.name].append(
            (_rank(pixels) if edition.ranks_prepared else rank, pixels)
        )
    kept = {split: _large_enough(classes, rules, notes) for split, classes in given.items()}
    splits = _completed(kept, notes)
    arrays = {"notes": np.array(notes, str), "padded": np.array(pad)}
    arrays["shape"] = np.array((rules.side, rules.side) if pad else max(shapes, default=()))
    for split in SPLITS:
        if not (classes := splits.get(split)):
            raise InputError("; ".join([f"it has no images for the {split} split", *notes]))
        rows = [pixels for members in classes.values() for _, pixels in members]
        arrays[split] = np.frombuffer(b"".join(rows), found[0].image.dtype).reshape(len(rows), -1)
        if not arrays[split].any():
            raise InputError(f"every image of the {split} split is blank")
        arrays[f"{split}_sizes"] = np.array([len(members) for members in classes.values()])
        arrays[f"{split}_names"] = np.array(list(classes))
    np.savez_compressed(target, **arrays)  # type: ignore[arg-type]


def _fitted(images: Iterable[Labelled], rules: ImageRules, notes: list[str]) -> Iterator[_Fitted]:
    """Yield each image as an array, and vectors as they are."""
    shrink, is_resized = to_ink if rules.is_drawing else to_levels, False
    drawing: np.ndarray | None
    for split, name, image, array in images:
        if isinstance(image, np.ndarray):
            fitted, picture, content = image, None, image.tobytes()
        else:
            is_resized |= max(image.size) != rules.side
            fitted, picture = shrink(image, rules.side, rules.ink), image
            content = (image if array is None else array).tobytes() + bytes(
                image.getpalette() or ()
            )
        if picture is not None and (rules.side, rules.ink) == (RANKING_SIDE, RANKING_INK):
            drawing = fitted
        else:
            picture = picture if array is None else as_drawing(array)
            drawing = None if picture is None else to_ink(picture, RANKING_SIDE, RANKING_INK)
        yield _Fitted(split, name, fitted, drawing, _rank(content))
    if is_resized and not rules.is_drawing:
        notes.append(f"its images are resized, as image_size makes their longer side {rules.side}")


def _ranks(found: list[_Fitted]) -> list[bytes]:
    """Rank images by what the default settings make of them, and equal ones by their sources.

    No setting can then move an image to another split.
    """
    drawings = [each.drawing for each in found if each.drawing is not None]
    pad = len({drawing.shape for drawing in drawings}) > 1
    ranks = [_rank((centred(each, RANKING_SIDE) if pad else each).tobytes()) for each in drawings]
    sources = [each.source for each in found]
    # Vectors that make the same drawing would go to the same split, which would not be random.
    are_vectors = any(each.image.ndim == 1 for each in found)
    if are_vectors and len(set(ranks)) < MIN_DISTINCT * len(set(sources)):
        return sources
    return [rank + source for rank, source in zip(ranks, sources, strict=True)]


def _large_enough(classes: Classes, rules: ImageRules, notes: list[str]) -> Classes:
    """Drop small classes, and order the rest by content, so that file names do not matter."""
    small = [name for name, drawings in classes.items() if len(drawings) < rules.min_class_size]
    if small:
        notes.append(f"left out, as under min_class_size: {some(map(repr, small))}")
    kept = sorted(classes.keys() - set(small), key=lambda name: _rank(ascii(name).encode()))
    return {name: sorted(classes[name], key=lambda each: each[0]) for name in kept}


def _completed(given: dict[str, Classes], notes: list[str]) -> dict[str, Classes]:
    """Take the splits that are missing out of the training images."""
    train = given.get("", given.get("train"))
    if not train or given.keys() == set(SPLITS):
        return given
    many = len(train) >= CLASSES_TO_HOLD_OUT
    if len(given) == 1:
        return _divided(train, ("val", "test"), many)
    if "val" in given:
        notes.append("it has no test split, so its validation images are used as one")
    test = given.get("test", given.get("val", {}))
    # Validation is to resemble the test: it has new classes only if the test has.
    return _divided(train, ("val",), many and not train.keys() & test.keys()) | {"test": test}


def _divided(classes: Classes, held_out: tuple[str, ...], whole: bool) -> dict[str, Classes]:
    """Give each split in `held_out` a fifth: of the classes if `whole`, and else of each class."""
    if whole:
        return {key: dict(part) for key, part in _fifths(list(classes.items()), held_out).items()}
    if small := [name for name, members in classes.items() if len(members) < 5]:
        raise InputError(
            f"a class needs 5 images to be in every split, unlike {some(map(repr, small))}: "
            "min_class_size leaves small classes out"
        )
    parts = {name: _fifths(members, held_out) for name, members in classes.items()}
    return {key: {name: parts[name][key] for name in classes} for key in ("train", *held_out)}


def _fifths(items: list, held_out: tuple[str, ...]) -> dict[str, list]:
    fifth = len(items) // 5
    parts = {split: items[at * fifth : (at + 1) * fifth] for at, split in enumerate(held_out)}
    return parts | {"train": items[len(held_out) * fifth :]}


def _rank(content: bytes) -> bytes:
    return hashlib.sha256(content).digest()
