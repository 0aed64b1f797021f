"""The child process: start or join Ray, check the nodes, and let Tune work through the runs."""

import contextlib
import os
import shutil
import signal
import sys
import threading
from collections import deque
from multiprocessing.connection import Connection

import psutil
import ray

from analysis.record.folder import StorageError
from sweeper import resources
from sweeper.events import Warned
from sweeper.executors.tune import preflight, private_ray
from sweeper.executors.tune.batches import DriverConfig
from sweeper.gpus import nvml
from sweeper.gpus.cards import OWN_CARDS_VARIABLE
from sweeper.messages import counted
from sweeper.runs import Group
from sweeper_common.errors import InputError


def main() -> None:
    """Serve the executor on the connection whose descriptor is the first argument."""
    connection = Connection(int(sys.argv[1]))
    config: DriverConfig = connection.recv()
    stop, queue = threading.Event(), deque[Group]()
    ray_processes: list[psutil.Process] = []
    watched = connection, config, queue, stop, ray_processes
    threading.Thread(target=_watch, args=watched, daemon=True).start()
    try:
        _connect(config)
        # Ray Jobs and Slurm signal every process; the executor decides when this one ends.
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        children = psutil.Process().children()
        ray_processes += [p for p in children if p.name() in ("raylet", "gcs_server")]
        connection.send(("connected",))
        nodes = preflight.nodes()
        requests = resources.fit(config.job.requests, list(nodes.values()), config.wait_for_nodes)
        if config.address:
            nodes = preflight.check(config.job, nodes, requests, patient=config.wait_for_nodes)
            requests = resources.fit(
                config.job.requests, list(nodes.values()), config.wait_for_nodes
            )
        requests, warnings = preflight.check_gpus(config.job, nodes, requests, bool(config.address))
        connection.send(("events", [Warned(warning) for warning in warnings]))
    except InputError as error:
        return connection.send(("refused", str(error)))
    slots = preflight.slots(nodes, requests)
    # Stacks are sized for the nodes that are still to come too.
    planned = int(os.environ.get(private_ray.PLANNED_NODES_VARIABLE, 0))
    most = max(slots, slots * planned // max(1, len(nodes)))
    where = f"On {counted(len(nodes), 'Ray node')}" if config.address else "On Ray"
    how = f"{where}, {resources.describe(requests, slots)}"
    cores = min((node.cpu / node.gpu for node in nodes.values() if node.gpu), default=0)
    is_guess = all(r.gpu_is_optional and not r.gpu for r in requests.values())
    if cores and is_guess and config.job.commands:
        how += ". The GPUs stay idle: if the command can use one, say --gpus 1"
    from sweeper.executors.tune import tuner

    connection.send(("training", how, resources.Layout(requests, most, cores), slots))
    try:
        tuner.fit(config, queue, requests, most, connection, stop)
    except StorageError as error:
        return connection.send(("storage", str(error)))
    if config.address:
        ray.shutdown()
    connection.send(("ended",))


def _connect(config: DriverConfig) -> None:
    if config.address is None:
        wants_gpu = any(request.gpu for request in config.job.requests.values())
        ray.init(
            "local",
            num_cpus=_allowed_cpus(),
            num_gpus=_own_cards() if wants_gpu else None,
            include_dashboard=False,
            log_to_driver=False,
            _temp_dir=str(config.scratch),
        )
        private_ray.restore_home()
        return
    uploaded = {"working_dir": str(config.bundle)} if config.bundle else None
    try:
        ray.init(config.address, runtime_env=uploaded, log_to_driver=False)
    except Exception as error:
        raise InputError(f"cannot join the Ray cluster at {config.address}: {error}") from error


def _own_cards() -> int | None:
    """Tell the workers that all cards are theirs, and count them. Ray would miss MIG slices."""
    nvml.use_its_order()
    if names := nvml.visible():
        os.environ[nvml.VISIBLE] = os.environ[OWN_CARDS_VARIABLE] = ",".join(names)
    return len(names) or None


def _allowed_cpus() -> int | None:
    """Ray knows a container's quota, but not the cores that `taskset` or Slurm confine us to."""
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else None
    return allowed if allowed != os.cpu_count() else None


def _watch(
    connection: Connection,
    config: DriverConfig,
    queue: deque[Group],
    stop: threading.Event,
    ray_processes: list[psutil.Process],
) -> None:
    """Take runs and a stop from the executor. If it or the local Ray dies, leave nothing."""
    try:
        with contextlib.suppress(psutil.Error):
            while all(process.status() != psutil.STATUS_ZOMBIE for process in ray_processes):
                match connection.poll(0.2) and connection.recv():
                    case ("groups", groups):
                        queue.extend(groups)
                    case ("first", groups):
                        queue.extendleft(reversed(groups))
                    case "stop":
                        stop.set()
        print("the raylet or the GCS server has died", flush=True)
    except (EOFError, OSError):
        private_ray.kill_session(os.getpid())
        for folder in filter(None, (config.scratch, config.bundle)):
            shutil.rmtree(folder, ignore_errors=True)
    finally:
        os._exit(1)


if __name__ == "__main__":
    main()
