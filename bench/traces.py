"""Access traces: generated ones, and the public ones under FASTCACHE_DATA."""

import gzip
import itertools
import os
import random
from collections.abc import Iterator
from pathlib import Path

LENGTH = 400_000


def zipf(rng: random.Random, keys: int, skew: float, length: int) -> list[int]:
    weights = list(itertools.accumulate(rank**-skew for rank in range(1, keys + 1)))
    return rng.choices(range(keys), cum_weights=weights, k=length)


def loop(rng: random.Random) -> list[int]:
    """An evaluation suite, run again and again."""
    return list(range(20_000)) * (LENGTH // 20_000)


def scan(rng: random.Random) -> list[int]:
    """Popular keys, interrupted by batch jobs that never repeat a key."""
    once = itertools.count(20_000)
    trace: list[int] = []
    for _ in range(10):
        trace += zipf(rng, 20_000, 0.9, 32_000)
        trace += itertools.islice(once, 8_000)
    return trace


def moving(rng: random.Random) -> list[int]:
    """A hot set that is replaced twenty times."""
    return [
        phase * 3_000 + key for phase in range(20) for key in zipf(rng, 3_000, 0.7, LENGTH // 20)
    ]


def twice(rng: random.Random) -> list[int]:
    """Each key is used once more, soon after, as by a retry."""
    uses = [(float(key), key) for key in range(LENGTH // 2)]
    uses += [(key + rng.expovariate(1 / 500), key) for key in range(LENGTH // 2)]
    return [key for _, key in sorted(uses)]


def all_traces() -> Iterator[tuple[str, list[int]]]:
    if data := os.environ.get("FASTCACHE_DATA"):
        for path in sorted(Path(data, "traces").glob("*.txt.gz")):
            yield (
                path.name.split(".")[0],
                list(map(int, gzip.decompress(path.read_bytes()).split())),
            )
    yield "zipf", zipf(random.Random(1), 100_000, 0.9, LENGTH)
    for make in (loop, scan, moving, twice):
        yield make.__name__, make(random.Random(1))
