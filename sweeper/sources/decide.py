"""The source of runs for `decide`: further seeds, for the comparisons that are still open."""

import hashlib
import itertools
import math
from collections import Counter
from collections.abc import Collection
from typing import TYPE_CHECKING, Any

from analysis.decisions import rule_of
from analysis.record import Sweep, decision_log
from analysis.record.decision_log import DecisionLog
from analysis.stats import looks
from analysis.stats.forecast import forecast
from analysis.stats.sequential import Outcome, Score
from search_spaces import Configuration
from search_spaces.identity import canonical
from sweeper.planning.plan import Plan
from sweeper.runs import Run
from sweeper.sources.base import RunSource
from sweeper_common.errors import suggestion

if TYPE_CHECKING:
    from sweeper.sources.search.source import SearchSource

_RUNS_WITHOUT_METRIC = 3  # If so many of a trainable's runs lack it and none has it, it is a typo.


class DecideSource(RunSource):
    """Compares the grid's configurations, or the winners of `search` as they are found.

    Each configuration takes its seeds in one fixed order, so what it has asked for is a count.
    """

    def __init__(self, plan: Plan, folder: Sweep, search: "SearchSource | None") -> None:
        self._plan, self._folder, self._search = plan, folder, search
        self._configs: dict[int, Configuration] = {}
        self._config_of: dict[str, int] = {}
        self._found: dict[str, Score] = {}
        self._redone: set[str] = set()  # Dropped or retried runs of a question that was over.
        self._reporting: set[str] = set()  # The trainables that have given the metric.
        self._lacking: Counter[str] = Counter()  # Each one's completed runs without it.
        self._names: list[str] = []  # The metrics that such a run gave instead.

    def start(self, finished: Collection[str]) -> list[Run]:
        searching = self._search.start(finished) if self._search else []
        earlier = self._folder.read_decision()
        log = self._log = _log_for(self._plan, earlier, finished)
        self._rule = rule_of(log)
        self._most = max(self._rule.allowed[-1].seeds, log.start)
        self._needed: dict[int, int] = {}  # The seeds of each open configuration's furthest look.
        self._scores: list[list[Score]] = [[] for _ in log.keys]
        self._outcomes = [self._rule.apply(pairs, self._scores) for pairs in log.contests]
        self._checked = [0] * len(log.contests)  # Each one's `_seeds_past_verdicts` at that time.
        self._take_configurations()
        known = [each for each in self._config_of if each in finished]
        if earlier and log.looks is earlier.looks:
            if not earlier.may_add:
                self._redone = set(earlier.asked_ids()).difference(known)
        else:
            before = earlier.asked_ids() if earlier and self._search else []
            log.seen = sum(each in finished for each in {*known, *before})
        set_aside = self._folder.dropped_runs(self._config_of.__contains__)
        log.reused = len({run.run_id for _, run in set_aside if not run.lost})
        # Failed runs that are to be retried count as asked for, though they are not `finished`.
        stored = {*known, *self._folder.run_ids()}
        for index in self._configs:
            places = (n for n, each in enumerate(log.run_ids[index] or (), 1) if each in stored)
            log.asked[index] = max([log.asked[index], *places])
        for each in known:
            self._read(each)
        self._refuse_unreported()
        self._update(range(len(log.keys)))
        for index in self._configs:
            log.asked[index] = max(log.asked[index], self._needed.get(index, 0))
        self._redone.intersection_update(log.asked_ids())
        runs = [self._run(i, n) for i in sorted(self._configs) for n in range(log.asked[i])]
        # A run whose file is damaged has to be redone.
        unread = set(known).difference(self._found)
        runs = [run._replace(replaces="") if run.run_id in unread else run for run in runs]
        return [run for run in searching if run.phase == "search"] + runs

    @property
    def to_come(self) -> int:
        return self.may_add + (self._search.to_come if self._search else 0)

    @property
    def may_add(self) -> int:
        # A cell's search counts the first seeds among its own runs to come.
        return sum(self._most - max(self._log.asked[i], self._log.start) for i in self._needed)

    def forecast(self) -> dict[str, Any]:
        """Return the runs that the question is likely to take, and the gap that it would find."""
        found = forecast(self._rule, self._log.contests)
        gap = float(f"{found.gap:.2g}") if found.gap < math.inf else None
        return {"may_add": self.may_add, "forecast": found._asdict() | {"gap": gap}}

    def propose(self, count: int) -> list[Run]:
        """Give what the next looks need, or else the seeds after those, so that no worker idles."""
        runs = []
        if self._search and self._search.to_come:
            runs = self._search.propose(count)
            if self._take_configurations():
                self._update(range(len(self._log.keys)))
                self._write()
            if runs:
                return runs
        asked, limits = self._log.asked, dict.fromkeys(self._needed, self._most)
        # A search's runs must not wait behind a guess, and redone runs are likely to end it again.
        if self._redone or (self._search and self._search.to_come):
            limits = {i: seeds for i, seeds in self._needed.items() if i in self._configs}
        while len(runs) < count and (ready := [i for i in limits if asked[i] < limits[i]]):
            index = min(ready, key=lambda i: (asked[i] >= self._needed[i], asked[i]))
            runs.append(self._run(index, asked[index]))
            asked[index] += 1
        if runs:
            self._write()
        return runs

    def on_finished(self, run_id: str) -> None:
        if self._search:
            self._search.on_finished(run_id)
        if run_id in self._config_of:
            self._redone.discard(run_id)
            self._read(run_id)
            self._refuse_unreported()
            if self._update([self._config_of[run_id]]):
                self._write()

    def save(self) -> dict[str, str]:
        self._write()
        return self._search.save() if self._search else {}

    def remarks(self) -> list[str]:
        return self._search.remarks() if self._search else []

    def _take_configurations(self) -> bool:
        """Number the runs of each configuration that is now known, and tell if there was one."""
        log = self._log
        known = self._search.winners() if self._search else enumerate(self._plan.configurations)
        new = [(index, config) for index, config in known if log.run_ids[index] is None]
        for index, config in new:
            log.run_ids[index] = []
            if config:
                ids = log.run_ids[index] = [self._plan.run_id(config, seed) for seed in log.seeds]
                self._configs[index], log.asked[index] = config, log.start
                self._config_of |= dict.fromkeys(ids, index)
        return bool(new)

    def _run(self, index: int, place: int) -> Run:
        config, ids = self._configs[index], self._log.run_ids[index]
        assert ids
        phase = "confirm" if self._search else "grid"
        return Run(ids[place], config.trainable, config.params, self._log.seeds[place], phase)

    def _read(self, run_id: str) -> None:
        if run := self._folder.read_run(run_id):
            value = run.metrics.get(self._log.metric)
            self._found[run_id] = decision_log.score_of(run.status, run.cause, value, run.lost)
            if isinstance(value, int | float):
                self._reporting.add(run.trainable)
            elif run.status == "completed":
                self._lacking[run.trainable] += 1
                self._names = list(run.metrics)

    def _refuse_unreported(self) -> None:
        for trainable, count in self._lacking.items():
            if count >= _RUNS_WITHOUT_METRIC and trainable not in self._reporting:
                metric = self._log.metric
                problem = f"{trainable} gave no number called {metric}"
                problem += suggestion(metric, self._names)
                raise self._plan.spec.origin.error(("decide", "metric"), problem)

    def _update(self, changed: Collection[int]) -> bool:
        """Take the looks that these configurations' new scores complete, and tell if any did."""
        for index in changed:
            self._scores[index] = self._log.scores_in(self._found, index)
        looked, self._needed = False, {}
        for place, outcome in enumerate(self._outcomes):
            lacking = [len(self._scores[i]) < seeds for i, seeds in outcome.awaited.items()]
            is_due = bool(lacking) and not any(lacking)
            if is_due or self._seeds_past_verdicts(outcome) != self._checked[place]:
                outcome = self._rule.apply(self._log.contests[place], self._scores)
                self._outcomes[place], looked = outcome, True
                self._checked[place] = self._seeds_past_verdicts(outcome)
            for index, seeds in outcome.awaited.items():
                if self._log.run_ids[index] != []:
                    self._needed[index] = max(self._needed.get(index, 0), seeds)
        return looked

    def _seeds_past_verdicts(self, outcome: Outcome) -> int:
        """Count the seeds that both sides have beyond their verdict. Each may withdraw it."""
        decided = [c for c in outcome.comparisons if c.state == "decided"]
        return sum(min(len(self._scores[c.a]), len(self._scores[c.b])) - c.seeds for c in decided)

    def _write(self) -> None:
        self._log.may_add = self.may_add
        self._plan.save_variants(self._folder)
        self._folder.write_decision(self._log)


