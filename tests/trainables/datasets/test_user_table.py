"""A user's CSV or Parquet: how it is read, what is refused, and how it is pinned and shipped."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import analysis
import sweeper
from trainables.context import PREPARED_VARIABLE
from trainables.datasets import files
from trainables.datasets.tabular import table, user_columns, user_table
from trainables.gp.config import DataConfig
from trainables.gp.regressor import Scaling

CLEAN = "size,price,age\n1.5,10,3\n-2.25,20.5,4\n3,30,5\n"
LONG = "x,y\n" + "".join(f"{i},{i * i % 17}\n" for i in range(40))


@pytest.fixture(autouse=True)
def _in_an_empty_folder(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv(files.CACHE_VARIABLE, str(tmp_path / "cache"))


def read(content, **params):
    if isinstance(content, pd.DataFrame):
        content.to_parquet(name := "data.parquet")
    else:
        Path(name := "data.csv").write_bytes(content.encode(errors="surrogateescape"))
    config = DataConfig(**{"dataset": name, "target": "price"} | params)
    return table.read(config._prepared_file())


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", "\t").replace("-", "−"),
        CLEAN.replace(",", " , ").replace("price", "Price"),
        CLEAN.replace("\n", ",,\n") + ",,,,\n\n",
        "House price, by size\n\n" + CLEAN.replace("3,30", "size,price,age\n3,30"),
        ',size,price,age\n0,"1,5",10,3\n1,"-2,25","20,5",4\n2,3,3e1,5\n',
        pd.DataFrame(
            {"size": [1.5, -2.25, 3], "price": [10, 20.5, 30], "age": [3, 4, 5]}, [7, 1, 2]
        ),
    ],
    ids=["clean", "windows", "european", "tabs", "spaces", "margins", "title", "index", "parquet"],
)
def test_a_table_reads_the_same_however_it_was_saved(content):
    found = read(content)
    assert found.inputs.tolist() == [[1.5, 3], [-2.25, 4], [3, 5]]
    assert found.targets.tolist() == [10, 20.5, 30]
    assert found.columns == ["size", "age"]
    assert found.digest() == read(CLEAN).digest()


@pytest.mark.parametrize(
    ("content", "params", "message"),
    [
        (CLEAN, {"target": ""}, "needs `target`"),
        (CLEAN, {"target": "prize"}, "no header with a 'prize' column.*size,price,age"),
        (CLEAN, {"dataset": "other.csv"}, "there is no file .*other.csv"),
        (CLEAN, {"ignore": "agee"}, "`ignore` names 'agee', but the columns are size, price, age"),
        (CLEAN, {"ignore": ["age", "size"]}, "no column is left"),
        (CLEAN, {"categorical": "price"}, "the target 'price' can be neither"),
        (CLEAN + "big,1,2\n", {}, "'size' has 'big' in row 5.*`categorical` or `ignore`"),
        (CLEAN + "1,high,2\n", {}, "the target 'price' has 'high' in row 5"),
        (CLEAN + "1,2,inf\n", {}, "'age' has 'inf' in row 5"),
        (CLEAN + "1,2,NA\n", {}, "'age' lacks 1 of 4 values, first in row 5"),
        (CLEAN + "1,,2\n", {"missing": "mean"}, "'price' lacks .* to drop_rows "),
        (CLEAN + "1,2\n", {"missing": "mean"}, "row 5 has 2 fields"),
        (CLEAN + '1,2,"old\n3,4,5\n', {"ignore": "age"}, "row 5 opens a quote"),
        (CLEAN + "1,2,3,4\n", {}, "row 5 has 4 fields"),
        (CLEAN + "Total,60.5,12\n", {"ignore": "size"}, "row 5 has 'Total'"),
        (CLEAN + '"1,5",2,3\n', {}, "'size' has '1,5' in row 5, which is no number"),
        (
            "x;price\n1.5;2\n1,5;3\n",
            {},
            "'1.5' in row 2 and .* '1,5' in row 3; .* one decimal mark",
        ),
        ('x,price\n1,"1,234"\n2,5\n', {}, "'1,234' in row 2, where ',' may mark decimals or thou"),
        ("x;price\n1;1.234\n2;5\n", {}, "may mark decimals or thousands"),
        ("x,x,price\n1,2,3\n", {}, "two columns are called 'x'"),
        ("x,,price\n1,2,3\n", {}, "column 2 has values but no name"),
        ("x,price\n1,3\n2,3\n", {}, "one value only"),
        ("x,price\n,3\n,4\n", {"missing": "mean"}, "'x' has no values"),
        ("x,price\n", {}, "no rows"),
        ("gr\udcf6\udcdfe,price\n1,2\n", {}, "not UTF-8"),
        (pd.DataFrame({"day": pd.to_datetime([0, 1]), "price": [1, 2]}), {}, "'day' has '1970"),
        (pd.DataFrame({"x": [[1], [2]], "price": [1, 2]}), {}, r"'x' has '\[1\]' in row 1"),
    ],
)
def test_what_cannot_be_used_is_refused_by_name(content, params, message):
    with pytest.raises(ValueError, match=message):
        read(content, **params)


@pytest.mark.parametrize("mark", [",", "."])
def test_results_and_datasets_read_a_doubtful_mark_alike(mark, caplog):
    content = f"seed;price\n0;1{mark}234\n1;2{mark}500\n"
    assert read(content).targets.tolist() == [1.234, 2.5]
    assert "decimals or thousands" in caplog.text
    with pytest.warns(analysis.AnalysisWarning, match="decimals or thousands"):
        assert analysis.load("data.csv")["price"].tolist() == [1.234, 2.5]
    with pytest.raises(ValueError, match="decimals or thousands"):
        read(content + "2;950\n")
    with pytest.raises(analysis.AnalysisError, match="decimals or thousands"):
        analysis.load("data.csv")


def test_the_digest_of_a_table_is_the_released_one():
    content = 'town, size, price,\n"Ely, North", "1.5", 10\nNone,2,20,,\nn/a,−3e-1,30,\n'
    assert read(content, categorical="town", missing="mean").digest() == "6baba85a3f6a"


def test_limits_of_size(monkeypatch):
    monkeypatch.setattr(user_columns, "MAX_INPUTS", 3)
    with pytest.raises(ValueError, match="4 inputs, and the limit is 3; 'age' makes 3"):
        read(CLEAN, categorical="age")
    monkeypatch.setattr(user_columns, "MAX_VALUES", 3)
    with pytest.raises(ValueError, match="2 × 2 values, and the limit is 3"):
        read(pd.DataFrame({"x": [1, 2], "price": [1, 2]}))
    monkeypatch.setattr(user_table, "MAX_CSV_BYTES", 10)
    with pytest.raises(ValueError, match="save it as Parquet"):
        read(CLEAN)


@pytest.mark.parametrize("as_parquet", [False, True])
def test_the_rules_for_text_and_gaps(as_parquet):
    content = "id,town,new,size,price\na,Ely,TRUE,1,10\nb,Rye,FALSE,,20\nc,,TRUE,3,30\n"
    content += "d,Rye,FALSE,8,40\n"
    if as_parquet:
        Path("source.csv").write_text(content)
        content = pd.read_csv("source.csv", index_col="id").convert_dtypes()
    rules = {"ignore": "id", "categorical": "town"}
    complete = read(content, missing="drop_rows", **rules)
    assert complete.columns == ["town=Ely", "town=Rye", "new", "size"]
    assert complete.inputs.tolist() == [[1, 0, 1, 1], [0, 1, 0, 8]]
    assert complete.targets.tolist() == [10, 40]

    inputs, targets, columns, _ = read(content, missing="mean", **rules)
    assert inputs[2, :2].tolist() == [0, 0]
    scaling = Scaling.of(table.Rows(inputs[:3], targets[:3]), columns)  # the last row is held out
    np.testing.assert_allclose(scaling.inputs(inputs)[:, 3], [-1, 0, 1, 6])


def test_an_edited_file_gives_new_runs_that_do_not_mix_with_the_old():
    spec = {"trainable": "linear_regression", "params": {"dataset": "a.csv", "target": "y"}}
    spec["seeds"] = 2
    Path("a.csv").write_text(LONG)
    sweeper.run(spec, "out", in_process=True)
    Path("a.csv").write_text(LONG.replace(",", ";"))
    assert sweeper.plan(spec, "out")["missing"] == 0
    Path("a.csv").write_text(LONG + "40,3\n")
    assert sweeper.plan(spec, "out")["missing"] == 2
    sweeper.run(spec, "out", in_process=True)
    with pytest.raises(analysis.AnalysisError, match="data_digest"):
        analysis.summarize(analysis.load("out"), "test_smse", "dataset")


def test_a_planned_run_sees_the_planned_numbers_or_fails():
    Path("a.csv").write_text(LONG)
    planned = DataConfig(dataset="a.csv", target="y").model_dump()
    before = DataConfig(**planned).split(0)
    Path("a.csv").write_text(LONG + "40,3\n")
    np.testing.assert_equal(DataConfig(**planned).split(0), before)
    shutil.rmtree(files.cache_dir())
    with pytest.raises(ValueError, match=r"a\.csv has been edited"):
        DataConfig(**planned).split(0)


def test_another_node_plans_and_runs_from_the_shipped_files_alone(monkeypatch):
    given = [{"dataset": f"{folder}/a.csv", "target": "y"} for folder in ("one", "two")]
    for extra, params in enumerate(given):
        Path(params["dataset"]).parent.mkdir()
        Path(params["dataset"]).write_text(LONG + "40,3\n" * extra)
    here = [(DataConfig(**params), DataConfig(**params).split(0)) for params in given]
    Path("bundle").mkdir()
    for file in DataConfig.prepare(given):
        shutil.copy(file, "bundle")
    for folder in ("one", "two", "cache"):
        shutil.rmtree(folder)
    monkeypatch.setenv(PREPARED_VARIABLE, "bundle")
    for params, (config, split) in zip(given, here, strict=True):
        assert DataConfig(**params) == config
        np.testing.assert_equal(config.split(0), split)
