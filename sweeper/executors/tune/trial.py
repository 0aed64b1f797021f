"""The Tune trainable that a sweep runs on: a reusable actor that works through one batch."""

import os
import pickle
import signal
import socket
import sys
import threading
import time
from collections import deque
from concurrent.futures import Future, wait
from pathlib import Path
from queue import SimpleQueue
from typing import Any

import ray
from ray import tune

from analysis.record.folder import MANIFEST, StorageError
from sweeper.control.stopping import GRACE_SECONDS
from sweeper.events import Event
from sweeper.executors.tune import private_ray
from sweeper.executors.tune.batches import TARGET_SECONDS, Batch
from sweeper.gpus import nvml
from sweeper.gpus.cards import OWN_CARDS_VARIABLE, Cards, NoCard
from sweeper.project import bundle, names
from sweeper.runs import Job
from sweeper.worker import environment
from sweeper.worker.worker import Worker

_REPORT_SECONDS = 0.5


class BatchTrial(tune.Trainable):
    """Trains in a thread, so that runs never wait for Tune and a long step never blocks it."""

    def setup(self, config: dict[str, Any], **given: Any) -> None:
        """Make the actor's worker. `given` has the `job` and the driver's search `path`."""
        job: Job = given["job"]
        private_ray.restore_home()
        environment.forget_task()
        sys.path.extend(entry for entry in given["path"] if entry not in sys.path)
        bundle.use_its_data(job.folder)
        project = names.INSTALLED_IN / job.project
        # A run that uses Ray itself must join this one, not start another with Ray's defaults.
        os.environ["RAY_ADDRESS"] = ray.get_runtime_context().gcs_address
        self._stop = threading.Event()
        self._stop_on_sigterm()
        self._events: deque[Event] = deque()
        listeners = self._events.append, self._stop.is_set
        self._cards = Cards(*_cards_and_ledger(config["batch"].request.gpu), *listeners)
        self._worker = Worker(job, project, *listeners, self._cards)
        self._queue: SimpleQueue[tuple[Batch, Future[None]]] = SimpleQueue()
        threading.Thread(target=self._serve, daemon=True).start()
        self.reset_config(config)

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        """Take the next trial's batch."""
        self._batch: Batch = new_config["batch"]
        self._work: Future[None] | None = None
        self._has_no_card = False
        return True

    def step(self) -> dict[str, Any]:
        """Return the events of the next half second, and whether the batch is done."""
        if (busy := os.environ.get(private_ray.BUSY_FILE_VARIABLE)) and not self._has_no_card:
            os.utime(busy)
        if self._work is None:
            self._work = Future()
            self._queue.put((self._batch, self._work))
        done = bool(wait([self._work], _REPORT_SECONDS).done)
        error = self._work.exception() if done else None
        if error and not isinstance(error, StorageError):
            raise RuntimeError(f"the worker broke down: {error!r}") from error
        has_no_card = self._has_no_card  # All events of the runs that it gives back come before.
        self._worker.report_steps()
        events = [self._events.popleft() for _ in range(len(self._events))]
        # Tune would copy the events several times, step by step, if it could see into them.
        result = {"done": done, "has_no_card": has_no_card, "events": pickle.dumps(events)}
        return result | {"storage_error": error and str(error)}

    def cleanup(self) -> None:
        """Tune calls this to stop: give the run time to reach the end of a step and be saved."""
        self._stop.set()
        wait([self._work] if self._work else [], GRACE_SECONDS)
        self._worker.close()

    def _stop_on_sigterm(self) -> None:
        """Slurm signals a run and its actor together. The actor must not start the run again."""
        rays = signal.getsignal(signal.SIGTERM)

        def handle(number: int, frame: Any) -> None:
            self._stop.set()
            if callable(rays):
                rays(number, frame)

        signal.signal(signal.SIGTERM, handle)

    def _serve(self) -> None:
        while True:
            batch, work = self._queue.get()
            try:
                self._work_through(batch)
            except BaseException as error:
                work.set_exception(error)
            else:
                work.set_result(None)

    def _work_through(self, batch: Batch) -> None:
        folder, deadline = self._worker.job.folder, time.monotonic() + 2 * TARGET_SECONDS
        if not folder.exists(MANIFEST):  # a node that joined after the check of all nodes
            raise StorageError(f"{socket.gethostname()} does not see {folder}")
        try:
            for group in batch.groups:
                if self._stop.is_set() or time.monotonic() > deadline:
                    break
                self._worker.execute(group, batch.request)
        except NoCard:
            # The runs go to other workers. This one keeps its place, or Ray would send more here.
            self._has_no_card = True
            while not (self._stop.wait(1) or self._cards.is_usable()):
                pass


def _cards_and_ledger(gpu: float) -> tuple[list[str], Path]:
    """On a Ray that others may use too, a worker keeps to the cards that Ray has given it."""
    context = ray.get_runtime_context()
    names = os.environ.get(OWN_CARDS_VARIABLE) or os.environ.get(nvml.VISIBLE)
    ledger = Path(context.get_temp_dir(), f"sweeper-cards-{context.get_node_id()[:16]}.json")
    return names.split(",") if names and gpu else [], ledger
