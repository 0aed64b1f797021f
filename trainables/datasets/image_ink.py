"""Any picture as a small square of ink, from 0 for the background to 255."""

import numpy as np
from PIL import Image, ImageOps


def to_ink(image: Image.Image, side: int, ink: str) -> bytes:
    """`ink` says whether the drawing is "dark" or "light"; with "auto" its border tells."""
    grey = _grey(ImageOps.exif_transpose(image))
    if ink == "dark" or (ink == "auto" and _has_light_background(np.asarray(grey))):
        grey = ImageOps.invert(grey)
    scale = side / max(grey.size)
    width, height = (max(1, round(length * scale)) for length in grey.size)
    # Shrinking fades thin strokes, which the threshold would then erase.
    small = ImageOps.autocontrast(grey.resize((width, height), Image.Resampling.BILINEAR))
    square = Image.new("L", (side, side))
    square.paste(small, ((side - width) // 2, (side - height) // 2))
    return square.tobytes()


def _grey(image: Image.Image) -> Image.Image:
    if image.mode.startswith(("I", "F")):  # Pillow would clip deep pixels, not scale them
        deep = np.asarray(image, float)
        return Image.fromarray((255 * (deep - deep.min()) / (np.ptp(deep) or 1)).astype(np.uint8))
    grey, alpha = image.convert("RGBA").convert("LA").split()
    opacity = np.asarray(alpha)
    if opacity.min() == 255:
        return grey
    is_light = opacity.any() and np.average(np.asarray(grey), weights=opacity) > 127
    return Image.composite(grey, Image.new("L", grey.size, 0 if is_light else 255), alpha)


def _has_light_background(grey: np.ndarray) -> bool:
    border = np.concatenate([grey[0], grey[-1], grey[:, 0], grey[:, -1]])
    return bool(np.median(border) >= (int(grey.min()) + int(grey.max()) + 1) / 2)
