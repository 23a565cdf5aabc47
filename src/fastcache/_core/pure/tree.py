"""JSON text and Python values to one plain form: the twin of the reader and the packer."""

import itertools
import json
import math
import re
from collections.abc import Collection
from typing import Any, NoReturn

from ..._base.constants import MAX_BYTES, MAX_DEPTH
from ..._base.errors import BAD_UTF8, BOM, CYCLE, NOT_FINITE, too_deep, too_large
from ..._base.values import integer_digits, is_absent, member_name, plain, utf8

# None, bool, str, float, Integer, list or Members.
Tree = Any

_STRING = re.compile(r'"(?:[^"\\]++|\\.?)*+(?:"|\Z)', re.DOTALL)
_BRACKET = re.compile(r"[][{}]")
_SURROGATE_ESCAPE = re.compile(r"\\u[dD][89a-fA-F]")


class Members(tuple[tuple[str, Tree], ...]):
    """An object: its names and values in written order, repeats included."""

    def get(self, wanted: str) -> Tree:
        return next((value for name, value in self if name == wanted), None)


class Integer(bytes):
    """An integer's digits, which need no conversion at any size."""


def read(data: bytes) -> Tree:
    try:
        text = data.decode()
    except UnicodeDecodeError:
        raise ValueError(BAD_UTF8) from None
    if text.startswith("\ufeff"):
        raise ValueError(BOM)
    try:
        tree = _DECODER.decode(text)
    except json.JSONDecodeError as error:
        _check_depth(text[: error.pos])
        raise ValueError(f"invalid JSON at character {error.pos}: {error.msg}") from None
    except RecursionError:
        raise too_deep() from None
    _check_depth(text)
    if _SURROGATE_ESCAPE.search(text):
        _check_strings(tree)
    return tree


def _not_finite(name: str) -> NoReturn:
    raise ValueError("invalid JSON: NaN and infinities are not JSON")


_DECODER = json.JSONDecoder(
    object_pairs_hook=Members,
    parse_int=lambda digits: Integer(b"0" if digits == "-0" else digits.encode()),
    parse_constant=_not_finite,
)


def _check_depth(text: str) -> None:
    if text.count("[") + text.count("{") > MAX_DEPTH:
        steps = (
            1 if found[0] in "[{" else -1 for found in _BRACKET.finditer(_STRING.sub("", text))
        )
        if any(depth > MAX_DEPTH for depth in itertools.accumulate(steps)):
            raise too_deep()


def _check_strings(tree: Tree) -> None:
    pending = [tree]
    while pending:
        if isinstance(node := pending.pop(), str):
            utf8(node)
        elif isinstance(node, list | tuple):
            pending += node


def pack(value: object, dropped: Collection[str] = ()) -> Tree:
    """Given `dropped`, the value is a request.

    Those members are left out of its root and of its extra_body, and absent arguments out of its root.
    """
    return _Packer().pack(value, dropped)


class _Packer:
    def __init__(self) -> None:
        self.parents: list[int] = []
        self.size = 0  # no more than that of the JSON

    def count(self, size: int) -> None:
        self.size += size
        if self.size > MAX_BYTES:
            raise too_large()

    def pack(self, original: Any, dropped: Collection[str] = ()) -> Tree:
        value = plain(original)
        if type(value) is int:
            value = Integer(integer_digits(value))
        if type(value) is float and not math.isfinite(value):
            raise ValueError(NOT_FINITE)
        self.count(len(value) if isinstance(value, str | Integer | dict | list | tuple) else 1)
        if not isinstance(value, dict | list | tuple):
            return value
        self.parents.append(id(original))
        if len(self.parents) > MAX_DEPTH:
            raise ValueError(CYCLE) if len(set(self.parents)) <= MAX_DEPTH else too_deep()
        nodes = []
        if isinstance(value, dict):
            for key, item in list(value.items()):
                if dropped and len(self.parents) == 1 and is_absent(item):
                    continue
                if (name := member_name(key).decode()) not in dropped:
                    self.count(len(name))
                    is_extra = name == "extra_body" and len(self.parents) == 1
                    nodes.append((name, self.pack(item, dropped if is_extra else ())))
        else:
            for item in value:
                nodes.append(self.pack(item))
        self.parents.pop()
        return Members(nodes) if isinstance(value, dict) else nodes
