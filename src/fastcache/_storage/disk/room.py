"""Keeping the file and its write-ahead log within their limit.

A part of the limit is set aside for the log, which is emptied whenever it passes a threshold. Every
transaction is small enough to fit in the rest of that part. Removing an entry counts as much as
writing it, since its pages are overwritten with zeros.
"""

import json
import random
import sqlite3
import time
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from .connection import Connection, listed
from .file import FAILURES, patiently
from .rows import PAGE, Damaged, key_of

R = TypeVar("R")

ROWS_AT_A_TIME = 1000
_MIB = 1024 * 1024
_INDEX_BYTES = 12 * PAGE  # the other pages that one row may change
_SAMPLE = 8  # entries that are weighed for each that is evicted
_RUNS = 16


class Removed(NamedTuple):
    keys: list[str]  # of those that had not expired
    size: int
    is_all: bool


def log_bytes(size: int) -> int:
    """What writing or removing a row of this size may add to the log."""
    return size + size // 32 + _INDEX_BYTES


class Room:
    def __init__(self, connection: Connection, max_bytes: int) -> None:
        self._connection = connection
        for_log = min(max_bytes // 4, 256 * _MIB)
        self._threshold = min(for_log // 16, 16 * _MIB)
        # A transaction may write this much, and remove as much.
        self.step_bytes = for_log * 5 // 16
        self.event_bytes = min(max_bytes // 64, 16 * _MIB)
        shared_index = 32 * 1024 + for_log // 128
        self._file_pages = (max_bytes - for_log - shared_index) // PAGE
        self._pages = self._file_pages - 2 * self.event_bytes // PAGE - 16
        self.evictions = 0
        # When the log starts again, its file is cut back to this. A longer file needs a checkpoint.
        connection.settings = f"PRAGMA journal_size_limit = {self._threshold}"

    def transact(self, work: Callable[[sqlite3.Connection], R], patience: float) -> R:
        """Run it with the file to itself."""

        def in_transaction(db: sqlite3.Connection) -> R:
            try:
                self._begin(db)
                result = work(db)
                db.execute("COMMIT")
                return result
            finally:
                if db.in_transaction:
                    db.execute("ROLLBACK")

        def attempt() -> R:  # the connection is free between attempts, so that a fork need not wait
            if not connection.lock.acquire(timeout=patience):
                raise BlockingIOError("the file is locked")
            try:
                connection.follow_path()
                return connection.run(in_transaction)
            finally:
                connection.lock.release()

        connection = self._connection
        return patiently(patience, attempt)

    def _begin(self, db: sqlite3.Connection) -> None:
        db.execute("BEGIN IMMEDIATE")
        while self._connection.file.log_size() > 2 * self._threshold:
            db.execute("ROLLBACK")
            _checkpoint(db, "PASSIVE", "TRUNCATE")
            db.execute("BEGIN IMMEDIATE")

    def empty_log(self, patience: float) -> None:
        run = self._connection.run
        patiently(patience, lambda: run(lambda db: _checkpoint(db, "PASSIVE", "TRUNCATE")))

    def tidy(self, is_idle: bool = False) -> None:
        """Between transactions, so that the next one need not wait for it."""
        try:
            if self._connection.file.log_size() > self._threshold:
                self._connection.run(lambda db: _checkpoint(db, "PASSIVE", "RESTART"))
            elif is_idle and self._connection.db:  # so that a purge finds little left to do
                self._connection.run(lambda db: _checkpoint(db, "PASSIVE"))
        except FAILURES:
            pass  # the next transaction that needs it to be done reports why it cannot be

    def make(self, db: sqlite3.Connection, size: int) -> bool:
        """Return whether there is room for this much. If not, make some: commit, and ask again.

        With nothing left to remove, the answer is yes.
        """
        pages, free = db.execute(
            "SELECT * FROM pragma_page_count, pragma_freelist_count"
        ).fetchone()
        lacking = (pages - free - self._pages) * PAGE + size
        if lacking > 0:
            wanted = lacking + min(self._pages * PAGE // 128, 2 * _MIB)
            return not (self._expire(db, wanted) or self._evict(db, wanted))
        if pages > self._file_pages:  # it was written under a higher limit
            for _ in range(min(self.step_bytes // log_bytes(PAGE), pages - self._file_pages, 256)):
                db.execute("PRAGMA incremental_vacuum(1)").fetchall()
            return False
        return True

    def _expire(self, db: sqlite3.Connection, wanted: int) -> bool:
        source = "SELECT rowid AS id, * FROM entries WHERE deadline <= :now"
        return self.remove(db, source, {}, wanted).size > 0

    def _evict(self, db: sqlite3.Connection, wanted: int) -> bool:
        """The sample is some runs of neighbours, so that the victims lie in few pages."""
        count = min(wanted // PAGE // 2 + 1, ROWS_AT_A_TIME)
        source = """
            SELECT rowid AS id, * FROM entries WHERE rowid IN (
              SELECT DISTINCT entries.rowid FROM json_each(:places) CROSS JOIN entries
              WHERE entries.rowid IN (
                SELECT rowid FROM entries WHERE rowid >= CAST(
                  (SELECT min(rowid) FROM entries) * (1 - value) + (SELECT max(rowid) FROM entries) * value
                AS INTEGER) LIMIT :run
              ) ORDER BY weight / (max(:now - used, 0) + 0.001) LIMIT :count
            )"""
        places = json.dumps([(n + random.random()) / _RUNS for n in range(_RUNS)])
        values = {"places": places, "run": _SAMPLE * count // _RUNS + 1, "count": count}
        removed = self.remove(db, source, values, wanted)
        self.evictions += len(removed.keys)
        return removed.size > 0

    def remove(
        self,
        db: sqlite3.Connection,
        source: str,
        values: dict[str, Any],
        wanted: float = float("inf"),
    ) -> Removed:
        """Remove as many of a query's entries as one transaction may, or as free `wanted` bytes.

        The query gives each one's rowid as `id`.
        """
        rows = listed(
            db,
            "json_array(id, size, name)",
            f"""SELECT id, length(data) + length(name) AS size,
                  CASE WHEN deadline > :now THEN hex(name) END AS name
                FROM ({source}) LIMIT {ROWS_AT_A_TIME}""",
            values | {"now": time.time()},
        )
        count = freed = logged = 0
        for _, size, _ in rows:
            logged += log_bytes(size or 0)
            if count and (logged > self.step_bytes or freed >= wanted):
                break
            count, freed = count + 1, freed + (size or 0) + 1
        query = "DELETE FROM entries WHERE rowid IN (SELECT value FROM json_each(?))"
        if (
            count
            and db.execute(query, [json.dumps([r[0] for r in rows[:count]])]).rowcount != count
        ):
            raise Damaged("an index and its table disagree")
        keys = [key_of(bytes.fromhex(name)) for _, _, name in rows[:count] if name is not None]
        return Removed(keys, freed, count == len(rows) < ROWS_AT_A_TIME)


def _checkpoint(db: sqlite3.Connection, *modes: str) -> None:
    """PASSIVE does most of the work, and keeps no writer out. The others start the log again."""
    for mode in modes:
        is_blocked = db.execute(f"PRAGMA wal_checkpoint({mode})").fetchone()[0]
    if is_blocked:
        raise BlockingIOError("the file is locked")
