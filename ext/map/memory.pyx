"""MemoryCache: the map, for str keys and any values."""

from cpython.long cimport PyLong_AsLongLongAndOverflow
from cpython.object cimport PyObject
from libc.math cimport INFINITY
from libc.stdint cimport int64_t

from ..sync cimport FC_COARSE_LAG, fc_coarse_now, fc_now
from .table cimport (
    DELETIONS, EVICTIONS, EXPIRATIONS, HITS, MISSES, STORED, WRITES, Map, Table, Write,
)

from fastcache._base import checks
from fastcache._base.stats import memory_stats

cdef double LONG_TTL = 30  # from here up, expiring early by the coarse clock's lag does no harm


cdef inline str exact_key(key):
    return <str>key if type(key) is str else checks.key(key)


cdef inline double seconds_of(ttl) except -1:
    cdef int overflow
    cdef double seconds = 0
    if type(ttl) is int:
        seconds = PyLong_AsLongLongAndOverflow(ttl, &overflow)
    elif type(ttl) is float:
        seconds = ttl
    if seconds > 0:
        return seconds
    return checks.seconds("ttl", ttl)


cdef class MemoryCache:
    """A thread-safe map with a TTL for each entry, bounded by entries and by bytes."""

    cdef Map map
    cdef Table* table
    cdef double ttl
    cdef bint sized, precise
    cdef object clock
    cdef object __weakref__

    def __init__(self, max_size, *, ttl=None, max_bytes=None, clock=None):
        if self.table != NULL:
            raise TypeError("this MemoryCache is already initialised")
        self.ttl = INFINITY if ttl is None else seconds_of(ttl)
        self.sized = max_bytes is not None
        self.clock = checks.function("clock", clock)
        cdef int64_t limit = checks.count("max_bytes", max_bytes) if self.sized else checks.HUGE
        self.map = Map(limit)
        self.table = self.map.add_table(checks.count("max_size", max_size), limit)

    cdef inline Table* ready(self) except NULL:
        if self.map is None or self.table == NULL:
            raise TypeError("MemoryCache.__init__ was not called")
        return self.table

    cdef inline double now(self) except? -1:
        if self.clock is not None:
            return self.clock()
        return fc_now() if self.precise else fc_coarse_now() + FC_COARSE_LAG

    def get(self, key, default=None):
        """Return the key's value, or `default` if it is absent or has expired."""
        if type(key) is not str:
            key = checks.key(key)
        return self.map.get(self.ready(), hash(key), <PyObject*>key, self.now(), default, True)

    def set(self, key, value, ttl=None, *, double cost=1.0, size=None):
        """Store a value. Return False, and drop any old value, if it is larger than `max_bytes`."""
        cdef Write write
        cdef double seconds = self.ttl if ttl is None else seconds_of(ttl)
        key = exact_key(key)
        write.item.cost = cost if 1e-18 <= cost <= 1e18 else checks.cost(cost)
        if size is not None:
            write.item.size = checks.count("size", size, 0)
        elif self.sized:
            write.item.size = len(<bytes>value) if type(value) is bytes else checks.size_of(value)
        else:
            write.item.size = 0
        if seconds < LONG_TTL:
            self.precise = True
        write.now = self.now()
        write.item.deadline = write.now + seconds
        if self.clock is None and seconds >= LONG_TTL:
            write.item.deadline -= FC_COARSE_LAG
        write.item.key, write.item.value = <PyObject*>key, <PyObject*>value
        write.hash, write.only_if_absent, write.fence = hash(key), False, 0
        return self.map.put(self.ready(), &write) == STORED

    def delete(self, key):
        """Remove a key, and return whether it was there."""
        key = exact_key(key)
        return <bint>self.map.delete(self.ready(), hash(key), <PyObject*>key, NULL, self.now())

    def expire(self):
        """Remove every expired entry, and return how many there were."""
        return self.map.sweep(self.ready(), self.now(), EXPIRATIONS)

    def clear(self):
        """Remove every entry."""
        self.map.sweep(self.ready(), INFINITY, DELETIONS)

    def stats(self):
        """Return the counters."""
        return memory_stats(
            hits=self.map.total(self.ready(), HITS),
            misses=self.map.total(self.table, MISSES),
            writes=self.map.total(self.table, WRITES),
            deletions=self.map.total(self.table, DELETIONS),
            evictions=self.map.total(self.table, EVICTIONS),
            expirations=self.map.total(self.table, EXPIRATIONS),
            entries=self.table.count,
            bytes=self.table.bytes,
        )

    def __len__(self):
        return self.ready().count

    def __contains__(self, key):
        key = exact_key(key)
        found = self.map.get(self.ready(), hash(key), <PyObject*>key, self.now(), self.map, False)
        return found is not self.map

    def check_invariants(self):
        self.ready()
        self.map.check()
