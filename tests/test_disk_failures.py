"""A file that is killed, locked, full, removed or damaged gives misses, and never a failed request."""

import asyncio
import contextlib
import itertools
import os
import random
import sqlite3
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import answer, chat, eventually, in_child, one_core, put, status, tier

from fastcache import AsyncLLMCache, DualCache, LLMCache, TierUnavailable
from fastcache._storage.disk import writes

pytestmark = one_core
SERIAL = itertools.count()


@pytest.fixture(autouse=True)
def little_patience(monkeypatch):
    monkeypatch.setattr(writes, "PATIENCE", 0.3)


def serve(cache, count=5):
    """New requests get their answers. Return whether those reached the file."""
    for text in map(str, itertools.islice(SERIAL, count)):
        found = cache.fetch("chat", chat(text), lambda _, t=text: answer(t), scope="a")
        assert (found.status, found.body) == ("miss", answer(text))
    return cache.flush()


def warnings(caplog):
    return [record.getMessage().split("' ", 1)[1] for record in caplog.records]


def overwrite(path, at, data):
    """From another process, since closing a file drops this one's locks on it."""
    code = "import os, sys; os.pwrite(os.open(sys.argv[1], 1), sys.stdin.buffer.read(), int(sys.argv[2]))"
    subprocess.run([sys.executable, "-c", code, path, str(at)], input=data, check=True)


@contextlib.contextmanager
def locked(disk, statement="BEGIN IMMEDIATE"):
    with contextlib.closing(sqlite3.connect(disk.path, timeout=5, isolation_level=None)) as db:
        db.executescript(statement)
        yield


WRITER = """
import random, sys
from fastcache import DualCache
cache, rng = DualCache(path=sys.argv[1], max_disk_bytes=2**22), random.Random()
print(flush=True)
while True:
    keys = [str(rng.randrange(600)) for _ in range(50)]
    cache.set_many({key: b"<%b>" % key.encode() * rng.randrange(1, 3000) for key in keys})
    cache.flush(), rng.random() < 0.03 and cache.clear()
"""


def test_kill_9_at_any_moment(disk):
    def run_and_kill(seconds):
        with subprocess.Popen([sys.executable, "-c", WRITER, disk.path], stdout=-1) as writer:
            assert writer.stdout.readline()
            time.sleep(seconds)
            writer.kill()

    rng, hits = random.Random(1), 0
    for _ in range(6):
        with ThreadPoolExecutor() as pool:
            list(pool.map(run_and_kill, [rng.random() * 0.3 for _ in "12"]))
        with DualCache(path=disk.path) as cache:
            for key, value in cache.get_many(map(str, range(600))).items():
                hits += 1
                assert value and not value.replace(b"<%b>" % key.encode(), b"")
            assert (cache.stats()["disk"]["errors"], cache.health()["ok"]) == (0, True)
        assert disk.query("PRAGMA integrity_check") == [("ok",)]
    assert hits


def test_a_locked_file_serves_reads(make, disk, caplog):
    cache, other = make(disk), make(disk)
    put(other, chat()), other.close()
    with locked(disk):
        assert tier(cache, chat()) == "disk"
        assert not serve(cache, 1)
        cache.fetch("chat", chat("next"), lambda _: answer(), scope="a")
        assert cache._store.tier._claims.errors == 1  # it no longer waits to claim its call
        with pytest.raises(TierUnavailable, match="locked"):
            cache.purge(scope="a")
        assert cache.health()["disk"]["error"] == "it is locked"
        cache.flush()
    assert serve(cache)
    assert warnings(caplog) == ["refuses writes (it is locked)", "accepts writes again"]


def test_a_file_that_cannot_even_be_read(make, disk, caplog):
    cache = make(disk)
    with locked(disk, "PRAGMA locking_mode = EXCLUSIVE; BEGIN EXCLUSIVE"):
        assert not serve(cache)
        eventually(lambda: not cache.stats()["disk"]["available"])
    eventually(lambda: cache.stats()["disk"]["available"])
    cache.flush()
    assert serve(cache)
    assert [each for each in warnings(caplog) if "available" in each] == [
        "is unavailable (it is locked); going on without it",
        "is available again",
    ]


