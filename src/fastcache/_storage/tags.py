"""What an erasure covers: some keys, or every entry whose tags match a filter."""

import hashlib
from typing import NamedTuple

from .._apis.scopes import parts_of

NO_TAG = bytes(16)


class Tags(NamedTuple):
    """Digests of whose an entry is, and of its model. In a filter, NO_TAG matches anything."""

    tenant: bytes = NO_TAG  # the whole scope, less its token limit
    api_key: bytes = NO_TAG
    user: bytes = NO_TAG
    model: bytes = NO_TAG

    def covers(self, entry: "Tags") -> bool:
        return all(wanted in (NO_TAG, tag) for wanted, tag in zip(self, entry, strict=True))


Target = list[str] | Tags
EVERYTHING = Tags()

_recent: dict[tuple[str | None, str | None], bytes] = {}


def tags_of(scope: str | None, model: str | None) -> Tags:
    """An entry's tags."""
    joined = joined_tags(scope, model)
    return Tags(joined[:16], joined[16:32], joined[32:48], joined[48:])


def joined_tags(scope: str | None, model: str | None) -> bytes:
    """The same as one string, as a second tier stores them."""
    if (joined := _recent.get((scope, model))) is None:
        texts = (*((None, None, None) if scope is None else parts_of(scope)), model)
        joined = b"".join(NO_TAG if text is None else _digest(text) for text in texts)
        if len(_recent) >= 4096:
            _recent.clear()
        if len(scope or "") + len(model or "") <= 512:
            _recent[scope, model] = joined
    return joined


def filter_for(scope: str | None, model: str | None) -> Tags:
    """A key alone stands for all of its users, and a user alone for that user under every key."""
    tenant, api_key, user, model_tag = tags_of(scope, model)
    if (api_key == NO_TAG) != (user == NO_TAG):
        return Tags(api_key=api_key, user=user, model=model_tag)
    return Tags(tenant=tenant, model=model_tag)


def filters_covering(tags: Tags) -> list[Tags]:
    """Every filter from `filter_for` that covers an entry with these tags."""
    owners = EVERYTHING, Tags(tenant=tags.tenant), Tags(api_key=tags.api_key), Tags(user=tags.user)
    return [*owners, *(Tags(*owner[:3], tags.model) for owner in owners)]


def _digest(text: str) -> bytes:
    return hashlib.sha256(text.encode(errors="surrogatepass")).digest()[:16]
