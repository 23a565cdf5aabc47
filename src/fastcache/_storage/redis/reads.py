"""Reads, which callers wait for. On an event loop, those of one turn share a round trip.

An event loop counts that time in ticks of a timer, not in seconds: while the loop is busy elsewhere
it does not tick, so its own delay is never held against Redis.
"""

import asyncio
import contextlib
import functools
from collections.abc import AsyncGenerator, Awaitable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import redis

from ..._base.fork import ForkAware
from ..tier import NO_TOKEN
from .breaker import Breaker
from .client import Build, Client, pack, steps_in
from .lookups import Lookups, Query
from .server import Server

Replies = list[Any]

_TICKS = 8  # in one time-out
_IN_FLIGHT = 4
_CONNECTING = 3  # time-outs, for a handshake of several steps


class Reads(ForkAware):
    def __init__(self, server: Server, lookups: Lookups, breaker: Breaker, timeout: float) -> None:
        super().__init__()
        self.server, self.lookups, self.breaker, self.timeout = server, lookups, breaker, timeout
        self.client = Client(server, timeout, patient=False)
        self.by_loop: dict[asyncio.AbstractEventLoop, _LoopReads] = {}
        self.after_fork()

    def after_fork(self) -> None:
        if self.by_loop:
            _inherited.append(self.by_loop)
        self.by_loop = {}
        # After a failure, redis-py's cluster client tries every node in turn. So it runs on these
        # threads, where a caller can stop waiting for it.
        self.threads = ThreadPoolExecutor(256, "fastcache")

    async def blocking(self, queries: list[Query]) -> Replies:
        try:
            replies = await self.lookups.read(self._run_blocking, queries)
        except Exception as error:
            self.breaker.failed(error)
            return [NO_TOKEN] * len(queries)
        if self.breaker.failures:
            self.breaker.succeeded()
        return replies

    async def _run_blocking(self, build: Build, timeouts: float) -> Replies:
        if self.server.is_cluster:
            return self.threads.submit(self.client.run, build).result(timeouts * self.timeout)
        return self.client.run(build, 3 * timeouts * self.timeout)

    def soon(self, queries: list[Query]) -> Awaitable[Replies]:
        if (reads := self.by_loop.get(loop := asyncio.get_running_loop())) is None:
            for closed in [old for old in list(self.by_loop) if old.is_closed()]:
                self.by_loop.pop(closed, None)
            reads = self.by_loop[loop] = _LoopReads(self, loop)
        return reads.add(queries)

    async def close_this_loops(self) -> None:
        if reads := self.by_loop.get(asyncio.get_running_loop()):
            await reads.lifetime.aclose()

    def close(self) -> None:
        self.client.close()
        self.threads.shutdown(wait=False, cancel_futures=True)
        for loop, reads in list(self.by_loop.items()):
            with contextlib.suppress(RuntimeError):  # the loop is closed
                loop.call_soon_threadsafe(reads.close_soon)


# A parent's connections, kept alive: closing one would take its socket out of the parent's selector.
_inherited: list[object] = []


class _Batch:
    def __init__(self) -> None:
        self.queries: list[Query] = []
        self.waiters: list[tuple[asyncio.Future[Replies], int, int]] = []
        self.task: asyncio.Task[None] | None = None
        self.ticks_left = _TICKS
        self.is_late = False  # its callers have been given a miss

    def answer(self, replies: Replies | None) -> bool:
        """Return whether every caller was still waiting."""
        all_waited = True
        for future, start, end in self.waiters:
            if future.done():
                all_waited = False
            else:
                future.set_result(replies[start:end] if replies else [NO_TOKEN] * (end - start))
        return all_waited


