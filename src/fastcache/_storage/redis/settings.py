"""Where Redis is and how to sign in, read from a URL or from a client that is never used itself."""

import functools
import inspect
import math
from dataclasses import dataclass, field
from typing import Any

import redis
import redis.asyncio
import redis.asyncio.sentinel
import redis.connection
import redis.sentinel

_CARRIED = (
    *("host", "port", "path", "db", "username", "password", "credential_provider", "client_name"),
    *("socket_keepalive", "socket_keepalive_options", "socket_read_size", "redis_connect_func"),
)
_TIMEOUTS = ("socket_timeout", "socket_connect_timeout")
# These say how the URL's other users like their replies, or their idle connections checked. The
# cache reads bytes, and replaces a connection that has gone stale.
_HARMLESS = ("decode_responses", "encoding", "encoding_errors", "protocol", "health_check_interval")
# The stock connection class for each transport: blocking, then asyncio.
_TLS = redis.SSLConnection, redis.asyncio.SSLConnection
_UNIX = redis.UnixDomainSocketConnection, redis.asyncio.UnixDomainSocketConnection
_TCP = redis.Connection, redis.asyncio.Connection
_MANAGED = {
    getattr(module, f"SentinelManaged{kind}Connection"): plain[index]
    for index, module in enumerate((redis.sentinel, redis.asyncio.sentinel))
    for kind, plain in (("", _TCP), ("SSL", _TLS))
}


@dataclass(repr=False)
class Settings:
    connection_class: type
    given: dict[str, Any]
    timeout: float = math.inf  # a URL's own limit on a wait
    cluster: dict[str, Any] | None = None  # its nodes, and its address_remap
    service: str | None = None  # this and the rest are for Sentinel
    manager: Any = None
    sentinels: list["Settings"] = field(default_factory=list)

    def connection(self, for_asyncio: bool) -> tuple[type, dict[str, Any]]:
        """The connection class of either kind, and its arguments. Nothing is dropped in silence."""
        own = _MANAGED.get(self.connection_class, self.connection_class)
        stock = next((pair for pair in (_TLS, _UNIX, _TCP) if issubclass(own, pair)), None)
        if stock is None:
            raise TypeError(f"redis: the connection class {own.__name__} is not supported")
        same_kind = issubclass(own, stock[for_asyncio])
        chosen = own if same_kind else stock[for_asyncio]
        extra = parameters(own) - parameters(stock[issubclass(own, stock[1])])
        arguments = {
            name: value
            for name, value in self.given.items()
            if value is not None
            and (name in _CARRIED or name in extra or (stock is _TLS and name.startswith("ssl_")))
        }
        accepted = parameters(chosen) - (set() if same_kind else {"redis_connect_func"})
        lost = [name for name, value in arguments.items() if value and name not in accepted]
        if not same_kind and own not in stock:
            lost.append(f"the connection class {own.__name__}")
        if lost:
            kind = "an asyncio" if for_asyncio else "a blocking"
            raise TypeError(
                f"redis: the cache needs {kind} connection, which cannot take {lost[0]}"
            )
        # RESP2 with no greeting: the first command on a connection costs one round trip.
        quiet = ["driver_info"] if "driver_info" in accepted else ["lib_name", "lib_version"]
        arguments = {name: value for name, value in arguments.items() if name in accepted}
        return chosen, arguments | dict.fromkeys(quiet) | {"protocol": 2}


@functools.cache
def parameters(cls: type) -> frozenset[str]:
    methods = filter(None, (vars(base).get("__init__") for base in cls.__mro__[:-1]))
    return frozenset(name for method in methods for name in inspect.signature(method).parameters)


def read_settings(source: Any) -> Settings:
    if isinstance(source, str):
        return _of_url(source.strip())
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
        settings.service, settings.manager = pool.service_name, manager
        settings.sentinels = [read_settings(sentinel) for sentinel in manager.sentinels]
    return settings


def _of_url(url: str) -> Settings:
    try:
        given = redis.connection.parse_url(url)
    except ValueError:  # its message may quote a password
        raise ValueError("redis must be a valid redis://, rediss:// or unix:// URL") from None
    if "socket_read_size" in given:  # which redis-py 5 leaves a str
        given["socket_read_size"] = int(given["socket_read_size"])
    limits = [given.pop(name) for name in _TIMEOUTS if name in given]
    kind = given.pop("connection_class", redis.Connection)
    for name in given:
        is_carried = name in parameters(kind) and (name in _CARRIED or name.startswith("ssl_"))
        if not (is_carried or name in _HARMLESS):
            raise ValueError(f"redis: the cache cannot use the URL's option {name!r}; remove it")
    return Settings(kind, given, min(filter(None, limits), default=math.inf))


def _of_cluster(source: Any) -> Settings:
    manager = source.nodes_manager
    # The client's own hook belongs to its topology, and sends reads to replicas.
    given = source.get_connection_kwargs() | {
        "redis_connect_func": getattr(source, "user_on_connect_func", None)
    }
    nodes = [*getattr(source, "startup_nodes", ()), *manager.startup_nodes.values()]
    cluster = {
        "nodes": list(dict.fromkeys((node.host, node.port) for node in nodes)),
        "address_remap": manager.address_remap,
    }
    default = redis.SSLConnection if given.get("ssl") else redis.Connection
    return Settings(given.get("connection_class", default), given, cluster=cluster)
