"""What the dashboard serves, to whom, and from which sources."""

import http.client
import json
import os
import shutil
from dataclasses import replace
from urllib.parse import urlencode, urlsplit

import pandas as pd
import psutil
import pytest

import analysis
import sweeper
from analysis.record import Sweep
from benchmarks import flaky_s3
from sweeper.ui.charts import chart_of
from sweeper.ui.commands import Command
from sweeper.ui.sources import Sources
from tests.support import s3_server, wait_for

pytestmark = pytest.mark.slow


def get(dashboard, path, method="GET", headers=None, **query):
    """Ask for a path under the token, or with a leading slash for one outside it."""
    url = urlsplit(dashboard.url)
    connection = http.client.HTTPConnection(url.netloc, timeout=120)
    path = path if path.startswith("/") else url.path + path
    connection.request(method, f"{path}?{urlencode(query)}", headers=headers or {})
    response = connection.getresponse()
    return response.status, response.read(), response.headers


def answer(dashboard, view, command="runs", **arguments):
    get(dashboard, "api/pulse")
    found = get(dashboard, f"api/{view}", command=command, arguments=json.dumps(arguments))
    return json.loads(found[1])


def stamps(folder):
    return {path: path.lstat().st_mtime_ns for path in [folder, *folder.rglob("*")]}


def test_it_answers_only_on_loopback_with_its_token_and_name(dashboard):
    sockets = psutil.Process(dashboard.process.pid).net_connections()
    assert {each.laddr.ip for each in sockets} == {"127.0.0.1"}
    for path in ("/", "/api/pulse", "/wrong/api/pulse", "/%C3%A9/", "/main.js"):
        assert get(dashboard, path)[0] == 403
    for host, status in (
        ("example.org", 403),
        ("localhost.example.org", 403),
        ("localhost:1", 200),
    ):
        assert get(dashboard, "api/pulse", headers={"Host": host})[0] == status
    assert get(dashboard, "api/pulse", "POST")[0] == 405
    assert get(dashboard, "../server.py")[0] == 404


def test_a_runs_files_are_text_and_nothing_else_is_served(dashboard, finished, tmp_path):
    run_id = analysis.load(finished)["run_id"][0]
    (tmp_path / "private").write_text("private")
    (link := finished / "files" / run_id / "link").symlink_to(tmp_path / "private")
    try:
        before = stamps(finished)
        found = json.loads(get(dashboard, "api/run", id=run_id)[1])
        page, picture = (f"files/{run_id}/{name}" for name in ("page.html", "sample.png"))
        assert {page, picture} <= dict(found["files"]).keys()
        assert "link" not in str(found["files"])
        _, content, headers = get(dashboard, "api/file", sweep=0, name=page)
        assert content.startswith(b"<script>")
        assert headers.get_content_type() == "text/plain"
        assert headers["x-content-type-options"] == "nosniff"
        assert get(dashboard, "api/file", sweep=0, name=picture)[2]["content-type"] == "image/png"
        for name in (link.relative_to(finished), "files/../../script.py", tmp_path / "private", ""):
            assert get(dashboard, "api/file", sweep=0, name=name)[0] == 404
        assert "there is no run" in get(dashboard, "api/run", id="../sweep")[1].decode()
        assert "takes no out" in answer(dashboard, "result", "report", out="x.html")["refusal"]
        assert answer(dashboard, "result", "report")["refusal"]
        assert answer(dashboard, "result", "plot curves", metric=["val_loss"])["panels"]
        assert stamps(finished) == before
    finally:
        link.unlink()


def test_a_refusal_is_that_of_the_analysis(dashboard, finished):
    with pytest.raises(analysis.AnalysisError, match="not seeds of one") as caught:
        analysis.plot_curves(finished, "val_loss", "method")
    found = answer(dashboard, "result", "plot curves", metric=["val_loss"], by=["method"])
    assert found["refusal"] == str(caught.value)


def test_it_follows_a_table_and_passes_on_how_to_read_it(tmp_path):
    table = pd.DataFrame({"method": list("aabb"), "trial": [0, 1] * 2, "score": [1.0, 2, 5, 8]})
    table.to_csv(path := tmp_path / "scores.csv", index=False)

    def means():
        found = answer(dashboard, "configurations", "summary", metric=["score"])
        assert found["line"].endswith("--metric score --seed-column trial")
        return [cell["mean"] for cell in found["cells"]["score"]]

    with sweeper.ui(path, port=0, browser=False, seed_column="trial") as dashboard:
        assert means() == [1.5, 6.5]
        assert answer(dashboard, "logged")["metrics"] == []
        table.assign(score=table["score"] * 2).to_csv(tmp_path / "new", index=False)
        os.replace(tmp_path / "new", path)
        wait_for(lambda: means() == [3, 13])


