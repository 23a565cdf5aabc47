"""URLs and clients that are handed in: standalone, TLS, Cluster and Sentinel."""

import asyncio
import shutil
import subprocess
import time

import pytest
import redis
import redis.asyncio
import servers
from servers import HOST, Server, free_port
from support import chat, eventually, one_core, put, status, tier

from fastcache import AsyncLLMCache, LLMCache

pytestmark = one_core


@pytest.fixture
def library(flavour):
    return redis if flavour == "sync" else redis.asyncio


def round_trip(one, other):
    requests = [chat(n) for n in range(20)]
    assert all(put(one, request) for request in requests)
    assert one.flush()
    assert {tier(other, request) for request in requests} == {"redis"}
    assert one.purge(scope="a") == 20
    eventually(lambda: other.stats()["entries"] == 0)


@pytest.mark.parametrize("library", [redis, redis.asyncio], ids=["Redis", "asyncio.Redis"])
def test_a_client_lends_only_its_settings(make, server, library):
    server.admin.acl_setuser("u", True, passwords="+p@ss", keys=["fastcache:*"], commands=["+@all"])
    client = library.Redis(
        host=HOST, port=server.port, db=3, username="u", password="p@ss", decode_responses=True
    )
    settings = dict(client.connection_pool.connection_kwargs)
    round_trip(make(client), make(f" redis://u:p%40ss@{HOST}:{server.port}/3\n"))
    assert list(server.admin.info("keyspace")) == ["db3"]
    assert client.connection_pool.connection_kwargs == settings
    assert not client.connection_pool._available_connections


@pytest.mark.skipif(not shutil.which("openssl"), reason="openssl is not installed")
def test_tls_and_unix_sockets(make, library, tmp_path):
    key, certificate, port = tmp_path / "key", tmp_path / "certificate", free_port()
    command = (
        f"openssl req -x509 -nodes -newkey rsa:2048 -subj /CN=test -addext subjectAltName=IP:{HOST}"
    )
    subprocess.run(
        [*command.split(), "-keyout", key, "-out", certificate], check=True, capture_output=True
    )
    tls = (
        f"tls-port {port}",
        f"tls-key-file {key}",
        f"tls-cert-file {certificate}",
        "tls-auth-clients no",
    )
    with Server(*tls, "unixsocket s") as server:
        by_url = make(f"rediss://{HOST}:{port}?ssl_ca_certs={certificate}")
        round_trip(make(f"unix://{server.folder.name}/s"), by_url)
        round_trip(
            by_url,
            make(library.Redis(host=HOST, port=port, ssl=True, ssl_ca_certs=str(certificate))),
        )
        for _ in range(10):
            fresh = make(f"rediss://{HOST}:{port}?ssl_ca_certs={certificate}")
            assert (status(fresh, chat()), fresh.stats()["redis"]["errors"]) == ("miss", 0)
        assert by_url.stats()["redis"]["errors"] == 0
        assert not make(f"rediss://{HOST}:{port}").health()["ok"]  # it is not trusted


def test_what_cannot_be_used_fails_at_construction():
    class Custom(redis.asyncio.Connection):
        pass

    custom = redis.asyncio.Redis(
        connection_pool=redis.asyncio.ConnectionPool(connection_class=Custom)
    )
    for source in ("localhost:6379", "redis://u:secret@h:port", 5, custom):
        with pytest.raises((TypeError, ValueError), match="redis") as raised:
            AsyncLLMCache(redis=source)
        assert "secret" not in str(raised.value)


@pytest.mark.parametrize(
    "option",
    [
        *("socket_timeout=5", "socket_connect_timeout=5", "socket_keepalive=yes", "protocol=3"),
        *("decode_responses=True", "health_check_interval=1", "client_name=gateway", "db=2"),
        "socket_read_size=4096",
    ],
)
def test_url_options_that_work(make, server, option):
    round_trip(make(f"{server.url}?{option}"), make(f"{server.url}?{option}"))


