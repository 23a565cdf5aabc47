"""Which process is calling the provider for a key. A claim that is not renewed lapses."""

import json
import sqlite3
import time

from ..._base.fork import ForkAware
from ..calls import LEASE_SECONDS, Calls
from .connection import Connection, listed
from .events import Events
from .room import Room
from .rows import Space

_PATIENCE = 0.25  # seconds, after which a request calls without a claim
_ASKED = "(SELECT value FROM json_each(:slots))"
_IS_LIVE = f"until BETWEEN :now AND :now + {2 * LEASE_SECONDS}"


class Claim:
    is_anothers: bool | None = None  # until it is settled


class Claims(ForkAware):
    def __init__(
        self, space: Space, room: Room, poller: Connection, events: Events, calls: Calls
    ) -> None:
        super().__init__()
        self._space, self._room, self._poller = space, room, poller
        self._events, self._calls = events, calls
        self.after_fork()

    def after_fork(self) -> None:
        self.held: set[str] = set()  # it changes only inside a transaction
        self._asked: dict[str, Claim] = {}

    def ask(self, key: str) -> Claim:
        """Whoever next calls `is_anothers` settles all that have been asked, in one transaction."""
        with self.lock:
            return self._asked.setdefault(key, Claim())

    def is_anothers(self, key: str, outcome: Claim) -> bool:
        """Claim the key, or return True if another process has."""

        def claim(db: sqlite3.Connection) -> None:
            with self.lock:
                asked, self._asked = self._asked, {}
            taken = self._claim(db, list(asked)) if asked else ()
            for each, place in asked.items():
                place.is_anothers = each in taken

        try:
            if outcome.is_anothers is None:
                self._room.transact(claim, _PATIENCE)
        finally:
            with self.lock:
                if self._asked.get(key) is outcome:
                    del self._asked[key]
        return bool(outcome.is_anothers)

    def poll(self, keys: list[str], renews: bool) -> set[str]:
        """Return those that another process is calling for."""
        if renews and self.held.intersection(keys):
            self._room.transact(self._renew, _PATIENCE)
        return self._poller.run(lambda db: self._taken(db, keys))

    def end(self, db: sqlite3.Connection, keys: list[str]) -> None:
        if ended := self.held.intersection(keys):
            self.held -= ended
            query = f"DELETE FROM calls WHERE caller = :me AND slot IN {_ASKED}"
            db.execute(query, self._values(list(ended)))

    def _claim(self, db: sqlite3.Connection, keys: list[str]) -> set[str]:
        wanted = [key for key in keys if key in self._calls.active]  # some have been cancelled
        values = self._values(wanted)
        db.execute(f"DELETE FROM calls WHERE NOT {_IS_LIVE}", values)
        db.execute(
            f"""INSERT OR IGNORE INTO calls
                SELECT value, :me, :now + {LEASE_SECONDS} FROM json_each(:slots)
                WHERE NOT EXISTS (SELECT 1 FROM entries WHERE slot = value AND deadline > :now)""",
            values,
        )
        taken = self._taken(db, wanted)
        self.held.update(set(wanted) - taken)
        return taken

    def _renew(self, db: sqlite3.Connection) -> None:
        query = f"UPDATE calls SET until = :now + {LEASE_SECONDS} WHERE caller = :me AND slot IN {_ASKED}"
        self.end(db, [key for key in self.held if key not in self._calls.active])
        db.execute(query, self._values(list(self.held)))

    def _taken(self, db: sqlite3.Connection, keys: list[str]) -> set[str]:
        source = f"SELECT slot FROM calls WHERE slot IN {_ASKED} AND caller != :me AND {_IS_LIVE}"
        slots = set(listed(db, "slot", source, self._values(keys)))
        return {k for k, slot in zip(keys, self._space.slots(keys), strict=True) if slot in slots}

    def _values(self, keys: list[str]) -> dict[str, object]:
        slots = json.dumps(self._space.slots(keys))
        return {"slots": slots, "me": self._events.origin, "now": time.time()}
