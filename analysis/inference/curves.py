"""The mean of a group's curves, and the difference of two groups' curves."""

from typing import NamedTuple

import numpy as np

from analysis.errors import AnalysisError
from analysis.inference.audit import audit
from analysis.inference.pairs import Pairs
from analysis.selection.cells import Cells
from analysis.selection.curves import Curves
from analysis.stats import fixed
from analysis.stats.audit import Objection
from analysis.stats.curves import Band, common_x, difference_band, in_parts, on_grid

_STOPPED = Objection(
    "stopped by decide",
    "`decide` chose the number of seeds by their results, which a band does not allow for.",
    "Compare the curves of the first seeds, or of a sweep with a fixed number.",
)
_SELECTED = Objection(
    "selected on these seeds",
    "The configurations were selected on the same seeds, which flatters them.",
    "Run them on fresh seeds.",
)
_FOLDS = Objection(
    "folds",
    "Seeds on the same folds do not show how much another sample of the data would differ.",
    "Compare a score of the curves with --take.",
)


class CurveDifference(NamedTuple):
    """A group's mean curve less its baseline's.

    `lead` is 1 if the band shows the group to be better (or without a direction, higher) at all x
    from `since` on, -1 for the opposite, and 0 if it shows neither.
    """

    group: int
    baseline: int
    xs: np.ndarray
    band: Band
    paired: bool
    in_parts: bool  # Each point is a mean over the part of the curve that ends there.
    objection: Objection | None
    lead: int
    since: float


def mean_curve(curves: Curves, cells: Cells, group: int) -> tuple[np.ndarray, ...]:
    """Return the common x of a group's seeds, their mean, and its interval at each point."""
    runs, seeds = curves.runs, curves.seeds(cells, group)
    xs = common_x([curve for folds in seeds for curve in folds])
    if not len(xs):
        return (xs,) * 4
    values, n = np.array([on_grid(folds, xs).mean(0) for folds in seeds]), len(seeds)
    mean = values.mean(0)
    if runs.interval == "corrected":
        by_fold = np.array([on_grid(folds, xs) for folds in seeds])
        count, points = cells.folds(group)[1], np.moveaxis(by_fold, -1, 0)
        tests = [fixed.corrected_test(point, count, runs.level) for point in points]
        return xs, mean, *np.reshape(tests, (-1, 4))[:, 1:3].T
    if n < 2:
        return xs, mean, mean * np.nan, mean * np.nan
    if runs.interval == "bootstrap":
        return xs, mean, *fixed.bootstrap_means(values.T, runs.level)
    half = fixed.half_width(runs.interval, values.std(0, ddof=1), np.array(n), runs.level)
    return xs, mean, mean - half, mean + half


def differences(curves: Curves, cells: Cells, pairs: Pairs) -> list[CurveDifference]:
    """Return the difference of each pair. Their bands hold together, by Bonferroni's correction.

    Raises `AnalysisError` if no pair has curves that overlap.
    """
    runs, found = curves.runs, []
    if curves.places:
        raise AnalysisError(f"a difference of curves needs an x that rises, and {curves.x} falls")
    usable = [(a, b) for a, b in pairs.comparable(cells) if cells.n[a] and cells.n[b]]
    if runs.incomparable(cells.metric) and not usable:
        raise runs.refuse_incomparable(cells.metric)
    level, sign = 1 - (1 - runs.level) / max(len(usable), 1), runs.sign(cells.metric) or 1
    for (a, b), objection in zip(usable, audit(cells, usable), strict=True):
        sides = curves.seeds(cells, a), curves.seeds(cells, b)
        if not len(grid := common_x([curve for side in sides for seed in side for curve in seed])):
            continue
        values = [np.array([on_grid(seed, grid).mean(0) for seed in side]) for side in sides]
        (xs, ours), (_, theirs) = (in_parts(grid, each) for each in values)
        paired = np.array_equal(cells.seeds(a), cells.seeds(b))
        band = difference_band(ours, theirs, paired, level)
        if objection := objection or _objection(cells):
            band = Band(band.diff, xs * np.nan, xs * np.nan)
        leads = sign * ((band.low > 0).astype(int) - (band.high < 0))
        lead = int(leads[-1])
        # The surviving seeds of the side that loses more of them cannot show that it is ahead.
        if lead * (cells.failure_rate[a] - cells.failure_rate[b]) > 0:
            lead = 0
        since = float(xs[np.flatnonzero(leads != leads[-1]).max(initial=-1) + 1])
        is_coarser = len(xs) < len(grid)
        found.append(CurveDifference(a, b, xs, band, paired, is_coarser, objection, lead, since))
    if not found:
        raise AnalysisError(f"no curve shares a range of {curves.x} with the baseline's")
    return found


def _objection(cells: Cells) -> Objection | None:
    """Return what rules out a band, although a test of final scores can allow for it."""
    runs = cells.groups.runs
    if runs.stopped:
        return _STOPPED
    if cells.held_out is not cells:
        return _SELECTED
    return _FOLDS if runs.over_folds else None
