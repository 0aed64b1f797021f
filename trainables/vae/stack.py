"""Several runs trained and evaluated as one model, whose parameters have a first axis of runs.

Each run's weights and optimiser state are views into the stack's. A run therefore keeps its own
checkpoint, and can go on alone or in another stack after any epoch.
"""

import copy
import functools
import itertools
import os
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Protocol

import torch
from torch import Tensor

from sweeper_common.errors import InputError
from trainables.stacking import CannotStack, Reported
from trainables.vae import epochs, evaluation
from trainables.vae.adam import Adam, StackedAdam
from trainables.vae.capture import CAPTURE_VARIABLE, Captured
from trainables.vae.custom import Custom
from trainables.vae.feed import Feed
from trainables.vae.model import Autoencoder, Batch
from trainables.vae.schemes import Maml, Scheme

Finish = Callable[[dict[str, float]], dict[str, float]]


class Member(Protocol):
    """What a stack uses of a run. `trainable.Vae` describes it."""

    config: Any
    seed: int
    model: Autoencoder
    best: Autoencoder
    optimizer: Adam
    scheme: Scheme
    feed: Feed
    progress: Any

    def is_finished(self) -> bool: ...
    def end_epoch(self, metrics: dict[str, float]) -> dict[str, float]: ...
    def final_metrics(self, scores: dict[str, float]) -> dict[str, float]: ...


class Stack:
    """The `stacking.Stack` of runs that differ only in their seeds and `Config.stack_over`.

    Raises `CannotStack` if their custom code does not allow it.
    """

    def __init__(self, runs: Sequence[Member]) -> None:
        self.runs = list(runs)
        self.training: Training | None = None
        if (config := runs[0].config).has_custom_code and (reason := _obstacle(runs)):
            raise CannotStack(f"{config.described()} {reason}")

    def step(self) -> list[Reported]:
        """Train an epoch of each run. Return its metrics, its own error, or None if it is over."""
        going = [run for run in self.runs if not run.is_finished()]
        if not going:
            return [None] * len(self.runs)
        if not self.training or self.training.runs != going:
            self.training = Training(going)
        rows = epochs.to_floats(self.training.run_epoch())
        found = {run: _outcome(run.end_epoch, row) for run, row in zip(going, rows, strict=True)}
        for run in going:
            if run.is_finished():
                _release(run)
        return [found.get(run) for run in self.runs]

    def evaluate(self) -> list[Reported]:
        """Return each run's final metrics, or its own error."""
        sound = [run for run in self.runs if not run.progress.diverged]
        rows = evaluation.evaluate(stacked([r.best for r in sound]), _feed(sound)) if sound else []
        found = {r: _outcome(r.final_metrics, row) for r, row in zip(sound, rows, strict=True)}
        return [found.get(run, {}) for run in self.runs]


class Training:
    """The stacked model and optimiser of these runs, whose own become views of them."""

    def __init__(self, runs: Sequence[Member]) -> None:
        self.runs = list(runs)
        self.feed, self.model = _feed(runs), stacked([run.model for run in runs])
        for index, run in enumerate(runs):
            for own, shared in zip(_tensors(run.model), _tensors(self.model), strict=True):
                own.data = shared.data[index]
        lrs = [run.config.lr for run in runs]
        self.optimizer = StackedAdam(
            self.model.learnt().values(),
            lrs[0] if len(set(lrs)) == 1 else self.feed.number(lrs),
            [run.optimizer for run in runs],
            is_level=len({run.progress.epochs for run in runs}) == 1,
        )
        self.full_beta = self.feed.number([run.config.beta for run in runs])
        self.beta = torch.zeros_like(torch.as_tensor(self.full_beta))  # that of the current epoch
        parts = self.model, self.feed.scheme, self.optimizer, self.beta
        self.step: Callable[[Batch], Tensor] = functools.partial(epochs.gradient_step, *parts)
        if self.beta.is_cuda and os.environ.get(CAPTURE_VARIABLE) == "1":
            self.step = Captured(self.step)

    def run_epoch(self) -> dict[str, Tensor]:
        """Train and validate each run's next epoch. Return the metrics, (runs,), on the device."""
        numbers = [run.progress.epochs + 1 for run in self.runs]
        betas = [c.beta_in(number) for c, number in zip(self.feed.configs, numbers, strict=True)]
        self.beta.copy_(torch.as_tensor(self.feed.number(betas)))
        trained = epochs.train(self.model, self.step, self.batches(numbers))
        return trained | epochs.bound(self.model, self.feed, "val", self.full_beta)

    def batches(self, numbers: Sequence[int]) -> Iterator[Batch]:
        """Yield the batches of these epochs, one for each run."""
        return self.feed.training(numbers, _noise_shape(self.runs))


