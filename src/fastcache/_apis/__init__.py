"""What differs between the APIs: one row each, read by both cores and the integrations."""

from . import chat, embeddings, messages, responses
from .api import Api

APIS: dict[str, Api] = {
    api.kind: api
    for api in (
        chat.CHAT,
        chat.COMPLETION,
        embeddings.EMBED,
        responses.RESPONSES,
        messages.MESSAGES,
    )
}
KINDS = tuple(APIS)


def api_of(kind: object) -> Api:
    if not isinstance(kind, str) or kind not in APIS:
        raise ValueError(f"kind must be one of {', '.join(KINDS)}, not {kind!r}")
    return APIS[kind]
