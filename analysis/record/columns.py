"""One type per column, whatever values the runs gave and in whichever order they came."""

import json
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import pyarrow as pa

if TYPE_CHECKING:
    import pandas as pd

TEXT_SUFFIX = " (text)"
Row = dict[str, Any]
_TYPES = {
    frozenset(): pa.null(),
    frozenset({bool}): pa.bool_(),
    frozenset({int}): pa.int64(),
    frozenset({float}): pa.float64(),
    frozenset({int, float}): pa.float64(),
}


def column(values: Sequence[Any]) -> pa.Array:
    """Type booleans, integers and floats as such, and all else as text, with lists as JSON."""
    kind = _TYPES.get(frozenset(map(type, values)) - {type(None)})
    if kind is not None:
        try:
            return pa.array(values, kind)
        except (OverflowError, pa.ArrowInvalid):  # An integer is too large for the type.
            pass
    return pa.array(map(_text, values), pa.string())


def parameter_column(values: Sequence[Any]) -> pa.Array:
    """As `column`, but values that differ, such as 1, 1.0 and "1", stay apart as JSON text."""
    typed = column(values)
    if len(set(map(type, values)) - {type(None)}) < 2:
        return typed
    written: dict[Any, set[str]] = {}
    shown = typed.to_pylist()
    for value, cell in zip(values, shown, strict=True):
        written.setdefault(cell, set()).add(_json(value))
    if all(len(forms) == 1 for forms in written.values()):
        return typed
    pairs = zip(values, shown, strict=True)
    return pa.array([_json(v) if len(written[cell]) > 1 else _text(v) for v, cell in pairs])


def from_parameters(configs: Sequence[Row]) -> dict[str, pa.Array]:
    """Make a `parameter_column` for each name that any configuration has."""
    names = dict.fromkeys(name for config in configs for name in config)
    return {printable(name): parameter_column([c.get(name) for c in configs]) for name in names}


def from_metrics(rows: Sequence[Row]) -> dict[str, pa.Array]:
    """Make columns in which each metric's text is kept apart from its numbers.

    One "n/a" thus never turns the other runs' numbers into text. `joined_names` names the
    columns for a reader.
    """
    found = {}
    for name in dict.fromkeys(name for row in rows for name in row):
        values = [row.get(name) for row in rows]
        numbers = [value if isinstance(value, int | float) else None for value in values]
        if (gaps := numbers.count(None)) < len(rows):
            typed = column(numbers)
            if typed.type == pa.string():
                typed = pa.array([None if n is None else float(n) for n in numbers], pa.float64())
            found[printable(name)] = typed
        if gaps > values.count(None):
            texts = [None if isinstance(value, int | float) else value for value in values]
            found[printable(name).removesuffix(TEXT_SUFFIX) + TEXT_SUFFIX] = column(texts)
    return found


def stored_metrics(table: pa.Table, metrics: Iterable[str]) -> dict[str, pa.Array]:
    """Take these metrics from a stored table, under the names that `from_metrics` gives."""
    found = {}
    for name in metrics:
        if table[name].null_count < len(table):
            is_text = table[name].type == pa.string() and not name.endswith(TEXT_SUFFIX)
            found[name + TEXT_SUFFIX if is_text else name] = table[name]
    return found


def joined_names(names: Sequence[str]) -> list[str]:
    """Give a metric that has only text its own name back."""
    return [
        name if name.removesuffix(TEXT_SUFFIX) in names else name.removesuffix(TEXT_SUFFIX)
        for name in names
    ]


def common_schema(schemas: Iterable[pa.Schema]) -> pa.Schema:
    """Give every column of these tables one type: their own, or float if they disagree."""
    kinds: dict[str, pa.DataType] = {}
    for field in (field for schema in schemas for field in schema):
        known = kinds.setdefault(field.name, field.type)
        if field.type not in (known, pa.null()):
            kinds[field.name] = field.type if known == pa.null() else pa.float64()
    return pa.schema(kinds)


def cast_to(table: pa.Table, schema: pa.Schema) -> pa.Table:
    """Cast a table to a `common_schema`, with nulls for the columns that it lacks."""
    own = set(table.schema.names)
    cast = [
        table[f.name].cast(f.type, safe=False) if f.name in own else pa.nulls(len(table), f.type)
        for f in schema
    ]
    return pa.table(cast, schema=schema)


def stack(tables: Sequence[pa.Table]) -> pa.Table:
    """Put tables one under another."""
    schema = common_schema(table.schema for table in tables)
    return pa.concat_tables(cast_to(table, schema) for table in tables)


def rows_of(table: pa.Table, *names: str) -> Iterator[tuple[Any, ...]]:
    """Return each row's values in these columns."""
    return zip(*(table[name].to_pylist() for name in names), strict=True)


def to_frame(table: pa.Table, rows: int | None = None) -> "pd.DataFrame":
    """Convert a table, or its first rows. Integers and booleans keep their type despite gaps."""
    import pandas as pd

    nullable = {pa.int64(): pd.Int64Dtype(), pa.bool_(): pd.BooleanDtype()}
    head = table.slice(0, rows)
    frame = head.to_pandas(ignore_metadata=True)
    for field in table.schema:
        if field.type in nullable and table[field.name].null_count:
            frame[field.name] = head[field.name].to_pandas(types_mapper=nullable.get)
    return frame


def printable(text: str) -> str:
    """Escape the lone surrogates that stand for undecodable bytes: UTF-8 cannot hold them."""
    return text.encode(errors="backslashreplace").decode()


def _text(value: Any) -> str | None:
    if value is None:
        return None
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return printable(value) if isinstance(value, str) else _json(value)


def _json(value: Any) -> str:
    return printable(json.dumps(value, sort_keys=True, ensure_ascii=False))
