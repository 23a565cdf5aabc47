"""Writes to Redis that never outlive an invalidation.

A writer sets its entries and then reads the log; an invalidator appends to the log and then
deletes. So one of them sees the other, even on a cluster, where no script can span both keys.
Until then readers reject the entry, by the log position in its header.
"""

import time
from typing import NamedTuple

from ..._core import Entry
from ..journal import Filter
from ..memory import Local
from .client import Command, Link, Refusal
from .envelope import Header, Namespace
from .invalidations import KEYS_PER_EVENT, Log

_LONGEST_MS = 100 * 365 * 86_400_000


class Write(NamedTuple):
    key: str
    entry: Entry | None  # None removes the key
    since: float  # when the work that led to it began
    replaces: bool  # whether other processes must drop the value that they hold

    def removal(self) -> "Write":
        return self._replace(entry=None)


class Writer:
    def __init__(self, names: Namespace, log: Log, local: Local) -> None:
        self._names, self._log, self._local = names, log, local

    def send(self, link: Link, writes: list[Write]) -> tuple[int, list[Refusal]]:
        """Return how many entries are now stored, and Redis's refusal of each that is not."""
        position = self._log.catch_up(link)
        # A later invalidation of the key itself has dealt with the old value.
        writes = [w for w in writes if not (w.entry and self._local.journal.voids_by_key(w.entry))]
        if announced := [write for write in writes if write.replaces]:
            for start in range(0, len(announced), KEYS_PER_EVENT):
                part = announced[start : start + KEYS_PER_EVENT]
                self._log.append(
                    link, [write.key for write in part], [write.since for write in part]
                )
            position = self._log.catch_up(link)

        wanted = list(filter(self._is_valid, writes))
        replies = link.pipeline([self._set(write, position) for write in wanted])
        stored = [w for w, reply in zip(wanted, replies, strict=True) if reply == b"OK"]
        if stored:
            self._log.catch_up(link)
        kept = {write.key for write in filter(self._is_valid, stored)}
        stale = {
            write.key for write in stored + announced + [w for w in writes if not w.entry]
        } - kept
        link.pipeline([self._names.if_ours("UNLINK", self._names.entry(key)) for key in stale])
        return len(kept), [reply for reply in replies if isinstance(reply, Refusal)]

    def _is_valid(self, write: Write) -> bool:
        return write.entry is not None and not self._local.journal.voids(write.entry)

    def _set(self, write: Write, position: int) -> Command:
        assert write.entry
        entry, name = write.entry, self._names.entry(write.key)
        now, wall = self._local.shelf.now(), time.time() * 1000
        left = max(int(min((entry.deadline - now) * 1000, _LONGEST_MS)), 1)
        header = Header(
            int(wall - (now - entry.created) * 1000),
            int(wall) + left,
            position,
            entry.tokens,
            *Filter.of(entry.scope, entry.model),
        )
        return self._names.if_ours(
            "SET", name, self._names.seal(name, header, entry.body), "PX", left
        )
