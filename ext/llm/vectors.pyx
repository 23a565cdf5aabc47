"""Embedding answers, taken apart and put together. fastcache._apis.vectors is the twin of this.

The twin explains an item's tuple, and takes over the rare answer for which
`split_plain` raises ValueError.
"""

from cpython.bytes cimport PyBytes_AS_STRING, PyBytes_FromStringAndSize
from libc.stdint cimport uint8_t
from libc.string cimport memchr, memcmp, memcpy

from ..constants cimport DATA_GAP, INDEX_GAP, NO_USAGE_GAP, USAGE_GAP, VECTOR_GAP
from ..json.events cimport check_plain
from ..json.numbers cimport put_integer
from ..json.parser cimport read_padded
from ..json.serializer cimport AS_WRITTEN, write
from ..json.tape cimport ARRAY, DECIMAL, HEADER, NONE, SMALL, Node, end_of, tag_of, unit_at
from ..json.workspace cimport Workspace, borrow, give_back, reserve
from ..sync cimport fc_expect_to_fill
from .matcher cimport member

from fastcache._apis import vectors
from fastcache._apis.usage import share
from fastcache._base.codec import loads

ctypedef const uint8_t* Text

cdef enum:
    LONG_COPY = 1 << 20  # bytes, from which other threads may run meanwhile

cdef struct Splice:
    size_t at, size
    Text vector


def split(bytes body not None, list weights not None):
    cdef Workspace work = borrow()
    try:
        return split_plain(work, body, weights)
    except ValueError:
        return vectors.split(body, weights)
    finally:
        give_back(work)


cdef list split_plain(Workspace work, bytes body, list weights):
    cdef list spans = outline(work, body), items = [None] * len(weights)
    cdef Node root = work.tape.start
    cdef Node data = member(root, b"data"), error = member(root, b"error"), usage = member(root, b"usage")
    if data == NULL or tag_of(data) != ARRAY or error and tag_of(error) != NONE or len(spans) != len(items):
        raise ValueError
    check_plain(&work.stack, root, 0)
    cdef bytes outer = frame(work, root, b"data", DATA_GAP, b"usage", USAGE_GAP)
    cdef bytes figures = b"null" if usage == NULL else text_of(work, usage)
    cdef bint is_own = len(items) == 1 and (usage == NULL or not has_decimal(usage))
    cdef list shares = [figures] if is_own else share(loads(figures), weights)
    cdef Node index, item = data + HEADER
    cdef Py_ssize_t place, position = 0
    while item < end_of(data):
        index = member(item, b"index")
        place = position if index == NULL else small(index)
        if small(member(item, b"embedding")) != position or max(place, position) >= len(items):
            raise ValueError
        start, end = <tuple>spans[position]
        fields = frame(work, item, b"embedding", VECTOR_GAP, b"index", INDEX_GAP)
        items[place] = (shares[place], outer, fields, body, start, end)
        item, position = end_of(item), position + 1
    if None in items:
        raise ValueError
    return items


cdef inline Py_ssize_t small(Node number) except -1:
    if number == NULL or tag_of(number) != SMALL:
        raise ValueError
    return unit_at(number + HEADER, 4, 0)


cdef list outline(Workspace work, bytes body):
    """Put the answer on the tape with a number in each vector's place, and return their spans."""
    cdef Text start = body
    cdef Text vector, copied = start, end = start + len(body)
    cdef uint8_t* out = work.text.start
    cdef list spans = []
    while True:
        vector = next_vector(copied, end)
        out = append(work, out, copied, vector - copied)
        if vector == end:
            read_padded(&work.tape, work.tape.start, work.text.start, out - work.text.start)
            return spans
        out = put_integer(out, len(spans))
        copied = <Text>memchr(vector + 1, c"]" if vector[0] == b"[" else c'"', end - vector - 1)
        if copied == NULL:
            raise ValueError
        copied += 1
        spans.append((vector - start, copied - start))


cdef inline Text next_vector(Text at, Text end) noexcept:
    """The zero byte at `end` stops the loops."""
    while end - at > 12:
        if memcmp(at, b'"embedding"', 11):
            at += 1
            continue
        at = skip_space(at + 11)
        if at[0] == b":":
            at = skip_space(at + 1)
            if at[0] in b'["':
                return at
    return end


cdef inline Text skip_space(Text at) noexcept:
    while at[0] in b" \n\r\t":
        at += 1
    return at


