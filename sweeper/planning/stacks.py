"""Decide which runs are trained as one."""

import math
from collections.abc import Iterator
from typing import Any

from search_spaces.identity import exact
from sweeper.messages import counted
from sweeper.planning.plan import Plan
from sweeper.resources import Layout
from sweeper.runs import Group, Run, split
from trainables.command.arguments import leaves

# A search learns nothing from runs that it proposes together, so `auto` asks it for few.
_PROPOSED_AT_ONCE = 8
_STACKS_SHOWN = 20


class Stacks:
    """Groups runs that differ only in the seed and in their trainable's `stack_over`.

    Each stage has its own `stack`, and only the children of one parent go together.
    `needs_layout` says whether the groups depend on the machines.
    """

    def __init__(self, plan: Plan) -> None:
        self._stages = plan.by_stage
        self.needs_layout = any(each.spec.stack == "auto" for each in plan.plans)

    def group(self, runs: list[Run], layout: Layout) -> list[Group]:
        """Return the runs in groups: stage by stage, in the order of each group's first run."""
        return [group for plan, own in self._by_stage(runs) for group in _groups(plan, own, layout)]

    def proposed_at_once(self, layout: Layout) -> int:
        """Return how many runs a search or `decide` should be asked for, to make a stack."""
        sizes = []
        for stage, plan in self._stages.items():
            configs = plan.configurations if plan.spec.stack != 1 else ()
            examples = {
                c.trainable: Run("", c.trainable, c.params, 0, stage=stage) for c in configs
            }
            most = max((_limit(plan, run, layout) for run in examples.values()), default=1)
            sizes.append(min(most, _PROPOSED_AT_ONCE) if plan.spec.stack == "auto" else most)
        return min(sizes)

    def notes(self) -> list[str]:
        """Return a sentence for each trainable that the spec asks in vain to stack."""
        return [
            f"{name} does not offer to be stacked, so its runs go one at a time"
            for plan in self._stages.values()
            for name, declaration in plan.declarations.items()
            if plan.spec.stack != 1 and not declaration.stacks
        ]

    def describe(self, runs: list[Run]) -> list[dict[str, Any]]:
        """Describe the stacks that these runs make. Under `auto` each may yet be cut up."""
        found = []
        for plan, own in self._by_stage(runs):
            groups = (
                _alike(plan, own) if plan.spec.stack == "auto" else _groups(plan, own, Layout())
            )
            found += [_described(plan, group) for group in groups if len(group) > 1]
        return found

    def _by_stage(self, runs: list[Run]) -> Iterator[tuple[Plan, list[Run]]]:
        for stage, plan in self._stages.items():
            yield plan, [run for run in runs if run.stage == stage]


def lines(stacks: list[dict[str, Any]]) -> Iterator[str]:
    """Yield what `sweeper plan` prints for the result of `Stacks.describe`."""
    for stack in stacks[:_STACKS_SHOWN]:
        over = f", over {', '.join(stack['over'])}" if stack["over"] else ""
        if limits := stack.get("limits"):
            over += f" (up to {limits['cpu']} at once on a CPU, {limits['cuda']} on a GPU)"
        yield f"  {counted(len(stack['run_ids']), 'run')}: {stack['label']}{over}"
    if len(stacks) > _STACKS_SHOWN:
        yield f"  and {len(stacks) - _STACKS_SHOWN:,} more"


def _groups(plan: Plan, runs: list[Run], layout: Layout) -> list[Group]:
    if plan.spec.stack == 1:
        return [(run,) for run in runs]
    groups: list[Group] = []
    is_auto = plan.spec.stack == "auto"
    for alike in _alike(plan, runs):
        size = _limit(plan, alike[0], layout)
        if is_auto:  # No worker should idle, in the last round either.
            workers = layout.workers_for(alike[0].kind)
            size = math.ceil(len(runs) / (workers * math.ceil(len(runs) / (workers * size))))
        groups += split(alike, size)
    if is_auto and runs and layout.device_for(runs[0].kind) == "cuda":
        while len(groups) < min(len(runs), layout.workers_for(runs[0].kind)):
            groups.remove(largest := max(groups, key=len))  # A card would be left without one.
            groups += split(largest, (len(largest) + 1) // 2)
    places = {run.run_id: index for index, run in enumerate(runs)}
    return sorted(groups, key=lambda group: places[group[0].run_id])


def _alike(plan: Plan, runs: list[Run]) -> list[Group]:
    """Return the largest groups that could be stacked. `stack_over` may name part of a mapping."""
    found: dict[str, list[Run]] = {}
    for run in runs:
        declaration, key = plan.declarations[run.trainable], None
        if declaration.stacks:
            free = tuple(f"{name}." for name in declaration.stack_over)
            fixed = {n: value for n, value in leaves(run.params) if not f"{n}.".startswith(free)}
            key = exact([run.trainable, run.evaluation, fixed, run.parents])
        found.setdefault(key or run.run_id, []).append(run._replace(stack_key=key))
    return list(map(tuple, found.values()))


def _limit(plan: Plan, run: Run, layout: Layout) -> int:
    declaration = plan.declarations[run.trainable]
    if plan.spec.stack != "auto":
        return plan.spec.stack if declaration.stacks else 1
    with plan.project.as_working_directory():
        return declaration.stack_limit(run.params, layout.device_for(run.kind))


def _described(plan: Plan, group: Group) -> dict[str, Any]:
    first, declaration = group[0], plan.declarations[group[0].trainable]
    values = {name: {exact(r.params.get(name)) for r in group} for name in plan.varying}
    differing = [name for name, found in values.items() if len(found) > 1]
    shared = {name: value for name, value in first.params.items() if name not in differing}
    if len({run.seed for run in group}) > 1:
        differing.append("seed")
    label = plan.label(first._replace(params=shared)).rpartition(" seed=")[0]
    described: dict[str, Any] = {
        "label": f"{first.stage}: {label}" if first.stage else label,
        "over": differing,
        "run_ids": [run.run_id for run in group],
    }
    if plan.spec.stack == "auto":
        described["limits"] = {d: declaration.stack_limit(first.params, d) for d in ("cpu", "cuda")}
    return described
