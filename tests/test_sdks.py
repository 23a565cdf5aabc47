"""The real SDKs, sync and async: through the transports, and through the example gateway."""

import asyncio
import inspect
import json
import threading
import time

import anthropic
import httpx2
import openai
import pytest
from provider import Provider, echo, events, gateway
from servers import Server
from support import answer, chat, eventually, exchanges

from fastcache import AsyncLLMCache, LLMCache
from fastcache.integrations.httpx2 import AsyncCacheTransport, CacheTransport, scope_of_key

OPTIONS = {"cache_streams": True, "cache_sampled": True}


def client_for(kind, flavour, url, key, transport=None):
    sdk, name = (anthropic, "Anthropic") if kind == "messages" else (openai, "OpenAI")
    prefix = "Async" if flavour == "async" else ""
    http_client = (
        getattr(sdk, f"Default{prefix}HttpxClient")(transport=transport) if transport else None
    )
    base_url = url if kind == "messages" else url + "/v1"
    return getattr(sdk, prefix + name)(
        api_key=key, base_url=base_url, http_client=http_client, timeout=30
    )


async def settled(value):
    return await value if inspect.isawaitable(value) else value


async def ask(client, kind, request):
    """The answer as the SDK parses it."""
    if kind == "embed":
        result = client.embeddings.create(
            model="m", input="x", encoding_format="float", extra_body=request
        )
    else:
        resource, required = {
            "chat": lambda: (client.chat.completions, {"messages": []}),
            "completion": lambda: (client.completions, {"prompt": ""}),
            "responses": lambda: (client.responses, {"store": False}),
            "messages": lambda: (client.messages, {"messages": [], "max_tokens": 9}),
        }[kind]()
        result = resource.create(
            model="m", stream=bool(request.get("stream")), extra_body=request, **required
        )
    result = await settled(result)
    if hasattr(result, "model_dump"):
        return result.model_dump(warnings=False)
    parts = [part async for part in result] if hasattr(result, "__aiter__") else list(result)
    return [part.model_dump(warnings=False) for part in parts]


def cacheable():
    cache = LLMCache(**OPTIONS)
    for each in exchanges():
        request = json.loads(each["request"]) | {"user": str(each["line"])}
        found = cache.lookup(each["kind"], {"store": False} | request, scope="a")
        is_foreign = each["kind"] == "embed" and "input" not in request
        is_mislabelled = each["content_type"].startswith("text/") != found.stream
        if not is_foreign and not is_mislabelled and cache.store(found, each["response"]):
            yield each, request


def replay_all(provider, clients, settle=lambda: None):
    async def run():
        kinds = set()
        for each, request in cacheable():
            reply = 200, {"content-type": each["content_type"]}, [each["response"].encode()]
            provider.reply, provider.requests = (lambda *_, reply=reply: reply), []
            miss = await ask(clients[each["kind"] == "messages"], each["kind"], request)
            settle()
            assert await ask(clients[each["kind"] == "messages"], each["kind"], request) == miss
            assert len(provider.requests) == 1, each["line"]
            kinds.add((each["kind"], bool(request.get("stream"))))
        assert len(kinds) == 9
        for client in clients:
            await settled(client.close())

    asyncio.run(run())


def test_recorded_exchanges_through_the_transport(provider, flavour):
    def transport():
        return (
            CacheTransport(LLMCache(**OPTIONS))
            if flavour == "sync"
            else AsyncCacheTransport(AsyncLLMCache(**OPTIONS))
        )

    replay_all(
        provider,
        [
            client_for(kind, flavour, provider.url, "k", transport())
            for kind in ("chat", "messages")
        ],
    )


def test_credentials_separate_tenants_and_headers_number_samples(provider, cache):
    def calls(key, scope=None, **headers):
        with client_for(
            "chat", "sync", provider.url, key, CacheTransport(cache, scope=scope)
        ) as client:
            for _ in "12":
                client.chat.completions.create(**chat(), extra_headers=headers)
        return len(provider.requests)

    assert [calls("one"), calls("two"), calls("one"), calls("one", sample="2")] == [1, 2, 2, 3]
    assert [calls(token, scope="rotating") for token in "xy"] == [4, 4]
    assert cache.purge(scope=scope_of_key("one")) == 2


def test_cookies_separate_tenants_that_have_no_key(provider, cache):
    with httpx2.Client(transport=CacheTransport(cache)) as client:
        for user in "aba":
            client.post(
                provider.url + "/chat/completions", json=chat(), headers={"cookie": f"u={user}"}
            )
    assert len(provider.requests) == 2


def test_credentials_that_are_out_of_sight_share_nothing(provider, cache):
    for _ in "12":
        with httpx2.Client(transport=CacheTransport(cache)) as client:
            for _ in "12":
                client.post(provider.url + "/chat/completions", json=chat())
                client.cookies.clear()
    assert len(provider.requests) == 2
    with pytest.raises(ValueError, match="scope"):
        CacheTransport(cache, httpx2.Client(auth=("u", "p")))


def test_a_request_waits_for_an_equal_one_no_longer_than_its_time_out(
    provider, cache, in_background
):
    answered = threading.Event()
    provider.reply = lambda *args: (len(provider.requests) > 1 or answered.wait(20)) and echo(*args)
    with client_for("chat", "sync", provider.url, "k", CacheTransport(cache)) as client:
        in_background(lambda: client.chat.completions.create(**chat()))
        eventually(lambda: provider.requests)
        client.chat.completions.create(**chat(), timeout=0.5)
        assert len(provider.requests) == 2
        answered.set()
        eventually(lambda: cache.stats()["writes"] == 2)


