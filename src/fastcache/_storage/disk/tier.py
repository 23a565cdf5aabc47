"""A SQLite file as a second tier, and the threads behind it.

One sends the queue's writes and tends the provider calls. One follows the invalidation log, and
looks for the file again when it is away. Reads are done by their callers, since in SQLite's
write-ahead mode a reader waits for no writer.
"""

import contextlib
import itertools
import os
import sqlite3
import time
from collections.abc import Callable

from ..._base.errors import TierUnavailable
from ..._base.stats import Stats
from .. import at_exit
from ..memory import Memory
from ..queue import Write
from ..runners import Runner
from ..tags import Target
from ..tier import CALL, LOOK, NO_TOKEN, Intent, Miss, SecondTier, Stored
from .claims import Claims
from .connection import Connection
from .events import Events
from .file import FAILURES, File, Refused, is_busy, patiently
from .room import Room
from .rows import Space, name_of, unseal
from .status import Status, describe
from .writes import PATIENCE, Writes

_POLL_SECONDS, _RETRY_SECONDS, _OPENING_SECONDS = 0.01, 0.1, 0.5
_SIDE_FILE_POLLS = 5  # polls for each look at the side files
_READS_ON_A_LOOP = 64  # keys; more are read on a thread
_READS_NOTED = 1000  # each second. Eviction needs no more than a sample
_READ = "SELECT data FROM entries WHERE slot = ? AND name = ?"


