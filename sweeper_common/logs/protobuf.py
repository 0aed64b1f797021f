"""Read protocol buffers without their schemas, for logs whose writer we need not have installed.

The format is described at https://protobuf.dev/programming-guides/encoding/.
"""

from collections import defaultdict
from typing import Any

_FIXED_SIZES = {1: 8, 5: 4}


def fields(message: bytes) -> dict[int, list[Any]]:
    """Return a message's values by field number: an int for a varint, and otherwise bytes.

    A field that is absent gives an empty list. Raises `ValueError` if the message is damaged.
    """
    found: dict[int, list[Any]] = defaultdict(list)
    at = 0
    while at < len(message):
        key, at = _varint(message, at)
        number, kind = key >> 3, key & 7
        if kind == 0:
            value, at = _varint(message, at)
            found[number].append(value - (value >> 63 << 64))  # A negative one takes 64 bits.
            continue
        size, at = _varint(message, at) if kind == 2 else (_FIXED_SIZES.get(kind, -1), at)
        if size < 0 or at + size > len(message):
            raise ValueError("a damaged protocol buffer")
        found[number].append(message[at : at + size])
        at += size
    return found


def _varint(data: bytes, at: int) -> tuple[int, int]:
    value = 0
    for index, byte in enumerate(data[at : at + 10]):
        value |= (byte & 0x7F) << 7 * index
        if byte < 0x80:
            return value, at + index + 1
    raise ValueError("a damaged protocol buffer")
