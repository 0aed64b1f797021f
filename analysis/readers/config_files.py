"""The YAML and JSON files in which a run keeps its settings. No code in them is run."""

import contextlib
import hashlib
import io
import pickletools
import re
from pathlib import Path
from typing import Any

import numpy as np
from ruamel.yaml import YAML, YAMLError
from ruamel.yaml.constructor import SafeConstructor
from ruamel.yaml.nodes import MappingNode, SequenceNode

from analysis.errors import AnalysisError, blaming
from analysis.readers.tool_runs import flatten
from sweeper_common.logs.text import json_value, text_of

MOST_BYTES = 2**20
_NOT_RESULTS = re.compile(r"(?i)config|args|params|settings|state|vocab|token|meta")
_MOST_NUMBERS_SHOWN = 16
_STORAGES = {"Float": "f4", "Double": "f8", "Half": "f2", "Long": "i8", "Int": "i4", "Bool": "?"}


class _PlainData(SafeConstructor):
    """Reads a Python object as the data under its tag. Lightning's own loader would build it."""

    def untagged(self, tag: str, node: Any) -> Any:
        if isinstance(node, MappingNode):
            return self.construct_mapping(node)
        if not isinstance(node, SequenceNode):
            return node.value or tag.rpartition(":")[2]
        if not tag.endswith(("._rebuild_tensor_v2", "multiarray.scalar")):
            return self.construct_sequence(node)
        arguments = self.construct_sequence(node, deep=True)
        with contextlib.suppress(ValueError, TypeError, LookupError):
            if tag.endswith("scalar"):
                return np.frombuffer(arguments[1], arguments[0]["args"][0]).item()
            return _tensor(arguments[0][0], *arguments[1:4])
        return arguments


_PlainData.add_multi_constructor("tag:yaml.org,2002:python/", _PlainData.untagged)


def _tensor(saved: bytes, offset: int, shape: list[int], strides: list[int]) -> Any:
    """Return a tensor's numbers. Its pickle has an address in memory, which differs in each run."""
    file = io.BytesIO(saved)
    # Five pickles come before the count of numbers and the numbers. They are skipped, not loaded.
    words = " ".join(str(word) for _ in range(5) for _, word, _ in pickletools.genops(file))
    data = file.read()[8:]
    kind = next((kind for name, kind in _STORAGES.items() if f" {name}Storage" in words), None)
    if kind is None or np.prod(shape, dtype=float) > _MOST_NUMBERS_SHOWN:
        return f"tensor {hashlib.sha256(data + repr((offset, shape)).encode()).hexdigest()[:8]}"
    places = offset + np.tensordot(np.array(strides, int), np.indices(shape), 1)
    numbers = np.frombuffer(data, kind)[places]
    # By way of text, a single-precision 0.1 stays 0.1.
    return (numbers.astype(str).astype(float) if numbers.dtype.kind == "f" else numbers).tolist()


def read_yaml(path: Path) -> Any:
    """Return what a YAML file holds, or {}. Raises `AnalysisError` if it is damaged or large."""
    reader = YAML(typ="safe", pure=True)
    reader.Constructor = _PlainData
    try:
        return reader.load(_text(path)) or {}
    except (YAMLError, RecursionError) as error:
        raise AnalysisError(f"{path} is damaged: {error}") from None


def read_settings(path: Path) -> dict[str, Any]:
    """Return the settings in a YAML or JSON file. Raises `AnalysisError` if it is damaged."""
    values = json_value(_text(path)) if path.suffix == ".json" else read_yaml(path)
    if not isinstance(values, dict):
        raise AnalysisError(f"{path} holds no mapping of settings")
    with blaming(path):
        return flatten(values)


def may_hold_results(path: Path) -> bool:
    """Tell whether a JSON file is small, and is not named like settings or part of a model."""
    return not _NOT_RESULTS.search(path.stem) and path.stat().st_size <= MOST_BYTES


def _text(path: Path) -> str:
    if path.stat().st_size > MOST_BYTES:
        raise AnalysisError(f"{path} is over 1 MiB")
    return text_of(path)
