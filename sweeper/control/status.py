"""How a sweep stands, read from its folder alone. It writes nothing and needs no Ray."""

from collections import Counter
from typing import Any, TypedDict

import pyarrow as pa
import pyarrow.compute as pc

from analysis import record
from analysis.record import Sweep, stages
from analysis.record.runs import parameter_of, time_text
from sweeper.control import lock
from sweeper.control.standing import Halted, Standing, halted, halted_as_text, in_progress
from sweeper.events import last_line
from sweeper.gpus import usage
from sweeper.gpus.usage import Usage
from sweeper.messages import clock, counted
from sweeper.planning.manifest import project_folder
from sweeper.project import staleness
from sweeper.project.staleness import Staleness

_FAILURES_LISTED = 20


class Troubled(TypedDict):
    """A run that failed or diverged. `params` has the values that vary in the sweep."""

    run_id: str
    trainable: str
    seed: int
    params: dict[str, Any]
    error: str | None


class Status(TypedDict, total=False):
    """How a sweep stands. The counts are of the runs that its latest spec asks for."""

    name: str
    out: str
    state: str  # queued, running, interrupted or finished
    runs: int
    completed: int
    diverged: int
    pruned: int
    failed: int
    blocked: int  # Only with stages: runs whose parent failed.
    running: int
    pending: int
    may_add: int  # The most runs that `decide` may add.
    stages: dict[str, dict[str, int]]  # Each one's `runs` so far, and how many have `finished`.
    of_earlier_specs: int
    paused: int  # Of the pending runs, those that have a checkpoint.
    halted: dict[str, Halted]  # The first few pending runs that had begun, by id.
    standing: dict[str, Standing]
    steps: dict[str, int]  # These, and `standing`, describe the runs in progress, by id.
    labels: dict[str, str]
    metrics: dict[str, dict[str, Any]]
    cards: list[dict[str, Any]]  # While it runs: the fields of each GPU's `events.CardState`.
    gpu_usage: list[Usage]
    seconds_left: float | None
    driver: dict[str, Any] | None  # Its `host` and `pid`.
    stale: int  # Runs that ran with other code than today's.
    changed: dict[str, int]  # How many of them each changed file affects.
    to_evaluate: int
    failures: list[Troubled]
    divergences: list[Troubled]
    log: list[str]  # The last lines of a job that has not made its folder yet.


def read_status(folder: Sweep) -> Status:
    """Return how a sweep stands. Raises `RecordError` if this is no sweep folder."""
    driver = lock.read_driver(folder)  # first: a run that ends meanwhile is then in the results
    everything, planned = folder.results_table(), folder.plan()
    results = everything.filter(pc.is_in(everything["run_id"], planned))
    counts = Counter(results["status"].to_pylist())
    alive = lock.is_alive(driver)
    recorded = set(results["run_id"].to_pylist()) if alive else set()
    running = {i: steps for i, steps in driver.get("running", {}).items() if i not in recorded}
    running = running if alive else {}
    manifest = folder.manifest()
    searches, decision = folder.planned_searches(), folder.planned_decision()
    may_add = decision.may_add if decision else 0
    is_staged = stages.is_staged(manifest)
    runs = len(planned) + (
        stages.to_come(folder) if is_staged else sum(s.to_come for s in searches)
    )
    pending = runs - len(results) - len(running)
    stale = Staleness(folder, manifest, project_folder(folder, manifest)).of(results)
    evaluating = folder.ledger().evaluating
    times = everything.select(["run_id", "finished_at"]).to_pylist() if evaluating else []
    to_evaluate = sum(evaluating.get(r["run_id"]) == time_text(r["finished_at"]) for r in times)
    unfinished = pending or may_add or to_evaluate
    paused, begun = halted(folder, planned, everything["run_id"], running) if pending else (0, {})
    found: Status = {
        "name": manifest["name"],
        "state": "running" if alive else "interrupted" if unfinished else "finished",
        "runs": runs,
        "completed": counts["completed"],
        "diverged": counts["diverged"],
        "pruned": counts["pruned"],
        "failed": counts["failed"],
        "running": len(running),
        "pending": pending,
        "of_earlier_specs": len(everything) - len(results),
        "paused": paused,
        "halted": begun,
        "standing": {i: each for i, each in driver.get("standing", {}).items() if i in running},
        "steps": running,
        "labels": {i: label for i, label in driver.get("labels", {}).items() if i in running},
        "metrics": {i: latest for i, latest in driver.get("metrics", {}).items() if i in running},
        "cards": driver.get("cards", []) if alive else [],
        "gpu_usage": usage.of(results),
        "seconds_left": driver.get("seconds_left") if alive else None,
        "driver": {"host": driver["host"], "pid": driver["pid"]} if alive else None,
        "out": str(folder),
        "stale": len(stale),
        "changed": staleness.changed_since(stale),
        "to_evaluate": to_evaluate,
        "failures": listing(results, "failed"),
        "divergences": listing(results, "diverged"),
    }
    if is_staged:
        found["blocked"] = counts["blocked"]
        names, done = stages.read(folder), set(results["run_id"].to_pylist())
        found["stages"] = {}
        for run_id in planned.to_pylist():
            own = found["stages"].setdefault(names.get(run_id, ""), {"finished": 0, "runs": 0})
            own["finished"], own["runs"] = own["finished"] + (run_id in done), own["runs"] + 1
    if decision:
        found["may_add"] = may_add
    return found


