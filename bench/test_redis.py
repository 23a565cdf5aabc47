"""The Redis tier, on a real server on loopback."""

import asyncio
import functools
import statistics
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import redis
import redis.asyncio
import workloads
from report import Table
from servers import HOST, FarProxy, Server, free_port
from support import eventually

from fastcache import AsyncLLMCache, LLMCache

MANY = Table(
    "64 tasks on Redis hits",
    "µs per hit",
    {"vs GET": ("GET", "fastcache"), "vs LiteLLM": ("LiteLLM", "fastcache")},
)
LONE = Table("A lone Redis read", "µs per lookup", {"over GET": ("fastcache", "GET")})
OVERHEAD = Table(
    "Dual mode in memory",
    "µs per call",
    {"over memory mode": ("dual", "memory")},
)
SPREAD = Table(
    "Invalidation delay",
    "ms from the call, with the other entries in Redis and in the other cache's memory",
)
PURGE = Table("A purge among a million keys", "Seconds")
REQUESTS = workloads.texts("small", 640)
SIZES = {"1 KB": 1000, "100 KB": 100_000}


@pytest.fixture
def server():
    with Server() as server:
        yield server


@pytest.fixture
def run():
    with asyncio.Runner() as runner:
        yield runner.run


def fill(cache, body, requests=REQUESTS):
    for request in requests:
        assert cache.store(cache.lookup("chat", request, scope="a"), body)


def stored_names(server, size):
    with LLMCache(redis=server.url, redis_timeout=5) as cache:
        fill(cache, workloads.answer(size))
    return server.admin.keys("*chat*")


def repeat(function, *args):
    return lambda: functools.partial(function, *args)


@pytest.mark.parametrize("size", SIZES)
def test_many_tasks(race, server, run, size):
    from litellm.caching.redis_cache import RedisCache

    names, cache = stored_names(server, SIZES[size]), AsyncLLMCache(redis=server.url, mode="redis")
    client, lite = redis.asyncio.Redis.from_url(server.url), RedisCache(host=HOST, port=server.port)
    keys = [f"lite:{n}" for n in range(len(names))]
    for key in keys:
        lite.set_cache(key, {"timestamp": 0, "response": workloads.answer(SIZES[size]).decode()})

    async def ours(requests):
        for request in requests:
            assert (await cache.lookup("chat", request, scope="a")).body

    async def theirs(get, keys):
        for key in keys:
            assert await get(key)

    async def together(work, items):
        await asyncio.gather(*(work(items[task::64] * 3) for task in range(64)))

    works = {
        "fastcache": (ours, REQUESTS),
        "GET": (functools.partial(theirs, client.get), names),
        "LiteLLM": (functools.partial(theirs, lite.async_get_cache), keys),
    }
    race(
        MANY,
        size,
        {who: repeat(lambda w: run(together(*w)), w) for who, w in works.items()},
        3 * 640,
        7,
    )
    run(cache.close())


@pytest.mark.parametrize("case", ["hit, 1 KB", "hit, 100 KB", "miss"])
@pytest.mark.parametrize("flavour", ["sync", "async"])
def test_lone_read(race, server, run, flavour, case):
    names = stored_names(server, SIZES.get(case[5:], 1000))
    scope, hit = ("b", False) if case == "miss" else ("a", True)
    names = names if hit else [name + b"x" for name in names]
    kind, library = (LLMCache, redis) if flavour == "sync" else (AsyncLLMCache, redis.asyncio)
    cache, client = kind(redis=server.url, mode="redis"), library.Redis.from_url(server.url)

    def ours():
        for request in REQUESTS:
            assert cache.lookup("chat", request, scope=scope).hit is hit

    def bare():
        for name in names:
            assert bool(client.get(name)) is hit

    async def ours_async():
        for request in REQUESTS:
            assert (await cache.lookup("chat", request, scope=scope)).hit is hit

    async def bare_async():
        for name in names:
            assert bool(await client.get(name)) is hit

    pair = (
        (ours, bare)
        if flavour == "sync"
        else (lambda: run(ours_async()), lambda: run(bare_async()))
    )
    race(
        LONE,
        f"{flavour} {case}",
        {"fastcache": repeat(pair[0]), "GET": repeat(pair[1])},
        len(names),
    )
    run(cache.close()) if flavour == "async" else cache.close()


