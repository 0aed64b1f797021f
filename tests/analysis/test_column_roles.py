"""What the columns of a table without declared roles are taken for."""

import logging
import unicodedata

import pandas as pd
import pytest

from analysis import AnalysisError, AnalysisWarning, compare, load, summarize

RERUN = "name,m,seed,acc\na0,A,0,.70\na1,A,1,.72\nb0,B,0,.80\nb1,B,1,.83\nb1_again,B,1,.83\n"


@pytest.fixture
def read(tmp_path):
    def saved(text, **options):
        (tmp_path / "runs.csv").write_text(text, encoding="utf-8")
        return load(tmp_path / "runs.csv", **options)

    return saved


def cells(runs, metric="acc"):
    """The default grouping, as {keys: n}."""
    summary = summarize(runs, metric)
    keys = summary[summary.attrs["keys"]].astype(object).fillna("").itertuples(index=False)
    return dict(zip([" ".join(map(str, row)) for row in keys] or [""], summary["n"], strict=True))


@pytest.mark.parametrize("names", ["name", "label", "model", "zzz"])
def test_a_rerun_does_not_turn_names_into_a_parameter(read, names):
    with pytest.warns(AnalysisWarning, match="count once"):
        summary = summarize(read(RERUN.replace("name", names)), "acc")
    assert summary[["m", "n", "mean"]].values.tolist() == [["A", 2, 0.71], ["B", 2, 0.815]]


def test_a_rerun_in_a_frame_that_was_never_loaded(tmp_path):
    (tmp_path / "runs.csv").write_text(RERUN)
    with pytest.warns(AnalysisWarning, match="count once"):
        assert cells(pd.read_csv(tmp_path / "runs.csv")) == {"A": 2, "B": 2}


def test_a_rerun_does_not_turn_a_coarse_metric_into_a_parameter(read):
    text = "m,seed,x,acc\n" + "".join(f"{m},{s},{s // 3},.7{s}\n" for m in "AB" for s in range(4))
    with pytest.raises(AnalysisError, match="2 rows for seed 3"):
        summarize(read(text + "B,3,0,.9\n"), "acc")


@pytest.mark.parametrize(("how", "mean"), [("first", 0.815), ("last", 0.835), ("mean", 0.825)])
def test_reruns_that_disagree_need_a_choice(read, how, mean):
    text = RERUN.replace("again,B,1,.83", "again,B,1,.87")
    with pytest.raises(AnalysisError, match="2 rows for seed 1"):
        summarize(read(text), "acc")
    assert summarize(read(text, reruns=how), "acc")["mean"].tolist() == pytest.approx([0.71, mean])


def test_a_finished_rerun_replaces_a_crash(read):
    with pytest.warns(AnalysisWarning, match="ran again"):
        runs = read("seed,State,acc\n0,crashed,.1\n0,finished,.5\n1,finished,.7\n2,running,.2\n")
    assert summarize(runs)[["n", "mean", "failed", "missing"]].values.tolist() == [[2, 0.6, 0, 1]]


@pytest.mark.parametrize(
    "text",
    [
        "seed,lr,acc\n11,0.1,0.5\n23,0.01,0.7\n37,0.001,0.9\n",
        "seed,learningRate,acc\n11,0.0132,0.5\n23,0.0047,0.7\n37,0.0009,0.9\n",
        "seed,zzz,acc\n11,0.1,0.5\n23,0.01,0.7\n37,0.001,0.9\n",
        "seed,zzz,acc\n11,16,0.5\n23,32,0.7\n37,64,0.9\n",
        "seed,model,acc\n11,resnet18,0.5\n23,resnet34,0.7\n37,resnet50,0.9\n",
        "seed,zzz,acc\n11,sgd,0.5\n23,adam,0.7\n37,lion,0.9\n",
        "name,acc\nsgd,0.5\nadam,0.7\nlion,0.9\n",
        "lr,acc\n0.1,0.5\n0.01,0.7\n0.001,0.9\n",
    ],
)
def test_configurations_with_seeds_of_their_own_are_not_pooled(read, text):
    assert list(cells(read(text)).values()) == [1, 1, 1]


def test_a_rate_drawn_for_each_run_is_a_parameter(read):
    text = "m,seed,lr,acc\nA,0,.0132,.5\nA,1,.0471,.6\nB,0,.0958,.7\nB,1,.0213,.9\n"
    assert len(cells(read(text))) == 4


def test_one_run_with_another_value_is_not_pooled(read):
    text = "m,lr,seed,acc\nA,.1,0,.5\nA,.1,1,.6\nA,.2,2,.9\nB,.1,0,.7\nB,.1,1,.8\nB,.1,2,.75\n"
    assert cells(read(text)) == {"A 0.1": 2, "A 0.2": 1, "B 0.1": 3}


