"""DualCache and AsyncDualCache: str keys and bytes values, in memory and in Redis."""

import time
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeVar

from .._base import checks
from .._base.fork import Counters
from .._base.stats import Stats, tier_stats
from .._core import Entry
from .._storage.runners import AsyncIO, BlockingIO, finish
from .._storage.store import Mode, Tiers
from .lifecycle import Awaited, Blocking

D = TypeVar("D")
Value = bytes | bytearray | memoryview


def _key_list(keys: Iterable[str]) -> list[str]:
    if isinstance(keys, str):
        raise TypeError("keys must be a collection of keys, not one str")
    return list(dict.fromkeys(map(checks.key, keys)))


class BaseDualCache:
    _io_type: type[BlockingIO]

    def __init__(
        self,
        *,
        ttl: float = 3600,
        max_size: int = 100_000,
        max_bytes: int = 256 * 1024 * 1024,
        redis: Any = None,
        prefix: str = "fastcache",
        mode: Mode | None = None,
        redis_timeout: float = 0.1,
        clock: Callable[[], float] | None = None,
    ) -> None:
        self._ttl = checks.seconds("ttl", ttl)
        self._tiers = Tiers(
            for_llm=False,
            for_asyncio=self._io_type is AsyncIO,
            max_size=max_size,
            max_bytes=max_bytes,
            redis=redis,
            prefix=prefix,
            mode=mode,
            redis_timeout=redis_timeout,
            clock=clock,
        )
        self._shelf, self._io = self._tiers.shelf, self._io_type(self._tiers)
        self._counters = Counters[str]()

    def stats(self) -> Stats:
        """Return this process's counters."""
        counts = self._counters
        rates = tier_stats(self._tiers.mode, self._shelf.hits(), counts["redis"], counts["misses"])
        return rates | {"writes": counts["writes"]} | self._tiers.stats()

    async def _read(self, keys: list[str]) -> dict[str, bytes]:
        """The values in Redis of keys that are not in memory."""
        entries = await self._io.read(keys) if keys else []
        found = {entry.key: entry.body for entry in entries if entry}
        self._counters.add("redis", len(found))
        self._counters.add("misses", len(keys) - len(found))
        return found

    async def _get_many(self, keys: Iterable[str]) -> dict[str, bytes]:
        held = {key: self._shelf.get(key) for key in _key_list(keys)}
        read = await self._read([key for key, entry in held.items() if entry is None])
        return {
            key: entry.body if entry else read[key]
            for key, entry in held.items()
            if entry or key in read
        }

    async def _set_many(self, items: Iterable[tuple[str, Value]], ttl: float | None) -> int:
        seconds = self._ttl if ttl is None else checks.seconds("ttl", ttl)
        now, since, entries = self._shelf.now(), time.perf_counter(), []
        for key, value in items:
            if not isinstance(value, Value):
                raise TypeError(f"value must be bytes, not {type(value).__name__}")
            entries.append(Entry(checks.key(key), bytes(value), now, now + seconds, since))
        stored = await self._io.write(entries, True)
        self._counters.add("writes", stored)
        return stored

    async def _warm(self, keys: Iterable[str]) -> int:
        wanted = _key_list(keys)
        absent = [key for key in wanted if self._shelf.get(key, False) is None]
        for start in range(0, len(absent), 10_000):
            await self._io.read(absent[start : start + 10_000])
        return sum(self._shelf.get(key, False) is not None for key in wanted)


class DualCache(BaseDualCache, Blocking):
    """Bytes by key, in memory and optionally in Redis. Thread-safe."""

    def get(self, key: str, default: D | None = None) -> bytes | D | None:
        if entry := self._shelf.get(key if type(key) is str else (key := checks.key(key))):
            return entry.body
        return finish(self._read([key])).get(key, default)

    def get_many(self, keys: Iterable[str]) -> dict[str, bytes]:
        """Return the keys that were found, with their values."""
        return finish(self._get_many(keys))

    def set(self, key: str, value: Value, ttl: float | None = None) -> bool:
        return finish(self._set_many([(key, value)], ttl)) > 0

    def set_many(self, items: Mapping[str, Value], ttl: float | None = None) -> int:
        """Return how many were stored."""
        return finish(self._set_many(items.items(), ttl))

    def delete(self, key: str) -> bool:
        return self.delete_many([key]) > 0

    def delete_many(self, keys: Iterable[str]) -> int:
        """Remove keys from both tiers and every process. Return how many there were."""
        return self._tiers.invalidate(_key_list(keys))

    def warm(self, keys: Iterable[str]) -> int:
        """Load keys from Redis into memory. Return how many of them memory now holds."""
        return finish(self._warm(keys))


class AsyncDualCache(BaseDualCache, Awaited):
    """DualCache for asyncio: every method but `stats` is awaited."""

    async def get(self, key: str, default: D | None = None) -> bytes | D | None:
        if entry := self._shelf.get(key if type(key) is str else (key := checks.key(key))):
            return entry.body
        return (await self._read([key])).get(key, default)

    async def get_many(self, keys: Iterable[str]) -> dict[str, bytes]:
        return await self._get_many(keys)

    async def set(self, key: str, value: Value, ttl: float | None = None) -> bool:
        return await self._set_many([(key, value)], ttl) > 0

    async def set_many(self, items: Mapping[str, Value], ttl: float | None = None) -> int:
        return await self._set_many(items.items(), ttl)

    async def delete(self, key: str) -> bool:
        return await self.delete_many([key]) > 0

    async def delete_many(self, keys: Iterable[str]) -> int:
        return await self._io.invalidate(_key_list(keys))

    async def warm(self, keys: Iterable[str]) -> int:
        return await self._warm(keys)
