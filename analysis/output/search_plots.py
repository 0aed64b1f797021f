"""Figures of a search."""

from typing import Any, Unpack

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from scipy.special import stdtrit

from analysis.errors import AnalysisError, check_probability
from analysis.inference.results import About
from analysis.labels import Labels
from analysis.options import Level, Look, Renaming, command
from analysis.output import styles
from analysis.output.canvas import Canvas
from analysis.record.folder import Location
from analysis.searches import Search, folder_labels, importances, read_searches
from analysis.stats.tuning import tuning_curve
from analysis.text import ARROWS, percent, plural

_BAND: dict[str, Any] = {"alpha": 0.15, "linewidth": 0}
_FEWEST_DRAWS = 5


@command("plot search", "A search's best objective so far, against the budget spent.")
def plot_search(
    source: Location,
    *,
    level: Level = 0.95,
    labels: Renaming = None,
    **look: Unpack[Look],
) -> Figure:
    """Plot the best objective so far against the budget spent, and the winner on fresh seeds.

    `source` is a sweep folder, and `labels` rename what it holds. Returns a matplotlib figure.
    Raises `AnalysisError` if it holds no search, or more than 24.
    """
    searches = [search for search in read_searches(source) if search.log.runs]
    named = folder_labels(source, labels)
    canvas, costs = _canvas(searches, named, look)
    axes, legend = canvas.panels[0][0], []
    longest, lacks_band = max(map(np.sum, costs)), False
    for index, (search, cost) in enumerate(zip(searches, costs, strict=True)):
        dashes, colour = styles.DASHES[index // 8], styles.COLOURS[index % 8]
        winner, spent = search.winner(level), np.cumsum([0, *cost])
        scores = [[], *(own for _, own in search.leaders())]
        best = np.array([np.mean(own or np.nan) for own in scores])
        (line,) = axes.step(spent, best, dashes, where="post", color=colour)
        seeds = np.array([len(own) or np.nan for own in scores])
        band = _half_width_of_one_seed(search, level) / np.sqrt(seeds)
        lacks_band |= bool(np.isnan(band).all())
        axes.fill_between(spent, best - band, best + band, step="post", color=colour, **_BAND)
        half, at = winner["ci_high"] - winner["mean"], longest * (1.04 + 0.02 * index)
        axes.errorbar(at, winner["mean"], half, fmt="o", markersize=4, color=colour)
        legend.append((line, named.describe(search.keys)))
    caption = [
        "Lines: the leader's mean over its seeds so far, which can worsen as it gets more.",
        f"Bands: {percent(level)} of the seeds' noise; they do not allow for its being chosen.",
        *(["A search that repeated no full run has no band."] if lacks_band else []),
        f"Points: the winner on fresh seeds, with its {percent(level)} Student-t interval.",
    ]
    if lost := sum(search.lost for search in searches):
        caption.append(f"The lines leave out {plural(lost, 'run')} that the folder no longer has.")
    return canvas.finish(caption, legend)


@command("plot tuning", "The best score that random search finds for a budget, in a band.")
def plot_tuning(
    source: Location,
    *,
    level: Level = 0.95,
    labels: Renaming = None,
    **look: Unpack[Look],
) -> Figure:
    """Plot each cell's median best score against the budget of a random search, in a band.

    The arguments and the result are those of `plot_search`. Raises `AnalysisError` as that does,
    or if a search has under five final scores of candidates that were drawn at random.
    """
    check_probability("level", level)
    searches = [search for search in read_searches(source) if search.log.runs]
    named, scores = folder_labels(source, labels), [each.blind_scores() for each in searches]
    if min(map(len, scores), default=0) < _FEWEST_DRAWS:
        raise AnalysisError(
            f"a tuning curve needs {_FEWEST_DRAWS} random candidates in each cell, all run in "
            "full: search with `sampler: random` and no prune or fidelity, or use `plot search`"
        )
    canvas, costs = _canvas(searches, named, look)
    axes, legend = canvas.panels[0][0], []
    seen = np.array([score for own in scores for score in own if np.isfinite(score)] or [0])
    low, high = seen.min() - 0.05 * np.ptp(seen), seen.max() + 0.05 * np.ptp(seen)
    for index, (search, own, cost) in enumerate(zip(searches, scores, costs, strict=True)):
        dashes, colour = styles.DASHES[index // 8], styles.COLOURS[index % 8]
        trials = np.arange(1, len(own) + 1)
        median, *band = tuning_curve(np.array(own), trials, level)
        spent, (worst, best) = trials * np.mean(cost), search.sign * np.clip(band, low, high)
        (line,) = axes.step(spent, search.sign * median, dashes, where="post", color=colour)
        axes.fill_between(spent, worst, best, step="post", color=colour, **_BAND)
        legend.append((line, styles.noted(named.describe(search.keys), f"n = {len(own)}")))
    axes.margins(y=0)
    caption = [
        "Lines: the median best score of a random search, from n random candidates on one seed.",
        f"Bands: they hold the whole curve with {percent(level)} confidence, and reach the frame",
        "where n sets no bound.",
    ]
    return canvas.finish(caption, legend)


def _canvas(searches: list[Search], named: Labels, look: Look) -> tuple[Canvas, list[list[float]]]:
    """Return a canvas whose x is the budget, and each search's costs in that unit."""
    styles.check_size(len(searches), styles.MOST_LINES, "searches")
    goals = (named.name(each.log.objective) + ARROWS[each.log.direction] for each in searches)
    costs = [[run.cost for run in each.log.runs] for each in searches]
    has_short = any(run.length for each in searches for run in each.log.runs)
    unit = "cost in full runs" if has_short else "runs"
    if is_timed := any(each.log.is_timed for each in searches):
        seconds = [[run.seconds or 0 for run in each.log.runs] for each in searches]
        unit, size = ("hours", 3600) if max(map(sum, seconds)) > 3600 else ("seconds", 1)
        costs = [[value / size for value in own] for own in seconds]
    canvas = Canvas(look, unit, ", ".join(dict.fromkeys(goals)), None, named)
    ticks = MaxNLocator("auto", integer=not is_timed, steps=[1, 2, 5, 10])
    canvas.panels[0][0].xaxis.set_major_locator(ticks)
    return canvas, costs


def _half_width_of_one_seed(search: Search, level: float) -> float:
    """The spread between seeds is pooled over the candidates that have had several."""
    each = (search.values(search.runs_of(i)) for i in range(len(search.log.candidates)))
    samples = [values for values in each if len(values) > 1]
    if not (freedom := sum(len(values) - 1 for values in samples)):
        return np.nan
    squares = sum(np.var(values) * len(values) for values in samples)
    return float(stdtrit(freedom, (1 + level) / 2) * np.sqrt(squares / freedom))


@command("plot importances", "Which of a search's parameters mattered.")
def plot_importances(source: Location, *, labels: Renaming = None, **look: Unpack[Look]) -> Figure:
    """Plot which tuned parameters mattered, as `importances` gives them.

    The arguments are those of `plot_search`, and the errors those of `importances`. Returns a
    matplotlib figure.
    """
    rows, named = importances(source), folder_labels(source, labels)
    order = list(rows.groupby("parameter")["importance"].mean().sort_values(ascending=False).index)
    canvas = Canvas(look, "Share of the objective's variance", "", None, named)
    axes, legend = canvas.panels[0][0], []
    canvas.rows(axes, list(map(named.name, order)), [""])
    cells = styles.lines(rows[About.of(rows).keys], named, dashed=False)
    for index, (members, name, style) in enumerate(cells):
        own, height = rows.iloc[members], 0.7 / len(cells)
        at = own["parameter"].map(order.index) + height * (index + 0.5) - 0.35
        legend.append((axes.barh(at, own["importance"], height, color=style["color"])[0], name))
    canvas.panel_height += 0.05 * len(rows)
    return canvas.finish([About.of(rows).caption], legend)
