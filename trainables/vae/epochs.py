"""Passes over a split. All stays on the model's device: the caller reads the result, once."""

from collections.abc import Iterable, Iterator

import torch
from torch import Tensor

from trainables.vae.adam import Adam
from trainables.vae.likelihood import log_likelihood
from trainables.vae.model import Autoencoder, Batch, Terms
from trainables.vae.schemes import Scheme
from trainables.vae.streams import Stream


def binarize(ink: Tensor, method: str, stream: Stream) -> Tensor:
    """Ink from 0 to 255 as booleans."""
    threshold = 127 if method == "threshold" else stream.uniform(*ink.shape).mul_(255)
    return ink > threshold


def batches(
    images: Tensor,
    order: Iterable[Tensor],
    noise_dim: int,
    noise: Stream,
    prior_noise: Iterator[Tensor] | None = None,
) -> Iterator[Batch]:
    """Binary (drawings, pixels) in the order that a scheme dealt them."""
    for indices in order:
        yield Batch(
            images.index_select(0, indices.flatten()).view(*indices.shape, -1),
            noise.normal(*indices.shape, noise_dim),
            next(prior_noise) if prior_noise else None,
        )


def train(
    model: Autoencoder,
    scheme: Scheme,
    optimizer: Adam,
    data: Iterable[Batch],
    beta: float,
) -> Tensor:
    """One gradient step per batch. Returns the mean loss per scored image."""
    losses = []
    model.train()
    for batch in data:
        loss = scheme.terms(model, batch, beta).loss(beta)
        optimizer.minimize(loss.mean())
        losses.append(loss.detach())
    model.eval()
    return torch.cat(losses).mean()


@torch.no_grad()
def mean_terms(model: Autoencoder, scheme: Scheme, data: Iterable[Batch], beta: float) -> Terms:
    by_batch = [scheme.terms(model, batch, beta) for batch in data]
    return Terms(*(torch.cat(term).mean() for term in zip(*by_batch, strict=True)))


@torch.no_grad()
def mean_nll(
    model: Autoencoder,
    scheme: Scheme,
    data: Iterable[Batch],
    beta: float,
    samples: int,
    stream: Stream,
) -> Tensor:
    total, count = torch.zeros((), dtype=torch.float64, device=stream.device), 0
    for batch in data:
        for scorer, images in scheme.scored(model, batch, beta):
            total -= log_likelihood(scorer, images, samples, stream).sum()
            count += len(images)
    return (total / count).float()
