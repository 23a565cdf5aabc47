"""JSON text to a tape: validates it, and builds no Python objects.

The text is a bytes object, whose final zero byte stops every scalar loop. Repeated names and
numbers out of range are left for the writer to find.
"""

from libc.stdint cimport int8_t, uint8_t, uint32_t, uint64_t
from libc.string cimport memcmp, memcpy, strncmp

from .simd cimport fc_copy_canonical, fc_high16, fc_lowest_bit, fc_put_escape, fc_special16
from .tape cimport (
    ARRAY, DECIMAL, FALSE_, HEADER, INTEGER, MAX_BYTES, MAX_DEPTH, NONE, OBJECT, QUOTED, SMALL,
    TRUE_, UTF8, Tag, put_header, put_utf8,
)
from .workspace cimport Buffer, reserve

from fastcache._errors import BAD_UTF8, BOM, LONE_SURROGATE, too_deep
from fastcache._values import text_bytes

cdef struct Reader:
    Buffer* tape
    const uint8_t* start
    const uint8_t* at
    const uint8_t* end

cdef int8_t HEX[256]
cdef uint8_t UNESCAPED[256]
HEX[:] = [int(chr(c), 16) if chr(c) in "0123456789abcdefABCDEF" else -1 for c in range(256)]
UNESCAPED[:] = [dict(zip(b'"\\/bfnrt', b'"\\/\b\f\n\r\t')).get(c, 0) for c in range(256)]


cdef bytes as_bytes(text):
    if type(text) is bytes and len(<bytes>text) <= MAX_BYTES:
        return <bytes>text
    return text_bytes(text)


cdef uint8_t* read(Buffer* tape, uint8_t* out, bytes text) except NULL:
    """Append the tape of `text` at `out`, and return its end."""
    cdef Reader r
    r.tape = tape
    r.start = r.at = <const uint8_t*><const char*>text
    r.end = r.start + len(text)
    if len(text) >= 3 and memcmp(r.start, b"\xef\xbb\xbf", 3) == 0:
        raise ValueError(BOM)
    out = read_value(&r, out, 0)
    if peek(&r) or r.at != r.end:
        fail(&r, r.at, "text after the value")
    return out


cdef int fail(Reader* r, const uint8_t* at, str cause) except -1:
    if at >= r.end:
        cause = "the text ends too soon"
    raise ValueError(f"invalid JSON at byte {at - r.start}: {cause}")


cdef inline uint8_t peek(Reader* r) noexcept:
    """Skip white space, and return the next byte."""
    cdef const uint8_t* at = r.at
    if at[0] <= 32:
        while at[0] in b" \n\r\t":
            at += 1
        r.at = at
    return at[0]


cdef inline uint8_t* read_value(Reader* r, uint8_t* out, int depth) except NULL:
    cdef uint8_t c = peek(r)
    # A string or a number is no longer on the tape than in the text, so it needs no more checks.
    out = reserve(r.tape, out, r.end - r.at + 16)
    if c == b'"':
        return read_string(r, out, False)
    if c == b"{" or c == b"[":
        return read_container(r, out, depth + 1)
    if c == b"t":
        return read_word(r, out, b"true", 4, TRUE_)
    if c == b"f":
        return read_word(r, out, b"false", 5, FALSE_)
    if c == b"n":
        return read_word(r, out, b"null", 4, NONE)
    return read_number(r, out)


cdef uint8_t* read_container(Reader* r, uint8_t* out, int depth) except NULL:
    cdef bint is_object = r.at[0] == b"{"
    cdef uint8_t c, closer = r.at[0] + 2
    cdef size_t opened = out - r.tape.start
    if depth > MAX_DEPTH:
        raise too_deep()
    out += HEADER
    r.at += 1
    if peek(r) != closer:
        while True:
            if is_object:
                if peek(r) != b'"':
                    fail(r, r.at, "expected a member name")
                out = read_string(r, out, True)
                if peek(r) != b":":
                    fail(r, r.at, "expected a colon")
                r.at += 1
            out = read_value(r, out, depth)
            c = peek(r)
            if c == closer:
                break
            if c != b",":
                fail(r, r.at, "expected a comma or a closing bracket")
            r.at += 1
    r.at += 1
    cdef uint8_t* node = r.tape.start + opened
    put_header(node, OBJECT if is_object else ARRAY, out - node - HEADER)
    return reserve(r.tape, out, r.end - r.at + 16)


cdef inline uint8_t* read_word(
    Reader* r, uint8_t* out, const char* word, size_t size, Tag tag
) except NULL:
    if strncmp(<const char*>r.at, word, size):
        fail(r, r.at, "expected a value")
    r.at += size
    return put_header(out, tag, 0)


cdef inline const uint8_t* skip_digits(Reader* r, const uint8_t* at) except NULL:
    cdef uint64_t eight
    if not 48 <= at[0] <= 57:
        fail(r, at, "expected a digit")
    while r.end - at >= 8:
        memcpy(&eight, at, 8)
        eight ^= 0x3030303030303030ULL
        eight = (eight | (eight + 0x7676767676767676ULL)) & 0x8080808080808080ULL
        if eight:
            return at + (fc_lowest_bit(eight) >> 3)
        at += 8
    while 48 <= at[0] <= 57:
        at += 1
    return at


