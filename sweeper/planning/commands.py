"""A spec's commands as trainables and as lines to show, and their checks before any run."""

import contextlib
import itertools
import os
import re
import shlex
import shutil
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from analysis.record import Sweep
from analysis.record.folder import FILES
from search_spaces import Configuration, Spec
from search_spaces.errors import KeyPath
from sweeper.planning.plan import Plan
from sweeper.planning.staged_plan import StagedPlan
from sweeper.project.code import SweepCode
from sweeper.runs import Run
from sweeper_common.errors import nearest, suggestion
from sweeper_common.optional import check_installed
from trainables.builtin import BUILTINS
from trainables.command import Command, arguments, scripts
from trainables.command.process import search_path

_INTERPRETER = re.compile(r"python[\d.]*|(ba|z|da)?sh|torchrun|Rscript|julia|node")
_MOST_LINES = 1_000


def of(spec: Spec) -> dict[str, Command]:
    """Return the spec's commands by name. Raises `SpecError` for one that cannot work as meant."""
    prune = spec.search.prune if spec.search else None
    settings: dict[str, Any] = dict(spec.metrics) | {"seed_argument": spec.seed_argument}
    settings["like_wandb"] = spec.argument_style == "wandb"
    settings["shares_metrics"] = len(spec.commands) > 1
    commands = {
        name: Command(
            words,
            **settings,
            step_metric=prune.metric if prune else None,
            needs=tuple(n for n in spec.needs if any(f"${{{n}." in word for word in words)),
        )
        for name, words in spec.commands.items()
    }
    for name, command in commands.items():
        if name in BUILTINS:
            raise spec.origin.error(_place(name), f"{name} is the name of a built-in trainable")
        _check_names(spec, name, command)
    if commands and all(name in commands for name in spec.trainables):
        _check_parameters_arrive(spec, list(commands.values()))
    return commands


def check(
    spec: Spec, commands: dict[str, Command], configurations: list[Configuration], code: SweepCode
) -> None:
    """Refuse a run whose command lacks a value or a script, and warn of what it would ignore.

    Call it in the spec's folder. Raises `SpecError`.
    """
    parts = spec.parts()
    for name, command in commands.items():
        if not (configs := [config for config in configurations if config.trainable == name]):
            continue
        needed = set(arguments.names_in(command.words)) - {*arguments.ALL_PARAMETERS}
        needed = {n for n in needed - {*arguments.RUN_NAMES} if not _is_variable(n)}
        needed = {n for n in needed if not command.is_of_a_parent(n)}
        for config in configs if needed else ():
            have = {*config.params, *config.tuned, *dict(arguments.leaves(config.params))}
            have.update(parts[config.variant].derived)
            for lacking in needed - have:
                problem = f"${{{lacking}}} has no value in the configuration {config.params}"
                raise spec.origin.error(_place(name), problem)
        for _, script in _programs(command, configs):
            if script and not os.path.isfile(script):
                hint = _nearby(script)
                raise spec.origin.error(_place(name), f"there is no file {script}{hint}")
        if "args_no_boolean_flags" in arguments.names_in(command.words):
            _check_flags(spec, name, configs, [f.read_bytes() for f in code.files(name)])
        for message in _warnings(spec, command, configs):
            warnings.warn(f"{spec.origin.place(_place(name))}: {message}", stacklevel=1)


def check_programs(plan: Plan) -> None:
    """Raise `InputError` if this machine lacks a library, program or variable that a run needs."""
    spec, configs = plan.spec, plan.configurations
    for name in BUILTINS.keys() & {config.trainable for config in configs}:
        for library in ("torch", "torchvision", "gpytorch", "sklearn"):
            check_installed(library, f"the built-in {name}", "models")
    with contextlib.chdir(spec.folder):
        for name, command in plan.commands.items():
            for variable in command.variables:
                if variable not in os.environ:
                    raise spec.origin.error(_place(name), f"the variable {variable} is not set")
            for program, _ in _programs(command, [c for c in configs if c.trainable == name]):
                if program and not shutil.which(program, path=search_path()):
                    raise spec.origin.error(_place(name), _why_not_found(program))


