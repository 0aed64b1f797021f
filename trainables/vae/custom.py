"""A user's own network, prior or likelihood, a plain `nn.Module`, made to act as a built-in."""

import contextlib
import inspect
import math
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor, nn
from torch.distributions import Distribution
from torch.func import functional_call

from sweeper_common.errors import InputError
from trainables import context
from trainables.vae.densities import Gaussian, LogDensity
from trainables.vae.layers import Weights
from trainables.vae.likelihoods import Likelihood, intensities
from trainables.vae.networks import Network
from trainables.vae.parameters import Parameters
from trainables.vae.priors import Prior
from trainables.vae.streams import Stream


class Custom(nn.Module):
    """Holds a user's `module`. In a stack, `torch.vmap` runs it with each run's own tensors."""

    is_stacked = False

    def each_run(self, function: Callable[..., Any], *x: Tensor) -> Any:
        """Return `function(*x)`, where the function uses the module as that of a single run."""
        if not self.is_stacked:
            return function(*x)
        tensors = dict(self.named_parameters()) | dict(self.named_buffers())
        return torch.vmap(lambda own, *x: functional_call(self, own, (function, *x)))(tensors, *x)

    def forward(self, function: Callable[..., Any], *x: Tensor) -> Any:
        """Return `function(*x)`. `functional_call` can call no other method."""
        return function(*x)


class CustomNetwork(Network, Custom):
    """Wraps `Class(side, latent_dim, **network_options)`, which has `encode` and `decode`.

    For rectangles `side` is (height, width), and for vectors their length.
    """

    def __init__(self, config: Parameters, stream: Stream) -> None:
        super().__init__()
        self.name = config.network
        self.shape, self.latent_dim = config.image_shape, config.latent_dim
        self.widest = 16 * config.pixels  # a guess, which suits a convolutional network
        side = config.lengths[0] if len(set(config.lengths)) == 1 else config.lengths
        arguments = (side, config.latent_dim), config.network_options
        self.module = _build(self.name, ("encode", "decode"), *arguments, stream)

    def encode(self, images: Tensor, weights: Weights) -> Gaussian:
        """Return the module's q(z | x). Raises `InputError` if it has the wrong form."""
        with _products_in(weights.dtype, images):
            return self.each_run(self._encode, images)

    def decode(self, z: Tensor, weights: Weights) -> Tensor:
        """Return the module's output, flattened. Raises `InputError` for a wrong shape."""
        with _products_in(weights.dtype, z):
            return self.each_run(self._decode, z)

    def parts(self) -> dict[str, list[Tensor]]:
        """Return the parameters that `encode` uses, and those that `decode` does."""
        learnt = [each for each in self.parameters() if each.requires_grad]

        def used_in(output: Tensor) -> list[Tensor]:
            if not output.requires_grad:
                return []
            found = torch.autograd.grad(output.sum(), learnt, allow_unused=True)
            return [each for each, used in zip(learnt, found, strict=True) if used is not None]

        with torch.enable_grad():
            encoded = torch.cat(self._encode(torch.zeros(2, math.prod(self.shape))))
            decoded = self._decode(torch.zeros(2, self.latent_dim))
            return {"encoder": used_in(encoded), "decoder": used_in(decoded)}

    def _encode(self, images: Tensor) -> Gaussian:
        posterior = self.module.encode(shaped := images.reshape(-1, *self.shape).float())
        if not isinstance(posterior, tuple | list) or len(posterior) != 2:
            raise InputError(f"{self.name}.encode must return a mean and a log-variance")
        for part in posterior:
            _check_shape(f"{self.name}.encode", part, (len(shaped), self.latent_dim))
        return Gaussian(*(part.float().reshape(*images.shape[:-1], -1) for part in posterior))

    def _decode(self, z: Tensor) -> Tensor:
        decoded = self.module.decode(points := z.reshape(-1, self.latent_dim))
        allowed = (len(points), *self.shape), (len(points), math.prod(self.shape))
        _check_shape(f"{self.name}.decode", decoded, *allowed)
        return decoded.reshape(*z.shape[:-1], -1)


