"""What every RunSource and every Executor must do. A new one is added to SOURCES or EXECUTORS."""

import contextlib
import random
from pathlib import Path

import pytest

from analysis import record
from analysis.record import Sweep
from sweeper import api
from sweeper.control.stopping import Stop
from sweeper.events import Finished, Paused, Stepped
from sweeper.executors.base import Executor
from sweeper.loop import Loop
from sweeper.planning import manifest
from sweeper.planning.stacks import Stacks
from sweeper.runs import Run
from sweeper.sources.choice import source_for
from sweeper.sweep import executor_for
from tests import toys
from tests.support import lines

pytestmark = pytest.mark.usefixtures("project")
SEARCH = {"space": {"x": {"uniform": [0, 1]}}, "minimize": "val_loss", "budget": 9}
DECIDE = {"metric": "val_loss", "max_seeds": 9}
BOWL = {"trainable": "toys.py:bowl"}
SOURCES = {
    "grid": {"grid": {"x": [0.1, 0.2, 0.3]}},
    "search": {"grid": {"cell": ["a", "b"]}, "search": SEARCH | {"confirm_seeds": [7, 8]}},
    "decide": {
        "grid": {"x": [0.3, 0.31, 0.9]},
        "directions": {"val_loss": "min"},
        "decide": DECIDE,
    },
    "decide after a search": {"grid": {"cell": ["a", "b"]}, "search": SEARCH, "decide": DECIDE},
    "stages": {
        "trainable": [],
        "stages": {
            "a": BOWL | {"search": SEARCH | {"confirm_seeds": 2}},
            "b": BOWL | {"needs": "a", "seeds": 2, "search": SEARCH | {"confirm_seeds": 1}},
            "c": BOWL | {"needs": "b", "grid": {"x": [0.1, 0.2]}},
        },
    },
    "decide over stages": {
        "trainable": [],
        "stages": {
            "a": BOWL | {"grid": {"x": [0.1, 0.2]}},
            "b": BOWL | {"needs": "a", "seeds": 2, "params": {"x": 0.3}},
        },
        "directions": {"val_loss": "min"},
        "decide": DECIDE,
    },
}
HOW = {"in_process": False, "address": None, "wait_for_nodes": False, "upload": True}
EXECUTORS = [
    pytest.param(HOW | {"in_process": True}, id="in process"),
    pytest.param(HOW, id="tune", marks=[pytest.mark.ray, pytest.mark.slow]),
]


class Shuffled(Executor):
    """Finishes runs in a random order, and requests a stop after `limit` of them."""

    def __init__(self, folder, stop, capacity, limit):
        self.folder, self.stop, self.capacity, self.limit = folder, stop, capacity, limit
        self.waiting, self.done, self.rng = [], [], random.Random(capacity)

    @contextlib.contextmanager
    def started(self, on_event):
        self.on_event = on_event
        yield

    def submit(self, groups, first=False):
        self.waiting += [run for group in groups for run in group]

    def wait(self):
        run = self.waiting.pop(self.rng.randrange(min(self.capacity, len(self.waiting))))
        random.seed(run.seed)
        known = run.run_id, run.trainable, run.seed, "completed", run.params
        result = record.RunRecord(*known, toys.bowl(run.params, run.seed), phase=run.phase)
        result.parents = run.versions
        assert all(map(self.folder.read_run, run.awaited))
        self.folder.write_run(result)
        self.done.append(run.run_id)
        self.on_event(Finished.of(result))
        if len(self.done) == self.limit:
            self.stop.request("the test")


def drive(name, out, capacity, limit=None):
    """Start a new source on the folder. Returns the ids that it asked for, and those that ran."""
    folder, stop = Sweep(out), Stop()
    with api.planned({"trainable": "toys.py:bowl", "seeds": 3} | SOURCES[name]) as plan:
        manifest.write(folder, plan, None, {})
        recorded = dict.fromkeys(folder.results_table()["run_id"].to_pylist(), "completed")
        files = {path: path.read_bytes() for path in Path(out).rglob("*.*")}
        source = source_for(plan, folder)
        runs = source.start(recorded)
        assert files == {path: path.read_bytes() for path in Path(out).rglob("*.*")}
        most = len(runs) + source.to_come
        manifest.write(folder, plan, None, source.save())
        loop = Loop(source, recorded, {}, 5, Stacks(plan))
        executor = Shuffled(folder, stop, capacity, limit)
        loop.add(runs)
        loop.run(executor, stop)
    assert len(set(loop.asked)) == len(loop.asked) <= most
    assert stop.reason or not loop.left
    return loop.asked, executor.done


@pytest.mark.parametrize("capacity", [1, 4])
@pytest.mark.parametrize("name", SOURCES)
@pytest.mark.slow
def test_a_source_ends_and_then_asks_only_for_what_it_has(name, capacity):
    asked, done = drive(name, "out", capacity)
    assert sorted(asked) == sorted(done) != []
    again, done = drive(name, "out", capacity)
    assert (sorted(again), done) == (sorted(asked), [])


@pytest.mark.parametrize("name", SOURCES)
@pytest.mark.slow
def test_a_new_source_goes_on_where_an_interrupted_one_stopped(name):
    done = []
    while (found := drive(name, "out", 3, limit=4))[1]:
        done += found[1]
    assert len(done) > 4
    assert sorted(done) == sorted(found[0])


@pytest.mark.parametrize("name", SOURCES)
def test_a_source_asks_again_for_a_run_whose_record_is_gone(name):
    asked, _ = drive(name, "out", 2)
    Path("out/runs", f"{asked[1]}.json").unlink()
    assert drive(name, "out", 2)[1] == [asked[1]]


@pytest.mark.parametrize("options", EXECUTORS)
def test_an_executor_records_each_run_once_and_checkpoints_on_a_stop(options):
    folder, stop, events = Sweep("out"), Stop(), []
    moody = [Run(mood, "toys.py:moody", {"mood": mood}, 0) for mood in ("fine", "raise", "nan")]
    long = Run("long", "toys.py:Walk", {"pause": 0.05, "length": 10_000, "trace": "trace"}, 0)

    def on_event(event):
        events.append(event)
        if isinstance(event, Stepped) and event.run_id == "long" and event.steps > 2:
            stop.request("the test")

    def finished():
        return [event[:2] for event in events if isinstance(event, Finished)]

    with api.planned({"trainable": ["toys.py:moody", "toys.py:Walk"]}) as plan:
        manifest.write(folder, plan, None, {})
        executor = executor_for(plan, plan.job(folder, folder.results_table()), options, stop)
        with executor.started(on_event):
            executor.submit([tuple(moody[:2]), tuple(moody[2:])])
            while len(finished()) < 3:
                executor.wait()
            assert executor.capacity > 0
            first = folder.read_run("fine")
            executor.submit([tuple(moody[:1]), (long,)])
            while not stop.reason:
                executor.wait()
    assert set(finished()) == {("fine", "completed"), ("raise", "failed"), ("nan", "diverged")}
    assert folder.read_run("fine") == first
    assert Paused("long") in events
    assert folder.read_run("long") is None
    assert folder.names("checkpoints") == ["long.0.npz"]
    assert len(lines("trace")) < 1000
