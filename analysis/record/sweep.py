"""`Sweep`: everything that a sweep folder stores, read and written through one object."""

import contextlib
import json
import warnings
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from typing import TYPE_CHECKING, Any, TypeVar

import pyarrow as pa

from analysis.record import decision_log, formats, history, parquet, stages, unfinished, variants
from analysis.record import folder as paths
from analysis.record.decision_log import DecisionLog
from analysis.record.folder import Folder, Location, RecordError
from analysis.record.ledger import Ledger, root_of_entry
from analysis.record.results import Results, with_current_phases
from analysis.record.runs import STOPPING_RULE, RunRecord, stopping_rule, time_text
from analysis.record.search_log import SearchLog, cell_keys
from analysis.record.unfinished import BegunRun, UnfinishedRun

if TYPE_CHECKING:
    import pandas as pd

T = TypeVar("T")
_WRONG_SHAPE = (ValueError, TypeError, KeyError, AttributeError)
_FILES_AT_A_TIME = 16
_CHANGED_IN_PLACE = (paths.LOGS, paths.FILES)


class Sweep(Folder):
    """A sweep folder at a path or URI. It caches nothing, so every call reads what is there now.

    Methods raise `RecordError` if the folder is no sweep, or a file is damaged or too new, and
    `StorageError` if the disk or store fails. A `root` is the prefix of a run that was set aside.
    Runs are read with the scores that the folder's spec defines, or else with these `scores`.
    """

    def __init__(self, location: Location, scores: dict[str, Any] | None = None) -> None:
        super().__init__(location)
        self._scores = scores

    # The spec and what it asks for.

    def manifest(self) -> dict[str, Any]:
        """Return the content of `sweep.json`."""
        manifest = self.read_json(paths.MANIFEST)
        if not isinstance(manifest, dict) or not isinstance(manifest.get("format_version"), int):
            raise RecordError(f"{self} is not a sweep folder: it has no valid {paths.MANIFEST}")
        formats.check_version(manifest["format_version"], str(self))
        return formats.upgrade_manifest(manifest)

    def write_manifest(self, manifest: dict[str, Any]) -> None:
        """Store the manifest, which makes this folder a sweep."""
        content = manifest | {"format_version": formats.FORMAT_VERSION}
        self.write(paths.MANIFEST, json.dumps(content, indent=1).encode())

    def plan(self) -> pa.Array:
        """Return the ids of the runs that the latest spec asks for, or its search has so far."""
        run_ids = [run_id for log in self.planned_searches() for run_id in log.run_ids()]
        decision = self.planned_decision()
        manifest = self.manifest()
        if (decision or manifest["searching"]) and not stages.is_staged(manifest):
            run_ids += decision.asked_ids() if decision else []
            return pa.array(list(dict.fromkeys(run_ids)), pa.string())
        plan = parquet.read(self, paths.PLAN)
        return pa.array([], pa.string()) if plan is None else plan["run_id"].combine_chunks()

    def write_plan(self, run_ids: list[str]) -> None:
        """Store the ids of a grid's runs. A search and `decide` have their own logs."""
        table = pa.table({"run_id": pa.array(run_ids, pa.string())})
        parquet.write(self, paths.PLAN, parquet.described(table, {"run_id": "key"}))

    # Finished runs.

    def run_ids(self, root: str = "") -> list[str]:
        """Return the ids of the runs that have a run file."""
        names = self.names(root + paths.RUNS)
        return [n.removesuffix(".json") for n in names if n.endswith(".json") and n[0] != "."]

    def read_run(self, run_id: str, root: str = "") -> RunRecord | None:
        """Return a run's record, or None. A damaged file counts as absent, so the run is redone."""
        record = self._stored_run(run_id, root)
        return record and record.with_scores(self._definitions())

    def _definitions(self) -> dict[str, Any]:
        if self._scores is not None:
            return self._scores
        return self.manifest()["scores"] if self.exists(paths.MANIFEST) else {}

    def _stored_run(self, run_id: str, root: str) -> RunRecord | None:
        name = f"{root}{paths.RUNS}/{run_id}.json"
        if (data := self.read(name)) is None:
            return None
        try:
            return self._parsed(RunRecord, name, json.loads(data))
        except RecordError:
            raise
        except _WRONG_SHAPE:
            warnings.warn(f"{name} in {self} is damaged: that run counts as not done", stacklevel=2)
            return None

    def read_runs(self, roots: Mapping[str, str]) -> Iterator[RunRecord]:
        """Yield the records of these ids, each read from under its root, a few at a time."""
        wanted, scores = list(roots.items()), self._definitions() if roots else {}
        with ThreadPoolExecutor(_FILES_AT_A_TIME) as pool:
            each = map if self.local else pool.map
            for start in range(0, len(wanted), _FILES_AT_A_TIME):
                chunk = wanted[start : start + _FILES_AT_A_TIME]
                for record in filter(None, each(lambda pair: self._stored_run(*pair), chunk)):
                    yield record.with_scores(scores)

    def write_run(self, record: RunRecord) -> None:
        """Store a finished run."""
        self._store(f"{paths.RUNS}/{record.run_id}.json", record.fields())

    def rewrite_runs(self, records: Iterable[RunRecord]) -> None:
        """Replace the files of finished runs in place. Only the holder of the lock may."""
        self.remove(paths.RESULTS)  # After a kill, readers then take every row from its run file.
        for record in records:
            self.write_run(record)
        self.write_tables()

    def run_dir(self, run_id: str) -> str:
        """Return the path or URI of the folder with the files that a run left."""
        base, mark, query = (self.location, "", "") if self.local else self.location.partition("?")
        return f"{base}/{paths.FILES}/{run_id}{mark}{query}"

    def add_new_parameters(self, values: dict[str, dict[str, Any]]) -> None:
        """Store the defaults of parameters that a trainable gained, by name and then by run id.

        A run that finished before keeps its id, and stands for the run with the default. Its row
        must show that value, or it would be set apart from the later seeds of its configuration.
        """
        stored = self.read_json(paths.NEW_PARAMETERS) or {}
        for name, by_run in values.items():
            stored.setdefault(name, {}).update(by_run)
        self.write_json(paths.NEW_PARAMETERS, stored)

    def pictures(self, run_ids: Iterable[str]) -> dict[str, dict[str, bytes]]:
        """Return the PNG files of these runs, by run id and then by name."""
        found: dict[str, dict[str, bytes]] = {run_id: {} for run_id in run_ids}
        for file in sorted(self.names(paths.PICTURES)):
            run_id, _, name = file.removesuffix(".png").partition(".")
            if run_id in found and (data := self.read(f"{paths.PICTURES}/{file}")):
                found[run_id][name] = data
        return {run_id: pictures for run_id, pictures in found.items() if pictures}

    def write_picture(self, run_id: str, name: str, png: bytes) -> None:
        """Store one of a run's pictures."""
        self.write(f"{paths.PICTURES}/{run_id}.{name}.png", png)

    # Tables.

    def snapshot(self) -> Results:
        """Return the finished runs at this moment, from which the tables are made."""
        manifest, plan, ledger = self.manifest(), self.plan(), self.ledger()
        return Results(self, manifest, plan, ledger, self.run_ids, self.read_runs)

    def results_table(self) -> pa.Table:
        """Return one row for each finished run, in the order of the spec."""
        return self._results_table(self.snapshot())

    def results_frame(self) -> "pd.DataFrame":
        """Return `results_table` as a DataFrame."""
        return parquet.as_frame(self.results_table(), self)

    def history_frame(self) -> "pd.DataFrame":
        """Return one row for each step of each finished run."""
        return parquet.as_frame(history.history_table(self.snapshot()), self)

    def histories(
        self, run_ids: Collection[str], wanted: Collection[str]
    ) -> tuple[dict[str, history.History], list[str]]:
        """Return the `wanted` step metrics of some finished runs, and the names of all."""
        return history.arrays_of(self.snapshot(), run_ids, wanted)

    def write_tables(self) -> None:
        """Bring the Parquet files up to date with the run files."""
        results = self.snapshot()
        table = self._results_table(results)
        history.write_history(results)
        parquet.write(self, paths.PARAMETERS, parquet.described(results.exact, {}))
        parquet.write(self, paths.RESULTS, table)  # Last, as its rows say what the others cover.

    def _results_table(self, results: Results) -> pa.Table:
        table, manifest = results.table, results.manifest
        if logs := self.searches() if manifest["searches"] else []:
            confirming = {run_id for log in logs for run_id in log.confirming}
            in_grid = set() if manifest["searching"] else set(results.plan.to_pylist())
            if manifest["searching"] and (decision := self.read_decision()):
                confirming |= decision.further_seeds(confirming)
            table = with_current_phases(table, confirming, in_grid)
        about: dict[str, Any] = decision_log.metadata(self.planned_decision(), manifest, table)
        if planned := [log for log in logs if log.search_id in manifest["searching"]]:
            cells = zip(planned, cell_keys(planned), strict=True)
            about["without_winner"] = [keys for log, keys in cells if keys and not log.confirming]
        table = parquet.described(table, parquet.describe(table)["roles"], manifest, **about)
        if "decision" in about:  # A column, unlike the metadata, survives `pd.concat`.
            rule = stopping_rule(about["decision"])
            table = parquet.with_provenance(table, STOPPING_RULE, pa.repeat(rule, len(table)))
        return stages.joined(table, self, results.exact) if manifest["stages"] else table

    # Searches and `decide`.

    def read_search(self, search_id: str) -> SearchLog | None:
        """Return the log of one cell's search, or None."""
        return self._read_as(SearchLog, f"{paths.SEARCHES}/{search_id}.json")

    def write_search(self, log: SearchLog) -> None:
        """Store the log of one cell's search."""
        self._store(f"{paths.SEARCHES}/{log.search_id}.json", log.fields())

    def searches(self) -> list[SearchLog]:
        """Return the last search of every cell that was ever tuned here."""
        search_ids = self.manifest()["searches"].values()
        return list(filter(None, map(self.read_search, search_ids)))

    def planned_searches(self) -> list[SearchLog]:
        """Return the searches that the latest spec asks for."""
        return list(filter(None, map(self.read_search, self.manifest()["searching"])))

    def read_decision(self) -> DecisionLog | None:
        """Return the last question that `decide` ran here, or None."""
        return self._read_as(DecisionLog, paths.DECISION)

    def write_decision(self, log: DecisionLog) -> None:
        """Store the question of `decide`, and the runs that it has asked for."""
        self._store(paths.DECISION, vars(log))

    def planned_decision(self) -> DecisionLog | None:
        """Return the question if the latest spec has `decide`, or else None."""
        return self.read_decision() if self.manifest()["spec"].get("decide") else None

    # Runs that have not finished. These files are not flushed, so a power cut can tear them.

    def read_begun(self, run_id: str) -> BegunRun | None:
        """Return the note of a run that has begun, or None."""
        with contextlib.suppress(RecordError):
            return self._read_as(BegunRun, f"{paths.FILES}/.{run_id}.json")
        return None

    def begun_runs(self) -> list[BegunRun]:
        """Return the notes of all runs that are under way, were stopped, or have failed."""
        notes = [name for name in self.names(paths.FILES) if name.startswith(".")]
        return list(filter(None, (self.read_begun(n[1:].removesuffix(".json")) for n in notes)))

    def write_begun(self, run: BegunRun) -> None:
        """Store the note of a run that has begun."""
        self._store(f"{paths.FILES}/.{run.run_id}.json", vars(run), durable=False)

    def remove_begun(self, run_id: str) -> None:
        """Delete a run's note, once its record says the same."""
        self.remove(f"{paths.FILES}/.{run_id}.json")

    def unfinished_ids(self) -> set[str]:
        """Return the ids of the runs that have curves under `unfinished/`."""
        return {name.removesuffix(".json") for name in self.names(paths.UNFINISHED)}

    def write_unfinished(self, run: UnfinishedRun) -> None:
        """Store a run's curves so far."""
        self._store(f"{paths.UNFINISHED}/{run.run_id}.json", vars(run), durable=False)

    def remove_unfinished(self, run_id: str) -> None:
        """Delete a run's curves so far, if they are there."""
        self.remove(f"{paths.UNFINISHED}/{run_id}.json")

    def unfinished_frame(self) -> "pd.DataFrame":
        """Return a row for each kept step of each run that is in progress or was stopped."""
        manifest, run_ids, runs = self.manifest(), self.unfinished_ids(), []
        for run_id in sorted(run_ids.difference(self.run_ids()) if run_ids else ()):
            with contextlib.suppress(RecordError):
                runs.append(self._read_as(UnfinishedRun, f"{paths.UNFINISHED}/{run_id}.json"))
        table = unfinished.table_of(list(filter(None, runs)), manifest)
        table = variants.labelled(table, self)
        if manifest["stages"]:
            results, begun = self.snapshot(), {b.run_id: b.parents for b in self.begun_runs()}
            table = stages.joined(table, self, results.exact, results.table, begun)
        return parquet.as_frame(table, self)

    # Corrections. They set runs aside under `dropped/`, where nothing is ever deleted.
    # All that writes here needs the folder's lock.

    def ledger(self) -> Ledger:
        """Return the ledger, which is empty if nothing was ever corrected."""
        return self._read_as(Ledger, paths.LEDGER) or Ledger()

    def set_aside_ids(self) -> list[str]:
        """Return the id of each run that was set aside, once for each of its versions."""
        return [i for entry in self.ledger().entries for i in self.run_ids(root_of_entry(entry))]

    def dropped_runs(self, wanted: Callable[[str], bool] = bool) -> Iterator[tuple[str, RunRecord]]:
        """Yield each set-aside run whose id is wanted, with its entry, oldest first."""
        for entry in self.ledger().entries:
            root = root_of_entry(entry)
            for record in self.read_runs(dict.fromkeys(filter(wanted, self.run_ids(root)), root)):
                yield entry, record

    def replace_runs(self, runs: Mapping[str, str | None], reason: str) -> None:
        """Set these runs aside. Each id maps to the entry to restore it from, or to None."""
        if not runs:
            return
        ledger = self.ledger()
        if names := list(self._files_of(runs)):
            root = root_of_entry(ledger.new_entry(reason))
            for name in names:
                self.copy(name, root + name, may_link=True)
        ledger.pending = dict(runs)
        ledger.evaluating = {i: at for i, at in ledger.evaluating.items() if i not in runs}
        self._write_ledger(ledger)
        self.settle()

    def open_evaluation(self, runs: Mapping[str, datetime], purpose: str) -> None:
        """Set copies of these runs aside. Each id maps to the `finished_at` of its old record.

        An unfinished evaluation with the same `purpose` is left to go on. Any other is ended.
        """
        if (ledger := self.ledger()).evaluating and ledger.evaluation == purpose:
            return
        self.close_evaluation()
        ledger = self.ledger()
        if runs:
            self._copy_runs(runs, "", root_of_entry(ledger.new_entry("evaluated again")))
            ledger.evaluating = {run_id: time_text(time) for run_id, time in runs.items()}
            ledger.evaluation = purpose
            self._write_ledger(ledger)

    def close_evaluation(self) -> None:
        """End the open evaluation, if there is one. Readers trust the tables again afterwards."""
        if (ledger := self.ledger()).evaluating:
            self.write_tables()
            ledger.evaluating, ledger.evaluation = {}, None
            self._write_ledger(ledger)

    def settle(self) -> None:
        """Finish a committed correction, and take runs whose files are gone out of the tables."""
        ledger = self.ledger()
        if orphaned := self.snapshot().orphaned:
            entry = ledger.new_entry("the tables had rows whose run files were deleted")
            for name in filter(self.exists, (paths.RESULTS, paths.HISTORY)):
                self.copy(name, root_of_entry(entry) + name, may_link=True)
        if not (orphaned or ledger.pending):
            return
        for name in list(self._files_of(ledger.pending)):
            self.remove(name)
        for run_id in set(self.names(paths.FILES)).intersection(ledger.pending):
            self.remove_folder(f"{paths.FILES}/{run_id}")
        for entry in filter(None, set(ledger.pending.values())):
            run_ids = {run_id for run_id, source in ledger.pending.items() if source == entry}
            self._copy_runs(run_ids, root_of_entry(entry), "")
        self.write_tables()
        ledger.pending = {}
        self._write_ledger(ledger)

    def _write_ledger(self, ledger: Ledger) -> None:
        self._store(paths.LEDGER, vars(ledger))

    def _files_of(self, run_ids: Collection[str], root: str = "") -> Iterator[str]:
        for run_id in set(self.names(root + paths.FILES)).intersection(run_ids):
            for name in self.walk(f"{root}{paths.FILES}/{run_id}"):
                yield name.removeprefix(root)
        for directory in paths.PER_RUN:
            for name in self.names(root + directory):
                if name.partition(".")[0] in run_ids:
                    yield f"{directory}/{name}"

    def _copy_runs(self, run_ids: Collection[str], source: str, target: str) -> None:
        for name in list(self._files_of(run_ids, source)):
            self.copy(source + name, target + name, may_link=not name.startswith(_CHANGED_IN_PLACE))

    def _store(self, name: str, fields: dict[str, Any], durable: bool = True) -> None:
        self.write_json(name, {"format_version": formats.FORMAT_VERSION, **fields}, durable=durable)

    def _read_as(self, kind: type[T], name: str) -> T | None:
        fields = self.read_json(name)
        try:
            return None if fields is None else self._parsed(kind, name, fields)
        except RecordError:
            raise
        except _WRONG_SHAPE as error:
            raise RecordError(f"{name} in {self} is damaged: {error}") from error

    def _parsed(self, kind: type[T], name: str, fields: dict[str, Any]) -> T:
        """Make a dataclass of a file's fields, and ignore those that this release does not know."""
        fields = formats.upgrade_file(self, name, fields)
        known = vars(kind)["__dataclass_fields__"]
        return kind(**{key: value for key, value in fields.items() if key in known})


def is_sweep(location: Location) -> bool:
    """Tell whether a path or URI is a sweep folder."""
    return Folder(location).exists(paths.MANIFEST)


def unfinished_history(location: Location) -> "pd.DataFrame":
    """Return the curves of the runs in a sweep folder that are in progress or were stopped.

    The columns are run_id, trainable, seed, phase, step, the parameters and the step metrics.
    """
    return Sweep(location).unfinished_frame()
