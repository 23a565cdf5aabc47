"""What holds for every second tier."""

import asyncio
import gc
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import answer, chat, eventually, in_child, put, status, tier
from test_redis import NAME, every_removal
from test_redis_concurrency import is_called_for
from test_redis_erasure import body

from fastcache import AsyncLLMCache, LLMCache


def test_a_hit_in_redis_refills_memory(make, server):
    one, other = make(server), make(server)
    assert put(one, chat())
    assert one.flush()
    found = other.lookup("chat", chat(), scope="a")
    assert (found.tier, found.body, tier(other, chat())) == ("redis", answer(), "memory")
    assert status(other, chat(), scope="b") == "miss"
    assert other.stats()["by_tier"]["redis"] == {"hits": 1, "misses": 1, "hit_rate": 0.5}
    assert 3_590_000 < server.admin.pttl(NAME) <= 3_600_000
    assert other.health()["ok"]


def test_a_refill_keeps_the_deadline_and_the_age(make, server, clock):
    one, other = make(server), make(server, clock=clock)
    put(one, chat(), ttl=100)
    one.flush()
    time.sleep(0.05)
    assert status(other, chat(), max_age=0.01) == "miss"
    server.admin.delete(NAME)
    clock.now += 90
    assert 90.04 < other.lookup("chat", chat(), scope="a").age < 100
    clock.now += 10
    assert status(other, chat()) == "miss"


def test_dual_cache(make, server):
    one, other = make(server, "DualCache"), make(server, "DualCache")
    values = {
        key: key.encode(errors="replace") for key in ("", "a b\r\n*", "~log", "語\ud800", "k")
    }
    assert one.set_many(values) == 5
    assert one.flush()
    assert other.warm(["k", "absent"]) == 1
    assert other.get_many([*values, "absent"]) == values
    assert server.names(0) == set()  # reading leaves no mark
    assert (other.get(""), other.get("absent", 5)) == (b"", 5)
    assert [other.stats()[name] for name in ("hits", "misses")] == [6, 2]
    assert (one.delete("k"), one.delete("k"), one.delete_many(["~log", "x"]), one.clear()) == (
        True,
        False,
        1,
        3,
    )
    eventually(lambda: other.get_many(values) == {})
    for mistake in (lambda: one.set("k", "text"), lambda: one.get(1), lambda: one.get_many("k")):
        with pytest.raises(TypeError):
            mistake()


def test_the_later_of_two_sets_wins_everywhere(make, server):
    caches = make(server, "DualCache"), make(server, "DualCache")
    for n in range(30):
        caches[n % 2].set("k", b"%d" % n)
        caches[n % 2].flush()
        eventually(lambda n=n: [cache.get("k") for cache in caches] == [b"%d" % n] * 2)


@pytest.mark.parametrize("found_by", ["memory hit", "redis hit", "stored miss", "fetch"])
def test_storing_over_an_answer_replaces_it_everywhere(make, server, found_by):
    one, other = make(server), make(server)
    if found_by == "fetch":
        found = one.fetch("chat", chat(), lambda _: answer(), scope="a")
    elif found_by == "stored miss":
        assert one.store(found := one.lookup("chat", chat(), scope="a"), answer())
    else:
        writer = one if found_by == "memory hit" else other
        put(writer, chat()), writer.flush()
        found = one.lookup("chat", chat(), scope="a")
    one.flush()
    assert other.lookup("chat", chat(), scope="a").body == answer()
    assert one.store(found, answer("new"))
    assert one.flush()
    for cache in (one, other, make(server)):
        eventually(lambda c=cache: c.lookup("chat", chat(), scope="a").body == answer("new"))


@every_removal
def test_an_invalidation_reaches_other_processes(make, server, remove):
    one, other = make(server), make(server)
    put(other, chat())
    other.flush()
    assert remove(one) == 1
    eventually(lambda: status(other, chat()) == "miss")
    assert put(one, chat(), answer("next"))
    assert one.flush()
    assert other.lookup("chat", chat(), scope="a").body == answer("next")
    assert tier(one, chat()) == "memory"


def test_a_refresh_reaches_other_processes(make, server):
    one, other = make(server), make(server)
    put(other, chat())
    other.flush()
    one.fetch("chat", chat(), lambda _: answer("new"), scope="a", refresh=True)
    eventually(lambda: other.lookup("chat", chat(), scope="a").body == answer("new"))
    assert tier(one, chat()) == "memory"


def test_an_old_invalidation_leaves_a_new_process_alone(make, server):
    one = make(server)
    for _ in range(10):
        one.clear()
        new = make(server)
        assert put(new, chat())
        assert new.flush()
        assert (tier(new, chat()), server.admin.exists(NAME)) == ("memory", 1)


@every_removal
def test_a_call_in_flight_elsewhere_brings_nothing_back(make, server, remove):
    one, other = make(server), make(server)
    found = other.lookup("chat", chat(), scope="a")
    remove(one)
    other.store(found, answer())
    other.flush()
    assert (server.admin.exists(NAME), status(one, chat()), status(other, chat())) == (
        0,
        "miss",
        "miss",
    )


def test_a_flood_of_invalidations_leaves_no_old_value_behind(make, server):
    cache, keys = make(server, "DualCache"), list(map(str, range(3000)))
    cache.set_many(dict.fromkeys(keys, b"old"))
    cache.flush()
    cache.set_many(dict.fromkeys(keys, b"new"))
    cache.delete_many(f"other {n}" for n in range(12_000))
    cache.flush()
    values = list(make(server, "DualCache").get_many(keys).values())
    assert (set(values), len(values) > 2700) == ({b"new"}, True)  # a few share a hash


def test_the_first_fill_wins_and_memory_follows(make, server):
    one, other = make(server), make(server)
    first, second = (cache.lookup("chat", chat(), scope="a") for cache in (one, other))
    one.store(first, answer("first")), one.flush()
    other.store(second, answer("second")), other.flush()
    assert body(one) == body(other) == answer("first")


@pytest.mark.anyio
async def test_a_memory_hit_and_a_store_never_suspend(server):
    async with AsyncLLMCache(redis=server.url) as cache:
        found = await cache.lookup("chat", chat(), scope="a")
        for call in (cache.store(found, answer()), cache.lookup("chat", chat(), scope="a")):
            with pytest.raises(StopIteration) as done:
                call.send(None)
        assert done.value.value.tier == "memory"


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
