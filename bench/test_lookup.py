"""LLMCache.lookup with default options, beside the recipe, LiteLLM and the fallback."""

import functools
import json
from hashlib import sha256

import cachebox
import pytest
import workloads
from orjson import OPT_SORT_KEYS, dumps, loads
from report import Table, figure, mean_ratio
from xxhash import xxh3_64_intdigest

from fastcache import LLMCache
from fastcache._apis.options import Options
from fastcache._core.pure.engine import Engine
from fastcache._core.pure.entries import EntryMap
from fastcache._core.pure.fast_path import FastPath

NAMES = [*workloads.MAKERS, "recorded"]
FORMS = ["bytes", "dict"]


def summary(rows):
    designed = [rows[name] for name in workloads.DESIGNED if name in rows] or list(rows.values())
    mean = figure(mean_ratio(designed, "recipe", "fastcache"))
    return f"Geometric mean of small, agent and long against the recipe: **{mean}×**."


def table(name, **ratios):
    ratios = {"vs recipe": ("recipe", "fastcache"), "vs fallback": ("fallback", "fastcache")} | {
        heading.replace("_", " "): columns for heading, columns in ratios.items()
    }
    return Table(name, "µs per request", ratios, summary)


LITELLM, FLOOR = ("LiteLLM", "fastcache"), ("fastcache", "SHA-256")
HITS = {
    "bytes": table("Repeated hit, bytes", vs_LiteLLM=LITELLM, over_memo=("fastcache", "bare memo")),
    "dict": table("Repeated hit, dict", vs_LiteLLM=LITELLM),
}
FIRST = {
    "bytes": table("First sight, bytes", over_SHA=FLOOR),
    "dict": table(
        "First sight, dict",
        over_SHA=FLOOR,
    ),
}


@functools.cache
def exchanges(name):
    """Different requests, about 2 MB of them, each with its kind and an answer."""
    if name == "recorded":
        cache = LLMCache()
        every = workloads.recorded() or pytest.skip("FASTCACHE_DATA is not set")
        new = {
            cache.lookup(kind, text, scope="a").key: (kind, text, body)
            for kind, text, body in every
        }
        return [e for e in new.values() if cache.store(cache.lookup(e[0], e[1], scope="a"), e[2])]
    count = min(1000, 2_000_000 // len(workloads.texts(name, 1)[0]))
    return [("chat", text, workloads.answer()) for text in workloads.texts(name, count)]


def fresh(batch, form):
    """New objects, as a server makes for each request."""
    make = json.loads if form == "dict" else lambda text: bytes(bytearray(text))
    return [(kind, make(text), body) for kind, text, body in batch]


def fallback():
    entries = EntryMap(100_000, 2**28, None, lambda entry: False, True)
    return FastPath(Engine(Options(), entries), None, lambda found, entry: entries.put(entry))


def miss_and_store(cache, batch):
    for kind, request, body in batch:
        assert cache.store(cache.lookup(kind, request, scope="api_key:42"), body)


def hit(cache, batch):
    for kind, request, _ in batch:
        assert cache.lookup(kind, request, scope="api_key:42").body


def recipe_miss_and_store(cache, batch):
    for _, request, body in batch:
        value = loads(request) if type(request) is bytes else request
        key = sha256(dumps(value, option=OPT_SORT_KEYS)).digest()
        assert cache.get(key) is None
        loads(body)
        cache[key] = body


def recipe_hit(cache, batch):
    for _, request, _ in batch:
        value = loads(request) if type(request) is bytes else request
        assert cache.get(sha256(dumps(value, option=OPT_SORT_KEYS)).digest())


def memo_hit(memo, batch):
    for _, request, _ in batch:
        known, body = memo[xxh3_64_intdigest(request)]
        assert known == request and body


def litellm_hit(cache, batch):
    for _, request, _ in batch:
        assert cache.get_cache(**(loads(request) if type(request) is bytes else request))


def litellm_holding(batch):
    from litellm.caching.caching import Cache

    cache = Cache(max_messages=None)
    for _, text, body in batch:
        cache.add_cache(body.decode(), **loads(text))
    return cache


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("form", FORMS)
def test_repeated_hit(race, form, name):
    batch = exchanges(name) if name == "recorded" else exchanges(name)[:100]
    ours, pure, recipe = LLMCache(), fallback(), cachebox.TTLCache(100_000, 3600)
    miss_and_store(ours, batch), miss_and_store(pure, batch), recipe_miss_and_store(recipe, batch)
    hit(ours, fresh(batch, form))
    runs = {"fastcache": (hit, ours), "fallback": (hit, pure), "recipe": (recipe_hit, recipe)}
    if form == "bytes":
        runs["bare memo"] = memo_hit, {xxh3_64_intdigest(t): (t, body) for _, t, body in batch}
    if name in workloads.DESIGNED:
        runs["LiteLLM"] = litellm_hit, litellm_holding(batch)

    def contender(run, cache):
        def prepare():
            if cache is not pure:
                run(cache, fresh(batch, form))  # warms what the others' turns have cooled
            return functools.partial(run, cache, fresh(batch, form))

        return prepare

    race(HITS[form], name, {who: contender(*run) for who, run in runs.items()}, len(batch))


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("form", FORMS)
def test_first_sight(race, form, name):
    batch = exchanges(name)

    def contender(run, make):
        return lambda: functools.partial(run, make(), fresh(batch, form))

    def hash_only(_, requests):
        for _, text, _ in requests:
            sha256(text).digest()

    unescaped = [(kind, dumps(loads(text)), body) for kind, text, body in batch]
    contenders = {
        "fastcache": contender(miss_and_store, LLMCache),
        "fallback": contender(miss_and_store, fallback),
        "recipe": contender(recipe_miss_and_store, lambda: cachebox.TTLCache(100_000, 3600)),
        "SHA-256": lambda: functools.partial(hash_only, None, fresh(unescaped, "bytes")),
    }
    race(FIRST[form], name, contenders, len(batch))
