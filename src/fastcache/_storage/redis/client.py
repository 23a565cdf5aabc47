"""A private blocking client whose waits are bounded.

Redis has `timeout` seconds for each reply, and as long again after every 64 KiB of it, so a large
value is not an outage and a trickle is. After one time-out an operation gives up: it does not go
on to the next sentinel or cluster node.
"""

import contextlib
import socket
import threading
import time
import weakref
from collections.abc import Iterator, Sequence
from typing import Any

import redis
import redis.cluster
from redis.backoff import NoBackoff
from redis.exceptions import ClusterDownError, RedisClusterException
from redis.retry import Retry

from ..._base.fork import ForkAware, delaying_fork
from .settings import Settings

PROGRESS = 64 * 1024
# Redis answered, and said no. Any other exception means that it could not be reached.
Refusal = redis.ResponseError
Command = Sequence[Any]


class _Operation(threading.local):
    timed_out = False
    persistent = False


_operation = _Operation()


class _Socket:
    def __init__(self, inner: socket.socket, timeout: float) -> None:
        self._inner, self._timeout, self._wait = inner, timeout, timeout
        self._deadline: float | None = None
        self._received = 0
        self.fileno = inner.fileno

    def __getattr__(self, name: str) -> Any:
        return getattr(self._inner, name)

    def pending(self) -> int:
        return self._inner.pending() if hasattr(self._inner, "pending") else 0

    def sendall(self, data: bytes) -> None:
        self._deadline, self._received = None, 0
        if self._wait != self._timeout:
            self._wait = self._timeout
            self._inner.settimeout(self._wait)
        if len(data) <= PROGRESS:
            return self._inner.sendall(data)
        for start in range(0, len(data), 4 * PROGRESS):
            self._inner.sendall(memoryview(data)[start : start + 4 * PROGRESS])

    def recv(self, size: int, flags: int = 0) -> bytes:
        if flags or not self._inner.gettimeout():  # a look at what is there already
            return self._inner.recv(size, flags)
        buffer = bytearray(size)
        return bytes(buffer[: self.recv_into(buffer)])

    def recv_into(self, buffer: bytearray) -> int:
        if self._deadline is None:
            self._deadline, wait = time.monotonic() + self._timeout, self._timeout
        else:  # never zero: this thread may only have been slow to come for what has arrived
            wait = max(self._deadline - time.monotonic(), 0.002)
        if wait != self._wait:
            self._wait = wait
            self._inner.settimeout(wait)
        try:
            count = self._inner.recv_into(buffer)
        except TimeoutError:
            _operation.timed_out = True
            raise
        self._received += count
        if self._received >= PROGRESS:
            self._deadline, self._received = None, 0
        return count


def _bounded(base: type, timeout: float, sockets: "weakref.WeakSet[_Socket]") -> type:
    class Bounded(base):  # type: ignore[misc]
        def _connect(self) -> _Socket:
            _give_up_if_late()
            try:
                with delaying_fork:  # the resolver, OpenSSL and their lazy imports take locks
                    opened = _Socket(super()._connect(), timeout)
            except TimeoutError:
                _operation.timed_out = True
                raise
            sockets.add(opened)
            return opened

        def on_connect_check_health(self, check_health: bool = True) -> None:
            super().on_connect_check_health(check_health)
            # TLS 1.3 sends session tickets after its handshake. Unless a reply is read first,
            # redis-py takes them for a stray one and drops the connection.
            if isinstance(self, redis.SSLConnection):
                self.send_command("PING")
                self.read_response()

    return Bounded


def _for_many_nodes(base: type) -> type:
    class Node(base):  # type: ignore[misc]
        def send_packed_command(self, *args: Any, **kwargs: Any) -> None:
            _give_up_if_late()
            super().send_packed_command(*args, **kwargs)

        def read_response(self, *args: Any, **kwargs: Any) -> Any:
            try:
                return super().read_response(*args, **kwargs)
            except ClusterDownError:  # on which redis-py would sleep
                self.disconnect()
                raise RedisClusterException("the cluster is down") from None

    return Node


def _give_up_if_late() -> None:
    if _operation.timed_out and not _operation.persistent:
        raise redis.TimeoutError("gave up after a time-out")


