"""What Tune is given: the job, and its runs in batches. Short runs share a trial."""

import math
import time
from collections import deque
from dataclasses import dataclass
from pathlib import Path

from sweeper.control.stopping import GRACE_SECONDS
from sweeper.events import Event, Finished, Paused, Warned
from sweeper.project.masking import Mask
from sweeper.resources import ResourceRequest
from sweeper.runs import Group, Job, split
from sweeper.worker.records import Retries, finished_record, store

TARGET_SECONDS = 20.0
_MAX_GROUPS = 1000
_SAVE_SECONDS = GRACE_SECONDS + 2


@dataclass(frozen=True, repr=False)
class Batch:
    """The groups that one Tune trial works through, in order."""

    groups: list[Group]
    request: ResourceRequest

    def __deepcopy__(self, memo: object) -> "Batch":
        return self  # Tune copies a trial's config several times.


class Batches:
    """Deals out the groups in `waiting`, to which another thread may add."""

    def __init__(
        self, job: Job, waiting: deque[Group], requests: dict[str, ResourceRequest], slots: int
    ) -> None:
        self._job, self._waiting, self._requests, self._slots = job, waiting, requests, slots
        self._dealt: dict[str, list[Group]] = {}  # By trial.
        self._finished: set[str] = set()  # Of the runs in `_dealt`.
        self._leaving: dict[str, tuple[float, str]] = {}  # When and how these trials died.
        self.node_left_at: float | None = None  # It is None unless nodes come and go.
        self._retries = Retries(job)
        self._successes = 0
        self._seconds = 0.0

    def take(self, trial_id: str) -> Batch | None:
        """Return a batch for a new trial, or None if no group is waiting."""
        if not self._waiting:
            return None
        groups, size = [self._waiting.popleft()], self._size()
        size //= len(groups[0])
        request = self._requests[groups[0][0].kind]
        while len(groups) < size:
            if self._requests[(group := self._waiting.popleft())[0].kind] != request:
                self._waiting.appendleft(group)
                break
            groups.append(group)
        self._dealt[trial_id] = groups
        return Batch(groups, request)

    def on_events(self, trial_id: str, events: list[Event], ended: bool) -> None:
        """Take a trial's events. If it has ended, or has no card, its other runs wait again."""
        for event in events:
            if isinstance(event, Finished):
                self._finished.add(event.run_id)
                if event.status not in ("failed", "blocked"):
                    self._successes += 1
                    self._seconds += event.duration
        if ended:
            for group in reversed(self._dealt.pop(trial_id, [])):
                if rest := tuple(run for run in group if run.run_id not in self._finished):
                    self._waiting.appendleft(rest)
                self._finished.difference_update(run.run_id for run in group)

    def on_death(self, trial_id: str, cause: str) -> list[Event]:
        """Take a worker's death, and return the events. If its job may have ended, see `settle`."""
        if "SIGTERM" not in cause and self.node_left_at is None:
            return self._charge(trial_id, cause)
        self._leaving[trial_id] = time.monotonic(), cause
        return [Paused(run.run_id) for group in self._dealt.get(trial_id, []) for run in group]

    def settle(self) -> list[Event]:
        """Take up runs that have had time to save. The end of a job or pod is no run's fault."""
        events: list[Event] = []
        for trial_id, (died, cause) in list(self._leaving.items()):
            if time.monotonic() > died + _SAVE_SECONDS:
                del self._leaving[trial_id]
                if "SIGTERM" in cause or (self.node_left_at or -math.inf) > died - _SAVE_SECONDS:
                    self.on_events(trial_id, [], ended=True)
                else:
                    events += self._charge(trial_id, cause)
        return events

    def _charge(self, trial_id: str, cause: str) -> list[Event]:
        """Charge a worker's death to the first group without records, and return the events.

        A stack is halved instead, since it may have been too large, or one member the cause.
        """
        events: list[Event] = []
        groups = self._dealt.get(trial_id, [])
        for index, group in enumerate(groups):
            records = {run.run_id: finished_record(self._job, run) for run in group}
            events += [Finished.of(record) for record in records.values() if record]
            hit = tuple(run for run in group if not records[run.run_id])
            if len(group) > 1 and hit:
                groups[index : index + 1] = split(hit, half := (len(hit) + 1) // 2)
                what = f"the worker of a stack of {len(group)} runs {_summary(cause)}"
                events += [Paused(run.run_id) for run in hit]
                events.append(Warned(f"{what}. They go on in stacks of up to {half}"))
                break
            for run in hit:
                if warning := self._retries.charge(run, death := f"its worker {_summary(cause)}"):
                    events += [Paused(run.run_id), Warned(warning)]
                    continue
                record = self._retries.failure(run, death, Mask().hide_in(cause))
                record.lost = _summary(cause) == "died"  # Memory may be the run's own fault.
                record.provenance["host"] = None
                events += store(self._job, run, record)
            if hit:
                break
        self.on_events(trial_id, events, ended=True)
        return events

    def _size(self) -> int:
        """Grow with the evidence that runs are short, and shrink so that workers end together."""
        fit_in_target = TARGET_SECONDS * self._successes / max(self._seconds, 1e-9)
        fair_share = len(self._waiting) / (3 * self._slots)
        return int(min(8 * self._successes, fit_in_target, fair_share, _MAX_GROUPS))


def _summary(cause: str) -> str:
    killed_by_ray = "OutOfMemoryError" in cause or "running low on memory" in cause
    return "ran out of memory" if killed_by_ray else "died"


@dataclass(frozen=True)
class DriverConfig:
    """The job, and how to reach Ray. `scratch` is a folder that is deleted with that Ray."""

    job: Job
    scratch: Path
    address: str | None  # None starts a private Ray
    wait_for_nodes: bool
    bundle: Path | None  # a folder to upload to the nodes
    search_path: list[str]  # the caller's `sys.path`, for workers on the same machine
