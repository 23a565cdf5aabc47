"""A tape to canonical JSON. Members are sorted by reference, so each byte is moved once."""

from cpython.unicode cimport PyUnicode_DecodeUTF8
from libc.stdint cimport uint8_t, uint16_t, uint32_t, uint64_t
from libc.stdlib cimport qsort
from libc.string cimport memchr, memcmp, memcpy

from ..constants cimport MAX_BYTES
from .names cimport Names, find_node, is_extra_body
from .numbers cimport number_of, put_decimal, put_double, put_integer
from ..simd cimport fc_escape, fc_special16, fc_swap_bytes
from .tape cimport (
    ARRAY, DECIMAL, DOUBLE, FALSE_, HEADER, INTEGER, LATIN1, NONE, OBJECT, QUOTED, SMALL,
    TRUE_, UCS2, UTF8, Node, Tag, end_of, put_utf8, size_of, tag_of, unit_at, unit_size,
)
from .workspace cimport SLACK, Buffer, Workspace, reserve

import json

from fastcache._base.errors import LONE_SURROGATE, REPEATED_NAME, too_large

cdef enum:
    CHUNK = 2048  # characters escaped at a time, since each may take six bytes
    BLOCK = 32  # characters encoded at a time
    INSERTION_SORT = 24
    # Where members are stripped: in the root, in its extra_body, or nowhere.
    ROOT = 2
    EXTRA_BODY = 1

cdef struct Writer:
    Buffer* text
    Buffer* stack  # the members of the open objects
    size_t limit
    int flags
    Names* stripped

cdef struct Member:
    uint64_t prefix  # the name's first bytes, as a number that sorts like them
    Node name

cdef uint64_t FIRST_BYTES[9]
FIRST_BYTES[:] = [256 ** n - 1 for n in range(<object>9)]


cdef uint8_t* write(Workspace work, uint8_t* out, Node node, int flags, Names* stripped) except NULL:
    """Append `node` at `out` in `work.text`, and return the end. There is room for 64 more bytes.

    Members named in `stripped` are checked, then left out of the root and of its extra_body.
    """
    cdef Writer w = Writer(
        &work.text, &work.stack, out - work.text.start + MAX_BYTES, flags, stripped
    )
    if tag_of(node) == OBJECT:
        out = write_object(&w, out, node, 0, False, 0 if stripped == NULL else ROOT)
    else:
        out = write_value(&w, out, node, 0)
    return within_limit(&w, reserve(w.text, out, 0))


cdef inline uint8_t* within_limit(Writer* w, uint8_t* out) except NULL:
    if <size_t>(out - w.text.start) > w.limit:
        raise too_large()
    return out


cdef inline uint8_t* write_value(Writer* w, uint8_t* out, Node node, size_t top) except NULL:
    cdef Tag tag = tag_of(node)
    if tag == QUOTED or tag == UTF8:
        return write_string(w, out, node)
    if tag == OBJECT:
        return write_object(w, out, node, top, False, 0)
    if tag == ARRAY:
        return write_array(w, out, node, top)
    return write_scalar(w, out, node)


cdef uint8_t* write_scalar(Writer* w, uint8_t* out, Node node) except NULL:
    cdef Tag tag = tag_of(node)
    out = reserve(w.text, out, 0)
    if tag == SMALL:
        return put_integer(out, unit_at(node + HEADER, 4, 0))
    if tag == DOUBLE:
        return put_double(out, number_of(node))
    if tag == DECIMAL and not w.flags & AS_WRITTEN:
        return put_decimal(out, node + HEADER)
    if tag == INTEGER or tag == DECIMAL:
        out = reserve(w.text, out, size_of(node))
        memcpy(out, node + HEADER, size_of(node))
        return out + size_of(node) - 1
    if tag == NONE or tag == TRUE_ or tag == FALSE_:
        memcpy(out, <char*>b"null" if tag == NONE else <char*>b"true" if tag == TRUE_ else <char*>b"false", 5)
        return out + 4 + (tag == FALSE_)
    return write_long_string(w, out, node)


cdef inline uint8_t* write_string(Writer* w, uint8_t* out, Node node) except NULL:
    """For QUOTED and UTF8."""
    cdef size_t size = size_of(node)
    if size > CHUNK:
        return write_long_string(w, out, node)
    out = reserve(w.text, out, 6 * size)
    out[0] = b'"'
    out += 1
    if size <= 16 and not fc_special16(out, node + HEADER) & ((1U << size) - 1):
        out += size
    elif tag_of(node) == QUOTED:
        memcpy(out, node + HEADER, size_of(node))
        out += size
    else:
        out = fc_escape(out, node + HEADER, size, False)
    out[0] = b'"'
    return out + 1


