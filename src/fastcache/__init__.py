"""An exact-match LLM response cache."""

from ._apis.scopes import Caller
from ._base.errors import RedisUnavailable, TierUnavailable
from ._caches.config import CacheConfig
from ._caches.dual import AsyncDualCache, DualCache
from ._caches.llm import AsyncLLMCache, LLMCache
from ._caches.make_key import make_key
from ._core import COMPILED, Lookup, MemoryCache, canonical_json, canonicalize, request_key

__all__ = [
    "COMPILED",
    "AsyncDualCache",
    "AsyncLLMCache",
    "CacheConfig",
    "Caller",
    "DualCache",
    "LLMCache",
    "Lookup",
    "MemoryCache",
    "RedisUnavailable",
    "TierUnavailable",
    "canonical_json",
    "canonicalize",
    "make_key",
    "request_key",
]
