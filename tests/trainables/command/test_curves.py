"""A command's values meet by counter, and none is lost in silence."""

import json
import math

import pytest

from tests.support import curve
from trainables.metrics import RunFailed

PATTERNS = {"val": r"val (\S+)", "test": r"test (\S+)"}
EPOCHS = [(0.5, 0.51), (0.9, 0.91), (0.7, 0.71), (0.6, 0.61)]


def write(text, to=""):
    return f"cat {to} <<'END'\n{text}\nEND\n"


def lines(*rows, to=""):
    return write("\n".join(map(json.dumps, rows)), to)


def at_best(outcome):
    return max(outcome.history, key=lambda row: row.get("val", 0)).get("test")


def stopped(shell, script, **options):
    with pytest.raises(RunFailed, match="SIGTERM"):
        shell(f"{script}kill $$", **options)


@pytest.mark.parametrize(
    "layout",
    [
        "val {v}\ntest {t}",
        "val {v}\nnoise\ntest {t}\nmore noise",
        "Epoch {e}/4\nval {v}\ntest {t}",
        "val {v}\ntest {t}\nEpoch {e} done",
        "val {v}\nEpoch {e}: test {t}",
        "[epoch {e}] val {v}\ntest {t}",
        '{{"loss": 1}}\n{{"loss": 2}}\nval {v}\n{{"loss": 3}}\ntest {t} epoch={e}',
    ],
)
def test_validation_and_test_on_separate_lines_meet(shell, layout):
    text = "\n".join(layout.format(e=e, v=v, t=t) for e, (v, t) in enumerate(EPOCHS))
    outcome = shell(write('{"size": 10}\n' + text), stdout=PATTERNS)
    assert at_best(outcome) == 0.91 and (outcome["val"], outcome["test"]) == EPOCHS[-1]
    assert curve(outcome.history, "val")[1] == [v for v, _ in EPOCHS]


def test_a_validation_before_training_shifts_nothing(shell):
    text = "val 0.1\n" + "\n".join(
        f"epoch {e} test {t}\nval {v}" for e, (v, t) in enumerate(EPOCHS)
    )
    assert at_best(shell(write(text), stdout=PATTERNS)) == 0.91


def test_a_test_score_at_the_end_belongs_to_no_epoch(shell):
    outcome = shell(write("Epoch 0 val 0.1\nEpoch 1 val 0.2\ntest 0.3"), stdout=PATTERNS)
    assert at_best(outcome) is None and outcome["test"] == 0.3


@pytest.mark.parametrize("first", [0, 1])
def test_two_sources_meet_by_epoch(shell, first):
    printed = [{"epoch": e, "val": v} for e, (v, _) in enumerate(EPOCHS)]
    table = "".join(f"\n{e},{e * 9},,1\n{e},{e * 9 + 8},{t}," for e, (_, t) in enumerate(EPOCHS))
    script = lines({"size": 10}, *printed[first:])
    outcome = shell(script + write(f"epoch,step,test,loss{table}", "> metrics.csv"))
    assert at_best(outcome) == 0.91
    assert curve(outcome.history, "val", "step")[0] == [8, 17, 26, 35][first:]


def test_sources_without_a_counter_do_not_meet_unless_they_are_equally_long(shell):
    printed = lines({"size": 10}, *({"val": v} for v, _ in EPOCHS))
    tests = [{"test": t} for _, t in EPOCHS]
    assert at_best(shell(printed + lines(*tests[1:], to="> metrics.jsonl"))) is None


def test_each_value_keeps_its_own_step(shell):
    rows = [
        [{"step": t - 9, "ret": 1}, {"step": t - 8, "ret": 2}, {"step": t, "loss": t}]
        for t in (10, 20)
    ]
    history = shell(lines(*rows[0], *rows[1][1:])).history
    assert curve(history, "loss") == ([10, 20], [10, 20])
    assert curve(history, "ret") == ([1, 2, 12], [1, 2, 2])


