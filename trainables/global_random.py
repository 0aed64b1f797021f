"""The global generators of Python, NumPy and torch, for trainables that draw from them.

They are seeded before each run and saved with its checkpoints, so that nothing depends on what a
worker ran earlier. torch is touched only if the trainable has imported it.
"""

import contextlib
import random
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np


def seed(value: int) -> None:
    random.seed(value)
    np.random.seed(value)
    if torch := sys.modules.get("torch"):
        torch.manual_seed(value)


def state() -> dict[str, Any]:
    saved: dict[str, Any] = {"python": random.getstate(), "numpy": np.random.get_state()}
    if torch := sys.modules.get("torch"):
        saved["torch"] = torch.get_rng_state().numpy()
        if torch.cuda.is_initialized():
            saved["cuda"] = torch.cuda.get_rng_state().numpy()
    return saved


def restore(saved: dict[str, Any]) -> None:
    random.setstate(saved["python"])
    np.random.set_state(saved["numpy"])
    if (torch := sys.modules.get("torch")) and "torch" in saved:
        torch.set_rng_state(torch.from_numpy(saved["torch"]))
        if "cuda" in saved and torch.cuda.is_initialized():
            torch.cuda.set_rng_state(torch.from_numpy(saved["cuda"]))


@contextlib.contextmanager
def preserved() -> Iterator[None]:
    """Leave the caller's generators as they were."""
    saved = state()
    try:
        yield
    finally:
        restore(saved)
