"""A miss's way through the app, and its response's way back to the client."""

from .._caches.exchange import Exchange
from .._core import Tap
from . import _asgi_io as io
from ._asgi_io import App, AsgiScope, Message, Receive, Send
from ._freshness import Header, fields, varies_on
from ._http import forward_status, with_body
from ._recording import Recording, inflate
from ._vary import LearnedHeaders


class Forward:
    """A stream goes out as it comes. A JSON answer is held until it is whole and stored.

    That way, the requests that wait for an answer never depend on how fast this client reads it.
    """

    def __init__(
        self,
        app: App,
        asgi: AsgiScope,
        receive: Receive,
        send: Send,
        learned: LearnedHeaders,
        vary: object,
    ) -> None:
        self._app, self._asgi, self._receive, self._send = app, asgi, receive, send
        self._learned, self._vary = learned, vary
        self._path, self._sent = asgi["path"], asgi["headers"]  # the app may edit its scope

    async def call_app(self, exchange: Exchange) -> bool:
        """Call the app once. Return whether the client has been answered."""
        self._exchange, self._is_answered, self._is_merged = exchange, True, False
        self._recording: Recording | None = None
        self._held: list[Message] = []
        self._request: bytes | None = exchange.request  # until the app has read it
        asgi, headers = self._asgi, self._sent
        if exchange.is_reduced:
            asgi, headers = dict(asgi), with_body(headers, exchange.request)
        if not exchange.found.reason:
            asgi["headers"] = [_only_gzip(h) if h[0] == b"accept-encoding" else h for h in headers]
        self._tap = tap = Tap(self._send, self._relay) if exchange.found.stream else None
        try:
            await self._app(asgi, self._listen, tap or self._relay)
        finally:  # a client may hang up as soon as it has a stream's last event
            self._tap = None  # it refers to this object
            if (recording := self._recording) and recording.is_open:
                await recording.finish() if exchange.found.stream else recording.abandon()
        if self._held and not (recording and recording.must_merge):
            await self._send_held()  # the app has left its response unfinished
        return self._is_answered

    async def _listen(self) -> Message:
        if (request := self._request) is not None:
            self._request = None
            return {"type": "http.request", "body": request, "more_body": False}
        message = await self._receive()
        self._exchange.is_withdrawn |= message["type"] == "http.disconnect"
        return message

    async def _relay(self, message: Message) -> None:
        recording, kind = self._recording, message["type"]
        if kind == "http.response.start":
            return await self._send_held() if self._start(message) else None
        if recording is None or not (recording.is_open or recording.must_merge):
            return None if self._is_merged else await self._send(message)
        is_last, body = not message.get("more_body"), message.get("body", b"")
        body = body if type(body) is bytes else bytes(body)
        if kind != "http.response.body":  # such as a file to send
            recording.abandon()
        if is_last:
            whole = await recording.finish(body)
        else:
            recording.add(body)
        if recording.must_merge:
            if is_last:
                self._recording, self._held, self._is_merged = None, [], True
                self._is_answered = whole is not None
                if whole is not None:
                    await io.respond(self._send, 200, with_body(self._headers, whole), whole)
            return
        if is_last or not recording.is_open or self._exchange.found.stream:
            if self._held:
                await self._send_held()
            return await self._send(message)
        self._held.append({**message, "body": body})  # the app may use its own again
        # White space ahead of an answer is there to keep the connection alive.
        is_padding = body.isspace() and not self._has_begun
        self._has_begun |= bool(body) and not is_padding
        if is_padding:
            await self._send_held()

    def _start(self, message: Message) -> bool:
        """Return whether the response goes out as it comes."""
        exchange, status = self._exchange, message["status"]
        self._headers = list(message.get("headers", ()))
        headers, self._has_begun = fields(self._headers), False
        self._headers.append(forward_status(exchange))
        if status == 200 and b"vary" in headers and (names := varies_on(headers)):
            if self._learned.learn(self._path, names):
                exchange.store_under(self._learned.add_to(self._vary, self._path, self._sent))
            else:
                exchange.may_store = False
        self._recording = recording = Recording(exchange, status, headers, inflate)
        self._held.append({**message, "headers": self._headers})
        flows = not recording.must_merge and (exchange.found.stream or not recording.is_open)
        if flows and self._tap:
            self._tap.recorder = recording.recorder
        return flows

    async def _send_held(self) -> None:
        held, self._held = self._held, []
        for message in held:
            await self._send(message)


def _only_gzip(header: Header) -> Header:
    """So that the app's answer can be read here."""
    offers = [offer for offer in header[1].split(b",") if offer.strip().lower().startswith(b"gzip")]
    return header[0], b",".join(offers).strip() or b"identity"
