"""What compression gives a stored stream, and what it costs a hit."""

import functools
import itertools
import random

import pytest
import traffic
import workloads
from report import Table

from fastcache import LLMCache

ROOM = Table(
    "Stored streams",
    "Bytes of streams held for each byte of `max_bytes`, and µs for a hit without and with its body",
)
BUDGET = 16 * 2**20


def streams(row):
    if row in traffic.STREAMS:
        kind, make = traffic.STREAMS[row]
        return [(kind, b"".join(make(random.Random(n), 400))) for n in range(20)]
    recorded = workloads.recorded() or pytest.skip("FASTCACHE_DATA is not set")
    return [
        (kind, body)
        for kind, _, body in recorded
        if body.startswith((b"data:", b"event:", b":")) and row in ("recorded", f"recorded {kind}")
    ]


def request(number):
    return workloads.as_text(workloads.chat(number, stream=True, store=False))


def fill(cache, every, numbers):
    numbered = ((kind, request(n), body) for n, (kind, body) in zip(numbers, every, strict=False))
    return [
        (k, text)
        for k, text, body in numbered
        if cache.store(cache.lookup(k, text, scope="a"), body)
    ]


@pytest.mark.parametrize("row", ["recorded", "recorded chat", "chat", "Messages", "Responses"])
def test_room(race, row):
    every, cache = streams(row), LLMCache(cache_streams=True, max_bytes=BUDGET)
    stored, numbers = [], itertools.count()
    while not cache.stats()["evictions"]:
        stored += fill(cache, every, numbers)
    held = (cache.lookup(kind, text, scope="a").body for kind, text in stored)
    ROOM.add(row, "room", sum(len(body or b"") for body in held) / BUDGET)

    cache = LLMCache(cache_streams=True)
    stored = fill(cache, every, numbers)

    def hits(attribute):
        for kind, text in stored:
            assert getattr(cache.lookup(kind, text, scope="a"), attribute)

    contenders = {"hit": "hit", "with its body": "body"}
    race(
        ROOM,
        row,
        {who: lambda name=name: functools.partial(hits, name) for who, name in contenders.items()},
        len(stored),
        51,
    )
