"""A network and a prior make a model; its loss is a pure function of parameters and a batch."""

import traceback
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor, nn

from trainables.vae.config import SharedConfig
from trainables.vae.densities import Gaussian, bernoulli_log_likelihood
from trainables.vae.layers import Weights
from trainables.vae.networks import NETWORKS
from trainables.vae.priors import PRIORS
from trainables.vae.streams import Stream
from trainables.vae.users import UsersNetwork, UsersPrior

LogDensity = Callable[[Tensor], Tensor]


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
        network = NETWORKS.get(config.network) or UsersNetwork
        prior = PRIORS.get(config.prior) or UsersPrior
        # Two streams, so that runs of one seed start from the same network whatever their prior.
        self.network = network(config, config.side**2, Stream(seed, "network"))
        self.prior = prior(config, config.side**2, Stream(seed, "prior"))
        self.product_dtype: torch.dtype = getattr(torch, config.precision)
        self.latent_dim = config.latent_dim
        self.eval()  # except within a training epoch

    def encode(self, images: Tensor) -> Gaussian:
        """The mean and log-variance of q(z | x) for flat images, (..., pixels)."""
        return self.network.encode(images, self.weights())

    def decode(self, z: Tensor) -> Tensor:
        """The logits of p(x | z); their sigmoid is each pixel's probability of ink."""
        return self.network.decode(z, self.weights()).to(z.dtype)

    def prior_log_density(self, z: Tensor) -> Tensor:
        """log p(z) for (points, latent)."""
        return self.log_prior(self.weights())(z)

    def forward(self, batch: Batch, weights: Weights | None = None) -> Terms:
        weights = weights or self.weights()
        return self.terms(batch, weights, self.log_prior(weights, batch.prior_noise))

    def weights(self) -> Weights:
        return Weights(self.product_dtype)

    def components(self, weights: Weights, noise: Tensor | None = None) -> Gaussian | None:
        return self.prior.components(self.network, weights, noise)

    def log_prior(self, weights: Weights, noise: Tensor | None = None) -> LogDensity:
        return self.prior.log_density(self.network, weights, noise)

    def terms(self, batch: Batch, weights: Weights, log_prior: LogDensity) -> Terms:
        z, log_posterior = self.network.encode(batch.images, weights).sample(batch.noise)
        log_likelihood = bernoulli_log_likelihood(self.network.decode(z, weights), batch.images)
        return Terms(-log_likelihood, log_posterior - log_prior(z))

    def learnt(self) -> dict[str, nn.Parameter]:
        return {name: value for name, value in self.named_parameters() if value.requires_grad}


def try_out(config: SharedConfig) -> None:
    """Score a few images, so that a mistake in the user's own pieces shows before any training."""
    stream = Stream(0)
    batch = Batch(stream.uniform(3, config.side**2) < 0.2, stream.normal(3, config.latent_dim))
    try:
        Autoencoder(config, seed=0)(batch)
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        ours = (str(Path(__file__).parent.parent), str(Path(torch.__file__).parent))
        places = [f" ({f.filename}:{f.lineno})" for f in frames if not f.filename.startswith(ours)]
        raise ValueError(
            f"network {config.network} with prior {config.prior} fails on a trial batch: "
            f"{type(error).__name__}: {error}{''.join(places[-1:])}"
        ) from error
