"""`RunTable`: the rows of some runs, with what is known about them.

Users pass and get DataFrames, which describe themselves in `attrs["sweeper"]`. `RunTable.of` reads
that once, and `export` writes it. Everything in between works on the typed table.
"""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from analysis.decisions import Decision
from analysis.errors import AnalysisError
from analysis.labels import Labels
from analysis.readers.items import Items
from analysis.record.runs import SOURCE_PATH, STOPPING_RULE, column_of, stopping_rule
from analysis.record.variants import VARIANT
from analysis.schema import (
    Names,
    Schema,
    count_groups,
    declaration,
    find_columns,
    find_parameter,
    has_phases,
    implied_by,
    in_spec_order,
    present_columns,
    split_names,
    standardize,
    varying,
)
from analysis.text import Recomputed, percent
from sweeper_common.curves import COUNTERS
from sweeper_common.scores import Take

INTERVALS = {
    "t": "{level} Student-t interval",
    "se": "one standard error",
    "std": "one standard deviation",
    "bootstrap": "{level} percentile bootstrap interval",
    "corrected": "{level} Nadeau–Bengio interval",
}
HELD_OUT = "held_out/"  # The prefix of the values that a test uses after a selection.


class Tradeoff(NamedTuple):
    """Two metrics that a trainable wants plotted against each other, `along` a parameter."""

    title: str
    x: str
    y: str
    along: str | None


