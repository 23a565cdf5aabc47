"""The sharded TTL map with sampled eviction.

A Map is up to three tables that share a byte limit; each table has its own limits too. The low
bits of a hash choose a shard and the high bits a slot in it.

- A thread holds one shard's lock at a time, and may take the ledger's lock inside it.
- An item enters only once the ledger has room for it, so the limits are never exceeded.
- No Python code runs under a lock. References are released afterwards, from a Trash.
- A hand moves through the items of all shards. Each eviction takes the next few as its sample,
  which reads memory in order and visits every item equally often.
"""

cimport cython
from cpython.object cimport PyObject, PyTypeObject, inquiry, traverseproc, visitproc
from cpython.ref cimport Py_XDECREF, Py_XINCREF
from libc.stdint cimport int64_t, uint32_t, uint64_t
from libc.stdlib cimport calloc, free
from libc.string cimport memcpy, memset

from ..constants cimport MAX_USES, SAMPLE, SWEPT_PER_WRITE, TINY
from .policy cimport cell_of, class_of, idle_time, cohort_of, note_exposure, note_hit, revise, start_policy
from .shard cimport (
    SPREAD, Ghost, Item, Shard, append_item, find_item, prefetch_history, prefetch_removal,
    remember_evicted, remove_item, resize, scale,
)
from ..simd cimport fc_prefetch
from ..sync cimport (
    FC_STRIPES, fc_acquire, fc_acquire_read, fc_acquire_write, fc_add, fc_peek, fc_poke,
    fc_release, fc_release_read, fc_stripe,
)
from .trash cimport Trash, empty_trash, make_room, open_trash, throw_away

cdef extern from *:
    object fc_steal "(PyObject*)" (PyObject* reference)  # takes over a reference that we own

cdef enum:
    LARGE = 32768  # items beyond which a random read misses the processor's cache
    SHARD_ITEMS = 1024  # the fewest that are worth a shard of their own
    MAX_SHARDS = 256
    NO_VICTIM = 0x7FFFFFFF

cdef struct Victim:
    Shard* shard
    uint32_t position, hash, worth


cdef inline Shard* shard_of(Table* table, uint64_t hash) noexcept:
    return &table.shards[hash & table.shard_mask]


cdef inline uint32_t slot_hash(uint64_t hash) noexcept:
    return <uint32_t>(hash >> 8)


cdef inline void count(Table* table, int stripe, Counter counter) noexcept:
    fc_add(&table.threads[stripe].counters[<int>counter], 1)


