"""The HTTP rules that the middleware and the transports share."""

import json
from collections.abc import Iterable
from typing import Any, NamedTuple

from .._apis import APIS
from .._apis.api import Kind
from .._caches.exchange import Exchange
from .._core import Lookup
from ._freshness import Header, directives, fields, seconds

# They describe the bytes of one answer, and not those of an answer that was put together.
_OF_THE_BODY = (
    b"content-length",
    b"content-encoding",
    b"transfer-encoding",
    b"etag",
    b"content-digest",
)
_JSON, _EVENTS = (
    (b"content-type", b"application/json"),
    (b"content-type", b"text/event-stream; charset=utf-8"),
)
_HIT = b"cache-status", b"fastcache; hit"


def kind_of(path: str) -> Kind | None:
    path = path.removesuffix("/")
    return next((api.kind for api in APIS.values() if path.endswith(api.path)), None)


class Route(NamedTuple):
    """What a request's URL and headers decide."""

    kind: Kind
    vary: str
    bypass: bool
    refresh: bool
    max_age: int | None

    @staticmethod
    def of(kind: Kind, url: str, headers: list[Header]) -> "Route":
        """`headers` are Cache-Control and those that may change the answer."""
        varying = sorted(
            (pair for pair in headers if pair[0] != b"cache-control"), key=lambda p: p[0]
        )
        vary = json.dumps([url, *([part.decode("latin-1") for part in pair] for pair in varying)])
        asked = directives(fields(headers))
        max_age = seconds(asked[b"max-age"]) if b"max-age" in asked else None
        return Route(kind, vary, b"no-store" in asked, b"no-cache" in asked, max_age)


def hit_headers(found: Lookup, usual_ttl: float) -> list[Header]:
    """No header of the first response is stored, so none can be replayed."""
    entry: Any = found.entry
    headers = [
        _EVENTS if found.stream else _JSON,
        (b"content-length", b"%d" % len(found.body or b"")),
        (b"age", b"%d" % age if (age := found.age or 0) >= 1 else b"0"),
        _HIT,
    ]
    # An entry that was given a shorter life than usual must not get a longer one in another cache.
    if (life := entry.deadline - entry.created) < usual_ttl * 0.99:
        headers.append((b"cache-control", b"private, max-age=%d" % life))
    return headers


def bypass_status(reason: str) -> Header:
    return b"cache-status", b"fastcache; fwd=bypass; detail=" + reason.encode()


def forward_status(exchange: Exchange) -> Header:
    if exchange.found.reason or exchange.has_failed:
        return bypass_status(exchange.found.reason or "error")
    if exchange.refresh:
        return b"cache-status", b"fastcache; fwd=request"
    if exchange.is_partial:
        return b"cache-status", b"fastcache; fwd=partial"
    return b"cache-status", b"fastcache; fwd=miss"


def with_body(headers: Iterable[Header], body: bytes) -> list[Header]:
    kept = [pair for pair in headers if pair[0].lower() not in _OF_THE_BODY]
    return [*kept, (b"content-length", b"%d" % len(body))]
