"""Encoders and decoders. Images are flat: (..., pixels)."""

from abc import ABC, abstractmethod
from typing import ClassVar

from torch import Tensor, nn
from torch.nn import functional as F

from trainables.vae.config import SharedConfig
from trainables.vae.densities import Gaussian
from trainables.vae.layers import Linear, Weights
from trainables.vae.streams import Stream


class Network(nn.Module, ABC):
    # Whether every parameter is in a `Linear`, which lets MAML use its low-rank form.
    only_linear_layers: ClassVar[bool] = False

    @abstractmethod
    def encode(self, images: Tensor, weights: Weights) -> Gaussian:
        """q(z | x), in the type of the parameters."""

    @abstractmethod
    def decode(self, z: Tensor, weights: Weights) -> Tensor:
        """The Bernoulli logits of p(x | z)."""


class DenseNetwork(Network):
    """Two gated layers each way, as in the VampPrior paper (Tomczak and Welling, 2018)."""

    only_linear_layers = True

    def __init__(self, config: SharedConfig, pixels: int, stream: Stream) -> None:
        super().__init__()
        hidden, latent = config.hidden_dim, config.latent_dim
        self.encoder1 = Linear(pixels, 2 * hidden, stream)
        self.encoder2 = Linear(hidden, 2 * hidden, stream)
        self.posterior = Linear(hidden, 2 * latent, stream)
        self.decoder1 = Linear(latent, 2 * hidden, stream)
        self.decoder2 = Linear(hidden, 2 * hidden, stream)
        self.logits = Linear(hidden, pixels, stream)

    def encode(self, images: Tensor, weights: Weights) -> Gaussian:
        hidden = weights.gated(self.encoder2, weights.gated(self.encoder1, images))
        both = weights.linear(self.posterior, hidden).to(self.posterior.bias.dtype)
        mean, log_variance = both.chunk(2, -1)
        return Gaussian(mean, F.hardtanh(log_variance, -6, 2))

    def decode(self, z: Tensor, weights: Weights) -> Tensor:
        hidden = weights.gated(self.decoder2, weights.gated(self.decoder1, z))
        return weights.linear(self.logits, hidden)


NETWORKS = {"dense": DenseNetwork}
