"""Group runs into cells. A cell is one configuration, with one value of a metric per seed.

Every statistic, table and plot gets its numbers here, so all of them refuse to mix configurations,
and all count the seeds that have no value.
"""

from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import is_bool_dtype

from analysis.errors import AnalysisError, listing, warn
from analysis.run_table import HELD_OUT, RunTable, is_fold, rows_with
from analysis.schema import group_codes, has_phases, is_number, varying
from analysis.stats.audit import LOSSES
from analysis.stats.fixed import moments, rounding_noise, tied
from analysis.text import ABSENCES, absence_note, as_float, describe, label, plural


class Groups:
    """Runs grouped by the columns `keys`, and numbered in the sorted order of those.

    Raises `AnalysisError` if a group mixes configurations, or has a seed twice.
    """

    def __init__(self, runs: RunTable, keys: list[str]) -> None:
        if len(set(keys)) < len(keys):
            twice = next(key for key in keys if keys.count(key) > 1)
            raise AnalysisError(f"{twice} is used twice to group the runs")
        self.runs = runs
        self.codes = group_codes(runs.frame, keys)
        self.first = np.full(self.codes.max(initial=-1) + 1, len(self.codes))
        np.minimum.at(self.first, self.codes, np.arange(len(self.codes)))
        self.keys = runs.frame[keys].iloc[self.first].reset_index(drop=True)
        self.seeds, self._seed_values = pd.factorize(runs.frame["seed"], sort=True)
        self.order = np.argsort(self.codes * len(self._seed_values) + self.seeds)
        self._refuse_mixed_parameters()
        self._refuse_repeated_seeds()

    def __len__(self) -> int:
        return len(self.first)

    def settings(self, group: int) -> dict[str, Any]:
        """Return a group's value of each key."""
        return {name: self.keys[name].iloc[group] for name in self.keys}

    @property
    def configurations(self) -> list[dict[str, Any]]:
        """Each group's keys and parameters."""
        names = list(dict.fromkeys([*self.keys, *self.runs.schema.parameters]))
        return list(self.runs.frame[names].iloc[self.first].to_dict("records"))

    def count(self, rows: np.ndarray) -> np.ndarray:
        """Return the number of rows in each group for which the mask `rows` is true."""
        return np.bincount(self.codes[rows], minlength=len(self))

    def sets_of(self, values: np.ndarray) -> list[set[Any]]:
        """Return each group's distinct values, without nulls, from one for each of `runs.rows`."""
        position = self.runs.frame.index.get_indexer(self.runs.rows.index)
        known = (position >= 0) & pd.notna(values)
        pairs = pd.DataFrame({"group": self.codes[position[known]], "value": values[known]})
        found: list[set[Any]] = [set() for _ in range(len(self))]
        for group, value in pairs.drop_duplicates().itertuples(index=False):
            found[group].add(value)
        return found

    def differing(self, lines: list[str], axes: list[str]) -> list[str]:
        """Return the parameters that vary inside a value of `lines`, other than the `axes`.

        Those that a selection chose do not count, nor do those that only apply to some runs.
        """
        frame, schema = self.runs.frame.iloc[self.first], self.runs.schema
        others = [n for n in varying(frame, schema.parameters) if n not in (*axes, *schema.chosen)]
        counts = frame[others].groupby(group_codes(frame, lines)).nunique()
        return [name for name in others if counts[name].max() > 1]

    def place(self, group: int) -> str:
        """Return words for a group, such as "the runs with prior=mog"."""
        settings = describe(self.settings(group))
        return f"the runs with {settings}" if settings else "the runs"

    def _refuse_mixed_parameters(self) -> None:
        frame, schema = self.runs.frame, self.runs.schema
        mixed = {}
        for name in schema.parameters:
            if name not in self.keys:
                values = pd.factorize(frame[name])[0]
                if (differs := values != values[self.first][self.codes]).any():
                    mixed[name] = self.codes[differs][0]
        if not mixed:
            return
        named = [n for n in varying(frame, schema.parameters) if n in mixed] or list(mixed)
        name, group = named[0], mixed[named[0]]
        values = frame[name][self.codes == group].drop_duplicates().sort_values()
        others = f" The same goes for {listing(named[1:])}." if named[1:] else ""
        doubt = "" if schema.declared else f" If it is not a parameter, drop it (--ignore {name})."
        raise AnalysisError(
            f"{self.place(group)} differ in {name} ({listing(map(label, values), 6)}), so they "
            f"are not seeds of one configuration. Group by {name} too, or fix it "
            f"(--where {name}={label(values.iloc[0])}).{doubt}{others}"
        )

    def _refuse_repeated_seeds(self) -> None:
        same = (np.diff(self.codes[self.order]) == 0) & (np.diff(self.seeds[self.order]) == 0)
        if not same.any():
            return
        row = self.order[np.argmax(same)]
        rows = self.runs.frame[(self.codes == self.codes[row]) & (self.seeds == self.seeds[row])]
        differing = [name for name in rows if rows[name].nunique(dropna=False) > 1]
        differing.sort(key=lambda name: name in (*self.runs.metrics, *self.runs.schema.metrics))
        raise AnalysisError(
            f"{self.place(self.codes[row])} have {len(rows)} rows for seed "
            f"{label(rows['seed'].iloc[0])}, which are not extra seeds. They differ in "
            f"{listing(differing)}. Group by what sets them apart, fix it with --where, or "
            "choose with --reruns first, last or mean."
        )

    @cached_property
    def missing_seeds(self) -> np.ndarray:
        """The number of seeds in each group that should have a row and have none."""
        frame = self.runs.frame
        missing = np.zeros(len(self), int)
        if "seed" in self.keys or not self.runs.schema.paired:
            return missing
        for phase in ("grid", "confirm") if has_phases(frame) else (None,):
            rows = rows_with(frame, "phase", phase) if phase else np.ones(len(frame), bool)
            present, seen = self.count(rows), np.count_nonzero(np.bincount(self.seeds[rows]))
            if self.runs.asked_seeds and phase != "confirm":
                asked = self._seed_values.isin(self.runs.asked_seeds)[self.seeds]
                lacking = len(self.runs.asked_seeds) - self.count(asked)
            elif self.runs.stopped:  # A group that was decided early lacks nothing.
                continue
            elif seen == present.max(initial=0):
                lacking = seen - present
            else:  # Each group has seeds of its own, so none can be called missing.
                continue
            missing = np.maximum(missing, np.where(present > 0, lacking, 0))
        return missing


