"""The runs of a sweep with stages: which stage is meant, and one value for each independent parent.

All of it goes by columns, such as `stage` and `pretrain.seed`, so it survives `pd.concat` and CSV.
"""

import functools
import math
from dataclasses import replace

import numpy as np
import pandas as pd

from analysis.errors import check_choice
from analysis.options import Where
from analysis.record import code
from analysis.record.runs import SOURCE_PATH
from analysis.record.stages import STAGE
from analysis.record.variants import VARIANT
from analysis.run_table import HELD_OUT, RunTable, rows_with
from analysis.schema import (
    Names,
    completed,
    count_groups,
    declaration,
    floats,
    group_codes,
    implied_by,
    is_number,
    split_names,
)
from analysis.schema.roles import DEFAULT_METRICS
from analysis.selection.where import apply_where, parse_where
from analysis.stats import nested
from analysis.text import Advice, CountNote, Proviso, Recomputed, plural

SEED = ".seed"
_EVIDENT = 0.05  # The p below which a caption says that children share their seeds' luck.


def ancestors_in(frame: pd.DataFrame) -> list[str]:
    """Return the stages whose seeds are columns of these runs, the first stage first."""
    if STAGE not in frame:
        return []
    known = declaration(frame).get("stages") or ()
    names = [str(c).removesuffix(SEED) for c in frame if str(c).endswith(SEED)]
    return [name for name in names if name in known or f"{name}.run_id" in frame]


def of_stage(frame: pd.DataFrame, wanted: Names, where: Where, every: bool) -> pd.DataFrame:
    """Return the runs of the `wanted` stages, with only the columns that they have.

    The default is the last stage that `where` allows, or else `every` stage that it does. Raises
    `AnalysisError` for an unknown stage.
    """
    about, names = declaration(frame), split_names(wanted)
    if STAGE not in frame or not (about.get("stages") or ancestors_in(frame) or names):
        for name in names:
            check_choice("stage", name, [])
        return frame
    known, present = about.get("stages") or {}, list(frame[STAGE].dropna().unique())
    present.sort(key=lambda name: [*known, name].index(name))
    for name in names:
        check_choice("stage", name, present)
    if not (names or present):
        return frame
    if not names:
        conditions = [each for each in parse_where(frame, where) if each.column == STAGE]
        allowed = set(apply_where(frame, conditions, [], {})[STAGE])
        names = [name for name in present if name in allowed][0 if every else -1 :]
    kept = frame[STAGE].isin(names)
    if SOURCE_PATH in frame:  # Another folder may have no stages.
        kept |= ~frame[SOURCE_PATH].isin(frame[SOURCE_PATH][frame[STAGE].notna()].unique())
    roles, rows = about.get("roles") or {}, frame[kept].reset_index(drop=True)
    own = [c for c in rows if roles.get(c, "metric") in ("parameter", "metric") or "." in str(c)]
    rows = rows.drop(columns=[c for c in own if c != "error" and rows[c].isna().all()])
    for name in rows.select_dtypes(["Int64", "boolean"]):  # Other stages' gaps made them nullable.
        if not rows[name].hasnans:
            rows[name] = rows[name].to_numpy()
    rows = _with_ancestors_code(rows, ancestors_in(rows))
    metrics = [c for c in rows if roles.get(c) == "metric" and c not in about.get("inherited", ())]
    headline = [metric for name in names for metric in known.get(name, {}).get("headline", ())]
    changed: dict[str, object] = {}
    if len(present) > len(names):
        changed["notes"] = [*about.get("notes", ()), f"Stage: {', '.join(names)}."]
    if "chosen" not in about:  # What `select` returns has its own.
        changed["headline"] = [m for m in headline if m in rows] or metrics[:DEFAULT_METRICS]
        changed["seeds"] = known.get(names[0], {}).get("seeds", []) if not names[1:] else []
    rows.attrs = {"sweeper": about | changed}
    return rows


