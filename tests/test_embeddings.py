import asyncio
import dataclasses
import gzip
import json
import random

import httpx2
import numpy
import openai
import pydantic
import pytest
from hypothesis import given
from hypothesis import strategies as st
from provider import embeddings, vector
from support import encode, eventually, exchanges, put

from fastcache import AsyncLLMCache, LLMCache
from fastcache._apis.usage import share
from fastcache.integrations.asgi import CacheMiddleware


class Embedder:
    def __init__(self, cache, form=dict, **fields):
        self.cache, self.form, self.fields, self.sent = cache, form, {"model": "e", **fields}, []

    def call(self, request):
        assert type(request) is type(self.form(self.fields | {"input": []}))
        fields = json.loads(request) if isinstance(request, bytes | str) else dict(request)
        self.sent.append(fields["input"])
        return embeddings(fields)

    def __call__(self, inputs, scope="a", **options):
        request = self.form(self.fields | {"input": inputs})
        return self.cache.fetch("embed", request, self.call, scope=scope, **options)


class Request(pydantic.BaseModel):
    model: str
    input: list


def vectors(found):
    return [
        item["embedding"] for item in sorted(found.json()["data"], key=lambda item: item["index"])
    ]


@pytest.mark.parametrize("form", [dict, encode, json.dumps, Request.model_validate])
@pytest.mark.parametrize(("a", "b", "c"), [("a", 'b "embedding": [', "語"), ([1], [1, 2], [2])])
def test_a_batch_asks_only_for_what_is_missing(cache, form, a, b, c):
    embed = Embedder(cache, form)
    embed([a])
    partial = embed([b, a, c, b])
    assert embed.sent == [[a], [b, c]]
    assert [item["index"] for item in partial.json()["data"]] == [0, 1, 2, 3]
    assert vectors(partial) == [vector(each) for each in (b, a, c, b)]
    assert partial.body.count(b",\n 2.50e-1 ]") == 4
    assert (
        partial.status,
        partial.usage["total_tokens"],
        partial.cached_usage["total_tokens"],
    ) == ("miss", 11, 4)
    again = embed([b, a, c, b])
    assert (again.status, again.json(), again.cached_usage) == (
        "hit",
        partial.json(),
        partial.usage,
    )
    assert (cache.stats()["hits"], cache.stats()["misses"], cache.stats()["tokens_saved"]) == (
        4,
        3,
        15,
    )


@pytest.mark.parametrize("single", ["text", [1, 2, 3]])
@pytest.mark.parametrize("encoding", ["float", "base64"])
def test_one_input_is_one_vector_and_serves_a_batch(cache, single, encoding):
    embed = Embedder(cache, encoding_format=encoding)
    first, second, pair = embed(single), embed(single), embed([single, single])
    assert (len(vectors(first)), second.body, vectors(pair)) == (1, first.body, vectors(first) * 2)
    assert embed.sent == [single]


def test_items_are_not_mixed_across_scopes_variants_or_settings(cache):
    Embedder(cache)(["a", "b"])
    for fields, options in [
        ({"dimensions": 8}, {}),
        ({"model": "f"}, {}),
        ({}, {"scope": "b"}),
        ({}, {"vary": 2}),
    ]:
        embed = Embedder(cache, **fields)
        embed(["a", "c"], **options)
        assert embed.sent == [["a", "c"]]


def test_a_request_with_other_fields_is_cached_whole(cache):
    embed = Embedder(cache, late_chunking=True)
    assert [embed(inputs).status for inputs in (["a", "b"], ["a", "b"], ["a", "c"])] == [
        "miss",
        "hit",
        "miss",
    ]
    assert embed.sent == [["a", "b"], ["a", "c"]]


def test_a_batch_beyond_the_providers_limit_or_json_s_goes_as_it_is(cache):
    embed = Embedder(cache)
    embed(["a"] * 2049)
    assert embed.sent == [["a"] * 2049]
    request = b'{"input": ["a"], "dimensions": %b}' % (b"9" * 5000)
    assert cache.fetch("embed", request, lambda _: b"{}", scope="a").body == b"{}"


