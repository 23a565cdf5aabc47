"""What was erased or replaced stays gone, however far from Redis a process is."""

import asyncio
import json
import time

import pytest
from servers import FarProxy
from support import answer, chat, eventually, put, status

from fastcache import AsyncLLMCache, Caller, DualCache, LLMCache

LOG = "fastcache:~log"


def body(cache):
    return cache.lookup("chat", chat(), scope="a").body


@pytest.mark.parametrize("is_first_use", [True, False])
def test_a_far_set_does_not_outlive_a_near_delete(make, server, far, is_first_use):
    near, distant = make(server, "DualCache"), make(far, "DualCache")
    near.get("k")
    if not is_first_use:
        distant.get("k")
    distant.set("k", b"v")
    near.delete("k")
    assert distant.flush()
    assert [cache.get("k") for cache in (distant, near, make(server, "DualCache"))] == [None] * 3


def test_a_first_set_is_not_undone_by_the_logs_history(make, server, far):
    for value in (b"1", b"2", b"3"):
        make(server, "DualCache").clear()
        script = make(far, "DualCache")
        script.set("k", value)
        script.close()
        assert make(server, "DualCache").get("k") == value


def test_a_purge_during_a_far_refresh(make, server, far):
    distant = make(far)
    with LLMCache(redis=server.url) as near:
        put(distant, chat()), distant.flush()
        distant.fetch(
            "chat",
            chat(),
            lambda _: near.purge(scope="a") and answer("new"),
            scope="a",
            refresh=True,
        )
        distant.flush()
        assert [body(cache) for cache in (distant, near, make(server))] == [None] * 3


def test_no_clock_is_read(make, server, monkeypatch):
    one, other = make(server), make(server)
    put(other, chat()), other.flush()
    in_flight = other.lookup("chat", chat("slow"), scope="a")
    monkeypatch.setattr(time, "time_ns", lambda: 0)
    assert one.purge(scope="a") == 1
    other.store(in_flight, answer()), other.flush()
    eventually(lambda: other.stats()["entries"] == 0)
    assert (server.names(1), server.calls("time")) == (set(), 0)


@pytest.mark.parametrize("how", ["miss", "refresh"])
def test_a_write_that_is_held_past_a_purge_never_lands(make, server, proxy, how):
    one, other = make(server), make(proxy, redis_timeout=0.1)
    proxy.hold = b"hello"
    put(other, chat(), refresh=how == "refresh")
    assert proxy.holding.wait(10)
    assert not other.flush()  # it has given up, and cannot clean up after itself
    other.close()
    one.purge(scope="a")
    before = server.calls("getrange")
    proxy.let_go.set()
    eventually(lambda: server.calls("getrange") > before)
    assert server.names(1) == set()


@pytest.mark.parametrize("meanwhile", ["the log is lost", "a flood"])
def test_a_refresh_leaves_its_answer_or_none(make, server, meanwhile):
    one, other = make(server), make(server)
    put(one, chat(), answer("old")), one.flush()
    assert body(other) == answer("old")
    refresh = one.lookup("chat", chat(), scope="a", refresh=True)
    if meanwhile == "a flood":
        with DualCache(redis=server.url, redis_timeout=5) as flooder:
            flooder.set_many(dict.fromkeys(map(str, range(40_000)), b""))
    else:
        server.admin.delete(LOG)
        eventually(lambda: one.stats()["redis"]["lost_logs"])
    one.store(refresh, answer("new"))
    assert one.flush()
    for cache in (one, make(server)):
        assert body(cache) in (answer("new"), None)
    eventually(lambda: body(other) in (answer("new"), None))


def test_the_log_keeps_what_is_documented_whatever_the_events_sizes(server, proxy):
    with DualCache(redis=server.url, redis_timeout=5) as one, DualCache(redis=proxy.url) as cut_off:
        cut_off.set("kept", b"v"), cut_off.set("gone", b"v"), cut_off.flush()
        proxy.cut()
        one.delete("gone")
        for n in range(2040):  # an erasure is two events
            one.delete("x" * 1_500_000 if n in (5, 2039) else str(n))
        proxy.is_cut = False
        eventually(lambda: cut_off.stats()["entries"] < 2)
        assert (cut_off.stats()["entries"], cut_off.stats()["redis"]["lost_logs"]) == (1, 0)
        for _ in range(20):
            one.delete("x" * 1_500_000)
    assert server.admin.memory_usage(LOG, samples=0) < 24e6


