"""Logs as tools leave them: restarted, repeated, damaged, or spread over folders."""

import json
import math
import sqlite3
import sys
import warnings

import numpy as np
import pytest

from analysis import AnalysisError, AnalysisWarning, compare, load, load_history, summarize
from analysis.readers.log_folders import settings_in_name
from tests.log_writers import (
    write,
    write_events,
    write_mlflow_database,
    write_mlflow_run,
    write_monitor,
)


def means(source, metric=None, by=None, **options):
    """Each group's keys, number of seeds and mean."""
    rows = summarize(source, metric, by, **options)
    return rows[[*rows.attrs["keys"], "n", "mean"]].round(6).values.tolist()


def scalars(name, values, start=0):
    return [{"step": step, name: value} for step, value in enumerate(values, start)]


def test_a_wandb_chart_has_a_run_for_each_name(tmp_path):
    file = write(tmp_path / "c.csv", "train/global_step,a - f1,b - f1\n5,.1,.2\n10,.5,.6\n15,.9,\n")
    assert means(file) == [["a", 1, 0.9], ["b", 1, 0.6]]
    assert load_history(file)["step"].tolist() == [5, 10, 15, 5, 10]
    write(file, file.read_text().replace(",", ";").replace(".", "0,"))
    assert means(file) == [["a", 1, 0.9], ["b", 1, 0.6]]


def test_a_wandb_chart_pairs_seeds_in_names_and_refuses_means_of_groups(tmp_path):
    names = [f"{method}_seed{seed}" for method in "ab" for seed in (1, 2)]
    header = [f'"{name} - loss{bound}"' for name in names for bound in ("", "__MIN", "__MAX")]
    row = [f'"{value}"' for value in (1, 2, 4, 7) for _ in range(3)]
    file = write(tmp_path / "c.csv", f'"Step",{",".join(header)}\n"0",{",".join(row)}\n')
    assert compare(file, "loss")[["name", "diff", "test"]].values.tolist() == [["b", 4, "paired"]]
    write(file, "Step,opt: a - loss,opt: a - loss__MIN,opt: a - loss__MAX\n0,2,1,3\n")
    with pytest.raises(AnalysisError, match="grouping off"):
        load(file)


@pytest.mark.parametrize("store", ["mlruns", "mlflow.db"])
def test_mlflow_keeps_repeats_of_step_zero_and_stores_infinity_as_a_number(tmp_path, store):
    huge = math.inf if store == "mlruns" else sys.float_info.max
    runs = [
        ({"seed": seed}, [{"step": 0, "loss": value} for value in (0.9, best, last)])
        for seed, (best, last) in enumerate([(0.2, 0.8), (0.4, 0.6), (0.3, huge)])
    ]
    if store == "mlruns":
        for number, (params, rows) in enumerate(runs):
            write_mlflow_run(tmp_path / store, number, params, rows)
    else:
        write_mlflow_database(tmp_path / store, runs)
    assert means(tmp_path / store) == [[2, 0.7]]
    assert summarize(tmp_path / store)["diverged"].tolist() == [1]
    assert means(tmp_path / store, "loss", at_best="loss", minimize="loss") == [[3, 0.3]]


@pytest.mark.parametrize(
    ("file", "damage"), [("metrics/loss", "17000"), ("metrics/loss", "\0\0\n"), ("meta.yaml", "[")]
)
def test_one_damaged_mlflow_run_is_named_and_missing(tmp_path, file, damage):
    for seed in range(3):
        folder = write_mlflow_run(tmp_path, seed, {"seed": seed}, scalars("loss", [9, seed]))
    write(folder / file, (folder / file).read_text() + damage)
    with pytest.warns(AnalysisWarning, match=f"(?s){folder.name}.*counts as missing"):
        assert summarize(tmp_path)[["n", "mean", "missing"]].values.tolist() == [[2, 0.5, 1]]


