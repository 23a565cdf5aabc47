"""A model check: caches that share only a second tier act at random.

Each reaches Redis through a rough proxy. A file is locked at random by another connection.

The seed fixes each one's actions and each proxy's faults, though not how they interleave.
FASTCACHE_MODEL_SECONDS makes each run longer.
"""

import asyncio
import contextlib
import itertools
import os
import random
import sqlite3
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import pytest
import redis
import servers
from servers import HOST, RoughProxy, Server
from support import answer, chat, eventually, one_core
from tiers import OnDisk

import fastcache
from fastcache import Caller, TierUnavailable
from fastcache._storage.redis.scripts import IDLE_MS

pytestmark = one_core
SECONDS = float(os.environ.get("FASTCACHE_MODEL_SECONDS", 3))
CALLERS = Caller("k", "u"), Caller("k", "v"), Caller("j", "u")
SLOTS = [*itertools.product(CALLERS, "12"), (None, "x"), (None, "y")]  # the last are DualCache's


def position(identifier):
    return int(identifier.partition(b"-")[0]) if isinstance(identifier, bytes) else identifier


class Change(NamedTuple):
    slots: list
    began: int  # it does away with every value that is older
    position: int  # of the log's end, once the change was complete


class Model:
    def __init__(self, log_end):
        self.log_end, self.tick = log_end, itertools.count(1).__next__
        self.born = {}  # by value: its slot, and a tick by which its work had begun
        self.changes = {"llm": [], "dual": []}
        self.hits, self.longest_fetch = 0, 0

    def value(self, slot):
        value = self.tick()
        self.born[value] = slot, value
        return value

    def complete(self, prefix, slots, began):
        self.changes[prefix].append(Change(slots, began, self.log_end(prefix)))

    def check(self, prefix, slot, value, heard):
        """`heard` is how far the reader had followed the log when it began."""
        own_slot, born = self.born[value]
        self.hits += 1
        assert own_slot == slot
        for change in self.changes[prefix][:]:
            assert not (slot in change.slots and born < change.began and change.position <= heard)


class Process:
    def __init__(self, model, source, loop, mode="dual"):
        self.model, self.loop = model, loop
        options = {"redis": source, "mode": mode, "redis_timeout": 0.15}
        if isinstance(source, OnDisk):
            options = source.options
        kind = "Async" if loop else ""
        self.caches = {
            "llm": getattr(fastcache, kind + "LLMCache")(prefix="llm", **options),
            "dual": getattr(fastcache, kind + "DualCache")(prefix="dual", **options),
        }

    def do(self, prefix, method, *args, **options):
        result = getattr(self.caches[prefix], method)(*args, **options)
        return asyncio.run_coroutine_threadsafe(result, self.loop).result() if self.loop else result

    def heard(self, prefix):
        tier = self.caches[prefix]._store.tier
        last = (tier._log if tier.name == "redis" else tier._events)._last
        return position(last[0]) if last else 0

    def fetch(self, slot, rng, heard=None, refresh=False):
        def call(request):
            made.append(self.model.value(slot))
            if pause := rng.choice([0, 0.002, 0.03]):
                return later(pause) if self.loop else time.sleep(pause) or answer(str(made[0]))
            return answer(
                str(made[0]),
                finish=rng.choice(["stop", "stop", "error"]) if not refresh else "stop",
            )

        async def later(pause):
            await asyncio.sleep(pause)
            return answer(str(made[0]))

        made, heard, start = [], heard or self.heard("llm"), time.monotonic()
        found = self.do("llm", "fetch", "chat", chat(slot[1]), call, scope=slot[0], refresh=refresh)
        self.model.longest_fetch = max(self.model.longest_fetch, time.monotonic() - start)
        if found.hit:
            self.model.check(
                "llm", slot, int(found.json()["choices"][0]["message"]["content"]), heard
            )

    def read(self, slot, rng, heard=None):
        if slot[0]:
            return self.fetch(slot, rng, heard)
        heard = heard or self.heard("dual")
        if value := self.do("dual", "get", slot[1]):
            self.model.check("dual", slot, int(value), heard)

    def replace(self, slot, rng):
        prefix, began = "llm" if slot[0] else "dual", self.model.tick()
        with contextlib.suppress(TierUnavailable):
            if slot[0]:
                self.fetch(slot, rng, refresh=True)
            else:  # a set counts from when it returns
                self.model.born[value := self.model.tick()] = slot, float("inf")
                self.do("dual", "set", slot[1], b"%d" % value)
                self.model.born[value] = slot, self.model.tick()
            if self.do(prefix, "flush"):
                self.model.complete(prefix, [slot], began)

    def erase(self, slot, rng):
        (caller, text), prefix, began = slot, "llm" if slot[0] else "dual", self.model.tick()
        with contextlib.suppress(TierUnavailable):
            if rng.random() < 0.5:
                slots = [slot]
                if caller:
                    self.do("llm", "invalidate", "chat", chat(text), scope=caller)
                else:
                    self.do("dual", "delete", text)
            elif caller:
                part = rng.choice(["api_key", "user"])
                slots = [s for s in SLOTS if getattr(s[0], part, None) == getattr(caller, part)]
                self.do("llm", "purge", scope=Caller(**{part: getattr(caller, part)}))
            else:
                slots = SLOTS
                self.do("dual", "clear")
            self.model.complete(prefix, slots, began)

    def act(self, seed, until, changes):
        rng = random.Random(seed)
        while time.monotonic() < until:
            action = (
                rng.choice([self.read, self.replace, self.replace, self.erase])
                if changes
                else self.read
            )
            action(rng.choice(SLOTS), rng)
            time.sleep(rng.random() * (0.02 if changes else 0.002))

    def close(self):
        for prefix in self.caches:
            self.do(prefix, "close")


