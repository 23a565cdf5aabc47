"""Which process calls the provider for a key. A lease is short and renewed, so a dead holder's ends."""

import secrets
import time

from ..._base.fork import ForkAware
from .client import Link
from .envelope import Namespace

_LIFETIME_MS = 2000
_RENEW_SECONDS = 0.4

_TAKE = """
redis.call('SET', KEYS[1], ARGV[1], 'NX', 'PX', ARGV[2])
return redis.call('GET', KEYS[1])
"""


class Leases(ForkAware):
    """A lease is named by a token: something random, a space, and the key."""

    def __init__(self, names: Namespace) -> None:
        super().__init__()
        self._names = names
        self._renewed = 0.0
        self.after_fork()

    def after_fork(self) -> None:
        self._wanted: dict[str, float] = {}  # with the time at which waiting for it ends
        self._held: set[str] = set()

    def _name(self, token: str) -> bytes:
        return self._names.lease(token.partition(" ")[2])

    def expect(self, key: str, deadline: float) -> str:
        token = f"{secrets.token_hex(8)} {key}"
        self._wanted[token] = deadline
        return token

    def take(self, link: Link, token: str) -> str:
        """Take the lease if it is free, and return its holder's token."""
        holder: str = link.call("EVAL", _TAKE, 1, self._name(token), token, _LIFETIME_MS).decode()
        return holder

    def is_wanted(self, token: str) -> bool:
        return token in self._wanted

    def hold(self, token: str) -> bool:
        """Start renewing a lease. False if its request has gone on without it meanwhile."""
        with self.lock:
            if token in self._wanted:
                self._held.add(token)
            return token in self._held

    def forget(self, token: str) -> bool:
        """Stop renewing a lease, and return whether it is held."""
        with self.lock:
            self._wanted.pop(token, None)
            was_held = token in self._held
            self._held.discard(token)
        return was_held

    def release(self, link: Link, tokens: list[str]) -> None:
        """Unchecked: if a lease had lapsed and passed on, the cost is one needless call."""
        link.pipeline([("UNLINK", self._name(token)) for token in tokens])

    def renew(self, link: Link) -> None:
        if (now := time.monotonic()) - self._renewed >= _RENEW_SECONDS:
            self._renewed = now
            with self.lock:
                tokens = [token for token in self._held if now < self._wanted[token]]
            link.pipeline([("PEXPIRE", self._name(token), _LIFETIME_MS) for token in tokens])
