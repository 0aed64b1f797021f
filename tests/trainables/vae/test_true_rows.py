"""A row's numbers mean what its columns say."""

import math

import numpy as np
import pytest
import torch
from PIL import Image

import analysis
import sweeper
from sweeper.api import planned
from trainables.datasets.images import user_images
from trainables.declaration import Declaration
from trainables.vae import epochs
from trainables.vae.config import VaeConfig
from trainables.vae.trainable import Vae

pytestmark = pytest.mark.usefixtures("project")
FACES = np.random.default_rng(0).integers(1, 256, (50, 28, 20), np.uint8)


@pytest.fixture
def faces(project, small):
    np.save("faces.npy", FACES)
    return small | {"dataset": "faces.npy", "likelihood": "logistic", "batch_size": 10}


@pytest.mark.parametrize("given", [{}, {"warmup_epochs": 10}])
def test_a_shortened_run_reaches_the_beta_that_its_row_names(monkeypatch, small, given):
    del small["warmup_epochs"]
    row = Declaration("vae").resolve(small | given | {"max_epochs": 4, "batch_size": 1000})
    betas, step = [], epochs.gradient_step
    monkeypatch.setattr(epochs, "gradient_step", lambda *a: (betas.append(a[3]), step(*a))[1])
    history = list(iter(Vae(row, 0).step, None))
    assert betas == [0.25, 0.5, 0.75, row["beta"]] and row["warmup_epochs"] == 4
    assert [epoch["train_beta"] for epoch in history] == betas


def test_rectangles_are_scored_as_they_are(faces):
    (run := Vae(faces, 0)).step()
    model = Vae.from_weights(run.config.model_dump(), run.weights())
    assert model.nll(FACES).shape == (50,) and model.sample(2).shape == (2, 28, 20)
    kept = torch.cat([split.images for split in model.splits.values()])
    assert sorted((255 * kept).round().tolist()) == sorted(FACES.tolist())
    final = run.evaluate()
    assert final["test_bits_per_dim"] == pytest.approx(final["test_nll"] / (560 * math.log(2)))
    assert final["test_bits_per_dim"] > 8  # Noise cannot be compressed.
    assert run.pictures()["samples"].shape == (4 * 30, 10 * 22)


def test_images_of_several_shapes_are_padded_aloud_and_have_no_bits_per_dim(project, faces, caplog):
    (folder := project / "mixed").mkdir()
    for index, face in enumerate(FACES):
        Image.fromarray(face if index else face.T).save(folder / f"{index}.png")
    run = Vae(faces | {"dataset": "mixed"}, 0)
    assert run.config.lengths == (28, 28) and "padded to 28 × 28" in caplog.text
    assert "test_bits_per_dim" not in run.evaluate()


def test_a_stored_run_on_padded_rectangles_still_finds_its_images(faces):
    stored = VaeConfig(**faces, data_digest="180b5dd35c2b")  # from the release that padded them
    assert user_images.describe(stored.prepared_file()).digest == stored.data_digest
    assert "test_bits_per_dim" not in Vae(stored.model_dump(), 0).evaluate()


@pytest.mark.slow
def test_a_loaded_vae_adapts_by_the_step_that_its_run_chose(small):
    params = small | {
        "prior": "pseudo_inputs",
        "both_nlls": True,
        "max_epochs": 6,
        "iwae_samples": 50,
    }
    sweeper.run({"name": "one", "trainable": "vae", "params": params, "seeds": 1}, in_process=True)
    row = analysis.load("sweeps/one").iloc[0]
    model = sweeper.load_model(row)
    tasks = model.splits["test"].images.view(20, 20, 8, 8)
    found = torch.cat([model.adapt(task[:5]).nll(task[5:]) for task in tasks]).mean()
    assert row["test_nll_adapted"] < row["test_nll"] - 1
    assert found == pytest.approx(row["test_nll_adapted"], abs=0.3)
    chosen = model.adapt(tasks[0, :5], lr=row["adapted_lr"])
    assert model.adapt(tasks[0, :5]).nll(tasks[0]).equal(chosen.nll(tasks[0]))


@pytest.mark.parametrize(
    ("best", "patience", "flag"), [(20, 50, 1), (19, 50, 1), (18, 50, 0), (15, 1, 0)]
)
def test_a_run_is_flagged_if_it_was_cut_off_while_it_improved(small, best, patience, flag):
    run = Vae(small | {"max_epochs": 20, "patience": patience}, 0)
    while not run.is_finished():
        run.end_epoch({"train_loss": 1, "val_loss": abs(run.progress.epochs + 1 - best)})
    assert run.final_metrics({}) == {"best_epoch": best, "still_improving": flag}


def test_the_training_rate_is_the_part_of_the_loss_that_beta_weighs(kind, small):
    frozen = small | {"lr": 1e-30, "warmup_epochs": 0} | ({} if kind is Vae else {"inner_lr": 0})
    one, three = (kind(frozen | {"beta": beta}, 0).step() for beta in (1, 3))
    assert one["train_rate"] == pytest.approx((three["train_loss"] - one["train_loss"]) / 2, 1e-4)


def test_a_search_over_the_length_shortens_the_warm_up_of_short_runs_only():
    search = {"space": {"max_epochs": {"choice": [20, 4]}}, "minimize": "val_nll", "budget": 4}
    spec = {"name": "one", "trainable": "vae", "params": {"warmup_epochs": 10}, "search": search}
    with planned(spec) as plan:
        (cell,) = plan.configurations
        assert [plan.resolve(cell, {"max_epochs": n})["warmup_epochs"] for n in (20, 4)] == [10, 4]
