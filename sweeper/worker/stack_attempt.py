"""Drive the attempts of several runs in step, and compute for all of them at once."""

import bdb
import contextlib
import inspect
import json
import os
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any

from analysis.record import RunRecord
from analysis.record.folder import StorageError
from sweeper.control.stopping import Abort
from sweeper.events import last_line
from sweeper.project.loading import Project, users_traceback
from sweeper.runs import Job
from sweeper.worker import environment
from sweeper.worker.attempt import Attempt, Stage
from sweeper.worker.context import News, Request, RunContext, StackEnd
from sweeper.worker.records import timeout_error
from trainables import cuda, global_random, parents
from trainables.context import RUN_DIRS_VARIABLE
from trainables.metrics import Metrics, RunFailed
from trainables.protocol import StackedTraining, Training
from trainables.stacking import CannotStack

_MEMORY_SHARE = 0.8  # Of what is free. The rest is for the data and for fragmentation.


class _Member(RunContext):
    """A run in a stack. While its own code runs, it has its own variables, output and generators.

    Its clock counts the time of that code, and an equal share of what is computed together.
    """

    def __init__(
        self,
        job: Job,
        project: Project,
        request: Request,
        index: int,
        stack: RunContext,
        news: list[News],
    ) -> None:
        self.request, self.index, self.seconds, self.is_stopping = request, index, 0.0, False
        self.stage: Stage | None = None
        self._stack, self._news, self._timeout = stack, news, job.timeout
        self._turn_began: float | None = None
        self._generators: dict[str, Any] | None = None
        self.attempt = Attempt(job, project, request, self)

    @property
    def training(self) -> Training:
        assert self.attempt.training
        return self.attempt.training

    @property
    def has_turn(self) -> bool:
        return self._turn_began is not None

    def is_training(self) -> bool:
        """Tell whether the member wants another step, and has time for one."""
        if self._timeout and self.seconds > self._timeout:
            self.training.supply(RunFailed(timeout_error(self._timeout)))
            return False
        return not self.training.is_finished()

    def begin(self, target: Any) -> None:
        self._stages = self.attempt.stages(lambda: target)

    def advance(self) -> RunRecord | None:
        """Run to the next stage. If there is none, return the record, unless it was stopped."""
        with self._turn():
            try:
                self.stage = next(self._stages)
            except StopIteration as end:
                self.stage = None
                return end.value
        return None

    def close(self) -> None:
        if self.stage:
            self._stages.close()

    @contextlib.contextmanager
    def _turn(self) -> Iterator[None]:
        output: Any = _Output(self)
        self._turn_began = time.monotonic()
        os.environ.update(self.request.variables)
        if self._generators:
            global_random.restore(self._generators)
        with contextlib.redirect_stdout(output), contextlib.redirect_stderr(output):
            yield
        self._generators = global_random.state()
        for name in self.request.variables:
            os.environ.pop(name, None)
        self.seconds, self._turn_began = self.clock(), None

    def write(self, text: str) -> None:
        self._news.append((self.index, "output", text.encode(errors="replace")))

    def clock(self) -> float:
        return self.seconds + (time.monotonic() - self._turn_began if self._turn_began else 0)

    def on_steps(self, steps: list[Metrics], first: int) -> None:
        self._news.append((self.index, "steps", steps[:], first))

    def on_evaluation(self) -> None:
        self._news.append((self.index, "evaluation"))

    def on_warning(self, message: str) -> None:
        self._stack.on_warning(message)

    def should_stop(self) -> bool:
        return self.is_stopping

    def set_unsaved_work(self, unsaved: bool) -> None:
        self.has_unsaved_work = unsaved
        if unsaved:
            self._stack.set_unsaved_work(True)

    @property
    def interrupted(self) -> bool:  # type: ignore[override]
        return self._stack.interrupted


