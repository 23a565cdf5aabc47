"""Reads for asyncio. Those of one loop turn share an MGET, which no caller can cancel.

Time is counted in ticks of a timer on the loop, not in seconds: while the loop is busy elsewhere
it does not tick, so its own delay is never held against Redis.
"""

import asyncio
import contextlib
import contextvars
from collections.abc import AsyncGenerator
from typing import Any

import redis.asyncio
import redis.asyncio.cluster
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff

from ..._base.fork import ForkAware
from .breaker import Breaker
from .client import PROGRESS
from .settings import Settings

Replies = list[bytes | None]

_TICKS = 8  # in one time-out
_IN_FLIGHT = 4


class _Batch:
    def __init__(self) -> None:
        self.names: list[bytes] = []
        self.waiters: list[tuple[asyncio.Future[Replies], int, int]] = []
        self.task: asyncio.Task[None] | None = None
        self.waited = self.stalled = 0  # ticks without progress: all, and since it was sent
        self.sends = self.received = 0

    def note_progress(self) -> None:
        self.waited = self.stalled = self.received = 0

    def answer(self, replies: Replies | None) -> None:
        waiters, self.waiters = self.waiters, []
        for future, start, end in waiters:
            if not future.done():
                future.set_result(replies[start:end] if replies else [None] * (end - start))


_current = contextvars.ContextVar[_Batch]("fastcache_batch")


def _watched(base: type) -> type:
    """A connection class that tells the batch it serves about each step forward."""

    class Watched(base):  # type: ignore[misc]
        batch = _Batch()

        async def _connect(self) -> None:
            await super()._connect()
            _current.get(self.batch).note_progress()
            feed = self._reader.feed_data

            def counted(data: bytes) -> None:
                self.batch.received += len(data)
                if self.batch.received >= PROGRESS:
                    self.batch.note_progress()
                feed(data)

            self._reader.feed_data = counted

        def send_packed_command(self, *args: Any, **kwargs: Any) -> Any:
            self.batch = batch = _current.get(self.batch)
            if batch.sends:
                batch.note_progress()
            batch.sends += 1
            return super().send_packed_command(*args, **kwargs)

    return Watched


class _Client:
    """A private asyncio client. Only sentinels have time-outs, so that a hung one is passed over."""

    def __init__(self, settings: Settings, patience: float) -> None:
        self._parts: list[Any] = []
        self._patience, self._is_cluster = patience, bool(settings.cluster)
        self._client = self._build(settings, None)
        self._idle: list[Any] = []  # connections kept out of the pool, whose checks are slow

    def _build(self, settings: Settings, timeout: float | None) -> Any:
        base, arguments = settings.connection(for_asyncio=True)
        arguments |= {
            "connection_class": _watched(base),
            "socket_timeout": timeout,
            "socket_connect_timeout": timeout,
        }
        once = Retry(NoBackoff(), 0)
        client: Any
        if settings.cluster:
            client = redis.asyncio.RedisCluster(
                startup_nodes=[
                    redis.asyncio.cluster.ClusterNode(*n) for n in settings.cluster["nodes"]
                ],
                address_remap=settings.cluster["address_remap"],
                dynamic_startup_nodes=False,
                retry=once,
                protocol=2,
            )
            client.connection_kwargs.update(arguments)  # its constructor takes no connection class
            for node in client.startup_nodes:
                node.connection_kwargs.update(arguments)
                node.connection_class = node.connection_kwargs.pop("connection_class")
        elif settings.service:
            manager: Any = redis.asyncio.Sentinel([], **settings.discovery)
            manager.sentinels = [self._build(each, self._patience) for each in settings.sentinels]
            client = manager.master_for(settings.service, retry=once, **arguments)
        else:
            client = redis.asyncio.Redis.from_pool(
                redis.asyncio.ConnectionPool(retry=once, **arguments)
            )
        self._parts.append(client)
        return client

    async def get(self, names: list[bytes]) -> Any:
        if self._is_cluster:
            return await (self._client.mget_nonatomic if len(names) > 1 else self._client.mget)(
                names
            )
        pool = self._client.connection_pool
        while True:
            was_idle = bool(self._idle)
            connection = self._idle.pop() if was_idle else await pool.get_connection()
            try:
                await connection.send_command("MGET", *names)
                replies = await connection.read_response()
            except BaseException as error:
                await connection.disconnect(nowait=True)
                await pool.release(connection)
                if was_idle and isinstance(error, redis.ConnectionError):
                    continue  # the server had closed it meanwhile
                raise
            self._idle.append(connection)
            return replies

    async def close(self) -> None:
        for client in self._parts:
            with contextlib.suppress(Exception):
                await asyncio.wait_for(client.aclose(), self._patience)


