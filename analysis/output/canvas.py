"""A figure's frame: its size, panels, axes, legend and caption."""

import io
import math
import re
import textwrap
from collections.abc import Sequence
from typing import Any, cast

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.mathtext import MathTextParser

from analysis.errors import AnalysisError, check_choice, warn
from analysis.labels import Labels
from analysis.options import Look
from analysis.output.styles import GREY, check_size, row_names
from analysis.schema import first_rows, group_codes
from analysis.text import Caption, around_formulas, as_float, label, spelled

MOST_ROWS, MOST_PANELS = 60, 24
_CHARACTER = 0.0078  # The mean width of a character in inches, for each point of the font's size.


class CaptionedFigure(Figure):
    """A matplotlib figure with the text of its `caption`."""

    caption = ""
    formulas: Sequence[str] = ()  # The parts of the caption that are mathematics.

    def savefig(self, *args: Any, **options: Any) -> None:
        """Save with TrueType fonts, since many publishers refuse matplotlib's default, Type 3."""
        with matplotlib.rc_context({"pdf.fonttype": 42}):
            super().savefig(*args, **options)

    def _repr_png_(self) -> bytes:
        """Let a notebook show the figure without pyplot having been set up."""
        image = io.BytesIO()
        self.savefig(image, format="png", dpi=110)
        return image.getvalue()


