"""Each run works in its own view of the project, and what it writes there stays with it."""

import json
import os
import random
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import analysis
import sweeper
from sweeper.project import snapshot
from sweeper.worker.workspace import Workspace
from tests.support import cli, started, wait_for, write_spec

pytestmark = pytest.mark.usefixtures("project")
FORMS = pytest.mark.parametrize("form", ["here", "forked", "command"])


def run(out="out", **spec):
    return sweeper.run(spec, out, in_process=True)


def run_body(form, body, **spec):
    """Sweep a function's body, which sees `seed`, in one of the forms that a run can have."""
    text = "import json, os, pathlib, shutil, subprocess, sys\nfrom pathlib import Path\n"
    text += "def f(config, seed):\n" + "".join(f"    {line}\n" for line in body)
    text += "if __name__ == '__main__': print(json.dumps(f({}, int(sys.argv[1]))))"
    Path("model.py").write_text(text)
    if form == "command":
        return run(command="python model.py ${seed}", **spec)
    return run(trainable="model.py:f", **spec, **{"timeout": 600} if form == "forked" else {})


def write(files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)


def contents(folder):
    files = [f for f in Path(folder).rglob("*") if f.is_file() and "__pycache__" not in f.parts]
    return {str(file.relative_to(folder)): file.read_bytes() for file in files}


@FORMS
def test_a_run_sees_the_project_as_it_was_and_its_files_end_up_in_its_folder(form):
    write({"log.txt": "old\n", "gone.txt": "", "../data/n.txt": "7", "logs/kept.txt": "kept"})
    body = [
        "found = {'before': len(os.listdir('logs')), 'n': int(open('../data/n.txt').read())}",
        "os.remove('gone.txt')",
        "print(seed, file=open('log.txt', 'a'))",
        "Path('logs/new.txt').write_text(str(seed)), Path('../data/n.txt').write_text('0')",
        "return found | {'lines': len(open('log.txt').readlines())}",
    ]
    rows = run_body(form, body, seeds=2)
    assert rows[["before", "n", "lines"]].to_numpy().tolist() == [[1, 7, 2]] * 2
    assert contents(f"out/files/{rows['run_id'][1]}/work") == {
        "log.txt": b"old\n1\n",
        "logs/new.txt": b"1",
        "__up__/data/n.txt": b"0",
    }
    assert [Path(n).read_text() for n in ("log.txt", "gone.txt", "../data/n.txt")] == [
        "old\n",
        "",
        "7",
    ]
    assert os.listdir("logs") == ["kept.txt"]


@pytest.mark.parametrize("name", ["env__up__1.txt", "a..b.txt", "../above.txt"])
def test_a_runs_file_comes_back_under_its_own_name(tmp_path_factory, name):
    scratch, folder = tmp_path_factory.mktemp("scratch"), Path.cwd()
    taken = snapshot.take(folder, folder, [], scratch)
    first, second = (Workspace.create(scratch / home, taken) for home in "ab")
    Path(f"{first.top}{folder}/{name}").write_text("kept")
    first.take_out(scratch / "run")
    second.put_in(scratch / "run")
    assert Path(f"{second.top}{folder}/{name}").read_text() == "kept"


def test_metrics_are_found_where_a_script_writes_them():
    body = [
        "os.makedirs('runs/x')",
        "Path('runs/x/metrics.json').write_text(json.dumps({'acc': seed + 1}))",
        "sys.exit()",
    ]
    write({"runs/older/metrics.json": '{"acc": 9, "other": 9}'})
    rows = run_body("command", body, seeds=2)
    assert (list(rows["acc"]), "other" in rows) == ([1, 2], False)


def test_shared_folders_and_the_project_itself_are_the_ways_out(capsys):
    body = [
        "os.makedirs('data', exist_ok=True)",
        "found = os.path.exists('data/big')",
        "found or Path('data/big').write_bytes(bytes(2**20))",
        "return {'found': int(found)}",
    ]
    assert list(run_body("here", body, seeds=2)["found"]) == [0, 0]
    assert "add `shared: [data]` to the spec" in capsys.readouterr().err
    for out, way in enumerate([{"shared": ["data"]}, {"workdir": "project"}]):
        assert list(run_body("here", body, seeds=2, out=str(out), **way)["found"]) == [0, 1]
        shutil.rmtree("data")


