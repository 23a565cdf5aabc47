"""What an entry is worth keeping: its hit density, learned from the traffic.

After LHD (Beckmann, Chen and Cidon, NSDI 2018). Time is counted in ticks, one per insertion.
Entries fall into cells by use count and idle time. A cell's hit rate is its hits over the ticks
that entries spent there, both counted for recently evicted keys too, so the policy also sees
the hits that it gave up. A cell's density is the best rate that keeping an entry for some
further time can reach, which lets it wait out a loop. With no evidence the rate is taken to
fall with idle time, which gives LRU with a bonus for repeated use.

Dear and cheap entries need not repeat alike: a batch job's long prompts may never come again. So
each order of magnitude of cost is a class, whose density is multiplied by the hits that it got
over those that the rates foretold for it, as far as chance cannot explain the difference. That
evidence fades hit by hit, not with time, so a busy class that goes quiet is noticed at once.

The figures are only estimates, so threads update them without locks and may lose an update.
"""

from libc.math cimport ceil, exp, ldexp, sqrt

from ..constants cimport (
    AGES, CLASSES, GROUPS, HITS_REMEMBERED, LEAST_TURNOVER, MOST_EXPECTED, TURNOVERS_REMEMBERED,
)
from ..sync cimport FC_STRIPES, fc_peek, fc_poke

from fastcache._base import constants

cdef double PRIOR_RATE = constants.PRIOR_RATE, PRIOR_HITS = constants.PRIOR_HITS

cdef struct Span:  # of ages, for an entry that is held at its start
    float hits, ticks, survival

cdef float WIDTH[AGES]
cdef float MIDDLE[AGES]


cdef double first_age(int step) noexcept:
    return ceil(ldexp(1 + step % 4 / 4.0, step // 4))


WIDTH[:] = [first_age(step + 1) - first_age(step) for step in range(AGES)]
MIDDLE[:] = [(first_age(step + 1) + first_age(step)) / 2 for step in range(AGES)]


cdef void start_policy(Policy* policy) noexcept:
    cdef int cell
    for cell in range(CELLS):
        policy.density[cell] = policy.rate[cell] = PRIOR_RATE * (cell // AGES + 1) / MIDDLE[cell % AGES]
    for cell in range(COHORTS):
        policy.factor[cell] = 1


cdef void revise(Policy* policy, uint32_t tick, size_t entries) noexcept:
    cdef int group, cell, ages = min(policy.oldest + 2, <uint32_t>AGES)
    cdef double remembered = TURNOVERS_REMEMBERED * max(entries, <size_t>LEAST_TURNOVER)
    cdef float fade = exp(-<double>(tick - policy.revised) / remembered)
    policy.revised = tick
    for group in range(GROUPS):
        for cell in range(group * AGES, group * AGES + ages):
            policy.hits[cell] += take_hits(policy, cell)
        revise_group(policy, group, ages)
        revise_classes(policy, group)
        for cell in range(group * AGES, group * AGES + ages):  # the floor avoids slow subnormals
            policy.hits[cell] = max(policy.hits[cell] * fade, <float>1e-9)
            policy.exposure[cell] = max(policy.exposure[cell] * fade, <float>1e-9)


cdef void revise_group(Policy* policy, int group, int ages) noexcept:
    """From old to young, join each age to the later spans that raise its rate."""
    cdef float* hits = policy.hits + group * AGES
    cdef float* exposure = policy.exposure + group * AGES
    cdef float rate, x, prior = 1 / (PRIOR_RATE * (group + 1))
    cdef Span later[AGES]
    cdef Span span
    cdef int age, low, high, count = 0
    for age in range(ages - 1, -1, -1):
        low, high = max(age - 1, 0), min(age + 1, ages - 1)
        rate = (hits[low] + hits[age] + hits[high] + 1) / (
            exposure[low] + exposure[age] + exposure[high] + prior * MIDDLE[age]
        )
        policy.rate[group * AGES + age] = rate
        x = rate * WIDTH[age]
        span.survival = 1 / (1 + x + x * x / 2)  # close to exp(-x)
        span.ticks = WIDTH[age] * (1 + x / 2) * span.survival
        span.hits = rate * span.ticks
        while count and later[count - 1].hits * span.ticks >= span.hits * later[count - 1].ticks:
            count -= 1
            span.hits += span.survival * later[count].hits
            span.ticks += span.survival * later[count].ticks
            span.survival *= later[count].survival
        later[count] = span
        count += 1
        policy.density[group * AGES + age] = span.hits / span.ticks if span.ticks else rate


cdef void revise_classes(Policy* policy, int group) noexcept:
    cdef float* seen = policy.seen + group * CLASSES
    cdef float* expected = policy.expected + group * CLASSES
    cdef float* foretold = policy.foretold + group * CLASSES
    cdef float* factor = policy.factor + group * CLASSES
    cdef float hits[CLASSES]
    cdef float due, kept, got, owed, chance, all_hits = 0, all_foretold = 0
    cdef int i
    for i in range(CLASSES):
        hits[i] = take_hits(policy, CELLS + group * CLASSES + i)
        all_hits, all_foretold = all_hits + hits[i], all_foretold + foretold[i]
    for i in range(CLASSES):
        if not hits[i] and not foretold[i] or not all_foretold:
            continue
        due, foretold[i] = foretold[i] * all_hits / all_foretold, 0  # classes only share the hits out
        kept = exp(-max(hits[i], due * factor[i]) / HITS_REMEMBERED)
        seen[i] = max(seen[i] * kept, <float>1e-9) + hits[i]
        expected[i] = min(expected[i] * kept, <float>MOST_EXPECTED) + due
        got, owed, chance = seen[i] + PRIOR_HITS, expected[i] + PRIOR_HITS, 2 * sqrt(seen[i])
        factor[i] = min(max(1, (got - chance) / owed), (got + chance) / owed)


cdef inline uint32_t take_hits(Policy* policy, int counter) noexcept:
    cdef uint32_t hits = 0
    cdef int stripe
    for stripe in range(FC_STRIPES):
        if fc_peek(&policy.new_hits[stripe][counter]):
            hits += fc_peek(&policy.new_hits[stripe][counter])
            fc_poke(&policy.new_hits[stripe][counter], 0)
    return hits
