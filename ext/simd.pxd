from libc.stdint cimport uint8_t, uint64_t


cdef extern from "simd.h" nogil:
    unsigned fc_lowest_bit(uint64_t x)
    uint64_t fc_swap_bytes(uint64_t x)
    uint64_t fc_multiply_high(uint64_t a, uint64_t b)
    void fc_prefetch(const void* p)
    uint64_t fc_quotes16(const uint8_t* src)
    uint64_t fc_special16(uint8_t* dst, const uint8_t* src)
    uint64_t fc_high16(const uint8_t* src)
    uint8_t* fc_put_escape(uint8_t* dst, uint8_t c)
    uint8_t* fc_escape(uint8_t* dst, const uint8_t* src, size_t n, bint sparse)
    size_t fc_copy_canonical(uint8_t* dst, const uint8_t* src, size_t n, uint64_t* high)
    size_t fc_numbers(const uint8_t* src, size_t n)
