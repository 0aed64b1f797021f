"""Join the rows of a short run and of the longer one that starts with its files.

Unlike a stopped run, a short run has ended well at a known length. So the number of new rows shows
whether the code went on or started over, even where no counter does.
"""

import json
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from sweeper_common.curves import NO_RESULTS, WALL_TIME, Row, counters_of
from sweeper_common.files import replacing
from trainables.command import attempts
from trainables.command.arguments import OURS

NOTE = f"{OURS}/continued.json"  # It names the `Donor`, or is null in a short run that has none.
GUESSED = (
    "nothing shows at which step a continued run set in, so its curve may have a step twice or "
    "lack one. Report an `epoch` or a `step` with the values"
)
_REPLAY_SHARE = 0.1  # Rows that come again in this share of their time were not trained again.


class Donor(NamedTuple):
    """A short run, its length and its training time. `goal` is the longer run's length."""

    run_id: str
    length: float
    goal: float
    seconds: float


class Joint(NamedTuple):
    """The old rows that hold, and the new ones. `went_on` is None if the rows are no curve."""

    kept: list[Row]
    new: list[Row]
    went_on: bool | None
    is_guess: bool = False


def write_note(folder: Path, donor: Donor | None) -> None:
    """Say in a run's folder what the run goes on from. Raises `OSError`."""
    (folder / OURS).mkdir(exist_ok=True)
    with replacing(folder / NOTE, durable=False) as partial:
        partial.write_text(json.dumps(donor))


def donor_of(folder: Path) -> Donor | None:
    """Return the short run that the run in this folder goes on from."""
    try:
        note = json.loads((folder / NOTE).read_bytes())
    except (OSError, ValueError):
        return None
    return Donor(*note) if note else None


def counts_of(rows: list[Row]) -> Counter[str]:
    """Return how many values each metric has."""
    return Counter(name for row in rows for name in row if name not in NO_RESULTS)


def join(
    old: list[Row],
    new: list[Row],
    donor: Donor,
    counts: Mapping[str, int] | None,
    is_new_file: bool = False,
) -> Joint:
    """Join an attempt's rows to the `old` ones: the donor's, and those of stopped attempts.

    `counts` are the donor's `counts_of`, or None while the attempt has not reached the end.
    """
    before, now = counts_of(old), counts_of(new)
    if not (shared := sorted(before.keys() & now.keys())):
        return Joint(old, new, None)
    main = max(shared, key=lambda name: before[name] + now[name])
    if counts and before[main] == now[main] == 1 and _is_summary(old, new, main, donor):
        return Joint([row for row in old if now.keys().isdisjoint(row)], new, None)
    if counts:
        old = _without_single_values(old, new, main)
    if replayed := _replayed(old, new, main, is_new_file):
        return Joint(old[:replayed], new[replayed:], True)
    places = [index for index, row in enumerate(old) if main in row]
    was, fresh = _texts(old, main, shared), _texts(new, main, shared)
    count = counts.get(main, 0) if counts else 0
    if (kept := attempts.before_counter(old, new)) is not None:
        went_on = any(main in row for row in kept)
        is_rest = count and (len(was) + len(fresh)) * donor.length == count * donor.goal
        if not went_on and is_rest and was[0] != fresh[0]:  # Its counter begins with each start.
            return Joint(old, _counted_on(old, new), True)
        return Joint(kept if went_on else [], new, went_on)
    held, is_guess = _how_many_hold(was, fresh, _totals(count, donor)), False
    if held is None:
        held, is_guess = _estimate(len(was), len(fresh), count, donor)
    return Joint(old[: [*places, len(old)][held]] if held else [], new, bool(held), is_guess)


def _is_summary(old: list[Row], new: list[Row], main: str, donor: Donor) -> bool:
    """Tell whether a single row in each run is its result, and no point of a sparse curve."""
    was, now = (next(counters_of(row) for row in rows if main in row) for rows in (old, new))
    if name := next((name for name in now if name in was), None):
        return now[name] > max(1, 2 * was[name])
    return donor.goal - donor.length > 1


