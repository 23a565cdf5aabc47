"""What an entry is worth keeping. ext/map/policy.pyx explains the method."""

import math
from itertools import pairwise

from ..._base.constants import AGES, GROUPS, LEAST_TURNOVER, PRIOR_RATE, TURNOVERS_REMEMBERED

_STEPS = list(pairwise(math.ceil((1 + n % 4 / 4) * 2 ** (n // 4)) for n in range(AGES + 1)))


def _cell(uses: int, idle: int) -> int:
    fraction, exponent = math.frexp(idle)
    return (uses - 1).bit_length() * AGES + min(4 * (exponent - 2) + int(8 * fraction), AGES - 1)


class Policy:
    def __init__(self) -> None:
        self.densities: list[float] = [
            PRIOR_RATE * g * 2 / (a + b) for g in range(1, GROUPS + 1) for a, b in _STEPS
        ]
        self.hits = [0.0] * len(self.densities)
        self.exposure = [0.0] * len(self.densities)
        self.oldest = self.revised = 0

    def density(self, uses: int, idle: int) -> float:
        return self.densities[_cell(uses, idle)]

    def note_hit(self, uses: int, idle: int) -> None:
        self.hits[_cell(uses, idle)] += 1

    def note_exposure(self, uses: int, idle: int, ticks: int) -> None:
        cell = _cell(uses, idle)
        self.exposure[cell] += ticks
        self.oldest = max(self.oldest, cell % AGES)

    def revise(self, tick: int, entries: int) -> None:
        for group in range(GROUPS):
            self._revise_group(group, min(self.oldest + 2, AGES))
        fade = math.exp(
            (self.revised - tick) / (TURNOVERS_REMEMBERED * max(entries, LEAST_TURNOVER))
        )
        self.hits = [hits * fade for hits in self.hits]
        self.exposure = [ticks * fade for ticks in self.exposure]
        self.revised = tick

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
