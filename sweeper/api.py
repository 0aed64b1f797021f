"""`run`, `resume` and `plan`. `options.py` declares their keywords."""

import contextlib
import os
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NotRequired, TypedDict, Unpack, cast

from analysis import record
from analysis.record import Sweep
from analysis.record.folder import Location, StorageError
from search_spaces import Spec, durations, load_spec
from search_spaces.overrides import override
from search_spaces.spec import SpecSource
from sweeper.control.stopping import Stop
from sweeper.messages import NOTHING_TO_RUN, tell_submitter
from sweeper.options import Execution, ResumeOptions, RunOptions, SpecOptions
from sweeper.planning import changes, commands, manifest
from sweeper.planning.plan import Plan
from sweeper.planning.planner import declared_names, make_plan
from sweeper.planning.stacks import Stacks
from sweeper.planning.staged_plan import StagedPlan
from sweeper.planning.staging import make_staged_plan
from sweeper.project.loading import Project
from sweeper.runs import Run, running_order
from sweeper.sources.choice import source_for
from sweeper.sweep import Correction, check_options, run_sweep
from sweeper.worker.environment import HIDDEN_CARDS, borrowed, forget_task, memory_on_demand
from sweeper_common.options import keywords

if TYPE_CHECKING:
    import pandas as pd


class Interrupted(Exception):
    """The sweep stopped in good order before its end. The same call takes it up again."""

    def __init__(self, cause: str, out: str | None, results: "pd.DataFrame | None") -> None:
        super().__init__(f"interrupted by {cause}")
        self.out, self.results = out, results


class StageSummary(TypedDict):
    """One stage of a plan. `runs` and `missing` are as for the whole."""

    name: str
    needs: list[str]
    configs: int
    seeds: int
    runs: int
    missing: int


class PlanSummary(TypedDict):
    """What a spec asks for, and how many of its runs are `missing` or `stale` in `out`."""

    name: str
    out: str
    configs: int
    seeds: int
    runs: int
    missing: int
    stale: int
    changes: list[str]  # Sentences on how the spec differs from what the folder holds.
    stages: NotRequired[list[StageSummary]]
    stacks: NotRequired[list[dict[str, Any]]]
    commands: NotRequired[list[str]]
    may_add: NotRequired[int]  # The most runs that `decide` may add.
    forecast: NotRequired[dict[str, Any]]


@keywords
def run(
    spec: SpecSource, out: Location | None = None, **options: Unpack[RunOptions]
) -> "pd.DataFrame":
    """Run what the spec asks for and `out` lacks, and return one row for each of the spec's runs.

    `spec` is a YAML file, a preset's name, a dict or a `search_spaces.Spec`. `out` is a folder
    or URI, by default `sweeps/<name>`. `overrides` fixes parameters, as `--set` does.
    Failed runs are rows, not exceptions. A signal or `time_limit` raises `Interrupted`.
    Each of `callbacks` is called with the row of each run that finishes, as a dict.
    """
    planning = planned(spec, options["overrides"], options["seeds"], options["resources"])
    return carry_out(planning, out, options)


@keywords
def resume(out: Location, **options: Unpack[ResumeOptions]) -> "pd.DataFrame":
    """As `run`, with the spec that was last run in `out`."""
    return carry_out(planned_again(Sweep(out), options["resources"]), out, options)


@keywords
def plan(
    spec: SpecSource, out: Location | None = None, **options: Unpack[SpecOptions]
) -> PlanSummary:
    """Check a spec, and count what it would run.

    The arguments are as for `run`. Raises `InputError` if the spec or the folder cannot be used.
    """
    with planned(spec, **options) as made:
        return summarize_plan(made, out)


def summarize_plan(made: Plan, out: Location | None) -> PlanSummary:
    """As `plan`, for a plan that is already made."""
    folder = _checked_folder(made, out)
    stored = manifest.read(folder)
    results = folder.results_table() if stored else None
    recorded = set() if results is None else set(results["run_id"].to_pylist())
    recorded.difference_update(made.outdated(folder) if stored else ())
    source = source_for(made, folder)
    runs = source.start(recorded)
    notes, stale = changes.compare(folder, made, runs, stored, results) if stored else ([], 0)
    certain, stacks = source.to_come - source.may_add, Stacks(made)
    missing = [run for run in runs if run.run_id not in recorded]
    summary: PlanSummary = {
        "name": made.spec.name,
        "out": str(folder),
        "configs": len(made.configurations),
        "seeds": len(made.spec.seeds),
        "runs": len(runs) + certain,
        "missing": len(missing) + certain,
        "stale": stale,
        "changes": notes + stacks.notes(),
    }
    if any(each.spec.stack != 1 for each in made.plans):
        summary["stacks"] = stacks.describe(running_order(missing, made.spec.stop_after_failures))
    if isinstance(made, StagedPlan):
        summary["stages"] = _stages(made, runs, recorded)
    if any(each.commands for each in made.plans):
        summary["commands"] = commands.lines(made, runs, folder)
    return cast(PlanSummary, summary | source.forecast())


