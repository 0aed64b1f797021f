"""One MAML step of a dense network, without forming any task's weight matrices.

A layer that saw inputs A and got output gradients D has the weight gradient DᵀA and the bias
gradient ΣD. After the step it therefore maps x to layer(x) − lr·(xAᵀ + 1)D.
"""

from collections import defaultdict
from collections.abc import Sequence

import torch
from torch import Tensor

from trainables.vae.cpu import products
from trainables.vae.densities import Gaussian, log_density_of
from trainables.vae.layers import Linear, Weights, twice_differentiable_gate
from trainables.vae.leading import for_each_task
from trainables.vae.maml import Step
from trainables.vae.model import Autoencoder, Batch, Terms


def terms(model: Autoencoder, supports: Sequence[Batch], query: Batch, step: Step) -> Terms:
    """Return what `maml.per_task_terms` does, with all tasks sharing each large matrix product."""
    (support,), second_order = supports, step.is_differentiated()
    tasks, support_size = support.images.shape[:-2], support.images.shape[-2]
    shared, adapting = model.weights(), set[Tensor](model.adapting().values())
    of_prior, of_images = _Recorder(shared, adapting), _Recorder(shared, adapting, tasks)
    adapted = _Adapted(shared, tasks)
    with torch.enable_grad():
        # Before the step all tasks have one prior. It is computed once, and each gets a view of it.
        components = model.components(of_prior, support.prior_noise)
        views = [for_each_task(part, tasks) for part in components or ()]
        logits = model.prior.mixture_logits(of_images)
        log_prior = log_density_of(Gaussian(*views) if views else None, logits)
        losses = model.terms(support, of_images, log_prior).loss(step.beta)
        # The gradients of this are the steps.
        descent = (losses.sum((-2, -1)) * (-step.lr / support_size)).sum()
        moving = of_images.outputs + (views if of_prior.outputs else [])
        steps = torch.autograd.grad(descent, moving, create_graph=second_order)
        adapted.absorb(of_images, steps[: len(of_images.outputs)])
        if components and of_prior.outputs:
            by_task = torch.vmap(
                lambda *of_views: torch.autograd.grad(
                    components, of_prior.outputs, of_views, create_graph=second_order
                ),
                in_dims=len(model.lead),
                out_dims=len(model.lead),
            )
            adapted.absorb(of_prior, by_task(*steps[len(of_images.outputs) :]))
    return model(query, adapted)


class _Recorder(Weights):
    """Notes each use of a parameter that adapts, and the tensor whose gradient gives its step."""

    # Only torch's own product can be vmapped, and skips the weight gradient when none is asked for.
    affine = staticmethod(products.native_affine)
    gate = staticmethod(twice_differentiable_gate)

    def __init__(
        self, shared: Weights, adapting: set[Tensor], tasks: torch.Size | None = None
    ) -> None:
        """With `tasks`, the pass is that of all tasks at once, and each needs its own gradient."""
        super().__init__(shared.dtype, shared.cast)
        self.adapting, self.tasks = adapting, tasks
        self.uses: list[tuple[Linear | None, Tensor]] = []  # (layer, input) or (None, parameter)
        self.outputs: list[Tensor] = []

    def linear(self, layer: Linear, x: Tensor) -> Tensor:
        if layer.weight not in self.adapting:
            return super().linear(layer, x)
        self.uses.append((layer, x.to(self.dtype)))
        self.outputs.append(super().linear(layer, x))
        return self.outputs[-1]

    def value(self, parameter: Tensor) -> Tensor:
        used = for_each_task(parameter, self.tasks) if self.tasks else parameter
        if parameter in self.adapting:
            self.uses.append((None, parameter))
            self.outputs.append(used)
        return used


class _Adapted(Weights):
    """Every task's weights after the step. Inputs and outputs have an axis of tasks."""

    def __init__(self, shared: Weights, tasks: torch.Size) -> None:
        super().__init__(shared.dtype, shared.cast)
        self.tasks = tasks
        self.inputs: dict[Linear, list[Tensor]] = defaultdict(list)  # A, in parts
        self.steps: dict[Linear, Tensor] = {}  # −lr·D
        self.values: dict[Tensor, Tensor] = {}

    def absorb(self, recorder: _Recorder, steps: tuple[Tensor, ...]) -> None:
        for (layer, tensor), step in zip(recorder.uses, steps, strict=True):
            if layer is None:
                self.values[tensor] = for_each_task(tensor, self.tasks) + step
            else:
                self.inputs[layer].append(tensor if step.requires_grad else tensor.detach())
                earlier = self.steps.get(layer)  # VampPrior's images use the encoder too
                self.steps[layer] = step if earlier is None else torch.cat([earlier, step], -2)

    def linear(self, layer: Linear, x: Tensor) -> Tensor:
        if layer not in self.steps:
            return super().linear(layer, x)
        overlaps = [self._overlap(x.to(self.dtype), inputs) for inputs in self.inputs[layer]]
        overlap = torch.cat(overlaps, -1) if len(overlaps) > 1 else overlaps[0]
        parts = super().linear(layer, x), overlap, self.steps[layer]
        return torch.baddbmm(*(part.flatten(0, -3) for part in parts)).unflatten(0, self.tasks)

    def value(self, parameter: Tensor) -> Tensor:
        if parameter in self.values:
            return self.values[parameter]
        return for_each_task(parameter, self.tasks)

    def _overlap(self, x: Tensor, inputs: Tensor) -> Tensor:
        """xAᵀ + 1. The prior's A is the same for all tasks, so it takes a single product."""
        if inputs.dim() < x.dim():
            return self.affine(x, inputs.mT, inputs.new_ones(inputs.shape[:-1]))
        return x @ inputs.mT + 1
