"""Give each run a process of its own, forked from a template, and watch over it."""

import contextlib
import dataclasses
import math
import os
import pickle
import signal
import socket
import subprocess
import sys
import time
from multiprocessing import Pipe
from multiprocessing.connection import Connection, wait
from typing import Any

from analysis.record.folder import StorageError
from sweeper.control.stopping import GRACE_SECONDS
from sweeper.project import names
from sweeper.project.code import SweepCode
from sweeper.project.loading import pickled
from sweeper.resources import ResourceRequest
from sweeper.runs import Job
from sweeper.worker import environment
from sweeper.worker.context import Request, Result, RunContext, StackEnd
from sweeper.worker.records import new_record, timeout_error
from sweeper.worker.template import Setup, Warmth
from trainables.metrics import Metrics

_TEMPLATES_KEPT = 3
_SECONDS_AFTER_TIMEOUT = 3.0  # From SIGTERM to SIGKILL.
_SECONDS_TO_IMPORT = 60.0  # With a timeout, the import and preload get this much more than a run.
_SECONDS_TO_EXIT = 30.0  # For a finished run's threads and exit handlers, such as a logger's.
_START = (
    "import sys; sys.path.insert(0, sys.argv.pop(1)); import sweeper.worker.keeper as k; k.main()"
)
_SIGNALS = {
    "SIGSEGV": "ended in a segmentation fault (SIGSEGV); its log says where",
    "SIGKILL": "was killed (SIGKILL), as happens when a machine or job is out of memory",
}


class RunDied(Exception):
    """A run's process ended without a record."""

    def __str__(self) -> str:
        return f"its process {self.args[0]}"


class ForkedRunner:
    """Keeps a template for each trainable, since even an import may change a process."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self._templates: dict[tuple[str, ResourceRequest, Warmth], _TemplateProcess] = {}
        self._most: dict[str, Warmth] = {}  # What a trainable's template was found able to share.

    def run(self, requests: list[Request], needs: ResourceRequest, context: RunContext) -> Result:
        """Make one run, or several as a stack. Raises `StorageError` or `RunDied`."""
        run, place = requests[0].run, requests[0].place
        # An import may read the files of the run's earlier attempts, so such a run makes its own.
        preloads = run.trainable in self._job.preloads and not place.has_files
        warmth = Warmth.PRELOADED if preloads else Warmth.LIBRARIES
        key = run.trainable, needs, min(warmth, self._most.get(run.trainable, warmth))
        template = self._templates.pop(key, None) or self._start(*key)
        supervisor = _Supervisor(template, context, self._job.timeout or math.inf)
        try:
            supervisor.follow(requests)
        finally:
            if supervisor.is_template_idle:
                self._templates[key] = template
            else:
                template.close()
        if supervisor.is_unforkable:
            self._most[run.trainable] = Warmth(key[2] - 1)
            if key[2] == Warmth.PRELOADED:
                context.on_warning(
                    f"the import or preload of {run.trainable} leaves threads, CUDA, an open file "
                    "or a new one, or takes random numbers or the time. Runs cannot share that, so "
                    "each imports it anew"
                )
            return self.run(requests, needs, context)
        if supervisor.timed_out and len(requests) > 1:
            return StackEnd("took longer than the timeout for one step")
        if supervisor.timed_out:
            record = new_record(self._job, run, "failed", timeout_error(self._job.timeout or 0))
            record.history, record.duration = supervisor.history, self._job.timeout or 0
            return record
        return supervisor.result()

    def close(self) -> None:
        """End the templates."""
        while self._templates:
            self._templates.popitem()[1].close()

    def _start(self, name: str, needs: ResourceRequest, warmth: Warmth) -> "_TemplateProcess":
        if len(self._templates) >= _TEMPLATES_KEPT:
            self._templates.pop(next(iter(self._templates))).close()
        job, target = self._job, self._job.objects.get(name)
        no_code = SweepCode(job.project)  # It is the worker that names a run's code.
        light = dataclasses.replace(job, objects={}, commands={}, snapshot=None, code=no_code)
        setup = Setup(
            trainable=name,
            pickled=target and pickled(name, target),
            search_path=[os.path.abspath(entry) for entry in sys.path],
            libraries=frozenset() if name in job.commands else job.code.libraries[name],
            is_command=name in job.commands,
            threads=needs.threads,
            warmth=warmth,
            cards=math.ceil(needs.gpu),
            uses_cuda=bool(needs.gpu) and name in job.torch_users,
            job=pickle.dumps(light),
        )
        variables = environment.variables_for(needs)
        return _TemplateProcess(setup, variables | environment.insisting_on_gpu(job, name, needs))


class _TemplateProcess:
    """The worker's end of a template. All that it and its runs print comes through `output`."""

    def __init__(self, setup: Setup, variables: dict[str, str]) -> None:
        # With the second of these, asking torch whether there is a GPU starts no CUDA context.
        defaults = {"PYTHONHASHSEED": "0", "PYTORCH_NVML_BASED_CUDA_CHECK": "1"}
        defaults["PYTHONIOENCODING"] = "utf-8:backslashreplace"
        self.connection, theirs = Pipe()
        self.output, printed = os.pipe()
        with theirs, open(printed, "wb") as stream:
            arguments = [str(names.INSTALLED_IN), str(theirs.fileno())]
            self._keeper = subprocess.Popen(
                [sys.executable, "-P", "-u", "-c", _START, *arguments],
                stdin=subprocess.PIPE,
                stdout=stream,
                stderr=subprocess.STDOUT,
                # With both ends open there, a run can still print after its worker has died.
                pass_fds=[theirs.fileno(), self.output],
                env=defaults | os.environ | variables,
                start_new_session=True,  # Ctrl-C is for the driver, which stops runs in order.
            )
        os.set_blocking(self.output, False)
        with contextlib.suppress(OSError):  # If it has died, the first run will find out.
            self.connection.send(setup)

    def close(self) -> int:
        """End it and all that it has started, and return its exit code."""
        if not self.connection.closed:
            self.connection.close()
            self._keeper.communicate()
            os.close(self.output)
        return 128 - status if (status := self._keeper.returncode) > 128 else status

    def death(self) -> int:
        """Return the exit code of a template that has closed its connection."""
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._keeper.wait(1)
        return self.close()


