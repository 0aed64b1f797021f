"""What the commands share: exit statuses, arguments, flags made from options, and plain help."""

import functools
import glob
import inspect
import re
from collections.abc import Callable
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from sweeper_common.options import Option, declared

SOME_FAILED, BAD_INPUT, INTERRUPTED, OUR_FAULT = 1, 2, 3, 70
_WORDS = {"bool": "", "int": "N", "float": "NUMBER", "str": "TEXT", "path": "PATH", "file": "FILE"}


def _specs(incomplete: str) -> list[str]:
    """Offer presets for completion. With none on offer, the shell completes file names."""
    from search_spaces import presets

    if not incomplete or glob.glob(f"{glob.escape(incomplete)}*"):
        return []
    return [name for name in presets.files() if name.startswith(incomplete)]


SpecArgument = Annotated[
    str,
    typer.Argument(metavar="SPEC", help="A YAML file, or a preset's name.", autocompletion=_specs),
]
Folder = Annotated[str, typer.Argument(metavar="DIR", help="A sweep folder or URI.")]
Out = Annotated[
    str | None, typer.Option(metavar="DIR", help="A folder or URI for results; else sweeps/NAME.")
]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]


def add_command(
    app: typer.Typer, command: Callable[..., None], panel: str, name: str | None = None
) -> None:
    """Register a command. Its `**options: Unpack[Group]` get what the group's flags say."""
    flags = {
        _flag(keyword, option): (keyword, kind, option)
        for keyword, (kind, options) in declared(command).items()
        for option in options
        if option.help
    }

    @functools.wraps(command, assigned=("__name__", "__doc__"))
    def run(**given: Any) -> None:
        options: dict[str, Any] = {}
        for flag, (keyword, _, option) in flags.items():
            if (value := given.pop(_identifier(flag))) is None:
                continue
            if option.key:
                options.setdefault(keyword, {})[option.key] = value
            elif option.default is True:
                options[keyword] = not value
            else:
                options[keyword] = option.parse(value) if option.parse else value
        command(**given, **options)

    own = inspect.signature(command).parameters.values()
    parameters = [p.replace(kind=p.KEYWORD_ONLY) for p in own if p.kind is not p.VAR_KEYWORD]
    parameters += [_parameter(flag, kind, option) for flag, (_, kind, option) in flags.items()]
    vars(run)["__signature__"] = inspect.Signature(parameters)
    app.command(name, rich_help_panel=panel)(run)


def _flag(keyword: str, option: Option) -> str:
    prefix = "--no-" if option.default is True else "--"
    return option.flag or prefix + keyword.replace("_", "-")


def _identifier(flag: str) -> str:
    return flag.removeprefix("--").replace("-", "_")


def _parameter(flag: str, kind: Any, option: Option) -> inspect.Parameter:
    default = False if kind is bool else option.default
    if option.repeated:
        kind = list[str] | None
    elif option.key:
        kind = float | None
    elif option.metavar:
        kind = str | None
    shown = typer.Option(
        flag,
        help=option.help,
        metavar=option.metavar,
        min=option.minimum,
        rich_help_panel=option.panel,
        show_default=bool(default),
    )
    keyword_only = inspect.Parameter.KEYWORD_ONLY
    return inspect.Parameter(
        _identifier(flag), keyword_only, default=default, annotation=Annotated[kind, shown]
    )


class PlainHelp(TyperGroup):
    """The group of all commands. Typer's own help would show Python's types, such as <bool>."""

    def get_command(self, ctx: Any, cmd_name: str) -> Any:
        """Return the command of this name, or None."""
        if command := super().get_command(ctx, cmd_name):
            reword(command, ctx)
        return command

    def format_help(self, ctx: Any, formatter: Any) -> None:
        """Write the top-level help page."""
        reword(self, ctx)
        super().format_help(ctx, formatter)


def reword(command: Any, ctx: Any) -> None:
    """Make a command's help show plain words for the types of its parameters."""
    for parameter in command.get_params(ctx):
        if not hasattr(parameter, "display_type_rich"):  # Older releases of Typer show no types.
            continue
        shown = parameter.display_type_rich(ctx) or ""
        if parameter.param_type_name == "argument":
            name = parameter.metavar or parameter.name.upper()
            usage = name if parameter.required else f"[{name}]"
            parameter.get_usage_pieces = lambda ctx, usage=usage: [usage]
            shown = ""
        elif match := re.fullmatch(r"<(?:list\[)?(.*?)(?: range)?\]?>(?:\.\.\.)?", shown):
            shown = _WORDS.get(match[1].lower(), match[1])
        parameter.display_type_rich = lambda ctx, shown=shown: shown