def _stages(made: StagedPlan, runs: list[Run], recorded: set[str]) -> list[StageSummary]:
    done = Counter(run.stage for run in runs if run.run_id in recorded)
    asked = Counter(run.stage for run in runs)
    return [
        StageSummary(
            name=name,
            needs=list(stage.spec.needs),
            configs=len(stage.configurations),
            seeds=len(stage.spec.first_seeds),
            runs=(size := max(made.sizes[name], asked[name])),
            missing=size - done[name],
        )
        for name, stage in made.stages.items()
    ]


def _checked_folder(made: Plan, out: Location | None) -> Sweep:
    """Return the sweep's folder, once it is clear that this machine could run the plan there."""
    for each in made.plans:
        commands.check_programs(each)
    folder = folder_for(made.spec, out)
    for name, other in made.others.items() if isinstance(made, StagedPlan) else ():
        if other.folder.location == folder.location:
            problem = f"the runs would go into {folder}, which they need: choose another --out"
            raise made.spec.origin.error(("needs", name), problem)
    return folder


def folder_for(spec: Spec, out: Location | None) -> Sweep:
    """Return `out` as a sweep folder, or the default one for the spec's name."""
    safe_name = re.sub(r"[^\w.-]+", "_", spec.name).lstrip(".") or "sweep"
    return Sweep(os.path.join("sweeps", os.fsdecode(safe_name.encode())) if out is None else out)


@contextlib.contextmanager
def planned(
    source: SpecSource,
    overrides: Mapping[str, Any] | None = None,
    seeds: int | Sequence[int] | None = None,
    resources: Mapping[str, float] | None = None,
    defaults: dict[str, dict[str, Any]] | None = None,
) -> Iterator[Plan]:
    """Give a plan whose code stays importable in the block.

    A spec that has run before comes with the `defaults` that its trainables had then.
    """
    written = spec = load_spec(source)
    settings: dict[str, Any] = {} if seeds is None else {"seeds": seeds}
    if resources:
        own = {} if spec.stages else spec.resources.model_dump(exclude_none=True)
        settings["resources"] = own | dict(resources)
    if overrides or settings:
        spec = override(spec, overrides or {}, **settings)
    # The user's code may look for a card as soon as it is imported.
    has_no_gpu = all(each.resources.gpu == 0 for each in _by_stage(spec).values())
    hidden = borrowed(HIDDEN_CARDS if has_no_gpu else memory_on_demand())
    with hidden, Project(spec.folder) as project:
        forget_task()

        def plan_of(stage: str, own: Spec) -> Plan:
            # Narrowing a sweep may leave some of its own parameters with nothing to apply to.
            before = _by_stage(written)[stage]
            unused = set() if defaults is None else {name for _, name, _ in before.assignments()}
            if overrides:
                given = {name.removeprefix(f"{stage}.") for name in overrides}
                unused = declared_names(before, project) - given
            return make_plan(own, project, unused, defaults)

        yield make_staged_plan(spec, plan_of) if spec.is_staged else plan_of("", spec)


def _by_stage(spec: Spec) -> dict[str, Spec]:
    return spec.stage_specs() if spec.is_staged else {"": spec}


def planned_again(
    folder: Sweep, resources: Mapping[str, float] | None
) -> contextlib.AbstractContextManager[Plan]:
    """As `planned`, for the spec that was last run in a folder."""
    spec, defaults = manifest.stored_spec(folder), folder.manifest()["defaults"]
    return planned(spec, resources=resources, defaults=defaults)


def carry_out(
    planning: contextlib.AbstractContextManager[Plan],
    out: Location | None,
    options: Execution,
    correction: Correction | None = None,
) -> "pd.DataFrame":
    """Make a plan and run it, with a signal or the time limit able to stop either."""
    check_options(options)
    limit = options["time_limit"]
    seconds = durations.seconds(limit) if isinstance(limit, str) else limit
    with Stop(seconds) as stop, contextlib.ExitStack() as stack:
        with stop.abortable():
            made = stack.enter_context(planning)
        if stop.reason:
            raise Interrupted(stop.reason, None, None)
        folder = _checked_folder(made, out)
        try:
            results, interrupted = run_sweep(made, folder, options, stop, correction)
            frame = record.as_frame(results, folder)
        except StorageError as error:
            if not stop.reason:
                raise
            raise Interrupted(stop.reason, str(folder), None) from error  # The store is still away.
    tell_submitter(NOTHING_TO_RUN)
    frame.attrs["sweeper"]["out"] = str(folder)
    if interrupted:
        raise Interrupted(str(stop.reason), str(folder), frame)
    return frame
