"""Each run's scores on the single items of its test set, from its items.csv."""

import itertools
import math
import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from analysis.errors import AnalysisError, blaming, listing, warn
from analysis.record import Sweep, is_sweep
from analysis.record.folder import FILES
from analysis.record.runs import SOURCE_PATH
from analysis.stats import items
from analysis.text import extent
from sweeper_common import csv_table
from sweeper_common.errors import InputError

FILE, ITEM, CLUSTER = "items.csv", "item", "cluster"
_BOOLEANS = {"true": "1", "false": "0"}


@dataclass(frozen=True)
class TestSet:
    """Sorted items with the names of their clusters. Runs on the same items share this object."""

    number: int
    names: pa.Table
    clusters: np.ndarray  # Each item's cluster, as a position in `columns`.
    columns: np.ndarray  # Each cluster's number among those of all test sets.
    freedom: float


@dataclass(frozen=True)
class RunItems:
    """For each score in one run's file, its mean and its `stats.items.parts`."""

    path: str
    test_set: TestSet
    means: dict[str, float]
    parts: dict[str, np.ndarray]


class Items:
    """Reads each run's file once, when it is first needed.

    Methods take rows of a `RunTable`, and raise `AnalysisError` if a file is absent or unusable.
    """

    def __init__(self) -> None:
        self._runs: dict[tuple[str, str], RunItems | None] = {}
        self._test_sets: list[TestSet] = []
        self._clusters = pa.array([], pa.large_string())
        self._last: tuple[pa.Table, np.ndarray, TestSet] | None = None

    def means(self, rows: pd.DataFrame) -> pd.DataFrame:
        """Return the mean of each score, with blanks for the runs that have no file."""
        return pd.DataFrame([run.means if run else {} for run in self._read(rows)], rows.index)

    def test_sets(self, rows: pd.DataFrame) -> np.ndarray:
        """Return a number for each run's test set, or NaN if it has no file."""
        found = self._read(rows)
        return np.array([run.test_set.number if run else math.nan for run in found], float)

    def parts(self, rows: pd.DataFrame, metric: str) -> tuple[np.ndarray, float]:
        """Return the mean `parts` of the rows under each label, and the degrees of freedom.

        The labels are 0, 1, and so on. Several runs have one if they are averaged, as with `over`.
        """
        found = self._read(rows)
        if None in found:
            run_id = rows["run_id"].iloc[found.index(None)]
            raise AnalysisError(
                f"--items needs {FILE} in each run's folder, and run {run_id} has none. Write it "
                f"with the column {ITEM} and then the scores, or leave such runs out (--where)"
            )
        runs, counts = [run for run in found if run], np.bincount(rows.index)
        matrix = np.zeros((len(counts), len(self._clusters)), np.float32)
        for label, run, value in zip(rows.index, runs, rows[metric], strict=True):
            matrix[label, run.test_set.columns] += _parts_of(run, metric, value) / counts[label]
        return matrix, min(run.test_set.freedom for run in runs)

    def explains(self, rows: pd.DataFrame, metric: str) -> bool:
        """Tell whether a metric is the mean of a score, in the first run that has a value."""
        try:
            first = rows[rows[metric].notna()][:1].reset_index(drop=True)
            return len(first) > 0 and bool(self.parts(first, metric))
        except ValueError:
            return False

    def description(self) -> str:
        """Return words such as "2,000 items in 57 clusters", for the files that have been read."""
        sizes = [len(each.clusters) for each in self._test_sets] or [0]
        clusters = [len(each.columns) for each in self._test_sets] or [0]
        clustered = f" in {extent(clusters)} clusters" if sizes != clusters else ""
        return f"{extent(sizes)} items{clustered}"

    def _read(self, rows: pd.DataFrame) -> list[RunItems | None]:
        if "run_id" not in rows:
            raise AnalysisError("--items needs a sweep folder, or a folder for each run")
        sources = rows[SOURCE_PATH].astype(object).fillna("") if SOURCE_PATH in rows else ""
        keys = list(rows[["run_id"]].assign(source=sources).itertuples(index=False, name=None))
        for run_id, source in (key for key in keys if key not in self._runs):
            path, data = _file_of(str(run_id), source)
            with blaming(path):
                self._runs[run_id, source] = None if data is None else self._parsed(path, data)
        return [self._runs[key] for key in keys]

    def _parsed(self, path: str, data: bytes) -> RunItems:
        table = csv_table.read_csv(data, [ITEM])
        own = {name: name.lower() for name in table.cells if name.lower() in (ITEM, CLUSTER)}
        cells = table.cells.rename(columns=own)
        names = pd.DataFrame({ITEM: cells[ITEM], CLUSTER: cells.get(CLUSTER, cells[ITEM])})
        if (blank := names.isna().any(axis=1)).any():
            row = blank.idxmax()
            raise InputError(f"row {row} has a blank {names.loc[row].isna().idxmax()}")
        csv_table.refuse_totals(names[[ITEM]])
        texts = pa.table({name: pa.array(names[name], pa.large_string()) for name in names})
        order, test_set = self._test_set(texts)
        scores, mark = cells.drop(columns=[ITEM, CLUSTER], errors="ignore"), "."
        if table.delimiter != ",":
            mark = csv_table.decimal_mark(scores, table.delimiter, warn)
        means, parts = {}, {}
        for name, column in scores.items():
            if column.iloc[:1].str.lower().isin(_BOOLEANS).any():
                column = column.str.lower().replace(_BOOLEANS)
            if csv_table.parse_numbers(column.dropna()[:20], mark).notna().any():
                values = csv_table.parse_numbers(column, mark).to_numpy()[order]
                with np.errstate(invalid="ignore"):
                    by_cluster = items.parts(values, test_set.clusters, len(test_set.columns))
                    means[name], parts[name] = float(values.mean()), by_cluster.astype(np.float32)
        if not means:
            raise InputError(f"there is no column of numbers beside {ITEM}")
        return RunItems(path, test_set, means, parts)

    def _test_set(self, names: pa.Table) -> tuple[np.ndarray, TestSet]:
        """Return the order that sorts these items, and their test set."""
        if self._last and self._last[0].equals(names):  # Most runs write their items in one order.
            return self._last[1:]
        order = pc.sort_indices(names, [(ITEM, "ascending"), (CLUSTER, "ascending")]).to_numpy()
        ordered = names.take(order)
        test_set = next((each for each in self._test_sets if each.names.equals(ordered)), None)
        if not test_set:
            encoded = ordered[CLUSTER].combine_chunks().dictionary_encode()
            if len(encoded.dictionary) < 2:
                raise InputError(f"a test takes two {ITEM}s at least, and in two {CLUSTER}s")
            self._clusters = pa.concat_arrays([self._clusters, encoded.dictionary]).unique()
            clusters = encoded.indices.to_numpy()
            columns = pc.index_in(encoded.dictionary, self._clusters).to_numpy()
            freedom = items.freedom(clusters)
            test_set = TestSet(len(self._test_sets), ordered, clusters, columns, freedom)
            self._test_sets.append(test_set)
        self._last = names, order, test_set
        return order, test_set


