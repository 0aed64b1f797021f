"""A trained VAE, as `sweeper.load_model` returns it."""

import contextlib
import copy
import functools
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from sweeper_common.errors import InputError
from trainables.vae import feed, maml, pictures
from trainables.vae.config import MamlVaeConfig, SharedConfig
from trainables.vae.densities import Gaussian
from trainables.vae.importance import log_likelihood
from trainables.vae.likelihoods import WHITE, intensities
from trainables.vae.model import Autoencoder, Batch
from trainables.vae.streams import Stream

ADAPT_LR = 0.002  # for a plain VAE that was given no `adapt_lr`, and whose run chose none


class Labelled(NamedTuple):
    """The images of a split, from 0 to 1, with the number of each one's class."""

    images: Tensor
    labels: Tensor
    classes: list[str]  # their names, by number


class TrainedVae(Autoencoder):
    """A model whose methods take tensors, arrays or lists, and return tensors on its device.

    Images may be floats from 0 to 1, booleans or bytes. They may be flat or not, with their
    channels first or last, and one image needs no batch axis. Another size or range of values
    raises `InputError`. Images come back as (n, height, width), and in colour with a last axis of
    3. Vectors come and go as (n, length), in their own units.
    """

    config: SharedConfig

    def __init__(
        self, config: SharedConfig, weights: dict[str, Tensor], adapted_lr: float | None = None
    ) -> None:
        """`adapted_lr` is the step that a plain VAE's run chose."""
        super().__init__(config, seed=0)
        self.load_state_dict(weights)
        self._learnt_names = list(self.learnt())  # The user may well freeze the parameters.
        self._adapted_lr = adapted_lr
        self._folder = Path.cwd()  # A relative `dataset` starts here.

    def encode(self, images: Any) -> Gaussian:
        """Return the mean and log-variance of q(z | x), each (..., latent)."""
        flat = self._flat(images)
        found = self.posterior_of(flat.reshape(-1, flat.shape[-1]))
        return Gaussian(*(part.reshape(*flat.shape[:-1], -1) for part in found))

    def decode(self, z: Any) -> Tensor:
        """Return the decoder's output, (..., pixels). For Bernoulli pixels these are the logits."""
        points = self._points(z)
        return super().decode(points.reshape(-1, self.latent_dim)).reshape(*points.shape[:-1], -1)

    def prior_log_density(self, z: Any) -> Tensor:
        """Return log p(z) for (..., latent), as (...)."""
        points = self._points(z)
        found = super().prior_log_density(points.reshape(-1, self.latent_dim))
        return found.reshape(points.shape[:-1])

    @torch.no_grad()
    def render(self, z: Any) -> Tensor:
        """Return the images that the points (..., latent) decode to, from 0 to 1."""
        return self._shaped(self.generate(z))

    @torch.no_grad()
    def reconstruct(self, images: Any) -> Tensor:
        """Return what each image's posterior mean decodes to, from 0 to 1 and in the same shape."""
        shape, flat = np.shape(images), self.generate(self.encode(images).mean)
        return (self._shaped(flat) if self._has_colours_last(shape) else flat).reshape(shape)

    @torch.no_grad()
    def sample(self, count: int, seed: int = 0) -> Tensor:
        """Return what `count` points from the prior decode to, from 0 to 1.

        Raises `InputError` if a custom prior has no `sample`.
        """
        stream = self._stream(seed, "sample")
        noise = stream.normal(count, self.latent_dim)
        if (z := self.prior.sample(self.network, self.weights(), noise, stream)) is None:
            raise InputError(f"{self.config.prior} has no method sample(n)")
        return self.render(z)

    def nll(self, images: Any, samples: int | None = None, seed: int = 0) -> Tensor:
        """Return each image's −log p(x) in nats, from `samples` draws or the run's `iwae_samples`.

        Pixels are first thresholded, or rounded to 256 levels, as the likelihood needs.
        """
        observed, stream = self._observed(images), self._stream(seed, "nll")
        if (samples := self.config.iwae_samples if samples is None else samples) < 1:
            raise InputError(f"samples is {samples}, and must be at least 1")
        found = log_likelihood(self, observed.reshape(-1, observed.shape[-1]), samples, stream)
        return -found.reshape(observed.shape[:-1])

    def adapt(
        self, support: Any, lr: float | None = None, steps: int | None = None, seed: int = 0
    ) -> Self:
        """Return a copy of the model after `steps` SGD steps of size `lr` on the `support` images.

        Both default to the run's own. This model stays as it is.
        """
        config: Any = self.config
        own = config if isinstance(config, MamlVaeConfig) else config.adapted()
        if lr is None:
            lr = own.inner_lr if own is config else config.adapt_lr or self._adapted_lr or ADAPT_LR
        images = self._observed(support).reshape(-1, config.pixels)
        stream, count = self._stream(seed, "adapt"), own.inner_steps if steps is None else steps
        batches = [Batch(images, stream.normal(len(images), self.latent_dim)) for _ in range(count)]
        loaded = vars(self).get("splits")  # The copy shares them.
        adapted = copy.deepcopy(self, {id(loaded): loaded}).requires_grad_(False)
        for name in self._learnt_names:
            adapted.get_parameter(name).requires_grad_()
        with torch.no_grad():
            found = maml.adapted_parameters(adapted, batches, maml.Step(config.beta, lr))
            adapted.load_state_dict(found, strict=False)
        return adapted

    @functools.cached_property
    def splits(self) -> dict[str, Labelled]:
        """The run's `train`, `val` and `test` images, as it saw them.

        Where pixels are sampled anew each epoch, `train` holds their probabilities. Raises
        `InputError` if the data is gone or has changed.
        """
        with contextlib.chdir(self._folder if self._folder.is_dir() else "."):
            data = feed.load(self.config.prepared_file(), self.config.observation, "cpu")
        found = {}
        for name, images in {"train": data.train, **data.held_out}.items():
            sizes, names = data.splits[name].sizes, data.splits[name].names
            labels = torch.arange(len(sizes)).repeat_interleave(torch.tensor(sizes))
            classes = list(names or map(str, range(len(sizes))))
            found[name] = Labelled(self._shaped(intensities(images).float()), labels, classes)
        return found

    def pictures(self, seed: int = 0) -> dict[str, Tensor]:
        """Return the report's pictures by name, ready for `imshow`. Raises as `splits` does."""
        images, labels, _ = self.splits["val"]
        observed, stream = self._observed(images), self._stream(seed, "pictures")
        latent = pictures.latent_map(self, observed, labels.bincount().tolist())
        shown = observed[stream.permutations(len(observed))]
        return pictures.sheets(self, shown, stream) | {"latent_space": latent}

    def _stream(self, seed: int, name: str) -> Stream:
        return Stream(seed, name, device=next(self.parameters()).device)

    def _tensor(self, values: Any) -> Tensor:
        tensor = values if isinstance(values, Tensor) else torch.from_numpy(np.array(values))
        return tensor.to(next(self.parameters()).device)

    def _points(self, z: Any) -> Tensor:
        if (points := self._tensor(z)).shape[-1:] != (self.latent_dim,):
            raise InputError(f"z has the shape {tuple(points.shape)}, not (n, {self.latent_dim})")
        return points.to(next(self.parameters()).dtype)

    def _flat(self, images: Any) -> Tensor:
        """Images as (..., pixels), from 0 to 1."""
        config, given = self.config, self._tensor(images)
        whole = config.image_shape
        if config.has_vectors:
            if given.shape[-1:] != whole or not given.numel():
                raise InputError(f"x has the shape {tuple(given.shape)}, not (n, {config.pixels})")
            return given.to(next(self.parameters()).dtype)
        if self._has_colours_last(given.shape) or given.shape[-3:] == (*whole[1:], 1):
            given = given.movedim(-1, -3)
        if given.shape[-3:] == whole and (config.colours > 1 or given.dim() > 3):
            given = given.flatten(-3)
        elif given.shape[-2:] == whole[1:] and config.colours == 1:
            given = given.flatten(-2)
        if given.shape[-1:] != (config.pixels,) or not given.numel():
            wanted = f"(n, {whole[1]}, {whole[2]}{', 3' * (config.colours > 1)})"
            raise InputError(
                f"images has the shape {np.shape(images)}, and this model takes {wanted}"
            )
        values = given.to(next(self.parameters()).dtype)
        if not given.is_floating_point() and given.dtype != torch.bool:
            is_binary = config.likelihood == "bernoulli" and values.max() <= 1
            values = values if is_binary else values / WHITE
        if not (values.min() >= 0 and values.max() <= 1):
            raise InputError("images must be floats from 0 to 1, or integers from 0 to 255")
        return values

    def _observed(self, images: Any) -> Tensor:
        flat = self._flat(images)
        if self.config.likelihood == "logistic":
            return (WHITE * flat).round().byte()
        return flat > 0.5 if self.config.likelihood == "bernoulli" else flat

    def _has_colours_last(self, shape: tuple[int, ...]) -> bool:
        return self.config.colours == 3 and shape[-3:] == (*self.config.lengths, 3)

    def _shaped(self, flat: Tensor) -> Tensor:
        if self.config.has_vectors:
            return flat
        return flat.unflatten(-1, self.config.image_shape).movedim(-3, -1).squeeze(-1)
