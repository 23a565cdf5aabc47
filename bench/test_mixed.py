"""A gateway's traffic through the middleware: conversations, streams, repeats and embeddings."""

import asyncio
import functools
import itertools
import random
import statistics

import interfaces
import orjson
import pytest
import redis.asyncio
import traces
import traffic
import workloads
from interfaces import Call
from report import Table
from servers import Server

from fastcache import AsyncLLMCache

MIXED = Table(
    "Mixed traffic",
    "µs of CPU for each request, all threads and the stand-in provider counted",
    {"vs recipe": ("recipe", "fastcache"), "with Redis": ("recipe, Redis", "fastcache, Redis")},
)
TASKS = 32


def conversations(rng):
    turns = zip(
        *(traffic.conversation(random.Random(rng.random())) for _ in range(12)), strict=True
    )
    answer = [workloads.answer()]
    return [Call("chat", workloads.as_text(each), answer) for each in itertools.chain(*turns)]


def streams(rng):
    answers = [traffic.chat_text(rng, rng.randrange(50, 750)) for _ in range(48)]
    prompts = (workloads.prose(rng, rng.randrange(200, 8000)) for _ in range(480))
    requests = (workloads.as_text(workloads.chat(text, stream=True)) for text in prompts)
    return [Call("chat", *pair) for pair in zip(requests, itertools.cycle(answers))]


def repeats(rng):
    popular = workloads.texts("small", 50) + workloads.texts("agent", 50)
    rng.shuffle(popular)
    answer = [workloads.answer()]
    return [
        Call("chat", bytes(bytearray(popular[n])), answer) for n in traces.zipf(rng, 100, 0.7, 960)
    ]


def embeddings(rng):
    texts = [workloads.prose(rng, 400) for _ in range(1000)]
    answers = {count: [traffic.embeddings(rng, count, "float")] for count in range(1, 17)}
    return [
        Call(
            "embed",
            workloads.as_text({"model": "e", "input": rng.sample(texts, 16)}),
            lambda request: answers[len(orjson.loads(request)["input"])],
        )
        for _ in range(96)
    ]


@functools.cache
def workload():
    rng = random.Random(1)
    parts = {make.__name__: make(rng) for make in (conversations, streams, repeats, embeddings)}
    order = [calls for part in parts.values() for calls in [iter(part)] * len(part)]
    rng.shuffle(order)
    return {"all together": list(map(next, order)), **parts}


@pytest.mark.parametrize("tier", ["memory", "Redis"])
@pytest.mark.parametrize(
    "row", ["all together", "conversations", "streams", "repeats", "embeddings"]
)
def test_mixed(row, tier):
    tasks = [workload()[row][task::TASKS] for task in range(TASKS)]

    async def one_round(who):
        url = server.url if tier == "Redis" else None
        server.admin.flushall()
        client = url and redis.asyncio.Redis.from_url(url)
        async with AsyncLLMCache(redis=url, redis_timeout=5, cache_streams=True) as cache:
            await cache.health()  # both connect before the clock starts
            await asyncio.gather(*(client.ping() for _ in range(TASKS if url else 0)))
            spent = await interfaces.cpu_time(
                interfaces.middleware(cache, client)[who], cache, tasks
            )
            assert cache.stats()["refused"] == cache.stats()["bypasses"] == 0
        if client:
            await client.aclose()
        return spent

    with Server() as server:
        rounds = [
            {who: asyncio.run(one_round(who)) for who in ("fastcache", "recipe")} for _ in range(7)
        ]
    for who in ("fastcache", "recipe"):
        column = f"{who}, Redis" if tier == "Redis" else who
        MIXED.add(row, column, statistics.median(each[who] for each in rounds))
