"""What the report says of the runs themselves: their counts, failures, parameters and origin."""

import math
from typing import Any

from analysis.errors import listing
from analysis.run_table import RunTable
from analysis.schema import PROVENANCE, count_groups, is_number
from analysis.text import as_float, describe, is_null, label, plural


def _seed(runs: RunTable) -> list[str]:
    """Return the seed's column, unless it holds placeholders for repeats without a seed."""
    return ["seed"] if runs.schema.paired else []


def counts(runs: RunTable) -> list[str]:
    """Return texts such as "36 runs", "3 seeds" and "1 failed"."""
    frame = runs.rows
    configurations = count_groups(frame, runs.schema.parameters)
    found = [plural(len(frame), "run"), plural(configurations, "configuration")]
    found += [plural(frame[name].nunique(), name) for name in _seed(runs)]
    if "status" in frame:
        found += [f"{n:,} {status}" for status, n in frame["status"].value_counts().items()]
    return found


def failures(runs: RunTable) -> list[dict[str, Any]]:
    """Return the failed and diverged runs, grouped by their cause, the commonest first."""
    if "status" not in runs.frame:
        return []
    frame, names = runs.rows, [*runs.keys(), *_seed(runs)]
    completed = frame[frame["status"] == "completed"]
    expected = [name for name in runs.schema.metrics if completed[name].notna().all()]
    kinds: dict[str, dict[str, Any]] = {}
    for run in frame[frame["status"].isin(["failed", "diverged", "blocked"])].to_dict("records"):
        error = "" if is_null(run.get("error")) else str(run["error"]).strip()
        cause = label(error.splitlines()[-1])[:200] if error else ""
        if not cause and run["status"] == "diverged":
            values = {name: as_float(run[name]) for name in runs.schema.metrics}
            cause = listing(
                f"{name} is {value}"
                for name, value in values.items()
                if math.isinf(value) or (math.isnan(value) and name in expected)
            )
        title = ": ".join(filter(None, [run["status"], cause]))
        about = {"title": title, "status": run["status"], "cause": cause}
        kind = kinds.setdefault(title, about | {"runs": [], "traceback": error[-10_000:]})
        configuration = describe({name: run[name] for name in names})
        kind["runs"].append(
            f"{run['run_id']}: {configuration}" if "run_id" in run else configuration
        )
    return sorted(kinds.values(), key=lambda kind: -len(kind["runs"]))


def facts(runs: RunTable) -> dict[str, dict[str, str]]:
    """Return the values that the parameters take, and where and when the runs were made."""
    frame = runs.rows

    def values(name: str) -> str:
        return listing(map(label, frame[name].dropna().drop_duplicates().sort_values()))

    provenance = {name: values(name) for name in PROVENANCE if name in frame}
    if provenance.get("finished_at"):
        times = frame["finished_at"].dropna().astype(str)  # A CSV file has them as text.
        provenance["finished_at"] = f"{times.min()} to {times.max()}"
    if "duration" in frame and is_number(frame["duration"]) and runs.schema.declared:
        provenance["duration"] = f"{frame['duration'].sum():,.0f} s over all runs"
    return {
        "Parameters": {name: values(name) for name in [*runs.schema.parameters, *_seed(runs)]},
        "Provenance": {name: text for name, text in provenance.items() if text},
    }
