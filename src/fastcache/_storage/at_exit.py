"""Closing second tiers when the process ends, so that their queued writes are sent."""

import atexit
import multiprocessing.util
from collections.abc import Callable

closers: set[Callable[[], None]] = set()


@atexit.register
def _close_all() -> None:
    for close in list(closers):
        close()


def _close_when_process_ends(_anchor: object = None) -> None:
    """A child that multiprocessing forks skips atexit, and forgets its parent's finalisers."""
    multiprocessing.util.Finalize(None, _close_all, exitpriority=0)


_close_when_process_ends()
multiprocessing.util.register_after_fork(_close_all, _close_when_process_ends)
