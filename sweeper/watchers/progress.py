"""How the sweep is going: counts for `sweeper status`, and their display on stderr."""

import contextlib
import logging
import math
import sys
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from analysis.record import REPORTED
from sweeper.control.background import repeating
from sweeper.control.standing import RUNS_SHOWN, Standing, in_progress, position
from sweeper.events import CardState, Event, Finished, Paused, Queued, Stepped, Warned
from sweeper.messages import HANDLER, clock
from sweeper.runs import Run
from sweeper.watchers.time_left import TimeLeft
from sweeper_common.curves import COUNTERS, SECONDS

log = logging.getLogger(__name__)
_FAILURES_SHOWN = 10
_METRICS_KEPT = 20
_SILENT_SECONDS = 15.0  # A card of which no worker reports for so long has left the sweep.


class Progress:
    """Counts events, and logs warnings and failures. Other threads may read it at any time.

    Of a run's latest metrics, those in `leading` come first. `lengths` has the parameter that
    each trainable declares as its length.
    """

    def __init__(
        self,
        label: Callable[[Run], str],
        leading: Sequence[str] = (),
        lengths: Mapping[str, str | None] = {},
    ) -> None:
        self.counts: Counter[str] = Counter()
        self.running: dict[str, int] = {}  # The steps of each run in progress.
        self.started = time.monotonic()
        self._label, self._leading, self._lengths = label, leading, lengths
        self._unfinished: dict[str, Run] = {}
        self._latest: dict[str, dict[str, Any]] = {}
        self._reports: dict[str, Stepped] = {}  # The last of each run in progress.
        self._cards: dict[tuple[str, str], tuple[float, CardState]] = {}  # Each one's last report.
        self._to_come = 0
        self._warned: set[str] = set()
        self._time_left = TimeLeft()
        self._lock = threading.Lock()

    @property
    def left(self) -> int:
        """How many runs are unfinished, or may yet be proposed."""
        return len(self._unfinished) + self._to_come

    def learn(self, run: Run, seconds: float, steps: int) -> None:
        """Use a run that was completed before a resume to estimate the time left."""
        with self._lock:
            self._time_left.learn(run, seconds, steps)

    def on_event(self, event: Event) -> None:
        """Count an event. `running` is replaced rather than changed, for the sake of readers."""
        if isinstance(event, Finished):
            return self._on_finished(event)
        if isinstance(event, Warned) and event.message not in self._warned:
            self._warned.add(event.message)
            return log.warning("%s", event.message)
        with self._lock:
            match event:
                case Queued(runs, recorded, to_come):
                    self._to_come = to_come
                    self._unfinished |= {run.run_id: run for run in runs}
                    self.counts.update(recorded)
                case Stepped(run_id, steps, new) if run_id in self._unfinished:
                    self.running = self.running | {run_id: steps}
                    self._reports[run_id] = event
                    self._time_left.on_step(run_id, steps, time.monotonic())
                    for metrics in new:
                        self._latest.setdefault(run_id, {}).update(metrics)
                case Paused(run_id):
                    self._forget(run_id)
                    self._time_left.on_pause(run_id, time.monotonic())
                case CardState(host, name):
                    self._cards[host, name] = time.monotonic(), event

    def shown(self) -> dict[str, str]:
        """Return the labels of the first few runs in progress, by id."""
        runs = filter(None, map(self._unfinished.get, list(self.running)[:RUNS_SHOWN]))
        return {run.run_id: self._label(run) for run in runs}

    def metrics(self) -> dict[str, dict[str, Any]]:
        """Return the latest numbers of the runs that are shown. NaN and infinity are text."""
        with self._lock:
            shown = list(self.running)[:RUNS_SHOWN]
            return {i: self._leading_first(self._latest[i]) for i in shown if i in self._latest}

    def standing(self) -> dict[str, Standing]:
        """Return where each run that is shown is."""
        with self._lock:
            return {i: self._standing(self._unfinished[i]) for i in list(self.running)[:RUNS_SHOWN]}

    def lines(self, most: int = RUNS_SHOWN) -> list[str]:
        """Return a line for each of the first few runs in progress."""
        labels = dict(list(self.shown().items())[:most])
        return in_progress(len(self.running), labels, self.metrics(), self.standing())

    def for_status(self) -> dict[str, object]:
        """Return what `sweeper status` shows of a running sweep."""
        since = time.monotonic() - _SILENT_SECONDS
        with self._lock:
            cards = [card for at, card in self._cards.values() if at > since]
        cards.sort(key=lambda card: (card.host, len(card.name), card.name))
        return {
            "running": self.running,
            "labels": self.shown(),
            "metrics": self.metrics(),
            "standing": self.standing(),
            "seconds_left": self.seconds_left(),
            "cards": [card._asdict() for card in cards],
        }

    def seconds_left(self) -> float | None:
        """Return the estimate, or None before a run has ended and once the last are overdue."""
        with self._lock:
            return self._time_left.seconds(self._unfinished, self._to_come, time.monotonic())

    def _standing(self, run: Run) -> Standing:
        report, latest = self._reports[run.run_id], self._latest.get(run.run_id, {})
        length, usual = self._lengths.get(run.trainable), self._time_left.usual_steps(run)
        at = position(report.steps, latest, run.params, length, usual)
        return Standing(at="evaluating" if report.is_evaluating else at, host=report.host)

    def _leading_first(self, latest: dict[str, Any]) -> dict[str, Any]:
        others = sorted(latest, key=lambda name: name in COUNTERS or name.startswith(REPORTED))
        names = dict.fromkeys([*self._leading, *(name for name in others if name != SECONDS)])
        numbers = [(n, v) for n in names if isinstance(v := latest.get(n), int | float)]
        return {n: v if math.isfinite(v) else str(v) for n, v in numbers[:_METRICS_KEPT]}

    def _forget(self, run_id: str) -> None:
        self.running = {i: steps for i, steps in self.running.items() if i != run_id}
        self._latest.pop(run_id, None)
        self._reports.pop(run_id, None)

    def _on_finished(self, event: Finished) -> None:
        with self._lock:
            run = self._unfinished.pop(event.run_id)
            self._forget(run.run_id)
            self.counts[event.status] += 1
            self._time_left.on_end(run.run_id, event.duration, time.monotonic())
            if event.status not in ("failed", "blocked"):
                self._time_left.learn(run, event.duration, event.steps)
        if event.cause and self.counts[event.status] <= _FAILURES_SHOWN:
            log.error("%s: %s (%s): %s", event.status, run.run_id, self._label(run), event.cause)


