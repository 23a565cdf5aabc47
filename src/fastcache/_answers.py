"""What a Lookup derives from its body. Both cores use this."""

import contextlib
import logging
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from ._apis import APIS
from ._apis.events import assemble
from ._codec import dumps, loads
from ._vectors import outline

if TYPE_CHECKING:
    from ._pure.lookup import Lookup

log = logging.getLogger("fastcache")


def parse(found: "Lookup", body: bytes) -> Any:
    return assemble(APIS[found.kind].assemble, body) if found.stream else loads(body)


def json_of(found: "Lookup") -> Any:
    return None if found.body is None else parse(found, found.body)


def usage_of(found: "Lookup") -> dict[str, Any] | None:
    """Billing reads this on every hit, so it skips vectors, and reads a stream only once."""
    entry, answer = found._entry, None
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


def accepted(accept: Callable[[Any], object], found: "Lookup", body: bytes) -> bool:
    try:
        return bool(accept(parse(found, body)))
    except Exception as error:  # the caller has paid for this answer, and must still get it
        log.warning("accept raised %s, so the answer was not stored", type(error).__name__)
        return False


def describe(found: "Lookup") -> str:
    return f"<Lookup {found.status} {found.kind} {found.reason or found.digest}>"
