"""The memo: plans of requests that have hit, so that a repeat skips sorting and SHA-256.

XXH3 only finds the slot. A plan is used only if its kind, scope, vary and request are all equal,
byte for byte, to the ones at hand. It expires with the answer that it led to.
"""

cimport cython
from cpython.object cimport PyObject
from libc.stdint cimport int64_t, uint8_t, uint32_t, uint64_t
from libc.string cimport memcmp

from ..constants cimport ENTRY_OVERHEAD, SLACK_SHARE
from .lookup cimport Plan
from .matcher cimport Matcher, matches
from ..map.shard cimport same_text
from ..sync cimport fc_peek, fc_poke
from .entries cimport Entry, EntryMap
from ..map.table cimport Write
from ..json.workspace cimport Workspace

from fastcache._apis.api import HAS_ID

cdef enum:
    LARGE = 8192  # from here up, a request is not hashed unless the memo has had one of its size

cdef str KEY = ""  # items of the memo are told apart by hash alone
cdef Matcher UNIQUE = Matcher(HAS_ID)


cdef extern from "Python.h":  # on borrowed references, since a plan is shared by threads
    char* PyBytes_AS_STRING(PyObject* data)
    Py_ssize_t PyBytes_GET_SIZE(PyObject* data)


cdef inline bint holds(PyObject* copy, const void* data, size_t size) noexcept:
    return (
        copy != <PyObject*>None and <size_t>PyBytes_GET_SIZE(copy) == size
        and (not size or PyBytes_AS_STRING(copy) == data or not memcmp(PyBytes_AS_STRING(copy), data, size))
    )


cdef inline size_t size_of(Sighting* seen, bytes text) noexcept:
    return seen.loaded.size + (0 if text is None else len(text))


cdef inline uint64_t slot_of(Workspace work, Sighting* seen, int api, str scope, vary, bytes text) except? 0:
    cdef uint64_t slot = <uint64_t>hash(scope) + (api << 8)
    if text is not None:
        slot += work.xxh3(<const uint8_t*><char*>text, len(text))
    if text is not None and type(vary) is str:
        slot += 3 * <uint64_t>hash(vary)
    elif seen.loaded.size:
        slot += work.xxh3(work.tape.start, seen.loaded.size)
    return slot


cdef inline void note_size(Memo memo, size_t size) noexcept:
    """The bits start afresh when a quarter are set. A lost one returns at the request's next hit."""
    cdef uint32_t* word = &memo.sizes[size // 32 % SIZE_WORDS]
    cdef int i
    if fc_peek(word) >> size % 32 & 1:
        return
    fc_poke(&memo.sizes_set, (fc_peek(&memo.sizes_set) + 1) % (8 * SIZE_WORDS))
    for i in range(0 if fc_peek(&memo.sizes_set) else SIZE_WORDS):
        fc_poke(&memo.sizes[i], 0)
    fc_poke(word, fc_peek(word) | 1U << size % 32)


@cython.final
cdef class Memo:
    def __cinit__(self, EntryMap entries not None):
        self.entries = entries

    cdef Plan recall(self, Workspace work, Sighting* seen, int api, str scope, vary, bytes text):
        cdef size_t size = size_of(seen, text)
        seen.hash = 0
        if size >= LARGE and not fc_peek(&self.sizes[size // 32 % SIZE_WORDS]) >> size % 32 & 1:
            return None
        seen.hash = slot_of(work, seen, api, scope, vary, text)
        cdef Plan plan = <Plan>self.entries.map.get(
            self.entries.memo, seen.hash, <PyObject*>KEY, seen.now, None, True
        )
        if (
            plan is not None and plan.api == api and same_text(<PyObject*>plan.scope, <PyObject*>scope)
            and holds(<PyObject*>plan.tape, work.tape.start, seen.loaded.size)
            and (plan.text is None if text is None else holds(<PyObject*>plan.text, <char*>text, len(text)))
        ):
            return plan
        return None

    cdef int remember(
        self, Workspace work, Sighting* seen, vary, bytes text, Plan plan, Entry entry
    ) except -1:
        cdef Write write
        cdef int64_t size = size_of(seen, text) + len(plan.scope)
        write.item.size = ENTRY_OVERHEAD + size + size // SLACK_SHARE
        cdef int64_t limit = self.entries.map.max_bytes, room = limit - self.entries.map.bytes
        if write.item.size > self.entries.memo.max_bytes // 4:
            return 0
        if write.item.size > room and len(entry.data) > limit // 64:  # it might evict this very answer
            return 0
        if text is not None and matches(&UNIQUE.rule, work.tape.start + seen.loaded.vary_size, NULL):
            return 0  # it carries a request id or a time, so these bytes will not come again
        if size_of(seen, text) >= LARGE:
            note_size(self, size_of(seen, text))
        if not seen.hash:
            seen.hash = slot_of(work, seen, plan.api, plan.scope, vary, text)
        plan.key = entry.key  # equal, and from now on identical
        plan.tape, plan.text = work.tape.start[:seen.loaded.size], text
        write.item.key, write.item.value = <PyObject*>KEY, <PyObject*>plan
        write.item.deadline, write.item.cost = entry.deadline, write.item.size
        write.hash, write.now, write.only_if_absent, write.fence = seen.hash, seen.now, False, seen.fence
        return self.entries.map.put(self.entries.memo, &write)
