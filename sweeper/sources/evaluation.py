"""The finished runs whose final metrics are to be computed again."""

from collections.abc import Collection, Mapping

from pydantic import ValidationError

from analysis.record import RunRecord, Sweep, stages
from sweeper.planning.plan import Plan
from sweeper.runs import Parent, Run
from sweeper.sources.base import RunSource
from trainables.declaration import Declaration


def run_of(record: RunRecord, declaration: Declaration, stage_of: Mapping[str, str]) -> Run:
    """Return the run that a record is of, given the stage of each run that has one."""
    try:  # The trainable may have gained parameters since.
        params = declaration.resolve(record.params) | record.params
    except ValidationError:
        params = record.params
    parents = (Parent(stages.stage_of(p, stage_of), p, v) for p, v in record.parents.items())
    run = Run(record.run_id, record.trainable, params, record.seed, record.phase)
    run = run._replace(short=record.status == "pruned")  # No other pruned run has kept a model.
    return run._replace(stage=stage_of.get(record.run_id, ""), parents=tuple(parents))


def stages_of(plan: Plan, folder: Sweep) -> dict[str, str]:
    """Return the stage of each run whose stage the plan has."""
    known = plan.described()
    return {i: name for i, name in stages.read(folder).items() if name in known} if known else {}


class EvaluationSource(RunSource):
    """Asks for what the folder's open evaluation has yet to do, if it has one."""

    def __init__(self, plan: Plan, folder: Sweep) -> None:
        self._plan, self._folder = plan, folder

    def start(self, finished: Collection[str]) -> list[Run]:
        runs, stage_of = [], stages_of(self._plan, self._folder)
        for run_id, finished_at in self._folder.ledger().evaluating.items():
            found = self._folder.read_run(run_id)
            if found and (declaration := self._plan.declarations.get(found.trainable)):
                if self._plan.spec.is_staged and run_id not in stage_of:
                    continue
                is_due = found.provenance.get("finished_at") == finished_at
                run = run_of(found, declaration, stage_of)
                runs.append(run._replace(replaces=finished_at, evaluation=True) if is_due else run)
        return runs
