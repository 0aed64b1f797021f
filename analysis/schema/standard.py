"""Bringing any table of runs into the form that the statistics expect."""

import contextlib
import json
import shlex
import unicodedata

import numpy as np
import pandas as pd
import pyarrow as pa
from pandas.api.types import infer_dtype, is_float_dtype

from analysis.errors import AnalysisError, listing, unknown
from analysis.schema import vocabulary
from analysis.schema.columns import SAMPLE, completed, declaration, declare
from analysis.schema.guessing import guess_roles, roles_of_distinct_runs
from analysis.schema.reruns import without_copies, without_reruns
from analysis.schema.roles import reported_roles
from analysis.text import label, plural

_STATUS_WORDS = {
    "completed": "completed complete finished done ok success succeeded terminated",
    "diverged": "diverged",
    "pruned": "pruned",
    "failed": "failed fail error errored crashed killed oom timeout cancelled canceled preempted",
    "blocked": "blocked",
    "missing": "missing running pending waiting scheduled queued preempting",
}
_STATUS_OF = {word: status for status, words in _STATUS_WORDS.items() for word in words.split()}


def standardize(frame: pd.DataFrame) -> pd.DataFrame:
    """Return the table with a `seed` in each row, a known `status`, hashable values and no repeats.

    A run without a seed gets a negative one that no other run has, so that it is never paired.
    Raises `AnalysisError` if a column name or a status is unusable.
    """
    frame = tidy(frame)
    if declaration(frame).get("roles"):
        frame = without_copies(frame)
    elif not reported_roles(frame):
        frame, roles, distinct = with_guessed_roles(frame)
        frame = frame if distinct else without_reruns(frame, roles)
    elif len(frame) != declaration(frame).get("rows"):
        frame = without_copies(frame)
    return _with_placeholder_seeds(frame) if frame["seed"].hasnans else frame


def with_guessed_roles(frame: pd.DataFrame) -> tuple[pd.DataFrame, dict[str, str], bool]:
    """Return a tidy table without copied rows, its roles, and whether it surely has no reruns."""
    roles = distinct = roles_of_distinct_runs(frame)
    if roles is None:  # Copies would make a metric's values repeat, as a parameter's do.
        frame = without_copies(frame)
        roles = guess_roles(frame)
    if not declaration(frame).get("tool"):
        _refuse_summary_rows(frame, [name for name in frame if roles.get(name) != "parameter"])
    return declare(frame, guessed=roles, rows=len(frame)), roles, distinct is not None


def _refuse_summary_rows(frame: pd.DataFrame, names: list[str]) -> None:
    """Refuse a row such as "Mean" where it would count as one more repeat."""
    for name in names:
        if name != "status" and infer_dtype(frame[name]) == "string":
            labels = frame[name].dropna().iloc[-SAMPLE:].unique()
            found = [text for text in labels if vocabulary.names_summary(text)]
            if 0 < len(found) < len(labels):
                shown = declaration(frame).get("seed_column", name) if name == "seed" else name
                other = "" if name == "seed" else f", or say --as-parameter {shlex.quote(name)}"
                raise AnalysisError(
                    f"{shown} has {listing(map(repr, found), 4)}, and rows that sum up others are "
                    f"not runs. Remove them{other}"
                )


def tidy(frame: pd.DataFrame) -> pd.DataFrame:
    """Return a copy with plain names and values, a `seed` that may be null, and a known `status`.

    Raises `AnalysisError` if a column name or a status is unusable.
    """
    frame, foreign = with_plain_names(frame), not declaration(frame).get("roles")
    frame = frame.reset_index(drop=True)
    for name in frame.columns[frame.dtypes == np.dtype(object)]:
        frame[name] = _one_type(frame[name])
    if "seed" not in frame:
        frame = with_seed_column(frame, find_seed_column(frame))
    if foreign:
        for name in frame:
            if infer_dtype(frame[name]) == "string" and not _is_ascii(frame[name]):
                frame[name] = frame[name].str.normalize("NFC")
        frame["seed"] = _whole_seeds(frame["seed"])
        frame = _with_known_status(frame)
    return frame


def with_plain_names(frame: pd.DataFrame) -> pd.DataFrame:
    """Return the table with text for names, and a named index as a column.

    Raises `AnalysisError` if two columns have one name.
    """
    if any(name is not None and name not in frame for name in frame.index.names):
        frame = frame.reset_index()
    frame = frame.rename(columns=str)
    if len(frame.columns) > 90:  # Or pandas warns of a fragmented frame at each new column.
        frame = frame.copy()
    if not declaration(frame).get("roles"):
        reserved = {"seed", "status", "step"} - set(frame.columns)
        names = [unicodedata.normalize("NFC", name) for name in frame.columns]
        frame.columns = [name.lower() if name.lower() in reserved else name for name in names]
    if frame.columns.has_duplicates:
        twice = frame.columns[frame.columns.duplicated()]
        raise AnalysisError(f"more than one column is named {listing(twice)}")
    return frame


