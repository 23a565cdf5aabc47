"""Which requests bypass the cache."""

import collections

import pytest
from support import answer, chat, encode, status

from fastcache import Caller, LLMCache

URL = "https://example.com/a.png"


def part(**fields):
    return {"messages": [{"role": "user", "content": [fields]}]}


def tool(**fields):
    return {"tools": [{"type": "function", "function": {"name": "f"}}, fields]}


SEARCH, OWN = {"type": "web_search", "name": "web_search"}, {"type": "function", "name": "f"}


def update(**tools):
    return {"input": [{"type": "configuration_update", "tools": tools}]}


def addition(**tool):
    return part(type="tool_addition", tool=tool)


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
        *[
            ("chat", {"temperature": 1, "seed": seed}, "sampled")
            for seed in (2**32 - 1, 4294967295.0, 2**64 - 1)
        ],
        *[("chat", {"temperature": 1, "seed": n}, "miss") for n in (2**31, 2**32 - 2, 2**32)],
        ("chat", {"vector_store_ids": ["v"]}, "stateful"),
        ("responses", {"extra_body": {"agent_reference": {"name": "a"}}}, "stateful"),
        ("completion", {"kv_transfer_params": {"do_remote_decode": True}}, "stateful"),
        ("chat", {"kv_transfer_params": None, "vector_store_ids": []}, "miss"),
        ("chat", {"models": ["a/c", "a/b:online"]}, "stateful"),
        ("chat", {"models": ["a/c", "nousresearch/b"]}, "miss"),
        ("messages", {"fallbacks": [{"model": "é/Sonar"}]}, "stateful"),
        ("chat", {"model": "@preset/x"}, "stateful"),
        ("chat", {"model": "a/b@preset/x"}, "stateful"),
        ("chat", {"model": "@cf/meta/llama"}, "miss"),
        ("chat", {"preset": "x"}, "stateful"),
        ("responses", update(add=[{"definition": SEARCH}]), "stateful"),
        ("responses", update(add=[{"reference": SEARCH}]), "stateful"),
        ("responses", update(replace=[{"definition": OWN}, {"definition": SEARCH}]), "stateful"),
        ("responses", update(add=[{"definition": OWN}], remove=[SEARCH]), "miss"),
        ("messages", addition(type="tool_definition", definition=SEARCH), "stateful"),
        ("chat", addition(type="tool_definition", definition=SEARCH), "stateful"),
        ("messages", addition(type="mcp_toolset_reference", server_name="s"), "stateful"),
        ("messages", addition(type="tool_definition", definition={"name": "f"}), "miss"),
        ("messages", addition(type="tool_reference", name="f"), "miss"),
        ("messages", part(tool_changes=[{"type": "tool_addition", "tool": SEARCH}]), "stateful"),
        ("messages", part(type="tool_use", input={"tool": SEARCH, "tools": [SEARCH]}), "miss"),
        ("chat", {"messages": [{"role": "system", "tools": [SEARCH]}]}, "stateful"),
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