class _Reader:
    """Belongs to one event loop."""

    def __init__(self, owner: "Readers", loop: asyncio.AbstractEventLoop) -> None:
        self._owner, self._loop = owner, loop
        self._client: _Client | None = None
        self._next: _Batch | None = None  # still taking reads
        self._flying: set[_Batch] = set()
        self._timer: asyncio.TimerHandle | None = None
        # A loop finalises its async generators as it shuts down, and so closes this reader.
        self.lifetime = self._live()
        with contextlib.suppress(StopIteration):
            self.lifetime.asend(None).send(None)

    async def _live(self) -> AsyncGenerator[None]:
        try:
            yield
        finally:
            self._owner.by_loop.pop(self._loop, None)
            if self._timer:
                self._timer.cancel()
            if waiting := self._next:
                self._next = None
                waiting.answer(None)
            tasks = [batch.task for batch in self._flying if batch.task]
            for batch in self._flying:
                batch.answer(None)
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
            if self._client:
                await self._client.close()

    def get(self, names: list[bytes]) -> asyncio.Future[Replies]:
        if (batch := self._next) is None:
            batch = self._next = _Batch()
            if len(self._flying) < _IN_FLIGHT:
                self._launch(batch)
            if self._timer is None:
                self._timer = self._loop.call_later(self._owner.timeout / _TICKS, self._tick)
        future, start = self._loop.create_future(), len(batch.names)
        batch.names += names
        batch.waiters.append((future, start, start + len(names)))
        return future

    def _launch(self, batch: _Batch) -> None:
        self._flying.add(batch)
        batch.task = asyncio.Task(self._send(batch), loop=self._loop)  # never started eagerly

    async def _send(self, batch: _Batch) -> None:
        if self._next is batch:
            self._next = None
        _current.set(batch)
        breaker, client = self._owner.breaker, self._client
        try:
            if client is None:
                client = self._client = _Client(self._owner.settings, self._owner.patience)
            batch.answer(await client.get(batch.names))
            if breaker.failures and batch.stalled < _TICKS:
                breaker.succeeded()
        except Exception as error:
            if batch.stalled < _TICKS:
                breaker.failed(error)
        except asyncio.CancelledError:
            if (
                client and client is self._client
            ):  # it may be stuck on a node that has been replaced
                self._client = None
                await client.close()
            raise
        finally:
            batch.answer(None)
            batch.task = None
            self._flying.discard(batch)
            if self._next and self._next.task is None:
                self._launch(self._next)

    def _tick(self) -> None:
        owner = self._owner
        for batch in self._flying:
            batch.stalled += 1
            if batch.stalled == _TICKS:  # it goes on, since it may be about to connect
                owner.breaker.failed(TimeoutError(), len(batch.waiters))
            if batch.task and batch.stalled == round(4 * _TICKS * owner.patience / owner.timeout):
                batch.task.cancel()
        for batch in {*self._flying, self._next or _Batch()}:
            batch.waited += 1
            if batch.waited >= _TICKS:
                batch.answer(None)
                self._next = None if batch is self._next else self._next
        busy = self._flying or self._next
        self._timer = self._loop.call_later(owner.timeout / _TICKS, self._tick) if busy else None


class Readers(ForkAware):
    """A reader for each event loop, since an asyncio client belongs to one."""

    def __init__(
        self, settings: Settings, breaker: Breaker, timeout: float, patience: float
    ) -> None:
        super().__init__()
        self.settings, self.breaker, self.timeout, self.patience = (
            settings,
            breaker,
            timeout,
            patience,
        )
        self.by_loop: dict[asyncio.AbstractEventLoop, _Reader] = {}

    def after_fork(self) -> None:
        _inherited.append(self.by_loop)
        self.by_loop = {}

    def get(self, names: list[bytes]) -> asyncio.Future[Replies]:
        loop = asyncio.get_running_loop()
        if (reader := self.by_loop.get(loop)) is None:
            for closed in [old for old in list(self.by_loop) if old.is_closed()]:
                self.by_loop.pop(closed, None)
            reader = self.by_loop[loop] = _Reader(self, loop)
        return reader.get(names)

    async def close(self) -> None:
        if reader := self.by_loop.get(asyncio.get_running_loop()):
            await reader.lifetime.aclose()
        self.abandon()

    def abandon(self) -> None:
        """Have each loop close its reader."""
        for loop, reader in list(self.by_loop.items()):
            with contextlib.suppress(RuntimeError):  # the loop is closed
                loop.call_soon_threadsafe(_close_soon, reader)


def _close_soon(reader: _Reader) -> None:
    task = asyncio.ensure_future(reader.lifetime.aclose())
    _closing.add(task)
    task.add_done_callback(_closing.discard)


_closing: set[asyncio.Future[None]] = set()
# A parent's readers, kept alive: closing one would take its socket out of the parent's selector.
_inherited: list[object] = []
