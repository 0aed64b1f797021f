"""A run's history, and the curves in it.

A history is a list of rows. A row is one moment of the run: the counters that it was logged with,
such as `epoch`, and the values that were logged then. A curve is one metric's values, each at its
counter. Rows of different logs meet by counter.
"""

import itertools
import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

Row = dict[str, Any]

_SPELLINGS = ("epoch", "trainer/global_step", "global_step", "iteration", "iter", "step")
# From the coarsest to the finest. A sweep stores a script's own `step` as `reported/step`.
COUNTERS = (*(n for name in _SPELLINGS for n in (name, name.capitalize())), "reported/step")
SECONDS = "elapsed_seconds"
WALL_TIME = "_wall_time"  # A log's clock reading, until it is known when the run started.
NO_RESULTS = frozenset({*COUNTERS, SECONDS, WALL_TIME})


def is_counter(name: str) -> bool:
    """Tell whether a name counts a run's progress or time, and so is no result."""
    return name in NO_RESULTS


def is_loss(name: str) -> bool:
    """Tell whether a metric is a loss. A run whose loss is not finite has diverged as a whole."""
    return "loss" in name.lower()


def counters_of(row: Mapping[str, Any]) -> dict[str, float]:
    """Return the counters at which a row was logged, the coarsest first."""
    return {
        name: row[name]
        for name in COUNTERS
        if name in row and type(row[name]) in (int, float) and math.isfinite(row[name])
    }


def metrics_of(rows: Iterable[Row]) -> set[str]:
    """Return the names of the results in these rows."""
    return set().union(*rows) - NO_RESULTS


def counter_of(rows: Sequence[Row], metric: str) -> str | None:
    """Return the finest counter that rises along all of a metric's values, or None."""
    points = [counters_of(row) for row in rows if metric in row]
    for name in reversed(COUNTERS):
        xs = [point.get(name, math.nan) for point in points]
        if xs and name in points[0] and _never_falls(xs) and (xs[0] < xs[-1] or len(xs) == 1):
            return name
    return None


def last_values(rows: Iterable[Row]) -> Row:
    """Return the last value under each name."""
    last: Row = {}
    for row in rows:
        last.update(row)
    return last


def has_diverged(last: Mapping[str, Any], first: Mapping[str, Any]) -> bool:
    """Tell whether a loss, or a metric that began as a number, ended as NaN or infinity.

    Some libraries report NaN throughout for a figure that they never compute.
    """

    def is_broken(value: Any) -> bool:
        return isinstance(value, float) and not math.isfinite(value)

    broken = [name for name, value in last.items() if is_broken(value)]
    return any(is_loss(name) or not is_broken(first.get(name)) for name in broken)


def with_counters(rows: Sequence[Row]) -> list[Row]:
    """Give each row that has no counter those of the row before it.

    A log that starts with such rows and ends with a counter names the epoch after its values, so
    there they come from the next row. A value that is logged only once, as a test score or a count
    of parameters is, belongs to no epoch.
    """
    positions = [counters_of(row) for row in rows]
    if all(positions) or not any(positions):
        return list(rows)
    alone = _logged_once(rows)
    order = [index for index in range(len(rows)) if positions[index] or not alone[index]]
    if not positions[order[0]] and positions[order[-1]]:
        order.reverse()
    filled, latest = list(rows), dict[str, float]()
    for index in order:
        latest = positions[index] or latest
        filled[index] = latest | rows[index]
    return filled


def joined(logs: Iterable[Sequence[Row]]) -> list[Row]:
    """Return one history for several logs of a run, with one row for the values of one moment.

    Values meet where their counters agree. Logs that share no counter meet row by row only if they
    have equally many rows.
    """
    parts = sorted(filter(None, map(_moments, logs)), key=len, reverse=True)
    if len(parts) < 2:
        return parts[0] if parts else []
    counters = [{name for row in rows for name in counters_of(row)} for rows in parts]
    sort_by = [name for name in COUNTERS if all(_rises(rows, name) for rows in parts)]
    history = _History()
    placed: list[tuple[set[str], list[Row]]] = []  # Each log's counters, and where its curves went.
    for rows, own in zip(parts, counters, strict=True):
        alone = _logged_once(rows)
        length = alone.count(False)
        unrelated = (at for other, at in placed if len(at) == length and not own & other)
        twins = iter(next(unrelated, ()))
        places = [
            history.add(row, None if is_alone else next(twins, None))
            for row, is_alone in zip(rows, alone, strict=True)
        ]
        placed.append((own, list(itertools.compress(places, (not each for each in alone)))))
    return _sorted_by(history.rows, sort_by[-1]) if sort_by else history.rows


