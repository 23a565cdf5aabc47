"""An entry's name and bytes in Redis."""

import re
import struct
from typing import NamedTuple

from xxhash import xxh3_64_digest, xxh3_128_digest

from ..journal import Filter

MAGIC, VERSION = b"FCE", 1
# Every version starts with the magic, the version and the name's digest, so that `clear` can
# tell its own entries from those of a longer prefix, or of another application.
_START = MAGIC + bytes([VERSION])
_OWNED, _CHECKED = 20, 28
_FIELDS = struct.Struct(">qqqq16s16s")
HEADER_SIZE = _CHECKED + _FIELDS.size

_IF_OURS = """
local head = redis.pcall('GETRANGE', KEYS[1], 0, 19)
local ours = type(head) == 'string' and head:sub(1, 3) == 'FCE' and head:sub(5) == ARGV[1]
if not ours and redis.call('EXISTS', KEYS[1]) == 1 then return 0 end
return redis.call(ARGV[2], KEYS[1], unpack(ARGV, 3))
"""


class Header(NamedTuple):
    written: int  # this and the deadline are in milliseconds since 1970
    deadline: int
    position: int  # in the invalidation log
    cost: int
    tenant: bytes
    model: bytes


class Damaged(ValueError):
    """An entry of ours whose checksum fails."""


def _encode(text: str) -> bytes:
    return text.encode(errors="surrogatepass")


class Namespace:
    """The names under one prefix. Those that go on with one `~` are the cache's own records."""

    def __init__(self, prefix: str) -> None:
        self._start = _encode(prefix) + b":"
        self._salt = struct.pack(">I", len(self._start) - 1)
        self.pattern = re.sub(rb"[][*?\\]", rb"\\\g<0>", self._start) + b"*"
        self.log = self._start + b"~log"
        self.probes = [self._start + b"~probe-a", self._start + b"~probe-b"]  # never written

    def entry(self, key: str) -> bytes:
        return self._start + ("~" + key if key[:1] == "~" else key).encode("utf-8", "surrogatepass")

    def key(self, name: bytes) -> str:
        return name[len(self._start) :].removeprefix(b"~").decode(errors="surrogatepass")

    def lease(self, key: str) -> bytes:
        return self._start + b"~lease:" + _encode(key)

    def if_ours(self, command: str, name: bytes, *arguments: object) -> tuple[object, ...]:
        """A command that leaves another application's value, or a longer prefix's, alone."""
        return "EVAL", _IF_OURS, 1, name, xxh3_128_digest(self._salt + name), command, *arguments

    def seal(self, name: bytes, header: Header, body: bytes) -> bytes:
        checked = _FIELDS.pack(*header) + body
        return _START + xxh3_128_digest(self._salt + name) + xxh3_64_digest(checked) + checked

    def open(self, name: bytes, sealed: bytes) -> tuple[int, int, int, int, bytes, bytes] | None:
        """The header's fields, or None for an unknown version or a value that is not ours."""
        if not sealed.startswith(_START + xxh3_128_digest(self._salt + name)):
            return None
        checksum = xxh3_64_digest(memoryview(sealed)[_CHECKED:])
        if len(sealed) < HEADER_SIZE or not sealed.startswith(checksum, _OWNED):
            raise Damaged
        return _FIELDS.unpack_from(sealed, _CHECKED)

    def is_covered(self, name: bytes, head: object, target: Filter) -> bool:
        """Whether a value that starts with `head` is an entry that an invalidation must remove."""
        if not isinstance(head, bytes) or not head.startswith(MAGIC):
            return False
        if head[4:_OWNED] != xxh3_128_digest(self._salt + name):
            return False
        if head[3] != VERSION or len(head) < HEADER_SIZE:
            return True  # it may be the tenant's, and an erasure must not leave it behind
        return target.covers(Filter(*_FIELDS.unpack_from(head, _CHECKED)[4:]))
