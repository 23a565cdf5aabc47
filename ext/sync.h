/* Locks, relaxed accesses, clocks and pages.
 *
 * No Python code runs under these locks, so with a GIL they compile to nothing. Without one they
 * spin. A waiting thread stays attached to the interpreter, so a stop-the-world pause (garbage
 * collection, fork) never finds a lock held.
 *
 * A shard's lock lets readers in without writing to a shared cache line: a reader names the lock
 * in its own thread's slot, and a writer waits until no slot names it.
 */
#ifndef FASTCACHE_SYNC_H
#define FASTCACHE_SYNC_H

#include <Python.h>
#include <time.h>

typedef int fc_lock;

#ifdef Py_GIL_DISABLED
#ifdef _WIN32
#include <windows.h>
#define FC_THREAD_LOCAL __declspec(thread)
#define fc_yield SwitchToThread
#else
#include <sched.h>
#define FC_THREAD_LOCAL _Thread_local
#define fc_yield sched_yield
#endif

#define FC_STRIPES 32
static int fc_threads_seen;
static FC_THREAD_LOCAL int fc_own_stripe = -1;
static struct { char before[64]; void *lock; char after[56]; } fc_readers[FC_STRIPES];

/* This thread's index into per-thread data. Threads may share one. Each module counts its own. */
static inline int fc_stripe(void) {
    if (fc_own_stripe < 0) fc_own_stripe = (unsigned)_Py_atomic_add_int(&fc_threads_seen, 1) % FC_STRIPES;
    return fc_own_stripe;
}

#define FC_SPIN_WHILE(condition) for (unsigned spins = 0; condition;) if (++spins > 500) fc_yield()

static inline void fc_acquire(fc_lock *lock) {
    FC_SPIN_WHILE(_Py_atomic_load_int_relaxed(lock) || _Py_atomic_exchange_int(lock, 1));
}

static inline void fc_release(fc_lock *lock) { _Py_atomic_store_int_release(lock, 0); }

static inline void fc_acquire_write(fc_lock *lock) {
    fc_acquire(lock);
    unsigned seen = (unsigned)_Py_atomic_load_int(&fc_threads_seen);
    for (unsigned i = 0; i < seen && i < FC_STRIPES; i++)
        FC_SPIN_WHILE(_Py_atomic_load_ptr(&fc_readers[i].lock) == lock);
}

static inline void fc_release_read(int stripe) { _Py_atomic_store_ptr_release(&fc_readers[stripe].lock, NULL); }

static inline int fc_try_read(fc_lock *lock, int stripe) {
    void *vacant = NULL;
    if (!_Py_atomic_compare_exchange_ptr(&fc_readers[stripe].lock, &vacant, lock)) return 0;
    if (!_Py_atomic_load_int(lock)) return 1;
    fc_release_read(stripe);
    return 0;
}

static inline int fc_acquire_read(fc_lock *lock) {
    int stripe = fc_stripe();
    FC_SPIN_WHILE(_Py_atomic_load_int_relaxed(lock) || !fc_try_read(lock, stripe));
    return stripe;
}

#define fc_add(counter, n) ((void)_Py_atomic_add_int64(counter, n))
#define fc_peek _Py_atomic_load_uint32_relaxed
#define fc_poke _Py_atomic_store_uint32_relaxed
#define fc_swap _Py_atomic_exchange_ptr

#else
#define FC_STRIPES 1
#define fc_stripe() 0
#define fc_acquire(lock) ((void)0)
#define fc_release(lock) ((void)0)
#define fc_acquire_write(lock) ((void)0)
#define fc_acquire_read(lock) 0
#define fc_release_read(stripe) ((void)(stripe))
#define fc_add(counter, n) ((void)(*(counter) += (n)))
#define fc_peek(p) (*(p))
#define fc_poke(p, value) ((void)(*(p) = (value)))
static inline void *fc_swap(void **slot, void *value) {
    void *old = *slot;
    *slot = value;
    return old;
}
#endif

/* Faulting in a huge new buffer page by page takes longer than filling it. */
#ifdef __linux__
#include <sys/mman.h>
static inline void fc_expect_to_fill(char *start, size_t size) {
    const size_t page = 1 << 21, skipped = -(uintptr_t)start % page;
    if (size >= 8 * page) madvise(start + skipped, (size - skipped) / page * page, MADV_HUGEPAGE);
}
#else
#define fc_expect_to_fill(start, size) ((void)0)
#endif

/* fc_now is time.perf_counter(). fc_coarse_now is cheaper, and behind by at most FC_COARSE_LAG. */
#define FC_COARSE_LAG 0.05

#ifdef __linux__
static inline double fc_read_clock(clockid_t clock) {
    struct timespec t;
    clock_gettime(clock, &t);
    return (double)((int64_t)t.tv_sec * 1000000000 + t.tv_nsec) * 1e-9;
}
#define fc_now() fc_read_clock(CLOCK_MONOTONIC)
#define fc_coarse_now() fc_read_clock(CLOCK_MONOTONIC_COARSE)
#elif PY_VERSION_HEX >= 0x030D0000
static inline double fc_now(void) {
    PyTime_t t;
    PyTime_PerfCounterRaw(&t);
    return (double)t * 1e-9;
}
#define fc_coarse_now fc_now
#else
#define fc_now() ((double)_PyTime_GetPerfCounter() * 1e-9)
#define fc_coarse_now fc_now
#endif

#endif
