"""Figures of the same cells as the tables. They use no pyplot, and so need no display."""

from typing import Annotated, Any, Unpack

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from analysis.comparisons import compare_runs
from analysis.errors import AnalysisError
from analysis.inference.families import outcomes
from analysis.inference.results import About
from analysis.options import (
    Baseline,
    By,
    IntervalKind,
    Metric,
    Panels,
    Parameter,
    PlotOptions,
    Test,
    Within,
    command,
    run_options,
)
from analysis.output import styles
from analysis.output.canvas import Canvas
from analysis.output.marks import mark
from analysis.output.styles import COLOURS, GREY, absences, axis_title, bar_lengths, noted
from analysis.run_table import RunTable, rows_with
from analysis.schema import Names, count_groups, find_parameter, first_rows, group_codes, is_number
from analysis.selection.cells import Cells, Groups
from analysis.selection.choosing import choose_runs
from analysis.selection.reading import Source
from analysis.summaries import estimates
from analysis.text import number, p_equals, percent, plural
from sweeper_common.options import Option

MOST_VALUES = 40  # on each axis of a heatmap


@command("plot parameter", "A metric against a parameter.")
def plot_parameter(
    source: Source,
    metric: Metric,
    x: Parameter,
    by: By = None,
    *,
    panels: Panels = None,
    interval: IntervalKind = "t",
    **options: Unpack[PlotOptions],
) -> Figure:
    """Plot a metric against the parameter `x`, with one line per `by` group.

    Points that differ in other parameters too, as a search's do, are not joined. `panels` names
    parameters whose values each get a panel. The other arguments are those of `summarize`, and the
    `Look`. Returns a matplotlib figure.

    Raises `AnalysisError` if a group mixes configurations, or there are too many groups.
    """
    runs = choose_runs(source, metric, x, by, panels, interval=interval, **run_options(options))
    x, panels, labels = find_parameter(runs.frame, x), runs.columns(panels), runs.labels
    by, rest = _lines_and_rest(runs, x, by, panels)
    cells = Cells(Groups(runs, [*panels, *by, x, *rest]), runs.one_metric())
    numbers, keys = estimates(cells), cells.groups.keys
    canvas = Canvas(options, labels.name(x), axis_title(runs, cells.metric), keys[panels], labels)
    numeric = is_number(keys[x]) and keys[x].notna().any()
    at = keys[x].to_numpy(float, na_value=np.nan) if numeric else group_codes(keys, [x])
    texts = zip(at, labels.column(x, keys[x]), strict=True)
    ticks = {place: text for place, text in texts if np.isfinite(place)}
    lines, mixed = styles.lines(keys[by], labels), cells.groups.differing([*panels, *by], [x])
    for axes, panel in canvas.panels:
        if numeric:
            _number_axis(canvas, axes, dict(sorted(ticks.items())))
        else:
            canvas.categories(axes, "x", [ticks[place] for place in sorted(ticks)])
        for index, (members, _, style) in enumerate(lines):
            own = np.intersect1d(members, panel)
            for group in own[np.isnan(at[own])] if x not in runs.set_later else ():
                # x does not apply here, so the value is the same at every x.
                axes.axhline(cells.mean[group], color=style["color"], linestyle=style["linestyle"])
                if cells.n[group] > 1:
                    span = numbers["ci_low"][group], numbers["ci_high"][group]
                    axes.axhspan(*span, color=style["color"], alpha=0.12, linewidth=0)
            dodge = 0 if numeric else 0.5 * ((index + 0.5) / len(lines) - 0.5)
            style |= {} if numeric and not mixed else {"linestyle": "none"}
            points = at[own] + dodge, cells.mean[own], styles.bar_lengths(numbers.iloc[own])
            axes.errorbar(*points, capsize=2, elinewidth=0.8, **style)
    legend = [(Line2D([], [], **s), noted(name, absences(numbers.iloc[m]))) for m, name, s in lines]
    caption = [styles.mean_caption(runs, cells.n), styles.unjoined(mixed, labels)]
    if x in runs.set_later and (unset := np.isnan(at).sum()):
        caption.append(f"Left out: {plural(unset, 'configuration')} from before {x} was set.")
    return canvas.finish([*caption, *runs.notes], legend)