@pytest.mark.parametrize("case", ["hit", "miss, breaker open", "store"])
@pytest.mark.parametrize("flavour", ["sync", "async"])
def test_dual_mode(race, server, run, flavour, case):
    kind, body = LLMCache if flavour == "sync" else AsyncLLMCache, workloads.answer()
    url = f"redis://{HOST}:{free_port()}" if "open" in case else server.url
    caches = {"dual": kind(redis=url), "memory": kind()}

    def settle(result):
        return result if flavour == "sync" else run(result)

    def contender(cache):
        lookups = [settle(cache.lookup("chat", request, scope="a")) for request in REQUESTS]
        assert case != "hit" or all(settle(cache.store(found, body)) for found in lookups)

        def blocking():
            for found, request in zip(lookups, REQUESTS, strict=True):
                cache.store(found, body) if case == "store" else cache.lookup(
                    "chat", request, scope="a"
                )

        async def awaited():
            for found, request in zip(lookups, REQUESTS, strict=True):
                await (
                    cache.store(found, body)
                    if case == "store"
                    else cache.lookup("chat", request, scope="a")
                )

        def prepare():
            settle(caches["dual"].flush())
            if case == "store":  # each a first store, which replaces nothing
                scope = str(time.time())
                lookups[:] = [settle(cache.lookup("chat", each, scope=scope)) for each in REQUESTS]
            return blocking if flavour == "sync" else lambda: run(awaited())

        return prepare

    contenders = {name: contender(cache) for name, cache in caches.items()}
    assert caches["dual"].stats()["redis"]["available"] is ("open" not in case)
    race(OVERHEAD, f"{flavour} {case}", contenders, len(REQUESTS), 41)
    settle(caches["dual"].close())


@pytest.mark.parametrize("others", [0, 90_000])
@pytest.mark.parametrize("how", ["invalidate", "purge"])
def test_invalidation_delay(server, how, others):
    def erase(request):
        one.purge(scope="a") if how == "purge" else one.invalidate("chat", request, scope="a")
        return time.perf_counter()

    with (
        LLMCache(redis=server.url) as one,
        LLMCache(redis=server.url) as other,
        ThreadPoolExecutor(1) as pool,
    ):
        small = workloads.answer(600)
        for n in range(others):
            other.store(other.lookup("chat", workloads.chat(n), scope=f"t{n % 100}"), small)
        assert other.flush() and server.admin.dbsize() >= others
        delays = {"until another cache misses": [], "until the call returns": []}
        for request in REQUESTS[:9]:
            fill(other, workloads.answer(), [request])
            other.flush()
            start = time.perf_counter()
            erasure = pool.submit(erase, request)
            eventually(lambda request=request: not other.lookup("chat", request, scope="a").hit)
            delays["until another cache misses"].append(time.perf_counter() - start)
            delays["until the call returns"].append(erasure.result() - start)
            time.sleep(0.2)
    for until, seconds in delays.items():
        SPREAD.add(f"{how}, {others:,} other entries", until, 1000 * statistics.median(seconds))


@pytest.mark.parametrize("others", ["another application's", "other tenants'"])
def test_purge(server, others):
    if others == "other tenants'":
        with LLMCache(redis=server.url, redis_timeout=5, max_size=1) as cache:
            small = workloads.answer(600)
            for n in range(1_000_000):
                found = cache.lookup("chat", b'{"seed":%d}' % n, scope="b", refresh=True)
                found.replaces = False  # so that no lookup reads, and no write is announced
                cache.store(found, small)
                assert n % 20_000 or cache.flush()
    else:
        server.admin.eval("for i = 1, 1e6 do redis.call('SET', 'session:' .. i, i) end", 0)
    assert server.admin.dbsize() >= 1_000_000
    with FarProxy(server.port, 0.02) as far:
        for where, url in (("on loopback", server.url), ("20 ms away", far.url)):
            with LLMCache(redis=url, redis_timeout=5) as cache:
                fill(cache, workloads.answer(), REQUESTS[:10])
                cache.flush()
                start = time.perf_counter()
                assert cache.purge(scope="a") == 10
                PURGE.add(others, where, time.perf_counter() - start)
