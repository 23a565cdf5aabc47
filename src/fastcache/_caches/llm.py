"""LLMCache and AsyncLLMCache. `lookup` and `store` come from the core's Engine."""

import inspect
from collections.abc import Awaitable, Callable
from typing import Any

from .._apis.api import Kind
from .._apis.scopes import Scope
from .._base import checks
from .._core import Entry, Lookup
from .._storage.runners import finish
from .exchange import key_of, with_entry
from .lifecycle import Awaited, Blocking
from .service import BaseLLMCache


class LLMCache(BaseLLMCache, Blocking):
    """An exact-match cache of LLM answers, in memory and optionally in Redis. Thread-safe."""

    def fetch(
        self,
        kind: Kind,
        request: Any,
        call: Callable[[Any], object],
        *,
        scope: Scope,
        vary: object = None,
        bypass: bool = False,
        refresh: bool = False,
        max_age: float | None = None,
        cache_sampled: bool | None = None,
        ttl: float | None = None,
    ) -> Lookup:
        """Look up, or else `call(request)` and store. Equal concurrent requests make one call."""
        if ttl is not None:
            checks.seconds("ttl", ttl)
        found = self._probe(kind, request, scope, vary, bypass, refresh, max_age, cache_sampled)
        if found.hit:
            return self._count(found)
        with self._exchange(found, request, vary, refresh, max_age) as exchange:
            finish(exchange.begin())
            exchange.count()
            done = exchange.found.hit
            while not done:
                response = call(exchange.request)
                if inspect.iscoroutine(response):
                    response.close()
                    raise TypeError("call is async, so it needs an AsyncLLMCache")
                done = finish(exchange.finish(response, ttl))
            return exchange.found

    def invalidate(self, kind: Kind, request: object, *, scope: Scope, vary: object = None) -> bool:
        """Remove a request's answer everywhere, and return whether there was one."""
        return self._tiers.invalidate(self._keys_of(kind, request, scope, vary)) > 0

    def purge(self, *, scope: Scope | None = None, model: str | None = None) -> int:
        """Remove a tenant's answers, a model's, or those of both at once. Return how many."""
        return self._tiers.invalidate(self._filter(scope, model))

    def _read_through(self, found: Lookup, max_age: float | None) -> Lookup:
        remote = self._tiers.remote
        if remote is None or not remote.is_usable():
            return found
        key = key_of(found)
        entry = remote.open(key, remote.get([key])[0], found._since, found._scope, found.model)
        return with_entry(found, entry, True, self._tiers.shelf.now(), max_age)

    def _write_through(self, entry: Entry, replaces: bool) -> bool:
        return self._count_write(self._tiers.write([entry], replaces) > 0)


class AsyncLLMCache(BaseLLMCache, Awaited):
    """LLMCache for asyncio: every method but `stats` is awaited. A memory hit never suspends."""

    async def lookup(  # type: ignore[override]
        self,
        kind: Kind,
        request: object,
        *,
        scope: Scope,
        vary: object = None,
        bypass: bool = False,
        refresh: bool = False,
        max_age: float | None = None,
        cache_sampled: bool | None = None,
    ) -> Lookup:
        found = self._probe(kind, request, scope, vary, bypass, refresh, max_age, cache_sampled)
        if found.hit or not (remote := self._tiers.remote):
            return self._count(found)
        if not refresh and (key := found.key) and remote.is_usable():
            (sealed,) = await remote.get_soon([key])
            entry = remote.open(key, sealed, found._since, found._scope, found.model)
            found = with_entry(found, entry, True, self._tiers.shelf.now(), max_age)
        return self._count(found)

    async def store(  # type: ignore[override]
        self, lookup: Lookup, response: object, *, ttl: float | None = None
    ) -> bool:
        if (entry := self._entry(lookup, response, ttl)) is None:
            return False
        replaces, lookup._replaces = lookup._replaces, True  # as a further store would
        stored = await self._io.write([entry], replaces)
        return self._count_write(stored > 0)

    async def fetch(
        self,
        kind: Kind,
        request: Any,
        call: Callable[[Any], Awaitable[object] | object],
        *,
        scope: Scope,
        vary: object = None,
        bypass: bool = False,
        refresh: bool = False,
        max_age: float | None = None,
        cache_sampled: bool | None = None,
        ttl: float | None = None,
    ) -> Lookup:
        if ttl is not None:
            checks.seconds("ttl", ttl)
        found = self._probe(kind, request, scope, vary, bypass, refresh, max_age, cache_sampled)
        if found.hit:
            return self._count(found)
        with self._exchange(found, request, vary, refresh, max_age) as exchange:
            await exchange.begin()
            exchange.count()
            done = exchange.found.hit
            while not done:
                response = call(exchange.request)
                if inspect.isawaitable(response):
                    response = await response
                done = await exchange.finish(response, ttl)
            return exchange.found

    async def invalidate(
        self, kind: Kind, request: object, *, scope: Scope, vary: object = None
    ) -> bool:
        return await self._io.invalidate(self._keys_of(kind, request, scope, vary)) > 0

    async def purge(self, *, scope: Scope | None = None, model: str | None = None) -> int:
        return await self._io.invalidate(self._filter(scope, model))