def _lines_and_rest(
    runs: RunTable, x: str, by: Names, panels: list[str]
) -> tuple[list[str], list[str]]:
    """Return the keys that make the lines, and those that only set the points of a line apart."""
    frame, varying = runs.frame, runs.keys(without=[x, *panels])
    if by is not None:
        by = runs.keys(by, without=[x, *panels])
        searched = rows_with(frame, "phase", "search").any()
        return by, [key for key in varying if searched and key not in by]
    by = list(varying)
    points = count_groups(frame, [*by, x])
    while count_groups(frame, by) > max(len(COLOURS), points / 2):  # Lines of single points.
        by.remove(max(reversed(by), key=lambda key: frame[key].nunique()))
    return by, [key for key in varying if key not in by]


def _number_axis(canvas: Canvas, axes: Axes, ticks: dict[float, str]) -> None:
    """Choose the scale, and put a tick at each value if their labels have room."""
    places, log = np.array(list(ticks)), canvas.look.get("log")
    if places[0] > 0 and ("x" in log if log else places[-1] >= 20 * places[0]):
        axes.set_xscale("log")
        places = np.log(places)
    gaps = np.diff(places) / (np.ptp(places) or 1) * 0.65 * canvas.panel_width
    widths = np.array([canvas.room(f"{text} ") for text in ticks.values()])
    if (gaps >= (widths[1:] + widths[:-1]) / 2).all():
        axes.set_xticks(list(ticks), map(canvas.plain, ticks.values()))
        axes.set_xticks([], minor=True)


@command("plot heatmap", "A metric's mean for each value of two parameters.")
def plot_heatmap(
    source: Source,
    metric: Metric,
    x: Parameter,
    y: Parameter,
    *,
    panels: Panels = None,
    **options: Unpack[PlotOptions],
) -> Figure:
    """Plot a metric's mean for each value of the parameters `x` and `y`. Darker is better.

    The other arguments, the result and the errors are those of `plot_parameter`.
    """
    runs = choose_runs(source, metric, x, y, panels, **run_options(options))
    x, y = find_parameter(runs.frame, x), find_parameter(runs.frame, y)
    panels = runs.columns(panels) + runs.apart
    cells = Cells(Groups(runs, [*panels, y, x]), runs.one_metric())
    keys, labels, sign = cells.groups.keys, runs.labels, runs.sign(cells.metric)
    if not cells.n.any():
        raise AnalysisError(f"no run has a value of {cells.metric}")
    canvas = Canvas(options, labels.name(x), labels.name(y), keys[panels], labels, share="")
    codes = {"x": group_codes(keys, [x]), "y": group_codes(keys, [y])}
    shape = codes["y"].max() + 1, codes["x"].max() + 1
    styles.check_size(max(shape), MOST_VALUES, "values on one axis")
    scale = Normalize(np.nanmin(cells.mean), np.nanmax(cells.mean))
    places = int(np.clip(2 - np.floor(np.log10(np.ptp(cells.mean[cells.n > 0]) or 1)), 0, 6))
    stars = ["*" if cells.absences(group) else "" for group in range(len(keys))]
    texts = [number(mean, places) + star for mean, star in zip(cells.mean, stars, strict=True)]
    fits = max(map(canvas.room, texts)) * shape[1] < 0.7 * canvas.panel_width
    marks = mark(cells, panels, None)
    for axes, own in canvas.panels:
        means = np.full(shape, np.nan)
        means[codes["y"][own], codes["x"][own]] = cells.mean[own]
        edges = (np.arange(size + 1) - 0.5 for size in reversed(shape))
        image = axes.pcolormesh(*edges, means, cmap="Blues_r" if sign < 0 else "Blues", norm=scale)
        for axis, name in (("x", x), ("y", y)):
            canvas.categories(axes, axis, labels.column(name, keys[name][first_rows(codes[axis])]))
        axes.yaxis.set_inverted(not is_number(keys[y]))  # Names read top down, as in a table.
        for group in own:
            dark = abs(scale(cells.mean[group]) - (sign < 0)) > 0.55
            best = marks.marks[group] == "best" and np.ptp(cells.scales[own]) == 0
            font = {"size": canvas.font - 1, "weight": "bold" if best else "normal"}
            font |= {"ha": "center", "va": "center", "color": "white" if dark else "black"}
            axes.text(codes["x"][group], codes["y"][group], (texts if fits else stars)[group], font)
    bar = canvas.figure.colorbar(image, ax=[axes for axes, _ in canvas.panels], pad=0.02)
    bar.set_label(canvas.plain(axis_title(runs, cells.metric)), size=canvas.font)
    bar.ax.tick_params(labelsize=canvas.font - 1)
    canvas.subject = f"{labels.name(cells.metric)} by {labels.names([x, y])}."
    caption = [styles.mean_caption(runs, cells.n, "")]
    if fits and "best" in marks.marks:
        caption.append("Bold: the best mean.")
    if any(stars):
        caption.append("*: some seeds have no value.")
    return canvas.finish([*caption, *marks.remarks, *runs.notes])


