"""A bare ASGI app that reads the body and returns fixed bytes, and the same behind the cache."""

import workloads

from fastcache import AsyncLLMCache
from fastcache.integrations._asgi_io import AsgiScope, Receive, Send
from fastcache.integrations.asgi import CacheMiddleware

BODY = workloads.answer()


async def bare(asgi: AsgiScope, receive: Receive, send: Send) -> None:
    message = await receive()
    body = message["body"]
    while message.get("more_body"):
        message = await receive()
        body += message["body"]
    headers = [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(BODY))]
    await send({"type": "http.response.start", "status": 200, "headers": headers})
    await send({"type": "http.response.body", "body": BODY})


cached = CacheMiddleware(bare, cache=AsyncLLMCache(), identify=lambda asgi: "api_key:42")
