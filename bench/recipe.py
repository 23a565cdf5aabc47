"""The recipe gateway: a cache from libraries, with no scopes, rules, coalescing or invalidation."""

import hashlib
from typing import Any

import cachebox
import orjson

from fastcache.integrations._asgi_io import App, AsgiScope, Message, Receive, Send


class RecipeGateway:
    def __init__(self, app: App, redis: Any = None) -> None:
        self.app, self.redis, self.memory = app, redis, cachebox.TTLCache(100_000, 3600)

    async def __call__(self, asgi: AsgiScope, receive: Receive, send: Send) -> None:
        request, chunks = await receive(), []
        sorted_text = orjson.dumps(orjson.loads(request["body"]), option=orjson.OPT_SORT_KEYS)
        key = hashlib.sha256(sorted_text).hexdigest()
        if body := self.memory.get(key) or (self.redis and await self.redis.get(key)):
            await send({"type": "http.response.start", "status": 200, "headers": []})
            return await send({"type": "http.response.body", "body": body})

        async def replay() -> Message:
            return request

        async def record(message: Message) -> None:
            chunks.append(message.get("body", b""))
            await send(message)

        await self.app(asgi, replay, record)
        if "error" not in orjson.loads(body := b"".join(chunks)):
            self.memory[key] = body
            if self.redis:
                await self.redis.set(key, body, ex=3600)
