"""The memo: plans of requests that have hit, so that a repeat skips sorting and SHA-256.

XXH3 only finds the slot. A plan is used only if its kind, scope, vary and request are all equal,
byte for byte, to the ones at hand. It expires with the answer that it led to.
"""

from cpython.object cimport PyObject
from libc.stdint cimport int64_t, uint8_t, uint64_t
from libc.string cimport memcmp

from .lookup cimport Plan
from .matcher cimport Matcher, matches
from .shelf cimport Entry, Shelf
from .table cimport Write
from .workspace cimport Workspace

from fastcache import _apis, _sizes

cdef str KEY = ""  # items of the memo are told apart by hash alone
cdef int64_t OVERHEAD = _sizes.ENTRY_OVERHEAD
cdef Matcher UNIQUE = Matcher(_apis.UNIQUE)


cdef inline bint holds(bytes copy, const void* data, size_t size) noexcept:
    return <size_t>len(copy) == size and (not size or memcmp(<char*>copy, data, size) == 0)


cdef Plan recall(Shelf shelf, Workspace work, Sighting* seen, int api, str scope, vary, bytes text):
    cdef uint64_t slot = <uint64_t>hash(scope) + (api << 8)
    if text is not None:
        slot += work.xxh3(<const uint8_t*><char*>text, len(text))
    if text is not None and type(vary) is str:
        slot += 3 * <uint64_t>hash(vary)
    elif seen.loaded.size:
        slot += work.xxh3(work.tape.start, seen.loaded.size)
    seen.hash = slot
    cdef Plan plan = <Plan>shelf.map.get(shelf.memo, slot, <PyObject*>KEY, seen.now, None, True)
    if (
        plan is not None and plan.api == api and plan.scope == scope
        and holds(plan.tape, work.tape.start, seen.loaded.size)
        and (plan.text is text or (
            text is not None and plan.text is not None and holds(plan.text, <char*>text, len(text))
        ))
    ):
        return plan
    return None


cdef int remember(Shelf shelf, Workspace work, Sighting* seen, bytes text, Plan plan, Entry entry) except -1:
    cdef Write write
    write.item.size = OVERHEAD + seen.loaded.size + len(plan.scope) + (0 if text is None else len(text))
    if write.item.size > shelf.memo.max_bytes // 4:
        return 0
    if text is not None and matches(&UNIQUE.rule, work.tape.start + seen.loaded.vary_size, NULL):
        return 0  # it carries a request id or a time, so these bytes will not come again
    plan.key = entry.key  # equal, and from now on identical
    plan.tape, plan.text = work.tape.start[:seen.loaded.size], text
    write.item.key, write.item.value = <PyObject*>KEY, <PyObject*>plan
    write.item.deadline, write.item.cost = entry.deadline, write.item.size
    write.hash, write.now, write.only_if_absent, write.fence = seen.hash, seen.now, False, seen.fence
    return shelf.map.put(shelf.memo, &write)
