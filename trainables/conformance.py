"""Check that a trainable is deterministic and resumes exactly."""

import contextlib
import json
import math
import os
import tempfile
from collections.abc import Iterator
from typing import Any

from trainables import archive, global_random
from trainables.builtin import target_of
from trainables.context import RUN_DIRS_VARIABLE
from trainables.declaration import Declaration
from trainables.metrics import Metrics
from trainables.protocol import StackedTraining, Training, check_form
from trainables.stacking import CannotStack

_ROUNDING = 1e-3  # How far, relatively, a few steps in a stack may drift from those alone.


class ConformanceError(AssertionError):
    """The trainable's numbers depend on more than its config and seed."""


def check(
    trainable: Any,
    config: dict[str, Any] | None = None,
    *,
    seed: int = 0,
    max_steps: int = 5,
    elsewhere: list[Metrics] | None = None,
) -> list[str]:
    """Run a trainable a few times and compare bit for bit. Returns what was shown to hold.

    A class or generator is cut short after `max_steps`. A class is also saved and rebuilt after
    every step, as if it were interrupted each time. `elsewhere` is the `trace` of another process.
    Raises `ConformanceError`, or whatever the trainable raises.
    """
    target = target_of(trainable)
    check_form(target, getattr(target, "__name__", "the trainable"))
    run = target, Declaration(target).resolve(config or {}), seed, max_steps
    first = trace(*run)
    advice = "Draw from `seed` alone, and change nothing that outlasts the run."
    _compare(first, trace(*run), "two runs with the same seed differ", advice)
    advice = "Seed any generator that is made on import, and read no clock or process id."
    _compare(first, elsewhere or first, "a run in another process differs", advice)
    passed = ["deterministic"]
    # The built-in models try a user's network or prior in a stack themselves.
    if Declaration(target).stacks and not target.__module__.startswith("trainables.vae"):
        _compare_with_stack(first, *run)
        passed.append("the same in a stack")
    if not isinstance(target, type):
        return passed
    advice = "state_dict() leaves out something that changes, or a saved_part has a side effect."
    _compare(first, trace(*run, interrupted=True), "a resumed run differs", advice)
    return [*passed, "exact after resume"]


def trace(
    target: Any, params: dict[str, Any], seed: int, max_steps: int, interrupted: bool = False
) -> list[Metrics]:
    """Return the metrics of a run's first steps, and then its final ones."""
    with _surroundings(seed):
        training = None
        try:
            training, going = Training(target, params, seed), True
            while going and len(training.history) < max_steps:
                going = training.step() is not None
                if interrupted:
                    saved = archive.dumps(training.state())
                    training.close()
                    training = Training(target, params, seed)
                    training.restore(archive.loads(saved))
            final = training.finish()
            # An evaluation in parts is also resumed from its middle, and then from its end.
            for share in (0.5, 1) if interrupted and training.parts else ():
                done = list(training.parts.items())
                training.close()
                training = Training(target, params, seed)
                training.restore(archive.loads(saved))
                kept = dict(done[: int(share * len(done))])
                training.parts = archive.loads(archive.dumps(kept))
                final = training.finish()
            return [*training.history, final]
        finally:
            with contextlib.suppress(RuntimeError):
                if training:
                    training.close()


@contextlib.contextmanager
def _surroundings(seed: int, runs: int = 1) -> Iterator[None]:
    with global_random.preserved(), tempfile.TemporaryDirectory() as folder:
        before = dict(os.environ)
        os.environ.update(SWEEPER_RUN_DIR=folder, SWEEPER_RUN_ID="check", SWEEPER_SEED=str(seed))
        os.environ[RUN_DIRS_VARIABLE] = json.dumps([folder] * runs)
        try:
            yield
        finally:
            os.environ.clear()
            os.environ.update(before)


def _compare_with_stack(
    alone: list[Metrics], target: Any, params: dict[str, Any], seed: int, max_steps: int
) -> None:
    """Take the same steps as the middle one of three seeds."""
    stack = StackedTraining(target)
    with _surroundings(seed, runs=3), contextlib.closing(stack):
        trainings = [Training(target, params, each) for each in (seed + 1, seed, seed + 2)]
        going, own = trainings, trainings[1]
        try:
            while own in going and len(own.history) < max_steps:
                stack.step([training for training in going if not training.is_finished()])
                going = [training for training in going if training.step() is not None]
            if is_evaluated := own.resumable or own not in going:  # A cut call returns nothing.
                stack.evaluate(trainings)
        except CannotStack as error:
            raise ConformanceError(f"its runs cannot be stacked: {error}") from None
        found = [*own.history, own.finish() if is_evaluated else own.latest()]
    advice = "Give each run its own random numbers, and take no mean or norm across runs."
    _compare(alone, found, "a run in a stack differs", advice, tolerance=_ROUNDING)


def _compare(
    expected: list[Metrics], found: list[Metrics], problem: str, advice: str, tolerance: float = 0
) -> None:
    if len(expected) != len(found):
        counts = f"{len(expected) - 1} steps against {len(found) - 1}"
        raise ConformanceError(f"{problem}: {counts}. {advice}")
    for step, (a, b) in enumerate(zip(expected, found, strict=True), 1):
        for name in a | b:
            if not _agree(a.get(name), b.get(name), tolerance):
                when = "at the end" if step == len(expected) else f"at step {step}"
                values = f"{name} is {a.get(name)!r} against {b.get(name)!r}"
                raise ConformanceError(f"{problem} {when}: {values}. {advice}")


def _agree(a: Any, b: Any, tolerance: float) -> bool:
    if tolerance and isinstance(a, list) and isinstance(b, list) and len(a) == len(b):
        return all(_agree(*pair, tolerance) for pair in zip(a, b, strict=True))
    are_rounded = tolerance and isinstance(a, float) and isinstance(b, float)
    is_close = are_rounded and math.isclose(a, b, rel_tol=tolerance, abs_tol=tolerance**2)
    return bool(is_close) or json.dumps(a) == json.dumps(b)  # As text, NaN equals NaN.
