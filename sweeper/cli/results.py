"""The commands that show results.

Most are made from the function in `analysis` that has their `@command`.
"""

import ast
import importlib
import inspect
import shlex
import sys
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, TypedDict, Unpack, get_args, get_origin

import typer
from typer.core import TyperCommand

import analysis
import sweeper
from analysis.options import Level, Renaming
from sweeper.cli.flags import Folder, add_command, reword
from sweeper.cli.output import WRITERS, TableOutput, show_table
from sweeper.ui.options import UiOptions
from sweeper_common.errors import InputError

Sources = Annotated[
    list[str],
    typer.Argument(
        metavar="SOURCE...",
        help="Sweep folders or URIs; CSV, Parquet, JSON Lines or Excel tables; or the results "
        "of W&B, MLflow, Optuna, Ray Tune, Hydra, TensorBoard or Lightning.",
        show_default=False,
    ),
]


def register(app: typer.Typer) -> None:
    """Add the commands to the app, with those named "plot KIND" under `plot`."""
    add_command(app, ui, "Results")
    plots = typer.Typer(no_args_is_help=True, subcommand_metavar="KIND SOURCE...")
    for name, summary, module, function in sorted(_declared_commands()):
        kind = name.removeprefix("plot ")
        parent, panel = (app, "Results") if kind == name else (plots, "Kinds")
        lazy = _imported_on_use(module, function)
        parent.command(kind, cls=lazy, help=summary, rich_help_panel=panel)(lambda: None)
    for command in (best, export):
        add_command(app, command, "Results")
    about = "Plot curves, effects, parameters, seeds, differences, ranks, or a search."
    app.add_typer(plots, name="plot", help=about, rich_help_panel="Results")


def _declared_commands() -> Iterator[tuple[str, str, str, str]]:
    """Yield each command's name, summary, module and function, without importing any."""
    root = Path(analysis.__file__).parent
    for file in [*root.glob("*.py"), *root.glob("output/*.py")]:
        if "\n@command(" in (text := file.read_text("utf-8")):
            module = ".".join(file.relative_to(root.parent).with_suffix("").parts)
            for node in ast.parse(text).body:
                for call in getattr(node, "decorator_list", ()):
                    if isinstance(call, ast.Call) and ast.unparse(call.func) == "command":
                        name, summary = map(ast.literal_eval, call.args)
                        yield name, summary, module, vars(node)["name"]


def _imported_on_use(module: str, function: str) -> type[TyperCommand]:
    class StandIn(TyperCommand):
        def make_context(self, info_name: Any, args: Any, parent: Any = None, **extra: Any) -> Any:
            app = typer.Typer(add_completion=False)
            run = _command_for(getattr(importlib.import_module(module), function))
            run.__doc__ = self.help
            add_command(app, run, "", self.name)
            command = typer.main.get_command(app)
            reword(command, parent)
            return command.make_context(info_name, args, parent, **extra)

    return StandIn


def _command_for(function: Callable[..., Any]) -> Callable[..., None]:
    """Return a command that calls an analysis function, and prints or writes what it returns."""
    from analysis.record.folder import Location

    signature = inspect.signature(inspect.unwrap(function))
    source, *parameters = signature.parameters.values()
    arguments: dict[str, Any] = {}
    for parameter in parameters:
        if parameter.kind is parameter.VAR_KEYWORD:
            arguments |= get_args(parameter.annotation)[0].__annotations__
        elif get_origin(parameter.annotation) is Annotated:
            kind, option = get_args(parameter.annotation)
            arguments[parameter.name] = Annotated[kind, replace(option, default=parameter.default)]
    show, own = WRITERS[signature.return_annotation.__name__]
    group: Any = TypedDict("group", arguments | own)  # type: ignore[misc]
    argument: Any = Folder if source.annotation == Location else Sources

    def run(source: argument, **options: Unpack[group]) -> None:
        given: dict[str, Any] = dict(options)
        wanted = {name: given.pop(name) for name in own if name in given}
        read = [Path(each).resolve() for each in ([source] if isinstance(source, str) else source)]
        if (out := wanted.get("out")) and out.resolve() in read:
            raise InputError(f"--out would replace {out}, which is being read")
        show(lambda **more: function(source, **given | more), **wanted)

    return run


def ui(sources: Sources, **options: Unpack[UiOptions]) -> None:
    """Open a live dashboard: findings, configurations, curves, parameters and runs."""
    from sweeper.ui.starting import serve

    serve(sources, **options)


class _BestOptions(TableOutput, total=False):
    level: Level
    labels: Renaming


def best(
    folder: Folder,
    spec: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Also write them as a new spec file.")
    ] = None,
    **options: Unpack[_BestOptions],
) -> None:
    """The winners of a search, with their objective in the search and on fresh seeds."""
    winners = sweeper.best(folder, spec=spec, level=options["level"], labels=options.get("labels"))
    if spec:
        print(f"Wrote {spec}", file=sys.stderr)
    show_table(lambda: winners, options.get("format"), options.get("out"))


def export(
    source: Folder,
    out: Annotated[Path, typer.Option(metavar="FILE", help="A new SQLite file.")] = Path(
        "study.db"
    ),
) -> None:
    """Write a search as Optuna studies, for optuna-dashboard."""
    sweeper.export(source, out)
    address = shlex.quote(f"sqlite:///{out}")
    print(f"Wrote {out}. To see it:\n  optuna-dashboard {address}", file=sys.stderr)