def _place(name: str) -> KeyPath:
    return ("command", name)


def _is_variable(name: str) -> bool:
    return name.startswith(arguments.ENVIRONMENT)


def _check_names(spec: Spec, name: str, command: Command) -> None:
    given = [(n, value) for path, n, value in spec.assignments() if path[0] != "exclude"]
    nested = [leaf for n, value in given for leaf, _ in arguments.leaves({n: value})]
    known = [*dict.fromkeys([*dict(given), *nested]), *arguments.RUN_NAMES]
    for word in command.words:
        if "${" in re.sub(r"\$\$\{|\$\{[^{}]*\}", "", word):
            raise spec.origin.error(_place(name), f"{word} has a ${{ that is not closed")
        for used in arguments.names_in([word]):
            if used in arguments.SPREADS and word != f"${{{used}}}":
                problem = (
                    f"${{{used}}} stands for several arguments, so it must be a word by itself"
                )
                raise spec.origin.error(_place(name), problem)
            # A leaf of a mapping that is swept shows only in the configurations.
            is_leaf = used.partition(".")[0] in known or command.is_of_a_parent(used)
            if not (used in (*known, *arguments.ALL_PARAMETERS) or is_leaf or _is_variable(used)):
                of_parents = [f"{stage}.dir" for stage in spec.needs]
                hint = suggestion(used, [*known, *of_parents, *arguments.ALL_PARAMETERS])
                problem = f"${{{used}}} is unknown (write $${{ for a plain ${{){hint}"
                raise spec.origin.error(_place(name), problem)


def _check_parameters_arrive(spec: Spec, commands: list[Command]) -> None:
    own_names = (*arguments.RUN_NAMES, *arguments.ALL_PARAMETERS)
    for path, name, _ in spec.assignments():
        if path[0] == "exclude" or name == "trainable":
            continue
        if name == spec.seed_argument:
            raise spec.origin.error(path, f"{name} is the seed_argument: use the key `seeds`")
        if name in own_names and any(name in arguments.names_in(c.words) for c in commands):
            raise spec.origin.error(
                path, f"${{{name}}} has a meaning already: rename the parameter"
            )
        if not any(command.receives(name) for command in commands):
            advice = f"add ${{args}} or ${{{name}}} to it"
            raise spec.origin.error(path, f"the command never receives {name}: {advice}")


def _check_flags(spec: Spec, name: str, configs: list[Configuration], code: list[bytes]) -> None:
    """A false value is passed by leaving its flag out, which works only if the flag is then off."""
    values = [pair for config in configs for pair in arguments.leaves(config.params)]
    spaces = [part.search.space for part in spec.parts().values() if part.search]
    values += [(n, value) for space in spaces for n in space for value in space[n].values]
    for option in dict.fromkeys(option for option, value in values if value is False):
        how = f"${{args_no_boolean_flags}} passes {option}=false by leaving --{option} out"
        advice = "use ${args_negated_flags} if the script takes --no-…, or else ${args}"
        if is_on := scripts.is_on_by_default(option, code):
            problem = f"{how}, but the script has it on by default, so false would run as true"
            raise spec.origin.error(_place(name), f"{problem}: {advice}")
        if is_on is None:
            problem = f"{how}. If the script has it on by default, false runs as true"
            warnings.warn(f"{spec.origin.place(_place(name))}: {problem}: {advice}", stacklevel=1)


