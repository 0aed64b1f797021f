"""Optuna's SQLite database or journal file, read by Optuna itself."""

import contextlib
import sqlite3
import tempfile
import warnings
from pathlib import Path
from typing import Any

from analysis.errors import AnalysisError
from analysis.readers.tool_runs import Place, Store, ToolRun, flatten
from sweeper_common.logs.mlflow import connect

_STATUS = {"COMPLETE": "completed", "FAIL": "failed", "PRUNED": "pruned"}


def read(place: Place) -> Store | None:
    """Return the trials of all studies. Raises `AnalysisError` if Optuna cannot read them."""
    if place.start.startswith(b'{"op_code"'):
        return _journal(Path(place.path))
    if {"studies", "trials"} <= place.tables():
        return _database(Path(place.path))
    return None


def _database(path: Path) -> Store:
    """Optuna adds tables to what it opens, and migrates old ones, so it gets a copy."""
    import optuna
    from alembic.util import CommandError

    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        copy = Path(scratch, "copy.db")
        with connect(path) as source, contextlib.closing(sqlite3.connect(copy)) as target:
            source.backup(target)
        url = f"sqlite:///{copy.as_posix()}"
        storage = optuna.storages.RDBStorage(url, skip_compatibility_check=True)
        try:
            if storage.get_current_version() != storage.get_head_version():
                storage.upgrade()
            return _trials(storage, path)
        except CommandError:
            raise AnalysisError("a newer Optuna wrote it; upgrade the one installed here") from None
        finally:
            storage.remove_session()
            storage.engine.dispose()


def _journal(path: Path) -> Store:
    from optuna.storages import JournalStorage
    from optuna.storages.journal import JournalFileBackend

    try:  # To read a journal changes nothing, so this needs no copy.
        return _trials(JournalStorage(JournalFileBackend(str(path))), path)
    except (KeyError, ValueError) as error:
        raise AnalysisError(f"Optuna cannot read it: {error}") from None


def _trials(storage: Any, path: Path) -> Store:
    import optuna
    from optuna.exceptions import ExperimentalWarning

    runs, directions = [], dict[str, str | None]()
    for name in optuna.get_all_study_names(storage):
        with warnings.catch_warnings(action="ignore", category=ExperimentalWarning):
            study = optuna.load_study(study_name=name, storage=storage)
            count = len(study.directions)
            unnamed = ["value"] if count == 1 else [f"values_{i}" for i in range(count)]
            goals = study.metric_names or unnamed
        for goal, direction in zip(goals, study.directions, strict=True):
            way = direction.name[:3].lower()
            directions[goal] = way if directions.get(goal, way) == way else None
        for trial in study.get_trials(deepcopy=False):
            reports = sorted(trial.intermediate_values.items())
            run = ToolRun(
                f"{name}/{trial.number}",
                {"study": name} | trial.params,
                dict(zip(goals, trial.values or [None] * count, strict=True)),
                _STATUS.get(trial.state.name, "missing"),
                [{"step": step, goals[0]: value} for step, value in reports].copy,
                {"duration": trial.duration.total_seconds() if trial.duration else None},
                others=flatten(trial.user_attrs),
            )
            runs.append(run)
    agreed = {goal: way for goal, way in directions.items() if way}
    return Store("Optuna", path.stem, runs, agreed)
