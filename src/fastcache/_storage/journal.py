"""When this process learned of recent invalidations.

Work that had started by then may hold what was invalidated, so its result must not be kept. All
times are this process's `perf_counter()`: no other host's clock is ever compared with them.
"""

import array
import math
from collections import OrderedDict

from .._base.fork import ForkAware
from .._core import Entry
from .tags import Tags, Target, filters_covering, tags_of

_REMEMBERED = 10_000  # keys, and as many filters
_BUCKETS = 1 << 18


class Journal(ForkAware):
    def __init__(self) -> None:
        super().__init__()
        self._keys = OrderedDict[str, float]()
        self._filters = OrderedDict[Tags, float]()
        self.latest = -math.inf
        # A forgotten invalidation still counts against all older work that it may have covered.
        # For keys that is told by hash, so that a flood of them spares most other work.
        self._forgotten_keys = array.array("d")
        self._forgotten_filters = -math.inf

    def record(self, target: Target, when: float) -> None:
        with self.lock:
            self.latest = max(self.latest, when)
            if isinstance(target, Tags):
                self._filters[target] = max(self._filters.pop(target, when), when)
                if len(self._filters) > _REMEMBERED:
                    oldest = self._filters.popitem(last=False)[1]
                    self._forgotten_filters = max(self._forgotten_filters, oldest)
                return
            for key in target:
                self._keys[key] = max(self._keys.pop(key, when), when)
                if len(self._keys) > _REMEMBERED:
                    self._forget(*self._keys.popitem(last=False))

    def _forget(self, key: str, when: float) -> None:
        if not self._forgotten_keys:
            self._forgotten_keys = array.array("d", [-math.inf]) * _BUCKETS
        bucket = hash(key) % _BUCKETS
        self._forgotten_keys[bucket] = max(self._forgotten_keys[bucket], when)

    def names(self, entry: Entry) -> bool:
        """Whether the entry's own key is known to have been invalidated since its work started."""
        with self.lock:
            return entry.started <= self._keys.get(entry.key, -math.inf)

    def overtakes(self, entry: Entry) -> bool:
        """Whether anything that may cover the entry was recorded since its work started."""
        started = entry.started
        with self.lock:
            if started <= self._forgotten_filters or self.names(entry):
                return True
            if self._forgotten_keys and started <= self._forgotten_keys[hash(entry.key) % _BUCKETS]:
                return True
            return bool(self._filters) and any(
                started <= self._filters.get(covering, -math.inf)
                for covering in filters_covering(tags_of(entry.scope, entry.model))
            )
