"""The regret of what a search chooses on ARLBench's real learning curves, beside Optuna's.

python -m benchmarks.search [--half reported] [--repeats 40] [--method NAME]... [--cache FILE]

It reads scores/arlbench in $SWEEPER_DATA_DIR. Regrets that the cache has are not found again.
"""

import argparse
import functools
import json
import os
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import optuna
import pandas as pd
from optuna.samplers import GPSampler, RandomSampler, TPESampler
from threadpoolctl import threadpool_limits

from benchmarks.arlbench import SEEDS, STEPS, Replay, Task, halves, optuna_regrets
from benchmarks.replay import searched

BUDGETS, OURS = [30, 60], "Sweeper"


def sweeper(task: Task, repeat: int, short: bool = True, continues: bool = True) -> Iterator[float]:
    for budget in BUDGETS:
        replay = Replay(task, repeat)
        block = {"space": task.space, "maximize": "score", "budget": budget}
        block |= {"fidelity": {"steps": [1, STEPS]}} if short else {}
        log = searched(
            block | {"sampler_seed": replay.sampler_seed}, SEEDS, replay.curve, continues
        )
        yield replay.regret(log.candidates[log.winner]) if log.winner is not None else 1.0


def with_optuna(sampler: type, halving: bool = False) -> Callable[[Task, int], Iterator[float]]:
    return lambda task, repeat: optuna_regrets(Replay(task, repeat), BUDGETS, sampler, halving)


METHODS = {
    OURS: sweeper,
    "Sweeper, starting again": functools.partial(sweeper, continues=False),
    "Sweeper without fidelity": functools.partial(sweeper, short=False),
    "random search": with_optuna(RandomSampler),
    "TPE": with_optuna(TPESampler),
    "TPE with halving": with_optuna(TPESampler, halving=True),
    "GP sampler": with_optuna(GPSampler),
}


def measured(tasks: list[Task], methods: list[str], repeats: int, cache: Path) -> pd.DataFrame:
    """Return a row for each method, task, repeat and budget."""
    rows = list(map(json.loads, cache.read_text().splitlines())) if cache.exists() else []
    done = {(row["method"], row["task"], row["repeat"]) for row in rows}
    for repeat in range(repeats):
        for method, task in ((m, t) for m in methods for t in tasks):
            if (method, task.name, repeat) not in done:
                key = {"method": method, "task": task.name, "repeat": repeat}
                pairs = zip(BUDGETS, METHODS[method](task, repeat), strict=True)
                rows += (new := [key | {"budget": b, "regret": regret} for b, regret in pairs])
                with cache.open("a") as file:
                    file.writelines(f"{json.dumps(row)}\n" for row in new)
    found = pd.DataFrame(rows)
    return found[found["task"].isin([task.name for task in tasks]) & (found["repeat"] < repeats)]


def estimate(values: pd.Series, sign: str = "") -> str:
    """Return the mean over these tasks, with the standard error that the repeats give it."""
    if (tasks := values.dropna().groupby("task")).ngroups == 0:
        return ""
    error = np.sqrt((tasks.sem() ** 2).sum(skipna=False)) / tasks.ngroups
    return f"{tasks.mean().mean():{sign}.3f} ± {error:.3f}"


def table(rows: pd.DataFrame) -> Iterator[str]:
    wide = rows.pivot(index=["task", "repeat"], columns=["method", "budget"], values="regret")
    titles = [
        *(f"regret at {b}" for b in BUDGETS),
        *(f"Sweeper less this, at {b}" for b in BUDGETS),
    ]
    yield f"| method | repeats | {' | '.join(titles)} |\n|---|{'---:|' * (1 + len(titles))}"
    for method in (method for method in METHODS if method in wide):
        cells = [str(wide[method].dropna().groupby("task").size().min())]
        cells += [estimate(wide[method, budget]) for budget in BUDGETS]
        for budget in BUDGETS:
            is_rival = OURS in wide and method != OURS
            cells.append(
                estimate(wide[OURS, budget] - wide[method, budget], "+") if is_rival else ""
            )
        yield f"| {method} | {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--half", choices=["tuning", "reported", "all"], default="reported")
    parser.add_argument("--repeats", type=int, default=40)
    parser.add_argument("--method", action="append", choices=list(METHODS))
    parser.add_argument("--cache", type=Path, default=Path(os.devnull))
    options = parser.parse_args()
    folder = Path(os.environ.get("SWEEPER_DATA_DIR", "data"), "scores", "arlbench")
    if not (files := halves(folder)[options.half]):
        parser.error(f"{folder} has no tasks: see docs/search.md")
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    with threadpool_limits(1):
        methods = options.method or list(METHODS)
        rows = measured(list(map(Task, files)), methods, options.repeats, options.cache)
    print(*table(rows), sep="\n")


if __name__ == "__main__":
    main()
