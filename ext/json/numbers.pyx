"""Numbers as RFC 8785 writes them: the shortest digits, laid out as ECMAScript does.

No two decimals of up to 15 digits share a double, so such a decimal is already the shortest
form of its double. Numbers of everyday size are converted exactly in 128-bit integers, and the
rest by CPython's correctly rounded, slower conversions.
"""

from cpython.conversion cimport PyOS_double_to_string, PyOS_string_to_double
from cpython.mem cimport PyMem_Free
from libc.math cimport isfinite
from libc.stdint cimport uint8_t, uint64_t
from libc.string cimport memcpy, memset

from ..simd cimport fc_multiply_high

from fastcache._base.errors import NOT_FINITE

cdef struct Decimal:  # 0.digits times ten to the power of point
    bint negative
    int count, point
    uint8_t digits[32]

cdef struct Span:  # of a double times a power of ten
    uint64_t low, high  # the integers that read back as that double
    uint64_t twice  # twice its value, rounded down
    bint exact

cdef enum:
    MAX_SCALE = 27  # the greatest power of five that fits in 64 bits

cdef uint64_t FIVES[MAX_SCALE + 1]
cdef double TENS[MAX_SCALE + 1]
cdef uint8_t PAIRS[200]
FIVES[:] = [5 ** n for n in range(<object>MAX_SCALE + 1)]
TENS[:] = [float(10 ** n) for n in range(<object>MAX_SCALE + 1)]
PAIRS[:] = [ord(digit) for n in range(100) for digit in f"{n:02}"]


cdef uint8_t* put_integer(uint8_t* out, long long value) noexcept:
    cdef uint64_t rest = <uint64_t>value
    cdef int count = 1
    if value < 0:
        out[0] = b"-"
        out += 1
        rest = 0 - rest
    if rest >= 1000000000000000ULL:
        count = 16
    while count < 19 and rest >= FIVES[count] << count:
        count += 1
    cdef uint8_t* at = out + count
    while rest >= 10:
        at -= 2
        memcpy(at, PAIRS + 2 * (rest % 100), 2)
        rest //= 100
    if at != out:
        out[0] = 48 + rest
    return out + count


cdef bint parse(Decimal* d, const uint8_t* text) noexcept:
    """Split a valid number's text. False if it has over 17 digits or a huge exponent."""
    cdef int count = 0, point = 0, exponent = 0, sign = 1
    cdef bint fraction = False
    d.negative = text[0] == b"-"
    text += d.negative
    while text[0] in b"0.":  # what comes before the first digit that counts
        point -= fraction
        fraction |= text[0] == b"."
        text += 1
    while 46 <= text[0] <= 57:
        if text[0] == b".":
            fraction = True
        else:
            point += not fraction
            if count < 17:
                d.digits[count] = text[0]
                count += 1
            elif text[0] != b"0":
                return False
        text += 1
    while count and d.digits[count - 1] == b"0":
        count -= 1
    if text[0]:
        sign = -1 if text[1] == b"-" else 1
        text += 1 + (text[1] in b"+-")
        while text[0]:
            exponent = exponent * 10 + (text[0] - 48)
            text += 1
            if exponent > 9999:
                return False
    d.count, d.point = count, point + sign * exponent
    return True


cdef uint8_t* lay_out(uint8_t* out, Decimal* d) noexcept:
    cdef int count = d.count, point = d.point
    if not count:
        return put_integer(out, 0)
    out[0] = b"-"
    out += d.negative
    if count <= point <= 21:
        memcpy(out, d.digits, count)
        memset(out + count, 48, point - count)
        return out + point
    if -6 < point <= 0:
        memcpy(out, b"0.000000", 8)
        memcpy(out + 2 - point, d.digits, 17)
        return out + 2 - point + count
    cdef int whole = point if 0 < point <= 21 else 1
    memcpy(out, d.digits, 17)
    out[whole] = b"."
    memcpy(out + whole + 1, d.digits + whole, count - whole)
    out += count + (count > whole)
    if whole == point:
        return out
    memcpy(out, b"e+", 2)
    return put_integer(out + 1 + (point > 0), point - 1)


