"""The files that a training has written, which a run that goes on from it must find too.

Those of the evaluation are not passed on, or the next evaluation might take them for its own.
"""

import os
import shutil
import tempfile
from pathlib import Path

from analysis.record import RunRecord, Sweep
from analysis.record.folder import FILES, StorageError
from sweeper.runs import Run
from sweeper.worker.context import Request
from sweeper.worker.parents import copy_files
from sweeper.worker.steps import JOURNAL, Journal, begin_journal, training_seconds
from sweeper.worker.workspace import WORK, Workspace
from trainables.command.arguments import OURS
from trainables.command.continuing import NOTE, Donor, donor_of, write_note
from trainables.command.trainable import Command


def written(request: Request) -> list[str]:
    """Return the names, in its own folder, of what a run has written. Raises `StorageError`."""
    own, names = request.run_dir, []
    try:
        for entry in (entry for entry in own.iterdir() if entry.name not in (WORK, OURS)):
            files = (path for path in (entry, *entry.rglob("*")) if path.is_file())
            names += [path.relative_to(own).as_posix() for path in files]
        return names + (space.written() if (space := _workspace(request)) else [])
    except OSError as error:
        raise StorageError(f"cannot list the files of a run: {error}") from error


def copy(folder: Sweep, donor: str, names: list[str], request: Request) -> bool:
    """Give a run these files of another, unless one is gone by now. Raises `StorageError`."""
    top, space = f"{FILES}/{donor}", _workspace(request)
    if not {f"{top}/{name}" for name in names} <= set(folder.walk(top)):
        return False
    try:
        with tempfile.TemporaryDirectory(dir=request.place.home) as copies:
            copy_files(folder, donor, [f"{top}/{name}" for name in names], Path(copies))
            if space:
                space.put_in(Path(copies))
            for name in (name for name in names if not name.startswith(f"{WORK}/")):
                os.makedirs((target := request.run_dir / name).parent, exist_ok=True)
                target.unlink(missing_ok=True)
                shutil.move(Path(copies, name), target)
    except OSError as error:
        raise StorageError(f"cannot copy the files of {donor}: {error}") from error
    return True


def take_over(
    folder: Sweep, request: Request, target: object
) -> tuple[Donor | None, Journal | None]:
    """Give a function or a command the folder of its short run, if it has one.

    Returns that run, and the journal of a function's steps. Raises `StorageError`.
    """
    run, own, is_command = request.run, request.run_dir, isinstance(target, Command)
    try:
        # An attempt that was stopped has its files already, and has gone on from them.
        if run.donor and not written(request):
            _start_from_donor(folder, request, is_command)
        if not (donor := donor_of(own)) and run.short and is_command:
            write_note(own, None)
        # A command's logs are its journal, and the members of a stack have no files to resume from.
        if is_command or (getattr(target, "is_batched", False) and not donor):
            return donor, None
        could_resume = not donor and (own / JOURNAL).exists() and bool(written(request))
        return donor, Journal(own, donor, could_resume)
    except OSError as error:
        raise StorageError(f"cannot take over the files of a short run: {error}") from error


def _start_from_donor(folder: Sweep, request: Request, is_command: bool) -> None:
    run, own = request.run, request.run_dir
    record = folder.read_run(str(run.donor))
    if not (record and record.status == "pruned" and record.parents == run.versions):
        return
    top = f"{FILES}/{record.run_id}"
    names = [name.removeprefix(f"{top}/") for name in folder.walk(top)]
    if all(name.startswith(f"{OURS}/") for name in names):
        return
    shutil.rmtree(own / OURS, ignore_errors=True)
    write_note(own, Donor(record.run_id, *_lengths(record, run), training_seconds(record)))
    if not is_command:
        begin_journal(own, record)
    if not copy(folder, record.run_id, [n for n in names if n not in (NOTE, JOURNAL)], request):
        shutil.rmtree(own / OURS)
    elif is_command and (space := _workspace(request)):
        space.take_out(own)  # The command's logs are read there, and these rows are not its own.


def _lengths(donor: RunRecord, run: Run) -> tuple[float, float]:
    """Return both runs' values of the one parameter in which they differ."""
    pairs = ((was, run.params.get(name)) for name, was in donor.params.items())
    numbers = (
        (a, b) for a, b in pairs if isinstance(a, int | float) and isinstance(b, int | float)
    )
    return next(((was, now) for was, now in numbers if 0 < was < now), (1, 1))


def _workspace(request: Request) -> Workspace | None:
    return Workspace(request.place.home) if request.place.top else None
