"""Figures from elsewhere, such as a paper's, to set beside measured ones. They are never tested."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any, TypeAlias

import numpy as np
import pandas as pd

from analysis.errors import AnalysisError, blaming, listing, warn
from analysis.inference.results import About
from analysis.output.layout import Cell
from analysis.output.rendering import Table
from analysis.record.folder import Location
from analysis.text import BLANK, Caption, as_float, describe, is_null, label, short_label
from sweeper_common.csv_table import read_csv
from sweeper_common.errors import nearest
from sweeper_common.options import Option

Source: TypeAlias = Location | pd.DataFrame
Argument = Annotated[
    Source | None,
    Option("Figures to set beside these: a CSV file, vae_paper or gp_review.", metavar="TABLE"),
]
METHOD = "method"  # names a row that no run corresponds to
MOST_BYTES, MOST_ROWS = 1_000_000, 5000
_PUBLISHED = Path(__file__).parent / "published"


@dataclass(frozen=True)
class Reference:
    """A table of published figures, with the credit for the caption."""

    name: str
    credit: str
    entries: pd.DataFrame  # texts, with "" where a figure is absent or a setting is left open

    @classmethod
    def of(
        cls, source: Source, metrics: Sequence[str], parameters: Sequence[str] = ()
    ) -> "Reference":
        """Read a DataFrame, a CSV file, or the name of a table that ships with Sweeper.

        Warns of a column that looks like a misspelt one of `parameters`. Raises `AnalysisError` if
        the table cannot be read, is too large, or has none of the `metrics`.
        """
        if isinstance(source, pd.DataFrame):
            name, credit = "reference", ""
            entries = source.astype(object).map(lambda v: "" if is_null(v) else short_label(v))
        else:
            name, (credit, entries) = Path(source).stem, _read(source, metrics)
        ours = {metric.casefold(): metric for metric in [*metrics, METHOD]}
        entries = entries.rename(columns=lambda column: ours.get(str(column).casefold(), column))
        if len(twice := entries.columns[entries.columns.duplicated()]):
            raise AnalysisError(f"{name} has {twice[0]} twice")
        known = {name.casefold() for name in [*ours, *parameters]}
        for column in entries:
            if str(column).casefold() not in known and (near := nearest(column, parameters)):
                warn(f"{name} has a column {column}, which is ignored: did you mean {near}?")
        if not set(metrics) & set(entries):
            raise AnalysisError(f"{name} has no column {listing(metrics)}")
        if len(entries) > MOST_ROWS:
            raise AnalysisError(f"{name} has more than {MOST_ROWS:,} rows")
        return cls(name, credit, entries.reset_index(drop=True))

    def figure(self, metric: str, configuration: dict[str, Any]) -> str:
        """Return the figure for a configuration, or "". Raises `AnalysisError` if several fit."""
        if metric not in self.entries:
            return ""
        rows = self.entries[self._fitting(configuration) & (self.entries[metric] != "")]
        rows = rows[self._others(configuration)[rows.index] == ""]
        if rows[metric].nunique() > 1:
            differing = [name for name in rows if rows[name].nunique() > 1 and name != metric]
            raise AnalysisError(
                f"{self.name} has several figures of {metric} ({listing(rows[metric], 3)}) for one "
                f"cell, {describe({k: v for k, v in configuration.items() if k in rows})}"
                + (f"; its rows differ in {listing(differing)}" if differing else "")
            )
        return str(rows[metric].iloc[0]) if len(rows) else ""

    def other_methods(self, metrics: Sequence[str], configurations: list[dict]) -> pd.DataFrame:
        """Return the rows of methods that were not run, in the settings of any configuration."""
        fitting = np.any([self._fitting(each) for each in configurations], axis=0)
        names = self._others(configurations[0])
        figures = self.entries.reindex(columns=metrics, fill_value="")
        wanted = fitting & (names != "") & (figures != "").any(axis=1)
        return figures[wanted].set_index(names[wanted])

    def _others(self, configuration: dict[str, Any]) -> pd.Series:
        if METHOD in self.entries and METHOD not in configuration:
            return self.entries[METHOD]
        return pd.Series("", self.entries.index)

    def _fitting(self, configuration: dict[str, Any]) -> np.ndarray:
        """Return a mask of the rows that fit. A blank setting fits any configuration."""
        settings = {name.casefold(): value for name, value in configuration.items()}
        fits = np.ones(len(self.entries), bool)
        for name, texts in self.entries.items():
            if not is_null(value := settings.get(str(name).casefold())):
                fits &= texts.isin([t for t in texts.unique() if not t or _means(t, value)])
        return fits


def beside(
    measured: Table, reference: Reference, figures: np.ndarray, others: pd.DataFrame
) -> Table:
    """Return the table with each column's `figures` after it, and the `others` as last rows.

    Raises `AnalysisError` if there is no figure at all.
    """
    columns, headings, cells = [], [], measured.to_numpy(object)
    for index, heading in enumerate(measured.columns):
        heading = heading if isinstance(heading, tuple) else (heading,)
        below = list(others[heading[0]]) if len(others) else []
        columns.append([*cells[:, index], *[Cell.of(BLANK)] * len(below)])
        headings.append((*heading, "measured"))
        if any(texts := [*figures[:, index], *below]):
            columns.append([Cell.of(text or BLANK) for text in texts])
            headings.append((*heading, reference.name))
    if len(headings) == len(measured.columns):
        raise AnalysisError(f"no row of {reference.name} has the settings of any of these runs")
    index, blanks = measured.index, [""] * (measured.index.nlevels - 1)
    if len(others):
        index = index.append(pd.Index([(n, *blanks) if blanks else n for n in others.index]))
    headers = pd.MultiIndex.from_tuples(headings, names=[*measured.columns.names, None])
    body = list(zip(*columns, strict=True))
    both = Table(body, index.set_names(measured.index.names), headers, object)
    about = About.of(measured)
    name = about.labels.name(reference.name)
    credit = reference.credit and f"The {name} figures: {reference.credit}"
    return replace(about, caption=Caption.of([about.caption, credit])).attach(both)


def _means(text: str, value: Any) -> bool:
    if text.casefold() == label(value).casefold():
        return True
    figure = as_float(text.replace(",", "."))
    return figure == as_float(value) or figure == as_float(short_label(value))


def _read(source: Location, metrics: Sequence[str]) -> tuple[str, pd.DataFrame]:
    shipped = {file.stem: file for file in sorted(_PUBLISHED.glob("*.csv"))}
    file = shipped.get(str(source), Path(source).expanduser())
    if not file.is_file():
        raise AnalysisError(f"there is no file {source}; built in are {listing(shipped)}")
    if file.stat().st_size > MOST_BYTES:
        raise AnalysisError(f"{source} is over {MOST_BYTES // 10**6} MB")
    with blaming(source):
        table = read_csv(file.read_bytes(), metrics)
    credit = (line.strip('#",; ') for line in table.above if line.startswith(("#", '"#')))
    return " ".join(credit), table.cells.fillna("")
