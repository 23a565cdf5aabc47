"""This process's provider calls, as a second tier's marks show them, and the others' that it awaits."""

import time
from collections.abc import Callable, Collection

from .._base.fork import ForkAware
from .runners import Signal

LEASE_SECONDS = 2  # a call that is not renewed for this long has ended
_FIRST_POLL_SECONDS, _LAST_POLL_SECONDS = 0.004, 0.05

# Given keys and whether to renew this process's calls, it returns those that others are calling for.
Poll = Callable[[list[str], bool], Collection[str]]


class Calls(ForkAware):
    """The tier's thread calls `tend`, so all waiters share one poll. `wake` tells it of a new one."""

    def __init__(self, wake: Callable[[], None]) -> None:
        super().__init__()
        self._wake = wake
        self._renew_at = self._poll_at = self._pause = 0.0
        self.after_fork()

    def after_fork(self) -> None:
        self.active: dict[str, int] = {}  # how many requests call for each key, or wait to
        self.endings: dict[str, int] = {}  # and how many have left it meanwhile
        self._watched: dict[str, Signal[bool]] = {}

    def begin(self, key: str) -> None:
        """Keep this process's claim on a key alive, once a read with CALL has made it."""
        with self.lock:
            self.active[key] = self.active.get(key, 0) + 1

    def end(self, key: str) -> bool:
        """Undo one `begin`. Return whether it was the last."""
        with self.lock:
            if (left := self.active.get(key, 1) - 1) > 0:
                self.active[key], self.endings[key] = left, self.endings.get(key, 0) + 1
            else:
                for table in (self.active, self.endings, self._watched):
                    table.pop(key, None)
        return not left

    def watch(self, key: str) -> Signal[bool]:
        """A signal, set to True, for when no other process is calling for a key that has begun."""
        with self.lock:
            if not self._watched:
                self._pause = _FIRST_POLL_SECONDS
                self._poll_at = time.monotonic() + self._pause
            signal = self._watched.get(key) or self._watched.setdefault(key, Signal())
        self._wake()
        return signal

    def seconds_to_chores(self) -> float:
        due = min(self._renew_at, self._poll_at) if self._watched else self._renew_at
        return due - time.monotonic()

    def tend(self, poll: Poll | None) -> None:
        """Renew and poll, if either is due. Without `poll`, or if it raises, nobody waits on."""
        if poll and self.seconds_to_chores() > 0:
            return
        with self.lock:
            if renews := time.monotonic() >= self._renew_at:
                self._renew_at = time.monotonic() + LEASE_SECONDS / 4
            keys, watched = list(self.active if renews else self._watched), self._watched.copy()
        going_on: Collection[str] = ()
        try:
            if poll and keys:
                going_on = poll(keys, renews)
        finally:
            with self.lock:
                self._pause = min(2 * self._pause, _LAST_POLL_SECONDS)
                self._poll_at = time.monotonic() + self._pause
                ended = [
                    self._watched.pop(key)
                    for key, signal in watched.items()
                    if key not in going_on and self._watched.get(key) is signal
                ]
            for signal in ended:
                signal.set_result(True)
