"""Embedding batches by item: each input is cached as the request for that input alone."""

import copy
import dataclasses
from collections.abc import Callable, Collection, Mapping
from typing import TYPE_CHECKING, Any

from .._apis import vectors
from .._base.codec import body_of, dumps, loads
from .._base.values import Text, is_absent, plain, text_bytes
from .._core import Entry, Lookup
from .exchange import Exchange, key_of

if TYPE_CHECKING:
    from .service import BaseLLMCache

# With any other field, an input's vector may depend on its neighbours.
_INDEPENDENT = frozenset(("model", "encoding_format", "dimensions", "user"))
# OpenAI's limit. Dropping repeats must not carry a larger batch past the provider's own check.
_MAX_INPUTS = 2048


def single_requests(request: Any, stripped: Collection[str]) -> list[vectors.Json]:
    """A request for each input of a valid batch, or none if it must be cached whole."""
    try:
        fields = _fields(request).items()
    except (ValueError, RecursionError):  # an integer too long for json, or too deep a stack
        return []
    shared = {name: plain(v) for name, v in fields if name not in stripped and not is_absent(v)}
    inputs = shared.pop("input", None)
    if (
        not isinstance(inputs, list | tuple)
        or len(inputs) > _MAX_INPUTS
        or not _can_reduce(request)
    ):
        return []
    inputs = list(map(plain, inputs))
    for name, value in shared.items():  # each is hashed again for every input
        is_short = isinstance(value, int | float) or (isinstance(value, str) and len(value) <= 1024)
        if value is not None and not (name in _INDEPENDENT and is_short):
            return []
    are_texts = all(isinstance(each, str) and each for each in inputs)
    if are_texts or all(map(_is_tokens, inputs)):
        return [{**shared, "input": each} for each in inputs]
    return []


def _fields(request: Any) -> Any:
    return loads(text_bytes(request)) if isinstance(request, Text) else plain(request)


def _can_reduce(request: Any) -> bool:
    """Not if a model's inputs are in an attribute of another name."""
    return isinstance(request, Text | Mapping) or "input" in getattr(request, "__dict__", ["input"])


def _is_tokens(value: object) -> bool:
    return isinstance(value, list | tuple) and set(map(type, value)) == {int}


def _with_inputs(request: Any, inputs: list[Any]) -> Any:
    """The reduced request, in the form that the caller gave."""
    if dataclasses.is_dataclass(request):
        object.__setattr__(reduced := copy.copy(request), "input", inputs)  # frozen or not
        return reduced
    if not isinstance(request, Text | Mapping):
        return request.model_copy(update={"input": inputs})
    fields = {**_fields(request), "input": inputs}
    if isinstance(request, str):
        return dumps(fields).decode()
    return fields if isinstance(request, Mapping) else type(request)(dumps(fields))


class Batch(Exchange):
    def __init__(
        self,
        cache: "BaseLLMCache",
        found: Lookup,
        request: Any,
        vary: object,
        refresh: bool,
        max_age: float | None,
        singles: list[vectors.Json],
        probe: Callable[[object], Lookup],
    ) -> None:
        super().__init__(cache, found, request, vary, refresh, max_age)
        self._whole, self._original = found, request
        lookups = list(map(probe, singles))
        self._order = list(map(key_of, lookups))
        self._singles = dict(zip(self._order, singles, strict=True))
        self._lookups = dict(zip(self._order, lookups, strict=True))  # the distinct inputs
        self._items: dict[str, vectors.Item] = {}  # those that are at hand
        self._reduce()

    def ask_for_all(self) -> None:
        """Send the caller's own request after all, and pass its answer on as it is."""
        self.request, self.found, self._items = self._original, self._whole, {}
        self.is_reduced = self.is_partial = self.may_store = False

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
            self.request = _with_inputs(self._original, inputs)
            self.is_reduced, self.is_partial = True, bool(self._items)
            self.found = self._whole._answered(None, None, self._usage())

    def _usage(self) -> Any:
        return vectors.total([item.usage for item in self._items.values()])

    def _body(self) -> bytes:
        return vectors.join([self._items[key] for key in self._order], self._usage())

    def _as_hit(self) -> Lookup:
        hits, now = list(self._lookups.values()), self.io.tiers.shelf.now()
        body = (len(self._order) == 1 and hits[0].body) or self._body()
        entry = Entry(key_of(self._whole), body, now - max(hit.age or 0 for hit in hits), now, now)
        return self._whole._hit(entry, any(hit.tier == "redis" for hit in hits), now)

    async def _search(self, in_redis: bool) -> None:
        if not self.found.hit:
            whole, *lookups = await self._find([self._whole, *self._lookups.values()], in_redis)
            if whole.hit:  # `store` keeps a batch whole
                self.found, self._lookups = whole, {key_of(whole): whole}
            else:
                self._lookups = dict(zip(self._lookups, lookups, strict=True))
                self._reduce()

    def count(self) -> None:
        for found in self._lookups.values():
            self.cache._count(found)

    async def finish(self, response: object, ttl: float | None) -> bool:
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
        entries = []
        for key, item in zip(missing, items, strict=True):
            self._items[key] = item
            single = response if len(items) == 1 else vectors.join([item], item.usage)
            if entry := self._entry(self._lookups[key], self._singles[key], single, ttl):
                entries.append(entry)
        await self._store(entries, any(self._lookups[key]._replaces for key in missing))
        if self._whole._replaces:  # a copy that was stored whole must not outrank the new items
            self.io.tiers.retire(key_of(self._whole))
        if self.is_reduced:  # the response has other inputs' vectors at the caller's positions
            body, response = self._body(), None
        self.found = self._whole._answered(body, response, cached_usage)
        return True
