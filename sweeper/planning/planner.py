"""Make a plan of a spec: load and hash its trainables, expand its grid, and check it."""

from collections.abc import Collection
from pathlib import Path
from typing import Any

from analysis.record import REPORTED, RESERVED_NAMES, column_of, is_test_metric
from search_spaces import Spec, expand
from search_spaces.decide import Entrants, ask
from search_spaces.errors import KeyPath
from search_spaces.variants import VARIANT
from sweeper.planning import commands
from sweeper.planning.plan import Plan
from sweeper.project import inputs
from sweeper.project.code import SweepCode
from sweeper.project.loading import Project, name_of
from sweeper.project.masking import Mask
from sweeper_common.errors import InputError, suggestion
from trainables.builtin import BUILTINS
from trainables.command import CommandDeclaration
from trainables.declaration import Declaration
from trainables.protocol import check_form


def make_plan(
    spec: Spec,
    project: Project,
    may_be_unused: Collection[str],
    defaults: dict[str, dict[str, Any]] | None,
) -> Plan:
    """Load the spec's trainables and expand its grid. Raises `SpecError` for any mistake.

    `defaults` are those that each trainable had when the sweep began, and that a resume keeps.
    """
    targets: dict[str, Any] = {}
    objects: dict[str, Any] = {}
    declarations: dict[str, Declaration] = {}
    code = SweepCode(project.folder.resolve())
    command_of = commands.of(spec)

    def named(trainable: Any, path: KeyPath) -> str:
        if isinstance(trainable, str) and trainable in command_of:
            targets[trainable] = objects[trainable] = command_of[trainable]
            declarations[trainable] = CommandDeclaration(command_of[trainable])
            return trainable
        try:
            name = name_of(trainable, project.folder)
            if name in BUILTINS:
                target: Any = name
            elif isinstance(trainable, str):
                target = project.load(name)
            else:
                check_form(trainable, name)
                target = objects[name] = trainable
            if targets.setdefault(name, target) != target:
                raise InputError(f"two different trainables are called {name}")
            if name not in declarations:
                declarations[name] = Declaration(target)
        except InputError as error:
            raise spec.origin.error(path, str(error)) from error
        return name

    spec = spec.model_copy()
    spec.trainable = [named(t, ("trainable", i)) for i, t in enumerate(spec.trainable)]
    spec.variants = {name: variant.model_copy() for name, variant in spec.variants.items()}
    for name, variant in spec.variants.items():
        found = [named(t, ("variants", name, "trainable")) for t in variant.trainables]
        variant.trainable = found if variant.trainable else []
    spec.include = [dict(entry) for entry in spec.include]
    for index, entry in enumerate(spec.include):
        if "trainable" in entry:
            entry["trainable"] = named(entry["trainable"], ("include", index, "trainable"))
    spec.exclude = [_with_names(rule, project.folder) for rule in spec.exclude]
    with project.as_working_directory():  # a `Config` may look at the files that it names
        for name, target in targets.items():
            if project.holds_edited(sources := code.add(name, target, name in objects)):
                targets[name] = target = project.renewed(objects.get(name, name), sources)
                objects |= {name: target} if name in objects else {}
                declarations[name] = Declaration(target)
                code.add(name, target, name in objects)
        for name, declaration in declarations.items():
            declaration.keep_defaults((defaults or {}).get(name, {}))
            if spec.search and spec.search.resumes and not isinstance(targets[name], str | type):
                (declaration.length,) = spec.search.fidelity
        configurations = expand(spec, declarations, may_be_unused)
        commands.check(spec, command_of, configurations, code)
    used = {config.trainable for config in configurations}
    declarations = {name: found for name, found in declarations.items() if name in used}
    plan = Plan(spec, project, targets, objects, declarations, configurations, code)
    _refuse_reserved_names(plan)
    with project.as_working_directory():
        _find_named_code(plan)
    _hash_inputs(plan)
    _refuse_secrets(plan)
    _check_objective(plan)
    _check_start(plan)
    _ask_question(plan)
    return plan


def _ask_question(plan: Plan) -> None:
    spec = plan.spec
    if spec.decide:
        goal = {spec.search.metric: spec.search.direction} if spec.search else {}
        barred = plan.incomparable(spec.decide.metric)
        configs = [
            ({VARIANT: c.variant} if c.variant else {}) | {"trainable": c.trainable, **c.params}
            for c in plan.configurations
        ]
        seeds, directions = len(spec.first_seeds), plan.directions | goal
        entrants = Entrants(configs, directions, seeds, barred, plan.implied)
        plan.question = ask(spec.decide, entrants, spec.origin)
        spec.decide = spec.decide if plan.question else None


def _refuse_reserved_names(plan: Plan) -> None:
    """Refuse a parameter, metric or score that has the name of another column."""
    named = [(column_of(name), "parameter", plan.place_of(name)) for name in plan.parameter_names]
    measured = ("steps", "duration")  # by Sweeper, and a direction ranks them in tables
    named += [(n, "metric", ("directions", n)) for n in plan.directions if n not in measured]
    if search := plan.spec.search:
        named.append((search.metric, "metric", ("search", f"{search.direction}imize")))
    for name, kind, place in named:
        if name in RESERVED_NAMES:
            problem = f"{name} is a column of every result: rename the {kind}"
            if kind == "metric":
                problem += f", or call it {REPORTED}{name} here"
            raise plan.spec.origin.error(place, problem)
    if plan.spec.variants and VARIANT in plan.parameter_names:
        problem = "variant is the column of the variants, so rename the parameter of that name"
        raise plan.spec.origin.error(("variants",), problem)
    for name in plan.scores:
        if name in RESERVED_NAMES or name in plan.parameter_names:
            raise plan.spec.origin.error(("scores", name), f"{name} is taken: rename the score")


