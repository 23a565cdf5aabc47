"""Prints, as JSON, µs for each public call on whichever core is selected."""

import itertools
import json
import time
from collections.abc import Callable, Iterable
from typing import Any

import pydantic
import workloads

import fastcache
from fastcache._storage.runners import run_blocking

SMALL = workloads.texts("small", 2000)
(AGENT,) = workloads.texts("agent", 1)
BODY = workloads.answer()
results: dict[str, float] = {}


class Message(pydantic.BaseModel):
    role: str
    content: str | None
    name: str | None = None


class Request(pydantic.BaseModel):
    model: str
    messages: list[Message]
    temperature: float = 1
    tools: list[dict[str, Any]] | None = None


def measure(name: str, call: Callable[[Any], object], items: Iterable[Any] = (None,)) -> None:
    """The best of five runs of about 20 ms."""
    endless, count, best = itertools.cycle(items), 1, float("inf")
    for _ in range(6):
        batch, start = list(itertools.islice(endless, count)), time.perf_counter()
        for item in batch:
            call(item)
        each = (time.perf_counter() - start) / count
        best, count = min(best, each) if count > 1 else best, max(int(0.02 / each), 2)
    results[name] = best * 1e6


def functions() -> None:
    value = json.loads(AGENT)
    measure("`canonical_json`, agent", fastcache.canonical_json, [value])
    measure("`canonicalize`, agent", fastcache.canonicalize, [AGENT])
    measure("`request_key`, small", lambda r: fastcache.request_key("chat", r, scope="a"), SMALL)
    measure("`make_key`", lambda _: fastcache.make_key("p", "a", 1))
    measure("`Caller`", lambda _: fastcache.Caller("key-1", "user-1"))
    measure("`LLMCache()`", lambda _: fastcache.LLMCache())


def hits() -> None:
    def repeat(name: str, requests: list[Any], scopes: list[Any], **options: Any) -> None:
        cache, pairs = fastcache.LLMCache(**options), list(zip(itertools.cycle(requests), scopes))
        for request, scope in pairs * 2:
            cache.fetch("chat", request, lambda _: BODY, scope=scope)
        measure(f"hit, {name}", lambda pair: cache.lookup("chat", pair[0], scope=pair[1]), pairs)
        assert cache.stats()["misses"] <= len(pairs)

    repeat("str", [text.decode() for text in SMALL], ["a"] * 100)
    repeat("a `Caller`", SMALL, [fastcache.Caller("k")] * 100)
    repeat("20,000 scopes", SMALL, [f"tenant:{n}" for n in range(20_000)])
    repeat("pydantic, small", [Request(**json.loads(text)) for text in SMALL], ["a"] * 100)
    repeat("pydantic, agent", [Request(**json.loads(AGENT))], ["a"])
    with_ids = [json.loads(AGENT) | {"request_id": str(n)} for n in range(50)]
    repeat("agent dict with a request id", with_ids, ["a"] * 50)
    repeat("agent bytes with a request id", list(map(workloads.as_text, with_ids)), ["a"] * 50)
    repeat("agents ten times the memo", workloads.texts("agent", 800), ["a"] * 800, max_bytes=2**23)