def without_redone(rows: list[Row]) -> list[Row]:
    """Leave out the values that a run logged again after it went back to a checkpoint.

    Each metric is looked at alone, as one may count batches and another epochs. A single value
    out of order, such as that of a validation before training resumes, replaces nothing, and is
    left out itself if it goes back to the start.
    """
    positions = [tuple(counters_of(row).values()) for row in rows]
    if all(earlier < later for earlier, later in itertools.pairwise(positions)):
        return rows
    points: dict[str, list[int]] = {}
    for index, row in enumerate(rows):
        for name in row.keys() - NO_RESULTS if positions[index] else ():
            if row[name] is not None:
                points.setdefault(name, []).append(index)
    result = [dict(row) for row in rows]
    for name, indices in points.items():
        for place in _redone([positions[index] for index in indices]):
            del result[indices[place]][name]
    return [row for row in result if row.keys() - NO_RESULTS]


def _redone(positions: list[tuple[float, ...]]) -> Iterator[int]:
    """Yield the places of one metric's values that do not count."""
    # Many values at one position are batches of an epoch, or episodes that ended together.
    ties = sum(earlier == later for earlier, later in itertools.pairwise(positions))
    ties_are_redone = ties <= 2 and 3 * ties < len(positions)
    kept: list[int] = []
    for place, (at, following) in enumerate(itertools.zip_longest(positions, positions[1:])):
        if kept and at < positions[kept[-1]]:
            next_was = next(positions[each] for each in kept if positions[each] > at)
            middle = positions[kept[len(kept) // 2]]
            is_stray = following is None or following > max(next_was, middle)
            if is_stray and at <= positions[kept[0]]:
                yield place
                continue
        if kept and (at < positions[kept[-1]] or (ties_are_redone and at == positions[kept[-1]])):
            while kept and positions[kept[-1]] >= at:
                yield kept.pop()
        kept.append(place)


class _History:
    """Rows that later rows can join."""

    def __init__(self) -> None:
        self.rows: list[Row] = []
        self._latest: dict[tuple[str, float], Row] = {}  # by a counter and its value

    def add(self, row: Row, partner: Row | None, neighbour: Row | None = None) -> Row:
        """Join a row to its partner, the row at its counters or its neighbour, or else append it.

        Return the row that now has its values. That row's time is the later of the two.
        """
        counters = counters_of(row).items()
        for target in (partner, *map(self._latest.get, reversed(counters)), neighbour):
            if target is not None and _fits(row, target):
                clock = max(row.get(WALL_TIME, 0), target.get(WALL_TIME, 0))
                target.update(row, **{WALL_TIME: clock} if clock else {})
                break
        else:
            self.rows.append(target := dict(row))
        for counter in counters:
            if target is self.rows[-1] or counter not in self._latest:
                self._latest[counter] = target
        return target


def _fits(row: Row, target: Row) -> bool:
    shared = (row.keys() & target.keys()) - {SECONDS, WALL_TIME}
    return shared <= NO_RESULTS and all(row[name] == target[name] for name in shared)


def _moments(rows: Sequence[Row]) -> list[Row]:
    """Join the rows of one log that give different metrics of one moment.

    Metrics that are logged equally often, as `val_acc` and `test_acc` are, stay together even if
    other rows lie between them.
    """
    if all(row.keys() == rows[0].keys() for row in rows):  # None can join another.
        return [dict(row) for row in rows] if metrics_of(rows[:1]) else []
    rows = [row for row in with_counters(rows) if row.keys() - NO_RESULTS]
    counts = Counter(itertools.chain.from_iterable(rows))
    history, before, kind_before = _History(), None, None
    partners: dict[tuple[str, int], Row] = {}
    for row, is_alone in zip(rows, _logged_once(rows), strict=True):
        kind = "counted" if counters_of(row) else "alone" if is_alone else "uncounted"
        rhythm = kind, min(counts[name] for name in row.keys() - NO_RESULTS)
        before = history.add(row, partners.get(rhythm), before if kind == kind_before else None)
        partners[rhythm], kind_before = before, kind
    return history.rows


def _logged_once(rows: Sequence[Row]) -> list[bool]:
    """Tell of each row whether it lies outside the curves: only it has its metrics."""
    counts = Counter(itertools.chain.from_iterable(rows))
    recurring = {name for name, count in counts.items() if count > 1} - NO_RESULTS
    return [bool(recurring) and recurring.isdisjoint(row) for row in rows]


def _never_falls(values: Sequence[Any]) -> bool:
    return all(earlier <= later for earlier, later in itertools.pairwise(values))


def _rises(rows: Sequence[Row], counter: str) -> bool:
    values = [counters_of(row).get(counter) for row in rows if counter in row]
    return bool(values) and None not in values and _never_falls(values)


def _sorted_by(rows: list[Row], counter: str) -> list[Row]:
    """A row without the counter stays behind the row before it."""
    keys = [-math.inf]
    for row in rows:
        keys.append(counters_of(row).get(counter, keys[-1]))
    del keys[0]
    return [rows[index] for index in sorted(range(len(rows)), key=keys.__getitem__)]
