"""MemoryCache: the map, for str keys and any values."""

import math
import time
from collections.abc import Callable
from typing import Any

from ..._base import checks
from ..._base.stats import Stats, memory_stats
from .table import Item, Map


class MemoryCache:
    """A thread-safe map with a TTL for each entry, bounded by entries and by bytes."""

    def __init__(
        self,
        max_size: int,
        *,
        ttl: float | None = None,
        max_bytes: int | None = None,
        clock: Callable[[], float] | None = None,
    ) -> None:
        self._ttl = math.inf if ttl is None else checks.seconds("ttl", ttl)
        self._sized = max_bytes is not None
        self._now = time.perf_counter if clock is None else checks.function("clock", clock)
        limit = checks.count("max_bytes", max_bytes) if self._sized else checks.HUGE
        self._map = Map(limit, checks.count("max_size", max_size))
        self._table = self._map.tables[0]

    def get(self, key: str, default: Any = None) -> Any:
        """Return the key's value, or `default` if it is absent or has expired."""
        item = self._map.get(self._table, checks.key(key), self._now(), True)
        return item.value if item else default

    def set(
        self,
        key: str,
        value: Any,
        ttl: float | None = None,
        *,
        cost: float = 1.0,
        size: int | None = None,
    ) -> bool:
        """Store a value. Return False, and drop any old value, if it is larger than `max_bytes`."""
        seconds = self._ttl if ttl is None else checks.seconds("ttl", ttl)
        if size is None:
            size = checks.size_of(value) if self._sized else 0
        size, now = checks.count("size", size, 0), self._now()
        item = Item(checks.key(key), value, now + seconds, size, checks.cost(cost))
        return bool(self._map.put(self._table, item, now))

    def delete(self, key: str) -> bool:
        """Remove a key, and return whether it was there."""
        return self._map.delete(self._table, checks.key(key), self._now())

    def expire(self) -> int:
        """Remove every expired entry, and return how many there were."""
        return self._map.sweep(self._table, self._now(), "expirations")

    def clear(self) -> None:
        """Remove every entry."""
        self._map.sweep(self._table, math.inf, "deletions")

    def stats(self) -> Stats:
        """Return the counters."""
        names = ("hits", "misses", "writes", "deletions", "evictions", "expirations")
        counters = {name: self._table.counters[name] for name in names}
        return memory_stats(**counters, entries=len(self), bytes=self._table.bytes)

    def __len__(self) -> int:
        return len(self._table.items)

    def __contains__(self, key: str) -> bool:
        return self._map.get(self._table, checks.key(key), self._now(), False) is not None

    def check_invariants(self) -> None:
        self._map.check()
