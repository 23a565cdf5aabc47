"""Embedding answers, taken apart and put together without reading or rewriting their vectors."""

import operator
import re
import secrets
from collections.abc import Sequence
from typing import Any

from .._base.codec import dumps, loads
from .._base.constants import DATA_GAP, INDEX_GAP, NO_USAGE_GAP, USAGE_GAP, VECTOR_GAP
from .usage import share

# One input's part of an answer: its share of the usage; the answer's own text and the item's, each
# with gaps for the rest; and the vector, as a body with the start and the end of a slice.
# It is a plain tuple because a named one takes longer to make than all of those.
Item = tuple[bytes, bytes, bytes, bytes, int, int]
usage_of = operator.itemgetter(0)

_VECTOR = re.compile(rb'"embedding"[ \n\r\t]*:[ \n\r\t]*(?=[\["])')
_ERROR_FIELDS = ("error", "errors", "detail", "details", "message", "messages")
_PLACEHOLDER = secrets.token_hex(12)
_DATA, _USAGE, _NO_USAGE, _INDEX, _GAP = (
    bytes([gap]) for gap in (DATA_GAP, USAGE_GAP, NO_USAGE_GAP, INDEX_GAP, VECTOR_GAP)
)


def outline(body: bytes) -> tuple[Any, list[tuple[int, int]]]:
    """The answer with a number in the place of each vector, and their spans by that number."""
    parts, spans, at = [], list[tuple[int, int]](), 0
    while found := _VECTOR.search(body, at):
        start = found.end()
        parts += [body[at:start], b"%d" % len(spans)]
        at = body.index(b"]" if body[start] == ord("[") else b'"', start + 1) + 1
        spans.append((start, at))
    return loads(b"".join([*parts, body[at:]])), spans


def split(body: bytes, weights: list[int]) -> list[Item] | None:
    """The answer's items in input order, or None unless there is exactly one for each weight."""
    try:
        answer, spans = outline(body)
        data, order = answer["data"], list(range(len(weights)))
        if (
            answer.get("error")
            or len(spans) != len(order)
            or [d["embedding"] for d in data] != order
        ):
            return None
        by_index = {fields.get("index", position): fields for position, fields in enumerate(data)}
        shares = share(answer.get("usage"), weights)
        if "usage" in answer:
            outer = _frame(answer, data=_DATA, usage=_USAGE)
        else:
            outer = _frame(answer, data=_DATA)[:-1] + _NO_USAGE + b"}"
        frames = [_frame(by_index[i], index=_INDEX, embedding=_GAP) for i in order]
        places = enumerate(spans[by_index[i]["embedding"]] for i in order)
        return [(shares[i], outer, frames[i], body, start, end) for i, (start, end) in places]
    except (ValueError, LookupError, TypeError, RecursionError):
        return None


def _frame(members: dict[str, Any], **gaps: bytes) -> bytes:
    text = dumps(members | {name: _PLACEHOLDER + name for name in gaps})
    for name, gap in gaps.items():
        text = text.replace(f'"{_PLACEHOLDER}{name}"'.encode(), gap)
    return text


def join(items: Sequence[Item], usage: bytes) -> bytes:
    added = b"" if usage == b"null" else b',"usage":' + usage
    _, outer, *_ = items[0]
    head, tail = outer.replace(_USAGE, usage).replace(_NO_USAGE, added).split(_DATA)
    parts: list[bytes | memoryview] = [head]
    for index, (_, _, fields, body, start, end) in enumerate(items):
        before, after = fields.replace(_INDEX, b"%d" % index).split(_GAP)
        parts += b"," if index else b"[", before, memoryview(body)[start:end], after
    return b"".join([*parts, b"]", tail])


def size_of(item: Item) -> int:
    *_, start, end = item
    return end - start


def count(body: bytes | None) -> int | None:
    """The number of items in an answer, if it has OpenAI's list of them."""
    try:
        return len(loads(body or b"")["data"])
    except (ValueError, LookupError, TypeError, RecursionError):
        return None


def is_error(body: bytes | None) -> bool:
    """Whether an answer is sure to hold no vectors, in any shape."""
    try:
        answer = None if body is None else loads(body)
    except (ValueError, RecursionError):
        return True
    if isinstance(answer, list) and len(answer) == 1:  # as Google wraps an error
        answer = answer[0]
    if not isinstance(answer, dict):
        return isinstance(answer, str)
    if answer.get("error") or "error" in (answer.get("object"), answer.get("type")):
        return not any(map(answer.get, ("data", "embedding", "embeddings")))
    if "embedding" in answer:
        return not answer["embedding"]
    return not any(_holds_items(v) for name, v in answer.items() if name not in _ERROR_FIELDS)


def _holds_items(value: Any) -> bool:
    if isinstance(value, dict):
        return any(map(_holds_items, value.values()))
    return isinstance(value, list) and bool(value)
