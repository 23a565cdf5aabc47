from libc.stdint cimport uint8_t

from .tape cimport Node


# Each may touch 48 bytes, and returns the end of what it wrote.
cdef uint8_t* put_integer(uint8_t* out, long long value) noexcept
cdef uint8_t* put_double(uint8_t* out, double value) except NULL
cdef uint8_t* put_decimal(uint8_t* out, const uint8_t* text) except NULL

cdef double number_of(Node node) except? -1
