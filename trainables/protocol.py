"""The three forms of a trainable (function, generator, class), driven through one interface."""

import copy
import inspect
import math
from collections.abc import Generator, Iterator, Mapping
from typing import Any, cast

from trainables import global_random

Metrics = dict[str, Any]
_METHODS = ("step", "evaluate", "state_dict", "load_state_dict")


def check_form(target: Any, name: str) -> None:
    """Refuse, before anything runs, what is not a trainable."""
    if inspect.isclass(target):
        if missing := [m for m in _METHODS if not callable(getattr(target, m, None))]:
            raise ValueError(f"the class {name} lacks {', '.join(missing)}")
    elif not callable(target) or inspect.iscoroutinefunction(target):
        raise ValueError(f"{name} is not a plain function, a generator function or a class")
    try:
        inspect.signature(target).bind({}, 0)
    except TypeError as error:
        raise ValueError(f"{name} must take (config, seed): {error}") from None


class Training:
    """One run in progress: `step()` until it gives None, then `finish()`."""

    def __init__(self, target: Any, config: dict[str, Any], seed: int) -> None:
        global_random.seed(seed)
        self.history: list[Metrics] = []
        self.resumable = inspect.isclass(target)
        self._trained = False
        self._returned: Any = None
        config = copy.deepcopy(config)  # it is shared with the other seeds
        self._model: Any = target(config, seed) if self.resumable else None
        self._steps = self._class_steps() if self.resumable else self._call(target, config, seed)

    def step(self) -> Metrics | None:
        """Train one step and give its metrics, or None if training is over."""
        if self._trained:
            return None
        try:
            reported = next(self._steps)
        except StopIteration:
            self._trained = True
            return None
        metrics = _metrics(reported, "a step")
        self._trained = bool(metrics.pop("done", False)) and self.resumable
        if reported.get("step") in (len(self.history), len(self.history) + 1):
            metrics.pop("step")  # a plain counter, which the history has anyway
        self.history.append(metrics)
        return metrics

    def latest(self) -> Metrics:
        return {name: value for step in self.history for name, value in step.items()}

    def finish(self) -> Metrics:
        """The last value of each step metric, overlaid with what the trainable ends with."""
        final = self._model.evaluate() if self.resumable else self._returned
        metrics = self.latest()
        if final is not None or not self.history:
            metrics |= _metrics(final, "evaluate()" if self.resumable else "the trainable")
        return metrics

    def state(self) -> dict[str, Any]:
        return {
            "model": self._model.state_dict(),
            "history": self.history,
            "trained": self._trained,
            "random": global_random.state(),
        }

    def restore(self, state: dict[str, Any]) -> None:
        self._model.load_state_dict(state["model"])
        self.history, self._trained = state["history"], state["trained"]
        global_random.restore(state["random"])

    def weights(self) -> Any:
        """What a class's optional `weights()` gives: the part worth keeping of a finished run."""
        weights = getattr(self._model, "weights", None)
        return weights() if inspect.ismethod(weights) else None

    def pictures(self) -> dict[str, Any]:
        """What a class's optional `pictures()` gives: images for the report, by name."""
        pictures = getattr(self._model, "pictures", None)
        return dict(pictures()) if inspect.ismethod(pictures) else {}

    def close(self) -> None:
        """Let a generator run its `finally` blocks, and let go of the model."""
        self._steps.close()
        self._model = None

    def _class_steps(self) -> Generator[Any, None, None]:
        while (reported := self._model.step()) is not None:
            yield reported

    def _call(self, function: Any, config: dict[str, Any], seed: int) -> Generator[Any, None, None]:
        result = function(config, seed)
        self._returned = (yield from cast(Any, result)) if isinstance(result, Iterator) else result


def has_diverged(metrics: Metrics) -> bool:
    return any(isinstance(value, float) and not math.isfinite(value) for value in metrics.values())


def _metrics(reported: Any, source: str, prefix: str = "") -> Metrics:
    """Plain Python values. Nested mappings become `outer/inner`, and None means not measured."""
    if not isinstance(reported, Mapping):
        raise TypeError(f"{source} must give a dict of metrics, not {reported!r:.60}")
    metrics: Metrics = {}
    for key, value in reported.items():
        name = f"{prefix}{key}"
        if isinstance(value, Mapping):
            metrics |= _metrics(value, source, f"{name}/")
        elif value is not None:
            metrics[name] = _plain(value, name)
    return metrics


def _plain(value: Any, name: str) -> Any:
    if hasattr(value, "tolist"):  # NumPy and torch
        value = value.item() if math.prod(value.shape) == 1 else value.tolist()
    if isinstance(value, list | tuple):
        return [_plain(item, name) for item in value]
    if value is None or isinstance(value, str | int | float):
        return value
    raise TypeError(f"the metric {name} is a {type(value).__name__}: give a number or text")