def test_a_reader_that_never_ends_neither_grows_the_log_nor_hides_from_a_purge(disk):
    with LLMCache(path=disk.path, max_disk_bytes=2**21) as cache:
        assert serve(cache)
        with locked(disk, "BEGIN; SELECT * FROM entries"):
            with pytest.raises(TierUnavailable, match="locked"):
                cache.purge(scope="a")
            assert not all(serve(cache, 2) for _ in range(100))
            assert os.path.getsize(f"{disk.path}-wal") < 2**19
        assert serve(cache)


@pytest.mark.anyio
async def test_the_event_loop_waits_for_no_lock(disk, monkeypatch):
    monkeypatch.setattr(writes, "PATIENCE", 30)
    async with AsyncLLMCache(path=disk.path) as cache:
        await cache.lookup("chat", chat(), scope="a")
        with locked(disk):
            tasks = [
                asyncio.create_task(work)
                for work in (
                    cache.fetch("chat", chat(), lambda _: answer(), scope="b"),
                    cache.invalidate("chat", chat(), scope="a"),
                    cache.purge(scope="a"),
                )
            ]
            assert (await tasks[0]).body == answer()
            assert not any(task.done() for task in tasks[1:])
        await asyncio.gather(*tasks)


def test_a_full_disk(disk):
    code = """
        import logging, resource, signal, sys
        from fastcache import LLMCache
        from support import answer, chat, put, tier
        logging.basicConfig(stream=sys.stdout, format="%(message)s")
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        cache, long = LLMCache(path=sys.argv[1], max_size=1), answer("x" * 300_000)
        put(cache, chat()), cache.flush()
        for limit in (200_000, resource.RLIM_INFINITY):
            resource.setrlimit(resource.RLIMIT_FSIZE, (limit, resource.RLIM_INFINITY))
            for n in range(3):
                assert cache.fetch("chat", chat([limit, n]), lambda _: long, scope="a").body == long
                assert cache.flush() == (limit != 200_000)
            assert tier(cache, chat()) == "disk"
    """
    first, second = in_child(code, disk.path).splitlines()
    assert "refuses writes" in first and "accepts writes again" in second


def test_a_read_only_folder(tmp_path_factory):
    code = """
        import logging, os, sys, tempfile
        from fastcache import LLMCache
        from support import answer, chat, eventually
        logging.basicConfig(stream=sys.stdout, format="%(message)s")
        LLMCache(path=sys.argv[1] + "/imports.db").close()
        if os.getuid() == 0:
            os.setuid(65534)
        with tempfile.TemporaryDirectory(dir="/tmp") as folder:
            os.chmod(folder, 0o500)
            with LLMCache(path=folder + "/llm.db") as cache:
                for expected in ("miss", "hit"):
                    assert cache.fetch("chat", chat(), lambda _: answer(), scope="a").status == expected
                assert not cache.health()["ok"] and not cache.flush()
                os.chmod(folder, 0o700)
                eventually(lambda: cache.stats()["disk"]["available"])
    """
    first, second = in_child(code, tmp_path_factory.mktemp("other")).splitlines()
    assert "is unavailable (Permission denied)" in first and "is available again" in second


@pytest.mark.parametrize("removed", ["llm.db", "llm.db-wal", "llm.db-shm", ""])
def test_a_removed_file_is_started_afresh_by_all(make, disk, caplog, removed):
    one, other = make(disk), make(disk)
    put(one, chat()), one.flush()
    assert tier(other, chat()) == "disk"
    os.unlink(disk.path.parent / removed) if removed else disk.path.parent.rename(
        disk.path.parent.with_name("old")
    )
    one.purge(scope="a")
    eventually(lambda: len(caplog.records) >= 2 and status(other, chat()) == "miss")
    time.sleep(0.05)
    assert put(one, chat(), answer("new")) and one.flush()
    assert other.lookup("chat", chat(), scope="a").body == answer("new")
    assert warnings(caplog) == ["was removed, replaced or damaged; going on with a new one"] * 2


def test_a_file_that_takes_its_place_is_left_alone(make, disk, caplog):
    cache, notes = make(disk), disk.path.with_name("notes")
    assert serve(cache)
    notes.write_text("notes"), notes.replace(disk.path)
    eventually(lambda: caplog.records)
    assert not serve(cache)
    cache.close()
    assert (disk.path.read_text(), len(caplog.records)) == ("notes", 1)