def test_a_sweep_without_runs_has_empty_views(finished, tmp_path):
    for name in ("sweep.json", "plan.parquet"):
        shutil.copy(finished / name, tmp_path)
    with sweeper.ui(tmp_path, port=0, browser=False) as dashboard:
        assert answer(dashboard, "outline")["finished"] == 0
        assert answer(dashboard, "logged")["metrics"] == []
        assert json.loads(get(dashboard, "api/pulse")[1])["sweeps"][0]["pending"] == 18


def test_a_bad_source_or_port_is_an_error(dashboard, finished, tmp_path):
    with pytest.raises(sweeper.InputError, match="there is no file or folder"):
        sweeper.ui(tmp_path / "absent", browser=False)
    with pytest.raises(sweeper.InputError, match="cannot listen on port"):
        sweeper.ui(finished, port=urlsplit(dashboard.url).port, browser=False)
    (tmp_path / "torn.parquet").write_bytes(b"PAR1")
    with pytest.raises(sweeper.InputError, match=r"torn\.parquet"):
        sweeper.ui(tmp_path / "torn.parquet", port=0, browser=False)


def test_it_follows_a_sweep_on_s3(finished, tmp_path, monkeypatch):
    local, first = Sweep(finished), analysis.load(finished)["run_id"][0]
    names = [name for name in local.walk("") if not name.endswith("results.parquet")]
    with s3_server(tmp_path) as endpoint:
        monkeypatch.setenv("AWS_ENDPOINT_URL", endpoint)
        remote = Sweep("s3://bucket/sweep")
        for name in names:
            if name != f"runs/{first}.json" and (
                first in name or not name.startswith(("files/", "logs/"))
            ):
                remote.write(name, local.read(name))
        with sweeper.ui("s3://bucket/sweep", port=0, browser=False) as dashboard:
            assert answer(dashboard, "outline")["finished"] == 17
            remote.write(f"runs/{first}.json", local.read(f"runs/{first}.json"))
            wait_for(lambda: answer(dashboard, "outline")["finished"] == 18)
            found = json.loads(get(dashboard, "api/run", id=first)[1])
            assert found["log"] == local.read(f"logs/{first}.log").decode()
            name = found["files"][0][0]
            assert get(dashboard, "api/file", sweep=0, name=name)[1] == local.read(name)
            assert answer(dashboard, "result", "plot curves", metric=["val_loss"])["panels"]


def test_steps_on_s3_are_read_once_and_follow_corrections(project, tmp_path, monkeypatch):
    (project / "model.py").write_text(
        "import random\n"
        "def f(config, seed):\n"
        "    for _ in range(3):\n"
        "        yield dict.fromkeys(['a', 'b'], random.SystemRandom().random())\n"
    )
    spec = {"trainable": "model.py:f", "grid": {"lr": [1, 2]}, "seeds": 1}
    out, fetched = "s3://bucket/once", []

    def fetched_for(metric, lr):
        """Check a figure against the command's, and return the files of steps that it took."""
        fetched.clear()
        found = Command(sources, "plot curves", {"metric": metric, "where": f"lr={lr}"}).shown()
        figure = analysis.plot_curves(out, metric, where=f"lr={lr}", caption=False)
        assert found == chart_of(figure)
        return {name for name in fetched if name.startswith(("history", "runs/"))}

    def note(method, path):
        fetched.extend([path.removeprefix("/bucket/once/")] if method == "GET" else [])

    with s3_server(tmp_path) as endpoint, flaky_s3.Proxy(endpoint).serving() as proxy:
        monkeypatch.setenv("AWS_ENDPOINT_URL", endpoint)
        run_id = sweeper.run(spec, out=out, in_process=True)["run_id"][0]
        proxy.interfere, folder = note, Sweep(out)
        sources = Sources([f"{out}?endpoint_override={proxy.endpoint}"], {})
        assert fetched_for("a", 1) == {"history.parquet"}
        assert fetched_for("a", 1) == fetched_for("b", 1) == fetched_for("a", 2) == set()

        sweeper.rerun(out, where="lr=1", in_process=True)
        assert "history.parquet" in fetched_for("a", 1)
        sweeper.restore(out, where="lr=1")
        assert "history.parquet" in fetched_for("a", 1)

        # A failed run is read from its own file, and a retry replaces that without a correction.
        failed = replace(folder.read_run(run_id), run_id="new", params={"lr": 3}, status="failed")
        folder.write_run(failed)
        folder.write_tables()
        assert fetched_for("a", 3) == {"runs/new.json"}
        later = {"finished_at": "2100-01-01T00:00:00+00:00"}
        retried = replace(failed, status="completed", provenance=failed.provenance | later)
        folder.write_run(replace(retried, history=[{"a": 7.0}, {"a": 8.0}]))
        assert fetched_for("a", 3) == {"runs/new.json"}
        folder.write_tables()
        assert fetched_for("a", 3) == fetched_for("a", 1) == set()
