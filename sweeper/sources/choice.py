"""Which source a spec calls for."""

from analysis.record import Sweep
from sweeper.planning.plan import Plan
from sweeper.planning.run_ids import RunIds
from sweeper.planning.staged_plan import StagedPlan
from sweeper.sources.base import RunSource
from sweeper.sources.grid import GridSource
from sweeper.sources.stages.source import StagedSource


def source_for(plan: Plan, folder: Sweep) -> RunSource:
    """Return the plan's source of runs. This only reads the folder, and may raise `SpecError`."""
    plan.ids = RunIds(folder)
    for each in plan.plans:
        each.ids = plan.ids
        for config in () if each.spec.search or each.spec.needs else each.configurations:
            plan.ids.label_stored(config, each.declarations[config.trainable].defaults)
    folder = type(folder)(folder.location, plan.scores)  # The folder has yet to get this spec.
    if isinstance(plan, StagedPlan):
        return StagedSource(plan, folder)
    search = None
    if plan.spec.search:
        from sweeper.sources.search.source import SearchSource  # Optuna is slow to import.

        search = SearchSource(plan, folder)
    if plan.spec.decide:
        from sweeper.sources.decide import DecideSource  # So is SciPy.

        return DecideSource(plan, folder, search)
    return search or GridSource(plan)