def _programs(command: Command, configs: list[Configuration]) -> set[tuple[str, str]]:
    """Return each program that is started, with the script that it is given. Either may be ""."""
    found = set()
    names = {*arguments.names_in(command.words)} - {*arguments.ALL_PARAMETERS, *arguments.RUN_NAMES}
    for config in configs if names else configs[:1]:
        lacking = names - {*config.params, *dict(arguments.leaves(config.params))}
        unknown = dict.fromkeys([*config.tuned, *lacking], "${")  # A search has yet to choose.
        run = config.params | unknown, 0, Path("${"), "${", Path.cwd()
        line = command.without_variables().line(*run, of_parents={})
        program, script = ("" if "${" in word else word for word in _program_of(line))
        found.add((program, script))
    return found


def _program_of(words: list[str]) -> tuple[str, str]:
    if Path(words[0]).name == "env":
        words = [word for word in words[1:] if not re.match(r"\w+=", word)]
        if not words or words[0].startswith("-"):
            return "", ""
    program, *rest = map(os.path.expanduser, words)
    script = next((word for word in rest if not word.startswith("-")), "")
    is_script = _INTERPRETER.fullmatch(Path(program).name) and script.endswith(scripts.SUFFIXES)
    return program, script if is_script and not {"-c", "-m"} & set(rest[:1]) else ""


def _nearby(path: str) -> str:
    close = nearest(path, map(str, Path(path).parent.glob("*")))
    return f"; did you mean {close!r}?" if close else f" in {Path.cwd()}"


def _why_not_found(program: str) -> str:
    if os.path.isfile(program):
        interpreter = "python" if program.endswith(".py") else "its interpreter"
        how = "make it executable" if "/" in program else f"write ./{program}"
        return f"{program} cannot be run as it is: put {interpreter} before it, or {how}"
    if "/" in program:
        return f"there is no program {program}{_nearby(program)}"
    return f"there is no program {program} on PATH"


def _warnings(spec: Spec, command: Command, configs: list[Configuration]) -> Iterator[str]:
    names = set(arguments.names_in(command.words))
    source = "\n".join([*command.words, *(f.read_text("latin1") for f in command.code_files())])
    gets_seed = "seed" in names or (command.seed_argument and names & {*arguments.ALL_PARAMETERS})
    several = len(spec.seeds) > 1 or (spec.search and len(spec.search.confirm_seeds) > 1)
    if several and not gets_seed and "SWEEPER_SEED" not in source:
        yield (
            "the seed never reaches the command, so its runs may be copies of each other: "
            "pass ${seed}, or read SWEEPER_SEED"
        )
    if names & {"args", "args_no_equals"}:
        options = re.findall(r"""["']--([\w.-]+)["'][^()]*\btype\s*=\s*bool\b""", source)
        for option in options:
            if any(
                config.params.get(option) is False or option in config.tuned for config in configs
            ):
                yield f"the script reads --{option} with type=bool, which takes False for true"


def lines(plan: Plan, runs: list[Run], folder: Sweep) -> list[str]:
    """Return the first runs' command lines. What is not known yet stands in angle brackets."""
    return list(itertools.islice(map(shlex.join, _lines(plan, runs, folder)), _MOST_LINES))


def _lines(plan: Plan, runs: list[Run], folder: Sweep) -> Iterator[list[str]]:
    if isinstance(plan, StagedPlan):
        for name, stage in plan.stages.items():
            lines = _lines(stage, [run for run in runs if run.stage == name], folder)
            yield from itertools.islice(lines, _MOST_LINES // len(plan.stages))
        return
    if plan.spec.search:
        runs = []
        for cell in plan.configurations:
            names = (*cell.tuned, *plan.parts[cell.variant].derived)
            params = cell.params | {name: f"<{name}>" for name in names if name not in cell.params}
            runs.append(Run("<run_id>", cell.trainable, params, plan.spec.seeds[0]))
    for run in runs:
        if isinstance(command := plan.targets[run.trainable], Command):
            run_dir = folder.local / FILES / run.run_id if folder.local else Path("<run_dir>")
            shown = command.without_variables()
            yield shown.line(run.params, run.seed, run_dir, run.run_id, plan.project.folder)
