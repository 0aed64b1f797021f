"""Verdicts in words."""

import math
from collections import Counter
from collections.abc import Sequence

import numpy as np

from analysis.decisions import Decision
from analysis.labels import Labels
from analysis.stats.audit import Objection, Side, objection
from analysis.stats.intervals import seeds_to_decide
from analysis.stats.sequential import LEAST_CHANCE, Comparison, seeds_used
from analysis.text import (
    absence_note,
    decimals_for,
    extent,
    first_few,
    is_null,
    number,
    percent,
    plural,
)

_MOST_SENTENCES = 8
_CLAIMS = {"better": "is better than", "worse": "is worse than", "equivalent": "is equivalent to"}


def seeds_in_all(decision: Decision, comparison: Comparison) -> float:
    """Return an estimate of the seeds that would decide a comparison, or NaN if none is due."""
    if decision.tested or comparison.state not in ("waiting", "out_of_seeds", "given_up"):
        return math.nan
    later = [look for look in decision.rule.looks if look.seeds > comparison.seeds]
    return seeds_to_decide(comparison.found, later, decision.log.margin)


def absent_counts(decision: Decision, config: int, seeds: int) -> Counter[str]:
    """Count a configuration's first `seeds` runs that have no value, by why."""
    return Counter(s for s in decision.log.scores[config][:seeds] if isinstance(s, str))


