"""The three forms of a trainable (function, generator, class), driven through one interface.

`Training` drives one run, and `StackedTraining` computes for several of them at once.
"""

import contextlib
import copy
import inspect
from collections.abc import Callable, Generator, Iterator, Mapping
from typing import Any, cast

from sweeper_common.errors import InputError
from trainables import archive, global_random, parts
from trainables.declaration import Declaration
from trainables.metrics import Metrics, Outcome, RunFailed, plain_metrics
from trainables.stacking import BatchedCall, CannotStack, Reported, Stack, one_for_each

_METHODS = ("step", "evaluate", "state_dict", "load_state_dict")
_OVER = object()


def check_form(target: Any, name: str) -> None:
    """Refuse, before anything runs, what is not a trainable."""
    if inspect.isclass(target):
        if missing := [m for m in _METHODS if not callable(getattr(target, m, None))]:
            raise InputError(f"the class {name} lacks {', '.join(missing)}")
    elif not callable(target) or inspect.iscoroutinefunction(target):
        raise InputError(f"{name} is not a plain function, a generator function or a class")
    try:
        inspect.signature(target).bind({}, 0)
    except TypeError as error:
        raise InputError(f"{name} must take (config, seed): {error}") from None


def config_for(target: Any, params: dict[str, Any]) -> dict[str, Any]:
    """Return the config that a function or class receives for a run with these parameters."""
    return Declaration(target).config_of(params) if any("." in name for name in params) else params


class Training:
    """One run in progress: `step()` until it gives None, then `finish()`."""

    def __init__(self, target: Any, config: dict[str, Any], seed: int) -> None:
        global_random.seed(seed)
        self.history: list[Metrics] = []
        self.warnings: list[str] = []  # What the user should be told of the results.
        # For a function that went on from a short run's files, the seconds of its earlier steps.
        self.taken_over: float | None = None
        self.in_doubt = False  # A curve is withheld, as its attempts cannot be put in order.
        self.resumable = inspect.isclass(target)
        self.parts: dict[str, Any] = {}  # The values of the evaluation's `saved_part`s.
        self.seed, self.is_trained = seed, False
        self.said_done = False  # Its last step ended the training, with `done`.
        self._supplied: list[Reported] = []
        self._returned: Any = None
        config = copy.deepcopy(config_for(target, config))  # The other seeds share it.
        self.config = config
        self.model: Any = target(config, seed) if self.resumable else None  # A function has none.
        self._steps = self._class_steps() if self.resumable else self._call(target, config, seed)

    def is_finished(self) -> bool:
        """Tell whether it is known that there is no further step."""
        is_finished = getattr(self.model, "is_finished", None)
        return self.is_trained or bool(is_finished and is_finished())

    def supply(self, result: Reported) -> None:
        """Have the next `step` or `finish` take what a stack has computed, or raise it."""
        self._supplied = [result]

    def step(self) -> Metrics | None:
        """Train one step and return its metrics, or None if training is over."""
        if self.is_trained:
            return None
        if self._supplied:
            self.is_trained = (reported := _given(self._supplied.pop())) is None
        else:
            self.is_trained = (reported := next(self._steps, _OVER)) is _OVER
        if self.is_trained:
            return None
        metrics = plain_metrics(reported, "a step")
        self.is_trained = self.said_done = bool(metrics.pop("done", False)) and self.resumable
        self.history.append(metrics)
        return metrics

    def latest(self) -> Metrics:
        """Return the last value of each step metric."""
        return {name: value for step in self.history for name, value in step.items()}

    def finish(self, after_part: Callable[[], None] = lambda: None) -> Metrics:
        """Return the last value of each step metric, overlaid with the final metrics."""
        if self._supplied:
            final = _given(self._supplied.pop())
        else:
            with parts.recording(self.seed, self.parts, after_part):
                final = self.model.evaluate() if self.resumable else self._returned
        if isinstance(final, Outcome):
            self.history[:] = [plain_metrics(step, "a step") for step in final.history]
            self.warnings, self.taken_over = final.warnings, final.taken_over
            self.in_doubt = final.in_doubt
            return plain_metrics(final, "the command")
        metrics = self.latest()
        if final is not None or not self.history:
            metrics |= plain_metrics(final, "evaluate()" if self.resumable else "the trainable")
        return metrics

    def state(self) -> dict[str, Any]:
        """Return all that a checkpoint of a class holds."""
        return {
            "model": self.model.state_dict(),
            "history": self.history,
            "trained": self.is_trained,
            "said_done": self.said_done,
            "random": global_random.state(),
        }

    def restore(self, state: dict[str, Any]) -> None:
        """Go on from what `state` gave."""
        self.model.load_state_dict(state["model"])
        self.history, self.is_trained = state["history"], state["trained"]
        self.said_done = state.get("said_done", False)
        global_random.restore(state["random"])

    def restore_weights(self, weights: Any) -> None:
        """Put kept weights into the model. Raises `RunFailed` if the class offers no way to."""
        model, kind = self.model, type(self.model)
        if hasattr(model, "load_weights"):
            return model.load_weights(weights)
        if hasattr(model, "from_weights") and isinstance(
            built := model.from_weights(self.config, weights), kind
        ):
            self.model = built
            return None
        # Weights are often the state or a part of it. If so, the model gives them back.
        state, wanted = model.state_dict(), archive.dumps(weights)
        if isinstance(weights, Mapping) and isinstance(state, Mapping):
            fitting = [
                k for k, v in state.items() if isinstance(v, Mapping) and v.keys() == weights.keys()
            ]
            changes = weights if weights.keys() <= state.keys() else dict.fromkeys(fitting, weights)
            model.load_state_dict({**state, **changes})
            if archive.dumps(self.weights()) == wanted:
                return None
        raise RunFailed(
            f"{kind.__name__} cannot be evaluated from its weights: give it a method "
            "load_weights(self, weights), or sweep with `keep: checkpoint`"
        )

    def weights(self) -> Any:
        """Return what a class's optional `weights()` gives, or None."""
        weights = getattr(self.model, "weights", None)
        return weights() if inspect.ismethod(weights) else None

    def pictures(self) -> dict[str, Any]:
        """Return the images that a class's optional `pictures()` gives, by name."""
        pictures = getattr(self.model, "pictures", None)
        return dict(pictures()) if inspect.ismethod(pictures) else {}

    def close(self) -> None:
        """Let a generator run its `finally` blocks, and let go of the model."""
        self._steps.close()
        self.model = None

    def _class_steps(self) -> Generator[Any, None, None]:
        while (reported := self.model.step()) is not None:
            yield reported

    def _call(self, function: Any, config: dict[str, Any], seed: int) -> Generator[Any, None, None]:
        if getattr(function, "is_batched", False):
            result = _alone(BatchedCall(function, [config], [seed]))
        else:
            result = function(config, seed)
        self._returned = (yield from cast(Any, result)) if isinstance(result, Iterator) else result


