"""Range requests against a server on loopback, and the ink of the real drawings."""

import io
import os
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import numpy as np
import pytest

from sweeper_common.cache import CACHE_VARIABLE
from sweeper_common.errors import InputError
from trainables.datasets import files
from trainables.datasets.images import prepared as images
from trainables.datasets.images import quickdraw
from trainables.vae.config import VaeConfig

DRAWINGS = np.random.default_rng(0).integers(0, 256, (1000, 784), np.uint8)


def saved(array):
    np.save(file := io.BytesIO(), array)
    return file.getvalue()


@pytest.fixture
def site(monkeypatch, tmp_path):
    site = SimpleNamespace(body=saved(DRAWINGS), honours_ranges=True, sent=[], stalls=False)

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            last = int(self.headers["Range"].removeprefix("bytes=0-"))
            body = site.body[: last + 1] if site.honours_ranges else site.body
            site.sent.append(len(body))
            self.send_response(206 if site.honours_ranges else 200)
            self.end_headers()
            if site.stalls:
                self.rfile.read(1)  # until the client hangs up
            self.wfile.write(body)

        def log_message(self, *args):
            pass

    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    server.handle_error = lambda *args: None  # the client hangs up once it has its rows
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    monkeypatch.setattr(quickdraw, "URL", f"http://127.0.0.1:{server.server_port}")
    monkeypatch.setattr(quickdraw, "CLASSES", {"train": "ant axe", "val": "cup", "test": "cat"})
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setenv(CACHE_VARIABLE, str(tmp_path / "cache"))
    monkeypatch.setenv(files.DATA_VARIABLE, str(tmp_path / "data"))
    yield site
    server.shutdown()
    server.server_close()


@pytest.mark.parametrize("honours_ranges", [True, False])
def test_the_first_rows_are_fetched_once(site, honours_ranges):
    site.honours_ranges = honours_ranges
    assert (images.read(quickdraw.prepare())["test"].ink == DRAWINGS[:200]).all()
    assert images.read(quickdraw.prepare())["train"].sizes == (200, 200)
    assert len(site.sent) == 4
    assert (max(site.sent) < 160_000) == honours_ranges


def test_a_stalled_download_ends_with_the_cause(site, monkeypatch):
    site.stalls = True
    monkeypatch.setattr(files, "TIMEOUT_SECONDS", 0.1)
    with pytest.raises(InputError, match=r"cannot download .*timed out.*SWEEPER_DATA_DIR"):
        quickdraw.prepare()


@pytest.mark.parametrize("body", [b"<html>", saved(DRAWINGS)[:9000], saved(DRAWINGS / 255)])
def test_a_bad_download_is_not_kept(site, body):
    site.body, good = body, site.body
    with pytest.raises(InputError, match=r"cannot download .*ant\.npy.*SWEEPER_DATA_DIR"):
        quickdraw.prepare()
    site.body = good
    assert (images.read(quickdraw.prepare())["val"].ink == DRAWINGS[:200]).all()


def test_a_placed_file_is_used_and_named_if_it_is_too_short(site, tmp_path):
    (tmp_path / "data/quickdraw").mkdir(parents=True)
    np.save(tmp_path / "data/quickdraw/cat.npy", DRAWINGS[::-1])
    assert (images.read(quickdraw.prepare())["test"].ink == DRAWINGS[:-201:-1]).all()
    np.save(tmp_path / "data/quickdraw/cat.npy", DRAWINGS[:10])
    with pytest.raises(InputError, match=r"cat\.npy is not a Quickdraw bitmap file"):
        quickdraw.prepare()


@pytest.mark.skipif(
    not (os.environ.get(files.DATA_VARIABLE) and files.raw("quickdraw/door.npy")),
    reason=f"Quickdraw is not under {files.DATA_VARIABLE}",
)
def test_the_sample_has_the_known_ink():
    splits = images.read(VaeConfig(dataset="quickdraw").prepared_file())
    assert {name: len(split.sizes) for name, split in splits.items()} == images.LAYOUTS[
        "quickdraw"
    ].classes
    ink = {name: (split.ink / 255 > 0.5).sum() for name, split in splits.items()}
    assert ink == {"train": 1_415_414, "val": 250_091, "test": 670_265}
