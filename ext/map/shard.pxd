# One shard: a dense array of items, a hash index over it, and a record of recent evictions.
#
# Invariants: items[:count] are in use; each has exactly one index slot; no empty slot lies between
# a slot and its home; the index has three slots for each item that the array can hold.
# A slot holds, from the top: the item's position plus one, six bits of its hash, and four bits for
# its distance from home, where FAR means that or more. The caller holds the shard's lock.

from cpython.object cimport PyObject
from libc.stdint cimport int64_t, uint32_t, uint64_t
from libc.stdlib cimport calloc, free, realloc
from libc.string cimport memcmp

from ..simd cimport fc_prefetch
from ..sync cimport fc_lock
from .policy cimport class_of

cdef extern from "Python.h":
    Py_ssize_t PyUnicode_GET_LENGTH(PyObject* text)
    int PyUnicode_KIND(PyObject* text)
    void* PyUnicode_DATA(PyObject* text)

cdef enum:
    SPREAD = 3
    FAR = 15
    POSITION_SHIFT = 10
    MAX_CAPACITY = (1 << 22) - 1

cdef struct Item:
    PyObject* key  # an exact str
    PyObject* value
    double deadline
    uint32_t hash
    uint32_t used  # the tick of the last use
    uint32_t uses
    float cost
    int64_t size

cdef struct Ghost:  # what is remembered of an evicted key
    uint32_t mark  # 24 bits of its hash, four of its cost's class and four of its uses; 0 if vacant
    uint32_t used

cdef struct Shard:
    fc_lock lock
    uint32_t count, capacity, ghost_count, sweep_at
    Item* items
    uint32_t* index
    Ghost* ghosts
    char padding[16]  # to a cache line


cdef inline uint32_t scale(uint32_t fraction, uint32_t size) noexcept:
    return (<uint64_t>fraction * size) >> 32


cdef inline uint32_t home_of(Shard* shard, uint32_t hash) noexcept:
    return scale(hash, SPREAD * shard.capacity)


cdef inline uint32_t next_slot(Shard* shard, uint32_t slot) noexcept:
    return 0 if slot + 1 == SPREAD * shard.capacity else slot + 1


cdef inline bint same_text(PyObject* a, PyObject* b) noexcept:
    return a == b or (
        PyUnicode_GET_LENGTH(a) == PyUnicode_GET_LENGTH(b)
        and PyUnicode_KIND(a) == PyUnicode_KIND(b)
        and not memcmp(
            PyUnicode_DATA(a), PyUnicode_DATA(b), PyUnicode_GET_LENGTH(a) * PyUnicode_KIND(a)
        )
    )


cdef inline uint32_t label_of(uint32_t hash, uint32_t distance) noexcept:
    return (hash & 63) << 4 | min(distance, <uint32_t>FAR)


cdef inline Item* item_in(Shard* shard, uint32_t slot) noexcept:
    return shard.items + (shard.index[slot] >> POSITION_SHIFT) - 1


cdef inline Item* find_item(Shard* shard, uint32_t hash, PyObject* key) noexcept:
    cdef uint32_t distance = 0, slot = home_of(shard, hash)
    cdef Item* item
    if not shard.count:
        return NULL
    while shard.index[slot]:
        if shard.index[slot] & (1 << POSITION_SHIFT) - 1 == label_of(hash, distance):
            item = item_in(shard, slot)
            if item.hash == hash and same_text(item.key, key):
                return item
        slot = next_slot(shard, slot)
        distance += 1
    return NULL


cdef inline uint32_t slot_of(Shard* shard, uint32_t position) noexcept:
    cdef uint32_t slot = home_of(shard, shard.items[position].hash)
    while shard.index[slot] >> POSITION_SHIFT != position + 1:
        slot = next_slot(shard, slot)
    return slot


cdef inline void index_item(Shard* shard, uint32_t position) noexcept:
    cdef uint32_t distance = 0, hash = shard.items[position].hash, slot = home_of(shard, hash)
    while shard.index[slot]:
        slot = next_slot(shard, slot)
        distance += 1
    shard.index[slot] = position + 1 << POSITION_SHIFT | label_of(hash, distance)


cdef inline uint32_t distance_of(Shard* shard, uint32_t slot) noexcept:
    if shard.index[slot] & FAR < FAR:
        return shard.index[slot] & FAR
    cdef uint32_t home = home_of(shard, item_in(shard, slot).hash)
    return slot - home + (SPREAD * shard.capacity if slot < home else 0)


cdef inline bint resize(Shard* shard) noexcept:
    """Leave an eighth spare. Without memory, change nothing and return False."""
    cdef uint32_t position, capacity = shard.count + shard.count // 8 + (4 if shard.count < 4 else 16)
    if capacity > MAX_CAPACITY:
        return False
    cdef uint32_t* index = <uint32_t*>calloc(SPREAD * capacity, sizeof(uint32_t))
    cdef Item* items = <Item*>realloc(shard.items, capacity * sizeof(Item)) if index else NULL
    if items == NULL:
        free(index)
        return False
    free(shard.index)
    shard.items, shard.index, shard.capacity = items, index, capacity
    for position in range(shard.count):
        index_item(shard, position)
    return True


cdef inline void append_item(Shard* shard, Item* item) noexcept:
    shard.items[shard.count] = item[0]
    index_item(shard, shard.count)
    shard.count += 1


cdef inline void remove_item(Shard* shard, Item* item) noexcept:
    """The last item takes its place. Pointers into the shard are no longer valid."""
    cdef uint32_t distance, position = item - shard.items
    cdef uint32_t gap = slot_of(shard, position), slot = next_slot(shard, gap), past_gap = 1
    while shard.index[slot]:
        distance = distance_of(shard, slot)
        if distance >= past_gap:
            shard.index[gap] = shard.index[slot] & ~<uint32_t>FAR | min(distance - past_gap, <uint32_t>FAR)
            gap, past_gap = slot, 0
        slot = next_slot(shard, slot)
        past_gap += 1
    shard.index[gap] = 0
    shard.count -= 1
    if position != shard.count:
        shard.index[slot_of(shard, shard.count)] -= shard.count - position << POSITION_SHIFT
        item[0] = shard.items[shard.count]
    if shard.count + 24 < shard.capacity // 2:
        resize(shard)


cdef inline void prefetch_history(Shard* shard, uint32_t hash) noexcept:
    if shard.ghost_count:
        fc_prefetch(&shard.ghosts[scale(hash, shard.ghost_count)])


cdef inline void prefetch_removal(Shard* shard, Item* item) noexcept:
    """In a large table each of these misses the processor's cache, so start them all at once."""
    fc_prefetch(&shard.index[home_of(shard, item.hash)])
    fc_prefetch(&shard.index[home_of(shard, shard.items[shard.count - 1].hash)])
    fc_prefetch(item.key)
    fc_prefetch(item.value)
    prefetch_history(shard, item.hash)


cdef inline void remember_evicted(Shard* shard, Item* item, uint32_t share) noexcept:
    """`share` is the number of items in an average shard. History is kept for twice as many."""
    cdef uint32_t mark
    if not share <= shard.ghost_count <= 4 * share:
        free(shard.ghosts)
        shard.ghosts = <Ghost*>calloc(2 * <size_t>share, sizeof(Ghost))
        shard.ghost_count = 2 * share if shard.ghosts else 0
    if shard.ghost_count:
        mark = item.hash << 8 | class_of(item.cost) << 4 | item.uses
        shard.ghosts[scale(item.hash, shard.ghost_count)] = Ghost(mark, item.used)
