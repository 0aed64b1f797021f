"""Finding, downloading and caching, on a four-character Omniglot served from loopback."""

import hashlib
import shutil
import threading
import time
import zipfile
from concurrent.futures import ThreadPoolExecutor
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest
from PIL import Image
from torchvision.datasets import Omniglot

from sweeper_common.cache import CACHE_VARIABLE, cache_dir
from sweeper_common.errors import InputError
from trainables.context import PREPARED_VARIABLE
from trainables.datasets import files
from trainables.datasets.images import omniglot
from trainables.datasets.images import prepared as images
from trainables.vae.config import VaeConfig

CHARACTERS = {
    "images_background": ["Greek/character01", "Hebrew/character01"],
    "images_evaluation": ["Gurmukhi/character41", "Gurmukhi/character42"],
}


def write_archive(folder, name, paper=255, characters=None):
    folder.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(folder / f"{name}.zip", "w") as archive:
        for character in characters or CHARACTERS[name]:
            with archive.open(f"{name}/{character}/0001_01.png", "w") as file:
                Image.new("L", (105, 105), paper).save(file, "png")
    return hashlib.md5((folder / f"{name}.zip").read_bytes()).hexdigest()


@pytest.fixture(autouse=True)
def site(monkeypatch, tmp_path):
    folder, requests = tmp_path / "site", []

    class Handler(SimpleHTTPRequestHandler):
        def __init__(self, *args):
            super().__init__(*args, directory=folder)

        def log_message(self, *args):
            requests.append(self.command)

    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    monkeypatch.setattr(Omniglot, "download_url_prefix", f"http://127.0.0.1:{server.server_port}")
    monkeypatch.setattr(Omniglot, "zips_md5", {n: write_archive(folder, n) for n in CHARACTERS})
    tiny = images.Layout(28, {"train": 2, "val": 1, "test": 1}, dict.fromkeys(images.SPLITS, 1))
    monkeypatch.setitem(images.LAYOUTS, "omniglot", tiny)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setenv(CACHE_VARIABLE, str(tmp_path / "cache"))
    monkeypatch.setenv(files.DATA_VARIABLE, str(tmp_path / "data"))
    monkeypatch.delenv(PREPARED_VARIABLE, raising=False)
    yield SimpleNamespace(folder=folder, requests=requests)
    server.shutdown()
    server.server_close()


def test_downloads_once_and_leaves_stdout_to_results(site, capsys):
    (prepared,) = VaeConfig.prepare([{"batch_size": 1}, {"dataset": "digits"}, {"batch_size": 2}])
    written = prepared.stat().st_mtime_ns
    site.requests.clear()
    assert images.read(omniglot.prepare())["train"].ink.shape == (2, 784)
    assert site.requests == []
    assert prepared.stat().st_mtime_ns == written
    assert capsys.readouterr().out == ""


def test_a_wrong_checksum_is_refused_and_not_kept(site):
    good = (site.folder / "images_background.zip").read_bytes()
    write_archive(site.folder, "images_background", paper=0)
    with pytest.raises(InputError, match="cannot download"):
        omniglot.prepare()
    assert not list(cache_dir().rglob("*.zip"))
    (site.folder / "images_background.zip").write_bytes(good)
    assert omniglot.prepare().exists()


def test_a_failed_download_says_how_to_work_offline(site):
    shutil.rmtree(site.folder)
    with pytest.raises(InputError, match=f"404.*{files.DATA_VARIABLE}"):
        omniglot.prepare()


def test_placed_files_are_taken_as_they_are_and_a_change_is_noticed(site, tmp_path):
    for paper in (0, 200):
        for name in CHARACTERS:
            write_archive(tmp_path / "data/omniglot", name, paper)
        assert (images.read(omniglot.prepare())["test"].ink == 255 - paper).all()
    assert site.requests == []
    assert len(list((tmp_path / "data").rglob("*.*"))) == 2


def test_a_shipped_file_needs_no_raw_data(site, monkeypatch, tmp_path):
    shipped = shutil.copy(omniglot.prepare(), tmp_path)
    shutil.rmtree(cache_dir())
    site.requests.clear()
    monkeypatch.setenv(PREPARED_VARIABLE, str(tmp_path))
    assert str(omniglot.prepare()) == shipped
    assert site.requests == []


def test_an_incomplete_archive_is_refused(tmp_path):
    write_archive(tmp_path / "data/omniglot", "images_background", characters=["Greek/character01"])
    with pytest.raises(InputError, match="not all of Omniglot"):
        omniglot.prepare()


def test_a_damaged_archive_is_named(tmp_path):
    (tmp_path / "data/omniglot").mkdir(parents=True)
    (tmp_path / "data/omniglot/images_background.zip").write_text("not a zip")
    with pytest.raises(InputError, match=r"images_background\.zip is not a readable"):
        omniglot.prepare()


def test_an_unusable_cache_is_explained(tmp_path):
    (tmp_path / "cache").touch()
    with pytest.raises(InputError, match=CACHE_VARIABLE):
        omniglot.prepare()


def test_concurrent_workers_make_a_file_once_and_see_it_whole(monkeypatch, tmp_path):
    monkeypatch.setenv(CACHE_VARIABLE, str(tmp_path))
    writes = []

    def write(file):
        writes.append(file)
        file.write(b"who")
        file.flush()
        time.sleep(0.05)
        file.write(b"le")

    with ThreadPoolExecutor(4) as pool:
        seen = pool.map(lambda _: files.make_once("a.txt", write).read_text(), range(4))
    assert list(seen) == ["whole"] * 4
    assert len(writes) == 1
