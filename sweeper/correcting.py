"""Correct a record: drop, restore, rerun, accept or evaluate runs. Nothing is ever destroyed.

In each function, `where` is as in `analysis`, `run` has ids or their starts, and `stale` means the
runs that ran with other code than today's. A run must meet all that are given. Each function raises
`InputError` if a condition or an id matches no run, or if a driver holds the folder.
"""

import contextlib
import logging
from collections.abc import Iterator
from typing import Any, Unpack

import pandas as pd

from analysis import record
from analysis.record import Sweep, code
from analysis.record.folder import WEIGHTS, Location
from sweeper import accepting, api
from sweeper.accepting import Repeat
from sweeper.control import choosing
from sweeper.control.choosing import Choice
from sweeper.control.lock import DriverLock
from sweeper.messages import counted
from sweeper.options import (
    AcceptOptions,
    DropOptions,
    EvaluateOptions,
    RerunOptions,
    RestoreOptions,
)
from sweeper.planning import manifest
from sweeper.planning.plan import Plan
from sweeper.project.staleness import Staleness
from sweeper.sources.choice import source_for
from sweeper.sweep import Correction
from sweeper.worker import workplace
from sweeper_common.errors import InputError
from sweeper_common.options import keywords

log = logging.getLogger(__name__)
_ANY = "--where, --run or --stale"


@keywords
def drop(out: Location, **options: Unpack[DropOptions]) -> pd.DataFrame:
    """Set runs aside, with their weights and files, and return their rows.

    Their descendants go with them. All then count as not done, so `resume` runs those that the spec
    asks for.
    """
    folder, choice = Sweep(out), Choice(options["where"], options["run"], options["stale"])
    choice.require(_ANY)
    with _locked(folder, options["dry_run"]):
        rows = choosing.with_descendants(folder, _chosen(folder, choice))
        if not options["dry_run"]:
            _set_aside(folder, rows, choice, options["reason"] or "dropped")
    _warn_about_searches(folder, rows, "until `sweeper resume` has run them again")
    return rows


@keywords
def restore(out: Location, **options: Unpack[RestoreOptions]) -> pd.DataFrame:
    """Bring back runs that were set aside, and return their rows.

    Of a run's versions, the last to be set aside that meets the conditions comes back. A run that
    has taken its place is set aside in turn, and so are its descendants. Those that were set aside
    with the run come back with it.
    """
    folder, choice = Sweep(out), Choice(options["where"], options["run"])
    choice.require("--where or --run")
    with _locked(folder, options["dry_run"]):
        aside = choosing.set_aside(folder)
        rows = choice.of(aside, f"{folder} has set aside no run")
        rows = rows.drop_duplicates("run_id", keep="last")
        versions = dict(zip(rows["run_id"], rows["dropped_to"], strict=True))
        if folder.manifest()["stages"]:
            versions = choosing.restored_with_descendants(folder, versions)
            rows = aside[aside["run_id"].map(versions) == aside["dropped_to"]]
        if not options["dry_run"]:
            folder.replace_runs(versions, "replaced by a restored run")
    _warn_about_searches(folder, rows, "until the next `sweeper resume`")
    return rows


@keywords
def rerun(out: Location, **options: Unpack[RerunOptions]) -> pd.DataFrame:
    """Drop runs and then resume, with the options of `resume`. Returns and raises as that does.

    Runs of earlier specs stay, as they would not be run again, and nothing is dropped if today's
    code cannot be planned. With `dry_run`, this only returns the rows that it would drop.
    """
    choice, winners = Choice(options["where"], options["run"], options["stale"]), {}
    choice.require(_ANY)

    def to_redo(plan: Plan, folder: Sweep) -> pd.DataFrame:
        rows = _chosen(folder, choice, plan)
        asked = source_for(plan, folder).start(set(folder.run_ids()))
        is_asked = rows["run_id"].isin([*folder.plan().to_pylist()] if plan.spec.search else [])
        is_asked |= rows["run_id"].isin([run.run_id for run in asked])
        if not is_asked.all():
            log.warning(
                f"{counted((~is_asked).sum(), 'run')} of earlier specs would not be run again, and "
                "stay as they are. `sweeper drop` sets such runs aside"
            )
        return choosing.with_descendants(folder, rows[is_asked])

    def drop_them(plan: Plan, folder: Sweep, _: Repeat) -> None:
        rows = to_redo(plan, folder)
        winners.update(_winners(folder))
        _set_aside(folder, rows, choice, options["reason"] or "run again", plan)
        log.info("Set %s aside.", counted(len(rows), "run"))
        _warn_about_searches(folder, rows, "until they have run again")

    planning = api.planned_again(Sweep(out), options["resources"])
    if options["dry_run"]:
        with planning as plan:
            return to_redo(plan, Sweep(out))
    results = api.carry_out(planning, out, options, Correction(drop_them, then_resume=True))
    for search_id, winner in _winners(Sweep(out)).items():
        if (was := winners.get(search_id, winner)) != winner:
            log.info("A search has a new winner: %s, in place of %s.", winner, was)
    return results


