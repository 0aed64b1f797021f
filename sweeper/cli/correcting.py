"""`drop`, `restore`, `rerun`, `accept` and `evaluate`."""

import logging
import shlex
from typing import TYPE_CHECKING, Annotated, Unpack

import typer

import analysis
import sweeper
from sweeper.cli import running
from sweeper.cli.flags import SOME_FAILED, Folder
from sweeper.messages import counted
from sweeper.options import (
    AcceptOptions,
    DropOptions,
    EvaluateOptions,
    RerunOptions,
    RestoreOptions,
    RunChoice,
)

if TYPE_CHECKING:
    import pandas as pd

More = Annotated[list[str] | None, typer.Argument(hidden=True)]
_RUNS_SHOWN = 20

log = logging.getLogger(__name__)


def drop(out: Folder, more: More = None, **options: Unpack[DropOptions]) -> None:
    """Set runs aside. Tables leave them out, and `resume` runs them again."""
    _add_words(options, more)
    _list(rows := sweeper.drop(out, **options))
    log.info(
        "%s %s aside.", "Would set" if options["dry_run"] else "Set", counted(len(rows), "run")
    )
    if len(rows) and not options["dry_run"]:
        log.info(f"To bring one back: sweeper restore {shlex.quote(out)} --run ID")


def restore(out: Folder, more: More = None, **options: Unpack[RestoreOptions]) -> None:
    """Bring back runs that were dropped, rerun or evaluated again."""
    _add_words(options, more)
    _list(rows := sweeper.restore(out, **options))
    done = "Would restore" if options["dry_run"] else "Restored"
    log.info("%s %s.", done, counted(len(rows), "run"))


def rerun(out: Folder, more: More = None, **options: Unpack[RerunOptions]) -> None:
    """Set runs aside, and run them again."""
    _add_words(options, more)
    if options["dry_run"]:
        _list(rows := sweeper.rerun(out, **options))
        return log.info("Would run %s again.", counted(len(rows), "run"))
    running.conclude(lambda: sweeper.rerun(out, **options))


def accept(out: Folder, more: More = None, **options: Unpack[AcceptOptions]) -> None:
    """Let stale runs count as today's code, after an edit that changes no result."""
    _add_words(options, more)
    with running.exit_if_interrupted():
        rows = sweeper.accept(out, **options)
    log.info("Accepted %s as today's code.", counted(len(rows), "stale run"))


def evaluate(out: Folder, more: More = None, **options: Unpack[EvaluateOptions]) -> None:
    """Compute final metrics again from kept weights, without training."""
    _add_words(options, more)
    with running.exit_if_interrupted():
        rows = sweeper.evaluate(out, **options)
    failed = len(rows.attrs["sweeper"]["unevaluated"])
    if len(rows) > failed:
        print(analysis.render(analysis.overview(rows), "terminal"), flush=True)
    log.info("Evaluated %s again.", counted(len(rows) - failed, "run"))
    if failed:
        log.info("%s kept the earlier metrics. Tracebacks are in logs/.", counted(failed, "run"))
        raise typer.Exit(SOME_FAILED)


def _add_words(choice: RunChoice, more: list[str] | None) -> None:
    """Several conditions or ids may follow one flag. Add each to `where` or to `run`."""
    conditions = [word for word in more or () if set(word) & set("=<>")]
    ids = [word for word in (*(choice.get("run") or ()), *(more or ())) if word not in conditions]
    choice["where"] = [*(choice.get("where") or ()), *conditions] or None
    choice["run"] = ",".join(ids).split(",") if ids else None


def _list(rows: "pd.DataFrame") -> None:
    names = [name for name, role in rows.attrs["sweeper"]["roles"].items() if role == "parameter"]
    names = [name for name in names if len(names) < 6 or rows[name].nunique(dropna=False) > 1]
    names = ["run_id", "trainable", *names, "seed", "status", "dropped_because"]
    if len(rows):
        print(rows[[n for n in names if n in rows]].to_string(index=False, max_rows=_RUNS_SHOWN))