@pytest.mark.anyio
async def test_an_invalidation_does_not_queue_behind_purges(server):
    server.admin.eval("for i = 1, 100000 do redis.call('SET', 'other:' .. i, '') end", 0)
    with FarProxy(server.port, 0.04) as far:
        async with AsyncLLMCache(redis=far.url, redis_timeout=2) as cache:
            for scope in "ab":
                await cache.fetch("chat", chat(), lambda _: answer(), scope=scope)
            await cache.flush()
            purges = [
                asyncio.create_task(cache.purge(scope=scope)) for scope in "cdefghijklmnopqrb"
            ]
            invalidation = asyncio.create_task(cache.invalidate("chat", chat(), scope="a"))
            await asyncio.sleep(0)
            assert cache.stats()["entries"] == 0
            assert not (
                await cache.lookup("chat", chat(), scope="b")
            ).hit  # though Redis has it yet
            assert await invalidation
            assert sum(purge.done() for purge in purges) < 9
            assert sum(await asyncio.gather(*purges)) == 1


def test_a_lookup_that_loses_its_mark_can_still_store(make, server):
    cache = make(server)
    found = cache.lookup("chat", chat(), scope="a")
    server.admin.delete(*server.names(0))
    assert cache.store(found, answer()) and cache.flush()
    assert body(make(server)) == answer()


def test_a_shared_embedding_is_not_filled_under_another_tenants_mark(make, server, proxy):
    one, other = (make(to, share_embeddings=True) for to in (server, proxy))
    one.lookup("embed", {"input": "x"}, scope="b")
    proxy.hold = b'"embedding"'
    put(other, {"input": "x"}, {"embedding": [1]}, kind="embed")
    assert proxy.holding.wait(10)
    one.purge(scope="a")
    proxy.let_go.set()
    other.flush()
    assert server.names(1) == set()


def test_marks_are_not_counted(make, server):
    cache = make(server)
    status(cache, chat()), status(cache, chat("other"))
    assert (cache.invalidate("chat", chat(), scope="a"), cache.clear()) == (False, 0)
    assert server.names(0) == set()


def test_events_of_the_first_release_and_of_a_later_one(make, server):
    cache = make(server)
    for event, left in (
        ({"origin": "x", "keys": [], "ages": []}, 2),
        ({"origin": "x", "tenant": "ca978112ca1bbdcafac231b39a23dc4d", "model": "00" * 16}, 1),
        ({"unheard of": 1}, 0),
    ):
        for scope in "ab":
            cache.fetch("chat", chat(), lambda _: answer(), scope=scope)
        cache.flush()
        last = server.admin.xadd(LOG, {"event": json.dumps(event)})
        eventually(
            lambda last=last: getattr(cache, "cache", cache)._store.tier._log._last[0] == last
        )
        assert cache.stats()["entries"] == left


def test_the_first_releases_single_announcement_is_applied_again(make, server):
    cache = make(server, "DualCache")
    cache.set("k", b"old"), cache.flush()
    server.admin.xadd(LOG, {"event": '{"origin": "x", "keys": ["k"]}'})
    eventually(lambda: cache.stats()["entries"] == 0)
    assert cache.get("k") == b"old"  # it announces first, and removes afterwards
    server.admin.delete("fastcache:k")
    eventually(lambda: cache.get("k") is None)


def test_the_first_release_can_act_on_a_purge_by_key(make, server):
    """It reads `tenant` and `model`, takes zeros for any, and spares what it stored after the id."""
    make(server).purge(scope=Caller("k"))
    identifier, fields = server.admin.xrevrange(LOG, count=1)[0]
    event = json.loads(fields[b"event"])
    assert (event["tenant"], event["model"], "keys" in event) == ("00" * 16, "00" * 16, False)
    assert time.time() * 2e6 < int(identifier.removesuffix(b"-0")) < 2**53
