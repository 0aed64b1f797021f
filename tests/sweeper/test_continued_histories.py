"""A run that goes on from a shorter one has the history and the times of a run from scratch."""

import contextlib
import os
from pathlib import Path

import pytest

import sweeper
from analysis.record import Sweep
from sweeper_common.curves import SECONDS, WALL_TIME
from trainables.command.continuing import Donor, counts_of, join

pytestmark = pytest.mark.usefixtures("project")

# `how` holds words that say how the code logs, and what happens to it.
TRAIN = """
import json, os, random, signal, sys, time
from pathlib import Path

def steps(x, epochs, how):
    state = Path(os.environ["SWEEPER_RUN_DIR"] if "run_dir" in how else ".", "state.txt")
    done = int(state.read_text()) if state.exists() and "ignores" not in how else 0
    stopped = Path(os.environ["SWEEPER_PROJECT_DIR"], ".stopped")
    for epoch in range(done + 1, epochs + 1):
        time.sleep(0.02)
        row = {"val": (x - 0.8) ** 2 + 1 / epoch, "w": epoch}
        row |= {"epoch": epoch} if "counter" in how else {}
        yield row | ({"noise": random.SystemRandom().random()} if "noisy" in how else {})
        if "redoes" not in how:
            state.write_text(str(epoch))
        if "stops" in how and done and epoch == 6 and not stopped.exists():
            stopped.touch()
            os.kill(os.getpid(), signal.SIGKILL if __name__ == "__main__" else signal.SIGTERM)
        state.write_text(str(epoch))

def generator(config, seed):
    yield from steps(config["x"], config["epochs"], config["how"])

def function(config, seed):
    return list(generator(config, seed))[-1]

if __name__ == "__main__":
    how, file = sys.argv[3], sys.stdout
    if "prints" not in how:
        file = open("metrics.jsonl", "a" if "appends" in how else "w")
    for row in steps(float(sys.argv[1]), int(sys.argv[2]), how):
        print(json.dumps(row), file=file, flush=True)
    if "tests" in how:
        at = {"epoch": int(sys.argv[2])} if "dated" in how else {}
        print(json.dumps({"held_out": int(sys.argv[2])} | at), file=file)
"""
MODEL = """
import time
class Model:
    length, evaluation_only = "epochs", ["draws"]
    def __init__(self, config, seed):
        self.config, self.epoch = config, 0
    def step(self):
        if self.epoch < self.config["epochs"]:
            self.epoch += 1
            time.sleep(0.02)
            own = {"elapsed_seconds": self.epoch} if self.config["own"] else {}
            return {"w": self.epoch} | own
    def evaluate(self):
        return {}
    def state_dict(self):
        return {"epoch": self.epoch}
    def load_state_dict(self, state):
        self.epoch = state["epoch"]
"""


def records_of(rows):
    return {run_id: Sweep("out").read_run(run_id) for run_id in rows["run_id"]}


def searched(form, how, lengths=(1, 9)):
    Path("train.py").write_text(TRAIN)
    search = {"space": {"x": {"uniform": [0, 1]}}, "fidelity": {"epochs": list(lengths)}}
    search |= {"resumes": True, "minimize": "val", "budget": 3, "confirm_seeds": 1}
    spec = {"search": search, "seeds": 1, "params": {"how": how}}
    if form == "command":
        spec["command"] = "python -S train.py ${x} ${epochs} ${how}"
    else:
        spec["trainable"] = f"train.py:{form}"
    with contextlib.suppress(sweeper.Interrupted):
        return records_of(sweeper.run(spec, "out", in_process=True))
    return records_of(sweeper.run(spec, "out", in_process=True))


def donor_of(record, records):
    return records.get(record.provenance.get("continued_from")) if record else None


def assert_as_from_scratch(record):
    steps = [step for step in record.history if "w" in step]
    assert [step["w"] for step in steps] == list(range(1, record.params["epochs"] + 1))
    times = [step[SECONDS] for step in steps]
    assert times == sorted(times) and 0.018 * len(steps) <= times[-1] <= record.duration + 0.01


