"""What the headers of a request and of a response allow a cache to do (RFC 9111)."""

import email.utils
import math
import re
import time
from collections.abc import Iterable

Header = tuple[bytes, bytes]  # the name is in lower case
Fields = dict[bytes, bytes]

_OF_CONCERN = frozenset(
    b"age cache-control content-encoding content-type date expires vary".split()
)
_DIRECTIVE = re.compile(rb'([^\s,=]+)\s*(?:=\s*(?:"([^"]*)"|([^\s,]*)))?')


def fields(headers: Iterable[Header]) -> Fields:
    """Those that concern a cache, in lower case, each with its lines joined."""
    found: Fields = {}
    for name, value in headers:
        if (name := name.lower()) in _OF_CONCERN:
            value = value.strip().lower()
            found[name] = found[name] + b"," + value if name in found else value
    return found


def directives(headers: Fields) -> dict[bytes, list[bytes]]:
    """Each of Cache-Control's directives with its arguments, one for each time that it is given."""
    found: dict[bytes, list[bytes]] = {}
    for name, quoted, bare in _DIRECTIVE.findall(headers.get(b"cache-control", b"")):
        found.setdefault(name, []).append(quoted or bare)
    return found


def seconds(arguments: list[bytes]) -> int:
    """The least of them. One that cannot be read is 0, so that it lets nothing stale through."""
    return min(int(each[:18]) if each.isdigit() else 0 for each in arguments)


def lifetime(headers: Fields, is_stream: bool) -> float:
    """For how many more seconds a response may be served. At 0 or less it is not stored."""
    if b"cache-control" not in headers and b"expires" not in headers:
        return math.inf
    given = directives(headers)
    # Event streams say no-cache as a matter of course. With an argument, it is about a header.
    if b"no-store" in given or (b"" in given.get(b"no-cache", ()) and not is_stream):
        return 0
    if limit := given.get(b"s-maxage") or given.get(b"max-age"):
        total: float = seconds(limit)
    elif expires := headers.get(b"expires"):
        total = _since_1970(expires) - (_since_1970(headers.get(b"date", b"")) or time.time())
    else:
        return math.inf
    return total - seconds([headers.get(b"age", b"")])


def _since_1970(date: bytes) -> float:
    try:
        return email.utils.mktime_tz(email.utils.parsedate_tz(date.decode()))  # type: ignore[arg-type]
    except (ValueError, TypeError, OverflowError):
        return 0


def varies_on(headers: Fields) -> frozenset[bytes]:
    """The names in Vary, or `*`. Answers are stored plain, so Accept-Encoding does not count."""
    return frozenset(headers.get(b"vary", b"").replace(b",", b" ").split()) - {b"accept-encoding"}
