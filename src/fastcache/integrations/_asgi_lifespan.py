"""A flush at the server's shutdown. Servers end by the signal on SIGTERM, so `atexit` does not run."""

from collections.abc import Awaitable, Callable

from ._asgi_io import App, AsgiScope, Message, Receive, Send


async def run_lifespan(
    app: App, asgi: AsgiScope, receive: Receive, send: Send, flush: Callable[[], Awaitable[object]]
) -> None:
    """Flush after the app's own shutdown. For an app that has no lifespan, stand in for it."""
    takes_part = False

    async def noting() -> Message:
        nonlocal takes_part
        takes_part = True
        return await receive()

    async def flushing(message: Message) -> None:
        if message["type"].startswith("lifespan.shutdown"):
            await flush()
        await send(message)

    try:
        await app(asgi, noting, flushing)
    except Exception:  # which is how an app says that it has none
        if takes_part:
            raise
    if not takes_part:
        for _ in ("startup", "shutdown"):
            await flushing({"type": (await receive())["type"] + ".complete"})
