"""The dashboard on a large sweep, in headless Chromium: python -m benchmarks.dashboard

The sweep has 10,000 runs of 1,000 steps, or with --scale 10 ten times as many runs. The targets for
the first are: a first view within 2 s, a change of grouping within 1 s, and under 1 GB. Each time
is given by the clock, and as the server's CPU time.

To spare the disk, the run files have no steps, which are in the tables as after any sweep.
"""

import argparse
import itertools
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import psutil
import pyarrow as pa
from playwright.sync_api import Page, sync_playwright

import sweeper
from analysis.record import RunRecord, Sweep, parquet
from analysis.record.folder import HISTORY, RESULTS, RUNS

STEPS, SEEDS, RUNS_AT_A_TIME = 1_000, 10, 50
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]
QUIET += ["--disable-gpu", "--disable-quic", "--no-first-run"]
MODEL = """
def train(config, seed):
    return {"val_loss": 1.0, "train_loss": 1.0}
"""
SPEC = f"""
trainable: model.py:train
grid: {{method: [sgd]}}
seeds: {SEEDS}
directions: {{val_loss: min, train_loss: min}}
"""


def make(root: Path, scale: int) -> Path:
    """Run a tiny sweep for its manifest, and put made-up runs in the place of its own."""
    (root / "model.py").write_text(MODEL)
    (root / "sweep.yaml").write_text(SPEC)
    sweeper.run(root / "sweep.yaml", out=root / "large", in_process=True)
    shutil.rmtree(root / "large" / RUNS)
    (root / "large" / RUNS).mkdir()
    folder, rng = Sweep(root / "large"), np.random.default_rng(0)
    folder.remove(RESULTS)
    axes = {
        "method": ["sgd", "adam", "lion", "muon", "shampoo"],
        "lr": [float(f"{lr:.2g}") for lr in np.logspace(-4, -1, 10)],
        "depth": [2, 4, 8, 16],
        "width": [32 * (n + 1) for n in range(5 * scale)],
    }
    grid = [dict(zip(axes, own, strict=True)) for own in itertools.product(*axes.values())]
    runs = [(rng.bytes(8).hex(), params, seed) for seed in range(SEEDS) for params in grid]
    steps, records = np.arange(1, STEPS + 1), []

    def parts() -> Iterator[pa.Table]:
        for start in range(0, len(runs), RUNS_AT_A_TIME):
            own = runs[start : start + RUNS_AT_A_TIME]
            floor = [
                [0.05 * axes["method"].index(p["method"]) + 1 / p["depth"] + 1 / p["width"]]
                for _, p, _ in own
            ]
            decay = np.exp(-steps * np.array([[0.1 * p["lr"] ** 0.5] for _, p, _ in own]))
            train = floor + decay + rng.normal(0, 0.02, (len(own), 1))
            train += rng.normal(0, 0.01, train.shape)
            val = train + rng.normal(0.1, 0.01, train.shape)
            for (run_id, params, seed), a, b in zip(own, val[:, -1], train[:, -1], strict=True):
                metrics = {"val_loss": float(a), "train_loss": float(b)}
                records.append(RunRecord(run_id, "train", seed, "completed", params, metrics))
            ids = pa.array([run_id for run_id, _, _ in own]).take(np.arange(val.size) // STEPS)
            columns = [ids, np.tile(steps, len(own)), val.ravel(), train.ravel()]
            yield pa.table(columns, list(roles))

    roles = {"run_id": "key", "step": "key", "val_loss": "metric", "train_loss": "metric"}
    like = pa.table([[""], [1], [0.0], [0.0]], list(roles))
    parquet.write(folder, "steps", parquet.described(like, roles, folder.manifest()), parts())
    for record in records:
        fields = {"format_version": 2, **record.fields()}
        folder.write_json(f"{RUNS}/{record.run_id}.json", fields, durable=False)
    folder.write_plan([record.run_id for record in records])
    folder.write_tables()
    table = parquet.read(folder, RESULTS)
    place = table.schema.get_field_index("steps")
    parquet.write(folder, RESULTS, table.set_column(place, "steps", pa.repeat(STEPS, len(table))))
    (root / "large" / "steps").replace(root / "large" / HISTORY)
    time.sleep(2)  # A folder that has just changed is read once more.
    return root / "large"


def measure(folder: Path, page: Page, averaged: bool) -> None:
    def timed(name: str, act: Callable[[], object], *selectors: str) -> None:
        wall, cpu = time.perf_counter(), sum(server.cpu_times()[:2])
        act()
        for selector in selectors:
            page.wait_for_function("s => document.querySelector(s)", arg=selector, polling=20)
        wall, cpu = time.perf_counter() - wall, sum(server.cpu_times()[:2]) - cpu
        peak = Path(f"/proc/{server.pid}/status").read_text().split("VmHWM:")[1].split()[0]
        print(f"{name:<44}{wall:>6.2f} s{cpu:>8.2f} s{int(peak) / 1e6:>7.2f} GB", flush=True)

    def click(name: str, role: str = "link") -> Callable[[], None]:
        return lambda: page.get_by_role(role, name=name, exact=True).dispatch_event("click")

    def group_by(name: str, rest: str) -> Callable[[], None]:
        return lambda: page.evaluate(
            "hash => (history.pushState(null, '', hash), onhashchange())",
            f"#view=curves&by={name}&rest={rest}",
        )

    def open_page() -> None:
        page.goto(address)

    drawn = '[data-slot="curve {}"][aria-busy="false"] .plot .scatterlayer .trace'
    both = drawn.format("val_loss"), drawn.format("train_loss")
    command = [sys.executable, "-m", "sweeper", "ui", str(folder), "--no-browser", "--port", "0"]
    server = psutil.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True)
    try:
        print(f"{'':<44}{'clock':>8}{'CPU':>10}{'peak':>10}")
        address = server.stdout.readline().strip()
        timed("from the address to a server that answers", lambda: page.request.get(address))
        timed("first view: progress and findings", open_page, '[data-slot="findings"] li')
        timed("  and its table and figure", list, '[data-slot="best"] td', ".plot .trace")
        timed("configurations", click("Configurations"), '[data-slot="configurations"] td')
        timed("curves, two figures", click("Curves"), *both)
        for name in ("depth", "lr"):
            timed(f"  grouped by {name}, the best of each", group_by(name, "best"), *both)
        if averaged:
            timed("  averaged, which first reads all steps", group_by("width", "mean"), *both)
            for name in ("depth", "lr"):
                timed(f"  grouped by {name}, averaged", group_by(name, "mean"), *both)
        timed("parameters", click("Parameters"), '[data-slot="table"] td')
    finally:
        server.kill()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=int, default=1, help="Runs, in units of 10,000.")
    parser.add_argument("--keep", type=Path, help="A folder that keeps the sweep for next time.")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, sync_playwright() as playwright:
        (root := given.keep or Path(scratch)).mkdir(exist_ok=True)
        folder = root / "large" if (root / "large").exists() else make(root, given.scale)
        print(f"{len(Sweep(folder).plan()):,} runs of {STEPS:,} steps")
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET)
        page = browser.new_page(viewport={"width": 1440, "height": 900})
        page.set_default_timeout(180_000)
        measure(folder, page, averaged=given.scale == 1)


if __name__ == "__main__":
    main()
