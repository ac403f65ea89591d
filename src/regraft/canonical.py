"""Canonical JSON and digests, and helpers that fit text into a limit.

Each JSON value has one spelling, so equal values have equal digests. Keys are sorted, 1.0 is 1,
true is not 1, and integers keep every digit. RFC 8785 would round or refuse integers from 2^53,
which real cases hold.
"""

import hashlib
import json
import math
from collections.abc import Mapping
from typing import Any

MAX_DEPTH = 100

_encode = json.JSONEncoder(sort_keys=True, separators=(",", ":")).encode


def dumps(value: Any) -> str:
    """Returns the canonical text of a value. Raises ValueError if JSON cannot hold the value."""
    return _encode(_normalized(value, MAX_DEPTH))


def loads(text: str) -> Any:
    """Parses exactly one finite JSON value. Raises ValueError for anything else."""
    try:
        value = json.loads(text)
    except RecursionError:
        raise ValueError(f"nested more than {MAX_DEPTH} deep") from None
    _normalized(value, MAX_DEPTH)
    return value


def is_json(text: str) -> bool:
    try:
        loads(text)
    except ValueError:
        return False
    return True


def digest(value: Any) -> str:
    """Returns the SHA-256 of the value's canonical text, in hex."""
    return sha256(dumps(value).encode())


def sha256(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def as_text(value: Any) -> str:
    """Returns a string unchanged, and any other value as JSON, for a model or a person to read."""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def encodable(text: str) -> str:
    """Replaces lone surrogates, which JSON can spell but which cannot be stored or sent."""
    return text if text.isascii() else text.encode(errors="replace").decode()


def clip(text: str, limit: int, dropped: int = 0) -> str:
    """Shortens the text to `limit` by cutting out its middle.

    The end is kept because a traceback has its cause there. `dropped` is the number of characters
    that were cut out earlier, which the notice includes.
    """
    if len(text) <= limit and not dropped:
        return text
    end = max(1, min(limit, len(text)) // 2 - 25)  # the notice fits within the limit too
    return f"{text[:end]} [{len(text) + dropped - 2 * end:,} characters left out] {text[-end:]}"


def fair_share(sizes: list[int], room: int) -> int:
    """Returns the highest cap on each size under which all the sizes together fit in `room`."""
    left = room
    for at, size in enumerate(sorted(sizes)):
        if size * (len(sizes) - at) > left:
            return max(0, left // (len(sizes) - at))
        left -= size
    return room


def _normalized(value: Any, depth: int) -> Any:
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, float):
        if not math.isfinite(value):
            raise ValueError(f"{value} is not a finite number")
        return int(value) if value.is_integer() else value
    if depth == 0:
        raise ValueError(f"nested more than {MAX_DEPTH} deep")
    if isinstance(value, list | tuple):
        return [_normalized(item, depth - 1) for item in value]
    if isinstance(value, Mapping):
        if not all(isinstance(key, str) for key in value):
            raise ValueError("an object's keys must be text")
        return {key: _normalized(item, depth - 1) for key, item in value.items()}
    raise ValueError(f"a {type(value).__name__} is not a JSON value")
