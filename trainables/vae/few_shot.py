"""Few-shot classification in the latent space: each query goes to the nearest class mean."""

import torch
from torch import Tensor

from trainables.vae.config import FEW_SHOT_SETTINGS
from trainables.vae.streams import SAME_FOR_ALL_RUNS, Stream

IMAGES_PER_CLASS = 20  # in a task; those that are not shots are queries
TASKS_AT_ONCE = 50


def accuracies(embeddings: Tensor, tasks: int) -> dict[str, float]:
    """Per cent correct in each setting that (classes, drawings, latent) has enough classes for."""
    return {
        f"acc_{ways}w{shots}s": accuracy(embeddings, ways, shots, tasks)
        for ways, shots in FEW_SHOT_SETTINGS
        if ways <= len(embeddings)
    }


def accuracy(embeddings: Tensor, ways: int, shots: int, tasks: int) -> float:
    classes, drawings, _ = embeddings.shape
    device = embeddings.device
    stream = Stream(SAME_FOR_ALL_RUNS, "few-shot", ways, shots)
    truth = torch.arange(ways, device=device).unsqueeze(1)
    correct = torch.zeros((), dtype=torch.int64, device=device)
    for done in range(0, tasks, TASKS_AT_ONCE):
        count = min(TASKS_AT_ONCE, tasks - done)
        which_class = stream.permutations(count, classes)[:, :ways, None]
        which_drawing = stream.permutations(count, ways, drawings)[..., :IMAGES_PER_CLASS]
        points = embeddings[which_class.to(device), which_drawing.to(device)]
        prototypes, queries = points[:, :, :shots].mean(2), points[:, :, shots:]
        nearest = torch.cdist(queries.flatten(1, 2), prototypes).argmin(-1)
        correct += (nearest.view(count, ways, -1) == truth).sum()
    return 100 * int(correct) / (tasks * ways * (IMAGES_PER_CLASS - shots))