@pytest.mark.parametrize("how", ["a byte of the body", "another row's data"])
def test_a_damaged_entry_is_a_miss_and_is_removed(make, disk, how):
    with LLMCache(path=disk.path) as cache:
        put(cache, chat(), answer("mine")), put(cache, chat(), answer("theirs"), scope="b")
    if how == "a byte of the body":
        overwrite(disk.path, disk.path.read_bytes().index(b"mine"), b"w")
    else:
        disk.query(
            "UPDATE entries SET data = (SELECT data FROM entries WHERE instr(data, ?))", b"theirs"
        )
    cache = make(disk)
    assert (status(cache, chat()), status(cache, chat(), scope="b")) == ("miss", "hit")
    cache.flush()
    assert (cache.stats()["disk"]["damaged"], disk.entries()) == (1, 1)


@pytest.mark.parametrize("seed", range(12))
def test_damage_anywhere_gives_no_wrong_answer_and_is_mended(disk, seed):
    rng, requests = random.Random(seed), {str(n): chat(str(n)) for n in range(100)}
    with LLMCache(path=disk.path) as cache:
        for text, request in requests.items():
            put(cache, request, answer(text))
    size = disk.path.stat().st_size
    if seed % 3 == 0:
        os.truncate(disk.path, rng.randrange(100, size))
    for _ in range(seed % 3 * 10):
        overwrite(disk.path, rng.randrange(100, size), rng.randbytes(rng.choice([1, 3000])))
    with LLMCache(path=disk.path) as cache:
        for text, request in requests.items():
            assert cache.fetch(
                "chat", request, lambda _, t=text: answer(t), scope="a"
            ).body == answer(text)
        cache.flush(), cache.clear(), time.sleep(0.05)
        assert serve(cache) and disk.entries() >= 5


def test_a_row_that_its_index_has_lost_is_still_purged(disk):
    with LLMCache(path=disk.path) as cache:
        put(cache, chat(), answer("secret"))
    slot, data = (
        disk.query("SELECT slot FROM entries")[0][0].to_bytes(8, signed=True),
        disk.path.read_bytes(),
    )
    owner = disk.query("SELECT owner FROM entries")[0][0].to_bytes(8, signed=True)
    overwrite(disk.path, data.index(slot + owner) + 7, bytes([slot[7] ^ 1]))
    with LLMCache(path=disk.path) as cache:
        cache.purge(scope="a")
        assert status(cache, chat()) == "miss"
    assert b"secret" not in disk.path.read_bytes()


def test_a_process_that_only_reads_notices_that_the_log_is_gone(disk):
    with DualCache(path=disk.path) as cache:
        cache.set("k", b"v"), cache.flush()
        os.unlink(f"{disk.path}-wal"), os.unlink(f"{disk.path}-shm")
        in_child("import fastcache, sys; fastcache.DualCache(path=sys.argv[1]).clear()", disk.path)
        eventually(lambda: cache.get("k") is None)


def test_no_read_brings_a_value_back_from_a_removed_file(disk):
    with DualCache(path=disk.path) as one, DualCache(path=disk.path) as other:
        for _ in range(15):
            eventually(lambda: other.set("k", b"v") and other.flush() and one.get("k"))
            os.unlink(disk.path), other.delete("k")
            until = time.monotonic() + 0.08
            while time.monotonic() < until:
                one.get("k")
            eventually(lambda: one.get("k") is None, 2)


def test_a_file_that_a_newer_release_has_just_changed_is_not_taken_for_damaged(disk):
    with LLMCache(path=disk.path) as cache:
        assert serve(cache)
        with locked(disk, "ALTER TABLE events RENAME stamp TO other; PRAGMA user_version = 2"):
            eventually(lambda: not cache.stats()["disk"]["available"])
            assert not serve(cache)
    assert (disk.query("PRAGMA user_version"), disk.entries()) == ([(2,)], 5)


def test_an_erasure_ends_though_another_process_keeps_writing(disk, monkeypatch):
    monkeypatch.setattr(writes, "PATIENCE", 10)
    code = WRITER.replace("rng.random() < 0.03 and cache.clear()", "")
    with (
        subprocess.Popen([sys.executable, "-c", code, disk.path], stdout=-1) as writer,
        DualCache(path=disk.path, max_disk_bytes=2**22) as cache,
        ThreadPoolExecutor() as pool,
    ):
        try:
            eventually(lambda: disk.entries() > 100)
            assert pool.submit(cache.clear).result(20)
        finally:
            writer.kill()
