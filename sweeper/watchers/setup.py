"""Attach the watchers to a sweep's loop."""

import contextlib
from collections.abc import Iterator, Sequence

import pyarrow as pa

from analysis.record import Sweep
from sweeper.control.stopping import Stop
from sweeper.loop import Loop
from sweeper.options import Callback
from sweeper.planning.plan import Plan
from sweeper.runs import Run
from sweeper.watchers.callbacks import Callbacks
from sweeper.watchers.curves import Curves
from sweeper.watchers.progress import Display, Progress
from sweeper.watchers.tracking import Tracking

_RUNS_LEARNT_FROM = 2_000


class Watchers:
    """Listens to a loop from now on. `in_process` calls the callbacks between the runs."""

    def __init__(
        self,
        loop: Loop,
        plan: Plan,
        folder: Sweep,
        trackers: Sequence[str],
        callbacks: Sequence[Callback],
        in_process: bool,
    ) -> None:
        goal = [plan.spec.search.metric] if plan.spec.search else []
        headline = [name for found in plan.declarations.values() for name in found.headline]
        lengths = {name: found.length for name, found in plan.declarations.items()}
        self.progress = Progress(plan.label, [*goal, *plan.spec.directions, *headline], lengths)
        self._loop, self._curves = loop, Curves(folder, loop.unfinished)
        self._trackings = [Tracking(name, plan, folder) for name in dict.fromkeys(trackers)]
        self._callbacks = [Callbacks(callbacks, folder, in_process, plan)] if callbacks else []
        loop.watchers += [self.progress.on_event, self._curves.on_event]
        loop.watchers += [tracking.on_event for tracking in self._trackings]
        loop.watchers += [calls.on_event for calls in self._callbacks]

    def for_status(self) -> dict[str, object]:
        """Return what the heartbeat says: the progress, and how many runs wait for a worker."""
        waiting = max(0, self._loop.submitted - len(self.progress.running))
        return self.progress.for_status() | {"waiting": waiting}

    def recall(self, runs: list[Run], results: pa.Table) -> None:
        """Use the durations of these runs, where they are completed, to estimate the time left."""
        rows = results.select(["run_id", "status", "duration", "steps"])[-_RUNS_LEARNT_FROM:]
        done = {row["run_id"]: row for row in rows.to_pylist() if row["status"] == "completed"}
        for run in runs if done else ():
            if row := done.get(run.run_id):
                self.progress.learn(run, row["duration"], row["steps"])

    @contextlib.contextmanager
    def watching(self, stop: Stop) -> Iterator[None]:
        """Show, store and mirror what happens in the block."""
        with contextlib.ExitStack() as stack:
            for tracking in self._trackings:
                stack.enter_context(tracking.mirroring(stop))
            for calls in self._callbacks:
                stack.enter_context(calls.calling(stop))
            stack.enter_context(self._curves.storing())
            stack.enter_context(Display(self.progress).showing())
            yield
