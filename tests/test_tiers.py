"""What holds for every second tier."""

import asyncio
import contextlib
import gc
import math
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from provider import embeddings, events
from support import answer, chat, eventually, every_removal, in_child, put, status, tier
from tiers import InRedis

from fastcache import AsyncLLMCache, Caller, LLMCache


def body(cache):
    return cache.lookup("chat", chat(), scope="a").body


def test_a_hit_there_refills_memory(make, shared):
    one, other = make(shared), make(shared)
    assert put(one, chat())
    assert one.flush()
    found = other.lookup("chat", chat(), scope="a")
    assert (found.tier, found.body, tier(other, chat())) == (shared.name, answer(), "memory")
    assert status(other, chat(), scope="b") == "miss"
    assert other.stats()["by_tier"][shared.name] == {"hits": 1, "misses": 1, "hit_rate": 0.5}
    assert 3590 < found.entry.deadline - time.perf_counter() <= 3600
    assert other.health()["ok"]


def test_a_refill_keeps_the_deadline_and_the_age(make, shared, clock):
    one, other = make(shared), make(shared, clock=clock)
    put(one, chat(), ttl=100)
    one.flush()
    time.sleep(0.05)
    assert status(other, chat(), max_age=0.01) == "miss"
    clock.now += 90
    assert 90.04 < other.lookup("chat", chat(), scope="a").age < 100
    clock.now += 10
    assert tier(other, chat()) != "memory"


def test_dual_cache(make, shared):
    one, other = make(shared, "DualCache"), make(shared, "DualCache")
    values = {
        key: key.encode(errors="replace") for key in ("", "a b\r\n*", "~log", "語\ud800", "k")
    }
    assert one.set_many(values) == 5
    assert one.flush()
    assert other.warm(["k", "absent"]) == 1
    assert other.get_many([*values, "absent"]) == values
    assert not shared.is_called_for()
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


def test_the_later_of_two_sets_wins_everywhere(make, shared):
    caches = make(shared, "DualCache"), make(shared, "DualCache")
    for n in range(30):
        caches[n % 2].set("k", b"%d" % n)
        caches[n % 2].flush()
        eventually(lambda n=n: [cache.get("k") for cache in caches] == [b"%d" % n] * 2)


@pytest.mark.parametrize("found_by", ["memory hit", "tier hit", "stored miss", "fetch"])
def test_storing_over_an_answer_replaces_it_everywhere(make, shared, found_by):
    one, other = make(shared), make(shared)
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
    for cache in (one, other, make(shared)):
        eventually(lambda c=cache: c.lookup("chat", chat(), scope="a").body == answer("new"))


@every_removal
def test_an_invalidation_reaches_other_processes(make, shared, remove):
    one, other = make(shared), make(shared)
    put(other, chat())
    other.flush()
    assert remove(one) == 1
    eventually(lambda: status(other, chat()) == "miss")
    assert put(one, chat(), answer("next"))
    assert one.flush()
    assert other.lookup("chat", chat(), scope="a").body == answer("next")
    assert tier(one, chat()) == "memory"


def test_a_refresh_reaches_other_processes(make, shared):
    one, other = make(shared), make(shared)
    put(other, chat())
    other.flush()
    one.fetch("chat", chat(), lambda _: answer("new"), scope="a", refresh=True)
    eventually(lambda: other.lookup("chat", chat(), scope="a").body == answer("new"))
    assert tier(one, chat()) == "memory"


def test_an_old_invalidation_leaves_a_new_process_alone(make, shared):
    one = make(shared)
    for _ in range(10):
        one.clear()
        new = make(shared)
        assert put(new, chat())
        assert new.flush()
        assert (tier(new, chat()), shared.entries()) == ("memory", 1)


@every_removal
def test_a_call_in_flight_elsewhere_brings_nothing_back(make, shared, remove):
    one, other = make(shared), make(shared)
    found = other.lookup("chat", chat(), scope="a")
    remove(one)
    other.store(found, answer())
    other.flush()
    assert (shared.entries(), status(one, chat()), status(other, chat())) == (
        0,
        "miss",
        "miss",
    )


def test_a_flood_of_invalidations_leaves_no_old_value_behind(make, shared):
    cache, keys = make(shared, "DualCache"), list(map(str, range(3000)))
    cache.set_many(dict.fromkeys(keys, b"old"))
    cache.flush()
    cache.set_many(dict.fromkeys(keys, b"new"))
    cache.delete_many(f"other {n}" for n in range(12_000))
    cache.flush()
    values = list(make(shared, "DualCache").get_many(keys).values())
    assert (set(values), len(values) > 2700) == ({b"new"}, True)  # a few share a hash


def test_the_first_fill_wins_and_memory_follows(make, shared):
    one, other = make(shared), make(shared)
    first, second = (cache.lookup("chat", chat(), scope="a") for cache in (one, other))
    one.store(first, answer("first")), one.flush()
    other.store(second, answer("second")), other.flush()
    assert body(one) == body(other) == answer("first")


