"""One stretch of a run, from its start or its latest checkpoint to its end or the next stop."""

import bdb
import contextlib
import sys
import time
from collections.abc import Callable, Generator, Iterator
from typing import Any, Literal

from analysis.record import REPORTED, RunRecord, Status
from analysis.record.folder import StorageError
from search_spaces.identity import exact
from sweeper.control.stopping import Abort
from sweeper.project.loading import Project, users_traceback
from sweeper.runs import Job
from sweeper.worker import donated_files, environment, final_model
from sweeper.worker.checkpoints import Checkpoints
from sweeper.worker.context import Request, RunContext
from sweeper.worker.records import new_record, remove_echoes
from sweeper.worker.steps import Journal, steps_of
from sweeper_common.curves import SECONDS, WALL_TIME, has_diverged, metrics_of
from trainables import archive, cuda, global_random
from trainables.command import attempts
from trainables.command.continuing import GUESSED, Donor
from trainables.command.process import CommandKilled
from trainables.metrics import Metrics, RunFailed
from trainables.protocol import Training

Stage = Literal["step", "finish"]  # The method of the training that is about to be called.
Stages = Generator[Stage, None, RunRecord | None]
_TELLING_STEPS = 3  # So many give a first idea of where a generator set in.


class Attempt:
    """Runs in the process that has the user's code."""

    def __init__(self, job: Job, project: Project, request: Request, context: RunContext) -> None:
        self._job, self._project, self._context = job, project, context
        self._request, self._run, self._code = request, request.run, request.code
        self._checkpoints = Checkpoints(job.folder, self._run.run_id)
        self.training: Training | None = None
        self.error: BaseException | None = None
        self._donor: str | None = None  # The run whose training this one has taken over.
        self._from_weights = False
        self._short_run: Donor | None = None  # The donor of a function or a command.
        self._journal: Journal | None = None
        self._started, self._saved_at = context.clock(), time.monotonic()
        self._seconds: dict[int, float] = {}  # The training time at the end of each step, by index.

    def make(self, load: Callable[[], Any]) -> RunRecord | None:
        """Run the trainable that `load` gives, and return its record, or None after a stop.

        Whatever the user's code raises becomes a failed record. Raises `StorageError`.
        """
        with self._project.as_working_directory(), contextlib.closing(self.stages(load)) as stages:
            try:
                while True:
                    next(stages)
            except StopIteration as end:
                return end.value

    def stages(self, load: Callable[[], Any]) -> Stages:
        """As `make`, but pause wherever a stack may supply the training with its next result."""
        try:
            try:
                target = load()
                environment.require_device(self._job, self._run.trainable)
                record = yield from (self._evaluate if self._run.evaluation else self._train)(
                    target
                )
            finally:
                with contextlib.suppress(Exception):
                    if self.training:
                        self.training.close()
        except (StorageError, Abort, GeneratorExit):
            raise
        except bdb.BdbQuit:
            raise Abort("the debugger was quit") from None
        except BaseException as error:
            self.error, record = error, self._record("failed")
            record.error = str(error) if isinstance(error, RunFailed) else users_traceback(error)
            record.lost = isinstance(error, CommandKilled)
            with contextlib.suppress(OSError, ValueError):
                print(record.error, file=sys.stderr)
        return None if self._context.interrupted else record

    def _train(self, target: Any) -> Stages:
        context, cutoffs = self._context, self._run.cutoffs
        training = self._start(target)
        context.on_steps(self._history(), 0)
        context.set_unsaved_work(training.resumable)
        self._saved_at = time.monotonic()
        # Setting up is left out, as a worker's first run pays for imports that the others use too.
        began, spent = context.clock(), max(self._seconds.values(), default=0)
        yield "step"
        while (metrics := training.step()) is not None and not context.interrupted:
            self._rename_clashes(metrics)
            index, seconds = len(training.history) - 1, context.clock() - began
            self._seconds[index] = round(spent + seconds, 4)
            if self._journal:
                self._journal.add(metrics, seconds)
                if self._journal.has_earlier_steps and len(self._journal.new) <= _TELLING_STEPS:
                    index, spent = 0, self._join(training, self._journal, is_whole=False)
            context.on_steps(self._history(index), index)
            knows_its_step = not (self._journal and self._journal.is_in_doubt)
            if cutoffs and knows_its_step and cutoffs.prunes(len(training.history), metrics):
                return self._result("pruned", training.latest())
            stopping = context.should_stop()
            if stopping or time.monotonic() - self._saved_at >= self._job.checkpoint_every:
                self._save(training)
            if stopping:
                return None
            yield "step"
        if context.interrupted:
            return None
        if self._journal and self._journal.has_earlier_steps:
            spent = self._join(training, self._journal, is_whole=True)
            self._started -= 0 if self._short_run else spent
        trained = self._save(training)  # Evaluation may take long, or fail.
        if training.resumable and context.should_stop():
            return None
        context.set_unsaved_work(False)
        self._context.on_evaluation()
        yield "finish"
        generators = global_random.state() if training.resumable else None
        files = donated_files.written(self._request) if final_model.may_donate(training) else []
        metrics = self._finish(training, trained)
        if self._short_run:
            self._settle_time(self._short_run, training.taken_over)
        if self._journal and self._journal.is_in_doubt:
            training.warnings.append(attempts.doubt(sorted(metrics_of(training.history))))
            training.history, training.in_doubt = [], True
        for warning in training.warnings:
            context.on_warning(warning)
        if context.interrupted:
            return None
        context.set_unsaved_work(True)
        with self._unless_unsavable("keeps nothing of finished runs"):
            final_model.write_model(self._job, self._run, training, generators, trained, files)
        final_model.write_pictures(self._job, self._run, training, context.on_warning)
        return self._result("completed", metrics)

    def _join(self, training: Training, journal: Journal, is_whole: bool) -> float:
        """Put the earlier steps that hold before a generator's own, and return their seconds."""
        joint = journal.joined(is_whole)
        self._set_history(training, attempts.continued(joint.kept, joint.new))
        spent = attempts.seconds_of(joint.kept)
        training.taken_over = None if joint.went_on is False else spent
        training.warnings = [GUESSED] if joint.is_guess else []
        return spent

    def _settle_time(self, donor: Donor, taken_over: float | None) -> None:
        """Code that has started over owes its donor nothing. Stopped attempts add their steps."""
        if taken_over is None:
            self._donor, self._started = None, self._started + donor.seconds
        else:
            self._started -= max(0.0, taken_over - donor.seconds)

    def _finish(self, training: Training, trained: memoryview | None) -> Metrics:
        """Evaluate, and add the finished parts to the checkpoint from before the evaluation."""
        unsaved: dict[str, Any] = {}

        def save() -> None:
            if trained and unsaved:
                with self._unless_unsavable("cannot resume its evaluation"):
                    self._checkpoints.write(archive.loads(trained) | self._about(unsaved))
            unsaved.clear()
            self._saved_at = time.monotonic()

        def after_part() -> None:
            if self._context.interrupted:  # The part swallowed a stop, so it may be wrong.
                raise Abort
            unsaved.update(training.parts)
            if time.monotonic() - self._saved_at >= self._job.checkpoint_every:
                save()

        try:
            return training.finish(after_part)
        except Abort:
            save()
            raise

    def _evaluate(self, target: Any) -> Stages:
        """Compute a finished run's final metrics again, from what it kept."""
        earlier = self._job.folder.read_run(self._run.run_id)
        assert earlier
        training = self.training = Training(target, self._run.params, self._run.seed)
        final_model.restore_model(self._job, self._run, training, self._context.on_warning)
        self._started -= earlier.duration
        # Its checkpoint holds only the evaluation's parts, as the model is in the kept files.
        for checkpoint in self._checkpoints.read(self._context.on_warning)[:1]:
            if checkpoint.get("evaluates") == self._run.replaces:
                self._take_parts(training, checkpoint)
        self._context.on_evaluation()
        yield "finish"
        so_far = archive.dumps({"evaluates": self._run.replaces}) if self._code else None
        metrics = self._finish(training, so_far)
        self._rename_clashes(metrics)
        training.history = earlier.history
        # Weights alone cannot give a metric of the training, so those that are not given stay.
        record = self._result("completed", earlier.metrics | metrics)
        record.provenance["trained_at"] = earlier.version
        return record

    def _result(self, status: Status, metrics: Metrics) -> RunRecord:
        cuda.synchronize()  # A kernel's error comes late, and belongs to this run.
        record = self._record("diverged" if has_diverged(metrics, {}) else status)
        record.metrics = metrics
        if self.training and self.training.in_doubt:
            record.provenance["curve_withheld"] = True
        if self._journal:
            self._journal.remove()
        for reported in (metrics, *record.history):
            self._rename_clashes(reported)
        remove_echoes(record)
        return record

    def _record(self, status: Status) -> RunRecord:
        record = new_record(self._job, self._run, status)
        record.duration = self._context.clock() - self._started
        record.history = self._history()
        record.provenance["device"] = environment.device_name()
        record.provenance |= {"continued_from": self._donor} if self._donor else {}
        return record

    def _history(self, first: int = 0) -> list[Metrics]:
        """Return the steps from `first` on, with their times. A step's own time is kept."""
        steps = enumerate(self.training.history[first:] if self.training else (), first)
        return [
            step
            if SECONDS in step or i not in self._seconds
            else step | {SECONDS: self._seconds[i]}
            for i, step in steps
        ]

    def _set_history(self, training: Training, steps: list[Metrics]) -> None:
        """Keep the steps' times apart from their metrics, which also give the final values."""
        self._seconds = {index: round(step[WALL_TIME], 4) for index, step in enumerate(steps)}
        training.history = [{n: v for n, v in step.items() if n != WALL_TIME} for step in steps]

    def _start(self, target: Any) -> Training:
        run, warn = self._run, self._context.on_warning
        self.training = Training(target, run.params, run.seed)
        checkpoints = self._checkpoints.read(warn) if self.training.resumable else []
        for checkpoint in checkpoints:
            if checkpoint.get("from_weights"):  # It has no state, beyond the evaluation's parts.
                continue
            if any(
                exact(run.params.get(k, v)) != exact(v) for k, v in checkpoint["params"].items()
            ):
                warn(f"the checkpoint of {run.run_id} has other values than the run: not used")
                continue
            if checkpoint.get("parents", {}) != run.versions:  # A parent has been redone.
                continue
            try:
                self.training.restore(checkpoint["training"])
            except Exception as error:
                if cuda.is_out_of_memory(error):  # The checkpoint itself may well be sound.
                    raise
                warn(f"a checkpoint of {run.run_id} does not load ({error!r:.200}): not used")
                self.training = Training(target, run.params, run.seed)
                continue
            self._started -= checkpoint["duration"]
            self._seconds = dict(checkpoint.get("seconds", {}))  # Format 1 has none.
            self._take_parts(self.training, checkpoint)
            self._donor = checkpoint.get("donor")
            return self.training
        if not self.training.resumable:
            found = donated_files.take_over(self._job.folder, self._request, target)
            self._short_run, self._journal = found
            if short := self._short_run:
                self._donor, self._started = short.run_id, self._started - short.seconds
            return self.training
        if run.donor and (taken := final_model.donation_for(self._job, run, self.training, warn)):
            if taken.files:
                if not donated_files.copy(self._job.folder, run.donor, taken.files, self._request):
                    return self.training
                self.training.close()  # As after a stop, the model is built with its files there.
                self.training = Training(target, run.params, run.seed)
            taken.give_to(self.training)
            self._set_history(self.training, steps := steps_of(taken.donor))
            self._started -= steps[-1][WALL_TIME] if steps else 0
            self._donor, self._from_weights = run.donor, taken.from_weights
            for checkpoint in checkpoints[:1]:
                if checkpoint.get("donor") == run.donor and checkpoint["parents"] == run.versions:
                    self._take_parts(self.training, checkpoint)
        return self.training

    def _take_parts(self, training: Training, checkpoint: dict[str, Any]) -> None:
        if checkpoint.get("parts_code") == self._code:
            training.parts = checkpoint["parts"]

    def _save(self, training: Training) -> memoryview | None:
        """Write a checkpoint if the trainable has any, and return its bytes."""
        saved = None
        if training.resumable:
            about = self._about(training.parts)
            with self._unless_unsavable("has no checkpoints"):
                saved = self._checkpoints.write(about | {"training": training.state()})
        self._saved_at = time.monotonic()
        return saved

    def _about(self, parts: dict[str, Any]) -> dict[str, Any]:
        """Return what a checkpoint holds beside the training's state."""
        return {
            "params": self._run.params,
            "parents": self._run.versions,
            "donor": self._donor,
            "from_weights": self._from_weights,
            "duration": self._context.clock() - self._started,
            "seconds": self._seconds,
            "parts": parts,
            "parts_code": self._code,
        }

    @contextlib.contextmanager
    def _unless_unsavable(self, consequence: str) -> Iterator[None]:
        """State that cannot be stored is no reason to throw the training away."""
        try:
            yield
        except archive.UnsavableState as error:
            self._context.on_warning(f"{self._run.trainable} {consequence}: {error}")

    def _rename_clashes(self, metrics: Metrics) -> None:
        for name in [name for name in metrics if name in self._job.taken_names]:
            metrics[REPORTED + name] = metrics.pop(name)
