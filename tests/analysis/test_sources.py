import json
import math
import warnings

import pandas as pd
import pytest

from analysis import AnalysisError, AnalysisWarning, load, load_history, summarize
from analysis.readers.csv_file import read_table
from analysis.schema import Schema, varying

CSV = "model,lr,seed,acc\nnet,0.1,0,0.5\nnet,0.1,1,0.75\nbig net,0.1,0,1.25\nbig net,0.1,1,1.5\n"
GERMAN = CSV.replace(",", ";").replace(".", ",")


@pytest.fixture
def read(tmp_path):
    def saved(content, name="runs.csv"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return load(tmp_path / name)

    return saved


def test_every_form_of_a_sweep_gives_the_same_summary(troubled_folder, troubled, tmp_path):
    troubled.to_csv(tmp_path / "runs.csv")
    troubled.to_parquet(tmp_path / "runs.parquet")
    parquet = troubled_folder / "results.parquet"
    forms = [parquet, pd.read_parquet(parquet), f"file://{troubled_folder}", *tmp_path.iterdir()]

    def numbers(runs):
        rows = summarize(runs, "test_loss").sort_values(["trainable", "prior", "beta"])
        return rows.to_numpy().tolist()

    for form in forms:
        assert numbers(load(form)) == numbers(troubled)


def test_a_run_in_two_folders_counts_once_and_a_retry_wins(study_folder, troubled_folder):
    runs = load(troubled_folder, study_folder)  # They disagree about one run, and both rows stay.
    assert runs["status"].value_counts().to_dict() == {"completed": 36, "diverged": 1}
    assert runs.attrs["sweeper"]["directions"]["test_acc"] == "max"


def test_folders_add_seeds_and_a_table_adds_a_method(sweep_of, make_run):
    def folder(seeds):
        runs = [make_run("net", seed, {"lr": 0.1}, {"test_acc": seed}) for seed in seeds]
        return sweep_of(runs, seeds=seeds)

    rival = pd.DataFrame({"trainable": "rival", "seed": [0, 1, 2], "test_acc": [4.0, 5, 6]})
    summary = summarize(load(folder([0, 1]), folder([1, 2]), rival), "test_acc", "trainable")
    assert summary[["n", "mean"]].values.tolist() == [[3, 1], [3, 5]]


def test_sources_that_disagree_on_a_direction_are_refused(study_folder, sweep_of):
    with pytest.raises(AnalysisError, match="test_acc is 'max' in one source"):
        load(study_folder, sweep_of([], directions={"test_acc": "min"}))


def test_what_sources_declare_survives_a_merge(study_folder):
    first, second = load(study_folder), load(study_folder)
    first.attrs["sweeper"] |= {"labels": {"a": "A"}, "incomparable": {"m": ["beta"]}}
    second.attrs["sweeper"] |= {"labels": {"b": "B"}, "incomparable": {"m": ["beta", "prior"]}}
    second.attrs["sweeper"] |= {"tradeoffs": [{"x": "rate"}]}
    about = load(first, second, second).attrs["sweeper"]
    assert about["labels"] == {"a": "A", "b": "B"}
    assert about["incomparable"] == {"m": ["beta", "prior"]}
    assert about["tradeoffs"] == [{"x": "rate"}]


def test_text_in_one_run_leaves_a_column_a_metric():
    runs = load(pd.DataFrame({"seed": [0, 1, 2], "acc": [0.5, "n/a", 0.7]}))
    assert Schema.of(runs).metrics == ["acc"]


def test_a_mapping_that_varies_only_through_a_leaf_is_no_key():
    runs = pd.DataFrame({"opt": ["a", "b", "c"], "opt.lr": [1, 2, 2]})
    assert varying(runs[:2], runs) == ["opt.lr"]
    assert varying(runs, runs) == ["opt", "opt.lr"]


def test_history_carries_parameters_and_seed(study_folder):
    history = load_history(study_folder, study_folder)
    assert len(history) == 12 * (8 + 9 + 10)
    summary = summarize(history, "val_loss", "prior,step", where="trainable=vae,beta=1,step=1")
    assert list(summary["n"]) == [3, 3, 3]


@pytest.mark.parametrize(
    "content",
    [
        CSV,
        GERMAN,
        CSV.replace(",", "\t"),
        "\ufeff" + CSV.replace("\n", "\r\n"),
        CSV.replace("\n", "\r"),
        "Results, by seed and model\n\n" + CSV.replace("\n", "\n\n,,,\n"),
        "sep=;\n" + GERMAN,
        CSV.replace("model,lr,seed,acc", "Model, LR, SEED, Acc"),
        CSV.replace("\n", ",\n"),
        CSV.replace("big net", "big\xa0net", 1),
        CSV.replace("\nbig", "\nmodel,lr,seed,acc\nbig", 1),
        '"' + GERMAN.strip().replace(";", '","').replace("\n", '"\n"') + '"',
    ],
)
def test_csv_as_people_save_it(read, content):
    summary = summarize(read(content), "acc", "model,lr")
    assert summary.iloc[:, :4].values.tolist() == [
        ["big net", 0.1, 2, 1.375],
        ["net", 0.1, 2, 0.625],
    ]


@pytest.mark.parametrize(
    "content",
    [
        "m,acc\nA,0.5\nA,0.75\n",
        "Results, by method\n\nm;lr;n;acc\nA;1;1;0,5\nA;1;1;0,75\n",
        "Results,,\nm,lr,acc\n,-,%\nA,1,0.5\nA,1,0.75\n",
        "# one, two\nacc,m,\n0.5,A,0\n0.75,A,1\n",
        "m\tacc\nA\0\t0.5 %\nA\t0.75%\n",
    ],
)
def test_the_header_is_found_without_a_seed(read, content):
    assert summarize(read(content), "acc", "m").iloc[:, :3].values.tolist() == [["A", 2, 0.625]]


def test_csv_labels_are_not_mistaken_for_gaps(read):
    runs = read("norm,flag,seed,acc\nNone,TRUE,0,nan\nbatch,false,0,−inf\nNA,,0,n/a\n")
    assert list(runs["norm"]) == ["None", "batch", "NA"]
    assert runs["flag"].tolist() == [True, False, pd.NA]
    assert list(summarize(runs, "acc", "norm")["diverged"]) == [1, 1, 1]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "no header with two columns"),
        (CSV.split("\n", 1)[1], "has the number 0.1 for a column's name"),
        ("model,seed\n", "no rows"),
        (CSV.encode("utf-16"), "not UTF-8"),
        (CSV.replace("0.75", "0,75"), "row 3 has 5 fields"),
        (CSV.replace("0.75", '"0.75'), "row 3 opens a quote"),
        (CSV.replace("lr", "acc"), "two columns are called .acc."),
        ("title\n" + CSV + "\nnet,0.1,,3\n", "row 8 has '' for a seed"),
        (CSV + "Total,0.4,2,4\n", "row 6 has 'Total'"),
        ("name,m,acc\na,A,1\nb,B,2\nTotal,,3\n", "row 4 has 'Total'"),
        ("state,acc\nall good,1\ncrashed,2\n", "unknown status 'all good'"),
        (GERMAN.replace("1,25", "1.250"), "one decimal mark"),
        ('model,seed,acc\nnet,0,"1,234"\n', "decimals or thousands"),
        ("seed,status,acc\n0,faild,1\n", "(?i)did you mean 'failed'"),
        (b"PAR1 cut short", "Parquet file is damaged"),
    ],
)
def test_a_file_that_cannot_be_read_names_the_cause(read, content, message):
    with pytest.raises(AnalysisError, match=message):
        read(content)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CSV.replace("big", "Big", 1), "spells 'big net' in more than one way"),
        (CSV.replace("0.1", "about 0.1", 1), "lr is read as text, because row 2 has 'about 0.1'"),
    ],
)
def test_doubtful_values_are_reported(read, content, message):
    with pytest.warns(AnalysisWarning, match=message):
        read(content)


