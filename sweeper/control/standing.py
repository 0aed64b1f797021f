"""How far the unfinished runs have come, and the line that each gets in a terminal."""

import re
from collections.abc import Collection, Mapping
from typing import Any, TypedDict

import pyarrow as pa
import pyarrow.compute as pc

from analysis.record import Sweep
from analysis.record.folder import CHECKPOINTS, UNFINISHED
from sweeper_common.curves import COUNTERS

RUNS_SHOWN = 8
_METRICS_SHOWN = 3
_LENGTH = re.compile(r"(?:.*\.)?(?:(?:max|n|num|total)[_-])?(?:train[_-])?(epoch|step|iter)\w*s")


class Standing(TypedDict):
    """Where a run is on a worker: `at` is "epoch 49/100", "step 7" or "evaluating"."""

    at: str
    host: str


class Halted(TypedDict):
    """A run that has left its worker unfinished, after so many steps, if they are known."""

    steps: int | None
    has_checkpoint: bool


def position(
    steps: int,
    latest: Mapping[str, Any],
    params: Mapping[str, Any],
    declared: str | None,
    usual: int | None,
) -> str:
    """Return how far a run has come, with the most that it will take if that is known.

    That is a parameter such as `max_epochs`, if the run reports that counter or has `declared` it
    as its length, and else the `usual` number of steps of the finished runs.
    """
    counters = {name: v for name, v in latest.items() if name in COUNTERS}
    for name, most in params.items():
        if (length := _LENGTH.fullmatch(name)) and type(most) is int:
            own = [v for counter, v in counters.items() if length[1] in counter.lower()]
            at = own[0] if own else steps if (name, length[1]) == (declared, "epoch") else None
            if isinstance(at, int | float) and at <= most:
                return f"{length[1]} {at:,.10g}/{most:,}"
    return f"step {steps:,}/{usual:,}" if usual and steps <= usual else f"step {steps:,}"


def in_progress(
    count: int,
    labels: Mapping[str, str],
    metrics: Mapping[str, Mapping[str, Any]],
    standing: Mapping[str, Standing],
) -> list[str]:
    """Return a line for each run in progress that has a label, and one for the rest of `count`."""
    shown = [i for i in labels if i in standing]
    latest = {i: _latest(metrics.get(i, {})) for i in shown}
    left = max((len(standing[i]["at"]) for i in shown), default=0)
    right = max(map(len, latest.values()), default=0)
    lines = [
        f"  {i[:8]}  {standing[i]['at']:<{left}}  {latest[i]:<{right}}{labels[i]}"
        + (f" on {standing[i]['host']}" if standing[i]["host"] else "")
        for i in shown
    ]
    if 0 < len(lines) < count:
        lines.append(f"  and {count - len(lines)} more")
    return lines


def _latest(metrics: Mapping[str, Any]) -> str:
    shown = list(metrics.items())[:_METRICS_SHOWN]
    return "".join(f"{n} {v:.4g}  " if isinstance(v, float) else f"{n} {v}  " for n, v in shown)


def checkpointed(folder: Sweep) -> set[str]:
    """Return the ids of the runs that have a checkpoint."""
    return {name.partition(".")[0] for name in folder.names(CHECKPOINTS)}


def halted(
    folder: Sweep, planned: pa.Array, recorded: pa.ChunkedArray, running: Collection[str]
) -> tuple[int, dict[str, Halted]]:
    """Return how many waiting runs have a checkpoint, and the first few that have begun."""
    saved = checkpointed(folder)
    begun = pa.array(sorted((saved | folder.unfinished_ids()).difference(running)), pa.string())
    is_waiting = pc.and_not(pc.is_in(begun, planned), pc.is_in(begun, recorded.combine_chunks()))
    waiting, found = begun.filter(is_waiting).to_pylist(), {}
    for run_id in waiting[:RUNS_SHOWN]:
        curves = (folder.read_json(f"{UNFINISHED}/{run_id}.json") or {}).get("curves", {})
        steps = max((points[-1][0] for points in curves.values() if points), default=None)
        found[run_id] = Halted(steps=steps, has_checkpoint=run_id in saved)
    return len(saved.intersection(waiting)), found


def halted_as_text(runs: Mapping[str, Halted]) -> list[str]:
    """Return a line for each run."""
    return [
        f"  {run_id[:8]}  "
        + (f"has reached step {run['steps']:,}" if run["steps"] else "has begun")
        + (", and goes on from its checkpoint" if run["has_checkpoint"] else "")
        for run_id, run in runs.items()
    ]
