"""Values and numbers as people read them."""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from decimal import MAX_PREC, Context, Decimal
from typing import Any

import numpy as np
import pandas as pd

BLANK = "–"
ARROWS = {"min": " ↓", "max": " ↑"}
ABSENCES = ("failed", "diverged", "pruned", "missing")
COUNTS = (*ABSENCES, "unreached")  # The last is no status: the run never reached a target.
GREEK = {  # By their names in LaTeX.
    name.lower() if letter.islower() else name.title(): letter
    for letter in "αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΦΨΩ"
    for name in [unicodedata.name(letter).split()[-1].replace("LAMDA", "LAMBDA")]
}
_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff]")


class Advice(str):
    """A caption's sentence on what the author might do. A paper does not print it."""


class StepNote(str):
    """A caption's sentence on which value of a curve is taken. A plot of the curve omits it."""


class Recomputed(str):
    """A caption's sentence that an export omits, since the next analysis works it out again."""


class Proviso(Recomputed):
    """A caption's sentence on what the result holds for. The findings repeat it."""


class CountNote(Recomputed):
    """A caption's sentence on which stage's seeds n counts."""


class Incomparable(Recomputed):
    """A caption's sentence on metrics that do not compare. It goes where those metrics go."""


class Caption(str):
    """A caption's text, which still knows its sentences and so which of them are `Advice`."""

    sentences: list[str]

    @classmethod
    def of(cls, parts: Iterable[str]) -> "Caption":
        """Join sentences and other captions, and leave out the empty ones."""
        sentences = [s for part in parts for s in getattr(part, "sentences", [part]) if s]
        caption = cls(" ".join(sentences))
        caption.sentences = sentences
        return caption


def is_null(value: Any) -> bool:
    """Return whether a single value is None, NaN or NA."""
    return pd.isna(value) is True or pd.isna(value) is np.True_


def as_float(value: Any) -> float:
    """Return a value or its text as a float, or NaN if it is no number that a float can hold."""
    try:
        number = float(value)
    except (TypeError, ValueError, OverflowError):
        return math.nan
    overflowed = math.isinf(number) and isinstance(value, str) and "inf" not in value.lower()
    return math.nan if overflowed else number


def label(value: Any) -> str:
    """Return a value as one line of text that no different value has.

    1.0 reads as 1, a null as a dash, and an unprintable character as its escape.
    """
    if is_null(value):
        return BLANK
    if isinstance(value, float | np.floating) and value.is_integer() and -1e15 < value < 1e15:
        return str(int(value))
    if isinstance(value, int) and value.bit_length() > 1024:  # `str` refuses very long integers.
        return str(Decimal(value).normalize(Context(MAX_PREC)))
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], str(value))


def around_formulas(
    text: str, formulas: Sequence[str], escape: Callable[[str], str], typeset: Callable[[str], str]
) -> str:
    """Return a text with `typeset` applied to the `formulas` in it, and `escape` to the rest."""
    parts = re.split(f"({'|'.join(map(re.escape, formulas))})", text) if formulas else [text]
    return "".join((typeset if i % 2 else escape)(part) for i, part in enumerate(parts))


def spelled(text: str, formulas: Sequence[str]) -> str:
    """Return a text with these formulas in plain letters, as β_1 for $\\beta_{1}$."""

    def letters(formula: str) -> str:
        formula = re.sub(r"\\(math|text)[a-z]*", "", formula)
        return re.sub(r"\\(\w+?)(?![a-zA-Z])|[${}]", lambda m: GREEK.get(m[1], m[1] or ""), formula)

    return around_formulas(text, formulas, str, letters)


def short_label(value: Any) -> str:
    """Return `label(value)`, but with six significant digits at most in a fraction."""
    fraction = isinstance(value, float | np.floating) and np.isfinite(value) and value % 1
    return f"{value:.6g}" if fraction else label(value)


def value_labels(values: Iterable[Any]) -> list[str]:
    """Return a label for each value of one column: the short one, unless two would share it."""
    pairs = [(short_label(value), label(value)) for value in values]
    sharing = Counter(short for short, _ in set(pairs))
    return [short if sharing[short] == 1 else exact for short, exact in pairs]


def describe(settings: Mapping[str, Any]) -> str:
    """Return text such as "prior=mog, beta=1", without the parameters that do not apply."""
    parts = [f"{label(name)}={label(v)}" for name, v in settings.items() if not is_null(v)]
    return ", ".join(parts)


def first_few(texts: Sequence[str], most: int) -> str:
    """Return texts that may have commas of their own, as "a; b; and 3 more"."""
    rest = [f"and {len(texts) - most} more"] if len(texts) > most else []
    return "; ".join([*texts[:most], *rest])


def absence_note(counts: Mapping[str, Any]) -> str:
    """Return text such as "1 failed, 2 missing" or "1 diverged in baseline"."""
    return ", ".join(
        f"{counts[status + suffix]} {status}{whose}"
        for suffix, whose in (("", ""), ("_baseline", " in baseline"))
        for status in COUNTS
        if counts.get(status + suffix)
    )


def percent(level: float) -> str:
    """Return "95%" for 0.95."""
    return f"{100 * level:g}%"


def plural(count: int, noun: str) -> str:
    """Return "1 seed" or "3 seeds"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def extent(counts: Collection[int]) -> str:
    """Return the range of some counts, as "3 to 5", or as "3" if they are all the same."""
    return " to ".join(f"{count:,}" for count in sorted({min(counts), max(counts)}))


def decimals_for(values: np.ndarray, spreads: np.ndarray) -> list[int]:
    """Return the decimal places for each entry of a column, from the entries' uncertainties.

    They show two digits of the typical uncertainty, and at least one of each. Entries share the
    places where they can, so that they line up. Without any uncertainty, values get four
    significant digits.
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
    """Return a number with these decimal places, with an exponent if it is huge or tiny."""
    if not math.isfinite(value):
        return BLANK if math.isnan(value) else f"{value:g}"
    if value and (abs(value) >= 1e7 or (decimals > 6 and abs(value) < 1e-3)):
        digits = math.floor(math.log10(abs(value))) + decimals
        return f"{value:.{min(max(digits, 0), 15)}e}"
    text = f"{value:.{min(max(decimals, 0), 15)}f}"
    return text.lstrip("-") if float(text) == 0 else text


def p_value(p: float) -> str:
    """Return p with three decimal places, or "<0.001"."""
    return "<0.001" if p < 0.001 else number(p, 3)


def p_equals(p: float) -> str:
    """Return "p = 0.031" or "p < 0.001"."""
    return "p < 0.001" if p < 0.001 else f"p = {number(p, 3)}"
