"""The two ways to wait. Logic is written once, as coroutines that are given one of these.

BLOCKING never suspends, so `run_blocking` can run such a coroutine without an event loop.
"""

import asyncio
import contextlib
from collections.abc import Callable, Coroutine
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from typing import Any, TypeVar, cast

R = TypeVar("R")

LONG_COPY = 8 * 1024 * 1024  # bytes that take milliseconds to copy, which is worth a thread


class Signal(Future[R]):
    """A result that threads and event loops can all wait for, and none can cancel."""

    def __init__(self) -> None:
        super().__init__()
        self.set_running_or_notify_cancel()


def run_blocking(coroutine: Coroutine[Any, Any, R]) -> R:
    try:
        coroutine.send(None)
    except StopIteration as done:
        return cast(R, done.value)
    raise RuntimeError("blocking code tried to suspend")


class Runner:
    is_async = False

    async def wait(self, signal: Signal[Any], seconds: float | None) -> bool:
        """Return whether the signal came in time."""
        with contextlib.suppress(TimeoutError):
            signal.exception(seconds)
        return signal.done()

    async def offload(self, work: Callable[[], R], pool: Executor | None = None) -> R:
        """Do work that may block. It is finished even if its caller is cancelled."""
        return work()

    async def pause(self) -> None:
        """Give other tasks a turn."""

    async def complete(self, work: Coroutine[Any, Any, R]) -> R:
        """Run work that pauses or offloads to its end. Only then does a cancellation take effect."""
        return await work


class AsyncRunner(Runner):
    is_async = True

    async def pause(self) -> None:
        await asyncio.sleep(0)

    async def complete(self, work: Coroutine[Any, Any, R]) -> R:
        task, cancellation = asyncio.ensure_future(work), None
        while not task.done():
            try:
                await asyncio.wait([task])
            except asyncio.CancelledError as error:
                cancellation = error
        try:
            return task.result()
        finally:
            if cancellation:
                raise cancellation

    async def wait(self, signal: Signal[Any], seconds: float | None) -> bool:
        if not signal.done():
            waiter = asyncio.wrap_future(signal)
            try:
                await asyncio.wait([waiter], timeout=seconds)
            finally:
                waiter.cancel()
        return signal.done()

    async def offload(self, work: Callable[[], R], pool: Executor | None = None) -> R:
        """Without a pool it gets a thread of its own, which ends with it."""
        executor = pool or ThreadPoolExecutor(1, "fastcache")
        try:
            result = executor.submit(work)
        except RuntimeError:  # the cache or the interpreter is closing
            return work()
        try:
            return await asyncio.shield(asyncio.wrap_future(result))
        finally:
            if pool is None:
                executor.shutdown(wait=result.done())


BLOCKING, ASYNC = Runner(), AsyncRunner()
