"""One trip to read some keys: what is sent, and what its replies mean.

The READ script marks what is missing and gives the size of the rest, and an MGET in the same trip
brings the values. It has one time-out, and one more for each 64 KiB that the script announces.
"""

import itertools
from collections.abc import Awaitable, Callable
from typing import Any

from ..queue import Write, WriteQueue
from ..tier import CALL, NO_TOKEN, Miss, Stored
from . import scripts
from .client import STEP_BYTES, Build, steps_in
from .envelope import Damaged, Namespace, Unusable, unseal
from .server import Command, Server

Query = tuple[str, bytes]  # a key; an Intent and tags
Run = Callable[[Build, float], Awaitable[list[Any]]]  # given how many time-outs it may take


class Lookups:
    def __init__(self, server: Server, names: Namespace, queue: WriteQueue) -> None:
        self._server, self._names, self._queue = server, names, queue
        self.damaged = 0

    async def read(self, run: Run, queries: list[Query]) -> list[Stored | Miss]:
        server, timeouts = self._server, 1 + len(queries) / 1000
        names = [self._names.name(key) for key, _ in queries]
        owners = self._names.owners(names)
        records = [owner + query[1] for owner, query in zip(owners, queries, strict=True)]

        def script(inline: int) -> list[Command]:
            return server.script(scripts.READ, names, records, b"%d" % inline)

        if server.is_cluster:  # its client gives all replies at once, so large values come second
            replies = [reply for (reply,) in await run(lambda: script(STEP_BYTES), timeouts)]
            large = [name for name, size in zip(names, replies, strict=True) if type(size) is int]
            parts = await run(lambda: server.get(large), 1 + steps_in(replies)) if large else []
            values = list(
                map({n: value for n, (value,) in zip(large, parts, strict=True)}.get, names)
            )
        else:
            *parts, values = await run(lambda: script(0) + server.get(names), timeouts)
            replies = parts[0] if len(parts) == 1 else list(itertools.chain.from_iterable(parts))
        return list(map(self._outcome, queries, owners, replies, values))

    def _outcome(
        self, query: Query, owner: bytes, reply: Any, value: bytes | None
    ) -> Stored | Miss:
        if type(reply) is not int:
            if reply and reply[0] in b"MB":
                return Miss(reply[1:] or None, reply[:1] == b"B")
            value = reply
        try:
            return (value and unseal(owner, value)) or NO_TOKEN
        except Unusable:
            return Miss(is_occupied=True)
        except Damaged:
            with self._queue.lock:
                self.damaged += 1
                self._queue.put(Write(query[0], None, replaces=True))
            return NO_TOKEN

    def abandon(self, queries: list[Query]) -> None:
        """For a read that landed after its callers had gone: end any call that it claimed."""
        for key, record in queries:
            if record.startswith(CALL):
                self._queue.put(Write(key, None))