cdef inline uint64_t scaled(uint64_t value, int scale, int shift, bint* exact) noexcept:
    cdef uint64_t low = value * FIVES[scale]
    exact[0] = not low << (64 - shift)
    return fc_multiply_high(value, FIVES[scale]) << (64 - shift) | low >> shift


cdef inline bint find_span(Span* span, uint64_t bits, int scale) noexcept:
    """For the positive double with these bits. False if the arithmetic would not fit."""
    cdef uint64_t mantissa = bits & (1ULL << 52) - 1 | 1ULL << 52
    cdef int shift = 1077 - <int>(bits >> 52) - scale
    cdef bint exact, odd = mantissa & 1  # a decimal halfway between two doubles reads as the even one
    if not (0 <= scale <= MAX_SCALE and 0 < shift < 64):
        return False
    span.low = scaled(4 * mantissa - 2 + (mantissa == 1ULL << 52), scale, shift, &exact)
    span.low += odd or not exact
    span.high = scaled(4 * mantissa + 2, scale, shift, &exact)
    span.high -= odd and exact
    span.twice = scaled(8 * mantissa, scale, shift, &span.exact)
    return True


cdef inline bint shorten(Decimal* d, uint64_t bits) noexcept:
    """Find the fewest digits that read back as a positive double, and of those the nearest."""
    cdef Span span
    cdef int scale = 16 - ((<int>(bits >> 52) - 1023) * 78913 >> 18)  # for 17 or 18 digits
    if not find_span(&span, bits, scale):
        return False
    while span.high // 10 >= (span.low + 9) // 10:
        span.exact &= span.twice % 10 == 0
        span.low, span.high, span.twice = (span.low + 9) // 10, span.high // 10, span.twice // 10
        scale -= 1
    cdef uint64_t digits = span.twice >> 1
    digits += span.twice & (digits | (not span.exact)) & 1
    d.count = put_integer(d.digits, min(max(digits, span.low), span.high)) - d.digits
    d.point = d.count - scale
    return True


cdef inline bint round_to_double(Decimal* d, uint64_t* bits) noexcept:
    """Estimate the double that the digits read as, then step to it."""
    cdef Span span
    cdef uint64_t digits = 0
    cdef int i, scale = d.count - d.point
    if not (d.count and 0 <= scale <= MAX_SCALE):
        return False
    for i in range(d.count):
        digits = digits * 10 + (d.digits[i] - 48)
    cdef double estimate = <long long>digits / TENS[scale]
    memcpy(bits, &estimate, 8)
    while find_span(&span, bits[0], scale):
        if span.low <= digits <= span.high:
            return True
        bits[0] = bits[0] - 1 if digits < span.low else bits[0] + 1
    return False


cdef uint8_t* put_double(uint8_t* out, double value) except NULL:
    cdef Decimal d
    cdef char* text
    cdef uint64_t bits
    if not isfinite(value):
        raise ValueError(NOT_FINITE)
    memcpy(&bits, &value, 8)
    d.negative = bits >> 63
    if not shorten(&d, bits << 1 >> 1):
        text = PyOS_double_to_string(value, b"r", 0, 0, NULL)
        parse(&d, <uint8_t*>text)
        PyMem_Free(text)
    return lay_out(out, &d)


cdef uint8_t* put_decimal(uint8_t* out, const uint8_t* text) except NULL:
    cdef Decimal d
    cdef uint64_t bits
    if parse(&d, text) and (
        d.count <= 15 and -300 < d.point < 300 or round_to_double(&d, &bits) and shorten(&d, bits)
    ):
        return lay_out(out, &d)
    return put_double(out, PyOS_string_to_double(<const char*>text, NULL, NULL))
