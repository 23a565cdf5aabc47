"""An upstream response's body as an httpx2 stream, blocking or async."""

import collections
from collections.abc import AsyncIterator, Iterator
from typing import Any

import httpx2

from .._storage.runners import run_blocking
from ._recording import Recording


class Relay(httpx2.SyncByteStream, httpx2.AsyncByteStream):
    """The upstream's body, recorded on its way. The SDKs may close it before its end is read."""

    def __init__(self, source: Any, recording: Recording) -> None:
        self._source, self._recording = source, recording
        self._chunks: Any = None
        self._ahead = collections.deque[bytes]()

    async def _next(self) -> bytes | None:
        raise NotImplementedError

    async def _close_source(self) -> None:
        raise NotImplementedError

    async def _read(self) -> bytes | None:
        try:
            chunk = await self._next()
        except BaseException:
            self._recording.abandon()
            await self._close_source()
            raise
        if chunk:
            self._recording.add(chunk)
        return chunk

    async def read_ahead(self) -> bytes | None:
        """Read a JSON answer now, so that no waiter depends on when the caller reads it."""
        while self._recording.is_open and (chunk := await self._read()) is not None:
            self._ahead.append(chunk)
        try:
            return await self._recording.finish()
        except BaseException:  # it was cancelled, so nobody will get a response to close
            await self._close_source()
            raise

    async def pull(self) -> bytes | None:
        return self._ahead.popleft() if self._ahead else await self._read()

    async def aclose(self) -> None:
        try:
            await self._recording.finish()
        finally:
            await self._close_source()


class BlockingRelay(Relay):
    async def _next(self) -> bytes | None:
        self._chunks = self._chunks or iter(self._source)
        return next(self._chunks, None)

    async def _close_source(self) -> None:
        self._source.close()

    def __iter__(self) -> Iterator[bytes]:
        return iter(lambda: run_blocking(self.pull()), None)

    def close(self) -> None:
        run_blocking(self.aclose())


class AsyncRelay(Relay):
    async def _next(self) -> bytes | None:
        self._chunks = self._chunks or aiter(self._source)
        return await anext(self._chunks, None)

    async def _close_source(self) -> None:
        await self._source.aclose()

    async def __aiter__(self) -> AsyncIterator[bytes]:
        while (chunk := await self.pull()) is not None:
            yield chunk
