"""What happens in a sweep. Executors report these, and the loop passes them to its watchers."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from analysis.record import RunRecord
from sweeper.runs import Run


class Queued(NamedTuple):
    """The source has asked for more runs. `recorded` has the statuses of those already done."""

    runs: list[Run]
    recorded: list[str]
    to_come: int


class Stepped(NamedTuple):
    """A run is on a worker, and has taken this many steps. `new` has the metrics of the last."""

    run_id: str
    steps: int
    new: Sequence[dict[str, Any]] = ()
    host: str = ""
    is_evaluating: bool = False


class Paused(NamedTuple):
    """A run has left its worker unfinished, after a stop or a crash."""

    run_id: str


class Finished(NamedTuple):
    """A run has its record. `cause` is one line on why it failed or diverged."""

    run_id: str
    status: str
    duration: float
    cause: str | None
    steps: int = 0

    @classmethod
    def of(cls, record: RunRecord) -> "Finished":
        """Return the event for a run's record."""
        cause, steps = last_line(record.cause), len(record.history)
        return cls(record.run_id, record.status, record.duration, cause, steps)


class Warned(NamedTuple):
    """A worker has something to tell the user."""

    message: str


class CardState(NamedTuple):
    """How a GPU stands. `avoided` says why runs keep off it: it is broken, or others use it."""

    host: str
    name: str  # As in CUDA_VISIBLE_DEVICES.
    model: str
    used_gb: float
    total_gb: float
    use: float | None
    run_ids: list[str]
    avoided: str | None


Event = Queued | Stepped | Paused | Finished | Warned | CardState
Watcher = Callable[[Event], None]


def last_line(error: str | None) -> str | None:
    """Return the line of a traceback that names the exception."""
    lines = (error or "").splitlines()
    frames = [i for i, line in enumerate(lines) if line.startswith("  File ")]
    after = lines[frames[-1] :] if frames else lines
    return next((line[:300] for line in after if line and not line[0].isspace()), None)