class Cells:
    """One metric in each group: `n`, `mean`, `std`, and in `absent` the seeds without a value.

    `lost` counts those that failed, diverged or never reached the target of a time. Raises
    `AnalysisError` if the metric is not numeric.
    """

    def __init__(self, groups: Groups, metric: str, is_held_out: bool = False) -> None:
        frame = groups.runs.frame
        self.groups, self.metric, self.is_held_out = groups, metric, is_held_out
        self.column = HELD_OUT + metric if is_held_out else metric
        values = _numbers(frame[self.column])
        finite = np.isfinite(values)
        rows = {status: rows_with(frame, "status", status) for status in ABSENCES}
        completed = ~np.any(list(rows.values()), axis=0)
        # In a table without a status, a blank may have been a NaN, and so counts as diverged.
        unreported = completed & np.isnan(values)
        unreported &= frame[self.column].notna().to_numpy() | ("status" in frame)
        unreached = completed & np.isposinf(values) & (metric in groups.runs.times)
        rows["diverged"] = rows["diverged"] | (completed & ~finite & ~unreported & ~unreached)
        rows["missing"] = rows["missing"] | unreported
        self.absent = {status: groups.count(marked) for status, marked in rows.items()}
        self.absent["missing"] += groups.missing_seeds
        self.absent_rows = rows | {"unreached": unreached}  # A mask for each reason.
        self.unreached = groups.count(unreached)
        if groups.runs.times:
            self.absent["unreached"] = self.unreached
        usable = completed & finite
        self.n = groups.count(usable)
        self.lost = np.sum([n for why, n in self.absent.items() if why in LOSSES], axis=0)
        self.failure_rate = self.lost / np.maximum(self.n + self.lost, 1)
        order = groups.order[usable[groups.order]]
        values = values[order]
        self._precision = rounding_noise(values)
        self.scale = 100 if metric in groups.runs.percent else 1
        self._values, self._seeds = values * self.scale, groups.seeds[order]
        self._rows = frame.index[order]
        self._bounds = np.concatenate([[0], np.cumsum(self.n)])
        self.mean, self.std = moments(self._values, self.n)

    def values(self, group: int) -> np.ndarray:
        """Return a group's values, in the order of their seeds."""
        return self._values[self._bounds[group] : self._bounds[group + 1]]

    def seeds(self, group: int) -> np.ndarray:
        """Return a code for the seed of each of a group's values."""
        return self._seeds[self._bounds[group] : self._bounds[group + 1]]

    def rows(self, group: int) -> pd.Index:
        """Return the row of each of a group's values."""
        return self._rows[self._bounds[group] : self._bounds[group + 1]]

    @cached_property
    def held_out(self) -> "Cells":
        """The cells that a test uses. After `select_on` they differ from those that are shown."""
        is_selected = HELD_OUT + self.metric in self.groups.runs.frame and not self.is_held_out
        return Cells(self.groups, self.metric, is_held_out=True) if is_selected else self

    @cached_property
    def noise(self) -> np.ndarray:
        """For each group, the size of a difference that can come from rounding alone."""
        size = np.abs(self.mean) + np.nan_to_num(self.std)
        return self._precision * np.nan_to_num(size, posinf=0)

    @property
    def constant(self) -> np.ndarray:
        """A mask of the groups whose several seeds all score the same, as one observation."""
        return (self.n > 1) & (self.std <= self.noise / 2)

    def signed_means(self, sign: int) -> np.ndarray:
        """Return `sign` times each mean, or -inf for none. Differences of rounding are ties."""
        return tied(np.where(self.n > 0, sign * self.mean, -np.inf), self.noise)

    def merit(self, sign: int) -> np.ndarray:
        """Return `signed_means`, with -inf for a cell that lost a seed."""
        return np.where(self.lost > 0, -np.inf, self.signed_means(sign))

    @cached_property
    def scales(self) -> np.ndarray:
        """A code for each group. The metric compares only between groups with the same code."""
        runs = self.groups.runs
        return group_codes(runs.frame.iloc[self.groups.first], runs.incomparable(self.metric))

    def by_folds(self, a: int, b: int, test: str) -> bool:
        """Return whether `test` takes the folds of two groups as its observations."""
        if test == "auto" and self.groups.runs.over_folds:
            return bool(min(self._fold_counts[a], self._fold_counts[b]) > 1)
        return test == "corrected"

    def folds(self, group: int) -> tuple[np.ndarray, int]:
        """Return the (seeds, runs) values that were averaged for a group, and the number of folds.

        Raises `AnalysisError` unless the runs were averaged over the folds of one dataset.
        """
        over, place = self.groups.runs.over, self.groups.place
        if not over or "dataset" in over:
            raise AnalysisError("`corrected` is for one dataset's folds: name them with --over")
        if not self.n[group]:
            return np.empty((0, 0)), 2
        if self._fold_counts[group] < 2:
            raise AnalysisError(f"`corrected` needs two folds, which {place(group)} lack")
        values = self._by_fold.loc[self.rows(group)].to_numpy()
        return values.reshape(self.n[group], -1), self._fold_counts[group]

    @cached_property
    def _fold_counts(self) -> list[int]:
        runs = self.groups.runs
        fold = next(filter(is_fold, runs.over), runs.over[0])
        return list(map(len, self.groups.sets_of(runs.rows[fold].to_numpy())))

    @cached_property
    def _by_fold(self) -> pd.Series:
        """The values before averaging, in the order of their folds, under their row's index."""
        rows = self.groups.runs.rows
        order = np.lexsort((group_codes(rows, self.groups.runs.over), rows.index))
        return pd.Series(_numbers(rows[self.column]) * self.scale, rows.index).iloc[order]

    def absences(self, group: int) -> str:
        """Return a note on the seeds that a group lacks, such as "1 failed"."""
        return absence_note({status: counts[group] for status, counts in self.absent.items()})


def _numbers(column: pd.Series) -> np.ndarray:
    """Return a metric as floats. Text among numbers becomes NaN, with a warning."""
    if is_number(column) or is_bool_dtype(column):
        return column.to_numpy(float, na_value=np.nan)
    numbers = np.array([as_float(value) for value in column], float)
    if len(odd := column[np.isnan(numbers) & column.notna()]):
        example = f"'{label(odd.iloc[0]):.40}'"
        if np.isnan(numbers).all():
            raise AnalysisError(f"{column.name} is not a numeric metric: it holds {example}")
        runs = f"{plural(len(odd), 'run')}, as in {example}"
        warn(f"{column.name} is not a number in {runs}: such a seed counts as missing")
    return numbers