class _Supervisor:
    """Follows one run from its request to the end of its last process."""

    def __init__(self, template: _TemplateProcess, context: RunContext, timeout: float) -> None:
        self.is_template_idle = self.is_unforkable = self.timed_out = False
        self.history: list[Metrics] = []
        self._template, self._context, self._timeout = template, context, timeout
        self._process: Connection | None = None
        self._outcome: tuple[Any, ...] = ()
        self._exit_code: int | None = None
        self._is_ending = False  # The run has been sent SIGTERM, so nothing it says counts now.
        self._started = self._stopped = self._answered = math.inf

    def follow(self, requests: list[Request]) -> None:
        template, ready_by = self._template, time.monotonic() + self._timeout + _SECONDS_TO_IMPORT
        try:
            template.connection.send(requests)
            while not (self.is_template_idle or self.is_unforkable):
                self.timed_out |= self._started == math.inf and time.monotonic() > ready_by
                if self._started == math.inf and (self.timed_out or self._context.should_stop()):
                    return  # The template is still importing, and nothing is lost with it.
                self._end_if_due()
                ready = wait(
                    [template.connection, template.output, *filter(None, [self._process])], 0.1
                )
                self._take_output()
                self._take_messages()
                if template.connection in ready:
                    self._receive_from_template()
            self._take_messages()
        except (EOFError, ConnectionError):
            self._take_output()
            self._exit_code = template.death()
        else:
            self._take_output()
        finally:
            if self._process:
                self._process.close()

    def result(self) -> Result:
        match self._outcome:
            case ("storage", why):
                raise StorageError(why)
            case ("result", record) if record or self._context.should_stop():
                return record
            case _ if self._context.should_stop():
                return None
            case ("result", *_):
                raise RunDied("was told to end (SIGTERM) from outside")
        if self._exit_code is None or self._exit_code >= 0:
            raise RunDied(f"exited with status {self._exit_code} before the run was over")
        known = {number.value: number.name for number in signal.Signals}
        name = known.get(-self._exit_code, f"signal {-self._exit_code}")
        raise RunDied(_SIGNALS.get(name, f"was ended by {name}"))

    def _end_if_due(self) -> None:
        now, seconds = time.monotonic(), None
        if self._context.should_stop() and self._stopped == math.inf:
            self._stopped = now
            with contextlib.suppress(OSError):
                if self._process:
                    self._process.send("stop")
        if self._outcome:
            seconds = (
                0.1 if now > min(self._answered + _SECONDS_TO_EXIT, self._stopped + 3) else None
            )
        elif now > self._stopped + GRACE_SECONDS:
            seconds = 0
        elif now >= self._stopped and not self._context.has_unsaved_work:
            seconds = max(0.0, self._stopped + GRACE_SECONDS - 3 - now)
        elif now > self._started + self._timeout and not self._is_ending:
            self.timed_out, seconds = True, _SECONDS_AFTER_TIMEOUT
        if seconds is not None and not self._is_ending:
            self._is_ending = True
            self._template.connection.send(seconds)

    def _receive_from_template(self) -> None:
        connection = self._template.connection
        match connection.recv():
            case ("forked",):
                with socket.socket(fileno=os.dup(connection.fileno())) as carrier:
                    self._process = Connection(socket.recv_fds(carrier, 1, 1)[1][0])
                self._started = time.monotonic()
            case ("ended", exit_code):
                self._exit_code, self.is_template_idle = exit_code, True
            case ("unforkable",):
                self.is_unforkable = True

    def _take_messages(self) -> None:
        for _ in range(1000):  # A quick run must not keep the worker from its deadlines.
            if not (self._process and self._process.poll()):
                return
            try:
                message = self._process.recv()
            except (EOFError, OSError):
                self._process.close()
                self._process = None
                return
            match message:
                case ("steps", steps, first):
                    self.history[first:] = steps if self._timeout < math.inf else ()
                    self._context.on_steps(steps, first)
                case ("evaluation",):
                    self._context.on_evaluation()
                case ("warning", text):
                    self._context.on_warning(text)
                case ("unsaved", unsaved):
                    self._context.set_unsaved_work(unsaved)
                case ("news", news) if not self._is_ending:
                    self._take_output()  # A member's log is closed with its record.
                    self._context.on_news(news)
                    self._started = time.monotonic()  # A stack's members keep their own time.
                case _ if not self._is_ending:
                    self._outcome, self._answered = message, time.monotonic()

    def _take_output(self) -> None:
        with contextlib.suppress(BlockingIOError):
            if data := os.read(self._template.output, 1 << 20):
                self._context.on_output(data)
