"""MAML's inner loop: SGD on a task's mean support loss, over the parameters that adapt.

`per_task_terms` is the definition, and suits any model. `stacked_terms` and `low_rank.terms` give
the same values and gradients faster. `supports` holds the support images once for each step, with
that step's noise.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple, TypeVar

import torch
from torch import Tensor
from torch.func import functional_call

from trainables.vae import grouped
from trainables.vae.layers import Conv, Linear, Weights, twice_differentiable_gate
from trainables.vae.leading import Number, add_scaled, for_each_task
from trainables.vae.model import Autoencoder, Batch, Terms

Key = TypeVar("Key")


class Step(NamedTuple):
    """The inner step: the rate's weight in its loss, its size, and whether MAML is first order."""

    beta: Number
    lr: Number
    first_order: bool = False

    def is_differentiated(self) -> bool:
        """Return whether the outer gradient goes through the step's own gradient."""
        return torch.is_grad_enabled() and not self.first_order


def task(batch: Batch, index: int) -> Batch:
    """Return the images and noise of one task, from a batch with an axis of tasks."""
    return Batch(batch.images.select(-3, index), batch.noise.select(-3, index), batch.prior_noise)


def adapted_parameters(
    model: Autoencoder, supports: Sequence[Batch], step: Step
) -> dict[str, Tensor]:
    """Return the parameters that adapt by name, after one SGD step on each batch of `supports`."""

    def terms(parameters: dict[str, Tensor], support: Batch) -> Terms:
        return functional_call(model, parameters, (support,))

    # The step is taken from views, so that batch norm's shared statistics are constants to it.
    with torch.enable_grad():
        start = {name: value.view_as(value) for name, value in model.adapting().items()}
    return _descend(start, terms, supports, step)


def per_task_terms(
    model: Autoencoder, supports: Sequence[Batch], query: Batch, step: Step
) -> Terms:
    """Return the query images' terms, (..., tasks, images), each task under its own parameters."""
    terms = []
    for index in range(query.images.shape[-3]):
        parameters = adapted_parameters(model, [task(each, index) for each in supports], step)
        terms.append(functional_call(model, parameters, (task(query, index),)))
    return Terms(*(torch.stack(term, -2) for term in zip(*terms, strict=True)))


def stacked_terms(model: Autoencoder, supports: Sequence[Batch], query: Batch, step: Step) -> Terms:
    """Return the same in one pass, with a copy of the parameters for each task. Built-ins only."""
    tasks = query.images.shape[:-2]

    def terms(moved: dict[Tensor, Tensor], batch: Batch) -> Terms:
        return model(batch, _PerTask(model.product_dtype, copies | moved, tasks))

    with torch.enable_grad():
        learnt: Iterable[Tensor] = model.learnt().values()
        copies = {parameter: for_each_task(parameter, tasks) for parameter in learnt}
    start: dict[Tensor, Tensor] = {each: copies[each] for each in model.adapting().values()}
    return terms(_descend(start, terms, supports, step), query)


def _descend(
    parameters: dict[Key, Tensor],
    terms: Callable[[dict[Key, Tensor], Batch], Terms],
    supports: Sequence[Batch],
    step: Step,
) -> dict[Key, Tensor]:
    second_order = step.is_differentiated()
    with torch.enable_grad():
        for support in supports:
            loss = terms(parameters, support).loss(step.beta).mean(-1).sum()
            gradients = torch.autograd.grad(
                loss, list(parameters.values()), create_graph=second_order, materialize_grads=True
            )
            parameters = {
                key: add_scaled(parameter, gradient, -step.lr)
                for (key, parameter), gradient in zip(parameters.items(), gradients, strict=True)
            }
    return parameters


class _PerTask(Weights):
    """Inputs, outputs and the copies of each parameter have an axis of tasks."""

    convolve = staticmethod(grouped.convolve)
    gate = staticmethod(twice_differentiable_gate)

    def __init__(self, dtype: torch.dtype, copies: dict[Tensor, Tensor], tasks: torch.Size) -> None:
        super().__init__(dtype)
        self.copies, self.tasks = copies, tasks

    def linear(self, layer: Linear, x: Tensor) -> Tensor:
        return self.affine(x.to(self.dtype), *self.operands(layer))

    def value(self, parameter: Tensor) -> Tensor:
        if parameter.requires_grad:
            return self.copies[parameter]
        return for_each_task(parameter, self.tasks)

    def operands(self, layer: Linear | Conv) -> tuple[Tensor, Tensor]:
        return self.copies[layer.weight].to(self.dtype), self.copies[layer.bias].to(self.dtype)
