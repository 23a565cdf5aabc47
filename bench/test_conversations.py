"""Lookups of agents' growing conversations, where each request is a first sight."""

import functools
import json
import math
import random
import statistics
import time
from hashlib import sha256

import cachebox
import pytest
import traffic
import workloads
from orjson import OPT_SORT_KEYS, dumps, loads
from report import Table

from fastcache import LLMCache

TURNS = Table(
    "A conversation's next turn",
    "µs for a miss and the storing of its answer",
    {"bytes": ("recipe", "fastcache"), "dict": ("recipe, dict", "fastcache, dict")},
)
ANSWERS = {
    "chat": workloads.answer(),
    "messages": workloads.as_text(
        {"content": [{"type": "text", "text": "word " * 160}], "stop_reason": "end_turn"}
    ),
}


def ours(cache, kind, request):
    assert cache.store(cache.lookup(kind, request, scope="api_key:42"), ANSWERS[kind])


def recipe(cache, kind, request):
    value = loads(request) if type(request) is bytes else request
    key = sha256(dumps(value, option=OPT_SORT_KEYS)).digest()
    assert cache.get(key) is None
    loads(ANSWERS[kind])
    cache[key] = ANSWERS[kind]


@functools.cache
def twelve(kind):
    return [
        list(map(workloads.as_text, traffic.conversation(random.Random(n), 40, kind == "messages")))
        for n in range(12)
    ]


def interleaved(kind, count):
    """Turn by turn. Making text is slow, so conversations past the twelfth differ at the start."""
    start = b'"user","content":"'
    for turn in range(40):
        for n in range(count):
            yield twelve(kind)[n % 12][turn].replace(start, b"%b%d " % (start, n), 1)


@pytest.mark.parametrize("form", ["bytes", "dict"])
@pytest.mark.parametrize(
    ("row", "kind", "count", "rounds"),
    [
        ("12 at once", "chat", 12, 15),
        ("12 at once, Anthropic's shape", "messages", 12, 15),
        ("1,000 at once", "chat", 1000, 1),
    ],
)
def test_turns(form, row, kind, count, rounds):
    """Each contender gets a request just after it has been received or parsed, as in a server."""
    make = json.loads if form == "dict" else lambda text: bytes(bytearray(text))
    for _ in range(rounds):
        for who, run, cache in [
            ("fastcache", ours, LLMCache()),
            ("recipe", recipe, cachebox.TTLCache(100_000, 3600)),
        ]:
            times = []
            for request in map(make, interleaved(kind, count)):
                start = time.perf_counter()
                run(cache, kind, request)
                times.append(time.perf_counter() - start)
            column = who if form == "bytes" else f"{who}, dict"
            best = TURNS.rows.get(row, {}).get(column, math.inf)
            TURNS.add(row, column, min(best, statistics.mean(times) * 1e6))
