"""What `status` says of runs that are going or were stopped, and of the best so far."""

import json
import socket
from pathlib import Path

import pytest

import sweeper
from tests.support import cli

MODEL = """
import json, os, signal, time
import sweeper

class Model:
    length = "epochs"

    def __init__(self, config, seed):
        self.config, self.seed, self.epoch = config, seed, 0

    def step(self):
        if self.epoch == self.config["epochs"]:
            return None
        self.epoch += 1
        if (self.seed, self.epoch) == (2, 40):
            os.kill(os.getpid(), signal.SIGINT)
            time.sleep(0.5)
        return {"loss": 1 / self.epoch}

    def evaluate(self):
        deadline = time.monotonic() + 60 * ("NOTE" in os.environ)
        while time.monotonic() < deadline:
            found = sweeper.status(os.environ["SWEEPER_PROJECT_DIR"] + "/out")
            if any(each["at"] == "evaluating" for each in found["standing"].values()):
                json.dump(found, open(os.environ["NOTE"], "w"))
                break
            time.sleep(0.2)
        return {"acc": self.config["lr"] + self.seed / 100}

    def state_dict(self):
        return {"epoch": self.epoch}

    def load_state_dict(self, state):
        self.epoch = state["epoch"]
"""
SPEC = {"trainable": "model.py:Model", "params": {"epochs": 50}, "directions": {"acc": "max"}}


@pytest.fixture(autouse=True)
def _model(project):
    Path("model.py").write_text(MODEL)


@pytest.mark.slow
def test_a_checkpointed_run_is_paused_and_the_best_so_far_is_named():
    with pytest.raises(sweeper.Interrupted):
        sweeper.run(SPEC | {"grid": {"lr": [1, 2]}, "seeds": 3}, "out", in_process=True)
    found = sweeper.status("out")
    assert (found["completed"], found["pending"], found["paused"]) == (4, 2, 1)
    text = " ".join(cli("status", "out").stdout.split())
    assert "paused 1 pending 1" in text
    assert "has reached step 40, and goes on from its checkpoint" in text
    assert "So far: The best of the 2 configurations by mean acc is lr=2, with 2.00" in text


@pytest.mark.slow
def test_a_run_says_that_it_evaluates_and_where(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("NOTE", str(note := tmp_path_factory.mktemp("note") / "status.json"))
    spec = SPEC | {"grid": {"lr": [1]}, "seeds": 1, "timeout": 600}  # It gets its own process.
    (run_id,) = sweeper.run(spec, "out", in_process=True)["run_id"]
    standing = json.loads(note.read_text())["standing"]
    assert standing == {run_id: {"at": "evaluating", "host": socket.gethostname()}}
