"""Tasks, processes, forks and endings."""

import asyncio
import contextlib
import gc
import random
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import answer, chat, eventually, in_child, put, status

from fastcache import AsyncDualCache, AsyncLLMCache, LLMCache
from fastcache._storage.redis.scripts import IDLE_MS


def is_called_for(server):
    return any(server.admin.pttl(name) > IDLE_MS for name in server.names(0))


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
async def test_a_memory_hit_and_a_store_never_suspend(server):
    async with AsyncLLMCache(redis=server.url) as cache:
        found = await cache.lookup("chat", chat(), scope="a")
        for call in (cache.store(found, answer()), cache.lookup("chat", chat(), scope="a")):
            with pytest.raises(StopIteration) as done:
                call.send(None)
        assert done.value.value.tier == "memory"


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


WORKER = """
    import sys, time, redis
    from fastcache import LLMCache
    from support import answer, chat
    counter = redis.Redis.from_url(sys.argv[1])

    def call(request):
        counter.incr("calls")
        while int(counter.get("arrived")) < 4:
            time.sleep(0.01)
        time.sleep(2.5)  # longer than a lease lasts without renewal
        return answer()

    cache = LLMCache(redis=sys.argv[1], redis_timeout=5)
    counter.incr("arrived")
    print(cache.fetch("chat", chat(), call, scope="a").status)
"""


def test_four_processes_make_one_call(server):
    with ThreadPoolExecutor(4) as pool:
        statuses = sorted(pool.map(in_child, [WORKER] * 4, [server.url] * 4))
    assert (statuses, server.admin.get("calls")) == (["hit", "hit", "hit", "miss"], b"1")


@pytest.mark.anyio
async def test_two_far_caches_share_out_five_hundred_calls(far):
    calls = []

    async def call(request):
        calls.append(request)
        await asyncio.sleep(0.05)
        return answer(request["messages"][0]["content"])

    options = {"redis": far.url, "redis_timeout": 2}
    async with AsyncLLMCache(**options) as one, AsyncLLMCache(**options) as other:
        orders = (one, range(500)), (other, range(499, -1, -1))
        asked = [(cache, str(n)) for cache, order in orders for n in order]
        found = await asyncio.gather(*(c.fetch("chat", chat(n), call, scope="a") for c, n in asked))
    assert [each.body for each in found] == [answer(n) for _, n in asked]
    assert len(calls) == 500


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


def test_a_killed_leader_strands_nobody(server):
    code = (
        "import fastcache, os, sys; fastcache.LLMCache(redis=sys.argv[1], redis_timeout=5)"
        f".fetch('chat', {chat()}, lambda _: os.kill(os.getpid(), 9), scope='a')"
    )
    assert subprocess.run([sys.executable, "-c", code, server.url]).returncode == -9
    assert is_called_for(server)
    with LLMCache(redis=server.url, coalesce_timeout=1000) as cache:
        assert cache.fetch("chat", chat(), lambda _: answer(), scope="a").body == answer()


@pytest.mark.anyio
async def test_a_cancelled_leader_ends_its_call(server):
    called = asyncio.Event()

    async def hang(request):
        called.set()
        await asyncio.Event().wait()

    async with AsyncLLMCache(redis=server.url, redis_timeout=5) as cache:
        leader = asyncio.create_task(cache.fetch("chat", chat(), hang, scope="a"))
        await called.wait()
        assert is_called_for(server)
        leader.cancel()
        await asyncio.gather(leader, return_exceptions=True)
        eventually(lambda: not is_called_for(server), timeout=1)


@pytest.mark.parametrize("used_first", [False, True])
def test_a_cache_built_before_a_fork(server, flavour, used_first):
    code = """
        import asyncio, os, sys
        from fastcache import AsyncLLMCache, LLMCache
        from support import Awaiting, chat, eventually, put, status, tier
        url, flavour, used_first = sys.argv[1:]
        cache = (LLMCache if flavour == "sync" else AsyncLLMCache)(redis=url, redis_timeout=5)
        parent = Awaiting(cache, asyncio.Runner())
        if used_first == "True":
            put(parent, chat("inherited"), scope="old")
        if (pid := os.fork()) == 0:
            child = Awaiting(cache, asyncio.Runner())
            put(child, chat())
            eventually(lambda: status(child, chat("inherited"), scope="old") == "miss")
            eventually(lambda: status(child, chat()) == "miss")
            child.close()
            os._exit(7)
        eventually(lambda: tier(parent, chat()))
        parent.clear()
        print(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]), put(parent, chat()), parent.flush())
        print(parent.stats()["redis"]["errors"])
        parent.runner.close()
    """
    assert in_child(code, server.url, flavour, used_first).split() == ["7", "True", "True", "0"]


def test_the_caches_threads_import_nothing_that_a_fork_could_interrupt(server):
    code = """
        import asyncio, sys, threading
        from fastcache import AsyncLLMCache
        from support import Awaiting, answer, chat
        cache, imported = Awaiting(AsyncLLMCache(redis=sys.argv[1]), asyncio.Runner()), []

        def watch(event, args):
            if event == "import" and threading.current_thread() is not threading.main_thread():
                imported.append(args[0])

        sys.addaudithook(watch)
        cache.fetch("chat", chat(), lambda _: answer(), scope="a")
        cache.flush(), cache.clear(), cache.health(), cache.close()
        print(imported)
    """
    assert in_child(code, server.url) == "[]"


@pytest.mark.parametrize("ending", ["", "del cache"])
def test_queued_writes_are_flushed_at_exit(server, flavour, ending):
    code = f"""
        import asyncio, sys
        from fastcache import AsyncDualCache, DualCache
        cache = (DualCache if sys.argv[2] == "sync" else AsyncDualCache)(redis=sys.argv[1])
        result = cache.set_many({{str(n): b"x" for n in range(5000)}})
        if sys.argv[2] == "async":
            asyncio.run(result)
        {ending}
    """
    in_child(code, server.url, flavour)
    assert server.admin.dbsize() == 5001  # with the log


@pytest.mark.parametrize("built_in", ["parent", "child"])
def test_queued_writes_are_flushed_when_a_multiprocessing_child_ends(server, built_in):
    code = """
        import multiprocessing, sys
        from fastcache import DualCache
        caches = [DualCache(redis=sys.argv[1])] if sys.argv[2] == "parent" else []

        def work():
            caches.append(DualCache(redis=sys.argv[1]))
            caches[0].set("k", b"v")

        multiprocessing.get_context("fork").Process(target=work).start()
    """
    in_child(code, server.url, built_in)
    assert server.admin.exists("fastcache:k")


def test_close_flushes_and_leaves_nothing(make, server):
    threads = set(threading.enumerate())
    cache = make(server)
    cache.fetch("chat", chat(), lambda _: answer(), scope="a")
    cache.health()
    cache.close()
    assert set(threading.enumerate()) <= threads
    assert not (hasattr(cache, "runner") and asyncio.all_tasks(cache.runner.get_loop()))
    assert len(server.admin.keys("*chat*")) == 1
    eventually(lambda: len(server.admin.client_list()) == 1)
    assert (status(cache, chat()), put(cache, chat())) == ("miss", False)


def test_a_cache_that_is_dropped_ends_its_threads(server):
    threads = set(threading.enumerate())
    put(LLMCache(redis=server.url), chat())
    gc.collect()
    eventually(
        lambda: set(threading.enumerate()) <= threads and len(server.admin.client_list()) == 1
    )
    assert len(server.admin.keys("*chat*")) == 1
