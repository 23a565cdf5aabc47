"""The methods that DualCache and LLMCache have in common."""

from typing import Self

from .._base.stats import Stats
from .._storage.journal import Filter
from .._storage.runners import AsyncIO, BlockingIO
from .._storage.store import Tiers


class Blocking:
    _io_type: type[BlockingIO] = BlockingIO
    _tiers: Tiers

    def clear(self) -> int:
        """Remove every entry under this prefix, and return how many."""
        return self._tiers.invalidate(Filter())

    def health(self) -> Stats:
        """Ask Redis whether it answers."""
        return self._tiers.health()

    def flush(self, timeout: float | None = None) -> bool:
        """Wait for queued Redis writes. Return False if one failed, or time ran out."""
        return self._tiers.flush(timeout)

    def close(self) -> None:
        """Flush, then release threads, connections and memory."""
        self._tiers.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()


class Awaited:
    _io_type: type[BlockingIO] = AsyncIO
    _tiers: Tiers
    _io: BlockingIO

    async def clear(self) -> int:
        return await self._io.invalidate(Filter())

    async def health(self) -> Stats:
        return await self._io.run(self._tiers.health)

    async def flush(self, timeout: float | None = None) -> bool:
        return await self._io.run(self._tiers.flush, timeout)

    async def close(self) -> None:
        await self._io.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *error: object) -> None:
        await self.close()
