import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
COMMAND = re.compile(r"^\$ ((?:.*\\\n)*.*)", re.M)


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex with booktabs")
@pytest.mark.parametrize(
    ("name", "example"),
    [("paper", "paper"), pytest.param("tutorial", "script", marks=pytest.mark.ray)],
)
def test_the_commands_give_the_output_shown_and_an_article(tmp_path, name, example):
    page = (ROOT / "docs" / f"{name}.md").read_text("utf-8")
    shutil.copytree(ROOT / "examples" / example, tmp_path, dirs_exist_ok=True)
    path = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
    main = f"{shlex.quote(sys.executable)} -c 'from sweeper.cli import main; main()'"
    commands = [f'sweeper() {{ {main} "$@"; }}', *COMMAND.findall(page)]
    done = subprocess.run(
        ["bash", "-e", "-c", "\n".join(commands)],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": str(ROOT), "PATH": path},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        encoding="utf-8",
    )
    assert done.returncode == 0, done.stderr
    # The digits may differ between machines, so only the words are held to the page.
    words = re.compile(r"[A-Za-z]+")
    blocks = "".join(re.findall(r"```console\n(.*?)```", page, re.S))
    assert words.findall(done.stdout) == words.findall(re.sub(COMMAND, "", blocks))
    log = (tmp_path / "article.log").read_text(errors="replace")
    assert "Output written" in log and "Overfull" not in log and "undefined" not in log
