"""Plan, what a request alone decides, and Lookup, the result that callers see."""

import copy
from typing import Any, Literal, NamedTuple

from ..._apis import answers as _answers
from ..._apis.api import Kind
from .entries import Entry


class Plan(NamedTuple):
    kind: Kind
    scope: str
    key: str = ""
    model: str | None = None
    stream: bool = False
    has_prompt: bool = True
    asks_for_json: bool = False
    reason: str | None = None
    detail: str | None = None


class Lookup:
    """The result of `lookup` or `fetch`."""

    def __init__(self, plan: Plan, reason: str | None, since: float) -> None:
        self.kind, self.model, self.stream = plan.kind, plan.model, plan.stream
        self.reason, self.detail = reason, plan.detail
        self.key = None if reason else plan.key
        self.tier: Literal["memory", "redis"] | None = None
        self.body: bytes | None = None
        self.age: float | None = None
        self.response: Any = None
        self._scope, self._has_prompt = plan.scope, plan.has_prompt
        self._asks_for_json = plan.asks_for_json
        self._entry: Entry | None = None
        self._cached_usage: dict[str, Any] | None = None
        self._since = since  # when the search began: a later invalidation voids its answer
        self._replaces = False  # whether its answer supersedes one that others may hold

    @property
    def hit(self) -> bool:
        return self.tier is not None

    @property
    def status(self) -> Literal["hit", "miss", "bypass"]:
        return "hit" if self.hit else "bypass" if self.reason else "miss"

    @property
    def digest(self) -> str | None:
        return self.key and self.key[-64:][:12]

    @property
    def usage(self) -> dict[str, Any] | None:
        return _answers.usage_of(self)

    @property
    def cached_usage(self) -> dict[str, Any] | None:
        return self.usage if self.hit else self._cached_usage

    def json(self) -> Any:
        """Parse the body into a fresh object."""
        return _answers.json_of(self)

    def __repr__(self) -> str:
        return _answers.describe(self)

    def _hit(self, entry: Entry, from_redis: bool, now: float) -> "Lookup":
        found = copy.copy(self)
        found.tier = "redis" if from_redis else "memory"
        found.body, found.age = entry.body, max(now - entry.created, 0.0)
        found._entry, found._replaces = entry, True
        return found

    def _answered(
        self, body: bytes | None, response: object, cached_usage: dict[str, Any] | None
    ) -> "Lookup":
        found = copy.copy(self)
        found.body, found.response, found._cached_usage = body, response, cached_usage
        return found
