"""The effects of a grid's axes, as a forest plot."""

import math
from typing import Unpack

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from analysis.factorial import Axes, Baselines, EffectMetric, caption, effects_of
from analysis.inference.effects import Effect, Effects
from analysis.options import Look, PlotOptions, Within, command, run_options
from analysis.output import styles
from analysis.output.canvas import Canvas
from analysis.output.styles import DARK, GREY
from analysis.selection.choosing import choose_runs
from analysis.selection.reading import Source


@command("plot effects", "Each value's effect with its interval, and the share of each parameter.")
def plot_effects(
    source: Source,
    metric: EffectMetric = None,
    by: Axes = None,
    baseline: Baselines = None,
    *,
    within: Within = None,
    **options: Unpack[PlotOptions],
) -> Figure:
    """Plot the effects, and both sides of each sign that flips, with a panel for each `within`.

    The arguments and errors are those of `effects`, with the `Look`. Returns a matplotlib figure.
    """
    runs = choose_runs(source, metric, by, within, over_folds=True, **run_options(options))
    name = runs.one_metric() if metric else runs.main_metric()
    return draw_effects(effects_of(runs, name, by, baseline, within), options)


def draw_effects(found: Effects, look: Look, above_table: bool = False) -> Figure:
    """Plot effects that have been estimated. Raises `AnalysisError` if there are too many.

    Above their table, the caption leaves out what the table's says.
    """
    grid, runs = found.grid, found.grid.runs
    rows = found.main + [each for each in found.effects if each.kind == "flip"]
    panels = pd.DataFrame([each.within for each in rows], range(len(rows)), grid.within)
    panels = panels.astype(runs.frame[grid.within].dtypes.to_dict())
    title = f"Difference in {styles.axis_title(runs, grid.metric)}"
    canvas = Canvas(look, title, "", panels, runs.labels, share="")
    canvas.subject = ""  # The caption's first sentence says it.
    baselines = {each.name(runs.labels, each.baselines) for each in found.main}
    for axes, members in canvas.panels:
        own = [rows[index] for index in members]
        names = [_name(each, found, len(baselines) > 1) for each in own]
        is_first = [i == 0 or each.axes != own[i - 1].axes for i, each in enumerate(own)]
        notes = [_note(each, found, first) for each, first in zip(own, is_first, strict=True)]
        canvas.rows(axes, names, notes)
        axes.axvline(0, color=GREY, linewidth=0.8)
        for place, each in enumerate(own):
            is_method = each.axes[0] == runs.method
            colour = styles.colour_of(runs, each.values[0]) if is_method else DARK
            diff, low, high = each.tested[:3]
            axes.plot([low, high], [place, place], color=colour, linewidth=1.3)
            fill = colour if each.shown else "white"
            axes.plot(diff, place, "o", ms=5, color=colour, markerfacecolor=fill)
            if place and is_first[place]:
                axes.axhline(place - 0.5, color="#dddddd", linewidth=0.6)
    sentences = [*caption(found, of_table=False), *runs.notes]
    if above_table:
        sentences = ["Filled: the test shows a difference. Bars: the intervals of the table below."]
    if len(baselines) == 1:
        sentences.insert(1, f"Baseline: {baselines.pop()}.")
    shares = [share for _, share in found.seed_shares if math.isfinite(share)]
    if shares and grid.axes[1:]:
        own_share = " to ".join(dict.fromkeys(f"{s:.0%}" for s in np.sort(shares)[[0, -1]]))
        right = "Right: each parameter's share of the variation"
        sentences.append(f"{right}; the seeds' own is {own_share}.")
    return canvas.finish(sentences)


def _name(effect: Effect, found: Effects, with_baseline: bool) -> str:
    labels = found.grid.runs.labels
    name = effect.name(labels)
    name += f" vs {effect.name(labels, effect.baselines)}" if with_baseline else ""
    return f"{name}, at {labels.configuration(effect.at)}" if effect.kind == "flip" else name


def _note(effect: Effect, found: Effects, is_first: bool) -> str:
    if effect.kind == "flip":
        return "sign flips"
    share = ""
    if is_first and found.grid.axes[1:] and math.isfinite(effect.share):
        share = f"{found.grid.runs.labels.names(effect.axes)}: {effect.share:.0%}"
    return styles.noted(share, f"no test: {effect.objection.label}" if effect.objection else "")
