"""A group sequential design for paired differences: when to look, and at which level.

The intervals at these levels are Jennison and Turnbull's repeated confidence intervals. They hold
at all looks at once, and so wherever a sweep stops.
"""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Literal, NamedTuple

import numpy as np
from scipy import special

from analysis.stats import signed_rank

Assume = Literal["nothing", "normal"]  # Signed-rank tests, or t-tests.
LEVEL = 0.95
MOST_SEEDS = 1000
RESERVE = 0.1  # The share of the error that is kept for looks beyond the planned ones.
_GROWTH = {"nothing": 1.15, "normal": 1.5}
_LATER_GROWTH = 1.5
_DENSE_LOOKS = 40
_MOST_WEIGHT = 8
_LATENESS = 4  # Spending mostly on the last looks keeps the power.
_DRAWS = 20_000
_MOST_RANKED = 10_000_000


class Look(NamedTuple):
    """A test on the first `seeds` seeds, at the two-sided nominal level `alpha`.

    A leader that beats all its remaining rivals at `alpha_best` is the best (Hung and Fithian).
    """

    seeds: int
    alpha: float
    alpha_best: float = 0.0


def fewest_seeds(assume: Assume, contests: int) -> int:
    """Return the smallest `max_seeds` with which each of so many contests can reach a verdict."""
    return 2 if assume == "normal" else signed_rank.fewest_pairs(_planned_error(contests, LEVEL))


def schedule(assume: Assume, first: int, planned: int, contests: int) -> tuple[int, ...]:
    """Return the seeds of each look up to `planned`, none before `first` or before it is of use."""
    if assume == "nothing":
        first = min(max(first, _first_rank_look(_planned_error(contests, LEVEL))), planned)
    return _spaced(first, planned, max(round(math.log(planned / first, _GROWTH[assume])), 1))


def every_seed(first: int, planned: int) -> tuple[int, ...]:
    """Return a look at each number of seeds up to 40, and closely spaced ones beyond."""
    steps = _spaced(first, planned, _DENSE_LOOKS)
    return tuple(sorted({*range(first, min(planned, _DENSE_LOOKS) + 1), *steps}))


@lru_cache
def design(
    assume: Assume,
    sizes: tuple[int, ...],
    comparisons: int,
    contests: int | None = None,
    level: float = LEVEL,
    evenly: bool = False,
) -> tuple[Look, ...]:
    """Return every look, for a family of `comparisons` whose intervals all hold at `level`.

    The looks at `sizes` share nine tenths of the error. The rest goes to later looks up to
    `MOST_SEEDS`. These are fixed from the start, so a sweep may always go on to them. If the
    comparisons make up fewer `contests`, the error of naming the best is split only among those.
    `evenly` is for runs that may end at any look, so that ranks save no error for the last ones.
    """
    if contests and contests < comparisons:
        # Pairs only thin the field here. With their full share the two errors would exceed `level`.
        pairwise = design(assume, sizes, comparisons, None, (1 + level) / 2, evenly)
        best = design(assume, sizes, contests, None, level, evenly)
        return tuple(Look(*a[:2], b.alpha) for a, b in zip(pairwise, best, strict=True))
    error = _planned_error(comparisons, level)
    if assume == "normal":
        # One comparison gets Pocock's equal levels. A larger family would lose too much power.
        weights = [1] * (len(sizes) - 1) + [min(comparisons, _MOST_WEIGHT)]
        levels = t_levels(sizes, weights, error)
    else:
        levels = rank_levels(sizes, error, 1 if evenly else _LATENESS)
    looks, left = list(map(Look, sizes, levels)), RESERVE * ((1 - level) / comparisons)
    while (size := math.ceil(looks[-1].seeds * _LATER_GROWTH)) <= MOST_SEEDS:
        looks.append(Look(size, left / 3))
        left -= looks[-1].alpha
    return tuple(looks)