class CustomPrior(Prior, Custom):
    """Wraps `Class(latent_dim, **prior_options)`, which has `log_prob` and perhaps `sample`.

    The class gets `image_shape`, and either method `encode`, if it has an argument of that name.
    """

    def __init__(self, config: Parameters, stream: Stream) -> None:
        super().__init__(config, stream)
        self.name, options = config.prior, config.prior_options
        if _takes(context.find(self.name), "image_shape"):
            options = {"image_shape": config.image_shape} | options
        self.module = _build(self.name, ("log_prob",), (config.latent_dim,), options, stream)
        methods = {name: getattr(self.module, name, None) for name in ("log_prob", "sample")}
        self.encoding = {name for name, method in methods.items() if _takes(method, "encode")}

    def log_density(self, network: Network, weights: Weights, noise: Tensor | None) -> LogDensity:
        """Return the module's `log_prob`, made to raise `InputError` for a wrong shape."""
        if self.is_stacked and "log_prob" in self.encoding:
            raise InputError("a prior that calls the encoder is not stacked")
        more = self._encoder_for("log_prob", network, weights)

        def of(z: Tensor) -> Tensor:
            points = z.reshape(-1, z.shape[-1])
            log_density = self.module.log_prob(points, **more)
            _check_shape(f"{self.name}.log_prob", log_density, (len(points),))
            return log_density.to(z.dtype).reshape(z.shape[:-1])

        return lambda z: self.each_run(of, z)

    def sample(
        self, network: Network, weights: Weights, noise: Tensor, stream: Stream
    ) -> Tensor | None:
        """Return the module's `sample(len(noise))`, or None if it has no such method."""
        if not hasattr(self.module, "sample"):
            return None
        with torch.random.fork_rng(devices=[noise.device] * noise.is_cuda):
            seed = int(stream.uniform(1) * 2**24)
            (torch.cuda.manual_seed if noise.is_cuda else torch.default_generator.manual_seed)(seed)
            points = self.module.sample(len(noise), **self._encoder_for("sample", network, weights))
        _check_shape(f"{self.name}.sample", points, tuple(noise.shape))
        return points.to(noise.dtype)

    def _encoder_for(self, method: str, network: Network, weights: Weights) -> dict[str, Any]:
        def encode(images: Tensor) -> Gaussian:
            return network.encode(images.flatten(1), weights)

        return {"encode": encode} if method in self.encoding else {}


class CustomLikelihood(Likelihood, Custom):
    """Wraps `Class(dimensions, **likelihood_options)`, which has `distribution(decoded)`.

    That returns one of torch's distributions, so that no constant can be left out.
    """

    def __init__(self, config: Parameters, seed: int) -> None:
        super().__init__(config)
        self.name = config.likelihood
        arguments = (config.pixels,), config.likelihood_options, Stream(seed, "likelihood")
        self.module = _build(self.name, ("distribution",), *arguments)

    def distribution(self, decoded: Tensor) -> Distribution:
        """Return the module's p(x | z) for (n, pixels). Raises `InputError` if it is none."""
        found = self.module.distribution(decoded.float())
        if not isinstance(found, Distribution):
            raise InputError(f"{self.name}.distribution must return a torch Distribution")
        if (shape := found.batch_shape + found.event_shape) != decoded.shape:
            wanted = tuple(decoded.shape)
            raise InputError(f"{self.name}.distribution has the shape {tuple(shape)}, not {wanted}")
        return found

    def log_prob(self, decoded: Tensor, images: Tensor, weights: Weights) -> Tensor:
        def of(decoded: Tensor, x: Tensor) -> Tensor:
            found = self.distribution(decoded.flatten(0, -2)).log_prob(x.flatten(0, -2))
            return found.reshape(*decoded.shape[:-1], -1).sum(-1)

        with _unvalidated():
            return self.each_run(of, decoded, intensities(images).expand_as(decoded))

    def render(self, decoded: Tensor, weights: Weights) -> Tensor:
        mean = self.distribution(decoded.reshape(-1, decoded.shape[-1])).mean
        return self._bounded(mean.reshape(decoded.shape))


@contextlib.contextmanager
def _unvalidated() -> Iterator[None]:
    """torch's own checks would wait for the device, and fail a run that has merely diverged."""
    before = Distribution._validate_args
    Distribution.set_default_validate_args(False)
    try:
        yield
    finally:
        Distribution.set_default_validate_args(before)


def _takes(function: Any, argument: str) -> bool:
    return callable(function) and argument in inspect.signature(function).parameters


def _build(
    name: str, methods: tuple[str, ...], sizes: tuple[Any, ...], options: Any, stream: Stream
) -> Any:
    """Build the user's module. torch's global random state is set from `stream` meanwhile."""
    make = context.find(name)
    with torch.random.fork_rng(devices=[]):
        torch.set_rng_state(stream.generator.get_state())
        module = make(*sizes, **options)
    if not isinstance(module, nn.Module):
        raise InputError(f"{name} must be a torch.nn.Module")
    if missing := [method for method in methods if not hasattr(module, method)]:
        raise InputError(f"{name} lacks {' and '.join(missing)}")
    if any(map(nn.parameter.is_lazy, module.parameters())):
        raise InputError(f"{name} has lazy layers: give their sizes")
    return module


def _products_in(dtype: torch.dtype, operand: Tensor) -> torch.autocast:
    return torch.autocast(operand.device.type, torch.bfloat16, enabled=dtype == torch.bfloat16)


def _check_shape(source: str, result: Any, *allowed: tuple[int, ...]) -> None:
    found = tuple(result.shape) if isinstance(result, Tensor) else type(result).__name__
    if found not in allowed:
        raise InputError(f"{source} gave {found}, where a tensor of shape {allowed[0]} is needed")
