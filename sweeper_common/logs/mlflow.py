"""The metrics in MLflow's two stores: a file for each in `mlruns`, or a table in `mlflow.db`."""

import contextlib
import math
import sqlite3
import sys
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from sweeper_common.curves import WALL_TIME, Row
from sweeper_common.errors import InputError
from sweeper_common.logs.log import Format, Log
from sweeper_common.logs.text import text_of

Point = tuple[int, int, float]  # The time in milliseconds, the step and the value.
_POINTS = """
    SELECT key, timestamp, step, value, is_nan FROM metrics WHERE run_uuid = ?
    ORDER BY timestamp, rowid
"""


def _rows_of(name: str, points: list[Point]) -> list[Row]:
    """Return a row for each value of a metric, in the order in which they were logged.

    Without a `step=`, MLflow gives every value the step 0. Those are numbered from 0.
    """
    has_steps = any(step for _, step, _ in points)
    return [
        {"step": step if has_steps else number, name: value, WALL_TIME: time / 1000}
        for number, (time, step, value) in enumerate(points)
    ]


def read_metric(path: Path, name: str | None = None) -> Log:
    """Read the file of one metric. Its `name` is its path below the run's folder `metrics`."""
    name = name or path.as_posix().rpartition("/metrics/")[2]
    log, points = Log(), []
    *lines, unended = text_of(path).split("\n")
    for number, line in enumerate(lines, 1):
        try:
            time, value, *rest = line.split(" ")
            points.append((int(time), int(rest[0]) if rest else 0, float(value)))
            log.lost = None
        except ValueError:
            log.cut_short(f"line {number} is not a time, a value and a step")
    if unended:
        log.cut_short(f"line {len(lines) + 1} is cut short")
    log.rows = _rows_of(name, points)
    return log


@contextlib.contextmanager
def connect(path: Path) -> Iterator[sqlite3.Connection]:
    """Open an SQLite database so that nothing in it can change. Raises `InputError`."""
    try:
        uri = f"{path.absolute().as_uri()}?mode=ro"
        with contextlib.closing(sqlite3.connect(uri, uri=True)) as database:
            yield database
    except sqlite3.Error as error:
        raise InputError(f"the database cannot be read: {error}") from None


def stored_value(value: float, is_nan: bool) -> float:
    """Return a number of the database, which holds infinity as the largest float."""
    if abs(value) == sys.float_info.max:
        return math.copysign(math.inf, value)
    return math.nan if is_nan else value


def history(database: sqlite3.Connection, run_id: str) -> list[Row]:
    """Return a run's rows in the order of their times."""
    points: dict[str, list[Point]] = defaultdict(list)
    for name, time, step, value, is_nan in database.execute(_POINTS, [run_id]):
        points[name].append((time, step, stored_value(value, is_nan)))
    rows = [row for name in points for row in _rows_of(name, points[name])]
    return sorted(rows, key=lambda row: row[WALL_TIME])


def read_database(path: Path) -> Log:
    """Read a database that one command has to itself, so that its runs are that one's attempts."""
    try:
        with connect(path) as database:
            runs = database.execute("SELECT run_uuid FROM runs ORDER BY start_time").fetchall()
            return Log([row for (run_id,) in runs for row in history(database, run_id)])
    except InputError as error:
        return Log().cut_short(str(error))


FORMATS = [
    Format("mlruns", r"[0-9a-f]{32}/metrics/.+", read_metric, rank=55, tool="MLflow"),
    Format("mlflow.db", r"mlflow\.db", read_database, rank=56, tool="MLflow"),
]
