"""Real processes and servers for the tests, all on loopback."""

import contextlib
import json
import os
import shutil
import socket
import subprocess
import sys
import time
import urllib.request
from pathlib import Path

import pandas as pd
import psutil

import analysis
from analysis.record import Sweep
from sweeper.executors.tune import private_ray
from sweeper_common.curves import counter_of

ROOT = Path(__file__).parent.parent
SWEEPER = [str(Path(sys.executable).with_name("sweeper"))]


def make_project(folder):
    folder.mkdir(parents=True)
    shutil.copy(ROOT / "tests" / "toys.py", folder)
    return folder


def write_spec(path="spec.yaml", **spec):
    Path(path).write_text(json.dumps(spec))
    return str(path)


def cli(*arguments, expect=0, **options):
    command = [*SWEEPER, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=240, **options)
    assert done.returncode == expect, done.stdout + done.stderr
    return done


@contextlib.contextmanager
def started(*arguments, **options):
    command = [*SWEEPER, *map(str, arguments)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, **pipes, **options) as process:
        try:
            yield process
        finally:
            process.kill()


def wait_for(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.05)
    return value


def lines(path):
    return Path(path).read_text().splitlines() if Path(path).exists() else []


def alive(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def assert_same_numbers(one, other):
    """Every parameter, metric and step of two sweeps, bit for bit."""
    results = [analysis.load(out) for out in (one, other)]
    roles = results[0].attrs["sweeper"]["roles"]
    names = [n for n, role in roles.items() if role != "provenance" and n != "duration"]
    pd.testing.assert_frame_equal(results[0][names], results[1][names], check_exact=True)
    histories = [
        Sweep(out).history_frame().drop(columns=["source_path", "elapsed_seconds"], errors="ignore")
        for out in (one, other)
    ]
    pd.testing.assert_frame_equal(*histories, check_exact=True, check_like=True)


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def spawn(command, log, **options):
    """Start a server in a session of its own, so that `end` finds all that it starts."""
    with open(log, "ab") as file:
        return subprocess.Popen(
            command, stdout=file, stderr=file, start_new_session=True, **options
        )


def end(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        for child in psutil.Process(process.pid).children(recursive=True):
            with contextlib.suppress(psutil.NoSuchProcess):
                child.kill()
    private_ray.kill_session(process.pid)
    process.wait()


@contextlib.contextmanager
def s3_server(folder):
    """moto's S3 server with one bucket, or the server at SWEEPER_TEST_S3. Gives its address."""
    if given := os.environ.get("SWEEPER_TEST_S3"):
        yield given
        return
    port = free_port()
    command = [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", str(port)]
    server = spawn(command, folder / "s3.log")
    try:
        wait_for(lambda: listening(port))
        endpoint = f"http://127.0.0.1:{port}"
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        direct.open(urllib.request.Request(f"{endpoint}/bucket", method="PUT")).close()
        yield endpoint
    finally:
        end(server)


# `ray start --address` declines while Ray is kept to loopback, so join as `ray.cluster_utils` does.
WORKER_NODE = """
import signal, sys
from ray._private import node, parameter
address, cpus, gpus = sys.argv[1:]
node.Node(parameter.RayParams(
    gcs_address=address, num_cpus=int(cpus), num_gpus=int(gpus), object_store_memory=100_000_000,
    min_worker_port=0, max_worker_port=0, node_manager_port=0, dashboard_agent_listen_port=0,
    include_log_monitor=False,
))
print("joined")
signal.pause()
"""


class RayCluster:
    """A head with the Jobs API and token authentication, and nodes that can be lost."""

    def __init__(self, scratch):
        self.scratch, self.nodes = scratch, {}
        self.env = private_ray.environment(scratch / "home")
        # The nodes have no data, and a download would get nowhere.
        self.env.pop("SWEEPER_DATA_DIR", None)
        self.env |= {
            "SWEEPER_CACHE_DIR": str(scratch / "cache"),
            "https_proxy": "http://127.0.0.1:1",
        }
        port, self._jobs_port = free_port(), free_port()
        self.address, self.jobs = f"127.0.0.1:{port}", f"http://127.0.0.1:{self._jobs_port}"
        head = (
            f"start --block --head --port={port} --num-cpus=0 --temp-dir={scratch} "
            f"--ray-client-server-port={free_port()} --min-worker-port=0 --max-worker-port=0 "
            f"--dashboard-host=127.0.0.1 --dashboard-port={self._jobs_port} "
            f"--dashboard-agent-listen-port={free_port()} --object-store-memory=100000000"
        )
        self._start("head", [sys.executable, "-m", "ray.scripts.scripts", *head.split()], "--block")

    @property
    def client_variables(self):
        names = ("RAY_AUTH_MODE", "RAY_AUTH_TOKEN_PATH", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER")
        return {name: self.env[name] for name in names} | private_ray.QUIET

    def add_node(self, name, cpus, gpus, prefix=(), **variables):
        command = [*prefix, sys.executable, "-c", WORKER_NODE, self.address, str(cpus), str(gpus)]
        self._start(name, command, "joined", **variables)

    def living_nodes(self):
        token = Path(self.env["RAY_AUTH_TOKEN_PATH"]).read_text()
        url, headers = f"{self.jobs}/api/v0/nodes", {"Authorization": f"Bearer {token}"}
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with direct.open(urllib.request.Request(url, headers=headers)) as answer:
            nodes = json.load(answer)["data"]["result"]["result"]
        return sum(node["state"] == "ALIVE" for node in nodes)

    def kill_node(self, name):
        end(self.nodes.pop(name))

    def close(self):
        for name in list(self.nodes):
            self.kill_node(name)

    def _start(self, name, command, ready, **variables):
        log = self.scratch / f"{name}.log"
        env = self.env | variables | {"NODE_LABEL": name, "PYTHONUNBUFFERED": "1"}
        process = self.nodes[name] = spawn(command, log, env=env, cwd=self.scratch)
        try:
            wait_for(lambda: process.poll() is not None or ready in log.read_text())
            assert process.poll() is None, log.read_text()
        except BaseException:
            self.close()
            raise


def curve(rows, metric, x=None):
    """Return a metric's x values and its own values.

    The default `x` is `counter_of` the metric. Without one, the values are numbered from 1.
    """
    x = x or counter_of(rows, metric)
    points = [row for row in rows if metric in row and (x is None or x in row)]
    xs = [row[x] for row in points] if x else list(range(1, len(points) + 1))
    return xs, [row[metric] for row in points]
