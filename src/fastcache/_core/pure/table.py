"""The TTL map with sampled eviction, as one shard. ext/map/table.pyx explains the design."""

import collections
import functools
import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ParamSpec, TypeVar, cast

from ..._base.constants import MAX_USES, SAMPLE, SWEPT_PER_WRITE, TINY
from ..._base.fork import ForkAware
from .policy import Policy

P = ParamSpec("P")
R = TypeVar("R")

_tables = ForkAware()  # a child gets a new lock before any of its threads start
_busy = False
_postponed: list[Callable[[], object]] = []
_trash: list[object] = []  # released after the lock, since a finaliser may use a cache

if hasattr(os, "register_at_fork"):  # so that a child finds no table half changed
    os.register_at_fork(
        before=lambda: _tables.lock.acquire(), after_in_parent=lambda: _tables.lock.release()
    )


def _exclusive(meanwhile: R) -> Callable[[Callable[P, R]], Callable[P, R]]:
    """Run a method under the lock.

    The collector can run a finaliser in the middle of one. A call from there returns `meanwhile`,
    and takes effect as soon as the method is done.
    """

    def decorate(method: Callable[P, R]) -> Callable[P, R]:
        @functools.wraps(method)
        def locked(*args: P.args, **kwargs: P.kwargs) -> R:
            global _busy, _trash
            with _tables.lock:
                if _busy:
                    _postponed.append(lambda: method(*args, **kwargs))
                    return meanwhile
                _busy = True
                try:
                    result = method(*args, **kwargs)
                    while _postponed:
                        _trash.append(call := _postponed.pop(0))
                        call()
                    released, _trash = _trash, []
                finally:
                    _busy = False
            del released
            return result

        return locked

    return decorate


@dataclass(slots=True, eq=False)
class Item:
    key: str
    value: Any
    deadline: float
    size: int
    cost: float
    position: int = 0
    used: int = 0
    uses: int = 1


class Table:
    def __init__(self, max_count: int) -> None:
        self.max_count = max_count
        self.index: dict[str, Item] = {}
        self.items: list[Item] = []
        self.ghosts: list[tuple[int, int, int, float] | None] = []  # hash, uses, used, cost
        self.policy = Policy()
        self.counters = collections.Counter[str]()
        self.bytes = self.tick = self.hand = self.sweep_at = 0


