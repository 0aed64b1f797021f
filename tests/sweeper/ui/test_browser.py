"""The dashboard in headless Chromium, against real sweeps and the commands that it shows."""

import io
import shlex

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import analysis
import sweeper
from sweeper.events import CardState
from tests.support import cli, started, wait_for

expect = pytest.importorskip("playwright.sync_api").expect
pytestmark = pytest.mark.slow


def card(page, slot):
    return page.locator(f'[data-slot="{slot}"]:not([aria-busy="true"])')


def cells(table):
    table.locator("tbody td").first.wait_for()
    return [row.locator("td").all_inner_texts() for row in table.locator("tbody tr").all()]


def output_of(shown, *more, cwd=None):
    """Run the command at the foot of a card."""
    words = shlex.split(shown.locator("> .command code").inner_text())
    assert words[0] == "sweeper"
    return cli(*words[1:], *more, cwd=cwd).stdout


def downloaded(page, shown, suffix):
    with page.expect_download() as waiting:
        shown.locator(".downloads a", has_text=suffix).click()
    return waiting.value.path().read_bytes()


def traces(shown):
    shown.locator(".scatterlayer .trace").first.wait_for(state="attached")
    return shown.locator(".plot").first.evaluate("plot => plot.data")


def drag(page, box, start, end):
    for (x, y), act in ((start, page.mouse.down), (end, page.mouse.up)):
        page.mouse.move(box["x"] + x * box["width"], box["y"] + y * box["height"], steps=4)
        act()


def test_filter_and_compare_give_the_numbers_of_the_commands(page, dashboard, finished):
    page.goto(dashboard.url)
    expect(card(page, "findings").locator("li")).to_have_text(analysis.findings(finished))
    page.get_by_role("link", name="Configurations", exact=True).click()
    table = card(page, "configurations")
    expect(table.locator("tbody tr")).to_have_count(6)
    expect(table.locator("tbody tr").last).to_contain_text("2 failed")
    page.get_by_label("Filter", exact=True).press_sequentially("lr<0.5")
    page.keyboard.press("Enter")
    expect(table.locator("tbody tr")).to_have_count(4)
    printed = [line.split() for line in output_of(table).splitlines()]
    for _, method, lr, n, mean, interval, *_ in cells(table):
        row = next(row for row in printed if row[:3] == ["val_loss", method, lr])
        assert [n, mean, interval] == [row[3], row[4], f"{row[6]} to {row[7]}"]

    page.get_by_label("Compare method=adam, lr=0.1").check()
    page.get_by_label("Compare method=<i>sgd</i>, lr=0.1").press("Space")
    page.reload()  # The address holds the filter and the pair.
    comparison = card(page, "comparison")
    csv = output_of(comparison, "--format", "csv")
    assert downloaded(page, comparison, "CSV").decode() == csv
    runs = analysis.load(finished).query("lr == 0.1").sort_values("seed")
    a, b = (runs["val_loss"][runs["method"] == name] for name in ("<i>sgd</i>", "adam"))
    assert pd.read_csv(io.StringIO(csv))["p"].item() == pytest.approx(stats.ttest_rel(a, b).pvalue)
    (row,) = cells(comparison)
    assert row[0] == "<i>sgd</i>"
    assert float(row[2]) == pytest.approx(a.mean() - b.mean(), abs=0.005)
    assert float(row[5]) == pytest.approx(stats.ttest_rel(a, b).pvalue, abs=0.001)

    page.get_by_label("Seeds of method=adam, lr=0.1").click()
    assert [float(row[2]) for row in cells(page.locator(".seeds table"))] == pytest.approx(
        list(b), rel=1e-5
    )


def test_curves_are_the_means_and_their_figure_is_the_commands(page, dashboard, finished, tmp_path):
    page.goto(f"{dashboard.url}#view=parameters")
    handle = page.locator('[data-axis="lr"]')
    drag(page, handle.bounding_box(), (0.5, 0.4), (0.5, 0.6))
    expect(page.locator(".chip")).to_have_text("lr=0.1")
    expect(card(page, "table")).to_contain_text("Runs with lr=0.1.")
    page.get_by_role("link", name="Curves").click()
    figure = card(page, "curve val_loss")
    steps = analysis.load_history(finished).query("lr == 0.1 and method == 'adam'")
    values = steps.pivot(index="epoch", columns="seed", values="val_loss")
    low, high = stats.t.interval(0.95, 2, values.mean(axis=1), values.sem(axis=1))
    band, _, mean, _ = traces(figure)
    assert mean["x"] == list(values.index)
    np.testing.assert_allclose(mean["y"], values.mean(axis=1))
    np.testing.assert_allclose(np.unique(band["y"]), np.unique([low, high]))

    drag(page, figure.locator(".nsewdrag").bounding_box(), (0.2, 0.2), (0.8, 0.8))
    expect(figure.locator(".command")).to_contain_text("--ylim")
    expect(card(page, "curve val_acc").locator(".command")).to_contain_text("--xlim")
    output_of(figure, "--out", "figure.png", cwd=tmp_path)
    assert downloaded(page, figure, "PNG") == (tmp_path / "figure.png").read_bytes()
    assert downloaded(page, figure, "PDF").startswith(b"%PDF")

    page.get_by_role("button", name="single runs").click()
    expect(figure.locator(".command")).to_contain_text("--each-run")
    expect(figure.locator(".scatterlayer .trace")).to_have_count(6)


