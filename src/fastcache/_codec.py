"""Responses to and from bytes: orjson where it is installed and exact, and json otherwise."""

import json
from typing import Any

from ._values import plain

try:
    import orjson
except ImportError:  # it has no free-threaded build
    orjson = None  # type: ignore[assignment]

# orjson reads an integer past 64 bits as a float. Such a text has a long run of digits that does
# not follow a decimal point.
_SHAPE = bytes(48 if 48 <= c <= 57 else c if c == 46 else 32 for c in range(256))
_LONG_INTEGER = b" " + b"0" * 19


def loads(data: bytes) -> Any:
    if orjson is None or data[:1] != b"{" or _LONG_INTEGER in data.translate(_SHAPE):
        return json.loads(data)
    return orjson.loads(data)


def dumps(value: Any) -> bytes:
    if orjson is not None:
        try:
            return orjson.dumps(value, default=plain, option=orjson.OPT_PASSTHROUGH_SUBCLASS)
        except orjson.JSONEncodeError:  # a big integer or an int key, which json can write
            pass
    return json.dumps(value, default=plain, ensure_ascii=False, separators=(",", ":")).encode()