def _log_for(plan: Plan, earlier: DecisionLog | None, finished: Collection[str]) -> DecisionLog:
    """Return the log of the plan's question, with no runs in it yet.

    Once results exist, the tests and looks of the same question stay, whatever `max_seeds` and
    `margin` are now. Its intervals then hold as before. Raises `SpecError` if `max_seeds` is too
    small for any verdict.
    """
    decide, question, first = plan.spec.decide, plan.question, plan.spec.first_seeds
    assert decide and question
    seeds, contests = _seeds(plan, decide.max_seeds), len(question.contests)
    log = DecisionLog(
        metric=decide.metric,
        direction=question.direction,
        margin=decide.margin,
        max_seeds=decide.max_seeds,
        by=question.by,
        within=decide.within,
        has_baseline=decide.baseline is not None,
        keys=question.keys,
        contests=question.contests,
        looks=[],
        planned=decide.max_seeds,
        assume=decide.assume or "nothing",
        give_up=decide.give_up is not False,
        question_id=_question_id(plan),
        seeds=seeds,
        start=len(first),
        run_ids=[None] * len(question.keys),
        asked=[0] * len(question.keys),
    )
    if earlier and earlier.question_id != log.question_id:
        earlier = None
    if earlier:
        log.assume = decide.assume or earlier.assume
        log.give_up = earlier.give_up if decide.give_up is None else decide.give_up
    if (
        earlier
        and log.assume == earlier.assume
        and all(was == now for was, now in zip(earlier.seeds, seeds, strict=False))
        and any(run_id in finished for run_id in earlier.asked_ids())
    ):
        log.looks, log.planned, log.seen = earlier.looks, earlier.planned, earlier.seen
        if log.max_seeds < (fewest := next(int(n) for n, *levels in log.looks if any(levels))):
            problem = f"the first look in this folder is at {fewest} seeds: allow that many"
            raise plan.spec.origin.error(("decide", "max_seeds"), problem)
        return log
    if log.max_seeds < (fewest := looks.fewest_seeds(log.assume, contests)):
        problem = (
            f"no verdict is possible with {log.max_seeds} seeds: allow {fewest} or more, or say "
            "`assume: normal` for t-tests, which hold only for normal scores"
        )
        raise plan.spec.origin.error(("decide", "max_seeds"), problem)
    sizes = looks.schedule(log.assume, len(first), log.max_seeds, contests)
    log.looks = list(looks.design(log.assume, sizes, sum(map(len, log.contests)), contests))
    return log