@command("plot tradeoff", "A metric against another, such as distortion against rate.")
def plot_tradeoff(
    source: Source,
    metric: Metric,
    x: Annotated[str, Option("The metric along x.", metavar="M")],
    by: By = None,
    *,
    along: Annotated[
        str | None, Option("Join the values of this parameter by a line.", metavar="NAME")
    ] = None,
    panels: Panels = None,
    interval: IntervalKind = "t",
    **options: Unpack[PlotOptions],
) -> Figure:
    """Plot a metric against the metric `x`, joining the points `along` a parameter.

    The other arguments, the result and the errors are those of `plot_parameter`.
    """
    keys = by, along, panels
    metrics = [metric, x] if isinstance(metric, str) else [*metric, x]
    runs = choose_runs(source, metrics, *keys, interval=interval, **run_options(options))
    if len(runs.metrics) != 2:
        raise AnalysisError("a trade-off needs two different metrics")
    path, panels = [find_parameter(runs.frame, along)] if along else [], runs.columns(panels)
    by, labels = runs.keys(by, without=path + panels), runs.labels
    groups = Groups(runs, [*panels, *by, *path])
    cells = [Cells(groups, name) for name in runs.metrics]
    ys, xs = (estimates(each) for each in cells)
    titles = (axis_title(runs, name) for name in reversed(runs.metrics))
    canvas = Canvas(options, next(titles), next(titles), groups.keys[panels], labels, share="")
    lines = styles.lines(groups.keys[by], labels)
    texts = styles.row_names(groups.keys[path], labels)
    mixed = groups.differing([*panels, *by], path)
    for axes, panel in canvas.panels:
        labelled = {""}
        for members, _, style in lines:
            own = np.intersect1d(members, panel)
            across, up = xs.iloc[own], ys.iloc[own]
            bars = bar_lengths(up), bar_lengths(across)
            style |= {"linestyle": "none"} if mixed else {}
            axes.errorbar(across["mean"], up["mean"], *bars, elinewidth=0.8, **style)
            for group in own:
                point = xs["mean"][group], ys["mean"][group]
                if texts[group] not in labelled and np.isfinite(point).all():
                    labelled.add(texts[group])
                    offset: Any = {"textcoords": "offset points", "fontsize": canvas.font - 1}
                    axes.annotate(canvas.plain(texts[group]), point, (5, 5), **offset)
        axes.margins(0.1)
    legend = [(Line2D([], [], **s), noted(name, absences(ys.iloc[m]))) for m, name, s in lines]
    caption = [styles.mean_caption(runs, cells[0].n), styles.unjoined(mixed, labels), *runs.notes]
    return canvas.finish(caption, legend)


