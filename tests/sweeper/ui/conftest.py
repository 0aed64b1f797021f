import contextlib
import shutil
import sys
from pathlib import Path

import pytest

import sweeper
from tests.support import write_spec

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]
QUIET += ["--disable-gpu", "--disable-quic", "--no-first-run"]


def _spec_in(folder, **more):
    shutil.copy(Path(__file__).with_name("script.py"), folder)
    spec = {
        "command": f"{sys.executable} -S script.py ${{args}}",
        "directions": {"val_loss": "min", "val_acc": "max"},
        "seeds": 3,
    }
    return write_spec(folder / "spec.yaml", **spec | more)


@pytest.fixture(scope="session")
def spec_in():
    return _spec_in


@pytest.fixture(scope="session")
def finished(tmp_path_factory):
    """A sweep with two failed runs, and markup in a value and in their error."""
    folder = tmp_path_factory.mktemp("dashboard")
    grid = {"method": ["adam", "<i>sgd</i>"], "lr": [0.01, 0.1, 0.9]}
    sweeper.run(_spec_in(folder, grid=grid), out=folder / "my sweep", in_process=True)
    return folder / "my sweep"


@pytest.fixture(scope="session")
def dashboard(finished):
    with sweeper.ui(finished, port=0, browser=False) as served:
        yield served


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs chromium")
    playwright.expect.set_options(timeout=60_000)
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=chromium, args=QUIET)


@pytest.fixture
def page(browser):
    """A tab, which must have no error and ask nothing of any other machine."""
    errors, asked = [], []
    with contextlib.closing(browser.new_page(viewport={"width": 1300, "height": 700})) as tab:
        tab.set_default_timeout(60_000)
        tab.on("pageerror", lambda error: errors.append(error.stack))
        tab.on("console", lambda line: "Content Security" in line.text and errors.append(line.text))
        tab.on("request", lambda request: asked.append(request.url))
        yield tab
    assert not errors
    assert all(url.startswith("http://127.0.0.1:") for url in asked)
