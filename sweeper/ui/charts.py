"""A command's matplotlib figure as marks for the page, which thus cannot show other numbers."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection, PathCollection
from matplotlib.colors import to_hex
from matplotlib.lines import Line2D
from matplotlib.ticker import FixedLocator, MaxNLocator

Json = dict[str, Any]
_POINTS = 100_000  # About so many are sent for a figure.
_FEWEST_POINTS, _MOST_POINTS = 200, 2_400  # Of one line, unless it has fewer.


def chart_of(figure: Any) -> Json:
    """Return the panels, the legend and the caption of a figure from a `Canvas`."""
    legend = [
        _style(handle) | {"name": _text(text.get_text())}
        for box in filter(None, [*figure.legends, figure.axes[0].get_legend()])
        for handle, text in zip(box.legend_handles, box.get_texts(), strict=True)
    ]
    count = sum(len(axes.lines) + len(axes.collections) for axes in figure.axes)
    most = int(np.clip(_POINTS / max(count, 1), _FEWEST_POINTS, _MOST_POINTS))
    panels = [
        {
            "title": _text(axes.get_title()),
            "x": _axis(axes, "x", figure.axes[-1].get_xlabel()),
            "y": _axis(axes, "y", figure.axes[0].get_ylabel()),
            "marks": [*_areas(axes, most), *_lines(axes, most)],
            "notes": [_text(text.get_text()) for text in axes.texts],
        }
        for axes in figure.axes
    ]
    return {"panels": panels, "legend": legend, "caption": figure.caption}


def _text(text: str) -> str:
    return text.replace("\n", " ").replace(r"\$", "$")


def _style(artist: Any) -> Json:
    if isinstance(artist, Line2D):
        return {"color": to_hex(artist.get_color()), "dash": artist.get_linestyle()}
    return {"color": to_hex(artist.get_facecolor()), "dash": "-"}


def _axis(axes: Axes, name: str, title: str) -> Json:
    axis = getattr(axes, f"{name}axis")
    locator = axis.get_major_locator()
    found = {"title": _text(title), "log": axis.get_scale() == "log"}
    found["whole"] = type(locator) is MaxNLocator  # The plots use it to count steps and seeds.
    if isinstance(locator, FixedLocator):
        found["ticks"] = list(map(float, locator()))
        found["texts"] = list(map(_text, axis.get_major_formatter().format_ticks(locator())))
    if not getattr(axes, f"get_autoscale{name}_on")():
        found["range"] = list(map(float, axis.get_view_interval()))
    return found


def _lines(axes: Axes, most: int) -> Iterator[Json]:
    for line in axes.lines:
        points, transform = np.asarray(line.get_xydata()), line.get_transform()
        if transform is axes.get_yaxis_transform():
            yield _style(line) | {"kind": "rule", "y": [float(points[0, 1])] * 2}
        elif transform is axes.get_xaxis_transform():
            yield _style(line) | {"kind": "rule", "x": [float(points[0, 0])] * 2}
        elif len(points) and line.get_marker() not in ("_", "|"):  # Those are the caps of bars.
            has_marker = line.get_marker() not in ("", "None", None)
            yield {
                "kind": "line",
                **_style(line),
                **_coordinates(_thinned(axes, points, most)),
                "width": line.get_linewidth(),
                "alpha": line.get_alpha() or 1,
                "fill": to_hex(line.get_markerfacecolor()) if has_marker else None,
                "stairs": line.get_drawstyle() != "default",
                "run": line.get_gid(),
            }


def _areas(axes: Axes, most: int) -> Iterator[Json]:
    for patch in axes.patches:
        corners = patch.get_patch_transform().transform(patch.get_path().vertices)
        style = _style(patch) | {"alpha": patch.get_alpha() or 1}
        if patch.get_data_transform() is axes.get_yaxis_transform():
            yield style | {"kind": "span", "y": [corners[:, 1].min(), corners[:, 1].max()]}
        else:
            yield style | {"kind": "area", **_coordinates(corners)}
    for each in axes.collections:
        paths = [np.asarray(path.vertices) for path in each.get_paths()]
        colours: Any = (
            each.get_edgecolor() if isinstance(each, LineCollection) else each.get_facecolor()
        )
        if not (paths and len(colours)):
            continue
        style = {"color": to_hex(colours[0]), "alpha": each.get_alpha() or 1}
        if isinstance(each, PathCollection):
            yield style | {"kind": "dots", **_coordinates(np.asarray(each.get_offsets()))}
        elif isinstance(each, LineCollection):
            apart = np.vstack([part for path in paths for part in (path, [[np.nan] * 2])])
            yield style | {"kind": "bars", **_coordinates(apart)}
        else:
            for path in paths:
                yield style | {"kind": "area", **_coordinates(_thinned(axes, path, most))}


def _thinned(axes: Axes, points: np.ndarray, most: int) -> np.ndarray:
    """Keep the points in view, and of too many the lowest and highest of each stretch."""
    if len(points) > most and not axes.get_autoscalex_on():
        low, high = axes.get_xlim()
        side = (points[:, 0] > high).astype(int) - (points[:, 0] < low)
        is_far = (side != 0) & (side == np.roll(side, 1)) & (side == np.roll(side, -1))
        is_far[[0, -1]] = False
        points = points[~is_far]
    if len(points) <= most:
        return points
    size = -(-2 * len(points) // most)
    stretches = np.pad(points[:, 1], (0, -len(points) % size), "edge").reshape(-1, size)
    starts = size * np.arange(len(stretches))
    ends = [0, len(points) - 1, points[:, 0].argmax()]
    kept = np.concatenate([starts + stretches.argmin(1), starts + stretches.argmax(1), ends])
    return points[np.unique(kept)]


def _coordinates(points: np.ndarray) -> Json:
    x, y = np.ma.masked_invalid(points).T.tolist()  # A gap becomes None.
    return {"x": x, "y": y}
