"""The driver's count of how the sweep is going."""

import threading
import time
from collections import Counter, deque
from collections.abc import Callable

from sweeper.job import Outcome, Report, Run

_FAILURES_SHOWN = 10


class Progress:
    """Takes reports from any thread. `messages` are for the display to take and print."""

    def __init__(
        self, todo: list[Run], recorded: Counter[str], label: Callable[[Run], str], probes: int
    ) -> None:
        self.counts = recorded.copy()
        self.total = recorded.total() + len(todo)
        self.unfinished = {run.run_id: run for run in todo}
        self.running: dict[str, int] = {}
        self.messages: deque[str] = deque()
        self.started = time.monotonic()
        self.common_failure: Outcome | None = None
        self._label = label
        self._warned: set[str] = set()
        self._lock = threading.Lock()
        self._finished_here = 0
        self._busy_seconds = 0.0
        self._since: dict[str, float] = {}
        self._width = 1
        # The runs started first, not those that end first: failures are quicker than successes.
        nothing_works_yet = recorded.total() == recorded["failed"] and len(todo) > probes
        self._probes: dict[str, str | None] = {}
        if nothing_works_yet:
            self._probes = dict.fromkeys(run.run_id for run in todo[:probes])

    def label(self, run_id: str) -> str:
        run = self.unfinished.get(run_id)
        return self._label(run) if run else run_id

    def update(self, report: Report) -> None:
        with self._lock:
            now = time.monotonic()
            for warning in report.warnings:
                if warning not in self._warned:
                    self._warned.add(warning)
                    self.messages.append(f"warning: {warning}")
            for outcome in report.finished:
                if outcome.run_id in self.unfinished:
                    self._count(outcome)
            self.running = {i: n for i, n in report.running.items() if i in self.unfinished}
            self._since = {run_id: self._since.get(run_id, now) for run_id in self.running}
            self._width = max(self._width, len(self.running))

    def seconds_left(self) -> float | None:
        """From the mean duration so far, the time already spent, and how many run at once."""
        if not self._finished_here:
            return None
        now, mean = time.monotonic(), self._busy_seconds / self._finished_here
        spent = sum(min(now - since, mean) for since in self._since.values())
        left = len(self.unfinished)
        return max(0.0, left * mean - spent) / max(1, min(self._width, left))

    def _count(self, outcome: Outcome) -> None:
        self.counts[outcome.status] += 1
        if outcome.status != "failed":
            self._finished_here += 1
            self._busy_seconds += outcome.duration
            self._probes = {}
        else:
            if self.counts["failed"] <= _FAILURES_SHOWN:
                self.messages.append(f"failed: {self.label(outcome.run_id)}: {outcome.error}")
            if outcome.run_id in self._probes:
                self._probes[outcome.run_id] = _kind(outcome.error or "")
                if len(set(self._probes.values())) == 1:
                    self.common_failure = outcome
        del self.unfinished[outcome.run_id]


def _kind(error: str) -> str:
    """Two errors are alike if they differ only in numbers."""
    return "".join(character for character in error if not character.isdigit())
