"""Passes over a split, by one model or a stack. Results stay on the device, so nothing waits."""

from collections.abc import Callable, Iterable

import torch
from torch import Tensor

from trainables.vae.adam import Adam
from trainables.vae.feed import Feed
from trainables.vae.leading import Number
from trainables.vae.model import Autoencoder, Batch, Terms
from trainables.vae.schemes import Scheme


def gradient_step(
    model: Autoencoder, scheme: Scheme, optimizer: Adam, beta: Number, batch: Batch
) -> Tensor:
    """Take a step on each run's mean loss. Return losses and rates, (..., 2, scored images)."""
    with torch.enable_grad():
        terms = scheme.terms(model, batch, beta)
        losses = terms.loss(beta).flatten(len(model.lead))
        optimizer.minimize(losses.mean(-1).sum() if model.lead else losses.mean())
    return torch.stack([losses.detach(), terms.rate.detach().reshape_as(losses)], -2)


def train(
    model: Autoencoder, step: Callable[[Batch], Tensor], data: Iterable[Batch]
) -> dict[str, Tensor]:
    """Take the `gradient_step` for each batch. Return the mean loss and rate per scored image."""
    model.train()
    try:
        losses, rates = torch.cat([step(batch) for batch in data], -1).unbind(-2)
    finally:
        model.eval()
    return {"train_loss": losses.mean(-1), "train_rate": rates.mean(-1)}


@torch.no_grad()
def mean_terms(
    model: Autoencoder, scheme: Scheme, data: Iterable[Batch], beta: Number, shares: Tensor | None
) -> Terms:
    """Return the mean distortion and rate of the scored images. `shares` weighs their tasks."""
    by_batch, axis = [scheme.terms(model, batch, beta) for batch in data], len(model.lead)
    by_image = (torch.cat(term, axis).flatten(axis) for term in zip(*by_batch, strict=True))
    if shares is not None:
        by_image = (term.unflatten(-1, (len(shares), -1)).mean(-1) * shares for term in by_image)
    return Terms(*(term.mean(-1) for term in by_image))


def bound(model: Autoencoder, feed: Feed, split: str, beta: Number) -> dict[str, Tensor]:
    """Return a held-out split's loss, negative ELBO, rate and distortion, by their names."""
    terms = mean_terms(model, feed.scheme, feed.held_out(split), beta, feed.shares[split])
    return {
        f"{split}_loss": terms.loss(beta),
        f"{split}_neg_elbo": terms.loss(1),
        f"{split}_rate": terms.rate,
        f"{split}_distortion": terms.distortion,
    }


def to_floats(metrics: dict[str, Tensor]) -> list[dict[str, float]]:
    """Return each run's metrics as plain numbers. This is where the host waits for the device."""
    table = torch.stack([value.double() for value in metrics.values()], -1).view(-1, len(metrics))
    return [dict(zip(metrics, row, strict=True)) for row in table.tolist()]