def test_another_programs_database_is_refused(tmp_path):
    sqlite3.connect(tmp_path / "a.db").execute("CREATE TABLE t (x)").connection.close()
    with pytest.raises(AnalysisError, match="neither MLflow's nor Optuna's"):
        load(tmp_path / "a.db")


def test_a_monitor_file_is_one_run_with_a_step_for_each_episode(tmp_path):
    file = write_monitor(tmp_path / "0.monitor.csv", [(1, 10, 0.5), (3, 30, 0.9), (5, 50, 1.6)])
    assert means(file, "r") == [[1, 5]]
    history = load_history(file)[["step", "r", "elapsed_seconds"]]
    np.testing.assert_allclose(history, [[10, 1, 0.5], [40, 3, 0.9], [90, 5, 1.6]], atol=1e-5)
    write_monitor(tmp_path / "1.monitor.csv", [(2, 5, 0.7)])  # A second environment of the run.
    assert load_history(tmp_path)["r"].tolist() == [1, 2, 3, 5]


@pytest.mark.parametrize("size", [10, 140_000])
@pytest.mark.parametrize("name", ["metrics.csv", "metrics.json", "events.out.tfevents.1.a"])
def test_a_log_of_nul_bytes_is_named_and_missing(tmp_path, name, size):
    write(tmp_path / "version_0/metrics.csv", "step,loss\n0,0.5\n")
    write(tmp_path / "version_1" / name, "\0" * size)
    with pytest.warns(AnalysisWarning, match=f"version_1.{name}.*counts as missing"):
        assert summarize(tmp_path)[["n", "mean", "missing"]].values.tolist() == [[1, 0.5, 1]]


def test_stable_baselines_numbers_the_attempts_at_a_seed(tmp_path):
    for seed, attempt, reward, steps in [(0, 1, -9, 2), (0, 2, 0, 9), (1, 1, 1, 9), (2, 1, 2, 9)]:
        write_events(tmp_path / f"base/seed_{seed}/PPO_{attempt}", scalars("r", [reward] * steps))
    with pytest.warns(AnalysisWarning, match="ended before|ran again"):
        assert means(tmp_path) == [[3, 1]]


def test_event_files_in_one_folder_are_repeats_unless_they_go_on_or_purge(tmp_path):
    for last in (4, 5, 9):
        write_events(tmp_path / "repeats", scalars("acc", [0, 1, 2, last]))
    write_events(tmp_path / "resumed", scalars("acc", [0, 1, 2]))
    write_events(tmp_path / "resumed", scalars("acc", [3, 4], start=2))
    write_events(tmp_path / "purged", scalars("acc", [0, 1, 2, 3, 4]))
    write_events(tmp_path / "purged", scalars("acc", [5, 6, 7, 8]), purge_step=0)
    assert means(tmp_path) == [["purged", 1, 8], ["repeats", 3, 6], ["resumed", 1, 4]]
    assert load_history(tmp_path / "resumed")["acc"].tolist() == [0, 1, 3, 4]


@pytest.mark.parametrize("kind", ["events", "csv"])
def test_a_validation_before_a_resume_erases_nothing(tmp_path, kind):
    first, second = scalars("loss", [9, 2, 6]), scalars("loss", [10]) + scalars("loss", [7, 8], 3)
    if kind == "events":
        write_events(tmp_path, first)
        write_events(tmp_path, second)
    else:
        lines = (f"{row['step']},{row['loss']}\n" for row in first + second)
        write(tmp_path / "metrics.csv", "step,loss\n" + "".join(lines))
    assert load_history(tmp_path)["loss"].tolist() == [9, 2, 6, 7, 8]


