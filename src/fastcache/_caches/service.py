"""What LLMCache and AsyncLLMCache share: their options, and every decision."""

from collections.abc import Callable, Collection
from typing import Any, Self

from .._apis.api import Kind
from .._apis.options import Options
from .._apis.scopes import Scope, scope_of
from .._base import checks
from .._base.stats import Stats, llm_stats
from .._core import Engine, Lookup
from .._storage.journal import Filter
from .._storage.runners import AsyncIO, BlockingIO
from .._storage.store import Mode, Tiers
from .batch import Batch, single_requests
from .config import CacheConfig
from .exchange import Exchange
from .flights import Flights


class BaseLLMCache(Engine):
    _io_type: type[BlockingIO]

    def __init__(
        self,
        *,
        ttl: float | None = None,
        embedding_ttl: float | None = None,
        max_size: int = 100_000,
        max_bytes: int = 256 * 1024 * 1024,
        redis: Any = None,
        prefix: str = "fastcache",
        mode: Mode | None = None,
        redis_timeout: float = 0.1,
        coalesce_timeout: float = 60,
        cache_sampled: bool = False,
        default_temperature: float = 1.0,
        cache_streams: bool = False,
        cache_remote_media: bool = False,
        share_embeddings: bool = False,
        ignore_fields: Collection[str] = (),
        accept: Callable[[Any], object] | None = None,
        clock: Callable[[], float] | None = None,
    ) -> None:
        options = Options(
            ttl=ttl,
            embedding_ttl=embedding_ttl,
            cache_sampled=cache_sampled,
            default_temperature=default_temperature,
            cache_streams=cache_streams,
            cache_remote_media=cache_remote_media,
            share_embeddings=share_embeddings,
            ignore_fields=ignore_fields,
            accept=accept,
        )
        self._flights = Flights(checks.seconds("coalesce_timeout", coalesce_timeout))
        self._stripped, self._ttl_of = options.stripped(False), options.ttl_of
        self._tiers = Tiers(
            for_llm=True,
            for_asyncio=self._io_type is AsyncIO,
            max_size=max_size,
            max_bytes=max_bytes,
            redis=redis,
            prefix=prefix,
            mode=mode,
            redis_timeout=redis_timeout,
            clock=clock,
        )
        self._io = self._io_type(self._tiers)
        super().__init__(options, self._tiers.shelf, self._tiers.remote is not None)

    @classmethod
    def from_config(cls, config: CacheConfig, redis: Any = None, **options: Any) -> Self | None:
        """The cache that a gateway's `cache:` block describes, or None if it is disabled."""
        if not isinstance(config, CacheConfig):
            raise TypeError("config must be a CacheConfig; see CacheConfig.from_mapping")
        if not config.enabled:
            return None
        return cls(redis=redis, **{"ttl": config.ttl, "max_size": config.max_size, **options})

    def stats(self) -> Stats:
        """Return this process's counters."""
        counters = llm_stats(self._tiers.mode, self._counters())
        return counters | {"coalesced": self._flights.coalesced} | self._tiers.stats()

    def _exchange(
        self,
        found: Lookup,
        request: object,
        vary: object,
        refresh: bool,
        max_age: float | None,
    ) -> Exchange:
        """The rest of the way, after `_probe`. Only a miss is taken apart by item."""
        if (
            found.kind == "embed"
            and found.status == "miss"
            and (singles := single_requests(request, self._stripped))
        ):

            def probe(single: object) -> Lookup:
                return self._probe(
                    "embed", single, found._scope, vary, False, refresh, max_age, None
                )

            return Batch(self, found, request, vary, refresh, max_age, singles, probe)
        return Exchange(self, found, request, vary, refresh, max_age)

    def _keys_of(self, kind: Kind, request: object, scope: Scope, vary: object) -> list[str]:
        """Every key that the request's answer may be stored under."""
        keys = [self._key(kind, request, scope, vary)]
        if kind == "embed":
            singles = single_requests(request, self._stripped)
            keys += [self._key(kind, single, scope, vary) for single in singles]
        return keys

    @staticmethod
    def _filter(scope: Scope | None, model: str | None) -> Filter:
        if scope is None and model is None:
            raise ValueError("purge needs a scope or a model; clear() removes everything")
        if model is not None and not isinstance(model, str):
            raise TypeError(f"model must be a str, not {type(model).__name__}")
        return Filter.of(None if scope is None else scope_of(scope), model)
