"""What an erasure covers: some keys, or every entry whose tags match a filter."""

import functools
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


def tags_of(scope: str | None, model: str | None) -> Tags:
    """An entry's tags."""
    return (
        _tags(scope, model) if len(scope or "") + len(model or "") > 512 else _recent(scope, model)
    )


def filter_for(scope: str | None, model: str | None) -> Tags:
    """A key alone stands for all of its users, and a user alone for that user under every key."""
    tenant, api_key, user, model_tag = _tags(scope, model)
    if (api_key == NO_TAG) != (user == NO_TAG):
        return Tags(api_key=api_key, user=user, model=model_tag)
    return Tags(tenant=tenant, model=model_tag)


def filters_covering(tags: Tags) -> list[Tags]:
    """Every filter from `filter_for` that covers an entry with these tags."""
    owners = EVERYTHING, Tags(tenant=tags.tenant), Tags(api_key=tags.api_key), Tags(user=tags.user)
    return [*owners, *(Tags(*owner[:3], tags.model) for owner in owners)]


def _tags(scope: str | None, model: str | None) -> Tags:
    texts = (*((None, None, None) if scope is None else parts_of(scope)), model)
    return Tags._make(NO_TAG if text is None else _digest(text) for text in texts)


def _digest(text: str) -> bytes:
    return hashlib.sha256(text.encode(errors="surrogatepass")).digest()[:16]


_recent = functools.lru_cache(4096)(_tags)
