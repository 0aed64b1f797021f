import io
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageOps

from sweeper_common.cache import CACHE_VARIABLE
from trainables.datasets import files
from trainables.datasets.images import prepared as images
from trainables.datasets.images import user_images
from trainables.datasets.images.ink import to_ink
from trainables.vae.config import MamlVaeConfig, VaeConfig
from trainables.vae.trainable import Vae

pytestmark = pytest.mark.usefixtures("project")

TINY = {"hidden_dim": 4, "latent_dim": 2, "iwae_samples": 2}
INK = Image.new("L", (56, 56))
ImageDraw.Draw(INK).line([(10, 8), (40, 20), (14, 46)], fill=255, width=6)


def plain(colour, mode="RGB"):
    return Image.new(mode, INK.size, colour)


def transparent(colour):
    return Image.merge("RGBA", [*plain(colour).split(), INK])


def reopened(image, format="png", **options):
    image.save(file := io.BytesIO(), format, **options)
    return Image.open(file)


def turned():
    exif = Image.Exif()
    exif[0x0112] = 6
    return reopened(INK.rotate(90), "jpeg", exif=exif, quality=95)


@pytest.mark.parametrize(
    "image",
    [
        ImageOps.invert(INK),
        ImageOps.invert(INK).convert("1"),
        Image.composite(plain("blue"), plain("wheat"), INK),
        Image.composite(plain("grey"), plain("darkgrey"), INK).convert("CMYK"),
        transparent("black"),
        transparent("white"),
        reopened(transparent("red"), "gif"),
        reopened(Image.fromarray(np.asarray(INK, np.uint16) * 200 + 900)),
        INK.resize((500, 500)),
        Image.merge(
            "LA", [ImageOps.invert(INK), ImageOps.expand(Image.new("L", (54, 54), 255), 1)]
        ),
        turned(),
    ],
)
def test_a_drawing_is_the_same_however_it_was_saved(image):
    expected = np.asarray(INK.resize((28, 28), Image.Resampling.BILINEAR)).ravel() > 127
    found = to_ink(image, 28, "auto").ravel() > 127
    assert (found != expected).sum() < 0.1 * expected.sum()


def test_shape_is_kept_thin_strokes_survive_and_the_shade_can_be_stated():
    wide = Image.new("L", (800, 400), 255)
    ImageDraw.Draw(wide).line([(0, 215), (800, 215)], fill=0, width=2)
    rows = (to_ink(wide, 28, "auto")[0] > 127).sum(1)
    assert len(rows) == 14 and list(rows.nonzero()[0]) == [7]
    assert to_ink(wide, 28, "light").mean() > 200


def drawings(count, seed=0):
    pixels = np.zeros((count, 8, 8), np.uint8)
    pixels[:, 1:-1, 1:-1] = 255 * (np.random.default_rng(seed).random((count, 6, 6)) < 0.4)
    return pixels


def write_folder(sizes, root="mine"):
    for index, (name, size) in enumerate(sizes.items()):
        Path(root, name).mkdir(parents=True)
        for number, pixels in enumerate(drawings(size, index)):
            Image.fromarray(pixels).save(f"{root}/{name}/{number}.{'PNG' if number else 'bmp'}")


def load(dataset="mine", **params):
    config = VaeConfig(dataset=dataset, image_size=8, batch_size=1, **params)
    return config.data_digest, images.read(config.prepared_file())


def sizes_of(splits):
    return [sorted(splits[name].sizes) for name in images.SPLITS]


def test_few_classes_are_each_divided_and_no_image_is_lost_or_shared():
    write_folder({"a": 10, "b": 23})
    _, splits = load()
    assert sizes_of(splits) == [[6, 15], [2, 4], [2, 4]]
    found = sorted(row.tobytes() for split in splits.values() for row in split.ink)
    assert found == sorted(row.tobytes() for row in [*drawings(10, 0), *drawings(23, 1)])


def test_many_classes_are_held_out_whole_and_given_splits_are_kept():
    write_folder({f"alphabet{i // 5}/letter{i}": 3 for i in range(26)})
    assert sizes_of(load()[1]) == [[3] * 16, [3] * 5, [3] * 5]
    write_folder({"Train/a": 4, "Train/b": 5, "valid/c": 2, "test/d": 1}, "given")
    assert sizes_of(load("given")[1]) == [[4, 5], [2], [1]]


def test_stray_files_are_named_and_change_nothing_but_a_new_image_does(caplog):
    write_folder({"a": 10, "b": 10})
    digest, _ = load()
    for stray in ("a/.DS_Store", "a/._1.PNG", "a/Thumbs.db", "README.md"):
        Path("mine", stray).write_text("?")
    shutil.move("mine/a/3.PNG", "mine/a/renamed.png")
    assert load()[0] == load()[0] == digest
    (note,) = caplog.messages
    assert "left out" in note and note.endswith(": README.md, a/Thumbs.db")
    INK.save("mine/b/new.png")
    assert load()[0] != digest
    assert sizes_of(load(data_digest=digest)[1])[0] == [6, 6]  # a run under way keeps its data