def find_seed_column(frame: pd.DataFrame) -> str | None:
    """Return `seed`, or else a column such as `params.seed`, preferring one that varies."""
    if "seed" in frame:
        return "seed"
    found = [c for name in vocabulary.SEED_NAMES for c in frame if vocabulary.plain_name(c) == name]
    return max(found, key=lambda name: frame[name].astype(str).nunique() > 1, default=None)


def with_seed_column(frame: pd.DataFrame, name: str | None) -> pd.DataFrame:
    """Return the table with this column as its `seed`, or with an empty one for None."""
    if name is None:
        return frame.assign(seed=pd.Series(index=frame.index, dtype="Int64"))
    if name == "seed":
        return frame
    frame = frame.rename(columns={"seed": "config/seed", name: "seed"})
    if roles := declaration(frame).get("roles"):
        declare(frame, roles=roles | {"config/seed": "parameter"}, seeds=[])
    return declare(frame, seed_column=name)


def _one_type(column: pd.Series) -> pd.Series:
    kind = infer_dtype(column, skipna=True)
    if kind in ("integer", "floating", "mixed-integer-float", "decimal"):
        with contextlib.suppress(OverflowError):  # An integer beyond any float stays text.
            numbers = pd.to_numeric(column)
            if kind != "integer" or numbers.nunique() == column.nunique():
                return numbers
    elif not kind.startswith("mixed"):
        return column
    labels = column.map(label, na_action="ignore")
    is_text = column.map(lambda value: isinstance(value, str))
    twins = is_text & labels.isin(labels[~is_text].dropna())  # such as "1" beside 1
    return labels.mask(twins, labels[twins].map(json.dumps)) if twins.any() else labels


def _is_ascii(column: pd.Series) -> bool:
    try:
        text = pa.table({"text": column})["text"].cast(pa.large_string())
    except UnicodeEncodeError:  # A lone surrogate stands for an undecodable byte.
        return False
    # One pass over all the bytes is quicker than asking each cell.
    buffers = (chunk.buffers()[2] or b"" for chunk in text.chunks)
    return all(np.frombuffer(data, np.uint8).max(initial=0) < 128 for data in buffers)


def _whole_seeds(seeds: pd.Series) -> pd.Series:
    """Return seeds such as 1.0 and "1" as integers, if all of them are."""
    if infer_dtype(seeds) == "string":
        seeds = seeds.mask(seeds.str.lower().isin(["none", "null", "nan", "-", ""]))
        seeds = seeds.str.replace(r'^"?(\d+)(\.0*)?"?$', r"\1", regex=True)
        if not seeds.dropna().str.fullmatch(r"-?\d{1,18}").all():
            return seeds
        seeds = seeds.astype("string")
    elif not is_float_dtype(seeds) or ((seeds % 1 > 0) | (seeds.abs() > 2**53)).any():
        return seeds
    return seeds.astype("Int64" if seeds.hasnans else "int64")


def _with_known_status(frame: pd.DataFrame) -> pd.DataFrame:
    names = [name for name in frame if name == "status"]
    for name in names or [name for name in frame if name.lower() == "state"]:
        if name == "status" and set(frame[name].unique()) <= set(_STATUS_WORDS):
            return frame
        codes, values = pd.factorize(frame[name], use_na_sentinel=False)
        words = pd.Series(values, dtype="string").str.strip().str.casefold()
        words = words.str.removeprefix("trialstate.")  # as older versions of Optuna write it
        strange = sorted(set(words.dropna()) - set(_STATUS_OF))
        if name != "status" and strange and not set(words.map(_STATUS_OF)) & {"failed", "missing"}:
            continue  # This is another kind of state.
        if strange:
            error = unknown("status", strange[0], _STATUS_WORDS)
            raise AnalysisError(f"{error} (If it does not say how a run ended, --ignore {name}.)")
        statuses = words.fillna("missing").map(_STATUS_OF)
        return frame.rename(columns={name: "status"}).assign(status=statuses.array.take(codes))
    return frame


def _with_placeholder_seeds(frame: pd.DataFrame) -> pd.DataFrame:
    absent = frame["seed"].isna().to_numpy()
    runs = np.arange(len(frame))
    if "run_id" in frame and "step" in frame:
        ids = pd.factorize(frame["run_id"])[0]
        runs = np.where(ids < 0, len(frame) + runs, ids)
    own = np.unique(runs[absent], return_inverse=True)[1]
    numbers = pd.to_numeric(frame["seed"], errors="coerce")
    placeholders = own - own.max() - 1 + (int(min(numbers.min(), 0)) if numbers.count() else 0)
    as_text = infer_dtype(frame["seed"]) == "string" and not absent.all()
    seeds = frame["seed"].astype(object).to_numpy(copy=True)
    seeds[absent] = placeholders.astype(str).tolist() if as_text else placeholders.tolist()
    frame = frame.assign(seed=pd.Series(seeds).infer_objects())
    absent = absent & completed(frame)
    if not absent.any():
        return frame
    count = len(np.unique(runs[absent]))
    note = f"No seed is given for {plural(count, 'run')}, so such repeats count as unpaired."
    return declare(frame, unpaired=True, notes=[*declaration(frame).get("notes", ()), note])
