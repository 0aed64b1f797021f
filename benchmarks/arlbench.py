"""ARLBench's stored learning curves as tuning problems, and Optuna's searches on them.

The data are from Becktepe et al. 2024: for each task, 256 configurations × 10 seeds × 10 steps.
"""

import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import optuna
import pandas as pd

from analysis.stats.studies import OptunaSpace

STEPS, SEEDS = 10, 5


class Task:
    """One file's curves, and the space that its configurations were drawn from."""

    def __init__(self, file: Path) -> None:
        rows = pd.read_parquet(file).sort_values(["config", "seed", "budget"])
        self.name = file.stem
        self.curves = rows["performance"].to_numpy(float).reshape(-1, 2 * SEEDS, STEPS)
        configs = rows.drop_duplicates("config")
        configs = configs.drop(columns=["config", "seed", "budget", "performance"])
        self.space = {name: _range_of(values.dropna()) for name, values in configs.items()}
        self.points = np.array([self.position(each) for each in configs.to_dict("records")])

    def position(self, values: dict[str, Any]) -> list[float]:
        """Return a configuration's place in the unit cube, with NaN for what does not apply."""
        place = []
        for name, extent in self.space.items():
            ((kind, ends),) = extent.items()
            if kind == "choice":
                place.append(ends.index(values[name]) / (len(ends) - 1))
            else:
                low, high, value = (np.log if "log" in kind else np.array)([*ends, values[name]])
                place.append((value - low) / (high - low))
        return place


def _range_of(values: pd.Series) -> dict[str, list[Any]]:
    if values.nunique() <= 3:
        return {"choice": sorted(set(values.tolist()))}
    low, high = float(values.min()), float(values.max())
    is_log = values.median() < low + (high - low) / 4
    return {"log_uniform" if is_log else "uniform": [low, high]}


class Replay:
    """One search's view of a task. Each repeat deals out the ten seeds anew."""

    def __init__(self, task: Task, repeat: int) -> None:
        random = np.random.default_rng([repeat, zlib.crc32(task.name.encode())])
        order = random.permutation(2 * SEEDS)
        self.task, self.sampler_seed = task, int(random.integers(2**32))
        self._searched = task.curves[:, order[:SEEDS]]
        finals = task.curves[:, :, -1]  # A diverged run scores as the task's worst.
        truth = np.nan_to_num(finals, nan=np.nanmin(finals))[:, order[SEEDS:]].mean(1)
        self._regrets = (truth.max() - truth) / (truth.max() - np.median(truth))
        self._taken: dict[tuple[Any, ...], int] = {}

    def curve(self, values: dict[str, Any], seed: int) -> list[float]:
        """Return the curve of the nearest configuration that no other values have taken."""
        return list(self._searched[self._stored(values), seed].tolist())

    def regret(self, values: dict[str, Any]) -> float:
        """Return 0 for the best configuration on the other five seeds, and 1 for the median."""
        return float(self._regrets[self._stored(values)])

    def _stored(self, values: dict[str, Any]) -> int:
        if (key := tuple(values[name] for name in self.task.space)) not in self._taken:
            place = np.array(self.task.position(values))
            squares = (self.task.points - place) ** 2
            # What does not apply is as far away as a random value would be.
            distances = np.where(np.isnan(squares), (place - 0.5) ** 2 + 1 / 12, squares).sum(1)
            if len(self._taken) < len(distances):
                distances[list(self._taken.values())] = np.inf
            self._taken[key] = int(distances.argmin())
        return self._taken[key]


def optuna_regrets(
    replay: Replay, budgets: list[int], sampler: Any, halving: bool = False
) -> Iterator[float]:
    """Yield the regret of Optuna's best trial as each budget is spent. Trials take one seed."""
    pruner = optuna.pruners.SuccessiveHalvingPruner(1, 3) if halving else optuna.pruners.NopPruner()
    study = optuna.create_study(
        direction="maximize", sampler=sampler(seed=replay.sampler_seed), pruner=pruner
    )
    space, spent = OptunaSpace(replay.task.space), 0
    for budget in budgets:
        while spent < budget * STEPS:  # The last trial may go past the budget.
            trial = study.ask(space.distributions)
            for step, score in enumerate(replay.curve(trial.params, 0), 1):
                spent += 1
                if halving and step < STEPS:
                    trial.report(score, step)
                    if trial.should_prune():
                        study.tell(trial, state=optuna.trial.TrialState.PRUNED)
                        break
            else:
                study.tell(trial, -1e9 if np.isnan(score) else score)
        yield replay.regret(study.best_params)


def halves(folder: Path) -> dict[str, list[Path]]:
    """Deal the tasks, in the order of algorithm and name, to the two halves."""
    files = sorted(folder.glob("*.parquet"), key=lambda f: (f.stem.rpartition("_")[2], f.stem))
    return {"tuning": files[::2], "reported": files[1::2], "all": files}
