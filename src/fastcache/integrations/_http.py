"""The HTTP rules that the middleware and the transports share."""

import json
import logging
from collections.abc import Iterable
from typing import NamedTuple

from .._apis import APIS
from .._apis.api import Kind
from .._caches.exchange import Exchange
from .._core import Lookup
from ._freshness import Header, directives, seconds

log = logging.getLogger("fastcache")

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


def report(what: str, error: BaseException) -> None:
    """The message is left out, since it may quote a prompt or a credential."""
    log.warning("%s raised %s; the request goes on uncached", what, type(error).__name__)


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
        asked = directives(headers)
        max_age = seconds(asked[b"max-age"]) if b"max-age" in asked else None
        return Route(kind, vary, b"no-store" in asked, b"no-cache" in asked, max_age)


def hit_headers(found: Lookup, body: bytes) -> list[Header]:
    """No header of the first response is stored, so none can be replayed."""
    return [
        _EVENTS if found.stream else _JSON,
        (b"content-length", b"%d" % len(body)),
        (b"age", b"%d" % (found.age or 0)),
        _HIT,
    ]


def bypass_status(reason: str) -> Header:
    return b"cache-status", b"fastcache; fwd=bypass; detail=" + reason.encode()


def forward_status(exchange: Exchange, route: Route) -> Header:
    if exchange.found.reason:
        return bypass_status(exchange.found.reason)
    why = b"request" if route.refresh else b"partial" if exchange.is_partial else b"miss"
    return b"cache-status", b"fastcache; fwd=" + why


def lower_case(headers: Iterable[Header]) -> list[Header]:
    return [(name.lower(), value) for name, value in headers]


def with_body(headers: Iterable[Header], body: bytes) -> list[Header]:
    kept = [pair for pair in headers if pair[0].lower() not in _OF_THE_BODY]
    return [*kept, (b"content-length", b"%d" % len(body))]
