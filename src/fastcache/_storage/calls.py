"""This process's provider calls, and those of others that it waits for. One script tends both."""

import collections
import time
from collections.abc import Callable

from .._base.fork import ForkAware
from .runners import Signal
from .redis import scripts
from .redis.client import Client
from .redis.envelope import Namespace
from .redis.server import Server

_RENEW_SECONDS = scripts.LEASE_MS / 4000
_FIRST_POLL_SECONDS, _LAST_POLL_SECONDS = 0.004, 0.05


class RedisCalls(ForkAware):
    def __init__(self, server: Server, names: Namespace, wake: Callable[[], None]) -> None:
        super().__init__()
        self._server, self._names, self._wake = server, names, wake
        self._renew_at = self._poll_at = 0.0
        self._pause = _FIRST_POLL_SECONDS
        self.after_fork()

    def after_fork(self) -> None:
        self.active = collections.Counter[str]()  # requests that call for a key, or wait to
        self._watched: dict[str, Signal[bool]] = {}

    def begin(self, key: str) -> None:
        with self.lock:
            self.active[key] = self.active.get(key, 0) + 1

    def end(self, key: str) -> bool:
        with self.lock:
            if left := self.active.pop(key, 1) - 1:
                self.active[key] = left
            else:
                self._watched.pop(key, None)
        return not left

    def watch(self, key: str) -> Signal[bool]:
        with self.lock:
            if (signal := self._watched.get(key)) is None:
                if not self._watched:
                    self._pause = _FIRST_POLL_SECONDS
                    self._poll_at = time.monotonic() + self._pause
                signal = self._watched[key] = Signal()
        self._wake()
        return signal

    def seconds_to_chores(self) -> float:
        due = min(self._renew_at, self._poll_at) if self._watched else self._renew_at
        return due - time.monotonic()

    def tend(self, client: Client | None) -> None:
        """Renew and poll, if either is due. Without a client, or if it fails, nobody waits on."""
        if client and self.seconds_to_chores() > 0:
            return
        with self.lock:
            if renews := time.monotonic() >= self._renew_at:
                self._renew_at = time.monotonic() + _RENEW_SECONDS
            keys, watched = (
                list(self.active.copy() if renews else self._watched),
                self._watched.copy(),
            )
        still_calling: set[str] = set()
        try:
            if client and keys:
                names, letter = list(map(self._names.name, keys)), b"R" if renews else b"-"
                records = [owner + letter for owner in self._names.owners(names)]
                replies = client.each(lambda: self._server.script(scripts.RENEW, names, records))
                still_calling = {key for key, reply in zip(keys, replies, strict=True) if reply}
        finally:
            with self.lock:
                self._pause = min(2 * self._pause, _LAST_POLL_SECONDS)
                self._poll_at = time.monotonic() + self._pause
                ended = [
                    key
                    for key in watched.keys() - still_calling
                    if self._watched.get(key) is watched[key]
                ]
                signals = [self._watched.pop(key) for key in ended]
            for signal in signals:
                signal.set_result(True)
