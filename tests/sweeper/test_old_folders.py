"""Folders that earlier commits wrote open whole, and resume to the numbers that those gave."""

import json
import os
import subprocess
from pathlib import Path

import pandas as pd
import pytest

import analysis
import sweeper
from analysis.record import Sweep
from tests.support import ROOT

EARLY, RELEASE = "fa4db18", "49da3b7"
CASES = [(commit, name) for commit in (EARLY, RELEASE) for name in ("grid", "stopped", "search")]
CASES += [(RELEASE, name) for name in ("decide", "dropped", "command")]
OF_THE_MOMENT = {"duration", "finished_at", "host", "device", "git_commit", "code_hash", "versions"}
pytestmark = pytest.mark.filterwarnings("ignore:.*versions of its code")


@pytest.fixture
def unpack(tmp_path, monkeypatch):
    """Go into the project of one commit, and give what it stored about one of its folders."""

    def unpack(commit, name):
        archive = ROOT / f"tests/fixtures/old_folders/{commit}.tar.xz"
        subprocess.run(["tar", "xf", archive, "-C", tmp_path], check=True)
        monkeypatch.chdir(tmp_path)
        monkeypatch.setenv("STEPS", str(tmp_path / "steps"))
        Path("steps").touch()
        return json.loads(Path(f"{name}.json").read_text())

    return unpack


def assert_holds(name, expected, but=()):
    for frame, table in ((analysis.load(name), "runs"), (analysis.load_history(name), "steps")):
        for column, values in expected[table].items():
            found = frame["reported/lost" if column == "lost" else column]
            found = list(found.astype(object).where(found.notna(), None))
            if column == "finished_at":
                values = list(map(pd.Timestamp, values))
            if column == "error":  # The early commit did not say why a run diverged.
                found = [
                    ours if theirs else None for ours, theirs in zip(found, values, strict=True)
                ]
            assert column in but or found == values, column
    if "verdict" in expected:
        verdicts = sweeper.verdict(name)
        assert list(verdicts["verdict"]) == expected["verdict"]["verdict"]
        assert list(verdicts["diff"]) == pytest.approx(expected["verdict"]["diff"])


@pytest.mark.parametrize(("commit", "name"), CASES)
def test_it_opens_whole_and_unchanged(unpack, commit, name):
    expected = unpack(commit, name)["opened"]
    before = {file: file.read_bytes() for file in Path(name).rglob("*") if file.is_file()}
    assert_holds(name, expected)
    status = sweeper.status(name)
    assert status["state"] == ("finished" if name in ("grid", "command") else "interrupted")
    assert status["completed"] == expected["runs"]["status"].count("completed")
    assert {file: file.read_bytes() for file in Path(name).rglob("*") if file.is_file()} == before

    from_tables = analysis.load(name)
    os.remove(f"{name}/results.parquet")
    pd.testing.assert_frame_equal(analysis.load(name), from_tables)


@pytest.mark.slow
@pytest.mark.parametrize(("commit", "name"), CASES)
def test_it_resumes_to_the_same_ids_and_numbers_and_repeats_no_step(unpack, commit, name):
    expected = unpack(commit, name)
    sweeper.resume(name, in_process=True)
    assert_holds(name, expected["resumed"], but=OF_THE_MOMENT)
    assert len(Path("steps").read_text()) == expected["steps_to_finish"]
    assert Sweep(name).read_json("sweep.json")["format_version"] == 2
    assert sweeper.status(name)["state"] == "finished"


@pytest.mark.parametrize("commit", [EARLY, RELEASE])
def test_its_models_load(unpack, commit):
    runs = unpack(commit, "stopped")["opened"]["runs"]
    assert sweeper.load_model("stopped", runs["run_id"][0]) == runs["val_loss"][0]


def test_dropped_runs_come_back(unpack):
    expected = unpack(RELEASE, "dropped")["resumed"]
    assert list(sweeper.restore("dropped", where="x=1")["dropped_because"]) == ["a bug"] * 2
    assert_holds("dropped", expected, but=OF_THE_MOMENT)
    assert sweeper.status("dropped")["stale"] == 0


def test_its_runs_can_be_parents(unpack):
    unpack(RELEASE, "grid")
    Path("score.py").write_text(
        "import trainables\n"
        "def score(config, seed):\n"
        "    return {'loaded': trainables.upstream().load_model()}\n"
    )
    spec = {"needs": "./grid", "trainable": "score.py:score"}
    rows = sweeper.run(spec, "scores", in_process=True).query("status == 'completed'")
    assert len(rows) and list(rows["loaded"]) == list(rows["grid.val_loss"])
    assert sweeper.plan(spec, "scores")["missing"] == 0
