"""Effects in a grid: contrasts of its cells taken seed by seed, and shares of the variation.

`scores` is always (cells, seeds), with NaN where a cell lacks a seed.
"""

import itertools
import math
from typing import NamedTuple

import numpy as np
from scipy import sparse


class Estimate(NamedTuple):
    """A value, the variance of its error, and the degrees of freedom of that variance."""

    value: float
    variance: float
    freedom: float


class Contrast:
    """A weighted sum of cells within each of several settings, averaged over those settings.

    `cells`, `weights` and `settings` have one length, and `present` is where `scores` has a value.
    The cells of a setting are paired on the seeds that they share, unless that loses over half.
    Settings with a single seed are left out if there are others, as they show no spread.

    With all seeds everywhere this is the paired t-test of each seed's average, and with no seed
    in common it is Welch's test. In between it is the cluster-robust variance CR2 with seeds as the
    clusters (Bell and McCaffrey, 2002), which equals those two at either end.
    """

    def __init__(
        self, present: np.ndarray, cells: np.ndarray, weights: np.ndarray, settings: np.ndarray
    ) -> None:
        settings = np.unique(settings, return_inverse=True)[1]
        fewest = np.full(settings.max() + 1, present.shape[1])
        np.minimum.at(fewest, settings, present[cells].sum(axis=1))
        kept = (fewest >= min(2, fewest.max()))[settings]
        cells, weights, settings = cells[kept], weights[kept], settings[kept]
        self.settings = len(np.unique(settings))
        shared = np.ones((len(fewest), present.shape[1]), bool)
        np.logical_and.at(shared, settings, present[cells])
        is_paired = (shared.sum(axis=1) >= np.maximum(np.minimum(fewest, 2), fewest / 2))[settings]
        # A term is a series of values by seed: a paired setting's difference, or else one cell.
        terms = np.where(is_paired, settings, len(fewest) + np.arange(len(cells)))
        terms = np.unique(terms, return_inverse=True)[1]
        used = np.where(is_paired[:, None], shared[settings], present[cells])
        entry, self.seeds = np.nonzero(used)
        self.cells = cells[entry]  # With `seeds`, these are the runs that take part.
        self._has = np.zeros((terms.max() + 1, present.shape[1]), bool)
        self._has[terms] = used
        self._n = self._has.sum(axis=1)
        self._term, self._seed = np.nonzero(self._has)
        self._slot = np.cumsum(self._has).reshape(self._has.shape)[terms[entry], self.seeds] - 1
        self._weights = weights[entry] / self.settings
        self.n = int(self._n.max())

    def apply(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the contrast, and each seed's part in its error, from a row for each run used.

        The squares of those parts add up to the variance.
        """
        means, residuals = self._residuals(values)
        return means.sum(axis=0), _sums(self._seed, residuals)

    def estimate(self, scores: np.ndarray) -> Estimate:
        """Return the contrast of these scores. If a cell has one seed, its variance is NaN."""
        means, residuals = self._residuals(scores[self.cells, self.seeds])
        if self._n.min() < 2:
            return Estimate(float(means.sum()), math.nan, 0)
        variance = float(np.sum(_sums(self._seed, residuals) ** 2))
        freedom = self._freedom(_sums(self._term, residuals**2))
        return Estimate(float(means.sum()), variance, freedom)

    def weight(self, estimate: Estimate) -> float:
        """Return the contrast's mean square about zero, in units of one run's variance.

        If the true value is zero, this is independent of the t statistic. So `fixed.holm` may
        favour large effects by it, and keep its level (Westfall, Kropf and Finos, 2004).
        """
        value, variance, freedom = estimate
        by_run = self._weights / self._n[self._term[self._slot]]
        return (value**2 + freedom * variance) / (freedom + 1) / float(by_run @ by_run)

    def _residuals(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each term's mean, and its values' deviations in units of that mean's error."""
        series, n = _sums(self._slot, values, self._weights), self._n[self._term]
        means = _sums(self._term, series, 1 / n)
        return means, ((series - means[self._term]).T / np.sqrt(n * np.maximum(n - 1, 1))).T

    def _freedom(self, variances: np.ndarray) -> float:
        """Return Satterthwaite's degrees of freedom, from the variance of each term's mean."""
        if (self._has == self._has[0]).all() or not variances.any():
            return float(self._n.min() - 1)
        packed = np.packbits(self._has, axis=1)
        patterns, pattern_of = np.unique(packed, axis=0, return_inverse=True)
        has = sparse.csr_array(np.unpackbits(patterns, axis=1), dtype=float)
        n, shared = has.sum(axis=1), (has @ has.T).toarray()
        traces = shared * (1 - 1 / n - 1 / n[:, None] + shared / np.outer(n, n))
        parts = np.bincount(pattern_of.ravel(), variances / variances.sum()) / (n - 1)
        return float(1 / (parts @ traces @ parts))


def _sums(targets: np.ndarray, rows: np.ndarray, weights: np.ndarray | float = 1.0) -> np.ndarray:
    """Return the weighted sum of the rows that have each target."""
    if rows.ndim == 1:
        return np.bincount(targets, rows * weights)
    data = np.broadcast_to(weights, targets.shape)
    return sparse.csr_array((data, (targets, np.arange(len(targets))))) @ rows


def flip_p(differences: np.ndarray, p: np.ndarray) -> float:
    """Return the p of the claim that some of these differences are positive and others negative.

    `p` has their two-sided p. Both signs must be shown (Piantadosi and Gail, 1993).
    """
    above = np.where(differences > 0, p / 2, 1 - p / 2)
    return min(1.0, (len(p) - 1) * float(max(above.min(), (1 - above).min())))


def shares(
    levels: np.ndarray, scores: np.ndarray, with_pairs: bool = True
) -> dict[tuple[int, ...], float]:
    """Return the share of the scores' sum of squares for each axis, each pair, and () for seeds.

    `levels` is (cells, axes), with -1 where an axis does not apply. These are the type II sums of a
    model with all pairs, which in a complete grid are those of the usual analysis of variance.
    """
    has_runs = ~np.isnan(scores).all(axis=1)
    levels, scores = levels[has_runs], scores[has_runs]
    if not levels.size or not (total := np.nansum((scores - np.nanmean(scores)) ** 2)):
        return {}
    n, means = np.sum(~np.isnan(scores), axis=1), np.nanmean(scores, axis=1)
    columns: dict[tuple[int, ...], np.ndarray] = {}
    for axis, own in enumerate(levels.T):
        dummies = own[:, None] == np.unique(own[own >= 0])[1:]
        # Centred where it applies, an axis takes no credit from the one that it comes with.
        centre = n @ dummies / max(n @ (own >= 0), 1)
        columns[axis,] = (dummies - centre) * (own >= 0)[:, None]
    for a, b in itertools.combinations(range(levels.shape[1]), 2) if with_pairs else ():
        columns[a, b] = (columns[a,][:, :, None] * columns[b,][:, None, :]).reshape(len(n), -1)
    terms = [term for term, block in columns.items() for _ in block.T]
    design = np.hstack(list(columns.values()))
    design -= n @ design / n.sum()
    gram, moment = design.T * n @ design, design.T @ (n * (means - np.nanmean(scores)))

    def explained(kept: list[bool]) -> float:
        fit = np.linalg.lstsq(gram[np.ix_(kept, kept)], moment[kept], rcond=1e-10)[0]
        return float(moment[kept] @ fit)

    found: dict[tuple[int, ...], float] = {}
    for term in columns:
        others = [not set(term) <= set(other) for other in terms]
        with_it = [kept or other == term for kept, other in zip(others, terms, strict=True)]
        found[term] = max(0.0, explained(with_it) - explained(others)) / total
    found[()] = np.nansum((scores - means[:, None]) ** 2) / total if n.max() > 1 else math.nan
    return found