@pytest.mark.parametrize(
    ("text", "name"),
    [
        ("seed,zzz,acc\n11,0.132,0.5\n23,0.471,0.7\n37,0.958,0.9\n", "zzz"),
        ("seed,acc,rate decay\n1,.5,.013\n2,.7,.047\n", "rate decay"),
        ("m,seed,acc,lr\nA,0,.5,.1\nA,1,.6,.01\nB,0,.7,.1\nB,1,.9,.1\n", "lr"),
        ("seed,epoch,acc\n1,10,.5\n2,10,.6\n3,20,.7\n4,20,.9\n5,20,.8\n", "epoch"),
        ("m,seed,ratio,acc\nA,0,.0132,.5\nA,1,.0471,.6\nB,0,.0958,.7\nB,1,.0213,.9\n", "ratio"),
        ("m,epoch,acc\nA,2,.6\nA,1,.5\nB,2,.9\nB,1,.7\n", "epoch"),
    ],
)
def test_a_column_that_could_be_either_is_refused_with_advice_that_works(read, text, name):
    with pytest.raises(AnalysisError, match=f"--as-parameter '?{name}.* --as-metric '?{name}"):
        cells(read(text))
    assert len(cells(read(text, as_metric=name))) < len(cells(read(text, as_parameter=name)))
    assert name in summarize(read(text), "acc", ["m", name][text[0] != "m" :]).attrs["keys"]


@pytest.mark.parametrize("seeds", ["seed", "run"])
@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("epoch", [12, 9, 15, 11, 30, 8]),
        ("train/epoch", [12, 9, 15, 11, 30, 8]),
        ("train/learning_rate", [0.001, 0.001, 0.0001, 0.001, 0.0001, 0.0001]),
        ("lr-Adam", [0.001, 0.001, 0.0001, 0.001, 0.0001, 0.0001]),
    ],
)
def test_a_logged_epoch_or_a_decayed_rate_is_no_parameter(seeds, name, values):
    runs = pd.DataFrame({"m": list("AAABBB"), seeds: [0, 1, 2] * 2, name: values})
    assert cells(runs.assign(acc=[0.51, 0.62, 0.73, 0.84, 0.95, 0.96])) == {"A": 3, "B": 3}


def test_an_epoch_that_is_an_axis_of_the_grid_is_a_parameter(read):
    assert cells(read("seed,epoch,acc\n1,10,.5\n2,10,.6\n3,20,.7\n4,20,.9\n")) == {"10": 2, "20": 2}


def test_a_rate_after_the_results_is_logged_unless_it_goes_with_the_configuration(read):
    text = "m,seed,acc,lr\nA,0,.5,{}\nA,1,.6,{}\nB,0,.7,{}\nB,1,.9,{}\n"
    assert cells(read(text.format(0.00132, 0.00471, 0.00132, 0.00132))) == {"A": 2, "B": 2}
    assert cells(read(text.format(0.1, 0.1, 0.2, 0.2))) == {"A 0.1": 2, "B 0.2": 2}


@pytest.mark.parametrize("name", ["episode", "epoch", "global_step", "step", "_step"])
def test_the_rows_of_one_curve_are_no_repeats(read, name):
    assert cells(read(f"{name},acc\n7,.5\n19,.6\n45,.9\n")) == {"7": 1, "19": 1, "45": 1}


@pytest.mark.parametrize("name", ["tokens", "time/total_timesteps", "training_iteration", "t"])
def test_a_counter_of_any_name_is_known_by_its_rise(name):
    runs = pd.DataFrame({"acc": [0.51, 0.62, 0.43, 0.84, 0.75, 0.96, 0.67, 0.78]})
    assert set(cells(runs.assign(**{name: [7, 19, 45, 51, 88, 93, 140, 151]})).values()) == {1}


def test_whole_results_and_sorted_results_stay_repeats():
    runs = pd.DataFrame({"run": range(8), "acc": [0.41, 0.52, 0.63, 0.64, 0.75, 0.76, 0.87, 0.98]})
    assert cells(runs.assign(loss=runs["acc"] * 3, wins=[7, 45, 19, 51, 93, 88, 140, 151])) == {
        "": 8
    }


def test_the_order_of_keys_in_a_wandb_export_splits_no_configuration(read):
    layers = ['[{""n"":1,""act"":""relu""}]', '[{""act"":""relu"",""n"":1}]']
    rows = [
        f'r{seed},finished,"{text}",3.14,{seed},.{seed + 5}' for seed, text in enumerate(layers)
    ]
    runs = read("\n".join(["Name,State,layers,env_cfg.reward.std,seed,acc", *rows]))
    assert cells(runs) == {"": 2}
    assert summarize(runs)["mean"].tolist() == [pytest.approx(0.55)]


