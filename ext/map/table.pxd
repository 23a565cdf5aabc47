cimport cython
from cpython.object cimport PyObject
from libc.stdint cimport int64_t, uint32_t, uint64_t

from .policy cimport Policy
from .shard cimport Item, Shard
from ..sync cimport FC_STRIPES, fc_lock

cdef enum:
    MAX_TABLES = 3

cdef enum Counter:
    HITS, MISSES, WRITES, DELETIONS, EVICTIONS, EXPIRATIONS, REPLACED

cdef enum Outcome:
    STORED, DECLINED, FENCED

cdef struct PerThread:
    int64_t counters[7]
    uint32_t hand_shard, hand_position  # where the next eviction sample starts
    char padding[64]

cdef struct Table:
    Shard* shards
    uint32_t shard_mask, shard_bits
    int64_t max_count, max_bytes
    char padding[64]
    int64_t count, bytes  # guarded by Map.ledger
    uint32_t tick
    Policy policy
    PerThread threads[FC_STRIPES]

cdef struct Write:
    Item item  # key, value, deadline, size and cost
    uint64_t hash
    double now
    bint only_if_absent
    int64_t fence  # refuse the write if Map.fence has moved from this


@cython.final
cdef class Map:
    cdef Table* tables[MAX_TABLES]
    cdef int table_count
    cdef int64_t max_bytes, fence
    cdef fc_lock ledger
    cdef int64_t bytes
    cdef object collectable  # unused: an object member makes the type known to the collector

    cdef Table* add_table(self, int64_t max_count, int64_t max_bytes) except NULL
    cdef object get(self, Table* table, uint64_t hash, PyObject* key, double now, default, bint use)
    cdef int put(self, Table* table, Write* write) except -1
    cdef int delete(self, Table* table, uint64_t hash, PyObject* key, PyObject* value, double now) except -1
    cdef int64_t sweep(self, Table* table, double now, Counter counter) except -1
    cdef list values(self, Table* table)
    cdef int64_t total(self, Table* table, Counter counter) noexcept
    cdef int check(self) except -1