@pytest.mark.slow
@pytest.mark.parametrize(
    ("form", "how"),
    [
        ("command", "prints,noisy,tests"),
        ("command", "prints,run_dir,noisy,stops"),
        ("command", "rewrites,counter,tests"),
        ("command", "rewrites,stops,redoes"),
        ("command", "appends,noisy"),
        ("command", "appends,noisy,ignores"),
        ("command", "prints,ignores"),
        ("generator", "noisy"),
        ("generator", "noisy,stops"),
        ("generator", "counter,run_dir,stops,redoes"),
        ("generator", "noisy,ignores"),
        ("generator", "counter,ignores"),
    ],
)
def test_a_continued_run_has_each_step_once(form, how):
    records = searched(form, how)
    for record in records.values():
        assert_as_from_scratch(record)
        assert form == "command" or SECONDS not in record.metrics
        tests = [step["held_out"] for step in record.history if "held_out" in step]
        assert tests == [record.params["epochs"]] * ("tests" in how)
        if donor := donor_of(record, records):
            assert "tests" in how or record.history[0][SECONDS] == donor.history[0][SECONDS]
    assert Path(".stopped").exists() == ("stops" in how)
    if "ignores" in how:  # It is then charged for all its steps.
        assert not any(donor_of(record, records) for record in records.values())
    else:
        assert any(donor_of(donor_of(record, records), records) for record in records.values())


@pytest.mark.slow
def test_a_run_that_is_only_a_little_longer_lacks_the_short_runs_test_score():
    records = searched("command", "prints,counter,tests,dated", lengths=(6, 9)).values()
    assert {record.params["epochs"] for record in records} == {6, 9}
    for record in records:
        assert_as_from_scratch(record)
        tests = [step["held_out"] for step in record.history if "held_out" in step]
        assert tests == [record.params["epochs"]]


@pytest.mark.slow
@pytest.mark.parametrize("form", ["generator", "command"])
@pytest.mark.parametrize("prune", [None, {"grace": 2}])
def test_a_search_keeps_no_curve_that_is_in_doubt(form, prune, caplog):
    stop = 'os.getpid(), signal.SIGKILL if __name__ == "__main__" else signal.SIGTERM'
    script = TRAIN.replace('"stops" in how and done and', '"stops" in how and')
    Path("train.py").write_text(script.replace(stop, f"{os.getpid()}, signal.SIGTERM"))
    search = {"space": {"x": {"uniform": [0, 1]}}, "minimize": "val", "prune": prune}
    spec = {"search": search | {"budget": 2, "confirm_seeds": 1}, "seeds": 1}
    spec["params"] = {"epochs": 40, "how": "prints,stops,noisy"}
    if form == "command":
        spec["command"] = "python -S train.py ${x} ${epochs} ${how}"
    else:
        spec["trainable"] = "train.py:generator"
    with pytest.raises(sweeper.Interrupted):
        sweeper.run(spec, "out", in_process=True)
    records = records_of(sweeper.resume("out", in_process=True)).values()
    assert "went on or started over" in caplog.text
    assert sorted(len(record.history) for record in records) == [0, 40, 40]
    assert {record.metrics["w"] for record in records} == {40}


def stopped_and_resumed(how):
    """The generator stops the sweep in its sixth epoch, once."""
    Path("train.py").write_text(TRAIN.replace('"stops" in how and done and', '"stops" in how and'))
    spec = {"trainable": "train.py:generator", "params": {"x": 0.5, "epochs": 9, "how": how}}
    with pytest.raises(sweeper.Interrupted):
        sweeper.run(spec | {"seeds": 1}, "out", in_process=True)
    (record,) = records_of(sweeper.resume("out", in_process=True)).values()
    assert not list(Path("out").rglob("*.journal"))
    return record


