"""Canonical JSON: RFC 8785, with exact integers."""

import math
from collections.abc import Collection
from decimal import Decimal
from json.encoder import encode_basestring

from ..._base.constants import MAX_BYTES
from ..._base.errors import NOT_FINITE, REPEATED_NAME, too_large
from ..._base.values import Text, text_bytes, utf8
from .tree import Integer, Members, Tree, pack, read


def canonical_json(value: object) -> bytes:
    """Return a Python value as canonical JSON."""
    return write(pack(value))


def canonicalize(text: Text) -> bytes:
    """Return JSON text, bytes-like or str, as canonical JSON."""
    return write(read(text_bytes(text)))


def write(tree: Tree, for_key: bool = False, stripped: Collection[str] = ()) -> bytes:
    """Members named in `stripped` are checked, then left out of the root and of its extra_body."""
    writer = _Writer(for_key, stripped)
    writer.add(tree, level=2)
    if len(data := utf8("".join(writer.parts))) > MAX_BYTES:
        raise too_large()
    return data


class _Writer:
    def __init__(self, for_key: bool, stripped: Collection[str]) -> None:
        self.for_key, self.stripped = for_key, stripped
        self.parts: list[str] = []

    def add(self, node: Tree, keep_order: bool = False, level: int = 0) -> None:
        parts = self.parts
        if isinstance(node, Members):
            if len(dict(node)) != len(node):
                raise ValueError(REPEATED_NAME)
            opened = len(parts)
            for name, value in node if keep_order else sorted(node, key=_utf16_name):
                before = len(parts)
                parts.append(("," if before > opened else "{") + encode_basestring(name) + ":")
                is_extra = level == 2 and name == "extra_body"
                self.add(value, self.for_key and name == "properties", is_extra)
                if level and name in self.stripped:
                    utf8("".join(parts[before:]))
                    del parts[before:]
            parts.append("}" if len(parts) > opened else "{}")
        elif isinstance(node, list):
            for index, item in enumerate(node):
                parts.append("," if index else "[")
                self.add(item)
            parts.append("]" if node else "[]")
        else:
            parts.append(_scalar(node))


def _utf16_name(member: tuple[str, Tree]) -> bytes:
    return member[0].encode("utf-16-be")


def _scalar(node: Tree) -> str:
    if isinstance(node, str):
        return encode_basestring(node)
    if isinstance(node, Integer):
        return node.decode()
    if isinstance(node, float):
        return _number(node)
    return "null" if node is None else "true" if node else "false"


def _number(value: float) -> str:
    """The shortest digits, laid out as ECMAScript does."""
    if not math.isfinite(value):
        raise ValueError(NOT_FINITE)
    if value == 0:
        return "0"
    text = repr(value).removesuffix(".0")
    if "e" in text and 1e-6 <= abs(value) < 1e21:
        return format(Decimal(text), "f")
    return text.replace("e-0", "e-")
