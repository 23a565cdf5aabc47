"""The Redis tier: its reads, writes and invalidations, and the threads behind them.

Callers use a link that waits `redis_timeout`. Two threads, started at first use, have a more
patient one: a writer, and a listener that follows the log, renews leases and probes after an
outage.
"""

import atexit
import codecs
import contextlib
import multiprocessing.util
import threading
import time
from collections.abc import Awaitable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from redis.exceptions import OutOfMemoryError

from ..._base.errors import RedisUnavailable
from ..._base.fork import Counters, ForkAware
from ..._base.stats import Stats
from ..._core import Entry
from ..journal import Mark, Target
from ..memory import Local
from ..queue import Queue
from .async_reads import Readers, Replies
from .breaker import Breaker, describe
from .calls import Leases
from .client import Link, Refusal
from .envelope import HEADER_SIZE, Damaged, Namespace
from .eraser import Eraser
from .invalidations import Log
from .settings import read_settings
from .writes import Write, Writer

codecs.lookup("idna")  # else getaddrinfo imports it, and a fork in mid-import hangs the child

_LISTEN_SECONDS = 0.5
_PROBE_SECONDS = 0.1


class Remote(ForkAware):
    def __init__(
        self,
        source: Any,
        prefix: str,
        timeout: float,
        local: Local,
        refills: bool,
        for_asyncio: bool,
    ) -> None:
        super().__init__()
        settings, patience = read_settings(source), max(timeout, 0.5)
        for each in (settings, *settings.sentinels):
            each.connection(False), each.connection(for_asyncio)  # fail now if they cannot be used
        self._local, self._refills, self.timeout = local, refills, timeout
        self._names = Namespace(prefix)
        self._quick = Link(settings, timeout)
        self._patient = Link(settings, patience, persistent=True)
        self._listening = Link(settings, patience + _LISTEN_SECONDS, persistent=True)
        self._log = Log(self._names.log, local)
        self._writer = Writer(self._names, self._log, local)
        self._eraser = Eraser(self._names, self._log, local)
        self._counters = Counters[str]()
        self.breaker = Breaker()
        self.queue = Queue(self._send_queued)
        self.leases = Leases(self._names)
        self.readers = Readers(settings, self.breaker, timeout, patience)
        self.closed = self._started = False
        self.after_fork()

    def after_fork(self) -> None:
        self._threads: list[threading.Thread] = []
        self._closing = threading.Event()
        self.workers = ThreadPoolExecutor(16, "fastcache")  # for the async caches' rarer work

    def resume(self) -> None:
        if self._started:  # the inherited memory tier must hear invalidations from the start
            self.start()

    def start(self) -> bool:
        """Make sure that the threads run. False once closed."""
        if not self._threads:
            with self.lock:
                if not self._threads and not self.closed:
                    self._started = True
                    _running.add(self)
                    self._threads = [
                        threading.Thread(target=run, name="fastcache", daemon=True)
                        for run in (self.queue.run, self._listen)
                    ]
                    for thread in self._threads:
                        thread.start()
        return not self.closed

    # Reading

    def is_usable(self) -> bool:
        return not self.breaker.is_open and self.start()

    def get(self, keys: list[str]) -> Replies:
        try:
            replies = self._quick.get(list(map(self._names.entry, keys)))
        except Exception as error:
            self.breaker.failed(error)
            return [None] * len(keys)
        if self.breaker.failures:
            self.breaker.succeeded()
        return replies

    def get_soon(self, keys: list[str]) -> Awaitable[Replies]:
        return self.readers.get(list(map(self._names.entry, keys)))

    def open(
        self, key: str, sealed: bytes | None, since: float, scope: str | None, model: str | None
    ) -> Entry | None:
        """The entry in a reply, if it is whole and still valid. It refills memory."""
        if sealed is None or self.queue.supersedes(key):
            return None
        try:
            header = self._names.open(self._names.entry(key), sealed)
        except Damaged:
            self._counters.add("damaged")
            self.remove_later(key, False)
            return None
        if header is None:
            return None
        written, deadline, position, cost, _, _ = header
        wall, now = max(time.time() * 1000, written), self._local.shelf.now()
        created, ends = now + (written - wall) / 1000, now + (deadline - wall) / 1000
        entry = Entry(key, sealed[HEADER_SIZE:], created, ends, since, position, cost, scope, model)
        if ends <= now:
            return None
        if self._refills and self._local.shelf.put(entry, True):
            return entry
        return None if self._local.journal.voids(entry) else entry

    # Writing

    def write(self, entries: Sequence[Entry], replaces: bool) -> int:
        """Write now, for redis mode, and return how many were stored."""
        if not self.is_usable():
            self._counters.add("write_errors", len(entries))
            raise RedisUnavailable("the write did not reach Redis, which is unavailable")
        stored, error = self._send(
            self._quick, [Write(e.key, e, e.since, replaces) for e in entries]
        )
        if error:
            raise RedisUnavailable(f"the write did not reach Redis ({describe(error)})")
        return stored

    def write_later(self, entry: Entry, replaces: bool) -> bool:
        return self.queue.put(Write(entry.key, entry, entry.since, replaces))

    def remove_later(self, key: str, replaces: bool) -> None:
        self.queue.put(Write(key, None, time.perf_counter(), replaces))

    def _send(self, link: Link, writes: list[Write]) -> tuple[int, Exception | None]:
        errors: Sequence[Exception]
        try:
            stored, errors = self._writer.send(link, writes)
        except Exception as error:
            stored, errors = 0, [error] * len(writes)
        if stored or errors:
            self.breaker.wrote(errors[0] if errors else None)
        self._counters.add("writes", stored)
        self._counters.add("write_errors", len(errors))
        return stored, errors[0] if errors else None

    def _send_queued(self, writes: list[Write], leases: list[str]) -> bool | None:
        if self.breaker.is_open:
            self._counters.add("write_errors", sum(write.entry is not None for write in writes))
            return None
        error = self._send(self._patient, writes)[1] if writes else None
        if error is None or isinstance(error, Refusal):
            with contextlib.suppress(Exception):  # they lapse by themselves
                self.leases.release(self._patient, leases)
        # A full Redis still removes the old value. One that is read-only must be asked again.
        return True if error is None else False if isinstance(error, OutOfMemoryError) else None

    def take_lease(self, token: str) -> str | None:
        """Take the lease if it is free. Return its holder's token, or None if Redis cannot say."""
        if self.breaker.is_open or not self.leases.is_wanted(token):
            return None
        try:
            holder = self.leases.take(self._quick, token)
        except Exception as error:
            self.breaker.wrote(error)
            return None
        if holder == token and not self.leases.hold(token):
            self.queue.release(token)
        return holder

    def release_lease(self, token: str) -> None:
        if self.leases.forget(token):
            self.queue.release(token)

    def invalidate(self, target: Target, mark: Mark) -> set[str]:
        """Return the keys that Redis held."""
        try:
            self.start()
            return self._eraser.erase(self._patient, target, mark)
        except Exception as error:
            self.breaker.wrote(error)
            raise RedisUnavailable(
                f"the invalidation did not reach Redis ({describe(error)})"
            ) from None

    # Life

    def _listen(self) -> None:
        while not self._closing.is_set():
            try:
                if self.breaker.is_open:
                    self._quick.ping(self._names.probes)
                    with contextlib.suppress(Refusal):
                        self._log.catch_up(self._listening)
                    self.breaker.close()
                self._log.catch_up(self._listening)
                self.breaker.succeeded()
                self.leases.renew(self._listening)
                self._log.listen(self._listening, _LISTEN_SECONDS)
            except Exception as error:
                if not self.closed:
                    self.breaker.wrote(error)
                self._closing.wait(_PROBE_SECONDS)
        self._listening.close()
        self._threads[0].join()
        self._quick.close()
        self._patient.close()
        _running.discard(self)

    def health(self) -> Stats:
        start = time.perf_counter()
        try:
            self._quick.ping(self._names.probes)
        except Exception as error:
            return {"ok": False, "error": describe(error), "latency": None}
        return {"ok": True, "error": None, "latency": time.perf_counter() - start}

    def stats(self) -> Stats:
        return {
            "available": not self.breaker.is_open,
            "errors": self.breaker.errors,
            "queued": len(self.queue),
            "dropped_writes": self.queue.dropped,
            "lost_logs": self._log.losses,
        } | {name: self._counters[name] for name in ("writes", "write_errors", "damaged")}

    def abandon(self) -> None:
        """Have the threads flush and end, without waiting for them."""
        with self.lock:
            self.closed = True
        self._closing.set()
        self._listening.interrupt()
        self.queue.stop()
        self.readers.abandon()
        self.workers.shutdown(wait=False)

    def close(self) -> None:
        with self.lock:
            self.closed = True
        self.workers.shutdown()
        self.abandon()
        for thread in self._threads:
            thread.join()
        self._quick.close()
        self._patient.close()


_running: set[Remote] = set()


@atexit.register
def _flush_at_exit() -> None:
    for remote in list(_running):
        remote.close()


def _flush_when_process_ends(_anchor: object = None) -> None:
    """A child that multiprocessing forks skips atexit, and forgets its parent's finalisers."""
    multiprocessing.util.Finalize(None, _flush_at_exit, exitpriority=0)


_flush_when_process_ends()
multiprocessing.util.register_after_fork(_flush_at_exit, _flush_when_process_ends)
