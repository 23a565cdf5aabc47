"""The bounded queue of writes to Redis, and the loop that empties it."""

import itertools
import threading
import time
from collections.abc import Callable

from .._base.fork import ForkAware
from .redis.writes import Write

MAX_WRITES = 50_000
MAX_BYTES = 128 * 1024 * 1024
MAX_REMOVALS = 100_000
_BATCH_WRITES, _BATCH_BYTES = 1000, 8 * 1024 * 1024
_GATHER_SECONDS = 0.002  # a batch costs the same round trips as one write
_RETRY_SECONDS = 0.25

# Given writes and the leases to give up after them, it returns whether Redis took them all, or
# None if old values may still be there.
Send = Callable[[list[Write], list[str]], bool | None]


def _size(write: Write | None) -> int:
    return len(write.entry.body) if write and write.entry else 0


class Queue(ForkAware):
    """The last write to each key, in order.

    A write that replaces a value is not forgotten when it fails or finds the queue full. It is
    owed, as a removal of the old value, and tried again until Redis takes it.
    """

    def __init__(self, send: Send) -> None:
        super().__init__()
        self._send = send
        self._stopping = self._stopped = False
        self.dropped = 0
        self.after_fork()

    def after_fork(self) -> None:
        """The parent sends what it queued."""
        self._changed = threading.Condition(self.lock)
        self._waiting: dict[str, Write] = {}
        self._sending: dict[str, Write] = {}
        self._owed: dict[str, Write] = {}
        self._leases: dict[str, int] = {}  # each with the count of writes that must go first
        self._bytes = self._taken = self._settled = self._flushing = 0
        self._retry_at = 0.0
        self._asleep = self._failed = False

    def __len__(self) -> int:
        return len(self._waiting) + len(self._sending) + len(self._owed)

    def supersedes(self, key: str) -> bool:
        """Whether what Redis holds under this key is about to be replaced."""
        if not (self._waiting or self._sending or self._owed):
            return False
        with self.lock:
            write = self._waiting.get(key) or self._sending.get(key) or self._owed.get(key)
        return write is not None and write.replaces

    def put(self, write: Write) -> bool:
        """Return False if the queue is full."""
        with self.lock:
            old = self._waiting.get(write.key)
            if old and not (write.entry or write.replaces):
                return True  # the write that is waiting will cover the damaged value
            if self._owed.pop(write.key, None) or (old and old.replaces):
                write = write._replace(replaces=True)
            size = self._bytes + _size(write) - _size(old)
            is_full = size > MAX_BYTES or (not old and len(self._waiting) >= MAX_WRITES)
            if dropped := is_full and bool(self._waiting):
                self.dropped += 1
                self._failed = True
                if old:
                    self._waiting[write.key] = write.removal()
                    self._bytes -= _size(old)
                else:
                    self._owe(write)
            else:
                self._waiting[write.key], self._bytes = write, size
            self._wake()
            return not dropped

    def release(self, lease: str) -> None:
        """Give up a lease once the writes before it have landed."""
        with self.lock:
            self._leases[lease] = self._taken + len(self._waiting)
            self._wake()

    def flush(self, timeout: float | None) -> bool:
        """Wait for what is queued now. False if a write has been lost since the last flush."""
        with self.lock:
            goal = self._taken + len(self._waiting)
            self._flushing += 1
            self._changed.notify_all()
            try:
                done = self._changed.wait_for(
                    lambda: self._stopped or self._settled >= goal, timeout
                )
            finally:
                self._flushing -= 1
            failed, self._failed = self._failed, False
            return done and not failed and not self._owed

    def stop(self) -> None:
        """Have `run` send what is left and return."""
        with self.lock:
            self._stopping, self._retry_at = True, 0.0
            self._changed.notify_all()

    def run(self) -> None:
        while not self._stopped:
            writes, leases = self._take()
            was_stopping = self._stopping
            outcome = self._send(writes, leases) if writes or leases else True
            with self.lock:
                self._sending, self._settled = {}, self._taken
                self._failed |= bool(writes) and not outcome
                if outcome is None:
                    self._retry_at = 0.0 if self._stopping else time.monotonic() + _RETRY_SECONDS
                    for write in writes:
                        self._owe(write)
                # When stopping, one failure is enough: the caller is not kept waiting for more.
                if self._stopping and (
                    not (self or self._leases) or (was_stopping and outcome is None)
                ):
                    self.dropped += len(self._waiting)
                    self._stopped = True
                self._changed.notify_all()

    def _owe(self, write: Write) -> None:
        if write.replaces and (later := self._waiting.get(write.key)):
            self._waiting[write.key] = later._replace(replaces=True)
        elif write.replaces and len(self._owed) < MAX_REMOVALS:
            self._owed[write.key] = write.removal()

    def _owes_now(self) -> bool:
        return bool(self._owed) and time.monotonic() >= self._retry_at

    def _wake(self) -> None:
        if self._asleep:
            self._asleep = False
            self._changed.notify_all()

    def _take(self) -> tuple[list[Write], list[str]]:
        with self.lock:
            while not (self._waiting or self._leases or self._stopping or self._owes_now()):
                self._asleep = True
                self._changed.wait(self._retry_at - time.monotonic() if self._owed else None)
            self._asleep = False
            if not (self._flushing or self._stopping or self._leases or len(self) >= _BATCH_WRITES):
                self._changed.wait(_GATHER_SECONDS)
            if self._owes_now():
                for key in list(itertools.islice(self._owed, _BATCH_WRITES)):
                    self._sending[key] = self._owed.pop(key)
            size = 0
            for key in list(itertools.islice(self._waiting, _BATCH_WRITES)):
                self._sending[key] = write = self._waiting.pop(key)
                self._taken += 1
                if (size := size + _size(write)) >= _BATCH_BYTES:
                    break
            self._bytes -= size
            leases = [lease for lease, after in self._leases.items() if after <= self._taken]
            for lease in leases:
                del self._leases[lease]
            return list(self._sending.values()), leases
