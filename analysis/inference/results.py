"""The frame that an analysis function returns, and what it says of itself."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TypeVar

import pandas as pd

from analysis.labels import Labels
from analysis.run_table import RunTable
from analysis.text import Caption

Frame = TypeVar("Frame", bound=pd.DataFrame)


@dataclass(frozen=True)
class About:
    """What `render`, the plots and the report know of a result beyond its cells.

    A result keeps each field in its `attrs`, which follow it when the user filters or sorts it.
    """

    caption: str = ""
    labels: Labels = field(default_factory=Labels)
    keys: list[str] | None = None  # The columns that name a row, in the order that they are shown.
    hidden: Sequence[str] = ()  # The columns that only CSV shows.
    headings: Mapping[str, str] = field(default_factory=dict)  # For columns, in a page or a paper.
    # By `parameter`, the labels of its `value` and `baseline` texts. Under "" is its own.
    value_labels: Mapping[str, Mapping[str, str]] = field(default_factory=dict)

    # Of comparisons.
    baseline: str = ""  # The baseline of all rows, if they share one.
    baselines: Mapping[str, str] = field(default_factory=dict)  # The label of each row's baseline.
    test: str = ""
    remarks: Sequence[str] = ()  # The caption's sentences that hold for a plot of the rows too.
    conclusion: Sequence[str] = ()  # The verdicts as sentences.
    pairs: Sequence[tuple[int, int]] = ()  # The numbers of each row's two methods in `rank`.
    friedman: tuple[float, float] | None = None  # The statistic and p.

    # Of tables for a paper.
    directions: Mapping[str, str] = field(default_factory=dict)
    spans: Mapping[str, str] = field(default_factory=dict)  # The header over each metric.
    legend: str = ""  # What the best cell's mark means.

    @classmethod
    def of(cls, frame: pd.DataFrame) -> "About":
        """Return what a frame says of itself, which may be nothing."""
        known = cls.__annotations__ & frame.attrs.keys()
        about = cls(**{name: frame.attrs[name] for name in known})
        return replace(about, labels=Labels(about.labels))

    def attach(self, frame: Frame) -> Frame:
        """Store this in a frame, and return the frame."""
        frame.attrs = {name: getattr(self, name) for name in About.__annotations__}
        return frame


def key_names(keys: Iterable[str], taken: Iterable[str]) -> dict[str, str]:
    """Return each key's column name, which has the prefix `param_` if the name is taken."""
    reserved = set(taken)
    return {key: f"param_{key}" if key in reserved else key for key in keys}


def result(
    runs: RunTable | None,
    keys: pd.DataFrame,
    numbers: pd.DataFrame,
    caption: Sequence[str],
    trailing: Sequence[str] = (),
    about: About | None = None,
) -> pd.DataFrame:
    """Return the keys beside the numbers, with a caption that ends in the notes on the `runs`.

    The `trailing` keys are the last columns of the frame, but the first that are shown. `about`
    has whatever else is known of the result.
    """
    names = key_names(keys.columns, numbers.columns)
    last = [names[key] for key in trailing]
    first = [name for name in names.values() if name not in last]
    keys = keys.rename(columns=names).reset_index(drop=True)
    keys = keys.astype(dict.fromkeys(keys.select_dtypes("category"), object)).infer_objects()
    joined = pd.concat([keys[first], numbers, keys[last]], axis=1)
    about = about or About()
    notes, labels = (runs.notes, runs.labels) if runs else ([], about.labels)
    about = replace(about, caption=Caption.of([*caption, *notes]), keys=last + first, labels=labels)
    return about.attach(joined)
