"""The options of Sweeper's functions and commands, each declared once.

This module imports nothing heavy, as `sweeper --help` needs it.
"""

import os
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Annotated, Any, TypedDict

from sweeper_common.errors import InputError
from sweeper_common.options import Option

Callback = Callable[[dict[str, Any]], object]  # It gets the row of each run that finishes.


def parse_overrides(assignments: list[str]) -> dict[str, Any]:
    """Return the values that `--set KEY=VALUE` gives. Raises `InputError`."""
    from search_spaces import yaml_reader

    values = {}
    for assignment in assignments:
        name, equals, text = (part.strip() for part in assignment.partition("="))
        if not (name and equals and text):
            raise InputError(f"--set takes KEY=VALUE, not {assignment!r}")
        if name in values:
            raise InputError(f"--set {name} is given twice; for an axis write '{name}=[a, b]'")
        if "," in text and text[0] not in "[{'\"":
            raise InputError(
                f"--set {assignment}: for an axis write '{name}=[{text}]', or quote it"
            )
        values[name], _ = yaml_reader.read(text, f"--set {name}")
    return values


def parse_seeds(text: str) -> int | list[int]:
    """Return the count or the list that `--seeds` gives. Raises `InputError`."""
    if not re.fullmatch(r"\[?\s*\d+(\s*,\s*\d+)*\s*,?\s*\]?", text):
        raise InputError(f"--seeds takes a list such as 1,2,3 or a count, not {text!r}")
    return int(text) if text.isdigit() else [int(seed) for seed in re.findall(r"\d+", text)]


Overrides = Annotated[
    Mapping[str, Any] | None,
    Option(
        "Fix a parameter; a list makes it an axis.",
        flag="--set",
        metavar="KEY=VALUE",
        parse=parse_overrides,
        repeated=True,
    ),
]
RetryFailed = Annotated[bool, Option("Also run the failed runs again.", False)]
Callbacks = Annotated[Sequence[Callback], Option(default=())]
Stale = Annotated[bool, Option("Runs that ran with other code than today's.", False)]
Reason = Annotated[str, Option("Why, to be kept with the runs.", "", "TEXT")]


class SpecOptions(TypedDict, total=False):
    """Changes to a spec."""

    overrides: Overrides
    seeds: Annotated[
        int | Sequence[int] | None,
        Option(
            "Seeds; a lone number n means 0 to n-1, and 7, is 7.",
            metavar="1,2,3",
            parse=parse_seeds,
        ),
    ]


class Placement(TypedDict, total=False):
    """What each run gets."""

    resources: Annotated[
        Mapping[str, float] | None,
        Option("CPUs for each run.", flag="--cpus", key="cpu"),
        Option("GPUs for each run; a fraction shares a card.", flag="--gpus", key="gpu"),
    ]
    wait_for_nodes: Annotated[
        bool, Option("Wait for an autoscaler, if no node fits a run yet.", False)
    ]


class Execution(Placement, total=False):
    """Where runs run, and for how long. `time_limit` is in seconds, or text such as "30m"."""

    address: Annotated[str | None, Option("Join this Ray cluster, or `auto`.", metavar="HOST:PORT")]
    in_process: Annotated[bool, Option("Run here without Ray, as a debugger needs.", False)]
    time_limit: Annotated[
        float | str | None,
        Option("Checkpoint and exit 3 after 90s, 30m, 2h or 1:30:00.", metavar="TIME"),
    ]
    upload: Annotated[bool, Option("The nodes see the spec's folder at the same path.", True)]


class ResumeOptions(Execution, total=False):
    """The options of `resume`."""

    retry_failed: RetryFailed
    callbacks: Callbacks


class RunOptions(SpecOptions, ResumeOptions, total=False):
    """The options of `run`."""


class RunChoice(TypedDict, total=False):
    """The runs that a correction is about. `where` is as in `analysis`."""

    where: Annotated[
        str | Sequence[str] | Mapping[str, Any] | None,
        Option(
            "Runs that meet this, such as lr<0.1 or status=failed.",
            metavar="KEY=VALUE",
            repeated=True,
        ),
    ]
    run: Annotated[
        str | Sequence[str] | None,
        Option("Runs by id, or its start.", metavar="ID", repeated=True),
    ]


