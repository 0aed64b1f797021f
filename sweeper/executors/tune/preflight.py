"""Before any training: can each node that will get runs reach the folder, the code and its GPUs?"""

import contextlib
import os
import subprocess
import sys
import time
import uuid

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from sweeper.events import last_line
from sweeper.executors.tune.private_ray import EXPECTED_NODES_VARIABLE
from sweeper.project import names, provenance
from sweeper.resources import Node, ResourceRequest, without_unusable_gpus
from sweeper.runs import Job
from sweeper_common.errors import InputError

_ANSWER_SECONDS = 18.0
_JOIN_SECONDS = 120.0
_CUDA_SECONDS = 120.0


def nodes() -> dict[str, Node]:
    """Return the living nodes by id, once the expected ones have joined. Raises `InputError`."""
    expected = int(os.environ.get(EXPECTED_NODES_VARIABLE, 0))
    deadline = time.monotonic() + _JOIN_SECONDS
    while (joined := sum(node["Alive"] for node in ray.nodes())) < expected:
        if time.monotonic() > deadline:
            raise InputError(f"only {joined} of {expected} nodes joined in {_JOIN_SECONDS:.0f} s")
        time.sleep(0.5)
    return {
        node["NodeID"]: Node(
            f"{node['NodeManagerHostname']} ({node['NodeManagerAddress']}, {node['NodeID'][:8]})",
            node["Resources"].get("CPU", 0),
            node["Resources"].get("GPU", 0),
        )
        for node in ray.nodes()
        if node["Alive"]
    }


def slots(found: dict[str, Node], requests: dict[str, ResourceRequest]) -> int:
    """Return the most runs that these nodes take at once."""
    return max(sum(node.slots(r) for node in found.values()) for r in requests.values())


def check(
    job: Job, found: dict[str, Node], requests: dict[str, ResourceRequest], patient: bool
) -> dict[str, Node]:
    """Return the nodes that still live. Raises `InputError` for the first that is not ready."""
    folder, probe = job.folder, f".probe-{uuid.uuid4().hex[:8]}"
    folder.write(probe, b"")
    task = ray.remote(num_cpus=0, max_retries=0)(_probe)
    answers = {
        node_id: task.options(
            scheduling_strategy=NodeAffinitySchedulingStrategy(node_id, soft=False)
        ).remote(job, probe, node_id)
        for node_id, node in found.items()
        if any(node.slots(request) for request in requests.values())
    }
    try:
        if answers:
            timeout = None if patient else _ANSWER_SECONDS
            ray.wait(list(answers.values()), num_returns=len(answers), timeout=timeout)
        # Ray lists a lost node as alive for some 15 s. That is no reason to refuse a sweep.
        lost = {node["NodeID"] for node in ray.nodes() if not node["Alive"]}
        for node_id, answer in answers.items():
            if node_id in lost:
                continue
            try:
                problem = _mismatch(ray.get(answer, timeout=0.5))
            except ray.exceptions.GetTimeoutError:
                problem = f"did not reach {folder} within {_ANSWER_SECONDS:.0f} s; "
                problem += "--wait-for-nodes waits for as long as it takes"
            except ray.exceptions.RayError as error:
                cause = getattr(error, "cause", None)
                problem = f"is not ready: {cause or last_line(str(error))}"
            if not problem and not folder.exists(f"{probe}-{node_id[:8]}"):
                problem = f"writes to a {folder} that the driver does not see"
            if problem:
                raise InputError(f"node {found[node_id].name} {problem}")
    finally:
        for name in [probe, *(f"{probe}-{node_id[:8]}" for node_id in answers)]:
            with contextlib.suppress(OSError):
                folder.remove(name)
    return {node_id: node for node_id, node in found.items() if node_id not in lost}


def check_gpus(
    job: Job, found: dict[str, Node], requests: dict[str, ResourceRequest], on_cluster: bool
) -> tuple[dict[str, ResourceRequest], list[str]]:
    """Try CUDA on each node that torch would use it on. Return the requests, and any warning.

    Raises `InputError` if it fails, unless `without_unusable_gpus` lets the runs do without.
    A node that does not answer is left to the check that each run makes.
    """
    wanted = [r for name, r in requests.items() if name in job.torch_users and r.gpu]
    task = ray.remote(num_cpus=0, max_retries=0)(_cuda_problem)
    answers = {
        node.name: task.options(
            scheduling_strategy=NodeAffinitySchedulingStrategy(node_id, soft=False)
        ).remote()
        for node_id, node in found.items()
        if any(map(node.slots, wanted))
    }
    problems, deadline = [], time.monotonic() + _CUDA_SECONDS
    for name, answer in answers.items():
        with contextlib.suppress(ray.exceptions.RayError):
            if problem := ray.get(answer, timeout=max(0.1, deadline - time.monotonic())):
                problems.append(f"on node {name} {problem}")
    if not problems:
        return requests, []
    if len(problems) < len(answers):
        raise InputError(f"{problems[0]}. Take that node out of the cluster, or use --gpus 0")
    requests, warning = without_unusable_gpus(requests, job.torch_users, problems[0], on_cluster)
    return requests, [warning]


def _cuda_problem() -> str:
    """Ask a new process, so that Ray's idle worker is not left holding memory on every card."""
    command = [sys.executable, "-c", "from trainables import cuda; print(cuda.problem() or '')"]
    done = subprocess.run(command, capture_output=True, text=True, cwd=names.INSTALLED_IN)
    if done.returncode:
        return f"trying CUDA fails: {last_line(done.stderr)}"
    return done.stdout.strip()


def _probe(job: Job, probe: str, node_id: str) -> dict[str, str]:
    if job.folder.read(probe) is None:
        raise OSError(f"it does not see {job.folder}; --out must be a shared folder or a URI")
    job.folder.write(f"{probe}-{node_id[:8]}", b"")
    if not (names.INSTALLED_IN / job.project).is_dir():
        raise OSError(f"it does not see the code in {job.project}")
    return provenance.versions()


def _mismatch(theirs: dict[str, str]) -> str | None:
    for library, ours in provenance.versions().items():
        other = theirs.get(library, "none")
        # A CPU head may run 2.14.1+cpu beside workers' 2.14.1+cu130. Ray checks Python itself.
        if library != "python" and other.partition("+")[0] != ours.partition("+")[0]:
            return f"has {library} {other}, but the driver has {ours}"
    return None
