"""Which cells are compared with which, and on which of their values."""

import itertools
import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from analysis.errors import AnalysisError, listing, warn
from analysis.inference.results import About, result
from analysis.run_table import RunTable
from analysis.schema import Names, find_parameter, group_codes
from analysis.selection.cells import Cells, Groups
from analysis.selection.where import equals, split_values
from analysis.stats import fixed
from analysis.text import describe, plural, value_labels

TESTS = ("auto", "paired", "welch", "corrected")
MOST_COMPARISONS = 50_000


@dataclass(frozen=True)
class Samples:
    """The values of two cells, aligned by seed if paired."""

    a: np.ndarray
    b: np.ndarray
    paired: bool
    noise: float = 0.0  # a difference up to this size is rounding
    by_fold: tuple[np.ndarray, int] | None = None  # each fold's difference, and how many there are

    @classmethod
    def of(cls, cells: Cells, a: int, b: int, test: str = "auto") -> "Samples":
        """Return the values of the groups `a` and `b` that `test` uses.

        Raises `AnalysisError` if the runs do not allow that test.
        """
        runs, noise = cells.groups.runs, max(cells.noise[a], cells.noise[b])
        values, seeds = (cells.values(a), cells.values(b)), (cells.seeds(a), cells.seeds(b))
        paired, by_fold = test != "welch" and np.array_equal(*seeds), None
        by_folds = cells.by_folds(a, b, test)
        shared: list[Any] = [slice(None)] * 2
        if test == "paired" or (by_folds and len(np.intersect1d(*seeds))):
            runs.require_seeds(f"--test {test}")
            paired, (_, *shared) = True, np.intersect1d(*seeds, return_indices=True)
        if by_folds:
            (of_a, folds), (of_b, _) = cells.folds(a), cells.folds(b)
            if not (of_a.size and of_b.size):
                gaps = np.empty(0)
            elif of_a.shape[1] != of_b.shape[1]:
                raise AnalysisError(f"{cells.groups.place(a)} have other folds than their baseline")
            elif paired:
                gaps = of_a[shared[0]] - of_b[shared[1]]
            else:  # With no seed in common, the folds alone are paired.
                gaps = of_a.mean(axis=0) - of_b.mean(axis=0)
            by_fold = np.where(np.abs(gaps) <= noise, 0, gaps), folds
        first, second = values[0][shared[0]], values[1][shared[1]]
        if paired:
            first = np.where(np.abs(first - second) <= noise, second, first)
        return cls(first, second, paired, noise, by_fold)

    @property
    def test(self) -> str:
        """The name of the test that these samples get."""
        return "corrected" if self.by_fold else "paired" if self.paired else "welch"

    def difference(self, level: float) -> fixed.Difference:
        """Return mean(a) - mean(b), with its p and its interval at `level`."""
        if self.by_fold:
            found = fixed.corrected_test(*self.by_fold, level)
        else:
            found = (fixed.paired_test if self.paired else fixed.welch_test)(self.a, self.b, level)
        if not abs(found.diff) <= self.noise:
            return found
        half = found.ci_high - found.diff
        return fixed.Difference(0.0, -half, half, math.nan if math.isnan(found.p) else 1.0)

    def std(self) -> float:
        """Return the standard deviation of the differences if paired, else the pooled one."""
        if self.paired:
            return math.sqrt(fixed.variance(self.a - self.b))
        return math.sqrt((fixed.variance(self.a) + fixed.variance(self.b)) / 2)


