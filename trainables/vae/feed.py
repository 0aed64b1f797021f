"""A dataset on a device, and the batches and random numbers that runs draw from it."""

import functools
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import torch
from torch import Tensor

from trainables.datasets.images import prepared
from trainables.vae.leading import Number
from trainables.vae.model import Batch
from trainables.vae.parameters import Parameters
from trainables.vae.schemes import Scheme
from trainables.vae.streams import SAME_FOR_ALL_RUNS, StackedStream, Stream

BLOCK = 32  # Steps whose images and noise are fetched at once, so that a step itself draws nothing.


def observe(ink: Tensor, method: str, stream: Stream) -> Tensor:
    """Return bytes of ink as booleans by "threshold" or "bernoulli", or by "levels" as they are."""
    if method == "levels":
        return ink
    return ink > (127 if method == "threshold" else stream.uniform(*ink.shape).mul_(255))


class Images:
    """The splits of a prepared file as a model sees them. Runs share it, and never change it."""

    def __init__(self, file: Path | None, method: str, device: str) -> None:
        self.splits, self.method, self.device = prepared.read(file), method, device
        self.train = torch.tensor(self.splits["train"].ink, device=device)
        if method == "threshold":
            self.train = self.train > 127
        # Held-out images and their grouping are drawn on the CPU, to be the same in every run.
        self.held_out: dict[str, Tensor] = {}
        self._streams = {split: Stream(SAME_FOR_ALL_RUNS, split) for split in ("val", "test")}
        for split, stream in self._streams.items():
            ink = torch.tensor(self.splits[split].ink)
            self.held_out[split] = observe(ink, method, stream).to(device)

    def order(self, scheme: Scheme, split: str) -> Tensor:
        """Return the order in which `scheme` takes the images of a held-out split, in every run."""
        stream = Stream(SAME_FOR_ALL_RUNS)
        stream.generator.set_state(self._streams[split].generator.get_state())
        return scheme.sampler(self.splits[split].sizes, "cpu")(stream).to(self.device)


load = functools.lru_cache(maxsize=2)(Images)


class Feed:
    """Feeds one run, or with `stacked` the runs of a stack along a first axis.

    A run's draws depend on its seed and the epoch alone, never on the runs beside it.
    """

    def __init__(
        self, images: Images, runs: Sequence[tuple[Parameters, int]], scheme: Scheme, stacked: bool
    ) -> None:
        self.images, self.scheme, self.stacked = images, scheme, stacked
        self.configs, self.seeds = [config for config, _ in runs], [seed for _, seed in runs]
        self.noise_dim = scheme.draws * self.configs[0].latent_dim
        self.orders = {split: images.order(scheme, split) for split in images.held_out}
        self.shares = {
            split: scheme.shares(images.splits[split].sizes, order)
            for split, order in self.orders.items()
        }
        self.sampler = scheme.training_sampler(images.splits["train"].sizes, images.device)

    def number(self, values: Sequence[float]) -> Number:
        """Return a value for each run as a `Number`."""
        if not self.stacked:
            return values[0]
        return torch.tensor(values, dtype=torch.get_default_dtype()).to(self.images.device)

    def stream(self, *names: str | int) -> Stream | StackedStream:
        """Return the runs' own streams of this name."""
        streams = [Stream(seed, *names, device=self.images.device) for seed in self.seeds]
        return StackedStream(streams) if self.stacked else streams[0]

    def shared(self, images: Tensor) -> Tensor:
        """Return a view of the same images for each run."""
        return images.expand(len(self.seeds), *images.shape) if self.stacked else images

    def training(self, epochs: Sequence[int], prior_shape: Sequence[int] | None) -> Iterator[Batch]:
        """Yield the batches of each run's epoch. `prior_shape` is the prior's `noise_shape`."""
        runs = zip(self.configs, self.seeds, epochs, strict=True)
        for blocks in zip(*(self._blocks(*run, prior_shape) for run in runs), strict=True):
            sizes, parts = blocks[0][0], zip(*(block for _, block in blocks), strict=True)
            yield from self._steps(Batch(*map(self._joined, parts)), sizes)

    def held_out(self, split: str) -> Iterator[Batch]:
        """Yield a split's batches, always with the same noise: epochs differ by their weights."""
        noise = self.stream("noise", split)
        for sizes, indices in self._cut(self.orders[split]):
            images = self.shared(_take(self.images.held_out[split], indices))
            yield from self._steps(
                Batch(images, noise.normal(*indices.shape, self.noise_dim)), sizes
            )

    def _blocks(
        self, config: Parameters, seed: int, epoch: int, prior_shape: Sequence[int] | None
    ) -> Iterator[tuple[list[int], Batch]]:
        def stream(name: str) -> Stream:
            return Stream(seed, name, epoch, device=self.images.device)

        images = self.images.train
        if self.images.method == "bernoulli":
            images = observe(images, "bernoulli", stream("ink"))
        noise, of_prior = stream("noise"), stream("prior noise") if prior_shape else None
        for sizes, indices in self._cut(self.sampler(stream("order"))):
            block = Batch(_take(images, indices), noise.normal(*indices.shape, self.noise_dim))
            if of_prior and prior_shape:
                drawn = of_prior.normal(len(sizes), self.scheme.passes, *prior_shape)
                block = block._replace(prior_noise=config.pseudo_std * drawn)
            yield sizes, block

    def _cut(self, order: Tensor) -> Iterable[tuple[list[int], Tensor]]:
        """Each block's batch sizes and indices."""
        sizes = self.scheme.batch_sizes(len(order))
        blocks = [sizes[start : start + BLOCK] for start in range(0, len(sizes), BLOCK)]
        return zip(blocks, order.split(list(map(sum, blocks))), strict=True)

    def _joined(self, parts: Sequence[Tensor]) -> Tensor:
        return torch.stack(list(parts)) if self.stacked and parts[0] is not None else parts[0]

    def _steps(self, block: Batch, sizes: list[int]) -> Iterator[Batch]:
        axis, (images, noise, of_prior) = int(self.stacked), block
        drawn = [None] * len(sizes) if of_prior is None else of_prior.unbind(axis)
        return map(Batch, images.split(sizes, axis), noise.split(sizes, axis), drawn)


def _take(images: Tensor, indices: Tensor) -> Tensor:
    return images.index_select(0, indices.flatten()).view(*indices.shape, -1)
