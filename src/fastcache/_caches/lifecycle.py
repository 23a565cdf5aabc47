"""The methods that DualCache and LLMCache have in common."""

from typing import Self

from .._base.stats import Stats
from .._storage.runners import ASYNC, BLOCKING, run_blocking
from .._storage.store import Store
from .._storage.tags import EVERYTHING


class Blocking:
    _is_async = False
    _store: Store

    def clear(self) -> int:
        """Remove every entry under this prefix, from every process, and return how many."""
        return run_blocking(self._store.erase(BLOCKING, EVERYTHING))

    def health(self) -> Stats:
        """Try the second tier. `["ok"]` is the verdict; `["redis"]` or `["disk"]` has the error."""
        return run_blocking(self._store.health(BLOCKING))

    def flush(self, timeout: float | None = None) -> bool:
        """Wait for queued writes. Return False if one failed, or time ran out."""
        return run_blocking(self._store.flush(BLOCKING, timeout))

    def close(self) -> None:
        """Flush, then release threads, connections and memory."""
        run_blocking(self._store.close(BLOCKING))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()


class Awaited:
    _is_async = True
    _store: Store

    async def clear(self) -> int:
        """Remove every entry under this prefix, from every process, and return how many."""
        return await self._store.erase(ASYNC, EVERYTHING)

    async def health(self) -> Stats:
        """Try the second tier. `["ok"]` is the verdict; `["redis"]` or `["disk"]` has the error."""
        return await self._store.health(ASYNC)

    async def flush(self, timeout: float | None = None) -> bool:
        """Wait for queued writes. Return False if one failed, or time ran out."""
        return await self._store.flush(ASYNC, timeout)

    async def close(self) -> None:
        """Flush, then release threads, connections and memory."""
        await self._store.close(ASYNC)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *error: object) -> None:
        await self.close()
