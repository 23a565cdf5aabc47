"""Access traces: generated ones, and the public ones under FASTCACHE_DATA."""

import functools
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


Request = tuple[int, int]  # a key and its tokens


def _two_kinds(
    rng: random.Random, length: int, long_ones_repeat: bool, first: int
) -> list[Request]:
    """A third of the requests repeat and the rest never do. One kind is short, and one long."""
    tokens = functools.cache(lambda _: rng.randrange(5_000, 120_000))
    requests = []
    for serial, popular in enumerate(zipf(rng, 4_000, 0.7, length), 4_000):
        key = first + (popular if (repeats := rng.random() < 1 / 3) else serial)
        requests.append((key, tokens(key) if repeats == long_ones_repeat else 200))
    return requests


def _by_rank(rng: random.Random, power: float) -> list[Request]:
    def tokens(key: int) -> int:
        return round(2_000 * ((key + 10) / 3_000) ** power * rng.lognormvariate(0, 0.5)) + 1

    cost = functools.cache(tokens)
    return [(key, cost(key)) for key in zipf(rng, 60_000, 0.8, LENGTH // 2)]


def correlated(seed: int = 1) -> Iterator[tuple[str, list[Request]]]:
    """Traces in which an answer's tokens say something of whether it is asked for again."""
    rng, half = random.Random(seed), LENGTH // 4
    yield "only short ones repeat", _two_kinds(rng, 2 * half, False, 0)
    yield "only long ones repeat", _two_kinds(rng, 2 * half, True, 0)
    for name, at_first in (
        ("short ones, then long ones", False),
        ("long ones, then short ones", True),
    ):
        later = _two_kinds(rng, half, not at_first, LENGTH)
        yield name, _two_kinds(rng, half, at_first, 0) + later
    yield "tokens rise with reuse", _by_rank(rng, -0.7)
    yield "tokens fall with reuse", _by_rank(rng, 0.7)
