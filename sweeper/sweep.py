"""Run, resume and retry are one operation: run what the plan asks for and the record lacks."""

import contextlib
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from analysis import record
from analysis.folder import StorageError, SweepFolder
from sweeper import checkpoints, in_process, manifest, provenance
from sweeper.background import repeating
from sweeper.cluster import bundle
from sweeper.display import Display, say
from sweeper.job import Job, Run
from sweeper.lock import BEAT_SECONDS, DriverLock
from sweeper.planning import Plan, running_order
from sweeper.progress import Progress
from sweeper.stopping import Stop
from sweeper.tune import supervisor

_TABLE_SECONDS = 60.0


@dataclass(frozen=True)
class Options:
    """How to run. None of this changes a number."""

    in_process: bool = False
    address: str | None = None
    wait_for_nodes: bool = False
    upload: bool = True
    retry_failed: bool = False

    def __post_init__(self) -> None:
        if self.in_process and self.address:
            raise ValueError("--in-process runs without Ray, so it takes no --address")
        if self.wait_for_nodes and not self.address:
            raise ValueError("--wait-for-nodes is for a cluster: give its --address")
        if self.address and "://" in self.address:
            raise ValueError(
                "`run --address` takes HOST:PORT or auto, on a node of the cluster; "
                "from elsewhere use `sweeper submit --address http://HOST:8265`"
            )


@dataclass(frozen=True)
class Ending:
    results: pa.Table  # of the plan's runs
    interrupted_by: str | None


def execute(plan: Plan, folder: SweepFolder, options: Options, stop: Stop) -> Ending:
    manifest.read(folder)  # refuse someone else's folder before putting a lock into it
    with DriverLock(folder) as lock:
        progress = None

        def beat() -> None:
            news: dict[str, object] = {}
            if progress:
                news = {"running": progress.running, "seconds_left": progress.seconds_left()}
            with contextlib.suppress(OSError):  # if storage stays away, the workers will say so
                lock.beat(news)
                if lock.asked_to_stop():
                    stop.request("sweeper stop")
            if lock.lost:
                stop.request("another driver, which took the folder over")

        with repeating(BEAT_SECONDS, beat):
            results = _register(plan, folder)
            job, todo, progress = _what_is_left(plan, folder, results, options.retry_failed)
            try:
                if todo:
                    _run(plan, job, todo, options, progress, stop)
            except StorageError as error:
                stop.request(f"a storage error ({error})")
            if not lock.lost:
                try:
                    record.write_tables(folder)
                except StorageError as error:
                    say(f"warning: the tables are behind the run files until a resume: {error}")
                    stop.request(f"a storage error ({error})")
    results = _of_plan(plan, record.results_table(folder))
    if (failure := progress.common_failure) and progress.unfinished:
        failed = record.read_run(folder, failure.run_id)
        count = plan.spec.stop_after_failures
        say(f"Stopped early: the first {count} runs all failed alike.\n{failed and failed.error}")
        return Ending(results, None)
    return Ending(results, stop.reason if progress.unfinished else None)


def _register(plan: Plan, folder: SweepFolder) -> pa.Table:
    """Store the plan, say how it differs from the one before, and give the results so far."""
    folder.remove_partial_files()
    earlier = manifest.read(folder)
    if earlier is None:
        manifest.write(folder, plan, None)
        return record.results_table(folder)
    results = record.results_table(folder)
    manifest.refuse_clashes(plan, results)
    for difference in manifest.differences(plan, earlier, results):
        say(f"note: {difference}")
    manifest.write(folder, plan, earlier)
    return results


def _of_plan(plan: Plan, results: pa.Table) -> pa.Table:
    return results.filter(pc.is_in(results["run_id"], pa.array([r.run_id for r in plan.runs])))


def _what_is_left(
    plan: Plan, folder: SweepFolder, results: pa.Table, retry_failed: bool
) -> tuple[Job, list[Run], Progress]:
    rows = _of_plan(plan, results).select(["run_id", "status", "finished_at"]).to_pylist()
    failed = {row["run_id"]: row["finished_at"] for row in rows if row["status"] == "failed"}
    retrying = failed if retry_failed else {}
    settled = {row["run_id"]: row["status"] for row in rows if row["run_id"] not in retrying}
    checkpoints.remove_those_of(folder, settled.keys() - failed.keys())

    spec, roles = plan.spec, record.describe(results)["roles"]
    todo = [run for run in plan.runs if run.run_id not in settled]
    todo = running_order(todo, spec.stop_after_failures)
    say(plan.summary() + (f", {len(todo):,} to run" if settled else ""))
    parameters = [name for name, role in roles.items() if role == "parameter"]
    job = Job(
        folder=folder,
        project=plan.project.folder,
        objects=plan.objects,
        wishes=plan.wishes(),
        code_hashes={name: code.hash for name, code in plan.code.items()},
        git_commit=provenance.git_commit(plan.project.folder),
        taken_names=record.RESERVED_NAMES.union(parameters, plan.parameter_names),
        retrying=retrying,
        checkpoint_every=spec.checkpoint_every,
        keep=spec.keep,
        retries=spec.retries,
    )
    progress = Progress(todo, Counter(settled.values()), plan.label, spec.stop_after_failures)
    return job, todo, progress


def _run(
    plan: Plan, job: Job, todo: list[Run], options: Options, progress: Progress, stop: Stop
) -> None:
    data: list[Path] = []
    bundle.use_its_data()
    with stop.abortable():
        data = plan.prepare_data()
    if stop.reason:
        return
    tabled = len(progress.unfinished)

    def refresh_tables() -> None:
        nonlocal tabled
        if tabled != (tabled := len(progress.unfinished)) and not stop.reason:
            with contextlib.suppress(OSError):
                record.write_tables(job.folder)

    with (
        Display(progress) as display,
        repeating(0.25, display.refresh),
        repeating(_TABLE_SECONDS, refresh_tables, max_share=0.02),
    ):
        if options.in_process:
            in_process.execute(job, todo, plan.project, progress, stop, display.give_up_terminal)
        else:
            cluster = supervisor.Cluster(options.address, options.wait_for_nodes, options.upload)
            supervisor.execute(plan, job, todo, data, cluster, progress, stop)
