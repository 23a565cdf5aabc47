"""The two ways to wait. Logic is written once, as coroutines over one of these.

BlockingIO never suspends, so `finish` can run such a coroutine without an event loop.
"""

import asyncio
import concurrent.futures
import time
from collections.abc import Callable, Coroutine, Sequence
from typing import TYPE_CHECKING, Any, TypeVar, cast

from .._core import Entry
from .journal import Filter, Target
from .store import Tiers

if TYPE_CHECKING:
    from .redis.tier import Remote

R = TypeVar("R")
Signal = concurrent.futures.Future[None]


def finish(coroutine: Coroutine[Any, Any, R]) -> R:
    try:
        coroutine.send(None)
    except StopIteration as done:
        return cast(R, done.value)
    raise RuntimeError("blocking code tried to suspend")


class BlockingIO:
    def __init__(self, tiers: Tiers) -> None:
        self.tiers, self.remote = tiers, tiers.remote

    async def read(
        self, keys: list[str], scope: str | None = None, model: str | None = None
    ) -> list[Entry | None]:
        """Read from Redis, and refill memory. A failure is a miss."""
        if not self.remote or not self.remote.is_usable():
            return [None] * len(keys)
        since = time.perf_counter()
        replies = await self.get(self.remote, keys)
        return [
            self.remote.open(k, r, since, scope, model) for k, r in zip(keys, replies, strict=True)
        ]

    async def get(self, remote: "Remote", keys: list[str]) -> list[bytes | None]:
        return remote.get(keys)

    async def write(self, entries: Sequence[Entry], replaces: bool) -> int:
        if self.tiers.mode == "redis":
            return await self.run(self.tiers.write, entries, replaces)
        return self.tiers.write(entries, replaces)

    async def invalidate(self, target: Target) -> int:
        return self.tiers.invalidate(target)

    async def take_lease(self, remote: "Remote", token: str) -> str | None:
        return remote.take_lease(token)

    async def run(self, function: Callable[..., R], *args: Any) -> R:
        """Call a function that may wait for Redis."""
        return function(*args)

    async def wait(self, signal: Signal, seconds: float) -> None:
        concurrent.futures.wait([signal], seconds)

    async def sleep(self, seconds: float) -> None:
        time.sleep(seconds)

    async def close(self) -> None:
        self.tiers.close()


class AsyncIO(BlockingIO):
    """Reads use redis-py's asyncio client. The rarer work runs on the tier's own threads."""

    async def get(self, remote: "Remote", keys: list[str]) -> list[bytes | None]:
        return await remote.get_soon(keys)

    async def invalidate(self, target: Target) -> int:
        if not self.remote and isinstance(target, Filter) and self.tiers.stats()["entries"] > 4096:
            return await _on_own_thread(self.tiers.invalidate, target)
        return await self.run(self.tiers.invalidate, target)

    async def run(self, function: Callable[..., R], *args: Any) -> R:
        if not self.remote:
            return function(*args)
        try:
            result = self.remote.workers.submit(function, *args)
        except RuntimeError:  # the cache or the interpreter is closing
            return function(*args)
        # Shielded, so that a cancelled caller does not withdraw an invalidation that is queued.
        return await asyncio.shield(asyncio.wrap_future(result))

    async def take_lease(self, remote: "Remote", token: str) -> str | None:
        try:
            async with asyncio.timeout(2 * remote.timeout):  # the threads may have a backlog
                return await self.run(remote.take_lease, token)
        except TimeoutError:
            return None

    async def wait(self, signal: Signal, seconds: float) -> None:
        waiter = asyncio.wrap_future(signal)
        try:
            await asyncio.wait([waiter], timeout=seconds)
        finally:
            waiter.cancel()

    async def sleep(self, seconds: float) -> None:
        await asyncio.sleep(seconds)

    async def close(self) -> None:
        if self.remote:
            await self.remote.readers.close()
            await _on_own_thread(self.tiers.close)
        else:
            self.tiers.close()


async def _on_own_thread(function: Callable[..., R], *args: Any) -> R:
    """Unlike asyncio.to_thread, this leaves no thread behind."""
    worker = concurrent.futures.ThreadPoolExecutor(1, "fastcache")
    result = worker.submit(function, *args)
    try:
        return await asyncio.shield(asyncio.wrap_future(result))
    finally:
        worker.shutdown(wait=result.done())
