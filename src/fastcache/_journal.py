"""Recent invalidations, which keep work in flight from bringing back what they removed.

An invalidation has a local time and, once Redis has logged it, a position. It voids an entry that
it covers if the entry's lookup began no later than that time, or if the entry came from Redis and
its writer had not yet reached that position.
"""

import functools
import hashlib
import math
from collections import OrderedDict
from typing import NamedTuple

from ._caller import tenant_of
from ._core import Entry
from ._fork import ForkAware

NO_TAG = bytes(16)
_REMEMBERED = 10_000  # keys, and as many filters


def _tag(text: str) -> bytes:
    return hashlib.sha256(text.encode(errors="surrogatepass")).digest()[:16]


@functools.lru_cache(1024)
def _short_tags(scope: str | None, model: str | None) -> "Filter":
    return Filter(
        NO_TAG if scope is None else _tag(tenant_of(scope)), NO_TAG if model is None else _tag(model)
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


class Journal(ForkAware):
    def __init__(self) -> None:
        super().__init__()
        self._keys = OrderedDict[str | tuple[bytes, bytes], Mark]()
        self._filters = OrderedDict[str | tuple[bytes, bytes], Mark]()
        self._forgotten = -math.inf  # work older than a forgotten invalidation cannot be checked

    def record(self, target: Target, mark: Mark) -> None:
        marks = self._filters if isinstance(target, Filter) else self._keys
        with self.lock:
            for name in [target] if isinstance(target, Filter) else target:
                old = marks.pop(name, mark)
                marks[name] = Mark(max(old.when, mark.when), max(old.position, mark.position))
                if len(marks) > _REMEMBERED:
                    self._forgotten = max(self._forgotten, marks.popitem(last=False)[1].when)

    def voids(self, entry: Entry) -> bool:
        with self.lock:
            if entry.since <= self._forgotten:
                return True
            if (mark := self._keys.get(entry.key)) and mark.voids(entry):
                return True
            if not self._filters:
                return False
            tenant, model = Filter.of(entry.scope, entry.model)
            for name in ((tenant, model), (tenant, NO_TAG), (NO_TAG, model), (NO_TAG, NO_TAG)):
                if (mark := self._filters.get(name)) and mark.voids(entry):
                    return True
            return False