@pytest.mark.anyio
async def test_a_memory_hit_and_a_store_never_suspend(shared):
    async with AsyncLLMCache(**shared.options) as cache:
        found = await cache.lookup("chat", chat(), scope="a")
        for call in (cache.store(found, answer()), cache.lookup("chat", chat(), scope="a")):
            with pytest.raises(StopIteration) as done:
                call.send(None)
        assert done.value.value.tier == "memory"


WORKER = """
    import json, os, pathlib, sys, time
    from fastcache import LLMCache
    from support import answer, chat, eventually
    arrivals = pathlib.Path(sys.argv[2])

    def call(request):
        eventually(lambda: len(list(arrivals.iterdir())) == 4, 60)
        time.sleep(2.5)  # longer than a lease lasts without renewal
        return answer()

    cache = LLMCache(**json.loads(sys.argv[1]))
    (arrivals / str(os.getpid())).touch()
    print(cache.fetch("chat", chat(), call, scope="a").status)
"""


def test_four_processes_make_one_call(shared, tmp_path_factory):
    arrivals = tmp_path_factory.mktemp("arrivals")
    with ThreadPoolExecutor(4) as pool:
        statuses = sorted(pool.map(in_child, [WORKER] * 4, [shared] * 4, [arrivals] * 4))
    assert statuses == ["hit", "hit", "hit", "miss"]


@pytest.fixture(params=["near redis", "far redis", "disk"])
def options(request):
    if request.param == "disk":
        return request.getfixturevalue("disk").options
    if request.param == "far redis":
        return {"redis": request.getfixturevalue("far").url, "redis_timeout": 2}
    return InRedis(request.getfixturevalue("server")).options


@pytest.mark.anyio
async def test_two_caches_share_out_five_hundred_calls(options):
    calls = []

    async def call(request):
        calls.append(request)
        await asyncio.sleep(0.05)
        return answer(request["messages"][0]["content"])

    async with AsyncLLMCache(**options) as one, AsyncLLMCache(**options) as other:
        orders = (one, range(500)), (other, range(499, -1, -1))
        asked = [(cache, str(n)) for cache, order in orders for n in order]
        found = await asyncio.gather(*(c.fetch("chat", chat(n), call, scope="a") for c, n in asked))
    assert [each.body for each in found] == [answer(n) for _, n in asked]
    assert len(calls) == 500


@pytest.mark.parametrize("first", ["failed call", "refused answer"])
def test_a_call_that_leaves_no_answer_keeps_nobody_waiting(make, shared, first):
    with contextlib.suppress(ZeroDivisionError):
        make(shared).fetch("chat", chat(), lambda _: 1 / ("refused" in first), scope="a")
    eventually(lambda: not shared.is_called_for(), timeout=1)  # a lease would last for 2


@pytest.mark.parametrize(
    ("purged", "gone"),
    [
        ({"scope": Caller("k")}, {0, 1, 4}),
        ({"scope": Caller(user="u")}, {1, 2, 4}),
        ({"scope": Caller("k", "u")}, {1, 4}),
        ({"scope": Caller("k"), "model": "other"}, {4}),
        ({"scope": "' OR 1 --"}, {3}),
        ({"model": "gpt-4"}, {0, 1, 2, 3}),
    ],
)
def test_a_purge_takes_what_it_names_and_spares_other_prefixes(make, shared, purged, gone):
    scopes = Caller("k"), Caller("k", "u", 5), Caller("j", "u"), "' OR 1 --"
    every = [*((chat(), scope) for scope in scopes), (chat(model="other"), Caller("k", "u"))]
    for cache in (make(shared), make(shared, prefix="fastcache:2")):
        assert all(put(cache, request, scope=scope) for request, scope in every) and cache.flush()
    assert make(shared).purge(**purged) == len(gone)
    new = make(shared)
    assert {
        n for n, (r, scope) in enumerate(every) if status(new, r, scope=scope) == "miss"
    } == gone
    assert make(shared, prefix="fastcache:2").clear() == 5


def test_streams_and_embeddings_come_back_whole(make, shared):
    one, other = (make(shared, cache_streams=True) for _ in "12")
    stream, batch = b"".join(events(*"abc")), {"input": list(map(str, range(200)))}
    assert put(one, chat(stream=True), stream, ttl=math.inf)
    first = one.fetch("embed", batch, embeddings, scope="a").json()
    assert one.flush()
    assert other.lookup("chat", chat(stream=True), scope="a").body == stream
    found = other.fetch("embed", batch, pytest.fail, scope="a")
    assert (found.tier, found.json()["data"]) == (shared.name, first["data"][::-1])


