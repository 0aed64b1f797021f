"""When a store is asked for something, and how long it is waited for."""

import pickle
from types import SimpleNamespace

import pyarrow.fs
import pytest

import sweeper
from analysis.record import Sweep
from analysis.record.folder import StorageError
from sweeper.cluster import driver_log, submitted
from tests.support import cli, write_spec

pytestmark = pytest.mark.usefixtures("project")


@pytest.fixture
def lookups(monkeypatch):
    """Stand in for AWS, which pyarrow asks for the region of a URI that names none."""
    asked = SimpleNamespace(count=0, error=None)

    def from_uri(uri):
        if "region=eu-north-1" not in uri:
            asked.count += 1
            if asked.error:
                raise OSError(asked.error)
        missing = SimpleNamespace(is_file=False)
        return SimpleNamespace(region="eu-north-1", get_file_info=lambda path: missing), "bucket/x"

    monkeypatch.delenv("AWS_ENDPOINT_URL")
    monkeypatch.setattr(pyarrow.fs, "FileSystem", SimpleNamespace(from_uri=from_uri))
    return asked


@pytest.mark.parametrize(
    "how", [{"slurm": True}, {"kuberay": True}, {"address": "http://127.0.0.1:1"}]
)
def test_a_dry_run_asks_no_store(lookups, how):
    sweeper.submit(write_spec(trainable="toys.py:function"), "s3://bucket/x", dry_run=True, **how)
    assert lookups.count == 0


def test_runs_get_the_region_with_the_folder(lookups):
    (folder := Sweep("s3://bucket/x")).exists("a")
    copy = pickle.loads(pickle.dumps(pickle.loads(pickle.dumps(folder))))  # A worker's, a run's.
    copy.exists("a")
    assert (lookups.count, str(copy)) == (1, "s3://bucket/x")


def test_a_failed_lookup_is_the_stores_fault_and_may_pass(lookups):
    lookups.error = "NETWORK_CONNECTION"
    with pytest.raises(StorageError, match="NETWORK_CONNECTION"):
        (folder := Sweep("s3://bucket/x")).exists("a")
    lookups.error = None
    assert not folder.exists("a")


@pytest.mark.slow
def test_googles_store_is_given_up_in_seconds():
    out = "gs://anonymous@bucket/x?scheme=http&endpoint_override=127.0.0.1:1"
    assert "Retry policy exhausted" in cli("status", out, expect=2).stderr


def test_a_drivers_log_outlives_its_cluster(monkeypatch):
    monkeypatch.setenv("MY_TOKEN", "hunter2-hunter2")
    submitted.remember(Sweep("out"), {"address": "http://127.0.0.1:1"})
    with pytest.raises(OSError, match="no"), driver_log.kept(Sweep("out")):
        sweeper.run(write_spec(trainable="toys.py:function"), "out", in_process=True)
        raise OSError("no hunter2-hunter2")
    assert "= 1 run" in (text := sweeper.logs("out"))
    assert text.endswith("error: no ***MY_TOKEN***\n")