def _with_ancestors_code(rows: pd.DataFrame, ancestors: list[str]) -> pd.DataFrame:
    """A child's result rests on its parents' code too, so it keeps runs apart as their own does."""

    @functools.cache
    def renamed(stage: str, text: str) -> str:
        return code.as_text({f"{name} in {stage}": d for name, d in code.parse(text).items()})

    for stage in ancestors:
        if (column := f"{stage}.code_files") in rows and "code_files" in rows:
            pairs = zip(rows["code_files"].fillna(""), rows[column].fillna(""), strict=True)
            joined = [";".join(filter(None, [own, renamed(stage, text)])) for own, text in pairs]
            rows = rows.assign(code_files=joined).drop(columns=column)
    return rows


def with_levels(runs: RunTable, frame: pd.DataFrame) -> RunTable:
    """Take the ancestors' seeds for seeds, not for parameters. `frame` is the table's source."""
    if not (ancestors := ancestors_in(frame)):
        return runs
    known = declaration(frame).get("stages") or {}
    levels = {f"{name}{SEED}": known.get(name, {}).get("seeds", []) for name in ancestors}
    ours = {*levels, *(f"{name}.run_id" for name in ancestors)}
    parameters, metrics, headline = (
        [name for name in names if name not in ours]
        for names in (runs.schema.parameters, runs.schema.metrics, runs.metrics)
    )
    # Where roles were guessed, a parent's metric looks like a parameter of its children.
    for level in () if runs.schema.declared else levels:
        own = [n for n in parameters if n.startswith(level.removesuffix("seed"))]
        for name in own if runs.frame[level].nunique() > 1 else ():
            if implied_by(runs.frame, [name], [level]):
                parameters.remove(name)
                metrics += [name] if is_number(runs.frame[name]) else []
    implied = [name for stage in ancestors for name in _of_variant(runs, stage, parameters)]
    parameters = [name for name in parameters if name not in implied]
    schema = replace(runs.schema, parameters=parameters, metrics=metrics, headline=headline)
    implied = [*runs.implied, *implied]
    return replace(runs, schema=schema, metrics=headline, levels=levels, implied=implied)


def _of_variant(runs: RunTable, stage: str, parameters: list[str]) -> list[str]:
    """Return an ancestor's parameters that vary only with its variant, which stands for them."""
    frame, variant = runs.frame, f"{stage}.{VARIANT}"
    if variant not in parameters:
        return []
    needed = {variant}.union(*runs.incomparable_across.values())
    own = [name for name in parameters if name.startswith(f"{stage}.") and name not in needed]
    return implied_by(frame, [variant], (name for name in own if count_groups(frame, [name]) > 1))