class Link(ForkAware):
    """Connects at first use. A `persistent` link tries every node, and so finds one that works."""

    def __init__(self, settings: Settings, timeout: float, persistent: bool = False) -> None:
        super().__init__()
        self._settings, self._timeout, self._persistent = settings, timeout, persistent
        self._sockets = weakref.WeakSet[_Socket]()
        self._client: Any = None
        self._sentinels: list[Any] = []
        self._closed = False

    def after_fork(self) -> None:
        self._client, self._sentinels, self._sockets = None, [], weakref.WeakSet()

    def call(self, *command: Any) -> Any:
        return self._begin().execute_command(*command)

    def get(self, names: list[bytes]) -> list[bytes | None]:
        """One round trip to each node."""
        client = self._begin()
        if self._settings.cluster:
            replies = client.mget_nonatomic(names) if len(names) > 1 else client.mget(names)
            return list(replies)
        # What execute_command does, less its retries and metrics.
        pool = client.connection_pool
        connection = pool.get_connection()
        try:
            connection.send_command("MGET", *names)
            return connection.read_response()  # type: ignore[no-any-return]
        finally:
            pool.release(connection)

    def pipeline(self, commands: Sequence[Command]) -> list[Any]:
        """One round trip to each node. A refusal is returned in its command's place."""
        if not commands:
            return []
        with self._begin().pipeline(transaction=False) as pipeline:
            for command in commands:
                pipeline.execute_command(*command)
            replies: list[Any] = pipeline.execute(raise_on_error=False)
        for reply in replies:
            if isinstance(reply, Exception) and not isinstance(reply, Refusal):
                raise reply
        return replies

    def scan(self, pattern: bytes) -> Iterator[bytes]:
        return self._begin().scan_iter(match=pattern, count=1000)  # type: ignore[no-any-return]

    def ping(self, names: list[bytes]) -> None:
        """Reach every primary, learning the topology on the way, and see that reads work."""
        _operation.timed_out, _operation.persistent = False, True
        client = self._client or self._connect()
        if self._settings.cluster:
            client.nodes_manager.initialize()
            client.ping(target_nodes=client.PRIMARIES)
        else:
            client.mget(names)

    def interrupt(self) -> None:
        """End the waits of other threads, for good."""
        self._closed = True
        for each in list(self._sockets):
            with contextlib.suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        self._closed = True
        clients, self._client, self._sentinels = [self._client, *self._sentinels], None, []
        for client in filter(None, clients):
            with contextlib.suppress(Exception):
                client.close()
        for each in list(self._sockets):
            each.close()

    def _begin(self) -> Any:
        _operation.timed_out, _operation.persistent = False, self._persistent
        return self._client or self._connect()

    def _connect(self) -> Any:
        if self._closed:
            raise redis.ConnectionError("the cache is closed")
        client = self._build(self._settings)  # not under the lock: a cluster connects at once
        with self.lock:
            self._client = kept = self._client or client
        if kept is not client:
            client.close()
        return kept

    def _build(self, settings: Settings, is_sentinel: bool = False) -> Any:
        base, arguments = settings.connection(for_asyncio=False)
        if settings.cluster or is_sentinel:
            base = _for_many_nodes(base)
        arguments |= {
            "connection_class": _bounded(base, self._timeout, self._sockets),
            "socket_timeout": self._timeout,
            "socket_connect_timeout": self._timeout,
            "retry": Retry(NoBackoff(), 0),
            "max_connections": 2**31,  # one for each thread that is waiting
        }
        if settings.cluster:
            return redis.RedisCluster(
                startup_nodes=[
                    redis.cluster.ClusterNode(*node) for node in settings.cluster["nodes"]
                ],
                address_remap=settings.cluster["address_remap"],
                dynamic_startup_nodes=False,
                **arguments,
            )
        if settings.service:
            manager: Any = redis.Sentinel([], **settings.discovery)
            manager.sentinels = [self._build(each, True) for each in settings.sentinels]
            self._sentinels += manager.sentinels
            return manager.master_for(settings.service, **arguments)
        return redis.Redis.from_pool(redis.ConnectionPool(**arguments))
