"""What the driver tells its workers: the runs, and what all runs of a sweep have in common."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal, NamedTuple

from analysis.record import Sweep
from sweeper.project.code import SweepCode
from sweeper.project.snapshot import Snapshot
from sweeper.resources import ResourceRequest
from trainables.command import Command


class Cutoffs(NamedTuple):
    """When to prune a run. It is told this when it starts, so a resume changes nothing."""

    metric: str
    sign: int
    worst: dict[int, float]  # By step, the worst loss with which the run goes on.

    def prunes(self, step: int, metrics: dict[str, Any]) -> bool:
        """Tell whether a run with these metrics at this step should end. A NaN ends it too."""
        if step not in self.worst or (loss := loss_of(metrics, self.metric, self.sign)) is None:
            return False
        return not loss <= self.worst[step]


def loss_of(metrics: dict[str, Any], name: str, sign: int) -> float | None:
    """Return a metric with the sign that makes lower better, or None if it is no number."""
    value = metrics.get(name)
    return sign * float(value) if isinstance(value, int | float) else None


class Parent(NamedTuple):
    """A run that another needs. Its `reference` is its id, or NAME/ID if it is another sweep's."""

    stage: str
    reference: str
    version: str = ""  # The worker reads it from the parent's record.

    @property
    def run_id(self) -> str:
        """Its id in its own folder."""
        return self.reference.rpartition("/")[2]


def kind_of(trainable: str, stage: str) -> str:
    """Return the name under which runs ask for resources."""
    return f"{trainable} in {stage}" if stage else trainable


class Run(NamedTuple):
    """A trainable, its parameters, a seed, and any runs that it needs.

    A run that has a record is not run again, unless `replaces` is that record's `finished_at`.
    For an `evaluation` it is not trained: only its final metrics are computed again.
    """

    run_id: str
    trainable: str
    params: dict[str, Any]
    seed: int
    phase: str = "grid"
    cutoffs: Cutoffs | None = None
    replaces: str | None = None
    evaluation: bool = False
    stack_key: str | None = None  # It is equal for runs that may be trained as one.
    stage: str = ""
    parents: tuple[Parent, ...] = ()
    donor: str | None = None  # A run that has done some or all of this one's training.
    short: bool = False  # A search's trial at less than full length. It ends as pruned.

    @property
    def kind(self) -> str:
        """The run's key in `Job.requests`."""
        return kind_of(self.trainable, self.stage)

    @property
    def awaited(self) -> list[str]:
        """The runs that must end before this one starts."""
        return [*(parent.reference for parent in self.parents), *filter(None, [self.donor])]

    @property
    def versions(self) -> dict[str, str]:
        """The version of each parent, as a record stores it."""
        return {parent.reference: parent.version for parent in self.parents}


Group = tuple[Run, ...]  # Runs of one trainable that go to a worker together.


def split(runs: Group, limit: int) -> list[Group]:
    """Cut runs into the fewest groups of at most `limit`, as equal in size as they can be."""
    count = -(-len(runs) // limit)
    ends = [-(-len(runs) * index // count) for index in range(count + 1)] if runs else []
    return [runs[start:end] for start, end in itertools.pairwise(ends)]


# What each stage has of its own.
STAGE_FIELDS = ["requests", "code", "checkpoint_every", "keep", "retries", "timeout", "stack"]
STAGE_FIELDS += ["torch_users", "isolated"]


@dataclass(frozen=True)
class Job:
    """What all runs of a sweep have in common."""

    folder: Sweep
    project: Path  # If it was uploaded with Sweeper's packages, the path is relative to them.
    objects: dict[str, Any]  # The trainables that were given as Python objects, or their pickles.
    requests: dict[str, ResourceRequest]
    code: SweepCode
    git_commit: str | None
    versions: str  # Of Python and the main libraries. Other nodes are checked to have the same.
    taken_names: frozenset[str]  # The names of columns and parameters, which no metric may have.
    checkpoint_every: float
    keep: str
    retries: int
    timeout: float | None
    stack: int | Literal["auto"] = 1
    torch_users: frozenset[str] = frozenset()  # The trainables that need torch to use a GPU.
    root: str = "."  # The path from the spec's folder to the top of the project.
    snapshot: Snapshot | None = None  # A worker that cannot see this one takes its own.
    isolated: frozenset[str] = frozenset()  # The trainables whose runs get a workspace.
    shared: tuple[str, ...] = ()
    preloads: frozenset[str] = frozenset()
    commands: dict[str, Command] = field(default_factory=dict)
    secret_variables: frozenset[str] = frozenset()  # Those that commands name with ${envvar:…}.
    stages: dict[str, dict[str, Any]] = field(default_factory=dict)  # Each one's `STAGE_FIELDS`.
    parent_folders: dict[str, Sweep] = field(default_factory=dict)  # Under "", the sweep's own.

    def of_stage(self, stage: str) -> "Job":
        """Return the job with a stage's own settings."""
        return replace(self, **self.stages[stage], stages={}) if stage in self.stages else self


def running_order(runs: list[Run], first: int) -> list[Run]:
    """Return the runs seed by seed, so that a half-done sweep is still paired.

    It starts with `first` runs from all over the grid: if these all fail, so would the rest.
    """
    by_stage: dict[str, list[Run]] = {}
    for run in runs:
        by_stage.setdefault(run.stage, []).append(run)
    if len(by_stage) > 1:
        return [run for own in by_stage.values() for run in running_order(own, first)]
    rank = {seed: index for index, seed in enumerate(dict.fromkeys(run.seed for run in runs))}
    ordered = sorted(runs, key=lambda run: rank[run.seed])
    one_seed = sum(run.seed == runs[0].seed for run in runs)
    spread = set(_spread(one_seed, first))
    return [ordered[i] for i in sorted(spread)] + [
        run for index, run in enumerate(ordered) if index not in spread
    ]


def _spread(size: int, count: int) -> Iterator[int]:
    """Up to `count` indices from first to last, which differ in the inner axes too."""
    if size <= count:
        yield from range(size)
    elif count:
        yield from (0, size - 1)[:count]
        yield from (int(size * (k * 0.6180339887 % 1)) for k in range(1, count - 1))
