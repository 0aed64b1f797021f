"""Training schemes: how images are grouped, and under which weights they are scored."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Iterator

import torch
from torch import Tensor

from trainables.vae import maml
from trainables.vae.config import MamlVaeConfig, VaeConfig
from trainables.vae.model import Autoencoder, Batch, Terms
from trainables.vae.streams import Stream


class Scheme(ABC):
    passes: int  # through the model in one step; a sampled prior is drawn anew for each

    @abstractmethod
    def deal(self, classes: int, drawings: int, stream: Stream) -> tuple[Tensor, ...]:
        """One epoch's batches, as indices into all drawings of all classes."""

    @abstractmethod
    def terms(self, model: Autoencoder, batch: Batch, beta: float) -> Terms:
        """The terms of the scored images. `batch.prior_noise` has a leading axis of passes."""

    @abstractmethod
    def scored(
        self, model: Autoencoder, batch: Batch, beta: float
    ) -> Iterator[tuple[Autoencoder, Tensor]]:
        """The scored images in groups, each with its model, which is valid until the next."""


class Plain(Scheme):
    passes = 1

    def __init__(self, config: VaeConfig) -> None:
        self.config = config

    def deal(self, classes: int, drawings: int, stream: Stream) -> tuple[Tensor, ...]:
        return stream.permutations(classes * drawings).split(self.config.batch_size)

    def terms(self, model: Autoencoder, batch: Batch, beta: float) -> Terms:
        return model(_part(batch, slice(None), 0))

    def scored(
        self, model: Autoencoder, batch: Batch, beta: float
    ) -> Iterator[tuple[Autoencoder, Tensor]]:
        yield model, batch.images


class Maml(Scheme):
    """A task is drawings of one class. The model adapts to the first and is scored on the rest."""

    passes = 2

    def __init__(self, config: MamlVaeConfig) -> None:
        self.config = config

    def deal(self, classes: int, drawings: int, stream: Stream) -> tuple[Tensor, ...]:
        size = self.config.support_size + self.config.query_size
        within_class = stream.permutations(classes, drawings)[:, : drawings // size * size]
        class_starts = drawings * torch.arange(classes, device=stream.device).unsqueeze(1)
        tasks = (class_starts + within_class).reshape(-1, size)
        return tasks[stream.permutations(len(tasks))].split(self.config.tasks_per_step)

    def terms(self, model: Autoencoder, batch: Batch, beta: float) -> Terms:
        terms = maml.low_rank_terms if model.network.only_linear_layers else maml.per_task_terms
        return terms(model, *self._support_and_query(batch), beta, self.config.inner_lr)

    def scored(
        self, model: Autoencoder, batch: Batch, beta: float
    ) -> Iterator[tuple[Autoencoder, Tensor]]:
        support, query = self._support_and_query(batch)
        adapted = copy.deepcopy(model)
        for index, images in enumerate(query.images):
            task = maml.task(support, index)
            parameters = maml.adapted_parameters(model, task, beta, self.config.inner_lr)
            adapted.load_state_dict(parameters, strict=False)
            yield adapted, images

    def _support_and_query(self, batch: Batch) -> tuple[Batch, Batch]:
        size = self.config.support_size
        return _part(batch, slice(size), 0), _part(batch, slice(size, None), 1)


def _part(batch: Batch, images: slice, pass_index: int) -> Batch:
    return Batch(
        batch.images[..., images, :].contiguous(),
        batch.noise[..., images, :],
        None if batch.prior_noise is None else batch.prior_noise[pass_index],
    )
