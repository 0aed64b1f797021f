"""The stopping rule: from scores in the order of their seeds to verdicts, and the seeds to add.

A look uses the first so many seeds, and waits for all of them, so the order in which runs finish
does not matter. Seeds beyond a look can only withdraw its verdict.
"""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np

from analysis.stats import intervals
from analysis.stats.audit import LOSSES, Side, is_constant, objection
from analysis.stats.intervals import Interval
from analysis.stats.looks import Assume, Look

Score = float | str  # A run's value, or why it has none: one of `LOSSES`, or "missing".
Pair = tuple[int, int]
Scores = Sequence[Sequence[Score]]  # By configuration, and then by seed.
State = Literal[
    "waiting",
    "decided",
    "out_of_seeds",
    "given_up",  # A verdict by `max_seeds` has become unlikely.
    "eliminated",  # One side has left the contest.
    "no_values",  # One side has none.
    "objected",  # The audit bars the verdict that the test would give.
    "mean_disagrees",  # The ranks show something that the mean does not.
]
LEAST_CHANCE = 0.1
_SEEDS_TO_SEE_CONSTANT = 6  # Coarse scores often repeat in fewer.


class Comparison(NamedTuple):
    """Configuration `a` against `b`, as of the look at `seeds` seeds. `state` says why it ended."""

    a: int
    b: int
    seeds: int = 0
    found: Interval = Interval()
    verdict: str = "undecided"
    state: State = "waiting"
    objected: bool = False  # The audit allows no test of these seeds.
    withdrawn: int = 0  # The seeds of the first look whose verdict later seeds contradicted.

    @property
    def loser(self) -> int | None:
        """The configuration that is shown to be worse, if one is."""
        return {"worse": self.a, "better": self.b}.get(self.verdict)

    def reversed(self) -> "Comparison":
        """Return `b` against `a`."""
        verdict = {"better": "worse", "worse": "better"}.get(self.verdict, self.verdict)
        return self._replace(a=self.b, b=self.a, found=self.found.reversed(), verdict=verdict)

    def ended(self, state: State) -> "Comparison":
        """Return the comparison in this state, unless it has ended already."""
        return self._replace(state=state) if self.state == "waiting" else self


class Outcome(NamedTuple):
    """The comparisons of a contest, and the seeds that each configuration needs for them to go on.

    `awaited` is empty once the contest is over.
    """

    comparisons: list[Comparison]
    awaited: dict[int, int]


