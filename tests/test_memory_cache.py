import collections
import random
import time

import pytest
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule
from support import Clock

from fastcache import MemoryCache


def held(cache, keys):
    return "".join(key for key in keys if key in cache)


@pytest.mark.parametrize("limits", [{"max_size": 2}, {"max_size": 100_000, "max_bytes": 2}])
def test_a_small_cache_evicts_the_least_recently_used(limits):
    for reads, expected in [("a", "ac"), ("", "bc"), ("ba", "ac"), ("aaab", "bc")]:
        cache = MemoryCache(**limits)
        cache.set("a", b"1")
        cache.set("b", b"2")
        for key in reads:
            cache.get(key)
        cache.set("c", b"3")
        assert held(cache, "abc") == expected


def test_overwriting_evicts_nothing():
    cache = MemoryCache(2, ttl=1e9)
    cache.set("a", 0)
    for n in range(20_000):
        cache.set("b", n)
    assert (len(cache), cache.get("a"), cache.get("b"), cache.stats()["evictions"]) == (
        2,
        0,
        19_999,
        0,
    )


def test_an_expired_entry_goes_before_a_live_one(clock):
    cache = MemoryCache(2, clock=clock)
    cache.set("a", 1)
    cache.set("b", 2, ttl=1, cost=1e6)
    clock.now += 1
    cache.set("c", 3)
    assert held(cache, "abc") == "ac"
    assert (cache.stats()["evictions"], cache.stats()["expirations"]) == (0, 1)


def test_size_counts_under_max_bytes():
    cache = MemoryCache(100, max_bytes=100)
    for key, size in (("a", 5), ("b", 90), ("c", 10)):
        cache.set(key, None, size=size)
    assert held(cache, "abc") == "ac"


def test_a_value_that_cannot_fit_removes_the_old_one_and_no_other():
    cache = MemoryCache(10, max_bytes=10)
    assert cache.set("a", "é" * 4)
    assert cache.set("b", b"12")
    assert not cache.set("a", b"x" * 11)
    assert (held(cache, "ab"), cache.stats()["bytes"]) == ("b", 2)


def test_writes_sweep_what_has_expired(clock):
    cache = MemoryCache(1000, ttl=1, clock=clock)
    for n in range(500):
        cache.set(str(n), n)
    clock.now += 1
    for n in range(500):
        cache.set("live", n)
    assert len(cache) == 1


def test_the_real_clock_is_neither_late_nor_early():
    cache = MemoryCache(10, ttl=3600)
    cache.set("long", 1)
    start = time.perf_counter()
    cache.set("short", 1, ttl=0.02)
    stored = time.perf_counter()
    while (asked := time.perf_counter()) and "short" in cache:
        assert asked <= stored + 0.02
    assert time.perf_counter() - start >= 0.02
    assert "long" in cache


def test_keys_are_compared_as_plain_text():
    class Liar(str):
        __hash__ = None

        def __eq__(self, other):
            return True

    cache = MemoryCache(10)
    cache.set(Liar("語a"), None)
    assert (cache.get("語a", 1), cache.get(Liar("語b"), 1)) == (None, 1)


def test_bad_arguments_fail_by_name():
    cache = MemoryCache(1)
    for name, call in [
        ("max_size", lambda: MemoryCache(0)),
        ("max_bytes", lambda: MemoryCache(1, max_bytes=-1)),
        ("clock", lambda: MemoryCache(1, clock=1)),
        ("ttl", lambda: cache.set("a", 1, 0)),
        ("ttl", lambda: cache.set("a", 1, float("nan"))),
        ("cost", lambda: cache.set("a", 1, cost=-1)),
        ("size", lambda: cache.set("a", 1, size=-1)),
        ("key", lambda: cache.get(1)),
    ]:
        with pytest.raises((TypeError, ValueError), match=name):
            call()


@pytest.mark.parametrize("size", [1, 3, 65, 5000])
def test_limits_are_exact_and_a_set_is_readable(size):
    cache, rng = MemoryCache(size), random.Random(1)
    for n in range(4 * size + 50):
        cache.set(str(n), n, cost=rng.choice([0, 1, 1e300]))
        assert (cache.get(str(n)), len(cache)) == (n, min(n + 1, size))
    cache.check_invariants()
    for n in range(4 * size + 50):
        cache.delete(str(n))
    cache.check_invariants()
    assert len(cache) == 0