class Map:
    """Tables that share a byte limit."""

    def __init__(self, max_bytes: int, *max_counts: int) -> None:
        self.max_bytes = max_bytes
        self.tables = [Table(count) for count in max_counts]
        self.bytes = self.fence = 0

    def get(self, table: Table, key: str, now: float, use: bool) -> Item | None:
        item = table.index.get(key)
        self._note_read(table, item, now, use)
        return item if item and now < item.deadline else None

    @_exclusive(None)
    def _note_read(self, table: Table, item: Item | None, now: float, use: bool) -> None:
        live = item is not None and now < item.deadline
        table.counters["hits" if live else "misses"] += use
        if item and table.index.get(item.key) is item:
            if not live:
                self._drop(table, item, "expirations")
            elif use:
                self._touch(table, item)

    @_exclusive(cast(bool | None, True))
    def put(
        self, table: Table, item: Item, now: float, only_if_absent: bool = False, fence: int = 0
    ) -> bool | None:
        """Return whether it was stored, or None if the fence has moved."""
        old = table.index.get(item.key)
        if fence != self.fence:
            return None
        if old and only_if_absent and now < old.deadline:
            return False
        if item.size > self.max_bytes:
            if old:
                self._drop(table, old, "deletions" if now < old.deadline else "expirations")
            return False
        if old and self.bytes + item.size - old.size <= self.max_bytes:
            self._touch(table, old)
            item.position, item.used, item.uses = old.position, old.used, old.uses
            table.items[item.position] = table.index[item.key] = item
            self._account(table, item.size - old.size)
            _trash.append(old)
            evicted = False
        else:
            if old:
                self._drop(table, old, "replaced")
            evicted = self._make_room(table, item.size, now)
            self._learn(table, item)
            item.position, table.index[item.key] = len(table.items), item
            table.items.append(item)
            self._account(table, item.size)
        table.counters["writes"] += 1
        for _ in range(0 if evicted else SWEPT_PER_WRITE):
            count = len(table.items)
            table.sweep_at = (table.sweep_at if 0 < table.sweep_at <= count else count) - 1
            if (swept := table.items[table.sweep_at]).deadline <= now and swept is not item:
                self._drop(table, swept, "expirations")
        return True

    @_exclusive(False)
    def delete(self, table: Table, key: str, now: float, value: object = None) -> bool:
        """Remove the key if it has expired or holds `value` (any, if None). True if it was live."""
        item = table.index.get(key)
        if item is None or not (item.deadline <= now or value is None or value is item.value):
            return False
        self._drop(table, item, "deletions" if now < item.deadline else "expirations")
        return now < item.deadline

    @_exclusive(0)
    def sweep(self, table: Table, now: float, counter: str) -> int:
        expired = [item for item in reversed(table.items) if item.deadline <= now]
        for item in expired:
            self._drop(table, item, counter)
        return len(expired)

    @_exclusive(None)
    def move_fence(self) -> None:
        self.fence += 1

    def values(self) -> list[Any]:
        with _tables.lock:
            return [item.value for table in self.tables for item in list(table.index.values())]

    def check(self) -> None:
        for table in self.tables:
            assert len(table.index) == len(table.items) <= table.max_count
            assert all(table.items[item.position] is item for item in table.index.values())
            assert table.bytes == sum(item.size for item in table.items)
        assert self.bytes == sum(table.bytes for table in self.tables) <= self.max_bytes

    def _account(self, table: Table, size: int) -> None:
        table.bytes += size
        self.bytes += size

    def _drop(self, table: Table, item: Item, counter: str) -> None:
        del table.index[item.key]
        if (last := table.items.pop()) is not item:
            table.items[item.position], last.position = last, item.position
        self._account(table, -item.size)
        table.counters[counter] += 1
        _trash.append(item)

    def _touch(self, table: Table, item: Item) -> None:
        table.policy.note_hit(item.uses, table.tick - item.used + 1, item.cost)
        if item.used != table.tick and len(table.items) <= TINY:
            table.tick += table.max_count <= TINY or self.bytes > self.max_bytes // 8
        item.used, item.uses = table.tick, min(item.uses + 1, MAX_USES)

    def _learn(self, table: Table, item: Item) -> None:
        policy, ghosts = table.policy, table.ghosts
        table.tick = item.used = tick = table.tick + 1
        if ghosts:
            at = hash(item.key) % len(ghosts)
            if (ghost := ghosts[at]) and ghost[0] == hash(item.key):
                policy.note_hit(ghost[1], tick - ghost[2], ghost[3])
                item.uses, ghosts[at] = min(ghost[1] + 1, MAX_USES), None
            if ghost := ghosts[at ^ 1]:
                policy.note_exposure(ghost[1], tick - ghost[2], ghost[3], len(ghosts))
        if count := len(table.items):
            seen = table.items[tick * 2654435769 % 2**32 * count >> 32]
            policy.note_exposure(seen.uses, tick - seen.used, seen.cost, count)
        if tick - policy.revised >= max(count // 4, 256 if tick < 16384 else 1024):
            policy.revise(tick, count)

    def _make_room(self, table: Table, size: int, now: float) -> bool:
        evicted = False
        while (by_size := self.bytes + size > self.max_bytes) | (
            full := len(table.items) >= table.max_count
        ):
            self._evict(table if full else max(self.tables, key=lambda t: t.bytes), now, by_size)
            evicted = True
        return evicted

    def _evict(self, table: Table, now: float, by_size: bool) -> None:
        count = len(table.items)
        wanted = count if count <= TINY else SAMPLE
        sample = table.items[table.hand : table.hand + wanted]
        table.hand = table.hand + wanted if len(sample) == wanted else wanted - len(sample)
        sample += table.items[: wanted - len(sample)]

        def worth(item: Item) -> float:
            if item.deadline <= now:
                return -1
            idle = table.tick - item.used + 1
            density = 1 / idle if count <= TINY else table.policy.density(item.uses, idle)
            density *= table.policy.class_of(item.uses, item.cost).factor
            return item.cost * density / (item.size + 1e-3 if by_size else 1)

        victim = min(sample, key=worth)
        if now < victim.deadline:
            if not count < len(table.ghosts) <= 4 * (count + 1):
                table.ghosts = [None] * (2 * (count + 1))
            ghost = hash(victim.key), victim.uses, victim.used, victim.cost
            table.ghosts[ghost[0] % len(table.ghosts)] = ghost
        self._drop(table, victim, "evictions" if now < victim.deadline else "expirations")
