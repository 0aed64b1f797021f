"""Values and numbers as people read them."""

import math
import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

BLANK = "–"
ARROWS = {"min": " ↓", "max": " ↑"}
ABSENCES = ("failed", "diverged", "pruned", "missing")
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]")


def is_null(value: Any) -> bool:
    return pd.isna(value) is True or pd.isna(value) is np.True_


def label(value: Any) -> str:
    """A parameter's value on one line: 1.0 reads 1, and one that does not apply reads as a dash."""
    if is_null(value):
        return BLANK
    if isinstance(value, float | np.floating):
        whole = float(value).is_integer() and abs(float(value)) < 1e15
        return str(int(value)) if whole else f"{value:.6g}"
    return _CONTROL.sub(" ", str(value))


def describe(settings: Mapping[str, Any]) -> str:
    """Such as "prior=mog, beta=1", without the parameters that do not apply."""
    parts = [f"{label(name)}={label(v)}" for name, v in settings.items() if not is_null(v)]
    return ", ".join(parts)


def absence_note(counts: Mapping[str, Any]) -> str:
    """Such as "1 failed, 2 missing", or "1 diverged in baseline"."""
    return ", ".join(
        f"{counts[status + suffix]} {status}{whose}"
        for suffix, whose in (("", ""), ("_baseline", " in baseline"))
        for status in ABSENCES
        if counts.get(status + suffix)
    )


def percent(level: float) -> str:
    return f"{100 * level:g}%"


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def decimals_for(values: np.ndarray, spreads: np.ndarray) -> list[int]:
    """Decimal places for a column: two digits of its typical spread, and one at least of each.

    Entries share the places where they can, so that they line up. Without any spread, values
    get four significant digits.
    """
    spread, size = np.asarray(spreads, float), np.abs(np.asarray(values, float))
    known = np.isfinite(spread) & (spread > size * 1e-12)
    own = np.where(known, _first_digit(spread), _first_digit(size) + 2)
    if known.any():
        shared = np.median(own[known]) // 1 + 1
        shared += (own[known] == shared + 1).any()
    else:
        sized = own[np.isfinite(own)]
        shared = np.median(sized) // 1 + 1 if len(sized) else 0
    own = np.where(np.isfinite(own), own, shared)
    # An entry on quite another scale keeps its own places.
    places = np.where(own < shared - 3, own + 1, np.where(known, np.maximum(own, shared), shared))
    tiny = ~known & (own - 2 >= places)
    return [int(count) for count in np.where(tiny, own - 1, places)]


def _first_digit(values: np.ndarray) -> np.ndarray:
    with np.errstate(all="ignore"):
        return -np.floor(np.log10(values))


def number(value: float, decimals: int) -> str:
    if not math.isfinite(value):
        return BLANK if math.isnan(value) else f"{value:g}"
    if value and (abs(value) >= 1e7 or (decimals > 6 and abs(value) < 1e-3)):
        digits = math.floor(math.log10(abs(value))) + decimals
        return f"{value:.{min(max(digits, 0), 15)}e}"
    text = f"{value:.{min(max(decimals, 0), 15)}f}"
    return text.lstrip("-") if float(text) == 0 else text


def p_value(p: float) -> str:
    return "<0.001" if p < 0.001 else number(p, 3)
