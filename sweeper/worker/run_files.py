"""A run's log and its own folder. On a disk they are written in place, and to a store as copies."""

import contextlib
import io
import shutil
import tempfile
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import BinaryIO

from analysis.record import code
from analysis.record.code import Files
from analysis.record.folder import FILES, LOGS, StorageError
from analysis.record.unfinished import BegunRun
from search_spaces.identity import exact
from sweeper.control.background import repeating
from sweeper.project.masking import Mask
from sweeper.project.snapshot import stamp
from sweeper.runs import Job, Run
from sweeper.worker import workplace
from sweeper.worker.checkpoints import Checkpoints
from sweeper.worker.workspace import WORK
from sweeper_common.files import write_all

_LOG_SECONDS = 5.0
_AT_REST_SECONDS = 1.0  # A file that is younger may be half written.


class RunFiles:
    """While this is entered, `path` is the run's folder, with all that earlier attempts left.

    `earlier_code` is the code of all that the attempt goes on from. `before_upload` is called with
    `uploading` held. Entering and leaving raise `StorageError`.
    A log that cannot be written costs only a warning.
    """

    def __init__(self, job: Job, run: Run, mask: Mask, warn: Callable[[str], None]) -> None:
        self.earlier_code: Files = {}
        self.before_upload: Callable[[], None] | None = None
        self.uploading, self._mask, self._unwritten = threading.Lock(), mask, b""
        self._folder, self._run, self._warn = job.folder, run, warn
        self._seconds = max(job.checkpoint_every, _AT_REST_SECONDS)
        self._log_name, self._name = f"{LOGS}/{run.run_id}.log", f"{FILES}/{run.run_id}"
        self._log: BinaryIO | None = None
        self._stored: dict[str, list[int]] = {}  # The stamp of each file that the store has.

    def __enter__(self) -> "RunFiles":
        with contextlib.ExitStack() as stack:
            try:
                self._root = self._folder.local or Path(
                    stack.enter_context(tempfile.TemporaryDirectory(prefix="sweeper-run-"))
                )
                self.path = self._root / self._name
                begun = self._read_note()
                self.path.mkdir(parents=True, exist_ok=True)
                if self._folder.local:
                    stack.callback(self._remove_if_empty)
                else:
                    self._mirror(stack)
                if begun or self._run.evaluation:
                    self._resume(begun)
            except OSError as error:
                place = f"{self._name} in {self._folder}"
                raise StorageError(f"cannot set up {place}: {error}") from error
            stack.callback(self._finish)
            self._held = stack.pop_all()
        return self

    def __exit__(self, *exception: object) -> None:
        self._held.close()

    def log(self, data: bytes) -> None:
        """Append to the run's log."""
        data, self._unwritten = self._mask.split(self._unwritten + data)
        self._write_log(data)

    def _write_log(self, data: bytes) -> None:
        try:
            if self._log is None:
                (self._root / LOGS).mkdir(exist_ok=True)
                self._log = (self._root / self._log_name).open("ab", buffering=0)
            write_all(self._log.fileno(), data)
        except OSError as error:
            self._warn(f"logs cannot be written in {self._folder}: {error.strerror}")

    @property
    def has_work(self) -> bool:
        """Whether an earlier attempt has written to its working directory."""
        return (self.path / WORK).exists()

    def note_code(self, files: Files) -> None:
        """Store the run's values and code, which a run that has not finished has nowhere else."""
        run, text = self._run, code.as_text(code.merged(self.earlier_code, files))
        self._folder.write_begun(
            BegunRun(run.run_id, run.trainable, run.params, text, run.versions)
        )

    def _read_note(self) -> BegunRun | None:
        """An unfinished run's id may since have gone to other values, as 1.0 in place of 1.

        Or its parent may have been redone, and then nothing that it made of the old one is used.
        """
        begun, run = self._folder.read_begun(self._run.run_id), self._run
        if begun and exact([begun.params, begun.parents]) != exact([run.params, run.versions]):
            self._folder.remove_folder(self._name)
            return None
        return begun

    def _resume(self, begun: BegunRun | None) -> None:
        workplace.recover(self._folder, self._run.run_id.__eq__)
        self._mask.hide_in_folder(self.path, undo=True)
        has_files = any(not entry.name.startswith(".") for entry in self.path.iterdir())
        if self._run.evaluation and (record := self._folder.read_run(self._run.run_id)):
            self.earlier_code = code.parse(record.provenance.get("code_files"))
        elif begun and (has_files or Checkpoints(self._folder, self._run.run_id).exist()):
            self.earlier_code = code.parse(begun.code_files)

    def _finish(self) -> None:
        if self._unwritten:
            self._write_log(self._unwritten)
        if self._log:
            self._log.close()
        try:
            self._mask.hide_in_folder(self.path)
        except OSError as error:
            raise StorageError(f"cannot mask the secrets in {self._name}: {error}") from error

    def _remove_if_empty(self) -> None:
        with contextlib.suppress(OSError):
            self.path.rmdir()

    def _mirror(self, stack: contextlib.ExitStack) -> None:
        for name in (self._log_name, *self._folder.walk(self._name)):
            if ".." not in Path(name).parts:
                with contextlib.suppress(FileNotFoundError), self._folder.reading(name) as source:
                    (self._root / name).parent.mkdir(parents=True, exist_ok=True)
                    source.download(str(self._root / name))
                    self._stored[name] = stamp(self._root / name)
        stack.callback(self._upload_log)
        stack.callback(self._upload_folder, 0)
        stack.enter_context(repeating(_LOG_SECONDS, self._upload_log, max_share=0.2))
        stack.enter_context(repeating(self._seconds, self._try_upload_folder, max_share=0.5))

    def _upload_log(self) -> None:
        try:
            self._upload(self._log_name, may_grow=True)
        except OSError as error:
            self._warn(f"a log is behind: {error}")

    def _try_upload_folder(self) -> None:
        with contextlib.suppress(OSError):  # The last upload will say if the store stays away.
            with self.uploading:
                if self.before_upload:
                    self.before_upload()
            self._upload_folder(_AT_REST_SECONDS)

    def _upload_folder(self, at_rest: float) -> None:
        files = [file for file in self.path.rglob("*") if file.is_file()]
        names = {file.relative_to(self._root).as_posix(): file for file in files}
        young = (name for name in names if time.time() - names[name].stat().st_mtime < at_rest)
        waiting = set(young) if at_rest else set()
        for name in names.keys() - waiting:
            self._upload(name)
        # A run may have replaced its checkpoint with one that the store does not have yet.
        if waiting <= self._stored.keys():
            for name in self._stored.keys() - {*names, self._log_name}:
                self._folder.remove(name)
                del self._stored[name]

    def _upload(self, name: str, may_grow: bool = False) -> None:
        file = self._root / name
        if (before := stamp(file)) and before != self._stored.get(name):
            with self._folder.writing(name) as target, file.open("rb") as source:
                masked = None if may_grow else self._mask.hidden_text(file)
                shutil.copyfileobj(source if masked is None else io.BytesIO(masked), target)
                if not may_grow and stamp(file) != before:
                    raise OSError("it changed while it was read")
            self._stored[name] = before
