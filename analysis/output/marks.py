"""A table's marks: the best cell of each contest, and those that a test cannot tell from it."""

import itertools
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from analysis.inference import audit
from analysis.inference.families import judge, outcomes, shared_merit
from analysis.inference.pairs import MOST_COMPARISONS
from analysis.schema import group_codes
from analysis.selection.cells import Cells

_WIDE, _HUGE = 2, 20  # Gaps, in standard deviations of a seed.


class Marks(NamedTuple):
    """For each group "best", "tied", "untested" or nothing, with what a caption must say."""

    marks: list[str]
    test: str = ""  # The tests' name, if there were any.
    remarks: tuple[str, ...] = ()
    too_few: bool = False  # There are several seeds, but too few to test any gap.


def mark(cells: Cells, best_per: list[str], test: str | None) -> Marks:
    """Mark the cells of one metric. The contests are the values of `best_per`.

    No cell is best unless the audit lets it be tested against all its rivals. All pairs inside each
    contest are tested and corrected together, as `compare` does without a baseline: the best cell
    is only known afterwards, so testing it alone would find too much. Without a `test`, only the
    best are marked.
    """
    runs, marks = cells.groups.runs, [""] * len(cells.n)
    if not (sign := runs.sign(cells.metric)):
        return Marks(marks)
    merit = cells.signed_means(sign)
    contests = group_codes(cells.groups.keys, best_per) * len(marks) + cells.scales
    order = np.lexsort((-merit, contests))
    order = order[cells.n[order] > 0]
    fields = np.split(order, np.flatnonzero(np.diff(contests[order])) + 1)
    fields = [field for field in fields if len(field) > 1]
    for decision in runs.decisions.values():
        merit = shared_merit(decision, cells, fields, merit)
    fields = [field[np.lexsort((cells.failure_rate[field], -merit[field]))] for field in fields]
    challenges = [(rival, field[0]) for field in fields for rival in field[1:]]
    objections = audit.audit(cells.held_out, challenges, test or "auto")
    barred = {leader for (_, leader), each in zip(challenges, objections, strict=True) if each}
    # A leader that loses more seeds than a rival is no best, even if the rival has fewer values.
    barred |= {b for a, b in challenges if cells.failure_rate[b] > cells.failure_rate[a]}
    name, remarks, pairs = "", audit.reasons(objections), []
    if test and sum(len(field) * (len(field) - 1) // 2 for field in fields) > MOST_COMPARISONS:
        remarks.append("There are too many pairs of cells to test.")
    elif test:
        pairs = [(a, b) for field in fields for b, a in itertools.combinations(field.tolist(), 2)]
    leaders = {field[0] for field in fields if np.isfinite(merit[field[0]])} - barred
    signs: dict[int, str] = {}
    any_differs = False
    if test and pairs and leaders:
        family = judge(cells, pairs, test, runs.level)
        name, remarks = family.name, remarks + family.caption
        ahead = sign * family.rows["diff"].to_numpy() > 0
        chances = _had_a_chance(cells, fields, pairs, family.rows)
        results = zip(pairs, *outcomes(family.rows, runs.level), ahead, chances, strict=True)
        for (a, b), tested, differs, is_ahead, had_a_chance in results:
            if b in leaders and differs and is_ahead:
                leaders.remove(b)
                remarks.append("Where a test favours another than the best mean, none is bold.")
            elif b in leaders and differs:
                any_differs = True
            elif b in leaders:
                signs[a] = "tied" if tested and had_a_chance else "untested"
    too_few = False
    if signs and not any_differs and "tied" not in signs.values():  # One sentence says it all.
        signs, too_few = {}, bool((cells.n > 1).any())
    for field in (field for field in fields if field[0] in leaders):
        for group in field[cells.failure_rate[field] == cells.failure_rate[field[0]]]:
            own = signs.get(group, "") if np.isfinite(merit[group]) else ""
            marks[group] = "best" if merit[group] == merit[field[0]] else own
    return Marks(marks, name, tuple(dict.fromkeys(remarks)), too_few)


def _had_a_chance(
    cells: Cells, fields: list[np.ndarray], pairs: list[tuple[int, int]], rows: pd.DataFrame
) -> np.ndarray:
    """Return a mask of the tests whose failure to show a gap says that the gap is small.

    It does not if the gap is wide beside the spread of the seeds, or if only a huge one would show.
    """
    runs, (a, b) = cells.groups.runs, np.transpose(pairs)
    if "verdict" in rows or runs.items or runs.over_folds:  # More seeds may not be the remedy.
        return np.ones(len(pairs), bool)
    usual = np.full(len(cells.n), np.nan)
    for field in fields:
        spreads = cells.std[field][cells.std[field] > cells.noise[field]]
        usual[field] = np.quantile(spreads, 0.5, method="lower") if len(spreads) else np.nan
    spread = np.fmin(usual[a], np.hypot(cells.std[a], cells.std[b]) / 2**0.5)
    n = np.maximum(np.minimum(cells.n[a], cells.n[b]), 2)
    detectable = special.stdtrit(n - 1, 1 - (1 - runs.level) / 2 / len(pairs)) * np.sqrt(2 / n)
    return (rows["diff"].abs().to_numpy() <= _WIDE * spread) & (detectable <= _HUGE)
