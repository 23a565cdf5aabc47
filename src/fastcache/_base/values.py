"""Python values as people write them, reduced to the types that JSON has. Both cores use this.

Other libraries' types are known by their modules' and classes' names, so none is imported.
"""

import dataclasses
import datetime
import decimal
import enum
import functools
import uuid
from collections.abc import Callable, Mapping
from typing import Any

from . import models
from .constants import MAX_BYTES, MAX_DEPTH
from .errors import CYCLE, LONE_SURROGATE, too_deep, too_large

Text = bytes | bytearray | memoryview | str
SCALARS = frozenset((str, int, float, bool, type(None)))
_BUILT_IN = SCALARS | {dict, list, tuple}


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
    """The value as exactly one of the built-in types, with all that a call could read from it.

    What it contains is left as it is. A value that cannot be read in full raises TypeError.
    """
    for _ in range(8):
        kind: type = type(value)
        if kind in _BUILT_IN:
            return value
        value = _converter(kind)(value)
    raise ValueError(CYCLE)


def plain_answer(value: Any, depth: int = 0) -> Any:
    """An answer as built-in types throughout. Of a model, it keeps what the model would publish."""
    if depth > MAX_DEPTH:
        raise too_deep()
    if type(value) not in _BUILT_IN:
        if not hasattr(type(value), "model_dump"):
            return plain_answer(plain(value), depth + 1)
        try:
            return plain_answer(models.published(value), depth + 1)
        except TypeError:  # such as a Decimal or a set, in an answer that an SDK has parsed
            return value.model_dump(mode="json", by_alias=True, exclude_unset=True, warnings=False)
    if type(value) is dict:
        return {
            name: item if type(item) in SCALARS else plain_answer(item, depth + 1)
            for name, item in value.items()
        }
    if type(value) in SCALARS or SCALARS.issuperset(map(type, value)):
        return value
    return [plain_answer(item, depth + 1) for item in value]


def is_absent(value: object) -> bool:
    """Whether it is an SDK's `omit` or `NOT_GIVEN`, which as an argument means that there is none."""
    return type(value).__name__ in ("Omit", "NotGiven") and not value


@functools.lru_cache(1024)
def _converter(kind: type) -> Callable[[Any], Any]:
    if issubclass(kind, enum.Enum):
        return lambda member: member.value
    if issubclass(kind, type):
        return models.response_format
    if models.is_model(kind):
        return models.fields
    for base, convert in _BY_BASE:
        if issubclass(kind, base):
            return convert
    for base in kind.__mro__:
        if found := _BY_NAME.get((base.__module__.partition(".")[0], base.__name__)):
            return found
    return models.dataclass_fields if dataclasses.is_dataclass(kind) else _refuse


def _refuse(value: object) -> Any:
    raise TypeError(f"JSON cannot hold a value of type {type(value).__name__}")


def _of_mapping(value: Mapping[Any, Any]) -> dict[Any, Any]:
    members = dict(items := value.items())
    if len(members) != len(items):
        raise ValueError("a mapping has a repeated member name")
    return members


def _of_numpy(value: Any) -> Any:
    # As a list, a record would lose its fields' names, a time its unit, and a long double its end.
    if value.dtype.kind not in "biufUTO" or (value.dtype.kind == "f" and value.itemsize > 8):
        raise TypeError(f"JSON cannot hold numpy's type {value.dtype.name}")
    if value.size > MAX_BYTES // 2:
        raise too_large()
    return value.tolist()


_BY_BASE: tuple[tuple[Any, Callable[[Any], Any]], ...] = (
    (Mapping, _of_mapping),
    (str, str.__str__),
    (int, int.__int__),
    (float, float.__float__),
    (list | tuple, list),
    (datetime.date | datetime.time, lambda moment: moment.isoformat()),
    (uuid.UUID, str),
)
_BY_NAME: dict[tuple[str, str], Callable[[Any], Any]] = {
    ("numpy", "ndarray"): _of_numpy,
    ("numpy", "generic"): _of_numpy,
    ("pydantic", "AnyUrl"): str,
    ("pydantic_core", "Url"): str,
    **{(library, "URL"): str for library in ("httpx", "httpx2", "starlette", "yarl")},
    **{(library, "Timeout"): vars for library in ("httpx", "httpx2", "openai", "anthropic")},
}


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
