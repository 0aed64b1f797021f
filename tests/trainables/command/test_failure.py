"""The one-line cause of a failed command, from what real programs print."""

import sys
from pathlib import Path

import pytest

from trainables.command import Command
from trainables.command.process import error_line
from trainables.metrics import RunFailed

TYPER = "import typer\napp = typer.Typer()\n@app.command()\ndef main(n: int = 0): 1 / n\napp()"
HYDRA = "import hydra\n@hydra.main(version_base=None)\ndef main(config): 1 / 0\nmain()"
TORCHRUN = ["-m", "torch.distributed.run", "--master-addr=127.0.0.1", "--master-port=0"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("source", "words", "why"),
    [
        (TYPER, ["a.py", "--lr=1"], "Error: No such option: --lr"),
        (TYPER, ["a.py"], "ZeroDivisionError: division by zero"),
        (HYDRA, ["a.py"], "ZeroDivisionError: division by zero"),
        (HYDRA, ["a.py", "lr=1"], "Key 'lr' is not in struct"),
        ("raise KeyError('lr')", [*TORCHRUN, "a.py"], "KeyError: 'lr'"),
    ],
    ids=["box", "boxed traceback", "hydra", "hydra override", "torchrun"],
)
def test_the_first_line_of_a_failure_is_its_cause(folder, source, words, why):
    Path("a.py").write_text(source)
    with pytest.raises(RunFailed) as failure:
        list(Command([sys.executable, *words])({}, 0))
    assert str(failure.value).splitlines()[0].partition(": ")[2].startswith(why)


@pytest.mark.parametrize(
    ("stderr", "why"),
    [
        ("usage: a.py [-h]\na.py: error: unrecognized: --x", "a.py: error: unrecognized: --x"),
        ("RuntimeError: CUDA error: assert\nCompile with X.", "RuntimeError: CUDA error: assert"),
        ("[rank1]: OSError: full\nwandb: Find logs at: x", "OSError: full"),
        ("KeyError: 1\nException ignored in: <f>\nAttributeError: x", "KeyError: 1"),
        ("Error in f(x) :\n  no object\nExecution halted", "Error in f(x) : no object"),
        (
            "╭─ Unknown ─╮\n│ no option │\n│ --x │\n│ ─── │\n│ See -h │\n╰──╯",
            "Unknown: no option --x",
        ),
        ("ValueError: retrying\n" + "step\n" * 40 + "no data\n=====", "no data"),
        ("=====", "====="),
    ],
)
def test_what_follows_an_error_is_passed_over(stderr, why):
    assert error_line(stderr.splitlines()) == why
