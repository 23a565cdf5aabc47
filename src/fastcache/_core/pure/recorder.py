"""The work that each chunk of a relayed response costs."""

from collections.abc import Awaitable, Callable, MutableMapping
from typing import Any

from ..._base.constants import CHUNK_OVERHEAD

Send = Callable[[MutableMapping[str, Any]], Awaitable[None]]


class Recorder:
    """A body's chunks. `size` is the memory that they take, which stays within `room`."""

    def __init__(self) -> None:
        self._chunks: list[bytes] | None = []
        self.count = self.size = self.room = 0

    def add(self, chunk: bytes) -> bool:
        """False if there is no room for it. Once closed, it takes any chunk and keeps none."""
        if self._chunks is not None:
            if (size := self.size + len(data := bytes(chunk)) + CHUNK_OVERHEAD) > self.room:
                return False
            self.count, self.size = self.count + 1, size
            self._chunks.append(data)
        return True

    def close(self) -> list[bytes]:
        chunks, self._chunks = self._chunks, None
        return chunks or []


class Tap:
    """An ASGI `send`. Given a recorder, it records and sends on each chunk that is not the last.

    Every other message goes to `handle`, as does a chunk for which there is no room.
    """

    def __init__(self, send: Send, handle: Send) -> None:
        self._send, self._handle = send, handle
        self.recorder: Recorder | None = None

    def __call__(self, message: MutableMapping[str, Any]) -> Awaitable[None]:
        if (
            self.recorder is not None
            and message.get("more_body")
            and message["type"] == "http.response.body"
            and self.recorder.add(message.get("body", b""))
        ):
            return self._send(message)
        return self._handle(message)
