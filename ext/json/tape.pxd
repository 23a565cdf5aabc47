# The tape: one JSON document, flat and in written order.
#
# The parser makes it from text and the packer from Python values. The serializer and the matcher
# read it, and the memo compares it. A node is a 32-bit header, unaligned, with a tag in its low
# four bits and a size above them, followed by that many bytes. A container's bytes are its nodes;
# an object's alternate between name and value. A name is always QUOTED, with no escape in it, or
# UTF8, so that its bytes are the name itself. Buffers end in slack, so vector loads may overrun.

from libc.stdint cimport uint8_t, uint16_t, uint32_t
from libc.string cimport memcpy

cdef extern from "refcount.h":
    pass

ctypedef const uint8_t* Node

cdef enum:
    MAX_SIZE = (1 << 28) - 1  # four times MAX_BYTES, the most that a tape can exceed its JSON by
    MAX_SMALL = 0x7FFFFFFF
    HEADER = 4

cdef enum Tag:
    NONE
    FALSE_
    TRUE_
    SMALL    # an integer from 0 to MAX_SMALL, in four bytes
    DOUBLE
    INTEGER  # canonical digits, then a zero byte
    DECIMAL  # a number's text with a fraction or an exponent, then a zero byte
    QUOTED   # a string's canonical JSON, without the quotes
    UTF8     # this and the next three: a string that is not escaped yet
    LATIN1
    UCS2
    UCS4
    ARRAY
    OBJECT


cdef inline uint32_t header_of(Node node) noexcept nogil:
    cdef uint32_t header
    memcpy(&header, node, HEADER)
    return header


cdef inline Tag tag_of(Node node) noexcept nogil:
    return <Tag>(header_of(node) & 15)


cdef inline size_t size_of(Node node) noexcept nogil:
    return header_of(node) >> 4


cdef inline Node end_of(Node node) noexcept nogil:
    return node + HEADER + size_of(node)


cdef inline bint is_string(Node node) noexcept nogil:
    return QUOTED <= tag_of(node) <= UCS4


cdef inline bint is_number(Node node) noexcept nogil:
    return SMALL <= tag_of(node) <= DECIMAL


cdef inline size_t unit_size(Tag tag) noexcept nogil:
    return 4 if tag == UCS4 else 2 if tag == UCS2 else 1


cdef inline uint32_t unit_at(const uint8_t* data, size_t width, size_t index) noexcept nogil:
    cdef uint16_t two
    cdef uint32_t four
    if width == 1:
        return data[index]
    if width == 2:
        memcpy(&two, data + 2 * index, 2)
        return two
    memcpy(&four, data + 4 * index, 4)
    return four


cdef inline uint8_t* put_header(uint8_t* out, Tag tag, size_t size) noexcept nogil:
    cdef uint32_t header = <uint32_t>(size << 4) | <uint32_t>tag
    memcpy(out, &header, HEADER)
    return out + HEADER


cdef inline uint8_t* put_small(uint8_t* out, uint32_t value) noexcept nogil:
    memcpy(put_header(out, SMALL, 4), &value, 4)
    return out + HEADER + 4


cdef inline uint8_t* put_utf8(uint8_t* out, uint32_t c) noexcept nogil:
    if c < 0x80:
        out[0] = c
        return out + 1
    if c < 0x800:
        out[0] = 0xC0 | c >> 6
        out[1] = 0x80 | c & 63
        return out + 2
    if c < 0x10000:
        out[0] = 0xE0 | c >> 12
        out[1] = 0x80 | c >> 6 & 63
        out[2] = 0x80 | c & 63
        return out + 3
    out[0] = 0xF0 | c >> 18
    out[1] = 0x80 | c >> 12 & 63
    out[2] = 0x80 | c >> 6 & 63
    out[3] = 0x80 | c & 63
    return out + 4
