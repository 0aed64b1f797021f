import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

# What a run does in place of computing: it takes memory on its card, and waits for company.
ON_CARD = """
import os, time
from pathlib import Path

CARDS = Path(os.environ["STAND_IN_CARDS"])

def take(mb=2048, busy=10):
    card = os.environ["CUDA_VISIBLE_DEVICES"]
    (CARDS / f"{card}.{os.getpid()}").write_text(f"{mb} {busy}")
    return card

def holders():
    files = [file.name.split(".") for file in CARDS.glob("*.*")]
    return [card for card, pid in files if os.path.exists(f"/proc/{pid}")]

def until(condition):
    deadline = time.monotonic() + 400
    while not condition():
        assert time.monotonic() < deadline, f"waited in vain, with runs on {holders()}"
        time.sleep(0.2)

def meet(count):
    until(lambda: (CARDS / "met").exists() or len(holders()) >= count)
    (CARDS / "met").touch()
"""


class Server:
    """A machine with pretended cards of 80 GB, for the processes that a test starts."""

    def __init__(self, folder, monkeypatch):
        self.folder, self._monkeypatch = folder, monkeypatch

    def has(self, cards, cores=2):
        for index in range(cards):
            self.set(index)
        self._monkeypatch.setenv("RAY_OVERRIDE_RESOURCES", json.dumps({"CPU": cores}))

    def set(self, index, others_gb=0, error=0, slices=0):
        (self.folder / "new").write_text(f"{80 * 1024} {others_gb * 1024} 0 {error} {slices}")
        (self.folder / "new").replace(self.folder / str(index))


@pytest.fixture(scope="session")
def stand_in(tmp_path_factory):
    if not shutil.which("gcc") or os.path.exists("/dev/nvidiactl"):
        pytest.skip("needs gcc, and a machine without a real card")
    folder, source = tmp_path_factory.mktemp("nvml"), Path(__file__).with_name("stand_in_nvml.c")
    library = folder / "libnvidia-ml.so.1"
    subprocess.run(["gcc", "-w", "-shared", "-fPIC", "-o", library, source], check=True)
    (folder / "on_card.py").write_text(ON_CARD)
    return folder


@pytest.fixture
def server(stand_in, project, tmp_path, monkeypatch):
    (folder := tmp_path / "cards").mkdir()
    monkeypatch.setenv("STAND_IN_CARDS", str(folder))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    for name in ("LD_LIBRARY_PATH", "PYTHONPATH"):
        monkeypatch.setenv(name, str(stand_in), prepend=os.pathsep)
    return Server(folder, monkeypatch)