def _seeds(plan: Plan, count: int) -> list[int]:
    """Return the first seeds and those after the largest, but none that a search races on."""
    first, taken = plan.spec.first_seeds, {*plan.spec.first_seeds, *plan.spec.seeds}
    following = (seed % 2**32 for seed in itertools.count(max(first) + 1))
    fresh = (seed for seed in following if seed not in taken)
    return list(itertools.islice(itertools.chain(first, fresh), count))


def _question_id(plan: Plan) -> str:
    """Digest what is compared. The order of the configurations is no part of that."""
    decide, question, search = plan.spec.decide, plan.question, plan.spec.search
    assert decide and question
    keys = [config.key for config in plan.configurations]
    contests = sorted(
        sorted(sorted([keys[a], keys[b]]) for a, b in contest) for contest in question.contests
    )
    tuning: object = search and [search.definition(search.space), search.budget, plan.spec.seeds]
    if search and (plan.spec.variants or plan.spec.derived):
        parts = [(part.search, part.derived) for part in plan.parts.values() if part.search]
        tuning = [tuning, sorted(own.definition(own.space) + canonical(d) for own, d in parts)]
    text = canonical([decide.metric, question.direction, contests, tuning])
    text += plan.definition_of(decide.metric)
    return hashlib.sha256(text.encode()).hexdigest()[:16]