@cython.final
cdef class Map:
    def __cinit__(self, int64_t max_bytes):
        self.max_bytes = max_bytes

    def __dealloc__(self):
        cdef Table* table
        release_items(<PyObject*>self)
        for table in self.tables[:self.table_count]:
            free(table.shards)
            free(table)

    cdef Table* add_table(self, int64_t max_count, int64_t max_bytes) except NULL:
        cdef uint32_t shards = 1
        while shards < MAX_SHARDS and 2 * shards * SHARD_ITEMS <= max_count:
            shards *= 2
        cdef Table* table = <Table*>calloc(1, sizeof(Table))
        if table == NULL:
            raise MemoryError
        table.shards = <Shard*>calloc(shards, sizeof(Shard))
        if table.shards == NULL:
            free(table)
            raise MemoryError
        table.shard_mask, table.max_count, table.max_bytes = shards - 1, max_count, max_bytes
        table.shard_bits = table.shard_mask.bit_length()
        start_policy(&table.policy)
        self.tables[self.table_count] = table
        self.table_count += 1
        return table

    cdef object get(self, Table* table, uint64_t hash, PyObject* key, double now, default, bint use):
        """Return the live value or `default`. Without `use`, leave no trace of the read."""
        cdef Shard* shard = shard_of(table, hash)
        cdef PyObject* value
        cdef int stripe = fc_acquire_read(&shard.lock)
        cdef Item* item = find_item(shard, slot_hash(hash), key)
        if item != NULL and now < item.deadline:
            value = item.value
            Py_XINCREF(value)
            if use:
                touch(self, table, item, stripe)
                table.threads[stripe].counters[<int>HITS] += 1  # a reader has its stripe to itself
            fc_release_read(stripe)
            return fc_steal(value)
        table.threads[stripe].counters[<int>MISSES] += use
        fc_release_read(stripe)
        if item != NULL:
            # It has expired, but another thread may replace it before we lock for writing. Asking
            # for a value that no item has, the map itself, removes it only if it is still expired.
            self.delete(table, hash, key, <PyObject*>self, now)
        return default

    cdef int put(self, Table* table, Write* write) except -1:
        cdef Trash trash
        cdef int outcome
        if write.item.size > table.max_bytes:  # the old value must not outlive this write
            if not write.only_if_absent:
                self.delete(table, write.hash, write.item.key, NULL, write.now)
            return DECLINED
        write.item.hash = slot_hash(write.hash)
        open_trash(&trash)
        outcome = store(self, table, write, &trash)
        empty_trash(&trash)
        if outcome < 0:
            raise MemoryError
        return outcome

    cdef int delete(self, Table* table, uint64_t hash, PyObject* key, PyObject* value, double now) except -1:
        """Remove the key if it has expired or holds `value` (any, if NULL). True if it was live."""
        cdef Shard* shard = shard_of(table, hash)
        cdef Trash trash
        cdef bint deleted = False
        open_trash(&trash)
        fc_acquire_write(&shard.lock)
        cdef Item* item = find_item(shard, slot_hash(hash), key)
        if item != NULL and (item.deadline <= now or value == NULL or value == item.value):
            deleted = now < item.deadline
            drop(self, table, shard, item, DELETIONS if deleted else EXPIRATIONS, &trash)
        fc_release(&shard.lock)
        empty_trash(&trash)
        return deleted

    cdef int64_t sweep(self, Table* table, double now, Counter counter) except -1:
        """Remove what has expired by `now`, a shard at a time, and return how many items."""
        cdef Trash trash
        cdef int64_t removed = 0
        cdef uint32_t i, position
        cdef bint has_room
        for i in range(table.shard_mask + 1):
            shard = &table.shards[i]
            open_trash(&trash)
            fc_acquire_write(&shard.lock)
            has_room = make_room(&trash, shard.count)
            position = shard.count if has_room else 0
            while position:
                position -= 1
                if shard.items[position].deadline <= now:
                    drop(self, table, shard, &shard.items[position], counter, &trash)
            fc_release(&shard.lock)
            removed += trash.count // 2
            empty_trash(&trash)
            if not has_room:
                raise MemoryError
        return removed

    cdef list values(self, Table* table):
        cdef list values = []
        cdef Trash held
        cdef uint32_t i, position
        cdef bint has_room
        for i in range(table.shard_mask + 1):
            shard = &table.shards[i]
            open_trash(&held)
            fc_acquire_write(&shard.lock)
            has_room = make_room(&held, shard.count)
            held.count = shard.count if has_room else 0
            for position in range(held.count):
                held.references[position] = shard.items[position].value
                Py_XINCREF(held.references[position])
            fc_release(&shard.lock)
            try:
                if not has_room:
                    raise MemoryError
                for position in range(held.count):
                    values.append(<object>held.references[position])
            finally:
                empty_trash(&held)
        return values

    cdef int64_t total(self, Table* table, Counter counter) noexcept:
        cdef int64_t total = 0
        cdef int stripe
        for stripe in range(FC_STRIPES):
            total += table.threads[stripe].counters[<int>counter]
        return total

    cdef int check(self) except -1:
        """Assert the invariants. For tests, while no other thread uses the map."""
        cdef Table* table
        cdef int64_t items, size, total = 0
        cdef uint32_t i, j
        for table in self.tables[:self.table_count]:
            items = size = 0
            for i in range(table.shard_mask + 1):
                shard = &table.shards[i]
                assert shard.count <= shard.capacity
                assert shard.count == sum([shard.index[j] != 0 for j in range(SPREAD * shard.capacity)])
                for j in range(shard.count):
                    assert find_item(shard, shard.items[j].hash, shard.items[j].key) == &shard.items[j]
                    assert 1 <= shard.items[j].uses <= MAX_USES
                    size += shard.items[j].size
                items += shard.count
            assert items == table.count <= table.max_count
            assert size == table.bytes <= table.max_bytes
            total += size
        assert total == self.bytes <= self.max_bytes
        return 0


