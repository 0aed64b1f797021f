"""The final metrics of one model or a stack: bounds, likelihoods and few-shot accuracies."""

import collections
import functools
import itertools
import math
from typing import Any

import torch
from torch import Tensor

from trainables.parts import saved_part
from trainables.vae import epochs, few_shot
from trainables.vae.feed import Feed
from trainables.vae.importance import log_likelihood
from trainables.vae.leading import Number
from trainables.vae.model import Autoencoder
from trainables.vae.schemes import Maml, Plain, Scheme, Scored
from trainables.vae.streams import Stream

# A plain VAE that is given no `adapt_lr` adapts by whichever of these is best on validation data.
ADAPT_LRS = (0.05, 0.02, 0.01, 0.005, 0.002, 0.001, 0.0005, 0.0002)
GROUPS_IN_A_PART = 10  # batches or tasks of the NLL; an interruption loses no finished part


@torch.no_grad()
def evaluate(model: Autoencoder, feed: Feed) -> list[dict[str, float]]:
    """Return the validation and test metrics of each run that `model` and `feed` hold."""
    config, beta = feed.configs[0], feed.number([each.beta for each in feed.configs])
    own, other = ("adapted", "unadapted")[:: 1 if isinstance(feed.scheme, Maml) else -1]
    second, metrics = _second_feed(model, feed, beta) if config.both_nlls else (None, {})
    for split, images in feed.images.held_out.items():
        metrics[f"{split}_nll"] = _mean_nll(model, feed, split, beta)
        metrics |= epochs.bound(model, feed, split, beta)
        parts = feed.shared(images).split(2000, -2)
        means = torch.cat([model.posterior_of(part).mean for part in parts], -2)
        sizes = feed.images.splits[split].sizes
        pixels = model.likelihood.inputs(feed.shared(images) if config.has_vectors else images)
        pixels = pixels.reshape(-1, *images.shape)[0]  # The runs of a stack have the same.
        scores = few_shot.accuracies(means, pixels.float(), sizes, config.few_shot_tasks)
        if config.is_discrete and not feed.images.splits[split].is_padded:
            scores["bits_per_dim"] = metrics[f"{split}_nll"] / (config.pixels * math.log(2))
        metrics |= {f"{split}_{name}": value for name, value in scores.items()}
        metrics[f"{split}_nll_{own}"] = metrics[f"{split}_nll"]
        if second:
            metrics[f"{split}_nll_{other}"] = _mean_nll(model, second, split, beta)
    # A run was not trained for the other NLL, so an overflow there does not count as divergence.
    return [
        {name: v for name, v in row.items() if math.isfinite(v) or not name.endswith(f"_{other}")}
        for row in epochs.to_floats(metrics)
    ]


def _second_feed(
    model: Autoencoder, feed: Feed, beta: Number
) -> tuple[Feed | None, dict[str, Tensor]]:
    """The feed of the scheme that the model was not trained by, and the step chosen for it."""
    config: Any = feed.configs[0]

    def feed_of(scheme: Scheme) -> Feed:
        runs = list(zip(feed.configs, feed.seeds, strict=True))
        return Feed(feed.images, runs, scheme, feed.stacked)

    if isinstance(feed.scheme, Maml):
        return feed_of(Plain(config.unadapted())), {}
    smallest = min(min(feed.images.splits[split].sizes) for split in feed.images.held_out)
    if not feed.images.splits["test"].has_labels or smallest <= config.adapt_images:
        return None, {}
    settings = config.adapted(smallest)
    lrs = [each.adapt_lr for each in feed.configs]  # type: ignore[attr-defined]
    if None in lrs:
        tasks = feed_of(Maml(settings))
        data, shares = list(tasks.held_out("val")), tasks.shares["val"]
        tried = [
            epochs.mean_terms(model, Maml(settings, lr), data, beta, shares) for lr in ADAPT_LRS
        ]
        losses = torch.stack([terms.loss(beta) for terms in tried], -1).nan_to_num(math.inf)
        best = [ADAPT_LRS[index] for index in losses.argmin(-1).view(-1).tolist()]
        lrs = [found if given is None else given for given, found in zip(lrs, best, strict=True)]
    reported = torch.tensor(lrs, dtype=torch.float64).view(model.lead).to(feed.images.device)
    return feed_of(Maml(settings, feed.number(lrs))), {"adapted_lr": reported}


def _mean_nll(model: Autoencoder, feed: Feed, split: str, beta: Number) -> Tensor:
    config, stream = feed.configs[0], feed.stream("importance", split)
    samples = min(config.iwae_samples, config.val_iwae_samples if split == "val" else math.inf)
    groups, shares = feed.scheme.scored(model, feed.held_out(split), beta), feed.shares[split]
    # A part that an earlier version saved without weights must not be taken for a weighted one.
    kind = type(feed.scheme).__name__ + ("" if shares is None else ", weighted")

    def score(part: Scored, index: int) -> dict[str, Any]:
        found = [log_likelihood(scorer, images, int(samples), stream) for scorer, images in part]
        if shares is not None:
            found = [each * shares[at] for at, each in enumerate(found, index * GROUPS_IN_A_PART)]
        total = sum(each.sum(-1).double() for each in found)
        state = stream.generator.get_state() if isinstance(stream, Stream) else None
        return {"total": total, "images": sum(each.shape[-1] for each in found), "stream": state}

    parts = []
    for index, first in enumerate(groups):
        part = itertools.chain([first], itertools.islice(groups, GROUPS_IN_A_PART - 1))
        if not isinstance(stream, Stream):
            parts.append(score(part, index))
            continue
        name = f"{split}_nll/{kind}/{stream.device}/{index}"
        parts.append(saved_part(name, functools.partial(score, part, index)))
        collections.deque(part, maxlen=0)  # A part that was saved has not consumed its groups.
        stream.generator.set_state(parts[-1]["stream"])
    total = torch.stack([part["total"].to(feed.images.device) for part in parts]).sum(0)
    return (-total / sum(part["images"] for part in parts)).float()
