"""The CPU time of a proposal as a search grows, with that of making its log ready to store.

python -m benchmarks.search_speed [--runs 2000]
"""

import argparse
import itertools
import json
import time

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.replay import new_search, records

SPACE = {f"x{i}": {"uniform": [0, 1]} for i in range(8)}


def curve(params: dict[str, float], seed: int) -> list[float]:
    x = np.array([params[name] for name in SPACE])
    noise = np.random.default_rng([seed, *x.view(np.uint64)]).normal(0, 0.05, 10)
    return list(((x - 0.3) ** 2).sum() + 1 / np.arange(1, 11) + noise)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=2000)
    runs = parser.parse_args().runs
    print("| search | runs | median of the slowest tenth, ms | slowest of all, ms | log, ms |")
    print("|---|---:|---:|---:|---:|")
    for name, more in {"race": {}, "fidelity": {"fidelity": {"steps": [1, 10]}}}.items():
        search = new_search({"space": SPACE, "minimize": "loss", "budget": runs} | more, 5)
        with threadpool_limits(1):
            made = itertools.islice(records(search, curve), runs)
            times = 1000 * np.diff([time.process_time() for _ in made])
        before = time.process_time()
        json.dumps(search.log.fields())
        figures = (
            max(map(np.median, np.array_split(times, 10))),  # The last runs only race.
            times.max(),
            1000 * (time.process_time() - before),
        )
        print(f"| {name} | {runs:,} | {' | '.join(f'{x:.0f}' for x in figures)} |", flush=True)


if __name__ == "__main__":
    main()