def listing(results: pa.Table, status: str) -> list[Troubled]:
    """Return the id, configuration and cause of the first few runs that have this status."""
    rows = results.filter(pc.equal(results["status"], status)).slice(0, _FAILURES_LISTED)
    roles = record.describe(results)["roles"] if len(rows) else {}
    names = [name for name in roles if roles[name] == "parameter"]
    varying = [name for name in names if len(results[name].unique()) > 1]
    return [
        Troubled(
            run_id=row["run_id"],
            trainable=row["trainable"],
            seed=row["seed"],
            params={parameter_of(n): row[n] for n in varying or names if row[n] is not None},
            error=last_line(row["error"]),
        )
        for row in rows.to_pylist()
    ]


def listing_as_text(runs: list[Troubled], status: str, count: int) -> list[str]:
    """Return a line for each run of a `listing`, and one for the rest of `count`."""
    lines = []
    for run in runs:
        values = run["params"] | {"seed": run["seed"]}
        label = " ".join([run["trainable"], *(f"{name}={values[name]}" for name in values)])
        lines.append(f"{status}: {run['run_id']} ({label:.300}): {run['error']}")
    if count > len(runs):
        lines.append(f"and {count - len(runs):,} more: see the error column")
    return lines


def as_text(found: Status) -> str:
    """Return what `status` gives, for a terminal."""
    head = f"{found['name']}: {found['state']}"
    if "runs" not in found:  # a job whose folder is not there yet, or cannot be seen from here
        return "\n".join([head, *found["log"]])
    if found["driver"]:
        head += f" (process {found['driver']['pid']} on {found['driver']['host']})"
    if found["seconds_left"] is not None:
        head += f", about {clock(found['seconds_left'])} left"
    lines = [head]
    counts: dict[str, Any] = {**found, "pending": found["pending"] - found["paused"]}
    for name in (*record.STATUSES, "running", "paused", "pending"):
        if (count := counts.get(name)) or name in ("completed", "failed", "pending"):
            lines.append(f"  {name:<10}{count:>8,}")
    lines.append(f"  {'all':<10}{found['runs']:>8,}")
    if by_stage := found.get("stages", {}).items():
        done = (f"{name} {own['finished']:,} of {own['runs']:,}" for name, own in by_stage)
        lines.append(f"Finished: {', '.join(done)}.")
    if found.get("may_add"):
        lines.append(f"Open comparisons may take up to {found['may_add']:,} more runs.")
    if found["labels"]:
        news = found["labels"], found["metrics"], found["standing"]
        lines += ["In progress:", *in_progress(found["running"], *news)]
    if found["halted"]:
        lines += ["Begun:", *halted_as_text(found["halted"])]
    if found["cards"]:
        lines += ["GPUs:", *map(_card_as_text, found["cards"])]
    lines += map(usage.sentence, found["gpu_usage"])
    if found["of_earlier_specs"]:
        lines.append(f"The folder also holds {found['of_earlier_specs']:,} runs of earlier specs.")
    if found["to_evaluate"]:
        lines.append(f"{counted(found['to_evaluate'], 'run')} yet to be evaluated again.")
    if found["stale"]:
        advice = staleness.advice(found["stale"], found["changed"], found["out"])
        lines.append(advice[0].upper() + advice[1:])
    lines += listing_as_text(found["failures"], "failed", found["failed"])
    lines += listing_as_text(found["divergences"], "diverged", found["diverged"])
    return "\n".join(lines)


def _card_as_text(card: dict[str, Any]) -> str:
    use = "" if card["use"] is None else f"{card['use']:.0%} busy"
    memory = f"{card['used_gb']:.1f} of {card['total_gb']:.0f} GB" if card["total_gb"] else ""
    runs = counted(len(card["run_ids"]), "run")
    avoided = f", avoided: {card['avoided']}" if card["avoided"] else ""
    return f"  {card['host']} {card['name']}  {memory:>14}  {use:>9}  {runs}{avoided}"
