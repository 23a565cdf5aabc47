"""JSON text to a tape: validates it, and builds no Python objects.

The text is followed by a zero byte, as in a bytes object, which stops every scalar loop. Repeated
names and numbers out of range are left for the serializer to find.
"""

from libc.stdint cimport int8_t, uint8_t, uint32_t, uint64_t
from libc.string cimport memcmp, memcpy, memset

from ..constants cimport MAX_BYTES, MAX_DEPTH
from ..simd cimport (
    fc_copy_canonical, fc_high16, fc_lowest_bit, fc_numbers, fc_put_escape, fc_quotes16, fc_special16,
)
from .tape cimport (
    ARRAY, DECIMAL, FALSE_, HEADER, INTEGER, NONE, OBJECT, QUOTED, TRUE_,
    UTF8, Tag, is_number, put_header, put_small, put_utf8, tag_of,
)
from .workspace cimport Buffer, reserve

from fastcache._base.errors import BAD_UTF8, BOM, LONE_SURROGATE, too_deep
from fastcache._base.values import text_bytes

ctypedef const uint8_t* Text

cdef enum:
    PADDING = 32

cdef struct Parser:  # the main loop keeps `at` in a register, and lends it here to its helpers
    Text start, at, end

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
    cdef Text start = text
    return read_text(tape, out, start, start + len(text), 0, False)


cdef uint8_t* skim(Buffer* tape, bytes text) except NULL:
    """As `read`, but in a run of numbers, most after the first are checked and left off the tape."""
    cdef Text start = text
    return read_text(tape, tape.start, start, start + len(text), 0, True)


cdef uint8_t* read_padded(Buffer* tape, uint8_t* out, uint8_t* text, size_t size) except NULL:
    """As `read`, for text in a workspace. It writes zeros after it, and so can load whole vectors."""
    memset(text + size, 0, PADDING + 1)
    return read_text(tape, out, text, text + size, PADDING, False)


cdef uint8_t* read_text(
    Buffer* tape, uint8_t* out, Text at, Text end, size_t padding, bint skims
) except NULL:
    cdef Parser r = Parser(at, at, end + padding)
    cdef uint32_t opened[MAX_DEPTH]  # where the open containers start on the tape
    cdef uint8_t closer = 0  # of the innermost one
    cdef int depth = 0
    cdef uint8_t* node
    if end - at >= 3 and memcmp(at, b"\xef\xbb\xbf", 3) == 0:
        raise ValueError(BOM)
    while True:
        # No string or number is longer on the tape than in the text, so one check covers a member.
        out = reserve(tape, out, r.end - at)
        at = skip_space(at)
        if closer == b"}":
            if at[0] != b'"':
                fail(&r, at, "expected a member name")
            out = read_string(&r, &at, out, True)
            at = skip_space(at)
            if at[0] != b":":
                fail(&r, at, "expected a colon")
            at = skip_space(at + 1)
        if at[0] == b'"':
            out = read_string(&r, &at, out, False)
        elif at[0] == b"{" or at[0] == b"[":
            if depth == MAX_DEPTH:
                raise too_deep()
            opened[depth], closer = out - tape.start, at[0] + 2
            depth += 1
            out = put_header(out, OBJECT if closer == b"}" else ARRAY, 0)
            at = skip_space(at + 1)
            if at[0] != closer:
                continue
        else:
            r.at = at
            node, out = out, read_scalar(&r, out)
            at = r.at
            if skims and closer == b"]" and at[0] == b"," and is_number(node):
                at += fc_numbers(at + 1, end - at - 1)
        at = skip_space(at)
        while depth and at[0] == closer:
            depth -= 1
            node = tape.start + opened[depth]
            put_header(node, tag_of(node), out - node - HEADER)
            closer = b"}" if depth and tag_of(tape.start + opened[depth - 1]) == OBJECT else b"]"
            at = skip_space(at + 1)
        if not depth:
            break
        if at[0] != b",":
            fail(&r, at, "expected a comma or a closing bracket")
        at += 1
    if at != end:
        fail(&r, at, "text after the value")
    return reserve(tape, out, 0)