class _LoopReads:
    """Belongs to one event loop. No caller can cancel a round trip, since others share it."""

    def __init__(self, owner: Reads, loop: asyncio.AbstractEventLoop) -> None:
        self._owner, self._loop = owner, loop
        self._idle: list[tuple[int, Any]] = []  # connections, each with the server's generation
        self._next: _Batch | None = None  # still taking reads
        self._flying: set[_Batch] = set()
        self._timer: asyncio.TimerHandle | None = None
        # A loop finalises its async generators as it shuts down, and so closes the connections.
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
            batches, self._next = {*self._flying, self._next or _Batch()}, None
            for batch in batches:
                batch.answer(None)
            tasks = [batch.task for batch in batches if batch.task and batch.task.cancel()]
            await asyncio.gather(*tasks, return_exceptions=True)
            while self._idle:
                await self._idle.pop()[1].disconnect(nowait=True)

    def close_soon(self) -> None:
        self._closing = asyncio.ensure_future(self.lifetime.aclose())

    def add(self, queries: list[Query]) -> asyncio.Future[Replies]:
        if (batch := self._next) is None:
            batch = self._next = _Batch()
            if len(self._flying) < _IN_FLIGHT:
                self._launch(batch)
            if self._timer is None:
                # The first tick comes late, as it nearly always finds nothing to do.
                self._timer = self._loop.call_later(2 * self._owner.timeout / _TICKS, self._tick)
        future, start = self._loop.create_future(), len(batch.queries)
        batch.queries += queries
        batch.waiters.append((future, start, start + len(queries)))
        return future

    def _launch(self, batch: _Batch) -> None:
        self._flying.add(batch)
        batch.task = asyncio.Task(self._send(batch), loop=self._loop)  # never started eagerly

    async def _send(self, batch: _Batch) -> None:
        if self._next is batch:
            self._next = None
        owner, replies = self._owner, None
        try:
            run = functools.partial(self._run, batch)
            replies = await owner.lookups.read(run, batch.queries)
            if owner.breaker.failures and not batch.is_late:
                owner.breaker.succeeded()
        except Exception as error:
            if not batch.is_late:
                owner.breaker.failed(error)
        finally:
            if not batch.answer(replies):
                owner.lookups.abandon(batch.queries)
            batch.task = None
            self._flying.discard(batch)
            if self._next and self._next.task is None:
                self._launch(self._next)

    async def _run(self, batch: _Batch, build: Build, timeouts: float) -> Replies:
        owner, server = self._owner, self._owner.server
        batch.ticks_left = ticks = int(timeouts * _TICKS)
        if server.is_cluster:
            return await self._loop.run_in_executor(owner.threads, owner.client.run, build)
        while self._idle:
            generation, connection = self._idle.pop()
            if generation == server.generation:
                # If this fails, most likely the server closed the connection while it was idle.
                with contextlib.suppress(redis.ConnectionError):
                    return await self._exchange(batch, generation, connection, build)
            await connection.disconnect(nowait=True)
        generation, connection = server.generation, server.connection(None)
        batch.ticks_left = _CONNECTING * _TICKS
        try:
            await connection.connect()
        except BaseException:
            await connection.disconnect(nowait=True)
            raise
        batch.ticks_left = ticks
        return await self._exchange(batch, generation, connection, build)

    async def _exchange(
        self, batch: _Batch, generation: int, connection: Any, build: Build
    ) -> Replies:
        try:
            await connection.send_packed_command(pack(commands := build()))
            replies = []
            for _ in commands[1:]:
                replies.append(sizes := await connection.read_response())
                batch.ticks_left += int(_TICKS * steps_in(sizes))
            replies.append(await connection.read_response())
        except BaseException:
            await connection.disconnect(nowait=True)
            raise
        self._idle.append((generation, connection))
        return replies

    def _tick(self) -> None:
        owner = self._owner
        for batch in {*self._flying, self._next or _Batch()}:
            batch.ticks_left -= 1
            if batch.ticks_left <= 0 and not batch.is_late:
                batch.is_late = True  # if it has been sent it goes on, to keep its connection
                batch.answer(None)
                self._next = None if batch is self._next else self._next
                if batch.task:
                    owner.breaker.failed(TimeoutError(), len(batch.waiters))
            elif batch.task and batch.ticks_left == -4 * _TICKS:
                batch.task.cancel()
        is_busy = self._flying or self._next
        self._timer = self._loop.call_later(owner.timeout / _TICKS, self._tick) if is_busy else None
