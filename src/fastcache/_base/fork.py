"""State that stays usable in the child of a fork, where other threads' locks are never released."""

import codecs
import os
import threading
import weakref

# An import holds a lock too, so no request may cause one. Python imports a codec at its first use.
for _codec in ("utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be"):
    codecs.lookup(_codec)

_watched: "weakref.WeakValueDictionary[int, ForkAware]" = weakref.WeakValueDictionary()


class ForkAware:
    """Has a lock, which a child process replaces. A subclass may reset more in `after_fork`."""

    def __init__(self) -> None:
        self.lock = threading.RLock()  # a finaliser may use the cache at any moment
        _watched[id(self)] = self

    def after_fork(self) -> None:
        """Called once every lock is new. It must not use other ForkAware objects."""

    def resume(self) -> None:
        """Called once every `after_fork` has run."""


def _in_child() -> None:
    watched = list(_watched.values())
    for each in watched:
        each.lock = threading.RLock()
    for each in watched:
        each.after_fork()
    for each in watched:
        each.resume()


class _Steps(ForkAware):
    """Steps that a fork waits for, up to a second, as they hold locks that are not ours."""

    def __init__(self) -> None:
        super().__init__()
        self.after_fork()

    def after_fork(self) -> None:
        self._changed, self._count = threading.Condition(self.lock), 0

    def __enter__(self) -> None:
        with self.lock:
            self._count += 1

    def __exit__(self, *error: object) -> None:
        with self.lock:
            self._count -= 1
            self._changed.notify_all()

    def pause(self) -> None:
        self.lock.acquire()
        self._changed.wait_for(lambda: not self._count, 1)


delaying_fork = _Steps()

if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=delaying_fork.pause,
        after_in_parent=lambda: delaying_fork.lock.release(),
        after_in_child=_in_child,
    )
