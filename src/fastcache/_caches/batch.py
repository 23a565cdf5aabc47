"""Embedding batches by item: each input is cached as the request for that input alone.

Equal batches wait for one call, as any equal requests do. Batches that only overlap do not.
"""

from typing import Any

from .._apis import vectors
from .._base.codec import body_of
from .._core import Entry, Lookup
from .._storage.runners import Runner
from .exchange import Exchange
from .inputs import single_requests, with_inputs
from .service import Service


def exchange_for(
    service: Service,
    runner: Runner,
    found: Lookup,
    request: Any,
    vary: object,
    refresh: bool,
    max_age: float | None,
) -> Exchange:
    """The rest of a request's way, after `Engine.probe`. Only a miss is taken apart by item."""
    is_embedding_miss = found.kind == "embed" and found.status == "miss"
    if is_embedding_miss and (singles := single_requests(request, service.stripped)):
        batch = Batch(service, runner, found, request, vary, refresh, max_age)
        batch.take_apart(singles)
        return batch
    return Exchange(service, runner, found, request, vary, refresh, max_age)


class Batch(Exchange):
    def take_apart(self, singles: list[vectors.Json]) -> None:
        probe, scope = self.service.engine.probe, self.found.scope
        lookups = [
            probe("embed", single, scope, self._vary, refresh=self.refresh, max_age=self._max_age)
            for single in singles
        ]
        self._whole, self._original = self.found, self.request
        self._order = [found.key or "" for found in lookups]
        self._singles = dict(zip(self._order, singles, strict=True))
        self._lookups = dict(zip(self._order, lookups, strict=True))  # the distinct inputs
        self._items: dict[str, vectors.Item] = {}  # those that are at hand
        self._reduce()

    def _missing(self) -> list[str]:
        return [key for key in self._lookups if key not in self._items]

    def _reduce(self) -> None:
        """Take in the hits, and work out what is left to ask for."""
        for key, found in self._lookups.items():
            if found.body and key not in self._items and (items := vectors.split(found.body, [1])):
                self._items[key] = items[0]
        missing = self._missing()
        if not missing:
            self.found = self._as_hit()
        elif len(missing) < len(self._order):
            inputs = [self._singles[key]["input"] for key in missing]
            self.request = with_inputs(self._original, inputs)
            self.is_reduced, self.is_partial = True, bool(self._items)
            self.found = self._whole.as_answered(None, None, self._usage())

    def _usage(self) -> Any:
        return vectors.total([item.usage for item in self._items.values()])

    def _body(self) -> bytes:
        return vectors.join([self._items[key] for key in self._order], self._usage())

    def _as_hit(self) -> Lookup:
        hits, now = list(self._lookups.values()), self.service.store.entries.now()
        body = (len(self._order) == 1 and hits[0].body) or self._body()
        age = max(hit.age or 0 for hit in hits)
        deadline = min(hit.entry.deadline for hit in hits if hit.entry)
        entry = Entry(self._key, body, now - age, deadline, self._whole.started)
        found = self._whole.as_hit(entry, any(hit.tier == "redis" for hit in hits), now)
        found.parts = list(self._lookups)
        return found

    # Before the call

    def _misses(self) -> list[Lookup]:
        return [self._whole, *(found for found in self._lookups.values() if not found.hit)]

    def _update(self, lookups: list[Lookup]) -> None:
        whole, *singles = lookups
        if whole.hit:  # `store` keeps a batch whole
            whole.parts = list(self._lookups)
            self.found, self._lookups = whole, {self._key: whole}
        elif hits := {found.key or "": found for found in singles if found.hit}:
            self._lookups |= hits
            self._reduce()

    def _count(self) -> None:
        for found in self._lookups.values():
            self.service.engine.count(found)

    # After the call

    def ask_for_all(self) -> None:
        self.request, self.found, self._items = self._original, self._whole, {}
        self.is_reduced = self.is_partial = self.may_store = False

    async def finish(self, response: object, ttl: float | None = None) -> bool:
        missing, cached_usage = self._missing(), self._usage()
        body = body_of(response)
        items = vectors.split(body or b"", [len(self._singles[key]["input"]) for key in missing])
        if items is None:
            if self.is_reduced and not vectors.is_error(body):
                self.ask_for_all()  # it may have vectors, but not one to each input
                return False
            # An answer of another shape may be kept whole, but not one that is short of vectors.
            self.may_store &= not self.is_reduced and vectors.count(body) in (
                None,
                len(self._order),
            )
            self.found = self._whole
            return await super().finish(response, ttl)
        answers = []
        for key, item in zip(missing, items, strict=True):
            self._items[key] = item
            single = response if len(items) == 1 else vectors.join([item], item.usage)
            if entry := self._entry(self._lookups[key], self._singles[key], single, ttl):
                answers.append((self._lookups[key], entry))
        # A copy that was stored whole must not outrank the new items.
        await self._write(answers, [self._key] if self._whole.replaces else [])
        if self.is_reduced:  # the response has other inputs' vectors at the caller's positions
            body, response = self._body(), None
        self.found = self._whole.as_answered(body, response, cached_usage)
        self.found.replaces, self.found.parts = True, list(self._lookups)
        return True