@keywords
def accept(out: Location, **options: Unpack[AcceptOptions]) -> pd.DataFrame:
    """Let stale runs count as today's code, and return their rows.

    With `check`, a few are first run again, as `resume` would. If one does not repeat exactly, this
    accepts nothing and raises `InputError`. `code_accepted` keeps the time, old hash and `reason`.
    """
    choice, accepted = Choice(options["where"], options["run"], stale=True), []

    def accept_them(plan: Plan, folder: Sweep, repeat: Repeat | None) -> None:
        if run_ids := list(_chosen(folder, choice, plan)["run_id"]):
            accepted.extend(accepting.accept(plan, folder, run_ids, options["reason"], repeat))
        if not (choice.where or choice.run) and (accepted or not repeat):
            today = _staleness(folder, plan).as_of_today
            for begun in folder.begun_runs():  # What they have saved so far is accepted too.
                begun.code_files = code.as_text(today(code.parse(begun.code_files)))
                folder.write_begun(begun)

    planning = api.planned_again(Sweep(out), options["resources"])
    if options["check"]:
        api.carry_out(planning, out, options, Correction(accept_them))
    else:
        with planning as plan, _locked(Sweep(out), dry_run=False):
            accept_them(plan, Sweep(out), None)
    rows = Sweep(out).results_frame()
    return rows[rows["run_id"].isin(accepted)]


@keywords
def evaluate(out: Location, **options: Unpack[EvaluateOptions]) -> pd.DataFrame:
    """Compute final metrics again from kept state or weights, and return those runs' rows.

    Without a choice, this takes all runs that have kept any. It takes the options of `resume`, and
    is interrupted and taken up again as that is. The earlier records are set aside. The ids of
    runs whose evaluation failed, which stay as they were, are in `attrs["sweeper"]["unevaluated"]`.
    """
    choice, before = Choice(options["where"], options["run"], options["stale"]), {}

    def open_evaluation(plan: Plan, folder: Sweep, _: Repeat) -> None:
        rows = _chosen(folder, choice, plan)
        kept = {name.partition(".")[0] for name in folder.names(WEIGHTS)}
        able = rows["run_id"].isin(kept) & rows["status"].isin(["completed", "diverged", "pruned"])
        able &= rows["trainable"].isin(plan.declarations)
        why = "only the classes of today's spec keep weights or state, and only when a run ends"
        if len(rows) and not able.any():
            raise InputError(f"none of these runs can be evaluated again: {why}")
        if not able.all():
            log.warning("%s left as before: %s", counted((~able).sum(), "run"), why)
        chosen = dict(zip(rows["run_id"][able], rows["finished_at"][able], strict=True))
        today = code.merged(*(plan.code.likely(name, {}) for name in plan.code.own))
        folder.open_evaluation(chosen, f"{choice} with {code.columns(today)['code_hash']}")
        before.update(folder.ledger().evaluating)
        _warn_about_searches(folder, rows[able], "until the next `sweeper resume`")

    planning = api.planned_again(Sweep(out), options["resources"])
    rows = api.carry_out(planning, out, options, Correction(open_evaluation))
    is_old = rows["finished_at"] == pd.to_datetime(rows["run_id"].map(before), utc=True)
    rows.attrs["sweeper"]["unevaluated"] = list(rows["run_id"][is_old])
    return rows


@contextlib.contextmanager
def _locked(folder: Sweep, dry_run: bool) -> Iterator[None]:
    folder.manifest()
    with contextlib.nullcontext() if dry_run else DriverLock(folder):
        if not dry_run:
            workplace.clear(folder)
            folder.settle()
        yield


def _chosen(folder: Sweep, choice: Choice, plan: Plan | None = None) -> pd.DataFrame:
    results = folder.results_table()
    stale = _staleness(folder, plan).of(results) if choice.stale else {}
    return choice.of(record.as_frame(results, folder), f"{folder} has no finished run", stale)


def _staleness(folder: Sweep, plan: Plan | None) -> Staleness:
    stored = folder.manifest()
    project = plan.project.folder if plan else manifest.project_folder(folder, stored)
    return Staleness(folder, stored, project, plan.code if plan else None)


def _set_aside(
    folder: Sweep, rows: pd.DataFrame, choice: Choice, reason: str, plan: Plan | None = None
) -> None:
    """Set these rows aside. A plain `--stale` also takes the files of stale unfinished runs."""
    notes = folder.begun_runs() if choice == Choice(stale=True) else []
    finished = folder.run_ids()
    saved = {begun.run_id: begun.code_files for begun in notes if begun.run_id not in finished}
    begun = _staleness(folder, plan).of_files(saved)
    folder.replace_runs(dict.fromkeys([*rows["run_id"], *begun]), reason)


def _winners(folder: Sweep) -> dict[str, Any]:
    logs = folder.planned_searches()
    return {s.search_id: s.candidates[s.winner] for s in logs if s.winner is not None}


def _warn_about_searches(folder: Sweep, rows: pd.DataFrame, until: str) -> None:
    run_ids = set(rows["run_id"])
    for search in folder.searches():
        if count := len(run_ids.intersection(run.run_id for run in search.runs)):
            winner = "none" if search.winner is None else search.candidates[search.winner]
            log.warning(
                f"a search of {search.trainable} learnt from {count} of these runs. Its winner "
                f"({winner}) stands {until}, and the same candidates then race again. "
                "For new candidates, search in a new folder"
            )
