"""What a model draws: sheets of small images, and a map of its latent space. Values are 0 to 1."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from PIL import Image, ImageDraw
from torch import Tensor
from torch.nn import functional as F

from trainables.vae.likelihoods import intensities
from trainables.vae.model import Autoencoder
from trainables.vae.priors import VampPrior
from trainables.vae.streams import Stream

COLUMNS = 10
ROWS = 4
MAP_SIDE = 300  # pixels
MAP_POINTS = 100  # of each class, or ten times as many without labels
# One colour for each class on the map: Tableau's ten, as in matplotlib.
_COLOURS = "1f77b4 ff7f0e 2ca02c d62728 9467bd 8c564b e377c2 7f7f7f bcbd22 17becf"


@torch.no_grad()
def sheets(model: Autoencoder, images: Tensor, stream: Stream) -> dict[str, Tensor]:
    """Return sheets of reconstructions of `images`, samples and the prior's components, by name.

    Every other row of the reconstructions is the originals. Vectors have no sheets.
    """
    if model.config.has_vectors:
        return {}
    count, images = COLUMNS * ROWS, images[: COLUMNS * ROWS // 2]
    decoded = model.generate(model.posterior_of(images).mean)
    rows = zip(intensities(images).float().split(COLUMNS), decoded.split(COLUMNS), strict=True)
    drawn = {"reconstructions": torch.cat([_sheet(model, row) for pair in rows for row in pair])}
    noise, weights = stream.normal(count, model.latent_dim), model.weights()
    if (z := model.prior.sample(model.network, weights, noise, stream)) is not None:
        drawn["samples"] = _sheet(model, model.generate(z))
    if components := model.components(weights):
        drawn["components"] = _sheet(model, model.generate(components.mean[:count]))
    if isinstance(model.prior, VampPrior):
        drawn["pseudo_inputs"] = _sheet(model, model.prior.images[:count].clamp(0, 1))
    return drawn


@torch.no_grad()
def latent_map(model: Autoencoder, images: Tensor, sizes: Sequence[int]) -> Tensor:
    """Return the posterior means of ten classes as dots, and the prior's Gaussians as ellipses.

    `images` comes class after class, in classes of these `sizes`. The plane is that of the dots'
    first two principal components, and an ellipse is at one standard deviation.
    """
    colours, limit = _COLOURS.split(), MAP_POINTS * (10 if len(sizes) == 1 else 1)
    classes = [part[:limit] for part in images.split(list(sizes))[: len(colours)]]
    means = [model.posterior_of(part).mean.cpu() for part in classes]
    centre = (points := torch.cat(means)).mean(0)
    axes = torch.linalg.svd(points - centre, full_matrices=False).Vh[:2].T
    axes = F.pad(axes, (0, 2 - axes.shape[1]))
    outlines = _outlines(model, axes) - centre @ axes
    reach = torch.cat([(points - centre) @ axes, outlines.mean(1)]).abs().quantile(0.99)
    side = 2 * MAP_SIDE  # It is drawn at twice the size, and then shrunk to smooth the edges.
    zoom = side / 2 / (1.15 * float(reach) or 1)
    pen = ImageDraw.Draw(picture := Image.new("RGB", (side, side), "white"))
    for outline in (side / 2 + zoom * outlines).clamp(-side, 2 * side):
        pen.line(outline.flatten().tolist(), fill="#b0b0b0", width=2)
    for colour, part in zip(colours, means, strict=False):
        for x, y in (side / 2 + zoom * (part - centre) @ axes).tolist():
            pen.ellipse((x - 4, y - 4, x + 4, y + 4), fill=f"#{colour}")
    return torch.tensor(np.asarray(picture.reduce(2))) / 255


def _outlines(model: Autoencoder, axes: Tensor) -> Tensor:
    """The prior's Gaussians in the plane, as (components, points, 2). A custom prior has none."""
    mean = log_variance = torch.zeros(int(":" not in model.config.prior), model.latent_dim)
    if components := model.components(model.weights()):
        mean, log_variance = (part[:200].cpu() for part in components)
    variances, turns = torch.linalg.eigh(axes.T @ (log_variance.exp().unsqueeze(-1) * axes))
    angles = torch.linspace(0, 2 * math.pi, 49)
    circle = torch.stack([angles.cos(), angles.sin()], -1)
    return (mean @ axes).unsqueeze(1) + (circle * variances.clamp(0).sqrt().unsqueeze(1)) @ turns.mT


def _sheet(model: Autoencoder, images: Tensor) -> Tensor:
    """Lay out (images, pixels) in rows, each image in a grey frame. Ink is drawn dark on white."""
    config = model.config
    shades = (1 - images if config.is_drawing else images).view(-1, *config.image_shape)
    framed = F.pad(shades, (1, 1, 1, 1), value=0.85).permute(0, 2, 3, 1)
    rows = F.pad(framed, (0,) * 7 + (-len(images) % COLUMNS,), value=1).unflatten(0, (-1, COLUMNS))
    return rows.transpose(1, 2).flatten(0, 1).flatten(1, 2).squeeze(-1)
