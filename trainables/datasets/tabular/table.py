"""A regression dataset as arrays, its prepared file, and each seed's split for all methods."""

import functools
import hashlib
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np

from sweeper_common.errors import InputError
from trainables.context import stream_seed

MIN_TRAIN_ROWS = 5


class Sizes(NamedTuple):
    """The number of rows in each part."""

    train: int
    val: int
    test: int


class Rows(NamedTuple):
    """The inputs, (rows, columns), and the targets of one part."""

    inputs: np.ndarray
    targets: np.ndarray


class ColumnRules(NamedTuple):
    """What becomes of the columns of a user's file. The fields are the parameters of that name."""

    target: str
    ignore: tuple[str, ...] = ()
    categorical: tuple[str, ...] = ()
    missing: str = "refuse"


class Table(NamedTuple):
    """All rows of a dataset, in its own units."""

    inputs: np.ndarray  # (rows, columns), float64; NaN where a value is to be imputed
    targets: np.ndarray  # (rows,)
    columns: list[str]
    fixed_test_rows: int = 0  # so many rows at the end are the dataset's own test set

    def digest(self) -> str:
        """Return a digest of the column names and numbers, however their file was saved."""
        digest = hashlib.sha256(repr(self.columns).encode())
        for array in (self.inputs, self.targets):
            digest.update(array.astype("<f8").tobytes())
        return digest.hexdigest()[:12]

    def sizes(self, test_fraction: float, val_fraction: float, most: int | None) -> Sizes:
        """Return the parts' sizes. Raises `InputError` if one is too small.

        Validation takes a fraction of what the test leaves, and training up to `most` of the rest.
        """
        rows = len(self.targets)
        test = self.fixed_test_rows or round(test_fraction * rows)
        val = round(val_fraction * (rows - test))
        train = min(rows - test - val, most or rows)
        if train < MIN_TRAIN_ROWS or (val_fraction and val < 2) or (test_fraction and test < 2):
            raise InputError(
                f"its {rows} rows give {train} for training, {val} for validation and {test} for "
                f"testing. Training needs {MIN_TRAIN_ROWS}, and the others 2 each, unless "
                "val_fraction or test_fraction is 0"
            )
        return Sizes(train, val, test)

    def draw(self, counts: Sizes, seed: int) -> dict[str, Rows]:
        """Return the seed's parts that have rows. A smaller training part is within a larger."""
        rows, fixed = len(self.targets), self.fixed_test_rows
        shuffled = np.random.default_rng(stream_seed(seed, "split")).permutation(rows - fixed)
        order = np.concatenate([np.arange(rows - fixed, rows), shuffled])
        test, val, train, _ = np.split(order, np.cumsum([counts.test, counts.val, counts.train]))
        parts = {"train": train, "val": val, "test": test}
        return {
            key: Rows(self.inputs[at], self.targets[at]) for key, at in parts.items() if len(at)
        }

    def write(self, file: BinaryIO) -> None:
        """Write the table to an open file, in the form that `read` takes."""
        np.savez(file, **self._asdict())


@functools.lru_cache(maxsize=8)
def read(file: Path) -> Table:
    """Return the table in a prepared file. A process reads it once, so it is read-only."""
    with np.load(file) as saved:
        inputs, targets, columns, fixed = (saved[name] for name in Table._fields)
    inputs.flags.writeable = targets.flags.writeable = False
    return Table(inputs, targets, columns.tolist(), int(fixed))
