"""Training schemes: how images are grouped, and under which weights they are scored."""

import contextlib
import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence

import torch
from torch import Tensor

from trainables.vae import batch_norm, low_rank, maml
from trainables.vae.config import MamlVaeConfig, VaeConfig
from trainables.vae.leading import Number
from trainables.vae.model import Autoencoder, Batch, Terms
from trainables.vae.streams import Stream

Sampler = Callable[[Stream], Tensor]  # gives an epoch's images or tasks in order, as indices
Scored = Iterator[tuple[Autoencoder, Tensor]]  # groups of images, each with the model to score it


class Scheme(ABC):
    """A way to train and score a model: plainly, or by MAML."""

    passes: int  # through the model in one step; a sampled prior is drawn anew for each
    draws: int  # the most times that one step samples an image's posterior
    scored_in_each: int  # the images that are scored for each image or task that `sampler` gives

    @abstractmethod
    def sampler(self, sizes: Sequence[int], device: str) -> Sampler:
        """Return the sampler for images that come class after class, in classes of these sizes."""

    def training_sampler(self, sizes: Sequence[int], device: str) -> Sampler:
        """Return the same for the training images."""
        return self.sampler(sizes, device)

    @abstractmethod
    def batch_sizes(self, count: int) -> list[int]:
        """Return how many of the `count` images or tasks that a sampler gives go in each batch."""

    def shares(self, sizes: Sequence[int], order: Tensor) -> Tensor | None:
        """Return what each task in a sampler's `order` weighs in a mean, or None if all the same.

        The weights average 1, and make each class count by its size.
        """
        return None

    @abstractmethod
    def terms(self, model: Autoencoder, batch: Batch, beta: Number) -> Terms:
        """Return the terms of the batch's scored images. `beta` is that of an adapting step.

        `batch.noise` has its draws side by side, and `batch.prior_noise` an axis of passes.
        """

    @abstractmethod
    def scored(self, model: Autoencoder, data: Iterable[Batch], beta: Number) -> Scored:
        """Yield the scored images in groups, each with a model that is valid until the next."""


class Plain(Scheme):
    """Shuffled batches of images, all of them scored under the model as it is."""

    passes = draws = scored_in_each = 1

    def __init__(self, config: VaeConfig) -> None:
        self.config = config

    def sampler(self, sizes: Sequence[int], device: str) -> Sampler:
        count = sum(sizes)
        return lambda stream: stream.permutations(count)

    def batch_sizes(self, count: int) -> list[int]:
        """A single image that is left over joins the last batch: batch norm needs two."""
        size = self.config.batch_size
        full = len(range(size, count - (size > 1), size))
        return [size] * full + [count - full * size]

    def terms(self, model: Autoencoder, batch: Batch, beta: Number) -> Terms:
        with _statistics(model):
            return model(_part(batch, slice(None), batch.noise, 0))

    def scored(self, model: Autoencoder, data: Iterable[Batch], beta: Number) -> Scored:
        return ((model, batch.images) for batch in data)


