import io

import pandas as pd
import pytest

import analysis

RUNS = pd.DataFrame(
    {"trainable": t, "dataset": "omniglot", "network": "dense", "prior": p, "beta": b, "seed": s}
    | {"test_nll": 100.0 + s, "test_acc_5w1s": 50.0 + s}
    for t in ("vae", "maml_vae")
    for p in ("standard", "mine")
    for b in (1.0, 2.0)
    for s in range(3)
)
CLEAN = "prior,beta,test_nll\nstandard,1,108.20 ± 0.03\nstandard,2.0,111\n"


def beside(reference, **options):
    options = {"rows": "prior,beta", "where": "trainable=vae"} | options
    return analysis.table(RUNS, "test_nll", reference=reference, **options)


def test_a_figure_stands_beside_the_runs_with_its_settings_only():
    table = beside("vae_paper", rows="prior", cols="trainable,beta", where=None)
    assert table.loc["standard", ("vae", 1, "vae_paper")] == "108.20 ± 0.03"
    assert table.loc["standard", ("maml_vae", 1, "vae_paper")] == "108.57 ± 1.13"
    assert table.loc["mine", ("vae", 1, "vae_paper")] == "–"
    assert ("vae", 2, "vae_paper") not in table
    assert table.loc["standard", ("vae", 2, "measured")].startswith("101.0 ± ")
    assert "Negri, Fortuin and Stühmer" in analysis.render(table, "latex")
    lines = pd.read_csv(io.StringIO(analysis.render(table, "csv")))
    assert sorted(lines["reference"].dropna()) == ["108.20 ± 0.03", "108.57 ± 1.13"]


def test_methods_that_were_not_run_follow_if_they_have_the_metric_and_the_dataset():
    options = {"rows": "trainable,prior", "where": "beta=1", "reference": "vae_paper"}
    table = analysis.table(RUNS, "test_nll,test_acc_5w1s", **options)
    assert len(table) == 4 + 8
    assert list(table.loc[("CACTUs-MAML (ACAI)", "")]) == ["–", "–", "–", "68.84 ± 0.80"]
    assert "| CACTUs-MAML (ACAI) |" in analysis.render(table, "markdown")
    assert len(analysis.table(RUNS, "test_nll", **options)) == 4
    assert len(analysis.table(RUNS.assign(dataset="quickdraw"), **options)) == 4


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n") + ",,\r\n",
        "Table 1\n\nPrior; Beta; Test_NLL\nStandard; 1; 108.20 ± 0.03\nstandard; 2,0; 111",
    ],
)
def test_a_file_reads_the_same_however_it_was_saved(tmp_path, text):
    (tmp_path / "theirs.csv").write_text(text, "utf-8", newline="")
    figures = beside(tmp_path / "theirs.csv")["test_nll", "theirs"]
    assert list(figures["standard"]) == ["108.20 ± 0.03", "111"]


def test_a_misspelt_setting_is_pointed_out():
    with pytest.warns(analysis.AnalysisWarning, match="column betta.*did you mean beta"):
        beside(pd.DataFrame({"prior": ["mine"], "betta": [1], "test_nll": [3]}))


def test_a_reference_stays_text_in_a_report(tmp_path):
    reference = pd.DataFrame({"prior": ["standard"], "test_nll": ["<i>1</i>"]})
    analysis.report(RUNS, tmp_path / "r.html", metric="test_nll", reference=reference)
    page = (tmp_path / "r.html").read_text("utf-8")
    assert "&lt;i&gt;1" in page and "<i>" not in page


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("prior,year,test_nll\nmine,2020,1\nmine,2021,2", "several figures .* differ in year"),
        ("prior,test_nll\nother,1", "no row of theirs has the settings"),
        ("test_nll,Test_NLL\n1,2", "has test_nll twice"),
        ("prior,nll\nmine,1", "no header with a 'test_nll' column"),
        (None, "no file .* gp_review.* vae_paper"),
    ],
)
def test_a_reference_that_does_not_fit_is_refused(tmp_path, text, complaint):
    if text:
        (tmp_path / "theirs.csv").write_text(text)
    with pytest.raises(analysis.AnalysisError, match=complaint):
        beside(tmp_path / "theirs.csv")
