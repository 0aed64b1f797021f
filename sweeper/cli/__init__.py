"""The `sweeper` command. Each command imports what it needs when it runs, so help is quick."""

import logging
import os
import sys
import traceback
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import typer

from sweeper import messages
from sweeper.cli import results
from sweeper.cli.clusters import logs, stop, submit
from sweeper.cli.correcting import accept, drop, evaluate, rerun, restore
from sweeper.cli.flags import BAD_INPUT, INTERRUPTED, OUR_FAULT, PlainHelp, add_command
from sweeper.cli.inspecting import check, list_, plan, status
from sweeper.cli.running import resume, run
from sweeper.version import __version__
from sweeper_common.errors import InputError

log = logging.getLogger(__name__)
app = typer.Typer(
    no_args_is_help=True,
    cls=PlainHelp,
    pretty_exceptions_enable=False,
    epilog="Exit status: 0 done, 1 some runs failed, 2 bad input, 3 interrupted and resumable, "
    "70 a fault in Sweeper.",
)
_PANELS: dict[str, list[Callable[..., None]]] = {
    "Run": [run, resume, plan, status, list_, check],
    "Correct": [drop, restore, rerun, accept, evaluate],
    "Clusters": [submit, logs, stop],
}
for panel, commands in _PANELS.items():
    for command in commands:
        add_command(app, command, panel, command.__name__.rstrip("_"))
results.register(app)


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"seed-sweeper {__version__}")
        raise typer.Exit


@app.callback()
def _about(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version.")
    ] = False,
) -> None:
    """Sweep hyperparameters and seeds, and find out whether A really beats B.

    Try: sweeper run quickstart
    """


def main() -> None:
    """Run the command, and exit with its status."""
    _restart_if_needed()
    for package in ("analysis", "search_spaces", "trainables"):
        messages.show_messages_of(package)
    warnings.showwarning = lambda message, *where: log.warning("%s", message)
    try:
        app(prog_name="sweeper")
    except BrokenPipeError:  # as under `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (InputError, OSError) as error:
        log.error("error: %s", error)
        sys.exit(BAD_INPUT)
    except Exception:
        traceback.print_exc()
        log.error("This is a fault in Sweeper, not in your input. Finished runs are safe.")
        sys.exit(OUR_FAULT)
    except KeyboardInterrupt:
        sys.exit(INTERRUPTED)


def _restart_if_needed() -> None:
    """Python takes these settings only as it starts."""
    settings = {"PYTHONUTF8": "1"} if sys.getfilesystemencoding() == "ascii" else {}
    if {"--in-process", "check"} & set(sys.argv) and "PYTHONHASHSEED" not in os.environ:
        settings["PYTHONHASHSEED"] = "0"  # Sets of text then have the order that they have on Ray.
    is_our_process = Path(sys.argv[0]).name == "sweeper" or sys.orig_argv[1:3] == ["-m", "sweeper"]
    is_new = settings.items() - os.environ.items()
    if is_new and is_our_process and os.name == "posix" and not sys.gettrace():
        os.execve(sys.executable, [sys.executable, *sys.orig_argv[1:]], os.environ | settings)
