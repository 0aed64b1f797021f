"""Few-shot classification in the latent space: each query goes to the nearest class mean."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from trainables.vae.metrics import FEW_SHOT_SETTINGS
from trainables.vae.streams import SAME_FOR_ALL_RUNS, Stream

IMAGES_PER_CLASS = 20  # in a task, if every class has as many; all but the shots are queries
MAX_DRAWINGS = 5000  # Tasks choose among at most this many images of a class.
TASKS_AT_ONCE = 50
VALUES_AT_ONCE = 4_000_000  # Raw pixels would otherwise take a gigabyte.


def accuracies(
    embeddings: Tensor, pixels: Tensor, sizes: Sequence[int], tasks: int
) -> dict[str, Tensor]:
    """Return the metrics `acc_5w1s` and so on, for the settings that the classes can fill.

    `embeddings` is (..., images, latent), class after class, in classes of these `sizes`. The
    baseline classifies the images' own `pixels`, (images, pixels), in the same tasks.
    """
    found = {}
    for ways, shots in FEW_SHOT_SETTINGS:
        if ways <= len(sizes) and shots < min(sizes):
            name, setting = f"acc_{ways}w{shots}s", (sizes, ways, shots, tasks)
            found[name], half_width = accuracy(embeddings, *setting)
            found |= {f"{name}_ci": half_width} if tasks > 1 else {}
            found[f"{name}_pixels"] = accuracy(pixels, *setting)[0].expand_as(half_width)
    return found


def accuracy(
    embeddings: Tensor, sizes: Sequence[int], ways: int, shots: int, tasks: int
) -> tuple[Tensor, Tensor]:
    """Return the per cent of correct queries in `tasks` tasks that all runs share.

    The second result is the half-width of its 95% interval over those tasks.
    """
    device, per_class = embeddings.device, min(IMAGES_PER_CLASS, *sizes)
    counts = torch.tensor(sizes)
    starts = counts.cumsum(0) - counts
    absent = torch.arange(min(max(sizes), MAX_DRAWINGS)) >= counts.unsqueeze(1)
    stream = Stream(SAME_FOR_ALL_RUNS, "few-shot", ways, shots)
    truth = torch.arange(ways, device=device).unsqueeze(1)
    together, by_task = max(1, VALUES_AT_ONCE // (ways * per_class * embeddings.shape[-1])), []
    for done in range(0, tasks, TASKS_AT_ONCE):
        count = min(TASKS_AT_ONCE, tasks - done)
        which_class = stream.permutations(count, len(sizes))[:, :ways]
        which_drawing = stream.within_groups(absent[which_class])[..., :per_class]
        chosen = (starts[which_class].unsqueeze(-1) + which_drawing).to(device)
        for part in chosen.split(together):
            points = embeddings.index_select(-2, part.flatten()).unflatten(-2, part.shape)
            prototypes, queries = points[..., :shots, :].mean(-2), points[..., shots:, :]
            nearest = torch.cdist(queries.flatten(-3, -2), prototypes).argmin(-1)
            by_task.append((nearest.unflatten(-1, (ways, -1)) == truth).sum((-2, -1)))
    correct, in_a_task = torch.cat(by_task, -1).double(), ways * (per_class - shots)
    spread = 100 * correct.std(-1, correction=int(tasks > 1)) / in_a_task
    return 100 * correct.sum(-1) / (tasks * in_a_task), 1.96 * spread / math.sqrt(tasks)
