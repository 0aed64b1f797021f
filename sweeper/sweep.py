"""One sweep from start to end: lock the folder, store the plan, run the loop, write the tables."""

import contextlib
import logging
import os
import shlex
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple, cast

import pyarrow as pa
import pyarrow.compute as pc

from analysis.record import Sweep
from analysis.record.folder import StorageError
from analysis.record.runs import time_text
from sweeper.accepting import Repeat
from sweeper.control.background import repeating
from sweeper.control.lock import DriverLock
from sweeper.control.stopping import Stop
from sweeper.executors.base import Executor
from sweeper.executors.in_process import InProcessExecutor
from sweeper.executors.tune.executor import TuneExecutor
from sweeper.gpus import usage
from sweeper.loop import Loop
from sweeper.messages import counted
from sweeper.options import Execution, ResumeOptions
from sweeper.planning import changes, manifest
from sweeper.planning.donors import Donors
from sweeper.planning.plan import Plan
from sweeper.planning.stacks import Stacks
from sweeper.project import bundle, snapshot
from sweeper.runs import Job, Run, running_order
from sweeper.sources.choice import source_for
from sweeper.sources.evaluation import EvaluationSource
from sweeper.watchers.setup import Watchers
from sweeper.worker import checkpoints, workplace
from sweeper_common.errors import InputError

log = logging.getLogger(__name__)
_TABLE_SECONDS = 60.0


class Correction(NamedTuple):
    """A change to the record, which `apply` makes under the lock before anything runs."""

    apply: Callable[[Plan, Sweep, Repeat], None]
    then_resume: bool = False


def check_options(options: Execution) -> None:
    """Raise `InputError` if the options contradict each other."""
    address, callbacks = options["address"], options.get("callbacks", ())
    if not isinstance(callbacks, Sequence) or not all(map(callable, callbacks)):
        raise InputError("callbacks takes a list of functions, each called with a run's row")
    if options["in_process"] and address:
        raise InputError("--in-process runs without Ray, so it takes no --address")
    if options["wait_for_nodes"] and not address:
        raise InputError("--wait-for-nodes is for a cluster: give its --address")
    if address and "://" in address:
        raise InputError(
            "`run --address` takes HOST:PORT or auto, on a node of the cluster; "
            "from elsewhere use `sweeper submit --address http://HOST:8265`"
        )


def run_sweep(
    plan: Plan, folder: Sweep, options: Execution, stop: Stop, correction: Correction | None
) -> tuple[pa.Table, bool]:
    """Finish an open evaluation, and run what the plan asks for and the folder lacks.

    Returns the results of those runs, and whether `stop` cut the sweep short.
    """
    manifest.read(folder)  # Refuse someone else's folder before putting a lock into it.
    with DriverLock(folder, stop) as lock:
        folder.remove_partial_files()
        if (earlier := manifest.read(folder)) is None:
            manifest.write(folder, plan, None, {})
        workplace.clear(folder)
        folder.settle()
        driver = _Driver(plan, folder, cast(ResumeOptions, options), stop, lock)
        if correction:
            correction.apply(plan, folder, driver.repeat)
        loop = driver.evaluate()
        if (not correction or correction.then_resume) and not (loop.left and stop.reason):
            loop = driver.sweep(earlier)
    results = folder.results_table()
    results = results.filter(pc.is_in(results["run_id"], pa.array(loop.asked, pa.string())))
    return results, bool(
        stop.reason and (loop.left or driver.is_cut_short) and not loop.common_failure
    )


