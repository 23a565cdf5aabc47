"""Invalidation in Redis: log it, then delete. writer.py explains the order."""

import itertools
from collections.abc import Iterable, Iterator
from typing import TypeVar

from ..journal import Filter, Mark, Target
from ..memory import Local
from .client import Link, Refusal
from .envelope import HEADER_SIZE, Namespace
from .invalidations import KEYS_PER_EVENT, Log

T = TypeVar("T")


class Eraser:
    def __init__(self, names: Namespace, log: Log, local: Local) -> None:
        self._names, self._log, self._local = names, log, local

    def erase(self, link: Link, target: Target, mark: Mark) -> set[str]:
        """Return the keys that Redis held."""
        removed: set[str] = set()
        for part in [target] if isinstance(target, Filter) else _chunks(target, KEYS_PER_EVENT):
            # Memory may have been refilled from Redis since the caller emptied it.
            self._local.invalidate(part, mark._replace(position=self._log.append(link, part)))
            if isinstance(part, Filter):
                for names in _chunks(link.scan(self._names.pattern), 1000):
                    removed.update(self._unlink(link, self._covered(link, names, part)))
            else:
                removed.update(self._unlink(link, list(map(self._names.entry, part))))
        return removed

    def _covered(self, link: Link, names: list[bytes], target: Filter) -> list[bytes]:
        heads = link.pipeline([("GETRANGE", name, 0, HEADER_SIZE - 1) for name in names])
        for head in heads:
            if isinstance(head, Refusal) and "WRONGTYPE" not in str(head):
                raise head
        pairs = zip(names, heads, strict=True)
        return [name for name, head in pairs if self._names.is_covered(name, head, target)]

    def _unlink(self, link: Link, names: list[bytes]) -> Iterator[str]:
        counts = link.pipeline([self._names.if_ours("UNLINK", name) for name in names])
        for name, count in zip(names, counts, strict=True):
            if isinstance(count, Refusal):
                raise count
            if count:
                yield self._names.key(name)


def _chunks(items: Iterable[T], size: int) -> Iterator[list[T]]:
    rest = iter(items)
    while chunk := list(itertools.islice(rest, size)):
        yield chunk
