"""Caching for any ASGI gateway."""

from collections.abc import Awaitable, Callable
from inspect import isawaitable
from typing import Any, NamedTuple, TypeAlias, TypeVar

from .._apis.scopes import Scope
from .._base import checks
from .._base.constants import MAX_BYTES
from .._caches.exchange import Exchange
from .._caches.llm import AsyncLLMCache
from .._core import Lookup
from . import _asgi_io as io
from ._asgi_io import App, AsgiScope, Message, Receive, Send
from ._freshness import Header, varies_on
from ._http import (
    Route,
    bypass_status,
    forward_status,
    hit_headers,
    kind_of,
    lower_case,
    report,
    with_body,
)
from ._recording import Recording, inflate
from ._vary import LearnedHeaders

__all__ = ["CacheMiddleware", "Variant"]

T = TypeVar("T")
Soon: TypeAlias = Awaitable[T] | T

_READ_HEADERS = {
    b"host",
    b"cache-control",
    b"openai-beta",
    b"openai-organization",
    b"openai-project",
    b"anthropic-beta",
    b"anthropic-version",
    b"anthropic-workspace-id",
    b"anthropic-user-profile-id",
}


class Variant(NamedTuple):
    """What the `variant` hook returns for a request."""

    vary: object = None
    cache_sampled: bool | None = None


class CacheMiddleware:
    """Answers POSTs to the five LLM endpoints from the cache. Each hook may be sync or async.

    A hit skips the app and so its authentication. `identify(asgi_scope)` must therefore verify the
    caller, and return their scope, or None to pass the request on uncached.

    `on_hit(asgi_scope, request_body, lookup)` returns None or True to let a hit through, False to
    send the request to the app, or an ASGI app (such as a Starlette response) to answer instead.

    `variant(asgi_scope, model)` returns a Variant or None.
    """

    def __init__(
        self,
        app: App,
        *,
        cache: AsyncLLMCache | None,
        identify: Callable[[AsgiScope], Soon[Scope | None]],
        on_hit: Callable[[AsgiScope, bytes, Lookup], Soon[bool | App | None]] | None = None,
        variant: Callable[[AsgiScope, str | None], Soon[Variant | None]] | None = None,
    ) -> None:
        if cache is not None and not isinstance(cache, AsyncLLMCache):
            raise TypeError("cache must be an AsyncLLMCache, or None to cache nothing")
        if not callable(identify):
            raise TypeError("identify must be callable")
        self.app, self._cache, self._identify = app, cache, identify
        self._on_hit = checks.function("on_hit", on_hit)
        self._variant = checks.function("variant", variant)
        self._learned = LearnedHeaders(_READ_HEADERS - {b"cache-control"})
        self._routes: dict[tuple[Any, ...], Route | None] = {}

    async def __call__(self, asgi: AsgiScope, receive: Receive, send: Send) -> None:
        """A hit in memory is answered here, with no call that it does not need."""
        cache = self._cache
        if cache is None or asgi["type"] != "http" or asgi["method"] != "POST":
            return await self.app(asgi, receive, send)
        facts = [asgi["path"], asgi.get("query_string")]
        for name, value in asgi["headers"]:
            if name in _READ_HEADERS:
                facts += name, value
        route = self._routes.get(tuple(facts)) or self._route(facts)
        if route is None:
            return await self.app(asgi, receive, send)
        try:
            scope: Any = self._identify(asgi)
            if type(scope) is not str and isawaitable(scope):
                scope = await scope
        except Exception as error:
            report("identify", error)
            scope = None
        if scope is None:
            return await self.app(asgi, receive, io.adding(bypass_status("unidentified"), send))

        first = await receive()
        body = first.get("body")
        if body is None or first.get("more_body"):
            body, taken = await io.read_body(asgi, first, receive, MAX_BYTES)
            if body is None:
                send = io.adding(bypass_status("too_large"), send)
                return await self.app(asgi, io.replaying(taken, receive), send)

        vary: object
        kind, vary, bypass, refresh, max_age = route
        try:
            sampled = None
            if self._variant:
                model = cache._probe(kind, body, scope, None, True, False, None, None).model
                chosen: Variant | None = await _result(self._variant(asgi, model))
                own, sampled = chosen or Variant()
                vary = vary if own is None else [vary, own]
            keyed = (
                self._learned.add_to(vary, asgi["path"], asgi["headers"]) if self._learned else vary
            )
            found = cache._probe(kind, body, scope, keyed, bypass, refresh, max_age, sampled)
            answer, has_prompt = found.body, found._has_prompt
            if has_prompt and (answer is None or self._on_hit):
                exchange = cache._exchange(found, body, keyed, refresh, max_age)
        except Exception as error:
            report("the variant hook or the lookup", error)
            return await self._pass_on(asgi, body, receive, send, "error")
        if not has_prompt:  # one of the app's own routes, whose path happens to end alike
            return await self.app(asgi, io.with_request(body, receive), send)
        if answer is None or self._on_hit:
            with exchange:
                return await self._complete(exchange, route, vary, asgi, body, receive, send)
        cache._count(found)
        await send(
            {"type": "http.response.start", "status": 200, "headers": hit_headers(found, answer)}
        )
        await send({"type": "http.response.body", "body": answer})

    def _route(self, facts: list[Any]) -> Route | None:
        path, query, *flat = facts
        if (kind := kind_of(path)) is None:
            return None
        url = f"{path.replace('%', '%25').replace('?', '%3F')}?{(query or b'').decode('latin-1')}"
        route = Route.of(kind, url, list(zip(flat[::2], flat[1::2], strict=True)))
        if len(self._routes) >= 1024:
            self._routes.clear()
        if len(url) + sum(map(len, flat)) <= 1024:
            self._routes[tuple(facts)] = route
        return route

    async def _pass_on(
        self, asgi: AsgiScope, body: bytes, receive: Receive, send: Send, reason: str
    ) -> None:
        await self.app(asgi, io.with_request(body, receive), io.adding(bypass_status(reason), send))

    async def _complete(
        self,
        exchange: Exchange,
        route: Route,
        vary: object,
        asgi: AsgiScope,
        body: bytes,
        receive: Receive,
        send: Send,
    ) -> None:
        verdict, reason = None, "declined"
        try:
            await exchange.begin()
            if self._on_hit and (exchange.found.hit or exchange.is_partial):
                verdict = await _result(self._on_hit(asgi, body, exchange.found))
                if not (verdict is None or isinstance(verdict, bool) or callable(verdict)):
                    raise TypeError  # what was meant as a refusal must not serve the hit
        except Exception as error:
            report("on_hit or the lookup", error)
            verdict, reason = False, "error"
        if verdict is False:
            exchange.release()
            return await self._pass_on(asgi, body, receive, send, reason)
        if callable(verdict):
            exchange.release()
            return await verdict(asgi, io.with_request(body, receive), send)
        exchange.count()
        if answer := exchange.found.body:
            return await io.respond(send, 200, hit_headers(exchange.found, answer), answer)
        path, sent = asgi["path"], list(asgi["headers"])  # the app may edit its scope

        def heed_vary(names: frozenset[bytes]) -> None:
            if self._learned.learn(path, names):
                exchange.store_under(self._learned.add_to(vary, path, sent))
            else:
                exchange.may_store = False

        while not await _Forward(exchange, route, send, heed_vary).run(self.app, asgi, receive):
            pass  # the answer to a reduced batch was of no use, so the whole one is sent