class RestoreOptions(RunChoice, total=False):
    """The options of `restore`."""

    dry_run: Annotated[bool, Option("List the runs, and change nothing.", False)]


class DropOptions(RestoreOptions, total=False):
    """The options of `drop`."""

    stale: Stale
    reason: Reason


class RerunOptions(DropOptions, ResumeOptions, total=False):
    """The options of `rerun`."""


class AcceptOptions(RunChoice, Execution, total=False):
    """The options of `accept`."""

    check: Annotated[
        bool, Option("First run a few again. Accept only if they repeat exactly.", False)
    ]
    reason: Reason


class EvaluateOptions(RunChoice, Execution, total=False):
    """The options of `evaluate`."""

    stale: Stale
    callbacks: Callbacks


class CheckOptions(TypedDict, total=False):
    """The options of `check`."""

    overrides: Overrides
    seed: Annotated[int, Option("The seed to check with.", 0)]
    steps: Annotated[int, Option("Steps to compare.", 5, minimum=1)]


class JobOptions(TypedDict, total=False):
    """Where to find a sweep's job, if it was submitted from another machine."""

    address: Annotated[str | None, Option("A cluster's Jobs API: http://HOST:8265.", metavar="URL")]


class LogOptions(JobOptions, total=False):
    """The options of `logs`."""

    follow: Annotated[bool, Option("Go on until the job ends.", False)]
    run: Annotated[str | None, Option("One run's output.", metavar="RUN_ID")]
    show: Annotated[Callable[[str], object] | None, Option()]


_MACHINES = "Machines (Slurm and KubeRay)"


class SubmitOptions(JobOptions, SpecOptions, Placement, total=False):
    """The options of `submit`, which takes one of `address`, `slurm` and `kuberay`."""

    retry_failed: RetryFailed
    slurm: Annotated[bool, Option("Submit a batch job.", False)]
    kuberay: Annotated[bool, Option("Write a RayJob manifest.", False)]
    dry_run: Annotated[bool, Option("Print it, and do no more.", False)]
    python: Annotated[str | None, Option("The nodes' Python; else `python`, or on Slurm this one.")]
    nodes: Annotated[int, Option("Nodes to train on.", 1, panel=_MACHINES, minimum=1)]
    cpus_per_node: Annotated[
        int | None,
        Option("CPUs of each; else enough to fill its GPUs, or 4.", panel=_MACHINES, minimum=1),
    ]
    gpus_per_node: Annotated[
        int | None,
        Option("GPUs of each; else as many as a run could use.", panel=_MACHINES, minimum=0),
    ]
    memory_per_node: Annotated[
        int | None,
        Option("Memory of each, in GB; else 4 for each CPU.", panel=_MACHINES, minimum=1),
    ]
    jobs: Annotated[
        int | None,
        Option("So many small jobs in place of one allocation.", panel="Slurm", minimum=1),
    ]
    time: Annotated[
        float | str, Option("The time limit, after which it requeues.", "4h", "TIME", panel="Slurm")
    ]
    sbatch: Annotated[
        Sequence[str],
        Option("One more option: --sbatch=--partition=gpu", (), repeated=True, panel="Slurm"),
    ]
    setup: Annotated[
        Sequence[str],
        Option("Run this first in each job: 'module load cuda'", (), repeated=True, panel="Slurm"),
    ]
    image: Annotated[str, Option("Built from the Dockerfile.", "sweeper:local", panel="KubeRay")]
    secret: Annotated[str | None, Option("A Secret with storage credentials.", panel="KubeRay")]
    volume: Annotated[str | None, Option("A shared volume, as CLAIM:/path.", panel="KubeRay")]
    merge: Annotated[
        str | os.PathLike[str] | None,
        Option("YAML to add, under job, pods, head or workers.", metavar="FILE", panel="KubeRay"),
    ]
