"""Run one run after another in this process, without Ray."""

import contextlib
import importlib.util
import logging
import os
import socket
import tempfile
from collections import deque
from collections.abc import Iterator
from pathlib import Path

from sweeper import resources
from sweeper.control.background import repeating
from sweeper.control.stopping import Stop
from sweeper.events import Watcher
from sweeper.executors.base import Executor
from sweeper.gpus import nvml
from sweeper.gpus.cards import Cards
from sweeper.project.loading import Project
from sweeper.resources import ResourceRequest
from sweeper.runs import Group, Job
from sweeper.worker.here import HereRunner
from sweeper.worker.worker import Worker
from trainables import cuda, global_random

log = logging.getLogger(__name__)


class InProcessExecutor(Executor):
    """Runs a group each time that `wait` is called."""

    capacity = 1

    def __init__(self, job: Job, project: Project, stop: Stop) -> None:
        self._job, self._project, self._stop = job, project, stop
        self._waiting: deque[Group] = deque()

    @contextlib.contextmanager
    def started(self, on_event: Watcher) -> Iterator[None]:
        requests = self._job.requests
        names = nvml.visible() if any(request.gpu for request in requests.values()) else []
        machine = self._this_machine(len(names))
        wanted = [r for name, r in requests.items() if name in self._job.torch_users and r.gpu]
        is_demanded = not all(request.gpu_is_optional for request in wanted)
        # A context that is broken already is no reason to refuse: runs then get new processes.
        if wanted and (machine.gpu or is_demanded) and not cuda.is_broken():
            requests = self._with_usable_gpus(requests)
        self._requests = resources.fit(requests, [machine])
        self.layout = resources.Layout(self._requests)
        log.info("In this process, %s", resources.describe(self._requests, 1))
        here = HereRunner(self._job, self._project, self._stop)
        listeners = on_event, self._stop.requested
        with tempfile.TemporaryDirectory(prefix="sweeper-cards-") as folder:
            # A process cannot change its cards once it has used one, so they are only measured.
            cards = Cards(names, Path(folder, "cards.json"), *listeners, places=False)
            self._worker = Worker(self._job, self._project.folder, *listeners, cards, here)
            with (
                contextlib.closing(self._worker),
                contextlib.closing(here),
                global_random.preserved(),
                repeating(0.25, self._worker.report_steps),
            ):
                yield

    def submit(self, groups: list[Group], first: bool = False) -> None:
        if first:
            self._waiting.extendleft(reversed(groups))
        else:
            self._waiting.extend(groups)

    def wait(self) -> None:
        group = self._waiting.popleft()
        self._worker.execute(group, self._requests[group[0].kind])

    def _with_usable_gpus(self, requests: dict[str, ResourceRequest]) -> dict[str, ResourceRequest]:
        if problem := cuda.problem():
            users = self._job.torch_users
            requests, warning = resources.without_unusable_gpus(requests, users, problem)
            log.warning("%s", warning)
        return requests

    def _this_machine(self, gpus: int) -> resources.Node:
        is_wanted = any(request.gpu for request in self._job.requests.values())
        if is_wanted and not gpus and importlib.util.find_spec("torch"):  # It knows AMD's too.
            import torch

            gpus = torch.cuda.device_count()
        return resources.Node(socket.gethostname(), os.cpu_count() or 1, gpus)
