"""The template: a process that has imported the slow libraries, and forks once for each run.

Each run imports the user's code itself, as a new process would. Only for a trainable that asks for
it with `preload` does the template import that too, and check that forks stay independent.
"""

import atexit
import contextlib
import enum
import faulthandler
import functools
import gc
import importlib
import os
import pickle
import random
import select
import signal
import socket
import sys
import threading
import time
import traceback
import warnings
import weakref
from collections.abc import Iterator
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path
from types import FrameType
from typing import Any, NoReturn

import psutil

from analysis.record.folder import StorageError
from sweeper.control.stopping import GRACE_SECONDS, Abort
from sweeper.project import names
from sweeper.project.loading import Project
from sweeper.project.watching.sitecustomize import Watch
from sweeper.worker import environment, process_tree
from sweeper.worker.context import News, Request, RunContext
from sweeper.worker.stack_attempt import attempt_for
from sweeper.worker.workspace import Workspace
from trainables import context as surroundings
from trainables import cuda, global_random
from trainables.builtin import BUILTINS
from trainables.declaration import Declaration
from trainables.metrics import Metrics

_LEFTOVER_SECONDS = 3.0  # For what a finished run has left running.
# Every run would pay seconds for these. None of them keeps a random generator that we do not seed.
_SLOW_LIBRARIES = ("torch", "pandas", "sklearn")
_CLOCK_AND_PID_CALLS = {"time", "time_ns", "perf_counter", "monotonic", "now", "today", "getpid"}
_SLOW_IMPORT_SECONDS = 20
_REPORTS_AT_ONCE, _REPORTS_A_SECOND = 100, 50  # Quicker steps are sent several at a time.


class Warmth(enum.IntEnum):
    """What a template has loaded for its runs."""

    NOTHING = 0
    LIBRARIES = 1
    PRELOADED = 2


@dataclass(frozen=True)
class Setup:
    """What a template is made from."""

    trainable: str
    pickled: bytes | None
    search_path: list[str]
    libraries: frozenset[str]
    is_command: bool
    threads: int
    warmth: Warmth
    cards: int
    uses_cuda: bool  # Through torch.
    job: bytes  # Only a run may unpickle it: a store's client does not survive a fork.


def serve(descriptor: int, terminated: list[int]) -> None:
    """Take a `Setup` and then runs from the worker, until it goes away."""
    process_tree.adopt_orphans()
    warnings.filterwarnings("ignore", ".*multi-threaded, use of fork", DeprecationWarning)
    worker = Connection(descriptor)
    os.set_inheritable(descriptor, False)
    with contextlib.suppress(EOFError, OSError):
        template = _Template(worker.recv())
        while not terminated:
            if not isinstance(requests := worker.recv(), list):
                continue  # The worker wanted to end a run that had just ended by itself.
            if not template.get_ready(requests[0]):
                return worker.send(("unforkable",))
            gc.freeze()  # A run's collector would otherwise copy every page of the template.
            ours, theirs = socket.socketpair()
            if not (child := os.fork()):
                worker.close()
                ours.close()
                _run_in_fork(Connection(theirs.detach()), requests, template)
            theirs.close()
            worker.send(("forked",))
            with ours, socket.socket(fileno=os.dup(descriptor)) as carrier:
                socket.send_fds(carrier, [b"."], [ours.fileno()])
            worker.send(("ended", _see_out(child, worker, terminated)))


def _see_out(child: int, worker: Connection, terminated: list[int]) -> int | None:
    """Wait for a run's process, or end it when told to. Then end all that it has started."""
    code, seconds = process_tree.wait_for(child, worker.fileno()), _LEFTOVER_SECONDS
    try:
        if code is None:
            seconds = worker.recv()
    except (EOFError, OSError):
        seconds = 0
        process_tree.wait_for(child, None, GRACE_SECONDS if terminated else 0)
    process_tree.end(child, seconds)
    return code