cdef inline void touch(Map map, Table* table, Item* item, int stripe) noexcept:
    """Record a use. Only what changes is written, so that readers keep sharing cache lines."""
    cdef uint32_t tick = fc_peek(&table.tick), used = fc_peek(&item.used), uses = fc_peek(&item.uses)
    note_hit(&table.policy, stripe, cell_of(uses, idle_time(tick, used)), class_of(item.cost))
    if used != tick:
        if table.count <= TINY and (table.max_count <= TINY or map.bytes > map.max_bytes // 8):
            tick += 1
            fc_poke(&table.tick, tick)
        fc_poke(&item.used, tick)
    if uses < MAX_USES:
        fc_poke(&item.uses, uses + 1)


cdef inline void drop(
    Map map, Table* table, Shard* shard, Item* item, Counter counter, Trash* trash
) noexcept:
    """The shard is locked for writing, and the trash has room."""
    fc_acquire(&map.ledger)
    table.count -= 1
    table.bytes -= item.size
    map.bytes -= item.size
    fc_release(&map.ledger)
    count(table, fc_stripe(), counter)
    throw_away(trash, item)
    remove_item(shard, item)


cdef inline Table* claim(Map map, Table* table, int items, int64_t size, bint* by_size) noexcept:
    """Enter an item in the ledger and return NULL, or else return the table that must give way."""
    cdef Table* full = NULL
    cdef Table* other
    fc_acquire(&map.ledger)
    by_size[0] = size > map.max_bytes - map.bytes or size > table.max_bytes - table.bytes
    if table.count + items > table.max_count or size > table.max_bytes - table.bytes:
        full = table
    elif by_size[0]:
        full = table
        for other in map.tables[:map.table_count]:
            if other.bytes > full.bytes:
                full = other
    else:
        table.count += items
        table.bytes += size
        map.bytes += size
    fc_release(&map.ledger)
    return full


cdef int store(Map map, Table* table, Write* write, Trash* trash) noexcept:
    """Return an Outcome, or -1 for want of memory."""
    cdef Shard* shard = shard_of(table, write.hash)
    cdef Item* old
    cdef Table* full
    cdef bint by_size
    cdef int outcome
    while make_room(trash, 1 + SWEPT_PER_WRITE):
        fc_acquire_write(&shard.lock)
        prefetch_history(shard, write.item.hash)
        old = find_item(shard, write.item.hash, write.item.key)
        full, outcome = NULL, STORED
        if write.fence != map.fence:
            outcome = FENCED
        elif old != NULL and write.only_if_absent and write.now < old.deadline:
            outcome = DECLINED
        elif old == NULL and shard.count == shard.capacity and not resize(shard):
            outcome = -1
        else:
            full = claim(map, table, old == NULL, write.item.size - (old.size if old else 0), &by_size)
            if full == NULL:
                place(map, table, shard, old, write, trash)
            elif by_size and old != NULL:  # a larger value: go on as for a new key
                drop(map, table, shard, old, REPLACED, trash)
                fc_release(&shard.lock)
                continue
        fc_release(&shard.lock)
        if full == NULL:
            return outcome
        evict(map, full, write.now, by_size, trash)
    return -1


cdef inline void place(
    Map map, Table* table, Shard* shard, Item* old, Write* write, Trash* trash
) noexcept:
    cdef Item* item = &write.item
    cdef int _i, stripe = fc_stripe()
    cdef bint evicted = trash.count > 0
    Py_XINCREF(item.key)
    Py_XINCREF(item.value)
    count(table, stripe, WRITES)
    if old != NULL:
        touch(map, table, old, stripe)
        item.used, item.uses = old.used, old.uses
        throw_away(trash, old)
        old[0] = item[0]
    else:
        learn(table, shard, item, stripe)
        append_item(shard, item)
    for _i in range(0 if evicted else SWEPT_PER_WRITE):
        shard.sweep_at = (shard.count if not 0 < shard.sweep_at <= shard.count else shard.sweep_at) - 1
        old = &shard.items[shard.sweep_at]
        if old.deadline <= write.now and old.key != item.key:
            drop(map, table, shard, old, EXPIRATIONS, trash)


cdef inline uint32_t cell_of_ghost(Ghost* ghost, uint32_t tick) noexcept:
    return cell_of(ghost.mark & 15, idle_time(tick - 1, ghost.used))


cdef inline void learn(Table* table, Shard* shard, Item* item, int stripe) noexcept:
    """Advance the tick for a new item, give it any history it has, and feed the policy."""
    cdef uint32_t at, tick = fc_peek(&table.tick) + 1
    cdef Ghost* ghost
    cdef Item* seen
    fc_poke(&table.tick, tick)
    item.used, item.uses = tick, 1
    if shard.ghost_count:
        at = scale(item.hash, shard.ghost_count)
        ghost = &shard.ghosts[at]
        if ghost.mark and ghost.mark >> 8 == item.hash & 0xFFFFFF:
            note_hit(&table.policy, stripe, cell_of_ghost(ghost, tick), ghost.mark >> 4 & 15)
            item.uses = min((ghost.mark & 15) + 1, <uint32_t>MAX_USES)
            ghost.mark = 0
        ghost = &shard.ghosts[at ^ 1]  # as good as a random one, and in the same cache line
        if ghost.mark:
            note_exposure(
                &table.policy, cell_of_ghost(ghost, tick), ghost.mark >> 4 & 15,
                <float>shard.ghost_count * (table.shard_mask + 1),
            )
    cdef uint32_t stride = 16 if table.count > LARGE else 1
    if shard.count and not tick & (stride - 1):
        seen = &shard.items[scale(tick * 2654435769U, shard.count)]
        note_exposure(
            &table.policy, cell_of(seen.uses, idle_time(tick - 1, seen.used)), class_of(seen.cost),
            <float>table.count * stride,
        )
    if tick - table.policy.revised >= max(table.count // 4, 256 if tick < 16384 else 1024):
        revise(&table.policy, tick, table.count)


cdef inline uint32_t least_worthy(
    Table* table, Item* items, uint32_t count, double now, bint tiny, bint by_size
) noexcept:
    """The bits of the least worth, which order as integers do, with its index in the low ones."""
    cdef uint32_t i, bits, cell, idle, tick = fc_peek(&table.tick), least = NO_VICTIM
    cdef float worth
    for i in range(count):
        idle = idle_time(tick, fc_peek(&items[i].used))
        cell = cell_of(fc_peek(&items[i].uses), idle)
        worth = items[i].cost * table.policy.factor[cohort_of(cell, class_of(items[i].cost))]
        worth = worth / idle if tiny else worth * table.policy.density[cell]
        if by_size:
            worth /= items[i].size + <float>1e-3
        memcpy(&bits, &worth, 4)
        least = min(least, (bits & ~(TINY - 1U) if now < items[i].deadline else 0) | i)
    return least


cdef inline void consider(
    Victim* victim, Table* table, Shard* shard, uint32_t start, uint32_t end, double now, bint by_size
) noexcept:
    cdef uint32_t least
    cdef bint tiny = table.count <= TINY
    if end == start:
        return
    if tiny or by_size:
        least = least_worthy(table, shard.items + start, end - start, now, tiny, by_size)
    else:  # the usual case, compiled without those branches
        least = least_worthy(table, shard.items + start, end - start, now, False, False)
    if least < victim.worth:
        victim[0] = Victim(shard, start + least % TINY, shard.items[start + least % TINY].hash, least)


cdef void evict(Map map, Table* table, double now, bint by_size, Trash* trash) noexcept:
    """Drop the least worthy item of one sample, unless another thread moves it first."""
    cdef PerThread* own = &table.threads[fc_stripe()]
    cdef int64_t held = table.count
    cdef uint32_t wanted = held if held <= TINY else SAMPLE
    cdef uint32_t end, _i, _line, number = own.hand_shard, position = own.hand_position
    cdef Victim victim = Victim(NULL, 0, 0, NO_VICTIM)
    cdef Shard* shard
    cdef Item* item
    cdef int stripe
    for _i in range(table.shard_mask + 2):
        shard = &table.shards[number]
        stripe = fc_acquire_read(&shard.lock)
        end = max(position, min(position + wanted, shard.count))
        consider(&victim, table, shard, position, end, now, by_size)
        if end + SAMPLE <= shard.count and held > LARGE:  # the next sample
            for _line in range(SAMPLE * sizeof(Item) // 64):
                fc_prefetch(<char*>(shard.items + end) + 64 * _line)
        fc_release_read(stripe)
        wanted -= end - position
        if not wanted:
            position = end
            break
        number, position = (number + 1) & table.shard_mask, 0
    own.hand_shard, own.hand_position = number, position
    shard = victim.shard
    if shard == NULL:
        return
    fc_acquire_write(&shard.lock)
    if victim.position < shard.count and shard.items[victim.position].hash == victim.hash:
        item = &shard.items[victim.position]
        prefetch_removal(shard, item)
        if now < item.deadline:
            remember_evicted(shard, item, (held >> table.shard_bits) + 1)
        drop(map, table, shard, item, EVICTIONS if now < item.deadline else EXPIRATIONS, trash)
    fc_release(&shard.lock)


cdef int visit_items(PyObject* map, visitproc visit, void* argument) noexcept:
    """The collector stops all threads first, so this needs no lock. Keys are str: no cycles."""
    cdef Table* table
    cdef uint32_t i, position
    cdef int stop
    for table in (<Map>map).tables[:(<Map>map).table_count]:
        for i in range(table.shard_mask + 1):
            for position in range(table.shards[i].count):
                stop = visit(table.shards[i].items[position].value, argument)
                if stop:
                    return stop
    return 0


cdef int release_items(PyObject* map) noexcept:
    cdef Table* table
    cdef Shard shard
    cdef uint32_t i, position
    for table in (<Map>map).tables[:(<Map>map).table_count]:
        for i in range(table.shard_mask + 1):
            shard = table.shards[i]
            memset(&table.shards[i], 0, sizeof(Shard))
            table.count -= shard.count
            for position in range(shard.count):
                table.bytes -= shard.items[position].size
                (<Map>map).bytes -= shard.items[position].size
                Py_XDECREF(shard.items[position].key)
                Py_XDECREF(shard.items[position].value)
            free(shard.items)
            free(shard.index)
            free(shard.ghosts)
    return 0


# Cython cannot see references held in C arrays, so the collector is told of them here.
(<PyTypeObject*>Map).tp_traverse = <traverseproc>visit_items
(<PyTypeObject*>Map).tp_clear = <inquiry>release_items
