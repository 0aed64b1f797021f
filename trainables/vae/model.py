"""A network and a prior make a model; its loss is a pure function of parameters and a batch."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor, nn

from trainables.datasets.images import LAYOUTS
from trainables.vae.config import SharedConfig
from trainables.vae.densities import (
    Gaussian,
    Mixture,
    bernoulli_log_likelihood,
    standard_log_density,
)
from trainables.vae.layers import Weights
from trainables.vae.networks import NETWORKS
from trainables.vae.priors import PRIORS
from trainables.vae.streams import Stream


class Batch(NamedTuple):
    """Images, and all the randomness that scoring them takes."""

    images: Tensor  # (..., images, pixels), boolean
    noise: Tensor  # (..., images, latent), standard normal
    prior_noise: Tensor | None = None  # standard normal, when a sampled prior is being trained


class Terms(NamedTuple):
    """One-sample estimates for each image, in nats. Their sum is the negative ELBO."""

    distortion: Tensor  # −log p(x | z)
    rate: Tensor  # log q(z | x) − log p(z)

    def loss(self, beta: float) -> Tensor:
        return self.distortion.add(self.rate, alpha=beta)


class Autoencoder(nn.Module):
    def __init__(self, config: SharedConfig, seed: int) -> None:
        super().__init__()
        pixels = LAYOUTS[config.dataset].pixels
        # Two streams, so that runs of one seed start from the same network whatever their prior.
        self.network = NETWORKS[config.network](config, pixels, Stream(seed, "network"))
        self.prior = PRIORS[config.prior](config, pixels, Stream(seed, "prior"))
        self.product_dtype: torch.dtype = getattr(torch, config.precision)
        self.latent_dim = config.latent_dim

    def encode(self, images: Tensor) -> Gaussian:
        """The mean and log-variance of q(z | x) for flat images, (..., pixels)."""
        return self.network.encode(images, self.weights())

    def decode(self, z: Tensor) -> Tensor:
        """The logits of p(x | z); their sigmoid is each pixel's probability of ink."""
        return self.network.decode(z, self.weights()).to(z.dtype)

    def prior_log_density(self, z: Tensor) -> Tensor:
        """log p(z) for (points, latent)."""
        return log_density_of(self.components(self.weights()))(z)

    def forward(self, batch: Batch, weights: Weights | None = None) -> Terms:
        weights = weights or self.weights()
        return self.terms(batch, weights, self.components(weights, batch.prior_noise))

    def weights(self) -> Weights:
        return Weights(self.product_dtype)

    def components(self, weights: Weights, noise: Tensor | None = None) -> Gaussian | None:
        return self.prior.components(self.network, weights, noise)

    def terms(self, batch: Batch, weights: Weights, components: Gaussian | None) -> Terms:
        z, log_posterior = self.network.encode(batch.images, weights).sample(batch.noise)
        log_likelihood = bernoulli_log_likelihood(self.network.decode(z, weights), batch.images)
        return Terms(-log_likelihood, log_posterior - log_density_of(components)(z))

    def learnt(self) -> dict[str, nn.Parameter]:
        return {name: value for name, value in self.named_parameters() if value.requires_grad}


def log_density_of(components: Gaussian | None) -> Callable[[Tensor], Tensor]:
    return standard_log_density if components is None else Mixture(components).log_density
