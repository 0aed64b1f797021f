"""Statistics as pure functions on arrays of finite values, one value per seed."""

import bisect
import math
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import special

RESAMPLES = 10_000
MOST_SEEDS = 1_000_000
_VALUES_PER_CHUNK = 2_000_000


class Difference(NamedTuple):
    """mean(a) - mean(b), its interval and its two-sided p; NaN where the seeds are too few."""

    diff: float = math.nan
    ci_low: float = math.nan
    ci_high: float = math.nan
    p: float = math.nan


def rounding_noise(values: np.ndarray) -> float:
    """Return the relative error up to which a difference between these values is only rounding.

    It is larger for fractions that were computed in single precision, as torch's usually are.
    """
    with np.errstate(over="ignore"):
        single = (values.astype(np.float32) == values).all() and (values * 2**10 % 1).any()
    return 2e-7 if single else 1e-13


def tied(values: np.ndarray, noise: np.ndarray) -> np.ndarray:
    """Return the values, with neighbours that differ by no more than their `noise` made equal."""
    order = np.argsort(values)
    ordered, noise = values[order], noise[order]
    with np.errstate(invalid="ignore"):
        joins = np.diff(ordered, prepend=np.nan) <= np.maximum(noise, np.roll(noise, 1))
    equalised = np.empty(len(values))
    equalised[order] = ordered[np.maximum.accumulate(np.where(joins, 0, np.arange(len(values))))]
    return equalised


