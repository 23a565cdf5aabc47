"""One connection to the file. It opens when it is needed, and closes before a fork.

SQLite keeps a table of its process's locks, so a child that inherited even an idle connection would
believe that it held them.

Each call into SQLite lets go of the GIL, and a busy thread may then keep that for 5 ms. So a batch
is a few statements, whose lists go in and out as JSON, and not one for each row.
"""

import contextlib
import json
import os
import sqlite3
import threading
import weakref
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from ..._base.fork import ForkAware
from .file import FAILURES, File, is_damage

R = TypeVar("R")

_every = weakref.WeakSet["Connection"]()
_making = threading.RLock()
_paused: list["Connection"] = []


class Connection(ForkAware):
    def __init__(self, file: File, patience: float) -> None:
        super().__init__()
        self.file, self.patience = file, patience
        self.db: sqlite3.Connection | None = None
        self.settings = ""  # statements for each opening
        self.inode: int | None = None
        self._side_inodes: list[int | None] = []
        with _making:
            _every.add(self)

    def run(self, work: Callable[[sqlite3.Connection], R]) -> R:
        """If the file proves to be damaged, it is started afresh, and the work is tried once more."""
        with self.lock:
            try:
                return work(self.db or self.open())
            except FAILURES as error:
                if not is_damage(error):
                    raise
            self._discard()
            return work(self.open())

    def open(self) -> sqlite3.Connection:
        self.inode = self.file.inode()
        self.db, self.inode, self._side_inodes = self.file.open(self.patience, self.settings)
        return self.db

    def _discard(self) -> None:
        try:
            with contextlib.suppress(sqlite3.Error, UnicodeDecodeError):
                # A newer release's changes, which may be in the log only, are no damage.
                if self.db:
                    self.file.check(self.db)
            self.file.discard(self.inode, self.patience)
        finally:
            self.close()

    def is_replaced(self) -> bool:
        return self.db is not None and self.file.inode() != self.inode

    def follow_path(self) -> None:
        """Close if the file has been removed. If its log has, delete it, as it may lack erasures."""
        with self.lock:
            if self.is_replaced():
                self.close()
            elif self.db and self.file.side_inodes() != self._side_inodes:
                self._discard()

    def close(self) -> None:
        with self.lock:
            db, self.db = self.db, None
            if db:
                db.close()


def listed(db: sqlite3.Connection, row: str, source: str, values: Any = ()) -> list[Any]:
    """The rows of a query, each as the JSON that `row` makes of it."""
    query = f"SELECT json_group_array({row}) FROM ({source})"
    return json.loads(db.execute(query, values).fetchone()[0])  # type: ignore[no-any-return]


def insert(db: sqlite3.Connection, into: str, rows: Sequence[Sequence[Any]]) -> None:
    """In statements of a few sizes, so that SQLite compiles each only once."""
    while rows:
        count = max(size for size in (1, 2, 4, 8, 16, 32, 64, 128, 256, 1000) if size <= len(rows))
        marks = ",".join([f"({','.join('?' * len(rows[0]))})"] * count)
        db.execute(f"{into} VALUES {marks}", [value for row in rows[:count] for value in row])
        rows = rows[count:]


def _before_fork() -> None:
    _making.acquire()
    for connection in list(_every):
        connection.lock.acquire()
        _paused.append(connection)
        connection.close()


def _in_parent() -> None:
    while _paused:
        _paused.pop().lock.release()
    _making.release()


def _in_child() -> None:
    global _making
    _making = threading.RLock()
    _paused.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=_in_parent, after_in_child=_in_child)
