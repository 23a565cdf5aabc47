"""The file tier, beside diskcache, LiteLLM over diskcache and LangChain's SQLite cache."""

import asyncio
import contextlib
import functools
import itertools
import multiprocessing
import random
import shutil
import sqlite3
import statistics
import time
from types import SimpleNamespace

import diskcache
import interfaces
import orjson
import pytest
import traces
import traffic
import workloads
from recipe import key_of
from report import Table

from fastcache import AsyncLLMCache, Caller, DualCache, LLMCache

WRITES = Table(
    "Writes to a file",
    "µs for each new answer of 1 KB",
    {"vs diskcache": ("diskcache", "fastcache")},
)
HITS = Table(
    "A hit from a file",
    "µs per request",
    {"vs recipe": ("recipe", "fastcache"), "vs LiteLLM": ("LiteLLM", "fastcache")},
)
MISSES = Table(
    "A miss with a file",
    "µs of CPU that the middleware adds to each request, measured as under [Misses](#misses)",
    {"vs recipe": ("recipe", "fastcache")},
)
REPEATS = Table("A repeat, with a file", "µs per hit", {"over memory mode": ("file", "memory")})
UPKEEP = Table("Opening and purging a file", "ms, the median of nine")
WORKERS = Table("Workers", "% of requests that hit, dealt to the processes in turn")
ANSWER, SERIAL = workloads.answer(), itertools.count(10**7)
ROOMY = {"max_disk_bytes": 2**34, "ttl": 86400}


def tiny(number):
    return b'{"model":"gpt-4.1","seed":%d}' % number


@pytest.fixture(scope="module", params=[10_000, 1_000_000])
def files(request, tmp_path_factory):
    """Each cache's file, with that many entries. Ours belong to 1,000 tenants."""
    from langchain_community.cache import SQLiteCache
    from litellm.caching.caching import Cache

    count, folder = request.param, tmp_path_factory.mktemp("files")
    with LLMCache(path=folder / "llm.db", max_size=1, **ROOMY) as cache:
        for n in range(count):
            cache.store(cache.lookup("chat", tiny(n), scope=Caller(n % 1000)), ANSWER)
            assert n % 20_000 or cache.flush()
    peer = diskcache.Cache(folder / "diskcache", size_limit=2**34)
    for start in range(0, count, 10_000):
        with peer.transact():
            for n in range(start, start + 10_000):
                peer.set(key_of(tiny(n)), ANSWER, 86400)
    litellm = Cache(max_messages=None)  # it no longer has a disk backend of its own
    litellm.cache = SimpleNamespace(
        set_cache=lambda key, value, **_: peer.set(key, value),
        get_cache=lambda key, **_: peer.get(key),
    )
    langchain = SQLiteCache(str(folder / "langchain.db"))
    with contextlib.closing(sqlite3.connect(folder / "langchain.db")) as db, db:
        rows = ((key_of(tiny(n)), ANSWER.decode()) for n in range(count))
        db.executemany("INSERT INTO full_llm_cache VALUES (?, 'm', 0, ?)", rows)
    yield SimpleNamespace(
        label=f"{count:,} entries",
        path=folder / "llm.db",
        diskcache=peer,
        litellm=litellm,
        langchain=langchain,
    )
    peer.close()
    shutil.rmtree(folder)


def generation():
    from langchain_core.outputs import Generation

    return [Generation(text=ANSWER.decode())]


def test_writes(files):
    """A figure is the median of five bursts, each of which outlasts several checkpoints."""

    def burst(write, items, finish=lambda: True):
        start = time.perf_counter()
        for item in items:
            write(item)
        waited = time.perf_counter() - start
        assert finish()
        return [seconds / len(items) * 1e6 for seconds in (time.perf_counter() - start, waited)]

    def keys(count):
        return [key_of(tiny(next(SERIAL))) for _ in range(count)]

    rounds, generations, count = [], generation(), 10_000
    for _ in range(5):
        with LLMCache(path=files.path, **ROOMY) as llm:
            misses = [llm.lookup("chat", tiny(next(SERIAL)), scope="w") for _ in range(count)]
            stores = burst(lambda found: llm.store(found, ANSWER), misses, llm.flush)
            assert llm.purge(scope="w") == count
        with DualCache(path=files.path, prefix="dual", **ROOMY) as dual:
            dual.get("")
            sets = burst(lambda key: dual.set(key, ANSWER), keys(count), dual.flush)
            assert dual.clear() == count
        peer = burst(lambda key: files.diskcache.set(key, ANSWER, 86400, tag="w"), keys(count))
        files.diskcache.evict("w")
        chain = burst(lambda key: files.langchain.update(key, "m", generations), keys(100))
        rounds.append((stores, sets, peer, chain))
    stores, sets, peer, chain = (
        [*map(statistics.median, zip(*e, strict=True))] for e in zip(*rounds, strict=True)
    )
    for index, how in enumerate(("flushed", "the caller's wait")):
        for call, ours in (("`store`", stores), ("`set`", sets)):
            for who, figures in (("fastcache", ours), ("diskcache", peer), ("LangChain", chain)):
                WRITES.add(f"{files.label}, {call}, {how}", who, figures[index])


