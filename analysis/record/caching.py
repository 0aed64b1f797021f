"""A sweep folder for a reader that draws many figures, and should read each run's steps once."""

import tempfile
from collections.abc import Collection
from typing import IO, Any

import pandas as pd
import pyarrow as pa

from analysis.record.folder import HISTORY, Location, download
from analysis.record.history import History, arrays_of
from analysis.record.runs import SOURCE_PATH
from analysis.record.sweep import Sweep

_MOST_BYTES = 400_000_000  # Of all that Arrow holds in this process, which includes the steps.
_Steps = tuple[History, tuple[str, ...]]  # A run's steps, and the names of all metrics.


class CachingSweep(Sweep):
    """Keeps the steps that it has read until `renew` finds them outdated. It is for one thread."""

    def __init__(self, location: Location) -> None:
        super().__init__(location)
        self._kept: dict[frozenset[str], dict[str, _Steps]] = {}  # By `wanted`, and then by run.
        self._versions: set[tuple[str, int, int]] = set()
        self._copy: IO[bytes] | None = None  # Of the history table in an object store.
        self._copied: tuple[int, Any] | None = None  # The version that it has.

    def renew(self, runs: pd.DataFrame) -> None:
        """Forget the steps of all runs that may have changed, given the table of runs as it is now.

        A correction counts as a change to all, since it can bring back an earlier `finished_at`.
        """
        own = runs.reindex(columns=["run_id", "finished_at", SOURCE_PATH]).dropna()
        own, corrections = own[own[SOURCE_PATH] == str(self)], len(self.ledger().entries)
        times = zip(own["run_id"].tolist(), own["finished_at"].astype("int64"), strict=True)
        versions = {(run_id, time, corrections) for run_id, time in times}
        same, self._versions = {run_id for run_id, *_ in versions & self._versions}, versions
        for kept in self._kept.values():
            for run_id in kept.keys() - same:
                del kept[run_id]

    def histories(
        self, run_ids: Collection[str], wanted: Collection[str]
    ) -> tuple[dict[str, History], list[str]]:
        kept = self._kept.setdefault(frozenset(wanted), {})
        if lacking := [run_id for run_id in run_ids if run_id not in kept]:
            kept |= self._read_steps(lacking, wanted)
            if pa.total_allocated_bytes() > _MOST_BYTES:
                self._kept = {}
        every = dict.fromkeys(kept[run_id][1] for run_id in run_ids)
        names = list(dict.fromkeys(name for own in every for name in own))
        return {run_id: kept[run_id][0] for run_id in run_ids}, names

    def _read_steps(self, run_ids: list[str], wanted: Collection[str]) -> dict[str, _Steps]:
        results = self.snapshot()
        in_table = not set(run_ids).isdisjoint(results.cached["run_id"].to_pylist())
        if not self.local and (in_table or not self._copy):  # Else only its names are needed.
            self._update_copy()
        found, names = arrays_of(results, run_ids, wanted, self._copy)
        known = tuple(names)
        return {run_id: (found.get(run_id, {}), known) for run_id in run_ids}

    def _update_copy(self) -> None:
        """Download the history table if it has changed. Even a kill leaves no file behind."""
        with self._explained(HISTORY, "read"):
            if not self.exists(HISTORY):
                self._copy = self._copied = None
                return
            with self._filesystem.open_input_file(path := self._path(HISTORY)) as stored:
                if self._copied == (stored.size(), stored.metadata()):
                    return
            copy = tempfile.TemporaryFile()  # noqa: SIM115
            self._copied, self._copy = download(self._filesystem, path, copy), copy
