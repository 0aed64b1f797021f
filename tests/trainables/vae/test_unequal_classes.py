"""A held-out mean is one over images, although tasks leave some images of a class out."""

import numpy as np
import pytest

from trainables import parts
from trainables.vae import epochs, evaluation
from trainables.vae.trainable import MamlVae, Vae

SIZES = [39, 20, 45]  # They fill one, one and two tasks.


@pytest.fixture
def unequal(project, small):
    """All images of a class are alike, so it does not matter which of them a task scores."""
    shapes = np.zeros((3, 8, 8), np.uint8)
    shapes[0, 1:7, 1:7] = shapes[1, 3, 3] = shapes[2, 2:4, 2:6] = 255
    arrays = {}
    for split, sizes in {"train": [20, 160, 20], "val": SIZES, "test": SIZES[::-1]}.items():
        labels = np.repeat(range(3), sizes)
        arrays |= {f"x_{split}": shapes[labels], f"y_{split}": labels}
    np.savez("mine.npz", **arrays)
    return small | {"dataset": "mine.npz", "image_size": 8, "both_nlls": True}


def blind(kind, config, seed=0):
    """Return a run with a negligible step, whose decoder ignores z and expects little ink."""
    run = kind(config | {"inner_lr" if kind is MamlVae else "adapt_lr": 1e-9}, seed)
    for model in (run.model, run.best):
        for parameter in model.parameters():
            parameter.data.zero_()
        model.network.parts()["decoder"][-1].data.fill_(-3)
    return run


@pytest.mark.parametrize("stacked", [False, True])
def test_a_step_that_changes_nothing_leaves_each_mean_as_it_is(kind, unequal, stacked):
    expected = blind(Vae, unequal).evaluate()
    runs = [blind(kind, unequal, seed) for seed in range(2)]
    for row in kind.stack(runs).evaluate() if stacked else [runs[0].evaluate()]:
        for split in ("val", "test"):
            for name in ("loss", "neg_elbo", "distortion", "nll", "bits_per_dim"):
                assert row[f"{split}_{name}"] == pytest.approx(expected[f"{split}_{name}"], 1e-5)
            assert row[f"{split}_nll_adapted"] == pytest.approx(expected[f"{split}_nll"], 1e-5)


def test_the_history_and_the_choice_of_a_step_have_the_same_mean(monkeypatch, unequal):
    expected = pytest.approx(blind(Vae, unequal).evaluate()["val_loss"], 1e-5)
    run = blind(MamlVae, unequal | {"lr": 1e-30})
    assert run.step()["val_loss"] == MamlVae.stack([run]).step()[0]["val_loss"] == expected
    found, mean_terms = [], epochs.mean_terms
    monkeypatch.setattr(evaluation, "ADAPT_LRS", (1e-9,))
    monkeypatch.setattr(epochs, "mean_terms", lambda *a: found.append(mean_terms(*a)) or found[-1])
    (plain := Vae(unequal, 0)).load_weights(run.weights())
    plain.evaluate()
    assert float(found[0].loss(1)) == expected


def test_what_an_earlier_version_saved_of_its_own_means_is_not_used(unequal):
    (run := blind(MamlVae, unequal | {"lr": 1e-30, "warmup_epochs": 0})).step()
    state, expected = run.state_dict(), run.progress.best_loss
    state["progress"]["best_loss"] = 1.0
    run.load_state_dict({name: state[name] for name in ("model", "best", "adam", "progress")})
    assert run.progress.best_loss == expected
    with parts.recording(0, {"val_nll/Maml/cpu/0": None}):
        assert run.evaluate()["val_nll"] == pytest.approx(expected, 1e-5)


@pytest.mark.slow
def test_the_weights_do_not_wait_for_the_device(meta, unequal):
    assert MamlVae(unequal, 0).run_epoch(1)["val_loss"].is_meta