def test_a_group_keeps_its_colour_under_a_filter_and_as_runs_arrive(page, spec_in, tmp_path):
    def run(*rates):
        spec = spec_in(tmp_path, grid={"lr": list(rates)}, seeds=1)
        sweeper.run(spec, out=tmp_path / "out", in_process=True)

    def colours(count, metric="val_loss"):
        figure = card(page, f"curve {metric}")
        expect(figure.locator(".legend li")).to_have_count(count)
        expect(figure.locator(".scatterlayer .js-line")).to_have_count(count)
        lines = [each for each in traces(figure) if each["mode"] == "lines"]
        return {each["hovertemplate"].partition("<")[0]: each["line"]["color"] for each in lines}

    run(0.1, 0.3)
    with sweeper.ui(tmp_path / "out", port=0, browser=False) as dashboard:
        page.goto(f"{dashboard.url}#view=curves&by=lr")
        first = colours(2)
        run(0.01, 0.1, 0.3)
        every = colours(3)
        assert first.items() < every.items()
        assert len(set(every.values())) == 3
        page.get_by_label("Filter", exact=True).fill("lr>0.2")
        page.keyboard.press("Enter")
        assert colours(1) == {"lr=0.3": first["lr=0.3"]}
        page.reload()
        assert colours(1, "val_acc") == {"lr=0.3": first["lr=0.3"]}


def test_a_failure_leads_to_its_traceback_log_and_changed_code(page, dashboard, finished):
    script = finished.parent / "script.py"
    before = script.read_text()
    page.goto(dashboard.url)
    page.get_by_text("failed: RuntimeError: <b>out of memory</b>").click()
    expect(card(page, "failures").get_by_role("link")).to_have_count(2)
    card(page, "failures").get_by_role("link").first.click()
    expect(card(page, "traceback")).to_contain_text("RuntimeError: <b>out of memory</b>")
    expect(card(page, "run").locator("code")).to_contain_text("'--method=<i>sgd</i>' --lr=0.9")
    expect(card(page, "log")).to_contain_text('"epoch": 5')
    assert traces(card(page, "curve val_loss"))[0]["x"] == list(range(6))
    try:
        script.write_text(before.replace("range(12)", "range(20)"))
        expect(page.locator(".added")).to_have_text("+for epoch in range(20):")
    finally:
        script.write_text(before)
    assert not page.locator("main i, pre b").count()


def test_it_follows_a_sweep_through_a_kill_and_a_resume(page, spec_in, tmp_path):
    gate, out = tmp_path / "gate", tmp_path / "out"
    spec = spec_in(tmp_path, grid={"method": ["adam", "sgd"]}, params={"gate": str(gate)})
    with started("run", spec, "--out", out, "--in-process") as driver:
        wait_for((out / "sweep.json").exists)
        with sweeper.ui(out, port=0, browser=False) as dashboard:
            try:
                page.goto(dashboard.url)
                expect(card(page, "progress")).to_contain_text("4 of 6 runs")
                expect(card(page, "findings")).to_contain_text("provisional")
                expect(card(page, "workers")).to_contain_text("seed=2")
                card(page, "workers").get_by_role("link").click()
                expect(card(page, "log")).to_contain_text('"epoch": 5')
                page.get_by_role("link", name="Overview").click()
                driver.kill()
                expect(card(page, "progress")).to_contain_text("sweeper resume")

                page.get_by_role("link", name="Curves").click()
                figure = card(page, "curve val_loss")
                expect(figure).to_contain_text("unfinished runs")
                drag(page, figure.locator(".nsewdrag").bounding_box(), (0.2, 0.2), (0.8, 0.8))
                expect(figure.locator(".command")).to_contain_text("--ylim")
                page.get_by_label("Filter", exact=True).fill("half typed")
                page.set_viewport_size({"width": 1300, "height": 400})
                page.evaluate("scrollTo(0, 40)")
                view = "plot => [plot.layout.xaxis.range, scrollY, document.activeElement.value]"
                before = figure.locator(".plot").evaluate(view)
            finally:
                gate.touch()
            sweeper.resume(out, in_process=True)
            expect(figure).to_contain_text("n = 3 seeds")
            expect(page.locator(".banner")).to_have_count(0)
            assert figure.locator(".plot").evaluate(view) == before
            assert before[1:] == [40, "half typed"]
        expect(page.get_by_role("alert")).to_contain_text("does not answer")


