"""Python values as people write them, reduced to the types that JSON has. Both cores use this."""

import decimal
import enum
from collections.abc import Mapping
from typing import Any

from ._errors import CYCLE, LONE_SURROGATE, too_large
from ._sizes import MAX_BYTES

Text = bytes | bytearray | memoryview | str
_BUILT_IN = frozenset((str, dict, list, tuple, int, float, bool, type(None)))


def utf8(text: str) -> bytes:
    try:
        return str.encode(text)
    except UnicodeEncodeError:
        raise ValueError(LONE_SURROGATE) from None


def text_bytes(text: Any) -> bytes:
    """JSON text as immutable bytes. Text over the limit is refused before it is copied."""
    if (len(text) if isinstance(text, str) else memoryview(text).nbytes) > MAX_BYTES:
        raise too_large()
    data = utf8(text) if isinstance(text, str) else bytes(text)
    if len(data) > MAX_BYTES:
        raise too_large()
    return data


def plain(value: Any) -> Any:
    """The value as exactly one of the built-in types. What it contains is left as it is."""
    for _ in range(8):
        if type(value) in _BUILT_IN:
            return value
        value = _convert(value)
    raise ValueError(CYCLE)


def _convert(value: Any) -> Any:
    if isinstance(value, enum.Enum):
        return value.value
    if hasattr(type(value), "model_dump"):
        return _dump(value)
    if isinstance(value, Mapping):
        members = dict(items := value.items())
        if len(members) != len(items):
            raise ValueError("a mapping has a repeated member name")
        return members
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, int):
        return int.__int__(value)
    if isinstance(value, float):
        return float.__float__(value)
    if isinstance(value, list | tuple):
        return list(value)
    raise TypeError(f"JSON cannot hold a value of type {type(value).__name__}")


def _dump(model: Any) -> Any:
    """A pydantic model's fields, but for those that were never set and are None.

    The SDKs send only the fields that were set. Other defaults stay in, since two models that
    differ only in a default are different requests.
    """
    given = model.model_dump(by_alias=True, exclude_unset=True, warnings=False)
    return _union(model.model_dump(by_alias=True, warnings=False), given)


def _union(full: Any, given: Any) -> Any:
    if type(full) is dict and type(given) is dict:
        if full == given:
            return full
        return {
            name: _union(value, given.get(name, value))
            for name, value in full.items()
            if value is not None or name in given
        }
    if type(full) in (list, tuple) and type(given) is type(full) and len(full) == len(given):
        return list(map(_union, full, given))
    return full


def member_name(name: object) -> bytes:
    if isinstance(name, enum.Enum):
        name = name.value
    if isinstance(name, str):
        return utf8(name)
    if isinstance(name, int) and not isinstance(name, bool):
        return integer_digits(int.__int__(name))
    raise TypeError(f"a member name must be a str or an int, not {type(name).__name__}")


def integer_digits(value: int) -> bytes:
    """Digits at any size. str() is quadratic, and refuses more than a few thousand."""
    if value.bit_length() <= 2048:
        return b"%d" % value
    if value.bit_length() > MAX_BYTES * 3.33:
        raise too_large()
    exact = decimal.Context(prec=decimal.MAX_PREC, Emax=decimal.MAX_EMAX)
    powers = {2048: decimal.Decimal(1 << 2048)}
    bits = 2048
    while 2 * bits < value.bit_length():
        powers[2 * bits] = exact.multiply(powers[bits], powers[bits])
        bits *= 2

    def convert(part: int, half: int) -> decimal.Decimal:
        if half < 2048:
            return decimal.Decimal(part)
        high, low = convert(part >> half, half // 2), convert(part & (1 << half) - 1, half // 2)
        return exact.fma(high, powers[half], low)

    return (b"-" if value < 0 else b"") + str(convert(abs(value), bits)).encode()
