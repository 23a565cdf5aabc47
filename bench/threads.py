"""Prints, as JSON, operations per µs on one thread and on two. Run it on free-threaded Python."""

import itertools
import json
import random
import sys
import threading
import time
from collections.abc import Callable

import workloads

from fastcache import LLMCache, MemoryCache

Loop = Callable[[], None]


def rate(make: Callable[[int], Loop], threads: int, operations: int) -> float:
    """Each thread makes its own input, as a server's threads do."""
    barrier, spans = threading.Barrier(threads), []

    def work(index: int) -> None:
        loop = make(index)
        loop()
        barrier.wait()
        start = time.perf_counter()
        loop()
        spans.append((start, time.perf_counter()))

    workers = [threading.Thread(target=work, args=[index]) for index in range(threads)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
    starts, ends = zip(*spans, strict=True)
    return threads * operations / (max(ends) - min(starts)) / 1e6


def gets(count: int, shared: bool, plain_dict: bool = False) -> Callable[[int], Loop]:
    values = {f"key:{n}": bytes(100) for n in range(2 * count)}
    cache = MemoryCache(1_000_000, ttl=3600)
    for key, value in values.items():
        cache.set(key, value)

    def make(index: int) -> Loop:
        first = 0 if shared else index * count
        keys = [f"key:{first + random.randrange(count)}" for _ in range(10_000)] * 20

        def loop() -> None:
            get = values.get if plain_dict else cache.get
            for key in keys:
                get(key)

        return loop

    return make


def lookups(count: int, shared: bool) -> Callable[[int], Loop]:
    cache, texts = LLMCache(), workloads.texts("small", 2 * count)
    for text in texts:
        assert cache.store(cache.lookup("chat", text, scope="a"), workloads.answer())

    def make(index: int) -> Loop:
        mine = texts[:count] if shared else texts[index * count :][:count]
        requests = [bytes(bytearray(text)) for text in random.choices(mine, k=2000)] * 100

        def loop() -> None:
            lookup = cache.lookup
            for request in requests:
                lookup("chat", request, scope="a")

        return loop

    return make


def sets(share: int) -> Callable[[int], Loop]:
    """One call in `share` puts a new key in a full cache."""
    cache, serial, value = MemoryCache(100_000, ttl=3600), itertools.count(), bytes(100)
    for n in range(100_000):
        cache.set(f"key:{n}", value)

    def make(index: int) -> Loop:
        mine = [f"{index}:{n}" for n in range(1000)]
        for key in mine:
            cache.set(key, bytes(100))
        runs = [
            [f"{run}:{n}" for n in range(200_000 // share)] for run in itertools.islice(serial, 2)
        ]
        reads, own = mine[: share - 1], bytes(100)

        def loop() -> None:
            get, put = cache.get, cache.set
            for key in runs[-1]:
                put(key, own)
                for known in reads:
                    get(known)
            done.append(runs.pop())  # so that freeing them is not timed

        done: list[list[str]] = []
        return loop

    return make


def misses() -> Callable[[int], Loop]:
    cache, serial = LLMCache(max_size=10_000), itertools.count()
    (text,) = workloads.texts("small", 1)

    def make(index: int) -> Loop:
        numbers, body = itertools.count(next(serial) * 10**6), workloads.answer()
        template = text.replace(b'"content":"', b'"content":"%d ', 1)

        def loop() -> None:
            lookup, store = cache.lookup, cache.store
            for number in itertools.islice(numbers, 100_000):
                store(lookup("chat", template % number, scope="a"), body)

        return loop

    return make


if __name__ == "__main__":
    assert not sys._is_gil_enabled()
    cases = {
        f"`{name}`, {label}": make
        for name, build, many in (("get", gets, 100_000), ("lookup", lookups, 10_000))
        for label, make in (
            ("1,000 keys each", build(1000, False)),
            (f"{many:,} shared keys", build(many, True)),
            ("1,000 shared keys", build(1000, True)),
            ("one hot key", build(1, True)),
        )
    } | {
        "a plain dict, 1,000 shared keys": gets(1000, True, plain_dict=True),
        "one `set` of a new key to nine `get`": sets(10),
        "`set` of new keys": sets(1),
        "`lookup` that misses, and `store`": misses(),
    }
    results = {}
    for label, make in cases.items():
        runs = [[rate(make, threads, 200_000) for threads in (1, 2)] for _ in range(7)]
        results[label] = [sorted(column)[3] for column in zip(*runs, strict=True)]
    print(json.dumps(results))