@dataclass
class _Driver:
    plan: Plan
    folder: Sweep
    options: ResumeOptions
    stop: Stop
    lock: DriverLock
    home: Sweep | None = None  # The folder with the parents, while runs are repeated in another.
    is_cut_short: bool = False  # A `repeat` was stopped.

    def evaluate(self) -> Loop:
        source = EvaluationSource(self.plan, self.folder)
        runs = source.start(())
        recorded = dict.fromkeys((run.run_id for run in runs), "completed")
        loop = Loop(source, recorded, {}, self.plan.spec.stop_after_failures, Stacks(self.plan))
        if runs:
            watchers = self._watchers(loop)  # The trackers have these runs already.
            log.info("Evaluating %s again", counted(len(loop.add(runs)), "run"))
            self._run(loop, watchers, self.folder.results_table(), lambda: None)
        if not (loop.left and self.stop.reason):
            self.folder.close_evaluation()
        return loop

    def repeat(self, runs: list[Run], folder: Sweep) -> bool:
        """Make runs once more in another folder, and tell whether all have ended."""
        options = self.options | {"callbacks": ()}
        driver = replace(self, folder=folder, options=options, home=self.folder)
        loop = Loop(EvaluationSource(self.plan, folder), {}, {}, len(runs) + 1, Stacks(self.plan))
        watchers = driver._watchers(loop)
        loop.add(runs)
        driver._run(loop, watchers, self.folder.results_table(), lambda: None)
        self.is_cut_short = bool(loop.left)
        return not loop.left

    def sweep(self, earlier: dict[str, Any] | None) -> Loop:
        plan, folder = self.plan, self.folder
        self._set_outdated_aside()
        results = folder.results_table()
        rows = results.select(["run_id", "status", "finished_at"]).to_pylist()
        recorded = {row["run_id"]: row["status"] for row in rows}
        failed = {r["run_id"]: time_text(r["finished_at"]) for r in rows if r["status"] == "failed"}
        retrying = failed if self.options["retry_failed"] else {}
        done = recorded.keys() - retrying.keys()
        source = source_for(plan, folder)
        runs = source.start(done)
        if earlier:
            changes.announce(folder, plan, runs, earlier, results)
        manifest.write(folder, plan, earlier, source.save())
        folder.write_plan([run.run_id for run in runs])
        checkpoints.remove_those_of(folder, recorded.keys() - failed.keys())

        first, stacks = plan.spec.stop_after_failures, Stacks(plan)
        loop = Loop(source, recorded, retrying, first, stacks, Donors(plan, folder))
        watchers = self._watchers(loop, plan.spec.track)
        watchers.recall(runs, results)
        loop.add([run for run in runs if run.run_id in done])
        loop.add(running_order([run for run in runs if run.run_id not in done], first))
        to_run = f", {loop.left:,} to run" if watchers.progress.counts else ""
        log.info("%s%s", plan.summary(), to_run)
        if loop.left:
            log.info("To watch it: sweeper ui %s", shlex.quote(_as_typed(folder)))
        for note in stacks.notes():
            log.info("note: %s", note)

        def write_plan() -> None:
            if len(loop.asked) > len(runs):
                folder.write_plan([run.run_id for run in runs] + loop.asked[len(runs) :])

        self._run(loop, watchers, results, write_plan)
        for remark in source.remarks():
            log.warning("%s", remark)
        if loop.common_failure and (failure := folder.read_run(loop.common_failure)):
            message = "Stopped early: the first %d runs all failed with the same error.\n%s"
            log.error(message, first, failure.error)
        return loop

    def _set_outdated_aside(self) -> None:
        """A child is redone with its parent, and one that was blocked is tried with it."""
        retried = []
        if self.options["retry_failed"] and self.plan.spec.is_staged:
            rows = self.folder.results_table().select(["run_id", "status"]).to_pylist()
            retried = [row["run_id"] for row in rows if row["status"] == "failed"]
        if outdated := self.plan.outdated(self.folder, retried):
            log.info("note: %s set aside, as their parents are new", counted(len(outdated), "run"))
            self.folder.replace_runs(dict.fromkeys(outdated), "its parent was redone")

    def _watchers(self, loop: Loop, trackers: Sequence[str] = ()) -> Watchers:
        callbacks, in_process = self.options.get("callbacks", ()), self.options["in_process"]
        watchers = Watchers(loop, self.plan, self.folder, trackers, callbacks, in_process)
        self.lock.progress = watchers.for_status
        return watchers

    def _run(
        self, loop: Loop, watchers: Watchers, results: pa.Table, write_plan: Callable[[], None]
    ) -> None:
        """Run the loop, and keep the tables up to date. A storage error becomes a stop."""
        plan, folder, stop = self.plan, self.folder, self.stop
        left_at_last_refresh = loop.left

        def refresh_tables() -> None:
            nonlocal left_at_last_refresh
            if loop.left != left_at_last_refresh and not stop.reason:
                left_at_last_refresh = loop.left
                with contextlib.suppress(OSError):
                    write_plan()
                    folder.write_tables()

        try:
            job = plan.job(folder, results) if loop.left else None
            if job and self.home:
                job.parent_folders[""] = self.home
            if job and (executor := executor_for(plan, job, self.options, stop)):
                with (
                    watchers.watching(stop),
                    repeating(_TABLE_SECONDS, refresh_tables, max_share=0.02),
                ):
                    loop.run(executor, stop)
                if any(request.gpu for request in executor.layout.requests.values()):
                    for line in usage.advice(folder.results_table(), job, executor.layout):
                        log.info("%s", line)
        except StorageError as error:
            stop.request(f"a storage error ({error})")
        finally:
            with contextlib.suppress(StorageError):  # The next start will try again.
                if not self.lock.lost:
                    workplace.clear(folder)
        try:
            if not self.lock.lost:
                write_plan()
                folder.write_tables()
        except StorageError as error:
            log.warning("the tables are behind the run files until a resume: %s", error)
            stop.request(f"a storage error ({error})")


def _as_typed(folder: Sweep) -> str:
    is_below = folder.local and folder.local.is_relative_to(Path.cwd())
    return os.path.relpath(folder.location) if is_below else folder.location


def executor_for(plan: Plan, job: Job, options: Execution, stop: Stop) -> Executor | None:
    """Prepare the data, and return the executor. A stop meanwhile gives None."""
    bundle.use_its_data(job.folder)
    with stop.abortable():
        data = plan.prepare_data()
    if stop.reason:
        return None
    is_uploaded = bundle.is_running_from_one() or (options["address"] and options["upload"])
    if job.isolated and (options["in_process"] or not is_uploaded):
        root = Path(os.path.normpath(job.project / job.root))
        try:
            taken = snapshot.take(
                root, job.project, job.shared, snapshot.scratch_folder(job.folder)
            )
        except OSError as error:
            raise StorageError(f"cannot copy the project for its runs: {error}") from error
        job = replace(job, snapshot=taken)
    if options["in_process"]:
        return InProcessExecutor(job, plan.project, stop)
    upload = plan.upload(data, options["upload"])
    return TuneExecutor(job, stop, upload, options["address"], options["wait_for_nodes"])