def test_a_table_of_hundreds_of_columns_is_read_without_a_warning(read, recwarn):
    names = ",".join(f"p{index}" for index in range(300))
    rows = [f"{'1,' * 300}{seed},.{seed + 5}" for seed in range(2)]
    assert cells(read("\n".join([f"{names},seed,acc", *rows]))) == {"": 2}
    assert not recwarn.list


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("Run,acc\nRun 0,.84\nRun 1,.86\nMinimum,.84\nStandard deviation,.01\n", {}),
        ("m,run,acc\nA,1,.5\nA,2,.7\nA,mean,.6\nB,1,.7\nB,2,.9\nB,mean,.8\n", {}),
        ("fold,acc\nf1,.5\nf2,.7\nAvg.,.6\nStd. dev.,.1\n", {"seed_column": "fold"}),
    ],
)
@pytest.mark.filterwarnings("ignore:run is read as text")
def test_summary_rows_are_no_repeats(read, text, options):
    with pytest.raises(AnalysisError, match="rows that sum up others are not runs"):
        read(text, **options)


def test_a_method_may_be_called_like_a_statistic(read):
    text = "pool,seed,acc\nmax,0,.5\nmax,1,.6\nmean,0,.7\nmean,1,.8\ncls,0,.1\ncls,1,.2\n"
    assert cells(read(text)) == {"cls": 2, "max": 2, "mean": 2}


@pytest.mark.parametrize(
    ("column", "values"),
    [
        ("best_epoch", [3, 3, 5, 5]),
        ("val_loss", [0.1, 0.01, 0.2, 0.02]),
        ("name", ["run0", "run1", "run2", "run3"]),
        ("Name", ["calm-sun-1", "wild-sea-2", "rare-oak-3", "pale-fog-4"]),
        ("host", ["n1", "n1", "n2", "n2"]),
        ("took", ["233ms", "1.2s", "3.4min", "233ms"]),
        ("when", ["2024-01-01 10:00", "2024-01-01 10:00", "2024-01-02 10:00", "2024-01-02 10:00"]),
        ("out", ["/a/x", "/a/y", "/a/z", "/a/w"]),
        ("data_seed", [100, 101, 102, 103]),
    ],
)
def test_outcomes_and_bookkeeping_do_not_split_a_configuration(column, values):
    runs = pd.DataFrame({column: values, "seed": range(4), "acc": [0.5, 0.6, 0.7, 0.9]})
    assert cells(load(runs)) == {"": 4}


@pytest.mark.parametrize(
    ("column", "values"),
    [
        ("name", "AB"),
        ("data_path", ["/a", "/b"]),
        ("precision", [16, 32]),
        ("error_rate", [0.125, 0.375]),
        ("date", ["2024-01-01", "2024-02-01"]),
        ("gpu", ["a", "b"]),
    ],
)
def test_any_column_that_tells_the_runs_of_a_seed_apart_is_a_parameter(column, values):
    rows = [(value, seed, 0.51 + seed / 7 + i) for i, value in enumerate(values) for seed in (0, 1)]
    assert list(cells(pd.DataFrame(rows, columns=[column, "seed", "acc"])).values()) == [2, 2]


def test_a_name_that_holds_the_seed_is_no_parameter(read):
    rows = [f"{m}_s{s},{m},{k},{s},.{k}{s}7" for m in "AB" for k in (1, 2, 3) for s in (0, 1)]
    assert set(cells(read("\n".join(["zzz,m,k,seed,acc", *rows]))).values()) == {2}


@pytest.mark.parametrize(
    ("first", "second"),
    [("1.1", "1.10"), ("7", "007"), (str(2**64), str(2**64 + 1)), ("None", "")],
)
def test_values_that_differ_as_written_stay_apart(read, first, second):
    rows = f"0,{first},.5\n1,{first},.50\n2,{second},.7\n3,{second},.9\n4,5,.1\n5,5,.2\n"
    with pytest.warns(AnalysisWarning, match="version"):
        runs = read("seed,version,acc\n" + rows)
    assert cells(runs) == {first: 2, second: 2, "5": 2}
    assert runs["acc"].dtype == float


def test_long_seeds_stay_apart_and_spellings_of_one_do_not(read):
    assert cells(read(f"seed,acc\n{2**63},.5\n{2**63 + 1},.7\n")) == {"": 2}
    runs = read("m,seed,acc\nA,0,.5\nA,1,.7\nB,0.0,.6\nB,1.0,.9\n")
    assert compare(runs, "acc")["test"].tolist() == ["paired"]


def test_a_number_and_its_text_stay_apart_in_a_frame():
    runs = pd.DataFrame({"k": [1, 1, "1", "1"], "seed": range(4), "acc": [0.5, 0.6, 0.7, 0.9]})
    assert cells(runs) == {"1": 2, '"1"': 2}


