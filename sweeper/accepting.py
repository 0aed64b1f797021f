"""Let stale runs count as today's code, after a check on some of them if that is asked for."""

import logging
import math
import shlex
import uuid
from collections.abc import Callable, Collection
from typing import Any

from analysis.record import RunRecord, Sweep, code
from analysis.record.code import Files
from analysis.record.folder import FILES
from search_spaces.identity import exact
from sweeper.messages import counted
from sweeper.planning import manifest
from sweeper.planning.plan import Plan
from sweeper.project import provenance
from sweeper.project.staleness import Staleness
from sweeper.runs import Run
from sweeper.sources.evaluation import run_of, stages_of
from sweeper_common.curves import SECONDS
from sweeper_common.errors import InputError

log = logging.getLogger(__name__)
_FEWEST_CHECKS, _SHARE_CHECKED = 3, 0.25
_CHEAP_SECONDS, _CHEAP_RUNS = 600.0, 200
Repeat = Callable[[list[Run], Sweep], bool]  # It makes runs in a folder, and tells if all ended.


def accept(
    plan: Plan, folder: Sweep, run_ids: list[str], reason: str, repeat: Repeat | None
) -> list[str]:
    """Give these runs today's code, and return the ids of those that got it. It needs the lock.

    With `repeat`, some are run again first. Raises `InputError` unless they repeat exactly.
    """
    records = list(folder.read_runs(dict.fromkeys(run_ids, "")))
    opened: dict[str, Files] = {}
    if repeat:
        records = _checkable(plan, records, stages_of(plan, folder))
        whole = [record for record in records if record.status not in ("pruned", "blocked")]
        if not (repeated := _check(plan, folder, choose_checks(whole), repeat)):
            return []
        for again in repeated:
            files = code.parse(again.provenance["code_files"])
            opened[again.trainable] = _common(opened.get(again.trainable, files), files)
        reason = "; ".join(filter(None, [reason, f"{counted(len(repeated), 'run')} repeated"]))
    staleness = Staleness(folder, folder.manifest(), plan.project.folder, plan.code)
    for record in records:
        origin = record.provenance
        # Today's code may open files that the run's did not, and their edits must count too.
        newer = opened.get(record.trainable) or plan.code.likely(record.trainable, record.params)
        files = newer | staleness.as_of_today(code.parse(origin.get("code_files")))
        note = (
            f"{provenance.now()[:19]}, was {origin.get('code_hash')}: {reason or 'no reason given'}"
        )
        origin["code_accepted"] = "\n".join(filter(None, [origin.get("code_accepted"), note]))
        origin |= code.columns(files)
    folder.rewrite_runs(records)
    return [record.run_id for record in records]


def choose_checks(records: list[RunRecord]) -> list[RunRecord]:
    """Return runs that cover each configuration, as far as that is cheap. New values go first.

    Each trainable and each version of its code is covered in any case.
    """
    versions = code.version_labels(r.provenance.get("code_files") or "" for r in records)
    needed = {r.run_id: {(r.trainable, v)} for r, v in zip(records, versions, strict=True)}
    values = {r.run_id: {(r.trainable, n, exact(v)) for n, v in r.params.items()} for r in records}
    wholes = {r.run_id: (r.trainable, exact(r.params)) for r in records}
    budget = max(_CHEAP_SECONDS, _SHARE_CHECKED * sum(record.duration for record in records))
    most = max(_CHEAP_RUNS, _SHARE_CHECKED * len(records))
    chosen: list[RunRecord] = []
    covered: set[tuple[str, ...]] = set()

    def gain(record: RunRecord) -> tuple[int, int, float]:
        new = needed[record.run_id] - covered, values[record.run_id] - covered
        return len(new[0]), len(new[1]) + (wholes[record.run_id] not in covered), -record.duration

    left = list(records)
    while left:
        is_needed, is_new, _ = gain(best := max(left, key=gain))
        is_cheap = len(chosen) < most and sum(r.duration for r in [*chosen, best]) <= budget
        if not (is_needed or (is_cheap and (is_new or len(chosen) < _FEWEST_CHECKS))):
            break
        chosen.append(best)
        left = [record for record in left if record is not best]
        covered |= needed[best.run_id] | values[best.run_id] | {wholes[best.run_id]}
    if missed := set(wholes.values()) - covered:
        log.warning(
            "%s are not checked, as that would take too long", counted(len(missed), "configuration")
        )
    return chosen


def _checkable(plan: Plan, records: list[RunRecord], staged: Collection[str]) -> list[RunRecord]:
    """A check says nothing of a run that failed, or of a trainable that it cannot run."""
    able = [r for r in records if r.status != "failed" and r.trainable in plan.declarations]
    able = [r for r in able if r.run_id in staged or not (plan.spec.is_staged or r.parents)]
    if len(able) < len(records):
        count = counted(len(records) - len(able), "run")
        log.warning(
            "%s failed, or are of another spec: they cannot be checked, and stay stale", count
        )
    return able


def _check(plan: Plan, folder: Sweep, records: list[RunRecord], repeat: Repeat) -> list[RunRecord]:
    """Return the records of these runs with today's code, or none after a stop."""
    name = f"check-{uuid.uuid4().hex[:8]}"
    scratch = Sweep(folder.run_dir(name))
    stage_of = stages_of(plan, folder)
    runs = [run_of(record, plan.declarations[record.trainable], stage_of) for record in records]
    try:
        manifest.write(scratch, plan, None, {})
        log.info("Checking %s", counted(len(runs), "run"))
        if not (runs and repeat(runs, scratch)):
            return []
        repeated = list(scratch.read_runs({record.run_id: "" for record in records}))
    finally:
        folder.remove_folder(f"{FILES}/{name}")
    for before, again in zip(records, repeated, strict=True):
        if difference := _difference(before, again):
            values = " ".join(
                f"{k}={v}" for k, v in (before.params | {"seed": before.seed}).items()
            )
            raise InputError(
                f"nothing was accepted: {before.run_id} ({values:.300}) does not repeat: "
                f"{difference}. To redo them: sweeper rerun {shlex.quote(str(folder))} --stale"
            )
    return repeated


def _difference(before: RunRecord, again: RunRecord) -> str | None:
    """Return the first value that differs. Today's code may report more than the run's did."""
    if again.status == "failed":
        return f"it fails ({again.error})"
    if len(before.history) != len(again.history):
        return f"it had {len(before.history)} steps, and now has {len(again.history)}"
    steps = enumerate(zip(before.history, again.history, strict=True), 1)
    pairs = [("", (before.metrics, again.metrics)), *((f" at step {n}", p) for n, p in steps)]
    for where, (was, now) in pairs:
        for name in was:
            if name != SECONDS and not _is_same(was[name], now.get(name)):
                return f"{name}{where} was {was[name]!r}, and is now {now.get(name)!r}"
    return None


def _is_same(one: Any, other: Any) -> bool:
    return one == other or all(isinstance(v, float) and math.isnan(v) for v in (one, other))


def _common(one: Files, other: Files) -> Files:
    return {name: digests for name, digests in one.items() if name in other}
