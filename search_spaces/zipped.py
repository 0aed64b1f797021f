"""The spec's `zip`: grid axes that move together, instead of being crossed."""

import itertools
import math
from collections.abc import Iterator, Mapping
from typing import Any

from search_spaces.errors import Origin, SpecError
from search_spaces.identity import exact, same
from search_spaces.values import Groups
from sweeper_common.errors import suggestion

Grid = Mapping[str, list[Any]]


def check(grid: Grid, groups: Groups, origin: Origin) -> None:
    """Raise `SpecError` unless each group has axes of its own, of one length, with no repeat."""
    seen = set()
    for index, group in enumerate(groups):
        for name in group:
            if name not in grid:
                problem = (
                    f"zip names {name!r}, which is no axis of the grid{suggestion(name, grid)}"
                )
                raise origin.error(("zip", index), problem)
            if name in seen:
                raise origin.error(("zip", index), f"{name} is in zip twice")
            seen.add(name)
        if len(group) < 2:
            raise origin.error(("zip", index), "a group in zip needs at least two axes")
        if len({len(grid[name]) for name in group}) > 1:
            lengths = ", ".join(f"{name} has {len(grid[name])}" for name in group)
            raise origin.error(("zip", index), f"zipped axes need as many values each: {lengths}")
        rows = list(map(exact, _rows(grid, group)))
        if len(set(rows)) < len(rows):
            raise origin.error(("zip", index), f"{' and '.join(group)} repeat a combination")


def size(grid: Grid, groups: Groups) -> int:
    """Return the number of the grid's points."""
    return math.prod(len(grid[group[0]]) for group in _all_groups(grid, groups))


def points(grid: Grid, groups: Groups) -> Iterator[dict[str, Any]]:
    """Yield each combination of values. A group varies where its first axis stands in the grid."""
    every = _all_groups(grid, groups)
    names = list(itertools.chain(*every))
    for rows in itertools.product(*(_rows(grid, group) for group in every)):
        yield dict(zip(names, itertools.chain(*rows), strict=True))


def narrowed(
    grid: Grid, groups: Groups, chosen: Mapping[str, Any]
) -> tuple[dict[str, Any], Groups]:
    """Return the values for `--set` with those that are zipped to them, and the groups that remain.

    Raises `SpecError` for a value that has no partner.
    """
    values = dict(chosen)
    for group in groups:
        given = {n: v if type(v) is list else [v] for n, v in chosen.items() if n in group}
        if not 0 < len(given) < len(group):
            continue
        kept = [
            index
            for index in range(len(grid[group[0]]))
            if all(any(same(grid[n][index], v) for v in wanted) for n, wanted in given.items())
        ]
        values |= {name: [grid[name][index] for index in kept] for name in group}
        for name, wanted in given.items():
            if not all(any(same(v, found) for found in values[name]) for v in wanted):
                others = ", ".join(n for n in group if n not in given)
                raise SpecError(f"--set {name}: zip has no such value, so set {others} too")
    axes = [[name for name in group if type(values.get(name, [])) is list] for group in groups]
    return values, [group for group in axes if len(group) > 1]


def _all_groups(grid: Grid, groups: Groups) -> list[tuple[str, ...]]:
    group_of = {name: tuple(group) for group in groups for name in group}
    return list(dict.fromkeys(group_of.get(name, (name,)) for name in grid))


def _rows(grid: Grid, group: list[str] | tuple[str, ...]) -> Iterator[tuple[Any, ...]]:
    return zip(*(grid[name] for name in group), strict=True)
