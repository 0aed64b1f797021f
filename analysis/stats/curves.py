"""Curves of several seeds: a common x, smoothing, and a band that holds along the whole curve."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import scipy  # It loads `optimize`, which is slow to import, at its first use.
from scipy import special

from analysis.stats.fixed import rounding_noise
from sweeper_common.scores import without_repeats

Curve = tuple[np.ndarray, np.ndarray]  # Its x values, which never fall, and its y values.
_FEW_POINTS = 200
PARTS = 20
_NEAR = 0.3  # The share of a curve's points, to either side, that count as a point's neighbours.


def distinct_x(curves: Iterable[Curve]) -> list[np.ndarray]:
    """Return the x arrays of these curves. One that many curves share comes only once."""
    return list({id(xs): xs for xs, _ in curves}.values())


def common_x(curves: Sequence[Curve]) -> np.ndarray:
    """Return the x values of these curves, in the range that all of them cover.

    Curves that log at different moments give no more points than the longest has, or 200.
    """
    if not curves:
        return np.empty(0)
    arrays = distinct_x(curves)
    start, end = max(xs[0] for xs in arrays), min(xs[-1] for xs in arrays)
    every = np.unique(np.concatenate(arrays))
    every = every[(start <= every) & (every <= end)]
    count = min(len(every), max(_FEW_POINTS, *map(len, arrays)))
    return every[np.linspace(0, len(every) - 1, count).round().astype(int)]


def on_grid(curves: Sequence[Curve], grid: np.ndarray) -> np.ndarray:
    """Return the (curves, points) values at these x values, by linear interpolation."""
    fitting = {id(xs) for xs in distinct_x(curves) if np.array_equal(xs, grid)}
    return np.array(
        [
            ys if id(xs) in fitting else np.interp(grid, *without_repeats(xs, ys))
            for xs, ys in curves
        ],
        float,
    )


def smoothed(ys: np.ndarray, amount: float) -> np.ndarray:
    """Return a running mean of the last `amount` values, so that no point draws on a later one.

    An amount below 1 is the weight of an exponential mean, as on TensorBoard's slider.
    """
    if amount == 1 or not len(ys):
        return ys
    if amount < 1:
        from scipy.signal import lfilter  # It is slow to import.

        return lfilter([1 - amount], [1, -amount], ys) / (1 - amount ** np.arange(1, len(ys) + 1))
    window = min(int(amount), len(ys))
    return np.convolve(ys, np.ones(window))[: len(ys)] / np.arange(1, len(ys) + 1).clip(max=window)


def in_parts(xs: np.ndarray, values: np.ndarray) -> Curve:
    """Return the end of each of `PARTS` equal parts of `xs`, and the (seeds, parts) means there.

    A band around every noisy point of a long curve would be too wide to show anything. A short
    curve is returned as it is.
    """
    if len(xs) <= PARTS:
        return xs, values
    ends = np.unique(np.searchsorted(xs, np.linspace(xs[0], xs[-1], PARTS + 1)[1:], "right"))
    starts = np.append(0, ends[:-1])
    return xs[ends - 1], np.add.reduceat(values, starts, axis=1) / (ends - starts)


class Band(NamedTuple):
    """A difference of means at each point, with its bounds. They are NaN where no seed differs."""

    diff: np.ndarray
    low: np.ndarray
    high: np.ndarray


def difference_band(a: np.ndarray, b: np.ndarray, paired: bool, level: float = 0.95) -> Band:
    """Return mean(a) − mean(b) in a band that holds at all points at once, with this probability.

    `a` and `b` are (seeds, points), with the same seeds if `paired`. At each point this is the
    paired or Welch's t interval, with a larger critical value and an error that is no less than
    its neighbours'.
    """
    samples = [a - b] if paired else [a, b]
    diff = a.mean(0) - b.mean(0)
    if min(map(len, samples)) < 2:
        return Band(diff, diff * np.nan, diff * np.nan)
    residuals = [(s - s.mean(0)) / math.sqrt(len(s) * (len(s) - 1)) for s in samples]
    error = np.linalg.norm(np.vstack(residuals), axis=0)
    varies = error > rounding_noise(np.append(a, b)) * np.abs(np.vstack([a, b])).max(0)
    if not varies.any():
        return Band(diff, diff * np.nan, diff * np.nan)
    directions = [each[:, varies] / error[varies] for each in residuals]
    # Welch's degrees of freedom, as their harmonic mean along the curve. Pairs have n − 1.
    df = 1 / sum(np.mean((each**2).sum(0) ** 2) / (len(each) - 1) for each in directions)
    chords = np.linalg.norm(np.diff(np.vstack(directions), axis=1), axis=0)
    length = float(2 * np.arcsin((chords / 2).clip(max=1)).sum())
    error = np.where(varies, _at_least_the_neighbours(error), np.nan)
    width = error * critical_value(length, varies.sum(), df, 1 - level)
    return Band(diff, diff - width, diff + width)


def _at_least_the_neighbours(error: np.ndarray) -> np.ndarray:
    """Raise each standard error to the root mean square of those near it.

    Real curves dip now and then. Where none of a few seeds happens to, their spread is far too
    small, and somewhere along a curve that is the rule. The dips show at other points.
    """
    points = np.arange(len(error))
    is_near = np.abs(points - points[:, None]) <= _NEAR * len(error)
    return np.maximum(error, np.sqrt(is_near @ error**2 / is_near.sum(1)))


def critical_value(length: float, points: int, df: float, alpha: float) -> float:
    """Return a value that |t| exceeds anywhere along a curve with probability at most `alpha`.

    A curve exceeds it at its first point or crosses it later, and the expected number of crossings
    is Rice's formula for a t process. `length` is the sum of the angles between the residuals of
    neighbouring points: 0 if they move as one. For rough curves Bonferroni's value is smaller.
    """

    def excess(value: float) -> float:
        crossings = length / math.pi * (1 + value**2 / df) ** ((1 - df) / 2)
        return float(2 * special.stdtr(df, -value) + crossings - alpha)

    bonferroni = float(-special.stdtrit(df, alpha / 2 / points))
    return (
        bonferroni
        if excess(bonferroni) >= 0
        else float(scipy.optimize.brentq(excess, 0, bonferroni))
    )
