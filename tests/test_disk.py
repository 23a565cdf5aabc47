"""The file: its making, its limits, and what an erasure leaves in it."""

import contextlib
import math
import os
import random
import re
import shutil
import stat
import subprocess
import sys
import threading
import time

import pytest
from provider import events
from support import ROOT, answer, chat, eventually, in_child, put, status, tier

from fastcache import Caller, DualCache, LLMCache

MIB = 2**20


def files(disk):
    return sorted(disk.path.parent.iterdir())


def contents(disk):
    """Read by another process, since closing a file drops this one's locks on it."""
    return subprocess.check_output(["cat", *files(disk)])


def size(disk):
    total = 0
    for file in files(disk):
        with contextlib.suppress(FileNotFoundError):
            total += file.stat().st_size
    return total


@pytest.mark.parametrize("name", ["llm.db", "a b/語?#%41/llm"])
def test_it_is_made_with_its_folders_for_its_owner_alone(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    with LLMCache(path=f"one/two/{name}") as cache:
        monkeypatch.chdir("/")
        assert put(cache, chat()) and cache.flush()
        modes = {stat.S_IMODE(each.stat().st_mode) for each in tmp_path.rglob("*")}
    assert modes == {0o700, 0o600}
    monkeypatch.setenv("HOME", str(tmp_path))
    with LLMCache(path=f"~/one/two/{name}") as cache:
        assert tier(cache, chat()) == "disk"


def test_an_empty_file_is_taken(disk):
    disk.path.parent.mkdir(), disk.path.touch(0o644)
    with LLMCache(path=disk.path) as cache:
        assert cache.health()["ok"]
    assert stat.S_IMODE(disk.path.stat().st_mode) == 0o600


@pytest.mark.parametrize("what", ["text", "a database", "a database with a log", "a newer one"])
def test_another_file_is_refused_and_untouched(disk, what):
    disk.path.parent.mkdir()
    if what == "text":
        disk.path.write_text("notes\n")
    elif what == "a newer one":
        LLMCache(path=disk.path).close(), disk.query("PRAGMA user_version = 2")
    else:
        disk.query(f"PRAGMA journal_mode = {'WAL' if 'log' in what else 'DELETE'}")
        disk.query("CREATE TABLE entries (a)")
    before = files(disk), contents(disk), disk.path.stat().st_mtime_ns
    cause = "newer release" if what == "a newer one" else "not a fastcache file"
    with pytest.raises(ValueError, match=f"llm.db.*{cause}"):
        LLMCache(path=disk.path)
    assert (files(disk), contents(disk), disk.path.stat().st_mtime_ns) == before


def test_bad_options_fail_by_name(tmp_path):
    path = tmp_path / "llm.db"
    for options, cause in [
        ({"path": path, "redis": "redis://localhost"}, "not both"),
        ({"path": path, "mode": "redis"}, "needs redis"),
        ({"path": path, "max_disk_bytes": 1000}, "max_disk_bytes"),
        ({"path": tmp_path}, "not a regular file"),
        ({"path": ""}, "path"),
        ({"path": ":memory:"}, "path"),
        ({"path": 3}, "path"),
    ]:
        with pytest.raises((ValueError, TypeError), match=cause):
            LLMCache(**options)
    assert not path.exists()


def test_what_the_first_format_stored_opens(disk):
    """stored/disk-1.db holds what its first release wrote for these requests. Never edit it."""
    disk.path.parent.mkdir(), shutil.copy(ROOT / "tests" / "stored" / "disk-1.db", disk.path)
    with LLMCache(path=disk.path, cache_streams=True) as cache:
        assert cache.lookup("chat", chat(), scope=Caller("k", "u")).body == answer()
        assert cache.lookup("chat", chat(stream=True), scope="a").body == b"".join(events("a"))
        assert (cache.stats()["tokens_saved"], cache.purge(scope=Caller("k"))) == (10, 1)
    with DualCache(path=disk.path, prefix="other") as dual:
        assert dual.get("k") == b"value"


@pytest.mark.parametrize("limit", [MIB, 8 * MIB])
def test_the_file_and_its_log_stay_within_the_limit(disk, limit):
    rng, sizes, done = random.Random(1), [0], threading.Event()
    caches = [DualCache(path=disk.path, max_disk_bytes=limit, max_size=1) for _ in "12"]

    def watch():
        while not done.wait(0.0005):
            sizes.append(size(disk))

    (watcher := threading.Thread(target=watch)).start()
    for number in range(60):
        for cache in caches:
            lengths = (int(limit / 16 * rng.random() ** 8) for _ in range(20))
            cache.set_many({f"{number} {rng.randrange(50)}": bytes(n) for n in lengths})
        assert all(cache.flush() for cache in caches)
    caches[0].clear(), done.set(), watcher.join()
    assert limit / 2 < max(sizes) <= limit
    assert [cache.close() or cache.stats()["disk"]["errors"] for cache in caches] == [0, 0]
    assert disk.query("SELECT count(*) FROM owners") == [(0,)]


def test_a_lower_limit_shrinks_the_file(disk):
    for limit in (16 * MIB, 2 * MIB):
        with DualCache(path=disk.path, max_disk_bytes=limit) as cache:
            cache.set_many({f"{limit} {n}": bytes(9000) for n in range(limit // 16_000)})
        assert limit / 3 < size(disk) <= limit


def test_a_value_that_is_too_large_stays_in_memory_and_leaves_no_old_one(disk):
    with DualCache(path=disk.path, max_disk_bytes=MIB) as cache:
        cache.set("k", b"old"), cache.flush(), cache.set("k", bytes(MIB)), cache.flush()
        assert (cache.get("k"), cache.stats()["disk"]["too_large"]) == (bytes(MIB), 1)
    assert disk.entries() == 0


def kept(disk, name, count):
    with LLMCache(path=disk.path) as cache:
        return sum(status(cache, chat(f"{name} {n}")) == "hit" for n in range(count))


def test_what_has_expired_goes_first(disk):
    with LLMCache(path=disk.path, max_disk_bytes=2 * MIB, ttl=math.inf) as cache:
        for name, tokens, ttl in (("old", 1, None), ("brief", 9999, 0.3), ("new", 9999, None)):
            time.sleep(0.3 * (name == "new"))
            for n in range(200):
                assert put(cache, chat(f"{name} {n}"), answer(tokens=tokens), ttl=ttl)
            assert cache.flush()
        assert cache.stats()["disk"]["evictions"] == 0
    assert (kept(disk, "old", 200), kept(disk, "new", 200), disk.entries() < 600) == (
        200,
        200,
        True,
    )


def test_then_what_is_worth_least(disk):
    options = {"path": disk.path, "max_disk_bytes": 2 * MIB, "ttl": math.inf}
    with LLMCache(**options) as cache:
        for n in range(50):
            for name, tokens in (("dear", 1_000_000), ("read", 100), ("cheap", 100)):
                assert put(cache, chat(f"{name} {n}"), answer(tokens=tokens))
    for _ in range(10):
        assert kept(disk, "read", 50) == 50
    with LLMCache(**options) as cache:
        for n in range(900):
            assert put(cache, chat(n), answer(tokens=100))
    assert min(kept(disk, "dear", 50), kept(disk, "read", 50)) > 45 > 10 > kept(disk, "cheap", 50)


def test_a_purge_leaves_none_of_the_bytes(disk):
    """With other readers, and after replacements and evictions have moved rows about."""
    rng, options = random.Random(1), {"path": disk.path, "max_disk_bytes": 8 * MIB}
    with LLMCache(**options) as cache, LLMCache(**options) as other:
        for n in range(4000):
            scope = f"tenant-{rng.randrange(4)}"
            text = f"<{scope}>" * rng.randrange(1, 400)
            put(cache, chat(n % 2500), answer(text), scope=scope, refresh=n % 7 == 0)
            status(other, chat(n // 2), scope=scope)
        assert cache.flush() and cache.stats()["disk"]["evictions"]
        for left in ({b"1", b"2", b"3"}, {b"2", b"3"}, {b"3"}):
            assert other.purge(scope=f"tenant-{3 - len(left)}")
            assert set(re.findall(rb"<tenant-(\d)>", contents(disk))) == left


def test_no_part_of_a_body_lies_in_a_page_whose_rows_move(disk):
    with DualCache(path=disk.path) as cache:
        for key in ("k", "k" * 900, "k" * 1500, "k" * 2100, "k" * 5000):
            cache.set_many({f"{key}{n}": b"\xfe\xfd" * n for n in range(1, 2200, 37)})
    data = contents(disk)
    pages = [data[at : at + 2048] for at in range(0, len(data), 2048)]
    leaves = [page for page in pages if page[0] == 13]
    assert leaves and not any(b"\xfe\xfd\xfe\xfd" in page for page in leaves)


@pytest.mark.parametrize(
    "purged",
    [
        {"scope": "a"},
        {"scope": Caller("k"), "model": "m"},
        {"scope": Caller(user="u")},
        {"model": "m"},
    ],
)
def test_a_purge_reads_only_what_it_removes(disk, purged):
    with LLMCache(path=disk.path) as cache:
        for n in range(3000):
            put(cache, chat(), scope=str(n))
        assert cache.flush()
        steps = []
        cache._store.tier._writer.db.set_progress_handler(lambda: steps.append(1), 100)
        assert (cache.purge(**purged), len(steps) < 20) == (0, True)


def test_work_that_begins_after_an_erasure_is_kept_though_it_is_heard_later(disk):
    with DualCache(path=disk.path) as one, DualCache(path=disk.path) as other:
        for n in range(20):
            one.set("k", b"old"), one.flush(), one.clear()
            assert other.set("k", b"%d" % n) and other.flush()
            assert (other.get("k"), disk.entries()) == (b"%d" % n, 1)
            eventually(lambda n=n: one.get("k") == b"%d" % n)


@pytest.mark.parametrize("offset", [-1000, 1000])
def test_an_erasure_holds_whatever_its_processes_clock_says(disk, offset):
    code = """
import fastcache, sys, time
real = time.perf_counter
time.perf_counter = lambda: real() + int(sys.argv[2])
fastcache.LLMCache(path=sys.argv[1]).purge(scope="a")"""
    with LLMCache(path=disk.path) as cache:
        put(cache, chat("stored")), cache.flush()
        in_flight = cache.lookup("chat", chat(), scope="a")
        subprocess.run([sys.executable, "-c", code, disk.path, str(offset)], check=True)
        cache.store(in_flight, answer()), cache.flush()
        assert (cache.stats()["entries"], disk.entries()) == (0, 0)
        assert put(cache, chat()) and cache.flush() and disk.entries() == 1


def test_a_process_that_falls_behind_the_log_drops_its_memory(disk):
    options = {"path": disk.path, "max_disk_bytes": MIB}
    with DualCache(**options) as one, DualCache(**options) as other:
        other.set("k", b"v"), other.flush()
        with other._store.tier._follower.lock:
            for key in ("k", *map(str, range(200))):
                one.delete(key)
        eventually(lambda: other.get("k") is None)
        assert other.stats()["disk"]["lost_logs"] == 1


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_childs_threads_start_with_every_lock_free(disk):
    code = """
import os, signal, sys
from fastcache import DualCache
cache, codes = DualCache(path=sys.argv[1]), set()
for _ in range(10):
    cache.set("parent", b""), cache.flush()
    if not os.fork():
        signal.alarm(10), cache.set("child", b""), cache.flush(), os._exit(0)
    codes.add(os.wait()[1])
print(codes)"""
    assert in_child(code, disk.path) == "{0}"


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_holds_its_own_locks(disk):
    """Otherwise the parent would take itself for the last user, and remove the child's log."""
    code = """
import os, sys, time
from fastcache import DualCache
cache = DualCache(path=sys.argv[1])
cache.set("parent", b""), cache.flush()
if os.fork():
    time.sleep(0.3), cache.close(), print(os.wait()[1])
else:
    for n in range(60):
        cache.set(str(n), b""), cache.flush(), time.sleep(0.01)
    os._exit(cache.stats()["disk"]["lost_logs"])"""
    assert (
        subprocess.check_output([sys.executable, "-W", "ignore", "-c", code, disk.path], timeout=60)
        == b"0\n"
    )
    assert (disk.entries(), disk.query("PRAGMA integrity_check")) == (61, [("ok",)])
