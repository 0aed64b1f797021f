"""The dashboard's sources: what they hold now, read again only when they have changed."""

import contextlib
import hashlib
import threading
import time
from typing import Any

import pandas as pd
from pyarrow.fs import FileSelector

import analysis
from analysis.options import ReadOptions
from analysis.output.styles import Worn
from analysis.record import Sweep, is_sweep
from analysis.record import folder as paths
from analysis.record.caching import CachingSweep
from analysis.selection.curves import Folders
from sweeper.control.status import read_status
from sweeper.gpus import usage
from sweeper_common.errors import InputError

_BUSY_SHARE = 0.1  # The most of a core that the dashboard spends on looking for changes.
_RESULTS = (paths.MANIFEST, paths.PLAN, paths.RESULTS, paths.DECISION, paths.LEDGER, paths.STAGES)


class Sources:
    """Some paths or URIs. Raises `InputError` if they cannot be read.

    `version` changes with their results, and `live` with the curves of unfinished runs too.
    """

    def __init__(self, locations: list[str], options: ReadOptions) -> None:
        self.locations, self.options = locations, options
        self._places = [paths.canonical(each.removeprefix("sqlite:///")) for each in locations]
        self.sweeps = list(map(CachingSweep, filter(is_sweep, dict.fromkeys(self._places))))
        self.are_sweeps = len(self.sweeps) == len(set(self._places))
        self._lock, self._due = threading.Lock(), 0.0
        self._pulse: dict[str, Any] = {}
        self._look()
        self._frames = {"load": (self.version, analysis.load(*locations, **options))}
        self._folders: Folders | None = None
        self.worn: Worn = {}  # The colours that groups have had in Curves.

    def runs(self) -> pd.DataFrame:
        """Return what `analysis.load` does."""
        return self._frame("load")

    def steps(self) -> Folders | pd.DataFrame:
        """Return a source for `plot_curves`. Of folders, it reads only the steps that it needs."""
        if not self.are_sweeps:
            return self._frame("load_history")
        with self._lock:
            self._look()  # Unfinished runs are read as they are now, so the others must be too.
        runs = self.runs()
        if not self._folders or self._folders.runs is not runs:
            for sweep in self.sweeps:
                sweep.renew(runs)
            self._folders = Folders(runs, self.sweeps)
        return self._folders

    def pulse(self) -> dict[str, Any]:
        """Return the versions and each sweep's status, or the `error` that hides them."""
        with self._lock:
            if (began := time.monotonic()) >= self._due:
                used = time.thread_time()
                try:
                    self._look()
                    self._pulse = {"sweeps": list(map(_status, self.sweeps))}
                except (InputError, OSError) as error:
                    self._pulse = {"sweeps": [], "error": str(error)}
                self._due = began + max(0.5, (time.thread_time() - used) / _BUSY_SHARE)
            known = {"names": self.locations, "version": self.version, "live": self.live}
            return self._pulse | known

    def _frame(self, reader: str) -> pd.DataFrame:
        if self._frames.get(reader, [None])[0] != (version := self.version):
            self._frames.pop(reader, None)
            frame = getattr(analysis, reader)(*self.locations, **self.options | {"quiet": True})
            is_history = reader == "load_history"
            self._frames[reader] = version, analysis.with_unfinished(frame) if is_history else frame
        return self._frames[reader][1]

    def _look(self) -> None:
        sweeps = {str(sweep): sweep for sweep in self.sweeps}
        results, live = [], []
        for place in self._places:
            if place in sweeps:
                results.append(_stamps(sweeps[place], _RESULTS, (paths.RUNS, paths.SEARCHES)))
                live.append(_stamps(sweeps[place], (), (paths.UNFINISHED,)))
            else:
                results.append(_stamps_of_all(place))
        self.version, self.live = _digest(results), _digest([results, live])


def _status(sweep: Sweep) -> dict[str, Any]:
    found = read_status(sweep)
    return {**found, "gpu_usage": list(map(usage.sentence, found["gpu_usage"]))}


def _stamps(sweep: Sweep, files: tuple[str, ...], folders: tuple[str, ...]) -> list[Any]:
    """On a disk, each write renames a file into its folder, which changes the folder's own time."""
    (filesystem, root), is_local = sweep.located(), bool(sweep.local)
    found = filesystem.get_file_info([f"{root}/{n}" for n in files + (folders if is_local else ())])
    for name in () if is_local else folders:
        found += filesystem.get_file_info(FileSelector(f"{root}/{name}", allow_not_found=True))
    # A file system's clock may be too coarse to tell a later write from the last one.
    return [(e.size, e.mtime_ns, time.time_ns() - (e.mtime_ns or 0) < 2e9) for e in found]


def _stamps_of_all(place: str) -> list[Any]:
    filesystem, path = paths.locate(place)
    found = filesystem.get_file_info([path, f"{path}-wal"])  # SQLite writes to that one first.
    if not found[0].is_file:
        with contextlib.suppress(OSError):
            found += filesystem.get_file_info(FileSelector(path, recursive=True))
    return [(each.path, each.size, each.mtime_ns) for each in found if each.is_file]


def _digest(value: Any) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:12]