def test_refresh_max_age_and_invalidate_reach_the_items(cache, clock):
    embed, request = Embedder(cache), {"model": "e", "input": ["a", "b"]}
    cache.store(cache.lookup("embed", request, scope="a"), {"data": [{"embedding": [9]}] * 2})
    assert embed(["a", "b"]).json()["data"][0]["embedding"] == [9]
    embed(["a", "b"], refresh=True)
    assert vectors(embed(["a", "b"])) == [vector("a"), vector("b")]
    clock.now += 10
    embed(["c"])
    embed(["a", "c"], max_age=5)
    assert cache.invalidate("embed", request, scope="a")
    embed(["a", "b", "c"])
    assert embed.sent == [["a", "b"], ["c"], ["a"], ["a", "b"]]


def test_an_error_is_passed_on_and_a_wrong_count_is_asked_again(cache):
    Embedder(cache)(["a"])
    request, sent = {"model": "e", "input": ["a", "b", "c"]}, []
    assert cache.fetch("embed", request, lambda _: {"error": "x"}, scope="a").json() == {
        "error": "x"
    }

    def one_short(asked):
        sent.append(asked["input"])
        return embeddings({"input": asked["input"][1:]})

    assert len(vectors(cache.fetch("embed", request, one_short, scope="a"))) == 2
    assert (sent, cache.stats()["entries"]) == ([["b", "c"], ["a", "b", "c"]], 1)


@pytest.mark.parametrize(
    "error",
    [
        {"error": {"message": "embedding service overloaded", "param": "embedding"}},
        [{"error": {"message": "embedding service overloaded"}}],
        {"object": "error", "param": ["input"]},
        {"detail": [{"loc": ["body", "embedding", 0]}]},
        {"object": "error", "message": "embedding", "data": []},
        b'<html>"embedding" is down</html>',
    ],
)
def test_one_error_is_one_call(cache, error):
    Embedder(cache)(["a"])
    sent = []
    request = {"model": "e", "input": ["a", "b"]}
    found = cache.fetch("embed", request, lambda r: sent.append(r["input"]) or error, scope="a")
    assert (sent, found.response) == ([["b"]], error)


@pytest.mark.parametrize(
    "shape",
    [lambda rows: {"vectors": rows}, lambda rows: rows, iter, lambda rows: {"embedding": rows}],
)
def test_vectors_in_an_unknown_shape_are_asked_for_whole(cache, shape):
    def call(request):
        sent.append(request["input"])
        return shape(list(map(vector, request["input"])))

    sent = []
    cache.fetch("embed", {"input": ["a", "a", "b"]}, call, scope="a")
    assert sent == [["a", "b"], ["a", "a", "b"]]


def test_the_response_to_a_reduced_batch_is_withheld(cache):
    embed = Embedder(cache)
    assert embed(["a"]).response is not None
    assert (embed(["a", "b"]).response, embed(["c", "c"]).response) == (None, None)


def test_batches_as_people_give_them(cache):
    @dataclasses.dataclass(frozen=True)
    class Frozen:
        input: object
        dimensions: object = openai.omit

    def call(request):
        sent.append(list(request.input))
        return embeddings({"input": list(map(str, request.input))})

    sent = []
    for inputs in (["a"], numpy.array(["b", "a"])):
        found = cache.fetch("embed", Frozen(inputs), call, scope="a")
    assert (sent, vectors(found)) == ([["a"], ["b"]], [vector("b"), vector("a")])


def test_an_answer_of_another_shape_is_kept_whole_unless_it_is_short(cache):
    for response, expected in [
        ({"embeddings": [[1], [2]]}, "hit"),
        ({"data": [{"embedding": [1]}]}, "miss"),
    ]:
        request = {"input": [expected, "b"]}
        statuses = [
            cache.fetch("embed", request, lambda _, r=response: r, scope="a").status for _ in "12"
        ]
        assert statuses == ["miss", expected]


def test_items_come_from_redis_in_one_round_trip(server, far):
    inputs = list(map(str, range(50)))
    with LLMCache(redis=server.url, redis_timeout=5) as one:
        first = Embedder(one)(inputs)
    with LLMCache(redis=far.url, redis_timeout=5) as other:
        found = Embedder(other)(inputs)
    assert (found.tier, vectors(found), found.usage) == ("redis", vectors(first), first.usage)
    assert sum(b"STRLEN" in message for message in far.sent) == 1


