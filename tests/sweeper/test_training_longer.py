"""A run goes on from another that differs only in its length or its evaluation."""

from pathlib import Path

import pytest

import analysis
import sweeper

pytestmark = pytest.mark.usefixtures("project")

MODEL = """
import os, random
import numpy as np

class Walk:
    length, evaluation_only = "epochs", ["draws"]

    def __init__(self, config, seed):
        self.config, self.epoch, self.x = config, 0, np.zeros(20_000)

    def step(self):
        if self.epoch >= self.config["epochs"]:
            return None
        with open(os.environ["SWEEPER_PROJECT_DIR"] + "/.steps", "a") as file:
            file.write(".")
        self.epoch += 1
        self.x += self.config["lr"] * random.random()
        return {"x": self.x[0], "done": self.epoch == self.config.get("stops_at")}

    def evaluate(self):
        self.x = self.x + 0  # An evaluation draws numbers, which a longer run must not miss.
        noise = sum(random.random() for _ in range(self.config["draws"]))
        return {"score": self.x[0] + noise, "last": self.epoch}

    def state_dict(self):
        return {"epoch": self.epoch, "x": self.x}

    def load_state_dict(self, state):
        self.epoch, self.x = state["epoch"], state["x"].copy()

    def weights(self):
        return self.x

    def load_weights(self, weights):
        self.x = weights.copy()
"""


@pytest.fixture(autouse=True)
def _model(project):
    Path("walk.py").write_text(MODEL)


def steps_for(out="out", keep="checkpoint", **values):
    """Run a sweep, and return how many steps it has really taken."""
    spec = {"trainable": "walk.py:Walk", "params": {"epochs": 3, "draws": 1, "lr": 1}, "keep": keep}
    Path(".steps").write_text("")
    sweeper.run(spec, out, overrides=values, in_process=True)
    return len(Path(".steps").read_text())


def numbers(out):
    rows, steps = analysis.load(out), analysis.load_history(out)
    columns = ["epochs", "draws", "steps", "score", "last"]
    return rows[columns].to_numpy().tolist()[0], list(steps[steps.run_id == rows.run_id[0]]["x"])


@pytest.mark.parametrize(
    ("keep", "values", "steps"),
    [
        ("checkpoint", {"epochs": 5}, 2),
        ("checkpoint", {"epochs": 5, "draws": 4}, 2),
        ("checkpoint", {"draws": 4}, 0),
        ("checkpoint", {"epochs": 2}, 2),
        ("checkpoint", {"epochs": 5, "lr": 2}, 5),
        ("weights", {"draws": 4}, 0),
        ("weights", {"epochs": 5}, 5),
        ("nothing", {"draws": 4}, 3),
    ],
)
@pytest.mark.slow
def test_a_run_goes_on_with_the_numbers_of_one_from_scratch(keep, values, steps):
    steps_for(keep=keep)
    assert steps_for(keep=keep, **values) == steps
    steps_for("scratch", keep, **values)
    assert numbers("out") == numbers("scratch")


def test_runs_of_one_sweep_wait_for_each_other():
    assert steps_for(epochs=[5, 3, 8], draws=[1, 2]) == 8
    steps_for("scratch", epochs=5)
    assert numbers("out") == numbers("scratch")


WRITER = """
import os
from pathlib import Path
from walk import Walk

class Writer(Walk):
    def __init__(self, config, seed):
        super().__init__(config, seed)
        self.log = open("log.txt", "ab", buffering=0)

    def step(self):
        if metrics := super().step():
            self.log.write(b".")
        if metrics and self.epoch == 2:
            Path(os.environ["SWEEPER_RUN_DIR"], "best.txt").write_text("2")
        return metrics

    def evaluate(self):
        best, cache = Path(os.environ["SWEEPER_RUN_DIR"], "best.txt"), Path("cache.txt")
        found = {"best": int(best.read_text()) if best.exists() else 0, "cached": cache.exists()}
        cache.touch()
        if self.config.get("tidy"):
            best.unlink()
        return found | {"logged": len(Path("log.txt").read_text())}
"""


@pytest.mark.parametrize(("tidy", "steps"), [(False, 5), (True, 16)])
def test_a_run_gets_the_files_of_the_training_that_it_takes_over(tidy, steps):
    Path("writer.py").write_text(WRITER)
    spec = {"trainable": "writer.py:Writer", "params": {"lr": 1, "tidy": tidy}}
    spec |= {"grid": {"epochs": [3, 5], "draws": [1, 2]}, "keep": "checkpoint"}
    rows = sweeper.run(spec, "out", in_process=True)
    assert len(Path(".steps").read_text()) == steps
    assert list(rows["best"]) == [2] * 4 and not rows["cached"].any()
    logs = [Path("out/files", run_id, "work/log.txt").read_text() for run_id in rows["run_id"]]
    assert list(map(len, logs)) == list(rows["logged"]) == list(rows["epochs"])


def test_a_run_that_stopped_early_is_not_trained_on():
    steps_for(stops_at=2)
    steps_for(stops_at=2, epochs=5)
    assert numbers("out")[0][2] == 2


@pytest.mark.slow
def test_other_code_and_a_rerun_train_again():
    steps_for(draws=[1, 2])
    Path(".steps").write_text("")
    sweeper.rerun("out", where="draws=2", in_process=True)
    assert Path(".steps").read_text() == "..."
    Path("walk.py").write_text(MODEL.replace("random.random()\n", "random.random() ** 2\n"))
    assert steps_for(epochs=5) == 5


@pytest.mark.slow
@pytest.mark.parametrize("trainable", ["vae", "maml_vae"])
def test_the_vaes_declare_theirs(trainable):
    params = {"dataset": "digits", "hidden_dim": 64, "latent_dim": 2, "warmup_epochs": 2}
    params |= {"few_shot_tasks": 5, "both_nlls": False, "max_epochs": 2, "iwae_samples": 2}
    spec = {"trainable": trainable, "params": params, "resources": {"gpu": 0}}

    def run(out, keep, **values):
        return sweeper.run(spec | {"keep": keep}, out, overrides=values, in_process=True)

    def donor_of(rows):
        record = analysis.record.Sweep(rows["source_path"][0]).read_run(rows["run_id"][0])
        return record.provenance.get("continued_from")

    first = run("out", "checkpoint")
    longer = run("out", "weights", max_epochs=3)
    scored = run("out", "weights", max_epochs=3, iwae_samples=5)
    assert [donor_of(longer), donor_of(scored)] == [first["run_id"][0], longer["run_id"][0]]
    scratch = run("scratch", "nothing", max_epochs=3, iwae_samples=5)
    metrics = [name for name, role in scratch.attrs["sweeper"]["roles"].items() if role == "metric"]
    metrics = [name for name in metrics if name != "elapsed_seconds"]
    assert "best_epoch" in metrics and scored[metrics].equals(scratch[metrics])