@pytest.mark.parametrize("name", ["small", "agent"])
def test_hits(race, files, name):
    """Memory has room for one entry, so each lookup reads the file."""
    texts, generations = workloads.texts(name, 500), generation()
    with LLMCache(path=files.path, **ROOMY) as cache:
        for text in texts:
            cache.store(cache.lookup("chat", text, scope="a"), ANSWER)
            files.diskcache.set(key_of(text), ANSWER, 86400)
            files.litellm.add_cache(ANSWER.decode(), **orjson.loads(text))
            files.langchain.update(text.decode(), "m", generations)

    def each(get):
        assert all(map(get, texts))

    peers = {
        "fastcache": lambda text: cache.lookup("chat", text, scope="a").tier == "disk",
        "recipe": lambda text: files.diskcache.get(key_of(text)),
        "LiteLLM": lambda text: files.litellm.get_cache(**orjson.loads(text)),
        "LangChain": lambda text: files.langchain.lookup(text.decode(), "m"),
    }
    with LLMCache(path=files.path, max_size=1, **ROOMY) as cache:
        contenders = {
            who: lambda get=get: functools.partial(each, get) for who, get in peers.items()
        }
        race(HITS, f"{files.label}, {name}", contenders, len(texts), 7)


@pytest.mark.parametrize("row", ["10 KB", "10 KB, one task", "400 events", "an answer of 100 KB"])
def test_misses(tmp_path, row):
    """The recipe calls diskcache on the event loop."""
    request, tasks = workloads.agent(random.Random(1)), 1 if "one task" in row else 32
    chunks = [workloads.answer(100_000) if "100 KB" in row else ANSWER]
    if "events" in row:
        request["stream"], chunks = True, traffic.chat_text(random.Random(1), 400)
    text, peer = workloads.as_text(request), diskcache.Cache(tmp_path / "diskcache")

    async def get(key):
        return peer.get(key)

    async def put(key, body, ex):
        peer.set(key, body, ex)

    def one_round(client):
        texts = (text.replace(b'"content":"', b'"content":"%d' % n, 1) for n in SERIAL)
        calls = [
            [interfaces.Call("chat", next(texts), chunks) for _ in range(10 if tasks > 1 else 50)]
            for _ in range(tasks)
        ]
        return runner.run(interfaces.cpu_time(client, cache, calls))

    cache = AsyncLLMCache(path=tmp_path / "llm.db", cache_streams=True)
    clients = interfaces.middleware(cache, SimpleNamespace(get=get, set=put))
    with asyncio.Runner() as runner, peer:
        rounds = [{who: one_round(each) for who, each in clients.items()} for _ in range(11)]
        runner.run(cache.close())
    assert cache.stats()["disk"]["writes"] == cache.stats()["misses"]
    for who in ("fastcache", "recipe"):
        MISSES.add(row, who, interfaces.added(rounds, who))


def test_upkeep(files):
    """The other cache holds up to 100,000 entries in memory."""
    times = {"open, and read an entry": [], "purge a tenant": [], "until another cache misses": []}
    with LLMCache(path=files.path, **ROOMY) as other:
        for n in range(100_000):
            other.lookup("chat", tiny(n), scope=Caller(n % 1000))
        for n in range(9):
            for k in range(100):
                other.store(other.lookup("chat", tiny(k), scope="small"), ANSWER)
            assert other.flush()
            start = time.perf_counter()
            with LLMCache(path=files.path, **ROOMY) as cache:
                assert cache.lookup("chat", tiny(n), scope=Caller(n)).hit
                opened = time.perf_counter()
                assert cache.purge(scope="small") == 100
                purged = time.perf_counter()
                while other.lookup("chat", tiny(0), scope="small").hit:
                    time.sleep(0.001)
                spans = opened - start, purged - opened, time.perf_counter() - opened
            for each, seconds in zip(times.values(), spans, strict=True):
                each.append(seconds)
    for what, each in times.items():
        UPKEEP.add(files.label, what, 1000 * statistics.median(each))


@pytest.mark.parametrize("flavour", ["sync", "async"])
def test_repeats(race, tmp_path, flavour):
    texts, kind = workloads.texts("small", 200), LLMCache if flavour == "sync" else AsyncLLMCache

    async def awaited(cache):
        for text in texts * 10:
            await cache.fetch("chat", text, lambda _: ANSWER, scope="a")

    def blocking(cache):
        for text in texts * 10:
            cache.fetch("chat", text, lambda _: ANSWER, scope="a")

    with asyncio.Runner() as runner:
        run = blocking if flavour == "sync" else lambda cache: runner.run(awaited(cache))
        caches = {"file": kind(path=tmp_path / "llm.db"), "memory": kind()}
        contenders = {
            who: lambda c=cache: functools.partial(run, c) for who, cache in caches.items()
        }
        race(REPEATS, f"{flavour} `fetch`", contenders, 2000, 51)


def work(path, keys, barrier, hits):
    async def call(request):
        await asyncio.sleep(0.02)
        return ANSWER

    async def task(cache, pending):
        for key in pending:
            await cache.fetch("chat", tiny(key), call, scope="a")

    async def serve():
        async with AsyncLLMCache(path=path) as cache:
            pending = iter(keys)
            barrier.wait()
            await asyncio.gather(*(task(cache, pending) for _ in range(32)))
            hits.put(cache.stats()["hits"])

    asyncio.run(serve())


@pytest.mark.parametrize("tier", ["memory alone", "a file"])
@pytest.mark.parametrize("workers", [1, 4])
def test_workers(tmp_path, tier, workers):
    trace, context = (
        traces.zipf(random.Random(1), 7000, 0.6, 20_000),
        multiprocessing.get_context("fork"),
    )
    path = tmp_path / "llm.db" if tier == "a file" else None
    barrier, hits = context.Barrier(workers), context.Queue()
    processes = [
        context.Process(target=work, args=(path, trace[n::workers], barrier, hits))
        for n in range(workers)
    ]
    for process in processes:
        process.start()
    total = sum(hits.get(timeout=120) for _ in processes)
    for process in processes:
        process.join()
    WORKERS.add(tier, f"{workers} worker{'s' * (workers > 1)}", 100 * total / len(trace))
