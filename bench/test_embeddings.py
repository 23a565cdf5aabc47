"""Batches of embeddings, and how long the largest answers hold up an event loop."""

import asyncio
import functools
import itertools
import random
import statistics
import time

import interfaces
import pytest
import traffic
import workloads
from report import Table

from fastcache import AsyncLLMCache, LLMCache

BATCHES = Table("A batch through `fetch`", "µs per input, of 1,536 dimensions")
STALLS = Table("The event loop's longest wait", "ms, the median of seven runs")
SERIAL = itertools.count()


@functools.cache
def batch(count, encoding):
    rng = random.Random(1)
    texts = [workloads.prose(rng, rng.randrange(100, 400)) for _ in range(count)]
    return texts, traffic.embeddings(rng, count, encoding)


def unseen(texts):
    serial = next(SERIAL)
    return workloads.as_text({"model": "e", "input": [f"{serial} {text}" for text in texts]})


@pytest.mark.parametrize("count", [1, 16, 256, 2048])
@pytest.mark.parametrize("encoding", ["float", "base64"])
def test_batch(race, encoding, count):
    (texts, body), cache, requests = batch(count, encoding), LLMCache(), []

    def fetch(status):
        for request in requests:
            assert cache.fetch("embed", request, lambda _: body, scope="a").status == status

    def new():
        cache.clear()
        requests[:] = [unseen(texts) for _ in range(max(256 // count, 1))]
        return functools.partial(fetch, "miss")

    def cached():
        return functools.partial(fetch, "hit")

    contenders = {"new": new, "first hit": cached, "next hit": cached}
    race(BATCHES, f"{count:,} as {encoding}", contenders, max(count, 256))


async def longest_wait(work):
    task, longest, last = asyncio.ensure_future(work), 0, time.perf_counter()
    while not task.done():
        await asyncio.sleep(0.0005)
        longest, last = max(longest, time.perf_counter() - last), time.perf_counter()
    task.result()
    return 1000 * longest


@pytest.mark.parametrize("interface", ["fetch", "middleware", "transport"])
@pytest.mark.parametrize("what", ["float", "base64", "stream"])
def test_stall(interface, what):
    """`fetch` gets the answer whole. The others get an event or 64 KiB at a time."""
    if what == "stream":
        name, kind = "a stream of 10,000 events", "chat"
        chunks = traffic.chat_text(random.Random(1), 10_000)
    else:
        name, kind, (texts, body) = f"2,048 vectors as {what}", "embed", batch(2048, what)
        chunks = [body[at : at + 65536] for at in range(0, len(body), 65536)]
    chunks = [b"".join(chunks)] if interface == "fetch" else chunks

    async def one_run():
        cache = AsyncLLMCache(cache_streams=True)
        request = (
            unseen(texts) if kind == "embed" else workloads.as_text(workloads.chat("", stream=True))
        )
        client = getattr(interfaces, interface)(cache, None)["fastcache"]
        waits = [await longest_wait(client(interfaces.Call(kind, request, chunks))) for _ in "12"]
        assert cache.stats()["hit_rate"] == 0.5
        return waits

    waits = zip(*(asyncio.run(one_run()) for _ in range(7)), strict=True)
    for state, each in zip(("new", "cached"), waits, strict=True):
        STALLS.add(f"{name}, {state}", interface, statistics.median(each))
