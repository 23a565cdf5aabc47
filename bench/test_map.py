"""MemoryCache's speed, pauses and memory."""

import datetime
import functools
import gc
import itertools
import random
import time

import cachebox
import cachetools
import moka_py
import pytest
import theine
from report import Table
from support import in_child

from fastcache import MemoryCache
from fastcache._core.pure.memory import MemoryCache as Fallback

HOUR = datetime.timedelta(hours=1)
GET = Table("get", "ns per hit", {"vs TTLCache": ("cachebox.TTLCache", "fastcache")})
SET = Table(
    "set with eviction",
    "ns per new key in a full cache; the dict deletes its oldest key",
    {
        "vs VTTLCache": ("cachebox.VTTLCache", "fastcache"),
        "vs TTLCache": ("cachebox.TTLCache", "fastcache"),
    },
)
PAUSE = Table(
    "Slowest set",
    "µs while growing to a million entries, the least of three runs",
    {"vs dict": ("dict", "fastcache")},
)
MEMORY = Table("Memory", "Growth of resident memory in a new process")

# Each gives a cache's get, its set, and the arguments that set takes after the key and value.
MAKERS = {
    "fastcache": lambda n: ((c := MemoryCache(n)).get, c.set, 3600),
    "cachebox.TTLCache": lambda n: ((c := cachebox.TTLCache(n, 3600)).get, c.insert, None),
    "cachebox.VTTLCache": lambda n: ((c := cachebox.VTTLCache(n)).get, c.insert, 3600),
    "cachetools": lambda n: ((c := cachetools.TTLCache(n, 3600)).get, c.__setitem__, None),
    "theine": lambda n: ((c := theine.Cache(n)).get, c.set, HOUR),
    "moka-py": lambda n: ((c := moka_py.Moka(n, ttl=3600)).get, c.set, None),
    "fallback": lambda n: ((c := Fallback(n)).get, c.set, 3600),
}


def get_all(get, keys):
    for key in keys:
        get(key)


def set_all(put, ttl, keys):
    if ttl is None:
        for key in keys:
            put(key, key)
    else:
        for key in keys:
            put(key, key, ttl)


def new_keys(numbers):
    keys = [f"key:{n:012}" for n in numbers]
    list(map(hash, keys))
    return keys


@pytest.fixture(scope="module", params=[1000, 1_000_000])
def full(request):
    size = request.param
    keys = new_keys(range(size))
    caches = {name: make(size) for name, make in MAKERS.items()}
    for _, put, ttl in caches.values():
        set_all(put, ttl, keys)
    return size, keys, caches, dict(zip(keys, keys, strict=True))


def test_get(race, full, batch=20_000):
    size, keys, caches, plain = full
    assert caches["fastcache"][0](keys[0]) == keys[0]

    def reader(get):
        return lambda: functools.partial(get_all, get, random.choices(keys, k=batch))

    getters = {name: cache[0] for name, cache in caches.items()} | {"dict": plain.get}
    race(
        GET, f"{size:,} entries", {name: reader(get) for name, get in getters.items()}, batch / 1000
    )


def test_set(race, full, batch=20_000):
    size, _, caches, plain = full

    def writer(put, ttl):
        numbers = itertools.count(size)
        return lambda: functools.partial(
            set_all, put, ttl, new_keys(itertools.islice(numbers, batch))
        )

    def replace(pairs):
        for old, new in pairs:
            del plain[old]
            plain[new] = new

    def dict_round(numbers=itertools.count(size)):  # noqa: B008
        fresh = new_keys(itertools.islice(numbers, batch))
        return functools.partial(replace, list(zip([*plain, *fresh], fresh, strict=False)))

    writers = {name: writer(put, ttl) for name, (_, put, ttl) in caches.items()}
    race(SET, f"{size:,} entries", writers | {"dict": dict_round}, batch / 1000)


def test_slowest_set():
    keys = new_keys(range(1_000_000))

    def slowest(put):
        worst, clock = 0.0, time.perf_counter
        for key in keys:
            start = clock()
            put(key, key)
            worst = max(worst, clock() - start)
        return worst * 1e6

    gc.collect()
    PAUSE.add(
        "slowest", "fastcache", min(slowest(MemoryCache(len(keys), ttl=3600).set) for _ in range(3))
    )
    PAUSE.add("slowest", "dict", min(slowest({}.__setitem__) for _ in range(3)))


OVERHEAD = """
    from fastcache import MemoryCache
    from support import resident
    keys = [str(n) for n in range(4_000_000)]
    before, cache = resident(), MemoryCache(1_000_000, ttl=3600)
    for key in keys:
        cache.set(key, None)
    print((resident() - before) / len(cache))
"""
CHURN = """
    import random, sys
    from fastcache import LLMCache
    from support import answer, chat, put, resident, status
    rng, limit, peak = random.Random(1), 64 * 2**20, 0
    before, cache = resident(), LLMCache(max_bytes=limit)
    for n in range(400_000):
        request = chat(str(rng.randrange(200_000)) * 50)
        if status(cache, request) == "miss":
            median = int(sys.argv[1 + n // 100_000])
            put(cache, request, answer("x" * min(1 + int(median * rng.lognormvariate(0, 1.2)), 2**20)))
        peak = max(peak, resident()) if n % 1000 == 0 else peak
    print((peak - before) / limit)
"""
SEEN_ONCE = """
    from fastcache import LLMCache
    from support import answer, chat, put, resident
    before, cache = resident(), LLMCache()
    for n in range(10_000):
        put(cache, chat(f"{n}" + "x" * 100_000), answer("y" * 900))
    print((resident() - before) / 1e6)
"""


@pytest.mark.parametrize(
    ("row", "code", "limit"),
    [
        ("bytes per entry of a churned `MemoryCache`, history included", (OVERHEAD,), 96),
        ("`LLMCache`'s peak over `max_bytes`, mixed sizes", (CHURN, *[3000] * 4), 1.25),
        (
            "the same, as the median answer jumps from 300 B to 20 KB",
            (CHURN, 300, 20_000, 3000, 300),
            1.25,
        ),
        ("MB for 10,000 requests of 100 KB, seen once, with 1 KB answers", (SEEN_ONCE,), 20),
    ],
    ids=["overhead", "churn", "shift", "seen once"],
)
def test_memory(row, code, limit):
    MEMORY.add(row, "measured", float(in_child(*code)))
    MEMORY.add(row, "limit", limit)
