"""Which requests bypass the cache, and which answers it refuses."""

import collections
import json

import pytest
from support import answer, chat, encode, exchanges, put, status

from fastcache import Caller, LLMCache

URL = "https://example.com/a.png"


def part(**fields):
    return {"messages": [{"role": "user", "content": [fields]}]}


def tool(**fields):
    return {"tools": [{"type": "function", "function": {"name": "f"}}, fields]}


@pytest.mark.parametrize(
    ("kind", "fields", "expected"),
    [
        ("chat", {}, "miss"),
        ("chat", {"temperature": 0.0}, "miss"),
        ("chat", {"temperature": 0.7}, "sampled"),
        ("chat", {"temperature": None}, "sampled"),
        ("chat", {"temperature": False}, "sampled"),
        ("chat", {"temperature": 1, "seed": 0}, "miss"),
        ("chat", {"temperature": 1, "seed": 2**70}, "miss"),
        ("chat", {"temperature": 1, "seed": -1}, "sampled"),
        ("chat", {"extra_body": {"temperature": 1}}, "sampled"),
        ("chat", {"extra_body": {"temperature": None}}, "sampled"),
        ("chat", {"temperature": 1, "extra_body": {"temperature": 0}}, "miss"),
        ("embed", {"temperature": 1, "model": "text-search-ada-doc-001"}, "miss"),
        ("chat", {"stream": True}, "stream"),
        ("chat", {"stream": True, "extra_body": {"stream": False}}, "miss"),
        ("chat", {"store": True, "stream": True}, "store"),
        ("responses", {"store": None}, "store"),
        ("responses", {}, "miss"),
        ("responses", {"previous_response_id": "r"}, "stateful"),
        ("responses", {"previous_response_id": None, "background": False}, "miss"),
        ("responses", {"conversation": {"id": "c"}}, "stateful"),
        ("responses", {"background": True}, "stateful"),
        ("responses", {"input": [{"type": "item_reference", "id": "i"}]}, "stateful"),
        ("responses", {"input": [{"id": "i"}]}, "stateful"),
        ("responses", {"input": [{"id": "i", "role": "user", "content": "x"}]}, "miss"),
        ("responses", {"input": [{"type": "additional_tools", **tool(type="mcp")}]}, "stateful"),
        ("responses", {"prompt": {"id": "p"}}, "stateful"),
        ("responses", {"prompt": {"id": "p", "version": "2"}}, "miss"),
        ("responses", {"prompt_cache_options": {"prewarm": True}}, "stateful"),
        ("responses", tool(type="file_search"), "stateful"),
        ("responses", tool(type="not_invented_yet"), "stateful"),
        ("responses", tool(type="shell", environment={"type": "container_auto"}), "stateful"),
        ("responses", tool(type="shell", environment={"type": "local"}), "miss"),
        ("chat", {"web_search_options": {}}, "stateful"),
        ("chat", {"extra_body": {"plugins": [{"id": "web"}]}}, "stateful"),
        ("chat", tool(googleSearch={}), "stateful"),
        ("chat", {"model": "gpt-4o-search-preview"}, "stateful"),
        ("chat", {"model": "openai/gpt-4o:online"}, "stateful"),
        ("chat", {"model": "sonar-pro"}, "stateful"),
        ("chat", {"model": "nousresearch/hermes-3"}, "miss"),
        ("messages", {"container": "c"}, "stateful"),
        ("messages", {"mcp_servers": [{"url": URL}]}, "stateful"),
        ("messages", {"mcp_servers": []}, "miss"),
        ("messages", {"max_tokens": 0}, "stateful"),
        ("messages", tool(type="web_search_20250305", name="web_search"), "stateful"),
        ("messages", tool(type="bash_20250124", name="bash"), "miss"),
        ("messages", tool(name="mine", input_schema={}), "miss"),
        ("chat", part(image_url={"url": URL}), "remote_media"),
        ("chat", part(image_url=" HTTP://語.example/"), "remote_media"),
        ("chat", part(image_url={"url": "data:image/png;base64,AAAA"}), "miss"),
        ("chat", part(type="text", text=URL), "miss"),
        ("messages", part(content=[{"source": {"type": "url", "url": URL}}]), "remote_media"),
        ("messages", part(type="tool_use", input={"url": URL}), "miss"),
        (
            "responses",
            {"input": [{"role": "user", "content": [{"file_url": URL}]}]},
            "remote_media",
        ),
        ("embed", {"input": [{"image": URL}]}, "remote_media"),
    ],
)
def test_bypass_rules(cache, kind, fields, expected):
    request = chat(store=False) | fields
    assert status(cache, request, kind=kind) == expected
    assert status(cache, encode(request), kind=kind) == expected


@pytest.mark.parametrize(
    ("option", "request_"),
    [
        ({"cache_sampled": True}, chat(temperature=1)),
        ({"default_temperature": 0}, chat(temperature=None)),
        ({"cache_streams": True}, chat(stream=True)),
        ({"cache_remote_media": True}, chat(**part(image_url=URL))),
    ],
)
def test_options_lift_rules(option, request_):
    assert LLMCache().lookup("chat", request_, scope="a").status == "bypass"
    assert status(LLMCache(**option), request_) == "miss"


def test_a_default_temperature_of_zero_does_not_hide_a_given_one():
    assert status(LLMCache(default_temperature=0), chat(temperature=1)) == "sampled"


