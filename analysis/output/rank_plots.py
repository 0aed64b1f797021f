"""Figures of methods on many datasets."""

from typing import Any, Unpack

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from analysis.across_datasets import Benchmark, rank_methods
from analysis.inference.results import About
from analysis.options import (
    Across,
    Baseline,
    By,
    Metric,
    PlotOptions,
    RankTest,
    command,
    run_options,
)
from analysis.output import styles
from analysis.output.canvas import Canvas
from analysis.output.styles import COLOURS, GREY, noted
from analysis.schema import Names
from analysis.selection.choosing import choose_runs
from analysis.selection.reading import Source
from analysis.stats import fixed
from analysis.stats import ranks as rank_stats
from analysis.text import absence_note, percent

_THRESHOLDS = 200


def _benchmark(
    source: Source, metric: str, by: Names, across: Names, options: PlotOptions
) -> tuple[Benchmark, list[str]]:
    """Return the benchmark, and each method's name with a note on its absent seeds."""
    runs = choose_runs(source, metric, by, across, **run_options(options))
    benchmark = Benchmark(runs, by, across)
    notes = map(absence_note, pd.DataFrame(benchmark.absent()).to_dict("records"))
    return benchmark, list(map(noted, styles.row_names(benchmark.methods, runs.labels), notes))


