"""Linear layers, and the one place where a model's parameters are put to use."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from trainables.vae.streams import Stream


class Linear(nn.Module):
    """He-normal weights and uniform biases, drawn from a given stream. `Weights` applies them."""

    def __init__(self, inputs: int, outputs: int, stream: Stream) -> None:
        super().__init__()
        self.weight = nn.Parameter(stream.normal(outputs, inputs) * math.sqrt(2 / inputs))
        self.bias = nn.Parameter((2 * stream.uniform(outputs) - 1) / math.sqrt(inputs))


class Weights:
    """How one pass applies a model's parameters; here, as they are, with products in `dtype`.

    Networks and priors reach their parameters only through this class, so they are written once
    and still run with each task's own weights (`maml`) or with packed ones (`likelihood`).
    """

    def __init__(self, dtype: torch.dtype | None = None) -> None:
        self.dtype = dtype
        self._cast: dict[Linear, tuple[Tensor, Tensor]] = {}

    def cast(self, layer: Linear) -> tuple[Tensor, Tensor]:
        """A layer's weight and bias in the type of the products, converted once per pass."""
        if layer not in self._cast:
            self._cast[layer] = layer.weight.to(self.dtype), layer.bias.to(self.dtype)
        return self._cast[layer]

    def linear(self, layer: Linear, x: Tensor) -> Tensor:
        return F.linear(x.to(self.dtype), *self.cast(layer))

    def gated(self, layer: Linear, x: Tensor) -> Tensor:
        """linear(x) · σ(linear'(x)), where `layer` holds both, so that they are one product."""
        return F.glu(self.linear(layer, x))

    def value(self, parameter: Tensor) -> Tensor:
        """A parameter of the prior that belongs to no layer."""
        return parameter
