"""Find out whether kept weights are the whole model, before they are evaluated with new code.

The control evaluates them with the code that the run had. It must give the run's own metrics.
"""

import math
import os
from collections.abc import Callable
from typing import Any

from analysis.record import RunRecord, code
from analysis.record.folder import state_file
from sweeper.project.code import digest_of
from sweeper.runs import Job, Run
from sweeper.worker.checkpoints import Checkpoints
from sweeper.worker.context import Result
from sweeper.worker.workplace import Workplace
from trainables.builtin import BUILTINS


def record_to_repeat(job: Job, run: Run) -> RunRecord | None:
    """Return the record whose metrics must come out again, unless no control is needed any more."""
    if run.trainable in BUILTINS or job.folder.exists(state_file(run.run_id)):
        return None
    return None if Checkpoints(job.folder, run.run_id).exist() else job.folder.read_run(run.run_id)


def old_code(job: Job, earlier: RunRecord, workplace: Workplace) -> dict[str, bytes] | None:
    """Return the old content of each changed file by its real path, or None if one is lost."""
    found = {}
    for name, digests in code.parse(earlier.provenance.get("code_files")).items():
        if name[0] == "<":
            today = job.code.inputs.hash if job.code.inputs and name == code.INPUTS else None
            if digests[-1] != (today or job.code.own.get(name[1:-1])):
                return None
            continue
        path = os.path.normpath(workplace.project / name)
        if not (os.path.isfile(path) and digest_of(path) == digests[-1]):
            content = job.folder.read(code.copy_of(name, digests[-1]))
            if content is None or not path.startswith(f"{workplace.root}/"):
                return None
            found[path] = content
    return found


def why_incomplete(earlier: RunRecord, repeat: Callable[[], Result]) -> str | None:
    """Return what the control shows to be wrong. A metric that never repeats is spared."""
    differing = earlier.metrics
    for attempt in range(2):
        if not isinstance(found := repeat(), RunRecord) or found.status == "failed":
            return None  # The evaluation itself will meet the same stop or error.
        pairs = ((name, was, found.metrics.get(name)) for name, was in differing.items())
        differing = {name: now for name, was, now in pairs if _same(was, now) == bool(attempt)}
        if not differing:
            return None
    name, now = next(iter(differing.items()))
    return (
        f"the weights do not hold the whole model: with the run's own code, {name} is {now} "
        f"in place of {earlier.metrics[name]}. Use `sweeper rerun`, with `keep: checkpoint`"
    )


def _same(one: Any, other: Any) -> bool:
    if isinstance(one, float) and isinstance(other, float):  # A GPU's sums vary in their last bits.
        return math.isclose(one, other, rel_tol=1e-6) or (math.isnan(one) and math.isnan(other))
    return bool(one == other)
