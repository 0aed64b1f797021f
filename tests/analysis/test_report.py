import base64
import html
import itertools
import json
import math
import os
import re
import shutil
import subprocess

import pandas as pd
import pytest

import analysis

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")

# The report allows no script, so a page around it looks at what the browser has made of it.
INSPECTOR = """<!doctype html><iframe src="report.html" width="1200" height="800"></iframe>
<script>onload = () => {
  const page = frames[0].document, all = selector => [...page.querySelectorAll(selector)];
  document.body.textContent = JSON.stringify({
    text: page.body.innerText,
    bold: all("td b").map(cell => cell.innerText),
    images: all("img").map(image => image.naturalWidth),
    scripts: all("script").length,
    fetched: all("[src], link").filter(node => !node.src?.startsWith("data:")).length,
    deadLinks: all("a").filter(link => !page.getElementById(link.hash.slice(1))).length,
    overflow: page.documentElement.scrollWidth > page.documentElement.clientWidth,
  });
}</script>"""


def in_browser(folder):
    (folder / "inspector.html").write_text(INSPECTOR)
    flags = [
        "--headless",
        "--disable-gpu",
        "--disable-quic",
        "--no-first-run",
        "--disable-background-networking",
        "--disable-component-update",
        "--disable-sync",
        "--allow-file-access-from-files",
        "--dump-dom",
    ]
    flags += ["--no-sandbox"] if os.geteuid() == 0 else []
    page = (folder / "inspector.html").as_uri()
    command = [CHROMIUM, *flags, f"--user-data-dir={folder / 'profile'}", page]
    dom = subprocess.run(command, capture_output=True, text=True, check=True, timeout=120).stdout
    return json.loads(html.unescape(re.search(r"<body>(.*)</body>", dom, re.DOTALL)[1]))


@pytest.fixture
def page_of(tmp_path):
    def write(runs, **options):
        analysis.report(runs, tmp_path / "report.html", **options)
        return (tmp_path / "report.html").read_text("utf-8")

    return write


@pytest.mark.slow
@pytest.mark.skipif(not CHROMIUM, reason="needs Chromium")
def test_the_report_in_a_browser(troubled_folder, page_of, tmp_path):
    label = "<script>alert(1)</script> a_b & 5%"
    runs = analysis.load(troubled_folder)
    runs["prior"] = runs["prior"].replace("mog", label)
    page_of(runs, history=analysis.load_history(troubled_folder))
    seen = in_browser(tmp_path)
    best = [cell for cell in analysis.overview(runs).to_numpy().flat if cell.mark == "best"]
    assert seen["bold"] == [cell.text for cell in best]
    for text in (label, "RuntimeError: out of <memory>", "1 diverged", "Share", "c0de"):
        assert text in seen["text"]
    assert len(seen["images"]) == 4 and all(seen["images"])
    assert not (seen["scripts"] or seen["fetched"] or seen["deadLinks"] or seen["overflow"])


def test_a_plain_table_needs_no_options(plain, page_of):
    page = page_of(plain({"a": [1.0, 2, 3], "b": [2.0, 3, 5]}))
    assert "Baseline: model=a" in page and page.count("<img") == 2


def test_a_chosen_baseline_and_a_wrong_one(plain, page_of):
    runs = plain({"a": [1.0, 2, 3], "b": [2.0, 3, 5]})
    assert "Baseline: model=b" in page_of(runs, by="model", baseline="b")
    with pytest.raises(analysis.AnalysisError, match="unknown value of model"):
        page_of(runs, by="model", baseline="c")


def test_a_tuned_value_is_not_compared_as_if_it_were_an_axis(plain, page_of):
    page = page_of(plain({"a": [1.0, 2], "b": [2.0, 4]}).assign(lr=[0.1, 0.1, 0.3, 0.3]))
    assert "score by model" in page and "score by lr" not in page


def test_sweeps_without_results(sweep_of, make_run, page_of):
    assert "0 runs" in page_of(analysis.load(sweep_of([])))
    folder = sweep_of([make_run("net", seed, {}, status="failed", error="Boom") for seed in (0, 1)])
    page = page_of(analysis.load(folder), history=analysis.load_history(folder))
    assert "failed: Boom (2 runs)" in page


@pytest.mark.slow
def test_every_bad_run_has_its_id_configuration_and_cause(troubled, sweep_of, make_run, page_of):
    failures = page_of(troubled).partition('id="failures"')[2]
    assert "vae-standard-1.0-0.0005-0: trainable=vae, prior=standard, beta=1, seed=0" in failures
    assert "vae-vamp-1.0-0.0005-100-1" in failures and "diverged: test_loss is nan" in failures
    runs = [make_run("net", seed, {}, {"loss": math.inf}, "diverged") for seed in range(30)]
    page = page_of(analysis.load(sweep_of(runs)))
    assert "diverged: loss is inf" in page and all(f"{run.run_id}: " in page for run in runs)


