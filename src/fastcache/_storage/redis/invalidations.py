"""The invalidation log: a Redis stream that every process follows.

Unlike pub/sub, a stream keeps what a disconnected process missed. An event's position is Redis's
time in microseconds, and always grows. A process has missed nothing for as long as the last
event that it read is still in the stream. If that is gone, it drops its memory tier.
"""

import json
import math
import secrets
import time
from typing import Any

from ..._base.fork import ForkAware
from ..journal import Filter, Mark, Target
from ..memory import Local
from .client import Link, Refusal

KEYS_PER_EVENT = 250

# It keeps 4,096 events, or about 8 MB of large ones.
# XTRIM comes first because a full Redis lets a script finish once it has begun to write.
_APPEND = """
redis.call('XTRIM', KEYS[1], 'MAXLEN', '~', math.max(128, math.min(4096, math.floor(8e6 / #ARGV[1]))))
local now = redis.call('TIME')
local position = now[1] * 1000000 + now[2]
local last = redis.call('XREVRANGE', KEYS[1], '+', '-', 'COUNT', 1)[1]
if last then position = math.max(position, string.match(last[1], '%d+') + 1) end
redis.call('XADD', KEYS[1], string.format('%.0f-0', position), 'event', ARGV[1])
return position
"""
_READ = "return {redis.call('TIME'), redis.call('XRANGE', KEYS[1], ARGV[1], '+')}"
_BEGINNING = b'{"keys": []}'


class Log(ForkAware):
    def __init__(self, name: bytes, local: Local) -> None:
        super().__init__()
        self._name, self._local = name, local
        self._position: int | None = None  # every event up to here has been applied
        self._offset = math.inf  # Redis's clock less perf_counter(), in seconds
        self._origin = secrets.token_hex(8)
        self._heard = 0  # `listen` has applied the events up to here, ahead of the position
        self.losses = 0

    def after_fork(self) -> None:
        self._origin = secrets.token_hex(8)

    def append(self, link: Link, target: Target, times: list[float] | None = None) -> int:
        """Tell the other processes, and return the event's position.

        `times` says when each key was replaced, so that a later write elsewhere is not voided.
        """
        if self._position is None:
            self.catch_up(link)
        if isinstance(target, Filter):
            fields: dict[str, Any] = {"tenant": target.tenant.hex(), "model": target.model.hex()}
        else:
            fields = {"keys": target}
        if times:
            now = time.perf_counter()
            fields["ages"] = [max(int((now - since) * 1e6), 0) for since in times]
        event = json.dumps({"origin": self._origin, **fields})
        return int(link.call("EVAL", _APPEND, 1, self._name, event))

    def listen(self, link: Link, seconds: float) -> None:
        """Wait for events, and apply them at once. `catch_up` then finds any that were lost."""
        if (position := self._position) is None:
            return
        try:
            streams = link.call(
                "XREAD", "BLOCK", int(seconds * 1000), "STREAMS", self._name, position
            )
        except Refusal as refusal:
            if "UNBLOCKED" not in str(refusal):  # which only says that the server's role changed
                raise
            return
        for identifier, fields in streams[0][1] if streams else ():
            self._apply(_position_of(identifier), fields.get(b"event"), True)
            self._heard = _position_of(identifier)

    def catch_up(self, link: Link) -> int:
        """Apply every event so far, and return the position of the last."""
        while True:
            start = self._position
            rows, clock_held = self._read(link, start)
            if start is not None and (not rows or rows[0][0] != start):
                self._lose(start)
            elif not rows:
                link.call("EVAL", _APPEND, 1, self._name, _BEGINNING)
            else:
                if start is None and rows[0][1] != _BEGINNING:  # what came before it is unknown
                    self._local.invalidate(Filter(), Mark(self._local_time(rows[0][0], clock_held)))
                for position, event in rows[start is not None :]:
                    if position > self._heard or start is None or not clock_held:
                        self._apply(position, event, clock_held)
                with self.lock:
                    if self._position is not None or start is None:
                        self._position = max(self._position or 0, rows[-1][0])
                return rows[-1][0]

    def _read(self, link: Link, start: int | None) -> tuple[list[tuple[int, bytes]], bool]:
        """The events from `start` on, and whether Redis's clock has kept step with ours."""
        if self._offset == math.inf:  # connect first, so as not to spoil the first reading
            link.call("EVAL", _READ, 1, self._name, 2**63)
        sent = time.perf_counter()
        (seconds, micros), rows = link.call("EVAL", _READ, 1, self._name, start or "-")
        now = int(seconds) + int(micros) / 1e6
        # The least reading is too high by one trip to Redis. An invalidation takes longer than
        # that to return, so a lookup that seems later than it was not answered before it ended.
        clock_held = now - time.perf_counter() <= self._offset + 0.001
        self._offset = min(self._offset, now - sent) if clock_held else now - sent
        return [(_position_of(identifier), fields[1]) for identifier, fields in rows], clock_held

    def _lose(self, start: int) -> None:
        if self._position == start:
            self._local.invalidate(Filter(), Mark(time.perf_counter()))
        with self.lock:
            if self._position == start:
                self._position, self._heard = None, 0
                self.losses += 1

    def _local_time(self, position: int, clock_held: bool) -> float:
        now = time.perf_counter()
        return min(position / 1e6 - self._offset, now) if clock_held else now

    def _apply(self, position: int, event: bytes | None, clock_held: bool) -> None:
        target: Target
        ages = []
        try:
            fields = json.loads(event or b"")
            is_own = fields.get("origin") == self._origin
            if "keys" in fields:
                target = [str(key) for key in fields["keys"]]
                ages = [age / 1e6 for age in fields.get("ages", ())]
            else:
                target = Filter(bytes.fromhex(fields["tenant"]), bytes.fromhex(fields["model"]))
        except (
            ValueError,
            LookupError,
            TypeError,
            AttributeError,
            OverflowError,
        ):  # from a later release, perhaps
            target, is_own = Filter(), False
        # This process applied its own event when it made it, at a time that it knows exactly.
        when = -math.inf if is_own else self._local_time(position, clock_held)
        if isinstance(target, list) and len(ages) == len(target):
            for key, age in zip(target, ages, strict=True):
                self._local.invalidate([key], Mark(when - age, position))
        else:
            self._local.invalidate(target, Mark(when, position))


def _position_of(identifier: bytes) -> int:
    return int(identifier.partition(b"-")[0])
