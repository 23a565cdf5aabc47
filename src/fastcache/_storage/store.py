"""Memory and Redis as one store of entries. DualCache and LLMCache, sync and async, share it."""

import math
import time
import weakref
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Literal

from .._base import checks
from .._base.fork import Counters
from .._base.stats import Stats
from .._core import Entry
from .journal import Mark, Target
from .memory import Local

if TYPE_CHECKING:
    from .redis.tier import Remote

Mode = Literal["memory", "dual", "redis"]


class Tiers:
    def __init__(
        self,
        *,
        for_llm: bool,
        for_asyncio: bool,
        max_size: int,
        max_bytes: int,
        redis: Any,
        prefix: str,
        mode: Mode | None,
        redis_timeout: float,
        clock: Callable[[], float] | None,
    ) -> None:
        self.mode = ("memory" if redis is None else "dual") if mode is None else mode
        if self.mode not in ("memory", "dual", "redis"):
            raise ValueError(f"mode must be memory, dual or redis, not {mode!r}")
        if self.mode != "memory" and redis is None:
            raise ValueError(f"mode {mode} needs redis, a URL or a client")
        if not isinstance(prefix, str) or not prefix:
            raise ValueError("prefix must be a str that is not empty")
        if (timeout := checks.seconds("redis_timeout", redis_timeout)) > 3600:
            raise ValueError("redis_timeout must be at most 3600 seconds")
        self.local = Local(
            checks.count("max_size", max_size),
            checks.count("max_bytes", max_bytes),
            checks.function("clock", clock),
            for_llm,
        )
        self.shelf, self._for_llm = self.local.shelf, for_llm
        self._counters = Counters[str]()
        self.remote: Remote | None = None
        if self.mode != "memory":
            from .redis import tier as remote  # redis-py is slow to import

            self.remote = remote.Remote(
                redis, prefix, timeout, self.local, self.mode == "dual", for_asyncio
            )
            weakref.finalize(self, self.remote.abandon).atexit = False

    def write(self, entries: Sequence[Entry], replaces: bool) -> int:
        """Return how many were stored. Only redis mode waits for Redis, or raises.

        With `replaces`, other processes drop the values that they hold.
        """
        remote = self.remote
        if replaces and self._for_llm:  # an answer that was asked for earlier must not land later
            for entry in entries:
                self.local.invalidate([entry.key], Mark(math.nextafter(entry.since, -math.inf)))
        if remote and self.mode == "redis":
            return remote.write(entries, replaces) if entries else 0
        if remote and not remote.start():
            return 0
        stored = 0
        for entry in entries:
            kept = self.shelf.put(entry)
            if remote and (kept or not self.local.journal.voids(entry)):
                kept |= remote.write_later(entry, replaces)
            stored += kept
        return stored

    def retire(self, key: str) -> None:
        """Remove an entry everywhere, without waiting for Redis."""
        self.local.invalidate([key], Mark(time.perf_counter()))
        if self.remote and self.remote.start():
            self.remote.remove_later(key, True)

    def invalidate(self, target: Target) -> int:
        """Remove entries from both tiers and every process, and return how many."""
        mark = Mark(time.perf_counter())
        removed = self.local.invalidate(target, mark)
        try:
            if self.remote:
                removed |= self.remote.invalidate(target, mark)
        finally:
            self._counters.add("deletions", len(removed))
        return len(removed)

    def flush(self, timeout: float | None = None) -> bool:
        return self.remote is None or self.remote.queue.flush(timeout)

    def health(self) -> Stats:
        redis = self.remote.health() if self.remote else None
        return {"ok": redis is None or redis["ok"], "mode": self.mode, "redis": redis}

    def stats(self) -> Stats:
        return self.shelf.stats() | {
            "deletions": self._counters["deletions"],
            "redis": self.remote and self.remote.stats(),
        }

    def close(self) -> None:
        if self.remote:
            self.remote.close()
        self.shelf.forget_requests()
        for entry in self.shelf.entries():
            self.shelf.discard(entry)
