"""What a miss costs through the middleware, beside the recipe gateway."""

import asyncio
import gc
import itertools
import statistics
import time

import pytest
import redis.asyncio
import workloads
from recipe import RecipeGateway
from report import Table
from servers import FarProxy, Server

from fastcache import AsyncLLMCache
from fastcache.integrations.asgi import CacheMiddleware

CPU = Table(
    "A miss through the middleware",
    "µs of CPU added to each request, all threads counted",
    {"vs recipe": ("recipe", "fastcache")},
)
WAIT = Table("A miss 20 ms from Redis", "ms that the caller waits, beside the provider's call")
ANSWER = workloads.answer()
HEADERS = [(b"host", b"h"), (b"content-type", b"application/json"), (b"accept", b"*/*")]
SERIAL = itertools.count()


@pytest.fixture
def server():
    with Server() as server:
        yield server


async def provider(asgi, receive, send):
    await receive()
    asgi["called"] = time.perf_counter()
    await asyncio.sleep(0.002)
    asgi["answered"] = time.perf_counter()
    await send({"type": "http.response.start", "status": 200, "headers": HEADERS[1:2]})
    await send({"type": "http.response.body", "body": ANSWER})


def unseen(name, count):
    (text,) = workloads.texts(name, 1)
    return [text.replace(b'"content":"', b'"content":"%d ' % next(SERIAL), 1) for _ in range(count)]


async def post(app, body):
    async def receive():
        return {"type": "http.request", "body": body}

    async def send(message):
        pass

    asgi = {"type": "http", "method": "POST", "path": "/v1/chat/completions", "headers": HEADERS}
    await app(asgi, receive, send)
    return asgi


def gateways(url):
    cache, client = AsyncLLMCache(redis=url), url and redis.asyncio.Redis.from_url(url)
    ours = CacheMiddleware(provider, cache=cache, identify=lambda asgi: "api_key:42")
    return cache, {"fastcache": ours, "recipe": RecipeGateway(provider, client)}


@pytest.mark.parametrize(
    ("name", "tier", "tasks"),
    [
        *[("agent", tier, tasks) for tier in ("Redis", "memory") for tasks in (32, 1)],
        *[(name, "Redis", 32) for name in ("small", "long")],
    ],
)
def test_cpu(server, name, tier, tasks):
    cache, apps = gateways(server.url if tier == "Redis" else None)
    apps["bare"], count, rounds = provider, 960 if tasks > 1 else 100, 21

    async def work(app, bodies):
        for body in bodies:
            await post(app, body)

    async def one_round(app):
        bodies = unseen(name, count)
        gc.freeze()  # so that the collector is charged only for what this round makes
        start = time.process_time()
        await asyncio.gather(*(work(app, bodies[task::tasks]) for task in range(tasks)))
        await cache.flush()
        return (time.process_time() - start) / count * 1e6

    with asyncio.Runner() as runner:
        times = [
            {who: runner.run(one_round(app)) for who, app in apps.items()} for _ in range(rounds)
        ]
        gc.unfreeze()
        stats = cache.stats()
        runner.run(cache.close())
    assert stats["writes"] == rounds * count == (stats["redis"] or stats)["writes"]
    for who in ("fastcache", "recipe"):
        added = statistics.median(each[who] - each["bare"] for each in times)
        CPU.add(f"{name}, {tier}, {tasks} task{'s' * (tasks > 1)}", who, added)


def test_waiting(server):
    async def waits(app, body):
        start = time.perf_counter()
        asgi = await post(app, body)
        return asgi["called"] - start, time.perf_counter() - asgi["answered"]

    with FarProxy(server.port, 0.02) as far, asyncio.Runner() as runner:
        cache, apps = gateways(far.url)
        for who, app in apps.items():
            times = [runner.run(waits(app, body)) for body in unseen("agent", 21)]
            for when, each in zip(("before", "after"), zip(*times, strict=True), strict=True):
                WAIT.add(when, who, 1000 * statistics.median(each))
        runner.run(cache.close())
