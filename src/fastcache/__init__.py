"""An exact-match LLM response cache."""

from ._caller import Caller
from ._config import CacheConfig
from ._core import COMPILED, Lookup, MemoryCache, canonical_json, canonicalize, request_key
from ._dual import AsyncDualCache, DualCache
from ._errors import RedisUnavailable
from ._llm import AsyncLLMCache, LLMCache
from ._make_key import make_key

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
    "canonical_json",
    "canonicalize",
    "make_key",
    "request_key",
]
