"""Log-densities in nats, summed over the last axis."""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor

LOG_2PI = math.log(2 * math.pi)


class Gaussian(NamedTuple):
    """Diagonal Gaussians, one per row."""

    mean: Tensor
    log_variance: Tensor

    def sample(self, noise: Tensor) -> tuple[Tensor, Tensor]:
        """The point that standard normal `noise` stands for, and its log-density."""
        z = torch.addcmul(self.mean, (0.5 * self.log_variance).exp(), noise)
        return z, standard_log_density(noise) - 0.5 * self.log_variance.sum(-1)


def standard_log_density(z: Tensor) -> Tensor:
    return -0.5 * ((z * z).sum(-1) + z.shape[-1] * LOG_2PI)


class Mixture:
    """Equally weighted Gaussians, (..., components, d), in the form that makes scoring a product.

    A component's log-density is linear in (z², z), so no (points, components, d) array is formed.
    """

    def __init__(self, components: Gaussian) -> None:
        mean, log_variance = components
        count, dimensions = mean.shape[-2:]
        precision = (-log_variance).exp()
        pull = mean * precision
        self.slopes = torch.cat([-0.5 * precision, pull], -1).mT
        self.offsets = -0.5 * (mean * pull + log_variance).sum(-1).unsqueeze(-2)
        self.constant = -0.5 * dimensions * LOG_2PI - math.log(count)

    def log_density(self, z: Tensor) -> Tensor:
        """(..., points, d) to (..., points)."""
        by_component = torch.cat([z * z, z], -1) @ self.slopes + self.offsets
        return by_component.logsumexp(-1) + self.constant


def bernoulli_log_likelihood(logits: Tensor, images: Tensor) -> Tensor:
    """log p(images | logits), in the type of `images`, which broadcast against the logits."""
    return _BernoulliLogLikelihood.apply(logits.to(images.dtype), images)


class _BernoulliLogLikelihood(torch.autograd.Function):
    """Σ x·l − softplus(l), where softplus(l) = (l + |l|)/2 − log σ(|l|).

    The logarithm is the dear part, so it is taken of products of up to 16 sigmoids. They are all
    at least a half, and cannot underflow. The gradient is itself differentiable, as MAML needs.
    """

    generate_vmap_rule = True

    @staticmethod
    def forward(logits: Tensor, images: Tensor) -> Tensor:
        magnitudes = logits.abs()
        linear = (logits * (images - 0.5)).sum(-1) - 0.5 * magnitudes.sum(-1)
        groups = magnitudes.sigmoid_().unflatten(-1, (math.gcd(logits.shape[-1], 16), -1))
        return linear + groups.prod(-2).log_().sum(-1)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Tensor, Tensor], output: Tensor) -> None:
        ctx.save_for_backward(*inputs)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        logits, images = ctx.saved_tensors
        return gradient.unsqueeze(-1) * (images - logits.sigmoid()), None
