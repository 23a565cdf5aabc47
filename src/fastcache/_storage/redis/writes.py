"""Changes to Redis: a batch of writes, and an erasure.

Whatever removes or replaces a value announces that, changes Redis, and announces it again.

The first announcement stops writes that have no token yet. Such a write takes one, then reads the
log, then fills. If the announcement came before that read, the write is dropped. If it came after,
the token was there before the change began, which takes it away.

The second announcement is for readers, who may have copied the old value in the meantime.
"""

import itertools
import threading
from collections.abc import Sequence
from typing import Any

from ..._base.fork import ForkAware
from ..calls import Calls
from ..memory import Memory
from ..queue import Write
from ..tags import EVERYTHING, Tags, Target, joined_tags
from . import scripts
from .client import Client
from .envelope import Namespace, seal
from .invalidations import InvalidationLog
from .server import Server

_SCAN_COUNT = 10_000
_SCANS_AT_ONCE = 2  # more would keep Redis from answering reads in time


class Writes(ForkAware):
    def __init__(
        self,
        client: Client,
        server: Server,
        names: Namespace,
        log: InvalidationLog,
        memory: Memory,
        calls: Calls,
    ) -> None:
        super().__init__()
        self._client, self._server, self._names = client, server, names
        self._log, self._memory, self._calls = log, memory, calls
        self.after_fork()

    def after_fork(self) -> None:
        self._scans = threading.Semaphore(_SCANS_AT_ONCE)

    def send(self, writes: list[Write]) -> None:
        """Fill each, and note whether it was stored. An entry that was not leaves memory too."""
        had_tokens = [write for write in writes if write.token and not write.replaces]
        self._send(writes)
        # A mark may have expired or been evicted. If an erasure took it, the log will say so.
        if again := [write for write in had_tokens if not write.is_stored]:
            self._log.catch_up(self._client)
            for write in again:
                write.token = None
            self._send(again)
        for write in writes:
            if write.entry and not write.is_stored:
                self._memory.entries.discard(write.entry)

    def _send(self, writes: list[Write]) -> None:
        late = [
            write
            for write in writes
            if write.entry
            and (write.replaces or not write.token)
            and not self._memory.is_stale(write.entry)
        ]
        replaced = [write.key for write in writes if write.replaces]
        if late:
            self._claim(late)
        if replaced:
            self._log.announce(self._client, replaced, done=False)
        if late:
            self._log.catch_up(self._client)
        self._fill(writes)
        if replaced:
            self._log.announce(self._client, replaced, done=True)

    def _each(
        self,
        script: bytes,
        names: list[bytes],
        parts: list[bytes],
        *shared: bytes,
        values: Sequence[bytes] = (),
        owners: list[bytes] | None = None,
    ) -> list[Any]:
        """Run a script on entries, given each one's part of its record. Return each one's reply."""
        records = list(map(bytes.__add__, owners or self._names.owners(names), parts))
        replies = self._client.run(
            lambda: self._server.script(script, names, records, *shared, values=values)
        )
        return list(itertools.chain.from_iterable(replies))

    def _claim(self, writes: list[Write]) -> None:
        parts = [
            (b"R" if write.replaces else b"-") + joined_tags(write.entry.scope, write.entry.model)
            for write in writes
            if write.entry
        ]
        tokens = self._each(scripts.CLAIM, [self._names.name(w.key) for w in writes], parts)
        for write, token in zip(writes, tokens, strict=True):
            write.token = token

    def _fill(self, writes: list[Write]) -> None:
        names, parts, values = [self._names.name(write.key) for write in writes], [], []
        now, nonce, memory = self._memory.entries.now(), self._server.nonce(), self._memory
        owners = self._names.owners(names)
        for write, owner in zip(writes, owners, strict=True):
            value, left = b"", 0
            if write.entry and write.token and not memory.is_stale(write.entry):
                value, left = seal(owner, write.entry, now, nonce)
            letter = b"R" if write.replaces else b"-" if write.key in self._calls.active else b"E"
            parts.append(b"%b%8b%16d" % (letter, write.token or b"", left))
            values.append(value)
        replies = self._each(scripts.FILL, names, parts, values=values, owners=owners)
        for write, reply in zip(writes, replies, strict=True):
            write.is_stored = bool(reply)

    def renew(self, keys: list[str], renews: bool) -> set[str]:
        """Return those that another process is calling for."""
        names = list(map(self._names.name, keys))
        replies = self._each(scripts.RENEW, names, [b"R" if renews else b"-"] * len(keys))
        return set(itertools.compress(keys, replies))

    def erase(self, target: Target) -> set[str]:
        """Return the keys that had entries."""
        self._log.announce(self._client, target, done=False)
        removed: set[str] = set()
        if isinstance(target, Tags):
            with self._scans:
                for names in self._client.scan(self._names.pattern, _SCAN_COUNT):
                    removed.update(self._remove(names, target))
        else:
            removed.update(self._remove(list(map(self._names.name, target)), EVERYTHING))
        self._log.announce(self._client, target, done=True)
        return removed

    def _remove(self, names: list[bytes], covering: Tags) -> list[str]:
        replies = names and self._each(
            scripts.REMOVE, names, [b"-"] * len(names), b"".join(covering)
        )
        return list(map(self._names.key, itertools.compress(names, replies)))