@dataclass(frozen=True)
class RunTable:
    """The runs that an analysis uses. Each step of `selection` takes one and returns another."""

    frame: pd.DataFrame
    rows: pd.DataFrame  # The source's rows, each under the index of the row that it went into.
    schema: Schema
    metrics: list[str]  # Those that were asked for, or else the headline metrics.
    directions: dict[str, str]
    asked_seeds: list[int]  # A configuration that lacks one of these has a missing seed.
    notes: list[str]  # Sentences for the caption.

    # What the source says of itself.
    name: str = ""
    is_sweep: bool = False
    decisions: dict[str, Decision] = field(default_factory=dict)  # By `stopping_rule`.
    incomparable_across: dict[str, list[str]] = field(default_factory=dict)  # By metric.
    tradeoffs: list[Tradeoff] = field(default_factory=list)
    searched_at_best: str | None = None  # The metric by whose best step a search judged runs.
    without_winner: list[dict[str, Any]] = field(default_factory=list)  # A search's grid cells.
    scores: dict[str, dict[str, Any]] = field(default_factory=dict)  # The spec's, by name.
    times: list[str] = field(default_factory=list)  # In these, +inf is a target never reached.
    set_later: list[str] = field(default_factory=list)  # A blank in these is an unknown value.
    implied: list[str] = field(default_factory=list)  # They follow from the variant or a formula.
    # The columns with the ancestors' seeds, each with the seeds asked for, until they are averaged.
    levels: dict[str, list[int]] = field(default_factory=dict)

    # What the options have made of it.
    interval: str = "t"
    level: float = 0.95
    labels: Labels = field(default_factory=Labels)
    percent: list[str] = field(default_factory=list)  # Metrics that are shown times 100.
    over: list[str] = field(default_factory=list)  # The axes that each seed is averaged over.
    all_parameters: list[str] = field(default_factory=list)  # Those before averaging.
    origins: list[str] = field(default_factory=list)  # The columns `source` and `code`.
    apart: list[str] = field(default_factory=list)  # Origins that group the runs unasked.
    items: Items | None = None  # With these, intervals and tests cover the test set's luck too.
    _attrs: dict[str, Any] = field(default_factory=dict, repr=False)  # Only for `export`.

    @classmethod
    def of(
        cls, frame: pd.DataFrame, keys: Iterable[Names] = (), metrics: Iterable[Names] = ()
    ) -> "RunTable":
        """Return the table of any DataFrame. Raises `AnalysisError` if it is unusable.

        Where the frame declares no roles, `keys` and `metrics` show how the user treats columns.
        """
        frame = standardize(frame)
        as_keys = present_columns(frame, (n for own in keys for n in split_names(own, frame)))
        as_metrics = present_columns(frame, (n for own in metrics for n in split_names(own, frame)))
        schema = Schema.of(frame, as_keys, as_metrics)
        about, frame.attrs = declaration(frame), {}  # pandas would copy attrs at every step.
        if is_sweep := "format_version" in about:
            frame = in_spec_order(frame, schema.parameters)
        if (variants := about.get("variants")) and VARIANT in frame:  # The first is the baseline.
            names = dict.fromkeys([*variants, *frame[VARIANT].dropna().unique()])
            frame[VARIANT] = pd.Categorical(frame[VARIANT], list(names))
        implied = _implied(frame, schema.parameters, about)
        schema = replace(schema, parameters=[n for n in schema.parameters if n not in implied])
        questions = [about["decision"]] if about.get("decision") else about.get("decisions", [])
        if questions and STOPPING_RULE not in frame:
            frame[STOPPING_RULE] = stopping_rule(questions[0])
        return cls(
            frame=frame,
            rows=frame,
            schema=schema,
            metrics=schema.headline,
            directions=dict(about.get("directions", {})),
            asked_seeds=list(about.get("seeds") or ()),
            notes=list(about.get("notes", ())),
            name=about.get("name") or "",
            is_sweep=is_sweep,
            decisions={stopping_rule(text): Decision.parse(text) for text in questions},
            incomparable_across={
                metric: list(map(column_of, names))
                for metric, names in (about.get("incomparable") or {}).items()
            },
            tradeoffs=[
                Tradeoff(*map(each.get, Tradeoff._fields)) for each in about.get("tradeoffs", ())
            ],
            searched_at_best=about.get("at_best"),
            without_winner=about.get("without_winner", []),
            set_later=list(map(column_of, about.get("set_later") or ())),
            scores=(scores := about.get("scores") or {}),
            times=[name for name, score in scores.items() if Take.parse(score["take"]).is_time],
            implied=implied,
            labels=Labels(about.get("labels") or {}),
            percent=list(about.get("percent", ())),
            over=[name for name in about.get("over", ()) if name in frame],
            _attrs=about,
        )

    def export(self) -> pd.DataFrame:
        """Return the source's rows of these runs, as a DataFrame that describes itself."""
        parameters = self.all_parameters or self.schema.parameters
        roles = dict.fromkeys([*self.schema.metrics, *self.metrics], "metric")
        frame = self.kept_rows.reset_index(drop=True)
        frame = frame.drop(columns=[name for name in self.origins if name not in parameters])
        frame.attrs["sweeper"] = self._attrs | {
            "roles": roles | dict.fromkeys([*parameters, *self.implied], "parameter"),
            "directions": self.directions,
            "headline": self.metrics,
            "seeds": self.asked_seeds,
            "chosen": self.schema.chosen,
            "notes": [note for note in self.notes if not isinstance(note, Recomputed)],
            "incomparable": self.incomparable_across,
            "at_best": self.searched_at_best,
            "scores": self.scores,
            "labels": dict(self.labels),
            "percent": self.percent,
            "over": self.over,
        }
        return frame

    def noting(self, *notes: str) -> "RunTable":
        """Return the table with more sentences for its caption."""
        return replace(self, notes=list(dict.fromkeys([*self.notes, *notes])))

    @property
    def is_unconfirmed(self) -> bool:
        """Whether all runs are a search's own, so that the best of them is no result."""
        frame = self.frame
        return has_phases(frame) and len(frame) > 0 and bool(frame["phase"].isin(["search"]).all())

    @property
    def folders(self) -> list[str]:
        """The locations of the sweep folders that the runs come from."""
        if SOURCE_PATH not in self.rows:
            return []
        return list(self.rows[SOURCE_PATH].dropna().unique())

    @property
    def stopped(self) -> bool:
        """Whether `decide` chose the number of seeds for any of these runs."""
        return STOPPING_RULE in self.rows and bool(self.rows[STOPPING_RULE].notna().any())

    @property
    def decision(self) -> Decision | None:
        """The question of `decide` and its verdicts, if the runs have exactly one."""
        return next(iter(self.decisions.values())) if len(self.decisions) == 1 else None

    def per_decision(self) -> Iterator["RunTable"]:
        """Yield the runs of each sweep with `decide`."""
        for rule, decision in self.decisions.items():
            rows = self.rows[rows_with(self.rows, STOPPING_RULE, rule)]
            frame = self.frame[self.frame.index.isin(rows.index)]
            yield replace(self, frame=frame, rows=rows, decisions={rule: decision})

    @property
    def over_folds(self) -> bool:
        """Whether each seed is averaged over the folds of one dataset."""
        return any(map(is_fold, self.over)) and "dataset" not in self.over and not self.items

    @property
    def interval_name(self) -> str:
        """Words such as "95% Student-t interval"."""
        name = INTERVALS[self.interval].format(level=percent(self.level))
        name += " (for seeds and test items)" if self.items else ""
        stopped = self.stopped and self.interval in ("t", "bootstrap")
        return f"{name} (not corrected for stopping)" if stopped else name

    @property
    def method(self) -> str | None:
        """The parameter that names the methods: the variant, the trainable, or the first text."""
        names = [name for name in self.keys() if name not in (*self.schema.chosen, *self.apart)]
        texts = (n for n in names if n != "dataset" and _is_text(self.frame[n]))
        return next((name for name in (VARIANT, "trainable") if name in names), next(texts, None))

    @property
    def methods(self) -> list[Any]:
        """The values of `method`, in the order of their colours."""
        return list(pd.Categorical(self.rows[self.method]).categories) if self.method else []

    @property
    def first_variant(self) -> str | None:
        """The baseline of an ablation, if the runs have it and other variants."""
        if not (self._attrs.get("variants") and VARIANT in self.frame):
            return None
        names = self.frame[VARIANT].dropna().drop_duplicates().sort_values()
        return names.iloc[0] if len(names) > 1 else None

    @property
    def kept_rows(self) -> pd.DataFrame:
        """The source's rows behind `frame`. `rows` may also have some that were filtered out."""
        return self.rows[self.rows.index.isin(self.frame.index)]

    def rows_of(self, labels: np.ndarray) -> pd.DataFrame:
        """Return the source's rows behind these rows of `frame`, indexed by place in `labels`."""
        counts = self.rows.index.value_counts()[labels]
        return self.rows.loc[labels].set_axis(np.repeat(np.arange(len(labels)), counts))

    def columns(self, names: Names) -> list[str]:
        """Return the columns of these names. Raises `AnalysisError` for an unknown name."""
        return find_columns(self.frame, names, find_parameter)

    def metric_columns(self, names: Names) -> list[str]:
        """As `columns`, but `duration` is the run's own even if a parameter has that name."""
        return find_columns(self.frame, names)

    def keys(self, names: Names = None, *, without: list[str] | None = None) -> list[str]:
        """Return the columns to group by, less `without`: by default the parameters that vary.

        Named columns are joined by those that must be kept `apart`. If only `source` or `code` is
        named, the parameters that vary inside it join too.
        """
        frame, parameters = self.frame, self.schema.parameters
        if names is None:
            keys = self.schema.chosen + varying(frame, parameters)
        elif (keys := self.columns(names)) and set(keys) <= set(self.origins):
            implied = implied_by(frame, keys, others := varying(frame, parameters))
            keys += [name for name in others if name not in implied]
        return [key for key in dict.fromkeys(keys + self.apart) if key not in (without or ())]

    def require_metrics(self) -> list[str]:
        """Return the metrics. Raises `AnalysisError` if there are none."""
        if not self.metrics:
            raise AnalysisError("found no metric in these runs; name one with --metric")
        return self.metrics

    def one_metric(self) -> str:
        """Return the only metric. Raises `AnalysisError` if there are none or several."""
        if len(self.require_metrics()) > 1:
            raise AnalysisError(f"name one metric with --metric, such as {self.metrics[0]}")
        return self.metrics[0]

    def main_metric(self) -> str:
        """Return the metric of `decide`, or else the first that has a direction and compares."""
        asked = [each.log.metric for each in self.decisions.values()]
        if known := [name for name in asked if name in self.frame]:
            return known[0]
        metrics = sorted(self.require_metrics(), key=COUNTERS.__contains__)
        return min(metrics, key=lambda name: (not self.sign(name), bool(self.incomparable(name))))

    def refuse_items(self, what: str) -> None:
        """Raise `AnalysisError` if items are asked for, which `what` cannot allow for."""
        if self.items:
            raise AnalysisError(f"{what} takes no --items: use compare, effects or table")

    def sign(self, metric: str) -> int:
        """Return +1 if higher is better, -1 if lower is, and 0 if no direction is declared."""
        return {"max": 1, "min": -1}.get(self.directions.get(metric, ""), 0)

    def with_direction(self, metric: str) -> str:
        """Return a metric's label for a caption, as "acc (%; higher is better)"."""
        better = {1: " (higher is better)", -1: " (lower is better)", 0: ""}[self.sign(metric)]
        return f"{self.labels.name(metric)}{better}".replace(") (", "; ")

    def require_sign(self, metric: str) -> int:
        """Return `sign(metric)`. Raises `AnalysisError` if no direction is declared."""
        if not self.sign(metric):
            raise AnalysisError(
                f"is a lower or a higher {metric} better? "
                f"Say --minimize {metric} or --maximize {metric}"
            )
        return self.sign(metric)

    def require_seeds(self, option: str) -> None:
        """Raise `AnalysisError` if the source has no seeds, which `option` needs."""
        if not self.schema.paired:
            raise AnalysisError(
                f"{option} needs seeds, to know which runs belong together: name their column "
                "with --seed-column"
            )

    def incomparable(self, metric: str) -> list[str]:
        """Return the parameters that vary here, and across which a metric does not compare."""
        names = self.incomparable_across.get(metric, ())
        return [name for name in names if name in self.frame and self.frame[name].nunique() > 1]

    def refuse_incomparable(self, metric: str) -> AnalysisError:
        """Return the error for a comparison across the `incomparable` parameters."""
        return AnalysisError(
            f"{metric} does not compare across {' or '.join(self.incomparable(metric))}, as its "
            "trainable declares. Use another metric, compare within one value, or insist with "
            "--allow-incomparable"
        )


