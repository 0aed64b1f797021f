"""`decide` over stages. A seed's score is the mean of all the runs that descend from that seed.

`DecideSource` is shown one run for each configuration and seed, which goes by its first run's id.
"""

import math
from collections.abc import Collection
from dataclasses import dataclass, field, fields, replace
from typing import Any

from analysis.record import RunRecord, Sweep
from analysis.record.decision_log import DecisionLog, mean_score, score_of
from search_spaces import Configuration
from sweeper.planning.plan import Plan
from sweeper.planning.staged_plan import StagedPlan
from sweeper.runs import Run
from sweeper.sources.base import RunSource
from sweeper.sources.decide import DecideSource


class NestedDecide(RunSource):
    """Gives the runs of each seed that is asked for, with all their ancestors, known or not."""

    def __init__(self, whole: StagedPlan, folder: Sweep) -> None:
        plan, self._finished = _Seeds.of(whole), set[str]()
        self._plan, self._inner = plan, DecideSource(plan, _Means(folder, plan), None)

    def start(self, finished: Collection[str]) -> list[Run]:
        self._finished = set(finished)
        return self._runs(self._inner.start(_Whole(self._plan.members, self._finished)))

    @property
    def to_come(self) -> int:
        return self.may_add

    @property
    def may_add(self) -> int:
        return math.ceil(self._inner.may_add * self._plan.runs_per_score)

    def forecast(self) -> dict[str, Any]:
        found = self._inner.forecast()
        counts = {name: v for name, v in found["forecast"].items() if "runs" in name}
        scaled = {name: round(v * self._plan.runs_per_score) for name, v in counts.items()}
        return {"may_add": self.may_add, "forecast": found["forecast"] | scaled}

    def propose(self, count: int) -> list[Run]:
        asked = self._inner.propose(math.ceil(count / self._plan.runs_per_score))
        for seed in asked:  # Its runs may have been made before it was asked for.
            self._tell(seed.run_id)
        return self._runs(asked)

    def on_finished(self, run_id: str) -> None:
        self._finished.add(run_id)
        if first := self._plan.first_of.get(run_id):
            self._tell(first)

    def save(self) -> dict[str, str]:
        return self._inner.save()

    def _tell(self, first: str) -> None:
        if self._finished.issuperset(self._plan.members[first]):
            self._inner.on_finished(first)

    def _runs(self, seeds: list[Run]) -> list[Run]:
        found: dict[str, Run] = {}

        def add(run_id: str) -> None:
            if run_id not in found and (run := self._plan.runs.get(run_id)):
                for parent in run.parents:
                    add(parent.reference)
                found[run_id] = run

        for seed in seeds:
            for run_id in self._plan.members[seed.run_id]:
                add(run_id)
        return list(found.values())


@dataclass(kw_only=True)
class _Seeds(Plan):
    """The plan of the question: a configuration for each family, on the seeds that n counts."""

    whole: StagedPlan
    runs_per_score: float = 1.0
    runs: dict[str, Run] = field(default_factory=dict)
    members: dict[str, list[str]] = field(default_factory=dict)
    first_of: dict[str, str] = field(default_factory=dict)
    _firsts: dict[int, dict[str, str]] = field(default_factory=dict)  # By seed, then by key.

    @classmethod
    def of(cls, whole: StagedPlan) -> "_Seeds":
        stage, seeds = whole.stages[whole.decided], whole.stages[whole.levels[0]].spec.seeds
        own = {each.name: getattr(stage, each.name) for each in fields(Plan)}
        spec = stage.spec.model_copy(update={"seeds": seeds, "decide": whole.spec.decide})
        own |= {"spec": spec, "question": whole.question}
        plan = cls(**own, whole=whole)
        firsts = plan._grown(seeds[0])
        runs = (plan.runs[first] for first in firsts.values())
        plan.configurations = [
            Configuration(run.trainable, run.params, key)
            for key, run in zip(firsts, runs, strict=True)
        ]
        plan.runs_per_score = len(plan.runs) / len(firsts)
        return plan

    def run_id(self, config: Configuration, seed: int) -> str:
        return self._grown(seed)[config.key]

    def _grown(self, seed: int) -> dict[str, str]:
        if seed not in self._firsts:
            whole, name = self.whole, self.whole.decided
            seeds = {level: [seed] for level in whole.levels}
            tree = whole.grow(seeds=seeds, only={name, *whole.ancestors(name)})
            self.runs |= {run.run_id: run for own in tree.runs.values() for run in own}
            firsts = self._firsts[seed] = {}
            for family in tree.families[name]:
                ids = [line.ids[name] for line in family.lines]
                firsts[family.key], self.members[ids[0]] = ids[0], ids
                self.first_of |= dict.fromkeys(ids, ids[0])
        return self._firsts[seed]


class _Whole(set[str]):
    """Holds the first id of each seed whose runs have all finished, also of seeds added later."""

    def __init__(self, members: dict[str, list[str]], finished: set[str]) -> None:
        self._members, self._finished = members, finished

    def __contains__(self, first: object) -> bool:
        return self._finished.issuperset(self._members.get(str(first), [str(first)]))


class _Means(Sweep):
    """The folder, in which a seed's first run reads as the mean of all its runs."""

    def __init__(self, folder: Sweep, plan: _Seeds) -> None:
        super().__init__(folder.location, plan.whole.scores)
        self._plan = plan

    def read_run(self, run_id: str, root: str = "") -> RunRecord | None:
        assert self._plan.spec.decide
        ids, metric = self._plan.members[run_id], self._plan.spec.decide.metric
        if len(runs := list(self.read_runs(dict.fromkeys(ids, root)))) < len(ids):
            return None
        score = mean_score(
            [score_of(r.status, r.cause, r.metrics.get(metric), r.lost) for r in runs]
        )
        if not isinstance(score, str):
            return replace(runs[0], status="completed", metrics={metric: score}, lost=False)
        if score == "missing":
            return runs[0]
        return replace(runs[0], status="failed", metrics={}, lost=False)

    def write_decision(self, log: DecisionLog) -> None:
        log.members = {first: ids for first, ids in self._plan.members.items() if ids[1:]}
        super().write_decision(log)
