from libc.stdint cimport int32_t, uint32_t
from libc.string cimport memcpy

from ..constants cimport AGES, CLASSES, GROUPS
from ..sync cimport FC_STRIPES, fc_peek, fc_poke

cdef enum:
    CELLS = GROUPS * AGES
    COHORTS = GROUPS * CLASSES  # each is the entries of one group and one class of cost

cdef struct Policy:
    float density[CELLS]  # hits expected for each tick that an entry is kept
    float rate[CELLS]  # and for the next tick alone
    float hits[CELLS]
    float exposure[CELLS]  # ticks that entries have spent in each cell
    float factor[COHORTS]  # on their density
    float seen[COHORTS]  # their hits
    float expected[COHORTS]  # and the hits that the rates foretold
    float foretold[COHORTS]  # the same, since the last revision
    uint32_t new_hits[FC_STRIPES][CELLS + COHORTS]
    uint32_t oldest  # the greatest age step seen
    uint32_t revised  # the tick of the last revision


cdef void start_policy(Policy* policy) noexcept
cdef void revise(Policy* policy, uint32_t tick, size_t entries) noexcept


cdef inline uint32_t idle_time(uint32_t tick, uint32_t used) noexcept:
    """At least 1. Another thread may have used the entry at a tick later than ours."""
    return max(<int32_t>(tick - used + 1), 1)


cdef inline uint32_t cell_of(uint32_t uses, uint32_t idle) noexcept:
    """The cell for a use count and an idle time, found without a branch.

    The group is the bit length of `uses - 1`. The hexadecimal constant is that as a table: counting
    from 0 at the right, digit n is the group for n uses. The age step is the idle time's exponent as
    a float, less the bias of 127, followed by the first two bits of its fraction.
    """
    cdef float age = <int32_t>idle
    cdef uint32_t bits
    memcpy(&bits, &age, 4)
    return (0x4333322100ULL >> 4 * uses & 15) * AGES + (bits >> 21) - (127 << 2)


cdef inline uint32_t class_of(float cost) noexcept:
    """One for each factor of four. They wrap around, so that a cost may be in any unit."""
    cdef uint32_t bits
    memcpy(&bits, &cost, 4)
    return (bits >> 24) % CLASSES


cdef inline uint32_t cohort_of(uint32_t cell, uint32_t cost_class) noexcept:
    return cell // AGES * CLASSES + cost_class


cdef inline void note_hit(Policy* policy, int stripe, uint32_t cell, uint32_t cost_class) noexcept:
    cdef uint32_t* counter = &policy.new_hits[stripe][cell]
    fc_poke(counter, fc_peek(counter) + 1)
    counter = &policy.new_hits[stripe][CELLS + cohort_of(cell, cost_class)]
    fc_poke(counter, fc_peek(counter) + 1)


cdef inline void note_exposure(Policy* policy, uint32_t cell, uint32_t cost_class, float ticks) noexcept:
    policy.exposure[cell] += ticks
    policy.foretold[cohort_of(cell, cost_class)] += ticks * policy.rate[cell]
    policy.oldest = max(policy.oldest, cell % AGES)
