"""How today's plan differs from what a sweep folder holds."""

import logging
from collections.abc import Iterator
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from analysis import record
from analysis.record import Sweep
from search_spaces import Spec
from search_spaces.identity import canonical, exact
from sweeper.planning.plan import Plan
from sweeper.project import staleness
from sweeper.project.staleness import Staleness
from sweeper.runs import Run
from sweeper_common.errors import InputError

log = logging.getLogger(__name__)


def announce(
    folder: Sweep, plan: Plan, runs: list[Run], earlier: dict[str, Any], results: pa.Table
) -> None:
    """Log how the plan differs from what the folder holds, and give older runs new parameters.

    Raises `InputError` if a parameter has the name of a metric of earlier runs.
    """
    roles = record.describe(results)["roles"]
    for name in plan.parameter_names:
        if roles.get(record.column_of(name)) == "metric":
            raise InputError(f"{name} is a metric of earlier runs here: rename the parameter")
    notes, _ = compare(folder, plan, runs, earlier, results)
    for note in notes + _record_new_parameters(folder, plan, runs, results):
        log.info("note: %s", note)


def compare(
    folder: Sweep, plan: Plan, runs: list[Run], manifest: dict[str, Any], results: pa.Table
) -> tuple[list[str], int]:
    """Return sentences on how the plan differs from the folder, and the number of stale runs."""
    # A search that goes on has not yet asked again for its runs on fresh seeds.
    earlier = folder.plan().to_pylist() if plan.spec.search else []
    run_ids = pa.array([*earlier, *(run.run_id for run in runs)], pa.string())
    planned = results.filter(pc.is_in(results["run_id"], run_ids))
    notes = list(_changed_keys(plan, manifest))
    if not plan.spec.search and (others := len(results) - len(planned)):
        notes.append(
            f"{others} earlier runs are not part of this spec: they stay, under their own ids"
        )
    notes += _changed_defaults(plan, manifest)
    if stale := Staleness(folder, manifest, plan.project.folder, plan.code).of(planned):
        notes.append(staleness.advice(len(stale), staleness.changed_since(stale), str(folder)))
    return notes, len(stale)


def _changed_keys(plan: Plan, manifest: dict[str, Any]) -> Iterator[str]:
    # Through `Spec`, so that a key which is newer than the folder gets its default.
    specs = [spec.model_dump() for spec in (Spec.model_validate(manifest["spec"]), plan.spec)]
    both_search = all(spec["search"] for spec in specs)
    before, now = (_flat(spec, both_search) for spec in specs)
    added = specs[0]["stages"].keys() ^ specs[1]["stages"].keys()
    for name in sorted(added):
        yield f"the stage {name} is {'new' if name in specs[1]['stages'] else 'gone'}"
    for key in before | now:
        was, new = (side.get(key, "not set") for side in (before, now))
        if was != new and key.partition(".")[0] not in added:
            yield f"the spec has changed: {key} was {was:.200}, and is now {new:.200}"


def _changed_defaults(plan: Plan, manifest: dict[str, Any]) -> Iterator[str]:
    for trainable, declaration in plan.declarations.items():
        for name, was in manifest["defaults"].get(trainable, {}).items():
            if exact(new := declaration.defaults.get(name, was)) != exact(was):
                yield f"the default of {name} was {exact(was):.200}, and is now {exact(new):.200}"
        for name, new in declaration.newer_defaults.items():
            yield (
                f"the default of {name} is now {exact(new):.200}. This sweep goes on with "
                f"{exact(declaration.defaults[name]):.200}; `sweeper run` would use the new one"
            )


def _record_new_parameters(
    folder: Sweep, plan: Plan, runs: list[Run], results: pa.Table
) -> list[str]:
    """Give finished runs the defaults of parameters that are newer than they are, and say so."""
    today = {run.run_id: run.params for run in runs}
    lacking: dict[str, list[str]] = {}
    for name in plan.with_defaults:
        run_ids = results["run_id"]
        if (column := record.column_of(name)) in results.schema.names:
            run_ids = run_ids.filter(pc.is_null(results[column]))
        for run_id in run_ids.to_pylist():
            if today.get(run_id, {}).get(name) is not None:
                lacking.setdefault(run_id, []).append(name)
    gained: dict[str, dict[str, Any]] = {}
    for run_id, names in lacking.items():
        run = folder.read_run(run_id)
        for name in names:
            if run and name not in run.params:  # in the table, a value of None looks the same
                gained.setdefault(name, {})[run_id] = today[run_id][name]
    if gained:
        folder.add_new_parameters(gained)
    return [
        f"{len(by_run)} finished runs are older than {name}, and count as having its default"
        for name, by_run in gained.items()
    ]


def _flat(spec: dict[str, Any], search_by_key: bool) -> dict[str, Any]:
    nested = ("params", "grid", "stages", "variants")
    flat = {key: value for key, value in spec.items() if key not in nested}
    for name, variant in spec.get("variants", {}).items():
        flat[f"variants.{name}"] = {key: value for key, value in variant.items() if value}
    if search_by_key:
        flat |= {f"search.{key}": value for key, value in flat.pop("search").items()}
    values = {name: exact(value) for name, value in (spec["params"] | spec["grid"]).items()}
    for name, stage in spec.get("stages", {}).items():
        values |= {f"{name}.{key}": text for key, text in _flat(stage, False).items()}
    return {key: canonical(value) for key, value in flat.items()} | values