def _without_single_values(old: list[Row], new: list[Row], main: str) -> list[Row]:
    """Leave out what the code reports once as it starts or ends, such as a test score."""
    before, now = counts_of(old), counts_of(new)
    if now[main] < 2:
        return old
    places = [index for index, row in enumerate(new) if main in row]
    ends = new[: places[0]] + new[places[-1] :]
    # A metric that comes at intervals would have come twice in twice as many steps.
    ends = [row for row in ends if not counters_of(row) or now[main] >= 2 * (before[main] - 1)]
    single = {name for name in counts_of(ends) if before[name] == now[name] == 1}
    rows: list[Row] = []
    for row in old:
        rest = {name: value for name, value in row.items() if name not in single}
        at = counters_of(row)
        is_again = bool(rows and at and at == counters_of(rows[-1]) and main in rows[-1])
        if len(rest) == len(row) or (rest.keys() - NO_RESULTS and not is_again):
            rows.append(rest)
    return rows if any(main in row for row in rows) else old


def _replayed(old: list[Row], new: list[Row], main: str, is_new_file: bool) -> int:
    """Return how many of the new rows are the old curve, written out again from a checkpoint."""
    pairs = enumerate(zip(old, new, strict=False))
    differing = (i for i, (one, other) in pairs if attempts.as_text(one) != attempts.as_text(other))
    same = next(differing, min(len(old), len(new)))
    if not same or any(main in row for row in old[same:]):
        return 0
    if len(set(map(attempts.as_text, old[:same]))) == 1 and not counters_of(old[0]):
        return 0  # The curve may just be flat.
    is_quick = new[same - 1][WALL_TIME] < _REPLAY_SHARE * old[same - 1][WALL_TIME]
    return same if is_new_file or is_quick else 0


def _texts(rows: list[Row], main: str, names: list[str]) -> list[str]:
    return [attempts.as_text({n: row.get(n) for n in names}) for row in rows if main in row]


def _totals(count: int, donor: Donor) -> list[tuple[float, int]]:
    """Return the numbers of rows that a whole run may have, the likeliest first.

    Each comes with the number of rows that every start adds, such as a first validation.
    """
    if not count:
        return []
    ratio = donor.goal / donor.length
    # The short run may have had a row for each step, and have stopped early or lost some.
    lacking = [(donor.goal, 0), (count + donor.goal - donor.length, 0)] * (count < donor.length)
    has_extra = count > 1 and (count - 1) % donor.length == 0
    return [*lacking, (count * ratio, 0), *[((count - 1) * ratio + 1, 1)] * has_extra]


def _how_many_hold(old: list[str], new: list[str], totals: list[tuple[float, int]]) -> int | None:
    """Return how many old rows hold, if repeated rows or the number of rows show that."""
    starts = (i for i, text in enumerate(old) if text == new[0])
    again = next((i for i in starts if old[i : i + len(new)] == new[: len(old) - i]), None)
    if again is not None and len(set(old[again : again + len(new)])) > 1:
        return again
    for total, extra in totals:
        for held in (len(old), len(old) - extra, 0):
            if abs(held + len(new) - total) < 0.5:
                return held
    # One value that comes again and again is a plateau, which says nothing.
    is_telling = old.count(new[0]) == new.count(new[0]) == 1
    return again if is_telling else None


def _estimate(old: int, new: int, count: int, donor: Donor) -> tuple[int, bool]:
    """Return how many old rows hold if no number fits, and whether that is a guess."""
    ratio = donor.goal / donor.length
    if not count or old + new <= count * ratio:  # It is not over yet, or it has stopped early.
        return old, False
    if count % donor.length == 0 and new < count * ratio:  # Its checkpoint was an earlier one.
        return round(count * ratio) - new, True
    if count < donor.length:  # Rows come at intervals, and the short run ended within one.
        if old + new < (count + 1) * ratio:
            return old, new == (count - 1) * ratio + 1  # So many are a whole run's, too.
        if (count - 1) * ratio < new < (count + 1) * ratio:
            return 0, False
    return old, True


def _counted_on(old: list[Row], new: list[Row]) -> list[Row]:
    """Return the new rows with counters that go on from the old ones."""
    shifts = {}
    for name in {name for row in old for name in counters_of(row)}:
        was, now = ([row[name] for row in rows if name in counters_of(row)] for rows in (old, new))
        if now:
            stride = next((value - now[0] for value in now if value > now[0]), 1)
            shifts[name] = was[-1] + stride - now[0]
    return [row | {n: v + shifts.get(n, 0) for n, v in counters_of(row).items()} for row in new]