def _alone(call: BatchedCall) -> Generator[Any, None, Any]:
    with contextlib.closing(call):
        while (reported := _given(*call.step())) is not None:
            yield reported
        return _given(*call.evaluate())


def _given(result: Reported) -> Any:
    if isinstance(result, Exception):
        raise result
    return result


class StackedTraining:
    """After a call, each training's own `step()` or `finish()` gives what was computed for it.

    A class's only remaining member is left to compute for itself. Both methods raise
    `CannotStack`, or whatever the trainable raises.
    """

    def __init__(self, target: Any) -> None:
        self._target = target
        self._members: list[Training] = []
        self._stack: Stack | None = None

    def step(self, trainings: list[Training]) -> None:
        """Take a step for each of these."""
        self._compute(trainings, "step")

    def evaluate(self, trainings: list[Training]) -> None:
        """Compute the final metrics of each of these."""
        self._compute(trainings, "evaluate")
        self.close()

    def close(self) -> None:
        """Let go of the stack and its memory."""
        stack, self._stack, self._members = self._stack, None, []
        if isinstance(stack, BatchedCall):
            stack.close()

    def _compute(self, trainings: list[Training], method: str) -> None:
        if not trainings or (stack := self._stack_for(trainings)) is None:
            return
        before = global_random.state()
        results = getattr(stack, method)()
        if global_random.drawn_from_since(before):
            raise CannotStack("it uses a global random generator, which its members would share")
        results = one_for_each(results, len(self._members), f"a stack's {method}()")
        for training, result in zip(self._members, results, strict=True):
            if training in trainings:  # A function goes on computing for those that have left.
                training.supply(result)

    def _stack_for(self, trainings: list[Training]) -> Stack | None:
        if trainings[0].resumable and trainings != self._members:
            self.close()
            if len(trainings) > 1:
                self._stack = self._target.stack([training.model for training in trainings])
                self._members = trainings
        elif not self._members:
            configs, seeds = [t.config for t in trainings], [t.seed for t in trainings]
            self._stack, self._members = BatchedCall(self._target, configs, seeds), trainings
        return self._stack
