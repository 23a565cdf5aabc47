"""Which server to talk to: a fixed address, the primary that Sentinel names, or a cluster."""

import contextlib
import itertools
import os
import time
from collections.abc import Sequence
from typing import Any

import redis
import redis.cluster
from redis.backoff import NoBackoff
from redis.retry import Retry

from ..._base.fork import ForkAware, delaying_fork
from .settings import Settings, parameters

Command = tuple[Any, ...]
KEYS_PER_SCRIPT = 1000
_MOVE_SECONDS = 0.25


class Server(ForkAware):
    def __init__(self, settings: Settings, timeout: float) -> None:
        super().__init__()
        self._settings, self._timeout = settings, timeout
        self.is_cluster = settings.cluster is not None
        self.generation = 0  # connections from an earlier one may lead to a former primary
        self._address: dict[str, Any] | None = None if settings.service else {}
        self._moved_at = 0.0
        self.after_fork()

    def after_fork(self) -> None:
        self._cluster: Any = None
        self.id = os.urandom(8)  # this process's, in marks and events
        self._nonces = itertools.count(int.from_bytes(os.urandom(8)) >> 1)

    def nonce(self) -> bytes:
        return next(self._nonces).to_bytes(8)

    # Commands

    def script(
        self,
        source: bytes,
        names: list[bytes],
        records: list[bytes],
        *shared: bytes,
        values: Sequence[bytes] = (),
    ) -> list[Command]:
        """One of scripts.py's scripts on entries, for all these names."""
        step, nonce = 1 if self.is_cluster else KEYS_PER_SCRIPT, self.nonce()
        return [
            (
                *(b"EVAL", source, len(part := names[at : at + step]), *part, nonce, self.id),
                *(b"".join(records[at : at + step]), *shared, *values[at : at + step]),
            )
            for at in range(0, len(names), step)
        ]

    def get(self, names: list[bytes]) -> list[Command]:
        return [(b"MGET", name) for name in names] if self.is_cluster else [(b"MGET", *names)]

    # Connections

    def connection(self, timeout: float | None) -> Any:
        """A blocking connection, or with no time-out an asyncio one. It is not connected yet."""
        if self._address is None:
            raise redis.ConnectionError("Sentinel has not named a primary yet")
        kind, arguments = self._settings.connection(for_asyncio=timeout is None)
        return kind(**arguments | self._address | _waiting(timeout))

    def locate(self) -> None:
        if self._address is None:
            self.move()

    def move(self) -> bool:
        """Look for the primary again, and retire every connection. False if that was just done."""
        if self.is_cluster or (
            self._address is not None and time.monotonic() < self._moved_at + _MOVE_SECONDS
        ):
            return False
        if self._settings.service:
            self._address = self._ask_sentinels()
        self._moved_at = time.monotonic()
        self.generation += 1
        return True

    def _ask_sentinels(self) -> dict[str, Any]:
        manager: Any = redis.Sentinel([])
        vars(manager).update(vars(self._settings.manager))  # its rules for choosing an address
        with contextlib.ExitStack() as stack, delaying_fork:
            manager.sentinels = [
                stack.enter_context(self._client(each)) for each in self._settings.sentinels
            ]
            host, port = manager.discover_master(self._settings.service)
        return {"host": host, "port": port}

    def _client(self, settings: Settings) -> redis.Redis:
        kind, arguments = settings.connection(for_asyncio=False)
        arguments |= _waiting(self._timeout / 2) | {"connection_class": kind}
        return redis.Redis.from_pool(redis.ConnectionPool(**arguments))

    def cluster(self) -> Any:
        """redis-py's client, which follows the slots by itself. Building it connects."""
        if (client := self._cluster) is None:
            built = self.new_cluster()
            with self.lock:
                client = self._cluster = self._cluster or built
            if client is not built:
                built.close()
        return client

    def new_cluster(self) -> Any:
        kind, arguments = self._settings.connection(for_asyncio=False)
        first = arguments.pop("host", "localhost"), arguments.pop("port", 6379)
        # The greeting is left on: its reply takes TLS's session tickets off a new connection, which
        # the client's pools would otherwise mistake for a stray reply.
        for name in ("db", "driver_info", "lib_name", "lib_version"):
            arguments.pop(name, None)
        if kind is not redis.Connection:
            arguments |= (
                {"ssl": True} if kind is redis.SSLConnection else {"connection_class": kind}
            )
        if "load_balancing_strategy" not in parameters(redis.RedisCluster):  # before redis-py 6
            arguments["cluster_error_retry_attempts"] = 1
        known = self._settings.cluster or {"nodes": [first], "address_remap": None}
        with delaying_fork:
            return redis.RedisCluster(
                startup_nodes=[redis.cluster.ClusterNode(*node) for node in known["nodes"]],
                address_remap=known["address_remap"],
                dynamic_startup_nodes=False,
                retry=Retry(NoBackoff(), 0),
                max_connections=2**31,  # one for each thread that is waiting
                **arguments | _waiting(self._timeout),
            )

    def disconnect(self) -> None:
        if self._cluster:
            with contextlib.suppress(Exception):
                self._cluster.disconnect_connection_pools()


def _waiting(timeout: float | None) -> dict[str, Any]:
    return {"socket_timeout": timeout, "socket_connect_timeout": timeout}
