"""Drive Tune from a child process, and see that it ends.

Ray reads its settings at import, writes to the terminal, and takes its driver down when its head
dies. With all that in a child, the caller keeps the signals, the lock and the screen, can start
Ray again after a crash, and can always stop in time.
"""

import contextlib
import dataclasses
import logging
import os
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from pathlib import Path

from analysis.record.folder import StorageError
from sweeper.control.stopping import GRACE_SECONDS, Stop
from sweeper.events import Event, Finished, Paused, Stepped, Watcher
from sweeper.executors.base import Executor
from sweeper.executors.tune import private_ray
from sweeper.executors.tune.batches import DriverConfig
from sweeper.project import bundle, names
from sweeper.project.loading import pickled
from sweeper.runs import Group, Job
from sweeper.worker.records import finished_record
from sweeper_common.errors import InputError

log = logging.getLogger(__name__)
_CONNECT_SECONDS = 22.0
_START_SECONDS = 180.0
_PAST_GRACE_SECONDS = 6.0


class TuneExecutor(Executor):
    """Runs on a private local Ray, or uploads `contents` to the cluster at `address`."""

    def __init__(
        self,
        job: Job,
        stop: Stop,
        contents: bundle.Contents,
        address: str | None,
        wait_for_nodes: bool,
    ) -> None:
        objects = {name: pickled(name, target) for name, target in job.objects.items()}
        self._job = dataclasses.replace(job, objects=objects)
        self._stop, self._contents = stop, contents
        self._address, self._wait_for_nodes = address, wait_for_nodes
        self._staged: Path | None = None
        self._unfinished: dict[str, Group] = {}
        self._running: set[str] = set()
        self._slots: int | None = None  # It is known once training starts.
        self._crashes = 0  # Of Ray, since a run last finished.
        self._ray = contextlib.ExitStack()

    @contextlib.contextmanager
    def started(self, on_event: Watcher) -> Iterator[None]:
        self._on_event, project = on_event, self._job.project
        with tempfile.TemporaryDirectory(prefix="sweeper-bundle-") as staging, self._ray:
            if self._address:
                _check_reachable(self._address)
            if bundle.is_running_from_one():  # The workers of a submitted job get its bundle.
                project = bundle.within(project)
            elif self._address:
                self._staged = Path(staging)
                project = bundle.stage(self._staged, self._contents, self._job.folder)
            if not project.is_absolute():  # The upload is the project as it was at the start.
                root = os.path.relpath(project.parts[0], project)
                self._job = dataclasses.replace(
                    self._job, project=project, root=root, snapshot=None
                )
            self._start_ray()
            yield
            self._stop_runs()

    def submit(self, groups: list[Group], first: bool = False) -> None:
        self._unfinished |= {run.run_id: group for group in groups for run in group}
        with contextlib.suppress(ConnectionError):  # `wait` will find that Ray has died.
            self._connection.send(("first" if first else "groups", groups))

    def wait(self) -> None:
        if time.monotonic() > self._connect_by:
            where = f"at {self._address}" if self._address else "on this machine"
            raise InputError(f"Ray {where} did not answer in time")
        try:
            self._receive()
        except (EOFError, ConnectionError):
            output = self._log_file.read_text(errors="replace").splitlines()[-15:]
            self._ray.close()
            self._crashes += 1
            if self._crashes > self._job.retries:
                self._stop.request("\n".join(["Ray, which keeps dying. Its last words:", *output]))
            elif not self._stop.reason:
                log.warning("Ray died; starting it again")
                self._start_ray()
                self.submit(list({id(g): g for g in self._unfinished.values()}.values()))

    def _start_ray(self) -> None:
        # Ray's sockets go in here, and a socket's path may not be much longer than 100 bytes.
        base = os.environ.get("RAY_TMPDIR") or tempfile.gettempdir()
        folder = tempfile.TemporaryDirectory(
            prefix="sw-", dir=base if len(base) <= 20 else "/tmp", ignore_cleanup_errors=True
        )
        scratch = Path(self._ray.enter_context(folder))
        search_path = [] if self._address else [os.path.abspath(entry) for entry in sys.path]
        config = DriverConfig(
            self._job, scratch, self._address, self._wait_for_nodes, self._staged, search_path
        )
        self._connection, childs_end = map(self._ray.enter_context, Pipe())
        self._ray.callback(self._end_ray, _start(config, childs_end))
        childs_end.close()
        self._log_file = scratch / "driver.log"
        patience = _CONNECT_SECONDS if self._address else _START_SECONDS
        self._connect_by = time.monotonic() + patience + _upload_seconds(self._staged)
        with contextlib.suppress(ConnectionError):
            self._connection.send(config)

    def _stop_runs(self) -> None:
        """Give the runs in progress time for a checkpoint. An idle local Ray is simply killed."""
        if self._slots is not None and (self._unfinished or self._address):
            deadline = time.monotonic() + GRACE_SECONDS
            with contextlib.suppress(EOFError, ConnectionError):
                self._connection.send("stop")
                while (
                    self._slots is not None
                    and max(self._stop.overdue_by(), time.monotonic() - deadline)
                    < _PAST_GRACE_SECONDS
                ):
                    self._receive()

    def _end_ray(self, child: subprocess.Popen[bytes]) -> None:
        private_ray.kill_session(child.pid)
        child.wait()
        self._slots = None
        # Some runs may have been recorded by workers that had no time to say so.
        with contextlib.suppress(OSError):
            recorded = self._job.folder.run_ids() if self._unfinished else ()
            for run_id in self._unfinished.keys() & recorded:
                (run,) = (run for run in self._unfinished[run_id] if run.run_id == run_id)
                if record := finished_record(self._job, run):
                    self._pass_on(Finished.of(record))
        for run_id in list(self._running):
            self._pass_on(Paused(run_id))

    def _receive(self) -> None:
        match self._connection.poll(0.1) and self._connection.recv():
            case ("events", events):
                for event in events:
                    self._pass_on(event)
            case ("connected",):
                self._connect_by = float("inf")
            case ("training", str(how), layout, int(slots)):
                log.info("%s", how)
                self.layout, self._slots = layout, slots
            case ("slots", int(slots)):
                self._slots = slots
            case ("refused", str(why)):
                raise InputError(why)
            case ("storage", str(why)):
                raise StorageError(why)
            case ("ended",):
                self._slots = None
        if self._slots is not None:
            # A few groups wait in line, or Tune would let go of an actor that has just finished.
            busy = max(self._slots, len({id(self._unfinished[i]) for i in self._running}))
            self.capacity = busy + 1 + busy // 4

    def _pass_on(self, event: Event) -> None:
        if isinstance(event, Stepped) and event.run_id in self._unfinished:
            self._running.add(event.run_id)
        elif isinstance(event, Paused | Finished):
            self._running.discard(event.run_id)
        if isinstance(event, Finished) and event.run_id in self._unfinished:
            del self._unfinished[event.run_id]
            self._crashes = 0
        self._on_event(event)