class _Template:
    def __init__(self, setup: Setup) -> None:
        self.setup = setup
        sys.path[:] = setup.search_path
        names.share(sys.path)
        self._before = _shared_with_forks() if setup.warmth else ()
        self._preloaded: tuple[Project, Any] | None = None
        self._log: list[tuple[str | int, ...]] = []  # What the import and `preload` have opened.
        self._is_first = True

    def enter(self, request: Request) -> tuple[Project, Watch]:
        """Return the project of a run, in the run's own process, and start watching."""
        watch = Watch(*request.place.watch)
        watch.inherit(self._log)
        # It is not entered, as this process will never have to forget the user's modules.
        project = self._preloaded[0] if self._preloaded else Project(request.place.cwd)
        self._watching = environment.watched_by(watch)
        self._watching.__enter__()  # It lasts until the process ends.
        return project, watch

    def load(self, project: Project) -> Any:
        """Return the trainable. Raises `InputError` if it cannot be imported."""
        if self._preloaded:
            return self._preloaded[1]
        name, pickled = self.setup.trainable, self.setup.pickled
        if self.setup.uses_cuda:
            cuda.set_up(name in BUILTINS)  # This comes first, so that the user's own settings win.
        return project.unpickle(pickled) if pickled else project.load(name)

    def get_ready(self, request: Request) -> bool:
        """Import and preload what a run needs, and tell whether forks would be independent."""
        is_first, self._is_first, warmth = self._is_first, False, self.setup.warmth
        if not warmth or not (is_first or warmth == Warmth.PRELOADED):
            return True
        has_torch = self.setup.uses_cuda or "torch" in self.setup.libraries
        with cuda.counted_as(self.setup.cards if has_torch else 0):
            if is_first:
                self._import_slow_libraries()
            if warmth == Warmth.PRELOADED and not self._preload(request):
                return False
        return all(now <= was for now, was in zip(_shared_with_forks(), self._before, strict=True))

    def _import_slow_libraries(self) -> None:
        with contextlib.suppress(Exception):  # A run that meets the same error will record it.
            if self.setup.uses_cuda:
                cuda.set_up(self.setup.trainable in BUILTINS)
            for name in self.setup.libraries.intersection(_SLOW_LIBRARIES):
                importlib.import_module(name)
            if "torch" in self.setup.libraries:
                importlib.import_module("torch._dynamo")  # The first optimiser imports it.

    def _preload(self, request: Request) -> bool:
        watch, is_users = Watch(*request.place.watch), self.setup.trainable not in BUILTINS
        watch.inherit(self._log)
        project = self._preloaded[0] if self._preloaded else Project(request.place.cwd).__enter__()
        with (
            contextlib.suppress(Exception, SystemExit),  # The run will meet the same error.
            project.as_working_directory(),
            environment.watched_by(watch),
            _calls_that_differ_by_process(is_users) as calls,
        ):
            self._preloaded = project, self.load(project)
            declaration = Declaration(self._preloaded[1])
            environment.set_torch_threads(1)  # A fork hangs in a pool of threads that it lacks.
            # What it drew would stand in for a run's own draws, and depend on the runs' order.
            has_drawn = global_random.is_used_by(lambda: declaration.preload(request.run.params))
            return not (has_drawn or calls or watch.has_written)
        return True


@contextlib.contextmanager
def _calls_that_differ_by_process(is_wanted: bool) -> Iterator[list[str]]:
    """List where entropy is taken, or the user's code asks the time, outside a library's import."""
    calls: list[str] = []

    def profile(frame: FrameType, event: str, function: Any) -> None:
        if event == "c_call" and function.__name__ in _CLOCK_AND_PID_CALLS:
            is_found = names.is_users_source(frame.f_code.co_filename)
        elif event == "call" and frame.f_code is random.Random.seed.__code__:
            is_found = frame.f_locals["a"] is None
        else:
            is_found = event == "c_call" and function.__name__ == "urandom"
        outer: FrameType | None = frame
        while is_found and outer and not names.is_users_source(outer.f_code.co_filename):
            is_found, outer = outer.f_code.co_name != "<module>", outer.f_back
        if is_found and outer:
            calls.append(outer.f_code.co_filename)

    sys.setprofile(profile if is_wanted else None)
    try:
        yield calls
    finally:
        sys.setprofile(None)


def _shared_with_forks() -> tuple[int, ...]:
    """Count the threads, children and CUDA contexts that a fork lacks, and the files it shares."""
    if not (child := os.fork()):  # Pools that can survive a fork end their threads here.
        os._exit(0)
    os.waitpid(child, 0)
    process = psutil.Process()
    return process.num_threads(), process.num_fds(), process_tree.has_children(), cuda.is_started()