def rank_levels(sizes: Sequence[int], error: float, lateness: float) -> list[float]:
    """Return levels for signed-rank tests on growing samples to err by at most `error` in all.

    The first useful look rejects if all seeds agree. What that leaves is spent as the share of the
    way in log seeds, to the power `lateness`. Ranks are distributed alike for all symmetric
    differences, so normal ones are simulated: each path drifts towards rejecting at one look, and
    is weighted by its likelihood ratio. For 30 seeds the result is good to about 2%.
    """
    n, first = np.array(sizes), _first_rank_look(error)
    allowed = np.where(n < n[-1], 0, error)
    if n[-1] > first:
        way, unanimous = np.log(n / first) / math.log(n[-1] / first), 2.0 ** (1 - first)
        allowed = np.where(n < first, 0, unanimous + (error - unanimous) * way**lateness)
    draws = min(_DRAWS, _MOST_RANKED // n.sum())
    drifts, aim = -special.ndtri(error / 2) / np.sqrt(n), np.arange(draws)[:, None] % len(n)
    rng = np.random.RandomState(0)  # NumPy keeps this generator's stream the same for ever.
    gaps = rng.standard_normal((draws, n[-1])) + drifts[aim] * (np.arange(n[-1]) < n[aim])
    ratios = np.cosh(drifts * gaps.cumsum(axis=1)[:, n - 1]) * np.exp(-n * drifts**2 / 2)
    weights = 1 / ratios.mean(axis=1) / draws
    levels, spent = [], 0.0
    for size, limit in zip(sizes, allowed, strict=True):
        p, _ = signed_rank.test(gaps[:, :size])
        values, which = np.unique(p, return_inverse=True)
        affordable = values[spent + np.bincount(which, weights).cumsum() <= limit]
        unanimous = 2.0 ** (1 - size) if 2.0 ** (1 - size) <= limit else 0
        levels.append(float(affordable[affordable <= limit].max(initial=unanimous)))
        spent += weights[p <= levels[-1]].sum()
        weights[p <= levels[-1]] = 0
    return levels


def t_levels(sizes: Sequence[int], weights: Sequence[float], error: float) -> list[float]:
    """Return levels in the ratio of `weights`, for t-tests on growing samples to err by `error`.

    Tables for known variance are too lax for a few seeds, so this simulates the tests themselves.
    It samples paths that reject at a given look, and weights each by one over its rejections
    (Owen, Maximov and Chertkov). The result is good to about 0.2%.
    """
    n = np.array(sizes, float)[:, None]
    added = np.diff(n, axis=0, prepend=0)
    rng = np.random.RandomState(0)  # NumPy keeps this generator's stream the same for ever.
    group_sums = rng.standard_normal((len(n), _DRAWS)) * np.sqrt(added)
    spread_in_groups = 2 * rng.standard_gamma((added - 1) / 2, group_sums.shape)
    sums, squares = np.cumsum([group_sums, spread_in_groups + group_sums**2 / added], axis=1)
    look, path = np.arange(_DRAWS) % len(n), np.arange(_DRAWS)
    size, depth = n[look, 0], (path + 0.5) / _DRAWS
    # A normal sample's length, its t and the direction of its residuals are independent. So a
    # path gets the t that we want at its look if its values so far are shifted and scaled.
    mean, length = sums[look, path] / size, squares[look, path]
    residual = length - size * mean**2
    shared = np.minimum(n, size)
    head_sums, head_squares = np.where(n < size, [sums, squares], [[mean * size], [length]])
    centred_sums = head_sums - shared * mean
    centred_squares = head_squares - 2 * mean * head_sums + shared * mean**2
    alpha = error * np.array(weights) / sum(weights)
    for _ in range(4):
        t = special.stdtrit(size - 1, depth * alpha[look] / 2)
        new_residual = length / (1 + t**2 / (size - 1))
        scale, shift = np.sqrt(new_residual / residual), np.sqrt((length - new_residual) / size)
        s = sums - head_sums + scale * centred_sums + shared * shift
        q = squares - head_squares + scale**2 * centred_squares
        q += 2 * scale * shift * centred_sums + shared * shift**2
        limits = special.stdtrit(n - 1, alpha[:, None] / 2)
        rejects = s**2 * (n - 1) > limits**2 * (n * q - s**2)
        alpha *= error / (len(n) * np.mean(alpha[look] / np.maximum(rejects.sum(axis=0), 1)))
    return list(alpha.tolist())


def _planned_error(count: int, level: float) -> float:
    return (1 - RESERVE) * ((1 - level) / count)


def _first_rank_look(error: float) -> int:
    """Return the fewest seeds whose agreement by chance costs at most half of the error."""
    return signed_rank.fewest_pairs(error / 2)


def _spaced(first: int, last: int, steps: int) -> tuple[int, ...]:
    return tuple(sorted({round(first * (last / first) ** (k / steps)) for k in range(steps + 1)}))
