"""The bounded queue of writes to a second tier."""

import itertools
import threading
import time
from collections.abc import Callable

from .._base.fork import ForkAware
from .._core import Entry
from .memory import Overtaken
from .runners import Signal

MAX_WRITES = 50_000
MAX_BYTES = 128 * 1024 * 1024
MAX_REMOVALS = 100_000
_BATCH_WRITES, _BATCH_BYTES = 1000, 8 * 1024 * 1024
# A batch costs little more than one write. So a lone write goes at once, but batches keep this far
# apart, unless somebody waits for one or it replaces a value.
_SPACING_SECONDS = 0.02
_RETRY_SECONDS = 0.25


class Write:
    """With no entry it is a removal if it `replaces`, and else only ends a provider call."""

    __slots__ = ("entry", "is_stored", "key", "replaces", "token", "waiters")

    def __init__(
        self, key: str, entry: Entry | None, token: bytes | None = None, replaces: bool = False
    ) -> None:
        self.key, self.entry, self.token = key, entry, token
        self.replaces = replaces  # whether any old value must go, from every process
        self.is_stored = False  # set by the tier
        self.waiters: tuple[Signal[bool | Exception], ...] = ()  # told that, or what went wrong


def _size(write: Write | None) -> int:
    return len(write.entry.data) if write and write.entry else 0


class WriteQueue(ForkAware):
    """The last write to each key, in order. One thread takes a batch, sends it and settles it.

    A write that replaces a value is not forgotten when it fails or finds the queue full. It is
    owed, as a removal of the old value, and tried again until the tier takes it. Until then, the
    old value counts as changing, so that this process does not read it back.
    """

    def __init__(self, overtaken: Overtaken) -> None:
        super().__init__()
        self._overtaken = overtaken
        self._is_stopping = self._was_stopping = self.is_stopped = False
        self.dropped = 0
        self.after_fork()

    def after_fork(self) -> None:
        """The parent sends what it queued."""
        self._changed = threading.Condition(self.lock)
        self._waiting: dict[str, Write] = {}
        self._owed: dict[str, None] = {}
        self._sending = self._bytes = self._taken = self._settled = 0
        self._hurry_until = 0  # up to this count of writes, somebody is waiting
        self._send_at = self._retry_at = 0.0
        self._is_idle = self._has_lost = self._is_paying = False

    def __len__(self) -> int:
        return len(self._waiting) + self._sending + len(self._owed)

    def put(self, write: Write) -> bool:
        """Return False if the queue is full or has stopped. A write with a waiter always fits."""
        with self.lock:
            if self.is_stopped:
                return False
            key, old = write.key, self._waiting.get(write.key)
            if not (write.entry or write.replaces):
                if old or key in self._owed:
                    return True  # that one will end the call too
            elif key in self._owed or (old and old.replaces):
                self._owed.pop(key, None)
                write.replaces = True
            elif write.replaces:
                self._overtaken.begin_change([key])
            size = self._bytes + _size(write) - _size(old)
            is_full = size > MAX_BYTES or (not old and len(self._waiting) >= MAX_WRITES)
            if is_dropped := is_full and bool(self._waiting) and not write.waiters:
                self._drop(write, old)
            else:
                self._waiting[key], self._bytes = write, size
                if old:
                    write.waiters += old.waiters
            if write.waiters or write.replaces:
                self._hurry()
            elif self._is_idle or len(self._waiting) == _BATCH_WRITES:
                self.wake()
            return not is_dropped

    def _drop(self, write: Write, old: Write | None) -> None:
        self.dropped += write.entry is not None
        self._has_lost |= write.entry is not None
        if old and write.replaces:
            self._bytes -= _size(old)
            old.entry, old.replaces = None, True
        elif write.replaces:
            self._owe(write.key)

    def _owe(self, key: str) -> None:
        """The key is counted as changing once, and that passes to whatever now stands for it."""
        if (later := self._waiting.get(key)) and not later.replaces:
            later.replaces = True
        elif later or key in self._owed or len(self._owed) >= MAX_REMOVALS:
            self._overtaken.end_change([key])
        else:
            self._owed[key] = None

    def _owes_now(self) -> bool:
        return bool(self._owed) and time.monotonic() >= self._retry_at

    def _hurry(self) -> int:
        self._hurry_until = self._taken + len(self._waiting)
        self.wake()
        return self._hurry_until

    def wake(self) -> None:
        with self.lock:
            self._is_idle = False
            self._changed.notify_all()

    def flush(self, timeout: float | None) -> bool:
        """Wait for what is queued now. False if a write has been lost since the last flush."""
        with self.lock:
            goal = self._hurry()

            def is_done() -> bool:
                return self.is_stopped or not (
                    self._settled < goal or self._is_paying or self._owes_now()
                )

            done = self._changed.wait_for(is_done, timeout)
            has_lost, self._has_lost = self._has_lost, False
            return done and not has_lost and not self._owed

    def stop(self) -> None:
        """It stops once it is empty. After a failure, it tries only what is owed, and that once."""
        with self.lock:
            self._is_stopping, self._retry_at = True, 0.0
            self.wake()

    def take(self, seconds_to_chores: Callable[[], float]) -> list[Write]:
        """The next batch. It is empty if the sender's other work has come due first."""
        with self.lock:
            while not self._is_stopping:
                now = time.monotonic()
                wait = min(seconds_to_chores(), self._retry_at - now if self._owed else 1.0)
                if self._waiting:
                    is_urgent = (
                        self._hurry_until > self._taken or len(self._waiting) >= _BATCH_WRITES
                    )
                    wait = 0 if is_urgent else min(wait, self._send_at - now)
                elif now < self._send_at:  # no write need wake this thread before then
                    wait = min(wait, self._send_at - now)
                if wait <= 0:
                    break
                self._is_idle = now >= self._send_at
                self._changed.wait(wait)
            self._is_idle, now = False, time.monotonic()
            self._is_paying = self._owes_now()
            if self._is_paying:  # alone, since a full tier takes only these
                keys = list(itertools.islice(self._owed, _BATCH_WRITES))
                batch = [Write(key, self._owed.pop(key), replaces=True) for key in keys]
            else:
                batch = self._take_waiting()
            self._sending, self._was_stopping = len(batch), self._is_stopping
            if batch:
                self._send_at = now + _SPACING_SECONDS
            return batch

    def _take_waiting(self) -> list[Write]:
        batch, size = [], 0
        for key in list(itertools.islice(self._waiting, _BATCH_WRITES)):
            batch.append(write := self._waiting.pop(key))
            if (size := size + _size(write)) >= _BATCH_BYTES:
                break
        self._bytes -= size
        self._taken += len(batch)
        return batch

    def settle(self, batch: list[Write], error: Exception | None) -> None:
        with self.lock:
            if error and self._was_stopping:
                self.dropped += sum(write.entry is not None for write in self._waiting.values())
                batch, self._waiting = [*batch, *self._waiting.values()], {}
            replaced = [write.key for write in batch if write.replaces]
            if error:
                self._has_lost |= any(write.entry for write in batch)
                if self._is_paying and not self._is_stopping:
                    self._retry_at = time.monotonic() + _RETRY_SECONDS
                for key in replaced:
                    self._owe(key)
            elif replaced:
                self._overtaken.end_change(replaced)
            gives_up = error is not None and self._was_stopping and self._is_paying
            self._sending, self._settled, self._is_paying = 0, self._taken, False
            self.is_stopped = self._is_stopping and (gives_up or not self)
            self._changed.notify_all()
        for write in batch:
            for waiter in write.waiters:
                waiter.set_result(error or write.is_stored)
