"""Keys for callers' own entries."""

import hashlib

from .._apis.api import KEY_VERSION
from .._core import canonical_json


def make_key(prefix: str, *parts: object) -> str:
    """Return `{prefix}:v4:{sha256}`, over the canonical JSON of the parts as an array."""
    if not isinstance(prefix, str):
        raise TypeError(f"prefix must be a str, not {type(prefix).__name__}")
    return (
        f"{str.__str__(prefix)}:{KEY_VERSION}:{hashlib.sha256(canonical_json(parts)).hexdigest()}"
    )