cdef int fail(Parser* r, Text at, str cause) except -1:
    if at >= r.end:
        cause = "the text ends too soon"
    raise ValueError(f"invalid JSON at byte {at - r.start}: {cause}")


cdef inline Text skip_space(Text at) noexcept:
    while at[0] <= 32 and at[0] in b" \n\r\t":
        at += 1
    return at


cdef inline uint8_t* read_scalar(Parser* r, uint8_t* out) except NULL:
    if r.at[0] == b"t":
        return read_word(r, out, b"true", 4, TRUE_)
    if r.at[0] == b"f":
        return read_word(r, out, b"false", 5, FALSE_)
    if r.at[0] == b"n":
        return read_word(r, out, b"null", 4, NONE)
    return read_number(r, out)


cdef inline uint8_t* read_word(
    Parser* r, uint8_t* out, const char* word, size_t size, Tag tag
) except NULL:
    if <size_t>(r.end - r.at) < size or memcmp(r.at, word, size):
        fail(r, r.at, "expected a value")
    r.at += size
    return put_header(out, tag, 0)


cdef inline Text skip_digits(Parser* r, Text at) except NULL:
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


cdef uint8_t* read_number(Parser* r, uint8_t* out) except NULL:
    cdef Text start = r.at
    cdef Text at = start + (start[0] == b"-")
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
        return put_small(out, 0)
    if tag == INTEGER and size <= 9 and start[0] != b"-":
        for i in range(size):
            small = small * 10 + (start[i] - 48)
        return put_small(out, small)
    out = put_header(out, tag, size + 1)
    memcpy(out, start, size)
    out[size] = 0
    return out + size + 1


cdef inline uint8_t* read_string(Parser* r, Text* position, uint8_t* node, bint is_name) except NULL:
    cdef Text at = position[0] + 1
    cdef uint64_t stops
    cdef size_t size
    if r.end - at >= 32:  # most strings are short and plain
        size = fc_lowest_bit(fc_quotes16(at) | 1 << 16)
        stops = fc_special16(node + HEADER, at) | fc_high16(at)
        if not stops:
            size = 16 + fc_lowest_bit(fc_quotes16(at + 16) | 1 << 16)
            stops = (fc_special16(node + HEADER + 16, at + 16) | fc_high16(at + 16)) << 16
        if stops & (0 - stops) == 1ULL << size:
            position[0] = at + size + 1
            return put_header(node, QUOTED, size) + size
    r.at = position[0]
    node = read_any_string(r, node, is_name)
    position[0] = r.at
    return node


cdef uint8_t* read_any_string(Parser* r, uint8_t* node, bint is_name) except NULL:
    cdef Text at = r.at + 1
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
            tag = UTF8 if is_name else QUOTED
            if c < 0x80 and not is_name and (c < 32 or c == b'"' or c == b"\\"):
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


cdef inline int read_hex(Parser* r, Text at) except -1:
    cdef int unit = -1
    if r.end - at >= 4:
        unit = HEX[at[0]] * 4096 | HEX[at[1]] * 256 | HEX[at[2]] * 16 | HEX[at[3]]
    if unit < 0:
        fail(r, at, "a bad escape")
    return unit


cdef inline Text read_escape(Parser* r, Text at, uint32_t* c) except NULL:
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


cdef inline bint is_unusable(uint64_t sequence) noexcept:
    """Whether a three-byte sequence, in the low bytes, is overlong or a surrogate."""
    return (sequence & 0x200F == 0) | (sequence & 0x200F == 0x200D)


cdef bint is_utf8(Text at, Text end) noexcept:
    """Check a string's text. The quote at `end` stops a sequence that is cut short."""
    cdef uint8_t c
    cdef uint64_t six
    while at < end:
        while end - at >= 8:  # runs of three-byte characters, two at a time
            memcpy(&six, at, 8)
            if six & 0xC0C0F0C0C0F0ULL != 0x8080E08080E0ULL or is_unusable(six) | is_unusable(six >> 24):
                break
            at += 6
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
            if is_unusable(c | at[1] << 8):
                return False
            at += 3
        elif at[3] & 0xC0 != 0x80 or not 0xF090 <= (c << 8 | at[1]) <= 0xF48F:
            return False
        else:
            at += 4
    return True
