"""The steps that a run takes over from another, and their times."""

import contextlib
import json
from pathlib import Path

from analysis.record import RunRecord
from analysis.record.folder import StorageError
from sweeper_common.curves import SECONDS, WALL_TIME
from trainables.command import attempts
from trainables.command.arguments import OURS
from trainables.command.continuing import Donor, Joint, counts_of, join
from trainables.metrics import Metrics

JOURNAL = f"{OURS}/steps.journal"  # Each line has a step, and its index in its attempt.


def steps_of(record: RunRecord) -> list[Metrics]:
    """Return a run's steps as they were reported, each with its seconds as `WALL_TIME`."""
    ours = () if SECONDS in record.metrics else (SECONDS,)  # A trainable may report its own.
    return [
        {name: step[name] for name in step if name not in ours} | {WALL_TIME: step.get(SECONDS, 0)}
        for step in record.history
    ]


def training_seconds(record: RunRecord) -> float:
    """Return how long a run's training took, with all that it took over itself."""
    return float(record.history[-1].get(SECONDS, 0)) if record.history else record.duration


def begin_journal(folder: Path, donor: RunRecord) -> None:
    """Start the journal in a run's folder with its donor's steps. Raises `OSError`."""
    (folder / JOURNAL).write_text("\n".join(map(json.dumps, enumerate(steps_of(donor)))))


class Journal:
    """A generator's steps, which outlast a stop or a kill, as it may resume from its own files.

    `donor` is the short run that it goes on from. `could_resume` says that an earlier attempt has
    left files, which may be a checkpoint. Making it raises `OSError`.
    """

    def __init__(self, folder: Path, donor: Donor | None, could_resume: bool) -> None:
        self._file, self._donor = folder / JOURNAL, donor
        stretches: list[list[Metrics]] = []
        for line in self._file.read_text().splitlines() if self._file.exists() else ():
            with contextlib.suppress(ValueError):  # A kill may have cut the line short.
                index, step = json.loads(line)
                stretches += [] if index and stretches else [[]]
                stretches[-1].append(step)
        self._old = stretches[0] if stretches else []
        self._counts = counts_of(self._old)
        self._could_resume = could_resume
        self.is_in_doubt = False  # Nothing shows whether an attempt went on or started over.
        for steps in stretches[1:]:
            joint = self._join(steps, is_whole=False)
            self._old = attempts.continued(joint.kept, joint.new)
        self.new: list[Metrics] = []

    @property
    def has_earlier_steps(self) -> bool:
        """Whether there is anything to join this attempt's steps to."""
        return bool(self._old or self._donor)

    def add(self, metrics: Metrics, seconds: float) -> None:
        """Keep a step, with its time in this attempt. Raises `StorageError`."""
        self.new.append(metrics | {WALL_TIME: seconds})
        try:
            if len(self.new) == 1:
                self._file.parent.mkdir(parents=True, exist_ok=True)
            with self._file.open("a") as file:
                file.write(f"\n{json.dumps([len(self.new) - 1, self.new[-1]])}")
        except OSError as error:
            raise StorageError(f"cannot keep the steps of a run: {error}") from error

    def joined(self, is_whole: bool) -> Joint:
        """Return the earlier steps that hold, and this attempt's."""
        return self._join(self.new, is_whole)

    def remove(self) -> None:
        """Leave nothing in the folder of a run that has ended, unless it went on from another."""
        if not self._donor:
            with contextlib.suppress(OSError):
                self._file.unlink()
                self._file.parent.rmdir()

    def _join(self, new: list[Metrics], is_whole: bool) -> Joint:
        if self._donor:
            return join(self._old, new, self._donor, self._counts if is_whole else None)
        kept = attempts.still_valid(self._old, new)
        # One new step may be too few to tell, so a doubt waits for the attempt's end.
        self.is_in_doubt |= kept is None and self._could_resume and (is_whole or len(new) > 1)
        return Joint(kept or [], new, bool(kept))
