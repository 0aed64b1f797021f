"""What the tables that W&B, MLflow and Optuna export say about their own columns."""

import json
import re
from collections.abc import Sequence
from typing import Any

import pandas as pd
from pandas.api.types import infer_dtype

from analysis.errors import AnalysisError, warn
from analysis.readers.tool_runs import flatten, from_records
from analysis.schema import declaration, declare
from sweeper_common.curves import is_loss
from sweeper_common.logs.huggingface import printed_dict
from sweeper_common.logs.text import json_value

# A tool is recognised by all the names of one of its sets.
_SIGNS = (
    ("MLflow", {"Run ID", "Start Time"}),
    ("MLflow", {"run_id", "experiment_id", "artifact_uri"}),
    ("Optuna", {"number", "datetime_start"}),
    ("W&B", {"Name", "State"}),
    ("W&B", {"Name", "Created"}),
    ("W&B", {"Name", "Runtime"}),
)
_BY_PREFIX = {
    "setting": re.compile(r"params[._]|(\w+_)?(config|cfg|hparams)[./]"),
    "metric": re.compile(r"metrics\.|summary\.[^_]|values?_"),
}
_W_AND_B_DICTS = ("config", "summary")
_SORTED_JSON = json.JSONEncoder(sort_keys=True, ensure_ascii=False, separators=(",", ":")).encode


def tool_of(names: Sequence[str]) -> str | None:
    """Return the tool that exports a table with these columns, or None.

    In an export, a parameter and a metric can share a name.
    """
    return next((tool for tool, signs in _SIGNS if signs <= set(names)), None)


def with_divergence(frame: pd.DataFrame, nans: dict[str, list[int]]) -> pd.DataFrame:
    """Mark the finished runs of an export as diverged where `nans` has their row for a loss."""
    rows = [row for name in nans if is_loss(name) for row in nans[name]]
    for name in {"State", "Status"} & set(frame) if rows and tool_of(list(frame)) else ():
        broken = frame.index.isin(rows) & frame[name].str.lower().isin(["finished"])
        frame = frame.assign(**{name: frame[name].mask(broken, "diverged")})
    return frame


def with_known_roles(frame: pd.DataFrame) -> pd.DataFrame:
    """Return the table with what its names say of their roles, and an export oldest run first.

    Raises `AnalysisError` for the export of a W&B chart, which holds no parameters or states.
    """
    if any(name.endswith("__MIN") for name in frame):
        raise AnalysisError(
            "this is the export of a W&B chart; name its file, as W&B wrote it, as the source"
        )
    if all(name in frame and str(frame[name].iloc[0])[:1] == "{" for name in _W_AND_B_DICTS):
        frame, tool = _unpacked(frame), "W&B"
    else:
        tool = tool_of(list(frame)) or declaration(frame).get("tool", "")
    if tool:
        frame = declare(frame, tool=tool)
        if not {"state", "status"} & {name.lower() for name in frame}:
            warn("the export has no column for the state, so crashed runs count as finished")
        for name in [name for name in ("Created", "Start Time", "start_time") if name in frame][:1]:
            started = pd.to_datetime(frame[name], errors="coerce", format="ISO8601", utc=True)
            frame = frame.iloc[started.reset_index(drop=True).sort_values(kind="stable").index]
    prefixes = _BY_PREFIX.items()
    known = {name: role for name in frame for role, prefix in prefixes if prefix.match(name)}
    if tool != "Optuna":  # Only there does an underscore end a prefix.
        known = {name: role for name, role in known.items() if re.match(r"\w+[./]", name)}
    if tool == "W&B":
        known["Agent"] = "record"
        texts = [name for name in frame if infer_dtype(frame[name]) == "string"]
        frame = frame.assign(**{n: frame[n].map(_keys_sorted, na_action="ignore") for n in texts})
    return declare(frame, known=known | declaration(frame).get("known", {})) if known else frame


def _keys_sorted(text: str) -> str:
    """W&B writes the keys of a mapping in any order, which would split one configuration."""
    value = json_value(text) if '{"' in text else None
    return text if value is None else _SORTED_JSON(value)


def _unpacked(frame: pd.DataFrame) -> pd.DataFrame:
    """Spread out the dicts that the export script in W&B's documentation leaves in two columns."""
    known, parts = dict[str, str](), [frame.drop(columns=list(_W_AND_B_DICTS))]
    for column, role in zip(_W_AND_B_DICTS, ("setting", "metric"), strict=True):
        records = [flatten(_literal(text, row)) for row, text in frame[column].items()]
        part = from_records(records).set_axis(frame.index)
        taken = {name for each in parts for name in each}
        parts.append(part.rename(columns={name: f"{column}.{name}" for name in taken}))
        known |= {name: role for name in parts[-1] if not name.startswith("_")}
    return declare(pd.concat(parts, axis=1), known=known)


def _literal(text: Any, row: Any) -> dict[str, Any]:
    values = text if isinstance(text, dict) else printed_dict(str(text))
    if values is None:
        raise AnalysisError(f"row {row} has {text!r:.60} in place of a dict")
    return values