@FORMS
@pytest.mark.slow
def test_a_file_too_large_to_copy_is_not_written_through(form, monkeypatch):
    monkeypatch.setattr(snapshot, "MOST_BYTES", 20_000)
    monkeypatch.setattr(snapshot, "MOST_OF_ONE_FOLDER", 5)
    write({"big.txt": "x" * 30_000} | {f"many/{n}.txt": "x" for n in range(10)})
    body = [
        "for name in ('big.txt', 'many/1.txt', 'many/new.txt'): print(file=open(name, 'a'))",
        "return {n: os.path.getsize(n + '.txt') for n in ('big', 'many/1', 'many/new')}",
    ]
    rows = run_body(form, body, seeds=2)
    assert rows[["big", "many/1", "many/new"]].to_numpy().tolist() == [[30_001, 2, 1]] * 2
    assert (os.path.getsize("big.txt"), len(os.listdir("many"))) == (30_000, 10)


@FORMS
@pytest.mark.slow
def test_linked_files_are_listed_moved_and_resolved_as_the_runs_own(form, monkeypatch):
    monkeypatch.setattr(snapshot, "MOST_OF_ONE_FOLDER", 5)
    write({f"data/train/{n % 2}/{n}.txt": "x" for n in range(10)} | {"cache/a/b.txt": ""})
    body = [
        "found = {'walk': sum(len(files) for _, _, files in os.walk('data'))}",
        "found['rglob'] = len(list(Path().rglob('*.txt')))",
        "shutil.move('data/train/0/0.txt', 'moved'), os.rename('data/train/1', 'ones')",
        "os.symlink('data/train/0/2.txt', 'alias')",
        "paths = ['moved', 'ones/1.txt', 'alias', Path('data/train/0/4.txt').resolve()]",
        "for path in paths: print(file=open(path, 'a'))",
        "found['sizes'] = sum(map(os.path.getsize, paths))",
        "shutil.rmtree('data'), shutil.rmtree('ones')",
        "return found",
    ]
    before, rows = contents("data"), run_body(form, body, seeds=2, shared=["cache"])
    assert rows[["walk", "rglob", "sizes"]].to_numpy().tolist() == [[10, 11, 8]] * 2
    assert contents("data") == before


def test_find_sees_linked_files(monkeypatch):
    monkeypatch.setattr(snapshot, "MOST_OF_ONE_FOLDER", 5)
    write({f"data/{n % 2}/{n}.txt": "x" for n in range(10)})
    write({"t.sh": """echo '{"n":' $(find data -type f | wc -l) }"""})
    assert list(run(command="sh t.sh")["n"]) == [10]


def test_a_checkpoint_that_was_left_in_the_project_is_pointed_out(capsys):
    write({"last.ckpt": "99"})
    run_body("here", ["Path('last.ckpt').write_text(open('last.ckpt').read())", "return {'y': 1}"])
    assert "they all resume from it" in capsys.readouterr().err


def test_no_run_counts_that_could_see_what_another_program_wrote_through_a_link(monkeypatch):
    monkeypatch.setattr(snapshot, "MOST_BYTES", 20_000)
    write({"big.txt": "x" * 30_000})
    write({"t.sh": """[ $1 = 1 ] && echo >> big.txt; echo '{"n":' $(wc -c < big.txt) }"""})
    rows = run(command="sh t.sh ${seed}", seeds=3)
    assert list(rows["status"]) == ["completed", "failed", "failed"]
    assert "big.txt changed while this run could use it" in rows["error"][2]


@pytest.mark.parametrize("harm", ["rm data/0/0.txt", "echo >> data/0/0.txt; rm -r data"])
@pytest.mark.slow
def test_other_harm_to_a_linked_folder_is_noticed(harm, monkeypatch):
    monkeypatch.setattr(snapshot, "MOST_OF_ONE_FOLDER", 5)
    write({f"data/0/{n}.txt": "x" for n in range(10)} | {"t.sh": harm + """; echo '{"n": 1}'"""})
    assert "changed while this run could use it" in run(command="sh t.sh")["error"][0]


def test_a_large_folder_is_neither_copied_nor_walked(tmp_path):
    (images := Path("data/images")).mkdir(parents=True)
    for n in range(snapshot.MOST_OF_ONE_FOLDER + 1):
        (images / str(n)).touch()
    with open("data/huge.bin", "wb") as file:
        file.truncate(100 * 2**30)
    taken = snapshot.take(Path.cwd(), Path.cwd(), [], tmp_path)
    inside = {os.path.relpath(p): k for p, k in taken.entries.items() if "/project/data/" in p}
    assert inside == {"data/images": "link", "data/huge.bin": "link"}
    body = ["return {'n': len(os.listdir('data/images')), 'y': os.path.getsize('data/huge.bin')}"]
    assert run_body("here", body)[["n", "y"]].to_numpy().tolist() == [[3_001, 100 * 2**30]]
    os.remove("data/huge.bin")


