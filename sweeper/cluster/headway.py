"""Tell whether a sweep got any further during a job, so that no job requeues itself in vain."""

import contextlib
import json
from pathlib import Path

from analysis.record import Sweep
from analysis.record.folder import FILES
from sweeper.control.standing import checkpointed
from sweeper_common.files import replacing

_SILENT_TRIES = 10


class Headway:
    """Watches a sweep from the start of a job. `file` has the furthest that each run ever got."""

    def __init__(self, folder: Sweep, file: Path) -> None:
        self.steps: dict[str, int] = {}  # The latest of each run that was seen in progress.
        self._folder, self._file = folder, file
        self._before, self._finished = self._read(), set(folder.run_ids())

    def was_made(self) -> bool:
        """Tell whether a run has finished, or has saved itself further on than ever before."""
        reached, saved = {}, checkpointed(self._folder)
        finished = set(self._folder.run_ids())
        for run_id in self.steps.keys() - finished:
            names = self._folder.names(f"{FILES}/{run_id}")
            if self.steps[run_id] and (run_id in saved or names):  # Every command has some files.
                reached[run_id] = self.steps[run_id]
            elif any(not name.startswith(".") for name in names):
                # A script that reports no steps may yet resume from its files. Nothing shows it.
                reached[run_id] = min(self._before.get(run_id, 0) + 1, _SILENT_TRIES)
        further = {i: steps for i, steps in reached.items() if steps > self._before.get(i, 0)}
        with replacing(self._file) as partial:
            partial.write_text(json.dumps(self._read() | further))
        return bool(further or finished - self._finished or self.steps.keys() & finished)

    def _read(self) -> dict[str, int]:
        with contextlib.suppress(FileNotFoundError):
            return dict(json.loads(self._file.read_text()))
        return {}
