"""The named tables: downloads from loopback, the real files where they are, and the splits."""

import functools
import hashlib
import shutil
import threading
import zipfile
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest
from scipy.io import savemat

from sweeper_common.cache import CACHE_VARIABLE, cache_dir
from sweeper_common.errors import InputError
from trainables.context import PREPARED_VARIABLE
from trainables.datasets import files
from trainables.datasets.tabular import regression, table
from trainables.declaration import Declaration
from trainables.gp.config import DataConfig

ABALONE = b"M,1,2,3,4,5,6,7,15\nF,2,3,4,5,6,7,8,9\n"
SNELSON = {"train_inputs": b"  1.0e+00\n  2.0e+00\n", "train_outputs": b" -5.0e-01\n  2.5e-01\n"}


def load(name):
    return table.read(regression.prepare(name))


@pytest.fixture
def site(monkeypatch, tmp_path):
    """A served folder with tiny versions of two datasets, and no other address to go to."""
    folder = tmp_path / "site"
    folder.mkdir()
    (folder / "abalone.data").write_bytes(ABALONE)
    handler = functools.partial(SimpleHTTPRequestHandler, directory=folder)
    server = ThreadingHTTPServer(("127.0.0.1", 0), handler)
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()

    url = f"http://127.0.0.1:{server.server_port}"
    urls, contents = {"abalone.data": f"{url}/abalone.data"}, {"abalone.data": ABALONE}
    with zipfile.ZipFile(folder / "dist.zip", "w") as archive:
        for name, data in SNELSON.items():
            archive.writestr(f"SPGP_dist/{name}", data)
            urls[f"snelson/{name}"], contents[f"snelson/{name}"] = f"{url}/dist.zip", data
    monkeypatch.setattr(regression, "URLS", urls)
    checksums = {name: hashlib.sha256(data).hexdigest() for name, data in contents.items()}
    monkeypatch.setattr(regression, "SHA256", checksums)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setenv(CACHE_VARIABLE, str(tmp_path / "cache"))
    monkeypatch.setenv(files.DATA_VARIABLE, str(tmp_path / "data"))
    (tmp_path / "data/regression").mkdir(parents=True)
    yield folder
    server.shutdown()
    server.server_close()


def test_files_and_archive_members_are_downloaded_once(site):
    for _ in range(2):
        assert load("abalone").inputs.tolist() == [list(range(1, 8)), list(range(2, 9))]
        assert load("abalone").targets.tolist() == [15, 9]
        assert load("snelson").inputs.tolist() == [[1], [2]]
        assert load("snelson").targets.tolist() == [-0.5, 0.25]
        shutil.rmtree(site, ignore_errors=True)


def test_a_bad_download_is_refused_and_not_kept(site):
    (site / "abalone.data").write_bytes(ABALONE[:-3])
    with pytest.raises(InputError, match=r"its sha256 is .* regression/abalone\.data"):
        load("abalone")
    (site / "dist.zip").unlink()
    with pytest.raises(InputError, match=f"404.*{files.DATA_VARIABLE}"):
        load("snelson")
    (site / "abalone.data").write_bytes(ABALONE)
    assert len(load("abalone").targets) == 2


def test_a_placed_file_wins_and_a_damaged_one_is_named(site, tmp_path):
    placed = tmp_path / "data/regression/abalone.data"
    placed.write_bytes(ABALONE * 2)
    assert len(load("abalone").targets) == 4
    placed.write_bytes(ABALONE + b"M,1,2")
    with pytest.raises(InputError, match=r"cannot read abalone from .*abalone\.data"):
        load("abalone")


def test_a_shipped_file_needs_no_raw_data(site, monkeypatch, tmp_path):
    shutil.copy(regression.prepare("abalone"), tmp_path)
    shutil.rmtree(cache_dir())
    shutil.rmtree(site)
    monkeypatch.setenv(PREPARED_VARIABLE, str(tmp_path))
    assert load("abalone").targets.tolist() == [15, 9]


def test_sarcos_keeps_its_official_test_set(site, tmp_path):
    rows = np.arange(50 * 28.0).reshape(50, 28)
    for name, part in (("sarcos_inv", rows[:30]), ("sarcos_inv_test", rows[30:])):
        savemat(tmp_path / f"data/regression/{name}.mat", {name: part})
    for seed in (0, 1):
        parts, _ = DataConfig(dataset="sarcos").split(seed)
        np.testing.assert_equal(parts["test"], (rows[30:, :21], rows[30:, 21]))
        assert sorted([*parts["train"].targets, *parts["val"].targets]) == list(rows[:30, 21])
    assert "test_fraction" not in Declaration("exact_gp").resolve({"dataset": "sarcos"})
    parts, _ = DataConfig(dataset="sarcos_test_file").split(0)
    assert sorted(y for part in parts.values() for y in part.targets) == list(rows[30:, 21])


@pytest.mark.parametrize(
    ("name", "shape", "first_input", "first_target"),
    [
        ("abalone", (4177, 7), 0.455, 15),
        ("forest_fires", (517, 10), 7, 0),
        ("electrical_grid", (10_000, 12), 2.95906002455997, 0.0553474891727752),
        ("snelson", (200, 1), 5.7007757, -0.4536778),
        ("sarcos_test_file", (4449, 21), 0.019478, 50.292652),
        ("diabetes", (442, 10), 59, 151),
    ],
)
def test_the_real_files_have_their_checksums_and_columns(name, shape, first_input, first_target):
    for part in regression.DATASETS[name][1]:
        if not (placed := files.raw(f"regression/{part}")):
            pytest.skip(f"needs regression/{part} under {files.DATA_VARIABLE}")
        assert hashlib.sha256(placed.read_bytes()).hexdigest() == regression.SHA256[part]
    found = load(name)
    assert found.inputs.shape == shape == (len(found.targets), len(found.columns))
    assert (found.inputs[0, 0], found.targets[0]) == pytest.approx((first_input, first_target))


def test_a_split_partitions_the_rows_and_keeps_its_test_set():
    rows = table.Table(np.arange(200.0)[:, None], np.arange(200.0), ["x"])

    def drawn(*sizes):
        parts = rows.draw(rows.sizes(*sizes), seed=1)
        assert all((part.inputs[:, 0] == part.targets).all() for part in parts.values())
        return {name: set(part.targets) for name, part in parts.items()}

    whole, fewer, no_val = drawn(0.25, 0.1, None), drawn(0.25, 0.1, 20), drawn(0.25, 0, None)
    assert {name: len(part) for name, part in whole.items()} == {
        "train": 135,
        "val": 15,
        "test": 50,
    }
    assert set.union(*whole.values()) == set(range(200))
    assert fewer["train"] < whole["train"]
    assert len(fewer["train"]) == 20
    assert no_val == {"train": whole["train"] | whole["val"], "test": fewer["test"]}
    with pytest.raises(InputError, match="200 rows give 2 for training"):
        drawn(0.99, 0, None)


def test_a_misspelt_name_gets_the_nearest():
    with pytest.raises(ValueError, match="did you mean 'forest_fires'"):
        DataConfig(dataset="forestfires")
