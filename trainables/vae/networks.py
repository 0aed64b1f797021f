"""Encoders and decoders. Images are flat: (..., pixels)."""

import math
from abc import ABC, abstractmethod
from typing import Any

from torch import Tensor, nn
from torch.nn import functional as F

from trainables.vae.densities import Gaussian
from trainables.vae.layers import Conv, Linear, Weights
from trainables.vae.parameters import Parameters
from trainables.vae.streams import Stream


class Network(nn.Module, ABC):
    """An encoder and a decoder, built as `Class(config, stream)`."""

    widest = 0  # the most values that a layer makes of one point, if no weight's shape shows it

    @abstractmethod
    def encode(self, images: Tensor, weights: Weights) -> Gaussian:
        """Return q(z | x) for (..., pixels), in the type of the parameters."""

    @abstractmethod
    def decode(self, z: Tensor, weights: Weights) -> Tensor:
        """Return a number for each pixel, which the likelihood interprets, for (..., latent)."""

    def parts(self) -> dict[str, list[Tensor]]:
        """Return the parameters of the "encoder" and of the "decoder"."""
        found: dict[str, list[Tensor]] = {"encoder": [], "decoder": []}
        for name, parameter in self.named_parameters():
            encodes = name.startswith(("encoder", "posterior"))
            found["encoder" if encodes else "decoder"].append(parameter)
        return found

    def halves(self) -> dict[Tensor, int]:
        """Return the parameters that hold two tensors side by side, each with that axis.

        These are a gated layer's value and gate, and the posterior's mean and log-variance.
        """
        found: dict[Tensor, int] = {}
        for name, layer in self.named_modules():
            if isinstance(layer, Linear | Conv) and name != "logits":
                outputs = -1 if isinstance(layer, Linear) else -3 if layer.transposed else -4
                found |= {layer.weight: outputs, layer.bias: -1}
        return found


class DenseNetwork(Network):
    """Two gated layers each way, as in the VampPrior paper (Tomczak and Welling, 2018)."""

    def __init__(self, config: Parameters, stream: Stream) -> None:
        super().__init__()
        pixels, hidden, latent = config.pixels, config.hidden_dim, config.latent_dim
        self.encoder1 = Linear(pixels, 2 * hidden, stream)
        self.encoder2 = Linear(hidden, 2 * hidden, stream)
        self.posterior = Linear(hidden, 2 * latent, stream)
        self.decoder1 = Linear(latent, 2 * hidden, stream)
        self.decoder2 = Linear(hidden, 2 * hidden, stream)
        self.logits = Linear(hidden, pixels, stream)

    def encode(self, images: Tensor, weights: Weights) -> Gaussian:
        hidden = weights.gated(self.encoder2, weights.gated(self.encoder1, images))
        return _posterior(self.posterior, hidden, weights)

    def decode(self, z: Tensor, weights: Weights) -> Tensor:
        hidden = weights.gated(self.decoder2, weights.gated(self.decoder1, z))
        return weights.linear(self.logits, hidden)


class ConvNetwork(Network):
    """Gated convolutions down to a quarter of the image's sides, and back.

    Inside the network, a side that is no multiple of four is padded, and its output is cropped.
    """

    def __init__(self, config: Parameters, stream: Stream) -> None:
        super().__init__()
        width, (rows, columns) = config.channels, config.lengths
        self.image = config.image_shape
        self.code = width, math.ceil(rows / 4), math.ceil(columns / 4)
        self.padding = 0, -columns % 4, 0, -rows % 4
        self.widest = 8 * math.prod(self.code)
        first = config.colours, 2 * width, 4, 2
        down = first, (width, 4 * width, 4, 2), (2 * width, 2 * width, 3, 1)
        self.encoder: Any = nn.ModuleList(Conv(*sizes, stream) for sizes in down)
        self.posterior = Linear(math.prod(self.code), 2 * config.latent_dim, stream)
        self.spread = Linear(config.latent_dim, 2 * math.prod(self.code), stream)
        up = (width, 4 * width, 3, 1), (2 * width, 2 * width, 4, 2), (width, 2 * width, 3, 1)
        self.decoder: Any = nn.ModuleList(Conv(*sizes, stream, up=True) for sizes in up)
        self.logits = Conv(width, config.colours, 4, 2, stream, up=True)

    def encode(self, images: Tensor, weights: Weights) -> Gaussian:
        hidden = images.unflatten(-1, self.image)
        if any(self.padding):
            hidden = F.pad(hidden, self.padding)
        for layer in self.encoder:
            hidden = weights.gated_conv(layer, hidden)
        return _posterior(self.posterior, hidden.flatten(-3), weights)

    def decode(self, z: Tensor, weights: Weights) -> Tensor:
        hidden = weights.gated(self.spread, z).unflatten(-1, self.code)
        for layer in self.decoder:
            hidden = weights.gated_conv(layer, hidden)
        _, rows, columns = self.image
        return weights.conv(self.logits, hidden)[..., :rows, :columns].flatten(-3)


def _posterior(head: Linear, hidden: Tensor, weights: Weights) -> Gaussian:
    mean, log_variance = weights.linear(head, hidden).to(head.bias.dtype).chunk(2, -1)
    return Gaussian(mean, F.hardtanh(log_variance, -6, 2))


NETWORKS: dict[str, type[DenseNetwork | ConvNetwork]] = {"dense": DenseNetwork, "conv": ConvNetwork}
