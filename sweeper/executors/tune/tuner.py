"""Let a Tuner work through the batches, and relay what its trials report."""

import functools
import os
import pickle
import threading
import time
from collections import deque
from collections.abc import Callable
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from ray import tune

from analysis.record.folder import StorageError
from sweeper.executors.tune import preflight
from sweeper.executors.tune.batches import Batches, DriverConfig
from sweeper.executors.tune.private_ray import PLANNED_NODES_VARIABLE
from sweeper.executors.tune.trial import BatchTrial
from sweeper.resources import ResourceRequest
from sweeper.runs import Group

_TUNE_SETTINGS = {
    # The record is ours: Tune need not log results, or save its own state as it goes.
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_GLOBAL_CHECKPOINT_S": "1000000",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_DISABLE_STRICT_METRIC_CHECKING": "1",
}
_AUTOSCALER_DEMAND = 64  # trials kept waiting, which is what an autoscaler responds to


class _Relay(tune.Stopper):
    """Pass the trials' reports to the batches and the executor, and the executor's stop to Tune.

    It is no `tune.Callback`, because any callback makes Tune import MLflow and W&B.
    """

    def __init__(self, batches: Batches, connection: Connection, stop: threading.Event) -> None:
        self._batches, self._connection, self._stop = batches, connection, stop
        self.storage_error: str | None = None

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return tune.Stopper, ()  # Tune pickles its arguments, for a restore that we never use.

    def __call__(self, trial_id: str, result: dict[str, Any]) -> bool:
        self.storage_error = self.storage_error or result["storage_error"]
        events = pickle.loads(result.pop("events"))
        self._batches.on_events(trial_id, events, result["done"] or result["has_no_card"])
        self._connection.send(("events", events))
        return False

    def on_death(self, trial_id: str, cause: str) -> None:
        self._connection.send(("events", self._batches.on_death(trial_id, cause)))

    def stop_all(self) -> bool:
        if events := self._batches.settle():
            self._connection.send(("events", events))
        return self._stop.is_set() or self.storage_error is not None


class _BatchSearcher(tune.search.Searcher):
    def __init__(self, batches: Batches | None = None) -> None:
        super().__init__()
        self._batches = batches

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return _BatchSearcher, ()

    def suggest(self, trial_id: str) -> Any:
        assert self._batches
        batch = self._batches.take(trial_id)
        return batch and {"batch": batch}

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        """Do nothing: `_Relay` handles the end of a trial, and knows its cause."""

    def save(self, checkpoint_path: str) -> None:
        """The sweep folder is the state."""
        with open(checkpoint_path, "wb"):
            pass


class _Scheduler(tune.schedulers.FIFOScheduler):
    def __init__(self, slots: Callable[[], int], relay: _Relay) -> None:
        super().__init__()
        self._slots, self._relay = slots, relay

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return tune.schedulers.FIFOScheduler, ()

    def on_trial_error(self, tune_controller: Any, trial: Any) -> None:
        # `get_error` looks in the trial's storage, to which this file has not been copied yet.
        self._relay.on_death(trial.trial_id, Path(trial.error_file).read_text(errors="replace"))

    def choose_trial_to_run(self, tune_controller: Any) -> Any:
        """Tune gives a freed actor to the trial chosen here, and kills the one it had starting.

        The oldest trials are those whose actors are starting. Were they chosen, as by default, a
        free slot would never fill while runs end more often than an actor takes to start.
        """
        live = tune_controller.get_live_trials()
        pending = [t for t in tune_controller.get_trials() if t in live and t.status == t.PENDING]
        starting = max(0, self._slots() - (len(live) - len(pending)) - 1)
        return pending[min(starting, len(pending) - 1)] if pending else None


def fit(
    config: DriverConfig,
    queue: deque[Group],
    requests: dict[str, ResourceRequest],
    slots: int,
    connection: Connection,
    stop: threading.Event,
) -> None:
    """Run the groups that arrive in `queue` until `stop` is set. Raises `StorageError`."""
    waiting = max(slots, _AUTOSCALER_DEMAND if config.wait_for_nodes else 1)
    os.environ.update(_TUNE_SETTINGS, TUNE_MAX_PENDING_TRIALS_PG=str(waiting))
    batches = Batches(config.job, queue, requests, waiting)
    relay = _Relay(batches, connection, stop)
    known: set[str] = set()

    @functools.lru_cache(1)
    def slots_in(second: int) -> int:
        """Count the slots anew each second, if nodes come and go."""
        if PLANNED_NODES_VARIABLE not in os.environ:
            return waiting
        nodes = preflight.nodes()
        batches.node_left_at = (
            time.monotonic() if known - nodes.keys() else batches.node_left_at or 0
        )
        known.clear()
        known.update(nodes)
        connection.send(("slots", now := preflight.slots(nodes, requests)))
        return now

    trial = tune.with_parameters(BatchTrial, job=config.job, path=config.search_path)
    tune.Tuner(
        tune.with_resources(trial, _resources_of),
        tune_config=tune.TuneConfig(
            search_alg=_BatchSearcher(batches),
            scheduler=_Scheduler(lambda: slots_in(int(time.monotonic())), relay),
            num_samples=-1,
            reuse_actors=True,
            trial_dirname_creator=lambda trial: str(trial.trial_id),
        ),
        run_config=tune.RunConfig(
            name="tune",
            storage_path=str(config.scratch),
            stop=relay,
            verbose=0,
            checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
        ),
    ).fit()
    if relay.storage_error:
        raise StorageError(relay.storage_error)
    if not stop.is_set():
        raise RuntimeError("Tune ended before the runs did")


def _resources_of(trial_config: dict[str, Any]) -> Any:
    return {"cpu": trial_config["batch"].request.cpu, "gpu": trial_config["batch"].request.gpu}