def is_fold(name: str) -> bool:
    """Return whether a parameter's name says that it numbers the folds of a dataset."""
    return bool(re.search(r"(?i)(^|[\W_])(k?fold|cv|cv_split)(_?(id|idx|index|no|num))?$", name))


def rows_with(frame: pd.DataFrame, column: str, value: object) -> np.ndarray:
    """Return a mask of the rows with this value, which is all false if there is no such column."""
    if column not in frame:
        return np.zeros(len(frame), bool)
    return (frame[column] == value).to_numpy(bool, na_value=False)


def _is_text(column: pd.Series) -> bool:
    return not column.hasnans and all(isinstance(value, str) for value in column[:1])


def _implied(frame: pd.DataFrame, parameters: list[str], about: dict[str, Any]) -> list[str]:
    """Return the parameters that vary only with the variant, or with what they are derived from."""
    has_variants = bool(about.get("variants")) and VARIANT in parameters
    if not (has_variants or about.get("derived")):
        return []
    needed = {column_of(n) for names in (about.get("incomparable") or {}).values() for n in names}
    names = [n for n in parameters if n not in needed and frame[n].nunique(dropna=False) > 1]
    found = []
    if has_variants and VARIANT in names:
        found = implied_by(frame, [VARIANT], (name for name in names if name != VARIANT))
    total = count_groups(frame, parameters)
    for name in reversed([column_of(name) for name in about.get("derived") or ()]):
        rest = [n for n in parameters if n not in (name, *found)]
        if name in names and name not in found and count_groups(frame, rest) == total:
            found.append(name)
    return found