def hit_ratio(cache, trace):
    for key in map(str, trace):
        if cache.get(key) is None:
            cache.set(key, 1)
    return cache.stats()["hit_rate"]


def test_eviction_learns_a_loop_that_defeats_lru():
    assert hit_ratio(MemoryCache(500), list(range(1000)) * 40) > 0.3


def short_and_long(rng, first, long_ones_repeat):
    for serial in range(first + 400, first + 12_000):
        key = first + int(400 * rng.random() ** 3) if (repeats := rng.random() < 1 / 3) else serial
        yield str(key), 5_000 + key * 7919 % 115_000 if repeats == long_ones_repeat else 200


@pytest.mark.parametrize("unit", [1, 1e-6])
@pytest.mark.parametrize("phases", [[False], [True], [False, True], [True, False, False]])
def test_eviction_learns_whether_dear_entries_repeat(phases, unit):
    cache, recent, rng = MemoryCache(300), collections.OrderedDict(), random.Random(1)
    for number, long_ones_repeat in enumerate(phases):
        saved = saved_by_lru = 0
        for key, tokens in short_and_long(rng, number * 10**6, long_ones_repeat):
            saved += cache.get(key) or cache.set(key, tokens, cost=tokens * unit) or 0
            saved_by_lru += recent.pop(key, 0)
            recent[key] = tokens
            if len(recent) > 300:
                recent.popitem(last=False)
    assert saved > 1.2 * saved_by_lru


def test_eviction_follows_a_hot_set_that_moves():
    rng = random.Random(1)
    trace = [n // 5000 * 1000 + int(600 * rng.random() ** 2) for n in range(50_000)]
    lru, hits = collections.OrderedDict(), 0
    for key in trace:
        hits += lru.pop(key, 0)
        lru[key] = 1
        if len(lru) > 400:
            lru.popitem(last=False)
    assert hit_ratio(MemoryCache(400), trace) > hits / len(trace) - 0.01


keys = st.sampled_from("abcdefgh")


class Model(RuleBasedStateMachine):
    """The cache holds what a dict holds, less what a full cache had to evict."""

    @precondition(lambda self: not hasattr(self, "cache"))
    @rule(max_size=st.sampled_from([1, 2, 5, 100_000]), max_bytes=st.sampled_from([10, 40, 10**6]))
    def build(self, max_size, max_bytes):
        self.clock, self.limits, self.model, self.reads = Clock(), (max_size, max_bytes), {}, 0
        self.cache = MemoryCache(max_size, ttl=5, max_bytes=max_bytes, clock=self.clock)

    built = precondition(lambda self: hasattr(self, "cache"))

    @built
    @rule(
        key=keys, ttl=st.sampled_from([None, 1, 99]), size=st.integers(0, 15), cost=st.floats(0, 9)
    )
    def set(self, key, ttl, size, cost):
        value, fits = object(), size <= self.limits[1]
        assert self.cache.set(key, value, ttl, cost=cost, size=size) is fits
        self.model.pop(key, None)
        if fits:
            self.model[key] = value, self.clock.now + (ttl or 5), size
            sizes = [entry[2] for entry in self.model.values()]
            if len(sizes) > self.limits[0] or sum(sizes) > self.limits[1]:
                self.model = {k: v for k, v in self.model.items() if k == key or k in self.cache}

    @built
    @rule(key=keys)
    def get(self, key):
        self.reads += 1
        assert self.cache.get(key) is self.model.get(key, [None])[0]

    @built
    @rule(key=keys)
    def delete(self, key):
        assert self.cache.delete(key) is (self.model.pop(key, None) is not None)

    @built
    @rule(seconds=st.sampled_from([0.5, 1, 4]))
    def wait(self, seconds):
        self.clock.now += seconds
        self.model = {key: entry for key, entry in self.model.items() if entry[1] > self.clock.now}

    @built
    @rule()
    def expire(self):
        assert len(self.cache) - self.cache.expire() == len(self.cache) == len(self.model)
        assert self.cache.stats()["bytes"] == sum(entry[2] for entry in self.model.values())

    @built
    @rule()
    def clear(self):
        self.cache.clear()
        self.model.clear()

    @built
    @invariant()
    def agrees(self):
        self.cache.check_invariants()
        assert all(key in self.cache for key in self.model)
        assert self.cache.stats()["hits"] + self.cache.stats()["misses"] == self.reads


TestAgainstAModel = Model.TestCase
