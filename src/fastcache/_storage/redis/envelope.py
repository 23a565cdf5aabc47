"""An entry's name and bytes in Redis. docs/redis.md lays out both versions."""

import re
import struct
import time

from xxhash import xxh3_64_digest, xxh3_128_digest

from ..._core import Entry
from ..tags import tags_of
from ..tier import Stored

# Every version starts with the magic, the version and the owner's digest, so that a value of ours
# can be told from one of a longer prefix, or of another application. A token follows, which in an
# entry is the checksum of the rest.
_VERSION_1, _VERSION_2 = b"FCE\x01", b"FCE\x02"
_TOKEN, _CHECKED = 20, 28
_MARK, _PLAIN = 0, 1  # the next byte in version 2. Other values are for other codecs of the body
MARK_SIZE = 101
# Each gives the write time and the deadline, in milliseconds since 1970, and the cost.
_FIELDS = {_VERSION_1: struct.Struct(">qq8xq32x"), _VERSION_2: struct.Struct(">73xqqq")}
_SEALED = struct.Struct(">B16s16s16s16s8sqqq")
_LONGEST_MS = 100 * 365 * 86_400_000


class Damaged(ValueError):
    """An entry of ours whose checksum fails."""


class Unusable(ValueError):
    """An entry of ours that has expired, or that a later release wrote."""


class Namespace:
    """The names under one prefix. Those that go on with one `~` are the cache's own records."""

    def __init__(self, prefix: str) -> None:
        self._start = prefix.encode(errors="surrogatepass") + b":"
        self._salt = struct.pack(">I", len(self._start) - 1)
        self.pattern = re.sub(rb"[][*?\\]", rb"\\\g<0>", self._start) + b"*"
        self.log = self._start + b"~log"
        self.probes = [b"%b~probe-%d" % (self._start, n) for n in range(32)]

    def name(self, key: str) -> bytes:
        return self._start + ("~" + key if key[:1] == "~" else key).encode("utf-8", "surrogatepass")

    def key(self, name: bytes) -> str:
        return name[len(self._start) :].removeprefix(b"~").decode(errors="surrogatepass")

    def owner(self, name: bytes) -> bytes:
        return xxh3_128_digest(self._salt + name)


def seal(owner: bytes, entry: Entry, now: float, nonce: bytes) -> tuple[bytes, int]:
    """An entry's bytes, and its milliseconds to live. `now` is on the entry's clock."""
    wall, left = time.time() * 1000, max(int(min((entry.deadline - now) * 1000, _LONGEST_MS)), 1)
    times = int(wall - (now - entry.created) * 1000), int(wall) + left
    tags = tags_of(entry.scope, entry.model)
    checked = _SEALED.pack(_PLAIN, *tags, nonce, *times, entry.tokens) + entry.body
    return _VERSION_2 + owner + xxh3_64_digest(checked) + checked, left


def unseal(owner: bytes, value: bytes) -> Stored | None:
    """None for a mark, and for a value that is not ours."""
    version = value[:4]
    if not (value.startswith(owner, 4) and version.startswith(b"FCE")):
        return None
    if (fields := _FIELDS.get(version)) is None:
        raise Unusable
    if version == _VERSION_2 and len(value) > _CHECKED and value[_CHECKED] != _PLAIN:
        if value[_CHECKED] == _MARK:
            return None
        raise Unusable
    start = _CHECKED + fields.size
    if len(value) < start or not value.startswith(
        xxh3_64_digest(memoryview(value)[_CHECKED:]), _TOKEN
    ):
        raise Damaged
    written, deadline, cost = fields.unpack_from(value, _CHECKED)
    # If the writer's clock was ahead of ours, the entry still lives no longer than its whole TTL.
    if (wall := max(time.time() * 1000, written)) >= deadline:
        raise Unusable
    return value[start:], (wall - written) / 1000, (deadline - wall) / 1000, cost
