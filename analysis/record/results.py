"""The results table: one row for each finished run.

`results.parquet` is only a cache of the run files. A reader takes the rows that still hold and
reads the other runs from their files, so it is current for a running or killed sweep too.
"""

import json
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cached_property
from itertools import islice
from typing import Any

import pyarrow as pa

from analysis.record import columns, formats, parquet, variants
from analysis.record.folder import NEW_PARAMETERS, PARAMETERS, RESULTS, Folder
from analysis.record.ledger import Ledger
from analysis.record.runs import FIXED_COLUMNS, REPORTED, RunRecord, parameter_columns

_FIXED = pa.schema({name: kind for name, (_, kind) in FIXED_COLUMNS.items()})
_EXACT = pa.schema(dict.fromkeys(("run_id", "phase", "params", "lineage"), pa.string()))
_NO_ROWS = parquet.described(pa.Table.from_batches([], _FIXED), {})  # `empty_table` loads pandas.
_ROWS_AT_A_TIME = 1000


class Results:
    """The folder's runs at one moment.

    `cached` has the stored rows that still hold. `fresh` has the prefix of the path of each
    other run's file, by id. `orphaned` counts the stored rows whose run file was deleted.
    """

    def __init__(
        self,
        folder: Folder,
        manifest: dict[str, Any],
        plan: pa.Array,
        ledger: Ledger,
        list_runs: Callable[[], list[str]],
        read_runs: Callable[[Mapping[str, str]], Iterator[RunRecord]],
    ) -> None:
        import pyarrow.compute as pc

        self.folder, self.manifest, self.plan, self.read_runs = folder, manifest, plan, read_runs
        self._gained = folder.read_json(NEW_PARAMETERS) or {}
        # The table is read before the files are listed, so that a new row never lacks its file.
        stored = parquet.read(folder, RESULTS)
        stored = _NO_ROWS if stored is None else stored
        on_file = {*list_runs(), *ledger.pending}
        self.orphaned = len(set(stored["run_id"].to_pylist()) - on_file)
        rows = _reusable(folder, stored, manifest["scores"])
        # Only a retry of a failed run, or a correction, ever replaces a run file.
        settled = pc.is_in(rows["run_id"], _ids(on_file - {*ledger.pending, *ledger.evaluating}))
        self.cached = rows.filter(pc.and_(settled, pc.not_equal(rows["status"], "failed")))
        others = _ids(on_file.difference(self.cached["run_id"].to_pylist()))
        roots = (
            (i, ledger.root_of(i)) for i in others.take(plan_order(others, self.plan)).tolist()
        )
        self.fresh = {run_id: root for run_id, root in roots if root is not None}
        self._is_whole = len(self.cached) == len(stored) and not self.fresh and not self._gained

    @cached_property
    def table(self) -> pa.Table:
        """One row for each run, in the order of the spec, then the runs of earlier specs."""
        if self.orphaned:
            warnings.warn(
                f"{self.orphaned:,} rows of {RESULTS} in {self.folder} have no file in runs/, so "
                "those runs count as not done; to read them all the same, name that table itself",
                stacklevel=2,
            )
        table = self.cached if self._is_whole else self._rows[0]
        table = table.take(plan_order(table["run_id"], self.plan))
        if not self._is_whole:
            table = assemble(table, self.exact)
        roles = parquet.describe(table)["roles"] or _roles([], [])
        return variants.labelled(parquet.described(table, roles, self.manifest), self.folder)

    @cached_property
    def exact(self) -> pa.Table:
        """Each run's id, its phase as it ran, and its parameters as JSON, which keeps their types.

        `lineage` is JSON for a run with `parents` or a `trained_at`. Unlike the other tables, this
        one has no fixed order.
        """
        import pyarrow.compute as pc

        stored = parquet.read(self.folder, PARAMETERS) or _EXACT.empty_table()
        known = stored.filter(pc.is_in(stored["run_id"], self.cached["run_id"]))
        lacking = set(self.cached["run_id"].to_pylist()).difference(known["run_id"].to_pylist())
        read = tables_of(self.read_runs(dict.fromkeys(lacking, "")))[1]
        table = columns.stack([known, read, self._rows[1]])
        if not self._gained:
            return table
        texts = []
        for run_id, text in columns.rows_of(table, "run_id", "params"):
            gained = {n: by_run[run_id] for n, by_run in self._gained.items() if run_id in by_run}
            if gained:
                own = json.loads(text)
                text = json.dumps(own | gained | own)
            texts.append(text)
        return table.set_column(2, "params", pa.array(texts, pa.string()))

    @cached_property
    def _rows(self) -> tuple[pa.Table, pa.Table]:
        roles = parquet.describe(self.cached)["roles"]
        metrics = columns.stored_metrics(self.cached, (n for n in roles if roles[n] == "metric"))
        cached = pa.table({name: self.cached[name] for name in FIXED_COLUMNS} | metrics)
        rows, exact = tables_of(self.read_runs(self.fresh))
        return columns.stack([cached, rows]), exact