cdef uint8_t* read_number(Reader* r, uint8_t* out) except NULL:
    cdef const uint8_t* start = r.at
    cdef const uint8_t* at = start + (start[0] == b"-")
    cdef Tag tag = INTEGER
    cdef uint32_t small = 0
    cdef size_t i, size
    if not 48 <= at[0] <= 57:
        fail(r, at, "NaN and infinities are not JSON" if at[0] in b"NI" else "expected a value")
    cdef bint zero = at[0] == b"0"
    at = at + 1 if zero else skip_digits(r, at)
    if at[0] == b".":
        at, tag = skip_digits(r, at + 1), DECIMAL
    if at[0] in b"eE":
        at, tag = skip_digits(r, at + 1 + (at[1] in b"+-")), DECIMAL
    r.at, size = at, at - start
    if tag == INTEGER and zero:
        return put_header(out, SMALL, 0)
    if tag == INTEGER and size <= 8 and start[0] != b"-":
        for i in range(size):
            small = small * 10 + (start[i] - 48)
        return put_header(out, SMALL, small)
    out = put_header(out, tag, size + 1)
    memcpy(out, start, size)
    out[size] = 0
    return out + size + 1


cdef inline uint8_t* read_string(Reader* r, uint8_t* node, bint is_name) except NULL:
    cdef const uint8_t* at = r.at + 1
    cdef uint64_t stops
    cdef size_t size
    if r.end - at >= 32:  # most strings are short and plain
        stops = (
            fc_special16(node + HEADER, at) | fc_high16(at)
            | (fc_special16(node + HEADER + 16, at + 16) | fc_high16(at + 16)) << 16
        )
        size = fc_lowest_bit(stops | 1ULL << 32)
        if at[size] == b'"':
            r.at = at + size + 1
            return put_header(node, QUOTED, size) + size
    return read_any_string(r, node, is_name)


cdef uint8_t* read_any_string(Reader* r, uint8_t* node, bint is_name) except NULL:
    cdef const uint8_t* at = r.at + 1
    cdef uint8_t* out = node + HEADER
    cdef uint64_t stops, high = 0
    cdef size_t size
    cdef uint32_t c
    cdef Tag tag = QUOTED
    while True:
        c = at[0]
        if c == b'"':
            break
        if c == b"\\":
            at = read_escape(r, at, &c)
            if is_name:
                tag = UTF8
            if not is_name and (c < 32 or c == b'"' or c == b"\\"):
                out = fc_put_escape(out, c)
            else:
                out = put_utf8(out, c)
        elif c < 32:
            fail(r, at, "a control character in a string")
        else:
            if r.end - at >= 16:
                stops = fc_special16(out, at)
                high |= fc_high16(at)
                size = fc_lowest_bit(stops | 1 << 16)
                if not stops and not is_name:
                    size += fc_copy_canonical(out + 16, at + 16, r.end - at - 16, &high)
            else:
                out[0], size = c, 1
                high |= c >> 7
            at += size
            out += size
    if high and not is_utf8(r.at + 1, at):
        raise ValueError(BAD_UTF8)
    r.at = at + 1
    put_header(node, tag, out - node - HEADER)
    return out


cdef inline int read_hex(Reader* r, const uint8_t* at) except -1:
    cdef int unit = -1
    if r.end - at >= 4:
        unit = HEX[at[0]] * 4096 | HEX[at[1]] * 256 | HEX[at[2]] * 16 | HEX[at[3]]
    if unit < 0:
        fail(r, at, "a bad escape")
    return unit


cdef inline const uint8_t* read_escape(Reader* r, const uint8_t* at, uint32_t* c) except NULL:
    cdef int unit, low = 0
    if at[1] != b"u":
        c[0] = UNESCAPED[at[1]]
        if not c[0]:
            fail(r, at + 1, "a bad escape")
        return at + 2
    unit = read_hex(r, at + 2)
    if unit & 0xF800 != 0xD800:
        c[0] = unit
        return at + 6
    if unit < 0xDC00 and at[6] == b"\\" and at[7] == b"u":
        low = read_hex(r, at + 8)
    if low & 0xFC00 != 0xDC00:
        raise ValueError(LONE_SURROGATE)
    c[0] = 0x10000 + ((unit - 0xD800) << 10) + (low - 0xDC00)
    return at + 12


cdef bint is_utf8(const uint8_t* at, const uint8_t* end) noexcept:
    """Check a string's text. The quote at `end` stops a sequence that is cut short."""
    cdef uint8_t c
    while at < end:
        c = at[0]
        if c < 0x80:
            at += fc_lowest_bit(fc_high16(at) | 1 << 16) if end - at >= 16 and at[1] < 0x80 else 1
        elif at[1] & 0xC0 != 0x80:
            return False
        elif c < 0xE0:
            if c < 0xC2:
                return False
            at += 2
        elif at[2] & 0xC0 != 0x80:
            return False
        elif c < 0xF0:
            if (c << 1 | at[1] >> 5 & 1) in (0xE0 << 1, 0xED << 1 | 1):  # overlong, surrogate
                return False
            at += 3
        elif at[3] & 0xC0 != 0x80 or not 0xF090 <= (c << 8 | at[1]) <= 0xF48F:
            return False
        else:
            at += 4
    return True
