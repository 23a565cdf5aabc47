"""A recorded event stream as the answer that it adds up to.

Each function raises ValueError unless the stream ran to its successful end. The result has the
shape of a JSON answer, so one test of a finished answer serves both.
"""

from collections.abc import Callable
from typing import Any

from .._codec import loads

Json = dict[str, Any]
Events = list[Json | None]  # None stands for [DONE]

# Text that arrives in pieces. Any other string in a delta is whole.
_PIECES = frozenset(
    ("content", "text", "refusal", "reasoning", "reasoning_content", "thinking", "arguments"),
) | {"partial_json", "signature", "transcript", "data"}


def assemble(combine: Callable[[Events], Json] | None, body: bytes) -> Json:
    if combine is None:
        raise ValueError("this API has no streams")
    try:
        return combine(_events(body))
    except (LookupError, TypeError, AttributeError, RecursionError):
        raise ValueError("the stream's events do not have the API's shape") from None


def _events(body: bytes) -> Events:
    events: Events = []
    data: list[bytes] = []
    for line in body.removeprefix(b"\xef\xbb\xbf").splitlines():
        name, _, value = line.partition(b":")
        if name == b"data":
            data.append(value)
        elif name == b"event" and value.strip() == b"error":
            raise ValueError("the stream carries an error")
        elif not line and data:
            if text := b"\n".join(data).strip():
                events.append(None if text == b"[DONE]" else _event(text))
            data.clear()
    if data:  # a client drops an event that no blank line ends
        raise ValueError("the stream ends inside an event")
    return events


def _event(text: bytes) -> Json:
    event: Json = loads(text)
    if event.get("error") or event.get("type") == "error":
        raise ValueError("the stream carries an error")
    return event


def _until(events: Events, last: str | None) -> list[Json]:
    """The events of a stream that ends with one of type `last`, or with [DONE] for None."""
    done = events[-1] is None
    kept = [event for event in events if event is not None]
    if len(kept) != len(events) - done or not (kept[-1]["type"] == last if last else done):
        raise ValueError("the stream did not finish")
    return kept


class _Pieces(list[str]):
    pass


def _merge(whole: Json, delta: Json) -> None:
    for name, value in delta.items():
        old = whole.get(name)
        if isinstance(value, str) and name in _PIECES and (not old or isinstance(old, _Pieces)):
            whole[name] = pieces = old or _Pieces()
            pieces.append(value)
        elif isinstance(value, dict):
            whole[name] = old if isinstance(old, dict) else {}
            _merge(whole[name], value)
        elif name == "tool_calls" and value:
            calls = whole[name] = old or {}
            for call in value:
                _merge(calls.setdefault(call.get("index", len(calls)), {}), call)
        elif isinstance(value, list) and type(old) is list:
            old.extend(value)
        elif value or name not in whole:
            whole[name] = value


def _joined(value: Any) -> Any:
    if isinstance(value, dict):
        whole = {name: _joined(member) for name, member in value.items()}
        if isinstance(whole.get("tool_calls"), dict):
            whole["tool_calls"] = list(whole["tool_calls"].values())
        return whole
    return "".join(value) if isinstance(value, _Pieces) else value


def assemble_choices(events: Events) -> Json:
    answer: Json = {}
    choices: dict[int, Json] = {}
    for event in _until(events, None):
        for choice in event.pop("choices", None) or ():
            if "delta" in choice:
                choice["message"] = choice.pop("delta")
            whole = choices.setdefault(choice.get("index") or 0, {})
            if whole.get("finish_reason") and choice.get("finish_reason") == "stop":
                del choice["finish_reason"]  # a closing chunk must not hide an earlier cut
            _merge(whole, choice)
        answer.update((name, value) for name, value in event.items() if value)
    return answer | {"choices": [_joined(choices[index]) for index in range(len(choices))]}


def assemble_response(events: Events) -> Json:
    kept = _until(events, "response.completed")
    items = [event["item"] for event in kept if event.get("type") == "response.output_item.done"]
    answer: Json = kept[-1]["response"]
    return answer | {"output": answer.get("output") or items}


def assemble_message(events: Events) -> Json:
    answer: Json = {}
    blocks: dict[int, Json] = {}
    for event in _until(events, "message_stop"):
        if event["type"] == "message_start":
            answer = event["message"]
        elif event["type"] == "content_block_start":
            _merge(blocks.setdefault(event["index"], {}), event["content_block"])
        elif event["type"] == "content_block_delta":
            del event["delta"]["type"]
            _merge(blocks[event["index"]], event["delta"])
        elif event["type"] == "message_delta":
            _merge(answer, event["delta"] | {"usage": event.get("usage") or {}})
    content = [_joined(block) for block in blocks.values()]
    for block in content:
        if arguments := block.pop("partial_json", None):
            block["input"] = loads(arguments.encode())
    return {**_joined(answer), "content": content}
