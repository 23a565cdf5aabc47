"""Two tiers and several processes' worth of caches, on one healthy server."""

import pytest
from support import chat, eventually, every_removal, put, status, tier

from fastcache import Caller, LLMCache, request_key
from fastcache._storage import queue

NAME = "fastcache:" + request_key("chat", chat(), scope="a")

# Format version 1. Entries that users have stored must open for good: never edit these.
PINNED_KEY = "chat:gpt-4:v4:31538dd914ebfcbd5c8638faa99e5cad6a82938c7b7dbe0ad320986b13897ed1"
PINNED = (
    bytes.fromhex(
        "46434501"  # magic, version
        "7082da63cf2f949bd1ff40cd6e50aa82"  # name digest
        "6e453bac0a67e7eb"  # checksum
        "000001a2ce8bd400000003bb2cc3d800"  # written, deadline
        "0000000000000007000000000000002a"  # position, cost
        "ca978112ca1bbdcafac231b39a23dc4d"  # tenant
        "1b1ae706971632ada5f6db3654eda451"  # model
    )
    + b'{"stored": "bytes"}'
)


def test_the_key_and_the_envelope_are_pinned(make, server):
    assert request_key("chat", chat(), scope="a") == PINNED_KEY
    server.admin.set(NAME, PINNED)
    cache = make(server)
    assert cache.lookup("chat", chat(), scope="a").body == b'{"stored": "bytes"}'
    assert (cache.stats()["tokens_saved"], make(server).purge(scope="a", model="gpt-4")) == (42, 1)


def test_modes(make, server):
    only_redis, only_memory = make(server, mode="redis"), make(server, mode="memory")
    assert put(only_redis, chat())
    assert [tier(cache, chat()) for cache in (only_redis, only_redis, only_memory)] == [
        "redis",
        "redis",
        None,
    ]
    assert only_redis.stats()["entries"] == 0
    assert only_redis.invalidate("chat", chat(), scope="a")
    assert status(only_redis, chat()) == "miss"
    assert put(only_redis, chat())


@pytest.mark.parametrize(
    "damage",
    [lambda v: v[:-1], lambda v: v[:40], lambda v: v[:30] + b"\xff" + v[31:]],
)
def test_a_damaged_entry_is_a_miss_and_is_deleted(make, server, damage):
    server.admin.set(NAME, damage(PINNED))
    cache = make(server)
    assert status(cache, chat()) == "miss"
    cache.flush()
    assert (server.admin.exists(NAME), cache.stats()["redis"]["damaged"]) == (0, 1)


@pytest.mark.parametrize("theirs", [b"x", b"", PINNED, [b"a list"], "an entry of prefix p:q"])
def test_a_value_that_is_not_ours_is_never_changed(make, server, theirs):
    if isinstance(theirs, str):
        longer = make(server, "DualCache", prefix="p:q")
        longer.set("k", b"theirs"), longer.flush()
    elif isinstance(theirs, list):
        server.admin.rpush("p:q:k", *theirs)
    else:
        server.admin.set("p:q:k", theirs)
    before, cache = server.admin.dump("p:q:k"), make(server, "DualCache", prefix="p")
    assert (cache.get("q:k"), cache.delete("q:k"), cache.clear()) == (None, False, 0)
    cache.set("q:k", b"ours"), cache.flush()
    assert (server.admin.dump("p:q:k"), cache.stats()["redis"]["damaged"]) == (before, 0)


def test_an_entry_under_another_name_is_not_served(make, server):
    server.admin.set("fastcache:" + request_key("chat", chat(), scope="b"), PINNED)
    assert status(make(server), chat(), scope="b") == "miss"


def test_an_unknown_version_is_only_a_miss(make, server):
    server.admin.set(NAME, b"FCE\x09" + PINNED[4:])
    cache = make(server)
    assert status(cache, chat()) == "miss"
    cache.flush()
    assert server.admin.exists(NAME)


@every_removal
def test_a_write_on_the_wire_brings_nothing_back(make, server, proxy, remove):
    one, other = make(server), make(proxy)
    proxy.hold = b"hello"
    put(other, chat())
    assert proxy.holding.wait(10)
    remove(one)
    proxy.let_go.set()
    other.flush()
    assert (server.admin.exists(NAME), status(one, chat()), status(other, chat())) == (
        0,
        "miss",
        "miss",
    )


def test_a_read_on_the_wire_brings_nothing_back(make, server, proxy, in_background):
    one, other = LLMCache(redis=server.url), make(proxy)
    put(one, chat())
    one.flush()
    put(other, chat("witness"))
    other.flush()

    def clear_meanwhile():
        assert proxy.holding.wait(10)
        one.clear()
        eventually(lambda: other.stats()["entries"] == 0)
        proxy.let_go.set()
        one.close()

    proxy.hold = b"hello"
    in_background(clear_meanwhile)
    assert [status(other, chat()) for _ in "12"] == ["miss", "miss"]


def test_purging_spares_other_prefixes_and_applications(make, server):
    caches = {prefix: make(server, prefix=prefix) for prefix in ("a*", "a*:b", "ab", "[a]\\")}
    for cache in caches.values():
        for scope in (Caller("1"), Caller("1", None, 9), Caller("2")):
            put(cache, chat(), scope=scope)
        cache.flush()
    server.admin.set("a*:theirs", "x")
    server.admin.rpush("a*:list", "x")
    assert (caches["a*"].purge(scope=Caller("1")), caches["a*"].clear()) == (2, 1)
    assert [make(server, prefix=prefix).clear() for prefix in caches] == [0, 3, 3, 3]
    assert server.admin.exists("a*:theirs", "a*:list") == 2
    assert [server.calls(name) for name in ("keys", "del", "flushdb")] == [0, 0, 0]


def test_a_full_queue_drops_and_counts_but_leaves_nothing_stale(make, server, proxy, monkeypatch):
    monkeypatch.setattr(queue, "MAX_WRITES", 3)
    cache = make(proxy, "DualCache")
    cache.set("old", b"1")
    cache.flush()
    proxy.hold = b"first"
    cache.set("first", b"1")
    assert proxy.holding.wait(10)
    assert all(cache.set(key, b"2") for key in ("a", "b", "c", "d", "old"))
    proxy.let_go.set()
    assert not cache.flush()
    assert cache.stats()["redis"]["dropped_writes"] == 2
    eventually(lambda: not cache.stats()["redis"]["queued"])
    assert list(make(server, "DualCache").get_many(["a", "c", "d", "old"])) == ["a", "c"]


def test_a_set_reaches_other_processes_after_redis_has_evicted_the_key(make, server):
    one, other = make(server, "DualCache"), make(server, "DualCache")
    other.set("k", b"old")
    other.flush()
    server.admin.unlink("fastcache:k")
    one.set("k", b"new")
    eventually(lambda: other.get("k") == b"new")


def test_an_earlier_set_that_is_sent_later_does_not_win(make, server, proxy):
    """Without a clock, their order cannot be known, so both go."""
    slow, other = make(proxy, "DualCache"), make(server, "DualCache")
    proxy.hold = b"first"
    slow.set("first", b"")
    assert proxy.holding.wait(10)
    slow.set("k", b"earlier")
    other.set("k", b"later")
    other.flush()
    proxy.let_go.set()
    slow.flush()
    eventually(lambda: other.get("k") is None)
    assert [cache.get("k") for cache in (slow, other, make(server, "DualCache"))] == [None] * 3
