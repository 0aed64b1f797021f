"""Learning curves, and their differences from a baseline's."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Annotated, Any, Unpack

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from analysis.errors import AnalysisError
from analysis.inference.audit import reasons
from analysis.inference.curves import CurveDifference, differences, mean_curve
from analysis.inference.pairs import Pairs
from analysis.options import By, IntervalKind, Panels, PlotOptions, command, run_options, several
from analysis.output import styles
from analysis.output.canvas import Canvas
from analysis.output.styles import DASHES, GREY, noted
from analysis.schema import Names
from analysis.selection.cells import Cells, Groups
from analysis.selection.curves import RUN, Curves, Folders, choose_curves
from analysis.selection.reading import Source
from analysis.stats.curves import PARTS, common_x, on_grid
from analysis.summaries import warn_about_bootstrap
from analysis.text import absence_note, as_float, percent, plural
from sweeper_common.curves import COUNTERS
from sweeper_common.options import Option

Limits = Sequence[float | None] | str | None
Range = Annotated[
    Limits, Option("The range of this axis. An end can be left out.", metavar="LOW,HIGH")
]
_MOST_SENTENCES = 4
_MOST_RUNS = 500


@command("plot curves", "Learning curves: the mean over seeds, in a band.")
def plot_curves(
    source: Source | Folders,
    metric: Annotated[Names, several("Up to three metrics.", "M")],
    by: By = None,
    *,
    x: Annotated[
        str | None,
        Option("Any column of the history. Default: the curves' counter.", metavar="NAME"),
    ] = None,
    panels: Panels = None,
    baseline: Annotated[
        Any, Option("Draw differences from this value of --by.", metavar="VALUE")
    ] = None,
    smooth: Annotated[
        float | None, Option("A running mean of so many values, or a weight such as 0.9.")
    ] = None,
    each_run: Annotated[bool, Option("Draw each run, and no mean.")] = False,
    xlim: Range = None,
    ylim: Range = None,
    interval: IntervalKind = "t",
    worn: styles.Worn | None = None,
    **options: Unpack[PlotOptions],
) -> Figure:
    """Plot learning curves: the mean over seeds on a common x, in a band.

    Up to three metrics share the axes. `x` is any column of the history, by default the curves'
    counter, and `panels` names parameters whose values each get a panel. The mean covers the range
    that all seeds cover, because that of fewer seeds would be biased. With a `baseline`, each line
    is a difference from it, in a band that holds along the whole curve.

    `smooth` is a number of values for a running mean, or below 1 the weight of an exponential
    mean. `xlim` and `ylim` are (low, high), where None leaves an end free. Figures of one metric
    that are given the same dict as `worn` draw a group in the same colour. The other arguments
    are those of `summarize`, and the `Look`. Returns a matplotlib figure. Raises `AnalysisError`
    if a group mixes configurations, or there are too many groups.
    """
    if options.get("items"):
        raise AnalysisError("a curve has no scores by item, so it takes no --items")
    if each_run and baseline is not None:
        raise AnalysisError("a difference is one of means, so --baseline takes no --each-run")
    limits = {"xlim": _limits("--xlim", xlim), "ylim": _limits("--ylim", ylim)}
    curves = choose_curves(
        source,
        metric,
        by,
        panels,
        along=x,
        smooth=smooth,
        interval=interval,
        **run_options(options),
    )
    runs = curves.runs
    styles.check_size(len(runs.metrics), len(DASHES), "metrics")
    panels = runs.columns(panels)
    plot = _Plot(curves, runs.keys(by, without=panels), panels, options)
    canvas = plot.lines(each_run, worn) if baseline is None else plot.differences(baseline)
    for axes, _ in canvas.panels:
        if curves.x in COUNTERS and np.ptp(axes.get_xlim()) > 2:
            axes.xaxis.set_major_locator(MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10]))
    if smooth and smooth != 1:
        window = f"a running mean of {smooth:g} values"
        how = window if smooth > 1 else f"an exponential mean with weight {smooth:g}"
        plot.caption.append(f"Each run is smoothed by {how}.")
    if curves.places:
        plot.caption.append(f"Seeds are aligned by step, and drawn at their mean {plot.x_name}.")
    figure = canvas.finish([*dict.fromkeys(plot.caption), *runs.notes], plot.legend)
    for axes, _ in canvas.panels:
        axes.set(**{name: ends for name, ends in limits.items() if ends})
    return figure


@dataclass
class _Plot:
    """Draws a line for each value of `by`, and collects the legend and the caption."""

    curves: Curves
    by: list[str]
    panels: list[str]
    look: PlotOptions
    caption: list[str] = field(default_factory=list)
    legend: list[tuple[Line2D, str]] = field(default_factory=list)

    @property
    def x_name(self) -> str:
        return self.curves.runs.labels.name(self.curves.x)

    def lines(self, each_run: bool, worn: styles.Worn | None) -> Canvas:
        runs = self.curves.runs
        metrics, labels = runs.metrics, runs.labels
        groups = Groups(runs, [*self.panels, *self.by])
        all_cells = [Cells(groups, name) for name in metrics]
        if runs.interval == "bootstrap":
            warn_about_bootstrap(all_cells[0].n)
        title = _shared_words([*map(labels.name, metrics)]) if metrics[1:] else ""
        title = title or styles.axis_title(runs, metrics[0])
        canvas = Canvas(self.look, self.x_name, title, groups.keys[self.panels], labels)
        canvas.subject = f"{labels.names(metrics)} against {self.x_name}."
        if each_run and len(runs.rows) > _MOST_RUNS:
            raise AnalysisError(
                f"{len(runs.rows):,} runs are too many to draw one by one, and the limit is "
                f"{_MOST_RUNS}: choose some with --where"
            )
        self.caption.append(
            "Each line is one run."
            if each_run
            else styles.mean_caption(runs, all_cells[0].n, "band")
        )
        draw = self._draw_runs if each_run else self._draw_mean
        lines = styles.lines(groups.keys[self.by], labels, not metrics[1:], worn)
        for members, name, style in lines:
            for axes, panel in canvas.panels:
                for group in np.intersect1d(members, panel):
                    for cells, dashes in zip(all_cells, DASHES, strict=False):
                        own = style | {"linestyle": dashes} if metrics[1:] else style
                        draw(axes, cells, group, own)
                    self._draw_unfinished(axes, groups, group, style["color"])
                    self._mark_best(axes, all_cells[0], group, style["color"])
            self._add_to_legend(name, style, all_cells[0], members)
        for name, dashes in zip(metrics, DASHES if metrics[1:] else (), strict=False):
            self.legend.append((Line2D([], [], color=GREY, linestyle=dashes), labels.name(name)))
        return canvas

    def differences(self, baseline: Any) -> Canvas:
        runs = self.curves.runs
        metric, labels = runs.one_metric(), runs.labels
        pairs = Pairs(runs, self.by, baseline, self.panels)
        cells = Cells(pairs.groups, metric)
        found = differences(self.curves, cells, pairs)
        keys = pairs.groups.keys.iloc[[each.group for each in found]].reset_index(drop=True)
        title = f"Difference in {styles.axis_title(runs, metric)}"
        canvas = Canvas(self.look, self.x_name, title, keys[pairs.within], labels)
        for members, name, style in styles.lines(keys[pairs.by], labels):
            for axes, panel in canvas.panels:
                for index in np.intersect1d(members, panel):
                    _draw_band(axes, found[index].xs, *found[index].band, style)
            self._add_to_legend(name, style, cells, np.array([found[i].group for i in members]))
        for axes, _ in canvas.panels:
            axes.axhline(0, color=GREY, linewidth=0.8)
        used = np.unique([(each.group, each.baseline) for each in found])
        kinds = " or ".join(sorted({"paired" if each.paired else "Welch" for each in found}))
        self.caption += [
            f"Baseline: {pairs.baseline}.",
            styles.mean_caption(runs, cells.n[used], ""),
            f"The {percent(runs.level)} band{'s hold' if found[1:] else ' holds'} at all "
            f"points at once ({kinds} t).",
            f"Each point is a mean over one of {PARTS} equal parts of the range."
            if any(each.in_parts for each in found)
            else "",
            *self._leads(found, styles.row_names(keys, labels)),
            *reasons([each.objection for each in found]),
        ]
        return canvas

    def _leads(self, found: list[CurveDifference], names: list[str]) -> list[str]:
        """Return a sentence for each line that ends clear of zero."""
        runs = self.curves.runs
        words = ("behind", "ahead") if runs.sign(runs.one_metric()) else ("lower", "higher")
        sentences = [
            f"{name} is {words[each.lead > 0]} from {self.x_name} {each.since:,.6g} on."
            for each, name in zip(found, names, strict=True)
            if each.lead
        ]
        if rest := sentences[_MOST_SENTENCES:]:
            return [
                *sentences[:_MOST_SENTENCES],
                f"{plural(len(rest), 'more line')} end clear of 0.",
            ]
        return sentences

    def _draw_mean(self, axes: Axes, cells: Cells, group: int, style: dict[str, Any]) -> None:
        """Draw a group's mean, and each seed alone where it goes beyond the others."""
        curves, rows = self.curves, cells.rows(group)
        xs, mean, low, high = mean_curve(curves, cells, group)
        everyone = [run for folds in curves.numbers(rows) for run in folds]
        _draw_band(axes, curves.placed(xs, everyone), mean, low, high, style)
        for folds, numbers in zip(curves.seeds(cells, group), curves.numbers(rows), strict=True):
            own_xs = common_x(folds)
            outside = (own_xs <= xs[0], own_xs >= xs[-1]) if len(xs) else (own_xs == own_xs,)
            for part in outside:
                if part.sum() > 1 or not len(xs):
                    own_ys = on_grid(folds, own_xs).mean(0)
                    thin: Any = style | {"linewidth": 0.6, "alpha": 0.6}
                    thin["marker"] = "." if part.sum() < 2 else ""
                    axes.plot(curves.placed(own_xs[part], numbers), own_ys[part], **thin)
                    self.caption.append("Thin lines: single seeds, where another has no values.")

    def _draw_runs(self, axes: Axes, cells: Cells, group: int, style: dict[str, Any]) -> None:
        """Draw a group's finished runs, also those that failed or diverged."""
        curves, frame = self.curves, self.curves.runs.frame
        rows = frame.index[cells.groups.codes == group]
        unfinished = curves.unfinished(cells.groups, group)
        for run in (run for folds in curves.numbers(rows) for run in folds):
            if run not in unfinished:
                xs, ys = curves.by_metric[cells.metric][run]
                thin: Any = style | {"linewidth": 0.8, "marker": "." if len(xs) < 2 else ""}
                axes.plot(curves.placed(xs, [run]), ys, gid=self._ids.get(run), **thin)

    @cached_property
    def _ids(self) -> dict[int, str]:
        """Each run's id by its number, where it has one. A line carries it as its `gid`."""
        rows = self.curves.runs.rows
        return dict(zip(rows[RUN], rows.get("run_id", ()), strict=False))

    def _draw_unfinished(self, axes: Axes, groups: Groups, group: int, colour: str) -> None:
        for run in self.curves.unfinished(groups, group):
            for xs, ys in (curves[run] for curves in self.curves.by_metric.values()):
                thin: Any = {"color": colour, "linewidth": 0.7, "gid": self._ids.get(run)}
                axes.plot(self.curves.placed(xs, [run]), ys, "--", **thin)
                self.caption.append("Thin dashed lines: unfinished runs, which are in no mean.")

    def _mark_best(self, axes: Axes, cells: Cells, group: int, colour: str) -> None:
        numbers = [run for folds in self.curves.numbers(cells.rows(group)) for run in folds]
        if self.curves.best is not None and numbers:
            place = self.curves.placed(self.curves.best[numbers].mean(keepdims=True), numbers)
            along = axes.get_xaxis_transform()
            axes.plot(place, 0.03, "v", color=colour, markersize=4, transform=along, scaley=False)
            self.caption.append("Triangles: the mean of the runs' best steps.")

    def _add_to_legend(
        self, name: str, style: dict[str, Any], cells: Cells, own: np.ndarray
    ) -> None:
        """A line says its own n if the lines differ in that."""
        counts = " to ".join(map(str, sorted({cells.n[own].min(), cells.n[own].max()})))
        absent = absence_note({status: n[own].sum() for status, n in cells.absent.items()})
        handle = Line2D([], [], color=style["color"], linestyle=style["linestyle"])
        self.legend.append(
            (handle, noted(name, f"n = {counts}" if np.ptp(cells.n) else "", absent))
        )


def _draw_band(
    axes: Axes, xs: np.ndarray, ys: np.ndarray, low: np.ndarray, high: np.ndarray, style: Any
) -> None:
    axes.plot(xs, ys, **style | {"marker": style["marker"] if len(xs) == 1 else ""})
    axes.fill_between(xs, low, high, color=style["color"], alpha=0.18, linewidth=0)


def _shared_words(names: list[str]) -> str:
    """Return the words that all the names share, as "loss", or else all the names."""
    words = [name.replace("_", " ").replace("/", " ").split() for name in names]
    return " ".join(w for w in words[0] if all(w in each for each in words)) or ", ".join(names)


def _limits(flag: str, given: Limits) -> tuple[float | None, float | None] | None:
    if given is None:
        return None
    parts: Any = str(given).replace(":", ",").split(",") if np.isscalar(given) else given
    ends = [None if end is None or end == "" else as_float(end) for end in parts]
    known = [end for end in ends if end is not None]
    if len(ends) != 2 or not np.isfinite(known).all() or (np.diff(known) <= 0).any():
        raise AnalysisError(f"{flag} is low,high as in 0,100, or 0, for one end; got {given}")
    return ends[0], ends[1]
