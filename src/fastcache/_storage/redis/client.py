"""Blocking round trips, on redis-py's connections."""

import contextlib
import itertools
import math
import re
import time
from collections.abc import Callable, Iterator
from typing import Any

import redis
from redis.exceptions import ClusterCrossSlotError, MovedError, ReadOnlyError

from ..._base.fork import ForkAware, delaying_fork
from .server import Command, Server

try:  # redis-py checks each argument first, which for a batch takes longer than the packing
    from hiredis import pack_command
except ImportError:
    pack_command = None  # type: ignore[assignment]

# Redis answered, and said no. Any other exception means that it could not be reached.
Refusal = redis.ResponseError
# Commands are built for each attempt, since a token must never be placed twice.
Build = Callable[[], list[Command]]

_SEND_BYTES = 256 * 1024  # a socket's time-out applies to each piece, so a large value is no outage
_PACKER: Any = redis.Connection()  # never connected
STEP_BYTES = 64 * 1024


def pack(commands: list[Command]) -> Any:
    if pack_command is None:
        return _PACKER.pack_commands(commands)
    return list(map(pack_command, commands))


def steps_in(sizes: list[Any]) -> float:
    """The time-outs that it may take to read the values whose sizes are among these replies."""
    return sum([size for size in sizes if type(size) is int]) / STEP_BYTES


def describe(error: BaseException) -> str:
    """Never the whole message, which may quote a command's arguments or a password."""
    text = str(error)
    if "SELECT is not allowed" in text or "DB index is out of range" in text:
        return "the server has no such db"
    is_forbidden = re.search("can't run this command|no permissions", text)  # inside a script
    kind = "NoPermissionError" if is_forbidden else type(error).__name__
    named = re.search(r" command=([A-Z]+)|permissions to run the '([a-z]+)' command", text)
    return f"{kind} from {(named[1] or named[2]).upper()}" if named else kind


class Client(ForkAware):
    """Redis has `timeout` seconds for each step. Only a `patient` client looks for the primary."""

    def __init__(self, server: Server, timeout: float, *, patient: bool) -> None:
        super().__init__()
        self._server, self._timeout, self._is_patient = server, timeout, patient
        self._is_closed = False
        self.after_fork()

    def after_fork(self) -> None:
        self._idle: list[tuple[int, Any]] = []  # each with the server's generation
        self._busy: dict[Any, float] = {}  # each with the time at which it is overdue

    def run(self, build: Build, limit: float = math.inf) -> list[Any]:
        """One round trip to each node. `cut_overdue` ends one that lasts over `limit` seconds."""
        was_cluster = self._server.is_cluster
        try:
            return self._run(build, limit)
        except Refusal as refusal:
            # Before redis-py 6, a plain connection has no classes for a cluster's errors.
            is_named = str(refusal).startswith(("MOVED", "CROSSSLOT"))
            if not self._is_patient or was_cluster:
                raise
            if is_named or isinstance(refusal, MovedError | ClusterCrossSlotError):
                self._server.is_cluster = True
            # After a failover it has been demoted, and its name may lead elsewhere by now.
            elif not (isinstance(refusal, ReadOnlyError) and self._server.move()):
                raise
        return self._run(build, limit)

    def scan(self, pattern: bytes, count: int) -> Iterator[list[bytes]]:
        """The names that match, a page at a time."""
        if self._server.is_cluster:  # a new client, since nodes may have been added
            with self._server.new_cluster() as cluster:
                names = cluster.scan_iter(pattern, count)
                yield from iter(lambda: list(itertools.islice(names, count)), [])
            return
        cursor = None
        while cursor != b"0":
            command = b"SCAN", cursor or 0, b"MATCH", pattern, b"COUNT", count
            ((cursor, page),) = self.run([command].copy)
            yield page

    def _run(self, build: Build, limit: float) -> list[Any]:
        if self._is_closed:
            raise redis.ConnectionError("the cache is closed")
        if self._server.is_cluster:
            return self._run_on_cluster(build())
        if self._is_patient:
            self._server.locate()
        generation, connection = self._server.generation, self._take_idle()
        if connection:
            started = time.monotonic()
            try:
                return self._exchange(generation, connection, build(), limit)
            except redis.ConnectionError:  # most likely, the server closed it while it was idle
                if self._is_closed or time.monotonic() - started > self._timeout:
                    raise
        connection = self._server.connection(self._timeout)
        with delaying_fork:  # the resolver, OpenSSL and their lazy imports take locks
            connection.connect()
        return self._exchange(generation, connection, build(), limit)

    def _take_idle(self) -> Any:
        with contextlib.suppress(IndexError):
            while (idle := self._idle.pop())[0] != self._server.generation:
                idle[1].disconnect()
            return idle[1]

    def _exchange(
        self, generation: int, connection: Any, commands: list[Command], limit: float
    ) -> list[Any]:
        self._busy[connection] = time.monotonic() + limit
        try:
            packed = pack(commands)
            if sum(map(len, packed)) > _SEND_BYTES:
                views = [memoryview(part) for part in packed]
                packed = [
                    v[at : at + _SEND_BYTES] for v in views for at in range(0, len(v), _SEND_BYTES)
                ]
            connection.send_packed_command(packed)
            replies = []
            for _ in commands:
                try:
                    replies.append(reply := connection.read_response())
                    if limit < math.inf and type(reply) is list and connection in self._busy:
                        self._busy[connection] += limit * steps_in(reply)
                except Refusal as refusal:
                    replies.append(refusal.with_traceback(None))
        except BaseException:
            connection.disconnect()
            raise
        finally:
            was_cut = self._busy.pop(connection, None) is None
        if was_cut or self._is_closed:
            connection.disconnect()
        else:
            self._idle.append((generation, connection))
        return _checked(replies)

    def _run_on_cluster(self, commands: list[Command]) -> list[Any]:
        with self._server.cluster().pipeline() as pipeline:
            for name, *arguments in commands:
                pipeline.execute_command(name.decode(), *arguments)
            return _checked(pipeline.execute(raise_on_error=False))

    def cut_overdue(self, now: float) -> None:
        """End other threads' waits. A reply that trickles in never trips a socket's time-out."""
        for connection, overdue_at in self._busy.copy().items():
            if overdue_at <= now and self._busy.pop(connection, None) is not None:
                with contextlib.suppress(Exception):
                    connection.disconnect()

    def close(self) -> None:
        self._is_closed = True
        self.cut_overdue(math.inf)
        while connection := self._take_idle():
            connection.disconnect()


def _checked(replies: list[Any]) -> list[Any]:
    for reply in replies:
        if isinstance(reply, Exception):
            raise reply
    return replies
