"""Which runs ran with other code than today's. This reads the user's files, and imports none."""

import contextlib
import functools
import shlex
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pyarrow as pa

from analysis.errors import listing
from analysis.record import Sweep, code
from analysis.record.code import Files
from sweeper.messages import counted
from sweeper.project.code import SweepCode, digest_of, own_digest
from sweeper.project.inputs import Inputs
from sweeper.project.publishing import SOURCE_SUFFIXES


class Staleness:
    """Compares rows with the files in `project`, and with a plan's code if there is one.

    Code that cannot be found, as on another machine, does not count as changed.
    """

    def __init__(
        self, folder: Sweep, manifest: dict[str, Any], project: Path, today: SweepCode | None = None
    ) -> None:
        self._folder, self._project, self._today = folder, project, today
        self._last_planned: dict[str, str] = manifest.get("code", {})
        self._digest = functools.cache(self._digest_today)
        self._inputs = functools.cache(self._inputs_then_and_now)

    def of(self, results: pa.Table) -> dict[str, list[str]]:
        """Return, for each stale run's id, the files or other parts that have changed since."""
        rows = results.select(["run_id", "code_files"]).to_pydict().values()
        return self.of_files(dict(zip(*rows, strict=True)))

    def of_files(self, code_files: Mapping[str, str | None]) -> dict[str, list[str]]:
        """As `of`, given each run's `code_files` by its id."""
        causes = functools.cache(self._causes)
        return {i: found for i, text in code_files.items() if (found := causes(text))}

    def as_of_today(self, files: Files) -> Files:
        """Return the same entries with today's digests, less the source files that are gone."""
        is_here = any((self._project / name).is_file() for name in files)
        today = {}
        for name, digests in files.items():
            if name == code.INPUTS:
                today[name] = [now.hash] if (now := self._inputs(digests[-1])[1]) else digests[-1:]
            elif digest := self._digest(name):
                today[name] = [digest]
            elif not (is_here and name.endswith(SOURCE_SUFFIXES) and name[0] not in "./"):
                today[name] = digests[-1:]
        return today

    def _causes(self, text: str | None) -> list[str]:
        today, found = self.as_of_today(files := code.parse(text)), []
        for name in (name for name in files if files[name] != today.get(name)):
            then, now = self._inputs(files[name][0]) if name == code.INPUTS else (None, None)
            pairs = then.files.items() ^ now.files.items() if then and now else ()
            found += sorted(dict(pairs)) or [name[1:-1] if name[0] == "<" else name]
        return list(dict.fromkeys(found))

    def _digest_today(self, name: str) -> str | None:
        if name[0] == "<":
            planned = self._today.own.get(name[1:-1]) if self._today else None
            return planned or own_digest(name[1:-1]) or self._last_planned.get(name[1:-1])
        with contextlib.suppress(OSError):
            return digest_of(self._project / name)
        return None

    def _inputs_then_and_now(self, version: str) -> tuple[Inputs | None, Inputs | None]:
        then = Inputs.read(self._folder, version)
        if not then or not any((self._project / name).is_file() for name in then.files):
            return then, None
        planned = self._today.inputs if self._today else None
        return then, planned or then.refreshed(self._project, may_lack=False)


def changed_since(stale: dict[str, list[str]]) -> dict[str, int]:
    """Count, for each file or part that has changed, the runs from before the change."""
    return dict(Counter(cause for causes in stale.values() for cause in causes))


def advice(count: int, changed: dict[str, int], out: str) -> str:
    """Return a sentence on how many runs are stale, why, and what can be done."""
    files = listing(changed, 5)
    return (
        f"the code has changed since {counted(count, 'stale run')} ({files}). They are kept; "
        f"to redo them: sweeper rerun {shlex.quote(out)} --stale. "
        f"If their results still hold: sweeper accept {shlex.quote(out)} --check"
    )
