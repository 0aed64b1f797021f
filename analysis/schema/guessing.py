"""Working out which columns are parameters, metrics and bookkeeping. docs/sources.md has the rules.

To pool two configurations gives a wrong number, and to split one only gives small cells that the
user sees. So a column that looks set is a parameter. One that may as well be set as logged, where
that changes which runs are pooled, is `UNCLEAR`, and `Schema.of` refuses it.

A source's `known` entry maps columns to a role, which stands, or to a hint. A "setting" is what a
tool logged as a parameter, which may still be a run's name or output folder. A "detail" is a
setting that matters only if the other parameters do not imply it. "name" and "record" give the
column's `Kind`.
"""

import functools
import itertools
from collections.abc import Callable, Iterable, Sequence
from enum import IntEnum

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype, is_datetime64_any_dtype, is_timedelta64_dtype

from analysis.record.runs import GPU_COLUMNS
from analysis.schema import vocabulary
from analysis.schema.columns import (
    PROVENANCE,
    declaration,
    has_phases,
    holds_numbers,
    is_number,
    joined_codes,
    sample_of,
)
from analysis.schema.vocabulary import Kind

ROLES = ("parameter", "metric", "bookkeeping")
UNCLEAR = "unclear"
_MOST_VALUES_SEEN, _FEW_VALUES = 200, 50


class _Claim(IntEnum):
    """When a column counts as a parameter. Each case includes the ones before it."""

    NEVER = 0
    IF_NEEDED = 1  # It tells apart the runs of a seed.
    IF_CLEAN = 2  # It leaves no more configurations with a single seed.
    IF_IT_SPLITS = 3  # It tells any runs apart.
    ALWAYS = 4


def guess_roles(
    frame: pd.DataFrame, keys: Sequence[str] = (), metrics: Sequence[str] = ()
) -> dict[str, str]:
    """Return one of `ROLES`, or `UNCLEAR`, for each column but the seed.

    `keys` and `metrics` are the columns that the user has treated as such.
    """
    return _Guess(frame, keys, metrics).roles()


def roles_of_distinct_runs(frame: pd.DataFrame) -> dict[str, str] | None:
    """Return `guess_roles(frame)` if no two rows have one configuration and seed, or else None."""
    if "step" in frame or frame["seed"].hasnans:
        return None
    guess = _Guess(frame, (), ())
    roles = guess.roles()
    runs = guess.join(guess.seeds, [name for name in roles if roles[name] == "parameter"])
    return roles if _count(runs) == len(frame) else None


def _own_columns(frame: pd.DataFrame) -> set[str]:
    """Return the columns that have a fixed meaning in every table of runs."""
    names = {"run_id", "status", "source_path", "stopping_rule", "code_files", *PROVENANCE}
    if "run_id" in frame or frame["seed"].notna().any():  # Else steps would pass for repeats.
        names.add("step")
    if has_phases(frame):
        names |= {"phase", "error", "steps", "duration", "lost", "code_accepted", *GPU_COLUMNS}
    if "error" in frame and not holds_numbers(frame["error"]):
        names.add("error")
    return names


def _seed_codes(frame: pd.DataFrame) -> np.ndarray:
    """Number the seeds. A run without one gets a number of its own."""
    codes, seeds = pd.factorize(frame["seed"])
    absent = codes < 0
    codes[absent] = len(seeds) + np.arange(absent.sum())
    return codes


def _count(codes: np.ndarray) -> int:
    return int(codes.max(initial=-1)) + 1