cdef uint8_t* write_long_string(Writer* w, uint8_t* out, Node node) except NULL:
    cdef Tag tag = tag_of(node)
    cdef const uint8_t* data = node + HEADER
    cdef size_t count, left = size_of(node)
    cdef uint8_t utf8[4 * CHUNK + SLACK]
    cdef Node source, end, start
    cdef bint sparse = False
    out = reserve(w.text, out, 0)
    out[0] = b'"'
    out += 1
    if tag == QUOTED:
        out = reserve(w.text, out, left)
        memcpy(out, data, left)
        out += left
        left = 0
    while left:
        count = min(left, CHUNK * unit_size(tag))
        out = reserve(w.text, within_limit(w, out), 6 * CHUNK)
        if tag == UTF8:
            source, end = data, data + count
        elif tag == LATIN1:
            source, end = utf8, encode(utf8, data, 1, count)
        elif tag == UCS2:
            source, end = utf8, encode(utf8, data, 2, count // 2)
        else:
            source, end = utf8, encode(utf8, data, 4, count // 4)
        start, out = out, fc_escape(out, source, end - source, sparse)
        sparse = out - start < end - source + 4
        data += count
        left -= count
    out[0] = b'"'
    return out + 1


cdef inline uint8_t* encode(uint8_t* out, const uint8_t* data, size_t width, size_t count) except NULL:
    """Code points to UTF-8. The loops over a whole block compile to vector instructions."""
    cdef uint8_t narrow[BLOCK]
    cdef uint16_t heads[BLOCK]
    cdef uint16_t tails[BLOCK]
    cdef uint16_t sizes[BLOCK]
    cdef uint16_t unit, surrogates
    cdef uint32_t bits
    cdef size_t i, block
    while count:
        block, bits, surrogates = min(count, <size_t>BLOCK), 0, 0
        for i in range(<size_t>BLOCK):
            bits |= unit_at(data, width, i)
            narrow[i] = <uint8_t>unit_at(data, width, i)
        if bits < 0x80:
            memcpy(out, narrow, BLOCK)
            out += block
        else:
            for i in range(<size_t>BLOCK):
                unit = <uint16_t>unit_at(data, width, i)
                surrogates |= unit >> 11 == 0xD800 >> 11
                sizes[i] = 1 + (unit >= 0x80) + (unit >= 0x800)
                tails[i] = 0x80 | unit & 63
                heads[i] = 0x80E0 | unit >> 12 | unit << 2 & 0x3F00
                heads[i] = <uint16_t>(0xC0 | unit >> 6 | tails[i] << 8) if unit < 0x800 else heads[i]
                heads[i] = unit if unit < 0x80 else heads[i]
            if surrogates or bits > 0xFFFF:
                out = encode_slowly(out, data, width, block)
            else:
                for i in range(block):
                    memcpy(out, &heads[i], 2)
                    out[2] = <uint8_t>tails[i]
                    out += sizes[i]
        data += BLOCK * width
        count -= block
    return out


cdef uint8_t* encode_slowly(uint8_t* out, const uint8_t* data, size_t width, size_t count) except NULL:
    cdef size_t i
    for i in range(count):
        if unit_at(data, width, i) >> 11 == 0xD800 >> 11:
            raise ValueError(LONE_SURROGATE)
        out = put_utf8(out, unit_at(data, width, i))
    return out


cdef uint8_t* write_array(Writer* w, uint8_t* out, Node node, size_t top) except NULL:
    cdef Node item = node + HEADER, end = end_of(node)
    out = reserve(w.text, out, 0)
    out[0] = b"["
    out += 1
    while item < end:
        out = write_value(w, out, item, top)
        out[0] = b","
        out += 1
        item = end_of(item)
    out -= size_of(node) > 0
    out[0] = b"]"
    return reserve(w.text, out + 1, 0)


cdef uint8_t* write_object(
    Writer* w, uint8_t* out, Node node, size_t base, bint keep_order, int level
) except NULL:
    """`base` is where this object's members go on the stack."""
    cdef Node value, name = node + HEADER, end = end_of(node)
    cdef size_t before, at = base, top = base, opened = out - w.text.start
    cdef bint is_properties, is_extra
    keep_order |= w.flags & AS_WRITTEN
    if not keep_order or w.flags & CHECK_NAMES:
        top = sort_members(w.stack, base, node)
    out = reserve(w.text, out, 0)
    out[0] = b"{"
    out += 1
    while (name < end) if keep_order else (at < top):
        if not keep_order:
            name = (<Member*>(w.stack.start + at)).name
            at += sizeof(Member)
        value = end_of(name)
        before = out - w.text.start
        out = write_string(w, out, name)
        out[0] = b":"
        if tag_of(value) == OBJECT:
            is_properties = size_of(name) == 10 and memcmp(name + HEADER, b"properties", 10) == 0
            is_extra = level == ROOT and is_extra_body(name + HEADER, size_of(name))
            out = write_object(
                w, out + 1, value, top, is_properties and w.flags & KEEP_PROPERTIES,
                EXTRA_BODY if is_extra else 0,
            )
        else:
            out = write_value(w, out + 1, value, top)
        out[0] = b","
        out += 1
        if level and find_node(w.stripped, name) >= 0:
            out = w.text.start + before
        name = end_of(value)
    out -= <size_t>(out - w.text.start) > opened + 1
    out[0] = b"}"
    return reserve(w.text, out + 1, 0)


cdef int check_names(Buffer* stack, Node node) except -1:
    """Refuse an object with a repeated name."""
    sort_members(stack, 0, node)
    return 0


cdef inline size_t sort_members(Buffer* stack, size_t base, Node node) except? 0:
    """Push the object's members in order, refuse a repeated name, and return the new top."""
    cdef Node name = node + HEADER, end = end_of(node)
    cdef Member* members = <Member*>reserve(stack, stack.start + base, INSERTION_SORT * sizeof(Member))
    cdef size_t i, count = 0
    cdef uint64_t prefix
    while name < end:
        prefix, i = prefix_of(name), count
        if count >= INSERTION_SORT:
            members = <Member*>reserve(stack, <uint8_t*>(members + count), sizeof(Member)) - count
        else:
            while i and (
                members[i - 1].prefix > prefix
                or members[i - 1].prefix == prefix and comes_later(members[i - 1].name, name)
            ):
                move_member(members + i, members[i - 1].prefix, members[i - 1].name)
                i -= 1
        move_member(members + i, prefix, name)
        count += 1
        name = end_of(end_of(name))
    if count > INSERTION_SORT:
        qsort(members, count, sizeof(Member), compare)
        for i in range(1, count):
            if compare(&members[i - 1], &members[i]) == 0:
                raise ValueError(REPEATED_NAME)
    return base + count * sizeof(Member)


cdef inline void move_member(Member* to, uint64_t prefix, Node name) noexcept:
    # Volatile keeps these apart: one wide load would have to wait for two narrow stores.
    (<volatile uint64_t*>&to.prefix)[0] = prefix
    to.name = name


cdef int comes_later(Node name, Node other) except -1:
    """For names with the same prefix."""
    cdef Member a = Member(0, name), b = Member(0, other)
    cdef int order = compare(&a, &b)
    if order == 0:
        raise ValueError(REPEATED_NAME)
    return order > 0


cdef inline uint8_t utf16_rank(uint8_t c) noexcept nogil:
    """In UTF-16 order, U+E000 to U+FFFF come after the characters that need four bytes."""
    return c + 0x10 if c == 0xEE or c == 0xEF else c


cdef inline uint64_t prefix_of(Node name) noexcept:
    cdef uint64_t prefix
    cdef int i
    memcpy(&prefix, name + HEADER, 8)
    prefix &= FIRST_BYTES[min(size_of(name), <size_t>8)]
    if not prefix & 0x8080808080808080ULL:
        return fc_swap_bytes(prefix)
    cdef uint64_t ranked = 0
    for i in range(8):
        ranked = ranked << 8 | utf16_rank(<uint8_t>(prefix >> 8 * i))
    return ranked


cdef inline int compare(const void* left, const void* right) noexcept nogil:
    cdef const Member* a = <const Member*>left
    cdef const Member* b = <const Member*>right
    cdef size_t i
    if a.prefix != b.prefix:
        return -1 if a.prefix < b.prefix else 1
    for i in range(HEADER + 8, HEADER + min(size_of(a.name), size_of(b.name))):
        if a.name[i] != b.name[i]:
            return utf16_rank(a.name[i]) - utf16_rank(b.name[i])
    return <int>size_of(a.name) - <int>size_of(b.name)


cdef str string_of(Node node):
    cdef const char* data = <const char*>node + HEADER
    cdef size_t size = size_of(node)
    cdef Tag tag = tag_of(node)
    if tag == QUOTED and memchr(data, b"\\", size):
        return json.loads(b'"' + data[:size] + b'"')
    if tag == QUOTED or tag == UTF8:
        return PyUnicode_DecodeUTF8(data, size, NULL)
    codec = "latin-1" if tag == LATIN1 else "utf-16-le" if tag == UCS2 else "utf-32-le"
    return data[:size].decode(codec)