class Pairs:
    """The groups to compare: each with the baseline, or all pairs, inside each `within` group.

    Raises `AnalysisError` if there is no pair, too many, or no single baseline.
    """

    def __init__(self, runs: RunTable, by: Names, baseline: Any, within: Names) -> None:
        within = runs.columns(within)
        self.by = runs.columns(by) or runs.keys(without=within + runs.apart)
        self.within = within + runs.keys(self.by, without=within + self.by)
        self.groups = Groups(runs, [*self.within, *self.by])
        self._texts = [value_labels(self.groups.keys[key]) for key in self.by]
        self.baseline = ""
        if baseline is None:
            self.pairs = self._all_pairs()
        else:
            is_baseline = baseline_groups(self.groups.keys[self.by], baseline)
            settings = self.groups.keys[self.by][is_baseline].to_dict("records")[0]
            self.baseline = runs.labels.describe(settings)
            self.pairs = self._against(is_baseline)
        if not self.pairs:
            wide = len(runs.schema.metrics) > 1 and not (self.by or runs.schema.declared)
            hint = "; if the columns are methods, say --wide method" if wide else ""
            if runs.apart:
                hint = f" for each {runs.apart[0]}; to compare those, say --by {runs.apart[0]}"
            named = listing(self.by) or "every parameter"
            raise AnalysisError(f"nothing to compare: {named} takes one value only{hint}")

    def _all_pairs(self) -> list[tuple[int, int]]:
        blocks = group_codes(self.groups.keys, self.within)
        sizes = np.bincount(blocks)
        if (count := int(np.sum(sizes * (sizes - 1) // 2))) > MOST_COMPARISONS:
            raise AnalysisError(
                f"all pairs are {count:,} comparisons and the limit is {MOST_COMPARISONS:,}; "
                "name a --baseline, or narrow the runs with --where"
            )
        members = np.split(np.arange(len(blocks)), np.cumsum(sizes)[:-1])
        return [(a, b) for block in members for b, a in itertools.combinations(block, 2)]

    def _against(self, is_baseline: np.ndarray) -> list[tuple[int, int]]:
        keys = self.groups.keys
        codes = np.reshape([pd.factorize(keys[name])[0] for name in self.within], (-1, len(keys))).T
        baselines = {tuple(codes[group]): group for group in np.flatnonzero(is_baseline).tolist()}
        # A baseline that lacks a `within` parameter (code -1) is used for all values of it.
        gaps = sorted({tuple(code < 0 for code in block) for block in baselines}, key=sum)
        unknown = [name in self.groups.runs.set_later for name in self.within]
        gaps = [tuple(np.greater(gap, unknown)) for gap in gaps]  # Those blanks fit only a blank.
        pairs, orphans = [], []
        for group in np.flatnonzero(~is_baseline).tolist():
            blocks = (tuple(np.where(gap, -1, codes[group])) for gap in gaps)
            if found := [baselines[block] for block in blocks if block in baselines]:
                pairs.append((group, found[0]))
            else:
                orphans.append(group)
        if orphans:
            count, first = plural(len(orphans), "configuration"), self.groups.settings(orphans[0])
            message = f"no baseline to compare with for {count}, such as {describe(first)}"
            if not pairs:
                raise AnalysisError(message)
            warn(message)
        return pairs

    def name(self, group: int) -> str:
        """Return a group's values of `by` as text."""
        return ", ".join(column[group] for column in self._texts)

    def comparable(self, cells: Cells) -> list[tuple[int, int]]:
        """Return the pairs between which the metric of these cells compares."""
        return [(a, b) for a, b in self.pairs if cells.scales[a] == cells.scales[b]]

    def result(
        self,
        pairs: list[tuple[int, int]],
        numbers: pd.DataFrame,
        caption: list[str],
        about: About | None = None,
    ) -> pd.DataFrame:
        """Put the keys beside `numbers`, which has a row for each of these pairs."""
        runs, keys = self.groups.runs, self.groups.keys
        caption = [f"Baseline: {self.baseline}.", *caption] if self.baseline else caption
        columns = (runs.labels.column(key, keys[key], bool(self.baseline)) for key in self.by)
        shown = map(", ".join, zip(*columns, strict=True))
        baselines = {self.name(group): text for group, text in enumerate(shown)}
        about = replace(about or About(), baseline=self.baseline, baselines=baselines)
        return result(runs, keys.iloc[[a for a, _ in pairs]], numbers, caption, self.within, about)


def baseline_groups(keys: pd.DataFrame, baseline: Any) -> np.ndarray:
    """Return a mask of the rows of `keys` that have the baseline's value, or values.

    Raises `AnalysisError` unless that is exactly one configuration.
    """
    if isinstance(baseline, Mapping):
        wanted = {find_parameter(keys, name): v for name, v in baseline.items()}
    else:
        values = list(baseline) if isinstance(baseline, list | tuple) else [baseline]
        if isinstance(baseline, str) and len(keys.columns) > 1:
            values = split_values(baseline)
        if len(values) != len(keys.columns):
            raise AnalysisError(f"the baseline needs one value for each of {listing(keys.columns)}")
        wanted = dict(zip(keys.columns, values, strict=True))
    found = np.all([equals(keys[name], value) for name, value in wanted.items()], axis=0)
    matches = len(keys[found].drop_duplicates())
    if matches != 1:
        raise AnalysisError(f"{matches} configurations match the baseline {describe(wanted)}")
    return found
