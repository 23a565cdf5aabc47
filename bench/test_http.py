"""The middleware, the transports and embedding batches."""

import asyncio
import functools
import json
import random
import re
import shutil
import statistics
import subprocess
from pathlib import Path

import apps
import httpx2
import openai
import pytest
import workloads
from provider import uvicorn
from report import Table

from fastcache import AsyncLLMCache, LLMCache
from fastcache.integrations.httpx2 import AsyncCacheTransport, CacheTransport

SERVED = Table(
    "Under uvicorn",
    "Requests per second, from wrk on 32 connections",
    {"share": ("hits", "bare app")},
)
IN_PROCESS = Table(
    "The middleware in process",
    "µs per request",
    {"hit over bare": ("hit", "bare app")},
)
SDK = Table("Through the OpenAI SDK", "µs per call", {"over fixed": ("hit", "fixed bytes")})
BATCH = Table(
    "A cached batch of embeddings",
    "µs per input, of 1,536 dimensions",
    {"vs LiteLLM": ("LiteLLM", "fastcache")},
)
SDK_HEADERS = {
    **{"accept": "application/json", "content-type": "application/json"},
    **{
        "authorization": "Bearer " + "k" * 48,
        "user-agent": "OpenAI/Python",
        "connection": "keep-alive",
    },
    **{
        f"x-stainless-{name}": "x"
        for name in ("lang", "os", "arch", "runtime", "async", "retry-count")
    },
}


@pytest.mark.parametrize("name", ["small", "agent"])
def test_under_uvicorn(tmp_path, name):
    wrk = shutil.which("wrk") or pytest.skip("wrk is not installed")
    (body,) = workloads.texts(name, 1)
    headers = "".join(f'wrk.headers["{name}"] = "{value}"\n' for name, value in SDK_HEADERS.items())
    (tmp_path / "post.lua").write_text(
        f'wrk.method = "POST"\nwrk.body = [==[{body.decode()}]==]\n{headers}'
    )
    options = "--app-dir", Path(__file__).parent, "--lifespan", "off", "--no-access-log"
    with (
        uvicorn("apps:cached", *options) as (cached, _),
        uvicorn("apps:bare", *options) as (bare, _),
    ):
        rates = {"hits": [], "bare app": []}
        for _ in range(5):
            for who, url in zip(rates, (cached, bare), strict=True):
                command = [
                    wrk,
                    "-t1",
                    "-c32",
                    "-d1s",
                    "-s",
                    tmp_path / "post.lua",
                    url + "/v1/chat/completions",
                ]
                printed = subprocess.check_output(command, text=True)
                assert "Non-2xx" not in printed
                rates[who].append(float(re.search(r"Requests/sec: +([\d.]+)", printed)[1]))
        last = httpx2.post(cached + "/v1/chat/completions", content=body, headers=SDK_HEADERS)
        assert last.headers["cache-status"] == "fastcache; hit"
    for who, measured in rates.items():
        SERVED.add(name, who, statistics.median(measured))


@pytest.mark.parametrize("name", ["small", "agent"])
def test_in_process(race, name):
    (body,), sent = workloads.texts(name, 1), {}

    bodies = []

    async def receive():
        return {"type": "http.request", "body": bodies.pop(), "more_body": False}

    async def send(message):
        sent[message["type"]] = message

    async def serve(app, scopes):
        for asgi in scopes:
            await app(asgi, receive, send)

    def contender(app):
        def scope():
            bodies.append(bytes(bytearray(body)))
            headers = [
                (name.encode(), value.encode())
                for name, value in {"host": "h", **SDK_HEADERS}.items()
            ]
            return {
                "type": "http",
                "method": "POST",
                "path": "/v1/chat/completions",
                "query_string": b"",
                "headers": headers,
            }

        return lambda: functools.partial(runner.run, serve(app, [scope() for _ in range(200)]))

    with asyncio.Runner() as runner:
        race(
            IN_PROCESS,
            name,
            {"bare app": contender(apps.bare), "hit": contender(apps.cached)},
            200,
            101,
        )
    assert (b"cache-status", b"fastcache; hit") in sent["http.response.start"]["headers"]


@pytest.mark.parametrize("name", ["small", "agent"])
@pytest.mark.parametrize("flavour", ["sync", "async"])
def test_transport(race, flavour, name):
    request = json.loads(workloads.texts(name, 1)[0])
    fixed = httpx2.MockTransport(
        lambda _: httpx2.Response(
            200, headers={"content-type": "application/json"}, content=apps.BODY
        )
    )
    cache = LLMCache() if flavour == "sync" else AsyncLLMCache()

    def contender(transport):
        sdk, http = (
            (openai.OpenAI, httpx2.Client)
            if flavour == "sync"
            else (openai.AsyncOpenAI, httpx2.AsyncClient)
        )
        client = sdk(
            api_key="k",
            base_url="http://provider.invalid/v1",
            http_client=http(transport=transport),
        )

        def blocking():
            for _ in range(50):
                client.chat.completions.create(**request)

        async def awaited():
            for _ in range(50):
                await client.chat.completions.create(**request)

        return lambda: blocking if flavour == "sync" else lambda: runner.run(awaited())

    cached = (CacheTransport if flavour == "sync" else AsyncCacheTransport)(cache, fixed)
    with asyncio.Runner() as runner:
        race(
            SDK,
            f"{flavour} {name}",
            {"hit": contender(cached), "fixed bytes": contender(fixed)},
            50,
            31,
        )
    assert cache.stats()["misses"] == 1


@pytest.mark.parametrize("count", [16, 256, 2048])
def test_batch(race, count):
    import litellm
    from litellm.caching.caching import Cache
    from litellm.caching.in_memory_cache import InMemoryCache

    rng, cache = random.Random(1), LLMCache()
    request = {
        "model": "text-embedding-3-small",
        "input": [workloads.prose(rng, 200) for _ in range(count)],
    }
    data = [
        {
            "object": "embedding",
            "index": index,
            "embedding": [round(rng.gauss(0, 0.03), 9) for _ in range(1536)],
        }
        for index in range(count)
    ]
    usage = {"prompt_tokens": 40 * count, "total_tokens": 40 * count}
    body = workloads.as_text(
        {"object": "list", "data": data, "model": request["model"], "usage": usage}
    )
    cache.fetch("embed", request, lambda _: body, scope="a")
    litellm.cache = Cache()
    litellm.cache.cache = InMemoryCache(max_size_in_memory=10_000)

    def ours():
        assert cache.fetch("embed", request, pytest.fail, scope="a").hit

    async def theirs():
        result = await litellm.aembedding(**request, client=client)
        assert len(result.data) == count

    calls = []
    answer = httpx2.MockTransport(
        lambda _: (
            calls.append(1)
            or httpx2.Response(200, headers={"content-type": "application/json"}, content=body)
        )
    )
    client = openai.AsyncOpenAI(
        api_key="k",
        base_url="http://provider.invalid/v1",
        http_client=httpx2.AsyncClient(transport=answer),
    )
    with asyncio.Runner() as runner:
        runner.run(theirs())
        runner.run(asyncio.sleep(1))  # LiteLLM stores in the background
        race(
            BATCH,
            f"{count:,} inputs",
            {"fastcache": lambda: ours, "LiteLLM": lambda: lambda: runner.run(theirs())},
            count,
            7,
        )
    assert len(calls) == 1
