"""What paired scores show at one look, and the chance that later looks will show more."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import special

from analysis.stats import fixed, signed_rank
from analysis.stats.looks import Assume, Look

_POWER = 0.8
_ROUNDING = 2e-7  # The relative error of a score that was computed in single precision.


class Interval(NamedTuple):
    """A test of n paired differences. The ends are NaN if they allow none.

    With t-tests `diff` is their mean, and with ranks their Hodges–Lehmann estimate.
    """

    n: int = 0
    diff: float = math.nan
    ci_low: float = math.nan
    ci_high: float = math.nan
    mean: float = math.nan
    std: float = math.nan  # For ranks, that of normal differences with so wide an interval.
    z: float = math.nan  # The evidence for a positive difference, on the normal scale.
    side: int = 0  # The sign of the difference, if the test shows one.

    def reversed(self) -> "Interval":
        """Return the same test with its sides swapped."""
        n, diff, low, high, mean, std, z, side = self
        return Interval(n, 0 - diff, 0 - high, 0 - low, 0 - mean, std, -z, -side)  # Never -0.0.


def measure(assume: Assume, a: np.ndarray, b: np.ndarray, alpha: float) -> Interval:
    """Return the test of a - b at the two-sided level `alpha`, over the pairs without a NaN.

    An infinite score ranks beyond all others. A t-test leaves its pair out.
    """
    both = np.isfinite(a) & np.isfinite(b)
    if assume == "normal":
        return _by_t_test(a[both], b[both], alpha)
    ranked = ~np.isnan(a) & ~np.isnan(b) & (np.isfinite(a) | np.isfinite(b))
    is_one_sided = ranked.any() and (np.isinf(a[ranked]).all() or np.isinf(b[ranked]).all())
    return _by_ranks(a[ranked], b[ranked], alpha) if both.any() or is_one_sided else Interval()


def _by_t_test(a: np.ndarray, b: np.ndarray, alpha: float) -> Interval:
    diff, low, high, p = fixed.paired_test(a, b, 1 - alpha)
    std, noise = math.sqrt(fixed.variance(a - b)), _ROUNDING * np.abs(a).max(initial=0)
    # Coarse scores can give equal differences by chance. Wait until a sign test would reject too.
    if std <= noise and 2 * 0.5 ** len(a) > alpha:
        return Interval(len(a), diff, mean=diff, std=std)
    all_tie = std <= noise and abs(diff) <= noise
    if all_tie and (step := _resolution(np.append(a, b), noise)) < math.inf:
        low, high, p = -step, step, 1.0
    z = math.copysign(special.ndtri(p / 2), diff)
    return Interval(len(a), diff, low, high, diff, std, z, (low > 0) - (high < 0))


def _by_ranks(a: np.ndarray, b: np.ndarray, alpha: float) -> Interval:
    n, gaps = len(a), a - b
    values = np.concatenate([a, b])[np.tile(np.isfinite(gaps), 2)]
    noise = fixed.rounding_noise(values) * np.maximum(np.abs(a), np.abs(b))
    gaps[np.abs(gaps) < noise] = 0
    p, z = map(float, signed_rank.test(gaps))
    diff, low, high = signed_rank.estimate(gaps, alpha)
    side = int(np.sign(z)) if p <= alpha else 0
    # Only with ties can the test and the interval differ. The test can then exclude zero itself.
    low, high = (max if side > 0 else min)(low, 0.0), (min if side < 0 else max)(high, 0.0)
    if not side and not gaps.all():
        step = _resolution(values, noise[np.isfinite(gaps)].max())
        low, high = low - step, high + step
    excess = int(np.sign(gaps[np.isinf(gaps)]).sum())
    mean = excess * math.inf if excess else float(gaps[np.isfinite(gaps)].mean())
    if side and not diff:  # Most seeds tie, so only the mean can give the size of the gap.
        diff, low, high = mean, min(low, mean), max(high, mean)
    std = (high - low) / 2 * math.sqrt(n) / -float(special.stdtrit(n - 1, alpha / 2))
    return Interval(n, diff, low, high, mean, std, z, side)


def _resolution(scores: np.ndarray, noise: float) -> float:
    """Return the smallest step between two scores. A tie may hide a gap of this size."""
    steps = np.diff(np.sort(scores))
    return float(steps[steps > noise].min(initial=math.inf))


def chance_of_difference(z: np.ndarray | float, seeds: int, later: Sequence[Look]) -> np.ndarray:
    """Return the chance that the likeliest `later` look shows a gap, given `z` after `seeds`.

    This is the predictive power: it allows for the true gap being unlike the one seen so far.
    """
    share, limit, spread = _outlook(seeds, later)
    expected = np.asarray(z)[..., None] / np.sqrt(share)
    tails = special.ndtr((expected - limit) / spread) + special.ndtr((-expected - limit) / spread)
    return np.asarray(tails.max(axis=-1))


def chance_of_equivalence(found: Interval, later: Sequence[Look], margin: float) -> float:
    """Return the chance that the likeliest `later` look has an interval inside ±`margin`."""
    if not found.std > 0:
        return math.nan
    share, limit, spread = _outlook(found.n, later)
    error = found.std * np.sqrt(share / found.n)
    if np.isinf(error).any():
        return 0.0
    room, centre = np.maximum(margin / error - limit, 0), found.diff / error
    inside = special.ndtr((room - centre) / spread) - special.ndtr((-room - centre) / spread)
    return float(inside.max())


def _outlook(seeds: int, later: Sequence[Look]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return for each look the share of its seeds that is known, its critical z, and z's spread."""
    share = seeds / np.array([look.seeds for look in later])
    limit = -special.ndtri(np.array([look.alpha for look in later]) / 2)
    return share, limit, np.sqrt(1 / share - 1)


def seeds_to_decide(found: Interval, later: Sequence[Look], margin: float | None) -> float:
    """Return the seeds of the first `later` look with 80% power, if the estimates are the truth.

    Returns infinity if there is none, and NaN if the spread is unknown.
    """
    if not math.isfinite(found.std):
        return math.nan
    for seeds, alpha, _ in later:
        # Ranks cap what a seed can add to the evidence, however large the gap is.
        is_capped = abs(found.z) * math.sqrt(seeds / found.n) < -special.ndtri(alpha / 2)
        room = max(0 if is_capped else abs(found.diff), (margin or 0) - abs(found.diff))
        reach = special.stdtrit(seeds - 1, [1 - alpha / 2, _POWER]).sum()
        if alpha and reach * found.std < room * math.sqrt(seeds):
            return seeds
    return math.inf