async def _result(value: Soon[T]) -> T:
    return await value if isawaitable(value) else value


class _Forward:
    """One call of the app. Its response goes out as it comes, unless it must be merged first."""

    def __init__(
        self,
        exchange: Exchange,
        route: Route,
        send: Send,
        heed_vary: Callable[[frozenset[bytes]], None],
    ) -> None:
        self._heed_vary = heed_vary
        self._exchange, self._send = exchange, io.adding(forward_status(exchange, route), send)
        self._recording: Recording | None = None
        self._headers: list[Header] = []
        self._answered = True

    async def run(self, app: App, asgi: AsgiScope, receive: Receive) -> bool:
        """Return whether the client has been answered."""
        exchange = self._exchange
        if exchange.is_reduced:
            asgi = {**asgi, "headers": with_body(asgi["headers"], exchange.request)}
        if not exchange.found.reason:
            asgi["headers"] = list(map(_offer_only_gzip, asgi["headers"]))
        try:
            await app(asgi, io.with_request(exchange.request, receive), self._relay)
        finally:  # a client may hang up as soon as it has a stream's last event
            if self._recording and self._recording.is_open and exchange.found.stream:
                await self._recording.finish()
        return self._answered

    async def _relay(self, message: Message) -> None:
        if message["type"] == "http.response.start":
            self._headers = list(message.get("headers", ()))
            message = {**message, "headers": self._headers}
            headers = lower_case(self._headers)
            if message["status"] == 200 and (names := varies_on(headers)):
                self._heed_vary(names)
            self._recording = Recording(self._exchange, message["status"], headers, inflate)
        recording = self._recording
        if recording and message["type"] == "http.response.body":
            recording.add(bytes(message.get("body", b"")))
            if not message.get("more_body"):
                whole = await recording.finish()
                self._answered = whole is not None or not recording.must_merge
                if recording.must_merge and whole is not None:
                    await io.respond(self._send, 200, with_body(self._headers, whole), whole)
        if not (recording and recording.must_merge):
            await self._send(message)


def _offer_only_gzip(header: Header) -> Header:
    """So that the app's answer can be read here."""
    name, value = header
    if name != b"accept-encoding":
        return header
    offers = [offer for offer in value.split(b",") if offer.strip().lower().startswith(b"gzip")]
    return name, b",".join(offers).strip() or b"identity"
