"""What a command's arguments are, checked against Hydra's parser and W&B's own macros."""

import argparse
import json
from pathlib import Path

import pytest
from hydra.core.override_parser.overrides_parser import OverridesParser
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support import ROOT
from trainables.command import Command, arguments, scripts

TEXT = st.text("ab1 ,.'\"\\$()[]{}=:-e_é\t", max_size=6) | st.sampled_from(
    ["null", "True", "1e3", "1_0", "inf", "$(touch x)", "a b", ""]
)
VALUES = st.recursive(
    TEXT | st.integers() | st.floats(allow_nan=False) | st.booleans() | st.none(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from("kq"), inner),
    max_leaves=5,
)


def line(words, config, **options):
    return Command(words, **options).line(config, 3, Path("/out/r"), "r", Path("/project"))


@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(VALUES)
@pytest.mark.slow
def test_hydra_reads_back_every_value_with_its_type(value):
    override = OverridesParser.create().parse_override(f"x={arguments.for_hydra(value)}")
    assert not override.is_sweep_override()
    assert json.dumps(override.value()) == json.dumps(value)


@pytest.mark.slow
def test_plain_values_take_the_forms_that_wandb_gives_them():
    from wandb.sdk.launch.sweeps.utils import create_sweep_command_args

    config = {"lr": 1e-5, "n": 64, "wd": 1.0, "opt": "sgd", "on": True, "off": False}
    given = {name: {"value": value} for name, value in (config | {"seed": 3}).items()}
    theirs = create_sweep_command_args({"args": given})
    forms = {*arguments.SPREADS, "args_json"} - {"args_negated_flags"}
    for name in forms:
        assert line([f"${{{name}}}"], config) == theirs[name]

    odd = {"t": "false", "sizes": "[64,64]", "l": [1, "a"], "x": None, "opt": {"lr": 0.1}}
    given = {name: {"value": value} for name, value in (odd | {"seed": 3}).items()}
    theirs = create_sweep_command_args({"args": given})
    for name in forms:
        assert line([f"${{{name}}}"], odd | {"opt.lr": 0.1}, like_wandb=True) == theirs[name]


def test_argparse_reads_negated_flags():
    parser = argparse.ArgumentParser()
    parser.add_argument("--use_bias", action=argparse.BooleanOptionalAction, default=True)
    parser.add_argument("--seed", type=int)
    for value in (True, False):
        parsed = parser.parse_args(line(["${args_negated_flags}"], {"use_bias": value}))
        assert vars(parsed) == {"use_bias": value, "seed": 3}
    assert line(["${args_negated_flags}"], {"net": {"bias": False}})[0] == "--net.no-bias"


@pytest.mark.parametrize(
    ("source", "is_on"),
    [
        ("p.add_argument('--use-bn', action='store_true')", False),
        ("p.add_argument('--use-bn', action='store_false')", False),
        ("p.add_argument('-b', '--use_bn', action='store_true', default=True)", True),
        ("p.add_argument('--use_bn', type=lambda x: bool(f(x)), default=True, nargs='?')", True),
        ("p.add_argument('--use_bn', action='store_true'); p.set_defaults(use_bn=True)", True),
        ("p.add_argument('--use_bn', action='store_true')\ndef net(use_bn=True): pass", False),
        ("p.add_argument('--use_bn', default=config.use_bn)", None),
        ("@click.option('--use-bn/--no-use-bn', default=True)\ndef main(use_bn): pass", True),
        ("flags.DEFINE_bool('use_bn', True, 'Normalise.')", True),
        ("import tyro\nclass Args:\n  use_bn: bool = True", True),
        ("import tyro\nclass Args:\n  use_bn: bool = field(default=False)", False),
        ("import typer\ndef main(lr, use_bn: bool = typer.Option(True)): pass", True),
        ("import fire\ndef main(use_bn=False): pass\ndef net(use_bn=True): pass", None),
        ("def net(use_bn=True): pass", None),
        ("python train.py --use_bn $@", None),
    ],
)
def test_a_flags_default_is_read_from_the_source(source, is_on):
    assert scripts.is_on_by_default("use_bn", [source.encode()]) is is_on


def test_single_names_lists_null_and_mappings():
    config = {"model": {"depth": 2, "sizes": [1, "a"]}, "model.depth": 2, "x": None, "t": "${seed}"}
    assert line(["${args}"], config, seed_argument="trainer.seed") == [
        "--model.depth=2",
        '--model.sizes=[1,"a"]',
        "--x=null",
        "--t=${seed}",
        "--trainer.seed=3",
    ]
    words = ["${run_dir}/${run_id}-${seed}", "${model.depth}", "${t}", "$${x}", "$x"]
    assert line(words, config) == ["/out/r/r-3", "2", "${seed}", "${x}", "$x"]
    assert line(["--data=${project_dir}/data"], config) == ["--data=/project/data"]
    assert line(["${args}"], {}, seed_argument=None) == []


@pytest.mark.parametrize("value", ["a b", 'it\'s "x"', "$(touch hit)", "; *", "é\n-", ""])
def test_a_value_arrives_as_one_argument_unchanged(folder, value):
    script = 'printf %s "$1" > got; echo "{\\"count\\": $#}"'
    (step,) = Command(["sh", "-c", script, "sh", "${v}"])({"v": value}, 0)
    assert step["count"] == 1
    assert Path("got").read_text() == value
    assert not Path("hit").exists()


def test_sweepers_packages_are_not_on_the_commands_path(shell, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", f"{ROOT}:/theirs")
    assert shell("""echo '{"n": 1, "path": "'$PYTHONPATH'"}'""")["path"] == "/theirs"


def test_the_scripts_of_a_command_are_found_through_a_shell_script(folder):
    Path("pkg").mkdir()
    for name in ("app.py", "pkg/evaluate.py", "r.json"):
        Path(name).touch()
    Path("run.sh").write_text('python "$(dirname "$0")/app.py" && python -m pkg.evaluate')

    def scripts(text):
        return " ".join(sorted(map(str, Command(text.split()).code_files())))

    assert scripts("bash run.sh --out r.json ${args}") == "app.py pkg/evaluate.py run.sh"
    assert scripts("python ${project_dir}/pkg/evaluate.py") == "pkg/evaluate.py"