def _find_named_code(plan: Plan) -> None:
    """Load the code that parameters name, such as a prior."""
    project = plan.project
    for config, probe in ((c, probe) for c in plan.configurations for probe in plan.probes(c)):
        for parameter in plan.declarations[config.trainable].code_parameters:
            name = probe.get(parameter) or config.params.get(parameter)
            if isinstance(name, str) and ":" in name and name not in plan.named_code:
                try:
                    found = project.find(name)
                    if project.holds_edited(used := plan.code.add(name, found)):
                        plan.code.add(name, found := project.renewed(name, used))
                except InputError as error:
                    raise plan.spec.origin.error(plan.place_of(parameter), str(error)) from error
                plan.named_code[name] = found


def _refuse_secrets(plan: Plan) -> None:
    """A parameter is stored in every row, and a resume needs its value, so it cannot be masked."""
    secrets = Mask(folders=[plan.project.folder]).secrets
    given = [(place, repr(value)) for place, _, value in plan.spec.assignments()]
    given += [(("command", name), " ".join(words)) for name, words in plan.spec.commands.items()]
    for secret, variable in secrets.items():
        for place, text in given if len(secret) >= 12 and any(map(str.isdigit, secret)) else ():
            if secret in text:
                advice = (
                    f"Read it from the environment, or pass ${{envvar:{variable}}} to a command"
                )
                problem = f"this holds the value of {variable}, which the results would publish"
                raise plan.spec.origin.error(place, f"{problem}. {advice}")


def _hash_inputs(plan: Plan) -> None:
    for index, pattern in enumerate(plan.spec.inputs):
        if not inputs.matches([pattern], plan.project.folder):
            problem = f"{pattern} matches no file in {plan.project.folder}"
            raise plan.spec.origin.error(("inputs", index), problem)
    if plan.spec.inputs:
        plan.code.inputs = inputs.Inputs(plan.spec.inputs).refreshed(plan.project.folder)


def _check_objective(plan: Plan) -> None:
    search, error = plan.spec.search, plan.spec.origin.error
    if not search:
        return
    declared, tuned = plan.directions, {name for c in plan.configurations for name in c.tuned}
    for goal, path in ((search, ("search",)), (search.prune, ("search", "prune"))):
        if not goal:
            continue
        metric, place = goal.metric, (*path, f"{goal.direction}imize")
        if any(map(is_test_metric, (metric, plan.curve_of(metric)))) and not search.allow_test:
            advice = "Use a validation metric, or insist with `allow_test: true`"
            raise error(place, f"{metric} is a test metric: tuning on it flatters it. {advice}")
        if declared.get(metric, goal.direction) != goal.direction:
            raise error(place, f"{metric} is declared as a metric to {declared[metric]}imize")
        if metric not in (*declared, *plan.scores) and all(
            name in BUILTINS for name in plan.declarations
        ):
            raise error(place, f"{metric} is no metric to tune for{suggestion(metric, declared)}")
        if clash := [name for name in plan.incomparable(metric) if name in tuned]:
            problem = f"{metric} does not compare across {clash[0]}, so it cannot tune it"
            raise error(place, f"{problem}. Use another metric, or put {clash[0]} in the grid")
    if (name := search.at_best) and is_test_metric(name) and not search.allow_test:
        raise error(("search", "at_best"), f"{name} is a test metric: use a validation metric")
    if name and name not in (search.metric, *declared):
        raise error(("search", "at_best"), f"give {name} a direction under `directions`")
    for name, _, _ in search.bounds:
        if is_test_metric(name) and not search.allow_test:
            raise error(("search", "require"), f"{name} is a test metric: use a validation metric")


def _check_start(plan: Plan) -> None:
    for cell in plan.configurations:
        part, defaults = plan.parts[cell.variant], plan.declarations[cell.trainable].defaults
        for name in cell.tuned if part.search and part.search.has_start else ():
            if part.search and not (part.search.space[name].has_start or name in defaults):
                problem = f"give {name} a start too: {cell.trainable} declares no default for it"
                raise part.origin.error(("search", "space", name), problem)


def declared_names(spec: Spec, project: Project) -> set[str]:
    """Return the parameters that the spec's trainables declare."""
    names: set[str] = set()
    for trainable in spec.trainables:
        if isinstance(trainable, str) and trainable in spec.commands:
            continue
        if isinstance(trainable, str) and trainable not in BUILTINS:
            trainable = project.load(name_of(trainable, project.folder))
        names.update(Declaration(trainable).parameters or ())
    return names


def _with_names(rule: dict[str, Any], folder: Path) -> dict[str, Any]:
    if "trainable" not in rule:
        return rule
    given = rule["trainable"] if isinstance(rule["trainable"], list) else [rule["trainable"]]
    return rule | {"trainable": [name_of(trainable, folder) for trainable in given]}
