"""A recorded event stream as the answer that it adds up to.

The result has the shape of a JSON answer, so one test of a storable answer serves both.
"""

from typing import Any

from .._base.codec import loads
from .api import Json, Streams

DONE = "[DONE]"

# Text that arrives in pieces. Any other string in a delta is whole.
_IN_PIECES = frozenset(
    ("content", "text", "refusal", "reasoning", "reasoning_content", "thinking", "summary"),
) | {"arguments", "input", "partial_json", "signature", "transcript", "data"}
# Lists whose items arrive in pieces, each piece with its item's index.
_BY_INDEX = frozenset(("tool_calls", "reasoning_details"))


def assemble(streams: Streams | None, body: bytes, *, to_store: bool) -> Json:
    """Raise ValueError unless the stream ran to an end, which `to_store` must be its success."""
    if streams is None:
        raise ValueError("this API has no streams")
    try:
        events, is_done = _events(body)
        end = DONE if streams.success == DONE and is_done else events[-1].get("type")
        if end != streams.success and (to_store or end not in streams.other_ends):
            raise ValueError("the stream did not finish")
        return streams.combine(events)
    except (LookupError, TypeError, AttributeError, RecursionError):
        raise ValueError("the stream's events do not have the API's shape") from None


def _events(body: bytes) -> tuple[list[Json], bool]:
    """The events, and whether [DONE] follows them."""
    events, data, is_done = list[Json](), list[bytes](), False
    for line in body.removeprefix(b"\xef\xbb\xbf").splitlines():
        name, _, value = line.partition(b":")
        if name == b"data":
            data.append(value)
        elif name == b"event" and value.strip() == b"error":
            raise ValueError("the stream carries an error")
        elif not line and data:
            if text := b"\n".join(data).strip():
                if is_done:
                    raise ValueError("the stream goes on after its end")
                if not (is_done := text == b"[DONE]"):
                    events.append(_event(text))
            data.clear()
    if data:  # a client drops an event that no blank line ends
        raise ValueError("the stream ends inside an event")
    return events, is_done


def _event(text: bytes) -> Json:
    event: Json = loads(text)
    if event.get("error") or event.get("type") == "error":
        raise ValueError("the stream carries an error")
    return event


class _Pieces(list[str]):
    """A string that is still growing."""


class _Indexed(list[Json]):
    """A list whose items are still growing."""

    def __init__(self) -> None:
        self.latest: dict[object, Json] = {}

    def add(self, piece: Json) -> None:
        # Some servers give every item the same index, or none, so a new id or type starts one too.
        item = self.latest.get(index := piece.get("index"))
        if (
            item is None
            or any(piece.get(n) and item.get(n) and piece[n] != item[n] for n in ("id", "type"))
            or (index is None and not piece.get("id") and (piece.get("function") or {}).get("name"))
        ):
            self.append(item := {})
            self.latest[index] = item
        merge(item, piece)


class _Parts(list[Json]):
    """Content that arrives as a mixture of text and typed parts, as Mistral's thinking does."""

    def add(self, content: str | list[Json]) -> None:
        for part in [{"type": "text", "text": content}] if isinstance(content, str) else content:
            kind = part.get("type")
            if not (self and kind in ("text", "thinking") and self[-1].get("type") == kind):
                self.append({})
            merge(self[-1], part)


def merge(whole: Json, delta: Json) -> None:
    """Add a delta to what has arrived so far. `joined` gives the result."""
    for name, value in delta.items():
        old = whole.get(name)
        if not value:
            if old is None:
                whole[name] = value
        elif isinstance(old, _Indexed | _Parts) or isinstance(value, list):
            whole[name] = _extended(name, old, value)
        elif isinstance(value, str) and name in _IN_PIECES:
            whole[name] = pieces = old if isinstance(old, _Pieces) else _Pieces()
            pieces.append(value)
        elif isinstance(value, dict):
            whole[name] = old if isinstance(old, dict) else {}
            merge(whole[name], value)
        elif name == "name" and old and value != old:  # some servers split it, and some repeat it
            whole[name] = old + value
        else:
            whole[name] = value


def _extended(name: str, old: Any, new: Any) -> Any:
    if name in _BY_INDEX:
        old = old or _Indexed()
        for piece in new:
            old.add(piece)
    elif isinstance(old, _Parts):
        old.add(new)
    elif name in ("content", "thinking") and isinstance(new[0], dict) and "type" in new[0]:
        text, old = old, _Parts()
        old.add("".join(text) if text else [])
        old.add(new)
    else:
        old = old or []
        old.extend(new)
    return old


def joined(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: joined(member) for name, member in value.items()}
    if isinstance(value, _Indexed | _Parts):
        return list(map(joined, value))
    return "".join(value) if isinstance(value, _Pieces) else value
