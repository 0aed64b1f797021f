"""The report's plots. Each has every method in its one colour, and a large grid gets panels."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import pandas as pd
from matplotlib.figure import Figure

from analysis.errors import AnalysisError
from analysis.inference.effects import Effects, axes_of, strata_of
from analysis.output.curve_plots import plot_curves
from analysis.output.plots import plot_heatmap, plot_parameter, plot_seeds, plot_tradeoff
from analysis.output.styles import COLOURS
from analysis.record import is_test_metric
from analysis.record.stages import STAGE
from analysis.run_table import RunTable, rows_with
from analysis.schema import count_groups, is_number
from analysis.selection.choosing import choose_runs
from analysis.selection.shortlist import best_of_each, shortlist
from analysis.text import StepNote
from sweeper_common.curves import is_counter

Plot = tuple[str, Callable[[], Figure]]  # A title, and what draws the figure.
_MOST_PANELS = 16
_MOST_SEED_ROWS = 16
_FEWEST_HEATMAP_CELLS = 9


class Plots:
    """Lays the axes of some runs out as lines and panels, those that matter most first."""

    def __init__(self, runs: RunTable, metric: str | None, effects: Effects | None) -> None:
        self.runs, self.metric = replace(runs, metrics=[metric] if metric else []), metric
        self.strata = strata_of(self.runs, [], [])
        axes, frame = axes_of(self.runs, [], self.strata), runs.frame
        shares = {each.axes[0]: each.share for each in effects.main} if effects else {}
        few = [axis for axis in axes if frame[axis].nunique() <= len(COLOURS)]
        self.lines = [runs.method] if runs.method and runs.method in axes else few[-1:]
        # An axis that only some methods have would leave the others out of its panels.
        others = [axis for axis in axes if axis not in self.lines and not frame[axis].hasnans]
        self.others = sorted(others, key=lambda axis: -(shares.get(axis) or 0))
        self.numeric = [axis for axis in axes if is_number(frame[axis])]
        self.axes = axes

    def of_results(self) -> Iterator[Plot]:
        """Yield the plots of the final metrics."""
        if not self.metric:
            return
        runs, metric, name = self.runs, self.metric, self.runs.labels.name
        level = runs.level
        if count_groups(runs.frame, runs.keys(without=self.strata)) <= _MOST_SEED_ROWS:
            panels = self.strata if self.axes else []
            draw = partial(plot_seeds, runs, metric, panels=panels, level=level)
            yield f"{name(metric)}, seed by seed", draw
        by_size = sorted(self.numeric, key=lambda axis: -runs.frame[axis].nunique())
        # An axis that only some methods have needs a few values to be worth a plot.
        choices = [a for a in by_size if not runs.frame[a].hasnans or runs.frame[a].nunique() > 2]
        choices += self.others
        if x := next(iter(choices), None):
            lines = [axis for axis in self.lines if axis != x]
            lines = lines or [axis for axis in self.others if axis != x][:1]
            shown, panels = self._sliced([*lines, x])
            draw = partial(plot_parameter, shown, metric, x, lines, panels=panels, level=level)
            yield f"{name(metric)} against {name(x)}", self._on_one_scale(draw)
        pair = self.numeric
        if len(pair) == 2 and count_groups(runs.frame, pair) >= _FEWEST_HEATMAP_CELLS:
            shown, panels = self._sliced([*pair, *self.lines])
            panels = [a for a in (*self.lines, *panels) if a not in (*pair, *runs.apart)]
            draw = partial(plot_heatmap, shown, metric, *pair, panels=panels, level=level)
            yield f"{name(metric)} against {runs.labels.names(pair)}", draw
        for each in runs.tradeoffs:
            if {each.x, each.y} <= set(runs.schema.metrics):
                along = each.along if each.along in self.axes else None
                lines = [axis for axis in self.lines if axis != along]
                shown, panels = self._sliced([*lines, *filter(None, [along])])
                draw = partial(plot_tradeoff, shown, each.y, each.x, lines, along=along)
                yield each.title, partial(draw, panels=panels, level=level)

    def of_curves(self, history: pd.DataFrame, unfinished: bool) -> Iterator[Plot]:
        """Yield one or two plots of curves. Raises `AnalysisError` if there are no steps."""
        runs, panels = self._sliced(self.lines)
        if not self.lines:  # Every axis has too many values for a colour each.
            runs, panels = shortlist(self.runs, len(COLOURS))[0], self.strata
        chosen = runs.export()
        if "run_id" in history and "run_id" in chosen:
            is_whole = len(runs.frame) == len(self.runs.frame)
            going = rows_with(history, "status", "missing") & (unfinished and is_whole)
            if STAGE in history and STAGE in chosen:
                going &= history[STAGE].isin(chosen[STAGE]).to_numpy()
            history = history[history["run_id"].isin(chosen["run_id"]) | going]
        if history.empty:
            return
        if "step" not in history:
            raise AnalysisError("a history needs a 'step' column: read it with load_history")
        curves = choose_runs(history, None, keep_steps=True)
        steps, frame = curves.frame["step"], curves.frame
        names = [n for n in curves.schema.metrics if steps[frame[n].notna()].nunique() > 1]
        names = [name for name in names if not is_counter(name)]
        names.sort(key=lambda name: (not runs.sign(name), is_test_metric(name), "train" in name))
        curves = replace(
            curves,
            schema=replace(curves.schema, chosen=[n for n in runs.schema.chosen if n in frame]),
            directions=runs.directions,
            labels=runs.labels,
            percent=runs.percent,
            over=runs.over,
            incomparable_across=runs.incomparable_across,
            notes=[note for note in runs.notes if not isinstance(note, StepNote)],
        )
        exported = curves.export()
        if (method := runs.method) in exported:  # A method keeps its colour if it has no curve.
            known = [*runs.methods, *exported[method].dropna().unique()]
            exported[method] = pd.Categorical(exported[method], list(dict.fromkeys(known)))
        panels = [name for name in panels if name in exported]
        lines = [name for name in self.lines if name in exported] or None
        for name in names[: 1 if count_groups(exported, panels) > _MOST_PANELS / 2 else 2]:
            draw = partial(plot_curves, exported, name, lines, panels=panels, level=runs.level)
            is_comparable = not runs.incomparable(name)
            title = f"{runs.labels.name(name)} while training"
            yield title, self._on_one_scale(draw) if is_comparable else draw

    def _sliced(self, drawn: list[str]) -> tuple[RunTable, list[str]]:
        """Return the panels that fit beside the `drawn` axes, and the runs that go into them."""
        panels = list(self.strata)
        for axis in (axis for axis in self.others if axis not in drawn):
            if count_groups(self.runs.frame, [*panels, axis]) <= _MOST_PANELS:
                panels.append(axis)
        panels = [name for name in (*self.strata, *self.axes) if name in panels]
        return best_of_each(self.runs, [*panels, *drawn]), panels

    def _on_one_scale(self, draw: Callable[[], Figure]) -> Callable[[], Figure]:
        def drawn() -> Figure:
            figure = draw()
            ends = [end for axes in figure.axes for end in axes.get_ylim()]
            for axes in figure.axes:
                axes.set_ylim(min(ends), max(ends))
            return figure

        return draw if self.strata else drawn