@command("plot seeds", "Every seed, beside its configuration's mean and interval.")
def plot_seeds(
    source: Source,
    metric: Metric,
    by: By = None,
    *,
    panels: Panels = None,
    interval: IntervalKind = "t",
    **options: Unpack[PlotOptions],
) -> Figure:
    """Plot every seed as a point, beside its configuration's mean and interval.

    The other arguments, the result and the errors are those of `plot_parameter`.
    """
    runs = choose_runs(source, metric, by, panels, interval=interval, **run_options(options))
    panels = runs.columns(panels)
    by = runs.keys(by, without=panels)
    cells = Cells(Groups(runs, [*panels, *by]), runs.one_metric())
    numbers, keys, method = estimates(cells), cells.groups.keys, runs.method
    title = axis_title(runs, cells.metric)
    canvas = Canvas(options, title, "", keys[panels], runs.labels, share="")
    for axes, own in canvas.panels:
        names, rows = styles.row_names(keys[by].iloc[own], runs.labels), np.arange(len(own))
        canvas.rows(axes, names, list(map(cells.absences, own)))
        points = np.concatenate(list(map(cells.values, own))), np.repeat(rows, cells.n[own]) + 0.2
        axes.scatter(*points, s=10, c=GREY, alpha=0.55, linewidths=0)
        bars = bar_lengths(numbers.iloc[own])
        for row, group in enumerate(own):
            colour = styles.colour_of(runs, keys[method][group]) if method in keys else COLOURS[0]
            mean, bar = cells.mean[group], bars[:, [row]]
            axes.errorbar(mean, row - 0.1, xerr=bar, fmt="o", ms=4, color=colour)
    return canvas.finish([styles.mean_caption(runs, cells.n), "Grey: single seeds.", *runs.notes])


@command("plot differences", "Each difference from the baseline, with its interval and test.")
def plot_differences(
    source: Source,
    metric: Metric,
    by: By = None,
    baseline: Baseline = None,
    *,
    within: Within = None,
    panels: Panels = None,
    test: Test = "auto",
    **options: Unpack[PlotOptions],
) -> Figure:
    """Plot each difference from the baseline, with its interval.

    The arguments and errors are those of `compare`, with `panels` and the `Look` as in
    `plot_parameter`. Returns a matplotlib figure.
    """
    runs = choose_runs(source, metric, by, within, panels, **run_options(options))
    panels, labels = runs.columns(panels), runs.labels
    title = f"Difference in {labels.name(runs.one_metric())}"
    rows = compare_runs(runs, by, baseline, runs.columns([*panels, *runs.columns(within)]), test)
    about = About.of(rows)
    keys = rows[about.keys]
    names = styles.row_names(keys.iloc[:, len(panels) :], labels)
    if about.baseline:
        title += f" from {about.baseline}"
    else:
        baselines = rows["baseline"].map(about.baselines)
        names = [f"{a} − {b}" for a, b in zip(names, baselines, strict=True)]
    clear = outcomes(rows, runs.level)[1]
    if "verdict" in rows:
        verdicts, bars = list(rows["verdict"]), "Bars: intervals that allow for the stopping rule."
    else:
        verdicts = ["no test" if np.isnan(p) else p_equals(p) for p in rows["p_holm"]]
        bars = f"Bars: {percent(runs.level)} intervals, not corrected, though p is."
    canvas = Canvas(options, title, "", keys.iloc[:, : len(panels)], labels, share="")
    for axes, own in canvas.panels:
        notes = [noted(verdicts[row], absences(rows.iloc[[row]])) for row in own]
        canvas.rows(axes, [names[row] for row in own], notes)
        axes.axvline(0, color=GREY, linewidth=0.8)
        at, diffs = np.arange(len(own)), rows["diff"].iloc[own]
        lengths = bar_lengths(rows.iloc[own], "diff")
        axes.errorbar(diffs, at, xerr=lengths, fmt="none", color=COLOURS[0])
        fills = np.where(clear[own], COLOURS[0], "white")
        axes.scatter(diffs, at, 22, fills, edgecolors=COLOURS[0], zorder=3)
    filled = f"Filled: a difference is shown ({about.test})."
    return canvas.finish([bars, filled, *about.remarks, *runs.notes])
