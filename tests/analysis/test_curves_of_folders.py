"""Curves that are read run by run from a folder, against those from its whole history."""

import numpy as np
import pandas as pd
import pytest

import analysis
from analysis.labels import Labels
from analysis.output import styles
from analysis.record import RunRecord, Sweep, history
from analysis.record.unfinished import UnfinishedRun
from sweeper.ui.charts import chart_of


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Runs that span row groups, runs that the tables lack, a failed one and an unfinished one."""
    sweep, rng = Sweep(tmp_path_factory.mktemp("sweep")), np.random.default_rng(0)
    spec = {"params": {}, "grid": {"method": [], "lr": []}}
    manifest = {"name": "s", "seeds": [0, 1, 2], "directions": {"val_loss": "min"}, "spec": spec}
    sweep.write_manifest(manifest | {"headline": ["val_loss"], "searches": {}, "searching": []})
    runs = [(m, lr, seed) for seed in range(3) for m in "ab" for lr in (0.1, 0.2)]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(history, "_ROWS_AT_A_TIME", 7)
        for number, (method, lr, seed) in enumerate(runs):
            steps = [{"epoch": 2 * n, "val_loss": rng.random(), "word": "x"} for n in range(10)]
            params, status = {"method": method, "lr": lr}, "failed" if number == 5 else "completed"
            sweep.write_run(RunRecord(f"r{number}", "t", seed, status, params, steps[-1], steps))
            if number == 8:
                sweep.write_tables()
    curves = {"epoch": [(1, 0), (2, 2)], "val_loss": [(1, 0.5), (2, 0.25)]}
    sweep.write_unfinished(UnfinishedRun("r99", "t", 3, "grid", params, curves))
    return str(sweep)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"by": "method", "select_on": "val_loss", "x": "step"},
        {"by": "method", "over": "lr", "smooth": 0.5},
        {"where": "lr=0.2", "each_run": True},
        {"where": "epoch<7"},
        {"ignore": "word"},
        {"ignore": "word", "where": "epoch<7"},
    ],
)
@pytest.mark.filterwarnings("ignore:.*was selected on")
def test_a_folder_gives_the_figure_of_its_history(folder, options):
    steps = analysis.with_unfinished(analysis.load_history(folder))
    ours, theirs = (
        chart_of(analysis.plot_curves(source, "val_loss", caption=False, **options))
        for source in (folder, steps)
    )
    assert ours["panels"][0]["marks"]
    assert ours == theirs


def test_styles_are_kept_until_they_run_out_and_never_shared():
    def drawn(values):
        found = styles.lines(pd.DataFrame({"n": values}), Labels(), worn=worn)
        return [(line.style["color"], line.style["linestyle"]) for line in found]

    worn = {}
    first, later = drawn(range(20)), drawn(range(10, 34))
    assert first[10:] == later[:10]
    assert len(set(later)) == 24


def test_a_long_line_keeps_its_spikes_and_zooming_brings_every_point():
    loss = np.random.default_rng(0).random(20_000)
    loss[[777, 15_001]] = 9, -9
    steps = pd.DataFrame({"run_id": "a", "seed": 0, "step": range(len(loss)), "loss": loss})

    def line(**options):
        marks = chart_of(analysis.plot_curves(steps, "loss", **options))["panels"][0]["marks"]
        return next(mark for mark in marks if mark["kind"] == "line")

    whole = line()
    assert len(whole["x"]) < 2_500
    assert {0, 777, 15_001, 19_999} <= set(whole["x"])
    assert whole["y"] == list(loss[np.array(whole["x"], int)])
    assert set(range(99, 902)) <= set(line(xlim=(100, 900))["x"])