@pytest.mark.parametrize(
    "option", ["max_connections", "retry_on_timeout", "timeout", "ssl_ca_certs", "pasword", "ssl"]
)
def test_url_options_that_are_refused(option):
    with pytest.raises(ValueError, match=option) as raised:
        LLMCache(redis=f"redis://{HOST}?{option}=31337")
    assert "31337" not in str(raised.value)


def test_a_urls_time_out_is_kept(make, proxy):
    cache = make(proxy.url + "?socket_timeout=0.05")
    status(cache, chat())
    proxy.delay = 0.4
    start = time.monotonic()
    assert (status(cache, chat()), time.monotonic() - start < 0.35) == ("miss", True)


@pytest.fixture(scope="module")
def nodes():
    with servers.cluster() as nodes:
        yield nodes


def test_cluster(make, library, nodes):
    client = library.RedisCluster(host=HOST, port=nodes[0].port, decode_responses=True)
    round_trip(make(client), make(client))
    one, other = make(client, "DualCache"), make(client, "DualCache")
    values = {f"k{n}": b"%d" % n for n in range(200)}
    one.set_many(values)
    assert one.flush()
    assert all(node.admin.dbsize() > 30 for node in nodes)
    assert other.get_many(values) == values
    assert (one.delete_many(list(values)[:50]), one.clear()) == (50, 150)
    eventually(lambda: other.get_many(values) == {})


def test_a_url_that_turns_out_to_be_a_cluster(make, nodes, caplog):
    one, other = make(nodes[0].url + "/0"), make(nodes[1].url)
    round_trip(one, other)
    assert (make(nodes[2].url).health()["ok"], make(nodes[2].url).clear()) == (True, 0)
    assert not caplog.records


def test_a_clear_that_comes_first_reaches_every_node(make, nodes):
    writer = make(nodes[0].url, "DualCache")
    for node in nodes * 3:
        writer.set_many(dict.fromkeys(map(str, range(60)), b"")), writer.flush()
        assert make(node.url, "DualCache").clear() == 60
        eventually(lambda: writer.stats()["entries"] == 0)
    assert "db" in make(nodes[0].url + "/1").health()["redis"]["error"]


def test_a_hung_cluster(make, library, nodes):
    cache = make(
        library.RedisCluster(host=HOST, port=nodes[0].port), redis_timeout=0.2, mode="redis"
    )
    eventually(lambda: cache.health()["ok"] and put(cache, chat()) and tier(cache, chat()))
    for node in nodes:
        node.freeze()
    try:
        for n in range(20):
            start = time.monotonic()
            assert status(cache, chat(n)) == "miss"
            assert time.monotonic() - start < 0.55  # not one time-out for each node
    finally:
        for node in nodes:
            node.thaw()
    eventually(lambda: tier(cache, chat()))
    assert cache.clear() == 1


def test_sentinel_failover(make, library):
    with servers.sentinel() as (primary, replica, watchers):
        client = library.Sentinel([(HOST, each.port) for each in watchers]).master_for("main")
        one, other = make(client, redis_timeout=0.2), make(client, redis_timeout=0.2)
        round_trip(one, other)
        put(one, chat())
        one.flush()
        eventually(lambda: replica.admin.keys("*chat*"))
        watchers[1].admin.sentinel_failover("main")
        eventually(lambda: watchers[1].admin.sentinel_masters()["main"]["port"] == replica.port)
        primary.kill()
        watchers[0].freeze()
        eventually(lambda: tier(other, chat()) == "redis", 20)
        eventually(lambda: put(one, chat("new"), refresh=True) and one.flush(), 20)
        assert len(replica.admin.keys("*chat*")) == 2
        assert tier(one, chat()) == "memory"
        one.close(), other.close()


def test_one_cache_serves_one_loop_after_another(server):
    cache = AsyncLLMCache(redis=server.url, mode="redis", redis_timeout=5)
    with LLMCache(redis=server.url) as writer:
        put(writer, chat())
    for _ in range(3):
        assert asyncio.run(cache.lookup("chat", chat(), scope="a")).tier == "redis"
    asyncio.run(cache.close())
    eventually(lambda: len(server.admin.client_list()) == 1)
