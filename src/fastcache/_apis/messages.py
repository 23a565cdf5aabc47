"""Anthropic's Messages API."""

import contextlib

from .._base.codec import loads
from .api import Api, Json, Streams
from .events import joined, merge
from .patterns import FILLED, JSON_TEXT, PRESENT, TEXT, ZERO, has, has_any, one_of, some, typed
from .rules import (
    ENDED,
    FAILED,
    JSON_FORMAT,
    PROVIDER_TOOLS_IN_MESSAGES,
    USED_PROVIDER_TOOLS,
    stateful,
)

_TOOL_USE = typed("tool_use")
# A block that is not known to be the model's own is taken to come from a provider's tool.
_BAD_BLOCK = has_any(
    type=~one_of("text", "thinking", "redacted_thinking", "tool_use", "compaction", "fallback"),
    partial_json=PRESENT,  # what `_combine` could not parse
)
# When the tokens run out inside a tool's input, the API closes the JSON and keeps the call.
_CUT_CALL = has(stop_reason=one_of("max_tokens", "model_context_window_exceeded")) & has(
    content=some(_TOOL_USE)
)


def _combine(events: list[Json]) -> Json:
    answer: Json = {}
    blocks: dict[int, Json] = {}
    for event in events:
        match event["type"]:
            case "message_start":
                answer = event["message"]
            case "content_block_start":
                merge(blocks.setdefault(event["index"], {}), event["content_block"])
                if event["content_block"].get("type") == "fallback":
                    answer["model"] = event["content_block"]["to"]["model"]
            case "content_block_delta":
                _add_delta(blocks[event["index"]], event["delta"])
            case "content_block_stop" if event.get("incomplete"):
                del blocks[event["index"]]
            case "message_delta":  # its counts are totals so far
                usage = (answer.get("usage") or {}) | _given(event.pop("usage", None) or {})
                delta = event.pop("delta")
                answer = (
                    delta | answer | _given(delta | event) | {"type": "message", "usage": usage}
                )
    return answer | {"content": [_with_input(joined(block)) for block in blocks.values()]}


def _given(members: Json) -> Json:
    return {name: value for name, value in members.items() if value is not None}


def _add_delta(block: Json, delta: Json) -> None:
    match delta.pop("type"):
        case "citations_delta":
            merge(block, {"citations": [delta["citation"]]})
        case "signature_delta" | "compaction_delta":
            block.update(delta)
        case _:
            merge(block, delta)


def _with_input(block: Json) -> Json:
    """The block with its tool's input parsed. Input that does not parse stays in `partial_json`."""
    with contextlib.suppress(ValueError):
        if text := block.get("partial_json"):
            block["input"] = loads(text.encode(errors="backslashreplace"))
        block.pop("partial_json", None)
    return block


MESSAGES = Api(
    kind="messages",
    path="/messages",
    has_prompt=has(messages=PRESENT),
    stateful=stateful(messages=PROVIDER_TOOLS_IN_MESSAGES, max_tokens=ZERO),
    asks_for_json=has_any(output_config=has(format=JSON_FORMAT), output_format=JSON_FORMAT),
    storable=has(stop_reason=ENDED)
    & has(content=some(has(text=TEXT) | typed("tool_use", "compaction")) & ~some(_BAD_BLOCK))
    & ~(FAILED | USED_PROVIDER_TOOLS | has(container=FILLED) | _CUT_CALL),
    gives_json=has(content=some(_TOOL_USE) | ~some(has(text=TEXT & ~JSON_TEXT))),
    streams=Streams(_combine, "message_stop"),
)