cdef inline uint8_t* append(Workspace work, uint8_t* out, const void* data, size_t size) except NULL:
    out = reserve(&work.text, out, size)
    memcpy(out, data, size)
    return out + size


cdef bytes text_of(Workspace work, Node node):
    cdef uint8_t* end = write(work, work.text.start, node, AS_WRITTEN, NULL)
    return work.text.start[:end - work.text.start]


cdef bytes frame(
    Workspace work, Node node, const char* first, int first_gap, const char* second, int second_gap
):
    """An object's text, with a gap for the value of each of two members. The second may be absent."""
    cdef Node value, name = node + HEADER, one = member(node, first), other = member(node, second)
    cdef uint8_t* out = work.text.start
    while name < end_of(node):
        value = end_of(name)
        out[0] = b"{" if name == node + HEADER else b","
        out = write(work, out + 1, name, AS_WRITTEN, NULL)
        out[0] = b":"
        if value == one or value == other:
            out[1] = first_gap if value == one else second_gap
            out += 2
        elif has_decimal(value):  # the twin would write it in its shortest form
            raise ValueError
        else:
            out = write(work, out + 1, value, AS_WRITTEN, NULL)
        name = end_of(value)
    if other == NULL:
        if second_gap == INDEX_GAP:
            out = append(work, out, b',"index":', 9)
        out[0] = INDEX_GAP if second_gap == INDEX_GAP else NO_USAGE_GAP
        out += 1
    out[0] = b"}"
    return work.text.start[:out + 1 - work.text.start]


cdef bint has_decimal(Node node) noexcept:
    cdef Node item = node + HEADER
    while tag_of(node) >= ARRAY and item < end_of(node):
        if has_decimal(item):
            return True
        item = end_of(item)
    return tag_of(node) == DECIMAL


def join(items, bytes usage not None):
    cdef tuple held = tuple(items)  # nothing that the splices point to can be freed
    cdef Workspace work = borrow()
    cdef uint8_t* out = work.text.start
    cdef Splice* splices
    cdef Py_ssize_t i
    cdef uint8_t c
    try:
        splices = <Splice*>reserve(&work.stack, work.stack.start, len(held) * sizeof(Splice))
        for c in <bytes?>items[0][1]:
            out = reserve(&work.text, out, 0)
            if c == DATA_GAP:
                out[0] = b"["
                for i in range(len(held)):
                    out = write_item(work, out + 1, <tuple?>held[i], i, &splices[i])
                    out[0] = b"," if i + 1 < len(held) else b"]"
                out += 1
            elif c == USAGE_GAP:
                out = append(work, out, <char*>usage, len(usage))
            elif c != NO_USAGE_GAP:
                out[0] = c
                out += 1
            elif usage != b"null":
                out = append(work, append(work, out, b',"usage":', 9), <char*>usage, len(usage))
        return spliced(work.text.start, out - work.text.start, splices, len(held))
    finally:
        give_back(work)


cdef uint8_t* write_item(Workspace work, uint8_t* out, tuple item, size_t index, Splice* splice) except NULL:
    cdef bytes fields, body
    cdef size_t start, end
    cdef uint8_t c
    _, _, fields, body, start, end = item
    out = reserve(&work.text, out, len(fields))
    for c in fields:
        if c == INDEX_GAP:
            out = put_integer(out, index)
        elif c == VECTOR_GAP:
            splice[0] = Splice(out - work.text.start, end - start, <Text><char*>body + start)
        else:
            out[0] = c
            out += 1
    return out


cdef bytes spliced(Text text, size_t size, Splice* splices, Py_ssize_t count):
    cdef size_t total = size
    cdef Splice splice
    for splice in splices[:count]:
        total += splice.size
    cdef bytes whole = PyBytes_FromStringAndSize(NULL, total)
    cdef char* out = PyBytes_AS_STRING(whole)
    if total < LONG_COPY:
        copy_all(out, text, size, splices, count)
    else:
        with nogil:
            fc_expect_to_fill(out, total)
            copy_all(out, text, size, splices, count)
    return whole


cdef void copy_all(char* out, Text text, size_t size, Splice* splices, Py_ssize_t count) noexcept nogil:
    cdef size_t copied = 0
    cdef Splice splice
    for splice in splices[:count]:
        memcpy(out, text + copied, splice.at - copied)
        out += splice.at - copied
        memcpy(out, splice.vector, splice.size)
        out, copied = out + splice.size, splice.at
    memcpy(out, text + copied, size - copied)
