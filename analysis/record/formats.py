"""The format version, and all that is known of older formats. No other reader checks a shape.

A file is upgraded in memory as it is read, and stays as it is until something rewrites it. So a
resumed folder may mix formats, and each file carries its own version.

To add a field, give it a default that holds for older files: in its dataclass, or in `_MANIFEST`.
Any other change needs a step here.
"""

import copy
import functools
from pathlib import PurePosixPath
from typing import Any

import pyarrow as pa

from analysis.record.code import INPUTS, Files, as_text, copy_of, digest, merged, parse
from analysis.record.columns import rows_of
from analysis.record.folder import CODE, FILES, RUNS, SEARCHES, Folder, RecordError
from analysis.record.runs import FIXED_COLUMNS, RESERVED_NAMES

FORMAT_VERSION = 2
_MANIFEST: dict[str, Any] = {
    "name": None,
    "seeds": [],
    "directions": {},
    "at_best": None,
    "headline": [],
    "scores": {},
    "variants": [],
    "stages": {},
    "derived": [],
    "labels": {},
    "incomparable": {},
    "tradeoffs": [],
    "set_later": None,
    "spec": {},
    "earlier_specs": [],
    "code": {},
    "defaults": {},
    "searches": {},
    "searching": [],
}


def check_version(version: int, what: str) -> None:
    """Raise `RecordError` if `what` was written in a newer format than this release reads."""
    if version > FORMAT_VERSION:
        raise RecordError(
            f"{what} has format version {version}, and this release reads up to version "
            f"{FORMAT_VERSION}: upgrade seed-sweeper"
        )


def upgrade_manifest(stored: dict[str, Any]) -> dict[str, Any]:
    """Return a manifest with every key that today's has."""
    return copy.deepcopy(_MANIFEST) | stored | {"format_version": FORMAT_VERSION}


def upgrade_file(folder: Folder, name: str, fields: dict[str, Any]) -> dict[str, Any]:
    """Return the fields of a JSON file as today's format has them. Raises `RecordError`."""
    version = fields.pop("format_version", 1)  # In format 1, only run files state it.
    check_version(version, f"{name} in {folder}")
    if version == 1 and name.startswith(SEARCHES):
        columns = ("run_id", "candidate", "seed", "cutoffs", "best")
        fields["runs"] = [dict(zip(columns, row, strict=True)) for row in fields.pop("tickets")]
    if version == 1 and PurePosixPath(name).parent.name == RUNS:
        origin = fields.setdefault("provenance", {})
        code_hash = origin.get("code_hash")
        origin["code_files"] = _code_files(folder.location, fields["trainable"], code_hash)
        fields["lost"] = (fields.get("error") or "").startswith("WorkerDied")
    if version == 1 and name.startswith(f"{FILES}/."):  # The note of a run that has begun.
        fields["run_id"] = PurePosixPath(name).stem.removeprefix(".")
        fields["code_files"] = _code_files(
            folder.location, fields["trainable"], fields["code_hash"]
        )
    return fields


def upgrade_results(folder: Folder, table: pa.Table, about: dict[str, Any]) -> pa.Table | None:
    """Return stored results with today's fixed columns, or None if they must be made again."""
    own = [name for name, role in about["roles"].items() if role in ("parameter", "metric")]
    if RESERVED_NAMES.intersection(own):  # The name was free when the table was written.
        return None
    known = {name: table[name] for name in FIXED_COLUMNS if name in table.schema.names}
    if about["format_version"] == 1:
        if not about.get("text_apart"):  # Numbers may be text, and no divergence has its cause.
            return None
        rows = rows_of(table, "trainable", "code_hash")
        known["code_files"] = pa.array([_code_files(folder.location, *row) for row in rows])
        known["lost"] = pa.repeat(False, len(table))  # A failed run is always read from its file.
    # The cast turns the `finished_at` of format 1, which is text, into a time.
    fixed = {
        name: known.get(name, pa.nulls(len(table))).cast(kind)
        for name, (_, kind) in FIXED_COLUMNS.items()
    }
    return pa.table(fixed | {name: table[name] for name in own})


@functools.lru_cache(maxsize=256)
def _code_files(location: str, trainable: str, code_hash: str | None) -> str:
    """Return the `code_files` of a row of format 1, from the source that its folder has kept.

    Its `code_hash` is `HASH;part=HASH…`, and `code/HASH.json` lists the files of a part.
    """
    folder, own = Folder(location), f"<{trainable}>"
    files: Files = {}
    for version in (version for hashes in parse(code_hash).values() for version in hashes):
        index = folder.read_json(f"{CODE}/{version}.json") if version.isalnum() else None
        text = index.get("text", "") if index else ""
        if index and index.get("patterns"):
            files = merged(files, {INPUTS: [version]})
        elif not index or not (text == "" or text.startswith("[[")):
            # No source was kept of a built-in, nor the values that a notebook's function used.
            files = merged(files, {own: [version]})
        else:
            for name, stored in index["files"].items():
                source = folder.read(copy_of(name, stored))
                files = merged(files, {name: [stored if source is None else digest(name, source)]})
            files = merged(files, {own: [digest("", text.encode())]} if text else {})
    files.setdefault(own, [digest("", b"")])
    return as_text(files)
