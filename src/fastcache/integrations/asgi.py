"""Caching for any ASGI gateway."""

from collections.abc import Awaitable, Callable
from inspect import isawaitable
from typing import Any, NamedTuple, TypeAlias, TypeVar

from .._apis.scopes import Scope
from .._base import checks
from .._base.constants import MAX_BYTES
from .._caches.batch import exchange_for
from .._caches.exchange import Exchange, report
from .._caches.llm import AsyncLLMCache
from .._caches.llm_base import service_of
from .._core import Lookup
from .._storage.runners import ASYNC
from . import _asgi_io as io
from ._asgi_forward import Forward
from ._asgi_io import App, AsgiScope, Receive, Send
from ._asgi_lifespan import run_lifespan
from ._http import Route, bypass_status, hit_headers, kind_of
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
        self._service = service_of(cache) if cache else None
        self._on_hit = checks.function("on_hit", on_hit)
        self._variant = checks.function("variant", variant)
        self._learned = LearnedHeaders(_READ_HEADERS - {b"cache-control"})
        self._routes: dict[tuple[Any, ...], Route | None] = {}

    async def __call__(self, asgi: AsgiScope, receive: Receive, send: Send) -> None:
        """A hit in memory is answered here, with no call that it does not need."""
        service = self._service
        if service is None or asgi["type"] != "http" or asgi["method"] != "POST":
            if asgi["type"] == "lifespan" and self._cache and service and service.store.tier:
                return await run_lifespan(self.app, asgi, receive, send, self._cache.flush)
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
        engine, learned, exchange = service.engine, self._learned, None
        try:
            sampled = None
            if self._variant:
                model = engine.probe(kind, body, scope, bypass=True).model
                chosen: Variant | None = await _result(self._variant(asgi, model))
                own, sampled = chosen or Variant()
                vary = vary if own is None else [vary, own]
            keyed = learned.add_to(vary, asgi["path"], asgi["headers"]) if learned else vary
            found = engine.probe(kind, body, scope, keyed, bypass, refresh, max_age, sampled)
            answer, has_prompt = found.body, found.has_prompt
            if has_prompt and (answer is None or self._on_hit):
                exchange = exchange_for(service, ASYNC, found, body, keyed, refresh, max_age)
        except Exception as error:
            report("the variant hook or the lookup", error)
            return await self._pass_on(asgi, body, receive, send, "error")
        if not has_prompt:  # one of the app's own routes, whose path happens to end alike
            return await self.app(asgi, io.with_request(body, receive), send)
        if exchange is None:
            engine.count(found)
        else:
            forward = Forward(self.app, asgi, receive, send, learned, vary)
            if self._on_hit:
                if not await self._run_with_hook(exchange, forward, asgi, body, receive, send):
                    return
            else:
                await exchange.run(forward.call_app)
            if not (found := exchange.found).hit:  # the app has answered
                return
        headers = hit_headers(found, service.ttls[kind])
        if learned:
            headers += learned.header_for(asgi["path"])
        await send({"type": "http.response.start", "status": 200, "headers": headers})
        await send({"type": "http.response.body", "body": found.body})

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

    async def _run_with_hook(
        self,
        exchange: Exchange,
        forward: Forward,
        asgi: AsgiScope,
        body: bytes,
        receive: Receive,
        send: Send,
    ) -> bool:
        """Return False if `on_hit` has refused, and the client has been answered otherwise."""
        verdict: Any = None
        reason = "declined"

        async def approve(found: Lookup) -> bool:
            nonlocal verdict, reason
            try:
                verdict = self._on_hit and await _result(self._on_hit(asgi, body, found))
                if not (verdict is None or isinstance(verdict, bool) or callable(verdict)):
                    raise TypeError  # what was meant as a refusal must not serve the hit
            except Exception as error:
                report("on_hit", error)
                verdict, reason = False, "error"
            return verdict is None or verdict is True

        if await exchange.run(forward.call_app, approve):
            return True
        if verdict is False:
            await self._pass_on(asgi, body, receive, send, reason)
        else:
            await verdict(asgi, io.with_request(body, receive), send)
        return False


async def _result(value: Soon[T]) -> T:
    return await value if isawaitable(value) else value