def average_children(runs: RunTable, grouped: list[str]) -> RunTable:
    """Return a row for each configuration and seed of the first stage that has several seeds.

    Its runs are independent, and their descendants are not. One that has lost a descendant counts
    as lost, since the rest would be a biased sample. A level that is `grouped` by is passed over.
    """
    frame, levels = runs.frame, [name for name in runs.levels if name not in grouped]
    if (blocked := rows_with(frame, "status", "blocked")).any():
        frame = frame.assign(status=frame["status"].astype(object).mask(blocked, "failed"))
        note = f"Counted as failed: {plural(blocked.sum(), 'run')} that a failed parent blocked."
        runs = replace(runs, frame=frame).noting(Recomputed(note))
    if sets := _taken_together(frame):
        runs = runs.noting(
            Proviso(
                f"Each configuration rests on one set of runs of {' and '.join(sets)}, so the "
                "result holds for those models, and not for other seeds of them."
            )
        )
    if not levels or not len(frame) or ("step" in frame and "step" not in grouped):
        return runs
    # Runs of other stages or folders have other ancestors, so each row has a level of its own.
    seeds, counted, single = pd.Series(pd.NA, frame.index, "Int64"), [], []
    for name in levels:
        if not (seeds.isna() & frame[name].notna()).any():
            continue
        if frame[name].nunique() > 1:
            seeds = seeds.fillna(frame[name].astype("Int64"))
            counted.append(name)
        else:
            single.append(name)
    if single:
        stages = " and ".join(name.removesuffix(SEED) for name in single)
        note = (
            f"Each configuration rests on one run of {stages}, so the result holds for that model"
        )
        runs = runs.noting(Proviso(f"{note}, and not for other seeds of it."))
    if not counted:
        return replace(runs, levels={})
    asked = [runs.levels[name] for name in counted]
    seeds = seeds.fillna(frame["seed"]).astype("int64")
    keys = [*runs.schema.parameters, *grouped, *frame.columns.intersection(["phase"])]
    configs = group_codes(frame, [name for name in keys if name != "seed"])
    units = pd.factorize(pd.MultiIndex.from_arrays([configs, seeds]))[0]
    first, sizes = np.unique(units, return_index=True, return_counts=True)[1:]
    means = frame.assign(seed=seeds).iloc[first].reset_index(drop=True)
    done = completed(frame)
    held_out = [name for name in frame if name.startswith(HELD_OUT)]
    for name in dict.fromkeys([*runs.schema.metrics, *runs.metrics, *held_out]):
        values = floats(frame[name])
        if "status" not in frame:  # As in `Cells`, a blank then counts as diverged.
            values = np.where(np.isnan(values), np.inf, values)
        means[name] = _means(np.where(done, values, np.nan), units, sizes)
    status = np.where(np.bincount(units, done) > 0, "completed", "missing").astype(object)
    for loss in ("pruned", "diverged", "failed"):
        status[units[rows_with(frame, "status", loss)]] = loss
    stage = " or ".join(name.removesuffix(SEED) for name in counted)
    counts = " to ".join(map(str, sorted({sizes.min(), sizes.max()})))
    each, luck = "", []
    if sizes.max() > 1:
        each = f": each is the mean of the {counts} runs made from it"
        luck = _shared_luck(runs, seeds.to_numpy(), done)
    behind = done | (status[units] != "completed")  # An unfinished run is no part of a mean.
    return replace(
        runs.noting(CountNote(f"n counts the seeds of {stage}{each}."), *luck),
        frame=means.assign(status=status),
        rows=runs.rows.loc[frame.index[behind]].set_axis(units[behind]),
        asked_seeds=[seed for seed in asked[0] if all(seed in own for own in asked)],
        levels={},
    )


def _taken_together(frame: pd.DataFrame) -> list[str]:
    """Return the stages that these runs need with `all_seeds`, whose luck no n then covers."""
    counts = [str(c) for c in frame if str(c).endswith(".runs") and frame[c].notna().any()]
    stages = (name.removesuffix(".runs") for name in counts if STAGE in frame)
    return [stage for stage in stages if f"{stage}.trainable" in frame]


def _means(values: np.ndarray, units: np.ndarray, sizes: np.ndarray) -> list[float]:
    """The sums are exact, so that they equal those by which `decide` has judged."""
    values = np.where(np.isinf(values), np.inf, values)[np.argsort(units, kind="stable")]
    parts = (part[~np.isnan(part)] for part in np.split(values, np.cumsum(sizes)[:-1]))
    return [math.fsum(part) / len(part) if len(part) else math.nan for part in parts]


def _shared_luck(runs: RunTable, parents: np.ndarray, done: np.ndarray) -> list[str]:
    """If all parents' children have the same seeds, no number of parents averages them out."""
    frame = runs.frame
    for metric in runs.metrics:
        values = floats(frame[metric])
        usable = done & np.isfinite(values)
        table = nested.crossed(values[usable], parents[usable], frame["seed"].to_numpy()[usable])
        if table is not None and nested.shared_seed_p(table) < _EVIDENT:
            return [
                Recomputed(
                    f"The last stage's seed moves {runs.labels.name(metric)} alike under every "
                    f"parent, so the means hold for these {table.shape[1]} seeds of it."
                ),
                Advice("To average over that too, leave `fresh_seeds: false` out of its `needs`."),
            ]
    return []
