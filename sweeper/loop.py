"""The one loop: take runs from a source, give them to an executor, and tell the watchers."""

import threading
from collections import Counter, defaultdict

from sweeper.control.stopping import Stop
from sweeper.events import Event, Finished, Queued, Watcher
from sweeper.executors.base import Executor
from sweeper.messages import TRAINING, tell_submitter
from sweeper.planning.donors import Donors
from sweeper.planning.stacks import Stacks
from sweeper.runs import Run
from sweeper.sources.base import RunSource

_NO_SUCCESS = ("failed", "blocked")


class Loop:
    """Runs what a source asks for and the record lacks.

    `recorded` has the status of each run in the folder, and `retrying` the `finished_at` of the
    failed ones to run again. The loop ends early, and sets `common_failure`, if the first
    `stop_after_failures` runs of a stage all fail with the same error. A run is held back while
    one that it awaits is unfinished, and then goes first.
    """

    def __init__(
        self,
        source: RunSource,
        recorded: dict[str, str],
        retrying: dict[str, str],
        stop_after_failures: int,
        stacks: Stacks,
        donors: Donors | None = None,
    ) -> None:
        self.watchers: list[Watcher] = []
        self.asked: list[str] = []
        self.unfinished: dict[str, Run] = {}
        self.common_failure: str | None = None
        self._source, self._recorded, self._retrying = source, recorded, retrying
        self._first_count = stop_after_failures
        # These are the runs that start first. Those that end first would be mostly failures.
        self._first_errors: defaultdict[str, dict[str, str | None]] = defaultdict(dict)
        self._working: set[str] = set()  # The stages of which a run has succeeded.
        self._held: defaultdict[str, list[Run]] = defaultdict(list)  # By the run that they await.
        self._released: list[Run] = []
        self._finished: list[str] = []
        self._stacks, self._donors = stacks, donors
        self._group_of: dict[str, str] = {}  # For each unfinished run, its group's first run.
        self._groups: Counter[str] = Counter()  # How many runs of each group are unfinished.
        self._lock = threading.Lock()

    @property
    def left(self) -> int:
        """How many runs are unfinished, or may yet be proposed."""
        return len(self.unfinished) + self._source.to_come

    @property
    def submitted(self) -> int:
        """How many unfinished runs the executor has."""
        return len(self._group_of)

    def add(self, runs: list[Run]) -> list[Run]:
        """Count these runs in, and return those that have to be run."""
        todo, statuses = [], []
        for run in runs:
            self.asked.append(run.run_id)
            if run.run_id in self._retrying:
                run = run._replace(replaces=self._retrying[run.run_id])
            if run.run_id in self._recorded and run.replaces is None:
                statuses.append(status := self._recorded[run.run_id])
                self._working |= set() if status in _NO_SUCCESS else {run.stage}
            else:
                todo.append(run)
        todo = self._donors.assign(todo, self.unfinished) if self._donors else todo
        self.unfinished |= {run.run_id: run for run in todo}
        self.on_event(Queued(todo, statuses, self._source.to_come))
        return todo

    def run(self, executor: Executor, stop: Stop) -> None:
        """Go on until no run is left, or a stop is requested. Raises what the executor raises."""
        with executor.started(self.on_event):
            while self._stacks.needs_layout and not executor.capacity:
                if stop.reason:
                    return
                executor.wait()
            self._submit(executor, list(self.unfinished.values()))
            capacity = 0
            # Even the last run to finish may give the source a reason to ask for more.
            while (self.left or self._finished) and not stop.reason and not self.common_failure:
                if self._tell_source() or capacity != executor.capacity:
                    released, self._released = self._released, []
                    self._submit(executor, released, first=True)
                    if capacity := executor.capacity:
                        tell_submitter(TRAINING)
                    self._fill(executor)
                if not self.unfinished and (capacity or not self.left):
                    break
                executor.wait()
        self._tell_source()

    def on_event(self, event: Event) -> None:
        """Take an event from any thread, and pass it on. A run finishes only once."""
        with self._lock:
            if isinstance(event, Finished):
                if not (run := self.unfinished.pop(event.run_id, None)):
                    return
                self._finished.append(event.run_id)
                self._groups[group := self._group_of.pop(event.run_id)] -= 1
                if not self._groups[group]:
                    del self._groups[group]
                self._note_failure(run.stage, event)
            for watcher in self.watchers:
                watcher(event)

    def _tell_source(self) -> bool:
        with self._lock:
            finished, self._finished = self._finished, []
        for run_id in finished:
            self._released += self._held.pop(run_id, ())
            self._source.on_finished(run_id)
        return bool(finished)

    def _fill(self, executor: Executor) -> None:
        while self._source.to_come and (room := executor.capacity - len(self._groups)) > 0:
            size = self._stacks.proposed_at_once(executor.layout)
            todo: list[Run] = []
            while len(todo) < size and self._source.to_come:
                if not (runs := self._source.propose(size - len(todo) if size > 1 else room)):
                    return self._submit(executor, todo, whole=True)
                todo += self.add(runs)
                for run in runs:
                    if run.run_id not in self.unfinished:
                        self._source.on_finished(run.run_id)
            self._submit(executor, todo, whole=True)

    def _submit(
        self, executor: Executor, runs: list[Run], whole: bool = False, first: bool = False
    ) -> None:
        """With `whole`, the runs are meant for one worker, and so are not spread over all."""
        runs = [run for run in runs if not self._hold(run)]
        for run in runs:
            if len(errors := self._first_errors[run.stage]) < self._first_count:
                errors[run.run_id] = None
        layout = executor.layout._replace(slots=1) if whole else executor.layout
        groups = self._stacks.group(runs, layout)
        with self._lock:
            self._group_of |= {run.run_id: group[0].run_id for group in groups for run in group}
            self._groups.update({group[0].run_id: len(group) for group in groups})
        if groups:
            executor.submit(groups, first)

    def _hold(self, run: Run) -> bool:
        if awaited := next(filter(self.unfinished.__contains__, run.awaited), None):
            self._held[awaited].append(run)
        return bool(awaited)

    def _note_failure(self, stage: str, event: Finished) -> None:
        errors = self._first_errors[stage]
        if event.status not in _NO_SUCCESS:
            self._working.add(stage)
        elif event.status == "blocked":  # That says nothing of the stage's own code.
            errors.pop(event.run_id, None)
        elif stage not in self._working and event.run_id in errors:
            # Two errors count as the same if they differ only in numbers.
            error = "".join(letter for letter in event.cause or "" if not letter.isdigit())
            errors[event.run_id] = error
            if list(errors.values()) == [error] * self._first_count and self.left:
                self.common_failure = event.run_id
