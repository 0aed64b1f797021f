"""Make the plan of a spec with stages, and check what lies between the stages."""

import warnings
from collections.abc import Callable
from typing import Any

from analysis.record.stages import STAGE
from search_spaces import Spec
from search_spaces.decide import Entrants, ask
from search_spaces.errors import SpecError
from search_spaces.stages import OF_THE_SWEEP
from search_spaces.values import MAX_RUNS
from sweeper.planning.families import Family, parents_for
from sweeper.planning.other_sweeps import OtherSweep
from sweeper.planning.plan import Plan
from sweeper.planning.staged_plan import StagedPlan, Tree
from sweeper.project.code import SweepCode
from sweeper_common.errors import suggestion
from trainables.command import arguments


def make_staged_plan(spec: Spec, plan_of: Callable[[str, Spec], Plan]) -> StagedPlan:
    """Plan each stage with `plan_of`, and join the plans. Raises `SpecError` for any mistake."""
    specs = spec.stage_specs()
    deciding = [name for name, stage in specs.items() if stage.decide]
    if deciding[1:]:
        problem = f"{deciding[0]} has `decide` too, and a sweep can ask only one question"
        raise specs[deciding[1]].origin.error(("decide",), problem)
    plans = {n: plan_of(n, stage.model_copy(update={"decide": None})) for n, stage in specs.items()}
    others: dict[str, OtherSweep] = {}
    for stage in specs.values():
        for name in [n for n, need in stage.needs.items() if need.folder and n not in others]:
            others[name] = OtherSweep.read(stage, name)
    plan = _joined(spec, plans, others)
    _refuse_too_many(plan)
    tree = plan.grow()
    _refuse_same_runs(plan, tree)
    for name, own in plans.items():
        parents, search = parents_for(own.spec, tree.families), own.spec.search
        _check_names(plan, name, parents)
        tried = search.most_runs * sum(not each.is_open for each in parents) if search else 0
        tried *= len(own.configurations)
        plan.sizes[name] = len(tree.runs[name]) + tree.to_come[name] + tried
    asking = specs[deciding[0]] if deciding else spec
    if asking.decide:
        plan.decided = deciding[0] if deciding else [*specs][-1]
        _ask_question(plan, tree, asking)
    plan.spec = _as_stored(spec, plan, asking.decide if plan.question else None)
    return plan


def _joined(spec: Spec, plans: dict[str, Plan], others: dict[str, OtherSweep]) -> StagedPlan:
    project = next(iter(plans.values())).project
    code = SweepCode(project.folder.resolve())
    whole = StagedPlan(spec, project, {}, {}, {}, [], code, stages=plans, others=others)
    scores: dict[str, Any] = {}
    directions: dict[str, str] = {}
    for plan in plans.values():
        for kind, known, own in [
            ("command", whole.targets, plan.targets),
            ("scores", scores, plan.scores),
            ("directions", directions, plan.directions),
        ]:
            for name in [name for name in own if known.setdefault(name, own[name]) != own[name]]:
                problem = f"{name} is something else in an earlier stage: give one another name"
                raise plan.spec.origin.error((kind,), problem)
        whole.objects |= plan.objects
        whole.declarations |= plan.declarations
        whole.configurations += plan.configurations
        whole.named_code |= plan.named_code
        code.own |= plan.code.own
        code.expected |= plan.code.expected
        code.libraries |= plan.code.libraries
    return whole


def _as_stored(spec: Spec, plan: StagedPlan, decide: Any) -> Spec:
    """Return the spec with its trainables by name, and each folder as seen from its own."""
    named = {}
    for name, stage in plan.stages.items():
        needs = {
            n: need.model_copy(update={"folder": plan.others[n].written}) if need.folder else need
            for n, need in stage.spec.needs.items()
        }
        own = decide if name == plan.decided else None
        named[name] = stage.spec.model_copy(update={"needs": needs, "decide": own})
    if not spec.stages:
        return next(iter(named.values()))
    contents = {name: stage.model_dump(exclude={*OF_THE_SWEEP}) for name, stage in named.items()}
    return spec.model_copy(update={"stages": contents, "decide": decide})


def _refuse_too_many(plan: StagedPlan) -> None:
    """The runs are counted before they are made, as stages multiply them."""
    sizes = {name: len(other.table) for name, other in plan.others.items()}
    for name, stage in plan.stages.items():
        whole = [sizes[n] for n, need in stage.spec.needs.items() if not need.where]
        gathers = any(need.all_seeds for need in stage.spec.needs.values())
        parents = 1 if gathers else max(whole, default=1)
        sizes[name] = parents * len(stage.configurations) * len(stage.spec.first_seeds)
        if sizes[name] > MAX_RUNS:
            problem = f"{name} has {sizes[name]:,} runs or more, and the limit is {MAX_RUNS:,}"
            raise stage.spec.origin.error(("needs",), problem)


