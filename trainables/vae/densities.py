"""Log-densities in nats, summed over the last axis."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from trainables.vae.cpu.products import native_affine

LOG_2PI = math.log(2 * math.pi)
NEGLIGIBLE = -40.0  # exp of this is lost beside 1, even in float64
LogDensity = Callable[[Tensor], Tensor]  # from (..., points, latent) to (..., points)


class Gaussian(NamedTuple):
    """Diagonal Gaussians, one per row."""

    mean: Tensor
    log_variance: Tensor

    def sample(self, noise: Tensor) -> tuple[Tensor, Tensor]:
        """Return the point that standard normal `noise` stands for, and its log-density."""
        z = torch.addcmul(self.mean, (0.5 * self.log_variance).exp(), noise)
        return z, _log_normal(torch.addcmul(self.log_variance, noise, noise))


def standard_log_density(z: Tensor) -> Tensor:
    """Return the log-density of N(0, I) at (..., d), as (...)."""
    return _log_normal(z.square())


def _log_normal(exponents: Tensor) -> Tensor:
    """`exponents` holds each dimension's squared standard score plus its log-variance."""
    return torch.rsub(exponents.sum(-1), -0.5 * exponents.shape[-1] * LOG_2PI, alpha=0.5)


class Mixture:
    """A mixture of diagonal Gaussians, given as (..., components, d).

    Its weights are equal, or the softmax of `logits`. A component's log-density is linear in
    (z², z), so scoring is one matrix product and no (points, components, d) array is formed.
    """

    def __init__(self, components: Gaussian, logits: Tensor | None = None) -> None:
        mean, log_variance = components
        precision = (-log_variance).exp()
        pull = mean * precision
        self.slopes = torch.cat([precision, pull], -1).mT
        self.offsets = _log_normal(torch.addcmul(log_variance, mean, pull))
        self.log_weight = -math.log(mean.shape[-2])
        if logits is not None:
            self.offsets, self.log_weight = self.offsets + logits.log_softmax(-1), 0

    def log_density(self, z: Tensor) -> Tensor:
        """Return the log-density at (..., points, d), as (..., points)."""
        by_component = native_affine(torch.cat([-0.5 * z * z, z], -1), self.slopes, self.offsets)
        # logsumexp with a floor: far components add nothing but denormals, which are slow.
        top = by_component.detach().amax(-1, keepdim=True)
        shares = F.threshold(by_component - top, NEGLIGIBLE, NEGLIGIBLE).exp()
        return shares.sum(-1).log() + (top.squeeze(-1) + self.log_weight)


def log_density_of(components: Gaussian | None, logits: Tensor | None = None) -> LogDensity:
    """Return the log-density function of the components' mixture, or for None that of N(0, I)."""
    return standard_log_density if components is None else Mixture(components, logits).log_density


def bernoulli_log_likelihood(logits: Tensor, images: Tensor) -> Tensor:
    """Return log p(x | z), as (..., n) and in float32 at least, for logits (..., n, pixels).

    `images` is boolean, and holds n images or one for all.
    """
    logits = logits.to(torch.promote_types(logits.dtype, torch.float32))
    ink = images.view(torch.uint8).to(logits.dtype)  # converts faster than bool does
    if logits.is_cpu:
        return _BernoulliLogLikelihood.apply(logits, ink)
    losses = F.binary_cross_entropy_with_logits(logits, ink.expand_as(logits), reduction="none")
    return -losses.sum(-1)


class _BernoulliLogLikelihood(torch.autograd.Function):
    """Σ x·l − softplus(l), where softplus(l) = (l + |l|)/2 − log σ(|l|).

    On a CPU the logarithm is the slow part, so it is taken of products of sigmoids. Each is at
    least a half, so 120 of them cannot underflow. The gradient is differentiable, as MAML needs.
    """

    @staticmethod
    def forward(ctx: Any, logits: Tensor, ink: Tensor) -> Tensor:
        ctx.save_for_backward(logits, ink)
        if ink.shape[-2] == 1:
            linear = (logits @ (ink - 0.5).mT).squeeze(-1)
        else:
            linear = torch.linalg.vecdot(ink - 0.5, logits)
        magnitudes = logits.abs()
        linear.sub_(magnitudes.sum(-1), alpha=0.5)
        groups = magnitudes.sigmoid_().unflatten(-1, (-1, _group_size(logits.shape[-1])))
        return linear + groups.prod(-1).log_().sum(-1)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        logits, ink = ctx.saved_tensors
        return gradient.unsqueeze(-1) * (ink - logits.sigmoid()), None


@functools.cache
def _group_size(pixels: int) -> int:
    return max(size for size in range(1, 121) if pixels % size == 0)