@pytest.fixture
def loop():
    loop = asyncio.new_event_loop()
    (thread := threading.Thread(target=loop.run_forever, daemon=True)).start()
    yield loop
    loop.call_soon_threadsafe(loop.stop)
    thread.join()
    loop.close()


def run(stack, model, processes, direct, disturb, seed):
    for process in processes:
        stack.callback(process.close)
        for prefix in process.caches:
            process.do(prefix, "health")
            process.read(SLOTS[0 if prefix == "llm" else -1], random.Random(0))

    def newcomers(until):
        """Each must honour every change that was complete when it started."""
        while True:
            is_last, process = time.monotonic() > until, Process(model, direct, None)
            known = {
                p: max((c.position for c in cs[:]), default=1) for p, cs in model.changes.items()
            }
            with contextlib.closing(process):
                for slot in SLOTS:
                    process.read(slot, random.Random(0), known["llm" if slot[0] else "dual"])
            if is_last:
                return
            time.sleep(0.2)

    until = time.monotonic() + SECONDS
    with ThreadPoolExecutor(14) as pool:
        running = [pool.submit(disturb, until), pool.submit(newcomers, until)]
        actors = enumerate(itertools.product(processes, [True, False, False]), seed * 100)
        running += [pool.submit(process.act, n, until, changes) for n, (process, changes) in actors]
        for each in running:
            each.result()
    assert model.hits > 100 and sum(map(len, model.changes.values())) > 5
    assert model.longest_fetch < 8  # two leases and some delays, against a time-out of 60


@pytest.mark.parametrize("seed", [1, 2])
def test_the_same_holds_on_disk(loop, disk, seed):
    def lock_at_random(until):
        rng = random.Random(seed)
        with contextlib.closing(sqlite3.connect(disk.path, timeout=10, isolation_level=None)) as db:
            while time.monotonic() < until:
                db.execute("BEGIN IMMEDIATE")
                time.sleep(rng.choice([0.002, 0.02, 0.3]))
                db.execute("ROLLBACK")
                time.sleep(rng.random() * 0.4)

    model = Model(lambda _: disk.query("SELECT max(position) FROM events")[0][0])
    processes = [Process(model, disk, each) for each in (None, loop, None, loop)]
    with contextlib.ExitStack() as stack:
        run(stack, model, processes, disk, lock_at_random, seed)
    eventually(lambda: not disk.is_called_for(), 4)


@pytest.mark.parametrize("seed", [1, 2])
@pytest.mark.parametrize("topology", ["standalone", "cluster"])
def test_nothing_comes_back_and_nobody_waits_in_vain(loop, topology, seed):
    with contextlib.ExitStack() as stack:
        is_cluster = topology == "cluster"
        nodes = (
            stack.enter_context(servers.cluster())
            if is_cluster
            else [stack.enter_context(Server())]
        )
        proxies = []

        def source(round_trip=None):
            ports = {node.port: node.port for node in nodes}
            for port in ports if round_trip else ():
                proxies.append(
                    stack.enter_context(RoughProxy(port, round_trip, seed * 100 + len(proxies)))
                )
                ports[port] = proxies[-1].port
            if not is_cluster:
                return redis.Redis(HOST, ports[nodes[0].port], protocol=2)
            return redis.RedisCluster(
                HOST,
                ports[nodes[0].port],
                protocol=2,
                address_remap=lambda at: (HOST, ports.get(at[1], at[1])),
            )

        direct = source()
        model = Model(lambda prefix: position(direct.xrevrange(f"{prefix}:~log", count=1)[0][0]))
        processes = [
            Process(model, source(0.0002), None),
            Process(model, source(0.002), loop),
            Process(model, source(0.02), loop if seed % 2 else None),
            Process(model, source(0.002), None if seed % 2 else loop, mode="redis"),
        ]

        def make_rough(until):
            for proxy in proxies:
                proxy.is_rough = True
            time.sleep(until - time.monotonic())
            for proxy in proxies:
                proxy.is_rough = False

        run(stack, model, processes, direct, make_rough, seed)
        eventually(
            lambda: all(
                node.admin.pttl(name) <= IDLE_MS for node in nodes for name in node.names(0)
            ),
            4,
        )