@pytest.mark.parametrize(
    ("cells", "last"),
    [
        ("0.8|0.3||", math.nan),
        ("0.8|||", math.nan),
        ("0.8||0.3|||", math.nan),  # It is measured every other epoch, and the third is blank.
        ("0.8||0.3|", 0.3),
        ("||0.8|||0.3||", 0.3),
        ("||0.3|", 0.3),
    ],
)
@pytest.mark.parametrize("name", ["metrics.csv", "metrics.jsonl", "stdout"])
def test_a_blank_where_a_value_was_due_is_nan(shell, cells, last, name):
    if name == "metrics.csv":
        rows = [f"{e},1,{cell}" for e, cell in enumerate(cells.split("|"))]
        script = write("\n".join(["epoch,lr,val_loss", *rows]), f"> {name}")
    else:
        values = [float(cell) if cell else None for cell in cells.split("|")]
        rows = [{"epoch": e, "lr": 1, "val_loss": value} for e, value in enumerate(values)]
        script = lines(*rows, to="" if name == "stdout" else f"> {name}")
    assert shell(script)["val_loss"] == pytest.approx(last, nan_ok=True)


def test_lightnings_last_row_of_test_scores_is_no_divergence(shell):
    table = "step,loss,test_acc\n0,0.9,\n1,0.8,\n2,0.7,\n3,,0.5"
    assert shell(write(table, "> metrics.csv")) == {"step": 3, "loss": 0.7, "test_acc": 0.5}


def test_a_final_null_is_not_replaced_by_an_earlier_value(shell):
    outcome = shell(lines({"loss": 1}) + lines({"loss": None, "x": None}, to="> metrics.json"))
    assert math.isnan(outcome["loss"]) and "x" not in outcome


@pytest.mark.parametrize(
    "last",
    [
        'Evaluating...{"acc": 0.95}',
        '{"acc": 0.95} and done',
        '{"acc": 0.8}{"acc": 0.95}',
        pytest.param(json.dumps({"acc": 0.95, "guesses": [{}] * 300_000}), id="long"),
    ],
)
def test_an_untidy_last_line_is_read(shell, folder, last):
    (folder / "out").write_text(f'{{"epoch": 0, "acc": 0.7}}\n{last}\n')
    assert shell("cat out")["acc"] == 0.95


@pytest.mark.parametrize(
    ("text", "to", "error"),
    [
        ("epoch,acc\n0,0.6\n1,0.7,0.9", "> metrics.csv", "metrics.csv: line 3 has 3 fields"),
        ('{"acc": 0.6}\n{"acc": 0.7,, }\n{"t": 1}', "> metrics.jsonl", "metrics.jsonl: line 2"),
        ('{"acc": 0.6}\n{"acc": tensor(0.7)}', "", "line 2 of stdout"),
        ('{"acc": 0.', "> metrics.json", "metrics.json: it is not JSON"),
    ],
)
def test_an_earlier_value_never_stands_in_for_one_that_cannot_be_read(shell, text, to, error):
    with pytest.raises(RunFailed, match=error):
        shell(lines({"other": 1}, to="> /dev/stdout" if to else "> /dev/null") + write(text, to))


def test_a_bad_line_before_the_last_is_named(shell):
    outcome = shell(write("epoch,acc\n0,0.6\n1,0.7,0.9\n2,0.8", "> metrics.csv"))
    assert outcome["acc"] == 0.8 and "metrics.csv: line 3" in outcome.warnings[0]


def test_what_the_spec_names_wins(shell):
    script = "mkdir best; " + lines({"test": 0.97, "n": 1}, to="> best/metrics.json")
    outcome = shell(script + write('test 0.91\n{"test": 0.5}'), stdout={"test": r"test (\S+)"})
    assert outcome == {"test": 0.91, "n": 1}


def test_a_declared_metric_that_never_came_fails_the_run(shell):
    script = write('{"batch_size": 64, "test": 1}\nTest 0.9\nval 0.8')
    with pytest.raises(RunFailed, match=r"no line matched test \(.S\+\), the pattern of test"):
        shell(script, stdout=PATTERNS)
    with pytest.raises(RunFailed, match=r"no file fits eval\.json"):
        shell(script, files=["eval.json"])
    assert shell(script, stdout=PATTERNS, shares_metrics=True)["test"] == 1
    assert math.isnan(shell(write("val nan"), stdout=PATTERNS)["val"])


