"""Run in the caller's own process, where a debugger can follow."""

import contextlib
import sys
from collections.abc import Iterator
from types import ModuleType
from typing import Any, TextIO

from sweeper.control.stopping import Stop
from sweeper.project.loading import ImportFailed, Project, modules_of
from sweeper.project.masking import Mask
from sweeper.project.watching import sitecustomize
from sweeper.resources import ResourceRequest
from sweeper.runs import Job
from sweeper.worker import environment
from sweeper.worker.context import NeedsOwnProcess, Request, Result, RunContext
from sweeper.worker.stack_attempt import attempt_for
from trainables import cuda
from trainables.builtin import BUILTINS


class HereRunner:
    """Each run imports the user's modules anew, from its own working directory.

    A trainable that was passed as an object stays as the caller has it. One with a `preload` is
    imported once, so that its caches last.
    """

    def __init__(self, job: Job, project: Project, stop: Stop) -> None:
        self._job, self._project, self._stop = job, project, stop
        self._mask = Mask(job.secret_variables, [project.folder])
        self._limits = contextlib.ExitStack()
        self._limited_for: tuple[str, ResourceRequest] | None = None
        self._loaded = {*project.own_modules(), *modules_of(job.code.files())}
        self._kept: dict[str, tuple[Any, dict[str, ModuleType], list[Any]]] = {}

    def run(self, requests: list[Request], needs: ResourceRequest, context: RunContext) -> Result:
        """Make one run, or several as a stack. Raises `StorageError` or `NeedsOwnProcess`."""

        def may_abort() -> bool:
            context.interrupted |= not context.has_unsaved_work or self._stop.overdue_by() > 0
            return context.interrupted

        run = requests[0].run
        job = self._job.of_stage(run.stage)
        uses_cuda = needs.gpu and run.trainable in job.torch_users
        echo: Any = _Echo(sys.stderr, context, self._mask)
        result: Result = None
        with (
            contextlib.redirect_stdout(echo),
            contextlib.redirect_stderr(echo),
            self._stop.abortable(may_abort),
            self._loaded_for(requests[0], needs) as (project, target),
            cuda.set_up_for_now(run.trainable in BUILTINS)
            if uses_cuda
            else contextlib.nullcontext(),
        ):
            result = attempt_for(job, project, requests, context).make(lambda: target)
        echo.context = None
        environment.release_gpu_memory()
        return result

    def close(self) -> None:
        """Give the thread pools their own sizes back."""
        self._limits.close()

    @contextlib.contextmanager
    def _loaded_for(
        self, request: Request, needs: ResourceRequest
    ) -> Iterator[tuple[Project, Any]]:
        name, job = request.run.trainable, self._job
        target = job.objects.get(name)
        if self._limited_for != (name, needs):  # This takes longer than a short run.
            self._limits.close()
            if name in BUILTINS:
                self._project.load(name)
            self._limits.enter_context(environment.limited_to(needs))
            self._limited_for = (name, needs)
        watch = sitecustomize.Watch(*request.place.watch)
        with (
            environment.borrowed(request.variables | watch.variables()),
            Project(request.place.cwd) as project,
            environment.watched_by(watch),
        ):
            if target:
                for file in job.code.files(name):
                    watch.on_read(str(file))
            else:
                project.hide(module for module in self._loaded if module in sys.modules)
            yield project, target or self._imported(name, project, watch)

    def _imported(self, name: str, project: Project, watch: sitecustomize.Watch) -> Any:
        target, modules, opened = self._kept.get(name, (None, {}, []))
        sys.modules.update(modules)
        watch.inherit(opened)
        try:
            target = target or project.load(name)
        except ImportFailed as error:
            raise NeedsOwnProcess(f"{name} cannot be imported a second time") from error
        project.add_to_path(project.folder)
        if name in self._job.preloads and name not in BUILTINS:
            self._kept[name] = target, {n: sys.modules[n] for n in project.own_modules()}, opened
        return target


class _Echo:
    """Copies Python's output to the log and to stderr, where a debugger's prompt can be seen."""

    def __init__(self, terminal: TextIO, context: RunContext | None, mask: Mask) -> None:
        self._terminal, self.context, self._mask = terminal, context, mask

    def write(self, text: str) -> int:
        if self.context:  # A logging handler may hold on to this after its run.
            self.context.on_output(text.encode(errors="replace"))
        self.show(text)
        return len(text)

    def show(self, text: str) -> None:
        with contextlib.suppress(OSError):
            self._terminal.write(self._mask.hide_in(text))

    def __getattr__(self, name: str) -> Any:
        return getattr(self._terminal, name)
