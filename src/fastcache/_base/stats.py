"""Counters, and the parts of `stats()` that every cache has."""

import collections
from typing import Any, Generic, Literal, TypeVar

from .fork import ForkAware

K = TypeVar("K")
Stats = dict[str, Any]
Tier = Literal["memory", "redis", "disk"]


class Counters(ForkAware, Generic[K]):
    def __init__(self) -> None:
        super().__init__()
        self._counts = collections.defaultdict[K, int](int)

    def add(self, name: K, amount: int = 1) -> None:
        with self.lock:
            self._counts[name] += amount

    def __getitem__(self, name: K) -> int:
        return self._counts.get(name, 0)


def rate(hits: int, misses: int) -> Stats:
    return {"hits": hits, "misses": misses, "hit_rate": hits / (hits + misses or 1)}


def memory_stats(hits: int, misses: int, **others: int) -> Stats:
    return rate(hits, misses) | others


def tier_stats(mode: str, tier: str, memory_hits: int, tier_hits: int, misses: int) -> Stats:
    return rate(memory_hits + tier_hits, misses) | {
        "by_tier": {
            "memory": rate(memory_hits, 0 if mode == "redis" else tier_hits + misses),
            tier: rate(tier_hits, 0 if mode == "memory" else misses),
        }
    }