class Maml(Scheme):
    """A task is drawings of one class. The model adapts to the first and is scored on the rest.

    A training task may join several classes, with all their support images first.
    """

    def __init__(self, config: MamlVaeConfig, lr: Number | None = None) -> None:
        """`lr` takes the place of `config.inner_lr`."""
        self.config, self.lr = config, config.inner_lr if lr is None else lr
        self.passes, self.draws = config.inner_steps + 1, config.inner_steps
        self.scored_in_each = config.query_size
        self.task_size = config.support_size + config.query_size  # for each class
        self.method = maml.per_task_terms
        if not config.has_custom_code and config.network == "conv":
            self.method = maml.stacked_terms
        elif not config.has_custom_code and config.inner_steps == 1:
            self.method = low_rank.terms

    def sampler(self, sizes: Sequence[int], device: str) -> Sampler:
        """Each class is shuffled and cut into tasks. What is left over waits for another epoch."""
        return _shuffled(_cutter(sizes, self.task_size, device))

    def training_sampler(self, sizes: Sequence[int], device: str) -> Sampler:
        """The classes' first tasks are joined at random, then their second ones, and so on."""
        ways, support = self.config.train_ways, self.config.support_size
        if ways == 1:
            return self.sampler(sizes, device)
        cut = _cutter(sizes, self.task_size, device)
        rounds = torch.cat([torch.arange(count // self.task_size) for count in sizes])
        choose = _cutter(rounds.bincount().tolist(), ways, device)
        by_round = rounds.argsort(stable=True).to(device)

        def join(stream: Stream) -> Tensor:
            tasks = cut(stream)[by_round][choose(stream)]
            return torch.cat([tasks[..., :support].flatten(1), tasks[..., support:].flatten(1)], 1)

        return _shuffled(join)

    def batch_sizes(self, count: int) -> list[int]:
        size = self.config.tasks_per_step
        return [min(size, count - start) for start in range(0, count, size)]

    def shares(self, sizes: Sequence[int], order: Tensor) -> Tensor | None:
        """A class's tasks also stand for the images that were left over."""
        by_class = [count / (count // self.task_size) for count in sizes]
        if len(set(by_class)) == 1:
            return None
        by_image = torch.tensor(by_class).repeat_interleave(torch.tensor(sizes))
        return by_image.to(order.device)[order[:, 0]] * (len(order) / sum(sizes))

    def terms(self, model: Autoencoder, batch: Batch, beta: Number) -> Terms:
        with _statistics(model) as has_batch_norm:
            if has_batch_norm:  # The statistics are those of all the step's images, unadapted.
                model(_part(batch, slice(None), batch.noise[..., : model.latent_dim], 0))
            return self.method(model, *self._supports_and_query(batch), self._step(beta))

    def scored(self, model: Autoencoder, data: Iterable[Batch], beta: Number) -> Scored:
        adapted = copy.deepcopy(model)
        for supports, query in map(self._supports_and_query, data):
            for index, images in enumerate(query.images.unbind(-3)):
                own = [maml.task(support, index) for support in supports]
                parameters = maml.adapted_parameters(model, own, self._step(beta))
                adapted.load_state_dict(parameters, strict=False)
                yield adapted, images

    def _step(self, beta: Number) -> maml.Step:
        return maml.Step(beta, self.lr, self.config.first_order)

    def _supports_and_query(self, batch: Batch) -> tuple[list[Batch], Batch]:
        ways = batch.images.shape[-2] // self.task_size
        size, draws = ways * self.config.support_size, batch.noise.chunk(self.draws, -1)
        supports = [_part(batch, slice(size), noise, index) for index, noise in enumerate(draws)]
        return supports, _part(batch, slice(size, None), draws[0], -1)


def _cutter(sizes: Sequence[int], size: int, device: str) -> Sampler:
    """Shuffle consecutive groups of these `sizes`, and cut each into as many rows as it fills."""
    group_of = torch.arange(len(sizes)).repeat_interleave(torch.tensor(sizes)).to(device)
    used = torch.cat([torch.arange(count) < count // size * size for count in sizes])
    places = used.nonzero().view(-1, size).to(device)
    return lambda stream: stream.within_groups(group_of)[places]


def _shuffled(sampler: Sampler) -> Sampler:
    return lambda stream: (tasks := sampler(stream))[stream.permutations(len(tasks))]


def _statistics(model: Autoencoder) -> contextlib.AbstractContextManager[bool]:
    is_custom = model.training and model.config.has_custom_code
    return batch_norm.shared_statistics(model) if is_custom else contextlib.nullcontext(False)


def _part(batch: Batch, images: slice, noise: Tensor, pass_index: int) -> Batch:
    prior_noise = None if batch.prior_noise is None else batch.prior_noise.select(-3, pass_index)
    return Batch(batch.images[..., images, :].contiguous(), noise[..., images, :], prior_noise)
