"""The test of a contrast of cells: over seeds, and over any folds or items."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from analysis.errors import AnalysisError
from analysis.selection.cells import Cells
from analysis.stats import fixed, items
from analysis.stats.effects import Contrast, Estimate

_MOST_ENTRIES = 50_000_000


class Tested(NamedTuple):
    """A `Difference`, and with items the shares of its variance that are the seeds' and theirs."""

    diff: float = math.nan
    ci_low: float = math.nan
    ci_high: float = math.nan
    p: float = math.nan
    from_seeds: float = math.nan
    from_items: float = math.nan


class Scores:
    """The values of some `groups` as a (groups, seeds) matrix. Without `paired`, none share a seed.

    Raises `AnalysisError` if the matrix would be huge.
    """

    def __init__(self, cells: Cells, groups: Sequence[int], paired: bool = True) -> None:
        self.cells, self.groups = cells, list(groups)
        owners = np.repeat(np.arange(len(groups)), cells.n[self.groups])
        seeds = np.concatenate([cells.seeds(group) for group in groups])
        seeds = np.unique(seeds, return_inverse=True)[1] if paired else np.arange(len(seeds))
        shape = len(groups), seeds.max(initial=0) + 1
        if shape[0] * shape[1] > _MOST_ENTRIES:
            raise AnalysisError("there are too many runs with seeds of their own; use --where")
        self.values, self._rows = np.full(shape, np.nan), np.zeros(shape, int)
        self.values[owners, seeds] = np.concatenate([cells.values(group) for group in groups])
        self._rows[owners, seeds] = np.concatenate([cells.rows(group) for group in groups])
        self.present = ~np.isnan(self.values)

    def test(self, contrast: Contrast, level: float) -> Tested:
        """Return a contrast's t-test. Raises `AnalysisError` for unusable items."""
        cells, runs = self.cells, self.cells.groups.runs
        if runs.over_folds:
            return Tested(*self._over_folds(contrast, level))
        estimate = contrast.estimate(self.values)
        found = self._t_test(estimate, level)
        if not runs.items:
            return Tested(*found)
        rows = runs.rows_of(self._rows[contrast.cells, contrast.seeds])
        by_run, freedom = runs.items.parts(rows, cells.metric)
        luck = items.luck(contrast, estimate, by_run * cells.scale, freedom)
        diff, low, high, p = self._t_test(luck.estimate, level)
        # What is not shown even for this test set is not shown for all.
        low, high, p = min(low, found.ci_low), max(high, found.ci_high), max(p, found.p)
        return Tested(diff, low, high, p, luck.from_seeds, luck.from_items)

    def _t_test(self, estimate: Estimate, level: float) -> fixed.Difference:
        noise = self.cells.noise[self.groups].max()
        sizes = estimate.value, math.sqrt(estimate.variance)
        value, error = (0.0 if abs(size) <= noise else size for size in sizes)
        return fixed.t_test(value, error, estimate.freedom, level)

    def difference(self, level: float) -> Tested:
        """Return the test of the first group's mean, less the second's if there are two."""
        count = len(self.groups)
        signs, one_setting = np.array([1.0, -1.0])[:count], np.zeros(count, int)
        if not self.present.any(axis=1).all():
            return Tested()
        return self.test(Contrast(self.present, np.arange(count), signs, one_setting), level)

    def _over_folds(self, contrast: Contrast, level: float) -> fixed.Difference:
        used = np.unique(contrast.cells)
        folds = {cell: self.cells.folds(self.groups[cell]) for cell in used}
        if len({(values.shape[1], count) for values, count in folds.values()}) > 1:
            raise AnalysisError("these configurations have not all been run on the same folds")
        place = np.cumsum(self.present, axis=1) - 1
        runs = zip(contrast.cells, contrast.seeds, strict=True)
        mean, parts = contrast.apply(np.array([folds[c][0][place[c, s]] for c, s in runs]))
        parts = parts[np.unique(contrast.seeds)]
        by_seed = mean + parts * math.sqrt(len(parts) * (len(parts) - 1))
        return fixed.corrected_test(by_seed, folds[used[0]][1], level)
