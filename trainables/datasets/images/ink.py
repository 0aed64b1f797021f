"""Any picture as a small one of bytes: a drawing's ink, or a photograph's own values."""

import numpy as np
from PIL import Image, ImageChops, ImageOps

_ONE_SHADE = 32  # levels of grey within which a shape on transparency has no drawing on it


def to_ink(image: Image.Image, side: int, ink: str) -> np.ndarray:
    """Return (1, height, width) bytes of ink, from 0 for the background to 255.

    The longer side becomes `side`. `ink` says whether the drawing is "dark" or "light". With
    "auto", its background decides.
    """
    grey, alpha = _grey_and_alpha(ImageOps.exif_transpose(image))
    drawing = _light_on_dark(grey, alpha, ink)
    # Shrinking fades thin strokes, which the threshold would then erase.
    return np.asarray(ImageOps.autocontrast(_fitted(drawing, side)))[None]


def to_levels(image: Image.Image, side: int, kind: str) -> np.ndarray:
    """Return the image's own values on black, as (channels, height, width) bytes.

    The longer side becomes `side`. `kind` is "grey" for one channel, or "colour" for three.
    """
    if image.mode.startswith("I"):
        image = Image.fromarray((np.asarray(image).clip(0, 65535) // 257).astype(np.uint8))
    elif image.mode == "F":
        image = Image.fromarray(in_bytes(np.asarray(image)))
    black = Image.new("RGBA", image.size, "black")
    opaque = Image.alpha_composite(black, image.convert("RGBA"))
    fitted = _fitted(opaque.convert("RGB" if kind == "colour" else "L"), side)
    return np.stack([np.asarray(channel) for channel in fitted.split()])


def as_drawing(values: np.ndarray) -> Image.Image:
    """Return the image of an array, with values that are no bytes stretched to full contrast."""
    return Image.fromarray(values if values.dtype == np.uint8 else in_bytes(values))


def centred(pixels: np.ndarray, side: int) -> np.ndarray:
    """Return (channels, height, width) in the middle of a black square."""
    spare = [side - length for length in pixels.shape[1:]]
    return np.pad(pixels, [(0, 0), *((each // 2, each - each // 2) for each in spare)])


def in_bytes(values: np.ndarray) -> np.ndarray:
    """Return the values stretched to the range 0 to 255. Pillow would clip them instead."""
    values = values.astype(float)
    return (255 * (values - values.min()) / (np.ptp(values) or 1)).round().astype(np.uint8)


def _fitted(image: Image.Image, side: int) -> Image.Image:
    scale = side / max(image.size)
    width, height = (max(1, round(length * scale)) for length in image.size)
    return image.resize((width, height), Image.Resampling.BILINEAR)


def _grey_and_alpha(image: Image.Image) -> tuple[Image.Image, ...]:
    if image.mode.startswith(("I", "F")):
        image = Image.fromarray(in_bytes(np.asarray(image)))
    return image.convert("RGBA").convert("LA").split()


def _light_on_dark(grey: Image.Image, alpha: Image.Image, ink: str) -> Image.Image:
    """The background is the border, or within a transparent one, most of what is visible."""
    shades, opacity = np.asarray(grey), np.asarray(alpha)
    opaque = opacity >= opacity.max() / 2
    visible = background = shades[opaque]
    if opaque.all():
        background = np.concatenate([shades[0], shades[-1], shades[:, 0], shades[:, -1]])
    elif np.ptp(visible) < _ONE_SHADE:
        return alpha
    is_light = np.median(background) > (int(visible.min()) + int(visible.max())) / 2
    if ink == "dark" or (ink == "auto" and is_light):
        grey = ImageOps.invert(grey)
    return ImageChops.multiply(grey, alpha)