@pytest.mark.slow
def test_only_declared_tradeoffs_are_plotted(study, page_of):
    runs = study.query("trainable == 'vae' and prior == 'mog'")
    assert "Rate and distortion" not in page_of(runs)
    plot = {"title": "Rate and distortion", "x": "test_rate", "y": "test_distortion"}
    runs.attrs["sweeper"]["tradeoffs"] = [plot | {"along": "beta"}]
    assert '<img alt="Rate and distortion"' in page_of(runs)


def test_warnings_are_on_the_page(plain, page_of):
    runs = plain({"a": [1.0, 2, "n/a"]})
    with pytest.warns(analysis.AnalysisWarning, match="not a number"):
        assert page_of(runs).count("is not a number in 1 run") == 1


def test_the_report_opens_with_findings_and_ends_with_methods(sweep_of, make_run, page_of):
    about = {"duration": 600.0, "provenance": {"device": "cpu", "versions": "torch 9"}}
    runs = [
        make_run("net", seed, {"m": m, "lr": lr}, {"val_loss": lr, "test_acc": acc}, **about)
        for m, accs in {"a": [1, 2, 3], "b": [3, 4.1, 4.9], "c": [3, 1, 2]}.items()
        for lr in (0.1, 1)
        for seed, acc in enumerate(accs)
    ]
    options = {"metric": "test_acc", "by": "m", "select_on": "val_loss", "labels": {"c": "Ours"}}
    page = page_of(analysis.load(sweep_of(runs)), **options)
    opening = page[page.index('id="findings"') : page.index('id="results"')]
    assert "b is better than a in test_acc by 2.00 (95% interval 1.75 to 2.25)" in opening
    assert "Still open: whether Ours differs from a" in opening
    methods = html.unescape(page.partition('id="methods"')[2])
    for fact in (
        "18 runs of 6 conf",
        "3 seeds (0, 1, 2)",
        "Best of 2 conf",
        "paired t-test at 5%",
        "Holm's",
        "torch 9",
        "3.0 hours in all on cpu",
    ):
        assert fact in methods


def test_a_comparison_gives_both_counts_of_unequal_samples(plain, page_of):
    runs = plain({"a": [0.70, 0.72, 0.71], "b": [0.80, 0.83, 0.79, 0.81]})
    assert "4 vs 3" in page_of(runs)


def test_a_report_selects_within_each_dataset_and_ranks_across_them(plain, page_of):
    scores = plain({"a": [1.0, 2], "b": [2.0, 3.1]})
    runs = pd.concat(
        scores.assign(dataset=name, lr=lr, val=lr + ease, score=scores["score"] * (1 + ease))
        for ease, name in enumerate("xyz")
        for lr in (0.1, 0.2)
    )
    page = page_of(runs, metric="score", by="model", select_on="val", maximize="val,score")
    assert "Best of 2 configurations by mean val, chosen per model and dataset" in page
    assert "Still open: whether b differs from a in 3 cases" in page
    assert "Across 3 datasets, b has the best mean rank (1.00)" in page


def test_repeats_without_a_seed_are_given_none(plain, page_of):
    runs = plain({"a": [1.0, 2], "b": [2.0, 4]}).assign(seed=range(-4, 0))
    runs.attrs["sweeper"] = {"unpaired": True}
    page = page_of(runs)
    assert "4 seeds" not in page and "<dt>seed" not in page and "treated as independent" in page


@pytest.mark.slow
def test_a_large_grid_has_every_method_in_every_plot_in_one_colour(sweep_of, make_run, tmp_path):
    def run(method, seed, **params):
        loss = 10 * (method == "weak") + sum(params.values()) + math.sin(seed * 7 + params["a"])
        history = [{"val_loss": loss + 1 / step} for step in (1, 2)]
        return make_run(method, seed, params, {"val_loss": loss}, history=history)

    grid = itertools.product(["strong", "weak"], range(3), range(3), range(7), range(2))
    runs = [run(method, seed, a=a, b=b, c=c) for method, seed, a, b, c in grid]
    folder = sweep_of(runs, headline=["val_loss"])
    page = html.unescape(analysis.report(folder, tmp_path / "report.html").read_text("utf-8"))
    assert all(f"<li>{sentence}</li>" in page for sentence in analysis.findings(folder))
    results = page[page.index('id="results"') : page.index('id="plots"')].partition("<details")[0]
    assert results.count(">strong<") == results.count(">weak<") == 16 and "†" not in results
    images = re.findall(r'base64,([^"]+)', page.partition('id="plots"')[2])
    assert len(images) == 2 and "Not shown" not in page
    for image in map(base64.b64decode, images):
        assert {b"0072b2", b"d55e00", b"009e73"} & set(re.findall(rb"#(\w{6})", image)) == {
            b"0072b2",
            b"d55e00",
        }


def test_findings_are_not_about_a_logged_epoch(sweep_of, make_run):
    def run(method, seed):
        return make_run(method, seed, {}, {"epoch": 9, "loss": len(method) + math.sin(seed) / 9})

    folder = sweep_of([run(method, seed) for method in ("a", "bb") for seed in range(4)])
    said = " ".join(analysis.findings(folder))
    assert "loss" in said and "epoch" not in said