def _refuse_same_runs(plan: StagedPlan, tree: Tree) -> None:
    owners: dict[str, str] = {}
    for name, runs in tree.runs.items():
        for run in runs:
            if (owner := owners.setdefault(run.run_id, name)) != name:
                problem = f"{name} has the very same runs as {owner}: let one stage make them"
                raise plan.stages[name].spec.origin.error((), problem)


def _check_names(plan: StagedPlan, name: str, parents: list[Family]) -> None:
    stage, ancestors = plan.stages[name], plan.ancestors(name)
    spec, known = stage.spec, {n for family in parents for n in family.values}
    for parameter in stage.parameter_names:
        if parameter in (STAGE, *ancestors, *known, *(f"{each}.seed" for each in ancestors)):
            problem = f"{parameter} names the column of a stage: rename the parameter"
            raise spec.origin.error(stage.place_of(parameter), problem)
    for label, command in stage.commands.items():
        for word in command.words:
            for used in filter(command.is_of_a_parent, arguments.names_in([word])):
                needed, _, what = used.partition(".")
                gathers = spec.needs[needed].all_seeds
                own = ["dirs"] if gathers else ["dir", "seed", "run_id"]
                options = [f"{needed}.{each}" for each in own]
                options += sorted(n for n in known if n.startswith(f"{needed}."))
                if used not in options or what in ("trainable", "variant", "runs"):
                    problem = f"${{{used}}} is unknown{suggestion(used, options)}"
                    raise spec.origin.error(("command", label), problem)
                if what == "dirs" and word != f"${{{used}}}":
                    problem = f"${{{used}}} stands for several arguments, so it must be a word"
                    raise spec.origin.error(("command", label), f"{problem} by itself")


def _ask_question(plan: StagedPlan, tree: Tree, asking: Spec) -> None:
    """`decide` adds seeds to the first stages that have several, since n counts their runs."""
    name, stage, origin = plan.decided, plan.stages[plan.decided], asking.origin
    families, chain = tree.families[name], plan.ancestors(name) | {name}
    assert asking.decide
    varying = list({level: None for family in families for level in family.varying})
    levels = [level for level in varying if not plan.ancestors(level).intersection(varying)]
    plan.levels = levels = levels or [name]
    try:
        _check_levels(plan, chain, asking)
    except SpecError as error:
        if not origin.is_overridden:
            raise
        return warnings.warn(f"running without `decide`. {error}", stacklevel=2)
    configs = [
        {column.removeprefix(f"{name}."): value for column, value in family.values.items()}
        for family in families
    ]
    implied = {f"{n}.{each}" for n, own in plan.stages.items() for each in own.implied}
    barred = stage.incomparable(asking.decide.metric)
    seeds = len(plan.stages[levels[0]].spec.seeds)
    entrants = Entrants(configs, stage.directions, seeds, barred, implied | stage.implied)
    plan.question = ask(asking.decide, entrants, origin)
    fixed = chain - {n for n in chain if {n, *plan.ancestors(n)}.intersection(levels)}
    for column in plan.question.by if plan.question else ():
        if (owner := column.partition(".")[0]) in fixed:
            warnings.warn(
                f"{origin.place(('decide',))}: each {column} has one run of {owner}, so the "
                f"verdict holds for those runs only. To judge {column}, give {owner} more seeds",
                stacklevel=2,
            )


def _check_levels(plan: StagedPlan, chain: set[str], asking: Spec) -> None:
    def refuse(problem: str) -> SpecError:
        return asking.origin.error(("decide",), problem)

    for level in plan.levels:
        if level not in plan.stages:
            raise refuse(
                f"n counts the seeds of {level}, and a finished sweep cannot be given more. Leave "
                "`decide` out and use `sweeper verdict`, or need one seed, with `where: {seed: 0}`"
            )
        if plan.stages[level].spec.seeds != plan.stages[plan.levels[0]].spec.seeds:
            raise refuse(f"give {level} the seeds of {plan.levels[0]}, as seeds are added to both")
    for name in chain & plan.stages.keys():
        spec = plan.stages[name].spec
        if spec.search:
            raise refuse(f"`decide` cannot follow the search of {name}: put its winners in a grid")
        for needed, need in spec.needs.items():
            by_seed = need.all_seeds or any(key.rpartition(".")[2] == "seed" for key in need.where)
            if by_seed and {needed, *plan.ancestors(needed)}.intersection(plan.levels):
                raise refuse(f"`decide` adds seeds to {needed}, so {name} must need each alone")