@pytest.mark.parametrize(
    "form",
    [
        lambda x: x,
        lambda x: x > 0,
        lambda x: x / 125 - 1,
        lambda x: x.reshape(-1, 64) / 255,
        lambda x: 255 - x[:, None].astype(int),
        lambda x: np.stack([x] * 3, -1),
        lambda x: np.stack([x] * 3, 1).astype(np.float32),
    ],
)
def test_an_npz_reads_like_the_folder(form):
    write_folder({"0": 10, "1": 12})
    pixels = np.concatenate([drawings(10, 0), drawings(12, 1)])
    np.savez("mine.npz", images=form(pixels), labels=[0] * 10 + [1] * 12)
    assert load("mine.npz")[0] == load()[0]


@pytest.mark.parametrize(
    ("arrays", "complaint"),
    [
        ({"a": drawings(9), "b": np.zeros(9)}, "needs an array called images.* has a, b"),
        ({"x_test": drawings(9)}, "no images for the train split"),
        ({"x": drawings(9), "y": np.eye(9)}, "9 images need one label each"),
        ({"x": drawings(9) * 0, "y": np.zeros(9)}, "every image of the train split is blank"),
        ({"x": drawings(9) * np.nan, "y": np.zeros(9)}, "finite numbers only"),
        ({"x": np.zeros((9, 10)), "y": np.zeros(9)}, r"shape \(9, 10\)"),
        ({"x": drawings(9), "y": np.array([None] * 9)}, r"cannot read y .*astype\(str\)"),
        ({"x": drawings(9), "y": [*"aaaaabbbb"]}, "needs 5 images .* unlike 'b'"),
    ],
)
def test_a_bad_npz_is_refused_with_the_cause(arrays, complaint):
    np.savez("mine.npz", **arrays)
    with pytest.raises(ValueError, match=complaint):
        load("mine.npz")


def test_a_bad_folder_is_refused_by_name(monkeypatch):
    with pytest.raises(ValueError, match="did you mean 'omniglot'"):
        load("omniglott")
    write_folder({"val/a": 5, "test/a": 5}, "halves")
    with pytest.raises(ValueError, match="no images for the train split"):
        load("halves")
    Path("empty").mkdir()
    with pytest.raises(ValueError, match="no images"):
        load("empty")
    write_folder({"train/a": 5, "val/a": 5, "test/a": 5, "samples": 5}, "extra")
    with pytest.raises(ValueError, match=r"test, train, val look like splits.*has samples"):
        load("extra")
    write_folder({"a": 10})
    Path("mine/a/cut.png").symlink_to("nowhere")
    with pytest.raises(ValueError, match=r"cut\.png is a link to nothing"):
        load()
    Path("mine/a/cut.png").unlink()
    Path("mine/a/cut.png").write_bytes(Path("mine/a/1.PNG").read_bytes()[:50])
    with pytest.raises(ValueError, match=r"a/cut\.png is not a readable image"):
        load()
    Path("mine/a/loop").symlink_to(Path("mine").absolute())
    with pytest.raises(ValueError, match="folders deep"):
        load()
    monkeypatch.setattr(user_images, "MAX_IMAGES", 9)
    with pytest.raises(ValueError, match="more than 9 files"):
        load("halves")


def test_a_class_too_small_for_a_task_is_named_and_can_be_left_out(caplog):
    write_folder({"big": 30, "large": 25, "tiny": 9})
    params = {"dataset": "mine", "support_size": 2, "query_size": 3, "tasks_per_step": 2}
    with pytest.raises(ValueError, match="the class 'tiny' of mine has as few as 1 drawings in"):
        MamlVaeConfig(**params)
    assert MamlVaeConfig(**params, min_class_size=25).data_digest
    assert "under min_class_size: 'tiny'" in caplog.text


def test_images_without_labels_do_for_a_vae_in_any_form():
    write_folder({"flat": 20})
    np.save("one.npy", drawings(20))
    np.savez("bare.npz", drawings(20))
    np.savez("named.npz", images=drawings(20) / 255)
    found = [load(name) for name in ("mine/flat", "one.npy", "bare.npz", "named.npz")]
    assert len({digest for digest, _ in found}) == 1
    assert sizes_of(found[0][1]) == [[12], [4], [4]]
    metrics = Vae({"dataset": "one.npy", "image_size": 8, "batch_size": 4} | TINY, 0).evaluate()
    assert "test_nll" in metrics and not [n for n in metrics if "acc" in n or "_adapted" in n]
    with pytest.raises(ValueError, match="maml_vae needs classes"):
        MamlVaeConfig(dataset="one.npy", support_size=1, query_size=1, tasks_per_step=1)


