import subprocess
import sys

import pytest

from sweeper_common.errors import InputError
from trainables import archive, builtin, context


def test_a_misspelt_name_gets_a_hint():
    with pytest.raises(InputError, match="did you mean 'maml_vae'"):
        builtin.target_of("maml-vae")


@pytest.mark.parametrize("name", builtin.BUILTINS)
def test_kept_weights_give_the_final_metrics_again(monkeypatch, name):
    monkeypatch.setenv(context.DEVICE_VARIABLE, "cpu")
    config = {"max_iterations": 3} if name.endswith("gp") else {}
    if name.endswith("vae"):
        config = {"dataset": "digits", "hidden_dim": 8, "max_epochs": 2, "iwae_samples": 3}
        config |= {"few_shot_tasks": 10}
    trained, fresh = (builtin.target_of(name)(config, 1) for _ in range(2))
    list(iter(trained.step, None))
    fresh.load_weights(archive.loads(archive.dumps(trained.weights())))
    final = trained.evaluate()
    of_training = {"best_epoch", "still_improving", "iterations"}
    assert fresh.evaluate() == {k: final[k] for k in final.keys() - of_training}


PRELOADED = """
import os, sys, psutil, numpy, pyarrow  # The record needs pyarrow, whose allocator has a thread.
from trainables import archive, builtin
small = {"dataset": "digits", "channels": 2, "hidden_dim": 4, "max_epochs": 1, "iwae_samples": 2}
small |= {"few_shot_tasks": 2, "prior": "vamp"}
def threads_after_a_fork():  # OpenBLAS ends its own at a fork, so they do no harm.
    os.waitpid(os.fork() or os._exit(0), 0)
    return psutil.Process().num_threads()
for name in builtin.BUILTINS:
    target = builtin.target_of(name)
    config = small if "vae" in name else {"max_iterations": 1} if "gp" in name else {}
    threads = threads_after_a_fork()
    target.Config.preload(config)
    assert threads_after_a_fork() == threads, name
    assert not sys.modules["torch"].cuda.is_initialized()
    loaded, load, numpy.load = set(sys.modules), numpy.load, None
    run = target(config, 0)
    run.step(), run.evaluate(), getattr(run, "pictures", int)(), archive.dumps(run.state_dict())
    numpy.load = load
    assert len(late := set(sys.modules) - loaded) < 5, (name, late)
"""


@pytest.mark.slow
def test_after_preloading_a_run_has_no_data_to_read_and_nothing_large_to_import(monkeypatch):
    monkeypatch.setenv(context.DEVICE_VARIABLE, "cpu")
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    subprocess.run([sys.executable, "-c", PRELOADED], check=True)