@pytest.mark.parametrize("seeded", [True, False])
def test_a_tensor_among_the_hyperparameters_is_read_by_its_values(tmp_path, seeded):
    import torch
    import yaml

    tensors = [torch.tensor([1.0, weight]) for weight in (0.1, 9.0) for _ in range(2)]
    for number, tensor in enumerate(tensors):
        settings = {"weights": tensor} | ({"seed": number % 2} if seeded else {})
        write(tmp_path / f"version_{number}/hparams.yaml", yaml.dump(settings))
        write(tmp_path / f"version_{number}/metrics.csv", f"step,loss\n0,{number}\n")
    assert means(tmp_path) == [["[1.0, 0.1]", 2, 0.5], ["[1.0, 9.0]", 2, 2.5]]


@pytest.mark.parametrize(
    "layout",
    [
        "{m}/seed_{s}/metrics.json",
        "seed{s}/{m}/metrics.json",
        "{m}_seed={s}/results.json",
        "{m}/seed-{s}.json",
        "{m}/seed_{s}/all_results.json",
    ],
)
def test_a_json_file_for_each_method_and_seed(tmp_path, layout):
    for method, base in {"base": 0.5, "ours": 0.7}.items():
        for seed in range(3):
            values = {"epoch": 3 + seed % 2, "acc": base + seed / 10, "finished": f"10:0{seed}:00"}
            write(tmp_path / layout.format(m=method, s=seed), json.dumps(values))
    assert means(tmp_path, "acc") == [["base", 3, 0.6], ["ours", 3, 0.8]]
    assert compare(tmp_path, "acc")["test"].tolist() == ["paired"]


def test_settings_come_from_the_json_itself_or_from_a_configuration_beside_it(tmp_path):
    for number, (lr, seed) in enumerate([(0.1, 0), (0.1, 1), (0.2, 0), (0.2, 1)]):
        settings, results = {"lr": lr, "seed": seed}, {"acc": number}
        write(tmp_path / f"a/run_{number}/metrics.json", json.dumps(results | settings))
        write(tmp_path / f"b/run_{number}/metrics.json", json.dumps(results))
        write(
            tmp_path / f"b/run_{number}/config.json", json.dumps(settings | {"out": f"/{number}"})
        )
    assert means(tmp_path / "a") == means(tmp_path / "b") == [[0.1, 2, 0.5], [0.2, 2, 2.5]]


def test_an_object_of_lists_is_a_history(tmp_path):
    write(tmp_path / "seed_0/history.json", json.dumps({"loss": [3, 2], "val_acc": [0.5, 0.25]}))
    assert load_history(tmp_path)[["loss", "val_acc"]].values.tolist() == [[3, 0.5], [2, 0.25]]


def test_a_trainers_folder_is_one_run_that_needs_no_event_files(tmp_path):
    write(tmp_path / "all_results.json", json.dumps({"eval_wer": 24}))
    for day in (1, 2):
        write_events(tmp_path / f"runs/Dec0{day}_10-00-00_host", scalars("train/loss", [3, 2, day]))
    assert means(tmp_path, "train/loss") == [[1, 2]]
    for file in tmp_path.glob("runs/*/*"):
        write(file, "a pointer of Git LFS")
    with pytest.warns(AnalysisWarning, match="Dec01.* skipped"):
        assert means(tmp_path, "eval_wer") == [[1, 24]]


def test_lm_evaluation_harness(tmp_path):
    def save(model, seed, minute, task, acc):
        scores = {"alias": task, "acc,none": acc, "acc_stderr,none": 0.01, "em,strict": acc / 2}
        scores["sample_count"] = {"acc,none": 16}
        config = {"model": "hf", "model_args": f"pretrained={model}", "fewshot_seed": seed}
        whole = {"results": {task: scores}, "n-shot": {task: 5}, "config": config}
        name = f"{model}/results_2025-03-01T10-{minute:02}-00.123456.json"
        write(tmp_path / name, json.dumps(whole | {"model_name": model}))

    for model, base in {"large": 0.6, "small": 0.4}.items():
        for seed in range(2):
            save(model, seed, 2 * seed, "arc", base + seed / 10)
            save(model, seed, 2 * seed + 1, "gsm8k", base / 2)
    runs = load(tmp_path)
    assert means(runs, "arc/acc", "model") == [["large", 2, 0.65], ["small", 2, 0.45]]
    assert means(runs, "gsm8k/em/strict", "model") == [["large", 2, 0.15], ["small", 2, 0.1]]
    assert not [name for name in runs if "stderr" in name or "count" in name]