def test_what_is_not_a_source(tmp_path, read):
    with pytest.raises(AnalysisError, match="no file or folder"):
        load(tmp_path / "absent")
    with pytest.raises(AnalysisError, match="neither a sweep folder nor"):
        load(tmp_path)
    with pytest.raises(AnalysisError, match="not a Parquet file"):
        read(b"\x80\x04.", "runs.pkl")


def write_trial(experiment, name, config, reports, error=None):
    """The files that Ray Tune's JSON logger writes."""
    trial = experiment / f"train_{name}"
    trial.mkdir()
    (trial / "params.json").write_text(json.dumps(config, indent=2))
    (trial / "params.pkl").write_bytes(b"never opened")
    common = {"trial_id": name, "done": False, "pid": 1, "hostname": "node", "config": config}
    common["never_computed"] = math.nan
    lines = [
        json.dumps(
            {"eval": {"loss": loss}, "training_iteration": step, "time_total_s": step} | common
        )
        for step, loss in reports
    ]
    (trial / "result.json").write_text("".join(f"{line}\n" for line in lines))
    if error:
        (trial / "error.txt").write_text(error)
    return trial


def test_a_ray_tune_experiment(tmp_path):
    def config(seed):
        return {"optimizer": {"lr": 0.1}, "steps": 2, "loop": {"seed": seed}}

    write_trial(tmp_path, "a", config(0), [(1, 9.0), (2, 7.0), (2, 1.0)])  # restored at step 1
    cut = write_trial(tmp_path, "b", config(1), [(1, 8.0), (2, 3.0)]) / "result.json"
    cut.write_text(cut.read_text() + '{"eval": {"lo')
    write_trial(tmp_path, "c", config(2), [(1, 0.0)], error="ValueError: boom")
    write_trial(tmp_path, "d", config(3), [(1, 5.0), (2, math.nan)])
    write_trial(tmp_path, "e", config(4), [(1, 5.0), (2, "null")])
    write_trial(tmp_path, "f", config(5), [])
    with pytest.warns(AnalysisWarning, match="damaged line"):
        runs, history = load(tmp_path), load_history(tmp_path)
    row = summarize(runs, "eval/loss", "optimizer/lr,config/steps").iloc[0]
    assert row[["n", "mean", "failed", "diverged", "missing"]].tolist() == [2, 2, 1, 2, 1]
    assert history.query("seed == 0")["eval/loss"].tolist() == [9, 1]


