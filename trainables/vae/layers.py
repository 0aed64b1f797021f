"""Linear layers, and the one place where a model's parameters are put to use."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from trainables.vae import products
from trainables.vae.streams import Stream


class Linear(nn.Module):
    """x·weight + bias, as `Weights` applies it. The weights are He-normal, the biases uniform."""

    def __init__(self, inputs: int, outputs: int, stream: Stream) -> None:
        super().__init__()
        self.weight = nn.Parameter(stream.normal(inputs, outputs) * math.sqrt(2 / inputs))
        self.bias = nn.Parameter((2 * stream.uniform(outputs) - 1) / math.sqrt(inputs))


Cast = dict[Linear, tuple[Tensor, Tensor]]  # weights and biases, converted once per step


class Weights:
    """How one pass applies a model's parameters; here, as they are, with products in `dtype`.

    Networks and priors reach their parameters only through this class, so they are written once
    and still run with each task's own weights (`maml`) or with packed ones (`likelihood`).
    """

    affine = staticmethod(products.affine)

    def __init__(self, dtype: torch.dtype, cast: Cast | None = None) -> None:
        self.dtype = dtype
        self.cast = {} if cast is None else cast

    def linear(self, layer: Linear, x: Tensor) -> Tensor:
        if products.suits_ink_affine(x, layer.weight):
            return products.ink_affine(x, layer.weight, layer.bias).to(self.dtype)
        if layer not in self.cast:
            self.cast[layer] = layer.weight.to(self.dtype), layer.bias.to(self.dtype)
        return self.affine(x.to(self.dtype), *self.cast[layer])

    def gated(self, layer: Linear, x: Tensor) -> Tensor:
        """linear(x) · σ(linear'(x)), where `layer` holds both, so that they are one product."""
        return F.glu(self.linear(layer, x))

    def value(self, parameter: Tensor) -> Tensor:
        """A parameter of the prior that belongs to no layer."""
        return parameter
