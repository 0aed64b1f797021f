"""A result as headings and text cells, before any output format."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import pandas as pd
from pandas.api.types import is_numeric_dtype

from analysis.inference.results import About
from analysis.text import (
    ARROWS,
    BLANK,
    COUNTS,
    Caption,
    absence_note,
    decimals_for,
    label,
    number,
    p_value,
    value_labels,
)

METRIC = "\0metric"  # Stands for the axis of metric names. No column can have this name.
_ESTIMATES = ["mean", "diff", "mean_diff", "iqm", "std", "ci_low", "ci_high", "search_mean", "gap"]
_ESTIMATES += ["start_mean", "gain", "gain_low", "gain_high"]
_FAILURE_RATES = ["failure_rate", "failure_rate_baseline"]
_SHARES = ["from_seeds", "from_items"]
_OF_RANKS = ("baseline_rank", "prob_low", "prob_high")


class Cell(str):
    """A table's entry: a string that also carries its mark, its note and its numbers."""

    text: str
    mark: str  # "best", "tied", "untested" or nothing
    note: str
    numbers: dict[str, Any] | None

    @classmethod
    def of(
        cls, text: str, mark: str = "", note: str = "", numbers: dict[str, Any] | None = None
    ) -> "Cell":
        """Return a cell whose string is the text, and then the note in parentheses."""
        cell = cls(f"{text} ({note})" if note else text)
        cell.text, cell.mark, cell.note, cell.numbers = text, mark, note, numbers
        return cell

    def decorated(
        self,
        escape: Callable[[str], str],
        best: str,
        signed: str,
        note: str,
        signs: Sequence[str] = "†‡",
    ) -> str:
        """Return the escaped text, set in a format's templates for its mark and its note."""
        text = best % escape(self.text) if self.mark == "best" else escape(self.text)
        if sign := {"tied": signs[0], "untested": signs[1]}.get(self.mark):
            text = signed % (text, sign)
        return note % (text, escape(self.note)) if self.note else text


class Heading(NamedTuple):
    """A heading over `span` columns."""

    text: str
    span: int = 1


def spanned(headings: list[Heading]) -> Iterator[tuple[str, slice]]:
    """Yield the text of each heading in a row, with the columns that it stands over."""
    ends = itertools.accumulate(span for _, span in headings)
    for (text, span), end in zip(headings, ends, strict=True):
        yield text, slice(end - span, end)


@dataclass(frozen=True)
class Layout:
    """A table that is ready to be written in any format."""

    header: list[list[Heading]]  # the last row has one heading per column
    body: list[list[Cell]]
    numeric: list[bool]  # per column
    caption: str
    legend: str = ""  # what the best cell's mark means
    stubs: int = 0  # how many columns name the rows
    formulas: Sequence[str] = ()  # the $…$ parts of labels that are mathematics

    @property
    def full_caption(self) -> str:
        """The caption, and then what bold means."""
        return Caption.of([self.caption, self.legend and f"Bold: {self.legend}"])


def holds_cells(frame: pd.DataFrame) -> bool:
    """Return whether a frame comes from `table` or `overview`."""
    return bool(frame.size) and isinstance(frame.iat[0, 0], Cell)


def lay_out(frame: pd.DataFrame, keep_names: bool = False) -> Layout:
    """Return the layout of any result. With `keep_names`, columns are headed as in the frame."""
    about = replace(About.of(frame), headings={}) if keep_names else About.of(frame)
    layout = (_of_table if holds_cells(frame) else _of_rows)(frame, about)
    return replace(layout, formulas=about.labels.formulas)


def _of_table(frame: pd.DataFrame, about: About) -> Layout:
    directions, spans, labels = about.directions, about.spans, about.labels

    def levels(index: pd.Index, named: bool) -> Iterator[tuple[str, list[str]]]:
        for depth, name in enumerate(index.names):
            values = index.get_level_values(depth)
            if name != "metric":
                yield labels.name(name or ""), labels.column(name, values, named and bool(name))
                continue
            if spans:
                yield "", [label(spans.get(value, "")) for value in values]
            yield name, [labels.name(v) + ARROWS.get(directions.get(v, ""), "") for v in values]

    unkeyed = list(frame.index) == [""] and frame.index.name is None
    down = [] if unkeyed else list(levels(frame.index, named=False))
    names = [name for name, _ in down]
    stubs = list(zip(*(texts for _, texts in down), strict=True)) or [()]
    columns = list(zip(*(texts for _, texts in levels(frame.columns, named=True)), strict=True))
    header = []
    for depth in range(1, len(columns[0])):
        runs = itertools.groupby(column[:depth] for column in columns)
        header.append([Heading("")] * len(names) + [Heading(k[-1], len([*g])) for k, g in runs])
    header.append([Heading(text) for text in (*names, *(column[-1] for column in columns))])
    body = [
        [*map(Cell.of, stub), *(c if isinstance(c, Cell) else Cell.of(label(c)) for c in row)]
        for stub, row in zip(stubs, frame.to_numpy(object), strict=True)
    ]
    numeric = [False] * len(names) + [True] * len(columns)
    if frame.columns.names == ["metric"] and len(columns) > 1:
        body = [_with_shared_note(row, len(names)) for row in body]
        if any(row[-1] for row in body):
            for headings in header:
                headings.append(Heading("note" if headings is header[-1] else ""))
            numeric.append(False)
        else:
            body = [row[:-1] for row in body]
    return Layout(header, body, numeric, about.caption, about.legend, len(names))