class Wording:
    """Sentences on a decision. `labels` has the text to show for a metric or a value."""

    def __init__(self, decision: Decision, labels: Labels) -> None:
        self._decision, self._log, self._labels = decision, decision.log, labels
        self._metric = labels.name(self._log.metric)
        self._typical = " in a typical run" if self._log.assume == "nothing" else ""

    def conclusion(self, contests: Sequence[Sequence[Comparison]]) -> list[str]:
        """Return what a reader should take from the rows that are shown of each contest."""
        rows = [row for contest in contests for row in contest]
        if self._log.has_baseline or all(len(contest) == 1 for contest in contests):
            sentences = self._side_by_side(rows)
        else:
            sentences = [sentence for contest in contests for sentence in self._race(contest)]
        if len(sentences) > _MOST_SENTENCES:
            counts = Counter(row.verdict for row in rows)
            tally = ", ".join(f"{count:,} {verdict}" for verdict, count in counts.items())
            sentences = [f"Of {plural(len(rows), 'comparison')}: {tally}."]
        remarks = [*self._absences(rows), *self._limits(rows), *self._advice(rows)]
        return [*sentences, *remarks, *self._decision.caveats]

    def objection(self, row: Comparison) -> Objection | None:
        """Return the audit's reason for allowing no test of this row, if it has one."""
        if not row.objected:
            return None
        decision, pair = self._decision, (row.a, row.b)
        found = decision.objections.get(pair) or decision.objections.get(pair[::-1])
        for seeds in ([row.seeds] * 2, [decision.used[i] for i in pair]):
            scores = (self._log.scores[i][:count] for i, count in zip(pair, seeds, strict=True))
            a, b = map(Side.of, map(self.name, pair), scores)
            found = found or objection(a, b, 0)
        return found

    def name(self, config: int) -> str:
        """Return a configuration's name among those that it is compared with."""
        values = {name: self._log.keys[config][name] for name in self._log.by}
        (name, value), *others = values.items()
        if not others and (isinstance(value, str) or self._labels.own(name, value)):
            return self._labels.column(name, [value])[0]
        return self._labels.describe(values) or f"the one without {self._labels.names(values)}"

    def _place(self, config: int) -> str:
        return self._labels.describe({n: self._log.keys[config][n] for n in self._log.within})

    def _at(self, config: int, sentence: str) -> str:
        return f"With {place}, {sentence}" if (place := self._place(config)) else sentence

    def _side_by_side(self, rows: Sequence[Comparison]) -> list[str]:
        """One sentence does for a verdict that is the same in every `within` group."""
        alike: dict[tuple[str, str], list[Comparison]] = {}
        for row in rows:
            row = row.reversed() if row.verdict == "worse" and not self._log.has_baseline else row
            alike.setdefault((self.name(row.a), self.name(row.b)), []).append(row)
        everywhere = len({self._place(a) for pairs in self._log.contests for a, _ in pairs})
        sentences = []
        for (a, b), group in alike.items():
            verdicts = {row.verdict for row in group}
            is_uniform = verdicts in ({"better"}, {"worse"}) and len(group) >= max(everywhere, 2)
            if not is_uniform or any(math.isinf(row.found.diff) for row in group):
                sentences += [self._at(row.a, self._one(row)) for row in group]
                continue
            gaps, seeds = [abs(row.found.diff) for row in group], [row.found.n for row in group]
            places = _places(group[int(np.argmin(gaps))])
            by = " to ".join(dict.fromkeys(number(gap, places) for gap in (min(gaps), max(gaps))))
            sentences.append(
                f"{a} {_CLAIMS[group[0].verdict]} {b} with every "
                f"{self._labels.names(self._log.within)}: {self._change(group[0])} "
                f"by {by}{self._typical}, after {extent(seeds)} seeds."
            )
        return sentences

    def _race(self, rows: Sequence[Comparison]) -> list[str]:
        worse, size = [row for row in rows if row.verdict == "worse"], len(rows) + 1
        leaders = {row.b for row in rows} - {row.a for row in rows}
        if len(worse) == len(rows) and len(leaders) == 1:
            beaten = [row for row in rows if row.b in leaders]
            best = min(beaten, key=lambda row: abs(row.found.diff)).reversed()
            sentence = f"{self.name(best.a)} is the best of {size}. {self._one(best, 'It')}"
            return [self._at(best.a, sentence)]
        sentences = [self._one(row) for row in rows if row.verdict != "worse"]
        if worse:
            names = first_few([self.name(row.a) for row in worse], 3)
            sentences.append(f"{len(worse)} of {size} dropped out as worse than another: {names}.")
        return [self._at(rows[0].a, sentence) for sentence in sentences]

    def _one(self, row: Comparison, subject: str = "") -> str:
        a, b, found = subject or self.name(row.a), self.name(row.b), row.found
        if not row.seeds:
            return f"{a} against {b} awaits its first look."
        if row.state == "no_values":
            return f"{a} cannot be compared with {b}: no seed gave both a value."
        if found_against := self.objection(row):
            return f"{a} against {b} has no verdict. {found_against.reason} {found_against.remedy}"
        after, places = f"after {plural(found.n, 'seed')}", _places(row)
        diff, low, high, mean = (number(value, places) for value in found[1:5])
        if row.verdict in ("better", "worse"):
            claim = f"{a} {_CLAIMS[row.verdict]} {b}"
            if math.isinf(found.diff):
                return f"{claim}: the worse one loses too many seeds, {after}."
            low, high = (number(end, places) for end in sorted(map(abs, found[2:4])))
            size = f"{number(abs(found.diff), places)}{self._typical} (interval {low} to {high})"
            if self._typical and math.isfinite(found.mean):
                size += f" and by {number(abs(found.mean), places)} on average"
            return f"{claim}: {self._change(row)} by {size}, {after}."
        gap = f"{self._metric} differs by {diff}{self._typical}"
        if row.state == "given_up" and math.isfinite(found.ci_high - found.ci_low):
            ruled_out = f"gaps below {low} or above {high} are ruled out"
            return f"{a} against {b} is given up as undecided {after}: {gap}, and {ruled_out}."
        if not is_null(found.ci_low):
            gap += f" (interval {low} to {high})"
        if row.verdict == "equivalent":
            return f"{a} is equivalent to {b} within ±{self._log.margin:g}: {gap}, {after}."
        if row.state == "mean_disagrees":
            return (
                f"{a} against {b} is undecided, as ranks and mean disagree: {gap}, but by {mean} "
                f"on average, {after}. A few extreme runs pull the mean."
            )
        so_far = " so far" if row.state == "waiting" else ""
        sentence = f"{a} against {b} is undecided{so_far}: {gap}, {after}."
        if row.withdrawn:
            sentence += f" Later seeds contradict the verdict that the first {row.withdrawn} gave."
        return sentence

    def _change(self, row: Comparison) -> str:
        return f"{self._metric} is {'higher' if row.found.diff > 0 else 'lower'}"

    def _absences(self, rows: Sequence[Comparison]) -> list[str]:
        notes = [
            f"{', '.join(filter(None, [self._place(config), self.name(config)]))} ({note})"
            for config, count in sorted(seeds_used(rows).items())
            if (note := absence_note(absent_counts(self._decision, config, count)))
        ]
        return [f"Seeds without a value: {first_few(notes, 4)}."] if notes else []

    def _limits(self, rows: Sequence[Comparison]) -> list[str]:
        """Say what the verdicts assume, and what their seeds may have missed."""
        seeds = [row.found.n for row in rows if row.verdict != "undecided"]
        if not seeds or self._decision.tested:
            return []
        # A failure at this rate strikes none of the seeds in one sweep of twenty.
        one_in = math.ceil(1 / (1 - 0.05 ** (1 / min(seeds))))
        assumes = "" if self._typical else "assume normal scores, and "
        return [
            f"Verdicts {assumes}are about this test set. {plural(min(seeds), 'seed')} cannot "
            f"exclude a failure that strikes one run in {one_in}."
        ]

    def _advice(self, rows: Sequence[Comparison]) -> list[str]:
        advice, rule = [], self._decision.rule
        awaited = [seeds for o in self._decision.outcomes for seeds in o.awaited.values()]
        if awaited and any(row.state == "waiting" for row in rows):
            advice.append(f"The next look is at {min(awaited)} seeds.")
        first = next((look.seeds for look in rule.looks if look.alpha), 0)
        if self._typical and self._decision.afterwards and any(r.seeds < first for r in rows):
            advice.append(
                f"A verdict that assumes nothing takes {first} seeds here. Run more, or say "
                "--assume normal for t-tests, which hold only for normal scores."
            )
        if any(row.state == "given_up" and not row.objected for row in rows):
            advice.append(
                f"A verdict by {rule.allowed[-1].seeds} seeds had a chance below "
                f"{percent(LEAST_CHANCE)}. `give_up: false` goes on, and a margin can show "
                "equivalence."
            )
        if self._decision.afterwards:
            return advice
        spent = [row for row in rows if row.state == "out_of_seeds" and not row.objected]
        needs = [seeds_in_all(self._decision, row) for row in spent]
        if reachable := sorted(int(need) for need in needs if math.isfinite(need)):
            which = "it" if len(spent) == 1 else "the clearest of them"
            advice.append(f"If the gap is real, max_seeds of {reachable[0]} may decide {which}.")
        following = [look.seeds for look in rule.looks if look.seeds > self._log.max_seeds]
        if spent and self._log.max_seeds > spent[0].seeds and following:
            advice.append(
                f"The looks were fixed when max_seeds was {self._log.planned}: "
                f"the one after {spent[0].seeds} seeds is at {following[0]}."
            )
        if math.inf in needs and not reachable and not self._log.margin:
            advice.append("More seeds are unlikely to show a gap; a margin can show equivalence.")
        return advice


def _places(row: Comparison) -> int:
    half_width = (row.found.ci_high - row.found.ci_low) / 2
    return decimals_for(np.array([row.found.diff]), np.array([half_width]))[0]
