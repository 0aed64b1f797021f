"""Which split an image is in depends on the source alone, and stored runs keep theirs."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from sweeper_common.cache import CACHE_VARIABLE
from trainables.datasets.images import prepared
from trainables.vae.config import VaeConfig
from trainables.vae.trainable import Vae

pytestmark = pytest.mark.usefixtures("project")

LEVELS = {"likelihood": "logistic"}
SETTINGS = [{"image_size": 12}, {"ink": "dark"}, LEVELS, LEVELS | {"colour": True}]
SETTINGS += [{"likelihood": "gaussian", "image_size": 20}]
TINY = {"hidden_dim": 4, "latent_dim": 2, "batch_size": 10, "warmup_epochs": 0}


def write(form):
    """Write 30 images, each of which has a bar of its own length, and return the dataset."""
    bars = np.zeros((30, 48, 32 if form == "rectangles" else 48), np.uint8)
    for index, bar in enumerate(bars):
        bar[4 : 14 + index, 8:24] = 200
    if form in ("folder", "mixed"):
        Path("mine").mkdir()
        for index, bar in enumerate(bars):
            is_cut = form == "mixed" and index == 0
            Image.fromarray(bar[:, :36] if is_cut else bar).save(f"mine/{index}.png")
        return "mine"
    arrays = {"x": bars}
    if form == "floats":
        arrays = {"x": bars / 255 + np.linspace(0, 0.1, 48)}
    elif form == "flat":
        arrays = {"x": bars.reshape(30, -1) / 255}
    elif form == "given":
        arrays = {"x_train": bars[:20], "x_test": bars[20:]}
    np.savez("mine.npz", **arrays)
    return "mine.npz"


def order(dataset, **params):
    """Return the images of all splits in their order, each as its rank by the amount of ink."""
    splits = prepared.read(VaeConfig(dataset=dataset, **TINY, **params).prepared_file())
    amounts = np.concatenate([split.ink.sum(1, float) for split in splits.values()])
    return (-amounts if params.get("ink") == "dark" else amounts).argsort().argsort().tolist()


@pytest.mark.parametrize("form", ["squares", "rectangles", "floats", "flat", "given", "folder"])
def test_no_setting_moves_an_image(form):
    dataset = write(form)
    expected = order(dataset, **LEVELS, image_size=48)
    for params in [{}, *SETTINGS]:
        assert order(dataset, **params) == expected


def test_images_that_are_the_same_drawing_are_split_by_their_own_values():
    shades = np.arange(20, 220, 5, dtype=np.uint8)[:, None, None] * np.ones((8, 8), np.uint8)
    np.save("plain.npy", shades)
    np.save("reversed.npy", shades[::-1])
    expected = order("plain.npy", **LEVELS)
    assert order("plain.npy", **LEVELS, colour=True) == expected
    assert order("reversed.npy", **LEVELS, image_size=8) == expected


def test_vectors_that_would_be_much_the_same_drawings_are_split_at_random():
    x = np.random.default_rng(0).normal(size=(1000, 4))
    np.save("x.npy", x + np.array([1000, 0, 0, 0]))
    config = VaeConfig(dataset="x.npy", likelihood="gaussian")
    for split in prepared.read(config.prepared_file()).values():
        assert split.ink[:, 1:].mean(0) == pytest.approx(0, abs=0.25)
        assert split.ink[:, 1:].std(0) == pytest.approx(1, abs=0.2)


@pytest.mark.parametrize(
    ("form", "digest"),
    [
        ("squares", "f1045f39b9db"),
        ("rectangles", "dcbcb1882c1d"),
        ("floats", "518c3b200e41"),
        ("flat", "88eb0d731ea7"),
        ("given", "303e9e97933b"),
        ("folder", "f1045f39b9db"),
        ("mixed", "2feed9963c49"),
    ],
)
def test_the_default_settings_keep_their_digest(form, digest):
    assert VaeConfig(dataset=write(form), **TINY).data_digest == digest


@pytest.mark.parametrize(
    ("form", "params", "digest"),
    [
        ("squares", {"image_size": 12}, "d07616e8abfd"),
        ("floats", LEVELS | {"colour": True}, "1f6df291e6bc"),
        ("given", {"ink": "dark"}, "dca8775c24c1"),
        ("mixed", LEVELS, "f19cf8a11368"),
        ("rectangles", LEVELS, "6944a59e9136"),
        ("rectangles", {}, "eca3d4ef3398"),
    ],
)
def test_a_stored_run_keeps_its_splits_without_the_cache(monkeypatch, form, params, digest):
    """The digests are those of the release that ordered images by their prepared pixels."""
    config = TINY | params | {"dataset": write(form)}
    assert VaeConfig(**config).data_digest != digest
    config["data_digest"] = digest
    (run := Vae(config, 0)).step()
    monkeypatch.setenv(CACHE_VARIABLE, str(Path("second").absolute()))
    (resumed := Vae(config, 0)).load_state_dict(run.state_dict())
    assert resumed.step()["val_loss"] > 0
    monkeypatch.setenv(CACHE_VARIABLE, str(Path("third").absolute()))
    found = Vae.from_weights(config, run.weights()).splits["test"].images
    assert (found > 0.5).sum() == (run.feed.images.splits["test"].ink > 127).sum()
