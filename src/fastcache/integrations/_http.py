"""The HTTP rules that the middleware and the transports share."""

import json
import logging
import re
import zlib
from collections.abc import Callable, Iterable
from typing import NamedTuple

from .._apis import APIS, Kind
from .._batch import Batch
from .._core import Lookup
from .._exchange import Exchange
from .._sizes import MAX_BYTES

Header = tuple[bytes, bytes]  # the name is in lower case
Decoder = Callable[[bytes, bytes, int], bytes]  # of a body, given its coding and a limit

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


def _directives(headers: Iterable[Header]) -> dict[bytes, bytes]:
    text = b",".join(value for name, value in headers if name == b"cache-control").lower()
    pairs = (directive.partition(b"=") for directive in text.split(b","))
    return {name.strip(): value.strip(b' \t"') for name, _, value in pairs}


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
        asked = _directives(headers)
        max_age = None
        if b"max-age" in asked:  # one that cannot be read must not let a stale answer through
            max_age = int(asked[b"max-age"]) if re.fullmatch(rb"\d{1,18}", asked[b"max-age"]) else 0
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


def with_body(headers: Iterable[Header], body: bytes) -> list[Header]:
    kept = [pair for pair in headers if pair[0].lower() not in _OF_THE_BODY]
    return [*kept, (b"content-length", b"%d" % len(body))]


def inflate(body: bytes, coding: bytes, limit: int) -> bytes:
    if coding not in (b"gzip", b"x-gzip", b"deflate"):
        raise ValueError("an unknown content coding")
    inflater = zlib.decompressobj(zlib.MAX_WBITS | 32)
    plain = inflater.decompress(body, limit + 1)
    if not inflater.eof or inflater.unused_data:
        raise ValueError("the body is cut short, or too large")
    return plain


class Recording:
    """The upstream's response to an exchange, kept for as long as it is of use."""

    def __init__(
        self, exchange: Exchange, status: int, headers: Iterable[Header], decode: Decoder
    ) -> None:
        headers = [(name.lower(), value) for name, value in headers]
        self._exchange, self._decode = exchange, decode
        self._coding = (
            b",".join(v for name, v in headers if name == b"content-encoding").strip().lower()
        )
        exchange.may_store &= b"no-store" not in _directives(headers)
        # The client must not see the answer to a reduced request, only what it adds up to.
        self.must_merge = status == 200 and exchange.is_reduced
        self.is_open = self.must_merge or (
            status == 200 and exchange.may_store and not exchange.found.reason
        )
        self._limit = 16 * MAX_BYTES if self.must_merge else MAX_BYTES
        self._chunks: list[bytes] = []
        self._size = 0
        if not self.is_open:
            self.abandon()

    def add(self, chunk: bytes) -> None:
        if self.is_open:
            self._chunks.append(chunk)
            self._size += len(chunk)
            if self._size > self._limit:
                self.abandon()

    def abandon(self) -> None:
        self.is_open, self._chunks = False, []
        self._exchange.release()

    async def finish(self) -> bytes | None:
        """Store what may be stored. Return the whole answer, or None if there is none."""
        exchange = self._exchange
        try:
            body = b"".join(self._chunks)
            if self.is_open and self._coding not in (b"", b"identity"):
                try:
                    body = self._decode(body, self._coding, self._limit)
                except Exception:  # the client gets the bytes as they came, and can judge them
                    self.is_open = False
            if self.is_open and await exchange.finish(body, None):
                return exchange.found.body
        except Exception as error:
            report("storing", error)
        finally:
            self.abandon()
        if isinstance(exchange, Batch):
            exchange.ask_for_all()
        return None
