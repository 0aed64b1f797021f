"""What a trainable reports, as the plain values that the record can hold."""

import math
import numbers
import sys
from collections.abc import Mapping
from decimal import Decimal
from typing import Any

Metrics = dict[str, Any]


class RunFailed(Exception):
    """A run has failed, and the message says all that there is to say. It needs no traceback."""


class Outcome(Metrics):
    """Final metrics, with the history that replaces the provisional steps of a generator.

    `taken_over` and `in_doubt` are as a `Training`'s.
    """

    def __init__(
        self,
        metrics: Metrics,
        history: list[Metrics],
        warnings: list[str],
        taken_over: float | None,
        in_doubt: bool,
    ) -> None:
        super().__init__(metrics)
        self.history, self.warnings = history, warnings
        self.taken_over, self.in_doubt = taken_over, in_doubt


def plain_metrics(reported: Any, source: str, prefix: str = "") -> Metrics:
    """Return plain Python values. Nested mappings become `outer/inner`; None is left out.

    Raises `TypeError`, which names `source`, for anything but numbers, text and lists of them.
    """
    if not isinstance(reported, Mapping):
        raise TypeError(f"{source} must give a dict of metrics, not {reported!r:.60}")
    metrics: Metrics = {}
    for key, value in reported.items():
        name = f"{prefix}{key}"
        if isinstance(value, Mapping):
            metrics |= plain_metrics(value, source, f"{name}/")
        elif value is not None:
            metrics[name] = _plain(value, name)
    return metrics


def _plain(value: Any, name: str) -> Any:
    if type(value) in (float, str, bool) or value is None:
        return value
    # NumPy's dates and durations would turn into counts of an unstated unit.
    if hasattr(value, "tolist") and getattr(getattr(value, "dtype", 0), "kind", "") not in (
        "m",
        "M",
    ):
        single, value = math.prod(getattr(value, "shape", (0,))) == 1, value.tolist()
        while single and isinstance(value, list):
            (value,) = value
        if value is None:  # The value is masked, and what lies under the mask means nothing.
            return math.nan
    if isinstance(value, list | tuple):
        return [_plain(item, name) for item in value]
    if isinstance(value, int) and abs(value) > sys.float_info.max:
        return math.inf if value > 0 else -math.inf
    if isinstance(value, str | int):
        return value
    if isinstance(value, numbers.Real | Decimal) and "timedelta" not in type(value).__name__:
        return float(value)
    raise TypeError(f"the metric {name} is a {type(value).__name__}: give a number or text")
