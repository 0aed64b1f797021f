"""What the page needs beyond a command's own table or figure. All of it comes from `analysis`."""

import contextlib
import math
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from analysis.conclusions import Review
from analysis.errors import NoStepsError
from analysis.inference.effects import strata_of
from analysis.inference.results import About
from analysis.output import provenance, styles
from analysis.output.layout import lay_out
from analysis.record import is_test_metric
from analysis.record.stages import STAGE
from analysis.run_table import RunTable, is_fold
from analysis.schema import count_groups, declaration, has_phases, is_number
from analysis.selection.choosing import choose_runs
from analysis.selection.curves import with_unfinished
from analysis.selection.histories import Histories
from analysis.selection.reading import read_table
from analysis.text import absence_note, label
from sweeper.ui.commands import Command, Json, exact
from sweeper_common.curves import is_counter
from sweeper_common.errors import InputError

_MOST_VALUES = 30  # Of a parameter, that the filter offers.
_MOST_CAUSES = _MOST_RUNS = 20


def _with_unfinished(command: Command) -> pd.DataFrame:
    frame = command.sources.runs()
    return frame if "step" in frame else with_unfinished(frame, last_only=True)


def outline(command: Command) -> Json:
    """Return what the page's controls can choose from."""
    frame = _with_unfinished(command)
    found = {"finished": len(command.sources.runs()), "stages": _stages(frame)}
    runs = choose_runs(frame, None, **command.arguments)
    names = dict.fromkeys([*runs.metrics, *runs.schema.metrics])
    metrics = [n for n in names if not is_counter(n) and is_number(runs.frame[n])]
    usual = runs.main_metric() if runs.metrics else None
    main = usual if usual in metrics else next(iter(metrics), None)
    keys, strata = runs.keys(), strata_of(replace(runs, metrics=[main] if main else []), [], [])
    fair = (m for m in (main, *metrics) if m and runs.sign(m) and not runs.incomparable(m))
    sweeps = command.sources.sweeps
    return found | {
        "main": main,
        "usual": usual,  # What the findings are about if no metric is named.
        "headline": [name for name in runs.metrics if name in metrics],
        "metrics": [_metric(runs, name) for name in metrics],
        "choosing": next((name for name in fair if not is_test_metric(name)), None),
        "keys": [_parameter(runs, name) for name in keys],
        "strata": strata,
        "method": runs.method,
        "configurations": count_groups(runs.frame, keys),
        "decides": bool(runs.decisions),
        "searches": len(command.sources.locations) == 1 and any(s.searches() for s in sweeps),
    }


def _stages(frame: pd.DataFrame) -> list[str]:
    present = set(frame[STAGE]) if STAGE in frame else set()
    return [name for name in declaration(frame).get("stages") or () if name in present]


def _metric(runs: RunTable, name: str) -> Json:
    return {"name": name, "label": styles.axis_title(runs, name), "sign": runs.sign(name)}


def _parameter(runs: RunTable, name: str) -> Json:
    values = runs.frame[name].dropna().drop_duplicates().sort_values()
    return {
        "name": name,
        "label": runs.labels.name(name),
        "count": len(values),
        "values": list(map(label, values)) if len(values) <= _MOST_VALUES else [],
        "numeric": is_number(values),
        "quoted": not is_number(values) and any({*',"'} & {*label(value)} for value in values),
        "fold": is_fold(name),
    }