@pytest.mark.parametrize("layout", ["Epoch {e}: val {v} test {t}", "Epoch {e}\nval {v}\ntest {t}"])
@pytest.mark.parametrize("start", [0, 2, 3])
def test_a_resume_loses_no_printed_epoch(shell, layout, start):
    text = [layout.format(e=e, v=v, t=t) for e, (v, t) in enumerate(EPOCHS)]
    stopped(shell, write("\n".join(text[:3])), stdout=PATTERNS)
    outcome = shell(write("\n".join(text[start:])), stdout=PATTERNS)
    assert curve(outcome.history, "test") == ([0, 1, 2, 3], [t for _, t in EPOCHS])
    seconds = curve(outcome.history, "test", "elapsed_seconds")[0]
    assert seconds == sorted(seconds)


@pytest.mark.parametrize(("before", "values"), [("", [0.7, 0.6]), ("touch model.pt; ", [])])
def test_a_curve_that_may_have_lost_its_start_is_not_kept(shell, before, values):
    stopped(shell, before + lines({"val": 0.5}, {"val": 0.9}))
    outcome = shell(lines({"val": 0.7}, {"val": 0.6}))
    assert outcome == {"val": 0.6} and curve(outcome.history, "val")[1] == values
    assert bool(outcome.warnings) == bool(before)


@pytest.mark.parametrize("folders", [("exp", "exp2"), ("tb/PPO_1", "tb/PPO_2")])
def test_a_numbered_folder_is_the_same_log_started_again(shell, folders):
    old, new = (
        f"mkdir -p {f}; " + write(f"epoch,acc\n0,{i}\n1,{i}", f"> {f}/metrics.csv")
        for i, f in enumerate(folders)
    )
    stopped(shell, old)
    outcome = shell(new)
    assert outcome == {"epoch": 1, "acc": 1} and len(outcome.history) == 2


def test_links_to_the_project_are_not_read(shell, folder):
    (folder.parent / "old").mkdir()
    (folder.parent / "old/metrics.json").write_text('{"stale": 1}')
    (folder / "work/logs").mkdir(parents=True)
    (folder / "work/old").symlink_to(folder.parent / "old")
    (folder / "work/metrics.json").symlink_to(folder.parent / "old/metrics.json")
    script = lines({"acc": 1}, to="> work/logs/a.json")
    assert shell(script, files=["*/*.json"]) == {"acc": 1}


def test_wandbs_dropped_values_are_reported(shell):
    warning = "wandb: WARNING Tried to log to step 5 that is less than the current step 9."
    assert "W&B has dropped" in shell(lines({"a": 1}) + write(warning, ">&2")).warnings[0]


def test_printed_dicts_are_results_unless_they_are_settings(shell):
    text = (
        "{'model': 'bert', 'layers': 2}\n{'loss': '0.6931', 'grad_norm': 'nan', 'epoch': '0.5'}\n"
        " 50%|##  | 2/4\r{'loss': np.float64(0.5), 'grad_norm': 1e-05, 'epoch': 1.0}"
    )
    outcome = shell(write(text))
    assert outcome == {"loss": 0.5, "grad_norm": 1e-5, "epoch": 1}
    assert curve(outcome.history, "loss") == ([0.5, 1], [0.6931, 0.5])


@pytest.mark.slow
def test_hyperparameters_in_tensorboard_shift_no_epoch(shell, folder):
    from torch.utils.tensorboard import SummaryWriter

    with SummaryWriter(folder.parent / "logs") as writer:
        for epoch, (val, test) in enumerate(EPOCHS):
            for batch in range(3):
                writer.add_scalar("loss", 1, 3 * epoch + batch)
            writer.add_scalar("val", val, epoch)
            writer.add_scalar("test", test, epoch)
        writer.add_hparams({"lr": 0.1}, {"val": 0.9})
    assert at_best(shell("cp -r ../logs .")) == pytest.approx(0.91)
