"""Numbers as RFC 8785 writes them: the shortest digits, laid out as ECMAScript does.

No two decimals of up to 15 digits share a double, so such a decimal is already the shortest
form of its double. Longer ones go through CPython's correctly rounded conversions.
"""

from cpython.conversion cimport PyOS_double_to_string, PyOS_string_to_double
from cpython.mem cimport PyMem_Free
from libc.math cimport fabs, isfinite
from libc.stdint cimport uint8_t, uint64_t
from libc.string cimport memcpy, memset

from .tape cimport DOUBLE, HEADER, SMALL, Node, size_of, tag_of

from fastcache._errors import NOT_FINITE

cdef struct Decimal:  # 0.digits times ten to the power of point
    bint negative
    int count, point
    uint8_t digits[32]

cdef double POWERS[23]
POWERS[:] = [float(10 ** n) for n in range(<object>23)]


cdef uint8_t* put_integer(uint8_t* out, long long value) noexcept:
    cdef uint8_t digits[40]
    cdef uint64_t rest = <uint64_t>value
    cdef int first = 20
    if value < 0:
        out[0] = b"-"
        out += 1
        rest = 0 - rest
    while True:
        first -= 1
        digits[first] = 48 + rest % 10
        rest //= 10
        if not rest:
            break
    memcpy(out, digits + first, 20)
    return out + 20 - first


cdef bint parse(Decimal* d, const uint8_t* text) noexcept:
    """Split a valid number's text. False if it has over 17 digits or a huge exponent."""
    cdef int zeros = 0, exponent = 0, sign = 1
    cdef bint fraction = False
    d.negative = text[0] == b"-"
    d.count = d.point = 0
    text += d.negative
    while text[0] and text[0] not in b"eE":
        if text[0] == b".":
            fraction = True
        elif text[0] == b"0" and not d.count:
            d.point -= fraction
        else:
            d.point += not fraction
            if text[0] == b"0":
                zeros += 1
            elif d.count + zeros >= 17:
                return False
            else:
                while zeros:
                    d.digits[d.count] = b"0"
                    d.count += 1
                    zeros -= 1
                d.digits[d.count] = text[0]
                d.count += 1
        text += 1
    if text[0]:
        sign = -1 if text[1] == b"-" else 1
        text += 1 + (text[1] in b"+-")
        while text[0]:
            exponent = exponent * 10 + (text[0] - 48)
            text += 1
            if exponent > 9999:
                return False
    d.point += sign * exponent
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


cdef inline bint find_short(Decimal* d, double value) noexcept:
    """Try for 15 digits or fewer. One exact division shows whether they read back as `value`."""
    cdef double size = fabs(value)
    cdef int scale = 0
    if not 1e-8 <= size < 1e15:
        return False
    while scale < 22 and size * POWERS[scale + 1] < 1e15:
        scale += 1
    cdef long long digits = <long long>(size * POWERS[scale] + 0.5)
    if digits / POWERS[scale] != size:
        return False
    d.negative = value < 0
    d.count = put_integer(d.digits, digits) - d.digits
    d.point = d.count - scale
    while d.digits[d.count - 1] == b"0":
        d.count -= 1
    return True


cdef uint8_t* put_double(uint8_t* out, double value) except NULL:
    cdef Decimal d
    cdef char* text
    if not isfinite(value):
        raise ValueError(NOT_FINITE)
    if not find_short(&d, value):
        text = PyOS_double_to_string(value, b"r", 0, 0, NULL)
        parse(&d, <uint8_t*>text)
        PyMem_Free(text)
    return lay_out(out, &d)


cdef uint8_t* put_decimal(uint8_t* out, const uint8_t* text) except NULL:
    cdef Decimal d
    if parse(&d, text) and d.count <= 15 and -300 < d.point < 300:
        return lay_out(out, &d)
    return put_double(out, PyOS_string_to_double(<const char*>text, NULL, NULL))


cdef double number_of(Node node) except? -1:
    cdef double value
    if tag_of(node) == SMALL:
        return size_of(node)
    if tag_of(node) == DOUBLE:
        memcpy(&value, node + HEADER, 8)
        return value
    return PyOS_string_to_double(<const char*>node + HEADER, NULL, NULL)
