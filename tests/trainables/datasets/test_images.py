import os

import numpy as np
import pytest

from trainables.datasets import files, images


def assert_layout(name, splits):
    layout = images.LAYOUTS[name]
    assert {split: (ink.shape, ink.dtype) for split, ink in splits.items()} == {
        split: ((layout.classes[split], layout.drawings[split], layout.pixels), np.uint8)
        for split in images.SPLITS
    }


def test_digits_need_no_files_and_no_drawing_is_in_two_splits():
    splits = images.load("digits")
    assert_layout("digits", splits)
    assert images.prepare("digits") == []
    drawings = np.concatenate(list(splits.values()), axis=1).reshape(-1, 64)
    assert len(np.unique(drawings, axis=0)) == len(drawings)
    assert (drawings.min(), drawings.max()) == (0, 255)


def test_a_process_reads_a_dataset_once_and_cannot_alter_it():
    assert images.load("digits") is images.load("digits")
    with pytest.raises(ValueError, match="read-only"):
        images.load("digits")["train"][0] = 0


@pytest.mark.skipif(
    not (os.environ.get(files.DATA_VARIABLE) and files.placed("omniglot/images_background.zip")),
    reason=f"Omniglot is not under {files.DATA_VARIABLE}",
)
def test_omniglot_has_the_known_ink(monkeypatch, tmp_path):
    monkeypatch.setenv(files.CACHE_VARIABLE, str(tmp_path))
    splits = images.load("omniglot")
    assert_layout("omniglot", splits)
    ink = {split: (drawings / 255 > 0.5).sum() for split, drawings in splits.items()}
    assert ink == {"train": 1_255_564, "val": 226_896, "test": 558_989}
