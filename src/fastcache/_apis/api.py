"""The shape of a row in the table of APIs, and the parts of a key that all rows share."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal

from .patterns import FILLED, PRESENT, Pattern, has, has_any
from .rules import LIVE_MODEL
from .streams import Streams

Kind = Literal["chat", "completion", "embed", "responses", "messages"]
Json = dict[str, Any]

KEY_VERSION = "v4"
# Left out of a key, at the top level and in extra_body. Every other field is in it.
ID_FIELDS = ("id", "request_id", "trace_id", "span_id", "timestamp", "created_at", "updated_at")
STREAM_FIELDS = ("stream", "stream_options")
# In `usage`: the total, then the fields that add up to it where there is none.
TOKEN_FIELDS = (
    "total_tokens",
    "prompt_tokens",
    "completion_tokens",
    "input_tokens",
    "output_tokens",
    "cache_creation_input_tokens",
    "cache_read_input_tokens",
)

HAS_ID = has_any(**dict.fromkeys(ID_FIELDS, PRESENT))
NEVER = has_any()

_STORES = has(store=FILLED)


class Models(dict[str | None, tuple[str | None, str, bool]]):
    """By a model's name: that name, the start of its keys, and whether it uses live data."""

    def __init__(self, kind: str) -> None:
        self.kind = kind

    def __missing__(self, name: str | None) -> tuple[str | None, str, bool]:
        text = name or ""
        label = re.sub(r"[^A-Za-z0-9._:/@+-]", "_", text[:64])
        is_live = bool(re.search(LIVE_MODEL, text, re.IGNORECASE))
        facts = name, f"{self.kind}:{label}:{KEY_VERSION}:", is_live
        if len(self) >= 1024:
            self.clear()
        if len(text) <= 256:
            self[name] = facts
        return facts


@dataclass(kw_only=True)
class Api:
    kind: Kind
    path: str  # how its URL path ends

    # Tests on a request
    has_prompt: Pattern  # without one, a body sent to such a path belongs to some other route
    stateful: Pattern | None = None
    stores: Pattern = _STORES  # the provider keeps a copy, which a hit would not make
    asks_for_json: Pattern = NEVER
    samples: bool = True

    # Tests on an answer
    storable: Pattern
    gives_json: Pattern = PRESENT  # needed as well, if the request asks for JSON
    expiring: Pattern = NEVER  # it holds something that expires, at one of the times in `expiries`
    expiries: Callable[[Json], list[Any]] = lambda answer: []

    streams: Streams | None = None
    default_ttl: float = 3600
    models: Models = field(init=False)

    def __post_init__(self) -> None:
        self.models = Models(self.kind)
