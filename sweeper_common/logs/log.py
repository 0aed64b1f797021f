"""What a parser returns, and how the logs of one run become one."""

import contextlib
import itertools
import math
import re
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePosixPath
from typing import Any

from sweeper_common import curves
from sweeper_common.curves import NO_RESULTS, WALL_TIME, Row

MOST_DEPTH = 32
# Scripts round by formatting, and strict JSON has no other way to write NaN.
_NUMBER_AS_TEXT = re.compile(r"-?(\d+\.\d+(e[-+]\d+)?|\de[-+]\d+|nan|inf|infinity)", re.IGNORECASE)


@dataclass
class Log:
    """What one file says of one run.

    rows: as they were written, each with its counters and, if the file has a clock, `WALL_TIME`.
        None stands for a blank cell or a null.
    final: values for the run as a whole.
    settings: its parameters and seed.
    started: when it started, in seconds since 1970.
    unread: what could not be read, such as "line 5 is not JSON".
    lost: the entry of `unread`, if any, behind which a metric's last value may be hidden.
    is_open: whether the last row may still be half written.
    restarts: the rows, by index, at which the tool marked a restart, and the step that it gave.
    planned: the step that the run was to reach, if the file says that it had not ended yet.
    """

    rows: list[Row] = field(default_factory=list)
    final: Row = field(default_factory=dict)
    settings: dict[str, Any] = field(default_factory=dict)
    started: float | None = None
    unread: list[str] = field(default_factory=list)
    lost: str | None = None
    is_open: bool = False
    restarts: dict[int, int] = field(default_factory=dict)
    planned: int | None = None

    def cut_short(self, why: str) -> "Log":
        """Note that the rest of the file cannot be read, and return this log."""
        self.unread.append(why)
        self.lost = why
        return self

    @property
    def metrics(self) -> set[str]:
        """The names of its results."""
        return curves.metrics_of([*self.rows, self.final])

    def renamed(self, names: Mapping[str, str | None]) -> "Log":
        """Return the log with these names changed. Those that map to None are left out."""
        *rows, final = (
            {new: value for name, value in row.items() if (new := names.get(name, name))}
            for row in (*self.rows, self.final)
        )
        return replace(self, rows=rows, final=final)


def chained(logs: Sequence[Log]) -> Log:
    """Return one log for several that were written one after the other."""
    return Log(
        [row for log in logs for row in log.rows],
        curves.last_values(log.final for log in logs),
        curves.last_values(log.settings for log in logs),
        next((log.started for log in logs if log.started), None),
        [why for log in logs for why in log.unread],
        logs[-1].lost if logs else None,
    )


@dataclass(frozen=True)
class Format:
    """A kind of log file.

    name: its own, which the folder of a stopped run keeps.
    path: a regular expression for the end of its path, with `/` between the parts.
    read: its parser. It raises only `OSError`, and notes any damage in the log.
    rank: where several logs of a run give one metric, the lowest rank counts.
    runs: for a tool that writes several files to a folder. It takes their logs in order, and
        returns one for each run.
    tool: what wrote it, for messages.
    """

    name: str
    path: str
    read: Callable[[Path], Log]
    rank: int = 100
    runs: Callable[[Sequence[Log]], list[Log]] | None = None
    tool: str = ""


def usable(reported: Any, prefix: str = "", depth: int = 0) -> Row:
    """Return a JSON object's numbers, texts, nulls and lists, with names like `outer/inner`."""
    row: Row = {}
    for name, value in reported.items() if isinstance(reported, dict) else ():
        name = f"{prefix}{name}"
        if isinstance(value, dict):
            row |= usable(value, f"{name}/", depth + 1) if depth < MOST_DEPTH else {}
        elif isinstance(value, str):
            row[name] = float(value) if _NUMBER_AS_TEXT.fullmatch(value) else value
        elif isinstance(value, int) and abs(value) > sys.float_info.max:
            row[name] = math.inf if value > 0 else -math.inf
        elif not isinstance(value, list) or _is_plain_list(value, depth):
            row[name] = value
    return row


def _is_plain_list(values: list[Any], depth: int) -> bool:
    kinds = set(map(type, values))
    if dict in kinds or depth >= MOST_DEPTH:
        return False
    nested = (value for value in values if isinstance(value, list))
    return list not in kinds or all(_is_plain_list(value, depth + 1) for value in nested)


