"""The memory paths of LLMCache: lookup and store."""

import time

from ..._apis import APIS, KINDS, api_of
from ..._apis import answers as _answers
from ..._apis.api import TOKEN_FIELDS, Kind
from ..._apis.options import Options
from ..._apis.scopes import Scope, scope_of
from ..._base import checks
from ..._base.codec import with_body
from ..._base.constants import MAX_BYTES
from ..._base.errors import explain
from ..._base.fork import Counters
from ..._base.stats import BY_KIND, BY_REASON, COUNTERS, REASONS, REFUSED, TOKENS_SAVED, WRITES
from ..._base.values import Text, text_bytes
from .entries import Entry, Shelf
from .keys import Planner
from .lookup import Lookup, Plan
from .matcher import matches, number_of
from .tree import Members, Tree, pack, read


class Engine:
    """A subclass supplies `_read_through` and `_write_through`, which reach past the shelf."""

    def __init__(self, options: Options, shelf: Shelf, tiered: bool) -> None:
        self.__options, self.__shelf, self.__tiered = options, shelf, tiered
        self.__planner = Planner(options)
        self.__counters = Counters[int]()

    def lookup(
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
        """Find the answer to a request. Never raises for what a client sent, or for Redis."""
        found = self._probe(kind, request, scope, vary, bypass, refresh, max_age, cache_sampled)
        if self.__tiered and found.status == "miss" and not refresh:
            found = self._read_through(found, max_age)
        return self._count(found)

    def store(self, lookup: Lookup, response: object, *, ttl: float | None = None) -> bool:
        """Store a response under the lookup's key. Return False if it was not stored."""
        entry = self._entry(lookup, response, ttl)
        if entry is None:
            return False
        replaces, lookup._replaces = lookup._replaces, True  # as a further store would
        if self.__tiered or replaces:
            return self._write_through(entry, replaces)
        return self._count_write(self.__shelf.put(entry))

    def _read_through(self, found: Lookup, max_age: float | None) -> Lookup:
        raise NotImplementedError

    def _write_through(self, entry: Entry, replaces: bool) -> bool:
        raise NotImplementedError

    def _probe(
        self,
        kind: Kind,
        request: object,
        scope: Scope,
        vary: object,
        bypass: bool,
        refresh: bool,
        max_age: float | None,
        cache_sampled: bool | None,
        /,
    ) -> Lookup:
        """Look in memory, and count nothing."""
        kind, since = api_of(kind).kind, time.perf_counter()
        budgeted = getattr(scope, "budgeted", False) and kind != "embed"
        scope = scope_of(scope)
        if max_age is not None:
            checks.age(max_age)
        try:
            plan = self.__planner.plan(kind, request, scope, vary)
        except Exception as error:  # a Mapping's or a model's own code may raise anything
            cause, detail = explain(error)
            return Lookup(Plan(kind, scope, detail=detail), cause, since)
        sampled_ok = self.__options.cache_sampled if cache_sampled is None else cache_sampled
        reason = None if sampled_ok and plan.reason == "sampled" else plan.reason
        found = Lookup(plan, "requested" if bypass else "budget" if budgeted else reason, since)
        if found.key is None:
            return found
        entry, now = None if refresh else self.__shelf.get(found.key), self.__shelf.now()
        if entry and (max_age is None or now - entry.created <= max_age):
            return found._hit(entry, False, now)
        found._replaces = bool(refresh or entry)
        return found

    def _count(self, found: Lookup, /) -> Lookup:
        if found.reason:
            self.__counters.add(BY_REASON + REASONS.index(found.reason))
        else:
            outcome = ("memory", "redis", None).index(found.tier)
            self.__counters.add(BY_KIND + 3 * KINDS.index(found.kind) + outcome)
        if found._entry:
            self.__counters.add(TOKENS_SAVED, found._entry.tokens)
        return found

    def _entry(self, lookup: Lookup, response: object, ttl: float | None, /) -> Entry | None:
        """An entry for a finished answer. None for any other, which is counted as refused."""
        if not isinstance(lookup, Lookup):
            raise TypeError(f"lookup must be a Lookup, not {type(lookup).__name__}")
        seconds = self.__options.ttl_of(lookup.kind) if ttl is None else checks.seconds("ttl", ttl)
        if lookup.key is None:
            return None
        api, now = APIS[lookup.kind], self.__shelf.now()
        try:
            body, answer = _read_answer(lookup, response)
            finished = (
                len(body) <= MAX_BYTES
                and matches(api.storable, answer)
                and (not lookup._asks_for_json or matches(api.gives_json, answer))
            )
            if finished and matches(api.expiring, answer):
                seconds = min(seconds, _answers.seconds_left(lookup, body))
                finished = seconds > 0
        except Exception:  # as in _probe
            finished = False
        accept = self.__options.accept
        if not finished or (accept is not None and not _answers.accepted(accept, lookup, body)):
            self._count_write(False)
            return None
        return Entry(
            *(lookup.key, body, now, now + seconds, lookup._since),
            tokens=_tokens_of(answer.get("usage")),
            scope=lookup._scope,
            model=lookup.model,
        )

    def _count_write(self, stored: bool, /) -> bool:
        self.__counters.add(WRITES if stored else REFUSED)
        return stored

    def _key(self, kind: Kind, request: object, scope: Scope, vary: object, /) -> str:
        return self.__planner.key_of(kind, request, scope, vary)

    def _counters(self) -> list[int]:
        return [self.__counters[index] for index in range(COUNTERS)]


def _read_answer(lookup: Lookup, response: object) -> tuple[bytes, Tree]:
    if lookup.stream:
        body = text_bytes(response)
        return body, pack(_answers.parse(lookup, body))
    if isinstance(response, Text):
        body = text_bytes(response)
        return body, read(body)
    value, body = with_body(response)
    return body, pack(value)


def _tokens_of(usage: Tree) -> int:
    """The first of the token fields is the total. Without it, the others add up to it."""
    if not isinstance(usage, Members):
        return 0
    numbers = [number_of(usage.get(name)) or 0 for name in TOKEN_FIELDS]
    total, *parts = [int(number) if 0 < number < 1e9 else 0 for number in numbers]
    return total or sum(parts)