def test_proxies_keep_working(provider, cache, monkeypatch):
    with Provider() as unused:
        for name in ("no_proxy", "NO_PROXY"):
            monkeypatch.delenv(name, raising=False)
        explicit = CacheTransport(cache, openai.DefaultHttpxClient(proxy=provider.url))
        monkeypatch.setenv("http_proxy", provider.url)
        for n, transport in enumerate([explicit, CacheTransport(cache)]):
            with client_for("chat", "sync", unused.url, "k", transport) as client:
                for _ in "12":
                    client.chat.completions.create(**chat(n))
        assert (len(provider.requests), unused.requests) == (2, [])


def test_events_arrive_before_the_end_and_an_abandoned_stream_is_not_stored(provider):
    first_seen, cache = threading.Event(), LLMCache(**OPTIONS)

    def slowly():
        yield events("a")[0]
        assert first_seen.wait(10)
        yield from events("b")

    provider.reply = lambda *_: (200, {"content-type": "text/event-stream"}, slowly())
    with client_for("chat", "sync", provider.url, "k", CacheTransport(cache)) as client:
        with client.chat.completions.create(**chat(), stream=True) as stream:
            assert next(stream).choices[0].delta.content == "a"
        first_seen.set()
    assert cache.stats()["entries"] == 0


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    with Provider() as provider, Server() as server:
        with gateway(tmp_path_factory.mktemp("gateway"), provider, server, redis_timeout=5) as (
            url,
            _,
        ):
            yield provider, server, url


def test_recorded_exchanges_through_the_gateway(running, flavour):
    provider, server, url = running
    key = {"sync": "secret-a", "async": "secret-b"}[flavour]
    seen = server.names(1)

    def settle():  # the next request may reach the other worker
        seen.update(eventually(lambda: server.names(1) - seen))

    replay_all(
        provider, [client_for(kind, flavour, url, key) for kind in ("chat", "messages")], settle
    )


def test_the_gateways_workers_share_entries_purges_and_nothing_else(running):
    provider, _, url = running
    provider.reply = echo

    def post(path, key, **request):  # a new connection, which either worker may take
        return httpx2.post(url + path, json=request, headers={"x-api-key": key}, verify=False)

    def outcomes(key, count=1):
        responses = [post("/v1/chat/completions", key, **chat()) for _ in range(count)]
        return {
            (response.status_code, response.headers["cache-status"][11:]) for response in responses
        }

    assert outcomes("secret-a") == {(200, "fwd=miss")}
    assert outcomes("secret-a", 20) == {(200, "hit")}
    assert outcomes("secret-b") == {(200, "fwd=miss")}
    assert outcomes("wrong") == {(401, "fwd=bypass; detail=unidentified")}
    assert post("/admin/clear", "secret-a").status_code == 403
    assert post("/admin/purge", "secret-admin", scope="api_key:a").json()["removed"] >= 1
    eventually(lambda: outcomes("secret-a") == {(200, "fwd=miss")})
    assert outcomes("secret-b", 20) == {(200, "hit")}
    assert "fastcache_lookups_total" in httpx2.get(url + "/metrics/").text


def test_the_gateway_forgets_an_upstream_that_it_has_left(running, tmp_path):
    provider, server, url = running
    provider.reply, request = (
        echo,
        {"json": chat("moved"), "headers": {"x-api-key": "secret-a", "host": "h"}},
    )
    known = len(server.names(1))
    httpx2.post(url + "/v1/chat/completions", **request)
    eventually(lambda: len(server.names(1)) > known)
    with Provider() as other, gateway(tmp_path, other, server) as (restarted, _):
        other.reply = lambda *_: (200, {}, [answer("other")])
        assert httpx2.post(restarted + "/v1/chat/completions", **request).content == answer("other")


@pytest.mark.anyio
async def test_a_request_that_is_cancelled_while_it_stores_frees_its_connection(provider, proxy):
    async with AsyncLLMCache(redis=proxy.url, mode="redis", redis_timeout=5) as cache:
        upstream = httpx2.AsyncClient(limits=httpx2.Limits(max_connections=1))
        async with httpx2.AsyncClient(
            transport=AsyncCacheTransport(cache, upstream), base_url=provider.url
        ) as client:
            proxy.hold = b"finish_reason"
            first = asyncio.create_task(client.post("/chat/completions", json=chat()))
            assert await asyncio.to_thread(proxy.holding.wait, 10)
            first.cancel()
            proxy.let_go.set()
            assert (await client.post("/chat/completions", json=chat("next"))).status_code == 200


def test_without_redis_the_gateways_workers_share_a_file(tmp_path, provider):
    def statuses(url):
        headers = {"authorization": "Bearer secret-a", "host": "gateway"}
        answers = (
            httpx2.post(url + "/v1/chat/completions", json=chat(), headers=headers)
            for _ in range(10)
        )
        return [each.headers["cache-status"].endswith("hit") for each in answers]

    with gateway(tmp_path, provider, None) as (url, _):
        assert statuses(url) == [False] + [True] * 9
    with gateway(tmp_path, provider, None) as (url, _):
        assert all(statuses(url))
        admin = {"authorization": "Bearer secret-admin"}
        purged = httpx2.post(url + "/admin/purge?scope=api_key:a", headers=admin)
        assert purged.json() == {"removed": 1, "reached": "every process"}
        time.sleep(0.2)
        assert statuses(url) == [False] + [True] * 9
        assert "fastcache_disk_available" in httpx2.get(url + "/metrics/").text
    assert len(provider.requests) == 2