class _Guess:
    """The evidence about each column of a table, from one row for each run."""

    def __init__(self, frame: pd.DataFrame, keys: Sequence[str], metrics: Sequence[str]) -> None:
        known, is_export = declaration(frame).get("known", {}), declaration(frame).get("tool")
        frame = pd.DataFrame(frame)  # This has no attrs, which pandas would copy at every step.
        fixed = {name: role for name, role in known.items() if role in ROLES}
        fixed |= dict.fromkeys(keys, "parameter") | dict.fromkeys(metrics, "metric")
        fixed |= dict.fromkeys(_own_columns(frame), "bookkeeping")
        fixed |= {name: "parameter" for name in known if known[name] == "parameter"}
        if "step" in frame and "run_id" in frame and not frame["run_id"].is_unique:
            others = [name for name in frame if name not in fixed and name != "seed"]
            per_run = frame.groupby("run_id")[others].nunique(dropna=False).max()
            fixed |= {name: "metric" for name in others if per_run[name] > 1}
            frame = frame.drop_duplicates("run_id")
        self.frame, self.known = frame, known
        # The rows may be the steps of a few runs, if neither seeds nor a tool say otherwise.
        self.may_be_steps = not (is_export or frame["seed"].count())
        self.names = [name for name in frame if name != "seed"]
        self.fixed = {name: fixed[name] for name in self.names if name in fixed}
        self.open = [name for name in self.names if name not in fixed]
        self.seeds = _seed_codes(frame)
        # Configurations share their seeds, by more than the odd rerun.
        self.shared = 3 * _count(self.seeds) <= 2 * len(frame)
        # A code for each row's value in a column. An empty cell is a value too.
        self.codes = functools.cache(lambda n: pd.factorize(frame[n], use_na_sentinel=False)[0])
        self.numeric = {name: holds_numbers(frame[name]) for name in self.names}
        self.samples = {name: self._sample(name) for name in self.open}
        self.kinds = {name: self._kind(name) for name in self.open}
        measured = {name for name in self.open if self.kinds[name] is Kind.MEASURE}
        measured |= {name for name in fixed if fixed[name] == "metric"}
        self.measures = [name for name in self.names if self.numeric[name] and name in measured]
        # Parameters are usually written before what is logged.
        logged = {*self.measures, *(n for n in self.open if self.kinds[n] is Kind.PROGRESS)}
        self.early = set(itertools.takewhile(lambda name: name not in logged, self.names))

    def roles(self) -> dict[str, str]:
        only_metric = self._only_metric()
        claims = {name: self._claim(name) for name in self.open if name != only_metric}
        claims |= {name: _Claim.ALWAYS for name, role in self.fixed.items() if role == "parameter"}
        parameters = self._parameters(claims)
        if not any(_count(self.codes(name)) > 1 for name in parameters):
            parameters += [name for name in self.open if self._names_methods(name)][:1]
        roles = self.fixed | dict.fromkeys(parameters, "parameter")
        rest = [name for name in self.open if name not in roles and name != only_metric]
        groups = functools.cache(lambda: self._configurations(parameters))
        for name in sorted(rest, key=lambda name: self.kinds[name] is not Kind.PROGRESS):
            if self.may_be_steps and self._counts_rows(name, groups):
                roles[name] = "parameter"
                parameters.append(name)
                groups.cache_clear()
        roles = {name: self._other_role(name, groups) for name in rest} | roles
        return {name: roles.get(name, "metric") for name in self.names}

    def _configurations(self, names: Iterable[str]) -> np.ndarray:
        return self.join(np.zeros(len(self.frame), np.int64), names)

    def join(self, base: np.ndarray, names: Iterable[str]) -> np.ndarray:
        """Return the groups that these columns split the groups `base` into."""
        columns = [self.codes(name) for name in names]
        return joined_codes([base, *columns], len(base)) if columns else base

    def _runs(self, groups: np.ndarray) -> np.ndarray:
        return joined_codes([groups, self.seeds], len(groups))

    def _single_seeds(self, groups: np.ndarray) -> int:
        """Return how many of these groups have one seed only."""
        seed = np.zeros(_count(groups), np.int64)
        seed[groups] = self.seeds
        return int(np.count_nonzero(np.bincount(groups, seed[groups] != self.seeds) == 0))

    def _sample(self, name: str) -> pd.Series:
        values = sample_of(self.frame[name].dropna()).drop_duplicates()
        values = values.iloc[:: len(values) // _MOST_VALUES_SEEN + 1]
        if self.numeric[name]:
            return pd.to_numeric(values, errors="coerce").dropna().astype(float)
        return values

    def _kind(self, name: str) -> Kind:
        column, kind = self.frame[name], vocabulary.kind_of_name(name)
        if is_datetime64_any_dtype(column) or is_timedelta64_dtype(column):
            return Kind.TIME
        if self.known.get(name) in ("name", "record"):
            return Kind[self.known[name].upper()]
        if name == "index" and not self.numeric[name]:
            kind = Kind.NAME
        if name in self.known and kind is not Kind.RECORD:
            kind = Kind.NAME if kind in (Kind.TIME, Kind.NAME) else Kind.SETTING
        if self.numeric[name]:
            return kind
        if kind in (Kind.MEASURE, Kind.PROGRESS) and infer_dtype(column) != "boolean":
            kind = Kind.UNKNOWN  # such as loss=hinge
        looks = vocabulary.kind_of_text(self.samples[name])
        if kind is Kind.SETTING or looks is Kind.UNKNOWN:
            return Kind.NAME if looks in (Kind.TIME, Kind.RECORD) else kind
        return min(kind, looks, key=lambda each: each.value)

    def _repeats(self, name: str) -> bool:
        return 2 * _count(self.codes(name)) <= len(self.frame)

    def _claim(self, name: str) -> _Claim:
        kind = self.kinds[name]
        if kind in (Kind.TIME, Kind.MEASURE):
            few = len(self.samples[name]) <= _FEW_VALUES and self._repeats(name)
            return _Claim.IF_NEEDED if few else _Claim.NEVER
        if kind in (Kind.RECORD, Kind.PROGRESS):
            return _Claim.IF_NEEDED
        if kind is not Kind.NAME and self._looks_set(name):
            return _Claim.IF_IT_SPLITS if self.known.get(name) == "detail" else _Claim.ALWAYS
        if not self.numeric[name] or kind is Kind.NAME:
            return _Claim.IF_CLEAN
        if kind is Kind.SETTING:  # It stands among the results, as a scheduler's last rate does.
            return _Claim.IF_NEEDED if self.shared else _Claim.IF_CLEAN
        return _Claim.IF_CLEAN if self._repeats(name) and len(self.samples[name]) else _Claim.NEVER

    def _looks_set(self, name: str) -> bool:
        is_setting, sample = self.kinds[name] is Kind.SETTING, self.samples[name]
        if not self.numeric[name]:
            # A run's own name never goes with two seeds, and a method's usually does.
            if self._single_seeds(self.codes(name)) < _count(self.codes(name)):
                return is_setting or self.frame[name].notna().mean() > 0.5
            is_path = vocabulary.kind_of_text(sample) is Kind.NAME
            return is_setting and (_count(self.seeds) == 1 or not (self.shared or is_path))
        is_early_setting = is_setting and name in self.early
        is_surely_set = not self.shared or vocabulary.is_never_measured(name) or self._repeats(name)
        if name in self.known or (is_early_setting and is_surely_set):
            return True
        if (self.shared and not is_early_setting) or not len(sample):
            return False  # The seeds show whether it is needed.
        may_be_set = name in self.early or not self.frame["seed"].count()
        is_coarse = may_be_set and self._repeats(name) and vocabulary.are_round(sample.to_numpy())
        return is_coarse or vocabulary.look_chosen(sample.to_numpy())

    def _only_metric(self) -> str | None:
        """Return the column that must be the metric, since no other is."""
        if self.measures:
            return self.measures[0] if len(self.measures) == 1 else None
        for kind in (Kind.UNKNOWN, Kind.TIME, Kind.SETTING):
            names = [name for name in self.open if self.kinds[name] is kind and self.numeric[name]]
            if names := [name for name in names if name not in self.known]:
                return max(reversed(names), key=lambda name: _count(self.codes(name)))
        return None

    def _parameters(self, claims: dict[str, _Claim]) -> list[str]:
        certain = [name for name, claim in claims.items() if claim is _Claim.ALWAYS]
        possible = [name for name, claim in claims.items() if _Claim.NEVER < claim < _Claim.ALWAYS]
        if not possible:
            return certain
        base = self._configurations(certain)
        # From the weakest claim and the finest column on, drop each that the rest do not need.
        possible.sort(
            key=lambda n: (claims[n], self.kinds[n] is Kind.PROGRESS, -_count(self.codes(n)))
        )
        needed = []
        if _count(self._runs(base)) < len(base):
            needed = [name for name in possible if _count(self.codes(name)) > 1]
        groups = self.join(base, needed)
        for name in sorted(needed, key=self._repeats):
            fewer = [other for other in needed if other != name]
            coarser = self.join(base, fewer)
            told_apart = _count(self._runs(groups)) - _count(self._runs(coarser))
            # Each further configuration shares a seed with another. Names, which a rerun makes
            # look needed, make more configurations than that.
            if told_apart < max(_count(groups) - _count(coarser), 1):
                needed, groups = fewer, coarser
        for name in reversed(possible):
            if name in needed or claims[name] is _Claim.IF_NEEDED:
                continue
            finer = self.join(groups, [name])
            if _count(finer) == _count(groups):
                counts = self.kinds[name] is not Kind.NAME and claims[name] is _Claim.IF_CLEAN
                counts &= self._repeats(name) and name not in self.known
            else:
                clean = self._single_seeds(finer) == self._single_seeds(groups)
                counts = clean or claims[name] is _Claim.IF_IT_SPLITS
            if counts:
                needed, groups = [*needed, name], finer
        return certain + needed

    def _names_methods(self, name: str) -> bool:
        """Return whether text differs by more than a counter, as methods do and runs do not."""
        if self.kinds[name] not in (Kind.NAME, Kind.UNKNOWN) or is_number(self.frame[name]):
            return False
        sample = self.samples[name].astype(str)
        if self.shared or vocabulary.kind_of_text(sample) is not Kind.UNKNOWN:
            return False
        return sample.str.replace(r"\d+", "", regex=True).nunique() == len(sample) > 1

    def _counts_rows(self, name: str, groups: Callable[[], np.ndarray]) -> bool:
        """Return whether a column counts up from row to row, as it does along a curve.

        Unless its name is a counter's, it must rise for longer than chance would let a result.
        """
        kind = self.kinds[name]
        may_count = self.numeric[name] and kind in (Kind.MEASURE, Kind.SETTING, Kind.UNKNOWN)
        if kind is not Kind.PROGRESS and (not may_count or (self.samples[name] % 1).any()):
            return False
        moves = pd.to_numeric(self.frame[name], errors="coerce").groupby(groups()).diff().dropna()
        share, least = (2 / 3, 1) if kind is Kind.PROGRESS else (0.9, 7)
        return len(moves) >= least and (moves > 0).mean() >= share

    def _other_role(self, name: str, groups: Callable[[], np.ndarray]) -> str:
        """Return the role of a column that the configurations, which are `groups`, do not need."""
        kind = self.kinds[name]
        is_plain = kind in (Kind.MEASURE, Kind.SETTING, Kind.UNKNOWN, Kind.PROGRESS)
        if not is_plain or not self.numeric[name] or name in self.known:
            return "bookkeeping"
        role = "bookkeeping" if kind is Kind.PROGRESS else "metric"
        looks_set = kind is Kind.SETTING and vocabulary.are_round(self.samples[name].to_numpy())
        looks_set &= vocabulary.is_never_measured(name)
        may_be_set = looks_set or (kind is Kind.SETTING and name in self.early)
        if kind is Kind.MEASURE or (self.shared and not may_be_set):
            return role
        finer = self.join(groups(), [name])
        if _count(finer) == _count(groups()):  # Either way, the same runs are pooled.
            return "parameter" if looks_set else role
        if kind is Kind.PROGRESS:
            if (sizes := np.bincount(finer)).min() == sizes.max() > 1:  # It is an axis of a grid.
                return "parameter"
            clean = self._single_seeds(finer) == self._single_seeds(groups())
            return UNCLEAR if clean or (self.may_be_steps and self._repeats(name)) else role
        return UNCLEAR if kind is Kind.SETTING or (name in self.early and self.measures) else role
