"""Linear layers, and the one place where a model's parameters are put to use."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from trainables.vae.streams import Stream

SPARSE_FROM = 100_000  # entries in a weight matrix; below this, finding the ink costs too much


class Linear(nn.Module):
    """x·weight + bias, as `Weights` applies it. The weights are He-normal, the biases uniform."""

    def __init__(self, inputs: int, outputs: int, stream: Stream) -> None:
        super().__init__()
        self.weight = nn.Parameter(stream.normal(inputs, outputs) * math.sqrt(2 / inputs))
        self.bias = nn.Parameter((2 * stream.uniform(outputs) - 1) / math.sqrt(inputs))


class Weights:
    """How one pass applies a model's parameters; here, as they are, with products in `dtype`.

    Networks and priors reach their parameters only through this class, so they are written once
    and still run with each task's own weights (`maml`) or with packed ones (`likelihood`).
    """

    def __init__(self, dtype: torch.dtype) -> None:
        self.dtype = dtype
        self._cast: dict[Linear, tuple[Tensor, Tensor]] = {}

    def linear(self, layer: Linear, x: Tensor) -> Tensor:
        if x.dtype == torch.bool and x.is_cpu and layer.weight.numel() >= SPARSE_FROM:
            y = _InkProduct.apply(x.flatten(0, -2), layer.weight) + layer.bias
            return y.view(*x.shape[:-1], -1).to(self.dtype)
        if layer not in self._cast:
            self._cast[layer] = layer.weight.to(self.dtype), layer.bias.to(self.dtype)
        weight, bias = self._cast[layer]
        return (x.to(self.dtype) @ weight).add_(bias)

    def gated(self, layer: Linear, x: Tensor) -> Tensor:
        """linear(x) · σ(linear'(x)), where `layer` holds both, so that they are one product."""
        return F.glu(self.linear(layer, x))

    def value(self, parameter: Tensor) -> Tensor:
        """A parameter of the prior that belongs to no layer."""
        return parameter


class _InkProduct(torch.autograd.Function):
    """ink·matrix for boolean ink on a CPU. Drawings are mostly blank, so it sums the inked rows."""

    @staticmethod
    def forward(ctx: Any, ink: Tensor, matrix: Tensor) -> Tensor:
        ctx.ink = ink
        rows, width = ink.shape
        inked = np.flatnonzero(ink.numpy())  # several times faster than torch.nonzero
        starts = inked.searchsorted(np.arange(rows) * width)
        columns, offsets = torch.from_numpy(inked % width), torch.from_numpy(starts)
        return F.embedding_bag(columns, matrix.detach().contiguous(), offsets, mode="sum")

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[None, Tensor]:
        return None, _InkProduct.apply(ctx.ink.T, gradient)
