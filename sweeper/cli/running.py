"""`run` and `resume`."""

import contextlib
import logging
import shlex
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Unpack

import typer

import analysis
import sweeper
from sweeper.cli.flags import INTERRUPTED, SOME_FAILED, Folder, Out, SpecArgument
from sweeper.messages import counted
from sweeper.options import ResumeOptions, RunOptions

if TYPE_CHECKING:
    import pandas as pd

_MOST_ROWS = 32  # Of a table of verdicts.

log = logging.getLogger(__name__)


def run(spec: SpecArgument, out: Out = None, **options: Unpack[RunOptions]) -> None:
    """Run what the spec asks for and the folder lacks."""
    with _log_kept(out, options):
        conclude(lambda: sweeper.run(spec, out, **options))


def resume(out: Folder, **options: Unpack[ResumeOptions]) -> None:
    """Go on with the sweep that was last run in a folder."""
    with _log_kept(out, options):
        conclude(lambda: sweeper.resume(out, **options))


def _log_kept(out: str | None, options: ResumeOptions) -> contextlib.AbstractContextManager[None]:
    if not (out and options.get("address")):
        return contextlib.nullcontext()
    from analysis.record import Sweep
    from sweeper.cluster import driver_log

    return driver_log.kept(Sweep(out))


@contextlib.contextmanager
def exit_if_interrupted() -> Iterator[None]:
    """If the sweep in the block is interrupted, say how to go on, and exit."""
    try:
        yield
    except sweeper.Interrupted as stopped:
        log.info(f"The sweep was {stopped}.")
        if stopped.out and stopped.results is not None:
            log.info(f"{counted(len(stopped.results), 'run')} finished so far. To go on:")
            log.info(f"  sweeper resume {shlex.quote(stopped.out)}")
        raise typer.Exit(INTERRUPTED) from None


def _show_verdicts(results: "pd.DataFrame") -> None:
    """Print what ends a sweep with `decide`: the means and the verdicts."""
    from analysis.run_table import RunTable

    decision, verdicts = RunTable.of(results).decision, analysis.verdict(results)
    tables = [verdicts]
    if len(verdicts) > _MOST_ROWS:
        tables = [analysis.overview(results)]
    elif decision and decision.log.metric in results:
        tables.insert(0, analysis.table(results, decision.log.metric, best_per=decision.log.within))
    typer.echo("\n\n".join(analysis.render(table, "terminal") for table in tables).encode())


def _show_findings(results: "pd.DataFrame") -> None:
    """Print the sentences that the report opens with, one to a line."""
    from analysis.conclusions import Review

    review = Review(results, None, None, None, "auto", {})
    if sentences := review.sentences + review.more:
        typer.echo("\n".join(["", *sentences]).encode())


def conclude(sweep: Callable[[], "pd.DataFrame"]) -> None:
    """Print the table, the folder and the findings, and exit with the sweep's status."""
    from analysis.selection.outcomes import with_outcomes
    from analysis.selection.reading import read_table

    with exit_if_interrupted():
        results = sweep()
    status = results["status"].astype(object)
    if len(results):
        table, early = with_outcomes(read_table(results))
        status = status.mask(results["run_id"].isin(table.frame["run_id"][early]), "ended early")
    out, counts = results.attrs["sweeper"]["out"], status.value_counts()
    decides = "decision" in results.attrs["sweeper"]
    has_results = counts.get("failed", 0) + counts.get("blocked", 0) < len(results)
    if has_results:
        if (results["phase"] != "grid").any():
            print(analysis.render(analysis.winners(out), "terminal"), end="\n\n")
        if not decides and (results["phase"] != "search").any():
            print(analysis.render(analysis.overview(results), "terminal"), flush=True)
    log.info(
        ", ".join(f"{count:,} {status}" for status, count in counts.items()) + f". Results: {out}"
    )
    if decides and has_results:
        _show_verdicts(results)
    if has_results:
        _show_findings(results)
    if "failed" in counts:
        log.info("Tracebacks are in the error column and in logs/. After a fix:")
        log.info(f"  sweeper resume {shlex.quote(out)} --retry-failed")
    if {"failed", "blocked", "ended early"} & set(counts.index):
        raise typer.Exit(SOME_FAILED)
