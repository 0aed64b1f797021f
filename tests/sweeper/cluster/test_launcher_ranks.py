"""A run is no rank of the job that started Sweeper."""

import os
from pathlib import Path

import pytest

import sweeper

pytestmark = pytest.mark.usefixtures("project")
OF_A_TASK = {"SLURM_PROCID": "2", "SLURM_NTASKS": "3", "SLURM_LOCALID": "1", "PMI_RANK": "2"}
OF_A_TASK |= {"OMPI_COMM_WORLD_RANK": "2"}


def test_neither_an_import_nor_a_run_sees_the_rank_of_a_task(monkeypatch):
    for name, value in (OF_A_TASK | {"SLURM_JOB_ID": "7", "SLURM_JOB_NAME": "mine"}).items():
        monkeypatch.setenv(name, value)
    Path("model.py").write_text(
        "import os\n"
        f"seen = lambda: sum(name in os.environ for name in {list(OF_A_TASK)})\n"
        "AT_IMPORT = seen()\n"
        "def train(config, seed):\n"
        "    job = os.environ['SLURM_JOB_ID'] + os.environ['SLURM_JOB_NAME']\n"
        "    return {'ranks': AT_IMPORT + seen(), 'job': job}\n"
    )
    rows = sweeper.run({"trainable": "model.py:train"}, "out", in_process=True)
    assert rows.loc[0, ["ranks", "job"]].tolist() == [0, "7interactive"]
    assert (os.environ["SLURM_PROCID"], os.environ["SLURM_JOB_NAME"]) == ("2", "mine")
