# One shard: a dense array of items, a hash index over it, and a record of recent evictions.
#
# Invariants: items[:count] are in use; each has exactly one index slot, which holds its hash
# above its position plus one; no empty slot lies between a slot and its home; the index has two
# slots for each item that the array can hold. The caller holds the shard's lock.

from cpython.object cimport PyObject
from libc.stdint cimport int64_t, uint32_t, uint64_t
from libc.stdlib cimport calloc, free, realloc
from libc.string cimport memcmp

from .sync cimport fc_lock

cdef extern from "Python.h":
    Py_ssize_t PyUnicode_GET_LENGTH(PyObject* text)
    int PyUnicode_KIND(PyObject* text)
    void* PyUnicode_DATA(PyObject* text)

cdef struct Item:
    PyObject* key  # an exact str
    PyObject* value
    double deadline
    int64_t size
    float cost
    uint32_t hash
    uint32_t used  # the tick of the last use
    uint32_t uses

cdef struct Ghost:  # what is remembered of an evicted key
    uint32_t mark  # its hash, with its use count in the low four bits; 0 if vacant
    uint32_t used

cdef struct Shard:
    fc_lock lock
    uint32_t count, capacity, ghost_count, sweep_at
    Item* items
    uint64_t* index
    Ghost* ghosts
    char padding[16]  # to a cache line


cdef inline uint32_t scale(uint32_t fraction, uint32_t size) noexcept:
    return (<uint64_t>fraction * size) >> 32


cdef inline uint32_t home_of(Shard* shard, uint32_t hash) noexcept:
    return scale(hash, 2 * shard.capacity)


cdef inline uint32_t next_slot(Shard* shard, uint32_t slot) noexcept:
    return 0 if slot + 1 == 2 * shard.capacity else slot + 1


cdef inline bint same_text(PyObject* a, PyObject* b) noexcept:
    return a == b or (
        PyUnicode_GET_LENGTH(a) == PyUnicode_GET_LENGTH(b)
        and PyUnicode_KIND(a) == PyUnicode_KIND(b)
        and not memcmp(
            PyUnicode_DATA(a), PyUnicode_DATA(b), PyUnicode_GET_LENGTH(a) * PyUnicode_KIND(a)
        )
    )


cdef inline Item* find_item(Shard* shard, uint32_t hash, PyObject* key) noexcept:
    cdef uint32_t slot = home_of(shard, hash)
    cdef Item* item
    if not shard.count:
        return NULL
    while shard.index[slot]:
        if shard.index[slot] >> 32 == hash:
            item = &shard.items[<uint32_t>shard.index[slot] - 1]
            if same_text(item.key, key):
                return item
        slot = next_slot(shard, slot)
    return NULL


cdef inline uint32_t slot_holding(Shard* shard, uint32_t hash, uint64_t content) noexcept:
    cdef uint32_t slot = home_of(shard, hash)
    while shard.index[slot] != content:
        slot = next_slot(shard, slot)
    return slot


cdef inline uint64_t slot_content(uint32_t hash, uint32_t position) noexcept:
    return <uint64_t>hash << 32 | position + 1


cdef inline void index_item(Shard* shard, uint32_t position) noexcept:
    cdef uint32_t hash = shard.items[position].hash
    shard.index[slot_holding(shard, hash, 0)] = slot_content(hash, position)


cdef inline bint resize(Shard* shard) noexcept:
    """Leave an eighth spare. Without memory, change nothing and return False."""
    cdef uint32_t position, capacity = shard.count + shard.count // 8 + (4 if shard.count < 4 else 16)
    cdef uint64_t* index = <uint64_t*>calloc(2 * <size_t>capacity, sizeof(uint64_t))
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
    cdef uint32_t home, position = item - shard.items
    cdef uint32_t gap = slot_holding(shard, item.hash, slot_content(item.hash, position))
    cdef uint32_t slot = next_slot(shard, gap)
    while shard.index[slot]:
        home = home_of(shard, shard.index[slot] >> 32)
        if slot - home >= slot - gap:  # unsigned, so it also holds across the wrap
            shard.index[gap] = shard.index[slot]
            gap = slot
        slot = next_slot(shard, slot)
    shard.index[gap] = 0
    shard.count -= 1
    if position != shard.count:
        item[0] = shard.items[shard.count]
        slot = slot_holding(shard, item.hash, slot_content(item.hash, shard.count))
        shard.index[slot] = slot_content(item.hash, position)
    if shard.count + 24 < shard.capacity // 2:
        resize(shard)


cdef inline void remember_evicted(Shard* shard, Item* item, uint32_t share) noexcept:
    """`share` is the number of items in an average shard. History is kept for twice as many."""
    if not share <= shard.ghost_count <= 4 * share:
        free(shard.ghosts)
        shard.ghosts = <Ghost*>calloc(2 * <size_t>share, sizeof(Ghost))
        shard.ghost_count = 2 * share if shard.ghosts else 0
    if shard.ghost_count:
        shard.ghosts[scale(item.hash, shard.ghost_count)] = Ghost(item.hash & ~15U | item.uses, item.used)