def stacked(models: Sequence[Autoencoder]) -> Autoencoder:
    """Return one model that holds a copy of each of these."""
    shell = {id(tensor): tensor.detach() for tensor in models[0].buffers()}
    shell |= {
        id(each): torch.nn.Parameter(each.detach(), each.requires_grad)
        for each in models[0].parameters()
    }
    model = copy.deepcopy(models[0], shell)  # The first run's values are not worth copying.
    for shared, *own in zip(*map(_tensors, [model, *models]), strict=True):
        shared.data = torch.stack([tensor.data for tensor in own])
    model.lead = (len(models),)
    for part in model.children():
        if isinstance(part, Custom):
            part.is_stacked = True
    return model


def bytes_per_run(run: Member) -> int:
    """Return an estimate of the memory that this run takes in a stack, at its peak."""
    saved: dict[int, int] = {}

    def note(tensor: Tensor) -> Tensor:
        saved[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor.detach()

    batch = next(run.feed.training([1], _noise_shape([run])))
    with torch.enable_grad(), torch.autograd.graph.saved_tensors_hooks(note, lambda each: each):
        run.scheme.terms(run.model, batch, 1)
    # Weights, best weights, Adam's three arrays and gradients; twice that while the stack changes.
    state = 12 * sum(tensor.nbytes for tensor in _tensors(run.model))
    return state + 3 * sum(saved.values()) + run.feed.images.train.nbytes


def _feed(runs: Sequence[Member]) -> Feed:
    scheme, images = runs[0].scheme, runs[0].feed.images
    feed = Feed(images, [(run.config, run.seed) for run in runs], scheme, stacked=True)
    if isinstance(scheme, Maml):
        feed.scheme = Maml(scheme.config, feed.number([run.config.inner_lr for run in runs]))
    return feed


def _noise_shape(runs: Sequence[Member]) -> tuple[int, ...] | None:
    """If any run samples its prior, the others get noise of zero."""
    return next(filter(None, (run.model.prior.noise_shape for run in runs)), None)


def _outcome(finish: Finish, metrics: dict[str, float]) -> Reported:
    try:
        return finish(metrics)
    except InputError as error:
        return error


def _release(run: Member) -> None:
    """A run that waits for its evaluation must not keep the whole stack's memory in use."""
    for tensor in (*_tensors(run.model), *run.optimizer.means, *run.optimizer.squares):
        tensor.data = tensor.data.clone()


def _obstacle(runs: Sequence[Member]) -> str | None:
    """Try copies of the models on a batch, together and alone."""
    feed = _feed(runs)
    batch = next(feed.training([1] * len(runs), _noise_shape(runs)))
    try:
        together = _trial(stacked([run.model for run in runs]), feed.scheme, batch)
    except torch.OutOfMemoryError:
        raise
    except Exception as error:  # The user's code may fail under vmap in any way.
        return f"fails under torch.vmap: {error!s:.200}"
    tolerance = 1e-3 if runs[0].config.precision == "float32" else 0.1
    for index, run in enumerate(runs):
        own = Batch._make(part if part is None else part[index] for part in batch)
        alone = _trial(copy.deepcopy(run.model), run.scheme, own)
        for found, expected in zip(together, alone, strict=True):
            if (found[index] - expected).norm() > tolerance * expected.norm():
                return "gives other numbers in a stack: is every tensor a parameter or a buffer?"
    return None


def _trial(model: Autoencoder, scheme: Scheme, batch: Batch) -> list[Tensor]:
    """The losses in training and in evaluation, and the gradient."""
    with torch.enable_grad():
        losses = scheme.terms(model.train(), batch, 1).loss(1)
        found = torch.autograd.grad(
            losses.sum(), [*model.learnt().values()], materialize_grads=True
        )
    gradient = torch.cat([part.reshape(*model.lead, -1) for part in found], -1)
    with torch.no_grad():
        return [losses.detach(), gradient, scheme.terms(model.eval(), batch, 1).loss(1)]


def _tensors(model: Autoencoder) -> Iterator[Tensor]:
    return itertools.chain(model.parameters(), model.buffers())