def test_a_run_that_names_its_end_is_not_short(tmp_path):
    for seed, (epochs, test) in enumerate([(4, ",0.5"), (6, ",0.7"), (5, None)]):
        rows = "".join(f"{epoch},1,\n" for epoch in range(epochs))
        end = f"{epochs},{test}\n" if test else ""
        write(tmp_path / f"seed_{seed}/metrics.csv", f"step,loss,test_acc\n{rows}{end}")
    with warnings.catch_warnings(action="ignore"):
        assert load(tmp_path)["status"].tolist() == ["completed", "completed", "missing"]


@pytest.mark.parametrize(
    ("name", "settings", "rest"),
    [
        ("opt=adam_seed=3", {"opt": "adam", "seed": 3}, ""),
        ("ours_seed3/version_0", {"seed": 3}, "ours"),
        ("data_seed=1,seed=2", {"data_seed": 1, "seed": 2}, ""),
        ("CartPole-v1__ppo__4__1700000000", {"seed": 4}, "CartPole-v1__ppo"),
        ("v=1.10/SAC_2", {"v": "1.10"}, "SAC"),
    ],
)
def test_what_a_path_says(name, settings, rest):
    assert settings_in_name(name) == (settings, rest)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("epoch,acc\n1,.1\n2,.5\nmean,.3\n", {"acc": 0.5, "mean/acc": 0.3}),
        ("epoch,acc\n1,.1\n2,.5\nfinal,.6\n", {"acc": 0.6}),
        (
            "epoch,on,acc\n0,train,.5\n0,val,.4\n1,val,.6\n1,train,.9\n",
            {"train/acc": 0.9, "val/acc": 0.6},
        ),
        ("fold,acc\n0,.1\n1,.5\n", {"fold_0/acc": 0.1, "fold_1/acc": 0.5}),
        ("dataset,acc\nx,.1\ny,.5\n", {"x/acc": 0.1, "y/acc": 0.5}),
        ("step,task,acc\n1,x,.1\n2,y,.5\n", {"acc": 0.5}),
    ],
)
def test_rows_about_different_things_are_not_one_curve(tmp_path, text, expected):
    write(tmp_path / "seed_0/metrics.csv", text)
    assert load(tmp_path).filter(like="acc").iloc[0].to_dict() == expected


def test_an_evaluation_monitor_is_no_environment_of_training(tmp_path):
    for name, episodes in {"0": "1,9,1\n2,9,2\n", "eval": "100,9,3\n"}.items():
        write(tmp_path / f"seed_0/{name}.monitor.csv", '#{"t_start": 1}\nr,l,t\n' + episodes)
    assert load(tmp_path)[["r", "eval/r"]].values.tolist() == [[2, 100]]


def test_trainers_that_all_died_at_one_checkpoint_have_not_finished(tmp_path):
    for name, step, stops in (("died", 200, False), ("done", 300, True), ("early", 200, True)):
        rows = [{"step": at, "eval_f1": at / 1000} for at in range(100, step + 1, 100)]
        control = {"TrainerControl": {"args": {"should_training_stop": stops}}}
        state = {"log_history": rows, "global_step": step, "max_steps": 300}
        for seed in range(2):
            file = tmp_path / f"{name}/seed_{seed}/checkpoint-{step}/trainer_state.json"
            write(file, json.dumps(state | {"stateful_callbacks": control}))
    with pytest.warns(AnalysisWarning, match="2 logs ended before the run's planned steps"):
        assert summarize(tmp_path, "eval_f1")["n"].tolist() == [0, 2, 2]
    assert summarize(tmp_path, "eval_f1", keep_short=True)["n"].tolist() == [2, 2, 2]
