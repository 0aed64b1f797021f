"""A stage's search, for one configuration of its parents."""

from collections.abc import Collection
from dataclasses import dataclass, fields

from analysis.record import Sweep
from analysis.record.stages import STAGE
from search_spaces import Configuration
from sweeper.planning.families import NO_PARENTS, Family
from sweeper.planning.plan import Plan
from sweeper.planning.staged_plan import StagedPlan
from sweeper.runs import Run
from sweeper.sources.search.source import SearchSource


class StageSearch(SearchSource):
    """A candidate meets the next parent with each further seed. A winner is confirmed on all."""

    def __init__(self, whole: StagedPlan, folder: Sweep, stage: str, family: Family) -> None:
        plan, self._stage, self._lines = whole.stages[stage], stage, family.lines
        own = {field.name: getattr(plan, field.name) for field in fields(Plan)}
        gathered = "".join(p.reference for p in self._lines[0].parents[1:] if not self._lines[1:])
        suffix = family.key + gathered
        own["configurations"] = [c._replace(key=c.key + suffix) for c in plan.configurations]
        super().__init__(_Confirming(**own, whole=whole, stage=stage, family=family), folder)
        references = (parent.reference for line in self._lines for parent in line.parents)
        self.parents = {reference for reference in references if "/" not in reference}
        for cell in self._cells:
            cell.log.inherited = {STAGE: stage} | whole.axes_of(family)
            levels = family.varying[:1]
            cell.log.parent_seeds = [line.seeds[n] for line in self._lines for n in levels]

    @property
    def tried(self) -> int:
        """How many runs it has tried so far."""
        return sum(len(cell.log.runs) for cell in self._cells)

    @property
    def to_try(self) -> int:
        """The most runs that are to come, apart from those that confirm a winner."""
        confirming = len(self._plan.spec.first_seeds)
        return sum(max(0, cell.log.to_come - confirming) for cell in self._cells)

    def start(self, finished: Collection[str]) -> list[Run]:
        return list(map(self._placed, super().start(finished)))

    def propose(self, count: int) -> list[Run]:
        return list(map(self._placed, super().propose(count)))

    def _placed(self, run: Run) -> Run:
        if run.stage:  # A run on a fresh seed has its parents already.
            return run
        seeds = self._plan.spec.seeds
        line = self._lines[(seeds.index(run.seed) if run.seed in seeds else 0) % len(self._lines)]
        return run._replace(stage=self._stage, parents=line.parents)


@dataclass(kw_only=True)
class _Confirming(Plan):
    whole: StagedPlan
    stage: str
    family: Family = NO_PARENTS

    def confirming(self, config: Configuration, seed: int) -> list[Run]:
        return [self.whole.run_of(self.stage, config, seed, line) for line in self.family.lines]
