"""Adam through torch's functional interface.

`torch.optim.Adam(fused=True)` runs the same kernel, but its bookkeeping adds a twentieth to a step
of these small models, and its first use imports the compiler.
"""

import functools
from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.optim.adam import adam

from trainables.vae.leading import Number, along_first

_DEFAULTS: dict[str, Any] = {"beta1": 0.9, "beta2": 0.999, "eps": 1e-8, "weight_decay": 0.0}
_adam: Any = functools.partial(adam, amsgrad=False, maximize=False, foreach=False, **_DEFAULTS)


class Adam:
    """Adam with torch's default constants, over these parameters and with this learning rate.

    With `halves`, each tensor's gradient is first scaled to length 1, as in the VampPrior code.
    It has an entry for each parameter: the axis along which that holds two tensors, or None.
    """

    lead = 0  # the axes of runs before a parameter's own

    def __init__(
        self, parameters: Iterable[Tensor], lr: float, halves: Sequence[int | None] = ()
    ) -> None:
        self.parameters = list(parameters)
        self.lr, self.halves = lr, halves
        self.means = [torch.zeros_like(parameter) for parameter in self.parameters]
        self.squares = [torch.zeros_like(parameter) for parameter in self.parameters]
        self.steps = [each.new_zeros((), dtype=torch.float32) for each in self.parameters]
        # The fused kernel pairs entries by their place in memory, whatever the strides say.
        self.fused = all(p.is_contiguous() and p.dtype == torch.float32 for p in self.parameters)

    def minimize(self, loss: Tensor) -> None:
        """Take one step down the gradient of the scalar `loss`."""
        found = torch.autograd.grad(loss, self.parameters, materialize_grads=True)
        with torch.no_grad():
            if self.halves:
                found = tuple(map(self._normalised, found, self.halves))
            self._descend([part.contiguous() for part in found])

    def state_dict(self) -> dict[str, Any]:
        """Return the number of steps and both moving averages, without copying them."""
        return {"steps": self.steps[0], "means": self.means, "squares": self.squares}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Continue from what `state_dict` returned, on any device."""
        saved = [state["steps"]] * len(self.steps) + [*state["means"], *state["squares"]]
        for own, value in zip([*self.steps, *self.means, *self.squares], saved, strict=True):
            own.copy_(value)

    def _normalised(self, gradient: Tensor, axis: int | None) -> Tensor:
        runs = gradient.shape[: self.lead]
        before, parts = (1, 1) if axis is None else (gradient.shape[self.lead : axis].numel(), 2)
        tensors = gradient.reshape(*runs, before, parts, -1)
        lengths = tensors.norm(dim=-1, keepdim=True).norm(dim=-3, keepdim=True)
        return (tensors / (lengths + 1e-7)).reshape(gradient.shape)

    def _descend(self, gradients: list[Tensor]) -> None:
        arrays = self.parameters, gradients, self.means, self.squares
        _adam(*arrays, [], self.steps, lr=self.lr, fused=self.fused)


class StackedAdam(Adam):
    """The Adam of several runs, over parameters with a first axis of runs.

    It takes over the state of the runs' own optimisers, `members`, and leaves them views of it.
    """

    lead = 1

    def __init__(
        self, parameters: Iterable[Tensor], lr: Number, members: Sequence[Adam], is_level: bool
    ) -> None:
        """`is_level` says whether all members have taken the same number of steps."""
        super().__init__(parameters, 1 if isinstance(lr, Tensor) else lr, members[0].halves)
        # torch takes one learning rate. With several, it writes unit steps, which are then scaled.
        self.lrs = lr if isinstance(lr, Tensor) else None
        self.unit_steps = [torch.zeros_like(p) for p in self.parameters if self.lrs is not None]
        self.is_level = is_level
        self.counts = torch.stack([each.steps[0] for each in members]).repeat(len(self.steps), 1)
        self.steps = list(self.counts[:, 0] if self.is_level else self.counts.flatten())
        for index, member in enumerate(members):
            member.steps = list(self.counts[:, index])
            own, shared = member.means + member.squares, self.means + self.squares
            for tensor, whole in zip(own, shared, strict=True):
                tensor.data = whole[index].copy_(tensor)

    def _descend(self, gradients: list[Tensor]) -> None:
        targets = [each.zero_() for each in self.unit_steps] or self.parameters
        arrays = [targets, gradients, self.means, self.squares]
        if not self.is_level:  # torch counts steps by tensor, so each run then needs its own.
            arrays = [[part for whole in each for part in whole.unbind()] for each in arrays]
        _adam(*arrays, [], self.steps, lr=self.lr, fused=self.fused)
        if self.is_level:
            self.counts[:, 1:] += 1
        if self.lrs is not None:
            for parameter, step in zip(self.parameters, self.unit_steps, strict=True):
                parameter.addcmul_(step, along_first(self.lrs, step))
