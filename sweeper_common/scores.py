"""Scores: one number from a run's curve, such as the mean of its last tenth."""

import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from sweeper_common.curves import Row, counter_of
from sweeper_common.errors import InputError

_NUMBER = r"[-+]?(?:\d{1,3}(?:,\d{3})+|\d[\d_]*\.?\d*|\.\d+)(?:e[-+]?\d+)?"
_TAKE = re.compile(rf"(last|area(?: to)?|at|time to) ?({_NUMBER})? ?(%?)")
OWN_STEP = "reported/step"  # Where a sweep keeps a script's own `step`.


@dataclass(frozen=True)
class Take:
    """How a curve becomes a score. `kind` is "last", "last %", "area", "at" or "time to"."""

    kind: str
    amount: float
    start: float = -math.inf  # An area leaves out what comes before this x.

    @classmethod
    def parse(cls, text: str) -> "Take":
        """Return the take that a text such as "last 10%" names. Raises `InputError`."""
        if match := _TAKE.fullmatch(" ".join(str(text).lower().split())):
            kind, amount = f"{match[1]} {match[3]}".strip(), (match[2] or "nan").replace(",", "")
            number = float(amount.replace("_", ""))
            if kind in ("last", "area") and not match[2]:
                return cls(kind, 1 if kind == "last" else math.inf)
            if (
                (kind == "last" and number >= 1 and number.is_integer())
                or (kind == "last %" and 0 < number <= 100)
                or (kind in ("area to", "at", "time to") and math.isfinite(number))
            ):
                return cls(kind.replace("area to", "area"), number)
        raise InputError(
            f"{text!r:.60} is no way to take a score: write 'last 10%', 'last 10', 'area', "
            "'area to 2000', 'at 2000' or 'time to 0.9'"
        )

    @property
    def is_time(self) -> bool:
        """Whether the score is an x, for which lower is better, and not a value of the metric."""
        return self.kind == "time to"

    @property
    def needs_common_x(self) -> bool:
        """Whether two runs' scores compare only if their x has the same unit."""
        return not self.kind.startswith("last") and math.isfinite(self.amount)

    def among(self, curves: Iterable[np.ndarray]) -> "Take":
        """Return the take for runs with these x values. Their areas start where all have begun.

        Otherwise a run that logs less often would gain by leaving out its poor start.
        """
        starts = {float(xs[0]) for xs in curves if len(xs) > 1 and xs[0] < self.amount}
        return replace(self, start=max(starts)) if self.kind == "area" and len(starts) > 1 else self

    def of(self, xs: np.ndarray, ys: np.ndarray, sign: int = 0) -> float:
        """Return the score of a curve, or NaN if it has none. `xs` must not fall.

        Only a time needs the `sign`, which is 1 if higher values are better, and -1 if lower ones
        are. It is infinite if the curve never reaches its target.
        """
        if not len(xs):
            return math.nan
        if self.kind == "last":
            return float(ys[-int(self.amount) :].mean())
        if self.kind == "last %":
            start = xs[-1] - self.amount * (xs[-1] - xs[0]) / 100
            is_whole = self.amount == 100 or xs[0] == xs[-1]
            return float(ys[0 if is_whole else np.searchsorted(xs, start, "right") :].mean())
        if self.is_time:
            reached = sign * ys >= sign * self.amount
            return float(xs[reached.argmax()]) if reached.any() else math.inf
        if math.isfinite(self.amount) and not _covers(xs, self.amount):
            return math.nan
        if self.kind == "at":
            return float(ys[np.searchsorted(xs, self.amount, "right") - 1])
        xs, ys = without_repeats(xs, ys)
        low, high = max(xs[0], self.start), min(xs[-1], self.amount)
        if low >= high:
            return float(np.interp(low, xs, ys)) if low == high else math.nan
        points = np.concatenate([[low], xs[(low < xs) & (xs < high)], [high]])
        return float(np.trapezoid(np.interp(points, xs, ys), points) / (high - low))

    def describe(self, metric: str, x: str | None) -> str:
        """Return words for the score, such as "the mean of the last 10 values of loss"."""
        amount, by = f"{self.amount:,.15g}", f" by {x}" if x else ""
        if self.kind == "last":
            several = f"mean of the last {amount} values" if self.amount > 1 else "last value"
            return f"the {several} of {metric}"
        if self.kind == "last %":
            return f"the mean of {metric} over the last {amount}% of the run{by}"
        if self.kind == "at":
            return f"the latest value of {metric} at {x or 'step or epoch'} {amount}"
        if self.is_time:
            return f"the first {x or 'step or epoch'} at which {metric} reaches {amount}"
        until = f" up to {amount}" if math.isfinite(self.amount) else ""
        return f"the area under the curve of {metric}{by}{until}, divided by its length"


def without_repeats(xs: np.ndarray, ys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return a curve with one point for each x: the mean of the values that were logged there."""
    if (is_new := np.diff(xs, prepend=-math.inf) > 0).all():
        return xs, ys
    starts = np.flatnonzero(is_new)
    return xs[starts], np.add.reduceat(ys, starts) / np.diff(starts, append=len(xs))


def _covers(xs: np.ndarray, budget: float) -> bool:
    """A curve reaches a budget if no further value was due by then, as at an episode's end."""
    if budget <= xs[-1]:
        return bool(xs[0] <= budget)
    return bool(budget - xs[-1] < np.diff(xs).max(initial=0))


def best_rows(losses: np.ndarray, steps: np.ndarray, runs: np.ndarray) -> np.ndarray:
    """Return the row of each run's first step with its lowest finite loss, if it has one.

    The three arrays have an entry for each row. A row whose run is -1 belongs to none.
    """
    usable = np.flatnonzero(np.isfinite(losses) & (runs >= 0))
    ranked = usable[np.lexsort((steps[usable], losses[usable]))]
    return ranked[np.unique(runs[ranked], return_index=True)[1]]


def score_of(history: Sequence[Row], definition: dict[str, Any]) -> float | None:
    """Return a score of a run in a sweep, or None if its history does not give one.

    The `definition` has the keys of a spec's score, and the `sign` that `Take.of` takes. A NaN in
    the curve is passed over, but a curve that ends in one has the score NaN.
    """
    metric, x = definition["of"], definition.get("x")
    rows = [(step, row) for step, row in enumerate(history, 1) if _is_number(row.get(metric))]
    if x == "step" and any(OWN_STEP in row for _, row in rows):
        x = OWN_STEP
    x = x or counter_of([row for _, row in rows], metric) or "step"
    points = [(step if x == "step" else row.get(x), row[metric]) for step, row in rows]
    if not points or not all(_is_number(at) for at, _ in points):
        return None
    xs, ys = np.array(points, float).T
    if math.isnan(ys[-1]):
        return math.nan
    order = np.argsort(xs, kind="stable")
    order = order[~np.isnan(ys[order])]
    take = Take.parse(definition["take"])
    score = take.of(xs[order], ys[order], definition.get("sign", 0))
    if math.isinf(score) and not take.is_time:
        return -math.inf  # A completed run's +inf stands for a target that it never reached.
    return None if math.isnan(score) else score


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float)