@command("plot ranks", "The critical-difference diagram of methods across datasets.")
def plot_ranks(
    source: Source,
    metric: Metric,
    by: By = None,
    *,
    across: Across = "dataset",
    test: RankTest = "wilcoxon",
    **options: Unpack[PlotOptions],
) -> Figure:
    """Plot the critical-difference diagram: mean ranks, with bars that join indistinct methods.

    The arguments and errors are those of `rank`, with the `Look`. Returns a matplotlib figure.
    """
    benchmark, names = _benchmark(source, metric, by, across, options)
    runs, rows = benchmark.runs, rank_methods(benchmark, None, test)
    ranks, count = fixed.mean_rank(benchmark.merit), len(names)
    order = np.argsort(ranks, kind="stable")
    differs, about = np.zeros((count, count), bool), About.of(rows)
    differs[tuple(np.transpose(about.pairs))] = rows.get("p_holm", rows["p"]) < 1 - runs.level
    differs = differs[np.ix_(order, order)]
    bars = _cliques(differs)
    canvas = Canvas(options, "", "", None, runs.labels)
    axes, half = canvas.panels[0][0], (count + 1) // 2
    top = 0.6 + 0.45 * len(bars)
    for place, method in enumerate(order):
        left = place < half
        depth, edge = top + (place if left else count - 1 - place), 1 if left else count
        corners = [ranks[method], ranks[method], edge], [0, depth, depth]
        axes.plot(*corners, color=GREY, lw=0.8, clip_on=False)
        text = f"{canvas.plain(names[method])} ({ranks[method]:.2f})"
        side, offset = ("right", (-3, 0)) if left else ("left", (3, 0))
        font: Any = {"ha": side, "va": "center", "size": canvas.font - 1, "annotation_clip": False}
        axes.annotate(text, (edge, depth), offset, textcoords="offset points", **font)
    for index, ends in enumerate(bars):
        span = ranks[order[list(ends)]] + np.array([-0.015, 0.015]) * (count - 1)
        depths = [0.5 + 0.45 * index] * 2
        axes.plot(span, depths, color=COLOURS[0], lw=3, clip_on=False, gid="clique")
    caption = [
        f"Mean rank by {runs.labels.name(benchmark.metric)} on {benchmark.datasets}; 1 is best.",
        f"Bars join methods that are not shown to differ ({about.test}).",
    ]
    if test == "nemenyi":
        critical = rank_stats.critical_difference(count, benchmark.grid.shape[1], runs.level)
        caption.append(f"The critical difference is {critical:.2f}.")
    for a, b in zip(*np.nonzero(np.triu(~differs, 1)), strict=True):
        if not any(first <= a and b <= last for first, last in bars):
            caption.append(f"Nor are {names[order[a]]} and {names[order[b]]}.")
    axes.set(xlim=(1, count), ylim=(top + half - 0.5, 0), yticks=[])
    axes.set_xticks(range(1, count + 1, 1 + count // 12))
    axes.spines[["left", "bottom"]].set_visible(False)
    axes.spines["top"].set_visible(True)
    axes.xaxis.tick_top()
    axes.grid(False)
    canvas.panel_height = 0.3 + 0.022 * canvas.font * (top + half)
    return canvas.finish([*caption, *about.remarks, *runs.notes])


def _cliques(differs: np.ndarray) -> list[tuple[int, int]]:
    """Return the first and last of each longest stretch of methods in which no pair differs."""
    found: list[tuple[int, int]] = []
    for first in range(len(differs)):
        last = first
        while last + 1 < len(differs) and not differs[first : last + 1, last + 1].any():
            last += 1
        if last > max(first, found[-1][1] if found else 0):
            found.append((first, last))
    return found


@command("plot profile", "The share of each method's runs that beat each threshold.")
def plot_profile(
    source: Source,
    metric: Metric,
    by: By = None,
    *,
    across: Across = "dataset",
    **options: Unpack[PlotOptions],
) -> Figure:
    """Plot each method's performance profile: the share of its runs that beat each threshold.

    The metric needs a common scale. The arguments and errors are those of `aggregate`, with the
    `Look`. Returns a matplotlib figure.
    """
    benchmark, names = _benchmark(source, metric, by, across, options)
    runs, sign = benchmark.runs, benchmark.sign
    scores = [benchmark.scores(method) for method in range(len(names))]
    seen = np.unique(np.concatenate([each for method in scores for each in method]))
    seen = seen[np.isfinite(seen)]
    seen = seen[np.unique(np.linspace(0, len(seen) - 1, _THRESHOLDS).round().astype(int))]
    thresholds = np.append(np.nextafter(seen[0], -np.inf), seen)
    title = f"Share of runs {'above' if sign > 0 else 'below'}"
    canvas = Canvas(options, runs.labels.name(benchmark.metric), title, None, runs.labels)
    axes, legend, canvas.subject = canvas.panels[0][0], [], "Performance profiles."
    for (method,), _, style in styles.lines(benchmark.methods, runs.labels):
        rng = np.random.default_rng(0)
        share, low, high = rank_stats.profile(scores[method], thresholds, runs.level, rng)
        style["marker"] = ""
        (line,) = axes.step(sign * thresholds, share, where="post", **style)
        shade: Any = {"color": style["color"], "alpha": 0.18, "linewidth": 0}
        axes.fill_between(sign * thresholds, low, high, step="post", **shade)
        legend.append((line, names[method]))
    caption = (
        f"Runs on {benchmark.datasets}, which count equally. Bands: pointwise "
        f"{percent(runs.level)} stratified bootstrap intervals, too narrow with few seeds."
    )
    return canvas.finish([caption, *runs.notes], legend)


@command("plot improvement", "How often a run of one method beats one of another.")
def plot_improvement(
    source: Source,
    metric: Metric,
    by: By = None,
    baseline: Baseline = None,
    *,
    across: Across = "dataset",
    **options: Unpack[PlotOptions],
) -> Figure:
    """Plot the probability of improvement: how often a run of one method beats one of another.

    The arguments and errors are those of `rank`, with the `Look`. Returns a matplotlib figure.
    """
    benchmark, names = _benchmark(source, metric, by, across, options)
    runs, rows = benchmark.runs, rank_methods(benchmark, baseline, "wilcoxon")
    canvas = Canvas(options, "Probability of improvement", "", None, runs.labels)
    axes, chance = canvas.panels[0][0], rows["prob_better"]
    canvas.rows(axes, [f"{names[a]} over {names[b]}" for a, b in About.of(rows).pairs], [""])
    axes.axvline(0.5, color=GREY, linewidth=0.8)
    axes.hlines(range(len(rows)), rows["prob_low"], rows["prob_high"], COLOURS[0])
    axes.plot(chance, range(len(rows)), "o", markersize=4, color=COLOURS[0])
    caption = (
        f"How often a run has the better {runs.labels.name(benchmark.metric)} than one of the "
        f"other method, averaged over {benchmark.datasets}. Bars: {percent(runs.level)} stratified "
        "bootstrap intervals, which are too narrow with few seeds."
    )
    return canvas.finish([caption, *runs.notes])
