"""A small gateway with a cache, in front of any OpenAI-compatible server.

GATEWAY_CONFIG=examples/gateway.yaml uvicorn --app-dir examples gateway:app --workers 2
"""

import contextlib
import hmac
import os
from collections.abc import AsyncIterator, MutableMapping
from pathlib import Path
from typing import Any
from urllib.parse import quote

import httpx2
import yaml
from fastapi import FastAPI, Request, Response
from fastapi.responses import JSONResponse, StreamingResponse
from prometheus_client import CollectorRegistry, make_asgi_app
from starlette.datastructures import Headers

from fastcache import AsyncLLMCache, CacheConfig, Caller
from fastcache.integrations.admin import AdminApp
from fastcache.integrations.asgi import CacheMiddleware, Variant
from fastcache.integrations.prometheus import CacheCollector

AsgiScope = MutableMapping[str, Any]

SENT_UP = ("content-type", "accept", "openai-beta", "anthropic-beta", "anthropic-version")
SENT_BACK = (
    "content-type",
    "cache-control",
    "age",
    "expires",
    "vary",
    "retry-after",
    "x-request-id",
)

config_file = Path(os.environ.get("GATEWAY_CONFIG", Path(__file__).with_suffix(".yaml")))
config = yaml.safe_load(config_file.read_bytes())
# Without Redis, the workers share a file beside the configuration.
options = {} if config.get("redis") else {"path": config_file.with_suffix(".db")}
cache = AsyncLLMCache.from_config(
    CacheConfig.from_mapping(config.get("cache")),
    config.get("redis"),
    **options | (config.get("cache_options") or {}),
)
upstream = httpx2.AsyncClient(
    base_url=config["upstream"]["url"],
    headers={
        "authorization": f"Bearer {config['upstream']['api_key']}",
        "x-api-key": config["upstream"]["api_key"],
    },
    timeout=600,
)


def presents(asgi: AsgiScope, secret: object) -> bool:
    headers = Headers(scope=asgi)
    given = headers.get("x-api-key") or headers.get("authorization", "").removeprefix("Bearer ")
    return bool(secret) and hmac.compare_digest(given.encode(), str(secret).encode())


def identify(asgi: AsgiScope) -> Caller | None:
    keys = config.get("keys") or {}
    return next(
        (Caller(api_key=name) for name, secret in keys.items() if presents(asgi, secret)), None
    )


def variant(asgi: AsgiScope, model: str | None) -> Variant:
    """Entries outlive a restart, and another upstream gives other answers."""
    return Variant(vary=config["upstream"]["url"])


@contextlib.asynccontextmanager
async def lifespan(app: FastAPI) -> AsyncIterator[None]:
    async with upstream, cache or contextlib.nullcontext():
        yield


app = FastAPI(lifespan=lifespan)
app.add_middleware(CacheMiddleware, cache=cache, identify=identify, variant=variant)
if cache:
    registry = CollectorRegistry()
    registry.register(CacheCollector(cache, labels={"worker": str(os.getpid())}))
    app.mount("/metrics", make_asgi_app(registry))
    app.mount(
        "/admin", AdminApp(cache, authorize=lambda asgi: presents(asgi, config.get("admin_key")))
    )


@app.post("/v1/{path:path}")
async def forward(path: str, request: Request) -> Response:
    if identify(request.scope) is None:
        return JSONResponse({"error": {"message": "unknown API key"}}, 401)
    if ".." in path.split("/"):
        return JSONResponse({"error": {"message": "bad path"}}, 404)
    outgoing = upstream.build_request(
        "POST",
        httpx2.URL(path=f"/v1/{quote(path)}", query=request.scope["query_string"] or None),
        headers=[(name, value) for name, value in request.headers.items() if name in SENT_UP],
        content=await request.body(),
    )
    try:
        answer = await upstream.send(outgoing, stream=True)
    except httpx2.HTTPError:
        return JSONResponse({"error": {"message": "the upstream did not answer"}}, 502)

    async def relay() -> AsyncIterator[bytes]:
        async with contextlib.aclosing(answer):
            async for chunk in answer.aiter_bytes():
                yield chunk

    headers = {name: answer.headers[name] for name in SENT_BACK if name in answer.headers}
    return StreamingResponse(relay(), answer.status_code, headers)
