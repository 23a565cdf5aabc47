"""Generated streams, conversations and embeddings, in the shapes that providers send."""

import base64
import json
import random
import string
import struct
from collections.abc import Callable, Iterator

from workloads import ENGLISH, Json, as_text, chat, prose, tool

Events = list[bytes]


def _words(rng: random.Random, count: int) -> list[str]:
    return [rng.choice(" " * 30 + "\n") + word for word in rng.choices(ENGLISH, k=count)]


def _padding(rng: random.Random) -> str:
    return "".join(rng.choices(string.ascii_letters, k=rng.randrange(16)))


def _chunks(rng: random.Random, choices: list[Json], reason: str) -> Events:
    head = {
        "id": f"chatcmpl-{rng.getrandbits(116):029x}",
        "object": "chat.completion.chunk",
        "created": 1_790_000_000,
        "model": "gpt-4.1-2025-04-14",
        "service_tier": "default",
        "system_fingerprint": "fp_0123456789",
    }
    blank = {"index": 0, "delta": {}, "logprobs": None, "finish_reason": None}
    choices = [{"delta": {"role": "assistant", "content": ""}}, *choices, {"finish_reason": reason}]
    rest = [{"choices": [blank | choice], "usage": None} for choice in choices]
    rest.append({"choices": [], "usage": {"prompt_tokens": 80, "completion_tokens": len(rest)}})
    texts = [as_text(head | each | {"obfuscation": _padding(rng)}) for each in rest]
    return [b"data: %b\n\n" % text for text in [*texts, b"[DONE]"]]


def chat_text(rng: random.Random, count: int) -> Events:
    return _chunks(rng, [{"delta": {"content": word}} for word in _words(rng, count - 4)], "stop")


def chat_tool_call(rng: random.Random, count: int) -> Events:
    pieces = ['{"text":"', *(word.strip() for word in _words(rng, count - 7)), '"}']
    calls = [{"id": "call_1", "type": "function", "function": {"name": "write", "arguments": ""}}]
    calls += [{"function": {"arguments": piece}} for piece in pieces]
    deltas = [{"delta": {"tool_calls": [{"index": 0, **call}]}} for call in calls]
    return _chunks(rng, deltas, "tool_calls")


def chat_logprobs(rng: random.Random, count: int) -> Events:
    def choice(word: str) -> Json:
        token = {"token": word, "logprob": -rng.random(), "bytes": [*word.encode()]}
        return {"delta": {"content": word}, "logprobs": {"content": [token], "refusal": None}}

    return _chunks(rng, list(map(choice, _words(rng, count - 4))), "stop")


def _typed(events: list[Json]) -> Events:
    return [b"event: %b\ndata: %b\n\n" % (each["type"].encode(), as_text(each)) for each in events]


def messages_text(rng: random.Random, count: int) -> Events:
    message = {"id": "msg_1", "type": "message", "role": "assistant", "content": []}
    block = {"type": "text", "text": ""}
    deltas = [{"type": "text_delta", "text": prose(rng, 12)} for _ in range(count - 5)]
    usage = {"output_tokens": 3 * count}
    return _typed(
        [
            {"type": "message_start", "message": message | {"usage": {"input_tokens": 80}}},
            {"type": "content_block_start", "index": 0, "content_block": block},
            *({"type": "content_block_delta", "index": 0, "delta": delta} for delta in deltas),
            {"type": "content_block_stop", "index": 0},
            {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": usage},
            {"type": "message_stop"},
        ]
    )


def responses_text(rng: random.Random, count: int) -> Events:
    words, name = _words(rng, count - 4), f"msg_{rng.getrandbits(200):050x}"
    place = {"item_id": name, "output_index": 0, "content_index": 0, "logprobs": []}
    content = [{"type": "output_text", "text": "".join(words), "annotations": []}]
    item = {"id": name, "type": "message", "role": "assistant", "content": content}
    whole = {"status": "completed", "output": [item], "usage": {"total_tokens": count}}
    delta = {"type": "response.output_text.delta", **place}
    events = [
        {"type": "response.created", "response": {"status": "in_progress", "output": []}},
        *(delta | {"delta": word, "obfuscation": _padding(rng)} for word in words),
        {"type": "response.output_text.done", **place, "text": "".join(words)},
        {"type": "response.output_item.done", "output_index": 0, "item": item},
        {"type": "response.completed", "response": whole},
    ]
    return _typed([each | {"sequence_number": n} for n, each in enumerate(events)])


STREAMS: dict[str, tuple[str, Callable[[random.Random, int], Events]]] = {
    "chat": ("chat", chat_text),
    "a tool call": ("chat", chat_tool_call),
    "logprobs": ("chat", chat_logprobs),
    "Messages": ("messages", messages_text),
    "Responses": ("responses", responses_text),
}


def conversation(
    rng: random.Random, turns: int = 40, for_anthropic: bool = False
) -> Iterator[Json]:
    """An agent's requests: each is the last one, a tool call and its result. 110 KB on average."""
    tools = [tool(random.Random(n)) for n in range(8)]
    system, task = prose(random.Random(0), 3000), prose(rng, 500)
    request = chat(system, task, tools=tools)
    if for_anthropic:
        functions = [each["function"] for each in tools]
        tools = [
            {"name": f["name"], "description": f["description"], "input_schema": f["parameters"]}
            for f in functions
        ]
        request |= {"system": system, "tools": tools, "messages": request["messages"][1:]}
    for _ in range(turns):
        name, query = f"call_{rng.getrandbits(64):x}", {"q": prose(rng, 100)}
        result = prose(rng, rng.randrange(500, 7950))
        if for_anthropic:
            use = {"type": "tool_use", "id": name, "name": "search", "input": query}
            answer = {"type": "tool_result", "tool_use_id": name, "content": result}
            # Clients move the provider's cache mark to the last block at each turn.
            marked = answer | {"cache_control": {"type": "ephemeral"}}
            earlier = [*request["messages"], {"role": "assistant", "content": [use]}]
            yield request | {"messages": [*earlier, {"role": "user", "content": [marked]}]}
            request["messages"] = [*earlier, {"role": "user", "content": [answer]}]
        else:
            function = {"name": "search", "arguments": json.dumps(query)}
            calls = [{"id": name, "type": "function", "function": function}]
            request["messages"] = [
                *request["messages"],
                {"role": "assistant", "content": None, "tool_calls": calls},
                {"role": "tool", "tool_call_id": name, "content": result},
            ]
            yield dict(request)


def embeddings(rng: random.Random, count: int, encoding: str) -> bytes:
    """An answer of 1,536 dimensions. It repeats 16 vectors, as they are slow to make."""
    vectors: list[object] = [
        [float(f"{rng.gauss(0, 0.03):.8g}") for _ in range(1536)] for _ in range(16)
    ]
    if encoding == "base64":
        vectors = [base64.b64encode(struct.pack("<1536f", *each)).decode() for each in vectors]
    texts = list(map(as_text, vectors))
    item = b'{"object":"embedding","index":%d,"embedding":%b}'
    data = b",".join(item % (index, texts[index % 16]) for index in range(count))
    usage = as_text(dict.fromkeys(("prompt_tokens", "total_tokens"), 40 * count))
    return b'{"object":"list","data":[%b],"model":"text-embedding-3-small","usage":%b}' % (
        data,
        usage,
    )
