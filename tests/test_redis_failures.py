"""Redis down, hung, slow, restarted, full or read-only."""

import asyncio
import re
import time

import pytest
import redis
from servers import HOST, Server, free_port
from support import ROOT, answer, chat, eventually, one_core, put, status, tier

from fastcache import AsyncLLMCache, LLMCache, RedisUnavailable

pytestmark = [one_core, pytest.mark.usefixtures("server")]
PATIENT = 1.0  # far above redis_timeout, and far below what redis-py's own retries take


def available(cache):
    return cache.stats()["redis"]["available"]


def recovers(cache, server):
    eventually(lambda: available(cache))
    eventually(
        lambda: put(cache, chat("after"), refresh=True) and cache.flush() and server.names(1)
    )


@pytest.mark.parametrize("fault", ["down", "hung", "slow", "trickling"])
def test_an_outage_costs_only_misses(make, server, proxy, caplog, fault):
    cache = make(redis.Redis(HOST, proxy.port), redis_timeout=0.1)  # which retries ten times
    put(cache, chat())
    cache.flush()
    server.admin.delete(*server.admin.keys("*chat*"))
    if fault == "down":
        proxy.cut()
    elif fault == "hung":
        server.freeze()
    else:
        proxy.delay, proxy.chunk = (0.3, 65536) if fault == "slow" else (0.04, 1)
    for n in range(200):
        start = time.monotonic()
        assert cache.fetch("chat", chat(n), lambda _: answer(), scope="a").body == answer()
        assert time.monotonic() - start < PATIENT
    assert (available(cache), tier(cache, chat()), tier(cache, chat(1))) == (
        False,
        "memory",
        "memory",
    )
    assert not cache.health()["ok"]
    assert not cache.flush()
    assert cache.stats()["redis"]["write_errors"] > 0
    proxy.is_cut, proxy.delay, proxy.chunk = False, 0, 65536
    server.thaw()
    recovers(cache, server)
    assert tier(cache, chat()) == "memory"
    assert [record.message.split()[2] for record in caplog.records] == ["unavailable", "available"]


def test_starting_while_redis_is_down(make, server):
    server.kill()
    cache = make(server, redis_timeout=0.1)
    assert put(cache, chat())
    eventually(lambda: not available(cache))
    server.start()
    recovers(cache, server)
    assert tier(cache, chat()) == "memory"


def test_what_must_reach_redis_raises(make):
    nowhere = f"redis://user:secret@{HOST}:{free_port()}"
    cache = make(nowhere)
    put(cache, chat())
    for call in (cache.clear, lambda: put(make(nowhere, mode="redis"), chat())):
        with pytest.raises(RedisUnavailable) as raised:
            call()
        assert "secret" not in str(raised.value)
    assert status(cache, chat()) == "miss"
    assert make(nowhere, mode="redis").fetch("chat", chat(), lambda _: answer(), scope="a").body


def test_a_disconnected_process_drops_just_what_it_missed(make, server, proxy):
    one, cut_off = make(server), make(proxy)
    for scope in "ab":
        put(cut_off, chat(), scope=scope)
    cut_off.flush()
    proxy.cut()
    one.purge(scope="a")
    proxy.is_cut = False
    eventually(lambda: status(cut_off, chat()) == "miss")
    assert tier(cut_off, chat(), scope="b") == "memory"


@pytest.mark.parametrize("loss", ["restart", "trim"])
def test_a_process_that_cannot_tell_what_it_missed_drops_everything(make, server, proxy, loss):
    one, cut_off = make(server), make(proxy)
    put(cut_off, chat())
    cut_off.flush()
    proxy.cut()
    one.purge(scope="a")
    if loss == "restart":
        server.kill()
        server.start()
    else:
        one.purge(scope="b")
        server.admin.xtrim("fastcache:~log", 1, approximate=False)
    proxy.is_cut = False
    eventually(lambda: status(cut_off, chat()) == "miss")
    recovers(cut_off, server)
    assert cut_off.stats()["redis"]["lost_logs"] == 1


def test_a_refresh_in_redis_mode_removes_the_old_answer_after_an_outage(make, server, proxy):
    cache = make(proxy, mode="redis")
    put(cache, chat(), answer("old"))
    proxy.cut()
    eventually(lambda: not available(cache))
    cache.fetch("chat", chat(), lambda _: answer("new"), scope="a", refresh=True)
    assert not cache.flush()
    proxy.is_cut = False
    eventually(lambda: not server.names(1))


def test_a_refresh_during_an_outage_is_announced_after_it(make, server, proxy):
    one, cut_off = make(server), make(proxy)
    put(one, chat(), answer("old"))
    one.flush()
    proxy.cut()
    assert put(cut_off, chat(), answer("new"), refresh=True)
    assert not cut_off.flush()
    proxy.is_cut = False
    eventually(lambda: put(cut_off, chat(time.time())) and status(one, chat()) == "miss")


def test_close_flushes_after_an_earlier_outage(make, server, proxy):
    cache = make(proxy)
    proxy.cut()
    put(cache, chat("lost"))
    eventually(lambda: cache.stats()["redis"]["write_errors"])
    proxy.is_cut = False
    eventually(lambda: server.admin.exists("fastcache:~log") and available(cache))
    assert put(cache, chat())
    cache.close()
    assert tier(make(server), chat()) == "redis"


@pytest.mark.anyio
async def test_a_slow_redis_builds_no_backlog_of_fetches(proxy):
    proxy.delay = 0.07
    async with AsyncLLMCache(redis=proxy.url) as cache:
        start = time.monotonic()
        await asyncio.gather(
            *(cache.fetch("chat", chat(n), lambda _: answer(), scope="a") for n in range(1000))
        )
        assert time.monotonic() - start < 2 * PATIENT


