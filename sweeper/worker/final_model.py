"""Write what a finished run keeps, and put it back into a model that is to go on from it."""

import io
import re
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from analysis.record import RunRecord
from analysis.record.folder import StorageError, state_file, weights_file
from sweeper.runs import Job, Run
from trainables import archive, global_random
from trainables.builtin import BUILTINS
from trainables.declaration import Declaration
from trainables.metrics import RunFailed
from trainables.protocol import Training

MOST_PIXELS = 4_000_000
_SMALL_BYTES = 2**16


def write_model(
    job: Job,
    run: Run,
    training: Training,
    generators: Any,
    checkpoint: memoryview | None,
    files: list[str],
) -> None:
    """Keep the weights and the state, as the spec says. Raises `StorageError`, `UnsavableState`.

    Evaluating may draw random numbers and change the state. So the notes of each file have what
    was there before, from `generators` and the last `checkpoint`. `files` are the training's.
    """
    notes = {"random": generators}
    if checkpoint and may_donate(training):
        small = _small_entries(checkpoint) if job.keep == "weights" else {}
        notes["donor"] = {"said_done": training.said_done, "small": small, "files": files}
    if job.keep != "nothing" and (weights := training.weights()) is not None:
        is_needed = job.keep == "weights" and run.trainable not in BUILTINS
        rest = _small_entries(checkpoint) if checkpoint and is_needed else {}
        job.folder.write(weights_file(run.run_id), archive.dumps(weights, notes | {"rest": rest}))
    may_go_on = run.short and job.keep != "nothing" and "donor" in notes
    if (job.keep == "checkpoint" or may_go_on) and training.resumable:
        state = training.state()["model"]
        before = archive.loads(checkpoint)["training"]["model"] if checkpoint else state
        notes |= {} if archive.dumps(before) == archive.dumps(state) else {"before": before}
        job.folder.write(state_file(run.run_id), archive.dumps(state, notes))


def may_donate(training: Training) -> bool:
    """Tell whether another run may go on from this training."""
    declared = Declaration(type(training.model))
    return bool(declared.length or declared.evaluation_only)


def write_pictures(job: Job, run: Run, training: Training, warn: Callable[[str], None]) -> None:
    """Keep a run's pictures. Raises `StorageError`."""
    try:
        for name, picture in training.pictures().items() if job.keep != "nothing" else ():
            job.folder.write_picture(run.run_id, name, _as_png(name, picture))
    except StorageError:
        raise
    except Exception as error:  # The run's numbers are in hand, and worth more.
        warn(f"the pictures of {run.trainable} failed: {error!r:.200}")


def _small_entries(checkpoint: memoryview) -> dict[Any, Any]:
    """Return what is cheap to keep of a state, such as a normaliser that the weights leave out."""
    state = archive.loads(checkpoint)["training"]["model"]
    entries = state.items() if isinstance(state, Mapping) else ()
    return {key: value for key, value in entries if _bytes_in(value) <= _SMALL_BYTES}


def _bytes_in(value: Any) -> int:
    if isinstance(value, Mapping | list | tuple):
        return sum(map(_bytes_in, value.values() if isinstance(value, Mapping) else value))
    return len(value) if isinstance(value, str | bytes) else getattr(value, "nbytes", 8)


def _as_png(name: str, picture: Any) -> bytes:
    """Encode an image of shape (height, width) or (height, width, 3). Raises `ValueError`."""
    from PIL import Image

    pixels = np.asarray(picture.detach().cpu() if hasattr(picture, "detach") else picture)
    if not re.fullmatch(r"[\w -]{1,60}", name):
        raise ValueError(f"the name {name!r} may have 60 letters, digits, spaces and dashes")
    if pixels.ndim < 2 or pixels.shape[2:] not in ((), (3,)) or pixels.size > MOST_PIXELS:
        raise ValueError(f"{name} has the shape {pixels.shape}, or over {MOST_PIXELS:,} values")
    if pixels.dtype != np.uint8:
        pixels = (255 * np.nan_to_num(pixels).clip(0, 1)).round().astype(np.uint8)
    encoded = io.BytesIO()
    Image.fromarray(pixels).save(encoded, "png")
    return encoded.getvalue()


class Donation(NamedTuple):
    """A finished training that a run can take over. `data` is its state, or else its weights."""

    donor: RunRecord
    data: bytes
    notes: dict[str, Any]
    from_weights: bool
    is_longer: bool

    @property
    def files(self) -> list[str]:
        """What the training wrote, by the names in its run's folder."""
        return self.notes["donor"].get("files", [])

    def give_to(self, training: Training) -> None:
        """Bring a new training's model to where the donor's ended."""
        notes, about = self.notes, self.notes["donor"]
        if not self.from_weights:
            training.model.load_state_dict(_trained_state(self.data, notes))
        else:
            if about["small"]:
                training.model.load_state_dict({**training.model.state_dict(), **about["small"]})
            training.restore_weights(archive.loads(self.data))
        training.is_trained = not self.is_longer
        training.said_done = about["said_done"] and not self.is_longer
        global_random.restore(notes["random"])


def donation_for(
    job: Job, run: Run, training: Training, warn: Callable[[str], None]
) -> Donation | None:
    """Return what the run's donor has kept, if a new training can go on from that."""
    donor = job.folder.read_run(str(run.donor))
    # Of pruned runs, only a search's short ones have kept anything.
    if not (donor and donor.status in ("completed", "pruned") and donor.parents == run.versions):
        return None
    state = job.folder.read(state_file(donor.run_id))
    data = state or job.folder.read(weights_file(donor.run_id))
    if not (data and "donor" in (notes := archive.loads(data, "notes") or {})):
        return None
    length = Declaration(type(training.model)).length or ""
    about, is_longer = notes["donor"], donor.params.get(length) != run.params.get(length)
    if is_longer and about["said_done"] and len(donor.history) != donor.params.get(length):
        return None  # It may have stopped early, which its state need not show.
    if not state and (is_longer or job.keep == "checkpoint"):
        return None
    if not (state or hasattr(training.model, "load_weights")):
        advice = "give it a method load_weights(self, weights), or say `keep: checkpoint`"
        warn(f"{run.trainable} is trained again though only its evaluation differs: {advice}")
        return None
    return Donation(donor, data, notes, not state, is_longer)


def restore_model(job: Job, run: Run, training: Training, warn: Callable[[str], None]) -> None:
    """Put a run's kept state, or else its weights, into a new model. Raises `RunFailed`."""
    state = job.folder.read(state_file(run.run_id))
    data = state or job.folder.read(weights_file(run.run_id))
    if not (data and training.resumable):
        raise RunFailed("only a class that has kept its weights or state can be evaluated again")
    notes = archive.loads(data, "notes") or {}
    if state:
        training.model.load_state_dict(_trained_state(data, notes))
    else:
        training.restore_weights(weights := archive.loads(data))
        rest = notes.get("rest", {})
        now = training.model.state_dict() if rest else {}
        if lost := [k for k in rest if archive.dumps(now.get(k)) != archive.dumps(rest[k])]:
            training.model.load_state_dict({**now, **rest})
            training.restore_weights(weights)
            kept = ", ".join(map(str, lost[:5]))
            warn(f"the weights do not hold the whole model, so its state was added: {kept}")
    if notes.get("random"):
        global_random.restore(notes["random"])


def _trained_state(data: bytes, notes: dict[str, Any]) -> Any:
    """Return a kept state as it was before the evaluation."""
    return notes["before"] if "before" in notes else archive.loads(data)
