"""Where runs come from: the columns `source` and `code`, and when they keep runs apart."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from analysis.errors import listing
from analysis.readers.merging import SHARED
from analysis.record import code
from analysis.record.runs import SOURCE_PATH, STOPPING_RULE
from analysis.run_table import RunTable
from analysis.schema import first_rows, group_codes, implied_by
from analysis.text import plural

_CODE_COLUMNS = ["code_files", "code_hash", "trainable"]


def with_origins(runs: RunTable) -> RunTable:
    """Add the columns `source` and `code`, or `source_name` and `code_version` if those are taken.

    A run that several folders hold gets a row for each.
    """
    frame = runs.frame
    paths = frame.get(SOURCE_PATH, pd.Series(None, frame.index, object))
    if any(SHARED in path for path in paths.dropna().unique()):
        frame = frame.assign(**{SOURCE_PATH: paths.astype(object).str.split(SHARED, regex=False)})
        frame = frame.explode(SOURCE_PATH, ignore_index=True)
        paths = frame[SOURCE_PATH]
    folder, locations = pd.factorize(paths)
    source = pd.Categorical.from_codes(folder, _short_names(list(locations)))
    version, texts = code_of(frame)
    labels = dict(zip(sorted(texts), code.version_labels(sorted(texts)), strict=True))
    numbers, versions = pd.factorize(np.array([labels[text] or None for text in texts], object))
    coded = pd.Categorical.from_codes(numbers[version], versions)
    added = {"source_name" if "source" in frame else "source": source}
    added["code_version" if "code" in frame else "code"] = coded
    frame = frame.assign(**added)
    return replace(runs, frame=frame, rows=frame, origins=list(added))


def code_of(frame: pd.DataFrame) -> tuple[np.ndarray, list[str]]:
    """Return a number for each row's code, and the `code_files` of each number."""
    if "code_hash" not in frame and "code_files" not in frame:
        return np.zeros(len(frame), int), [""]
    numbers = pd.factorize(group_codes(frame, [name for name in _CODE_COLUMNS if name in frame]))[0]
    first = frame.iloc[first_rows(numbers)].reindex(columns=_CODE_COLUMNS)
    return numbers, [code.described(*row) for row in first.itertuples(index=False)]


def keep_apart(runs: RunTable, grouped: list[str], over: list[str], judged: list[str]) -> RunTable:
    """Make `source` and `code` parameters where a configuration's runs must not be pooled.

    That is across versions of the code, across stopping rules, and across folders that disagree
    about a run in the `judged` metrics. Otherwise a run that several folders hold counts once.
    """
    source, version = runs.origins
    frame, apart = runs.frame, list(runs.apart)
    if source not in frame:  # The runs have been averaged, and were kept apart before that.
        return runs
    asked = [name for name in runs.origins if name in grouped]
    keys = [*runs.schema.parameters, *asked, *frame.columns.intersection(grouped)]
    configuration = [name for name in keys if name not in over]

    def splits(keys: list[str], name: str) -> bool:
        return name in frame and not implied_by(frame, keys, [name])

    if frame[source].nunique() > 1 and source not in keys:
        run = [*keys, "seed", *runs.levels, *frame.columns.intersection(["step", version])]
        code_goes_with_folder = not splits([*configuration, source], version)
        if (
            any(splits(run, name) for name in judged)
            or splits(configuration, STOPPING_RULE)
            or (splits(configuration, version) and code_goes_with_folder)
        ):
            apart.append(source)
        else:
            first = frame[source].cat.codes.groupby(group_codes(frame, run)).transform("first")
            frame = frame[frame[source].cat.codes == first]
    if frame[version].nunique() > 1 and (files := listing(code.differing(code_of(frame)[1]), 3)):
        if splits(configuration + apart, version):
            apart.append(version)
        count = plural(frame[version].nunique(), "version")
        runs = runs.noting(f"These runs come from {count} of the code, which differ in {files}.")
    parameters = list(dict.fromkeys([*runs.schema.parameters, *asked, *apart]))
    schema = replace(runs.schema, parameters=parameters)
    return replace(runs, frame=frame, schema=schema, apart=apart)


def _short_names(paths: list[str]) -> list[str]:
    """Return as little of each path as tells it from the others."""
    parts = [Path(path).parts for path in paths]
    for length in range(1, max(map(len, parts), default=0) + 1):
        if len(set(names := ["/".join(each[-length:]) for each in parts])) == len(paths):
            return names
    return paths
