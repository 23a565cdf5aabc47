"""What is wrong with the file, with one log line for each change of state."""

import logging
import sqlite3

from ..._base.fork import ForkAware
from .file import Refused, is_busy

log = logging.getLogger("fastcache")


def describe(error: BaseException) -> str:
    """SQLite's messages quote no value, and the system's at most a path."""
    if is_busy(error):
        return "it is locked"
    if isinstance(error, OSError):
        return error.strerror or type(error).__name__
    return str(error) if isinstance(error, sqlite3.Error | Refused) else type(error).__name__


class Status(ForkAware):
    def __init__(self, path: str) -> None:
        super().__init__()
        self._path, self.errors = path, 0
        self.is_away = self.refuses_writes = False

    def reached(self, error: BaseException | None) -> None:
        """The outcome of a look at the log."""
        if error or self.is_away:
            with self.lock:
                self.errors += error is not None
                was_away, self.is_away = self.is_away, error is not None
            if error and not was_away:
                self._warn(f"is unavailable ({describe(error)}); going on without it")
            elif was_away and not error:
                self._warn("is available again")

    def wrote(self, error: BaseException | None) -> None:
        """A full or locked file still serves reads."""
        with self.lock:
            self.errors += error is not None
            changed, self.refuses_writes = self.refuses_writes != bool(error), bool(error)
        if changed and not self.is_away:
            self._warn(f"refuses writes ({describe(error)})" if error else "accepts writes again")

    def started_afresh(self) -> None:
        self._warn("was removed, replaced or damaged; going on with a new one")

    def _warn(self, news: str) -> None:
        log.warning("the cache file %r %s", self._path, news)
