"""Recent invalidations, which keep work in flight from bringing back what they removed.

An invalidation has a local time and, once Redis has logged it, a position. It voids an entry that
it covers if the entry's lookup began no later than that time, or if the entry came from Redis and
its writer had not yet reached that position.
"""

import array
import functools
import hashlib
import math
from collections import OrderedDict
from typing import NamedTuple, TypeVar

from .._apis.scopes import tenant_of
from .._base.fork import ForkAware
from .._core import Entry

K = TypeVar("K")

NO_TAG = bytes(16)
_REMEMBERED = 10_000  # keys, and as many filters
_BUCKETS = 1 << 18


def _tag(text: str) -> bytes:
    return hashlib.sha256(text.encode(errors="surrogatepass")).digest()[:16]


@functools.lru_cache(1024)
def _short_tags(scope: str | None, model: str | None) -> "Filter":
    return Filter(
        NO_TAG if scope is None else _tag(tenant_of(scope)),
        NO_TAG if model is None else _tag(model),
    )


class Filter(NamedTuple):
    """Digests of a tenant and a model. NO_TAG covers any, so Filter() covers everything."""

    tenant: bytes = NO_TAG
    model: bytes = NO_TAG

    @staticmethod
    def of(scope: str | None, model: str | None) -> "Filter":
        is_short = len(scope or "") + len(model or "") <= 512
        return (_short_tags if is_short else _short_tags.__wrapped__)(scope, model)

    def covers(self, tags: "Filter") -> bool:
        return self.tenant in (NO_TAG, tags.tenant) and self.model in (NO_TAG, tags.model)


Target = list[str] | Filter  # what an invalidation covers


class Mark(NamedTuple):
    when: float = -math.inf
    position: int = 0

    def voids(self, entry: Entry) -> bool:
        return entry.since <= self.when or entry.stamp < self.position


def _add(marks: "OrderedDict[K, Mark]", name: K, mark: Mark) -> tuple[K, Mark] | None:
    """Return the oldest mark if it had to make way."""
    old = marks.pop(name, mark)
    marks[name] = Mark(max(old.when, mark.when), max(old.position, mark.position))
    return marks.popitem(last=False) if len(marks) > _REMEMBERED else None


class Journal(ForkAware):
    def __init__(self) -> None:
        super().__init__()
        self._keys = OrderedDict[str, Mark]()
        self._filters = OrderedDict[tuple[bytes, bytes], Mark]()
        # Work older than a forgotten invalidation that may have covered it is void. For keys that
        # is told by hash, so that a flood of them spares most other work.
        self._forgotten_keys = array.array("d")
        self._forgotten_filters = -math.inf

    def record(self, target: Target, mark: Mark) -> None:
        with self.lock:
            if isinstance(target, Filter):
                if oldest := _add(self._filters, target, mark):
                    self._forgotten_filters = max(self._forgotten_filters, oldest[1].when)
                return
            for key in target:
                if forgotten := _add(self._keys, key, mark):
                    times = self._forgotten_keys or array.array("d", [-math.inf]) * _BUCKETS
                    bucket = hash(forgotten[0]) % _BUCKETS
                    times[bucket], self._forgotten_keys = (
                        max(times[bucket], forgotten[1].when),
                        times,
                    )

    def voids_by_key(self, entry: Entry) -> bool:
        with self.lock:
            return (mark := self._keys.get(entry.key)) is not None and mark.voids(entry)

    def voids(self, entry: Entry) -> bool:
        with self.lock:
            if entry.since <= self._forgotten_filters or (self._keys and self.voids_by_key(entry)):
                return True
            if (
                self._forgotten_keys
                and entry.since <= self._forgotten_keys[hash(entry.key) % _BUCKETS]
            ):
                return True
            if not self._filters:
                return False
            tenant, model = Filter.of(entry.scope, entry.model)
            for name in ((tenant, model), (tenant, NO_TAG), (NO_TAG, model), (NO_TAG, NO_TAG)):
                if (mark := self._filters.get(name)) and mark.voids(entry):
                    return True
            return False
