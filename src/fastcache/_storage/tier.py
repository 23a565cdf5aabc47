"""The interface of a second tier, which several processes share.

A miss leaves a *mark* under the entry's own name, and gets the mark's *token*. The answer is written
only if that token is still there. An erasure removes marks as it does entries, so no answer that
was asked for before it can land after it. The same mark says who is calling the provider, so that
others can wait. docs/redis.md follows a miss and an erasure step by step.
"""

from collections.abc import Awaitable
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple, NewType, Protocol

from .._base.stats import Stats
from .calls import Calls
from .queue import WriteQueue
from .runners import Runner
from .tags import Target

# What a reader will do about a miss.
Intent = NewType("Intent", bytes)
LOOK = Intent(b"L")  # nothing, so it leaves no mark
FILL = Intent(b"F")  # it may store an answer
CALL = Intent(b"C")  # as FILL, and it calls the provider for the first key, so others should wait


class Miss(NamedTuple):
    token: bytes | None = None  # without one, a write takes one when it is sent
    is_called_for: bool = False  # another process is calling the provider
    is_occupied: bool = False  # by a value that is of no use, and which the answer must replace


NO_TOKEN = Miss()
# An entry's data, whether that is compressed, its age, the seconds it has left, and its tokens.
Stored = tuple[bytes, bool, float, float, int]


class SecondTier(Protocol):
    """It tells Memory of other processes' invalidations, and sends what its queue is given."""

    queue: WriteQueue
    calls: Calls
    workers: ThreadPoolExecutor  # for short work that an event loop must not wait for

    @property
    def is_ready(self) -> bool:
        """Whether to read from it now. If not, ask `become_ready`."""

    @property
    def is_away(self) -> bool:
        """Whether it is known to be unreachable, so that there is nothing to wait for."""

    def start(self) -> bool:
        """Make sure that its threads run. False once it is closed."""

    async def become_ready(self, runner: Runner) -> bool:
        """At first use, wait briefly until it hears invalidations. False while it is away."""

    def read(
        self, runner: Runner, keys: list[str], tags: bytes, intent: Intent
    ) -> Awaitable[list[Stored | Miss]]:
        """One round trip. It never raises: a failure is a miss with no token."""

    def erase(self, target: Target) -> set[str]:
        """Remove entries and marks, and tell every process. Return the keys that had entries."""

    def health(self) -> Stats: ...

    def stats(self) -> Stats: ...

    def abandon(self) -> None:
        """Have it flush and close, without waiting for that."""

    async def close(self, runner: Runner) -> None: ...
