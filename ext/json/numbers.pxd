from cpython.conversion cimport PyOS_string_to_double
from libc.stdint cimport uint8_t
from libc.string cimport memcpy

from .tape cimport DOUBLE, HEADER, SMALL, Node, tag_of, unit_at


# Each may touch 48 bytes, and returns the end of what it wrote.
cdef uint8_t* put_integer(uint8_t* out, long long value) noexcept
cdef uint8_t* put_double(uint8_t* out, double value) except NULL
cdef uint8_t* put_decimal(uint8_t* out, const uint8_t* text) except NULL


cdef inline double number_of(Node node) except? -1:
    cdef double value
    if tag_of(node) == SMALL:
        return unit_at(node + HEADER, 4, 0)
    if tag_of(node) == DOUBLE:
        memcpy(&value, node + HEADER, 8)
        return value
    return PyOS_string_to_double(<const char*>node + HEADER, NULL, NULL)
