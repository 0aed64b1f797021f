"""Each run's history as arrays, and the curve of one metric in it."""

import itertools
from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace

import numpy as np

from analysis.errors import AnalysisError, listing
from analysis.record import Sweep
from analysis.record.history import History, shared
from analysis.record.runs import SOURCE_PATH
from analysis.run_table import RunTable, rows_with
from analysis.schema import declaration, floats
from analysis.stats.curves import Curve, distinct_x
from sweeper_common.curves import COUNTERS
from sweeper_common.errors import suggestion
from sweeper_common.scores import OWN_STEP

UNKNOWN_RUNS = (
    "nothing says which rows make up a run's curve: name the column that tells a "
    "configuration's runs apart with --seed-column"
)


@dataclass(frozen=True)
class Histories:
    """The histories of some runs. `names` are all that could have been asked for."""

    runs: list[History]
    names: list[str]
    is_sweep: bool

    @classmethod
    def in_table(cls, steps: RunTable, owners: np.ndarray, wanted: Iterable[str]) -> "Histories":
        """Split a table with a row per step, given the number of each row's run.

        Raises `AnalysisError` if it does not say which rows are one run's.
        """
        frame = steps.frame
        if "step" in steps.schema.parameters:
            raise AnalysisError(UNKNOWN_RUNS)
        columns = {name: floats(frame[name]) for name in {*wanted, *COUNTERS} if name in frame}
        gaps, moves = np.diff(owners), np.diff(columns["step"])
        if ((gaps < 0) | ((gaps == 0) & (moves < 0))).any():
            order = np.lexsort((columns["step"], owners))
            owners, columns = owners[order], {n: values[order] for n, values in columns.items()}
        bounds = np.searchsorted(owners, np.arange(owners.max(initial=-1) + 2))
        runs = [
            {name: values[start:end] for name, values in columns.items()}
            for start, end in itertools.pairwise(bounds)
        ]
        return cls(runs, ["step", *steps.schema.metrics], steps.is_sweep)

    @classmethod
    def in_folders(
        cls, runs: RunTable, wanted: Iterable[str], opened: Iterable[Sweep] = ()
    ) -> "Histories":
        """Read each row's history, finished or not, from its folder, which may be `opened`."""
        wanted, frame = {*wanted, *COUNTERS}, runs.frame
        histories: list[History] = [{} for _ in range(len(frame))]
        names: dict[str, None] = {}
        folders = {str(folder): folder for folder in opened}
        for folder in (folders.get(place) or Sweep(place) for place in runs.folders):
            rows = np.flatnonzero(rows_with(frame, SOURCE_PATH, str(folder)))
            run_ids = frame["run_id"].iloc[rows].tolist()
            found, known = folder.histories(run_ids, wanted)
            if rows_with(frame, "status", "missing")[rows].any():
                steps = folder.unfinished_frame()
                known += [n for n, role in declaration(steps)["roles"].items() if role == "metric"]
                for run_id, own in steps.groupby("run_id"):
                    found[str(run_id)] = {n: floats(own[n]) for n in wanted if n in own}
            names |= dict.fromkeys(known)
            for row, run_id in zip(rows.tolist(), run_ids, strict=True):
                histories[row] = found.get(run_id, {})
        return cls(histories, list(names), True)

    def only(self, numbers: Iterable[int]) -> "Histories":
        """Return the histories of these runs."""
        return replace(self, runs=[self.runs[number] for number in numbers])

    def has(self, metric: str) -> bool:
        """Tell whether any run logged a metric."""
        return any(metric in run and not np.isnan(run[metric]).all() for run in self.runs)

    def require(self, names: Iterable[str]) -> None:
        """Raise `AnalysisError` unless each of these was logged step by step."""
        for name in names:
            if not self.has(name):
                hint = suggestion(name, self.names) if self.names else ""
                raise AnalysisError(
                    f"{name} is not reported step by step, so it has no curve{hint}"
                )

    def ends_blank(self, metric: str) -> np.ndarray:
        """Return a mask of the runs whose last values are blank, which in a table means NaN.

        A value is due if the run has paused for longer than ever before, and others have one there.
        """
        overdue, found = {}, np.zeros(len(self.runs), bool)
        for number, run in enumerate(self.runs):
            if np.isnan(run[metric][-1]):
                pauses = np.diff([-1, *np.flatnonzero(~np.isnan(run[metric])), len(run[metric])])
                if pauses[-1] > pauses[1:-1].max(initial=1):
                    overdue[number] = run["step"][1 - pauses[-1] :]
        if overdue:
            logged = {step for run in self.runs for step in run["step"][~np.isnan(run[metric])]}
            found[list(overdue)] = [not logged.isdisjoint(steps) for steps in overdue.values()]
        return found

    def counter(self, metrics: Collection[str]) -> str:
        """Return the finest counter that rises along all curves of these metrics.

        In a sweep, `step` only numbers the reports of a script that has no step of its own.
        """
        known = set().union(*self.runs) - ({"step"} if self.is_sweep else set())
        counters = [name for name in reversed(COUNTERS) if name in known]
        found = next((name for name in counters if self._counts(name, metrics)), "step")
        return "step" if found == OWN_STEP else found

    def _counts(self, x: str, metrics: Collection[str]) -> bool:
        """Tell whether every value of these metrics has an `x`, which never falls and does rise."""
        every = (xs for metric in metrics for xs in distinct_x(self._points(metric, x)))
        return all(
            (np.diff(xs) >= 0).all() and xs[0] < xs[-1] if len(xs) > 1 else np.isfinite(xs).all()
            for xs in every
        )

    def falls(self, x: str) -> bool:
        """Tell whether a column ever goes down in a run, as a loss does and a time does not."""
        return any(_falls(_points(run, x, x)[1]) for run in self.runs)

    def x_at(self, run: int, step: float, x: str) -> float:
        """Return a run's `x` in the row of its history that has this `step`."""
        history = self.runs[run]
        places = history.get(OWN_STEP if x == "step" else x, history["step"])
        places = history["step"] if np.isnan(places).all() else places
        known = ~np.isnan(places)
        return float(np.interp(step, history["step"][known], places[known]))

    def curves(self, metric: str, x: str, in_part: bool = False) -> list[Curve]:
        """Return each run's curve in the order of `x`.

        If some of its values have no `x`, that is the rest `in_part`, and otherwise it is empty.
        Raises `AnalysisError` if all runs are then left without a curve.
        """
        curves = self._points(metric, x)
        untidy = {id(xs) for xs in distinct_x(curves) if np.isnan(xs).any() or _falls(xs)}
        curves = [_sorted(*each, in_part) if id(each[0]) in untidy else each for each in curves]
        if self.has(metric) and not any(len(xs) for xs, _ in curves):
            others = [name for name in self.names if name in COUNTERS and name != x]
            raise AnalysisError(
                f"{metric} is not logged together with {x}: choose another --x, such as "
                f"{listing(others) or 'step'}"
            )
        return curves

    def _points(self, metric: str, x: str) -> list[Curve]:
        """Return each run's `_points`. Equal x values share one array, to be checked only once."""
        known: dict[int, np.ndarray] = {}
        return [
            (shared(xs, known), ys) for xs, ys in (_points(run, metric, x) for run in self.runs)
        ]


def _points(run: History, metric: str, x: str) -> Curve:
    """Return a metric's values with their `x`, in the order in which they were logged."""
    if (ys := run.get(metric)) is None:
        return np.empty(0), np.empty(0)
    missing = np.isnan(ys)
    if x == "step" and OWN_STEP in run and not (np.isnan(run[OWN_STEP]) | missing).all():
        x = OWN_STEP
    xs = run[x] if x in run else ys * np.nan
    return (xs[~missing], ys[~missing]) if np.count_nonzero(missing) else (xs, ys)


def _falls(values: np.ndarray) -> bool:
    return bool((values[1:] < values[:-1]).any())


def _sorted(xs: np.ndarray, ys: np.ndarray, in_part: bool) -> Curve:
    lacking = np.isnan(xs).sum()
    order = np.argsort(xs, kind="stable")[: len(xs) - lacking if in_part or not lacking else 0]
    return xs[order], ys[order]