@pytest.mark.slow
@pytest.mark.parametrize(
    "how", ["counter,noisy", "counter,run_dir,redoes", "counter,noisy,ignores", "redoes", "ignores"]
)
def test_a_stopped_generator_has_each_step_once_wherever_it_sets_in(how):
    assert_as_from_scratch(stopped_and_resumed(f"stops,{how}"))


@pytest.mark.slow
def test_a_generators_curve_is_withheld_if_nothing_shows_where_it_set_in(caplog):
    record = stopped_and_resumed("stops,noisy")
    assert "went on or started over" in caplog.text
    assert (record.history, record.metrics["w"]) == ([], 9)


@pytest.mark.slow
def test_the_duration_of_a_function_includes_its_short_runs():
    for record in searched("function", "plain").values():
        assert record.duration >= 0.02 * record.params["epochs"]


@pytest.mark.slow
@pytest.mark.parametrize("own", [False, True])
def test_the_clock_of_a_class_goes_on(own):
    Path("model.py").write_text(MODEL)
    spec = {"trainable": "model.py:Model", "params": {"own": own}, "keep": "checkpoint"}
    spec["grid"] = {"epochs": [3, 6, 9], "draws": [1, 2]}
    records = records_of(sweeper.run(spec, "out", in_process=True))
    assert sum(bool(donor_of(record, records)) for record in records.values()) == 5
    for record in records.values():
        assert record.metrics.get(SECONDS) == (record.params["epochs"] if own else None)
        if not own:
            assert_as_from_scratch(record)


def rows_of(values, first=None, seconds=1.0):
    return [
        {"val": value, WALL_TIME: seconds * (i + 1)}
        | ({} if first is None else {"step": first + i})
        for i, value in enumerate(values)
    ]


@pytest.mark.parametrize(
    ("old", "new", "lengths", "whole", "is_guess"),
    [
        ("aaa", "aaaaaa", (3, 9), "aaaaaaaaa", False),  # The curve is flat.
        ("aaa", "aaaaaaaaa", (3, 9), "aaaaaaaaa", False),
        ("abb", "bb", (3, 9), "abbbb", False),  # It stops early.
        ("abc", "de", (3, 9), "abcde", False),
        ("abc", "abcdef", (3, 9), "abcdef", False),
        ("ab", "cdefghi", (3, 9), "abcdefghi", False),  # The short run has stopped early.
        ("abc", "cdefghi", (3, 9), "abcdefghi", False),  # Its checkpoint is an earlier one.
        ("abc", "Cdefghi", (3, 9), "abCdefghi", True),
        ("0a", "bc", (1, 3), "0abc", False),  # It validates before it trains.
        ("0a", "Abc", (1, 3), "0Abc", False),
        ("0abc", "OAbcdefghi", (3, 9), "OAbcdefghi", False),
        ("ab", "cdefg", (250, 750), "abcdefg", False),  # It logs every 100 steps.
        ("ab", "ABcdefg", (250, 750), "ABcdefg", False),
        ("a", "b", (3, 9), "b", False),  # It only reports its result.
    ],
)
def test_rows_without_a_counter_are_joined_by_their_number(old, new, lengths, whole, is_guess):
    joint = join(rows_of(old), rows_of(new), Donor("", *lengths, 0), counts_of(rows_of(old)))
    assert "".join(row["val"] for row in joint.kept + joint.new) == whole
    assert joint.is_guess == is_guess


def test_a_counter_that_begins_with_each_start_is_counted_on():
    joint = join(rows_of("abc", 0), rows_of("defghi", 0), Donor("", 3, 9, 0), {"val": 3})
    assert [row["step"] for row in joint.kept + joint.new] == list(range(9))


def test_a_curve_that_is_written_out_again_keeps_its_times():
    old, new = rows_of("abc", 0), rows_of("abcdefghi", 0, seconds=0.001)
    assert join(old, new, Donor("", 3, 9, 0), {"val": 3})[:3] == (old, new[3:], True)
