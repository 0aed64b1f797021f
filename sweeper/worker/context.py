"""What a run and its worker know of each other, whether or not they share a process."""

import time
from abc import ABC, abstractmethod
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from analysis.record import RunRecord
from sweeper.runs import Run
from sweeper.worker.workplace import Place
from trainables.metrics import Metrics

# A member's place in its stack, then "steps", "evaluation", "output" or "record", and its content.
News = tuple[Any, ...]


class Request(NamedTuple):
    """A run, the variables of its environment, and where it works.

    `code` names today's code, or is None for the control of an evaluation, which keeps nothing.
    """

    run: Run
    variables: dict[str, str]
    place: Place
    code: str | None
    cards: Mapping[str, str] = {}  # The variables that put its process on its GPUs.

    @property
    def run_dir(self) -> Path:
        """The run's own folder."""
        return Path(self.variables["SWEEPER_RUN_DIR"])


class NeedsOwnProcess(Exception):
    """A run cannot be made in the caller's process. The message says why."""


class StackEnd(NamedTuple):
    """A stack is over. `problem` completes "The stack …", and `limit` is the most to try again."""

    problem: str | None = None
    limit: int | None = None


Result = RunRecord | StackEnd | None  # None is for a stop.


class RunContext(ABC):
    """A run's line to its worker.

    `has_unsaved_work` says that a stop should wait for the run. `interrupted` says that a stop
    has raised inside the user's code, which may have swallowed it and skipped some work.
    """

    has_unsaved_work = False
    interrupted = False

    @abstractmethod
    def on_steps(self, steps: list[Metrics], first: int) -> None:
        """Take the metrics of the steps from this index on."""

    @abstractmethod
    def on_warning(self, message: str) -> None:
        """Take something that the user should be told."""

    @abstractmethod
    def should_stop(self) -> bool:
        """Tell whether the run should save itself and end."""

    def on_evaluation(self) -> None:  # noqa: B027
        """Take note that the training is over, and the final metrics are being computed."""

    def on_output(self, data: bytes) -> None:  # noqa: B027
        """Take what the run has printed."""

    def on_news(self, news: list[News]) -> None:  # noqa: B027
        """Take what the members of a stack have done."""

    def clock(self) -> float:
        """Return the time by which the run's duration is measured."""
        return time.monotonic()

    def set_unsaved_work(self, unsaved: bool) -> None:
        """Take note of whether a stop should wait for the run."""
        self.has_unsaved_work = unsaved