def llm_cache(label: str, cache: Any, settle: Callable[[Any], Any]) -> None:
    fresh = (SMALL[0].replace(b"512", b"%d" % n) for n in itertools.count(1000))
    value, sampled = json.loads(BODY), SMALL[0].replace(b'ture":0', b'ture":1')
    for request in SMALL:
        settle(cache.fetch("chat", request, lambda _: BODY, scope="a"))
    for name, call, items in [
        ("`lookup`, hit", lambda r: cache.lookup("chat", r, scope="a"), SMALL[:100]),
        ("`lookup`, bypass", lambda r: cache.lookup("chat", r, scope="a"), [sampled]),
        ("`fetch`, hit", lambda r: cache.fetch("chat", r, len, scope="a"), SMALL[:100]),
        ("`fetch`, bypass", lambda r: cache.fetch("chat", r, lambda _: BODY, scope="a"), [sampled]),
        (
            "`store`, bytes",
            lambda f: cache.store(f, BODY),
            [settle(cache.lookup("chat", SMALL[0], scope="b"))],
        ),
        (
            "`store`, dict",
            lambda f: cache.store(f, value),
            [settle(cache.lookup("chat", SMALL[0], scope="b"))],
        ),
        ("`purge` among 2,000", lambda _: cache.purge(scope="c"), [None]),
        ("`invalidate`", lambda r: cache.invalidate("chat", r, scope="c"), SMALL),
        ("`fetch`, miss", lambda r: cache.fetch("chat", r, lambda _: BODY, scope="a"), fresh),
    ]:
        measure(f"{label} {name}", lambda item, call=call: settle(call(item)), items)


def answers() -> None:
    cache = fastcache.LLMCache(cache_streams=True)
    cache.fetch("chat", SMALL[0], lambda _: BODY, scope="a")
    found = cache.lookup("chat", SMALL[0], scope="a")
    measure("`Lookup.json`", lambda _: found.json())
    measure("`Lookup.usage`", lambda _: found.usage)
    measure("`stats`", lambda _: cache.stats())
    chunks = [
        {"choices": [{"index": 0, "delta": {"content": word}}]} for word in workloads.ENGLISH[:500]
    ]
    chunks.append(
        {"choices": [{"index": 0, "finish_reason": "stop"}], "usage": {"total_tokens": 9}}
    )
    stream = b"".join(
        b"data: %b\n\n" % workloads.as_text(json.loads(BODY) | c | {"usage": c.get("usage")})
        for c in chunks
    )
    stream, request = stream + b"data: [DONE]\n\n", workloads.chat("hi", stream=True)
    missed = cache.lookup("chat", request, scope="a")
    measure("`store`, a stream of 500 events", lambda _: cache.store(missed, stream))
    streamed = cache.lookup("chat", request, scope="a")
    measure("`Lookup.usage` of that stream", lambda _: streamed.usage["total_tokens"])
    vectors = [{"index": n, "embedding": [0.012345678] * 1536} for n in range(64)]
    body = workloads.as_text({"data": vectors, "usage": {"total_tokens": 64}})
    batches = ({"input": [f"{n} {i}" for i in range(64)]} for n in itertools.count())
    measure(
        "`fetch`, 64 new embeddings",
        lambda r: cache.fetch("embed", r, lambda _: body, scope="a"),
        batches,
    )
    embedded = cache.fetch("embed", {"input": [f"0 {i}" for i in range(64)]}, len, scope="a")
    measure("`Lookup.usage` of 64 embeddings", lambda _: embedded.usage["total_tokens"])


def dual_cache(label: str, cache: Any, settle: Callable[[Any], Any]) -> None:
    keys = [f"key:{n}" for n in range(100)]
    for name, call in [
        ("`set`", lambda key: cache.set(key, BODY)),
        ("`get`", cache.get),
        ("`get`, miss", lambda _: cache.get("absent")),
        ("`get_many` of 100", lambda _: cache.get_many(keys)),
        ("`set_many` of 100", lambda _: cache.set_many(dict.fromkeys(keys, BODY))),
        ("`delete`", cache.delete),
    ]:
        measure(f"{label} {name}", lambda key, call=call: settle(call(key)), keys)


if __name__ == "__main__":
    functions()
    hits()
    llm_cache("LLMCache", fastcache.LLMCache(), lambda result: result)
    llm_cache("AsyncLLMCache", fastcache.AsyncLLMCache(), run_blocking)
    answers()
    dual_cache("DualCache", fastcache.DualCache(), lambda result: result)
    dual_cache("AsyncDualCache", fastcache.AsyncDualCache(), run_blocking)
    print(json.dumps(results))
