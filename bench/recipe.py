"""The recipe: a cache from libraries, with no scopes, rules, coalescing or invalidation."""

import hashlib
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any

import cachebox
import httpx2
import orjson

from fastcache.integrations._asgi_io import App, AsgiScope, Message, Receive, Send


def key_of(request: bytes) -> str:
    sorted_text = orjson.dumps(orjson.loads(request), option=orjson.OPT_SORT_KEYS)
    return hashlib.sha256(sorted_text).hexdigest()


def has_error(body: bytes) -> bool:
    if body.startswith(b"{"):
        return bool(orjson.loads(body).get("error"))
    for line in body.split(b"\n"):  # noqa: SIM110 - a generator would slow it
        if line.startswith(b"data: {") and "error" in orjson.loads(line[6:]):
            return True
    return False


class Recipe:
    def __init__(self, upstream: Any, redis: Any) -> None:
        self.upstream, self.redis, self.memory = upstream, redis, cachebox.TTLCache(100_000, 3600)

    async def store(self, key: str, body: bytes) -> None:
        if not has_error(body):
            self.memory[key] = body
            if self.redis:
                await self.redis.set(key, body, ex=3600)

    async def fetch(self, request: bytes, call: Callable[[bytes], Awaitable[bytes]]) -> bytes:
        key = key_of(request)
        if not (body := self.memory.get(key) or (self.redis and await self.redis.get(key))):
            await self.store(key, body := await call(request))
        return body


class RecipeGateway(Recipe):
    upstream: App

    async def __call__(self, asgi: AsgiScope, receive: Receive, send: Send) -> None:
        request, chunks = await receive(), []
        key = key_of(request["body"])
        if body := self.memory.get(key) or (self.redis and await self.redis.get(key)):
            await send({"type": "http.response.start", "status": 200, "headers": []})
            return await send({"type": "http.response.body", "body": body})

        async def replay() -> Message:
            return request

        async def record(message: Message) -> None:
            chunks.append(message.get("body", b""))
            await send(message)

        await self.upstream(asgi, replay, record)
        await self.store(key, b"".join(chunks))


class RecipeTransport(Recipe, httpx2.AsyncBaseTransport):
    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        key = key_of(request.read())
        if body := self.memory.get(key) or (self.redis and await self.redis.get(key)):
            return httpx2.Response(200, stream=httpx2.ByteStream(body))
        response = await self.upstream.handle_async_request(request)
        response.stream = _Recorded(response.stream, lambda body: self.store(key, body))
        return response


class _Recorded(httpx2.AsyncByteStream):
    def __init__(self, source: Any, store: Callable[[bytes], Awaitable[None]]) -> None:
        self.source, self.store = source, store

    async def __aiter__(self) -> AsyncIterator[bytes]:
        chunks = []
        async for chunk in self.source:
            chunks.append(chunk)
            yield chunk
        await self.store(b"".join(chunks))
