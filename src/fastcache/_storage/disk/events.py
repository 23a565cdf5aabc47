"""The invalidation log: a table that every process polls, and that a writer reads before it writes.

A process has missed nothing for as long as the last event that it read is still there. If not, the
table was trimmed past it or the file is another one, and the process drops its memory tier.
"""

import json
import math
import secrets
import sqlite3
import time
from typing import Any

from ..._base.fork import ForkAware
from ..memory import Memory
from ..tags import EVERYTHING, Tags, Target
from .connection import listed
from .rows import Space

_EVENT_OVERHEAD = 128  # bytes
_COMMIT_SECONDS = 1  # that may pass between an event's time and its being seen


class Events(ForkAware):
    def __init__(self, space: Space, memory: Memory, kept_bytes: int) -> None:
        super().__init__()
        self._space, self._memory, self._kept_bytes = space, memory, kept_bytes
        self._last: list[Any] | None = None  # the position and stamp of the last event applied
        self._looked_at = -math.inf
        self.losses = 0
        self.starts = 0  # a connection from before the last start may be to a file that is gone
        self.after_fork()

    def after_fork(self) -> None:
        self.origin = secrets.token_hex(8)

    def announce(
        self, db: sqlite3.Connection, target: Target, *, only_copies: bool = False
    ) -> None:
        """Have the other processes drop what the target covers, once this transaction commits."""
        event: dict[str, Any] = {"origin": self.origin}
        if not only_copies:
            event["time"] = time.perf_counter()
        if isinstance(target, Tags):
            text = json.dumps(event | {"tags": [tag.hex() for tag in target]})
        elif len(text := json.dumps(event | {"keys": target})) > self._kept_bytes // 2:
            return self.announce(db, EVERYTHING, only_copies=only_copies)
        # A position is the last one plus the event's size, so a range of them bounds the bytes.
        position = db.execute(
            "INSERT INTO events SELECT max(position) + ?, ?, ?, ? FROM events",
            [len(text) + _EVENT_OVERHEAD, secrets.token_hex(8), self._space.number, text],
        ).lastrowid
        db.execute("DELETE FROM events WHERE position < ? - ?", [position, self._kept_bytes])

    def catch_up(self, db: sqlite3.Connection) -> None:
        """Apply every event so far."""
        with self.lock:
            now, last = time.perf_counter(), self._last
            query = "SELECT position, stamp FROM events ORDER BY position DESC LIMIT 1"
            if (end := list(db.execute(query).fetchone() or ())) != last:
                self._last = (last and self._apply_from(db, last)) or self._start_over(end)
            self._looked_at = now

    def _apply_from(self, db: sqlite3.Connection, last: list[Any]) -> list[Any] | None:
        rows = listed(
            db,
            "json_array(position, stamp, CASE WHEN space = :space AND position > :last THEN event END)",
            "SELECT * FROM events WHERE position >= :last ORDER BY position",
            {"space": self._space.number, "last": last[0]},
        )
        if not rows or rows[0][:2] != last:
            return None
        for _, _, event in rows:
            if event is not None:
                self._apply(event)
        return rows[-1][:2]  # type: ignore[no-any-return]

    def _start_over(self, end: list[Any]) -> list[Any]:
        self.losses += self._last is not None
        self.starts += 1
        self._memory.invalidate(EVERYTHING)
        return end

    def _apply(self, text: str) -> None:
        try:
            event = json.loads(text)
            if event["origin"] == self.origin:
                return  # it was applied here when it was made
            target = (
                [str(key) for key in event["keys"]]
                if "keys" in event
                else Tags._make(map(bytes.fromhex, event["tags"]))
            )
            made_at = float(event.get("time", -math.inf))  # without one, it is only about copies
        except (ValueError, LookupError, TypeError):  # from a later release, perhaps
            target, made_at = EVERYTHING, math.inf
        # Work that began after the event, but before this poll, is good. A host's processes share
        # the monotonic clock, but its word is taken only if it falls between this poll and the last.
        now = time.perf_counter()
        if made_at != -math.inf and not self._looked_at - _COMMIT_SECONDS <= made_at <= now:
            made_at = now
        self._memory.invalidate(target, made_at=made_at)
