"""Checks of a user's own modules, for mistakes that would give plausible wrong numbers."""

import copy
import logging
import math
import traceback
from collections.abc import Callable
from pathlib import Path

import torch
from torch import Tensor

from sweeper_common.errors import InputError
from trainables.datasets.images import prepared
from trainables.vae.adam import Adam
from trainables.vae.custom import CustomLikelihood
from trainables.vae.likelihoods import intensities
from trainables.vae.model import Autoencoder, Batch
from trainables.vae.parameters import Parameters
from trainables.vae.streams import Stream

POINTS, ROUNDS = 4096, 12  # of the importance sampler that integrates a prior
TOLERANCE = 0.05  # nats by which a prior's log-integral may be off, besides 5 standard errors
# An estimate of the integral exceeds exp(k) times the truth with a probability under exp(−k).
_BEYOND_CHANCE = 15


def try_out(config: Parameters, data: Callable[[], Path | None]) -> None:
    """Raise `InputError` if one of the user's modules fails on a few images, or is no density.

    `data` gives the prepared file, which only a custom likelihood is tried on.
    """
    try:
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(0)
            _check(config, data)
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        ours = (str(Path(__file__).parent.parent), str(Path(torch.__file__).parent))
        places = [f" ({f.filename}:{f.lineno})" for f in frames if not f.filename.startswith(ours)]
        kind = "" if isinstance(error, InputError) else f"{type(error).__name__}: "
        raise InputError(
            f"{config.described()} fails on a trial batch: {kind}{error}{''.join(places[-1:])}"
        ) from error


def trial_batch(config: Parameters) -> Batch:
    """Return three random images, with their noise."""
    stream = Stream(0)
    shades = stream.uniform(3, config.pixels)
    images = shades < 0.2 if config.likelihood == "bernoulli" else (256 * shades).byte()
    return Batch(shades if config.has_vectors else images, stream.normal(3, config.latent_dim))


def check_rate(prior: str, rate: float, images: int) -> None:
    """Raise `InputError` if a mean rate over so many images is further below 0 than chance goes."""
    if -math.inf < rate < -2 * _BEYOND_CHANCE / images:
        raise InputError(
            f"the rate is {rate:.2f} nats, but it estimates a KL divergence, which cannot be "
            f"negative: {prior}.log_prob is not normalised"
        )


def _check(config: Parameters, data: Callable[[], Path | None]) -> None:
    model, batch = Autoencoder(config, seed=0), trial_batch(config)
    if isinstance(model.likelihood, CustomLikelihood):
        support = model.likelihood.distribution(model.decode(batch.noise[:1])).support
        for split in prepared.read(data()).values():
            parts = map(intensities, torch.tensor(split.ink).split(1000))
            if support is not None and not all(support.check(part).all() for part in parts):
                raise InputError(f"the data has values outside the likelihood's support, {support}")
    together = model(batch).loss(1)
    # The third image is exchanged, which must not affect the first two.
    changed = model(Batch(batch.images[[0, 1, 0]], batch.noise[[0, 1, 0]])).loss(1)
    if not together[:2].allclose(changed[:2], rtol=1e-4, equal_nan=True):
        raise InputError(
            "in eval mode an image's score is random or depends on the rest of its batch, so it is "
            "no likelihood. Batch norm needs track_running_stats, and dropout self.training"
        )
    if ":" in config.prior:
        _check_normalised(model, config, "")
        trained = copy.deepcopy(model)
        if learnt := [each for each in trained.prior.parameters() if each.requires_grad]:
            # A term that is left out may be 0 at first, as the logarithm of a scale of 1 is.
            optimizer, points = Adam(learnt, lr=0.02), 0.3 * Stream(1).normal(64, config.latent_dim)
            try:
                for _ in range(10):
                    optimizer.minimize(-trained.prior_log_density(points).mean())
            except (ValueError, RuntimeError):  # These steps are larger than training's.
                return
            _check_normalised(trained, config, " after a few steps of training")


@torch.no_grad()
def _check_normalised(model: Autoencoder, config: Parameters, when: str) -> None:
    """An estimate can miss a mode, so one that is too low counts only if `sample` confirms it."""
    stream = Stream(0, "integral")
    try:
        log_weights, log_ratio = _integrate(model.prior_log_density, config.latent_dim, stream)
    except ValueError:  # torch.distributions refuses points outside a bounded support.
        return
    log_mass = float(log_weights.logsumexp(0)) - math.log(len(log_weights))
    effective = _effective_size(log_weights)
    margin = TOLERANCE + 5 / math.sqrt(effective) if effective > 200 else _BEYOND_CHANCE
    if not (log_mass > margin or (effective > 200 and log_mass < -margin)):
        return
    problem = (
        f"{config.prior}.log_prob is not normalised{when}: it integrates to about "
        f"exp({log_mass:.2f}). Sum over the dimensions, and keep every constant"
    )
    if log_mass > 0:
        raise InputError(problem)
    try:
        drawn = model.prior.sample(
            model.network, model.weights(), stream.normal(256, config.latent_dim), stream
        )
    except Exception:  # `sample` is optional, and one that fails costs only a picture.
        drawn = None
    if drawn is None:
        logging.getLogger(__name__).warning(f"Unless it has modes far apart, {problem}")
    elif (log_ratio(drawn) > log_weights.max()).float().mean() < 0.02:
        raise InputError(problem)


def _integrate(
    log_density: Callable[[Tensor], Tensor], dim: int, stream: Stream
) -> tuple[Tensor, Callable[[Tensor], Tensor]]:
    """Fit a heavy-tailed q to the density p. Return draws of log p/q, and that function."""
    freedom, mean, scale = 8, torch.zeros(dim), torch.ones(dim)

    def log_ratio(z: Tensor) -> Tensor:
        proposal = torch.distributions.StudentT(freedom, mean, scale, validate_args=False)
        return log_density(z) - proposal.log_prob(z).sum(-1)

    def draw() -> Tensor:
        spread = stream.normal(freedom, POINTS, dim).square().mean(0).sqrt()
        return mean + scale * stream.normal(POINTS, dim) / spread

    for _ in range(ROUNDS):
        log_weights = log_ratio(z := draw())
        for _ in range(20):  # Tempering keeps a few points from deciding the fit.
            log_weights = log_weights * (0.7 if _effective_size(log_weights) < POINTS / 8 else 1)
        shares = log_weights.softmax(0)
        mean = shares @ z
        scale = (shares @ (z - mean).square() * (freedom - 2) / freedom).sqrt()
    return torch.cat([log_ratio(draw()) for _ in range(8)]), log_ratio


def _effective_size(log_weights: Tensor) -> float:
    return float(1 / log_weights.softmax(0).square().sum())
