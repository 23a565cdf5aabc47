"""Prints, as JSON, operations per µs on one thread and on two. Run it on free-threaded Python."""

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
    } | {"a plain dict, 1,000 shared keys": gets(1000, True, plain_dict=True)}
    results = {}
    for label, make in cases.items():
        runs = [[rate(make, threads, 200_000) for threads in (1, 2)] for _ in range(7)]
        results[label] = [sorted(column)[3] for column in zip(*runs, strict=True)]
    print(json.dumps(results))
