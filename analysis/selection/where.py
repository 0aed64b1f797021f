"""The `where` option: choosing runs by the values of their columns."""

import itertools
import json
import operator
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from analysis.errors import AnalysisError, unknown
from analysis.labels import Labels
from analysis.options import Where
from analysis.record import RESERVED_NAMES
from analysis.schema import find_parameter, floats, group_codes, is_number
from analysis.text import as_float, is_null, label, value_labels

_ORDERINGS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_CONDITION = re.compile(r"\s*([^=!<>]+?)\s*(==|!=|<=|>=|=|<|>)\s*(.*?)\s*", re.DOTALL)
_QUOTED = r'"(?:[^"\\\x00-\x1f]|\\["\\/bfnrt]|\\u[0-9a-fA-F]{4})*"'  # As JSON writes a text.
_NEXT_CONDITION = re.compile(rf"(?<=[=,]){_QUOTED}|(,)(?=\s*[\w./-]+\s*(?:!=|[=<>]))")


class Condition(NamedTuple):
    """A condition such as beta<2. The value may be text as typed, or a list of alternatives."""

    column: str
    relation: str
    value: Any

    def __str__(self) -> str:
        return self.text(Labels())

    def text(self, labels: Labels) -> str:
        """Return the condition as a caption shows it."""
        values = self.value if isinstance(self.value, list) else [self.value]
        texts = ["null" if is_null(v) else labels.own(self.column, v) or label(v) for v in values]
        return f"{labels.name(self.column)}{self.relation}{','.join(texts)}"


def parse_where(frame: pd.DataFrame, where: Where) -> list[Condition]:
    """Return the conditions in "prior=mog,vamp", "lr<1e-3,prior!=mog", a list of those, or a dict.

    Raises `AnalysisError` for a malformed condition or an unknown column.
    """
    if isinstance(where, Mapping):
        return [
            Condition(_column(frame, name), "=", list(v) if pd.api.types.is_list_like(v) else v)
            for name, v in where.items()
        ]
    conditions = []
    for text in [where] if isinstance(where, str) else where or ():
        commas = [found.start() for found in _NEXT_CONDITION.finditer(text) if found[1]]
        for before, after in itertools.pairwise([-1, *commas, len(text)]):
            part = text[before + 1 : after]
            match = _CONDITION.fullmatch(part)
            if not match:
                raise AnalysisError(
                    f"cannot read the condition '{part}': write it like beta=1, "
                    "prior=mog,vamp, prior!=mog or lr<1e-3"
                )
            name, relation, value = match.groups()
            conditions.append(Condition(_column(frame, name), relation.replace("==", "="), value))
    return conditions


def _column(frame: pd.DataFrame, name: str) -> str:
    """Where a parameter is called `status`, the run's own status is `run/status`."""
    own = name.removeprefix("run/")
    is_own = name not in frame and own != name and own in RESERVED_NAMES and own in frame
    return own if is_own else find_parameter(frame, name)


def equals(column: pd.Series, wanted: Any) -> np.ndarray:
    """Return a mask of where a column holds a value, which may be typed: "1" for 1.0, "null".

    Raises `AnalysisError` if the column lacks the value, or it starts several run ids.
    """
    codes, values = pd.factorize(column)
    if is_null(wanted):
        return codes < 0
    text, figure = label(wanted), as_float(wanted)
    labels = [label(value) for value in values]
    figures = np.array([as_float(value) for value in values], float)
    tests = [figures == figure if is_number(column) else [name == text for name in labels]]
    if column.name != "run_id":  # An id such as 12e4 is no number.
        tests += [
            np.array([as_float(name) for name in value_labels(values)]) == figure,
            figures == figure,
            [name.casefold() == text.casefold() for name in labels],
            [_compact(name) == _compact(text) for name in labels],
        ]
    for matches in tests:
        if np.any(matches):
            return np.isin(codes, np.flatnonzero(matches))
    if column.name == "run_id" and any(found := [name.startswith(text) for name in labels]):
        if sum(found) > 1:
            raise AnalysisError(f"{sum(found)} run ids start with {text}; give more of it")
        return codes == found.index(True)
    if text.casefold() in ("null", "none", ""):
        return codes < 0
    raise unknown(f"value of {column.name}", text, sorted(labels))


def _compact(text: str) -> str:
    """Return a list or a mapping without the spaces and quotes that people type differently."""
    if not text.startswith(("[", "(", "{")):
        return text
    return re.sub(r"""\s*([][{},:])\s*|['"]""", r"\1", text.translate({40: "[", 41: "]"})).lower()


def split_values(text: str) -> list[str]:
    """Return the values in `a,b`, `[32,32],[64]` or `"q,v",k`, without their double quotes."""
    parts, depth = [""], 0
    for token in re.findall(rf"(?<![^,\s]){_QUOTED}|.", text, re.DOTALL):
        depth += (token in "[({") - (token in "])}")
        if token == "," and depth <= 0:
            parts.append("")
        else:
            parts[-1] += token
    parts = [part.strip() for part in parts]
    return [json.loads(part) if re.fullmatch(_QUOTED, part) else part for part in parts]


def _alternatives(column: pd.Series, value: Any) -> list[Any]:
    """Return the values that a text or a list names, which is one if the column holds it whole."""
    several = isinstance(value, list) or (isinstance(value, str) and {*',"'} & {*value})
    if several and _compact(str(value)) not in {_compact(str(each)) for each in column.unique()}:
        return value if isinstance(value, list) else split_values(value)
    return [str(value) if isinstance(value, list) else value]


def in_order(column: pd.Series, first: Any) -> pd.Series:
    """Return a column that sorts these values first. Raises `AnalysisError` if it lacks one."""
    wanted = _alternatives(column, list(first) if pd.api.types.is_list_like(first) else first)
    leading = [value for each in wanted for value in column[equals(column, each)].dropna()[:1]]
    order = dict.fromkeys([*leading, *column.dropna().drop_duplicates().sort_values()])
    return column.astype(object).astype(pd.CategoricalDtype(list(order)))


def _holds(column: pd.Series, condition: Condition) -> np.ndarray:
    value = condition.value
    if condition.relation in _ORDERINGS:
        if not is_number(column) or np.isnan(as_float(value)):
            raise AnalysisError(f"'{condition}' needs a numeric column and a number")
        return _ORDERINGS[condition.relation](floats(column), float(value))
    found = np.zeros(len(column), bool)
    for wanted in _alternatives(column, value):
        found |= equals(column, wanted)
    return ~found if condition.relation == "!=" else found


def apply_where(
    frame: pd.DataFrame,
    conditions: Sequence[Condition],
    parameters: Sequence[str],
    unset: Mapping[str, pd.Index],
) -> pd.DataFrame:
    """Return the rows that meet every condition, or to which its parameter does not apply.

    `unset` has the rows that lack a parameter although it may apply. Raises `AnalysisError` if no
    row is left.
    """
    keep = np.ones(len(frame), bool)
    for condition in conditions:
        column = frame[condition.column]
        holds = _holds(column, condition)
        absent = column.isna().to_numpy()
        if condition.column in parameters and condition.relation != "!=" and absent.any():
            # The parameter does apply to a run if an otherwise equal run has a value for it.
            siblings = group_codes(frame, [c for c in parameters if c != condition.column])
            unknown_value = frame.index.isin(unset.get(condition.column, ()))
            holds = holds | (absent & ~unknown_value & ~np.isin(siblings, siblings[~absent]))
        keep &= holds
    if conditions and not keep.any():
        raise AnalysisError(f"no run has {' and '.join(map(str, conditions))}")
    return frame if keep.all() else frame[keep]
