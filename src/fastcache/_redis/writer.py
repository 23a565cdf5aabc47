"""Writes to Redis that never outlive an invalidation.

A writer sets its entries and then reads the log; an invalidator appends to the log and then
deletes. So one of them sees the other, even on a cluster, where no script can span both keys.
Until then readers reject the entry, by the log position in its header.
"""

import time
from typing import NamedTuple

from .._core import Entry
from .._journal import Filter
from .._local import Local
from .._tiers import Overwrite
from .envelope import Header, Namespace
from .link import Command, Link, Refusal
from .log import Log

_LONGEST_MS = 100 * 365 * 86_400_000
_KEYS_PER_EVENT = 1000


class Write(NamedTuple):
    key: str
    entry: Entry | None  # None removes the key
    overwrite: Overwrite


class Writer:
    def __init__(self, names: Namespace, log: Log, local: Local) -> None:
        self._names, self._log, self._local = names, log, local

    def send(self, link: Link, writes: list[Write]) -> tuple[int, list[Refusal]]:
        """Return how many entries are now stored, and Redis's refusal of each that is not."""
        voids, name = self._local.journal.voids, self._names.entry
        refusals: list[Refusal] = []
        position = self._log.catch_up(link)
        writes = [write for write in writes if write.entry is None or not voids(write.entry)]

        tried = [write for write in writes if write.entry and write.overwrite == "announce_if_present"]
        replies = link.pipeline([(*self._set(write, position), "NX") for write in tried])
        stored = [write for write, reply in zip(tried, replies, strict=True) if _is_ok(reply)]
        done = {write.key for write in stored}
        writes = [write for write in writes if write.key not in done]

        if announced := [write.key for write in writes if write.overwrite != "quietly"]:
            for start in range(0, len(announced), _KEYS_PER_EVENT):
                self._log.append(link, announced[start : start + _KEYS_PER_EVENT])
            position = self._log.catch_up(link)
        wanted = [write for write in writes if write.entry and not voids(write.entry)]
        replies = link.pipeline([self._set(write, position) for write in wanted])
        for write, reply in zip(wanted, replies, strict=True):
            if isinstance(reply, Refusal):
                refusals.append(reply)
            else:
                stored.append(write)

        if stored:
            self._log.catch_up(link)
        kept = {write.key for write in stored if write.entry and not voids(write.entry)}
        stale = {write.key for write in stored + writes if write.overwrite != "quietly" or not write.entry}
        stale.update(write.key for write in stored)
        link.pipeline([("UNLINK", name(key)) for key in stale - kept])
        return len(kept), refusals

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
        return "SET", name, self._names.seal(name, header, entry.body), "PX", left


def _is_ok(reply: object) -> bool:
    return bool(reply) and not isinstance(reply, Refusal)