def test_each_card_shows_its_memory_and_its_runs(page, dashboard):
    card_state = CardState("node7", "1", "H100", 20.0, 80.0, 0.93, ["abc"], None)

    def with_a_card(route):
        pulse = route.fetch().json()
        pulse["sweeps"][0] |= {"cards": [card_state._asdict()], "steps": {"abc": 3}}
        route.fulfill(json=pulse)

    page.route("**/api/pulse", with_a_card)
    page.goto(dashboard.url)
    assert cells(card(page, "gpus")) == [["node7", "1", "H100", "20.0 of 80 GB", "93%", "1"]]
    assert cells(card(page, "workers")) == [["abc", "step 3", "1"]]
    page.unroute_all(behavior="ignoreErrors")


def test_the_last_look_is_the_verdict(page, spec_in, tmp_path):
    question = {"metric": "val_loss", "baseline": "adam", "by": "method", "assume": "normal"}
    spec = spec_in(tmp_path, grid={"method": ["adam", "sgd"]}, decide=question)
    sweeper.run(spec, out=tmp_path / "out", in_process=True)
    (row,) = analysis.verdict(tmp_path / "out").to_dict("records")
    with sweeper.ui(tmp_path / "out", port=0, browser=False) as dashboard:
        page.goto(dashboard.url)
        expect(card(page, "verdict").locator("td .tag")).to_have_text("worse")
        bars, line = traces(card(page, "looks"))
        assert (line["x"][-1], line["y"][-1]) == (row["n"], row["diff"])
        assert bars["y"][-3:-1] == pytest.approx([row["ci_low"], row["ci_high"]])
        assert not page.get_by_text("provisional").count()


def test_values_with_commas_are_compared_as_they_were_ticked(page, tmp_path):
    means = {"a,b": 10, "a": 20, "b": 40}
    rows = [(tag, s, mean + s * s * mean / 100) for tag, mean in means.items() for s in range(3)]
    pd.DataFrame(rows, columns=["tag", "seed", "acc"]).to_csv(tmp_path / "runs.csv", index=False)
    with sweeper.ui(tmp_path / "runs.csv", port=0, browser=False) as dashboard:
        for base, other in (("a,b", "a"), ("a", "b")):
            page.goto(f"{dashboard.url}#view=configurations")
            page.reload()
            for tag in (base, other):
                page.get_by_label(f"Compare tag={tag}", exact=True).check()
            found = pd.read_csv(io.StringIO(output_of(card(page, "comparison"), "--format", "csv")))
            assert found["diff"].item() == pytest.approx((means[other] - means[base]) * 61 / 60)
            assert [row[0] for row in cells(card(page, "comparison"))] == [other]


def test_a_search_shows_its_winners_and_no_short_run_as_a_result(page, tmp_path):
    (tmp_path / "model.py").write_text(
        "def f(config, seed):\n"
        "    return {'val': (config['x'] - 0.5) ** 2 + config['epochs'] + seed % 3 / 99}\n"
    )
    search = {"space": {"x": {"uniform": [0, 1]}}, "minimize": "val", "budget": 4}
    search |= {"fidelity": {"epochs": [1, 9]}}
    spec = {"trainable": f"{tmp_path}/model.py:f", "search": search}
    rows = sweeper.run(spec, out=tmp_path / "out", in_process=True)
    with sweeper.ui(tmp_path / "out", port=0, browser=False) as dashboard:
        page.goto(dashboard.url)
        assert (
            cells(card(page, "winners"))[0]
            == output_of(card(page, "winners")).split("\n")[2].split()
        )
        page.goto(f"{dashboard.url}#view=configurations")
        (shown,) = cells(card(page, "configurations"))
        assert float(shown[2]) == pytest.approx(rows.val[rows.phase == "confirm"].mean(), abs=0.001)
