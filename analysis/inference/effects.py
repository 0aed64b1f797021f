"""The effects of a grid's axes: which contrasts there are, and their tests as one family."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from analysis.errors import AnalysisError
from analysis.inference import audit
from analysis.inference.contrasts import Scores, Tested
from analysis.inference.families import judge, outcomes
from analysis.labels import Labels, in_words
from analysis.record.variants import VARIANT
from analysis.run_table import RunTable
from analysis.schema import first_rows, group_codes, implied_by
from analysis.selection.cells import Cells, Groups
from analysis.selection.origins import code_of
from analysis.stats import effects, fixed
from analysis.stats.audit import SAME_EVERY_SEED, Objection
from analysis.text import percent, plural

MOST_VALUES = 30  # An axis with more is averaged over, but not tested.
MOST_INTERACTIONS = 300
_MOST_LOST = 0.2  # The share of settings that a value may lose to failures, and be called better.
_LEAST_WEIGHT = 1e-9
_NO_MATCH = Objection(
    "no setting in common",
    "The two values never ran with the same other parameters.",
    "Compare each at its best (--by and --select-on), or run them on the same grid.",
)
_FLATTERED = Objection(
    "lost seeds",
    "A value that failed or diverged in many settings looks better in the rest.",
    "Fix the cause and run those seeds again, or leave those settings out (--where).",
)
_ALL_LOST = _FLATTERED._replace(reason="In every setting, one of the values lost a run.")


@dataclass
class Effect:
    """The difference of `values` from `baselines` on one axis, or on two for an interaction.

    A "flip" is the difference on one axis `at` a value of another, and comes with its opposite.
    """

    kind: str
    within: dict[str, Any]
    axes: tuple[str, ...]
    values: tuple[Any, ...]
    baselines: tuple[Any, ...]
    at: dict[str, Any] = field(default_factory=dict)
    tested: Tested = field(default_factory=Tested)
    n: int = 0
    settings: int = 0  # How many settings of the other axes it is averaged over,
    possible: int = 0  # and how many either side has.
    objection: Objection | None = None
    p_holm: float = math.nan
    verdict: str | None = None  # That of `decide`, in place of p.
    shown: bool = False  # Whether the family's test shows a difference.
    share: float = math.nan
    weight: float = 1.0  # Its part of the family's error rate.
    ends: tuple[float, float] | None = None  # An interaction's first effect, at either other value.

    @property
    def is_tested(self) -> bool:
        """Whether there is an interval."""
        return not math.isnan(self.tested.ci_low)

    @property
    def is_partial(self) -> bool:
        """Whether some settings are left out of the average."""
        return 0 < self.settings < self.possible

    def name(self, labels: Labels, values: tuple[Any, ...] | None = None) -> str:
        """Return the label of the value on the first axis, or of the first of `values`."""
        name = labels.column(self.axes[0], (values or self.values)[:1], named=True)[0]
        has_details = self.at and self.kind == "effect" and not values
        return f"{name} at {labels.configuration(self.at)}" if has_details else name

    def phrase(self, labels: Labels) -> str:
        """Return `name` as the subject of a sentence."""
        return in_words(self.name(labels))


class _Test(NamedTuple):
    p: float
    weight: float
    rows: list[Effect]


class Grid:
    """The cells of one metric, by their `axes`, inside each value of `within`.

    Raises `AnalysisError` if no axis has an effect to estimate.
    """

    def __init__(self, runs: RunTable, by: list[str], within: list[str]) -> None:
        self.runs, self.metric = runs, runs.metrics[0]
        if set(by) & set(runs.incomparable(self.metric)):
            raise runs.refuse_incomparable(self.metric)
        self.within = strata_of(runs, by, within)
        self.axes = axes_of(runs, by, self.within)
        self.followers = runs.keys(without=self.axes + self.within)
        self.cells = Cells(Groups(runs, self.within + self.axes), self.metric).held_out
        keys = self.cells.groups.keys
        self.strata = group_codes(keys, self.within)
        self.scores = Scores(self.cells, range(len(keys)))
        self.details: list[dict[str, Any]] = []  # In an ablation, each value's own parameters.
        if not by and is_ablation(runs, self.axes):
            codes = group_codes(keys, self.axes)
            firsts = keys.iloc[first_rows(codes)]
            own = firsts[self.axes].drop(columns=VARIANT)
            self.details = [row.dropna().to_dict() for _, row in own.astype(object).iterrows()]
            self.axes = self.tested_axes = [VARIANT]
            self.levels, self.values = codes[:, None], [list(firsts[VARIANT])]
            return
        self.tested_axes = [a for a in by or self.axes if 1 < keys[a].nunique(False) <= MOST_VALUES]
        if not self.tested_axes:
            if runs.incomparable(self.metric) and not self.axes:
                raise runs.refuse_incomparable(self.metric)
            raise AnalysisError(f"effects need a parameter with 2 to {MOST_VALUES} values")
        # A blank is a value of its own where it means "none" and not "does not apply".
        nests = {axis: self._nests(axis) for axis in self.axes}
        coded = [pd.factorize(keys[a], sort=True, use_na_sentinel=nests[a]) for a in self.axes]
        self.levels = np.transpose([codes for codes, _ in coded])
        self.values = [list(values) for _, values in coded]

    def _nests(self, axis: str) -> bool:
        """Tell whether the runs that lack an axis have no twin that differs only in having it."""
        keys = self.cells.groups.keys
        twins, blank = group_codes(keys, [k for k in keys if k != axis]), keys[axis].isna()
        return not np.isin(twins[blank], twins[~blank]).any()


def is_ablation(runs: RunTable, axes: list[str]) -> bool:
    """Tell whether the axes are variants and their own, so that all rows have one baseline."""
    if VARIANT not in axes or runs.first_variant is None:
        return False
    baseline = runs.frame[runs.frame[VARIANT] == runs.first_variant]
    return bool(baseline[axes].drop(columns=VARIANT).isna().all(axis=None))


def strata_of(runs: RunTable, by: list[str], within: list[str]) -> list[str]:
    """Return the columns that the first metric is never averaged over."""
    barred = [*(name for m in runs.metrics[:1] for name in runs.incomparable(m)), *runs.apart]
    barred += set(runs.keys()) & {"dataset"}
    return list(dict.fromkeys([*within, *(name for name in barred if name not in by)]))


def axes_of(runs: RunTable, by: list[str], within: list[str]) -> list[str]:
    """Return the parameters that vary, less those that follow from the rest, as tuned ones do."""
    keys = list(dict.fromkeys([*by, *runs.keys(without=within)]))
    rows = runs.frame[within + keys].drop_duplicates()
    # A blank must not give away the axis that it comes with, as inner_lr would the method.
    codes = {name: np.maximum(pd.factorize(rows[name])[0], 0) for name in rows}
    filled = pd.DataFrame(codes, rows.index)
    chosen = runs.schema.chosen
    order = sorted(keys, key=lambda k: (k not in chosen, -rows[k].nunique(), -keys.index(k)))
    for key in (key for key in order if key not in by and key != runs.method):
        others = [other for other in within + keys if other != key]
        with_it = filled[others].assign(**{key: rows[key]})
        if implied_by(with_it, others, [key]):
            keys.remove(key)
    return keys


class Effects:
    """A grid's `effects`, the share of the variation that is the seeds' own, and a `caption`."""

    def __init__(self, grid: Grid, test: str = "auto") -> None:
        self.grid, self.level = grid, grid.runs.level
        self.effects: list[Effect] = []
        self.seed_shares: list[tuple[dict[str, Any], float]] = []
        self.caption: list[str] = []
        self._checks_code = bool(audit.of_versions(code_of(grid.runs.rows)[1]))
        self._flips: list[_Test] = []
        pairs = list(itertools.combinations(map(grid.axes.index, grid.tested_axes), 2))
        count = sum((len(grid.values[a]) - 1) * (len(grid.values[b]) - 1) for a, b in pairs)
        if count * (grid.strata.max() + 1) > MOST_INTERACTIONS:
            self.caption.append("There are too many interactions to test.")
            pairs = []
        for stratum in range(grid.strata.max() + 1):
            self._add_stratum(np.flatnonzero(grid.strata == stratum), pairs)
        if not self.effects:
            within = " and ".join(grid.within)
            raise AnalysisError(f"no parameter varies inside a value of {within}")
        self.test = self._as_compare_does(test) if len(grid.axes) == 1 else self._correct()

    @property
    def main(self) -> list[Effect]:
        """The effects of single axes."""
        return [each for each in self.effects if each.kind == "effect"]

    def _add_stratum(self, members: np.ndarray, pairs: list[tuple[int, int]]) -> None:
        grid = self.grid
        settings = grid.cells.groups.settings(members[0])
        within, levels = {name: settings[name] for name in grid.within}, grid.levels[members]
        present = [np.unique(own[own >= 0]).tolist() for own in levels.T]
        small = [a for a, own in enumerate(present) if len(own) <= MOST_VALUES or grid.details]
        found = effects.shares(levels[:, small], grid.scores.values[members], bool(pairs))
        shares = {frozenset(small[i] for i in term): share for term, share in found.items()}
        self.seed_shares.append((within, shares.get(frozenset(), math.nan)))
        scores = grid.scores.values[members][grid.scores.present[members]]
        is_weighted = len(scores) and not (grid.runs.items or grid.runs.over_folds)
        spread = (is_weighted and scores.var()) or 1.0  # It puts all strata on one scale.

        def effect(kind: str, steps: dict[int, int], at: Sequence[tuple[int, int]] = ()) -> Effect:
            named = [
                (grid.axes[a], grid.values[a][v], grid.values[a][present[a][0]])
                for a, v in steps.items()
            ]
            made = Effect(kind, within, *zip(*named, strict=True))
            made.at = {grid.axes[axis]: grid.values[axis][level] for axis, level in at}
            made.at |= grid.details[steps[0]] if grid.details else {}
            made.share = shares.get(frozenset([*steps, *dict(at)]), math.nan)
            sides, ends = [], ([(a, v), (a, present[a][0])] for a, v in steps.items())
            for corner in itertools.product(*ends):
                inside = np.all([levels[:, a] == v for a, v in (*corner, *at)], axis=0)
                sides.append((members[inside], (-1) ** sum(steps[a] != v for a, v in corner)))
            self._estimate(made, sides, [*steps, *dict(at)])
            made.weight = max(made.weight / spread, _LEAST_WEIGHT)
            return made

        for axis in map(grid.axes.index, grid.tested_axes):
            self.effects += [effect("effect", {axis: level}) for level in present[axis][1:]]
        for a, b in pairs:
            simple = {
                (axis, level): [effect("flip", {axis: level}, [(other, v)]) for v in present[other]]
                for axis, other in ((a, b), (b, a))
                for level in present[axis][1:]
            }
            largest = dict.fromkeys(simple, 0.0)
            for i, (place, j) in itertools.product(present[a][1:], enumerate(present[b][1:], 1)):
                if (crossed := effect("interaction", {a: i, b: j})).is_tested:
                    crossed.ends = simple[a, i][0].tested.diff, simple[a, i][place].tested.diff
                    largest |= {own: max(largest[own], crossed.weight) for own in ((a, i), (b, j))}
                self.effects += [crossed] if crossed.settings else []
            for own, each in simple.items():
                self._add_flip([one for one in each if one.is_tested], largest[own] or math.inf)

    def _estimate(
        self, effect: Effect, sides: list[tuple[np.ndarray, int]], own: list[int]
    ) -> None:
        """Match the sides, each some cells and a sign, on the other axes that apply to them all."""
        grid, cells = self.grid, self.grid.cells
        if not all(len(side) for side, _ in sides):
            return
        members = np.concatenate([side for side, _ in sides])
        side_of = np.repeat(np.arange(len(sides)), [len(side) for side, _ in sides])
        applies: Any = np.all([(grid.levels[side] >= 0).any(axis=0) for side, _ in sides], axis=0)
        applies[own] = False
        settings = np.unique(grid.levels[members] * applies, axis=0, return_inverse=True)[1].ravel()

        def count(weights: np.ndarray) -> np.ndarray:
            table = np.zeros((settings.max() + 1, len(sides)))
            np.add.at(table, (settings, side_of), weights)
            return table

        sizes, lost = count(cells.n[members] > 0), count(cells.lost[members]) > 0
        matched = count(np.ones(len(members))).all(axis=1)
        effect.possible = len(sizes)
        usable = np.asarray(sizes.all(axis=1) & ~lost.any(axis=1))[settings]
        usable &= cells.n[members] > 0
        if not usable.any():
            otherwise = None if matched.any() else _NO_MATCH
            effect.objection = _ALL_LOST if lost[matched].any() else otherwise
            return
        members, side_of, settings = members[usable], side_of[usable], settings[usable]
        weights = np.array([sign for _, sign in sides])[side_of] / sizes[settings, side_of]
        contrast = effects.Contrast(grid.scores.present, members, weights, settings)
        effect.n, effect.settings = contrast.n, contrast.settings
        effect.objection = self._audit(members, settings)
        effect.tested = grid.scores.test(contrast, self.level)
        if not (grid.runs.items or grid.runs.over_folds):  # Their tests are not of seeds alone.
            effect.weight = contrast.weight(contrast.estimate(grid.scores.values))
        frailty = lost[matched, 0].mean() - lost[matched, -1].mean()
        is_flattered = frailty * effect.tested.diff * grid.runs.sign(grid.metric) >= 0
        if len(sides) == 2 and abs(frailty) > _MOST_LOST and is_flattered:
            effect.objection = effect.objection or _FLATTERED
        if effect.objection:
            effect.tested = Tested(effect.tested.diff)

    def _audit(self, members: np.ndarray, settings: np.ndarray) -> Objection | None:
        cells, runs = self.grid.cells, self.grid.runs
        if self._checks_code or runs.items or runs.stopped:
            order = np.argsort(settings, kind="stable")
            blocks = np.split(members[order], np.flatnonzero(np.diff(settings[order])) + 1)
            pairs = [pair for block in blocks for pair in itertools.combinations(block.tolist(), 2)]
            if found := next(filter(None, audit.of_origins(cells.groups, pairs)), None):
                return found
        is_one = cells.constant[members].all() and not (runs.items or runs.over_folds)
        return SAME_EVERY_SEED if is_one else None

    def _add_flip(self, simple: list[Effect], interaction_weight: float) -> None:
        """Test whether an effect has opposite signs at two values of another axis."""
        if len(simple) > 1:
            diffs, p = np.transpose([(each.tested.diff, each.tested.p) for each in simple])
            evidence = np.sign(diffs) * (2 - p)
            ends = [simple[i] for i in sorted({evidence.argmin(), evidence.argmax()})]
            weight = min(interaction_weight, *(each.weight for each in ends))
            self._flips.append(_Test(effects.flip_p(diffs, p), weight, ends))

    def _correct(self) -> str:
        """Apply Holm's correction to the whole family, and return the test's name."""
        tests = [_Test(e.tested.p, e.weight, [e]) for e in self.effects if e.is_tested]
        tests += self._flips
        p, weights = np.reshape([test[:2] for test in tests], (-1, 2)).T
        for test, p_holm in zip(tests, fixed.holm(p, weights).tolist(), strict=True):
            for each in test.rows:
                each.p_holm, each.shown = p_holm, p_holm < 1 - self.level
        self.effects += [each for test in self._flips for each in test.rows if each.shown]
        self.caption += audit.reasons([each.objection for each in self.main])
        runs, rows = self.grid.runs, pd.DataFrame([each.tested for each in self.main])
        self.caption += audit.item_remarks(runs, self.grid.metric, rows)
        name = "Nadeau and Bengio's corrected t-test" if runs.over_folds else "t-test over seeds"
        name += f"{' and items' if runs.items else ''} at {percent(1 - self.level)}"
        holm = "Holm's" if runs.items or runs.over_folds else "Holm's weighted"
        return f"{name}, with {holm} correction for {plural(len(tests), 'test')}"

    def _as_compare_does(self, test: str) -> str:
        """With one axis there is nothing to average over, so take the tests of `compare`."""
        grid = self.grid
        firsts = first_rows(grid.strata)
        pairs = [(g, int(firsts[s])) for g, s in enumerate(grid.strata) if g not in firsts]
        family = judge(grid.cells, pairs, test, self.level)
        rows = family.rows.reindex(columns=[*Tested._fields, "n", "p_holm", "verdict"])
        objections = audit.audit(grid.cells, pairs, test)
        results = zip(rows.to_dict("records"), outcomes(family.rows, self.level)[1], strict=True)
        for each, (row, shown), objection in zip(self.effects, results, objections, strict=True):
            each.tested, each.n = Tested(*(row[name] for name in Tested._fields)), row["n"]
            each.p_holm, each.shown, each.objection = row["p_holm"], bool(shown), objection
            each.verdict = row["verdict"] if isinstance(row["verdict"], str) else None
            each.settings = each.possible = 1
        self.caption += family.caption
        return family.name
