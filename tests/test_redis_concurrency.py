"""Tasks, processes, forks and endings."""

import asyncio
import contextlib
import random
import time

import pytest
from support import answer, chat, status

from fastcache import AsyncDualCache, AsyncLLMCache


@pytest.mark.anyio
async def test_reads_of_one_turn_share_a_round_trip_and_survive_cancellation(server):
    rng, values = random.Random(1), {str(n): b"%d" % n for n in range(64)}
    async with AsyncDualCache(redis=server.url, mode="redis", redis_timeout=5) as cache:
        await cache.set_many(values)
        sends, send = [], cache._store.tier._server.script
        cache._store.tier._server.script = lambda *args: sends.append(args) or send(*args)
        for _ in range(30):
            tasks = {key: asyncio.create_task(cache.get(key)) for key in values}
            for _ in range(rng.randrange(4)):
                await asyncio.sleep(0)
            for key in rng.sample(list(tasks), 30):
                tasks.pop(key).cancel()
            assert await asyncio.gather(*tasks.values()) == [values[key] for key in tasks]
        assert len(sends) == 30


@pytest.mark.anyio
@pytest.mark.parametrize("mode", ["dual", "redis"])
async def test_a_thousand_tasks_on_two_caches_make_one_call(server, mode):
    calls = []

    async def call(request):
        calls.append(request)
        while server.calls("getrange") < 2:  # until the other cache has asked twice how it is going
            await asyncio.sleep(0.002)
        return answer()

    options = {"redis": server.url, "mode": mode, "redis_timeout": 5}
    async with AsyncLLMCache(**options) as one, AsyncLLMCache(**options) as other:
        fetches = [cache.fetch("chat", chat(), call, scope="a") for cache in [one, other] * 500]
        assert {found.body for found in await asyncio.gather(*fetches)} == {answer()}
    assert (len(calls), server.names(0)) == (1, set())


@pytest.mark.parametrize("first", ["lookup", "failed call", "refused answer", "timed-out read"])
def test_nobody_waits_for_a_call_that_nobody_makes(make, server, proxy, first):
    one, other = make(proxy, redis_timeout=0.1), make(server)
    status(one, chat("connects")), status(other, chat("connects"))
    proxy.delay = 0.15 if first == "timed-out read" else 0
    if first == "lookup":
        status(one, chat())
    else:
        with contextlib.suppress(ZeroDivisionError):
            one.fetch("chat", chat(), lambda _: 1 / ("refused" in first), scope="a")
    start = time.monotonic()
    assert other.fetch("chat", chat(), lambda _: answer(), scope="a").body == answer()
    assert time.monotonic() - start < 1  # a lease would last for 2


def test_a_miss_makes_one_round_trip_before_its_call_and_waits_for_none_after(make, far):
    cache = make(far)
    status(cache, chat("connects"))

    def call(request):
        called.append(time.monotonic())
        return answer()

    called, far.round_trip, start = [], 0.6, time.monotonic()
    assert cache.fetch("chat", chat(), call, scope="a").status == "miss"
    assert (0.6 < called[0] - start < 1.2, time.monotonic() - called[0] < 0.6) == (True, True)
    far.round_trip = 0
