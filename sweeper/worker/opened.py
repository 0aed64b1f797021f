"""Turn the log of what a run opened into its `code_files`, and keep copies of its source."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from analysis.record import code
from analysis.record.code import Files
from sweeper.project.code import digest_of, name_of
from sweeper.project.masking import Mask
from sweeper.project.publishing import SOURCE_SUFFIXES, Publisher
from sweeper.project.snapshot import stamp
from sweeper.project.watching.sitecustomize import CONFIG_SUFFIXES, Watch
from sweeper.runs import Job, Run
from sweeper.version import __version__
from sweeper.worker.workplace import Stay
from sweeper.worker.workspace import first_uses
from trainables.builtin import BUILTINS
from trainables.command import arguments
from trainables.command.scripts import existing_files


class OpenedFiles:
    """Names the code of one worker's runs. Methods raise `StorageError`."""

    def __init__(self, job: Job, root: Path, mask: Mask) -> None:
        self._job, self._publisher = job, Publisher(root, mask)
        self._inputs = job.code.inputs
        self._kept: set[str] = set()

    def note_named(self, run: Run, stay: Stay) -> None:
        """Log the files that a run's command or parameters name, which any program might read."""
        if run.trainable in BUILTINS:  # A digest of their data is one of their parameters.
            return
        values = [value for _, value in arguments.leaves(run.params)]
        words = [word for v in values for word in (v if isinstance(v, list) else [v])]
        watch = Watch(*stay.place.watch)
        if command := self._job.commands.get(run.trainable):
            with contextlib.suppress(KeyError):
                words += command.line(run.params, run.seed, Path("\0"), "\0", Path(watch.folder))
        for file in existing_files([w for w in words if isinstance(w, str)], Path(watch.folder)):
            path = os.path.normpath(stay.place.cwd / file)
            if not watch.real(path).startswith(watch.skip):
                watch.write("named", path, *stamp(path) or [0, 0])

    def inputs(self, folder: Path) -> Files:
        """Return the entry for the spec's `inputs`, as they are now in this folder."""
        if not self._inputs:
            return {}
        self._inputs = now = self._inputs.refreshed(folder)
        if now.hash not in self._kept:
            now.write(self._job.folder)
            self._kept.add(now.hash)
        return {code.INPUTS: [now.hash]}

    def files(self, run: Run, stay: Stay) -> Files:
        """Return the code that a run has used so far."""
        watch, found = Watch(*stay.place.watch), [self._job.code.certain(run.trainable, run.params)]
        for real, digest, source in self._versions(stay, watch):
            if run.trainable not in BUILTINS or real.endswith(".py"):
                found.append({(name := name_of(real, watch.folder)): [digest]})
                self._keep(code.copy_of(name, digest), Path(real), source)
        return code.merged(*found)

    def _versions(self, stay: Stay, watch: Watch) -> Iterator[tuple[str, str, str | None]]:
        """Yield each file's real path, the digest of what the run saw, and where that is now."""
        outputs = {entry[1] for entry in stay.log if entry[0] == "wrote"}
        outputs |= {path for path, use in first_uses(stay.log).items() if use == "emptied"}
        datasets = {entry[1] for entry in stay.log if entry[0] == "many"}
        written = set(stay.changes.written)
        for kind, path, *seen in (entry for entry in stay.log if entry[0] in ("read", "named")):
            real = source = watch.real(path)
            is_source, is_read = real.endswith(SOURCE_SUFFIXES), kind == "read"
            if path in outputs or (not is_read and (real in written or real in outputs)):
                continue
            if datasets and is_read and watch.group_of(path) in datasets:
                continue
            if stay.workspace and stay.snapshot and real != path and stay.workspace.is_copy(real):
                source = stay.snapshot.store + real
                if is_source or real.endswith(CONFIG_SUFFIXES):  # `sed -i` may have filled it in.
                    seen = stamp(source)
            elif not is_source and seen[1] >= stay.since:  # Compiled code has just written it.
                continue
            with contextlib.suppress(FileNotFoundError, PermissionError):
                if (now := stamp(source)) == seen:
                    yield real, digest_of(source), source
                elif now and source == real and real not in written and (is_source or is_read):
                    yield real, code.digest("", repr(seen).encode()), None  # It was edited since.

    def _keep(self, copy: str, real: Path, source: str | None) -> None:
        if source and copy not in self._kept:
            with contextlib.suppress(FileNotFoundError):
                content = self._publisher.to_keep(real, Path(source))
                if content is not None and not self._job.folder.exists(copy):
                    self._job.folder.write(copy, content)
            self._kept.add(copy)


def hidden_crash(log: list[list[Any]]) -> str | None:
    """Return the exception that ended a shell's last Python. A pipe hides its exit status."""
    pythons = {entry[2] for entry in log if entry[0] == "started"}
    pythons |= {entry[1] for entry in log if entry[0] == "command"}
    events = [e for e in log if e[0] in ("started", "crashed") and e[1] not in pythons]
    return events[-1][2] if events and events[-1][0] == "crashed" else None


def versions_of(log: list[list[Any]]) -> str:
    """Return the software of a command: that of its last Python to open a file of the user's."""
    reports = sorted((entry for entry in log if entry[0] == "versions"), key=lambda e: e[2])
    return ", ".join([*(entry[1] for entry in reports[-1:]), f"seed-sweeper {__version__}"])
