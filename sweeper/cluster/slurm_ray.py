"""The Ray node that a Slurm job runs: its address, its start and its end."""

import contextlib
import os
import re
import secrets
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import psutil

from sweeper.cluster.slurm import slurm
from sweeper.executors.tune import private_ray
from sweeper.gpus.cards import OWN_CARDS_VARIABLE
from sweeper.worker import process_tree

SAVE_SECONDS = 15.0  # For the runs after SIGTERM. Slurm's KillWait is 30 s by default.
LOOPBACK = "127.0.0.1"
# Ray's own command, which would otherwise decline to join a head that keeps to loopback.
_RAY = """import types, ray.scripts.scripts as s
s.ray_constants = types.SimpleNamespace(**vars(s.ray_constants) | {"ENABLE_RAY_CLUSTER": True})
s.main()"""


def own_address() -> str:
    """Return the address at which the cluster's other nodes reach this one."""
    with contextlib.suppress(OSError):
        if not (address := socket.gethostbyname(socket.gethostname())).startswith("127."):
            return address
    # On Debian a host's own name is loopback. Take the address that faces Slurm's controller.
    found = re.search(
        r"SlurmctldHost\S* *= *(?:\S+\()?([^\s)]+)", slurm("scontrol", "show", "config")
    )
    with socket.socket(type=socket.SOCK_DGRAM) as probe:
        probe.connect((found[1] if found else LOOPBACK, 1))  # This sends nothing.
        return str(probe.getsockname()[0])


def answers(address: str) -> bool:
    """Tell whether something listens at HOST:PORT."""
    host, _, port = address.rpartition(":")
    with contextlib.suppress(OSError), socket.create_connection((host, int(port)), timeout=15):
        return True
    return False


def new_token(file: Path) -> None:
    """Write a token that only this user can read."""
    file.unlink(missing_ok=True)
    file.touch(0o600)
    file.write_text(secrets.token_hex(32))


@dataclass(frozen=True)
class RayNode:
    """A node that has been started. `address` is its head's."""

    process: subprocess.Popen[bytes]
    address: str
    scratch: Path

    def is_up(self) -> bool:
        """Tell whether it has finished starting."""
        return (self.scratch / "ray_current_cluster").exists()

    def last_used(self) -> float:
        """Return a time that changes for as long as one of its workers has runs."""
        return (self.scratch / "busy").stat().st_mtime

    def log_tail(self) -> str:
        """Return the end of what it has printed."""
        return (self.scratch / "node.log").read_text(errors="replace")[-2000:]


@contextlib.contextmanager
def started(host: str, gpus: int, token: Path, head: str | None = None) -> Iterator[RayNode]:
    """Start a node that joins `head`, or else is the head. At the end no descendant is left."""
    for name in ("RAY_ADDRESS", "RAY_AUTH_TOKEN"):
        os.environ.pop(name, None)
    os.environ.update(private_ray.QUIET, RAY_AUTH_MODE="token", RAY_AUTH_TOKEN_PATH=str(token))
    if host == LOOPBACK:
        os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
    cpus = os.environ.get("SLURM_CPUS_PER_TASK") or os.environ["SLURM_CPUS_ON_NODE"]
    # Ports are left to the system, since other jobs on a node may run Ray too.
    options = f"--num-cpus={cpus} --num-gpus={gpus} --node-ip-address={host} --block "
    options += "--min-worker-port=0 --max-worker-port=0 --dashboard-agent-listen-port=0 "
    options += "--object-store-memory=1000000000 "
    if head:
        options += f"--address={head}"
    else:
        head = f"{host}:{(port := _free_port(host))}"
        options += f"--head --port={port} --include-dashboard=false "
        options += f"--ray-client-server-port={_free_port(host)}"
    with tempfile.TemporaryDirectory(prefix="sw-", dir="/tmp", ignore_cleanup_errors=True) as name:
        scratch = Path(name)
        (scratch / "busy").touch()
        own = private_ray.private_home(scratch) | private_ray.NO_PRESTART
        own[private_ray.BUSY_FILE_VARIABLE] = str(scratch / "busy")
        if gpus and (cards := os.environ.get("CUDA_VISIBLE_DEVICES")):
            own[OWN_CARDS_VARIABLE] = cards
        env = private_ray.amd_variables() | os.environ | own
        command = [sys.executable, "-P", "-c", _RAY, "start", f"--temp-dir={name}"]
        with (scratch / "node.log").open("wb") as log:
            process = subprocess.Popen(
                [*command, *options.split()], env=env, stdout=log, stderr=log
            )
        try:
            yield RayNode(process, head, scratch)
        finally:
            _end_descendants()


def _free_port(host: str) -> int:
    with socket.create_server((host, 0)) as probe:
        return int(probe.getsockname()[1])


def _end_descendants() -> None:
    """Do as `scancel` does, but wait only for the runs, which save themselves on SIGTERM."""
    keepers = []
    for process in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.Error):
            if any("sweeper.worker.keeper" in word for word in process.cmdline()):
                keepers.append(process)
            process.send_signal(signal.SIGTERM)
    began = time.monotonic()
    psutil.wait_procs(keepers, SAVE_SECONDS)
    # A node that has had time to say goodbye is not missed only after Ray's health checks.
    process_tree.end(None, max(0.0, began + 3 - time.monotonic()))
