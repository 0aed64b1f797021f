"""Print how often the band of a difference of curves holds everywhere, as a Markdown table.

python -m benchmarks.bands [--repeats 4000]

The real curves are ARLBench's, from SWEEPER_DATA_DIR, and are left out if they are not there.
"""

import argparse
import os
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import stats

from analysis.stats.curves import difference_band, in_parts, smoothed

POINTS = 100
SEEDS = (3, 5, 10, 30)
# A draw gives two (seeds, points) samples, and the true difference of their means.
Draw = Callable[[np.random.Generator, int], tuple[np.ndarray, np.ndarray, np.ndarray | float]]


def walks(rng: np.random.Generator, n: int) -> np.ndarray:
    return rng.normal(size=(n, POINTS)).cumsum(1)


def smooth(rng: np.random.Generator, n: int) -> np.ndarray:
    return rng.normal(size=(n, 4)) @ np.cos(np.outer(range(4), np.linspace(0, np.pi, POINTS)))


def episodes(rng: np.random.Generator, n: int) -> np.ndarray:
    """Skewed returns with a mean of 1, smoothed over ten episodes."""
    return np.array([smoothed(ys, 10) for ys in rng.exponential(size=(n, POINTS))])


MADE_UP: dict[str, Draw] = {
    "smooth, normal": lambda rng, n: (smooth(rng, n), smooth(rng, n), 0),
    "random walks, one 5× as wide": lambda rng, n: (walks(rng, n), 5 * walks(rng, n), 0),
    "independent noise": lambda rng, n: (*rng.normal(size=(2, n, POINTS)), 0),
    "skewed returns, one 2× the other": lambda rng, n: (2 * episodes(rng, n), episodes(rng, n), 1),
}


def real() -> dict[str, Draw]:
    """Each configuration has ten seeds. Those stand for all seeds, or are dealt to two sides."""
    configurations, folder = [], Path(os.environ.get("SWEEPER_DATA_DIR", ""), "scores/arlbench")
    # The band was designed on the other half of the tasks.
    for file in sorted(folder.glob("*.parquet"))[1::2]:
        table = pd.read_parquet(file).pivot_table("performance", ["config", "seed"], "budget")
        whole = [rows.to_numpy() for _, rows in table.dropna().groupby("config") if len(rows) == 10]
        configurations += [np.array(whole)] if whole else []

    def halves(rng: np.random.Generator, n: int) -> tuple[np.ndarray, np.ndarray, float]:
        seeds = rng.permutation(rng.choice(configurations[rng.integers(len(configurations))]))
        return seeds[:n], seeds[n : 2 * n], 0

    def two(rng: np.random.Generator, n: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        a, b = rng.choice(configurations[rng.integers(len(configurations))], 2, replace=False)
        return rng.choice(a, n), rng.choice(b, n), a.mean(0) - b.mean(0)

    named = {"real, one configuration": halves, "real, two configurations": two}
    return named if configurations else {}


def coverage(draw: Draw, n: int, paired: bool, repeats: int) -> np.ndarray:
    """Return three percentages of the draws: our band holds everywhere, a t interval at each point
    does, and our band shows a lead somewhere that the side does not have.
    """
    rng, counts = np.random.default_rng(0), np.zeros(3)
    for _ in range(repeats):
        a, b, truth = draw(rng, n)
        a, b = (in_parts(np.arange(side.shape[1]), side)[1] for side in (a, b))
        band = difference_band(a, b, paired)
        error = np.sqrt(
            ((a - b).var(0, ddof=1) if paired else a.var(0, ddof=1) + b.var(0, ddof=1)) / n
        )
        miss, drawn = np.abs(band.diff - truth), ~np.isnan(band.low)
        widths = band.high - band.diff, stats.t.ppf(0.975, n - 1) * error
        false_lead = ((band.low > 0) & (truth <= 0)) | ((band.high < 0) & (truth >= 0))
        counts += [*((miss <= width)[drawn].all() for width in widths), false_lead.any()]
    return 100 * counts / repeats


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=4000)
    repeats = parser.parse_args().repeats
    print("Coverage of the 95% band in %: paired / unpaired (paired t intervals, point by point)")
    print("In brackets: the % of bands that show a false lead anywhere, for the worse of the two\n")
    print("| curves |", " | ".join(f"n = {n}" for n in SEEDS), "|\n|---|" + "--:|" * len(SEEDS))
    for name, draw in (MADE_UP | real()).items():
        cells = []
        for n in SEEDS:
            if n > 5 and name == "real, one configuration":
                cells.append("")
                continue
            paired, unpaired = (coverage(draw, n, pairs, repeats) for pairs in (True, False))
            false_lead = max(paired[2], unpaired[2])
            cells.append(
                f"{paired[0]:.1f} / {unpaired[0]:.1f} ({paired[1]:.0f}) [{false_lead:.1f}]"
            )
        print(f"| {name} |", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
