"""What differs between the APIs: one row each, read by both cores and the integrations."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal

from . import events as _streams
from .patterns import (
    FALSE,
    FILLED,
    NOT_NEGATIVE,
    PRESENT,
    ZERO,
    Pattern,
    anywhere,
    every,
    has,
    one_of,
    some,
    starts,
)

Kind = Literal["chat", "completion", "embed", "responses", "messages"]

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

# Requests

UNIQUE = has(**dict.fromkeys(ID_FIELDS, PRESENT))
STREAMED = has(stream=FILLED)
REPEATABLE = has(temperature=ZERO, seed=NOT_NEGATIVE)
SETS_TEMPERATURE = has(temperature=PRESENT)

_STORES = has(store=FILLED)
_URL = starts("http://", "https://", "gs://", "s3://", "ftp://", "file://")
_LINK = _URL | has(url=_URL, data=_URL) | some(_URL)
_MEDIA = anywhere(
    source=has(url=_URL),
    **dict.fromkeys(("image_url", "file_url", "document_url", "video_url", "audio_url"), _LINK),
    **dict.fromkeys(("image", "video", "audio", "input_audio", "file_data", "file_id"), _LINK),
)
REMOTE_MEDIA = has(messages=_MEDIA, input=_MEDIA, prompt=_MEDIA, system=_MEDIA)

_UNTYPED = ~has(type=PRESENT)
# Tools that the caller runs. Any other is taken to be run by the provider.
_OWN_TOOL = (
    has(type=one_of("function", "custom", "namespace", "computer", "local_shell", "apply_patch"))
    | has(type=starts("bash_", "text_editor_", "computer_", "memory_", "browser_toolset_"))
    | _UNTYPED & has(function=PRESENT, name=PRESENT)
    | has(type=one_of("shell")) & has(environment=has(type=one_of("local")))
    | has(type=one_of("tool_search")) & has(execution=one_of("client"))
)
_PROVIDER_TOOLS = some(~_OWN_TOOL)
_ITEM_REFERENCE = has(type=one_of("item_reference")) | (
    has(id=PRESENT) & ~has(type=PRESENT, role=PRESENT)
)


def _stateful(**more: Pattern) -> Pattern:
    return has(
        tools=_PROVIDER_TOOLS,
        previous_response_id=FILLED,
        conversation=PRESENT,
        thread=PRESENT,
        background=FILLED,
        container=PRESENT,
        mcp_servers=FILLED,
        web_search_options=PRESENT,
        search_parameters=~has(mode=one_of("off")),
        enable_search=FILLED,
        plugins=FILLED,
        data_sources=FILLED,
        prompt_cache_options=has(prewarm=FILLED),
        **more,
    )


_SEARCH_MODEL = re.compile(
    r"(^|[-/_:.])(search|deep-?research|sonar|online|compound|perplexity)($|[-/_:.])", re.IGNORECASE
)

# Answers

_NO_ERROR = ~has(error=~FALSE, type=one_of("error"), object=one_of("error"))
# Compatible providers have their own words for success, such as "eos", so failures are listed.
_CUT_SHORT = starts(
    *("content_filter", "refusal", "safety", "sensitive", "recitation", "prohibited", "blocklist"),
    *("guardrail", "error", "network_error", "model_error", "malformed", "insufficient_system"),
    *("timeout", "time_limit", "server_timeout", "abort", "cancel", "pause_turn"),
    "schema_enforcement_failed",
)
_ENDED = one_of("stop", "end_turn") | FILLED & starts("") & ~_CUT_SHORT
_SAYS_SOMETHING = has(
    content=FILLED,
    tool_calls=FILLED,
    refusal=FILLED,
    function_call=has(name=FILLED),
    audio=has(data=FILLED),
    images=FILLED,
)


def _choices(content: Pattern) -> Pattern:
    return has(choices=every(has(finish_reason=_ENDED) & content & ~has(error=~FALSE))) & _NO_ERROR


_RESPONSE_ENDED = has(status=one_of("completed")) | (
    has(status=one_of("incomplete"))
    & has(incomplete_details=has(reason=one_of("max_output_tokens")))
)
_OUTPUT_ITEM = has(type=~one_of("message", "reasoning")) | (
    has(type=one_of("message")) & has(content=some(has(text=FILLED, refusal=FILLED)))
)
_CONTENT_BLOCK = has(text=FILLED, type=~one_of("text", "thinking", "redacted_thinking"))
_VECTORS = has(data=every(has(embedding=FILLED)), embedding=FILLED, embeddings=every(FILLED))


class _Models(dict[str | None, tuple[str | None, str, bool]]):
    """By a model's name: that name, the start of its keys, and whether it searches the web."""

    def __init__(self, kind: str) -> None:
        self.kind = kind

    def __missing__(self, name: str | None) -> tuple[str | None, str, bool]:
        text = name or ""
        label = re.sub(r"[^A-Za-z0-9._:/@+-]", "_", text[:64])
        facts = name, f"{self.kind}:{label}:{KEY_VERSION}:", bool(_SEARCH_MODEL.search(text))
        if len(self) >= 1024:
            self.clear()
        if len(text) <= 256:
            self[name] = facts
        return facts


@dataclass
class Api:
    kind: Kind
    path: str  # how its URL path ends
    finished: Pattern  # an answer that may be stored
    assemble: Callable[[_streams.Events], _streams.Json] | None  # a stream's events as one answer
    stateful: Pattern | None = None
    stores: Pattern = _STORES  # the provider keeps a copy, which a hit would not make
    samples: bool = True
    default_ttl: float = 3600
    models: _Models = field(init=False)

    def __post_init__(self) -> None:
        self.models = _Models(self.kind)


APIS: dict[str, Api] = {
    api.kind: api
    for api in (
        Api(
            "chat",
            "/chat/completions",
            _choices(has(message=_SAYS_SOMETHING)),
            _streams.assemble_choices,
            _stateful(),
        ),
        Api(
            "completion",
            "/completions",
            _choices(has(text=FILLED)),
            _streams.assemble_choices,
            _stateful(),
        ),
        Api("embed", "/embeddings", _VECTORS & _NO_ERROR, None, samples=False, default_ttl=86400),
        Api(
            "responses",
            "/responses",
            _RESPONSE_ENDED & has(output=some(_OUTPUT_ITEM)) & _NO_ERROR,
            _streams.assemble_response,
            _stateful(
                input=some(_ITEM_REFERENCE | has(tools=_PROVIDER_TOOLS)),
                prompt=~has(version=FILLED),
                generate=FALSE,
            ),
            stores=~has(store=FALSE),
        ),
        Api(
            "messages",
            "/messages",
            has(stop_reason=_ENDED) & has(content=some(_CONTENT_BLOCK)) & _NO_ERROR,
            _streams.assemble_message,
            _stateful(max_tokens=ZERO),
        ),
    )
}
KINDS = tuple(APIS)


def api_of(kind: object) -> Api:
    if not isinstance(kind, str) or kind not in APIS:
        raise ValueError(f"kind must be one of {', '.join(KINDS)}, not {kind!r}")
    return APIS[kind]