@given(st.integers(0, 10**9), st.lists(st.integers(1, 10**4), min_size=1, max_size=30))
def test_token_shares_are_whole_and_add_up(total, weights):
    shares = list(map(json.loads, share(total, weights)))
    assert sum(shares) == total
    assert all(type(each) is int and each >= 0 for each in shares)


def test_recorded_batches_hit_with_the_same_object():
    answered = [each for each in exchanges() if each["kind"] == "embed" and each["status"] == 200]
    assert len(answered) == 30
    for each in answered:
        cache, body = LLMCache(), each["response"].encode()
        miss, hit = (
            cache.fetch("embed", each["request"], lambda _, b=body: b, scope="a") for _ in "12"
        )
        assert (miss.body, hit.status, hit.json()) == (body, "hit", json.loads(body)), each["line"]


def test_storing_over_a_batch_replaces_it_where_its_items_are_held(server):
    new = {"data": [{"embedding": [9]}] * 2}
    with LLMCache(redis=server.url) as one, LLMCache(redis=server.url) as other:
        Embedder(one)(["a", "b"]), one.flush()
        assert Embedder(other)(["a", "b"]).hit
        assert one.store(Embedder(one)(["a", "b"]), new)
        one.flush()
        eventually(lambda: other.stats()["entries"] == 0)
        assert Embedder(other)(["a", "b"]).json() == new


@pytest.mark.parametrize("separator", [b",", b",\n        ", b" ,\t"])
@pytest.mark.parametrize(
    ("odd", "stored"),
    [
        *[(good, True) for good in (b"0", b"-1.5E+10", b"1e-05", b"9" * 80)],
        *[(bad, False) for bad in b'null NaN 01 1. .5 - 1e 1.2.3 1-1 +1 1e1e1 [1] "a"'.split()],
        (b"", False),
        (b"1 1", False),
    ],
)
def test_every_number_of_a_vector_is_checked(cache, separator, odd, stored):
    for place in range(0, 60, 3):
        numbers = [b"-0.01234"] * 60
        numbers[place] = odd
        body = b'{"data":[{"embedding":[%b]}]}' % separator.join(numbers)
        assert put(cache, {"input": str(place)}, body, kind="embed") is stored


@pytest.mark.anyio
@pytest.mark.parametrize("count", [2, 300])
async def test_a_batch_that_has_arrived_is_stored_though_its_caller_is_cancelled(count):
    cache, request = AsyncLLMCache(), {"input": list(map(str, range(count)))}

    def call(asked):
        task.cancel()
        return embeddings(asked)

    task = asyncio.create_task(cache.fetch("embed", request, call, scope="a"))
    with pytest.raises(asyncio.CancelledError):
        await task
    assert cache.stats()["entries"] == count


@pytest.mark.anyio
async def test_so_is_one_that_takes_long_to_decode():
    rng, cache = random.Random(1), AsyncLLMCache()
    body = encode({"data": [{"embedding": rng.randbytes(20_000).hex()} for _ in range(32)]})

    async def app(asgi, receive, send):
        headers = [(b"content-encoding", b"gzip")]
        await send({"type": "http.response.start", "status": 200, "headers": headers})
        task.cancel()
        await send({"type": "http.response.body", "body": gzip.compress(body)})

    gateway = CacheMiddleware(app, cache=cache, identify=lambda _: "a")
    client = httpx2.AsyncClient(transport=httpx2.ASGITransport(gateway))
    request = {"input": list(map(str, range(32)))}
    task = asyncio.create_task(client.post("http://h/v1/embeddings", json=request))
    with pytest.raises(asyncio.CancelledError):
        await task
    assert cache.stats()["entries"] == 32


@pytest.mark.anyio
async def test_a_large_batch_lets_other_tasks_run():
    cache, turns, request = AsyncLLMCache(), [], {"input": list(map(str, range(2048)))}
    body = encode({"data": [{"embedding": f"{n:A>8000}"} for n in range(2048)]})

    async def count_turns():
        while True:
            turns.append(await asyncio.sleep(0))

    counter = asyncio.create_task(count_turns())
    for status in ("miss", "hit"):
        turns.clear()
        found = await cache.fetch("embed", request, lambda _: body, scope="a")
        assert (found.status, bool(turns)) == (status, True)
    counter.cancel()
    assert vectors(found) == [f"{n:A>8000}" for n in range(2048)]
