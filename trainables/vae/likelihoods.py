"""The likelihoods p(x | z). A decoder gives one number for each pixel, whichever is used."""

import math
from abc import ABC, abstractmethod
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from trainables.vae.densities import LOG_2PI, bernoulli_log_likelihood
from trainables.vae.layers import Weights
from trainables.vae.parameters import Parameters

WHITE = 255


def intensities(images: Tensor) -> Tensor:
    """Return bytes as floats from 0 to 1, and anything else as it is."""
    return images / WHITE if images.dtype == torch.uint8 else images


class Likelihood(nn.Module, ABC):
    """A distribution of images given the decoder's output, built as `Class(config)`.

    It also knows the data's units, from which the networks are shielded.
    """

    centre: Tensor | float
    spread: Tensor | float

    def __init__(self, config: Parameters) -> None:
        super().__init__()
        self.has_vectors = config.has_vectors
        if self.has_vectors:
            self.register_buffer("centre", torch.zeros(config.pixels))
            self.register_buffer("spread", torch.ones(config.pixels))
        else:
            self.centre, self.spread = 0.5, 0.25

    def measure(self, train: Tensor) -> None:
        """Take the mean and standard deviation of each value of the training vectors."""
        if self.has_vectors:
            spread, centre = torch.std_mean(train.double(), 0, correction=0)
            self.centre, self.spread = centre.float(), spread.where(spread > 0, 1).float()

    def inputs(self, images: Tensor) -> Tensor:
        """Return what the encoder takes: pixels from 0 to 1, or standardised vectors."""
        return self._standardised(images) if self.has_vectors else intensities(images)

    def _standardised(self, values: Tensor) -> Tensor:
        return (values - _beside(self.centre, values)) / _beside(self.spread, values)

    def _bounded(self, values: Tensor) -> Tensor:
        return values if self.has_vectors else values.clamp(0, 1)

    @abstractmethod
    def log_prob(self, decoded: Tensor, images: Tensor, weights: Weights) -> Tensor:
        """Return log p(x | z), as (..., n), for `decoded` (..., n, pixels).

        `images` holds n images, or one for all.
        """

    @abstractmethod
    def render(self, decoded: Tensor, weights: Weights) -> Tensor:
        """Return the centre of each pixel's distribution, for an image from 0 to 1."""


class Bernoulli(Likelihood):
    """Boolean pixels. The decoder gives their logits."""

    def log_prob(self, decoded: Tensor, images: Tensor, weights: Weights) -> Tensor:
        return bernoulli_log_likelihood(decoded, images)

    def render(self, decoded: Tensor, weights: Weights) -> Tensor:
        return decoded.sigmoid()


class DiscretisedLogistic(Likelihood):
    """Pixels of 256 levels, as bytes: a logistic on the scale 0 to 1, rounded and clipped.

    Each pixel has a learnt scale s, and the location 1/2 + s · output. In these units the loss is
    about as curved in the output as Bernoulli's is in a logit, so MAML's step suits both.
    """

    INITIAL_SCALE = 0.1

    def __init__(self, config: Parameters) -> None:
        super().__init__(config)
        self.log_scale = nn.Parameter(torch.full((config.pixels,), math.log(self.INITIAL_SCALE)))

    def log_prob(self, decoded: Tensor, images: Tensor, weights: Weights) -> Tensor:
        """σ(b) − σ(a) is σ(b)·σ(−a)·(1 − exp(a − b)), which cannot cancel to zero in the tails."""
        width = (-self._log_scale(decoded, weights)).exp() / WHITE  # of a level, in units of s
        lower_edges = images.to(width.dtype) - (WHITE + 1) / 2
        lower = lower_edges * width - decoded
        has_lower, has_upper = images > 0, images < WHITE  # The end levels take the tails.
        inner = (-(-width).expm1()).log() * (has_lower & has_upper)
        edges = F.softplus(lower) * has_lower + F.softplus(-width - lower) * has_upper
        return inner.sum(-1) - edges.sum(-1)

    def render(self, decoded: Tensor, weights: Weights) -> Tensor:
        return (0.5 + self._log_scale(decoded, weights).exp() * decoded).clamp(0, 1)

    def _log_scale(self, decoded: Tensor, weights: Weights) -> Tensor:
        return _beside(weights.value(self.log_scale), decoded)


class Normal(Likelihood):
    """A density of pixels from 0 to 1, or of vectors in their own units.

    The decoder gives the mean in standard units. Each value has a learnt standard deviation, with
    a floor, since one that never varies would otherwise have an unbounded density.
    """

    FLOOR = 0.02

    def __init__(self, config: Parameters) -> None:
        super().__init__(config)
        self.log_scale = nn.Parameter(torch.zeros(config.pixels))

    def log_prob(self, decoded: Tensor, images: Tensor, weights: Weights) -> Tensor:
        scale = self.FLOOR + _beside(weights.value(self.log_scale), decoded).exp()
        scores = (self._standardised(intensities(images)) - decoded) / scale
        normaliser = (scale * _beside(self.spread, decoded)).log() + LOG_2PI / 2
        return -0.5 * scores.square().sum(-1) - normaliser.sum(-1)

    def render(self, decoded: Tensor, weights: Weights) -> Tensor:
        return self._bounded(self.centre + self.spread * decoded)


def _beside(value: Tensor | float, other: Tensor) -> Any:
    """Shape a value for each pixel, whose leading axes `other` starts with, to broadcast on it."""
    if not isinstance(value, Tensor):
        return value
    return value.unflatten(-1, (*[1] * (other.dim() - value.dim()), -1))


LIKELIHOODS: dict[str, type[Likelihood]] = {
    "bernoulli": Bernoulli,
    "logistic": DiscretisedLogistic,
    "gaussian": Normal,
}
