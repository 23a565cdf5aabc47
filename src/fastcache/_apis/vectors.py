"""Embedding answers, taken apart and put together without reading or rewriting their vectors."""

import itertools
import re
import secrets
from typing import Any, NamedTuple

from .._base.codec import dumps, loads

Json = dict[str, Any]

_VECTOR = re.compile(rb'"embedding"\s*:\s*(?=[\["])')
_ERROR_FIELDS = ("error", "errors", "detail", "details", "message", "messages")
_PLACEHOLDER = secrets.token_hex(12)


class Item(NamedTuple):
    """One input's part of an answer."""

    outer: Json  # the answer's own fields
    fields: Json  # the item's fields
    vector: memoryview
    usage: Any


def outline(body: bytes) -> tuple[Any, list[memoryview]]:
    """The answer with a number in the place of each vector, and the vectors by that number."""
    view, parts, vectors, at = memoryview(body), [], list[memoryview](), 0
    while found := _VECTOR.search(body, at):
        start = found.end()
        parts += [body[at:start], b"%d" % len(vectors)]
        at = body.index(b"]" if body[start] == ord("[") else b'"', start + 1) + 1
        vectors.append(view[start:at])
    return loads(b"".join([*parts, body[at:]])), vectors


def split(body: bytes, weights: list[int]) -> list[Item] | None:
    """The answer's items in input order, or None unless there is exactly one for each weight."""
    try:
        outer, vectors = outline(body)
        data, order = outer["data"], list(range(len(weights)))
        if (
            outer.get("error")
            or len(vectors) != len(order)
            or [d["embedding"] for d in data] != order
        ):
            return None
        by_index = {fields.get("index", position): fields for position, fields in enumerate(data)}
        usages = share(outer.get("usage"), weights)
        return [
            Item(outer, by_index[i], vectors[by_index[i]["embedding"]], usages[i]) for i in order
        ]
    except (ValueError, LookupError, TypeError, RecursionError):
        return None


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


def join(items: list[Item], usage: Any) -> bytes:
    data = [
        {**item.fields, "index": index, "embedding": _PLACEHOLDER}
        for index, item in enumerate(items)
    ]
    outer = {**items[0].outer, "data": data}
    if usage is not None:
        outer["usage"] = usage
    first, *gaps = dumps(outer).split(f'"{_PLACEHOLDER}"'.encode())
    parts: list[bytes | memoryview] = [first]
    for item, gap in zip(items, gaps, strict=True):
        parts += item.vector, gap
    return b"".join(parts)


def share(usage: Any, weights: list[int]) -> list[Any]:
    """Divide each figure by weight, so that `total` gives it back. Integers stay integers."""
    if len(weights) == 1:
        return [usage]
    if isinstance(usage, dict):
        columns = {name: share(value, weights) for name, value in usage.items()}
        return [{name: parts[i] for name, parts in columns.items()} for i in range(len(weights))]
    if type(usage) not in (int, float):
        return [usage] * len(weights)
    bounds = list(itertools.accumulate(weights, initial=0))
    cuts = [
        usage * b // bounds[-1] if type(usage) is int else usage * (b / bounds[-1]) for b in bounds
    ]
    return [end - start for start, end in itertools.pairwise(cuts)]


def total(usages: list[Any]) -> Any:
    if tables := [usage for usage in usages if type(usage) is dict]:
        names = dict.fromkeys(itertools.chain.from_iterable(tables))
        return {name: total([table.get(name) for table in tables]) for name in names}
    numbers = [usage for usage in usages if type(usage) in (int, float)]
    return sum(numbers) if numbers else next(iter(usages), None)
