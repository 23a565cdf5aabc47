from libc.stdint cimport int64_t, uint32_t


cdef extern from "refcount.h":
    pass

cdef extern from "sync.h" nogil:
    ctypedef int fc_lock
    enum: FC_STRIPES
    const double FC_COARSE_LAG

    int fc_stripe()
    void fc_acquire(fc_lock* lock)
    void fc_release(fc_lock* lock)
    void fc_acquire_write(fc_lock* lock)
    int fc_acquire_read(fc_lock* lock)
    void fc_release_read(int stripe)
    void fc_add(int64_t* counter, int64_t n)
    uint32_t fc_peek(uint32_t* p)
    void fc_poke(uint32_t* p, uint32_t value)
    void* fc_swap(void** slot, void* value)
    double fc_now()
    double fc_coarse_now()
    void fc_expect_to_fill(char* start, size_t size)