def with_current_phases(table: pa.Table, confirming: set[str], in_grid: set[str]) -> pa.Table:
    """Set each search run's phase to what it is now: a longer search may replace a winner."""
    phases = table["phase"].to_pylist()
    for row, run_id in enumerate(table["run_id"].to_pylist()):
        if phases[row] != "grid":
            unconfirmed = "grid" if run_id in in_grid else "search"
            phases[row] = "confirm" if run_id in confirming else unconfirmed
    position = table.schema.get_field_index("phase")
    return table.set_column(position, "phase", pa.array(phases, pa.string()))


def plan_order(run_ids: pa.Array, plan: pa.Array) -> pa.Array:
    """Return the indices that put runs in the plan's order, and then the others by id."""
    import pyarrow.compute as pc

    keys = pa.table({"at": pc.index_in(run_ids, plan), "run_id": run_ids})
    return pc.sort_indices(keys, [("at", "ascending"), ("run_id", "ascending")])


def tables_of(records: Iterable[RunRecord]) -> tuple[pa.Table, pa.Table]:
    """Return the fixed columns and metrics of some runs, and their exact parameters.

    The records are read one by one, so their histories are never in memory together.
    """
    rows = (
        (run.fixed_columns(), run.metric_columns(), json.dumps(run.params), _lineage(run))
        for run in records
    )
    tables, exact = [_FIXED.empty_table()], [_EXACT.empty_table()]
    while chunk := list(islice(rows, _ROWS_AT_A_TIME)):
        fixed, metrics, *texts = zip(*chunk, strict=True)
        head = pa.table([_typed(f, [row[f.name] for row in fixed]) for f in _FIXED], schema=_FIXED)
        tables.append(pa.table({n: head[n] for n in FIXED_COLUMNS} | columns.from_metrics(metrics)))
        exact.append(pa.table([head["run_id"], head["phase"], *texts], schema=_EXACT))
    return columns.stack(tables), columns.stack(exact)


def _lineage(run: RunRecord) -> str | None:
    trained_at = run.provenance.get("trained_at")
    return json.dumps([trained_at, run.parents]) if trained_at or run.parents else None


def assemble(rows: pa.Table, exact: pa.Table) -> pa.Table:
    """Make a described table of what `tables_of` gives: fixed columns, parameters, then metrics."""
    import pyarrow.compute as pc

    rows = rows.filter(pc.is_in(rows["run_id"], exact["run_id"]))
    texts = exact["params"].take(pc.index_in(rows["run_id"], exact["run_id"]))
    encoded = texts.combine_chunks().dictionary_encode()
    configs = [parameter_columns(json.loads(text)) for text in encoded.dictionary.to_pylist()]
    parameters = {n: v.take(encoded.indices) for n, v in columns.from_parameters(configs).items()}
    names = [name for name in rows.schema.names if name not in FIXED_COLUMNS]
    names.sort(key=lambda name: name.startswith(REPORTED))
    metrics = {new: rows[old] for old, new in zip(names, columns.joined_names(names), strict=True)}
    table = pa.table({name: rows[name] for name in FIXED_COLUMNS} | parameters | metrics)
    return parquet.described(table, _roles(parameters, metrics))


def _typed(field: pa.Field, values: list[Any]) -> pa.Array:
    # An error's text may hold bytes that are not UTF-8, which `column` escapes.
    is_text = field.type == pa.string()
    return columns.column(values).cast(field.type) if is_text else pa.array(values, field.type)


def _reusable(folder: Folder, stored: pa.Table, scores: dict[str, Any]) -> pa.Table:
    """Return the stored table in today's shape, or no rows if it cannot be brought into it."""
    about = parquet.describe(stored)
    if about.get("scores", {}) != scores:
        return _NO_ROWS
    joined = set(about.get("inherited", ()))  # These are taken from the parents' rows anew.
    about["roles"] = {name: role for name, role in about["roles"].items() if name not in joined}
    if not len(stored) or (table := formats.upgrade_results(folder, stored, about)) is None:
        return _NO_ROWS
    roles = about["roles"] | _roles([], [])
    return parquet.described(table, {name: roles[name] for name in table.schema.names})


def _roles(parameters: Iterable[str], metrics: Iterable[str]) -> dict[str, str]:
    fixed = {name: role for name, (role, _) in FIXED_COLUMNS.items()}
    return fixed | dict.fromkeys(parameters, "parameter") | dict.fromkeys(metrics, "metric")


def _ids(run_ids: Iterable[str]) -> pa.Array:
    return pa.array(list(run_ids), pa.string())
