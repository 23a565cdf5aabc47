"""What earlier releases stored still opens, and is still erased.

The files in stored/ are all that Redis held after each envelope version's first release had made
the calls below, with a TTL of a century. Never edit them: a new version adds a file.
"""

import base64
import json

import httpx2
import pytest
from provider import events, vector
from support import ROOT, answer, chat, status

from fastcache import AsyncLLMCache, Caller, DualCache, LLMCache
from fastcache.integrations.asgi import CacheMiddleware
from fastcache.integrations.httpx2 import CacheTransport

SCOPES = Caller("k"), Caller("k", "u", 5), Caller("j", "u"), "plain"
URL = "http://h/v1/chat/completions"


@pytest.fixture(params=[1, 2])
def version(request):
    return request.param


@pytest.fixture
def cache(server, version):
    stored = json.loads((ROOT / "tests" / "stored" / f"envelope-{version}.json").read_text())
    server.admin.mset({name: base64.b64decode(value) for name, value in stored.items()})
    with LLMCache(redis=server.url, mode="redis", redis_timeout=5, cache_streams=True) as cache:
        yield cache


@pytest.mark.anyio
async def test_every_kind_of_entry_opens(cache, server):
    for scope in SCOPES:
        assert cache.lookup("chat", chat(), scope=scope).body == answer(str(scope))
    assert cache.stats()["tokens_saved"] == 40
    assert cache.lookup("chat", chat(stream=True), scope="plain").body == b"".join(events("a"))
    batch = cache.fetch("embed", {"input": ["b", "a"]}, pytest.fail, scope="plain").json()
    assert [item["embedding"] for item in batch["data"]] == [vector("b"), vector("a")]
    with DualCache(redis=server.url, redis_timeout=5) as dual:
        assert dual.get("~k") == b"value"
    client = httpx2.Client(transport=CacheTransport(cache, httpx2.MockTransport(pytest.fail)))
    headers = {"authorization": "Bearer k", "x-sample": "1"}
    assert client.post(URL, json=chat(), headers=headers).content == answer("transport")
    async with AsyncLLMCache(redis=server.url, redis_timeout=5) as other:
        app = CacheMiddleware(pytest.fail, cache=other, identify=lambda _: "plain")
        gateway = httpx2.AsyncClient(transport=httpx2.ASGITransport(app))
        response = await gateway.post(URL + "?a=1", json=chat(), headers={"openai-beta": "x"})
    assert response.content == answer("middleware")


@pytest.mark.parametrize(
    ("purged", "gone"),
    [(Caller("k"), {0, 1}), (Caller(user="u"), {1, 2}), (Caller("k", "u"), {1}), ("plain", {3})],
)
def test_a_purge_reaches_them(cache, server, version, purged, gone):
    if version == 1 and len(gone) > 1:  # it has no tag for a key or a user
        gone = {0, 1, 2, 3}
    cache.purge(scope=purged, model="gpt-4")
    assert {n for n, s in enumerate(SCOPES) if status(cache, chat(), scope=s) == "miss"} == gone
    assert status(cache, chat(model="other"), scope=Caller("k")) == "hit"
    cache.purge(scope=purged)
    assert server.admin.exists("fastcache:~~k")


def test_they_can_be_replaced_invalidated_and_cleared(cache):
    assert cache.store(cache.lookup("chat", chat(), scope="plain"), answer("new"))
    assert cache.lookup("chat", chat(), scope="plain").body == answer("new")
    assert (cache.invalidate("chat", chat(), scope=Caller("k")), cache.clear()) == (True, 10)


def test_a_compressed_stream_opens(server):
    stored = json.loads((ROOT / "tests" / "stored" / "envelope-2-lz4.json").read_text())
    server.admin.mset({name: base64.b64decode(value) for name, value in stored.items()})
    with LLMCache(redis=server.url, redis_timeout=5, cache_streams=True) as cache:
        assert cache.lookup("chat", chat(stream=True), scope="a").body == b"".join(events(*"abc"))
