"""From a request to a Lookup, and from an answer to an Entry."""

import time

from ..._apis import APIS, KINDS, answers, api_of
from ..._apis.api import TOKEN_FIELDS, Kind
from ..._apis.options import Options
from ..._apis.scopes import Scope, scope_of
from ..._base import checks
from ..._base.codec import with_body
from ..._base.compression import compress
from ..._base.constants import (
    BY_KIND,
    BY_REASON,
    COUNTERS,
    MAX_BYTES,
    MAX_TOKENS,
    REASONS,
    REFUSED,
    TOKENS_SAVED,
    WRITES,
)
from ..._base.errors import explain
from ..._base.stats import Counters
from ..._base.values import Text, text_bytes
from .entries import Entry, EntryMap
from .keys import Planner
from .lookup import Lookup, Plan
from .matcher import matches, number_of
from .tree import Members, Tree, pack, read


class Engine:
    """An LLM cache's decisions about requests and answers, and its counters."""

    def __init__(self, options: Options, entries: EntryMap) -> None:
        self._options, self.entries = options, entries
        self._planner = Planner(options)
        self._counters = Counters[int]()

    def probe(
        self,
        kind: Kind,
        request: object,
        scope: Scope,
        vary: object = None,
        bypass: bool = False,
        refresh: bool = False,
        max_age: float | None = None,
        cache_sampled: bool | None = None,
    ) -> Lookup:
        """Look in memory, and count nothing."""
        kind, started = api_of(kind).kind, time.perf_counter()
        budgeted = getattr(scope, "budgeted", False) and kind != "embed"
        scope = scope_of(scope)
        if max_age is not None:
            checks.age(max_age)
        try:
            plan = self._planner.plan(kind, request, scope, vary)
        except Exception as error:  # a Mapping's or a model's own code may raise anything
            cause, detail = explain(error)
            return Lookup(Plan(kind, scope, detail=detail), cause, started)
        sampled_ok = self._options.cache_sampled if cache_sampled is None else cache_sampled
        reason = None if sampled_ok and plan.reason == "sampled" else plan.reason
        found = Lookup(plan, "requested" if bypass else "budget" if budgeted else reason, started)
        if found.key is None:
            return found
        entry, now = None if refresh else self.entries.get(found.key), self.entries.now()
        if entry and (max_age is None or now - entry.created <= max_age):
            return found.as_hit(entry, "memory", now)
        found.replaces = bool(refresh or entry)
        return found

    def count(self, found: Lookup, /) -> Lookup:
        if found.reason:
            self._counters.add(BY_REASON + REASONS.index(found.reason))
        else:
            outcome = {"memory": 0, None: 2}.get(found.tier, 1)
            self._counters.add(BY_KIND + 3 * KINDS.index(found.kind) + outcome)
        if found.entry:
            self._counters.add(TOKENS_SAVED, found.entry.tokens)
        return found

    def make_entry(self, lookup: Lookup, response: object, ttl: float | None, /) -> Entry | None:
        """An entry for a finished answer. None for any other, which is counted as refused."""
        if not isinstance(lookup, Lookup):
            raise TypeError(f"lookup must be a Lookup, not {type(lookup).__name__}")
        seconds = self._options.ttl_of(lookup.kind) if ttl is None else checks.seconds("ttl", ttl)
        if lookup.key is None:
            return None
        api, now = APIS[lookup.kind], self.entries.now()
        try:
            body, answer = _read_answer(lookup, response)
            finished = (
                len(body) <= MAX_BYTES
                and matches(api.storable, answer)
                and (not lookup.asks_for_json or matches(api.gives_json, answer))
            )
            if finished and matches(api.expiring, answer):
                seconds = min(seconds, answers.seconds_left(lookup, body))
                finished = seconds > 0
        except Exception:  # as in probe
            finished = False
        accept = self._options.accept
        if not finished or (accept is not None and not answers.accepted(accept, lookup, body)):
            self.count_writes(0, 1)
            return None
        return Entry(
            *(
                lookup.key,
                compress(body) if lookup.stream else body,
                now,
                now + seconds,
                lookup.started,
            ),
            tokens=_tokens_of(answer.get("usage")),
            scope=lookup.scope,
            model=lookup.model,
            is_compressed=lookup.stream,
        )

    def count_writes(self, stored: int, tried: int, /) -> None:
        self._counters.add(WRITES, stored)
        self._counters.add(REFUSED, tried - stored)

    def key_of(self, kind: Kind, request: object, scope: Scope, vary: object, /) -> str:
        return self._planner.key_of(kind, request, scope, vary)

    def counters(self) -> list[int]:
        return [self._counters[index] for index in range(COUNTERS)]


def _read_answer(lookup: Lookup, response: object) -> tuple[bytes, Tree]:
    if lookup.stream:
        body = text_bytes(response)
        return body, pack(answers.parse(lookup, body))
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
    total, *parts = [int(number) if 0 < number < MAX_TOKENS else 0 for number in numbers]
    return total or sum(parts)