class Display:
    """Shows a `Progress` as a live view in a terminal, and as plain lines anywhere else."""

    def __init__(self, progress: Progress) -> None:
        self._progress = progress
        self._stream = sys.stderr  # It is kept, since runs in this process redirect sys.stderr.
        self._live: Live | None = None
        self._printed_at = time.monotonic()
        self._debugger = sys.breakpointhook

    @contextlib.contextmanager
    def showing(self) -> Iterator[None]:
        """Keep the view up to date, and print Sweeper's messages above it."""
        console = Console(file=self._stream)
        if (
            console.file.isatty()
            and not console.is_dumb_terminal
            and log.isEnabledFor(logging.INFO)
        ):
            self._live = Live(console=console, auto_refresh=False, transient=True)
            self._live.start()
        HANDLER.show, sys.breakpointhook = self._print, self._on_breakpoint
        try:
            with repeating(0.25, self._refresh):
                yield
        finally:
            HANDLER.show, sys.breakpointhook = None, self._debugger
            self._end_live_view()

    def _on_breakpoint(self, *args: Any, **options: Any) -> Any:
        self._end_live_view()  # It would draw over the debugger's prompt.
        return self._debugger(*args, **options)

    def _end_live_view(self) -> None:
        live, self._live = self._live, None
        if live:
            with contextlib.suppress(OSError):
                live.stop()

    def _refresh(self) -> None:
        now = time.monotonic()
        if live := self._live:
            with contextlib.suppress(OSError):
                live.update(self._view(), refresh=True)
        # Every 5 s at first, and down to once a minute, to keep a long job's log short.
        elif now - self._printed_at >= min(60, max(5, (now - self._progress.started) / 10)):
            self._printed_at = now
            progress = self._progress
            headline = self._headline(_step_range(list(progress.running.values())))
            log.info(
                "%s",
                "\n".join([headline, *progress.lines(2)] if progress.metrics() else [headline]),
            )

    def _print(self, line: str) -> None:
        if live := self._live:
            live.console.print(Text(line), soft_wrap=True)
        else:
            print(line, file=self._stream, flush=True)

    def _headline(self, steps: str = "") -> str:
        progress, counts = self._progress, self._progress.counts
        parts = [f"{counts.total()}/{counts.total() + progress.left} done"]
        parts += [f"{len(progress.running)} running{steps}", f"{counts['failed']} failed"]
        parts += [f"{counts[name]} {name}" for name in ("diverged", "blocked") if counts[name]]
        parts.append(f"{clock(time.monotonic() - progress.started)} elapsed")
        if (left := progress.seconds_left()) is not None:
            parts.append(f"about {clock(left)} left")
        return ", ".join(parts)

    def _view(self) -> RenderableType:
        progress, done = self._progress, self._progress.counts.total()
        top = Table.grid(padding=(0, 1))
        top.add_row(ProgressBar(done + progress.left, done, 16), self._headline())
        lines = progress.lines()
        return Group(top, *(Text(line, "dim", no_wrap=True, overflow="ellipsis") for line in lines))


def _step_range(steps: list[int]) -> str:
    if not any(steps):
        return ""
    low, high = min(steps), max(steps)
    return f" (at step {low:,})" if low == high else f" (at steps {low:,} to {high:,})"
