"""SHA-256 that resumes after a prefix which the same scope has sent before, as in a conversation.

The canonical text is cut into blocks, and the memo keeps a block with the hash's state after it.
XXH3 only finds one. It is used if its scope, its bytes and the digest of all before it are equal.

Most text never comes again, so a block is only noted at first sight, and kept at the second. And
the work is in proportion to the gain: a request keeps and notes as many new blocks as it shared
with others, or a few times that while the memo has room. One that shares nothing notes one.
"""

cimport cython
from cpython.object cimport PyObject
from libc.stdint cimport int64_t, uint8_t, uint32_t, uint64_t
from libc.stdlib cimport calloc, free
from libc.string cimport memcmp, memcpy

from ..constants cimport BLOCK_BYTES, ENTRY_OVERHEAD
from ..json.workspace cimport Workspace
from ..map.shard cimport same_text
from ..map.table cimport Write
from ..sync cimport fc_peek, fc_poke
from .entries cimport EntryMap
from .memo cimport Sighting

import hashlib

cdef enum:
    NOTES = 1 << 16
    BLOCK_SIZE = BLOCK_BYTES + 2 * ENTRY_OVERHEAD  # with its digests and its state
    FEWEST_BLOCKS = 64  # in a smaller memo, they would take the answers' room for little
    GROWTH = 8

cdef str KEY = "block"  # plans have another


@cython.final
@cython.no_gc
cdef class Block:
    cdef str scope
    cdef char before[32]  # the digest of all that comes before it
    cdef char after[32]
    cdef uint64_t next_slot  # of the block that followed it last time. Only this ever changes
    cdef object state  # it is only ever copied
    cdef uint8_t text[BLOCK_BYTES]


cdef Block START = Block.__new__(Block)
START.state = hashlib.sha256()


@cython.final
cdef class Prefixes:
    def __cinit__(self, EntryMap entries not None):
        self.entries = entries
        if entries.memo.max_bytes >= FEWEST_BLOCKS * BLOCK_SIZE:
            self.notes = <uint32_t*>calloc(NOTES, sizeof(uint32_t))

    def __dealloc__(self):
        free(self.notes)

    cdef bytes digest(self, Workspace work, Sighting* seen, str scope, double ttl):
        """Of the text in the workspace."""
        cdef const uint8_t* at = work.text.start
        cdef const uint8_t* end = at + work.text_size
        if self.notes == NULL or end - at < 2 * BLOCK_BYTES:
            return work.sha256(at, end - at)
        cdef bint has_room = self.entries.memo.max_bytes - self.entries.memo.bytes > end - at
        cdef int64_t found = 0, kept = 0, growth = GROWTH if has_room else 1
        cdef uint64_t guess, slot = hash(scope)
        cdef Block block, last = START
        while end - at >= BLOCK_BYTES:
            guess = last.next_slot
            block = find(self.entries, guess, seen, last, scope, at) if guess else None
            slot = next_slot(work, slot, at) if block is None else guess
            if slot != guess:
                block = find(self.entries, slot, seen, last, scope, at)
                if last is not START:
                    last.next_slot = slot
            if block is not None:
                found += 1
            elif note(self, slot) and kept <= growth * found:
                block = new_block(work, last, scope, at)
                keep(self.entries, block, slot, seen, ttl)
                kept += 1
            else:
                note_more(self, work, slot, at + BLOCK_BYTES, end, growth * (found + kept))
                break
            last, at = block, at + BLOCK_BYTES
        if last is START:
            return work.sha256(at, end - at)
        state = last.state.copy()
        state.update(work.showing(at, end - at))
        return state.digest()


cdef inline uint64_t next_slot(Workspace work, uint64_t slot, const uint8_t* text) except? 0:
    return 3 * slot + work.xxh3(text, BLOCK_BYTES)


cdef inline Block find(
    EntryMap entries, uint64_t slot, Sighting* seen, Block last, str scope, const uint8_t* text
):
    cdef Block block = <Block>entries.map.get(entries.memo, slot, <PyObject*>KEY, seen.now, None, True)
    if (
        block is not None and same_text(<PyObject*>block.scope, <PyObject*>scope)
        and not memcmp(block.before, last.after, 32)
        and not memcmp(block.text, text, BLOCK_BYTES)
    ):
        return block
    return None


cdef inline bint note(Prefixes self, uint64_t slot) noexcept:
    """Return whether it was noted already. Notes overwrite each other, which costs only time."""
    cdef uint32_t* place = self.notes + slot % NOTES
    cdef bint was_noted = fc_peek(place) == slot >> 32
    fc_poke(place, slot >> 32)
    return was_noted


cdef int note_more(
    Prefixes self, Workspace work, uint64_t slot, const uint8_t* at, const uint8_t* end, int64_t count
) except -1:
    while count and end - at >= BLOCK_BYTES:
        slot = next_slot(work, slot, at)
        note(self, slot)
        at, count = at + BLOCK_BYTES, count - 1
    return 0


cdef Block new_block(Workspace work, Block last, str scope, const uint8_t* text):
    cdef Block block = Block.__new__(Block)
    block.scope, block.state = scope, last.state.copy()
    block.state.update(work.showing(text, BLOCK_BYTES))
    memcpy(block.text, text, BLOCK_BYTES)
    cdef bytes digest = block.state.digest()
    memcpy(block.before, last.after, 32)
    memcpy(block.after, <const char*>digest, 32)
    return block


cdef int keep(EntryMap entries, Block block, uint64_t slot, Sighting* seen, double ttl) except -1:
    cdef Write write
    write.item.key, write.item.value, write.item.deadline = <PyObject*>KEY, <PyObject*>block, seen.now + ttl
    write.item.cost = write.item.size = BLOCK_SIZE + len(block.scope)
    write.hash, write.now, write.only_if_absent, write.fence = slot, seen.now, False, seen.fence
    return entries.map.put(entries.memo, &write)
