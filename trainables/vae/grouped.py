"""A grouped convolution whose second derivative is a few convolutions, however many the groups.

torch's own loops over the groups, of which MAML has one for each task of each run.
"""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.nn.grad import conv2d_input, conv2d_weight

from trainables.vae.cpu import products

_IMAGE, _KERNEL, _OUTPUT = range(3)


def convolve(
    x: Tensor, weight: Tensor, bias: Tensor, stride: int, transposed: bool, groups: int = 1
) -> Tensor:
    """Return what `products.convolve` does."""
    if products.is_emulated(x):
        wide = x.float(), weight.float(), bias.float()
        return convolve(*wide, stride, transposed, groups).to(x.dtype)
    if transposed:
        sides = ((side - 1) * stride + weight.shape[-1] - 2 for side in x.shape[-2:])
        shapes = (len(x), len(bias), *sides), weight.shape
        result = _Partial.apply(_IMAGE, shapes, stride, groups, None, weight, x)
    else:
        result = _Partial.apply(_OUTPUT, (x.shape, weight.shape), stride, groups, x, weight, None)
    return result + bias.view(-1, 1, 1)


class _Partial(torch.autograd.Function):
    """The derivative of Σ conv(image, kernel) · output by the factor `which`, given the other two.

    The sum is linear in each factor, so the derivatives of these three functions are each other.
    """

    @staticmethod
    def forward(
        ctx: Any, which: int, shapes: Any, stride: int, groups: int, *factors: Any
    ) -> Tensor:
        ctx.settings = shapes, stride, groups
        ctx.save_for_backward(*factors)
        (image, kernel, output), layout = factors, (stride, 1, 1, groups)
        if which == _IMAGE:
            return conv2d_input(shapes[_IMAGE], kernel, output, *layout)
        if which == _KERNEL:
            return conv2d_weight(image, shapes[_KERNEL], output, *layout)
        return F.conv2d(image, kernel, None, *layout)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        factors = [gradient if each is None else each for each in ctx.saved_tensors]
        found: list[Tensor | None] = [None] * 4
        for which, is_needed in enumerate(ctx.needs_input_grad[4:]):
            others = (None if index == which else each for index, each in enumerate(factors))
            found.append(_Partial.apply(which, *ctx.settings, *others) if is_needed else None)
        return tuple(found)
