"""The four priors. Each learnt one is a way to make the components of a Gaussian mixture."""

import itertools

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from trainables.vae.densities import Gaussian, LogDensity, log_density_of
from trainables.vae.layers import Linear, Weights
from trainables.vae.networks import Network
from trainables.vae.parameters import Parameters
from trainables.vae.streams import Stream


class Prior(nn.Module):
    """A density over the latent space, built as `Class(config, stream)`.

    Each method takes the model's `network` and the `weights` of this pass.
    """

    noise_shape: tuple[int, ...] | None = None  # of the noise that one training pass takes

    def __init__(self, config: Parameters, stream: Stream) -> None:
        super().__init__()
        is_learnt = config.mixture_weights == "learnt"
        is_learnt &= "mixture_weights" not in config.inapplicable()
        self.logits = nn.Parameter(torch.zeros(config.components)) if is_learnt else None

    def mixture_logits(self, weights: Weights) -> Tensor | None:
        """Return the logits of the mixture's weights, or None if those are equal."""
        return None if self.logits is None else weights.value(self.logits)

    def components(
        self, network: Network, weights: Weights, noise: Tensor | None
    ) -> Gaussian | None:
        """Return the mixture's Gaussians, (..., components, latent), or None for no mixture."""
        return None

    def log_density(self, network: Network, weights: Weights, noise: Tensor | None) -> LogDensity:
        """Return the function log p(z). `noise` has `noise_shape`, or is None outside training."""
        return log_density_of(
            self.components(network, weights, noise), self.mixture_logits(weights)
        )

    def sample(
        self, network: Network, weights: Weights, noise: Tensor, stream: Stream
    ) -> Tensor | None:
        """Return a point for each row of standard normal `noise`, or None if it cannot sample."""
        if (components := self.components(network, weights, None)) is None:
            return noise
        places = stream.uniform(len(noise))
        chosen = (places * len(components.mean)).long()
        if self.logits is not None:
            chosen = torch.bucketize(places, self.logits.softmax(-1).cumsum(-1)[:-1], right=True)
        return Gaussian(*(part[chosen] for part in components)).sample(noise)[0]


class StandardPrior(Prior):
    """N(0, I)."""


class MixturePrior(Prior):
    """Free means and log-variances."""

    def __init__(self, config: Parameters, stream: Stream) -> None:
        super().__init__(config, stream)
        draws = stream.normal(config.components, config.latent_dim)
        self.mean = nn.Parameter(config.mog_init_std * draws)
        self.log_variance = nn.Parameter(torch.zeros_like(self.mean))

    def components(self, network: Network, weights: Weights, noise: Tensor | None) -> Gaussian:
        return Gaussian(weights.value(self.mean), weights.value(self.log_variance))


class VampPrior(Prior):
    """The posteriors of learnt images (Tomczak and Welling, 2018)."""

    def __init__(self, config: Parameters, stream: Stream) -> None:
        super().__init__(config, stream)
        self.has_vectors = config.has_vectors
        draws = stream.normal(config.components, config.pixels)
        self.images = nn.Parameter(draws if self.has_vectors else 0.05 + 0.01 * draws)

    def components(self, network: Network, weights: Weights, noise: Tensor | None) -> Gaussian:
        images = weights.value(self.images)  # Vectors are standardised, and have no bounds.
        return network.encode(images if self.has_vectors else F.hardtanh(images, 0, 1), weights)


class PseudoInputsPrior(Prior):
    """Means from a small network of its own, and free log-variances (Negri et al.)."""

    def __init__(self, config: Parameters, stream: Stream) -> None:
        super().__init__(config, stream)
        shape = config.components, config.pseudo_dim
        self.centres = nn.Parameter(stream.normal(*shape), config.pseudo_centres == "learnt")
        hidden = [config.pseudo_width] * (config.pseudo_layers - 1)
        widths = itertools.pairwise([config.pseudo_dim, *hidden, config.latent_dim])
        self.layers = [Linear(*pair, stream) for pair in widths]
        for number, layer in enumerate(self.layers, 1):
            self.add_module(f"layer{number}", layer)
        self.log_variance = nn.Parameter(torch.zeros(config.components, config.latent_dim))
        self.noise_shape = shape if config.pseudo_std else None

    def components(self, network: Network, weights: Weights, noise: Tensor | None) -> Gaussian:
        x = weights.value(self.centres)
        if noise is not None:
            x = x + (noise if noise.dim() == x.dim() else noise.unsqueeze(-3))  # Tasks share it.
        for layer in self.layers:
            x = F.elu(weights.linear(layer, x))
        return Gaussian(x.to(self.centres.dtype), weights.value(self.log_variance))


PRIORS: dict[str, type[Prior]] = {
    "standard": StandardPrior,
    "mog": MixturePrior,
    "vamp": VampPrior,
    "pseudo_inputs": PseudoInputsPrior,
}
