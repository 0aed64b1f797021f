"""Telling the user what the columns of a table were taken for."""

import logging
import textwrap

import pandas as pd

from analysis.errors import listing
from analysis.readers.wide import could_be_methods
from analysis.schema import declaration, vocabulary
from analysis.schema.guessing import ROLES, UNCLEAR
from analysis.text import label, plural

log = logging.getLogger(__name__)


def report_roles(frame: pd.DataFrame, roles: dict[str, str]) -> None:
    """Log each column's role and the flags that change it."""
    about = declaration(frame)
    names = {role: [label(c) for c in frame if roles.get(c) == role] for role in (*ROLES, UNCLEAR)}
    statuses = frame["status"].value_counts() if "status" in frame else {}
    lines = {
        "columns": about.get("wide"),
        "parameters": _parameters(frame, [c for c in frame if roles.get(c) == "parameter"]),
        "metrics": listing(names["metric"]) or "none",
        UNCLEAR: listing(names[UNCLEAR]),
        "seed": _seed(frame),
        "status": listing(f"{n:,} {status}" for status, n in statuses.items()),
        "bookkeeping": listing([c for c in names["bookkeeping"] if c != "status"], 8),
    }
    tool = f" from {about['tool']}" if about.get("tool") else ""
    text = [f"Read {plural(len(frame), 'row' if 'step' in frame else 'run')}{tool}."]
    for title, line in lines.items():
        start = f"  {title + ':':13}"
        text += textwrap.wrap(line or "", 100, initial_indent=start, subsequent_indent=" " * 15)
    if not about.get("known") and could_be_methods(frame):
        text.append("If these metrics are the scores of methods, say --wide method.")
    text.append("To overrule this, use --as-parameter, --as-metric, --seed-column or --ignore.")
    # A program that has not set up logging shows only warnings, and its user needs this too.
    log.log(logging.INFO if log.hasHandlers() else logging.WARNING, "%s", "\n".join(text))


def _parameters(frame: pd.DataFrame, names: list[str]) -> str:
    shown = []
    for name in names:
        column = frame[name]
        if column[:100].nunique(dropna=False) > 1 or column.nunique(dropna=False) > 1:
            empty = column.isna().sum()
            shown.append(f"{label(name)} ({empty} empty)" if empty else label(name))
    constant = [f"{len(names) - len(shown)} that never change"] if len(names) > len(shown) else []
    return ", and ".join(([listing(shown)] if shown else []) + constant) or "none"


def _seed(frame: pd.DataFrame) -> str:
    if count := frame["seed"].count():
        name = label(declaration(frame).get("seed_column", "seed"))
        return name if count == len(frame) else f"{name} ({len(frame) - count} empty: unpaired)"
    counters = vocabulary.REPEAT_NAMES | vocabulary.COUNTER_NAMES
    names = [name for name in frame if vocabulary.plain_name(name) in counters]
    if "wide" in declaration(frame):
        names += [name for name in frame if vocabulary.plain_name(name) in vocabulary.DATASET_NAMES]
        names += [name for name in frame if name == "index"]
    advice = f"; to pair runs by {names[0]}, say --seed-column {names[0]}" if names else ""
    return f"none, so repeats are unpaired{advice}"
