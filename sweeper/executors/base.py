"""The interface between the loop and whatever runs groups of runs."""

from abc import ABC, abstractmethod
from contextlib import AbstractContextManager

from sweeper.events import Watcher
from sweeper.resources import Layout
from sweeper.runs import Group


class Executor(ABC):
    """Runs groups of runs somewhere, and reports what happens to them as events.

    `capacity` is how many unfinished groups keep all its workers busy, or 0 while that is unknown.
    `layout` is known from the same time on.
    """

    capacity = 0
    layout = Layout()

    @abstractmethod
    def started(self, on_event: Watcher) -> AbstractContextManager[None]:
        """Have workers for the time of a block. `on_event` may be called from any thread.

        When the block ends, runs in progress are checkpointed, every run that got its record
        has been reported as `Finished`, and no process is left.
        """

    @abstractmethod
    def submit(self, groups: list[Group], first: bool = False) -> None:
        """Queue these groups behind the earlier ones, or with `first` before them."""

    @abstractmethod
    def wait(self) -> None:
        """Let the runs go on, and return when one has finished, or sooner, or on a stop.

        Raises `StorageError` if the folder cannot be written, and `InputError` if the machines
        do not fit the runs.
        """
