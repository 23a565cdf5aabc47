"""Changes to the file: a batch of writes, an erasure, and the record of what has been read.

A transaction that writes first catches up on the log. It has the file to itself, so it knows of
every erasure that could make an answer stale.
"""

import json
import sqlite3
import time
from collections.abc import Iterator

from ..calls import Calls
from ..memory import Memory
from ..queue import Write
from ..tags import NO_TAG, Tags, Target
from .claims import Claims
from .connection import insert, listed
from .events import Events
from .room import ROWS_AT_A_TIME, Room, log_bytes
from .rows import PAGE, Row, Space, name_of, seal

PATIENCE = 5  # seconds
_IN_SLOTS = "SELECT rowid AS id, * FROM entries WHERE slot IN (SELECT value FROM json_each(:slots))"

Owner = tuple[int, int, bytes, bytes, bytes, bytes]
Sealed = tuple[Write, int, Row | None]  # with its slot. An entry that is too large has no row


class Writes:
    def __init__(
        self, space: Space, room: Room, events: Events, claims: Claims, memory: Memory, calls: Calls
    ) -> None:
        self._space, self._room, self._events = space, room, events
        self._claims, self._memory, self._calls = claims, memory, calls
        self.too_large = 0

    def send(self, writes: list[Write]) -> None:
        held, owners = self._claims.held, dict[object, Owner]()
        writes = [write for write in writes if write.entry or write.replaces or write.key in held]
        for part in self._parts(writes, owners):
            stored = None
            while stored is None:
                stored = self._room.transact(lambda db, p=part: self._fill(db, p, owners), PATIENCE)  # type: ignore[misc]
            for write, slot, row in part:
                write.is_stored = row is not None and stored.get(slot) is row
                if write.entry and row and not write.is_stored:
                    self._memory.entries.discard(write.entry)

    def _parts(self, writes: list[Write], owners: dict[object, Owner]) -> Iterator[list[Sealed]]:
        """As many at a time as one transaction may write."""
        space, limit, now = self._space, self._room.step_bytes, self._memory.entries.now()
        part, size = list[Sealed](), 0
        for write in writes:
            slot, row = space.slot(name := name_of(write.key)), None
            if entry := write.entry:
                if (whose := (entry.scope, entry.model)) not in owners:
                    owners[whose] = space.owner(entry)
                row = seal(slot, owners[whose][0], name, entry, now)
                if log_bytes(len(row.data) + len(name)) > limit:
                    row, self.too_large = None, self.too_large + 1
            needed = log_bytes(len(row.data) + len(name) if row else 0)
            if part and size + needed > limit:
                yield part
                part, size = [], 0
            part.append((write, slot, row))
            size += needed
        if part:
            yield part

    def _fill(
        self, db: sqlite3.Connection, part: list[Sealed], owners: dict[object, Owner]
    ) -> dict[int, Row] | None:
        """Return the rows that were stored, by slot. None if it only made way, and must go again."""
        self._events.catch_up(db)
        is_stale, room = self._memory.is_stale, self._room
        rows = {slot: row for w, slot, row in part if row and w.entry and not is_stale(w.entry)}
        size = sum([len(row.data) + len(row.name) + PAGE for row in rows.values()])
        if rows and not room.make(db, size):
            return None
        replaced = {slot for write, slot, _ in part if write.replaces}
        values = {"slots": json.dumps([*rows.keys() | replaced]), "now": time.time()}
        found = listed(db, "json_array(slot, deadline > :now)", _IN_SLOTS, values)
        outdated = []
        for slot, is_live in found:
            if is_live and slot not in replaced:
                del rows[slot]  # the first answer wins
            else:
                outdated.append(slot)
        if outdated and not room.remove(db, _IN_SLOTS, {"slots": json.dumps(outdated)}).is_all:
            return None
        used = {row.owner for row in rows.values()}
        insert(db, "INSERT OR IGNORE INTO owners", [o for o in owners.values() if o[0] in used])
        insert(db, "INSERT INTO entries", list(rows.values()))
        active = self._calls.active
        self._claims.end(db, [w.key for w, _, _ in part if w.entry or w.key not in active])
        if replaced:
            self._events.announce(db, [write.key for write, _, _ in part if write.replaces])
        return rows

    def erase(self, target: Target) -> set[str]:
        """Return the keys that had entries."""
        if isinstance(target, Tags):
            tags = {name: tag for name, tag in target._asdict().items() if tag != NO_TAG}
            # A `+` keeps SQLite off an index, so that it takes the first tag's, which is narrowest.
            tests = [f"{'+' * bool(n)}{name} = :{name}" for n, name in enumerate(tags)]
            source = f"""SELECT entries.rowid AS id, entries.* FROM owners CROSS JOIN entries USING (owner)
                         WHERE {" AND ".join(["space = :space", "entries.rowid <= :newest", *tests])}"""
            removed = self._erase(target, source, {"space": self._space.number, **tags})
            self._room.empty_log(PATIENCE)
            return removed
        removed = set()
        for start in range(0, len(target), ROWS_AT_A_TIME - 1):
            keys = target[start : start + ROWS_AT_A_TIME - 1]
            removed |= self._erase(keys, _IN_SLOTS, {"slots": json.dumps(self._space.slots(keys))})
        return removed

    def _erase(self, target: Target, source: str, values: dict[str, object]) -> set[str]:
        """If it takes several transactions, the last tells those who have copied an entry meanwhile."""
        removed, is_first, is_all = set[str](), True, False

        def step(db: sqlite3.Connection) -> tuple[list[str], bool]:
            if is_first:  # what is written from here on has heard of the erasure, and may stay
                (values["newest"],) = db.execute("SELECT max(rowid) FROM entries").fetchone()
            keys, _, is_last = self._room.remove(db, source, values)
            if is_first or is_last:
                self._events.announce(db, target, only_copies=not is_first)
            return keys, is_last

        while not is_all:
            keys, is_all = self._room.transact(step, PATIENCE)
            removed.update(keys)
            is_first = False
            if not is_all:
                self._room.tidy()
                time.sleep(0.002)  # so that other writers get a turn
        return removed

    def note_reads(self, slots: list[int]) -> None:
        count = max(min(self._room.step_bytes // log_bytes(0), ROWS_AT_A_TIME), 1)
        query = """UPDATE entries SET weight = weight + gain, used = ?
                   WHERE slot IN (SELECT value FROM json_each(?))"""
        for start in range(0, len(slots), count):
            values = time.time(), json.dumps(slots[start : start + count])
            self._room.transact(lambda db, v=values: db.execute(query, v), PATIENCE)  # type: ignore[misc]