class _Output:
    """Stands in for the standard streams, and sends what is printed to one member's log."""

    def __init__(self, member: _Member) -> None:
        self._member, self._stream = member, sys.stderr

    def write(self, text: str) -> int:
        if sys.stderr is not self and not self._member.has_turn:  # A logging handler has kept this.
            return sys.stderr.write(text)
        self._member.write(text)
        getattr(self._stream, "show", len)(text)  # In the caller's process, for a debugger.
        return len(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


class StackAttempt:
    """Each member has an ordinary `Attempt`, and its record goes to the worker when it ends.

    Members whose training is over wait for the others, so that all are evaluated together.
    """

    def __init__(
        self, job: Job, project: Project, requests: list[Request], context: RunContext
    ) -> None:
        self._job, self._project, self._context = job, project, context
        self._news: list[News] = []
        self._records: list[News] = []
        self._members = [
            _Member(job, project, request, index, context, self._news)
            for index, request in enumerate(requests)
        ]

    def make(self, load: Callable[[], Any]) -> StackEnd:
        """Go on until no member is left, a stop, or a failure that may not be one member's own.

        Raises `StorageError`.
        """
        try:
            with self._project.as_working_directory(), contextlib.ExitStack() as cleanup:
                for name in self._members[0].request.variables:
                    os.environ.pop(name, None)
                for member in self._members:
                    cleanup.callback(member.close)
                with self._shared_by(self._members):
                    target = load()
                    environment.start_cuda(self._job, self._members[0].request.run.trainable)
                self._is_class = inspect.isclass(target)
                self._joint = cleanup.enter_context(contextlib.closing(StackedTraining(target)))
                return self._start(target) or self._train()
        except (StorageError, Abort):
            raise
        except bdb.BdbQuit:
            raise Abort("the debugger was quit") from None
        except CannotStack as error:
            return StackEnd(f"cannot be stacked: {error}", 1)
        except BaseException as error:
            print(traceback := users_traceback(error), file=sys.stderr)
            if cuda.is_out_of_memory(error):
                return StackEnd("ran out of memory", (len(self._members) + 1) // 2)
            return StackEnd(f"failed ({last_line(traceback)})")

    def _start(self, target: Any) -> StackEnd | None:
        for member in self._members:
            member.begin(target)
            self._advance([member])
            if member.index == 0 and member.stage and (fits := self._fitting(member.training)):
                return StackEnd("is too large for the free memory", fits)
        for member in self._waiting("step", "finish"):
            member.write(f"sweeper: in a stack of {len(self._members)}\n")
        return None

    def _fitting(self, training: Training) -> int | None:
        """Return how many members fit in memory, if the size is ours to choose and too large."""
        each = self._job.stack == "auto" and getattr(training.model, "stack_bytes", lambda: 0)()
        if not each:
            return None
        needs = self._job.requests[self._members[0].request.run.trainable]
        fits = max(1, int(_MEMORY_SHARE * environment.free_bytes(needs) / each))
        return fits if fits < len(self._members) else None

    def _train(self) -> StackEnd:
        # If all training was over already, the evaluation was interrupted, and may be so again.
        # Only a run's own evaluation saves its parts, and so is sure to make progress.
        is_interrupted = all(member.training.is_trained for member in self._waiting("step"))
        evaluates_alone = is_interrupted and not self._members[0].request.run.evaluation
        while members := self._waiting("step") or self._waiting("finish"):
            is_last = members[0].stage == "finish"
            if is_last and self._is_class and self._context.should_stop():
                break
            together = [m for m in members if (not evaluates_alone if is_last else m.is_training())]
            called = together if self._is_class else self._members
            folders = [member.request.variables["SWEEPER_RUN_DIR"] for member in called]
            os.environ[RUN_DIRS_VARIABLE] = json.dumps(folders)
            with self._shared_by(together):
                compute = self._joint.evaluate if is_last else self._joint.step
                compute([member.training for member in together])
            del os.environ[RUN_DIRS_VARIABLE]
            self._advance(members)
        return StackEnd()

    def _advance(self, members: list[_Member]) -> None:
        """Let each member take its share of the result, and go on to its next stage."""
        is_stopping = self._context.should_stop()  # All members must stop at the same step.
        for member in members:
            member.is_stopping = is_stopping
            record = member.advance()
            error = member.attempt.error
            if error and (cuda.is_out_of_memory(error) or cuda.is_broken()):
                raise error  # The member that met it need not be the one that caused it.
            if record:
                self._records.append((member.index, "record", record))
            # A function may write to the folder of any of its runs for as long as it goes on.
            if self._records and (self._is_class or not self._waiting("step", "finish")):
                self._context.set_unsaved_work(True)
                self._news += self._records
                self._records.clear()
                self._send()
        self._send()

    def _send(self) -> None:
        self._context.on_news(self._news[:])
        self._news.clear()
        self._context.set_unsaved_work(any(m.has_unsaved_work for m in self._waiting("step")))

    def _waiting(self, *stages: Stage) -> list[_Member]:
        return [member for member in self._members if member.stage in stages]

    @contextlib.contextmanager
    def _shared_by(self, members: list[_Member]) -> Iterator[None]:
        started, variables = time.monotonic(), self._members[0].request.variables
        os.environ.update({n: value for n, value in variables.items() if n == parents.VARIABLE})
        yield
        cuda.synchronize()
        if self._context.interrupted:  # The user's code has swallowed a stop.
            raise Abort
        for member in members:
            member.seconds += (time.monotonic() - started) / len(members)


def attempt_for(
    job: Job, project: Project, requests: list[Request], context: RunContext
) -> Attempt | StackAttempt:
    """Return what makes one run, or a stack of several."""
    if len(requests) > 1:
        return StackAttempt(job, project, requests, context)
    return Attempt(job, project, requests[0], context)