@dataclass(frozen=True)
class Rule:
    """`sign` is 1 if higher is better, and -1 if lower is. Looks past `max_seeds` are not taken."""

    assume: Assume
    looks: Sequence[Look]
    max_seeds: int
    sign: int = 1
    margin: float | None = None
    give_up: bool = False

    @cached_property
    def allowed(self) -> list[Look]:
        """The looks within `max_seeds`."""
        return [look for look in self.looks if look.seeds <= self.max_seeds]

    def apply(self, contest: Sequence[Pair], scores: Scores) -> Outcome:
        """Take every look at these pairs that each configuration's `scores` so far allow.

        A configuration that is shown to be worse than another leaves the contest. So a comparison
        with a baseline is a contest of its own, and a contest of all pairs finds the best.
        """
        comparisons = [Comparison(a, b) for a, b in contest]
        for look in self.allowed:
            waiting = _open_sides(comparisons)
            if not waiting or any(len(scores[side]) < look.seeds for side in waiting):
                return Outcome(comparisons, dict.fromkeys(waiting, look.seeds))
            comparisons = [
                self.test(c, scores, look) if c.state == "waiting" else c for c in comparisons
            ]
            comparisons = _without(comparisons, {c.loser for c in comparisons})
            comparisons = self._name_best(comparisons, scores)
            if self.give_up and look != self.allowed[-1]:
                comparisons = self._give_up(comparisons, scores, look)
        return Outcome([c.ended("out_of_seeds") for c in comparisons], {})

    def apply_once(self, contest: Sequence[Pair], scores: Scores) -> Outcome:
        """Take only the last look that each pair has reached, for runs that exist already."""
        comparisons = []
        for a, b in contest:
            shared = min(len(scores[a]), len(scores[b]))
            reached = [look for look in self.allowed if look.seeds <= shared]
            pair = Comparison(a, b)
            comparisons.append(self.test(pair, scores, reached[-1]) if reached else pair)
        comparisons = _without(comparisons, {c.loser for c in comparisons})
        last = self.allowed[-1].seeds
        return Outcome([c.ended("out_of_seeds") if c.seeds == last else c for c in comparisons], {})

    def test(self, pair: Comparison, scores: Scores, look: Look) -> Comparison:
        """Return the comparison as of this look."""
        own = [scores[side][: look.seeds] for side in (pair.a, pair.b)]
        a, b = (Side.of("", side) for side in own)
        values = self._values(own[0]), self._values(own[1])
        found = intervals.measure(self.assume, *values, look.alpha)
        pair = Comparison(pair.a, pair.b, look.seeds, found, withdrawn=pair.withdrawn)
        # A side that always crashes has a bug, but one that never reaches its target is worse.
        if any(not (len(side.values) or (side.unreached and found.n)) for side in (a, b)):
            return pair._replace(found=Interval()).ended("no_values")
        verdict, excess = self.verdict(found), a.failure_rate - b.failure_rate
        # The side that has lost more of its seeds can only be worse.
        flatters = {"better": excess > 0, "worse": excess < 0, "equivalent": excess != 0}
        if flatters.get(verdict) or objection(a, b, self.sign):
            bare = Interval(found.n, math.nan if excess else found.diff, z=found.z)
            pair = pair._replace(found=bare, objected=True)
            constant = is_constant(a.values) and is_constant(b.values)
            hopeless = constant and self.give_up and look.seeds >= _SEEDS_TO_SEE_CONSTANT
            return pair.ended("objected") if hopeless or verdict != "undecided" else pair
        if verdict == "undecided":
            return pair
        if not self._agrees(verdict, found.mean):
            return pair.ended("mean_disagrees")
        if self._is_contradicted(verdict, scores[pair.a], scores[pair.b], look.seeds):
            return pair._replace(withdrawn=pair.withdrawn or look.seeds)
        return pair._replace(verdict=verdict, state="decided")

    def leader(self, comparisons: Sequence[Comparison], scores: Scores) -> int:
        """Return the best so far of a contest's configurations that are not shown to be worse."""
        used, losers = seeds_used(comparisons), {c.loser for c in comparisons}
        left = [m for m in sorted(used) if m not in losers]
        return self._best_of(left or sorted(used), used, scores)

    def _best_of(self, members: list[int], used: dict[int, int], scores: Scores) -> int:
        """Rank by the share of lost seeds, and then by the mean over the seeds that all share."""
        values = {m: self._values(scores[m][: used[m]]) for m in members}
        if not (left := [m for m in members if np.isfinite(values[m]).any()]):
            return members[0]
        table = np.array([values[m][: min(used[m] for m in left)] for m in left])
        merit = self.sign * table[:, np.isfinite(table).all(axis=0)].sum(axis=1)
        return left[np.lexsort((-merit, np.isinf(table).sum(axis=1)))[0]]

    def _values(self, scores: Sequence[Score]) -> np.ndarray:
        """Return the scores as floats. A loss is infinitely bad, and a missing run is NaN."""
        words = dict.fromkeys(LOSSES, -self.sign * math.inf)
        values = [words.get(s, math.nan) if isinstance(s, str) else s for s in scores]
        return np.array(values, float)

    def verdict(self, found: Interval) -> str:
        """Return what a test shows by itself: "better", "worse", "equivalent" or "undecided"."""
        if self.margin and -self.margin < found.ci_low and found.ci_high < self.margin:
            return "equivalent"
        return {self.sign: "better", -self.sign: "worse", 0: "undecided"}[found.side]

    def _agrees(self, verdict: str, gap: float) -> bool:
        if verdict == "equivalent":
            return abs(gap) < (self.margin or 0)
        return gap * self.sign > 0 if verdict == "better" else gap * self.sign < 0

    def _is_contradicted(
        self, verdict: str, a: Sequence[Score], b: Sequence[Score], seeds: int
    ) -> bool:
        """Tell whether at any seed after the first `seeds`, those up to it go against a verdict.

        So a verdict that is withdrawn stays so, and only a later look can give another.
        """
        if (shared := min(len(a), len(b))) <= seeds:
            return False
        first, second = self._values(a[:shared]), self._values(b[:shared])
        both = np.isfinite(first) & np.isfinite(second)
        gaps = np.subtract(first, second, out=np.zeros(shared), where=both)
        means, wins = gaps.cumsum() / np.maximum(both.cumsum(), 1), np.sign(gaps).cumsum()
        excess = np.isinf(first).cumsum() - np.isinf(second).cumsum()
        means = np.where(excess, np.copysign(math.inf, -self.sign * excess), means)
        later = means[seeds:].tolist()
        if self.assume == "nothing" and verdict != "equivalent":
            later += wins[seeds:][(wins != 0)[seeds:] & (excess == 0)[seeds:]].tolist()
        return not all(self._agrees(verdict, gap) for gap in later)

    def _name_best(self, comparisons: list[Comparison], scores: Scores) -> list[Comparison]:
        """End the contest if its leader beats every remaining rival at `alpha_best`."""
        if not (self.looks[-1].alpha_best and _open_sides(comparisons)):
            return comparisons
        leader, wins = self.leader(comparisons, scores), {}
        looks = {look.seeds: Look(look.seeds, look.alpha_best) for look in self.allowed}
        for c in _rivalries(comparisons, leader):
            if c.state != "waiting":
                return comparisons
            wins[c.a, c.b] = won = self.test(c, scores, looks[c.seeds])
            if won.loser in (None, leader):
                return comparisons
        return [wins.get((c.a, c.b)) or c.ended("eliminated") for c in comparisons]

    def _give_up(
        self, comparisons: list[Comparison], scores: Scores, look: Look
    ) -> list[Comparison]:
        """Take out each rival whose comparison with the leader is unlikely to get a verdict."""
        if not (sides := _open_sides(comparisons)):
            return comparisons
        leader = self._best_of(sides, dict.fromkeys(sides, look.seeds), scores)
        later = [each for each in self.allowed if each.seeds > look.seeds]
        if later[-1].alpha_best and all(c.state != "given_up" for c in comparisons):
            later = [Look(each.seeds, each.alpha_best) for each in later]
        rivalries = (c for c in comparisons if c.state == "waiting" and leader in (c.a, c.b))
        ended = {(c.a, c.b): c.ended("given_up") for c in rivalries if self._is_hopeless(c, later)}
        rivals = {side for pair in ended for side in pair} - {leader}
        return _without([ended.get((c.a, c.b), c) for c in comparisons], rivals)

    def _is_hopeless(self, c: Comparison, later: Sequence[Look]) -> bool:
        if c.withdrawn or (math.isnan(c.found.ci_low) and not c.objected):
            return False
        chance = float(intervals.chance_of_difference(c.found.z, c.found.n, later))
        if self.margin and not c.objected:
            chance += intervals.chance_of_equivalence(c.found, later, self.margin)
        return chance < LEAST_CHANCE


def seeds_used(comparisons: Sequence[Comparison]) -> dict[int, int]:
    """Return how many of each configuration's seeds these comparisons have looked at."""
    used: dict[int, int] = {}
    for comparison in comparisons:
        for side in (comparison.a, comparison.b):
            used[side] = max(used.get(side, 0), comparison.seeds)
    return used


def _open_sides(comparisons: Sequence[Comparison]) -> list[int]:
    return sorted({side for c in comparisons if c.state == "waiting" for side in (c.a, c.b)})


def _rivalries(comparisons: Sequence[Comparison], leader: int) -> list[Comparison]:
    """Return the leader's comparisons with those that have values and are not shown to be worse."""
    losers = {c.loser for c in comparisons}
    own = [c for c in comparisons if leader in (c.a, c.b) and c.state != "no_values"]
    return [c for c in own if not losers & {c.a, c.b}]


def _without(comparisons: Sequence[Comparison], gone: Collection[int | None]) -> list[Comparison]:
    return [c.ended("eliminated") if c.a in gone or c.b in gone else c for c in comparisons]
