"""Scopes: whose entry an answer is."""

import re
from dataclasses import dataclass, field
from uuid import UUID

from .._base import checks

_TOKEN_LIMIT = re.compile(r":max_tokens_per_request:\d+\Z")
_CALLER = re.compile(r"(?::api_key:([^:]+))?(?::user:([^:]+))?")


@dataclass(frozen=True, slots=True, repr=False)
class Caller:
    """A scope made from the gateway's own ids, such as `Caller(api_key=42, user="ada")`.

    Args:
        api_key: the key's id, not the secret itself. This or `user` is needed.
        user: an end user's id.
        max_tokens_per_request: a limit that the gateway applies, and so a part of the scope.
        budgeted: every call must be charged, so all but embeddings bypass the cache.
    """

    api_key: str | int | UUID | None = None
    user: str | int | UUID | None = None
    max_tokens_per_request: int | None = None
    budgeted: bool = False
    scope: str = field(init=False, compare=False)

    def __post_init__(self) -> None:
        if self.api_key is None and self.user is None:
            raise ValueError("a Caller needs an api_key or a user")
        scope = _part("api_key", self.api_key) + _part("user", self.user)
        if (limit := self.max_tokens_per_request) is not None:
            checks.count("max_tokens_per_request", limit, 0)
            scope += f":max_tokens_per_request:{limit:d}"
        object.__setattr__(self, "scope", scope[1:])

    def __str__(self) -> str:
        return self.scope

    def __repr__(self) -> str:
        return f"<Caller {self.scope!r}>"


def _part(name: str, value: object) -> str:
    if value is None:
        return ""
    if isinstance(value, bool) or not isinstance(value, (str, int, UUID)):
        raise TypeError(f"{name} must be a str, an int or a UUID, not {type(value).__name__}")
    text = value if isinstance(value, str) else str(value)
    if not text:
        raise ValueError(f"{name} must not be empty")
    return f":{name}:{text.replace('%', '%25').replace(':', '%3A')}"


Scope = str | Caller


def scope_of(scope: object) -> str:
    if isinstance(scope, Caller):
        return scope.scope
    if not isinstance(scope, str):
        raise TypeError(f"scope must be a str or a Caller, not {type(scope).__name__}")
    if not scope:
        raise ValueError("scope must not be empty")
    return str.__str__(scope)


def parts_of(scope: str) -> tuple[str, str | None, str | None]:
    """A scope without its token limit, and the key and the user that it names, as Caller writes them."""
    tenant = _TOKEN_LIMIT.sub("", scope)
    named = _CALLER.fullmatch(f":{tenant}")
    return (tenant, named[1], named[2]) if named else (tenant, None, None)
