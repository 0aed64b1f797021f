"""Collect the metrics in a run's folder, so that those of an abandoned attempt count only once."""

import contextlib
import functools
import itertools
import json
import os
import re
import time
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePosixPath
from typing import Any

from sweeper_common import curves, logs
from sweeper_common.curves import SECONDS, WALL_TIME, Row
from sweeper_common.files import replacing
from sweeper_common.logs import Format, Log, huggingface, stable_baselines, text
from sweeper_common.logs.labels import by_label
from sweeper_common.logs.log import chained, history, last_values, told_apart
from trainables.command import attempts, continuing
from trainables.command.arguments import OURS
from trainables.command.inherited import Inherited
from trainables.command.printed import DICTS

WORK = "work"  # The subfolder that holds what the command writes to relative paths.
_NAMED = Format("named", "", text.read_by_suffix, rank=0)
_PRINTED = [
    Format(name, "", text.read_json_lines, rank)
    for name, rank in (("stdout", 20), ("stderr", 21), (DICTS, 70))
]
_EARLIER, _FAILED, _STARTED = (f"{OURS}/{name}" for name in ("earlier.json", "failed", "started"))
# Loggers make a new folder whenever they start, with a number, the time or an id in its name.
_NEW_EACH_START = re.compile(
    r"version_\d+|checkpoint-\d+|[0-9a-f]{32}|.*(\d\d[-:]\d\d[-:]\d\d|\d{8}[-_T]\d{4}|\d{10}).*"
)
_NO_CHECKPOINTS = (".log", ".yaml", ".png", ".pdf")
Source = tuple[str, str]  # A format's name, and a path that stays the same from attempt to attempt.


@dataclass
class _File:
    """A log as it was last read. `sightings` are pairs of a count of rows and the file's time."""

    format: Format
    stamp: tuple[int, int] = (0, 0)
    log: Log = field(default_factory=Log)
    sightings: list[tuple[int, float]] = field(default_factory=list)


