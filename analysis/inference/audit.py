"""The audit: whether two cells may be tested against each other. Every command asks it."""

from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd

from analysis.errors import listing
from analysis.record import code
from analysis.record.runs import SOURCE_PATH, STOPPING_RULE
from analysis.run_table import RunTable
from analysis.schema import completed, group_codes
from analysis.selection.cells import Cells, Groups
from analysis.selection.origins import code_of
from analysis.selection.outcomes import completed_steps
from analysis.stats.audit import SAME_EVERY_SEED, Objection, Side, objection
from analysis.stats.sequential import Pair
from analysis.text import Advice, describe

_MOST_REASONS = 3
_OF_A_TEST = ["ci_low", "ci_high", "p", "more_seeds", "seeds_needed", "from_seeds", "from_items"]
_UNKNOWN_RULE = Objection(
    "stopped by decide",
    "`decide` chose the number of seeds by their results, and its rule is not in this table.",
    "Pass the sweep folders themselves, or join them with analysis.load.",
)
_TWO_RULES = Objection(
    "stopped by two rules",
    "The two sweeps stopped by different rules, and no test allows for both.",
    "Run both with a fixed number of seeds, or with the same `decide`.",
)
_OTHER_ITEMS = Objection(
    "other items",
    "The two sides were not scored on the same items.",
    "Score every run on the whole test set, and give each item the same name in all.",
)


def audit(cells: Cells, pairs: Sequence[Pair], test: str = "auto") -> list[Objection | None]:
    """Return for each pair of groups why a test would mislead, or None if it may be made."""
    groups, sign = cells.groups, cells.groups.runs.sign(cells.metric)
    sides = {group: _side(cells, group) for group in np.unique(pairs).astype(int).tolist()}
    found = []
    of_runs = of_code(groups, pairs), _of_stopping(groups, pairs), _of_items(groups, pairs)
    for (a, b), code_differs, stopped, other_items in zip(pairs, *of_runs, strict=True):
        of_scores = objection(sides[a], sides[b], sign)
        if of_scores is SAME_EVERY_SEED and (groups.runs.items or cells.by_folds(a, b, test)):
            of_scores = None  # The items or the folds are the observations.
        found.append(code_differs or of_scores or stopped or other_items)
    return found


def of_origins(groups: Groups, pairs: Sequence[Pair]) -> list[Objection | None]:
    """Return the objections that do not hang on the scores: to code, stopping rules and items."""
    found = of_code(groups, pairs), _of_stopping(groups, pairs), _of_items(groups, pairs)
    return [a or b or c for a, b, c in zip(*found, strict=True)]


def _of_items(groups: Groups, pairs: Sequence[Pair]) -> list[Objection | None]:
    """Seeds may have test sets of their own, as long as both sides have the same for each."""
    items, rows = groups.runs.items, groups.runs.rows
    if not items:
        return [None] * len(pairs)
    done, test_sets = completed(rows), np.full(len(rows), np.nan)
    test_sets[done] = items.test_sets(rows[done])
    used = groups.sets_of(test_sets + 1j * pd.factorize(rows["seed"])[0])

    def differ(a: set[complex], b: set[complex]) -> bool:
        if shared := {each.imag for each in a} & {each.imag for each in b}:
            return any(each.imag in shared for each in a ^ b)
        return bool(a and b) and {each.real for each in a} != {each.real for each in b}

    return [_OTHER_ITEMS if differ(used[a], used[b]) else None for a, b in pairs]


def item_remarks(runs: RunTable, metric: str, rows: pd.DataFrame) -> list[str]:
    """Return sentences on where the uncertainty of these rows comes from, if they have items."""
    if not runs.items or "from_items" not in rows or rows["from_items"].isna().all():
        return []
    seeds, items = rows["from_seeds"].mean(), rows["from_items"].mean()
    better = "test items" if items > seeds else "seeds"
    return [
        f"Of the error variance in {runs.labels.name(metric)}, on average {items:.0%} comes from "
        f"the choice of the {runs.items.description()} alone, {seeds:.0%} from the seeds alone, "
        "and the rest from both.",
        Advice(f"More {better} would narrow the intervals most."),
    ]


