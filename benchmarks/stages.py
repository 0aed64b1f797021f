"""Stages: how long planning takes, and how often intervals cover the truth.

python -m benchmarks.stages [plan] [coverage] [--sweeps 4000]
"""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

import analysis
import sweeper
from sweeper.planning.families import Line

# The parents and their children, and the standard deviations of a parent's luck, of a child's, and
# of what a child's seed does under every parent.
DESIGNS = [
    (3, 5, 1, 1, 0),
    (3, 5, 1, 0.2, 0),
    (5, 2, 1, 1, 0),
    (10, 10, 0.5, 1, 0),
    (3, 5, 0, 1, 0),
    (5, 2, 1, 1, 1),
    (10, 1, 0.5, 0.5, 1),
]


def planning() -> None:
    """Time `plan` for 100 parents with 100 children each, beside a grid of as many runs."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "toy.py").write_text("def train(config, seed):\n    return {}\n")
        toy = {"trainable": "toy.py:train"}
        first = toy | {"grid": {"width": list(range(20))}, "seeds": 5}
        second = toy | {"grid": {"lr": list(range(50))}, "seeds": 2, "needs": "first"}
        specs = {
            "one grid": toy
            | {"grid": {"width": list(range(101)), "lr": list(range(50))}, "seeds": 2},
            "100 parents × 100 children": {"stages": {"first": first, "second": second}},
        }
        sweeper.plan(toy | {"folder": folder}, f"{folder}/out")  # This pays for the imports.
        print("| spec | runs | seconds | of CPU |\n|---|---|---|---|")
        for name, spec in specs.items():
            wall, cpu = time.perf_counter(), time.process_time()
            runs = sweeper.plan(spec | {"folder": folder}, f"{folder}/out")["runs"]
            wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
            print(f"| {name} | {runs:,} | {wall:.2f} | {cpu:.2f} |")


def simulated(sweeps: int, design: tuple[float, ...], rng: np.random.Generator) -> pd.DataFrame:
    """Return the rows of so many sweeps of two methods, both with a true mean of 0."""
    parents, children, of_parent, of_child, shared = design
    shape = sweeps, 2, int(parents), int(children)
    scores = of_parent * rng.normal(size=(*shape[:3], 1)) + of_child * rng.normal(size=shape)
    names = ["sweep", "method", "first.seed", "seed"]
    rows = pd.DataFrame(dict(zip(names, np.indices(shape).reshape(4, -1), strict=True)))
    offsets = np.array([Line(listed={"first": seed}).offset for seed in range(shape[2])])
    rows["seed"] += offsets[rows["first.seed"]]
    seeds, codes = np.unique(rows["seed"], return_inverse=True)
    of_seed = shared * rng.normal(size=(sweeps, len(seeds)))[rows["sweep"], codes]
    rows = rows.assign(stage="second", score=scores.ravel() + of_seed, **{"first.run_id": "any"})
    roles = dict.fromkeys(["stage", *names[:3]], "parameter") | {"score": "metric"}
    rows.attrs["sweeper"] = {"roles": roles}
    return rows


def covered(rows: pd.DataFrame) -> tuple[float, float]:
    """Return the shares of the intervals of a mean, and of a difference, that hold 0."""
    means = analysis.summarize(rows, "score", where="method=0")
    differences = analysis.compare(rows, "score", "method", 0, within="sweep")
    return tuple(((f["ci_low"] <= 0) & (f["ci_high"] >= 0)).mean() for f in (means, differences))


def as_independent(rows: pd.DataFrame) -> pd.DataFrame:
    """Return the rows as a tool sees them that knows nothing of parents."""
    return rows.drop(columns=["stage", "first.seed", "first.run_id"])


def coverage(sweeps: int) -> None:
    """Print how often 95% intervals cover, with n the parents and with n all the children."""
    print(
        "| parents × children | σ parent | σ child | σ shared | mean | naive | difference | naive |"
    )
    print("|---" * 8 + "|")
    for design in DESIGNS:
        rows = simulated(sweeps, design, np.random.default_rng(0))
        pairs = zip(covered(rows), covered(as_independent(rows)), strict=True)
        cells = [f"{design[0]} × {design[1]}", *map(str, design[2:])]
        print("|", " | ".join([*cells, *(f"{c:.1%}" for pair in pairs for c in pair)]), "|")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["plan", "coverage"])
    parser.add_argument("--sweeps", type=int, default=4000)
    options = parser.parse_args()
    if "plan" in options.parts:
        planning()
    if "coverage" in options.parts:
        coverage(options.sweeps)


if __name__ == "__main__":
    main()
