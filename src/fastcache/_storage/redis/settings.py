"""Where Redis is and how to sign in, read from a URL or from a client that is never used itself."""

import inspect
from dataclasses import dataclass, field
from typing import Any

import redis
import redis.asyncio
import redis.asyncio.sentinel
import redis.connection
import redis.sentinel

_CARRIED = (
    *("host", "port", "path", "db", "username", "password", "credential_provider", "client_name"),
    *("socket_keepalive", "socket_keepalive_options", "redis_connect_func"),
)
# The stock connection class for each transport: blocking, then asyncio.
_STOCK: dict[str, tuple[type, type]] = {
    "sentinel_tls": (
        redis.sentinel.SentinelManagedSSLConnection,
        redis.asyncio.sentinel.SentinelManagedSSLConnection,
    ),
    "sentinel": (
        redis.sentinel.SentinelManagedConnection,
        redis.asyncio.sentinel.SentinelManagedConnection,
    ),
    "tls": (redis.SSLConnection, redis.asyncio.SSLConnection),
    "unix": (redis.UnixDomainSocketConnection, redis.asyncio.UnixDomainSocketConnection),
    "tcp": (redis.Connection, redis.asyncio.Connection),
}


@dataclass(repr=False)
class Settings:
    connection_class: type
    given: dict[str, Any]
    cluster: dict[str, Any] | None = None  # its nodes, and its address_remap
    service: str | None = None  # this and the rest are for Sentinel
    sentinels: list["Settings"] = field(default_factory=list)
    discovery: dict[str, Any] = field(default_factory=dict)

    def connection(self, for_asyncio: bool) -> tuple[type, dict[str, Any]]:
        """The connection class of either kind, and its arguments. Nothing is dropped in silence."""
        own = self.connection_class
        stock = next((pair for pair in _STOCK.values() if issubclass(own, pair)), None)
        if stock is None:
            raise TypeError(f"redis: the connection class {own.__name__} is not supported")
        same_kind = issubclass(own, stock[for_asyncio])
        chosen = own if same_kind else stock[for_asyncio]
        extra = _parameters(own) - _parameters(stock[issubclass(own, stock[1])])
        is_tls = issubclass(own, _STOCK["tls"])
        arguments = {
            name: value
            for name, value in self.given.items()
            if value is not None
            and (name in _CARRIED or name in extra or (is_tls and name.startswith("ssl_")))
        }
        accepted = _parameters(chosen) - (set() if same_kind else {"redis_connect_func"})
        lost = [name for name, value in arguments.items() if value and name not in accepted]
        if not same_kind and own not in stock:
            lost.append(f"the connection class {own.__name__}")
        if lost:
            kind = "an asyncio" if for_asyncio else "a blocking"
            raise TypeError(
                f"redis: the cache needs {kind} connection, which cannot take {lost[0]}"
            )
        # RESP2 with no greeting: the first command on a connection costs one round trip.
        plain = {"protocol": 2, "driver_info": None}
        return chosen, {
            name: value for name, value in arguments.items() if name in accepted
        } | plain


def _parameters(cls: type) -> set[str]:
    methods = (vars(base).get("__init__") for base in cls.__mro__[:-1])
    return {name for method in methods if method for name in inspect.signature(method).parameters}


def read_settings(source: Any) -> Settings:
    if isinstance(source, str):
        try:
            given = redis.connection.parse_url(source.strip())
        except ValueError:  # its message may quote a password
            raise ValueError("redis must be a valid redis://, rediss:// or unix:// URL") from None
        return Settings(given.get("connection_class", redis.Connection), given)
    if isinstance(source, redis.RedisCluster | redis.asyncio.RedisCluster):
        return _of_cluster(source)
    if not isinstance(source, redis.Redis | redis.asyncio.Redis):
        raise TypeError(
            "redis must be a URL or a redis-py client (from Sentinel, its master_for), "
            f"not {type(source).__name__}"
        )
    pool: Any = source.connection_pool
    settings = Settings(pool.connection_class, dict(pool.connection_kwargs))
    if manager := getattr(pool, "sentinel_manager", None):
        settings.service = pool.service_name
        settings.sentinels = [read_settings(sentinel) for sentinel in manager.sentinels]
        settings.discovery = {
            "min_other_sentinels": manager.min_other_sentinels,
            "force_master_ip": manager._force_master_ip,
        }
    return settings


def _of_cluster(source: Any) -> Settings:
    manager = source.nodes_manager
    # The client's own hook belongs to its topology, and sends reads to replicas.
    given = manager.connection_kwargs | {
        "redis_connect_func": getattr(source, "user_on_connect_func", None)
    }
    nodes = [*source.startup_nodes, *manager.startup_nodes.values()]
    cluster = {
        "nodes": list(dict.fromkeys((node.host, node.port) for node in nodes)),
        "address_remap": manager.address_remap,
    }
    default = redis.SSLConnection if given.get("ssl") else redis.Connection
    given.pop("host", None), given.pop("port", None), given.pop("db", None)
    return Settings(given.get("connection_class", default), given, cluster)
