"""The history table: one row for each step of each finished run.

It can be far larger than memory should hold, so it is written in parts, by way of temporary files.
"""

import contextlib
import functools
import itertools
import tempfile
from collections import defaultdict
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import IO

import numpy as np
import pyarrow as pa

from analysis.record import columns, parquet
from analysis.record.folder import HISTORY
from analysis.record.results import Results, plan_order
from sweeper_common.curves import COUNTERS

_KEYS = pa.schema({"run_id": pa.string(), "step": pa.int64()})
_ROWS_AT_A_TIME = 50_000
History = dict[str, np.ndarray]  # A float for each step, by name. It is NaN where none was logged.


def history_table(results: Results) -> pa.Table:
    """Return every step of every finished run."""
    table = columns.stack([_KEYS.empty_table(), *history_parts(results)])
    return _described(table.take(plan_order(table["run_id"], results.plan)), results)


def write_history(results: Results) -> None:
    """Bring `history.parquet` up to date with these results, in bounded memory."""
    import pyarrow.compute as pc

    places: dict[str, list[tuple[int, int, int]]] = defaultdict(list)  # part, first row, rows
    schemas, filled, total = [_KEYS], defaultdict[str, int](int), 0
    with tempfile.TemporaryDirectory(prefix="sweeper-history-") as scratch:
        for number, part in enumerate(history_parts(results)):
            with pa.ipc.new_file(f"{scratch}/{number}", part.schema) as file:
                file.write_table(part)
            start = 0
            for run in pc.value_counts(part["run_id"]).to_pylist():
                places[run["values"]].append((number, start, run["counts"]))
                start += run["counts"]
            schemas.append(part.schema)
            total += len(part)
            for name in part.schema.names:
                filled[name] += len(part) - part[name].null_count
        schema = columns.common_schema(schemas)
        # pandas' types depend on which columns have gaps, so one row stands for that.
        sample = [
            pa.nulls(1, f.type) if filled[f.name] < total else pa.array(["1"]).cast(f.type)
            for f in schema
        ]
        like = _described(pa.table(sample, schema=schema), results)
        run_ids = pa.array(list(places), pa.string())
        ordered = run_ids.take(plan_order(run_ids, results.plan)).to_pylist()
        parts = _gathered(Path(scratch), schema, [place for i in ordered for place in places[i]])
        parquet.write(
            results.folder, HISTORY, like, (p.rename_columns(like.schema.names) for p in parts)
        )


def _described(table: pa.Table, results: Results) -> pa.Table:
    names = columns.joined_names(table.schema.names)
    roles = dict.fromkeys(names, "metric") | dict.fromkeys(_KEYS.names, "key")
    return parquet.described(table.rename_columns(names), roles, results.manifest)


def _gathered(
    scratch: Path, schema: pa.Schema, places: list[tuple[int, int, int]]
) -> Iterator[pa.Table]:
    @functools.lru_cache(maxsize=2)
    def part(number: int) -> pa.Table:
        return columns.cast_to(
            pa.ipc.open_file(pa.memory_map(f"{scratch}/{number}")).read_all(), schema
        )

    slices, size = [], 0
    for number, start, count in places:
        slices.append(part(number).slice(start, count))
        size += count
        if size >= _ROWS_AT_A_TIME:
            yield pa.concat_tables(slices)
            slices, size = [], 0
    if slices:
        yield pa.concat_tables(slices)


def history_parts(results: Results) -> Iterator[pa.Table]:
    """Yield the stored steps that still hold, and then those of the other runs' files."""
    fresh = dict(results.fresh)
    seen: dict[str, int] = {}  # The last step that the stored table has of each run.
    with _if_stored(results):
        for part in _stored_parts(results):
            last = part.group_by("run_id").aggregate([("step", "max")])
            seen.update(columns.rows_of(last, "run_id", "step_max"))
            yield part
    cached = columns.rows_of(results.cached, "run_id", "steps")
    fresh |= {i: "" for i, steps in cached if seen.get(i, 0) < steps}
    keys, steps = [], []
    for record in results.read_runs(fresh):
        done = seen.get(record.run_id, 0)
        for step, metrics in enumerate(record.history[done:], done + 1):
            keys.append((record.run_id, step))
            steps.append(metrics)
            if len(steps) == _ROWS_AT_A_TIME:
                yield _part(keys, steps)
                keys, steps = [], []
    if steps:
        yield _part(keys, steps)


def _part(keys: list[tuple[str, int]], steps: list[columns.Row]) -> pa.Table:
    run_ids, numbers = zip(*keys, strict=True)
    return pa.table({"run_id": run_ids, "step": numbers} | columns.from_metrics(steps))


@contextlib.contextmanager
def _if_stored(results: Results) -> Iterator[None]:
    """Leave the block if the stored table is absent or damaged. The run files then stand in."""
    try:
        yield
    except FileNotFoundError:
        pass
    except parquet.DAMAGE:
        parquet.warn_of_damage(results.folder, HISTORY)