def _file_of(run_id: str, source: str) -> tuple[str, bytes | None]:
    """Return the path and content of a run's file. Another tool's run is named by its folder."""
    if source and is_sweep(source):
        sweep = Sweep(source)
        for name in (FILE, f"work/{FILE}"):  # The second is in the run's working directory.
            if (data := sweep.read(f"{FILES}/{run_id}/{name}")) is not None:
                break
        return f"{sweep.run_dir(run_id)}/{name}", data
    path = Path(run_id, FILE)
    return str(path), path.read_bytes() if os.path.isfile(path) else None


def _parts_of(run: RunItems, metric: str, value: float) -> np.ndarray:
    """Return the parts of the score whose mean is the run's `metric`, perhaps as a percentage.

    That is the column of the same name, or else the only one that fits.
    """
    names = [metric] if metric in run.means else list(run.means)
    scaled = itertools.product(names, (1, 100))
    fitting = [(n, scale) for n, scale in scaled if _is_rounded(float(value), run.means[n] * scale)]
    if len({name for name, _ in fitting}) == 1:
        return run.parts[fitting[0][0]] * fitting[0][1]
    if fitting:
        problem = f"several columns average to {metric}: give the right one that name"
    elif gappy := [name for name in names if not math.isfinite(run.means[name])]:
        problem = f"{gappy[0]} is blank or no finite number for some item"
    else:
        means = listing(f"{name} to {run.means[name]:.6g}" for name in names)
        problem = (
            f"the run's {metric} is {value:.6g}, but its items average {means}. --items needs a "
            "metric that is the mean over the items: name one with --metric"
        )
    raise AnalysisError(f"{run.path}: {problem}")


def _is_rounded(value: float, mean: float) -> bool:
    """Tell whether a reported value is this mean, as far as it was printed or computed."""
    decimals = next((places for places in range(1, 8) if round(value, places) == value), 8)
    return abs(value - mean) <= min(0.51 * 10**-decimals, 0.01 * abs(mean)) + 1e-4 * abs(mean)
