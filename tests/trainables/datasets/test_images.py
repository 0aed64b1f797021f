import errno
import os

import numpy as np
import pytest

from sweeper_common.cache import CACHE_VARIABLE
from trainables.datasets import files
from trainables.datasets.images import omniglot
from trainables.datasets.images import prepared as images
from trainables.vae.config import VaeConfig


def assert_layout(name, splits):
    layout = images.LAYOUTS[name]
    for split in images.SPLITS:
        ink, sizes = splits[split].ink, splits[split].sizes
        assert sizes == (layout.drawings[split],) * layout.classes[split]
        assert (ink.shape, ink.dtype) == ((sum(sizes), layout.side**2), np.uint8)


def test_digits_need_no_files_and_no_drawing_is_in_two_splits():
    splits = images.read(None)
    assert_layout("digits", splits)
    assert VaeConfig(dataset="digits").prepared_file() is None
    drawings = np.concatenate([split.ink for split in splits.values()])
    assert len(np.unique(drawings, axis=0)) == len(drawings)
    assert (drawings.min(), drawings.max()) == (0, 255)


def test_a_process_reads_a_dataset_once_and_cannot_alter_it():
    assert images.read(None) is images.read(None)
    with pytest.raises(ValueError, match="read-only"):
        images.read(None)["train"].ink[0] = 0


@pytest.mark.slow
@pytest.mark.skipif(
    not (os.environ.get(files.DATA_VARIABLE) and files.raw("omniglot/images_background.zip")),
    reason=f"Omniglot is not under {files.DATA_VARIABLE}",
)
def test_omniglot_has_the_known_ink(monkeypatch, tmp_path):
    monkeypatch.setenv(CACHE_VARIABLE, str(tmp_path))
    splits = images.read(omniglot.prepare())
    assert_layout("omniglot", splits)
    ink = {split: (found.ink / 255 > 0.5).sum() for split, found in splits.items()}
    assert ink == {"train": 1_255_564, "val": 226_896, "test": 558_989}


def test_a_file_system_without_locks_still_gets_its_file(monkeypatch, tmp_path):
    def flock(*args):
        raise OSError(errno.ENOLCK, "No locks available")

    monkeypatch.setenv(CACHE_VARIABLE, str(tmp_path))
    monkeypatch.setattr("fcntl.flock", flock)
    assert files.make_once("made", lambda file: file.write(b"1")).read_bytes() == b"1"
