"""`command`, `zip`, stepped ranges, and W&B's sweep files."""

import math

import pytest
import yaml

from search_spaces import SpecError, load_spec, zipped
from search_spaces.overrides import override
from search_spaces.search import Range

ZIPPED = {
    "trainable": "f.py:f",
    "grid": {"lr": [0.1, 0.4, 0.4], "depth": [2, 4], "batch": [64, 256, 512]},
    "zip": [["lr", "batch"]],
}


def points(spec):
    return [(p["lr"], p["batch"], p["depth"]) for p in zipped.points(spec.grid, spec.zip)]


def test_text_and_list_are_one_command_and_an_edit_makes_another():
    forms = [
        "python  src/train.py \\\n --n 10 --name 'a b' ${args}",
        ["python", "src/train.py", "--n", 10, "--name", "a b", "${args}"],
        "python src/train.py --n 11 --name 'a b' ${args}",
    ]
    one, same, other = (load_spec({"command": form}) for form in forms)
    assert one.trainable == same.trainable != other.trainable
    assert one.trainable == ["train.py@4e0991"]  # Stored run ids depend on it.
    assert load_spec(one.model_dump()).commands == one.commands
    assert load_spec({"command": {"a": "x", "b": "y"}}).trainable == ["a", "b"]


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ({"command": "a | tee log"}, "no shell runs it"),
        ({"command": "a >log"}, "no shell runs it"),
        ({"command": "A=1 a"}, "env A=1"),
        ({"command": "a 'b"}, "not closed"),
        ({"command": "a —lr=1"}, "typographic"),
        ({"command": ""}, "write the command line"),
        ({"command": ["a", None]}, "quote it"),
        ({"command": {"a b": "c"}}, "cannot name a command"),
        ({"command": "a", "trainable": "f.py:f"}, "not both"),
        ({"command": "a", "metrics": {"file": ["x"]}}, "did you mean 'files'"),
        ({"command": "a", "metrics": {"files": ["../x"]}}, "inside the run's folder"),
        ({"command": "a", "metrics": {"stdout": {"m": "x"}}}, "m needs one pair"),
        ({"command": "a", "metrics": {"stdout": {"m": "("}}}, "no regular expression"),
        ({"trainable": "f.py:f", "metrics": {"files": ["x"]}}, "a function returns its own"),
        (ZIPPED | {"zip": [["lr", "depth"]]}, "lr has 3, depth has 2"),
        (ZIPPED | {"zip": ["lr", "bach"]}, "did you mean 'batch'"),
        (ZIPPED | {"zip": [["lr", "batch"], ["lr", "batch"]]}, "twice"),
        (ZIPPED | {"grid": {"lr": [1, 1], "batch": [2, 2]}}, "repeat a combination"),
    ],
)
def test_mistakes_are_named(spec, message):
    with pytest.raises(SpecError, match=message):
        load_spec(spec)


def test_zipped_axes_move_together_also_when_narrowed():
    spec = load_spec(ZIPPED)
    pairs = [(0.1, 64), (0.4, 256), (0.4, 512)]
    assert points(spec) == [(*pair, depth) for pair in pairs for depth in (2, 4)]
    assert points(override(spec, {"lr": 0.4, "depth": [2]})) == [(0.4, 256, 2), (0.4, 512, 2)]
    assert override(spec, {"lr": 1, "batch": 2}).params == {"lr": 1, "batch": 2}
    with pytest.raises(SpecError, match="set batch too"):
        override(spec, {"lr": 0.2})


@pytest.mark.parametrize(
    "extent",
    [{"int": [1, 9], "step": 3}, {"int": [0, 9], "step": 1.5}, {"choice": [1], "step": 1}],
)
def test_a_step_must_fit_its_range(extent):
    with pytest.raises(ValueError, match="step"):
        Range(**extent)


def sweep_file(**changes):
    parameters = {"lr": {"values": [1, 2]}}
    return {"program": "train.py", "method": "grid", "parameters": parameters} | changes


