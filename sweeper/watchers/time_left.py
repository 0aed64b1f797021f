"""Estimate how long a sweep has to go."""

import heapq
import math
import random
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from statistics import fmean

import numpy as np

from sweeper.runs import Run

_SAMPLE = 500  # The most configurations that are learnt from, and waiting runs that are looked at.
_FACTORS = 100
_REFIT_SECONDS = 2.0
_Features = tuple[tuple[str, str], ...]


@dataclass
class _Started:
    at: float
    first_step: tuple[float, int] | None = None  # The time and the count of steps.
    last_step: tuple[float, int] | None = None


@dataclass
class _Completed:
    """The completed runs of one configuration."""

    count: int = 0
    seconds: float = 0.0
    steps: int = 0


class TimeLeft:
    """Predicts each run's duration from its parameters, and deals the runs out to the workers.

    A duration is a base times a factor for each parameter's value, so a sweep over
    `epochs` is judged well before every configuration has run. Not safe for several threads.
    """

    def __init__(self) -> None:
        self._seen: dict[_Features, _Completed] = {}
        self._started: dict[str, _Started] = {}
        self._mean = self._base = 0.0
        self._factors: dict[tuple[str, str], float] = {}
        self._waiting: list[tuple[str, float]] = []
        self._fitted_at, self._is_stale = -math.inf, False
        self._began, self._busy, self._ended, self._workers = math.inf, 0.0, 0, 1

    def learn(self, run: Run, seconds: float, steps: int) -> None:
        """Take note of a run that ended well, now or before a resume."""
        seen = self._seen.pop(features := _features(run), None) or _Completed()
        self._seen[features] = _Completed(seen.count + 1, seen.seconds + seconds, steps)
        if len(self._seen) > _SAMPLE:
            del self._seen[next(iter(self._seen))]
        self._is_stale = True

    def on_step(self, run_id: str, steps: int, now: float) -> None:
        """Take note that a run is on a worker, and has taken this many steps."""
        started = self._started.setdefault(run_id, _Started(now))
        if steps > (started.last_step or (0, 0))[1]:
            started.last_step = now, steps
            started.first_step = started.first_step or started.last_step
        self._began, self._workers = min(self._began, now), max(self._workers, len(self._started))

    def on_end(self, run_id: str, seconds: float, now: float) -> None:
        """Take note that a run has ended, after `seconds` in all its attempts."""
        started = self._started.pop(run_id, None)
        self._began = min(self._began, started.at if started else now - seconds)
        self._busy += min(seconds, now - self._began)
        self._ended += 1

    def on_pause(self, run_id: str, now: float) -> None:
        """Take note that a run has left its worker unfinished."""
        if started := self._started.pop(run_id, None):
            self._busy += now - started.at

    def seconds(self, unfinished: Mapping[str, Run], to_come: int, now: float) -> float | None:
        """Return the estimate, or None before a run has ended and once the last are overdue."""
        if not self._seen or not (unfinished or to_come):
            return None
        if self._is_stale and now - self._fitted_at >= _REFIT_SECONDS:
            self._fit(unfinished)
            self._fitted_at, self._is_stale = now, False
        workers, overhead = self._pace(now)
        running = {i: started for i, started in self._started.items() if i in unfinished}
        free_at = [self._remaining(unfinished[i], started, now) for i, started in running.items()]
        free_at += [0.0] * (workers - len(free_at))
        waiting = [s for i, s in self._waiting if i in unfinished and i not in running]
        unlisted = len(unfinished) - len(running) - len(waiting)
        if unlisted + to_come > _SAMPLE:
            work = (len(waiting) + unlisted) * (fmean(waiting or [self._mean]) + overhead)
            return (sum(free_at) + work + to_come * (self._mean + overhead)) / len(free_at)
        heapq.heapify(free_at)
        for seconds in waiting + [self._mean] * (unlisted + to_come):
            heapq.heapreplace(free_at, free_at[0] + seconds + overhead)
        return max(free_at) or None

    def usual_steps(self, run: Run) -> int | None:
        """Return the steps that a run's configuration has taken, or else all, if they agree."""
        same = self._seen.get(_features(run))
        counts = {seen.steps for seen in ([same] if same else self._seen.values())}
        return counts.pop() if len(counts) == 1 else None

    def _pace(self, now: float) -> tuple[int, float]:
        """Return how many runs go at once, and the seconds that a worker idles for each run."""
        elapsed = now - self._began
        if elapsed <= 0 or not self._ended:
            return self._workers, 0.0
        busy = self._busy + sum(now - started.at for started in self._started.values())
        workers = max(self._workers, math.ceil(busy / elapsed - 0.1))
        return workers, max(0.0, workers * elapsed - busy) / self._ended

    def _remaining(self, run: Run, started: _Started, now: float) -> float:
        """Return a run's seconds to go, by its own pace if its number of steps is known."""
        first, last, total = started.first_step, started.last_step, self.usual_steps(run)
        if first and last and total and first[1] < last[1] < total:
            per_step = (last[0] - first[0]) / (last[1] - first[1])
            return max(0.0, (total - last[1]) * per_step - (now - last[0]))
        return max(0.0, self._predicted(_features(run)) - (now - started.at))

    def _predicted(self, features: _Features) -> float:
        if same := self._seen.get(features):
            return same.seconds / same.count
        return self._base * math.prod(self._factors.get(feature, 1.0) for feature in features)

    def _fit(self, unfinished: Mapping[str, Run]) -> None:
        """Fit the factors by least squares on the logarithms of the durations."""
        seen = self._seen
        self._mean = sum(s.seconds for s in seen.values()) / sum(s.count for s in seen.values())
        shared = Counter(feature for features in seen for feature in features)
        values = [value for value, count in shared.most_common() if count < len(seen)][:_FACTORS]
        has = np.array([[value in held for value in values] for held in map(set, seen)], float)
        logs = np.log([max(1e-6, found.seconds / found.count) for found in seen.values()])
        effects = np.linalg.lstsq(has - has.mean(0), logs - logs.mean(), rcond=1e-6)[0]
        self._factors = dict(zip(values, np.exp(effects).tolist(), strict=True))
        self._base = math.exp(logs.mean() - has.mean(0) @ effects)
        runs = list(unfinished.values())
        runs = random.Random(0).sample(runs, _SAMPLE) if len(runs) > _SAMPLE else runs
        self._waiting = [(run.run_id, self._predicted(_features(run))) for run in runs]


def _features(run: Run) -> _Features:
    return ("", run.trainable), *((name, repr(value)) for name, value in run.params.items())
