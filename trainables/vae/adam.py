"""Adam as one call of torch's fused kernel.

`torch.optim.Adam(fused=True)` runs the same kernel, but its bookkeeping adds a twentieth to a step
of these small models, and its first use imports the compiler.
"""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor


class Adam:
    def __init__(self, parameters: Iterable[Tensor], lr: float) -> None:
        self.parameters = list(parameters)
        self.lr = lr
        self.means = [torch.zeros_like(parameter) for parameter in self.parameters]
        self.squares = [torch.zeros_like(parameter) for parameter in self.parameters]
        self.steps = torch.zeros((), dtype=torch.float32, device=self.parameters[0].device)

    def minimize(self, loss: Tensor) -> None:
        """Take one step down the gradient of `loss`."""
        # The kernel pairs entries by their place in memory, whatever the strides say.
        found = torch.autograd.grad(loss, self.parameters, materialize_grads=True)
        gradients = [part.contiguous() for part in found]
        self.steps += 1
        with torch.no_grad():
            torch._fused_adam_(
                self.parameters,
                gradients,
                self.means,
                self.squares,
                [],
                [self.steps] * len(gradients),
                lr=self.lr,
                beta1=0.9,
                beta2=0.999,
                weight_decay=0.0,
                eps=1e-8,
                amsgrad=False,
                maximize=False,
            )

    def state_dict(self) -> dict[str, Any]:
        return {"steps": self.steps, "means": self.means, "squares": self.squares}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        saved = [state["steps"], *state["means"], *state["squares"]]
        for own, value in zip([self.steps, *self.means, *self.squares], saved, strict=True):
            own.copy_(value)