def test_a_budget_bypasses_all_but_embeddings(cache):
    caller = Caller("k", budgeted=True)
    assert status(cache, chat(), scope=caller) == "budget"
    assert status(cache, {"input": "x"}, kind="embed", scope=caller) == "miss"


class Hostile(collections.UserDict):
    def items(self):
        raise RuntimeError("secret")


@pytest.mark.parametrize(
    "request_",
    [b"", b"[]", b'"x"', b"{", b'{"a":"\xff"}', None, 5, [], {"a": {1}}, {"a": float("nan")}],
)
def test_what_is_not_a_json_object_bypasses(cache, request_):
    found = cache.lookup("chat", request_, scope="a")
    assert (found.status, found.reason, found.key, found.body) == ("bypass", "invalid", None, None)
    assert found.detail
    assert not cache.store(found, answer())


def test_other_unreadable_input_bypasses(cache):
    assert cache.lookup("chat", Hostile(), scope="a").detail == "RuntimeError"
    assert (
        status(cache, chat(), vary="\ud800") == status(cache, chat(), scope="\ud800") == "invalid"
    )
    assert status(cache, chat(stream_options="\ud800")) == "invalid"
    assert status(cache, b'{"a":' * 300) == "too_large"
    assert status(cache, b" " * (64 * 2**20 + 1)) == "too_large"
    assert status(cache, chat(["x" * 2**20] * 10_000)) == "too_large"


def output(status="completed", item=None, **fields):
    item = item or {"type": "message", "content": [{"type": "output_text", "text": "x"}]}
    return {"status": status, "output": [item], "error": None, **fields}


def message(reason="end_turn", block=None):
    return {"stop_reason": reason, "content": [block or {"type": "text", "text": "x"}]}


GOOD = json.loads(answer())["choices"][0]


@pytest.mark.parametrize(
    ("kind", "response", "stored"),
    [
        *[("chat", answer(finish=reason), True) for reason in ("stop", "length", "eos")],
        *[("chat", answer(finish=why), False) for why in (None, "", "content_filter", "error", 1)],
        *[("chat", bad, False) for bad in (b" ", b"{}", b"[]", b"<html>", answer()[:-1], object())],
        ("chat", answer(""), False),
        ("chat", answer(None), False),
        ("chat", {"choices": []}, False),
        ("chat", {"choices": [GOOD, GOOD | {"finish_reason": None}]}, False),
        ("chat", {"choices": [GOOD], "error": {"message": "x"}}, False),
        ("chat", {"choices": [GOOD | {"error": {}}]}, False),
        ("chat", {"choices": [GOOD], "x": float("nan")}, False),
        ("chat", {"choices": [GOOD | {"message": {"tool_calls": [{"id": "t"}]}}]}, True),
        ("completion", {"choices": [{"text": "x", "finish_reason": "length"}]}, True),
        ("completion", {"choices": [{"text": "", "finish_reason": "stop"}]}, False),
        ("embed", {"data": [{"embedding": [0.1]}]}, True),
        ("embed", {"data": [{"embedding": [0.1]}, {"embedding": []}]}, False),
        ("embed", {"data": []}, False),
        ("responses", output(), True),
        ("responses", output(item={"type": "function_call"}), True),
        ("responses", output(item={"type": "reasoning"}), False),
        ("responses", output("failed"), False),
        (
            "responses",
            output("incomplete", incomplete_details={"reason": "max_output_tokens"}),
            True,
        ),
        ("responses", output("incomplete", incomplete_details={"reason": "content_filter"}), False),
        ("messages", message(), True),
        ("messages", message("max_tokens"), True),
        ("messages", message("tool_use", {"type": "tool_use"}), True),
        ("messages", message(block={"type": "thinking", "thinking": "x"}), False),
        *[("messages", message(why), False) for why in ("refusal", "server_timeout", "pause_turn")],
    ],
)
def test_only_finished_answers_are_stored(cache, kind, response, stored):
    assert put(cache, chat(store=False), response, kind=kind) is stored
    assert status(cache, chat(store=False), kind=kind) == ("hit" if stored else "miss")
    assert cache.stats()["refused"] == (not stored)


def test_accept_has_the_last_word(caplog):
    cache = LLMCache(accept=lambda got: 1 / len(got["choices"][0]["message"]["content"][1:]) < 1)
    assert [put(cache, chat(text), answer(text)) for text in ("yes", "no", "x")] == [
        True,
        False,
        False,
    ]
    assert "ZeroDivisionError" in caplog.text


def test_recorded_exchanges_come_back_byte_for_byte():
    cache = LLMCache(cache_sampled=True)
    stored, refused = 0, set()
    for each in exchanges():
        request = json.loads(each["request"]) | (
            {"store": False} if each["kind"] == "responses" else {}
        )
        found = cache.lookup(each["kind"], encode(request), scope=str(each["line"]))
        if cache.store(found, each["response"].encode()):
            stored += 1
            assert each["status"] == 200
            again = cache.lookup(each["kind"], request, scope=str(each["line"]))
            assert again.body == each["response"].encode()
        elif found.status == "miss" and each["status"] == 200:
            refused.add(each["line"])
    assert stored > 280
    # These give no finish reason, or (444) a status that the API does not have.
    assert refused <= {100, 245, 247, 249, 251, 444}
