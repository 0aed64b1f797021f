"""Make one log of what several attempts at a run have written to one source."""

import hashlib
import json
from collections import Counter

from sweeper_common.curves import NO_RESULTS, WALL_TIME, Row, counters_of, metrics_of


def still_valid(old: list[Row], new: list[Row]) -> list[Row] | None:
    """Return the rows of earlier attempts that a new attempt has not done again.

    A counter such as `epoch` shows where the new attempt set in, and so does a row that repeats an
    old one exactly. With neither, return None.
    """
    if (kept := before_counter(old, new)) is not None:
        return kept
    counts = [Counter(name for row in rows for name in row) for rows in (old, new)]
    recurring = {name for each in counts for name in each if each[name] > 1} - NO_RESULTS
    opening = metrics_of(new) - recurring
    old = [row for row in old if not recurring.isdisjoint(row) or opening.isdisjoint(row)]
    if recurring.isdisjoint(metrics_of(old) & metrics_of(new)):
        return old
    texts = [as_text(row) for row in old]
    text = as_text(next(row for row in new if not recurring.isdisjoint(row)))
    return old[: texts.index(text)] if text in texts else None


def doubt(metrics: list[str]) -> str:
    """Return the warning for curves whose attempts cannot be put in order."""
    return (
        "nothing shows whether a stopped run went on or started over, so its curve of "
        f"{', '.join(metrics)} is not kept. Report an `epoch` or a `step` with the values"
    )


def before_counter(old: list[Row], new: list[Row]) -> list[Row] | None:
    """Return the old rows from before the new ones' first counter, or None if no counter moves."""
    first = next((row for row in new if counters_of(row)), None)
    if not (first and _shows_progress(old, new, first)):
        return None
    cut = next((i for i, row in enumerate(old) if _is_redone(row, first)), len(old))
    # What a script prints whenever it starts, such as its settings, counts once too.
    opening = metrics_of(new[: new.index(first)])
    return [row for row in old[:cut] if counters_of(row) or opening.isdisjoint(row)]


def continued(kept: list[Row], new: list[Row], spent: float = 0) -> list[Row]:
    """Return both, with the new rows' seconds counted on from the kept ones', or from `spent`."""
    spent = max(spent, seconds_of(kept))
    return kept + [row | {WALL_TIME: row[WALL_TIME] + spent} for row in new]


def seconds_of(rows: list[Row]) -> float:
    """Return the time of the latest row."""
    return max((row.get(WALL_TIME, 0) for row in rows), default=0)


def as_text(row: Row) -> str:
    """Return a row's values in a form in which NaN equals NaN."""
    values = {name: value for name, value in row.items() if value is not None and name != WALL_TIME}
    return json.dumps(values, sort_keys=True)


def digest(rows: list[Row]) -> str:
    """Return a hash of these rows' values."""
    return hashlib.sha256(f"[{', '.join(map(as_text, rows))}]".encode()).hexdigest()


def _shows_progress(old: list[Row], new: list[Row], first: Row) -> bool:
    """A printed setting such as `epoch: 100` looks like a counter, but never moves."""
    names = counters_of(first).keys() & {name for row in old for name in counters_of(row)}
    values = [{counters_of(row).get(name) for row in old + new} - {None} for name in names]
    return any(len(each) > 1 or each <= {0, 1} for each in values)


def _is_redone(row: Row, first: Row) -> bool:
    was, now = counters_of(row), counters_of(first)
    shared = [name for name in was if name in now]
    results = first.keys() - NO_RESULTS
    is_alike = not results or not results.isdisjoint(row)
    return bool(shared) and is_alike and [was[n] for n in shared] >= [now[n] for n in shared]