def _run_in_fork(worker: Connection, requests: list[Request], template: _Template) -> NoReturn:
    """Make the run or the stack, send its result to the worker, and exit."""
    first = requests[0]

    def load() -> Any:
        started, target = time.monotonic(), template.load(project)
        if time.monotonic() - started > _SLOW_IMPORT_SECONDS:
            name = first.run.trainable
            context.on_warning(f"each run imports {name}, which is slow: see Config.preload")
        environment.set_torch_threads(template.setup.threads)
        return target

    try:
        os.setpgid(0, 0)
        # Exit handlers run as in any process, but the template's temporary files must outlive it.
        for finalizer in list(vars(weakref.finalize)["_registry"]):
            finalizer.atexit = False
        faulthandler.enable()  # After a segfault, the log then says where it was.
        os.environ.update(first.variables, **first.cards)
        context, record = _Context(worker), None
        job = pickle.loads(template.setup.job)
        project, watch = template.enter(first)
        os.environ.update(watch.variables())
        os.chdir(first.place.cwd)  # Exit handlers must not write to the project either.
        if template.setup.is_command:
            watch.write("command", os.getpid())
            os.environ["PATH"] = f"{first.place.home}/bin:{os.environ.get('PATH', os.defpath)}"
        if watch.top:
            space = functools.cache(lambda: Workspace(first.place.home))
            surroundings.BEFORE_READING_RUN_DIR.append(lambda: space().take_out(first.run_dir))
            surroundings.ORIGINAL_OF.append(lambda name: space().original_of(name, Path(watch.log)))
        attempt = attempt_for(job, project, requests, context)
        try:
            with contextlib.suppress(Abort):
                record = attempt.make(load)
                context.is_over = True
            if os.getpid() == context.pid:  # The user's code may have forked and come back twice.
                context.send_steps()
                context.send("result", record)
                # This is what Python does at exit, without the slow clearing of all modules.
                threading._shutdown()  # type: ignore[attr-defined]
                atexit._run_exitfuncs()
        except StorageError as error:
            context.send("storage", str(error))
        for stream in (sys.stdout, sys.stderr):
            stream.flush()
        os._exit(0)
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(1)


class _Context(RunContext):
    """The fork's end of the line to its worker."""

    def __init__(self, worker: Connection) -> None:
        self.pid, self.is_over, self._worker = os.getpid(), False, worker
        self._is_stopping, self._started, self._reports = False, time.monotonic(), 0
        self._steps: list[Metrics] = []
        self._first = 0
        for number in (signal.SIGTERM, signal.SIGUSR1):
            signal.signal(number, self._on_signal)

    def send(self, *message: Any) -> None:
        with contextlib.suppress(OSError):  # The worker may be gone. A checkpoint still helps.
            self._worker.send(message)

    def on_steps(self, steps: list[Metrics], first: int) -> None:
        self._first = first - len(self._steps)
        self._steps += steps
        if self._reports < _REPORTS_AT_ONCE + _REPORTS_A_SECOND * (
            time.monotonic() - self._started
        ):
            self.send_steps()

    def send_steps(self) -> None:
        if self._steps:
            self.send("steps", self._steps, self._first)
            self._steps, self._reports = [], self._reports + 1

    def on_evaluation(self) -> None:
        self.send_steps()
        self.send("evaluation")

    def on_news(self, news: list[News]) -> None:
        self.send("news", news)

    def on_warning(self, message: str) -> None:
        self.send("warning", message)

    def should_stop(self) -> bool:
        return self._is_stopping or bool(select.select([self._worker], [], [], 0)[0])

    def set_unsaved_work(self, unsaved: bool) -> None:
        if unsaved != self.has_unsaved_work:
            self.send("unsaved", unsaved)
        self.has_unsaved_work = unsaved

    def _on_signal(self, number: int, frame: object) -> None:
        if os.getpid() != self.pid:  # A process that the run forked ends as it would anywhere.
            signal.signal(number, signal.SIG_DFL)
            signal.raise_signal(number)
        self._is_stopping = True
        if not (self.has_unsaved_work or self.is_over or self.interrupted):
            self.interrupted = True
            raise Abort
