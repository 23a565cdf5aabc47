"""Whether to ask Redis at all, with one log line for each change of state."""

import logging
import time

from ..._base.fork import ForkAware
from .client import Refusal, describe

log = logging.getLogger("fastcache")

_FAILURES_TO_OPEN = 3
_CALM_SECONDS = 1.0  # until a success wipes the slate: one dead node of three must open it too


class Breaker(ForkAware):
    """Failures open it. Only a background probe closes it, so no caller pays for a trial."""

    def __init__(self) -> None:
        super().__init__()
        self.is_open = False
        self.failures = self.errors = 0  # lately, and ever
        self.refusing_writes = False
        self._failed_at = 0.0

    def failed(self, error: BaseException, callers: int = 1) -> None:
        with self.lock:
            self.errors += 1
            self.failures += max(callers, 1)
            self._failed_at = time.monotonic()
            opens = not self.is_open and self.failures >= _FAILURES_TO_OPEN
            self.is_open |= opens
        if opens:
            log.warning("Redis is unavailable (%s); going on without it", describe(error))

    def succeeded(self) -> None:
        if time.monotonic() - self._failed_at > _CALM_SECONDS:
            self.failures = 0

    def close(self) -> None:
        with self.lock:
            was_open, self.is_open, self.failures, self._failed_at = self.is_open, False, 0, 0.0
        if was_open:
            log.warning("Redis is available again")

    def wrote(self, error: BaseException | None) -> None:
        """A full or read-only Redis still serves reads, so its refusals leave the breaker closed."""
        if error and not isinstance(error, Refusal):
            return self.failed(error)
        with self.lock:
            self.errors += error is not None
            changed, self.refusing_writes = self.refusing_writes != bool(error), bool(error)
        if changed and error:
            log.warning("Redis refuses writes (%s)", describe(error))
        elif changed:
            log.warning("Redis accepts writes again")
