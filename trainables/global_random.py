"""The global generators of Python, NumPy and torch, for trainables that draw from them.

They are seeded before each run and saved with its checkpoints. Nothing here imports torch for a
trainable that does not use it: if it is imported later, it is seeded then.
"""

import contextlib
import importlib.abc
import pickle
import random
import sys
from collections.abc import Callable, Iterator
from importlib.machinery import ModuleSpec
from typing import Any

import numpy as np
import numpy.random  # NumPy loads this at its first use, which each forked run would pay for.

_PROBE_SEED = 0x5EED0001


class _SeedOnImport(importlib.abc.MetaPathFinder):
    value: int | None = None

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name != "torch" or self.value is None:
            return None
        others = (finder.find_spec(name, path) for finder in sys.meta_path if finder is not self)
        spec: Any = next(filter(None, others), None)
        if spec:
            execute = spec.loader.exec_module

            def execute_and_seed(torch: Any) -> None:
                execute(torch)
                torch.manual_seed(self.value)

            spec.loader.exec_module = execute_and_seed
        return spec


_LATE = _SeedOnImport()


def seed(value: int) -> None:
    """Seed all three generators."""
    random.seed(value)
    np.random.seed(value)
    if torch := sys.modules.get("torch"):
        torch.manual_seed(value)
    elif _LATE not in sys.meta_path:
        sys.meta_path.insert(0, _LATE)
    _LATE.value = value


def state() -> dict[str, Any]:
    """Return the generators' states, for `restore`."""
    saved: dict[str, Any] = {"python": random.getstate(), "numpy": np.random.get_state()}
    if torch := sys.modules.get("torch"):
        saved["torch"] = torch.get_rng_state().numpy()
        if torch.cuda.is_initialized():
            saved["cuda"] = np.stack([each.numpy() for each in torch.cuda.get_rng_state_all()])
    return saved


def restore(saved: dict[str, Any]) -> None:
    """Put the generators back into these states."""
    random.setstate(saved["python"])
    np.random.set_state(saved["numpy"])
    if "torch" in saved:
        import torch

        torch.set_rng_state(torch.from_numpy(saved["torch"]))
        if "cuda" in saved and torch.cuda.is_available():
            torch.cuda.init()  # Left to its first use, this would seed the generators again.
            states = np.atleast_2d(saved["cuda"])[: torch.cuda.device_count()]
            torch.cuda.set_rng_state_all([torch.tensor(each) for each in states])
        elif torch.cuda.is_initialized():  # Back then it had not started, and so was at its seed.
            torch.cuda.manual_seed_all(torch.initial_seed())


def drawn_from_since(saved: dict[str, Any]) -> bool:
    """Tell whether any of the generators in `saved` has left that state."""
    now = state()
    return any(pickle.dumps(now[name]) != pickle.dumps(was) for name, was in saved.items())


@contextlib.contextmanager
def preserved() -> Iterator[None]:
    """Leave the caller's generators as they were."""
    saved, late = state(), _LATE.value
    try:
        yield
    finally:
        restore(saved)
        _LATE.value = late
        if "torch" not in saved and (torch := sys.modules.get("torch")):
            torch.seed() if late is None else torch.manual_seed(late)


def is_used_by(function: Callable[[], object]) -> bool:
    """Call a function, and tell whether it drew from a global generator or seeded one."""
    with preserved():
        seed(_PROBE_SEED)
        modules = len(sys.modules)
        function()
        after = state()
        seed(_PROBE_SEED)
        # Some libraries draw from Python's generator as they are imported, which does no harm.
        if len(sys.modules) > modules:
            del after["python"]
        return drawn_from_since(after)
