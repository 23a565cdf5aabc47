"""Replays traces through the shipped MemoryCache, beside other policies."""

import collections
import functools
import heapq
import random
import statistics

import moka_py
import pytest
import theine
import traces
import workloads
from report import Table

from fastcache import LLMCache, MemoryCache

TRACES, RELATED = dict(traces.all_traces()), dict(traces.correlated())
PEERS = ["LRU", "theine", "moka-py"]


def mean(rows, column):
    return statistics.mean(row[column] for row in rows.values())


def hits_summary(rows):
    best = statistics.mean(max(row[peer] for peer in PEERS) for row in rows.values())
    worst = min(row["fastcache"] - row["LRU"] for row in rows.values())
    return (
        f"Mean: **{mean(rows, 'fastcache'):.2f}**, against {best:.2f} for the best peer of each row "
        f"and {mean(rows, 'LRU'):.2f} for LRU. Worst row against LRU: **{worst:+.2f}** points."
    )


def cost_summary(rows):
    gains = [mean(rows, ours) / mean(rows, lru) - 1 for ours, lru in COST.ratios.values()]
    return "Mean saving over LRU: **{:+.1%}** by cost, **{:+.1%}** by cost and size.".format(*gains)


HITS = Table(
    "Hit ratio",
    "% of requests, with room for 2% or 10% of the distinct keys",
    summary=hits_summary,
)
COST = Table(
    "Cost saved",
    "% of cost, with log-normal costs (σ = 1.2); `sized` adds log-normal sizes under `max_bytes`",
    {"vs LRU": ("fastcache", "LRU"), "sized vs LRU": ("fastcache, sized", "LRU, sized")},
    cost_summary,
)
TOKENS = Table(
    "Tokens saved",
    "Millions of tokens through `LLMCache`, with log-normal usage and room for 2% of the keys",
    {"vs LRU": ("fastcache", "LRU")},
)
CORRELATED = Table(
    "Tokens saved where cost and reuse are related",
    "Millions of tokens, with room for 3,000 answers; `sized` has as many bytes, a token to each",
    {"vs LRU": ("fastcache", "LRU"), "sized vs LRU": ("fastcache, sized", "LRU, sized")},
)


def lru(trace, room, size=lambda key: 1):
    held, used = collections.OrderedDict(), 0
    for key in trace:
        if key in held:
            held.move_to_end(key)
            yield key
        elif size(key) <= room:
            held[key] = size(key)
            used += held[key]
            while used > room:
                used -= held.popitem(last=False)[1]


def belady(trace, room):
    next_use, seen = [0] * len(trace), {}
    for position in reversed(range(len(trace))):
        next_use[position] = seen.get(trace[position], len(trace))
        seen[trace[position]] = position
    held, furthest = {}, []
    for key, upcoming in zip(trace, next_use, strict=True):
        if key in held:
            yield key
        held[key] = upcoming
        heapq.heappush(furthest, (-upcoming, key))
        while len(held) > room:
            when, victim = heapq.heappop(furthest)
            if held.get(victim) == -when:
                del held[victim]


def replay(trace, get, put):
    for key in trace:
        if get(key):
            yield key
        else:
            put(key)


def log_normal(seed, median):
    rng = random.Random(seed)
    return functools.cache(lambda key: round(median * rng.lognormvariate(0, 1.2)) + 1)


def keys_and_room(name, share):
    trace = list(map(str, TRACES[name]))
    return trace, len(set(trace)) * share // 100


every_case = pytest.mark.parametrize(("name", "share"), [(n, s) for n in TRACES for s in (2, 10)])


@every_case
def test_hits(name, share):
    trace, room = keys_and_room(name, share)
    ours, tiny, moka = MemoryCache(room), theine.Cache(room), moka_py.Moka(room)
    policies = {
        "fastcache": replay(trace, ours.get, lambda key: ours.set(key, 1)),
        "LRU": lru(trace, room),
        "theine": replay(trace, lambda key: tiny.get(key)[1], lambda key: tiny.set(key, 1)),
        "moka-py": replay(trace, moka.get, lambda key: moka.set(key, 1)),
        "Belady": belady(trace, room),
    }
    for policy, hits in policies.items():
        HITS.add(f"{name} {share}%", policy, 100 * sum(1 for _ in hits) / len(trace))
    tiny.close()
    assert HITS.rows[f"{name} {share}%"]["Belady"] >= 100 * ours.stats()["hit_rate"]


@every_case
def test_cost(name, share):
    trace, room = keys_and_room(name, share)
    cost, size = log_normal(1, 500), log_normal(2, 1000)
    total, budget = sum(map(cost, trace)), sum(map(size, dict.fromkeys(trace))) * share // 100
    ours, sized = MemoryCache(room), MemoryCache(100_000, max_bytes=budget)
    policies = {
        "fastcache": replay(trace, ours.get, lambda key: ours.set(key, 1, cost=cost(key))),
        "LRU": lru(trace, room),
        "fastcache, sized": replay(
            trace, sized.get, lambda k: sized.set(k, 1, cost=cost(k), size=size(k))
        ),
        "LRU, sized": lru(trace, budget, size),
    }
    for policy, hits in policies.items():
        COST.add(f"{name} {share}%", policy, 100 * sum(map(cost, hits)) / total)
    assert sized.stats()["bytes"] <= budget


@pytest.mark.parametrize(
    "name", [name for name in ("mooncake-conversation", "web07", "zipf") if name in TRACES]
)
def test_tokens(name):
    trace, room = keys_and_room(name, 2)
    cache, tokens, template = LLMCache(max_size=room), log_normal(1, 500), workloads.answer()
    for key in trace:
        found = cache.lookup("chat", workloads.chat(key), scope="a")
        if not found.hit:
            assert cache.store(found, template.replace(b":200", b":%d" % tokens(key)))
    TOKENS.add(name, "fastcache", cache.stats()["tokens_saved"] / 1e6)
    TOKENS.add(name, "LRU", sum(map(tokens, lru(trace, room))) / 1e6)


@pytest.mark.parametrize("name", RELATED)
def test_correlated(name):
    requests = RELATED[name]
    trace, tokens = [str(key) for key, _ in requests], {str(key): n for key, n in requests}
    cache, template = LLMCache(max_size=3000), workloads.answer()
    for key in trace:
        found = cache.lookup("chat", workloads.chat(key), scope="a")
        if not found.hit:
            assert cache.store(found, template.replace(b":200", b":%d" % tokens[key]))
    budget = int(3000 * statistics.mean(tokens.values()))
    sized = MemoryCache(100_000, max_bytes=budget)
    CORRELATED.add(name, "fastcache", cache.stats()["tokens_saved"] / 1e6)
    for policy, hits in {
        "LRU": lru(trace, 3000),
        "fastcache, sized": replay(
            trace, sized.get, lambda k: sized.set(k, 1, cost=tokens[k], size=tokens[k])
        ),
        "LRU, sized": lru(trace, budget, tokens.get),
    }.items():
        CORRELATED.add(name, policy, sum(map(tokens.get, hits)) / 1e6)