def test_a_set_does_not_outlive_a_later_delete_elsewhere(make, shared):
    one, other = make(shared, "DualCache"), make(shared, "DualCache")
    for _ in range(20):
        one.set("k", b"v"), other.delete("k"), one.flush()
        assert shared.entries() == 0
    eventually(lambda: one.get("k") is None)


def test_a_killed_leader_strands_nobody(shared):
    code = (
        "import fastcache, json, os, sys; fastcache.LLMCache(**json.loads(sys.argv[1]))"
        f".fetch('chat', {chat()}, lambda _: os.kill(os.getpid(), 9), scope='a')"
    )
    assert subprocess.run([sys.executable, "-c", code, str(shared)]).returncode == -9
    assert shared.is_called_for()
    with LLMCache(**shared.options, coalesce_timeout=1000) as cache:
        assert cache.fetch("chat", chat(), lambda _: answer(), scope="a").body == answer()


@pytest.mark.anyio
async def test_a_cancelled_leader_ends_its_call(shared):
    called = asyncio.Event()

    async def hang(request):
        called.set()
        await asyncio.Event().wait()

    async with AsyncLLMCache(**shared.options) as cache:
        leader = asyncio.create_task(cache.fetch("chat", chat(), hang, scope="a"))
        await called.wait()
        assert shared.is_called_for()
        leader.cancel()
        await asyncio.gather(leader, return_exceptions=True)
        eventually(lambda: not shared.is_called_for(), timeout=1)


@pytest.mark.parametrize("used_first", [False, True])
def test_a_cache_built_before_a_fork(shared, flavour, used_first):
    code = """
        import asyncio, json, os, sys
        from fastcache import AsyncLLMCache, LLMCache
        from support import Awaiting, chat, eventually, put, status, tier
        options, flavour, used_first = sys.argv[1:]
        cache = (LLMCache if flavour == "sync" else AsyncLLMCache)(**json.loads(options))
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
        print((parent.stats()["redis"] or parent.stats()["disk"])["errors"])
        parent.runner.close()
    """
    assert in_child(code, shared, flavour, used_first).split() == ["7", "True", "True", "0"]


def test_the_caches_threads_import_nothing_that_a_fork_could_interrupt(shared):
    code = """
        import asyncio, json, sys, threading
        from fastcache import AsyncLLMCache
        from support import Awaiting, answer, chat
        cache, imported = Awaiting(AsyncLLMCache(**json.loads(sys.argv[1])), asyncio.Runner()), []

        def watch(event, args):
            if event == "import" and threading.current_thread() is not threading.main_thread():
                imported.append(args[0])

        sys.addaudithook(watch)
        cache.fetch("chat", chat(), lambda _: answer(), scope="a")
        cache.flush(), cache.clear(), cache.health(), cache.close()
        print(imported)
    """
    assert in_child(code, shared) == "[]"


@pytest.mark.parametrize("ending", ["", "del cache"])
def test_queued_writes_are_flushed_at_exit(shared, flavour, ending):
    code = f"""
        import asyncio, json, sys
        from fastcache import AsyncDualCache, DualCache
        cache = (DualCache if sys.argv[2] == "sync" else AsyncDualCache)(**json.loads(sys.argv[1]))
        result = cache.set_many({{str(n): b"x" for n in range(5000)}})
        if sys.argv[2] == "async":
            asyncio.run(result)
        {ending}
    """
    in_child(code, shared, flavour)
    assert shared.entries() == 5000


@pytest.mark.parametrize("built_in", ["parent", "child"])
def test_queued_writes_are_flushed_when_a_multiprocessing_child_ends(shared, built_in):
    code = """
        import json, multiprocessing, sys
        from fastcache import DualCache
        caches = [DualCache(**json.loads(sys.argv[1]))] if sys.argv[2] == "parent" else []

        def work():
            caches.append(DualCache(**json.loads(sys.argv[1])))
            caches[0].set("k", b"v")

        multiprocessing.get_context("fork").Process(target=work).start()
    """
    in_child(code, shared, built_in)
    assert shared.entries() == 1


def test_close_flushes_and_leaves_nothing(make, shared):
    threads = set(threading.enumerate())
    cache = make(shared)
    cache.fetch("chat", chat(), lambda _: answer(), scope="a")
    cache.health()
    cache.close()
    assert set(threading.enumerate()) <= threads
    assert not (hasattr(cache, "runner") and asyncio.all_tasks(cache.runner.get_loop()))
    assert shared.entries() == 1
    eventually(shared.is_let_go)
    assert (status(cache, chat()), put(cache, chat())) == ("miss", False)


def test_a_cache_that_is_dropped_ends_its_threads(shared):
    threads = set(threading.enumerate())
    put(LLMCache(**shared.options), chat())
    gc.collect()
    eventually(lambda: set(threading.enumerate()) <= threads and shared.is_let_go())
    assert shared.entries() == 1
