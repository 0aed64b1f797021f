"""The plan of a spec with stages: a plan for each stage, and the runs that they make together."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa

from analysis.record import Sweep, stages
from search_spaces import Configuration
from search_spaces.identity import exact
from search_spaces.variants import VARIANT
from sweeper.messages import counted
from sweeper.planning.families import NO_PARENTS, Family, Line, parents_for, seeds_of
from sweeper.planning.other_sweeps import OtherSweep
from sweeper.planning.plan import Plan
from sweeper.planning.run_ids import scoped
from sweeper.resources import ResourceRequest
from sweeper.runs import STAGE_FIELDS, Job, Parent, Run, kind_of

# For a stage and its parents: the number of each cell whose search is over, with its winner.
Winners = Callable[[str, Family], Mapping[int, Configuration | None]]


class Tree(NamedTuple):
    """The runs that are known so far, by stage, and how many more wait for a search's winner."""

    runs: dict[str, list[Run]]
    families: dict[str, list[Family]]
    to_come: dict[str, int]


@dataclass
class StagedPlan(Plan):
    """The fields of `Plan` hold those of all stages together. `sizes` has the runs of each.

    `decided` is the stage that `decide` is about, and `levels` those to which it adds seeds.
    """

    stages: dict[str, Plan] = field(default_factory=dict)
    others: dict[str, OtherSweep] = field(default_factory=dict)
    decided: str = ""
    levels: list[str] = field(default_factory=list)
    sizes: dict[str, int] = field(default_factory=dict)
    _offsets: dict[str, set[int]] = field(default_factory=dict)  # Those that each stage has met.
    _inherited: dict[tuple[Parent, ...], tuple[Family, Line]] = field(default_factory=dict)

    def grow(
        self,
        winners: Winners = lambda stage, parents: {},
        seeds: Mapping[str, list[int]] | None = None,
        only: Collection[str] = (),
    ) -> Tree:
        """Return the runs of all stages, or `only` these, apart from those that a search tries.

        Stages may be given other `seeds`. Raises `SpecError` if a stage has no parents.
        """
        tree = Tree({}, {name: other.families for name, other in self.others.items()}, {})
        for name in [name for name in self.stages if name in only or not only]:
            plan, runs, families, to_come = self.stages[name], list[Run](), [], 0
            own_seeds, search = (seeds or {}).get(name, plan.spec.first_seeds), plan.spec.search
            for parents in parents_for(plan.spec, tree.families):
                found = winners(name, parents) if search and not parents.is_open else {}
                for index, cell in enumerate(plan.configurations):
                    is_open = parents.is_open or bool(search and index not in found)
                    if config := found.get(index, cell):
                        own, family = self._family(name, parents, config, own_seeds, is_open)
                        families.append(family)
                        runs += () if is_open else own
                        to_come += len(own) if is_open else 0
                        to_come += search.most_runs if search and parents.is_open else 0
            tree.runs[name], tree.families[name], tree.to_come[name] = runs, families, to_come
        return tree

    def run_of(self, stage: str, config: Configuration, seed: int, line: Line) -> Run:
        """Return a stage's run with these parents. Its id includes theirs."""
        plan, references = self.stages[stage], [parent.reference for parent in line.parents]
        seed = (seed + self._offset(stage, line)) % 2**32
        defaults = plan.declarations[config.trainable].defaults
        key, scope = (scoped(text, references) for text in (config.key, config.trainable))
        run_id = self.ids.of(config._replace(trainable=scope, key=key), seed, defaults)
        known = run_id, config.trainable, config.params, seed
        phase = "confirm" if plan.spec.search else "grid"
        return Run(*known, phase, stage=stage, parents=line.parents)

    def _offset(self, stage: str, line: Line) -> int:
        needs = self.stages[stage].spec.needs.values()
        return line.offset if all(need.fresh_seeds for need in needs) else 0

    def _family(
        self, stage: str, parents: Family, config: Configuration, seeds: list[int], is_open: bool
    ) -> tuple[list[Run], Family]:
        runs, lines = [], []
        for line in parents.lines:
            self._inherited[line.parents] = parents, line
            self._offsets.setdefault(stage, set()).add(offset := self._offset(stage, line))
            for seed in seeds:
                if is_open:  # It stands in for a run whose values, and so whose id, are not known.
                    stand_in = f"{config.key} {seed} {line.parents}"
                    run = Run(stand_in, config.trainable, {}, seed + offset)
                else:
                    run = self.run_of(stage, config, seed, line)
                runs.append(run)
                lines.append(line.child(stage, run.run_id, run.seed, seed))
        own: dict[str, Any] = {VARIANT: config.variant} if config.variant else {}
        own |= {"trainable": config.trainable} | config.params | dict.fromkeys(config.tuned, ...)
        values = {**parents.values, **{f"{stage}.{name}": value for name, value in own.items()}}
        key = config.key + (exact(config.params) if stage in self._twins else config.variant or "")
        return runs, Family({**parents.keys, stage: key}, values, lines, is_open)

    @cached_property
    def _twins(self) -> set[str]:
        """The stages in which two configurations have one key, as 1 and 1.0 do."""
        keys = {n: [(c.key, c.variant) for c in p.configurations] for n, p in self.stages.items()}
        return {name for name, own in keys.items() if len(set(own)) < len(own)}

    def ancestors(self, stage: str) -> set[str]:
        """Return the stages and sweeps that a stage descends from."""
        needs = self.stages[stage].spec.needs if stage in self.stages else {}
        return set(needs).union(*map(self.ancestors, needs))

    def outdated(self, folder: Sweep, retried: Collection[str] = ()) -> list[str]:
        """Return the finished runs whose parents have been redone since, or are about to be."""
        results = folder.snapshot()
        runs = stages.lineages(results.table, results.exact)
        planned = set(results.plan.to_pylist())
        for other in self.others.values():
            runs |= {key: stages.Lineage(each.version, {}) for key, each in other.lineages.items()}
        parents = {parent for each in runs.values() for parent in each.parents} - runs.keys()
        gone = {p for p in parents if p in planned or stages.stage_of(p, {}) in self.others}
        return stages.orphans(runs, gone.union(retried))

    def described(self) -> dict[str, dict[str, Any]]:
        """Return what an analysis needs to know of each stage, and of each sweep that they need."""
        found: dict[str, dict[str, Any]] = {}
        for name, other in self.others.items():
            about = other.folder.manifest()
            found |= {n: each | {"folder": other.written} for n, each in about["stages"].items()}
            found[name] = {"seeds": [], "headline": about["headline"], "folder": other.written}
        for name, plan in self.stages.items():
            found.pop(name, None)
            offset, *others = self._offsets.get(name, {0})  # With several, n counts the parents.
            seeds = [] if others else [(seed + offset) % 2**32 for seed in plan.spec.seeds]
            found[name] = {"seeds": seeds, "headline": plan.headline}
        return found

    @property
    def headline(self) -> list[str]:
        return list({name: None for plan in self.stages.values() for name in plan.headline})

    @property
    def directions(self) -> dict[str, str]:
        found: dict[str, str] = {}
        for plan in self.stages.values():
            search = plan.spec.search
            found |= plan.directions | ({search.metric: search.direction} if search else {})
        return found

    @property
    def scores(self) -> dict[str, dict[str, Any]]:
        return {name: s for plan in self.stages.values() for name, s in plan.scores.items()}

    @property
    def by_stage(self) -> dict[str, Plan]:
        return self.stages

    def summary(self) -> str:
        sizes = ", ".join(f"{size:,} of {name}" for name, size in self.sizes.items())
        decide = self.spec.decide
        more = f", then up to {decide.max_seeds} seeds until decided" if decide else ""
        return f"{self.spec.name}: {counted(sum(self.sizes.values()), 'run')} ({sizes}){more}"

    def inherited(self, run: Run) -> dict[str, Any]:
        family, line = self._inherited.get(run.parents, (NO_PARENTS, Line()))
        ids = {f"{name}.run_id": i.rpartition("/")[2] for name, i in line.ids.items()}
        return {stages.STAGE: run.stage, **family.values, **seeds_of(line.seeds), **ids}

    def label(self, config: Run | Configuration) -> str:
        if not (isinstance(config, Run) and config.stage in self.stages):
            return super().label(config)
        label = f"{config.stage}: {self.stages[config.stage].label(config)}"
        known = self._inherited.get(tuple(parent._replace(version="") for parent in config.parents))
        if not (known and config.parents):
            return label
        values = self.axes_of(known[0]) | seeds_of(known[1].seeds)
        return " ".join([label, *(f"{name}={value}" for name, value in values.items())])

    def axes_of(self, family: Family) -> dict[str, Any]:
        """Return those of a family's values that set it apart from the others of its stages."""
        return {name: value for name, value in family.values.items() if name in self._axes}

    @cached_property
    def _axes(self) -> set[str]:
        found = set()
        for name, plan in self.stages.items():
            own = [n for n in plan.varying if n not in plan.implied] + [VARIANT]
            own += ["trainable"] if len(plan.declarations) > 1 and not plan.spec.variants else []
            found |= {f"{name}.{each}" for each in own}
        for other in self.others.values():
            values = [family.values for family in other.families]
            for name in {name for each in values for name in each}:
                if len({exact(each[name]) for each in values if name in each}) > 1:
                    found.add(name)
        return found

    def requests(self) -> dict[str, ResourceRequest]:
        return {
            kind_of(trainable, name): request
            for name, plan in self.stages.items()
            for trainable, request in plan.requests().items()
        }

    def job(self, folder: Sweep, results: pa.Table) -> Job:
        whole = super().job(folder, results)
        jobs = {name: plan.job(folder, results) for name, plan in self.stages.items()}
        users = {(n, name) for name, job in jobs.items() for n in job.torch_users}
        return replace(
            whole,
            taken_names=whole.taken_names.union(
                [stages.STAGE], *(j.taken_names for j in jobs.values())
            ),
            torch_users=whole.torch_users.union(kind_of(*user) for user in users),
            isolated=frozenset().union(*(job.isolated for job in jobs.values())),
            shared=tuple({name: None for job in jobs.values() for name in job.shared}),
            stages={name: {f: getattr(job, f) for f in STAGE_FIELDS} for name, job in jobs.items()},
            parent_folders={"": folder} | {n: other.folder for n, other in self.others.items()},
        )

    def prepare_data(self) -> list[Path]:
        return list({file: None for plan in self.stages.values() for file in plan.prepare_data()})
