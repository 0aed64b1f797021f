"""What the record holds of a search: for each grid cell, its proposals and the runs started."""

import math
import operator
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from analysis.record.runs import RunRecord
from sweeper_common.scores import best_rows

_RELATIONS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_EDGE = 0.05  # This share of a range, at either end, is its edge.


class RunAssignment(NamedTuple):
    """A run that the search has decided on. It is stored before the run starts."""

    run_id: str
    candidate: int
    seed: int
    cutoffs: list[list[float]]  # [step, the worst loss that goes on from there]
    length: float | None = None  # the value of the `fidelity` parameter, if the run is short
    cost: float = 1  # in full runs: what it should take, and then what it first took
    seconds: float | None = None  # what it first took, since a rerun spends no budget


@dataclass
class SearchLog:
    """The decisions of one cell's search. With its runs, this is enough to resume it."""

    search_id: str
    trainable: str
    params: dict[str, Any]  # the cell's
    space: dict[str, dict[str, Any]]  # the ranges that apply to it, as in the spec
    objective: str
    direction: str
    seeds: list[int] = field(default_factory=list)
    candidates: list[dict[str, Any]] = field(default_factory=list)  # each one's proposed values
    draws: int = 0  # from the sampler, with those that were repeats or could not be used
    exhausted: bool = False  # the space has no point left to propose
    runs: list[RunAssignment] = field(default_factory=list)
    retried: list[str] = field(default_factory=list)  # failed runs that were asked for again
    winner: int | None = None  # so far, while there are no `confirming` runs
    confirming: list[str] = field(default_factory=list)
    to_come: int = 0  # runs that are not decided on yet, at most
    at_best: list[str] | None = None  # the metric that picks a run's step, and its direction
    variant: str | None = None
    inherited: dict[str, Any] = field(default_factory=dict)  # The stage, and its parents' axes.
    parent_seeds: list[int] = field(default_factory=list)  # `confirming` takes them in turn.
    rule: str = "race"  # The rule that the search began with, and goes on under.
    sampler: str = "tpe"
    is_timed: bool = False  # Its budget is a time.
    require: list[Any] = field(default_factory=list)  # Each entry's name, relation and number.
    baseline: list[str] = field(default_factory=list)  # The start's runs, paired with `confirming`.
    kernel: list[float] = field(default_factory=list)  # The Gaussian process's, as last fitted.
    fits: int = 0  # Which of the rule's fits that was.

    def __post_init__(self) -> None:
        self.runs = [_assignment(run) if isinstance(run, dict) else run for run in self.runs]

    def fields(self) -> dict[str, Any]:
        """Return the log as it is stored."""
        return vars(self) | {"runs": [run._asdict() for run in self.runs]}

    def outcome(self, run: RunRecord) -> tuple[str, dict[str, Any]]:
        """Return the status and the metrics by which this search judges a run.

        With `at_best` they are those of its best step, even if the run diverged later.
        """
        if not self.at_best or run.status not in ("completed", "diverged"):
            return run.status, run.metrics
        name, sign = self.at_best[0], 1 if self.at_best[1] == "min" else -1
        values = [step.get(name) for step in run.history]
        losses = sign * np.array(
            [value if _is_finite(value) else np.nan for value in values], float
        )
        rows = best_rows(losses, np.arange(len(losses)), np.zeros(len(losses), int))
        best = run.history[rows[0]] if len(rows) else {}
        if _is_finite(best.get(self.objective)):
            return "completed", best
        return ("diverged" if self.objective in best else run.status), best

    def broken(self, values: dict[str, Any]) -> list[str]:
        """Return the entries of `require` that these metrics and parameters do not meet."""
        return [
            f"{name} {relation} {bound:g}"
            for name, relation, bound in self.require
            if not (
                isinstance(value := values.get(name), int | float)
                and _RELATIONS[relation](value, bound)
            )
        ]

    def edges(self) -> list[str]:
        """Return a phrase for each of the winner's values that lies at an end of its range."""
        phrases = []
        for name, value in self.candidates[self.winner].items() if self.winner is not None else ():
            if "choice" in (extent := self.space[name]) or not is_inside(extent, value):
                continue
            low, high = ends_of(extent)
            if abs((place := position(extent, value)) - 0.5) >= 0.5 - _EDGE:
                end = "upper" if place > 0.5 else "lower"
                phrases.append(f"{name} = {value:g} is at the {end} end of [{low:g}, {high:g}]")
        return phrases

    def run_ids(self) -> list[str]:
        """Return the ids of the search's runs, and then of those on fresh seeds."""
        fresh = dict.fromkeys([*self.confirming, *self.baseline])
        return [*(assignment.run_id for assignment in self.runs), *fresh]


def _assignment(stored: dict[str, Any]) -> RunAssignment:
    return RunAssignment(**{name: stored[name] for name in RunAssignment._fields if name in stored})


def kind_of(extent: Mapping[str, Any]) -> str:
    """Return which kind a stored range is, such as `uniform` or `choice`."""
    return next(key for key in extent if key not in ("step", "start"))


def ends_of(extent: Mapping[str, Any]) -> list[Any]:
    """Return a stored range's two ends, or its choices."""
    return list(extent[kind_of(extent)])


def is_inside(extent: Mapping[str, Any], value: Any) -> bool:
    """Tell whether a sampler could propose this value. A search's start may be any."""
    if "choice" in extent:
        return value in extent["choice"]
    low, high = ends_of(extent)
    if not (isinstance(value, int | float) and low <= value <= high):
        return False
    return (
        abs(math.remainder((value - low) / extent["step"], 1)) < 1e-8 if "step" in extent else True
    )


def position(extent: Mapping[str, Any], value: float) -> float:
    """Return where a number lies in its range, from 0 to 1."""
    low, high = ends_of(extent)
    if kind_of(extent).startswith("log"):
        return math.log(value / low) / math.log(high / low)
    return float((value - low) / (high - low))


def _is_finite(value: Any) -> bool:
    return isinstance(value, int | float) and math.isfinite(value)


def cell_keys(logs: list[SearchLog]) -> list[dict[str, Any]]:
    """Return for each search the values that tell its cell from the others."""
    settings = [log.inherited | {"trainable": log.trainable} | log.params for log in logs]
    names = dict.fromkeys(name for setting in settings for name in setting)
    varying = [n for n in names if len({repr(s[n]) for s in settings if n in s}) > 1]
    if any(log.variant for log in logs):  # Its name stands for all that sets a variant apart.
        settings = [{"variant": log.variant} | s for log, s in zip(logs, settings, strict=True)]
        count = len({log.variant for log in logs})
        values = {name: {(s["variant"], repr(s.get(name))) for s in settings} for name in varying}
        varying = ["variant", *(name for name in varying if len(values[name]) > count)]
    return [{name: setting.get(name) for name in varying} for setting in settings]
