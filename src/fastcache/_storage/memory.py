"""This process's tier: the shelf, and invalidation of it."""

import functools
from collections.abc import Callable

from .._core import Entry, Shelf
from .journal import Filter, Journal, Mark, Target


class Local:
    def __init__(
        self, max_size: int, max_bytes: int, clock: Callable[[], float] | None, for_llm: bool
    ) -> None:
        self.journal = Journal()
        self.shelf = Shelf(max_size, max_bytes, clock, self.journal.voids, for_llm)

    def invalidate(self, target: Target, mark: Mark) -> set[str]:
        """Void what the mark covers, held or in flight. Return the keys that were removed."""
        self.journal.record(target, mark)
        self.shelf.fence()  # from here on a void entry cannot enter, so one pass finds them all
        if not isinstance(target, Filter):
            return self._discard([e for key in target if (e := self.shelf.get(key, False))], mark)
        removed = self._discard(self._covered(target), mark)
        self.shelf.fence()  # the memo holds prompts, and a hit that is under way would add one
        self.shelf.forget_requests()
        return removed

    def _discard(self, held: list[Entry], mark: Mark) -> set[str]:
        when, position = mark  # Mark.voids, spelled out since this may run on every entry
        discard = self.shelf.discard
        return {e.key for e in held if (e.since <= when or e.stamp < position) and discard(e)}

    def _covered(self, target: Filter) -> list[Entry]:
        if target == Filter():
            return self.shelf.entries()
        covers = functools.cache(lambda scope, model: target.covers(Filter.of(scope, model)))
        return [entry for entry in self.shelf.entries() if covers(entry.scope, entry.model)]
