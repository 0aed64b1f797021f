"""A network, a prior and a likelihood make a model. Its loss is a pure function of a batch."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from sweeper_common.errors import InputError
from trainables.vae.custom import CustomLikelihood, CustomNetwork, CustomPrior
from trainables.vae.densities import Gaussian, LogDensity
from trainables.vae.layers import Weights
from trainables.vae.leading import Number, add_scaled
from trainables.vae.likelihoods import LIKELIHOODS
from trainables.vae.networks import NETWORKS
from trainables.vae.parameters import Parameters
from trainables.vae.priors import PRIORS
from trainables.vae.streams import Stream


class Batch(NamedTuple):
    """Images, and all the randomness that scoring them takes."""

    images: Tensor  # (..., images, pixels), boolean, bytes for levels, or floats for vectors
    noise: Tensor  # (..., images, latent), standard normal
    prior_noise: Tensor | None = None  # added to a sampled prior's inputs while it is trained


class Terms(NamedTuple):
    """One-sample estimates for each image, in nats. Their sum is the negative ELBO."""

    distortion: Tensor  # −log p(x | z)
    rate: Tensor  # log q(z | x) − log p(z)

    def loss(self, beta: Number) -> Tensor:
        """Return distortion + beta · rate."""
        return add_scaled(self.distortion, self.rate, beta)


class Autoencoder(nn.Module):
    """The model that `config` describes, with initial weights drawn from `seed`."""

    lead: tuple[int, ...] = ()  # In a stack, (runs,): the first axis of every parameter and input.

    def __init__(self, config: Parameters, seed: int) -> None:
        super().__init__()
        network = NETWORKS.get(config.network) or CustomNetwork
        prior = PRIORS.get(config.prior) or CustomPrior
        # Two streams, so that runs of one seed start from the same network whatever their prior.
        self.network = network(config, Stream(seed, "network"))
        self.prior = prior(config, Stream(seed, "prior"))
        built_in = LIKELIHOODS.get(config.likelihood)
        self.likelihood = built_in(config) if built_in else CustomLikelihood(config, seed)
        self.product_dtype: torch.dtype = getattr(torch, config.precision)
        self.config, self.latent_dim = config, config.latent_dim
        self.eval()  # except within a training epoch
        self._adapting = self._names_in(config.adapt)

    def posterior_of(self, images: Tensor) -> Gaussian:
        """Return the mean and log-variance of q(z | x) for flat images, (..., pixels)."""
        return self.network.encode(self.likelihood.inputs(images), self.weights())

    def decode(self, z: Tensor) -> Tensor:
        """Return the decoder's output for (..., latent), as (..., pixels)."""
        return self.network.decode(z, self.weights()).to(z.dtype)

    def generate(self, z: Tensor) -> Tensor:
        """Return the flat images, from 0 to 1, that (..., latent) decodes to."""
        return self.likelihood.render(self.decode(z), self.weights())

    def prior_log_density(self, z: Tensor) -> Tensor:
        """Return log p(z) for (points, latent)."""
        return self.log_prior(self.weights())(z)

    def forward(self, batch: Batch, weights: Weights | None = None) -> Terms:
        """Return the terms of a batch, under these `weights` or else the model's own."""
        used = weights or self.weights()
        # The prior comes last, so that batch norm sees the images before VampPrior's own.
        return self.terms(batch, used, lambda z: self.log_prior(used, batch.prior_noise)(z))

    def weights(self) -> Weights:
        """Return the model's own parameters, for one pass."""
        return Weights(self.product_dtype)

    def components(self, weights: Weights, noise: Tensor | None = None) -> Gaussian | None:
        """Return the prior's Gaussians, or None. `noise` perturbs a sampled prior in training."""
        return self.prior.components(self.network, weights, noise)

    def log_prior(self, weights: Weights, noise: Tensor | None = None) -> LogDensity:
        """Return the function log p(z). `noise` perturbs a sampled prior in training."""
        return self.prior.log_density(self.network, weights, noise)

    def terms(self, batch: Batch, weights: Weights, log_prior: LogDensity) -> Terms:
        """Return the terms of a batch, for a prior whose density is given."""
        posterior = self.network.encode(self.likelihood.inputs(batch.images), weights)
        z, log_posterior = posterior.sample(batch.noise)
        decoded = self.network.decode(z, weights)
        log_likelihood = self.likelihood.log_prob(decoded, batch.images, weights)
        return Terms(-log_likelihood, log_posterior - log_prior(z))

    def learnt(self) -> dict[str, nn.Parameter]:
        """Return the parameters that are trained, by name."""
        return {name: value for name, value in self.named_parameters() if value.requires_grad}

    def adapting(self) -> dict[str, nn.Parameter]:
        """Return those of them that a step on a class's support images changes."""
        return {name: value for name, value in self.learnt().items() if name in self._adapting}

    def _names_in(self, adapt: str) -> set[str]:
        if adapt == "all":
            return set(self.learnt())
        parts = self.network.parts()
        parts["prior"] = list(self.prior.parameters())
        parts["decoder"] = [*parts["decoder"], *self.likelihood.parameters()]
        chosen = {parameter for part in adapt.split("+") for parameter in parts[part]}
        if not (names := {name for name, value in self.learnt().items() if value in chosen}):
            raise InputError(f"adapt is {adapt}, which has no learnt parameter")
        return names