class Collector:
    """Reads a run's folder during one attempt. Make it before the command starts.

    `patterns` name further files, and `declared` are the metrics that are looked for in the output.
    In what this keeps, `WALL_TIME` is the seconds since the run's start, less those of work redone.
    """

    def __init__(self, folder: Path, patterns: Sequence[str], declared: Collection[str]) -> None:
        self._folder, self._patterns, self._declared = folder, patterns, declared
        self._formats = {each.name: each for each in (_NAMED, *_PRINTED, *logs.formats())}
        self._files: dict[str, _File] = {}
        self._inherited = Inherited(folder)
        self._after_failure = (folder / _FAILED).exists()
        # What earlier attempts reported, and each file's time, rows and hash when they ended.
        self._earlier: dict[Source, Log] = {}
        self._left: dict[str, list[Any]] = {}
        self._could_resume, self._started = False, 0.0
        self.unmatched: list[str] = []  # The patterns that no file fits.
        self.printed: set[str] = set()  # The declared metrics that were found in the output.
        self.in_doubt: set[str] = set()  # The metrics whose attempts cannot be put in order.
        # The short run that this one goes on from, and how many values each of its sources had.
        self._donor: continuing.Donor | None = None
        self._counts: dict[Source, dict[str, int]] = {}
        self.taken_over: float | None = None  # The seconds of old rows, unless it started over.
        self.is_guess = False  # Whether it is unsure where it set in.
        donor, state = continuing.donor_of(folder), {}
        with contextlib.suppress(OSError, ValueError):
            state = json.loads((folder / _EARLIER).read_bytes())
            self._earlier = {(kind, path): Log(*rest) for kind, path, *rest in state["reports"]}
            self._left, self.in_doubt = state["files"], set(state.get("in_doubt", ()))
            self._could_resume = state.get("could_resume", False)
        with contextlib.suppress(OSError):
            self._started = (folder / _STARTED).stat().st_mtime
        if donor and state.get("donor") == donor.run_id:
            self._donor = donor
            self._counts = {(kind, path): counts for kind, path, counts in state["counts"]}
        has_other_files = self._refresh()
        if self._files:
            self._close_earlier_attempt(has_other_files)
        if donor and not self._donor:  # All that the folder holds is the short run's.
            self._donor = donor
            self._counts = {s: continuing.counts_of(log.rows) for s, log in self._earlier.items()}
            self._save()
        (folder / _FAILED).unlink(missing_ok=True)
        (folder / _STARTED).touch()
        self._started = (folder / _STARTED).stat().st_mtime

    def add_printed(self, rows: list[tuple[str, Row]]) -> None:
        """Keep printed rows, each given with its source, where the next attempt finds them too."""
        clock = {WALL_TIME: time.time()}
        for source, own in itertools.groupby(rows, lambda pair: pair[0]):
            with (self._folder / OURS / f"{source}.jsonl").open("a") as file:
                file.write("".join(f"\n{json.dumps(row | clock)}" for _, row in own))

    def note_failure(self) -> None:
        """Tell the next attempt that this one's results are not to be trusted."""
        (self._folder / _FAILED).touch()

    def so_far(self) -> tuple[list[Row], set[str]]:
        """Return the history of a command that is running, and the metrics in doubt for now."""
        self._refresh()
        found, _, doubts = self._continued(is_whole=False)
        return self._merged(found).rows, self.in_doubt | doubts

    def at_end(self) -> Log:
        """Return the history and the last values of a command that has ended well."""
        self._refresh()
        found, resumed, doubts = self._continued(is_whole=True)
        self.in_doubt |= doubts
        # A command that resumes may have nothing to add to a source. One that starts over would.
        if resumed or (resumed is None and not self._after_failure):
            found |= {source: log for source, log in self._earlier.items() if source not in found}
        if resumed:  # Otherwise what is new outranks what is old.
            found = {source: found[source] for source in sorted(found, key=self._order)}
        if (self._folder / continuing.NOTE).exists():  # A longer run may go on from these rows.
            self._earlier = found
            self._note_files(is_whole=True)
            self._save()
        return self._merged(found)

    def _merged(self, found: dict[Source, Log]) -> Log:
        streams = [log for (kind, _), log in found.items() if kind in ("stdout", "stderr")]
        self.printed = chained(streams).metrics.intersection(self._declared)
        states = [log for (kind, _), log in found.items() if kind == huggingface.STATE.name]
        ranked: list[Log] = []
        for kind, sources in itertools.groupby(found, lambda source: source[0]):
            for log in told_apart({each[1]: by_label(found[each]) for each in sources}).values():
                if kind == DICTS and states:
                    log = replace(log, rows=huggingface.with_all_digits(log.rows, states[0].rows))
                elif kind == "metrics.json":  # What the spec names wins over what is found.
                    log = log.renamed(dict.fromkeys(self.printed))
                ranked.append(log)
        whole = replace(last_values(ranked), rows=history(ranked))
        for row in whole.rows:
            if WALL_TIME in row:
                row.setdefault(SECONDS, round(row.pop(WALL_TIME), 3))
        return whole

    def _close_earlier_attempt(self, has_other_files: bool) -> None:
        found, resumed, doubts = self._continued(is_whole=False)
        found = {source: Log(log.rows, log.final) for source, log in found.items()}
        self._earlier = found if resumed is False else self._earlier | found
        self._could_resume, self.in_doubt = has_other_files, self.in_doubt | doubts
        self._note_files(is_whole=False)
        self._save()

    def _note_files(self, is_whole: bool) -> None:
        for name, file in self._files.items():
            rows = file.log.rows[: len(file.log.rows) - (file.log.is_open and not is_whole)]
            digest, unread = attempts.digest(rows), len(file.log.unread)
            self._left[name] = [file.stamp[0], len(rows), digest, unread]
            file.sightings.clear()

    def _save(self) -> None:
        state = {
            "reports": [[*source, log.rows, log.final] for source, log in self._earlier.items()],
            "files": self._left,
            "in_doubt": sorted(self.in_doubt),
            "could_resume": self._could_resume,
            "donor": self._donor and self._donor.run_id,
            "counts": [[*source, counts] for source, counts in self._counts.items()],
        }
        with replacing(self._folder / _EARLIER, durable=False) as partial:
            partial.write_text(json.dumps(state))

    def _continued(self, is_whole: bool) -> tuple[dict[Source, Log], bool | None, set[str]]:
        """Return the sources that this attempt has written to, with what still holds of before.

        Also tell whether any earlier rows hold, or give None if no source shows either way, and
        give the metrics whose earlier rows may hold or not.
        """
        if self._donor:
            return *self._joined_to(self._donor, is_whole), set()
        found, resumed, doubts = {}, None, set()
        for source, log, has_grown in self._new_logs(is_whole):
            log.rows = curves.with_counters(log.rows)
            if old := self._earlier.get(source, Log()).rows:
                kept = attempts.still_valid(old, log.rows)
                if kept is None and has_grown and source[0] not in (each.name for each in _PRINTED):
                    kept = old
                if kept is None and self._could_resume:
                    doubts |= curves.metrics_of(old) & curves.metrics_of(log.rows)
                log.rows = attempts.continued(kept or [], log.rows)
                resumed = resumed or bool(kept)
            found[source] = log
        return found, resumed, doubts

    def _joined_to(
        self, donor: continuing.Donor, is_whole: bool
    ) -> tuple[dict[Source, Log], bool | None]:
        """As `_continued`, for a run that has started with the files of a short one."""
        found, joints = {}, {}
        for source, log, has_grown in self._new_logs(is_whole):
            old, new = self._earlier.get(source, Log()).rows, curves.with_counters(log.rows)
            counts = self._counts.get(source) if is_whole else None
            is_new_file = not has_grown and source[0] not in (each.name for each in _PRINTED)
            found[source] = log
            joints[source] = continuing.join(old, new, donor, counts, is_new_file)
        curved = [joint for joint in joints.values() if joint.went_on is not None]
        resumed = any(joint.went_on for joint in curved) if curved else None
        spent = max((attempts.seconds_of(joint.kept) for joint in curved), default=donor.seconds)
        for source, joint in joints.items():
            since = 0 if joint.went_on else spent
            found[source].rows = attempts.continued(joint.kept, joint.new, since)
        self.taken_over = None if resumed is False else spent
        self.is_guess = any(joint.is_guess for joint in curved)
        return found, resumed

    def _new_logs(self, is_whole: bool) -> Iterator[tuple[Source, Log, bool]]:
        """Yield what this attempt has added to each source, and whether it added to an old file."""
        parts: dict[Source, list[Log]] = defaultdict(list)
        grown = set()
        for name in sorted(self._files, key=lambda n: self._order((self._files[n].format.name, n))):
            file, log = self._files[name], self._files[name].log
            left_at, count, digest, *unread = self._left.get(name, (None, 0, ""))
            if file.stamp[0] == left_at and count in (len(log.rows) - log.is_open, len(log.rows)):
                continue
            source = self._source(name, file)
            if count and attempts.digest(log.rows[:count]) == digest:
                grown.add(source)
            else:
                count, unread = 0, []
            end = len(log.rows) - (log.is_open and not is_whole)
            if end > count or log.final or log.unread or source in grown:
                rows = self._timed(file, count, end)
                whys = [f"{name}: {why}" for why in log.unread[sum(unread) :]]
                lost = whys[-1] if whys and log.lost else None
                parts[source].append(Log(rows, log.final, unread=whys, lost=lost))
        for source in sorted(parts, key=self._order):
            runs = self._formats[source[0]].runs or list
            yield source, chained(runs(parts[source])), source in grown

    def _timed(self, file: _File, start: int, end: int) -> list[Row]:
        """Return rows with their seconds in this attempt, by the log's clock or else the file's.

        Rows that reached the file together are spread evenly over the time since those before.
        """
        times: list[float] = []
        for count, at in file.sightings:
            since, new = times[-1] if times else self._started, count - start - len(times)
            times += [since + (at - since) * (index + 1) / new for index in range(new)]
        clocks = itertools.chain(times, itertools.repeat(file.stamp[0] / 1e9))
        return [
            row | {WALL_TIME: max(0.0, row.get(WALL_TIME, clock) - self._started)}
            for row, clock in zip(file.log.rows[start:end], clocks, strict=False)
        ]

    def _refresh(self) -> bool:
        """Read the logs that have changed. Tell whether any other file could be a checkpoint."""
        found, has_other_files = self._find()
        files = {}
        for name, kind in found.items():
            with contextlib.suppress(OSError):  # The command may have removed it just now.
                status = (self._folder / name).stat()
                file = self._files.get(name) or _File(kind)
                if file.stamp != (stamp := (status.st_mtime_ns, status.st_size)):
                    file.stamp, file.log = stamp, self._inherited.own_part(name, kind)
                    file.sightings = [s for s in file.sightings if s[0] <= len(file.log.rows)]
                    file.sightings.append((len(file.log.rows), status.st_mtime))
                files[name] = file
        self._files = files
        return has_other_files

    def _find(self) -> tuple[dict[str, Format], bool]:
        """Return the format of each log by its path. Links lead to the project's own files."""
        found, others = {f"{OURS}/{each.name}.jsonl": each for each in _PRINTED}, set()
        for folder, subfolders, names in os.walk(self._folder):
            if own := [name for name in names if name.endswith(".wandb")]:
                names, subfolders[:] = own, []  # W&B keeps copies of the script's other logs there.
            subfolders[:] = [name for name in subfolders if name != OURS]
            for path in (Path(folder, name) for name in names):
                if not path.is_symlink():
                    inside = path.relative_to(self._folder)
                    if kind := logs.format_of(inside):
                        found[inside.as_posix()] = kind
                    else:
                        others.add(inside.as_posix())
        self.unmatched = []
        for pattern in self._patterns:
            names = []
            with contextlib.suppress(OSError):
                paths = [*self._folder.glob(pattern), *(self._folder / WORK).glob(pattern)]
                names = [path.relative_to(self._folder).as_posix() for path in paths]
            if not (names := [name for name in names if name in others or name in found]):
                self.unmatched.append(pattern)
            for name in (name for name in names if not name.startswith(OURS)):
                found[name] = replace(_NAMED, read=functools.partial(_read_named, found.get(name)))
        return found, any(not name.endswith(_NO_CHECKPOINTS) for name in others - found.keys())

    def _source(self, name: str, file: _File) -> Source:
        path, kind = PurePosixPath(name), file.format.name
        folders = [
            stable_baselines.without_attempt(part)
            for part in path.parent.parts[path.parts[0] == WORK :]
            if not _NEW_EACH_START.fullmatch(part)
        ]
        parts = [*folders, "log" if file.format.runs else path.name]
        # YOLO and others start again in exp2, if exp is there.
        for index, part in enumerate(folders):
            for stem in (plain := re.sub(r"[-_]?\d+$", "", part), f"{plain}_1"):
                source = kind, "/".join([*parts[:index], stem, *parts[index + 1 :]])
                if source in self._earlier and (stem == plain or "time/fps" in file.log.metrics):
                    return source
        return kind, "/".join(parts)

    def _order(self, source: Source) -> list[Any]:
        """Sort by rank, and then version_9 before version_10."""
        parts = enumerate(re.split(r"(\d+)", source[1]))
        kind = self._formats[source[0]]
        return [kind.rank, kind.name, *(int(part) if index % 2 else part for index, part in parts)]


def _read_named(known: Format | None, path: Path) -> Log:
    """Read a file that the spec names as its tool wrote it, or else by its suffix."""
    log = known.read(path) if known else Log()
    return text.read_by_suffix(path) if log == Log() else log