def number_or_text(text: str) -> int | float | str:
    """Return the number that a text spells, or else the text."""
    if "_" not in text:
        with contextlib.suppress(ValueError):
            return int(text) if text.lstrip("+-").isdecimal() and len(text) < 300 else float(text)
    return text


def without_blanks(rows: Sequence[Row]) -> list[Row]:
    """Turn each None into NaN where a value was due, and leave the others out.

    pandas and JavaScript write NaN as a blank or null, and loggers write the same for a metric that
    was not measured then. A value was due if the metric came at even intervals and then no more,
    although rows like those that had it went on.
    """
    if not any(None in row.values() for row in rows):
        return list(rows)
    result = [{name: value for name, value in row.items() if value is not None} for row in rows]
    blank = {name for row in rows for name, value in row.items() if value is None}
    nans = [(index, name) for name in blank - NO_RESULTS for index in _due(name, rows, result)]
    for index, name in nans:
        result[index][name] = math.nan
    return result


def _due(name: str, rows: Sequence[Row], filled: list[Row]) -> list[int]:
    companions = NO_RESULTS.union(*(row for row in filled if name in row))
    alike = [i for i, row in enumerate(filled) if name in rows[i] and row.keys() <= companions]
    values = [(place, filled[i][name]) for place, i in enumerate(alike) if name in filled[i]]
    if not values or not isinstance(values[-1][1], int | float):
        return []
    gaps = {later - earlier for (earlier, _), (later, _) in itertools.pairwise(values)}
    rest = alike[values[-1][0] + 1 :]
    if len(gaps) == 1:
        (gap,) = gaps
        return rest[gap - 1 :: gap]
    if 2 * len(values) <= values[-1][0] + 1:  # It was always rare.
        return []
    # A single value may be a count of parameters, and uneven ones may mark each new best epoch.
    return [i for i in rest if curves.is_loss(name) or filled[i].keys() <= NO_RESULTS]


def last_values(logs: Iterable[Log]) -> Log:
    """Return a log without rows for those of one run, which come with the most trusted first.

    Its `final` has each metric's last value, from the first log that has the metric.
    """
    result, nulls, has_ended = Log(), set[str](), False
    for log in logs:
        given = {name: value for name, value in log.final.items() if value is not None}
        last = curves.last_values(without_blanks(log.rows)) | given
        new = {name: value for name, value in last.items() if name not in result.final}
        nulls |= log.final.keys() - given.keys() - NO_RESULTS
        result.final |= {name: math.nan if name in nulls else v for name, v in new.items()}
        # A log of which nothing can be read may hold anything, but final values outrank it.
        if log.lost and (new.keys() - NO_RESULTS or not (log.metrics or has_ended)):
            result.lost = result.lost or log.lost
        has_ended |= bool(given)
        result.settings = log.settings | result.settings
        result.started = min(filter(None, (result.started, log.started)), default=None)
        result.unread += log.unread
    result.final.pop(WALL_TIME, None)
    return result


def history(logs: Iterable[Log]) -> list[Row]:
    """Return the history of a run. Each metric's curve is that of the first log that has one."""
    parts, with_curve = [], set[str]()
    for log in logs:
        rows = without_blanks(log.rows)
        own = curves.metrics_of(rows)
        if own & with_curve:
            rows = Log(rows).renamed(dict.fromkeys(with_curve)).rows
        parts.append(rows)
        with_curve |= own
    return curves.joined(parts)


def told_apart(logs: Mapping[str, Log]) -> dict[str, Log]:
    """Given logs by their paths, name a `loss` that two have `train/loss` and `validation/loss`."""
    holders: dict[str, list[str]] = defaultdict(list)
    for path, log in logs.items() if len(logs) > 1 else ():
        for name in log.metrics:
            holders[name].append(path)
    names: dict[str, dict[str, str]] = defaultdict(dict)
    for name, paths in holders.items():
        for path, prefix in zip(paths, _prefixes(paths), strict=True):
            if prefix:
                names[path][name] = f"{prefix}/{name}"
    return {path: log.renamed(names[path]) if path in names else log for path, log in logs.items()}


def _prefixes(paths: list[str]) -> list[str]:
    files = [PurePosixPath(path) for path in paths]
    same_name = len({file.name for file in files}) == 1
    parts = [(file.parent if same_name else file.with_suffix("")).parts for file in files]
    levels = zip(*parts, strict=False)
    shared = len(list(itertools.takewhile(lambda level: len(set(level)) == 1, levels)))
    return ["/".join(part[shared:]) for part in parts]