class Canvas:
    """A figure with the axis titles `x` and `y`, and a panel for each distinct row of `panels`.

    `panels` lists each one's axes with the positions of its rows. Raises `AnalysisError` for a bad
    size, or too many panels.
    """

    def __init__(
        self,
        look: Look,
        x: str,
        y: str,
        panels: pd.DataFrame | None,
        labels: Labels,
        share: str = "x",
    ) -> None:
        self.look, self._size = look, _inches(look.get("size"))
        self._formulas = {formula: _drawable(formula) for formula in labels.formulas}
        self.font = 8 if self._size else 10
        panels = pd.DataFrame(index=[0]) if panels is None else panels
        codes = group_codes(panels, list(panels))
        check_size(count := codes.max(initial=-1) + 1, MOST_PANELS, "panels")
        self.width = self._size[0] if self._size else 10 if count > 4 and not count % 4 else 7.5
        rows = math.ceil(count / max(1, int(self.width / (1.5 if self._size else 2.4))))
        self._shape = rows, (columns := math.ceil(count / rows))
        self.panel_width = self.width / self._shape[1]
        tallest = 2.4 if self._size else 3.9
        self.panel_height = min(0.62 * self.panel_width + 0.35 * (count > 1), tallest)
        self.figure = CaptionedFigure(dpi=300 if self._size else 150, layout="constrained")
        self.figure.formulas = labels.formulas
        self.panels: list[tuple[Axes, np.ndarray]] = []
        titles = row_names(panels.iloc[first_rows(codes)], labels)
        for index, title in enumerate(titles):
            shared = {f"share{axis}": self.panels[0][0] for axis in share if self.panels}
            axes = self.figure.add_subplot(rows, columns, index + 1, axisbelow=True, **shared)
            axes.set_title(self._wrapped(title, self.panel_width), fontsize=self.font)
            if index + columns >= count:
                axes.set_xlabel(self._wrapped(x, self.panel_width), fontsize=self.font)
            if not index % columns:
                axes.set_ylabel(self.plain(y), fontsize=self.font)
            axes.spines[["top", "right"]].set_visible(False)
            axes.grid(color="#e8e8e8", linewidth=0.6)
            axes.tick_params(which="both", labelsize=self.font - 1)
            axes.ticklabel_format(useOffset=False)
            for axis in (axes.xaxis, axes.yaxis):
                axis.get_offset_text().set_fontsize(self.font - 1)
            self.panels.append((axes, np.flatnonzero(codes == index)))
        # A caption that stands apart from its figure opens with what the axes say.
        self.subject = " against ".join(t.rstrip(" ↑↓") for t in (y, x) if t) + ("." if x else "")
        self._numeric = {"x": bool(x), "y": bool(y)}

    def plain(self, value: Any) -> str:
        """Return a label in which matplotlib takes only the labels' formulas for mathematics."""
        formulas = list(self._formulas)
        return around_formulas(label(value), formulas, _escaped, self._formulas.__getitem__)

    def room(self, text: str) -> float:
        """Return about how many inches a tick's label takes."""
        return len(spelled(text, list(self._formulas))) * _CHARACTER * (self.font - 1)

    def categories(self, axes: Axes, axis: str, names: Sequence[str]) -> None:
        """Name the positions 0, 1, ... of an axis. Names that would overlap are slanted."""
        self._numeric[axis] = False
        crowded = max(map(self.room, names)) * len(names) > 0.7 * self.panel_width
        slant = {"rotation": 40, "ha": "right", "rotation_mode": "anchor"} if crowded else {}
        step = math.ceil(len(names) * 0.02 * self.font / self.panel_width) if axis == "x" else 1
        texts = [self.plain(name) for name in names[::step]]
        ticks = getattr(axes, f"set_{axis}ticks")
        ticks(range(0, len(names), step), texts, **(slant if axis == "x" else {}))
        axes.set(**{f"{axis}lim": (-0.5, len(names) - 0.5)})
        axes.grid(False, axis=cast(Any, axis))

    def rows(self, axes: Axes, names: Sequence[str], notes: Sequence[str]) -> None:
        """Give the axes one named row per entry, top down, and a note to the right of each."""
        check_size(len(names), MOST_ROWS, "rows")
        margins = max(map(self.room, names)) + max(map(self.room, notes))
        if not self._size:
            self.width = max(self.width, (margins + 4 / self._shape[1] ** 0.5) * self._shape[1])
        inches = 0.55 * self.width / self._shape[1]
        texts = [self._wrapped(name, inches) if self._size else self.plain(name) for name in names]
        axes.set_yticks(range(len(names)), texts)
        axes.set_ylim(len(names) - 0.4, -0.6)
        axes.grid(False, axis="y")
        lines = len(names) * max(1.4, *(text.count("\n") + 1 for text in texts))
        needed = 0.07 * self.font + 0.018 * self.font * lines
        self.panel_height = needed if axes is self.panels[0][0] else max(self.panel_height, needed)
        beside: Any = {"transform": axes.get_yaxis_transform(), "va": "center", "color": GREY}
        for row, note in enumerate(notes):
            axes.text(1.02, row, note, fontsize=self.font - 1, **beside)

    def finish(self, caption: Sequence[str], legend: Sequence[tuple[Artist, str]] = ()) -> Figure:
        """Set the scales and the size, add the legend's named lines and the caption's sentences.

        Returns the figure. Raises `AnalysisError` if an axis cannot be logarithmic.
        """
        self._set_scales()
        height = self.panel_height * self._shape[0]
        if named := {self.plain(name): handle for handle, name in legend if name}:
            height = self._add_legend(named, height)
        drawn = " ".join(filter(None, caption))
        self.figure.caption = Caption.of([self.subject, *caption])
        if self.look.get("caption", True):
            size = min(8, self.font - 1)
            text = self._wrapped(drawn, self.width, size)
            self.figure.supxlabel(text, x=0.01, ha="left", fontsize=size, color=GREY)
            height += 0.018 * size * (text.count("\n") + 1)
        self.figure.set_size_inches(self.width, self._size[1] if self._size[1:] else height)
        return self.figure

    def _set_scales(self) -> None:
        wanted = (self.look.get("log") or "none").replace(",", "")
        check_choice("--log", wanted, ("x", "y", "xy", "none"))
        for axis in set(wanted) & {"x", "y"}:
            if not self._numeric[axis]:
                raise AnalysisError(f"the {axis} axis of this plot cannot be logarithmic")
            for axes, _ in self.panels:
                low, high = getattr(axes.dataLim, f"interval{axis}")
                if high <= 0:
                    raise AnalysisError(f"a logarithmic {axis} axis needs values above zero")
                if low <= 0:
                    warn(f"the logarithmic {axis} axis cuts off what is not above zero")
                if getattr(axes, f"get_{axis}scale")() != "log":
                    axes.set(**{f"{axis}scale": "log"})

    def _add_legend(self, named: dict[str, Artist], height: float) -> float:
        """Put the legend beside a lone panel on screen, and else on top. Returns the new height."""
        style: dict[str, Any] = {"frameon": False, "fontsize": min(8, self.font - 1)}
        entry = max(map(self.room, named)) + 0.5
        if self._size or len(self.panels) > 1:
            lines = math.ceil(len(named) / max(1, int(self.width / entry)))
            columns = math.ceil(len(named) / lines)
            style |= {"ncols": columns, "columnspacing": 1, "handlelength": 2.4}
            self.figure.legend(named.values(), named, loc="outside upper center", **style)
            return height + 0.15 * lines + 0.1
        style |= {"loc": "upper left", "bbox_to_anchor": (1, 1), "handlelength": 3}
        self.panels[0][0].legend(named.values(), named, **style)
        self.width = max(self.width, 5 + entry)
        return max(height, 0.7 + 0.19 * len(named))

    def _wrapped(self, text: str, inches: float, font: int | None = None) -> str:
        width = max(8, int(inches / (_CHARACTER * (font or self.font))))
        cut = not self._formulas  # A break inside a word could fall inside a formula.
        return textwrap.fill(self.plain(text), width, break_long_words=cut, break_on_hyphens=cut)


def _escaped(text: str) -> str:
    return text.replace("$", r"\$")


def _drawable(formula: str) -> str:
    """Return a formula without spaces that a line could be broken at. Raises `AnalysisError`."""
    formula = re.sub(r"\\text[a-z]*\{[^{}]*\}", lambda text: text[0].replace(" ", "~"), formula)
    formula = formula.replace("\\ ", "~").replace(" ", "{}")
    try:
        MathTextParser("path").parse(formula)
    except ValueError as error:
        reason = str(error).splitlines()[-1]
        raise AnalysisError(f"matplotlib cannot set {formula}: {reason}") from None
    return formula


def _inches(size: Any) -> list[float]:
    if size is None:
        return []
    parts = size.lower().replace(",", "x").split("x") if isinstance(size, str) else np.ravel(size)
    inches = [as_float(part) for part in parts]
    if len(inches) not in (1, 2) or not all(1 <= side <= 50 for side in inches):
        raise AnalysisError(f"a size is 1 to 50 inches, as in 3.3 or 3.3x2.4; got {size}")
    return inches
