"""One request's way through the cache, from a miss in memory to its stored answer.

`fetch` and the HTTP integrations, sync and async, all follow these steps:

    with exchange:
        await exchange.begin()
        exchange.count()
        if not exchange.found.hit:
            ...send exchange.request...
            await exchange.finish(response, ttl)
"""

import math
import time
from typing import TYPE_CHECKING, Any, Self

from .._base.codec import body_of
from .._base.errors import RedisUnavailable
from .._core import Entry, Lookup
from .flights import Flight

if TYPE_CHECKING:
    from .service import BaseLLMCache


def key_of(found: Lookup) -> str:
    assert found.key is not None
    return found.key


def with_entry(
    found: Lookup, entry: Entry | None, from_redis: bool, now: float, max_age: float | None
) -> Lookup:
    """The miss as a hit, if there is an entry that is young enough."""
    if entry is None:
        return found
    if max_age is None or now - entry.created <= max_age:
        return found._hit(entry, from_redis, now)
    found._replaces = True
    return found


class Exchange:
    def __init__(
        self,
        cache: "BaseLLMCache",
        found: Lookup,
        request: Any,
        vary: object,
        refresh: bool,
        max_age: float | None,
    ) -> None:
        self.cache, self.io = cache, cache._io
        self.found = found  # the outcome so far
        self.request = request  # what to send upstream
        self.is_reduced = False  # whether that is less than the caller asked for
        self.is_partial = False  # whether the cache supplies a part of the answer
        self.may_store = True
        self._refresh, self._max_age = refresh, max_age
        self._vary = self._stored_vary = vary
        self._deadline = math.inf
        self._flight: Flight | None = None
        self._lease: str | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.release()

    def release(self) -> None:
        """Let those who wait for this call go on. Calling it again does nothing."""
        flight, lease, self._flight, self._lease = self._flight, self._lease, None, None
        if flight:
            self.cache._flights.land(flight)
        if lease and self.io.remote:
            self.io.remote.release_lease(lease)

    def limit_lifetime(self, seconds: float) -> None:
        """Have the answer's entry end within this long from now."""
        self._deadline = self.io.tiers.shelf.now() + seconds
        self.may_store &= seconds > 0

    def store_under(self, vary: object) -> None:
        """The answer has turned out to depend on more than its lookup's `vary` held."""
        self._stored_vary = vary

    def _entry(
        self, found: Lookup, request: Any, response: object, ttl: float | None
    ) -> Entry | None:
        left = self._deadline - self.io.tiers.shelf.now()
        if not self.may_store or left <= 0:
            return None
        if self._stored_vary != self._vary and not found.reason:
            since = found._since
            found = self.cache._probe(
                found.kind, request, found._scope, self._stored_vary, False, True, None, True
            )
            found._since = since
        return self.cache._entry(found, response, min(ttl or self.cache._ttl_of(found.kind), left))

    async def begin(self, max_wait: float | None = None) -> None:
        """Look in Redis, and wait for an equal request that is already on its way."""
        if self.found.status == "miss" and not self._refresh:
            await self._search(in_redis=True)
            if not self.found.hit and not self.found.stream:
                await self._coalesce(max_wait)
        if self.found.hit:
            self.release()

    async def finish(self, response: object, ttl: float | None) -> bool:
        """Store the answer. False means that it is of no use, and `request` must be sent anew."""
        entry = self._entry(self.found, self.request, response, ttl)
        if entry:
            await self._store([entry], self.found._replaces)
        body = entry.body if entry else body_of(response)
        self.found = self.found._answered(body, response, None)
        self.found._replaces |= entry is not None  # as a further store would
        return True

    async def _coalesce(self, max_wait: float | None) -> None:
        flight, landed = self.cache._flights.join(key_of(self.found))
        until = min(flight.deadline, time.monotonic() + (max_wait or math.inf))
        if landed:
            await self.io.wait(landed, until - time.monotonic())
            await self._search(in_redis=True)
        else:
            self._flight = flight
            await self._search(in_redis=False)  # the last leader may have landed since we looked
            if not self.found.hit and await self._await_lease(flight, until):
                await self._search(in_redis=True)
        if self.found.hit:
            self.cache._flights.count_coalesced()

    async def _await_lease(self, flight: Flight, until: float) -> bool:
        """Take the lease, or wait until its holder lets go. False if Redis cannot say."""
        remote, pause = self.io.remote, 0.002
        if remote is None or remote.closed or not remote.breaker.is_steady():
            return False
        self._lease = token = remote.leases.expect(flight.key, flight.deadline)
        holder = first = await self.io.take_lease(remote, token)
        while holder and holder == first != token and time.monotonic() + pause < until:
            await self.io.sleep(pause)
            pause = min(2 * pause, 0.05)
            holder = await self.io.take_lease(remote, token)
        return holder is not None

    async def _search(self, in_redis: bool) -> None:
        (self.found,) = await self._find([self.found], in_redis)

    async def _find(self, lookups: list[Lookup], in_redis: bool) -> list[Lookup]:
        """The lookups, with each miss tried again."""
        shelf, since, results = self.io.tiers.shelf, time.perf_counter(), []
        for found in lookups:
            if not found.hit:
                found._since, entry = since, shelf.get(key_of(found))
                found = with_entry(found, entry, False, shelf.now(), self._max_age)
            results.append(found)
        missing = [index for index, found in enumerate(results) if not found.hit]
        if missing and in_redis and self.io.remote:
            keys = [key_of(results[i]) for i in missing]
            entries = await self.io.read(keys, self.found._scope, self.found.model)
            for i, entry in zip(missing, entries, strict=True):
                results[i] = with_entry(results[i], entry, True, shelf.now(), self._max_age)
        return results

    def count(self) -> None:
        self.cache._count(self.found)

    async def _store(self, entries: list[Entry], replaces: bool) -> None:
        try:
            stored = await self.io.write(entries, replaces)
        except RedisUnavailable:  # logged and counted; the caller has paid for this answer
            stored = 0
        for index in range(len(entries)):
            self.cache._count_write(index < stored)
