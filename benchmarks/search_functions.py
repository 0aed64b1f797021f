"""The true quality of what a search chooses on noisy test functions, against two plain uses of TPE.

python -m benchmarks.search_functions [--repeats 30] [--first-repeat 0]
"""

import argparse
import itertools
import math
from collections.abc import Callable, Iterator
from statistics import fmean

import numpy as np
import optuna
from scipy import stats

from benchmarks.replay import searched

BUDGET, SEEDS, CONFIRM_SEEDS = 100, 5, 5
NOISE = 0.15  # of the way from the optimum to a typical point
Function = Callable[[np.ndarray], float]


def branin(x: np.ndarray) -> float:
    a, b = 15 * x[0] - 5, 15 * x[1]
    valley = b - 5.1 * a**2 / (4 * math.pi**2) + 5 * a / math.pi - 6
    return float(valley**2 + 10 * (1 - 1 / (8 * math.pi)) * math.cos(a) + 10 - 0.397887)


def hartmann(x: np.ndarray) -> float:
    widths = np.array([[3, 10, 30], [0.1, 10, 35], [3, 10, 30], [0.1, 10, 35]])
    centres = [[3689, 1170, 2673], [4699, 4387, 7470], [1091, 8732, 5547], [381, 5743, 8828]]
    wells = np.exp(-(widths * (x - np.array(centres) / 1e4) ** 2).sum(1))
    return float(3.86278 - wells @ [1, 1.2, 3, 3.2])


def ackley(x: np.ndarray) -> float:
    z = 8 * x - 3
    bowl, ripple = np.sqrt(np.mean(z**2)), np.mean(np.cos(2 * np.pi * z))
    return float(20 + math.e - 20 * np.exp(-0.2 * bowl) - np.exp(ripple))


def styblinski_tang(x: np.ndarray) -> float:
    z = 10 * x - 5
    return float(np.sum((z**4 - 16 * z**2 + 5 * z) / 2 + 39.166166))


FUNCTIONS: dict[str, tuple[Function, int]] = {  # each on the unit cube, with a minimum of 0
    "Branin, 2-d": (branin, 2),
    "Hartmann, 3-d": (hartmann, 3),
    "Ackley, 4-d": (ackley, 4),
    "Styblinski–Tang, 5-d": (styblinski_tang, 5),
}
NOISES = {"shared": (1.0, 0.0), "independent": (0.0, 1.0), "both": (0.5**0.5, 0.5**0.5)}


class Problem:
    """Shared noise is a seed's own offset and tilt of the function, as a data split would give."""

    def __init__(self, name: str, noise: str, repeat: int) -> None:
        self._function, self.size = FUNCTIONS[name]
        points = np.random.default_rng(0).random((1000, self.size))
        self._typical = float(np.median([self._function(x) for x in points]))
        self._shared, self._independent = NOISES[noise]
        self._key = [repeat, list(FUNCTIONS).index(name), list(NOISES).index(noise)]
        self.sampler_seed = int(np.random.default_rng(self._key).integers(2**32))

    def true(self, point: dict[str, float]) -> float:
        return self._function(np.array(list(point.values()))) / self._typical

    def observe(self, point: dict[str, float], seed: int) -> float:
        x = np.array(list(point.values()))
        offset, *tilt = np.random.default_rng([*self._key, seed, 1]).normal(size=1 + self.size)
        shared = offset + np.dot(tilt, x - 0.5) * math.sqrt(12 / self.size)
        own = np.random.default_rng([*self._key, seed, 2, *x.view(np.uint64)]).normal()
        return self.true(point) + NOISE * (self._shared * shared + self._independent * own)


def racing(problem: Problem, budget: int) -> dict[str, float]:
    """Sweeper's search, one run at a time."""
    space = {f"x{i}": {"uniform": [0, 1]} for i in range(problem.size)}
    block = {"space": space, "minimize": "loss", "budget": budget}

    def curve(params: dict[str, float], seed: int) -> list[float]:
        return [problem.observe({name: params[name] for name in space}, seed)]

    log = searched(block | {"sampler_seed": problem.sampler_seed}, SEEDS, curve)
    return log.candidates[log.winner]


def plain_tpe(problem: Problem, seeds: int) -> dict[str, float]:
    """Optuna with its defaults, on the mean over the first seeds."""

    def objective(trial: optuna.Trial) -> float:
        point = {f"x{i}": trial.suggest_float(f"x{i}", 0, 1) for i in range(problem.size)}
        return fmean(problem.observe(point, seed) for seed in range(seeds))

    study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=problem.sampler_seed))
    study.optimize(objective, BUDGET // seeds)
    return study.best_params


METHODS: dict[str, Callable[[Problem], dict[str, float]]] = {
    f"Sweeper, {BUDGET} runs": lambda problem: racing(problem, BUDGET),
    f"Sweeper, {BUDGET // 2} runs": lambda problem: racing(problem, BUDGET // 2),
    f"TPE on one seed, {BUDGET} runs": lambda problem: plain_tpe(problem, 1),
    f"TPE on {SEEDS} seeds, {BUDGET} runs": lambda problem: plain_tpe(problem, SEEDS),
}


def half_width(values: np.ndarray) -> float:
    return float(stats.t.ppf(0.975, len(values) - 1) * stats.sem(values))


def covers(problem: Problem, point: dict[str, float], seeds: range) -> bool:
    values = np.array([problem.observe(point, seed) for seed in seeds])
    return abs(values.mean() - problem.true(point)) <= half_width(values)


def row(name: str, regrets: np.ndarray) -> str:
    full, half, one_seed, averaged = regrets.T
    gaps = (f"{d.mean():+.3f} ± {half_width(d):.3f}" for d in (full - one_seed, half - averaged))
    return f"| {' | '.join([name, *(f'{mean:.3f}' for mean in regrets.mean(0)), *gaps])} |"


def table(repeats: range) -> Iterator[str]:
    columns = [
        "noise, function",
        *METHODS,
        f"{BUDGET} less one seed",
        f"{BUDGET // 2} less 5 seeds",
    ]
    yield f"| {' | '.join(columns)} |\n|---|{'---:|' * (len(columns) - 1)}"
    confirmed, searched, everything = [], [], []
    for noise, name in itertools.product(NOISES, FUNCTIONS):
        regrets = []
        for repeat in repeats:
            problem = Problem(name, noise, repeat)
            chosen = [method(problem) for method in METHODS.values()]
            regrets.append([problem.true(point) for point in chosen])
            confirmed.append(covers(problem, chosen[0], range(SEEDS, SEEDS + CONFIRM_SEEDS)))
            searched.append(covers(problem, chosen[0], range(SEEDS)))
        everything += regrets
        yield row(f"{noise}, {name}", np.array(regrets))
    yield row("**all**", np.array(everything))
    yield (
        f"\nOf {len(confirmed)} winners' 95% intervals, {fmean(confirmed):.1%} cover the true "
        f"value on the confirmation seeds, and {fmean(searched):.1%} on the search's own."
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=30)
    parser.add_argument("--first-repeat", type=int, default=0)
    options = parser.parse_args()
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    for line in table(range(options.first_repeat, options.first_repeat + options.repeats)):
        print(line, flush=True)


if __name__ == "__main__":
    main()