def _with_shared_note(row: list[Cell], stubs: int) -> list[Cell]:
    """Move a note that all the cells of a row share into a last column."""
    notes = {cell.note for cell in row[stubs:]}
    if len(notes) > 1:
        return [*row, Cell.of("")]
    return [*(Cell.of(cell.text, cell.mark) for cell in row), Cell.of(notes.pop())]


def _of_rows(frame: pd.DataFrame, about: About) -> Layout:
    """Lay out a summary, a comparison or any other frame."""
    frame = frame.drop(columns=list(about.hidden), errors="ignore")
    if any(name is not None for name in frame.index.names):
        frame = frame.reset_index()
    keys = [name for name in about.keys or () if name in frame]
    rest = frame.drop(columns=keys)
    texts = {name: value_labels(rest[name]) for name in rest}
    labels = about.labels
    for name in {"metric", "parameter"}.intersection(texts):
        texts[name] = list(map(labels.name, rest[name]))
    if about.value_labels and "parameter" in texts:
        known = [about.value_labels.get(name, {}) for name in rest["parameter"]]
        for name in {"parameter", "value", "baseline"}.intersection(texts):
            rows = zip(known, texts[name], strict=True)
            texts[name] = [own.get("" if name == "parameter" else t, t) for own, t in rows]
    if "baseline" in texts:
        texts["baseline"] = [about.baselines.get(t, t) for t in texts["baseline"]]
    columns = []
    if about.keys is not None:
        texts = _readable(rest, texts, about)
        if "metric" in texts:
            columns.append(("metric", texts.pop("metric"), False))
    columns += [(labels.name(name), labels.column(name, frame[name]), False) for name in keys]
    columns += [(n, texts[n], n in rest and is_numeric_dtype(rest[n])) for n in texts]
    return Layout(
        header=[[Heading(label(about.headings.get(name, name))) for name, _, _ in columns]],
        body=[list(map(Cell.of, row)) for row in zip(*(c for _, c, _ in columns), strict=True)],
        numeric=[numeric for _, _, numeric in columns],
        caption=about.caption,
    )


def _readable(
    frame: pd.DataFrame, texts: dict[str, list[str]], about: About
) -> dict[str, list[str]]:
    """Round the numbers, make a note of the absent seeds, and drop redundant columns."""
    counts = [name for name in frame if str(name).removesuffix("_baseline") in COUNTS]
    texts = {name: column for name, column in texts.items() if name not in counts} | _rounded(frame)
    for name in frame.columns.intersection(_FAILURE_RATES):
        texts[name] = [f"{rate:.0%}" for rate in frame[name]]
        if not frame[name].any():
            del texts[name]
    notes = list(map(absence_note, frame[counts].to_dict("records")))
    if texts.pop("withheld", None):
        reasons = [f"no test: {why}" if isinstance(why, str) else "" for why in frame["withheld"]]
        notes = ["; ".join(filter(None, both)) for both in zip(reasons, notes, strict=True)]
    if any(notes):
        texts["note"] = notes
    if "n" in texts and "n_baseline" in texts:
        sizes = zip(texts["n"], texts.pop("n_baseline"), strict=True)
        texts["n"] = [n if n == other else f"{n} vs {other}" for n, other in sizes]
    if "prob_better" in frame and "prob_higher" in frame:
        undeclared = (frame["prob_better"].isna() & frame["prob_higher"].notna()).any()
        del texts["prob_better" if undeclared else "prob_higher"]
    if len(set(texts.get("metric", ()))) == 1:
        del texts["metric"]
    if "more_seeds" in frame and frame["more_seeds"].isna().all():
        del texts["more_seeds"]
    if about.value_labels:  # A row of effects names its baseline after its value.
        return texts
    baseline = texts.pop("baseline", None)
    return {"baseline": baseline} | texts if baseline and not about.baseline else texts


def _rounded(frame: pd.DataFrame) -> dict[str, list[str]]:
    texts = {name: list(map(p_value, frame[name])) for name in ("p", "p_holm") if name in frame}
    for name in ("prob_better", "prob_higher", "mean_rank", "importance", "share", *_OF_RANKS):
        if name in frame:
            texts[name] = [number(value, 2) for value in frame[name]]
    for name in frame.columns.intersection(_SHARES + (["share"] if "p_holm" in frame else [])):
        texts[name] = [BLANK if pd.isna(share) else f"{share:.0%}" for share in frame[name]]
    estimates = [name for name in _ESTIMATES if name in frame]
    if not estimates:
        return texts
    frame = frame.reset_index(drop=True)
    centre = spread = frame[estimates].astype(float).bfill(axis=1)[estimates[0]]
    if "ci_low" in frame and "ci_high" in frame:
        spread = (frame["ci_high"] - frame["ci_low"]) / 2
    places = pd.Series(0, frame.index)
    by_metric = frame.groupby("metric").groups.values() if "metric" in frame else [frame.index]
    for rows in by_metric:
        places[rows] = decimals_for(centre[rows].to_numpy(), spread[rows].to_numpy())
    return texts | {name: list(map(number, frame[name], places)) for name in estimates}
