"""The file itself: whether it is ours, making it, and starting it afresh.

Only SQLite ever opens it, since closing any other descriptor would drop this process's locks on it.
"""

import contextlib
import os
import re
import sqlite3
import sys
import sysconfig
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TypeVar

from .rows import APPLICATION_ID, SCHEMA, VERSION, Damaged

if sys.platform != "win32":
    import fcntl

R = TypeVar("R")

# What a file can raise. With damaged text, Python's sqlite3 raises a ValueError.
FAILURES = sqlite3.Error, OSError, ValueError

# Without the GIL, a statement is freed by the thread that made it, some time after another has let
# it go. Kept ones would so outlive a connection's closing, and be freed in the middle of a fork.
_CACHED_STATEMENTS = 0 if sysconfig.get_config_var("Py_GIL_DISABLED") else 128
_SIDE_FILES = "-wal", "-shm"
_UNKNOWN_NAME = re.compile(r"^no such (column|table: (?!json_|pragma_))|unsupported file format")


class Refused(ValueError):
    """The path holds something that must be left alone."""


def code_of(error: BaseException) -> int:
    """SQLite's primary result code, or 0."""
    return getattr(error, "sqlite_errorcode", 0) & 255


def is_busy(error: BaseException) -> bool:
    return isinstance(error, BlockingIOError) or code_of(error) == sqlite3.SQLITE_BUSY


def is_damage(error: BaseException) -> bool:
    """Damage to a table's definition shows as a name that is unknown, or is not even text."""
    return (
        code_of(error) in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)
        or isinstance(error, Damaged | UnicodeDecodeError)
        or (code_of(error) == sqlite3.SQLITE_ERROR and bool(_UNKNOWN_NAME.search(str(error))))
    )


def patiently(seconds: float, attempt: Callable[[], R]) -> R:
    """Try again while a lock is held. SQLite's own pauses grow, and let a busy writer starve others."""
    deadline = time.monotonic() + seconds
    while True:
        try:
            return attempt()
        except (sqlite3.Error, BlockingIOError) as error:
            if not is_busy(error) or time.monotonic() > deadline:
                raise
        time.sleep(0.001)


class File:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        if not isinstance(path, str | os.PathLike):
            raise TypeError(f"path must be a str or a Path, not {type(path).__name__}")
        if os.fspath(path) in ("", ":memory:"):
            raise ValueError("path must name a file; leave it out to cache in memory alone")
        self.path = os.path.realpath(os.path.expanduser(path))
        self._uri = Path(self.path).as_uri()

    def inode(self, suffix: str = "") -> int | None:
        try:
            return os.stat(self.path + suffix).st_ino
        except FileNotFoundError:
            return None

    def side_inodes(self) -> list[int | None]:
        return list(map(self.inode, _SIDE_FILES))

    def log_size(self) -> int:
        return os.stat(self.path + "-wal").st_size

    def prepare(self, patience: float) -> None:
        """Make it if need be. Raise Refused unless it is ours."""
        with self._alone(patience):
            if not self._is_there():
                self._make()

    def open(
        self, patience: float, settings: str
    ) -> tuple[sqlite3.Connection, int | None, list[int | None]]:
        """A connection, with the inodes of the file and of its side files."""
        with self._alone(patience):
            if not self._is_there():
                self._make()
            db = sqlite3.connect(
                self._uri + "?mode=rw",
                timeout=0,
                isolation_level=None,
                check_same_thread=False,
                cached_statements=_CACHED_STATEMENTS,
                uri=True,
            )
            try:
                patiently(patience, lambda: self.check(db))
                db.executescript(
                    "PRAGMA synchronous = NORMAL; PRAGMA secure_delete = ON;"
                    "PRAGMA wal_autocheckpoint = 0; PRAGMA cache_size = -8192;"
                    "PRAGMA temp_store = MEMORY;" + settings
                )
                return db, self.inode(), self.side_inodes()
            except BaseException:
                db.close()
                raise

    def discard(self, inode: int | None, patience: float) -> None:
        """Remove a damaged file, unless another process has already."""
        with self._alone(patience):
            if self.inode() == inode and self._is_there():
                os.unlink(self.path)

    @contextlib.contextmanager
    def _alone(self, patience: float) -> Iterator[None]:
        """So that nobody pairs one file with the side files of another. Windows cannot remove an open one."""
        folder = Path(self.path).parent
        for each in reversed([folder, *folder.parents]):
            if not each.exists():
                each.mkdir(0o700, exist_ok=True)
        if sys.platform == "win32":
            yield
            return
        held = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
        try:
            patiently(patience, lambda: fcntl.flock(held, fcntl.LOCK_EX | fcntl.LOCK_NB))
            yield
        finally:
            os.close(held)

    def _is_there(self) -> bool:
        """False if it is absent or empty. It reads the header alone, and makes no side file."""
        if not os.path.exists(self.path):
            return False
        if not os.path.isfile(self.path):
            raise Refused(f"{self.path!r} is not a regular file")
        if not os.path.getsize(self.path):
            return False
        with contextlib.closing(sqlite3.connect(self._uri + "?immutable=1", uri=True)) as db:
            db.execute("PRAGMA writable_schema = ON")  # it may be short of pages that its log has
            self.check(db)
        return True

    def check(self, db: sqlite3.Connection) -> None:
        """Raise Refused unless it is ours, in this release's format."""
        try:
            (application,) = db.execute("PRAGMA application_id").fetchone()
            (version,) = db.execute("PRAGMA user_version").fetchone()
        except sqlite3.Error as error:
            if code_of(error) != sqlite3.SQLITE_NOTADB:
                raise
            application = version = None
        if application != APPLICATION_ID:
            raise Refused(f"{self.path!r} is not a fastcache file, so it is left as it is")
        if version != VERSION:
            raise Refused(f"{self.path!r} has format {version}, from a newer release of fastcache")

    def _make(self) -> None:
        """It appears whole or not at all."""
        draft = self.path + "-draft"
        for suffix in (*_SIDE_FILES, "-draft", *("-draft" + side for side in _SIDE_FILES)):
            Path(self.path + suffix).unlink(missing_ok=True)
        os.close(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600))
        with contextlib.closing(sqlite3.connect(draft, isolation_level=None)) as db:
            db.executescript("PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF;" + SCHEMA)
        held = os.open(draft, os.O_RDWR)
        try:
            os.fsync(held)
        finally:
            os.close(held)
        os.replace(draft, self.path)
