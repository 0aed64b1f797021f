"""Follow and stop a sweep, wherever it was sent.

The cluster's address is saved on the submitting machine, not in the sweep folder, so that a folder
from someone else cannot decide where a token is sent.
"""

import hashlib
import json
import math
import time
from pathlib import Path
from typing import Any, Unpack

from analysis.record import Sweep
from analysis.record.folder import DRIVER_LOGS, LOGS, MANIFEST, Location
from analysis.record.runs import full_id
from sweeper.cluster import driver_log
from sweeper.cluster.job import ClusterJob
from sweeper.control import lock
from sweeper.control.status import Status, read_status
from sweeper.options import JobOptions, LogOptions
from sweeper_common.cache import cache_dir
from sweeper_common.errors import InputError
from sweeper_common.files import replacing
from sweeper_common.options import keywords

_STOP_SECONDS = 60.0
_END_SECONDS = 20.0
_LAST_WORDS_SECONDS = 3.0


def remember(folder: Sweep, where: dict[str, str]) -> None:
    """Save a Ray cluster's `address`, or a Slurm `job_id` and `log`, for `find`."""
    with replacing(_note(folder)) as partial:
        partial.write_text(json.dumps(where))


def find(folder: Sweep, address: str | None = None, slurm_only: bool = False) -> ClusterJob | None:
    """Return the folder's job at `address`, or else the one last submitted from this machine."""
    where = {"address": address} if address else _recall(folder)
    if "address" in where and not slurm_only:
        from sweeper.cluster.ray_jobs import RayJob

        return RayJob(where["address"], folder)
    if "job_id" in where:
        from sweeper.cluster.slurm import SlurmJob

        return SlurmJob(where["job_id"], where["log"])
    return None


@keywords
def status(out: Location, **options: Unpack[JobOptions]) -> Status:
    """Return how a sweep stands. Raises `InputError` if `out` is no sweep folder and has no job.

    Until a submitted job has made its folder, there are only `name`, `state` and `log`.
    """
    address = options["address"]
    folder = Sweep(out)
    if not folder.exists(MANIFEST):
        job = find(folder, address)
        if job and (state := job.state()):
            return {"name": str(folder), "state": state, "log": job.log().splitlines()[-5:]}
    found = read_status(folder)
    if found["state"] != "running":
        try:
            job = find(folder, address, slurm_only=not address)
            if job and job.is_active():
                found["state"] = "queued"
        except InputError:
            if address:  # Otherwise this is not a login node, and the folder is all we have.
                raise
    return found


@keywords
def logs(out: Location, **options: Unpack[LogOptions]) -> str:
    """Return what a submitted sweep has printed, or with `run` what one run of any sweep has.

    `follow` waits for the job's end. `show` is called with each part of the text as it comes.
    Raises `InputError` if there is no such job or run.
    """
    folder, text = Sweep(out), ""
    show = options["show"] or (lambda part: None)
    if options["run"]:
        logged = (name.removesuffix(".log") for name in folder.names(LOGS))
        absent = f"{out} has no log (no such run, or it printed nothing) for"
        data = folder.read(f"{LOGS}/{full_id(options['run'], logged, absent)}.log") or b""
        show(text := data.decode(errors="replace"))
        return text
    try:
        job = find(folder, options["address"])
        job = job if job and (options["address"] or job.state()) else None
    except InputError:
        if options["address"] or not folder.names(DRIVER_LOGS):
            raise
        job = None  # The cluster is gone.
    if not (job or folder.names(DRIVER_LOGS)):
        raise InputError(
            f"{out} has no log of a driver on a cluster: give the cluster's --address, "
            "or ask for one run's output with --run"
        )
    while True:
        is_active = job.is_active if job else lambda: lock.is_alive(lock.read_driver(folder))
        is_last = not (options["follow"] and is_active())
        if options["follow"] and is_last and not job:
            time.sleep(_LAST_WORDS_SECONDS)  # A driver's last lines come after its heartbeat's end.
        seen, text = len(text), job.log() if job else driver_log.read(folder)
        show(text[seen:])
        if is_last:
            return text
        time.sleep(1)


@keywords
def stop(out: Location, **options: Unpack[JobOptions]) -> bool:
    """Make the sweep checkpoint and end, and wait for that. Returns False if it was not running.

    Raises `InputError` if `out` is not a sweep, and `TimeoutError` if it does not stop in 60 s.
    """
    address = options["address"]
    folder = Sweep(out)
    asked = lock.ask_to_stop(folder)
    deadline = time.monotonic() + _STOP_SECONDS
    while asked and lock.is_alive(lock.read_driver(folder)):
        _pause(deadline)
    try:
        job = find(folder, address)
        active = job is not None and job.is_active()
    except InputError:
        if address or not folder.exists(MANIFEST):
            raise
        return asked  # The cluster that it once ran on is gone.
    if job and active:
        # The job of a driver that has stopped ends by itself, unless it was just being replaced.
        cancel_at = time.monotonic() + (_END_SECONDS if asked else 0)
        while job.state() != "ended":
            if time.monotonic() >= cancel_at:
                job.cancel()
                cancel_at, deadline = math.inf, time.monotonic() + _STOP_SECONDS
            _pause(deadline)
    elif not asked and not job:
        folder.manifest()  # This raises if the folder is not a sweep.
    return asked or active


def _pause(deadline: float) -> None:
    if time.monotonic() > deadline:
        raise TimeoutError(f"the sweep has not stopped within {_STOP_SECONDS:.0f} s")
    time.sleep(0.5)


def _recall(folder: Sweep) -> dict[str, Any]:
    return dict(json.loads(_note(folder).read_text())) if _note(folder).exists() else {}


def _note(folder: Sweep) -> Path:
    key = hashlib.sha256(folder.location.partition("?")[0].encode()).hexdigest()[:16]
    return cache_dir() / "submissions" / f"{key}.json"
