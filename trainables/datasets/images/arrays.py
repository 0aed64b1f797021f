"""Images or vectors from NumPy's files: an .npy, an .npz, or a folder of .npy files."""

import math
import re
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import Image

from sweeper_common.errors import InputError
from trainables.datasets.images.ink import as_drawing
from trainables.datasets.images.prepared import (
    MAX_IMAGES,
    SPLIT_NAMES,
    UNLABELLED,
    ImageRules,
    Labelled,
    some,
)

MAX_BYTES = 2_000_000_000
MAX_VECTOR = 3 * 64 * 64  # as long as the largest image
MAX_ROUNDING = 0.005  # of a column's standard deviation; the Gaussian's floor is four times that
_ROLES = {"images": "images", "x": "images", "labels": "labels", "y": "labels"}


def read(files: list[Path], rules: ImageRules, notes: list[str]) -> Iterator[Labelled]:
    """Yield the images in these files, and add to `notes` the arrays that are left out.

    Raises `InputError` if the arrays cannot be read, or are no images and labels.
    """
    arrays = _load(files)
    names = _roles(list(arrays))
    if unused := arrays.keys() - names.values():
        notes.append(f"left out, as neither images nor labels: {some(sorted(unused))}")
    given = {split: arrays[names[split, role]] for split, role in names if role == "images"}
    are_vectors = rules.vectors and all(array.ndim == 2 for array in given.values())
    pixels = _as_vectors(given) if are_vectors else {s: _as_images(a) for s, a in given.items()}
    if sum(map(len, pixels.values())) > MAX_IMAGES:
        raise InputError(f"it has more than {MAX_IMAGES:,} images")
    low, high = _range(list(pixels.values()))
    for split, images in pixels.items():
        labels = arrays.get(names.get((split, "labels"), ""), np.full(len(images), UNLABELLED))
        if labels.shape not in ((len(images),), (len(images), 1)):
            raise InputError(f"{len(images):,} images need one label each, not {labels.shape}")
        for label, image in zip(labels.ravel().astype(str), images, strict=True):
            if are_vectors:
                side = math.isqrt(len(image))
                square = image.reshape(side, side) if side**2 == len(image) else None
                yield Labelled(split, str(label), image.astype(np.float32), square)
            elif rules.is_drawing:
                yield Labelled(split, str(label), as_drawing(image), image)
            else:
                levels = (255 * (image.astype(float) - low) / (high - low)).round().astype(np.uint8)
                yield Labelled(split, str(label), Image.fromarray(levels), image)


def _load(files: list[Path]) -> dict[str, np.ndarray]:
    name, arrays = files[0].name, {}
    try:
        if files[0].suffix.lower() == ".npy":
            _check_size(sum(file.stat().st_size for file in files))
            for file in files:
                name = file.stem
                arrays[name] = np.load(file)
            return arrays
        with zipfile.ZipFile(files[0]) as archive:
            _check_size(sum(member.file_size for member in archive.infolist()))
        with np.load(files[0]) as saved:
            for name in saved:
                arrays[name] = saved[name]
        return arrays
    except (zipfile.BadZipFile, zlib.error, EOFError) as error:
        raise InputError(f"it is neither a folder nor a readable .npy or .npz: {error}") from error
    except InputError:
        raise
    except ValueError as error:
        advice = "save labels with astype(str), and images of one size as one array"
        raise InputError(f"cannot read {name} ({error}): {advice}") from error


def _check_size(size: int) -> None:
    if size > MAX_BYTES:
        raise InputError(f"its arrays take more than {MAX_BYTES // 10**9} GB")


def _roles(names: list[str]) -> dict[tuple[str, str], str]:
    """Map (split, "images" or "labels") to an array's name, such as x_train or test_labels."""
    found: dict[tuple[str, str], str] = {}
    for name in sorted(names, key=lambda name: (-len(name), name.swapcase())):
        words = set(re.split("[_-]", name.lower()))
        roles, others = words & _ROLES.keys(), words - _ROLES.keys()
        if len(roles) == 1 and len(others) <= 1 and others <= SPLIT_NAMES.keys():
            split = SPLIT_NAMES[others.pop()] if others else ""
            found.setdefault((split, _ROLES[roles.pop()]), name)
    if ("", "images") in found:
        return {key: name for key, name in found.items() if not key[0]}
    if any(role == "images" for _, role in found):
        return {key: name for key, name in found.items() if (key[0], "images") in found}
    if len(names) == 1:
        return {("", "images"): names[0]}
    raise InputError(f"it needs an array called images, x or x_train, and has {some(names)}")


def _range(splits: list[np.ndarray]) -> tuple[float, float]:
    """The values that stand for black and white: the first usual range that holds them all."""
    low, high = min(float(s.min()) for s in splits), max(float(s.max()) for s in splits)
    usual = [(0, 1), (-1, 1), (0, 255), (low, max(high, low + 1))]
    return next((start, end) for start, end in usual if start <= low and high <= end)


def _as_vectors(splits: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Return each split's (vectors, length), if they are fit for float32."""
    if len(lengths := {array.shape[1] for array in splits.values()}) > 1:
        raise InputError(f"its splits have vectors of different lengths: {sorted(lengths)}")
    for array in splits.values():
        if not array.size or array.shape[1] > MAX_VECTOR:
            raise InputError(
                f"x has the shape {array.shape}: a vector has 1 to {MAX_VECTOR:,} values"
            )
        if array.dtype.kind not in "biuf" or not (np.abs(array.astype(float)) < 1e30).all():
            raise InputError(f"x, of {array.dtype}, should hold finite numbers only")
    if (train := splits.get("", splits.get("train"))) is not None:
        _check_rounding(train)
    return splits


def _check_rounding(vectors: np.ndarray) -> None:
    """A column that float32 rounds to a few values would get far too high a density."""
    exact, varies = vectors.astype(float), (vectors != vectors[0]).any(0)
    rounding = np.abs(exact - vectors.astype(np.float32)).max(0)
    if blurred := np.flatnonzero(varies & (rounding >= MAX_ROUNDING * exact.std(0))).tolist():
        raise InputError(
            f"models compute in float32, which would round away the differences within "
            f"{some(f'x[:, {column}]' for column in blurred)}. Subtract such a column's mean, "
            "and rescale it if its values are tiny"
        )


def _as_images(pixels: np.ndarray) -> np.ndarray:
    """Return (images, height, width), perhaps with three or four channels after those."""
    shape = pixels.shape
    if pixels.ndim == 2 and math.isqrt(shape[1]) ** 2 == shape[1]:
        pixels = pixels.reshape(-1, math.isqrt(shape[1]), math.isqrt(shape[1]))
    if pixels.ndim == 4 and shape[3] > 4:
        pixels = pixels.transpose(0, 2, 3, 1)
    if pixels.ndim == 4 and pixels.shape[3] == 1:
        pixels = pixels[..., 0]
    if pixels.ndim < 3 or pixels.shape[3:] not in ((), (3,), (4,)) or not pixels.size:
        wanted = "(images, height, width)"
        if pixels.ndim == 2:
            wanted += ". Vectors need `likelihood: gaussian`, or one of your own"
        raise InputError(f"images has the shape {shape}, and should be {wanted}")
    if pixels.dtype.kind not in "biuf" or not np.isfinite(pixels).all():
        raise InputError(f"images, of {pixels.dtype}, should hold finite numbers only")
    return pixels
