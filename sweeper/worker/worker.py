"""Take one run after another to its record. The same on Ray and off."""

import contextlib
import os
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from analysis.record import RunRecord, code
from analysis.record.code import Files
from analysis.record.folder import StorageError
from analysis.record.runs import GPU_COLUMNS
from sweeper.events import Finished, Paused, Warned, Watcher
from sweeper.gpus.cards import Cards
from sweeper.project.masking import Mask
from sweeper.resources import ResourceRequest
from sweeper.runs import Group, Job, Run, split
from sweeper.worker import environment, evaluation
from sweeper.worker.checkpoints import Checkpoints
from sweeper.worker.context import NeedsOwnProcess, Request, Result, RunContext, StackEnd
from sweeper.worker.forked import ForkedRunner, RunDied
from sweeper.worker.here import HereRunner
from sweeper.worker.opened import OpenedFiles, hidden_crash, versions_of
from sweeper.worker.parents import Parents
from sweeper.worker.records import Retries, finished_record, new_record, store
from sweeper.worker.reporters import RunReporter, StackReporter
from sweeper.worker.workplace import Stay, Workplace

_STORAGE_PAUSE_SECONDS = 0.5
_WRITES = StackEnd("wrote to its working directory, which only a run alone can have", 1)


class Worker:
    """Executes groups of runs, and tells `on_event`. Other threads may call `report_steps`.

    A group of several runs is a stack. Each group gets a process of its own, unless `here` is given
    to run it in this one. `project` is the spec's folder on this machine.
    """

    def __init__(
        self,
        job: Job,
        project: Path,
        on_event: Watcher,
        should_stop: Callable[[], bool],
        cards: Cards,
        here: HereRunner | None = None,
    ) -> None:
        self.job, self._on_event, self._should_stop = job, on_event, should_stop
        self._here, self._forked = here, ForkedRunner(job)
        self._cards, self._on_cards = cards, dict[str, str]()
        self._workplace = Workplace(job, project)
        self._mask = Mask(job.secret_variables, {project, self._workplace.root})
        self._opened = OpenedFiles(job, self._workplace.root, self._mask)
        self._retries = Retries(job)
        self._reporters: list[RunReporter] = []
        self._limits: dict[str | None, int] = {}  # The largest stack that may work, by its key.
        self._not_here: set[str] = set()
        self._controlled: set[str] = set()
        self._project, self._parents = project, Parents(job)
        self._of_stage: dict[str, Worker] = {}  # Each stage has settings of its own.

    def execute(self, group: Group, request: ResourceRequest) -> None:
        """Record each run, or checkpoint it if told to stop. Raises `StorageError`, `NoCard`."""
        if (stage := group[0].stage) in self.job.stages:
            if stage not in self._of_stage:
                shared = self._project, self._on_event, self._should_stop, self._cards, self._here
                self._of_stage[stage] = Worker(self.job.of_stage(stage), *shared)
            return self._of_stage[stage].execute(group, request)
        for retry in range(1, self.job.retries + 1):
            try:
                return self._execute(group, request)
            except StorageError as error:  # It is the machine's fault, and it may pass.
                if self._should_stop():
                    raise
                self._warn(f"{error}; retry {retry} of {self.job.retries}")
                time.sleep(_STORAGE_PAUSE_SECONDS)
        self._execute(group, request)

    def report_steps(self) -> None:
        """Report how far the runs in progress are, and how the cards stand."""
        for worker in [self, *self._of_stage.values()]:
            for reporter in worker._reporters:
                reporter.report()
        self._cards.watch()

    def close(self) -> None:
        """End the processes that were kept for the next run, and delete the workspace."""
        self._forked.close()
        self._workplace.close()
        self._parents.close()
        for worker in self._of_stage.values():
            worker.close()

    def _execute(self, group: Group, request: ResourceRequest) -> None:
        waiting = [group]
        while waiting:
            runs = tuple(filter(None, (self._if_due(run, request) for run in waiting.pop())))
            limit = self._limits.get(key, len(runs)) if runs and (key := runs[0].stack_key) else 1
            if len(runs) > limit:
                waiting += reversed(split(runs, limit))
            elif runs:
                waiting += reversed(self._attempt(runs, request))

    def _if_due(self, run: Run, request: ResourceRequest) -> Run | None:
        """Return a run, with its parents' versions, if it is to start. Report it if not."""
        run, blocked = self._parents.resolved(run)
        if record := finished_record(self.job, run):
            self._on_event(Finished.of(record))
        elif blocked:
            self._store(run, blocked)
        elif run.evaluation and (refusal := self._control(run, request)):
            self._store(run, refusal)
        elif self._should_stop():
            self._on_event(Paused(run.run_id))
        else:
            return run
        return None

    def _attempt(self, runs: Group, request: ResourceRequest) -> list[Group]:
        """Make one attempt at a run or a stack, and return the groups that are still to be made."""
        left, death = dict(enumerate(runs)), None
        result: Result = None
        with self._started(runs, request) as (stay, reporters):

            def on_record(index: int, record: RunRecord) -> None:
                if not stay.is_spoiled():
                    reporters[index].close()
                    self._store(left.pop(index), self._completed(record, reporters[index], stay))

            context: RunContext = reporters[0]
            if len(runs) > 1:
                context = StackReporter(reporters, on_record, stay.is_spoiled)
                if any(reporter.files.has_work for reporter in reporters):
                    return split(runs, 1)
            try:
                result = self._run(reporters, stay, request, context)
            except RunDied as died:
                death = str(died)
        is_over = isinstance(result, RunRecord) and result.status != "failed" and not stay.damage
        for index in () if is_over else left:
            reporters[index].files.note_code(
                reporters[index].inputs | self._opened.files(left[index], stay)
            )
        if len(runs) > 1:
            return self._after_stack(runs, tuple(left.values()), stay, result, death)
        if stay.damage:
            result = new_record(self.job, runs[0], "failed", _damage_error(stay.damage))
            Checkpoints(self.job.folder, runs[0].run_id).remove()
        if hint := self._workplace.advice(stay, reporters[0].files.path):
            self._warn(hint)
        record = result if isinstance(result, RunRecord) else None
        error = death or (record.error if record else None)
        if error and (excuse := self._cards.excuse(runs[0], error)):
            self._on_event(Paused(runs[0].run_id))
            self._warn(excuse)
            return [runs]
        if record and record.lost:
            record.lost, death = False, (record.error or "").partition("\n")[0]
        if death and not self._should_stop():
            if warning := self._retries.charge(runs[0], death):
                self._warn(self._mask.hide_in(warning))
                return [runs]
            record = record or self._retries.failure(runs[0], death)
        if record and error and (hindrance := self._cards.hindrance(error)):
            record.error, record.lost = f"{record.error}\n  {hindrance}", True
        if record and not (death and self._should_stop()):
            self._store(runs[0], self._completed(record, reporters[0], stay))
        else:
            self._on_event(Paused(runs[0].run_id))
        return []

    def _after_stack(
        self, runs: Group, left: Group, stay: Stay, result: Result, death: str | None
    ) -> list[Group]:
        """Whatever ends a stack is charged to no run. The run that causes it will end up alone."""
        end = result if isinstance(result, StackEnd) else StackEnd(death)
        if stay.changes.written or stay.changes.deleted or stay.damage:
            end = _WRITES
            for run in left:  # Each may have read what another wrote.
                Checkpoints(self.job.folder, run.run_id).remove()
        if end.limit:
            self._limits[runs[0].stack_key] = end.limit
        limit = end.limit or (len(left) + 1) // 2
        if left and not self._should_stop():
            for run in left:
                self._on_event(Paused(run.run_id))
            what = f"a stack of {len(runs)} runs of {runs[0].trainable} {end.problem or 'ended'}"
            how = f"in stacks of up to {limit}" if limit > 1 else "one at a time"
            self._warn(f"{what}. Its runs go on {how}")
        return split(left, max(1, limit))

    @contextlib.contextmanager
    def _started(
        self, runs: Group, request: ResourceRequest, old_code: dict[str, bytes] | None = None
    ) -> Iterator[tuple[Stay, list[RunReporter]]]:
        """Give the runs cards, folders and a place to work. With `old_code`, nothing is kept."""
        job, first = self.job, runs[0]
        with contextlib.ExitStack() as held:
            self._on_cards = held.enter_context(self._cards.taken(runs, request.gpu))
            self._reporters = reporters = [
                held.enter_context(
                    RunReporter(job, run, self._mask, self._on_event, self._should_stop)
                )
                for run in runs
            ]
            inputs = self._opened.inputs(self._workplace.inputs_folder())
            files = reporters[0].files if len(runs) == 1 else None
            with self._workplace.stay(first, files.path if files else None, old_code) as stay:
                for reporter in reporters:
                    self._opened.note_named(reporter.run, stay)
                    if old_code is None:
                        reporter.watch(stay, inputs, self._opened)
                try:
                    yield stay, reporters
                finally:
                    for reporter in reporters:
                        reporter.unwatch()

    def _run(
        self, runs: list[RunReporter], stay: Stay, request: ResourceRequest, context: RunContext
    ) -> Result:
        """Raises `RunDied`."""
        of_parents = self._parents.variables(runs[0].run)  # The runs of a stack share theirs.
        requests = [self._request(reporter, stay, of_parents) for reporter in runs]
        name = requests[0].run.trainable
        if self._here and not (
            self.job.timeout or name in self.job.commands.keys() | self._not_here
        ):
            try:
                if why := environment.why_not_here(request):
                    raise NeedsOwnProcess(why)
                if not stay.has_old_code:
                    return self._here.run(requests, request, context)
            except NeedsOwnProcess as reason:
                self._not_here.add(name)
                self._warn(f"{reason}, so each run gets a process of its own")
        return self._forked.run(requests, request, context)

    def _request(self, reporter: RunReporter, stay: Stay, of_parents: dict[str, str]) -> Request:
        run = reporter.run
        variables = {"SWEEPER_RUN_ID": run.run_id, "SWEEPER_SEED": str(run.seed)} | of_parents
        variables["SWEEPER_RUN_DIR"] = str(reporter.files.path)
        variables["SWEEPER_PROJECT_DIR"] = str(self._workplace.project)
        likely = code.columns(self.job.code.likely(run.trainable, run.params))["code_hash"]
        return Request(
            run, variables, stay.place, None if stay.has_old_code else likely, self._on_cards
        )

    def _control(self, run: Run, request: ResourceRequest) -> RunRecord | None:
        """Return a failure if a run's weights do not give its metrics with its own old code."""
        key = repr((run.trainable, run.params))
        if key in self._controlled or not (earlier := evaluation.record_to_repeat(self.job, run)):
            return None
        old_code = evaluation.old_code(self.job, earlier, self._workplace)

        def repeat() -> Result:
            with (
                contextlib.suppress(RunDied),
                self._started((run,), request, old_code) as (stay, reporters),
            ):
                return self._run(reporters, stay, request, reporters[0])
            return None

        if old_code is not None and (problem := evaluation.why_incomplete(earlier, repeat)):
            return new_record(self.job, run, "failed", problem)
        self._controlled.add(key)
        return None

    def _completed(self, record: RunRecord, reporter: RunReporter, stay: Stay) -> RunRecord:
        """Add to a record the code and the software that its run used, and mask its secrets."""
        run, after = reporter.run, self._opened.inputs(self._workplace.inputs_folder())
        if record.status in ("completed", "diverged") and (crash := hidden_crash(stay.log)):
            record.status, record.metrics = "failed", {}
            record.error = f"the command exited with status 0, but its Python had crashed: {crash}"
        files: Files = self._opened.files(run, stay)
        if record.status == "failed":  # It may have failed before it opened what would fix it.
            files = self.job.code.likely(run.trainable, run.params) | files
        if (donor := record.provenance.get("continued_from")) and (
            earlier := self.job.folder.read_run(donor)
        ):  # Only the training may have opened some files.
            files = code.parse(earlier.provenance.get("code_files")) | files
        files = code.merged(reporter.files.earlier_code, reporter.inputs, files, after)
        changed = [name for name, digests in files.items() if len(digests) > 1]
        if changed and not run.evaluation:
            self._warn(f"a run has seen two versions of {changed[0]}: its row names both")
        record.provenance |= code.columns(files)
        self._add_gpu_use(run, record)
        if run.trainable in self.job.commands:
            record.provenance["versions"] = versions_of(stay.log)
        if record.error and stay.workspace:
            record.error = record.error.replace(f'File "{stay.place.top}', 'File "')
        hide = self._mask.hide_in
        record.error, record.metrics = hide(record.error), hide(record.metrics)
        record.history = hide(record.history)
        return record

    def _add_gpu_use(self, run: Run, record: RunRecord) -> None:
        if run.evaluation and (earlier := self.job.folder.read_run(run.run_id)):
            record.provenance |= {n: v for n, v in earlier.provenance.items() if n in GPU_COLUMNS}
            return
        record.provenance |= self._cards.meter.columns()
        # In the caller's process, a run may have used any card, or memory that was kept for it.
        if self._cards.meter.is_unused and not self._here and record.status != "failed":
            record.provenance["device"] = "cuda (not used)"
            self._warn(
                f"a run of {run.trainable} was given a GPU and did not use it: see its log. "
                "If it needs none, --gpus 0 lets more runs go at once"
            )

    def _store(self, run: Run, record: RunRecord) -> None:
        events = store(self.job, run, record)
        if record.status != "failed":  # A retry goes on from where it was.
            self.job.folder.remove_begun(run.run_id)
            Checkpoints(self.job.folder, run.run_id).remove()
        for event in events:
            self._on_event(event)

    def _warn(self, message: str) -> None:
        self._on_event(Warned(message))


def _damage_error(path: str) -> str:
    return (
        f"{os.path.normpath(path)} changed while this run could use it, so its result may rest on "
        "another run's. It is too large, or too far from the spec, to be copied for each run. "
        "Have the runs write elsewhere, or list its folder under `shared` if they may all use it"
    )
