"""The built-in trainables `vae` and `maml_vae`: warm-up, early stopping, evaluation and resume."""

import copy
import functools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass
from typing import Any, ClassVar, Self

import torch
from torch import Tensor

from trainables import context
from trainables.vae import checks, epochs, evaluation, feed, pictures
from trainables.vae.adam import Adam
from trainables.vae.config import MamlVaeConfig, SharedConfig, VaeConfig
from trainables.vae.model import Autoencoder, Batch
from trainables.vae.schemes import Maml, Plain, Scheme
from trainables.vae.stack import Stack, bytes_per_run
from trainables.vae.streams import Stream
from trainables.vae.trained import TrainedVae


@dataclass
class Progress:
    """How far a run has come."""

    epochs: int = 0
    best_epoch: int = 0  # counted from 1
    best_loss: float = math.inf
    diverged: bool = False


class _Trainable:
    Config: ClassVar[type[SharedConfig]]
    make_scheme: Callable[..., Scheme]

    def __init__(self, config: dict[str, Any], seed: int) -> None:
        self.config = self.Config(**config)
        self.seed = seed
        self.device = context.device()
        self.scheme = self.make_scheme(self.config)
        images = feed.load(self.config.prepared_file(), self.config.observation, self.device)
        self.model = Autoencoder(self.config, seed).to(self.device)
        self.model.likelihood.measure(images.train)
        self.best = copy.deepcopy(self.model)
        learnt, halves = self.model.learnt().values(), self.model.network.halves()
        axes = list(map(halves.get, learnt)) if self.config.optimizer == "normalized_adam" else []
        self.optimizer = Adam(learnt, self.config.lr, axes)
        self.progress = Progress()
        self.feed = feed.Feed(images, [(self.config, seed)], self.scheme, stacked=False)

    def step(self) -> dict[str, float] | None:
        """Train for an epoch and return its validation metrics, or None if training is over.

        Raises `InputError` if the rate shows that a custom prior is not normalised.
        """
        if self.is_finished():
            return None
        return self.end_epoch(*epochs.to_floats(self.run_epoch(self.progress.epochs + 1)))

    def run_epoch(self, epoch: int) -> dict[str, Tensor]:
        """Train and validate an epoch, counted from 1. Return the metrics, still on the device."""
        parts = self.model, self.scheme, self.optimizer, self.config.beta_in(epoch)
        step = functools.partial(epochs.gradient_step, *parts)
        trained = epochs.train(self.model, step, self.training_batches(epoch))
        return trained | epochs.bound(self.model, self.feed, "val", self.config.beta)

    def training_batches(self, epoch: int) -> Iterator[Batch]:
        """Yield this epoch's batches, which depend on the seed and the epoch alone."""
        return self.feed.training([epoch], self.model.prior.noise_shape)

    def end_epoch(self, metrics: dict[str, float]) -> dict[str, float]:
        """Count an epoch, keep its weights if they are the best, and return its metrics."""
        progress, config = self.progress, self.config
        progress.epochs += 1
        beta = config.beta_in(progress.epochs)
        # In warm-up, MAML's validation step at the full beta can overshoot without harm to the run.
        warming_up = progress.epochs < config.warmup_epochs
        losses = [metrics["train_loss"]] if warming_up else metrics.values()
        if not all(map(math.isfinite, losses)):
            progress.diverged = True
        elif beta < config.beta:
            self._keep(math.inf)  # It stands in until there is an epoch at the full beta.
        elif -math.inf < metrics["val_loss"] < progress.best_loss:
            self._keep(metrics["val_loss"])
        # A progress line shows the first few, which are to be the losses.
        losses_first = {name: value for name, value in metrics.items() if "loss" in name} | metrics
        return self._checked(losses_first | {"train_beta": beta})

    def is_finished(self) -> bool:
        """Return whether training is over."""
        config, progress = self.config, self.progress
        waited = progress.epochs - max(progress.best_epoch, config.warmup_epochs)
        out_of_time = progress.epochs >= config.max_epochs or waited >= config.patience
        return progress.diverged or out_of_time

    def evaluate(self) -> dict[str, float]:
        """Return the final metrics of the best weights, or none if diverged. Raises like `step`."""
        if self.progress.diverged:
            return {}
        return self.final_metrics(*evaluation.evaluate(self.best, self.feed))

    def final_metrics(self, scores: dict[str, float]) -> dict[str, float]:
        """Return the `scores` of the best weights, with their epoch. Raises like `step`."""
        trained, best = self.progress.epochs, self.progress.best_epoch
        # The run was cut off, and had its best epoch in its last tenth.
        is_improving = trained >= self.config.max_epochs and 10 * (trained - best) < trained
        about = {"best_epoch": float(best), "still_improving": float(is_improving)}
        return (about if trained else {}) | self._checked(scores)

    def pictures(self) -> dict[str, Tensor]:
        """Return pictures of the best weights. MAML's sheets are adapted to a validation class."""
        images, stream = self.feed.images, Stream(self.seed, "pictures", device=self.device)
        with torch.no_grad():
            data = self.feed.held_out("val")
            model, shown = next(self.scheme.scored(self.best, data, self.config.beta))
        latent = pictures.latent_map(self.best, images.held_out["val"], images.splits["val"].sizes)
        return pictures.sheets(model, shown, stream) | {"latent_space": latent}

    def state_dict(self) -> dict[str, Any]:
        """Return all that resuming needs."""
        return {
            "model": dict(self.model.state_dict()),
            "best": self.weights(),
            "adam": self.optimizer.state_dict(),
            "progress": asdict(self.progress),
            "is_weighted": self.feed.shares["val"] is not None,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Continue from what `state_dict` returned."""
        self.model.load_state_dict(state["model"])
        self.best.load_state_dict(state["best"])
        self.optimizer.load_state_dict(state["adam"])
        self.progress = Progress(**state["progress"])
        # An earlier version could choose an epoch within the warm-up.
        if self.config.beta_in(self.progress.best_epoch) < self.config.beta:
            self._keep(math.inf)
        # It also left tasks unweighted, so its best loss does not compare with those to come.
        is_stale = self.feed.shares["val"] is not None and not state.get("is_weighted")
        if is_stale and math.isfinite(self.progress.best_loss):
            found = epochs.bound(self.best, self.feed, "val", self.config.beta)
            self.progress.best_loss = float(found["val_loss"])

    def weights(self) -> dict[str, Tensor]:
        """Return the weights of the epoch at the full beta that has the lowest validation loss."""
        return dict(self.best.state_dict())

    def load_weights(self, weights: dict[str, Tensor]) -> None:
        """Make `evaluate` score these weights, which `weights` returned."""
        self.best.load_state_dict(weights)

    @classmethod
    def from_weights(
        cls,
        config: dict[str, Any],
        weights: dict[str, Tensor],
        metrics: dict[str, Any] | None = None,
    ) -> TrainedVae:
        """Return a run's model, on the CPU. Its `metrics` have the step by which a VAE adapted."""
        return TrainedVae(cls.Config(**config), weights, (metrics or {}).get("adapted_lr"))

    @classmethod
    def stack(cls, members: Sequence[Self]) -> Stack:
        """Return these runs as one model. Raises `CannotStack` if their custom code forbids it."""
        return Stack(members)

    def stack_bytes(self) -> int:
        """Return an estimate of the device memory that this run takes in a stack."""
        return bytes_per_run(self)

    def _keep(self, loss: float) -> None:
        self.progress.best_epoch, self.progress.best_loss = self.progress.epochs, loss
        self.best.load_state_dict(self.model.state_dict())

    def _checked(self, metrics: dict[str, float]) -> dict[str, float]:
        if ":" in self.config.prior:
            scored = self.scheme.scored_in_each * len(self.feed.orders["val"])
            checks.check_rate(self.config.prior, metrics["val_rate"], scored)
        return metrics


class Vae(_Trainable):
    """A variational autoencoder with a standard or learnt prior."""

    Config = VaeConfig
    make_scheme = Plain


class MamlVae(_Trainable):
    """A variational autoencoder meta-trained by MAML to adapt to a class from a few images."""

    Config = MamlVaeConfig
    make_scheme = Maml
