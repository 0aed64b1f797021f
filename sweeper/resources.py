"""What a run asks for, fitted to the machines that are there."""

from collections.abc import Sequence
from typing import NamedTuple


class Request(NamedTuple):
    cpu: float
    gpu: float

    @property
    def threads(self) -> int:
        return max(1, int(self.cpu))

    def __str__(self) -> str:
        return f"{self.cpu:g} CPU" + (f" and {self.gpu:g} GPU" if self.gpu else "")


class Node(NamedTuple):
    name: str
    cpu: float
    gpu: float

    def slots(self, request: Request) -> int:
        """How many such runs fit at once. A fraction never spans two cards."""
        fits = self.cpu / request.cpu
        if request.gpu:
            per_card = int(1 / request.gpu + 1e-9) if request.gpu < 1 else 1 / request.gpu
            fits = min(fits, self.gpu * per_card)
        return int(fits + 1e-9)


class Wish(NamedTuple):
    """A request whose GPU share, unless the spec gave it, is only for where there are GPUs."""

    request: Request
    gpu_is_optional: bool

    def fitted(self, nodes: Sequence[Node]) -> Request:
        if self.gpu_is_optional and not any(node.gpu for node in nodes):
            return self.request._replace(gpu=0)
        return self.request


def fit(wishes: dict[str, Wish], nodes: Sequence[Node], wait: bool = False) -> dict[str, Request]:
    """Each trainable's request. Unless told to `wait`, refuse one that would wait for ever."""
    requests = {name: wish.fitted(nodes) for name, wish in wishes.items()}
    for name, request in requests.items():
        if not wait and not any(node.slots(request) for node in nodes):
            have = "; ".join(f"{n.name} has {n.cpu:g} CPU and {n.gpu:g} GPU" for n in nodes[:5])
            raise ValueError(
                f"a run of {name} needs {request}, which no node has ({have}). Ask for less with "
                "--cpus or --gpus, or use --wait-for-nodes on a cluster that scales up"
            )
    return requests


def describe(requests: dict[str, Request], slots: int) -> str:
    distinct = set(requests.values())
    each = ", ".join(f"{request} for {name}" for name, request in requests.items())
    return f"{slots} at a time, with {distinct.pop() if len(distinct) == 1 else each} each"