@pytest.mark.slow
@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL], ids=["stop", "kill"])
def test_what_a_run_wrote_is_there_again_after_an_interruption(how):
    script = """rm -f gone; echo x >> state/attempts
    [ -e $SWEEPER_PROJECT_DIR/waiting ] || { touch $SWEEPER_PROJECT_DIR/waiting; sleep 60; }
    echo '{"attempts":' $(wc -l < state/attempts) }"""
    write({"t.sh": script, "state/attempts": ""})
    spec = write_spec(command="sh t.sh")
    with started("run", spec, "--out", "out", "--in-process") as driver:
        wait_for(Path("waiting").exists)
        driver.send_signal(how)
        driver.wait(30)
    assert list(sweeper.resume("out", in_process=True)["attempts"]) == [2]


# It makes the moves that it is given, and goes on from its own checkpoint. A move and its
# checkpoint are one step as far as a stop goes.
PLAYER = """
import hashlib, json, os, shutil, signal, sys, time
from pathlib import Path
moves, mine = json.loads(Path("moves.json").read_text())[int(sys.argv[1])], sys.argv[1]
state = Path("checkpoints/last.json")
done, seen = json.loads(state.read_text()) if state.exists() else (0, "")
for verb, name, other in moves[done:]:
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
    file = Path(name)
    for path in (file, Path(other)):
        path.parent.mkdir(parents=True, exist_ok=True)
    if verb == "write":
        file.write_text(mine + seen)
    elif verb == "append":
        print(mine, file=file.open("a"))
    elif verb == "shell":
        os.system(f"echo {mine} >> {name}")
    elif verb == "remove":
        file.unlink(missing_ok=True)
    elif verb == "rename" and file.exists():
        file.replace(other)
    elif verb == "clear":
        shutil.rmtree("logs", ignore_errors=True)
    found = [Path(other).read_text() if Path(other).exists() else None]
    found += sorted(str(f) for top in ("logs", "data") for f in Path(top).rglob("*"))
    done, seen = done + 1, hashlib.sha256(repr([seen, found]).encode()).hexdigest()[:8]
    state.parent.mkdir(exist_ok=True)
    state.write_text(json.dumps([done, seen]))
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGTERM])
    if "TICKS" in os.environ:
        print(mine, file=open(os.environ["TICKS"], "a"))
        time.sleep(0.05)
print(json.dumps({"seen": int(seen, 16)}))
"""


@pytest.mark.slow
@pytest.mark.ray
def test_scripts_with_fixed_paths_give_what_they_give_alone(project, tmp_path):
    rng, ticks = random.Random(0), tmp_path / "ticks"
    names = ["best.pt", "notes.txt", "data/a.csv", "data/b.csv", "logs/old/a.txt", "logs/new/b.txt"]
    verbs = ["write", "append", "shell", "remove", "rename", "clear", "read"]
    moves = [[(rng.choice(verbs), *rng.sample(names, 2)) for _ in range(20)] for _ in range(10)]
    write({"play.py": PLAYER, "moves.json": json.dumps(moves)} | dict.fromkeys(names[1:5], "old"))
    spec = write_spec(command="python play.py ${seed}", seeds=len(moves), resources={"cpu": 1})
    before, alone = contents(project), []
    for seed in range(len(moves)):
        copy = shutil.copytree(project, tmp_path / f"copy-{seed}")
        printed = subprocess.check_output([sys.executable, "play.py", str(seed)], cwd=copy)
        alone.append(json.loads(printed)["seen"])
    env = os.environ | {"TICKS": str(ticks), "RAY_OVERRIDE_RESOURCES": '{"CPU": 2}'}
    ticks.touch()
    for count in (50, 130):
        with started("run", spec, "--out", tmp_path / "out", env=env) as driver:
            wait_for(lambda count=count: len(ticks.read_text().split()) >= count, 200)
            driver.send_signal(signal.SIGTERM)
            assert driver.wait(60) == 3
    cli("resume", tmp_path / "out", env=env)
    assert list(analysis.load(tmp_path / "out").sort_values("seed")["seen"]) == alone
    order = ticks.read_text().split()
    assert order != sorted(order)  # Two did run at once.
    assert len(order) <= 200  # No move was made twice.
    assert contents(project) == before