def test_text_is_one_value_in_any_unicode_normalisation(read):
    composed, decomposed = (unicodedata.normalize(form, "naïve") for form in ("NFC", "NFD"))
    rows = [(composed, 0, 0.5), (decomposed, 1, 0.7), ("x²", 0, 0.1), ("x2", 0, 0.2)]
    frame = pd.DataFrame(rows, columns=["m", "seed", "acc"])
    assert cells(frame) == cells(read(frame.to_csv())) == {composed: 2, "x²": 1, "x2": 1}


def test_an_empty_key_is_a_value_of_its_own(read, caplog):
    with caplog.at_level(logging.INFO, "analysis"):
        runs = read("norm,seed,acc\nbatch,0,.5\nbatch,1,.6\n,0,.7\n,1,.9\n")
    assert cells(runs) == {"batch": 2, "": 2}
    assert "norm (2 empty)" in caplog.text


@pytest.mark.parametrize(
    ("text", "column"),
    [
        ("m,seed,acc\nA,0,.5\n,1,.6\nB,0,.7\n,1,.9\n", "m"),
        ("m,acc\nA,.5\n,.6\nB,.7\n,.9\n", "m"),
        ("seed,m,acc\n0,A,.5\n,B,.6\n1,A,.7\n,B,.9\n", "seed"),
    ],
)
def test_a_key_that_is_written_once_for_each_block(read, text, column):
    with pytest.raises(AnalysisError, match=f"--fill-down {column}"):
        read(text)
    assert cells(read(text, fill_down=column)) == {"A": 2, "B": 2}


def test_a_crash_or_a_whole_method_may_lack_a_seed(read):
    runs = read("m,seed,status,acc\nA,0,ok,.5\nA,1,ok,.6\nA,,crashed,\nB,0,ok,.7\nB,1,ok,.9\n")
    assert compare(runs, "acc")[["test", "failed_baseline"]].values.tolist() == [["paired", 1]]
    assert cells(read("m,seed,acc\nA,0,.5\nA,1,.6\nknn,,.7\n")) == {"A": 2, "knn": 1}


def test_repeats_without_a_seed_are_unpaired_and_all_count(read):
    runs = read(",m,acc\n0,A,.5\n1,A,.5\n2,A,.8\n0,B,.7\n1,B,.9\n2,B,.95\n")
    for frame in (runs, pd.concat([load(part[["m", "acc"]]) for _, part in runs.groupby("m")])):
        rows = compare(frame, "acc")
        assert rows[["n", "n_baseline", "test"]].values.tolist() == [[3, 3, "welch"]]
        assert "unpaired" in rows.attrs["caption"]


def test_repeats_under_another_name(read, caplog):
    text = "m,iteration,acc\nA,0.0,.5\nA,1.0,.6\nB,0.0,.7\nB,1.0,.9\n"
    with caplog.at_level(logging.INFO, "analysis"), pytest.raises(AnalysisError, match="differ in"):
        summarize(read(text), "acc", "m")
    assert "--seed-column iteration" in caplog.text
    runs = read(text, seed_column="iteration")
    assert runs["seed"].tolist() == [0, 1, 0, 1] and runs["seed"].dtype == "int64"
    assert read(text.replace("iteration", "params.seed"))["seed"].tolist() == [0, 1, 0, 1]
    with pytest.raises(AnalysisError, match="did you mean 'iteration'"):
        read(text, seed_column="iteraton")


def test_a_table_of_steps_gives_each_runs_last(read):
    text = "step,reward,loss,seed\n0,1,4,1\n100,5,,1\n100,7,,2\n0,2,2,2\n"
    for runs in (read(text), read(text, reruns="last")):
        assert summarize(runs, "reward")[["n", "mean"]].values.tolist() == [[2, 6]]
    with pytest.raises(AnalysisError, match=r"loss is empty .* --take last"):
        summarize(runs, "loss")
    assert summarize(runs, "loss", take="last")["mean"].tolist() == [3]
    assert summarize(runs, "reward", "step")["mean"].tolist() == [1.5, 6]
    uneven = read(text + "200,9,,2\n")
    with pytest.raises(AnalysisError, match=r"--take 'at 100'.* --take last"):
        summarize(uneven, "reward")
    assert [summarize(uneven, "reward", take=t)["mean"][0] for t in ("at 100", "last")] == [6, 7]


def test_the_steps_of_a_curve_are_no_repeats(read):
    runs = read("m,step,acc\nA,1,.5\nA,2,.6\nB,1,.7\nB,2,.9\n")
    with pytest.raises(AnalysisError, match="differ in step"):
        summarize(runs, "acc", "m")
