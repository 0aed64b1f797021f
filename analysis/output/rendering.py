"""Output formats. In each, a label is escaped so that it stays text."""

import html
import itertools
import os
import re
import shutil
import sys
import textwrap
from dataclasses import replace
from typing import Any

import pandas as pd
from rich.cells import cell_len, set_cell_size

from analysis.errors import check_choice
from analysis.output import latex
from analysis.output.layout import Cell, Heading, Layout, holds_cells, lay_out, spanned
from analysis.text import spelled


class Table(pd.DataFrame):
    """A DataFrame that shows its marks and caption in a notebook."""

    @property
    def _constructor(self) -> type["Table"]:
        return Table

    def _repr_html_(self) -> str:
        return render(self, "html")


def render(frame: pd.DataFrame, format: str = "terminal", *, label: str | None = None) -> str:
    """Return any result as "terminal", "markdown", "latex", "html" or "csv" text.

    A LaTeX table can be referred to by `label`. Raises `AnalysisError` for another format.
    """
    check_choice("format", format, [*_WRITERS, "latex", "csv"])
    if format == "csv":
        return _csv(frame)
    layout = lay_out(frame, keep_names=format == "terminal")
    return latex.table(layout, label) if format == "latex" else _WRITERS[format](_spelled(layout))


def _spelled(layout: Layout) -> Layout:
    """Return a layout with its formulas in plain letters, for a format that cannot set them."""
    if not (formulas := layout.formulas):
        return layout
    return replace(
        layout,
        header=[[Heading(spelled(t, formulas), span) for t, span in row] for row in layout.header],
        body=[[Cell.of(spelled(c.text, formulas), c.mark, c.note) for c in r] for r in layout.body],
        caption=spelled(layout.caption, formulas),
        legend=spelled(layout.legend, formulas),
    )


def _csv(frame: pd.DataFrame) -> str:
    """Write at full precision, with one line for each cell of a table."""
    if holds_cells(frame):
        records = [getattr(cell, "numbers", None) for cell in frame.to_numpy(object).flat]
        if any(records):
            frame = pd.DataFrame([record for record in records if record])
    if any(name is not None for name in frame.index.names):
        frame = frame.reset_index()
    frame = pd.DataFrame(frame).rename(columns=_inert)
    for name in frame.select_dtypes(exclude=["number", "bool"]):
        frame[name] = frame[name].astype(object).map(_inert)
    return str(frame.to_csv(index=False, lineterminator="\n")).removesuffix("\n")


def _inert(value: Any) -> Any:
    """Put a quote before text that a spreadsheet would run as a formula."""
    risky = isinstance(value, str) and re.match(r"(?![+-]?[\d.]+(e[+-]?\d+)?$)[=+\-@\t\r]", value)
    return f"'{value}" if risky else value


def _terminal(layout: Layout) -> str:
    """Pad the cells to their columns. rich's own tables cannot span, and take over 1 ms a row."""
    columns = [
        _aligned(heading.text, [row[place] for row in layout.body], layout.numeric[place])
        for place, heading in enumerate(layout.header[-1])
    ]
    widths = [max(map(cell_len, column)) for column in columns]
    above = [list(spanned(headings)) for headings in layout.header[:-1]]
    for text, over in itertools.chain(*above):
        widths[over.stop - 1] += max(0, cell_len(text) - _room(widths[over]))
    rows = [[set_cell_size(text, _room(widths[over])) for text, over in row] for row in above]
    heading, *body = (list(map(set_cell_size, row, widths)) for row in zip(*columns, strict=True))
    rows += [heading, ["─" * width for width in widths]]
    bold = "\x1b[1m%s\x1b[0m" if sys.stdout.isatty() and not os.environ.get("NO_COLOR") else "%s"
    for texts, cells in zip(body, layout.body, strict=True):
        marked = zip(texts, cells, strict=True)
        rows.append([bold % text if cell.mark == "best" else text for text, cell in marked])
    lines = ["  ".join(row).rstrip() for row in rows]
    width = min(max(_room(widths) + 2, 72), shutil.get_terminal_size((100, 24)).columns)
    paragraphs = [layout.caption, layout.legend and f"*: {layout.legend}"]
    caption = [line for text in paragraphs for line in textwrap.wrap(text, width)]
    return "\n".join([*lines, "", *caption] if caption else lines)


def _room(widths: list[int]) -> int:
    return sum(widths) + 2 * (len(widths) - 1)


def _aligned(heading: str, cells: list[Cell], numeric: bool) -> list[str]:
    """Return a column under its heading. Numbers line up at the end of the mean."""
    texts = [heading, *(cell.decorated(str, "%s *", "%s %s", "%s (%s)") for cell in cells)]
    if not numeric:
        return texts
    lengths = [cell_len(text.partition(" ")[0]) for text in texts[1:]]
    is_bare = not any(" " in text for text in texts[1:])
    lengths.insert(0, cell_len(heading) if is_bare else max(lengths))
    longest = max(lengths)
    return [" " * (longest - length) + text for text, length in zip(texts, lengths, strict=True)]


def _escape_markdown(text: str) -> str:
    # An underscore inside a word is plain text; left alone, names stay readable as source.
    text = re.sub(r"[\\`*\[\]|~$#]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", text)
    return html.escape(text, quote=False)


def _markdown(layout: Layout) -> str:
    levels = [[text for text, span in row for _ in range(span)] for row in layout.header]
    rows = [
        [_escape_markdown(", ".join(filter(None, parts))) for parts in zip(*levels, strict=True)],
        ["---:" if numeric else ":---" for numeric in layout.numeric],
    ]
    styles = "**%s**", "%s%s", "%s (%s)"
    rows += ([cell.decorated(_escape_markdown, *styles) for cell in row] for row in layout.body)
    lines = [f"| {' | '.join(row)} |" for row in rows]
    caption = _escape_markdown(layout.full_caption)
    return "\n".join([*lines, "", caption]).rstrip()


def _html(layout: Layout) -> str:
    def heading(entry: Heading, align: str) -> str:
        text = html.escape(entry.text)
        return f'<th colspan="{entry.span}" style="text-align:{align}">{text}</th>'

    def datum(cell: Cell, align: str) -> str:
        return f'<td style="text-align:{align}">{cell.decorated(html.escape, *styles)}</td>'

    aligns = ["right" if numeric else "left" for numeric in layout.numeric]
    styles = ("<b>%s</b>", '%s<sup style="position:absolute">%s</sup>', "%s<br><small>%s</small>")
    head = [[heading(entry, "center") for entry in row] for row in layout.header[:-1]]
    head.append(list(map(heading, layout.header[-1], aligns)))
    head_rows = "\n".join(f"<tr>{''.join(row)}</tr>" for row in head)
    body_rows = "\n".join(f"<tr>{''.join(map(datum, row, aligns))}</tr>" for row in layout.body)
    # The classes keep a notebook's MathJax away from labels with dollar signs.
    return (
        '<div class="result tex2jax_ignore mathjax_ignore"><table>\n'
        f"<thead>\n{head_rows}\n</thead>\n<tbody>\n{body_rows}\n</tbody>\n</table>\n"
        f'<p class="caption">{html.escape(layout.full_caption)}</p></div>'
    )


_WRITERS = {"terminal": _terminal, "markdown": _markdown, "html": _html}
