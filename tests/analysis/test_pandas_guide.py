import re
import shutil
from pathlib import Path

import pytest

GUIDE = Path(__file__).parents[2] / "docs" / "pandas.md"


@pytest.mark.filterwarnings("ignore::analysis.AnalysisWarning")
def test_the_examples_run(troubled_folder, tmp_path, monkeypatch):
    shutil.copytree(troubled_folder, tmp_path / "sweeps" / "priors")
    monkeypatch.chdir(tmp_path)
    namespace = {}
    for example in re.findall(r"```python\n(.*?)```", GUIDE.read_text("utf-8"), re.DOTALL):
        exec(example, namespace)
    assert (tmp_path / "curves.pdf").exists()
    assert set(namespace["together"]["trainable"]) == {"vae", "rival"}
