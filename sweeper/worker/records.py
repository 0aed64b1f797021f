"""Make, find and store a run's record."""

import socket
from collections import Counter
from textwrap import indent

from analysis.record import REPORTED, RunRecord, Status, code
from sweeper.events import Event, Finished, Warned, last_line
from sweeper.project import provenance
from sweeper.runs import Job, Run


def new_record(job: Job, run: Run, status: Status, error: str | None = None) -> RunRecord:
    """Return a record without metrics, finished now and on this machine."""
    origin = {
        "finished_at": provenance.now(),
        "host": socket.gethostname(),
        "git_commit": job.git_commit,
        **code.columns(job.code.likely(run.trainable, run.params)),
        "versions": job.versions,
    }
    known = run.run_id, run.trainable, run.seed, status, run.params
    return RunRecord(*known, error=error, phase=run.phase, provenance=origin, parents=run.versions)


class Retries:
    """A run whose process or worker has died is tried again, `job.retries` times."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self._deaths: Counter[str] = Counter()

    def charge(self, run: Run, death: str) -> str | None:
        """Count a death. Return a warning if the run is to be tried again, or else None."""
        self._deaths[run.run_id] += 1
        deaths, most = self._deaths[run.run_id], self._job.of_stage(run.stage).retries
        return f"{run.run_id}: {death}; retry {deaths} of {most}" if deaths <= most else None

    def failure(self, run: Run, death: str, details: str = "") -> RunRecord:
        """Return the record of a run that has no retry left."""
        deaths = self._deaths.pop(run.run_id)
        times = "once" if deaths == 1 else f"{deaths} times"
        error = f"WorkerDied: the run died {times}: {death}\n{indent(details, '    ')}"
        return new_record(self._job, run, "failed", error.rstrip())


def timeout_error(seconds: float) -> str:
    """Return the error of a run that has used up its time."""
    return f"TimeoutError: the run reached its timeout of {seconds:g} s"


def finished_record(job: Job, run: Run) -> RunRecord | None:
    """Return the run's record, unless that is the very one which the run is to replace."""
    record = job.folder.read_run(run.run_id)
    if record and record.provenance.get("finished_at") == run.replaces:
        return None
    return record


def store(job: Job, run: Run, record: RunRecord) -> list[Event]:
    """Write a record, and return the events that tell of it. Raises `StorageError`.

    A new evaluation that failed replaces nothing.
    """
    if run.evaluation and record.status == "failed":
        kept = Warned(
            f"an evaluation failed, so the run stays as it was: {last_line(record.error)}"
        )
        return [kept, Finished.of(record)]
    if run.short and record.status == "completed":  # No table then takes it for a result.
        record.status = "pruned"
    job.folder.write_run(record)
    return [Finished.of(record)]


def remove_echoes(record: RunRecord) -> None:
    """Leave out a metric that only ever repeats a parameter, the seed or the count of steps."""
    own = record.params | {"seed": record.seed}
    for name in [name for name in record.metrics if name.startswith(REPORTED)]:
        steps = [(count, step[name]) for count, step in enumerate(record.history) if name in step]
        values = [record.metrics[name], *(value for _, value in steps)]
        echoes = all(value == own.get(name.removeprefix(REPORTED)) for value in values)
        if name == f"{REPORTED}step" and steps and values[0] == values[-1]:
            echoes = any(all(value == count + first for count, value in steps) for first in (0, 1))
        for metrics in [record.metrics, *record.history] if echoes else ():
            metrics.pop(name, None)
