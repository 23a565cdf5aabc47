"""Which process is calling the provider for a key. A claim that is not renewed lapses."""

import asyncio
import json
import sqlite3
import time
from concurrent.futures import Executor

from ..._base.fork import ForkAware
from ..calls import LEASE_SECONDS, Calls
from ..runners import Runner
from .connection import Connection, listed
from .events import Events
from .file import FAILURES
from .room import Room
from .rows import Space

_PATIENCE = 0.25  # seconds, after which a request calls without a claim
_ASKED = "(SELECT value FROM json_each(:slots))"
_IS_LIVE = f"until BETWEEN :now AND :now + {2 * LEASE_SECONDS}"


class _Batch:
    """The claims that an event loop asks for while its last ones are being made."""

    def __init__(self, after: "_Batch | None") -> None:
        self.keys: list[str] = []
        self.is_open, self.after = True, after
        self.task: asyncio.Task[set[str]]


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
        self._batches: dict[asyncio.AbstractEventLoop, _Batch] = {}
        self.errors = 0

    async def claim(self, runner: Runner, pool: Executor, key: str) -> bool:
        """Try to, and return whether another process has."""
        if not runner.is_async:
            return key in self._claim_now([key])
        batch = self._batches.get(loop := asyncio.get_running_loop())
        if batch is None or not batch.is_open or batch.task.done():
            batch = self._batches[loop] = _Batch(batch)
            batch.task = asyncio.Task(self._send(batch, runner, pool), loop=loop)  # never eager
        batch.keys.append(key)
        return key in await asyncio.shield(batch.task)

    async def _send(self, batch: _Batch, runner: Runner, pool: Executor) -> set[str]:
        loop = asyncio.get_running_loop()
        try:
            if batch.after:
                await asyncio.wait([batch.after.task])
            batch.is_open, batch.after = False, None
            return await runner.offload(lambda: self._claim_now(batch.keys), pool)
        finally:
            if self._batches.get(loop) is batch:
                del self._batches[loop]

    def _claim_now(self, keys: list[str]) -> set[str]:
        try:
            return self._room.transact(lambda db: self._claim(db, keys), _PATIENCE)
        except FAILURES:
            self.errors += 1
            return set()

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
        made = db.execute(
            f"""INSERT OR IGNORE INTO calls
                SELECT value, :me, :now + {LEASE_SECONDS} FROM json_each(:slots)
                WHERE NOT EXISTS (SELECT 1 FROM entries WHERE slot = value AND deadline > :now)""",
            values,
        ).rowcount
        taken = set() if made == len(wanted) else self._taken(db, wanted)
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
