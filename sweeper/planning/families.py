"""Which parents each child has. Pure: ids come from the caller, and nothing is read.

A family is one configuration of a stage with all its ancestors' configurations, and has a line for
each of its runs. To make children, the families of the needed stages are narrowed and joined.
"""

import functools
import itertools
from collections.abc import Collection, Iterator, Mapping
from typing import Any, NamedTuple

from search_spaces import Spec
from search_spaces.identity import exact, same
from search_spaces.stages import Need
from sweeper.runs import Parent
from sweeper_common.errors import suggestion

_OFFSETS = 200_003  # A prime that keeps them within 31 bits.


class Line(NamedTuple):
    """The `parents` that one child would get. The mappings are by stage, the first stage first.

    `listed` has each seed as its stage lists it, and `seeds` as it was run, with its `offset`.
    """

    parents: tuple[Parent, ...] = ()
    seeds: Mapping[str, int] = {}
    ids: Mapping[str, str] = {}
    listed: Mapping[str, int] = {}

    @property
    def offset(self) -> int:
        """What a child adds to its seeds: 10,000 times its parent's, or like digits for several.

        If all parents' children had the same seeds, no number of parents would average out the luck
        of those, and the interval of a mean would be too narrow.
        """
        digits = functools.reduce(lambda high, seed: 100 * high + seed, self.listed.values(), 0)
        return 10_000 * (digits % _OFFSETS)

    def child(self, stage: str, reference: str, seed: int, listed: int) -> "Line":
        """Return the line of a run that has these parents, as a parent in its turn."""
        seeds, ids = {**self.seeds, stage: seed}, {**self.ids, stage: reference}
        return Line((Parent(stage, reference),), seeds, ids, {**self.listed, stage: listed})

    def joined(self, other: "Line") -> "Line":
        """Return the line of a child that has the parents of both."""
        seeds, ids = {**self.seeds, **other.seeds}, {**self.ids, **other.ids}
        return Line(self.parents + other.parents, seeds, ids, {**self.listed, **other.listed})


class Family(NamedTuple):
    """`keys` tell the configurations apart, by stage. `values` has names such as `pretrain.width`.

    An open family stands for the winner of a search that has not ended, and only its size counts.
    """

    keys: Mapping[str, str]
    values: Mapping[str, Any]
    lines: list[Line]
    is_open: bool = False

    @property
    def key(self) -> str:
        """Text that stands for the configurations, whatever their stages are called."""
        return exact(sorted(self.keys.values())) if self.keys else ""

    @property
    def varying(self) -> list[str]:
        """The stages whose seeds vary among the lines. The first one's runs are independent."""
        first = self.lines[0].seeds
        return [s for s in first if any(line.seeds.get(s) != first[s] for line in self.lines)]


NO_PARENTS = Family({}, {}, [Line()])


def parents_for(spec: Spec, families: Mapping[str, list[Family]]) -> list[Family]:
    """Return each combination of parents that a stage gets. Raises `SpecError` if there is none."""
    found = [NO_PARENTS]
    for name, need in spec.needs.items():
        if not families[name]:  # No search has found a winner.
            return []
        chosen = _chosen(spec, name, need, families[name])
        chosen = [_gathered(name, family) for family in chosen] if need.all_seeds else chosen
        found = list(filter(None, itertools.starmap(_joined, itertools.product(found, chosen))))
        if chosen and not found:
            problem = f"no run of {name} has the same ancestors and seed as the other parents"
            raise spec.origin.error(("needs", name), problem)
    return found


def _chosen(spec: Spec, name: str, need: Need, families: list[Family]) -> list[Family]:
    known = {*(n for family in families for n in family.values)}
    known |= {f"{stage}.seed" for stage in families[0].lines[0].seeds}
    is_open = any(family.is_open for family in families)
    wanted = {}
    for key, value in need.where.items():
        full = key if key in known and f"{name}.{key}" not in known else f"{name}.{key}"
        if full not in known:
            hint = suggestion(key, [each.removeprefix(f"{name}.") for each in sorted(known)])
            raise spec.origin.error(("needs", name, "where", key), f"{name} has no {key}{hint}")
        wanted[full] = [value, *value] if isinstance(value, list) else [value]
    found = list(_matching(families, wanted)) if wanted else families
    if not (found or is_open):
        raise spec.origin.error(("needs", name, "where"), f"no run of {name} has {need.where}")
    return found


def _matching(families: list[Family], wanted: Mapping[str, list[Any]]) -> Iterator[Family]:
    def holds(values: Mapping[str, Any]) -> bool:
        return all(
            name in values and (values[name] is ... or any(same(values[name], v) for v in options))
            for name, options in wanted.items()
        )

    for family in families:
        lines = [
            line
            for line in family.lines
            if any(holds({**family.values, **seeds_of(own)}) for own in (line.listed, line.seeds))
        ]
        if lines:
            yield family._replace(lines=lines)


def seeds_of(seeds: Mapping[str, int]) -> dict[str, int]:
    """Return the seeds of stages under the names of their columns."""
    return {f"{stage}.seed": seed for stage, seed in seeds.items()}


def _gathered(name: str, family: Family) -> Family:
    """Return one line that has all the runs as parents, and the ancestors that they share."""
    first, varying = family.lines[0], family.varying
    parents = tuple(parent for line in family.lines for parent in line.parents)
    shared = [s for s in first.ids if all(line.ids[s] == first.ids[s] for line in family.lines)]
    seeds = {stage: seed for stage, seed in first.seeds.items() if stage not in varying}
    listed = {stage: first.listed[stage] for stage in seeds}
    line = Line(parents, seeds, {stage: first.ids[stage] for stage in shared}, listed)
    return family._replace(lines=[line], values={**family.values, f"{name}.runs": len(parents)})


def _joined(one: Family, other: Family) -> Family | None:
    """Parents go together if they share their common ancestors, and else seed by seed.

    Crossing the seeds of two stages would make runs that look independent and are not.
    """
    if any(one.keys.get(stage, key) != key for stage, key in other.keys.items()):
        return None
    common = [stage for stage in one.lines[0].ids if stage in other.lines[0].ids]
    levels = one.varying[:1], other.varying[:1]

    def place(line: Line, level: Collection[str]) -> tuple[object, ...]:
        seeds = [line.listed[stage] for stage in level] if all(levels) else []
        return *(line.ids[stage] for stage in common), *seeds

    partners: dict[tuple[object, ...], list[Line]] = {}
    for line in other.lines:
        partners.setdefault(place(line, levels[1]), []).append(line)
    lines = [a.joined(b) for a in one.lines for b in partners.get(place(a, levels[0]), ())]
    keys, values = {**one.keys, **other.keys}, {**one.values, **other.values}
    return Family(keys, values, lines, one.is_open or other.is_open) if lines else None