def _stored_parts(results: Results) -> Iterator[pa.Table]:
    import pyarrow.compute as pc
    import pyarrow.parquet as pq

    with results.folder.reading(HISTORY) as source:
        file = pq.ParquetFile(source, page_checksum_verification=True, pre_buffer=False)
        parquet.check_ours(file.schema_arrow, results.folder, HISTORY)
        for group in range(file.num_row_groups):
            part = file.read_row_group(group, use_threads=False)
            if len(part := part.filter(pc.is_in(part["run_id"], results.cached["run_id"]))):
                metrics = columns.stored_metrics(part, part.schema.names[len(_KEYS) :])
                yield pa.table({name: part[name] for name in _KEYS.names} | metrics)


def arrays_of(
    results: Results,
    run_ids: Collection[str],
    wanted: Collection[str],
    copy: IO[bytes] | None = None,
) -> tuple[dict[str, History], list[str]]:
    """Return the `wanted` metrics of some runs, and the names of all numeric ones.

    Of the stored table, or of its `copy`, only those columns are read, and only the row groups
    with those runs.
    """
    import pyarrow.compute as pc
    import pyarrow.parquet as pq

    cached = results.cached.select(["run_id", "steps"])
    cached = cached.filter(pc.is_in(cached["run_id"], pa.array(run_ids, pa.string())))
    lacking = dict(columns.rows_of(cached, "run_id", "steps"))  # The steps yet to be found.
    found: dict[str, list[History]] = defaultdict(list)
    names: list[str] = []
    numbers = functools.cache(lambda count: np.arange(1.0, count + 1))  # Runs share their steps.
    opened = contextlib.nullcontext(copy) if copy else results.folder.reading(HISTORY)
    with _if_stored(results), opened as source:
        file = pq.ParquetFile(
            source, read_dictionary=["run_id"], page_checksum_verification=True, pre_buffer=False
        )
        parquet.check_ours(schema := file.schema_arrow, results.folder, HISTORY)
        names = [f.name for f in list(schema)[len(_KEYS) :] if f.type != pa.string()]
        read = [name for name in names if name in wanted]
        seen = {name: dict[int, np.ndarray]() for name in read if name in COUNTERS}
        for group in range(file.num_row_groups):
            ids = file.read_row_group(group, ["run_id"], False)["run_id"].combine_chunks()
            owners, codes = ids.dictionary.to_pylist(), ids.indices.to_numpy()
            if not any(is_asked := [run_id in lacking for run_id in owners]):
                continue
            part = file.read_row_group(group, read, False)
            if not all(is_asked):  # Slices of the whole group would keep it in memory.
                rows = np.take(is_asked, codes)
                part, codes = part.filter(rows), codes[rows]
            arrays = _floats(dict(zip(part.schema.names, part.columns, strict=True)))
            bounds = [0, *(np.flatnonzero(codes[1:] != codes[:-1]) + 1).tolist(), len(codes)]
            for start, end in itertools.pairwise(bounds):
                lacking[run_id := owners[codes[start]]] -= end - start
                own = {name: values[start:end] for name, values in arrays.items()}
                own |= {name: shared(own[name], known) for name, known in seen.items()}
                found[run_id].append(own | {"step": numbers(end - start)})
    roots = {i: "" for i, steps in lacking.items() if steps > 0}
    roots |= {i: results.fresh[i] for i in run_ids if i in results.fresh}
    for record in results.read_runs(roots):
        steps = record.history
        logged = dict.fromkeys(name for step in steps for name in step)
        names += [n for n in logged if n not in names and _is_number(steps, n)]
        own = columns.from_metrics([{n: s[n] for n in wanted if n in s} for s in steps])
        own = _floats({name: values for name, values in own.items() if name in wanted})
        found[record.run_id] = [own | {"step": numbers(len(steps))}] if steps else []
    return {run_id: _joined(parts) for run_id, parts in found.items() if parts}, ["step", *names]


def shared(values: np.ndarray, by_length: dict[int, np.ndarray]) -> np.ndarray:
    """Return the last array of this length if it is equal, so that many runs can have one."""
    known = by_length.setdefault(len(values), values)
    if values is not known and not np.array_equal(values, known):
        by_length[len(values)] = known = values
    return known


def _joined(parts: list[History]) -> History:
    if len(parts) == 1:
        return parts[0]
    whole = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    return whole | {"step": np.arange(1.0, len(whole["step"]) + 1)}


def _is_number(steps: list[columns.Row], name: str) -> bool:
    return any(isinstance(step.get(name), int | float) for step in steps)


def _floats(arrays: dict[str, pa.Array]) -> History:
    return {
        name: values.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
        for name, values in arrays.items()
    }
