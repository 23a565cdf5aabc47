"""This process's tier: its entries, and keeping out those that an invalidation has overtaken.

Two kinds of entry can arrive too late. An *answer* is stale if its lookup started before an
invalidation that covers it. A *copy*, read from the second tier, is stale then too, and also if the
read started before the change to that tier was done, since until then it may hold the old value.
"""

import collections
import functools
import math
import time
from collections.abc import Callable

from .._base.fork import ForkAware
from .._core import Entry, EntryMap
from .journal import Journal
from .tags import EVERYTHING, Tags, Target, tags_of


class Overtaken(ForkAware):
    """Decides what is stale. It is apart from Memory so that the map holds no cycle."""

    def __init__(self) -> None:
        super().__init__()
        self.invalidations = Journal()
        self.own_replacements = Journal()
        self.changes_done = Journal()
        self._changing = collections.Counter[str]()
        self._filters_changing: list[Tags] = []

    def after_fork(self) -> None:
        """The parent finishes its own changes, and announces them."""
        self._changing, self._filters_changing = collections.Counter(), []

    def begin_change(self, target: Target) -> None:
        with self.lock:
            if isinstance(target, Tags):
                self._filters_changing = [*self._filters_changing, target]
            else:
                self._changing.update(target)

    def end_change(self, target: Target) -> None:
        self.changes_done.record(target, time.perf_counter())
        with self.lock:
            if isinstance(target, Tags):
                (rest := list(self._filters_changing)).remove(target)
                self._filters_changing = rest
                return
            for key in target:
                if self._changing[key] > 1:
                    self._changing[key] -= 1
                else:
                    del self._changing[key]

    def is_stale(self, entry: Entry) -> bool:
        journal, started = self.own_replacements, entry.started
        if entry.is_copy:
            journal, filters = self.changes_done, self._filters_changing
            if entry.key in self._changing or (filters and _covers(filters, entry)):
                return True
        if started > journal.latest and started > self.invalidations.latest:
            return False
        return journal.overtakes(entry) or self.invalidations.overtakes(entry)


def _covers(filters: list[Tags], entry: Entry) -> bool:
    return any(each.covers(tags_of(entry.scope, entry.model)) for each in filters)


def _covers_owner(target: Tags, scope: str | None, model: str | None) -> bool:
    return target.covers(tags_of(scope, model))


class Memory:
    def __init__(
        self, max_size: int, max_bytes: int, clock: Callable[[], float] | None, for_llm: bool
    ) -> None:
        self.overtaken = Overtaken()
        self.is_stale = self.overtaken.is_stale
        self.entries = EntryMap(max_size, max_bytes, clock, self.is_stale, for_llm)

    def invalidate(self, target: Target, made_at: float | None = None) -> set[str]:
        """Drop what the target covers, held or on its way. Return the keys that were held.

        Given `made_at`, it tells of a change that is done. Every copy goes, but of the answers only
        those that were asked for before that time.
        """
        overtaken, entries, now = self.overtaken, self.entries, time.perf_counter()
        if made_at is not None:
            overtaken.changes_done.record(target, now)
        if made_at != -math.inf:
            overtaken.invalidations.record(target, now if made_at is None else made_at)
        times = now if made_at is None else made_at, now
        entries.fence()  # from here on a stale entry cannot enter, so one pass finds them all
        if isinstance(target, Tags):
            covers = None if target == EVERYTHING else functools.partial(_covers_owner, target)
            held = entries.started_by(*times, covers)
        else:
            found = [entry for key in target if (entry := entries.get(key, False))]
            held = [entry for entry in found if entry.started <= times[entry.is_copy]]
        removed = {entry.key for entry in held if entries.discard(entry)}
        if isinstance(target, Tags):
            entries.fence()  # the memo holds prompts, and a hit that is under way would add one
            entries.clear_memo()
        return removed

    def make_way_for(self, entry: Entry) -> None:
        """Drop the answer that an entry replaces, and keep out any that was asked for earlier."""
        self.overtaken.own_replacements.record(
            [entry.key], math.nextafter(entry.started, -math.inf)
        )
        self.drop(entry.key)

    def drop(self, key: str) -> None:
        self.entries.fence()
        if held := self.entries.get(key, False):
            self.entries.discard(held)