@pytest.mark.parametrize("state", ["full", "read-only"])
def test_a_redis_that_refuses_writes_still_serves_reads(make, server, caplog, state):
    one, other = make(server), make(server)
    put(one, chat())
    one.flush()
    if state == "full":
        server.admin.config_set("maxmemory", 1)
    else:
        server.admin.replicaof(HOST, free_port())
    for n in range(5):
        assert other.fetch("chat", chat(n), lambda _: answer("private"), scope="a").body
        assert not other.flush()
    assert (tier(other, chat()), tier(other, chat(1)), available(other)) == (
        "redis",
        "memory",
        True,
    )
    assert len(caplog.records) == 1
    assert "private" not in caplog.text
    assert other.health()["redis"]["error"].endswith("Error from SET")
    if state == "full":
        assert other.purge(scope="a") == 6
        eventually(lambda: status(one, chat()) == "miss")
    else:
        with pytest.raises(RedisUnavailable, match="ReadOnly"):
            other.clear()


@pytest.mark.parametrize("ending", ["flush", "close"])
def test_a_set_on_a_full_server_removes_the_old_value(make, server, ending):
    cache = make(server, "DualCache")
    cache.set("k", b"old"), cache.flush()
    server.admin.config_set("maxmemory", 1)
    assert cache.set("k", b"new")
    assert not getattr(cache, ending)()
    assert not server.admin.exists("fastcache:k")


def test_a_large_value_is_not_an_outage(make, server, proxy):
    one, value = make(server, "DualCache"), bytes(6_000_000)
    one.set("k", value)
    one.flush()
    proxy.delay = 0.01  # for each 64 KiB, so the whole takes several time-outs
    other = make(proxy, "DualCache", redis_timeout=0.25)
    assert other.get("k") == value
    assert other.stats()["redis"]["errors"] == 0


@pytest.mark.anyio
async def test_a_busy_event_loop_is_not_an_outage(server):
    async def hog():
        while True:
            time.sleep(0.12)
            await asyncio.sleep(0)

    async with AsyncLLMCache(redis=server.url, mode="redis") as cache:
        found = await cache.lookup("chat", chat(), scope="a", refresh=True)
        await cache.store(found, answer())
        hogging = asyncio.create_task(hog())
        assert [(await cache.lookup("chat", chat(), scope="a")).tier for _ in "12"] == ["redis"] * 2
        hogging.cancel()
        assert cache.stats()["redis"]["errors"] == 0


@pytest.mark.parametrize("first", ["write", "health"])
def test_a_failover_that_re_points_a_name(make, server, proxy, first):
    with Server() as promoted:
        cache = make(proxy)
        put(cache, chat("before")), cache.flush()
        server.admin.replicaof(HOST, free_port())  # its connections stay open
        proxy.target = promoted.port
        if first == "health":
            eventually(lambda: cache.health()["ok"])
        eventually(lambda: put(cache, chat(time.time())) and cache.flush() and promoted.names(1))
        eventually(lambda: cache.stats()["redis"]["lost_logs"] == 1)
        make(promoted).clear()
        eventually(lambda: cache.stats()["entries"] == 0)
        cache.close()


def test_a_log_that_a_failover_has_rolled_back_is_lost(make, server, proxy):
    one, cut_off = make(server, "DualCache"), make(proxy, "DualCache")
    cut_off.set("k", b"v"), cut_off.flush()
    last, _ = server.admin.xrevrange("fastcache:~log", count=1)[0]
    eventually(lambda: cut_off._store.tier._log._last[0] == last)
    proxy.cut()
    server.admin.delete("fastcache:~log")
    server.admin.xadd("fastcache:~log", {"event": '{"keys": []}'}, last)  # the id is used again
    one.delete("other")
    proxy.is_cut = False
    eventually(lambda: cut_off.stats()["redis"]["lost_logs"] == 1)
    assert cut_off.stats()["entries"] == 0


NEEDED = re.findall(
    r"\+([a-z]+)",
    (ROOT / "docs" / "redis.md").read_text().partition("ACL SETUSER")[2].partition("```")[0],
)


def limited(server, without=""):
    commands = ["-@all", *(f"+{name}" for name in NEEDED if name != without)]
    server.admin.acl_setuser(
        "u", True, passwords="+p", keys=["fastcache:*"], reset=True, commands=commands
    )
    return f"redis://u:p@{HOST}:{server.port}"


def test_the_documented_acl_is_enough(make, server, caplog):
    one, other = make(limited(server)), make(limited(server))
    one.fetch("chat", chat(), lambda _: answer("x" * 200_000), scope="a")
    assert (one.flush(), tier(other, chat())) == (True, "redis")
    assert put(one, chat(), refresh=True) and one.flush()
    assert (
        one.health()["ok"],
        one.purge(scope="a"),
        one.invalidate("chat", chat(), scope="a"),
    ) == (True, 1, False)
    assert (caplog.records, server.admin.acl_log()) == ([], [])


@pytest.mark.parametrize("command", NEEDED)
def test_health_names_a_command_that_is_not_allowed(server, command):
    with LLMCache(redis=limited(server, without=command), redis_timeout=5) as cache:
        assert cache.health()["redis"]["error"] == f"NoPermissionError from {command.upper()}"
        assert cache.fetch("chat", chat(), lambda _: answer(), scope="a").body == answer()
        limited(server)
        eventually(lambda: cache.health()["ok"])
