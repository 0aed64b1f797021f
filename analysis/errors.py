"""The error and the warning of the analysis, and checks of its arguments."""

import contextlib
import warnings
from collections.abc import Iterable, Iterator

from sweeper_common.errors import InputError, suggestion


class AnalysisError(InputError):
    """The question cannot be answered soundly from these runs; the message says why."""


class NoStepsError(AnalysisError):
    """A table was to hold curves, and has no column `step`."""


class AnalysisWarning(UserWarning):
    """The result is valid, but has a caveat that the message states."""


def warn(message: str) -> None:
    """Issue an `AnalysisWarning`."""
    warnings.warn(message, AnalysisWarning, stacklevel=2)


@contextlib.contextmanager
def blaming(subject: object) -> Iterator[None]:
    """Raise the block's `InputError` again as an `AnalysisError` that opens with `subject`."""
    try:
        yield
    except InputError as error:
        raise AnalysisError(f"{subject}: {error}" if subject else str(error)) from None


def listing(names: Iterable[object], limit: int = 12) -> str:
    """Return the first `limit` names, separated by commas, and a count of the rest."""
    texts = [str(name) for name in names]
    rest = f" and {len(texts) - limit} more" if len(texts) > limit else ""
    return ", ".join(texts[:limit]) + rest


def unknown(kind: str, name: object, valid: Iterable[object]) -> AnalysisError:
    """Return the error for a wrong name, which offers the nearest valid one."""
    return AnalysisError(f"unknown {kind} '{name}'{suggestion(name, valid)}")


def check_choice(kind: str, name: str, valid: Iterable[str]) -> None:
    """Raise `AnalysisError` unless `name` is one of `valid`."""
    if name not in valid:
        raise unknown(kind, name, valid)


def check_probability(kind: str, value: float) -> None:
    """Raise `AnalysisError` unless 0 < `value` < 1."""
    if not 0 < value < 1:
        raise AnalysisError(f"{kind} must lie between 0 and 1, such as 0.95; got {value:g}")