def test_a_wandb_grid():
    parameters = {
        "seed": {"values": [7, 8]},
        "epochs": {"value": 3},
        "layers": {"min": 1, "max": 3},
        "opt": {
            "parameters": {"lr": {"distribution": "q_uniform", "min": 0, "max": 0.3, "q": 0.1}}
        },
    }
    metric = {"name": "acc", "goal": "maximize"}
    spec = load_spec(sweep_file(parameters=parameters, metric=metric, project="p"))
    assert spec.command == ["python", "train.py", "${args}"]
    assert (spec.seeds, spec.seed_argument, spec.directions) == ([7, 8], "seed", {"acc": "max"})
    assert spec.params == {"epochs": 3, "opt": {}}
    assert spec.grid == {"layers": [1, 2, 3], "opt.lr": [0, 0.1, 0.2, 0.3]}
    assert load_spec(sweep_file()).seed_argument is None


def test_a_wandb_search():
    parameters = {
        "a": {"min": 0.0, "max": 1.0},
        "b": {"distribution": "log_uniform", "min": -2, "max": 0},
        "c": {"distribution": "log_uniform_values", "min": 1e-4, "max": 0.1},
        "d": {"distribution": "q_log_uniform_values", "min": 32, "max": 256, "q": 8},
    }
    stopping = {"type": "hyperband", "max_iter": 27, "s": 2}
    search = load_spec(
        sweep_file(
            method="bayes",
            parameters=parameters,
            metric={"name": "loss"},
            run_cap=7,
            early_terminate=stopping,
        )
    ).search
    assert (search.minimize, search.budget, search.sampler) == ("loss", 7, "tpe")
    assert (search.prune.grace, search.prune.factor) == (3, 3)
    assert {name: extent.model_dump() for name, extent in search.space.items()} == {
        "a": {"uniform": [0, 1]},
        "b": {"log_uniform": [math.exp(-2), 1]},
        "c": {"log_uniform": [1e-4, 0.1]},
        "d": {"log_int": [32, 256], "step": 8},
    }
    aimless = load_spec(sweep_file(method="random", parameters=parameters, run_cap=30))
    assert zipped.size(aimless.grid, aimless.zip) == 30
    assert set(aimless.grid["d"]) <= set(range(32, 257, 8))
    assert all(1e-4 <= value <= 0.1 for value in aimless.grid["c"])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("controller: {type: local}", ":5: controller is not supported"),
        ("metric: {name: a, target: 1}", ":5: metric.target is not supported"),
        ("  b: {values: [1, 2], probabilities: [0.1, 0.9]}", ":5: parameters.b.probabilities"),
        ("  b: {distribution: normal, mu: 0}", ":5: the distribution normal of b"),
        ("  b: {min: 0.5, max: 1}", ":5: b is a range with too many values"),
        ("  b: {values: [1, 1]}", ":5: duplicate 1 in b"),
        ("early_terminate: {type: hyperband, min_iter: 1}", ":5: early_terminate is not"),
        ("run_cap: 1", ":5: run_cap is not supported below"),
    ],
)
def test_what_cannot_be_honoured_is_refused_by_name_and_line(tmp_path, text, message):
    start = "program: t.py\nmethod: grid\nparameters:\n  a: {values: [1, 2]}\n"
    (file := tmp_path / "sweep.yaml").write_text(start + text)
    with pytest.raises(SpecError, match=message):
        load_spec(file)


def test_a_wandb_file_has_the_values_that_wandb_reads(tmp_path):
    text = "program: t.py\nmethod: grid\nparameters:\n  a: {values: [yes, Off, 'no', y, null]}"
    (file := tmp_path / "sweep.yaml").write_text(text)
    spec = load_spec(file)
    assert spec.grid["a"] == yaml.safe_load(text)["parameters"]["a"]["values"]
    assert spec.argument_style == "wandb"
