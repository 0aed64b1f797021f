"""How the intervals behind a sweep's verdicts have narrowed, look by look."""

from dataclasses import replace
from typing import Unpack

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from analysis.errors import AnalysisError
from analysis.inference.families import design_notes
from analysis.inference.verdicts_text import Wording
from analysis.options import Look, command
from analysis.output import styles
from analysis.output.canvas import Canvas
from analysis.output.styles import COLOURS, DASHES, GREY
from analysis.selection.reading import Source, read_table
from analysis.stats.looks import LEVEL
from analysis.verdicts import code_objections


@command("plot verdicts", "Each verdict's interval at each look of `decide`.")
def plot_verdicts(source: Source, **look: Unpack[Look]) -> Figure:
    """Plot the difference and the interval of each row of `verdict`, at each look so far.

    Returns a matplotlib figure. Raises `AnalysisError` unless the source is one sweep with
    `decide`, which has taken a look.
    """
    runs = read_table(source)
    if not (own := runs.decision):
        raise AnalysisError("only one sweep with `decide` has looks to plot")
    now = replace(own, objections=code_objections(runs, own))
    log, wording = now.log, Wording(now, runs.labels)
    rows = [row for outcome in now.outcomes for row in now.shown(outcome) if row.seeds]
    if not rows:
        raise AnalysisError(
            f"the first look waits for {own.rule.looks[0].seeds} seeds of each side"
        )
    styles.check_size(len(rows), styles.MOST_LINES, "comparisons")
    earlier = {
        each.seeds: replace(now, log=replace(log, scores=[s[: each.seeds] for s in log.scores]))
        for each in now.rule.allowed
        if each.seeds < max(row.seeds for row in rows)
    }
    title = f"Difference in {styles.axis_title(runs, log.metric)}"
    panels = pd.DataFrame([log.keys[row.a] for row in rows], range(len(rows)), log.within)
    canvas = Canvas(look, "seeds", title, panels, runs.labels)
    names = [f"{wording.name(row.a)} − {wording.name(row.b)}" for row in rows]
    looks = {
        name: {"color": COLOURS[number % 8], "linestyle": DASHES[number // 8]}
        for number, name in enumerate(dict.fromkeys(names))
    }
    ticks = sorted({*earlier, *(row.seeds for row in rows)})
    for axes, members in canvas.panels:
        axes.axhline(0, color=GREY, linewidth=0.8)
        if log.margin:
            axes.axhspan(-log.margin, log.margin, color=GREY, alpha=0.12, linewidth=0)
        axes.set(xticks=ticks, xlim=(ticks[0] - 1, ticks[-1] + 1))
        for place, index in enumerate(members):
            row, style = rows[index], looks[names[index]]
            path = [at.comparisons[row.a, row.b] for n, at in earlier.items() if n < row.seeds]
            found = np.array([(c.seeds, *c.found[1:4]) for c in (*path, row)], float)
            seeds, diff, low, high = np.where(np.isfinite(found), found, np.nan).T
            seeds += 0.4 * ((place + 0.5) / len(members) - 0.5)  # Bars must not hide each other.
            axes.errorbar(seeds, diff, np.abs([diff - low, high - diff]), marker="o", ms=4, **style)
    caption = [*design_notes(now, LEVEL), "A look without a bar allows no interval."]
    if log.margin:
        caption.append("Grey: the margin.")
    legend = [(Line2D([], [], **style), name) for name, style in looks.items()]
    return canvas.finish([*caption, *now.caveats], legend)
