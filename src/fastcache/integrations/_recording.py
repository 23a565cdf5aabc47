"""An upstream's response, kept for as long as it is of use and within bounds."""

import math
import zlib
from collections.abc import Callable, Iterable, Iterator

from .._base.constants import MAX_BYTES, MAX_RECORDED_BYTES
from .._base.fork import ForkAware
from .._caches.exchange import Exchange, report
from ._freshness import Fields, lifetime

Decoder = Callable[[list[bytes], bytes], Iterable[bytes]]  # of chunks, given their coding

_CHUNK_OVERHEAD = 48  # of a bytes object and its place in a list
_PLAIN_CHUNK = 1 << 20
_STREAMED = b"text/event-stream", b"application/x-ndjson"


class _Budget(ForkAware):
    """The bytes that all of this process's recordings hold."""

    held = 0

    def take(self, size: int) -> bool:
        with self.lock:
            if fits := self.held + size <= MAX_RECORDED_BYTES:
                self.held += size
        return fits

    def give_back(self, size: int) -> None:
        with self.lock:
            self.held -= size


_budget = _Budget()


class _Chunks(list[bytes]):
    """A body in pieces. Its share of the budget returns when it is freed, however that happens."""

    size = _taken = 0

    def add(self, chunk: bytes) -> bool:
        """False if the body, or all recordings together, would be too large."""
        self.size += len(chunk)
        if self.size > MAX_BYTES:
            return False
        if (needed := self.size + _CHUNK_OVERHEAD * len(self) - self._taken) > 0:
            needed += 4096  # so that most events of a stream take no lock
            if not _budget.take(needed):
                return False
            self._taken += needed
        self.append(chunk)
        return True

    def __del__(self) -> None:
        _budget.give_back(self._taken)


def inflate(chunks: list[bytes], coding: bytes) -> Iterator[bytes]:
    if coding not in (b"gzip", b"x-gzip", b"deflate"):
        raise ValueError("an unknown content coding")
    inflater, rest = zlib.decompressobj(zlib.MAX_WBITS | 32), b"".join(chunks)
    while plain := inflater.decompress(rest, _PLAIN_CHUNK):
        yield plain
        rest = inflater.unconsumed_tail
    if not inflater.eof or inflater.unused_data:
        raise ValueError("the body is cut short, or goes on after its end")


class Recording:
    _chunks: _Chunks | None = None  # most answers come in one piece, and need none

    def __init__(self, exchange: Exchange, status: int, headers: Fields, decode: Decoder) -> None:
        self._exchange, self._decode = exchange, decode
        self._coding, found = headers.get(b"content-encoding", b""), exchange.found
        if (seconds := lifetime(headers, found.stream)) < math.inf:
            exchange.limit_lifetime(seconds)
        if not found.stream and headers.get(b"content-type", b"").startswith(_STREAMED):
            exchange.may_store = False  # or it would be held back for nothing
        # The client must not see the answer to a reduced request, only what it adds up to.
        self.must_merge = status == 200 and exchange.is_reduced
        self.is_open = self.must_merge or (
            status == 200 and exchange.may_store and not found.reason
        )
        if not self.is_open:
            self.abandon()

    def add(self, chunk: bytes) -> None:
        if self.is_open:
            if self._chunks is None:
                self._chunks = _Chunks()
            if not self._chunks.add(chunk):
                self.abandon()

    def abandon(self) -> None:
        self.is_open, self._chunks = False, None
        self._exchange.release()

    async def finish(self, last: bytes = b"") -> bytes | None:
        """Store what may be stored. Return the whole answer, or None if there is none."""
        exchange = self._exchange
        try:
            body = self._plain_body([*(self._chunks or ()), last]) if self.is_open else None
            if body is not None and len(body) <= MAX_BYTES and await exchange.finish(body):
                return exchange.found.body
        except Exception as error:
            report("storing", error)
        finally:
            self.abandon()
        exchange.ask_for_all()
        return None

    def _plain_body(self, chunks: list[bytes]) -> bytes | None:
        if self._coding in (b"", b"identity"):
            return b"".join(chunks)
        plain = _Chunks()
        try:
            fits = all(map(plain.add, self._decode(chunks, self._coding)))
        except Exception:  # the client gets the bytes as they came, and can judge them
            return None
        return b"".join(plain) if fits else None