def moments(values: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean and sample standard deviation of consecutive groups of `counts` values."""
    group = np.repeat(np.arange(len(counts)), counts)
    # Measured from each group's first value, equal values have a spread of exactly zero.
    origin = np.append(values, np.nan)[np.cumsum(counts) - counts]
    shifted = values - np.repeat(origin, counts)
    with np.errstate(all="ignore"):
        offset = np.bincount(group, shifted, len(counts)) / counts
        squares = np.bincount(group, (shifted - np.repeat(offset, counts)) ** 2, len(counts))
        return origin + offset, np.where(counts > 1, np.sqrt(squares / (counts - 1)), np.nan)


def t_half_width(std: np.ndarray, n: np.ndarray, level: float) -> np.ndarray:
    """Return half the Student-t interval of each mean, or NaN where n < 2."""
    sizes, size_of = np.unique(np.maximum(n, 2), return_inverse=True)
    factor = special.stdtrit(sizes - 1, (1 + level) / 2) / np.sqrt(sizes)
    return np.where(n > 1, std * factor[size_of], np.nan)


def half_width(kind: str, std: np.ndarray, n: np.ndarray, level: float) -> np.ndarray:
    """Return the ± of each mean, where `kind` is "t", "se" or "std"."""
    if kind == "t":
        return t_half_width(std, n, level)
    return std / np.sqrt(np.maximum(n, 1)) if kind == "se" else std


def variance(values: np.ndarray) -> float:
    """Return the sample variance: exactly zero for equal values, and NaN for fewer than two."""
    if len(values) < 2:
        return math.nan
    deviations = values - values[0]
    deviations = deviations - deviations.sum() / len(values)
    return float(deviations @ deviations) / (len(values) - 1)


def paired_test(a: np.ndarray, b: np.ndarray, level: float) -> Difference:
    """Return Student's t-test on a - b, for two arrays in the same seed order."""
    if not len(a):
        return Difference()
    gaps, n = a - b, len(a)
    return t_test(float(gaps.sum()) / n, math.sqrt(variance(gaps) / n), n - 1, level)


def corrected_test(values: np.ndarray, folds: int, level: float) -> Difference:
    """Return Nadeau and Bengio's (2003) t-test of the mean of repeated cross-validation scores.

    `values` has a score, or a difference of scores, for every fold of every repeat. Folds share
    training data, so the variance gains the ratio of test to training size, 1 / (folds - 1).
    """
    if not values.size:
        return Difference()
    if values.ndim == 2 and (values == values[0]).all():
        values = values[0]  # Repeats that change nothing are one.
    error = math.sqrt(variance(values.ravel()) * (1 / values.size + 1 / (folds - 1)))
    return t_test(float(values.mean()), error, values.size - 1, level)


def welch_test(a: np.ndarray, b: np.ndarray, level: float) -> Difference:
    """Return the t-test for independent samples of unequal variance."""
    if not (len(a) and len(b)):
        return Difference()
    diff = float(a[0] - b[0] + np.mean(a - a[0]) - np.mean(b - b[0]))
    of_a, of_b = variance(a) / len(a), variance(b) / len(b)
    freedom = 1.0
    if of_a + of_b > 0:
        share = of_a / (of_a + of_b)
        freedom = 1 / (share**2 / (len(a) - 1) + (1 - share) ** 2 / (len(b) - 1))
    return t_test(diff, math.sqrt(of_a + of_b), freedom, level)


def t_test(diff: float, error: float, freedom: float, level: float) -> Difference:
    """Return the t-test of a difference with this standard error."""
    if math.isnan(error):
        return Difference(diff)
    if error == 0:
        return Difference(diff, diff, diff, float(diff == 0))
    half = float(special.stdtrit(freedom, (1 + level) / 2)) * error
    p = 2 * float(special.stdtr(freedom, -abs(diff) / error))
    return Difference(diff, diff - half, diff + half, p)


def holm(p: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
    """Return p after Holm's (1979) correction, where each test's part of the level is its weight.

    The weights are equal by default. A NaN is a test that was not made, and stays NaN.
    """
    weights = np.ones(len(p)) if weights is None else weights
    order = np.argsort(p / weights)[: np.count_nonzero(~np.isnan(p))]
    remaining = np.cumsum(weights[order][::-1])[::-1]
    corrected = np.full(len(p), np.nan)
    corrected[order] = np.minimum(np.maximum.accumulate(p[order] / weights[order] * remaining), 1)
    return corrected


def probability_higher(a: np.ndarray, b: np.ndarray, paired: bool) -> float:
    """Return how often `a` exceeds `b` (for the same seed, if paired). Ties count half."""
    if not (len(a) and len(b)):
        return math.nan
    if paired:
        return (float(np.sign(a - b).sum()) / len(a) + 1) / 2
    ordered = np.sort(b)
    below = np.searchsorted(ordered, a, "left") + np.searchsorted(ordered, a, "right")
    return float(below.sum() / (2 * len(a) * len(b)))


def t_power(effect: float, n: int, alpha: float, paired: bool) -> float:
    """Return the two-sided t-test's power with n seeds a side, for a gap of `effect` std."""
    freedom, shift = (n - 1, effect * n**0.5) if paired else (2 * n - 2, effect * (n / 2) ** 0.5)
    critical = special.stdtrit(freedom, 1 - alpha / 2)
    # Far out in a tail nctdtr gives NaN in place of zero.
    tails = np.nan_to_num(special.nctdtr(freedom, shift, [-critical, critical]))
    return float(1 - tails[1] + tails[0])


def seeds_for_power(effect: float, alpha: float, power: float, paired: bool) -> float:
    """Return the fewest seeds a side that reach `power`: 2 or more, infinite past MOST_SEEDS."""
    if math.isnan(effect):
        return math.nan
    effect = min(effect, 1e4)
    counts = range(2, MOST_SEEDS + 1)
    at = bisect.bisect_left(counts, power, key=lambda n: t_power(effect, n, alpha, paired))
    return counts[at] if at < len(counts) else math.inf


def interquartile_mean(values: np.ndarray) -> np.ndarray:
    """Return the mean of the middle half along the last axis."""
    n = values.shape[-1]
    return np.sort(values, axis=-1)[..., n // 4 : n - n // 4].mean(axis=-1)


def mean_rank(merit: np.ndarray) -> np.ndarray:
    """Return each method's mean rank, from (methods, datasets) scores of which higher is better."""
    return pd.DataFrame(merit).rank(ascending=False).mean(axis=1).to_numpy()


def bootstrap_interval(
    strata: Sequence[np.ndarray],
    statistic: Callable[[np.ndarray], np.ndarray],
    level: float,
    rng: np.random.Generator,
) -> tuple[float, float]:
    """Return the percentile interval of a statistic of the last axis, resampling each stratum."""
    if min(map(len, strata)) < 2:
        return math.nan, math.nan
    chunk = max(1, _VALUES_PER_CHUNK // sum(map(len, strata)))
    estimates = []
    for done in range(0, RESAMPLES, chunk):
        draws = min(chunk, RESAMPLES - done)
        resampled = [rng.choice(stratum, (draws, len(stratum))) for stratum in strata]
        estimates.append(statistic(np.concatenate(resampled, axis=1)))
    estimated = np.concatenate(estimates)
    method: Any = "linear" if np.isfinite(estimated).all() else "nearest"
    low, high = np.quantile(estimated, [(1 - level) / 2, (1 + level) / 2], method=method)
    return float(low), float(high)


def bootstrap_means(samples: Iterable[np.ndarray], level: float) -> np.ndarray:
    """Return the (2, samples) ends of each mean's percentile interval, from the same draws."""
    mean: Any = partial(np.mean, axis=-1)
    ends = [bootstrap_interval([each], mean, level, np.random.default_rng(0)) for each in samples]
    return np.reshape(ends, (-1, 2)).T
