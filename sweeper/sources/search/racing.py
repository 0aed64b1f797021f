"""The rule for runs of one length: candidates race on the seeds, and a first seed may be pruned."""

import warnings
from collections import Counter
from collections.abc import Collection
from typing import Any

from analysis.record import RunRecord
from analysis.record.search_log import RunAssignment, SearchLog
from search_spaces import Configuration
from sweeper.planning.plan import Plan
from sweeper.runs import Cutoffs, Run
from sweeper.sources.search.cell import CellSearch
from sweeper.sources.search.halving import Halving
from sweeper.sources.search.proposals import Standing
from sweeper.sources.search.race import Candidate, Race
from sweeper_common.errors import suggestion


class RaceSearch(CellSearch):
    """Stored searches go on under this rule, so its decisions must not change."""

    def __init__(self, plan: Plan, cell: Configuration, log: SearchLog) -> None:
        super().__init__(plan, cell, log)
        self._halving = Halving(self._search.prune) if self._search.prune else None
        self._last_steps: dict[str, tuple[int, float]] = {}  # Where runs were pruned, and the loss.
        self._held_back: list[int] = []  # The places in the log of runs that need new cutoffs.

    def note_corrections(
        self, finished: Collection[str], recorded: Collection[str], set_aside: Counter[str]
    ) -> None:
        super().note_corrections(finished, recorded, set_aside)
        self._held_back = [
            place
            for place, run in enumerate(self.log.runs)
            if run.cutoffs and run.run_id in self._redoing
        ]

    def started(self) -> list[Run]:
        held_back = set(self._held_back)
        return [run for place, run in enumerate(super().started()) if place not in held_back]

    def on_result(self, record: RunRecord) -> None:
        super().on_result(record)
        prune, history = self._search.prune, record.history
        if self._halving and record.seed == self._spec.seeds[0]:
            self._halving.note(record.run_id, history, self._declaration.warm_up(record.params))
        if prune and record.status == "pruned":
            self._last_steps[record.run_id] = len(history), prune.sign * history[-1][prune.metric]

    def decide(self) -> list[Run]:
        if self._held_back:
            return [self._with_new_cutoffs(self._held_back.pop(0))]
        is_free = not self._settled and self._redoing <= self._results.keys()
        if is_free and (place := self._wrongly_pruned()) is not None:
            run = self._with_new_cutoffs(place)
            self._redoing.add(run.run_id)
            del self._last_steps[run.run_id]
            return [run._replace(replaces=self._results.pop(run.run_id).finished_at)]
        return super().decide()

    def _next_assignment(self) -> RunAssignment | None:
        spent, count, budget = len(self.log.runs), len(self._configs), round(self._budget)
        if spent >= self._limit:
            return None
        race = self._race()
        index = None if self._only_races else race.next_up(spent, budget)
        if index == count:
            self._propose(self._proposer.proposals(_standings(race), self.log.candidates))
        if self._only_races:
            index = race.next_up(budget, budget)
        if index is None or index == len(self._configs):
            return None
        seed = len(race.candidates[index].losses) if index < count else 0
        cutoffs = self._cutoffs(index) if index == count else []  # Those that race run in full.
        self.log.winner = race.incumbent
        return self._assignment(index, seed)._replace(cutoffs=cutoffs)

    def _is_over(self) -> bool:
        budget = round(self._budget)
        run_dry = self._only_races and self._race().next_up(budget, budget) == len(self._configs)
        return (run_dry or len(self.log.runs) >= self._limit) and self._wrongly_pruned() is None

    def _incumbent(self) -> int | None:
        return self._race().incumbent

    def _most_to_try(self) -> int:
        return max(0, self._limit - len(self.log.runs)) + len(self._held_back)

    @property
    def _limit(self) -> int:
        """The budget, and the seeds that it takes to race each corrected run to the end."""
        return round(self._budget) + self._corrections * (len(self._spec.seeds) - 1)

    @property
    def _only_races(self) -> bool:
        """Runs past the budget propose nothing, or one cell would get more tuning than another."""
        return self.log.exhausted or len(self.log.runs) >= round(self._budget)

    def _cutoffs(self, candidate: int) -> list[list[float]]:
        warm_up = self._declaration.warm_up(self._configs[candidate].params)
        return self._halving.cutoffs(warm_up) if self._halving else []

    def _with_new_cutoffs(self, place: int) -> Run:
        runs = self.log.runs
        runs[place] = runs[place]._replace(cutoffs=self._cutoffs(runs[place].candidate))
        self._count_what_is_to_come()
        return self._run_of(runs[place])

    def _wrongly_pruned(self) -> int | None:
        """Return the place of a run that fell to results which have since been corrected."""
        for place, run in enumerate(self.log.runs if self._corrections else ()):
            if run.run_id in self._last_steps and run.run_id not in self._redoing:
                step, loss = self._last_steps[run.run_id]
                if any(at == step and loss <= worst for at, worst in self._cutoffs(run.candidate)):
                    return place
        return None

    def _race(self) -> Race:
        ids = {(run.candidate, run.seed): run.run_id for run in self.log.runs}
        candidates = [Candidate() for _ in self._configs]
        for index, candidate in enumerate(candidates):
            for seed in self._spec.seeds:
                if (index, seed) not in ids:
                    break
                result = self._results.get(ids[index, seed])
                if result is None or result.loss is None or result.broken:
                    candidate.busy, candidate.out = result is None, result is not None
                    candidate.last_step = self._last_steps.get(ids[index, seed])
                    break
                candidate.losses.append(result.loss)
        return Race(candidates, len(self._spec.seeds))

    def _run_of(self, assignment: RunAssignment) -> Run:
        run, prune = super()._run_of(assignment), self._search.prune
        if not (prune and assignment.cutoffs):
            return run
        worst = {int(step): loss for step, loss in assignment.cutoffs}
        return run._replace(cutoffs=Cutoffs(prune.metric, prune.sign, worst))

    def _refuse_unreported(
        self, record: RunRecord, loss: float | None, values: dict[str, Any]
    ) -> None:
        super()._refuse_unreported(record, loss, values)
        if not (self._search.prune and self._halving):
            return
        name, history = self._search.prune.metric, record.history
        if name not in (stepwise := {key for step in history for key in step}):
            problem = f"{record.trainable} reports no {name} step by step, so nothing can be pruned"
            raise self._spec.origin.error(("search", "prune"), problem + suggestion(name, stepwise))
        rungs = self._halving.rungs(self._declaration.warm_up(record.params), len(history))
        if not any(name in history[rung - 1] for rung in rungs):
            message = f"a run of {len(history)} steps gave {name} at none of the pruning steps"
            warnings.warn(f"{message} (grace, grace × factor, …): none may be pruned", stacklevel=1)


def _standings(race: Race) -> list[Standing]:
    return [
        Standing(race.estimate(i) if c.losses and not c.out else None, c.out, c.last_step)
        for i, c in enumerate(race.candidates)
    ]
