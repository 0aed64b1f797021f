"""Tables and figures as LaTeX, in which every label stays text unless it is declared `Math`."""

import re
from collections import Counter
from collections.abc import Sequence
from functools import partial

from analysis.output.layout import Layout, spanned
from analysis.text import GREEK, Advice, Caption, around_formulas

# The characters in a line of one column, and of two, in a two-column article.
_COLUMN, _PAGE = 41, 88

_LATEX = {
    **{character: f"\\{character}" for character in "&%$#_{}"},
    **{character: f"{{{character}}}" for character in "[]*"},  # would be read as part of a \\
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    '"': r"\texttt{\char34}",
    "`": r"\`{}",
    "±": r"$\pm$",
    "†": r"$\dagger$",
    "‡": r"$\ddagger$",
    "↓": r"$\downarrow$",
    "↑": r"$\uparrow$",
    "≤": r"$\leq$",
    "≥": r"$\geq$",
    "−": "$-$",
    "–": "--",
    **{letter: f"$\\{name}$" for name, letter in GREEK.items()},
}


def _escape(text: str, formulas: Sequence[str]) -> str:
    return around_formulas(text, formulas, _as_text, str)


def _as_text(text: str) -> str:
    text = re.sub(r"(?<![\w-])-(?=\d)", "−", text)
    return "".join(_LATEX.get(character, character) for character in text)


def table(layout: Layout, label: str | None) -> str:
    """Return a booktabs table, which spans both columns of an article if one is too narrow."""
    escape = partial(_escape, formulas=layout.formulas)

    def heading(text: str, span: int) -> str:
        return rf"\multicolumn{{{span}}}{{c}}{{{escape(text)}}}" if text else ""

    def line(texts: list[str]) -> str:
        return "    " + " & ".join(texts) + r" \\"

    head = []
    for headings in layout.header[:-1]:
        head.append(line([heading(text, span) for text, span in headings]))
        rules = [rf"\cmidrule(lr){{{at.start + 1}-{at.stop}}}" for t, at in spanned(headings) if t]
        head.append(f"    {''.join(rules)}")
    head.append(line([escape(text) for text, _ in layout.header[-1]]))
    styles = (
        r"\textbf{\boldmath %s}",
        r"%s\rlap{$^%s$}",
        r"\begin{tabular}[t]{@{}r@{}}%s\\[-0.5ex]\scriptsize %s\end{tabular}",
    )
    body, above, sizes = [], None, Counter(row[0] for row in layout.body)
    for row in layout.body:
        texts = [cell.decorated(escape, *styles, signs=(r"\dagger", r"\ddagger")) for cell in row]
        if above and layout.stubs > 1:  # A value that repeats the row above is left blank.
            same = next((i for i in range(layout.stubs) if row[i] != above[i]), 0)
            texts[:same] = [""] * same
            is_apart = not same and max(sizes[row[0]], sizes[above[0]]) > 1
            body += [r"    \addlinespace"] if is_apart else []
        body.append(line(texts))
        above = row
    width = _width(layout)
    lines = []
    if layout.full_caption:
        lines.append(_caption(layout.full_caption, label, layout.formulas) + r"\smallskip")
    if width > _PAGE:
        lines.append(r"  \footnotesize\setlength{\tabcolsep}{4pt}")
    lines.append(rf"  \begin{{tabular}}{{{''.join('r' if n else 'l' for n in layout.numeric)}}}")
    lines += [r"    \toprule", *head, r"    \midrule", *body, r"    \bottomrule"]
    return _floating("table*" if width > _COLUMN else "table", *lines, r"  \end{tabular}")


def figure(
    image: str, inches: float, caption: str, label: str, formulas: Sequence[str] = ()
) -> str:
    """Return a figure that includes the file `image`, across both columns if it is that wide."""
    width = rf"\ifdim\linewidth<{inches:g}in\linewidth\else {inches:g}in\fi"
    lines = rf"  \includegraphics[width={width}]{{{image}}}", _caption(caption, label, formulas)
    return _floating("figure*" if inches > 4 else "figure", *lines)


def _floating(name: str, *lines: str) -> str:
    return "\n".join([rf"\begin{{{name}}}", r"  \centering", *lines, rf"\end{{{name}}}"])


def _caption(text: str, label: str | None, formulas: Sequence[str]) -> str:
    """Return the caption. Its `Advice` is for the author, and becomes a comment."""
    name = re.sub(r"[^\w:.-]", "-", label or "", flags=re.ASCII)
    sentences = Caption.of([text]).sentences
    advice = [each for each in sentences if isinstance(each, Advice)]
    words = (word for each in sentences if each not in advice for word in each.split())
    printed = _escape(" ".join(words), formulas)
    comments = "".join(f"  % {_as_text(' '.join(each.split()))}\n" for each in advice)
    return rf"{comments}  \caption{{{printed}}}" + (rf"\label{{{name}}}" if name else "")


def _width(layout: Layout) -> int:
    """Estimate a table's width in characters."""
    columns = zip(layout.header[-1], *layout.body, strict=True)
    widths = [max(len(entry.text) for entry in column) + 2 for column in columns]
    for headings in layout.header[:-1]:
        for text, over in spanned(headings):
            widths[over.start] += max(0, len(text) + 2 - sum(widths[over]))
    return sum(widths)
