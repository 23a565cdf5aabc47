"""The invalidation log: a Redis stream that every process follows.

Unlike pub/sub, a stream keeps what a disconnected process missed. A process has missed nothing for
as long as the last event that it read is still there, unchanged. If not, the log was trimmed past
it, lost, or rolled back by a failover, and the process drops its memory tier.
"""

import heapq
import itertools
import json
import math
import time
from typing import Any

from ..._base.fork import ForkAware
from ..memory import Memory
from ..tags import EVERYTHING, NO_TAG, Tags, Target
from . import scripts
from .client import Client, Refusal
from .server import Command, Server

Row = list[Any]  # an event's id, and its field's name and value

_KEYS_PER_EVENT = 250
# Release 0.1.0 never announces that a change is done, so it is taken to be after each of these.
_REPEAT_SECONDS = 0.5, 5, 120


class InvalidationLog(ForkAware):
    def __init__(self, name: bytes, server: Server, memory: Memory) -> None:
        super().__init__()
        self._name, self._server, self._memory = name, server, memory
        self._last: Row | None = None  # every event up to this one has been applied
        self._serial = itertools.count()
        self._repeats: list[tuple[float, int, Target]] = []  # a heap, by when each is due
        self.losses = 0

    def announce(self, client: Client, target: Target, *, done: bool) -> None:
        """Have the other processes drop what the target covers. Once `done`, only their copies."""
        events: list[dict[str, Any]]
        if isinstance(target, Tags):
            events = [{name: tag.hex() for name, tag in target._asdict().items()}]
        else:
            starts = range(0, len(target), _KEYS_PER_EVENT)
            events = [{"keys": target[at : at + _KEYS_PER_EVENT]} for at in starts]
        events = [event | {"done": done} for event in events]
        client.run(lambda: [self._append(events[at : at + 8]) for at in range(0, len(events), 8)])

    def _append(self, events: list[dict[str, Any]]) -> Command:
        # Release 0.1.0 takes an id for a time in microseconds, and spares what it stored after
        # that. These lie far in the future, so it spares nothing. The clock only makes it likely
        # that a new log starts above a lost one, which wakes its followers sooner.
        least = 2**52 + time.time_ns() // 1000 % 2**51
        origin = {"origin": self._server.id.hex()}
        texts = (json.dumps(origin | {"serial": next(self._serial)} | event) for event in events)
        return b"EVAL", scripts.APPEND, 1, self._name, least, *texts

    def catch_up(self, client: Client, wait: float = 0) -> None:
        """Apply every event so far. With `wait`, first wait that long for a new one."""
        while True:
            if (last := self._last) is None:
                return self._join(client)
            commands: list[Command] = [(b"EVAL", scripts.EVENTS_FROM, 1, self._name, last[0])]
            if wait:  # the read is sent with it, and so answers as soon as the wait ends
                block = b"COUNT", 1, b"BLOCK", int(wait * 1000), b"STREAMS", self._name, last[0]
                commands.insert(0, (b"XREAD", *block))
            try:
                rows = client.run(commands.copy)[-1]
            except Refusal as refusal:
                if "UNBLOCKED" not in str(refusal):  # which says that the server's role changed
                    raise
                self._server.move()
            else:
                if self._absorb(last, rows):
                    return
            wait = 0

    def _absorb(self, last: Row, rows: list[Row]) -> bool:
        """Apply the events that were read from `last` on. False if they must be read again."""
        with self.lock:
            while self._repeats and self._repeats[0][0] <= time.monotonic():
                self._memory.invalidate(heapq.heappop(self._repeats)[2], made_at=-math.inf)
            if self._last is not None and rows[:1] == [last] and self._last in rows:
                for row in rows[rows.index(self._last) + 1 :]:
                    self._apply(row[1][1])
                    self._last = row
                return True
            if self._last is last:
                self._memory.invalidate(EVERYTHING)
                self._last = None
                self.losses += 1
                return False
            # Another thread has read on meanwhile. If it has read further than this, all is done.
            return bool(
                self._last and rows[:1] == [last] and _position(self._last) > _position(rows[-1])
            )

    def _join(self, client: Client) -> None:
        """Start from the log's end. What its events covered is unknown, so they cover everything."""
        (last,) = client.run(lambda: [(b"EVAL", scripts.LAST_EVENT, 1, self._name)])
        if is_new := last is None:
            (last,) = client.run(lambda: [self._append([{"keys": []}])])
        with self.lock:
            if has_joined := self._last is None and last is not None:
                if not is_new:
                    self._memory.invalidate(EVERYTHING)
                self._last = last
        if not has_joined:  # another thread has, or another process has just begun the log
            self.catch_up(client)

    def _apply(self, event: bytes) -> None:
        target: Target
        try:
            fields = json.loads(event)
            if fields.get("origin") == self._server.id.hex():
                return  # it was applied here when it was made
            if "keys" in fields:
                target = [str(key) for key in fields["keys"]]
            else:
                given = {"api_key": NO_TAG.hex(), "user": NO_TAG.hex()} | fields
                target = Tags._make(bytes.fromhex(given[name]) for name in Tags._fields)
        except (
            ValueError,
            LookupError,
            TypeError,
            AttributeError,
        ):  # from a later release, perhaps
            target, fields = EVERYTHING, {}
        self._memory.invalidate(target, -math.inf if fields.get("done") is True else None)
        for seconds in () if "done" in fields or not target else _REPEAT_SECONDS:
            heapq.heappush(self._repeats, (time.monotonic() + seconds, next(self._serial), target))


def _position(row: Row) -> int:
    return int(row[0].partition(b"-")[0])
