"""What an entry is worth keeping. ext/map/policy.pyx explains the method."""

import collections
import math
from dataclasses import dataclass
from itertools import pairwise

from ..._base.constants import (
    AGES,
    CLASSES,
    GROUPS,
    HITS_REMEMBERED,
    LEAST_TURNOVER,
    MOST_EXPECTED,
    PRIOR_HITS,
    PRIOR_RATE,
    TURNOVERS_REMEMBERED,
)

_STEPS = list(pairwise(math.ceil((1 + n % 4 / 4) * 2 ** (n // 4)) for n in range(AGES + 1)))


def _cell(uses: int, idle: int) -> int:
    fraction, exponent = math.frexp(idle)
    return (uses - 1).bit_length() * AGES + min(4 * (exponent - 2) + int(8 * fraction), AGES - 1)


@dataclass(slots=True)
class _Class:
    """A group's entries whose costs are of one order of magnitude."""

    factor: float = 1
    seen: float = 0
    expected: float = 0
    hits: int = 0  # this and the next: since the last revision
    foretold: float = 0

    def revise(self, due: float) -> None:
        kept = math.exp(-max(self.hits, due * self.factor) / HITS_REMEMBERED)
        self.seen = self.seen * kept + self.hits
        self.expected = min(self.expected * kept, MOST_EXPECTED) + due
        seen, expected = self.seen + PRIOR_HITS, self.expected + PRIOR_HITS
        chance = 2 * math.sqrt(self.seen)
        self.factor = min(max(1, (seen - chance) / expected), (seen + chance) / expected)


class Policy:
    def __init__(self) -> None:
        self.densities: list[float] = [
            PRIOR_RATE * g * 2 / (a + b) for g in range(1, GROUPS + 1) for a, b in _STEPS
        ]
        self.rates = list(self.densities)
        self.classes = [collections.defaultdict[int, _Class](_Class) for _ in range(GROUPS)]
        self.hits = [0.0] * len(self.densities)
        self.exposure = [0.0] * len(self.densities)
        self.oldest = self.revised = 0

    def density(self, uses: int, idle: int) -> float:
        return self.densities[_cell(uses, idle)]

    def class_of(self, uses: int, cost: float) -> _Class:
        return self.classes[(uses - 1).bit_length()][math.frexp(cost)[1] // 2 % CLASSES]

    def note_hit(self, uses: int, idle: int, cost: float) -> None:
        self.hits[_cell(uses, idle)] += 1
        self.class_of(uses, cost).hits += 1

    def note_exposure(self, uses: int, idle: int, cost: float, ticks: int) -> None:
        cell = _cell(uses, idle)
        self.exposure[cell] += ticks
        self.class_of(uses, cost).foretold += ticks * self.rates[cell]
        self.oldest = max(self.oldest, cell % AGES)

    def revise(self, tick: int, entries: int) -> None:
        for group in range(GROUPS):
            self._revise_group(group, min(self.oldest + 2, AGES))
            self._revise_classes(list(self.classes[group].values()))
        fade = math.exp(
            (self.revised - tick) / (TURNOVERS_REMEMBERED * max(entries, LEAST_TURNOVER))
        )
        self.hits = [hits * fade for hits in self.hits]
        self.exposure = [ticks * fade for ticks in self.exposure]
        self.revised = tick

    def _revise_classes(self, classes: list[_Class]) -> None:
        hits, foretold = sum(each.hits for each in classes), sum(each.foretold for each in classes)
        for each in classes:
            if foretold:
                each.revise(each.foretold * hits / foretold)
            each.hits = each.foretold = 0

    def _revise_group(self, group: int, ages: int) -> None:
        first = group * AGES
        later: list[tuple[float, float, float]] = []
        for age in reversed(range(ages)):
            start, end = _STEPS[age]
            near = (first + max(age - 1, 0), first + age, first + min(age + 1, ages - 1))
            prior = (start + end) / 2 / (PRIOR_RATE * (group + 1))
            rate = (sum(self.hits[n] for n in near) + 1) / (
                sum(self.exposure[n] for n in near) + prior
            )
            self.rates[first + age] = rate
            x = rate * (end - start)
            survival = 1 / (1 + x + x * x / 2)
            ticks = (end - start) * (1 + x / 2) * survival
            hits = rate * ticks
            while later and later[-1][0] * ticks >= hits * later[-1][1]:
                more_hits, more_ticks, further = later.pop()
                hits, ticks = hits + survival * more_hits, ticks + survival * more_ticks
                survival *= further
            later.append((hits, ticks, survival))
            self.densities[first + age] = hits / ticks if ticks else rate
