from libc.stdint cimport int32_t, uint32_t
from libc.string cimport memcpy

from ..constants cimport AGES, GROUPS
from ..sync cimport FC_STRIPES, fc_peek, fc_poke

cdef enum:
    CELLS = GROUPS * AGES

cdef struct Policy:
    float density[CELLS]  # hits expected for each tick that an entry is kept
    float hits[CELLS]
    float exposure[CELLS]  # ticks that entries have spent in each cell
    uint32_t new_hits[FC_STRIPES][CELLS]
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


cdef inline void note_hit(Policy* policy, int stripe, uint32_t uses, uint32_t idle) noexcept:
    cdef uint32_t* counter = &policy.new_hits[stripe][cell_of(uses, idle)]
    fc_poke(counter, fc_peek(counter) + 1)


cdef inline void note_exposure(Policy* policy, uint32_t uses, uint32_t idle, float ticks) noexcept:
    cdef uint32_t cell = cell_of(uses, idle)
    policy.exposure[cell] += ticks
    policy.oldest = max(policy.oldest, cell % AGES)
