"""The worker's end of the line to a run or a stack. It turns what they say into logs and events."""

import contextlib
import socket
import threading
import time
from collections.abc import Callable

from analysis.record import RunRecord
from analysis.record.code import Files
from sweeper.events import Stepped, Warned, Watcher
from sweeper.project.masking import Mask
from sweeper.runs import Job, Run
from sweeper.worker.context import News, RunContext
from sweeper.worker.opened import OpenedFiles
from sweeper.worker.run_files import RunFiles
from sweeper.worker.workplace import Stay
from trainables.metrics import Metrics

_LOOK_SECONDS = 5.0


class RunReporter(RunContext):
    """While entered, holds a run's files, and collects its steps until `report` sends them on.

    Entering and closing raise `StorageError`.
    """

    def __init__(
        self, job: Job, run: Run, mask: Mask, on_event: Watcher, should_stop: Callable[[], bool]
    ) -> None:
        self.run, self.files, self.is_open = run, RunFiles(job, run, mask, self.on_warning), False
        self.inputs: Files = {}  # As they were when the attempt began.
        self._mask, self._likely = mask, job.code.likely(run.trainable, run.params)
        self._watched: tuple[Stay, OpenedFiles] | None = None
        self._noted_at, self._noted_entries = time.monotonic(), 0
        self._on_event, self._should_stop = on_event, should_stop
        self._held = contextlib.ExitStack()
        self._count, self._host, self._is_evaluating = 0, socket.gethostname(), False
        self._new: list[Metrics] = []
        self._lock = threading.Lock()

    def __enter__(self) -> "RunReporter":
        self._held.enter_context(self.files)
        self.is_open = True
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def watch(self, stay: Stay, inputs: Files, opened: OpenedFiles) -> None:
        """Keep a note of the run's code up to date, for its next attempt if this one is killed."""
        self.inputs, self._watched = inputs, (stay, opened)
        self.files.before_upload = stay.keep_files
        self.files.note_code(self._likely | inputs)

    def unwatch(self) -> None:
        """End what `watch` began."""
        with self._lock, self.files.uploading:
            self._watched = self.files.before_upload = None

    def on_steps(self, steps: list[Metrics], first: int) -> None:
        with self._lock:
            if first != self._count:
                self._new = []
            self._new += steps
            self._count, self._is_evaluating = first + len(steps), False

    def on_evaluation(self) -> None:
        self._is_evaluating = True

    def on_output(self, data: bytes) -> None:
        if self.is_open:
            self.files.log(data)

    def on_warning(self, message: str) -> None:
        self._on_event(Warned(self._mask.hide_in(message)))

    def should_stop(self) -> bool:
        return self._should_stop()

    def report(self) -> None:
        """Send the steps since the last report. Any thread may call this."""
        with self._lock:
            new, self._new = self._new, []
            if self.is_open:
                where = self._host, self._is_evaluating
                self._on_event(
                    Stepped(self.run.run_id, self._count, self._mask.hide_in(new), *where)
                )
            if self.is_open and self._watched and time.monotonic() > self._noted_at + _LOOK_SECONDS:
                self._note_code(*self._watched)

    def _note_code(self, stay: Stay, opened: OpenedFiles) -> None:
        self._noted_at = time.monotonic()
        with contextlib.suppress(OSError):  # The end of the attempt will meet it again.
            stay.read_log()
            if self._noted_entries != len(stay.log):
                self._noted_entries = len(stay.log)
                self.files.note_code(self._likely | self.inputs | opened.files(self.run, stay))

    def close(self) -> None:
        """Send the last steps, and store the run's files."""
        with self._held:
            if self._new:
                self.report()
            with self._lock:
                self.is_open = False


class StackReporter(RunContext):
    """Passes each member's news to its reporter. What the stack itself prints goes to all."""

    def __init__(
        self,
        members: list[RunReporter],
        on_record: Callable[[int, RunRecord], None],
        is_spoiled: Callable[[], bool],
    ) -> None:
        self._members, self._on_record, self._is_spoiled = members, on_record, is_spoiled
        self._looked_at, self._must_end = time.monotonic(), False

    def on_news(self, news: list[News]) -> None:
        for item in news:
            match item:
                case (index, "steps", steps, first):
                    self._members[index].on_steps(steps, first)
                case (index, "evaluation"):
                    self._members[index].on_evaluation()
                case (index, "output", data):
                    self._members[index].on_output(data)
                case (index, "record", record):
                    self._on_record(index, record)

    def on_steps(self, steps: list[Metrics], first: int) -> None:
        """A stack has no steps of its own."""

    def on_output(self, data: bytes) -> None:
        for member in self._members:
            member.on_output(data)

    def on_warning(self, message: str) -> None:
        self._members[0].on_warning(message)

    def should_stop(self) -> bool:
        if not self._must_end and time.monotonic() > self._looked_at + _LOOK_SECONDS:
            self._must_end, self._looked_at = self._is_spoiled(), time.monotonic()
        return self._must_end or self._members[0].should_stop()
