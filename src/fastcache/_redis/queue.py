"""The bounded queue of writes to Redis, and the loop that empties it."""

import itertools
import threading
import time
from collections.abc import Callable

from .._core import Entry
from .._fork import ForkAware
from .._tiers import Overwrite
from .writer import Write

MAX_WRITES = 50_000
MAX_BYTES = 128 * 1024 * 1024
MAX_REMOVALS = 100_000  # more writes are taken, without their bodies, if they replace a value
_BATCH_WRITES, _BATCH_BYTES = 1000, 8 * 1024 * 1024
_GATHER_SECONDS = 0.002
_RETRY_SECONDS = 0.25


def _size(write: Write | None) -> int:
    return len(write.entry.body) if write and write.entry else 0


class Queue(ForkAware):
    """The last write to each key, in order.

    `send(writes, leases)` returns whether Redis took them all, or None if it was not reached. A
    write that replaces a value is not forgotten then: it waits as a removal of the old one.
    """

    def __init__(self, send: Callable[[list[Write], list[str]], bool | None]) -> None:
        super().__init__()
        self._send: Callable[[list[Write], list[str]], bool | None] | None = send
        self._stopping = False
        self.dropped = 0
        self.after_fork()

    def after_fork(self) -> None:
        """The parent sends what it queued."""
        self._changed = threading.Condition(self.lock)
        self._waiting: dict[str, Write] = {}
        self._sending: dict[str, Write] = {}
        self._owed: dict[str, Write] = {}  # removals that wait for Redis to come back
        self._leases: list[str] = []
        self._bytes = self._taken = self._flushing = 0
        self._idle, self._failed = True, False

    def __len__(self) -> int:
        return len(self._waiting) + len(self._sending) + len(self._owed)

    def supersedes(self, key: str) -> bool:
        """Whether what Redis holds under this key is about to be replaced."""
        if not (self._waiting or self._sending or self._owed):
            return False
        with self.lock:
            write = self._waiting.get(key) or self._sending.get(key) or self._owed.get(key)
        return write is not None and write.overwrite != "quietly"

    def put(self, key: str, entry: Entry | None, overwrite: Overwrite) -> bool:
        with self.lock:
            if old := self._waiting.get(key) or self._owed.pop(key, None):
                if entry is None:
                    return False
                overwrite = old.overwrite if overwrite == "quietly" or old.overwrite == "announce" else overwrite
            write = Write(key, entry, overwrite)
            size = self._bytes + _size(write) - _size(old)
            if self._waiting and (size > MAX_BYTES or (not old and len(self._waiting) >= MAX_WRITES)):
                self.dropped += entry is not None
                if overwrite == "quietly" or (not old and len(self) >= MAX_WRITES + MAX_REMOVALS):
                    return False
                write, size = Write(key, None, "announce"), self._bytes - _size(old)
            self._waiting[key], self._bytes = write, size
            self._wake()
            return write.entry is not None

    def release(self, lease: str) -> None:
        """Give up a lease once the writes before it have landed."""
        with self.lock:
            self._leases.append(lease)
            self._wake()

    def _wake(self) -> None:
        if self._idle:
            self._idle = False
            self._changed.notify_all()

    def flush(self, timeout: float | None) -> bool:
        """Wait for what is queued now. False if a write has failed since the last flush."""
        with self.lock:
            goal = self._taken + len(self._waiting)
            self._flushing += 1
            self._changed.notify_all()
            try:
                done = self._changed.wait_for(
                    lambda: self._taken - len(self._sending) >= goal or self._send is None, timeout
                )
            finally:
                self._flushing -= 1
            failed, self._failed = self._failed, False
            return done and not failed and not self._owed

    def stop(self) -> None:
        """Have `run` send what is left and return."""
        with self.lock:
            self._stopping = True
            self._changed.notify_all()

    def run(self) -> None:
        reached: bool | None = True
        while send := self._send:
            writes, leases, is_last = self._take()
            # Once stopping, one failure is enough: the caller is not kept waiting for more.
            if (writes or leases) and (reached is not None or not self._stopping or not self._failed):
                reached = send(writes, leases)
            self._settle(writes, reached, is_last)

    def _take(self) -> tuple[list[Write], list[str], bool]:
        with self.lock:
            if not (self._waiting or self._leases or self._stopping):
                self._idle, retry_at = True, time.monotonic() + _RETRY_SECONDS
                while self._idle and not self._stopping and not (self._owed and time.monotonic() >= retry_at):
                    self._changed.wait(_RETRY_SECONDS if self._owed else None)
            if not (self._flushing or self._stopping or self._leases or len(self._waiting) >= _BATCH_WRITES):
                self._changed.wait(_GATHER_SECONDS)  # a batch costs the same round trips as one write
            if not self._waiting:
                for key in list(itertools.islice(self._owed, _BATCH_WRITES)):
                    self._waiting[key] = self._owed.pop(key)
            size = 0
            for key in list(itertools.islice(self._waiting, _BATCH_WRITES)):
                self._sending[key] = write = self._waiting.pop(key)
                if (size := size + _size(write)) >= _BATCH_BYTES:
                    break
            self._bytes -= size
            self._taken += len(self._sending)
            leases, self._leases = self._leases, []
            held_back = [lease for lease in leases if lease.partition(" ")[2] in self._waiting]
            self._leases += held_back
            is_last = self._stopping and not self._waiting and not self._owed
            return list(self._sending.values()), [x for x in leases if x not in held_back], is_last

    def _settle(self, writes: list[Write], reached: bool | None, is_last: bool) -> None:
        with self.lock:
            self._failed |= bool(writes) and not reached
            if reached is None and not self._stopping:
                for key, _, overwrite in writes:
                    if overwrite != "quietly" and key in self._waiting:
                        self._waiting[key] = self._waiting[key]._replace(overwrite="announce")
                    elif overwrite != "quietly" and len(self._owed) < MAX_REMOVALS:
                        self._owed[key] = Write(key, None, "announce")
            self._sending = {}
            if is_last:
                self._send = None
            self._changed.notify_all()
