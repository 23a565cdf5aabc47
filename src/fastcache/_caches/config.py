"""The gateway's `cache:` block."""

import dataclasses
from collections.abc import Mapping
from typing import Any, Self

from .._base import checks


@dataclasses.dataclass(frozen=True)
class CacheConfig:
    """A gateway's `cache:` block, for `LLMCache.from_config`. There is no semantic cache, so the
    last two fields are only checked.
    """

    enabled: bool = False
    ttl: float = 3600
    max_size: int = 1000
    semantic_cache: bool = False
    similarity_threshold: float = 0.95

    def __post_init__(self) -> None:
        enabled = checks.flag("enabled", self.enabled)
        (checks.seconds if enabled else checks.number)("ttl", self.ttl)
        checks.count("max_size", self.max_size, 1 if enabled else 0)
        if checks.flag("semantic_cache", self.semantic_cache):
            raise ValueError("semantic_cache must be false: there is no semantic cache")
        if not 0 <= checks.number("similarity_threshold", self.similarity_threshold) <= 1:
            raise ValueError("similarity_threshold must lie between 0 and 1")

    @classmethod
    def from_mapping(cls, block: Mapping[str, Any] | None) -> Self:
        """None, which YAML gives for an empty block, is the defaults."""
        if block is None:
            return cls()
        if not isinstance(block, Mapping):
            raise TypeError(f"the cache block must be a mapping, not {type(block).__name__}")
        known = [field.name for field in dataclasses.fields(cls)]
        if unknown := [repr(name) for name in block if name not in known]:
            raise ValueError(
                f"unknown cache field {', '.join(unknown)}; the fields are {', '.join(known)}"
            )
        return cls(**block)
