"""What a miss costs through each interface, beside the recipe."""

import asyncio
import itertools
import random
import statistics
import time

import interfaces
import pytest
import redis.asyncio
import traffic
import workloads
from interfaces import Call
from report import Table
from servers import FarProxy, Server

from fastcache import AsyncLLMCache

CPU = {
    interface: Table(
        f"A miss through {name}",
        "µs of CPU added to each request, all threads counted",
        {"vs recipe": ("recipe", "fastcache"), "with Redis": ("recipe, Redis", "fastcache, Redis")},
    )
    for interface, name in [
        ("middleware", "the middleware"),
        ("fetch", "`fetch`"),
        ("transport", "a transport"),
    ]
}
WAIT = Table("A miss 20 ms from Redis", "ms that the caller waits, beside the provider's call")
SERIAL = itertools.count()

_rng, ANSWER = random.Random(1), [workloads.answer()]
AGENT = workloads.agent(_rng)
STREAMED = AGENT | {"stream": True, "store": False, "input": ""}
# Each row's call, its tasks, and its requests in a round.
ROWS = {
    "0.3 KB": (Call("chat", workloads.texts("small", 1)[0], ANSWER), 32, 960),
    "10 KB": (Call("chat", workloads.as_text(AGENT), ANSWER), 32, 960),
    "10 KB, one task": (Call("chat", workloads.as_text(AGENT), ANSWER), 1, 50),
    "240 KB": (
        Call(
            "chat", workloads.as_text(workloads.chat(*[workloads.prose(_rng, 61_000)] * 4)), ANSWER
        ),
        32,
        192,
    ),
    **{
        f"{count} events, {name}": (
            Call(kind, workloads.as_text(STREAMED), make(_rng, count)),
            32,
            192,
        )
        for name, (kind, make) in traffic.STREAMS.items()
        for count in ((20, 400) if name == "chat" else (400,))
    },
}
EVERYWHERE = ["10 KB", "240 KB", "400 events, chat"]


@pytest.fixture
def server():
    with Server() as server:
        yield server


def unseen(call):
    start = b'"content":"%d ' % next(SERIAL)
    return call._replace(request=call.request.replace(b'"content":"', start, 1))


def clients(interface, url):
    cache = AsyncLLMCache(redis=url, cache_streams=True)
    return cache, getattr(interfaces, interface)(cache, url and redis.asyncio.Redis.from_url(url))


@pytest.mark.parametrize("tier", ["memory", "Redis"])
@pytest.mark.parametrize(
    ("interface", "row"),
    [(each, row) for each in CPU for row in (ROWS if each == "middleware" else EVERYWHERE)],
)
def test_cpu(server, interface, row, tier):
    call, tasks, count = ROWS[row]
    cache, contenders = clients(interface, server.url if tier == "Redis" else None)

    def one_round(client):
        calls = [[unseen(call) for _ in range(count // tasks)] for _ in range(tasks)]
        return runner.run(interfaces.cpu_time(client, cache, calls))

    with asyncio.Runner() as runner:
        rounds = [{who: one_round(each) for who, each in contenders.items()} for _ in range(15)]
        stats = cache.stats()
        runner.run(cache.close())
    assert stats["writes"] == len(rounds) * count == (stats["redis"] or stats)["writes"]
    for who in ("fastcache", "recipe"):
        column = f"{who}, Redis" if tier == "Redis" else who
        CPU[interface].add(row, column, interfaces.added(rounds, who))


def test_waiting(server):
    async def waits(client):
        start = time.perf_counter()
        asgi = await client(unseen(ROWS["10 KB"][0]))
        return asgi["called"] - start, time.perf_counter() - asgi["answered"]

    with FarProxy(server.port, 0.02) as far, asyncio.Runner() as runner:
        cache, contenders = clients("middleware", far.url)
        for who in ("fastcache", "recipe"):
            times = [runner.run(waits(contenders[who])) for _ in range(21)]
            for when, each in zip(("before", "after"), zip(*times, strict=True), strict=True):
                WAIT.add(when, who, 1000 * statistics.median(each))
        runner.run(cache.close())