def of_code(groups: Groups, pairs: Sequence[Pair]) -> list[Objection | None]:
    """Object to the pairs that ran different code, unless that is what the user compares."""
    runs = groups.runs
    numbers, texts = code_of(runs.rows)
    if not code.differing(texts):
        return [None] * len(pairs)
    versions = groups.sets_of(numbers)
    origins = [*runs.origins, SOURCE_PATH, "code_hash", "git_commit"]
    origin = group_codes(groups.keys, [name for name in origins if name in groups.keys])
    return [
        of_versions(texts[number] for number in versions[a] | versions[b])
        if origin[a] == origin[b]
        else None
        for a, b in pairs
    ]


def of_versions(code_files: Iterable[str]) -> Objection | None:
    """Object if these values of `code_files` have a file in more than one version."""
    if not (files := code.differing(code_files)):
        return None
    return Objection(
        "code differs",
        f"The runs come from different versions of {listing(files, 3)}.",
        "Run the older ones again (sweeper rerun), declare that the change does not matter "
        "(sweeper accept), or compare the versions (--by code).",
    )


def _of_stopping(groups: Groups, pairs: Sequence[Pair]) -> list[Objection | None]:
    runs = groups.runs
    if not runs.stopped:
        return [None] * len(pairs)
    rules = groups.sets_of(runs.rows[STOPPING_RULE].to_numpy())
    found: list[Objection | None] = []
    for a, b in pairs:
        decisions = [runs.decisions.get(rule) for rule in rules[a] | rules[b]]
        looks = [decision.log.looks for decision in decisions if decision]
        unequal = _TWO_RULES if any(each != looks[0] for each in looks) else None
        found.append(_UNKNOWN_RULE if None in decisions else unequal)
    return found


def _side(cells: Cells, group: int) -> Side:
    name = describe(cells.groups.settings(group)) or "One side"
    return Side(name, cells.values(group), int(cells.lost[group]), bool(cells.unreached[group]))


def withhold(rows: pd.DataFrame, objections: Sequence[Objection | None]) -> pd.DataFrame:
    """Return a row per pair without what its objection rules out, which `withheld` then names."""
    if not any(objections):
        return rows
    barred = np.array([each is not None for each in objections])
    rows = rows.assign(withheld=[each and each.label for each in objections])
    for name in rows.columns.intersection(_OF_A_TEST):
        rows[name] = rows[name].mask(barred)
    if "verdict" in rows:
        rows["verdict"] = rows["verdict"].mask(barred, "undecided")
    return rows


def reasons(objections: Sequence[Objection | None]) -> list[str]:
    """Return sentences for a caption: why tests are withheld, and what to do about it."""
    sentences: list[str] = []
    distinct = list(dict.fromkeys(filter(None, objections)))
    for label, remedy in dict.fromkeys((each.label, each.remedy) for each in distinct):
        own = [each.reason for each in distinct if each.label == label]
        sentences.append(f"No test ({label}): {' '.join(own[:_MOST_REASONS])}")
        if rest := len(own[_MOST_REASONS:]):
            sentences.append(f"The same goes for {rest} more.")
        sentences.append(Advice(remedy))
    return sentences


def remarks(cells: Cells, pairs: Sequence[Pair]) -> list[str]:
    """Return sentences on what a reader must know of these pairs, though they may be tested."""
    found = []
    if cells.is_held_out:
        found.append(
            "Each seed is tested with the configuration that half of the other seeds select, so "
            "a difference need not be that of the means."
        )
    if lengths := _unequal_lengths(cells.groups, pairs):
        short, long = lengths
        found.append(f"Some of the runs differ in length, as {short:,.0f} steps and {long:,.0f}.")
    return found


def _unequal_lengths(groups: Groups, pairs: Sequence[Pair]) -> tuple[float, float] | None:
    """Return the steps of the first pair in which all runs of one side are the shorter."""
    if "steps" in groups.keys or (steps := completed_steps(groups.runs.rows)).nunique() < 2:
        return None
    lengths = groups.sets_of(steps.to_numpy())
    for a, b in pairs:
        short, long = sorted((lengths[a], lengths[b]), key=lambda own: max(own, default=0))
        if short and long and max(short) < min(long):
            return max(short), min(long)
    return None
