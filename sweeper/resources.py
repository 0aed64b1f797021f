"""What a run asks for, fitted to the machines that are there."""

import math
import os
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from sweeper_common.errors import InputError
from trainables import cuda

_ON_THE_CPU = "To run on the CPU, use --gpus 0"


class ResourceRequest(NamedTuple):
    """What one run needs. A GPU that the spec did not ask for is optional."""

    cpu: float
    gpu: float
    gpu_is_optional: bool = False

    @property
    def threads(self) -> int:
        """The size of the run's thread pools."""
        return max(1, int(self.cpu))

    def __str__(self) -> str:
        return f"{self.cpu:g} CPU" + (f" and {self.gpu:g} GPU" if self.gpu else "")


class Node(NamedTuple):
    """A machine, with its counts of CPUs and GPUs."""

    name: str
    cpu: float
    gpu: float

    def slots(self, request: ResourceRequest) -> int:
        """Return how many such runs fit at once. A fraction of a GPU never spans two cards."""
        fits = self.cpu / request.cpu
        if request.gpu:
            per_card = int(1 / request.gpu + 1e-9) if request.gpu < 1 else 1 / request.gpu
            fits = min(fits, self.gpu * per_card)
        return int(fits + 1e-9)


class Layout(NamedTuple):
    """The fitted request of each `Run.kind`, and how many runs or stacks can run at once."""

    requests: Mapping[str, ResourceRequest] = {}
    slots: int = 1
    cores: float = 0  # For each card, on the node that has the fewest.

    def device_for(self, kind: str) -> str:
        """Return "cuda" or "cpu"."""
        return "cuda" if self._gpu(kind) else "cpu"

    def workers_for(self, kind: str) -> int:
        """Return over how many stacks to spread runs. On a card, one large stack beats several."""
        return max(1, math.ceil(self.slots * min(1, self._gpu(kind) or 1)))

    def _gpu(self, kind: str) -> float:
        return self.requests[kind].gpu if kind in self.requests else 0


def without_unusable_gpus(
    requests: dict[str, ResourceRequest],
    torch_users: frozenset[str],
    problem: str,
    on_cluster: bool = False,
) -> tuple[dict[str, ResourceRequest], str]:
    """Return requests in which torch's users have no GPU, and a warning that names the problem.

    That is only for a torch without CUDA, on a machine that merely happens to have a GPU. Any other
    problem raises `InputError`, as does a GPU that the spec, a cluster or a scheduler has given.
    """
    hit = {name: r for name, r in requests.items() if name in torch_users and r.gpu}
    is_given = on_cluster or bool(os.environ.get("CUDA_VISIBLE_DEVICES"))
    for name, request in hit.items():
        if is_given or not (request.gpu_is_optional and cuda.is_absent(problem)):
            raise InputError(f"a run of {name} needs a GPU, but {problem}. {_ON_THE_CPU}")
    warning = f"the runs of {', '.join(hit)} use the CPU, because {problem}"
    return requests | {name: r._replace(gpu=0) for name, r in hit.items()}, warning


def fit(
    requests: dict[str, ResourceRequest], nodes: Sequence[Node], wait: bool = False
) -> dict[str, ResourceRequest]:
    """Return each trainable's request, without an optional GPU if no node has one.

    Unless told to `wait`, raises `InputError` for a request that would wait for ever.
    """
    if not any(node.gpu for node in nodes):
        requests = {n: r._replace(gpu=0) if r.gpu_is_optional else r for n, r in requests.items()}
    for name, request in requests.items():
        if not wait and not any(node.slots(request) for node in nodes):
            have = "; ".join(f"{n.name} has {n.cpu:g} CPU and {n.gpu:g} GPU" for n in nodes[:5])
            raise InputError(
                f"a run of {name} needs {request}, which no node has ({have}). Ask for less with "
                "--cpus or --gpus, or use --wait-for-nodes on a cluster that scales up"
            )
    return requests


def describe(requests: dict[str, ResourceRequest], slots: int) -> str:
    """Return text such as "4 at a time, with 1 CPU each"."""
    distinct = set(requests.values())
    each = ", ".join(f"{request} for {name}" for name, request in requests.items())
    return f"{slots} at a time, with {distinct.pop() if len(distinct) == 1 else each} each"