def test_a_given_test_split_is_kept_and_validation_comes_out_of_training(caplog):
    train, test = np.concatenate([drawings(10, 0), drawings(15, 1)]), drawings(3, 2)
    arrays = {"x_train": train, "y_train": [0] * 10 + [1] * 15, "x_test": test, "y_test": [0] * 3}
    np.savez("keras.npz", **arrays)
    np.savez(
        "med.npz", **{f"{k[2:]}_{'images' if 'x' in k else 'labels'}": arrays[k] for k in arrays}
    )
    Path("files").mkdir()
    for name, array in arrays.items():
        np.save(f"files/{name.capitalize()}.npy", array)
    write_folder({"train/0": 10, "train/1": 15, "test/0": 3})
    write_folder({"train/0": 10, "train/1": 15, "val/0": 3}, "untested")
    found = [load(name) for name in ("keras.npz", "med.npz", "files", "mine", "untested")]
    assert len({digest for digest, _ in found}) == 1
    splits = found[0][1]
    assert sizes_of(splits) == [[8, 12], [2, 3], [3]]
    assert {row.tobytes() for row in splits["test"].ink} == {row.tobytes() for row in test}
    assert caplog.messages == [
        "untested: it has no test split, so its validation images are used as one"
    ]


@pytest.mark.parametrize(("first", "val"), [(0, [1] * 25), (100, [5] * 5)])
def test_validation_has_new_classes_only_if_the_test_has(first, val):
    train = {"x_train": drawings(125), "y_train": np.arange(125) // 5}
    np.savez("mine.npz", **train, x_test=drawings(2), y_test=[first, first + 1])
    assert sizes_of(load("mine.npz")[1])[1] == val


@pytest.mark.parametrize(
    "form",
    [
        lambda x: x,
        lambda x: x / 255,
        lambda x: x.transpose(0, 3, 1, 2) / 127.5 - 1,
        lambda x: x.astype(int),
    ],
)
def test_a_likelihood_of_levels_gets_the_values_as_they_are(form):
    photos = np.random.default_rng(0).integers(100, 200, (10, 8, 8, 3), np.uint8)
    np.save("photos.npy", form(photos))

    def rows(**params):
        splits = load("photos.npy", likelihood="logistic", **params)[1]
        return sorted(row.tolist() for split in splits.values() for row in split.ink)

    assert rows(colour=True) == sorted(photos.transpose(0, 3, 1, 2).reshape(10, -1).tolist())
    assert rows() == sorted(np.ravel(Image.fromarray(x).convert("L")).tolist() for x in photos)


@pytest.mark.slow
def test_a_torchvision_dataset_reads_like_its_arrays(monkeypatch):
    raw, arrays = Path("data/MNIST/raw"), {}
    raw.mkdir(parents=True)
    for stem, split, count in (("train", "train", 20), ("t10k", "test", 4)):
        x, y = drawings(count, count), np.arange(count, dtype=np.uint8) % 2
        arrays |= {f"x_{split}": x, f"y_{split}": y}
        for name, array in (("images-idx3", x), ("labels-idx1", y)):
            header = np.array([2048 + array.ndim, *array.shape], ">i4").tobytes()
            (raw / f"{stem}-{name}-ubyte").write_bytes(header + array.tobytes())
    np.savez("mine.npz", **arrays)
    monkeypatch.setenv(files.DATA_VARIABLE, "data")
    monkeypatch.setenv(CACHE_VARIABLE, str(Path("cache").absolute()))
    monkeypatch.setattr("torchvision.datasets.MNIST.mirrors", [])
    monkeypatch.setattr("torchvision.datasets.KMNIST.mirrors", [])
    assert load("torchvision:MNIST")[0] == load("mine.npz")[0]
    for name, complaint in (
        ("MNSIT", "did you mean 'MNIST'"),
        ("ImageFolder", "no plain train and test parts"),
        ("KMNIST", "(?s)cannot download.*SWEEPER_DATA_DIR"),
    ):
        with pytest.raises(ValueError, match=complaint):
            load(f"torchvision:{name}")


@pytest.mark.parametrize(
    "spoil",
    [lambda x: 1.7e9 + x, lambda x: 1e6 + x, lambda x: 1e-50 * x, lambda x: 2**60 + (x > 0)],
)
def test_a_column_that_float32_would_blur_is_refused_with_its_cure(spoil):
    x = np.random.default_rng(0).normal(size=(50, 3))
    x = x.astype((column := spoil(x[:, 1])).dtype)
    x[:, 1] = column
    np.save("x.npy", x)
    with pytest.raises(ValueError, match=r"x\[:, 1\].*[Ss]ubtract"):
        load("x.npy", likelihood="gaussian")


def test_columns_that_float32_holds_well_enough_are_kept():
    noise = np.random.default_rng(0).normal(size=50)
    x = np.stack([1e3 + noise, 1.7e9 + 1e6 * noise, 1e7 + noise.round(), 0 * noise + 0.1, noise], 1)
    np.save("x.npy", x)
    assert sizes_of(load("x.npy", likelihood="gaussian")[1]) == [[30], [10], [10]]