def _start(config: DriverConfig, connection: Connection) -> subprocess.Popen[bytes]:
    if config.address:
        env = private_ray.QUIET | dict(os.environ)
    else:
        env = private_ray.environment(config.scratch / "home")
    inherited = [os.path.abspath(p) for p in env.get("PYTHONPATH", "").split(os.pathsep) if p]
    ours = [] if names.INSTALLED_IN.name.endswith("-packages") else [str(names.INSTALLED_IN)]
    env["PYTHONPATH"] = os.pathsep.join([*ours, *inherited])
    with (config.scratch / "driver.log").open("wb") as log:
        return subprocess.Popen(
            [sys.executable, "-m", "sweeper.executors.tune.driver", str(connection.fileno())],
            pass_fds=[connection.fileno()],
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            cwd=config.scratch,
            env=env,
            start_new_session=True,  # a signal to our process group must not reach the workers
        )


def _upload_seconds(staged: Path | None) -> float:
    """An allowance of one second for each 2 MB."""
    return sum(path.stat().st_size for path in staged.rglob("*")) / 2e6 if staged else 0


def _check_reachable(address: str) -> None:
    """Ray itself would go on trying for minutes."""
    if address != "auto":
        host, _, port = address.rpartition(":")
        if not host or not port.isdigit():
            raise InputError(f"the address {address!r} should be HOST:PORT or auto")
        try:
            socket.create_connection((host.strip("[]"), int(port)), timeout=10).close()
        except (OSError, OverflowError) as error:
            raise InputError(f"no Ray cluster answers at {address}: {error}") from error