class DiskTier(SecondTier):
    name = "disk"

    def __init__(
        self, path: str | os.PathLike[str], prefix: str, max_bytes: int, memory: Memory
    ) -> None:
        super().__init__(memory, PATIENCE)
        file = File(path)
        self._reader, self._follower, self._writer = (
            Connection(file, _OPENING_SECONDS) for _ in range(3)
        )
        self._space, self._status = Space(prefix), Status(file.path)
        self._room = room = Room(self._writer, max_bytes)
        self._events = events = Events(self._space, memory, room.event_bytes)
        self._claims = Claims(self._space, room, self._follower, events, self.calls)
        self._writes = Writes(self._space, room, events, self._claims, memory, self.calls)
        self._read_slots: set[int] = set()
        self._noted_at, self._reader_start, self._polls = 0.0, 0, itertools.count()
        try:
            with self._follower.lock:
                file.prepare(_OPENING_SECONDS)
        except Refused:
            raise
        except FAILURES:
            pass  # its first use warns of it

    @property
    def is_away(self) -> bool:
        return self._status.is_away

    def _watchers(self) -> list[Callable[[], None]]:
        return [self._follow_log]

    # Reading

    async def read(
        self, runner: Runner, keys: list[str], tags: bytes, intent: Intent
    ) -> list[Stored | Miss]:
        if (results := self._read_at_once(runner, keys)) is None:
            results = await runner.offload(lambda: self._read_locked(keys), self.workers)
        if intent is CALL and self._should_claim(results):
            is_called_for = await self._claims.claim(runner, self.workers, keys[0])
            results = await self.read(runner, keys, tags, LOOK)  # a call may have ended meanwhile
            if is_called_for and type(results[0]) is Miss:
                results[0] = Miss(is_called_for=True)
        return results

    def _read_at_once(self, runner: Runner, keys: list[str]) -> list[Stored | Miss] | None:
        """None if that would hold up an event loop."""
        lock, may_wait = self._reader.lock, not runner.is_async
        if not lock.acquire(may_wait):
            return None
        try:
            is_quick = may_wait or (len(keys) <= _READS_ON_A_LOOP and self._can_read())
            return self._read(keys) if is_quick else None
        finally:
            lock.release()

    def _can_read(self) -> bool:
        return self._reader.db is not None and self._reader_start == self._events.starts

    def _read_locked(self, keys: list[str]) -> list[Stored | Miss]:
        with self._reader.lock:
            return self._read(keys)

    def _read(self, keys: list[str]) -> list[Stored | Miss]:
        results: list[Stored | Miss] = []
        reader = self._reader
        for key in keys:
            slot, stored = self._space.slot(name := name_of(key)), None
            try:
                if not self._can_read():
                    reader.close()
                    self._reader_start = self._events.starts
                    self._cursor = reader.open().cursor()
                row = self._cursor.execute(_READ, (slot, name)).fetchone()
                stored = row and unseal(slot, row[0])
            except FAILURES as error:
                self._read_failed(key, error)
                if reader.db is None:
                    return [NO_TOKEN] * len(keys)
            if stored and len(self._read_slots) < _READS_NOTED:
                self._read_slots.add(slot)
            results.append(stored or NO_TOKEN)
        return results

    def _read_failed(self, key: str, error: Exception) -> None:
        """If the damage is to the file and not to the row, the removal meets it and mends it."""
        self._counters.add("errors")
        if self._reader.db and not is_busy(error):
            self._counters.add("damaged")
            self.queue.put(Write(key, None, replaces=True))

    def _should_claim(self, results: list[Stored | Miss]) -> bool:
        """After the first key come a batch's inputs. If those are all here, there will be no call."""
        is_missing, *inputs = [type(result) is Miss for result in results]
        return is_missing and (not inputs or any(inputs)) and not self._status.refuses_writes

    # Changing

    def erase(self, target: Target) -> set[str]:
        try:
            self.start()
            return self._writes.erase(target)
        except FAILURES as error:
            self._status.wrote(error)
            raise _unavailable("the invalidation", error) from None
        finally:
            self._release_if_closed()

    def _send(self, batch: list[Write]) -> Exception | None:
        try:
            if self.is_away:
                return _unavailable("the write", OSError(0, "it is unavailable"))
            self._writes.send(batch)
        except Exception as error:
            self._status.wrote(error)
            return _unavailable("the write", error)
        if any(write.is_stored for write in batch):
            self._status.wrote(None)
        return None

    def _tidy(self, is_idle: bool) -> None:
        if self._read_slots and (self._is_closed or time.monotonic() - self._noted_at > 1):
            with self._reader.lock:
                slots, self._read_slots = list(self._read_slots), set()
            self._noted_at = time.monotonic()
            if not self._status.refuses_writes:
                self._writes.note_reads(slots)
        self._room.tidy(is_idle)

    def _poll_calls(self, keys: list[str], renews: bool) -> set[str]:
        return self._claims.poll(keys, renews)

    # Watching

    def _follow_log(self) -> None:
        while True:
            try:
                self._look()
                self._status.reached(None)
            except Exception as error:
                self._status.reached(error)
                self._disconnect()
            self._note_contact()
            if self._closing.wait(_RETRY_SECONDS if self.is_away else _POLL_SECONDS):
                break
        self._threads[0].join()
        self._disconnect()
        at_exit.closers.discard(self.close_now)

    def _look(self) -> None:
        follower = self._follower
        db, before = follower.db, (follower.inode, self._events.starts)
        if follower.is_replaced() or next(self._polls) % _SIDE_FILE_POLLS == 0:
            follower.follow_path()
        patiently(_OPENING_SECONDS, lambda: follower.run(self._events.catch_up))
        if db and db is not follower.db and before != (follower.inode, self._events.starts):
            self._status.started_afresh()
        if self._reader.db and not self._can_read():
            self._reader.close()  # so that a removed file's space is freed

    def health(self) -> Stats:
        """Try a write, so that a full or locked file is not ok."""
        start = time.perf_counter()
        try:
            self._room.transact(lambda db: self._events.announce(db, []), _OPENING_SECONDS)
        except FAILURES as error:
            return {"ok": False, "error": describe(error), "latency": None}
        finally:
            self._release_if_closed()
        return {"ok": True, "error": None, "latency": time.perf_counter() - start}

    def stats(self) -> Stats:
        return super().stats() | {
            "errors": self._status.errors + self._claims.errors + self._counters["errors"],
            "lost_logs": self._events.losses,
            "damaged": self._counters["damaged"],
            "evictions": self._room.evictions,
            "too_large": self._writes.too_large,
        }

    # Ending

    def _disconnect(self) -> None:
        for connection in (self._reader, self._follower, self._writer):
            with contextlib.suppress(sqlite3.Error):
                connection.close()

    def _release_if_closed(self) -> None:
        if self._is_closed:
            self._writer.close()


def _unavailable(what: str, error: Exception) -> TierUnavailable:
    return TierUnavailable(f"{what} did not reach the cache file ({describe(error)})")
