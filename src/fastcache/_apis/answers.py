"""What is derived from an answer's body. Both cores use this."""

import contextlib
import datetime
import logging
import math
import time
from collections.abc import Callable
from typing import Any, Protocol

from .._base.codec import dumps, loads
from . import APIS
from .api import Kind
from .vectors import outline

log = logging.getLogger("fastcache")


class Found(Protocol):
    """The part of a Lookup that is read here."""

    kind: Kind
    stream: bool
    reason: str | None
    body: bytes | None
    response: Any
    entry: Any

    @property
    def status(self) -> str: ...

    @property
    def digest(self) -> str | None: ...

    def assemble(self, body: bytes, to_store: bool, /) -> Any: ...


def parse(found: Found, body: bytes) -> Any:
    """An answer that is to be stored."""
    return found.assemble(body, True) if found.stream else loads(body)


def json_of(found: Found) -> Any:
    if (body := found.body) is None:
        return found.response if isinstance(found.response, dict) else None
    if found.stream and not body[:64].lstrip().startswith((b"{", b"[")):  # an error is plain JSON
        return found.assemble(body, False)
    return loads(body)


def usage_of(found: Found) -> dict[str, Any] | None:
    """Billing reads this on every hit, so it skips vectors, and reads a stream only once."""
    entry, answer = found.entry, None
    if entry and entry.usage:
        answer = {"usage": loads(entry.usage)}
    elif found.kind == "embed" and found.body:
        with contextlib.suppress(ValueError):
            answer = outline(found.body)[0]
    try:
        answer = answer or json_of(found)
    except ValueError:
        return None
    usage = answer.get("usage") if isinstance(answer, dict) else None
    if entry and found.stream and not entry.usage:
        entry.usage = dumps(usage)
    return usage if isinstance(usage, dict) else None


def seconds_left(found: Found, body: bytes) -> float:
    """The time until the first thing in an answer expires. It raises if a time cannot be read."""
    moments = filter(None, APIS[found.kind].expiries(parse(found, body)))
    return min(map(_since_1970, moments), default=math.inf) - time.time()


def _since_1970(moment: Any) -> float:
    if isinstance(moment, str) and not moment.isdigit():
        parsed = datetime.datetime.fromisoformat(moment)
        return parsed.replace(tzinfo=parsed.tzinfo or datetime.UTC).timestamp()
    number = float(moment)
    return number / 1000 if number > 1e11 else number  # in seconds, that would be the year 5138


def accepted(accept: Callable[[Any], object], found: Found, body: bytes) -> bool:
    try:
        return bool(accept(parse(found, body)))
    except Exception as error:  # the caller has paid for this answer, and must still get it
        log.warning("accept raised %s, so the answer was not stored", type(error).__name__)
        return False


def describe(found: Found) -> str:
    return f"<Lookup {found.status} {found.kind} {found.reason or found.digest}>"