def test_tune_trials_of_unequal_length_are_reported(tmp_path):
    write_trial(tmp_path, "a", {"seed": 0}, [(1, 2.0), (2, 1.0)])
    write_trial(tmp_path, "b", {"seed": 1}, [(1, 2.0)])
    with pytest.warns(AnalysisWarning, match="1 to 2 steps"):
        load(tmp_path)


def test_tune_trials_without_a_seed_are_unpaired_repeats(tmp_path):
    for name in "ab":
        write_trial(tmp_path, name, {"lr": 0.1}, [(1, 2.0)])
    summary = summarize(load(tmp_path), "eval/loss")
    assert summary["n"].tolist() == [2] and "unpaired" in summary.attrs["caption"]


@pytest.mark.parametrize(
    "last",
    [
        "",
        "\n,,,,\n",
        "9, a ,1.10,,0.5\n",
        '9,"a,b",1.1,x,\n',
        ",m,version,seed,acc\n",
        "9,a,1,0,n/a\n",
    ],
)
def test_a_large_csv_file_reads_as_a_small_one_does(tmp_path, monkeypatch, last):
    rows = "".join(f"{i},{'ab'[i % 2]},1.1,{i // 2},{math.sin(i)}\n" for i in range(3000))
    (tmp_path / "runs.csv").write_text(",m,version,seed,acc\n" + rows + last)

    def read():
        with warnings.catch_warnings(action="ignore"):
            return read_table((tmp_path / "runs.csv").read_bytes(), {})

    small = read()
    monkeypatch.setattr("analysis.readers.csv_file._HEAD_BYTES", 5000)
    pd.testing.assert_frame_equal(read(), small, check_exact=True)
    assert small["acc"][:3000].tolist() == [math.sin(i) for i in range(3000)]


def test_a_table_from_parquet_can_be_edited(tmp_path):
    pd.DataFrame({"seed": [0, 1], "acc": [0.1, 0.2]}).to_parquet(tmp_path / "t.parquet")
    runs = load(tmp_path / "t.parquet")
    runs.loc[0, "acc"] = 0.5
    assert runs["acc"].tolist() == [0.5, 0.2]