def logged(command: Command) -> Json:
    """Return the metrics that have curves, and the counters that they can be drawn along."""
    try:
        steps = command.sources.steps()
    except NoStepsError:
        return {"metrics": [], "counters": []}
    stage = command.arguments.get("stage")
    once: set[str] = set()  # Such as a test score at the end, which makes a poor first figure.
    if isinstance(steps, pd.DataFrame):
        runs = read_table(steps, stage=stage)
        names = ["step", *(n for n in runs.schema.metrics if is_number(runs.frame[n]))]
    else:
        runs = read_table(_with_unfinished(command), stage=stage)
        some = runs.frame.iloc[:: max(1, len(runs.frame) // _MOST_RUNS)]
        found = Histories.in_folders(replace(runs, frame=some), runs.schema.metrics, steps.sweeps)
        names = found.names
        once = {
            n for n in names if all(np.isfinite(run.get(n, [])).sum() < 2 for run in found.runs)
        }
        names = [n for n in names if is_counter(n) or n in runs.frame or STAGE not in runs.frame]
    metrics = [name for name in names if not is_counter(name)]
    metrics.sort(key=lambda n: (n in once, not runs.sign(n), is_test_metric(n), "train" in n))
    counters = [name for name in names if is_counter(name) and name != "reported/step"]
    return {"metrics": metrics, "usual": max(1, len(set(metrics) - once)), "counters": counters}


def findings(command: Command) -> Json:
    """Return the sentences that open `sweeper report`."""
    options: Any = dict(command.arguments)
    review = Review(
        command.sources.runs(), options.pop("metric", None), None, None, "auto", options
    )
    return {"sentences": review.sentences, "decided": review.is_decided}


def failures(command: Command) -> Json:
    """Return the runs that failed or diverged, in any stage or phase, by their cause."""
    frame = command.sources.runs()
    keys = ["phase" if has_phases(frame) else None, STAGE if _stages(frame) else None]
    keys += read_table(frame, [keys[1]]).levels
    runs = choose_runs(frame, None, *keys, **command.arguments)
    kinds = provenance.failures(runs)
    return {
        "named": "run_id" in runs.rows,
        "more": len(kinds[_MOST_CAUSES:]),
        "causes": [
            kind | {"count": len(kind["runs"]), "runs": kind["runs"][:_MOST_RUNS]}
            for kind in kinds[:_MOST_CAUSES]
        ],
    }


def configurations(command: Command) -> Json:
    """Return `sweeper summary` with a row for each configuration, and its metrics side by side."""
    summary: pd.DataFrame = command.run()
    about, layout, frame = About.of(summary), lay_out(summary, True), command.sources.runs()
    texts = {heading.text: place for place, heading in enumerate(layout.header[-1])}
    cells: dict[str, list[Json]] = {}
    for row, shown in zip(summary.to_dict("records"), layout.body, strict=True):
        cell: Json = {name: _finite(row[name]) for name in ("n", "mean", "ci_low", "ci_high")}
        cell["texts"] = [shown[texts[name]] for name in ("mean", "ci_low", "ci_high")]
        cell |= {"note": absence_note(row), "lost": row["failure_rate"] > 0}
        cells.setdefault(row["metric"], []).append(cell)
    rows = summary[: len(summary) // max(len(cells), 1)]
    keys = [
        {
            "name": name if name in frame else name.removeprefix("param_"),
            "label": about.labels.name(name),
            "values": exact(rows[name]),
            "texts": about.labels.column(name, rows[name]),
            "numeric": is_number(rows[name]),
        }
        for name in about.keys or ()
    ]
    colours = [styles.COLOURS[0]] * len(rows)
    with contextlib.suppress(InputError):
        runs = choose_runs(frame, None, stage=command.arguments.get("stage"))
        if runs.method in rows:
            known = {value: styles.colour_of(runs, value) for value in rows[runs.method].unique()}
            colours = [known.get(value, styles.DARK) for value in rows[runs.method]]
    return {"keys": keys, "cells": cells, "colours": colours, "caption": about.caption}


def kept(command: Command) -> Json:
    """Return the parameters of the configurations that the filter keeps."""
    options: Any = dict(command.arguments)
    everyone = choose_runs(command.sources.runs(), None, **options | {"where": None})
    rows = choose_runs(command.sources.runs(), None, **options).frame[everyone.keys()]
    return {"values": {name: exact(values) for name, values in rows.drop_duplicates().items()}}


def _finite(value: float) -> float | None:
    return value if math.isfinite(value) else None
