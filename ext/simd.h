/* Vector scanning of JSON strings and numbers.
 *
 * Each instruction set supplies primitives that say which of a block's bytes matter, and may
 * copy it. The loops at the end are written once over those primitives. AVX2 and AVX-512
 * are chosen at run time; SSE2 and NEON are part of their architectures. FASTCACHE_PORTABLE
 * selects plain C.
 */
#ifndef FASTCACHE_SIMD_H
#define FASTCACHE_SIMD_H

#include <stddef.h>
#include <stdint.h>
#include <string.h>

#ifdef _MSC_VER
#include <intrin.h>
#include <stdlib.h>
#define FC_INLINE static __forceinline
FC_INLINE unsigned fc_lowest_bit(uint64_t x) { unsigned long i; _BitScanForward64(&i, x); return i; }
FC_INLINE unsigned fc_highest_bit(uint64_t x) { unsigned long i; _BitScanReverse64(&i, x); return i; }
#define fc_swap_bytes _byteswap_uint64
#define fc_multiply_high __umulh
#define fc_prefetch(p) ((void)0)
#else
#define FC_INLINE static inline __attribute__((always_inline))
#define fc_lowest_bit(x) ((unsigned)__builtin_ctzll(x))
#define fc_highest_bit(x) (63u - (unsigned)__builtin_clzll(x))
#define fc_swap_bytes __builtin_bswap64
#define fc_multiply_high(a, b) ((uint64_t)((unsigned __int128)(a) * (b) >> 64))
#define fc_prefetch __builtin_prefetch
#endif

#if defined(__BYTE_ORDER__) && __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "the compiled core needs a little-endian machine"
#endif

/* One bit for each byte of a block. `letter` marks n, r and t, the common short escapes. */
typedef struct { uint64_t quote, backslash, control, letter, high; } fc_masks;

#if !defined(FASTCACHE_PORTABLE) && (defined(__x86_64__) || defined(_M_X64))
#include <immintrin.h>
#define FC_BASELINE "sse2"
typedef __m128i fc_vector;
#define fc_load(p) _mm_loadu_si128((const __m128i *)(p))
#define fc_equal(v, c) _mm_cmpeq_epi8(v, _mm_set1_epi8(c))
#define fc_control(v) _mm_cmpeq_epi8(_mm_min_epu8(v, _mm_set1_epi8(31)), v)
#define fc_digit(v) _mm_cmplt_epi8(_mm_add_epi8(v, _mm_set1_epi8(80)), _mm_set1_epi8(-118)) /* '0' is -128 */
#define fc_or _mm_or_si128
#define fc_top_bits(v) ((uint64_t)_mm_movemask_epi8(v))
#ifdef __GNUC__
#define FC_AVX2 static inline __attribute__((target("avx2")))
#endif

#elif !defined(FASTCACHE_PORTABLE) && (defined(__aarch64__) || defined(_M_ARM64))
#include <arm_neon.h>
#define FC_BASELINE "neon"
typedef uint8x16_t fc_vector;
#define fc_load vld1q_u8
#define fc_equal(v, c) vceqq_u8(v, vdupq_n_u8(c))
#define fc_control(v) vcltq_u8(v, vdupq_n_u8(32))
#define fc_digit(v) vcltq_u8(vsubq_u8(v, vdupq_n_u8('0')), vdupq_n_u8(10))
#define fc_or vorrq_u8
FC_INLINE uint64_t fc_top_bits(fc_vector v) {
    /* Shift-and-accumulate folds the top bits of 2, then 4, then 8 neighbours into one byte. */
    uint16x8_t a = vreinterpretq_u16_u8(vshrq_n_u8(v, 7));
    uint32x4_t b = vreinterpretq_u32_u16(vsraq_n_u16(a, a, 7));
    uint64x2_t c = vreinterpretq_u64_u32(vsraq_n_u32(b, b, 14));
    uint8x16_t d = vreinterpretq_u8_u64(vsraq_n_u64(c, c, 28));
    return vgetq_lane_u8(d, 0) | (uint64_t)vgetq_lane_u8(d, 8) << 8;
}

#else
#define FC_BASELINE "portable"
typedef struct { uint8_t byte[16]; } fc_vector;
#define FC_EACH(expression) \
    fc_vector r; for (int i = 0; i < 16; i++) r.byte[i] = (uint8_t)(expression); return r
FC_INLINE fc_vector fc_load(const uint8_t *p) { FC_EACH(p[i]); }
FC_INLINE fc_vector fc_equal(fc_vector v, uint8_t c) { FC_EACH(-(v.byte[i] == c)); }
FC_INLINE fc_vector fc_control(fc_vector v) { FC_EACH(-(v.byte[i] < 32)); }
FC_INLINE fc_vector fc_digit(fc_vector v) { FC_EACH(-(v.byte[i] >= '0' && v.byte[i] <= '9')); }
FC_INLINE fc_vector fc_or(fc_vector a, fc_vector b) { FC_EACH(a.byte[i] | b.byte[i]); }
FC_INLINE uint64_t fc_top_bits(fc_vector v) {
    const uint64_t tops = 0x8080808080808080u, gather = 0x0002040810204081u;
    uint64_t half[2];
    memcpy(half, v.byte, 16);
    return (half[0] & tops) * gather >> 56 | ((half[1] & tops) * gather >> 56) << 8;
}
#endif

/* Copy 16 bytes and mark those that a JSON string must escape. */
FC_INLINE uint64_t fc_special16(uint8_t *dst, const uint8_t *src) {
    fc_vector v = fc_load(src);
    memcpy(dst, &v, 16);
    return fc_top_bits(fc_or(fc_or(fc_equal(v, '"'), fc_equal(v, '\\')), fc_control(v)));
}

/* Mark the bytes, of 16, that are not ASCII. */
FC_INLINE uint64_t fc_high16(const uint8_t *src) { return fc_top_bits(fc_load(src)); }

FC_INLINE uint64_t fc_quotes16(const uint8_t *src) { return fc_top_bits(fc_equal(fc_load(src), '"')); }

static inline uint64_t fc_special64(uint8_t *dst, const uint8_t *src) {
    uint64_t mask = 0;
    for (int i = 0; i < 64; i += 16) mask |= fc_special16(dst + i, src + i) << i;
    return mask;
}

static inline fc_masks fc_classify64(uint8_t *dst, const uint8_t *src) {
    fc_masks m = {0, 0, 0, 0, 0};
    for (int i = 0; i < 64; i += 16) {
        fc_vector v = fc_load(src + i);
        memcpy(dst + i, &v, 16);
        m.quote |= fc_top_bits(fc_equal(v, '"')) << i;
        m.backslash |= fc_top_bits(fc_equal(v, '\\')) << i;
        m.control |= fc_top_bits(fc_control(v)) << i;
        m.letter |= fc_top_bits(fc_or(fc_or(fc_equal(v, 'n'), fc_equal(v, 'r')), fc_equal(v, 't'))) << i;
        m.high |= fc_top_bits(v) << i;
    }
    return m;
}

#ifdef FC_AVX2
#define fc_equal32(v, c) _mm256_cmpeq_epi8(v, _mm256_set1_epi8(c))
#define fc_control32(v) _mm256_cmpeq_epi8(_mm256_min_epu8(v, _mm256_set1_epi8(31)), v)
#define fc_top_bits32(v) ((uint64_t)(uint32_t)_mm256_movemask_epi8(v))

FC_AVX2 __m256i fc_copy32(uint8_t *dst, const uint8_t *src) {
    __m256i v = _mm256_loadu_si256((const __m256i *)src);
    _mm256_storeu_si256((__m256i *)dst, v);
    return v;
}

FC_AVX2 uint64_t fc_special64_avx2(uint8_t *dst, const uint8_t *src) {
    uint64_t mask = 0;
    for (int i = 0; i < 64; i += 32) {
        __m256i v = fc_copy32(dst + i, src + i);
        mask |= fc_top_bits32(fc_equal32(v, '"') | fc_equal32(v, '\\') | fc_control32(v)) << i;
    }
    return mask;
}

FC_AVX2 fc_masks fc_classify64_avx2(uint8_t *dst, const uint8_t *src) {
    fc_masks m = {0, 0, 0, 0, 0};
    for (int i = 0; i < 64; i += 32) {
        __m256i v = fc_copy32(dst + i, src + i);
        m.quote |= fc_top_bits32(fc_equal32(v, '"')) << i;
        m.backslash |= fc_top_bits32(fc_equal32(v, '\\')) << i;
        m.control |= fc_top_bits32(fc_control32(v)) << i;
        m.letter |= fc_top_bits32(fc_equal32(v, 'n') | fc_equal32(v, 'r') | fc_equal32(v, 't')) << i;
        m.high |= fc_top_bits32(v) << i;
    }
    return m;
}
#endif

/* The classes of byte in a list of numbers. Other white space ends the fast path. */
typedef struct { uint64_t digit, zero, minus, plus, point, exponent, comma, space; } fc_numerals;

#define FC_NUMERALS(n, equal, is_digit, v, shift) \
    n.digit |= (is_digit) << shift, n.zero |= equal(v, '0') << shift; \
    n.minus |= equal(v, '-') << shift, n.plus |= equal(v, '+') << shift; \
    n.point |= equal(v, '.') << shift, n.exponent |= equal(v, 'e') << shift; \
    n.comma |= equal(v, ',') << shift, n.space |= (equal(v, ' ') | equal(v, '\n')) << shift
#define fc_mark16(v, c) fc_top_bits(fc_equal(v, c))
#define fc_mark32(v, c) fc_top_bits32(fc_equal32(v, c))

static inline fc_numerals fc_numerals64(const uint8_t *src) {
    fc_numerals n = {0, 0, 0, 0, 0, 0, 0, 0};
    for (int i = 0; i < 64; i += 16) {
        fc_vector v = fc_load(src + i);
        FC_NUMERALS(n, fc_mark16, fc_top_bits(fc_digit(v)), v, i);
    }
    return n;
}

#ifdef FC_AVX2
FC_AVX2 fc_numerals fc_numerals64_avx2(const uint8_t *src) {
    fc_numerals n = {0, 0, 0, 0, 0, 0, 0, 0};
    for (int i = 0; i < 64; i += 32) {
        __m256i v = _mm256_loadu_si256((const __m256i *)(src + i));
        __m256i digit = _mm256_cmpgt_epi8(_mm256_set1_epi8(-118), _mm256_add_epi8(v, _mm256_set1_epi8(80)));
        FC_NUMERALS(n, fc_mark32, fc_top_bits32(digit), v, i);
    }
    return n;
}
#endif

/* Write the canonical escape of a quote, a backslash or a control character. */
FC_INLINE uint8_t *fc_put_escape(uint8_t *dst, uint8_t c) {
    static const char letters[93] = {
        ['\b'] = 'b', ['\t'] = 't', ['\n'] = 'n', ['\f'] = 'f', ['\r'] = 'r', ['"'] = '"', ['\\'] = '\\'};
    dst[0] = '\\';
    if ((dst[1] = (uint8_t)letters[c])) return dst + 2;
    memcpy(dst + 1, "u00", 3);
    dst[4] = (uint8_t)('0' + (c >> 4));
    dst[5] = (uint8_t)"0123456789abcdef"[c & 15];
    return dst + 6;
}

/* Escape n bytes of UTF-8. May read and write up to 128 bytes past the ends. */
FC_INLINE uint8_t *fc_escape_loop(uint8_t *dst, const uint8_t *src, size_t n,
                                  uint64_t (*special)(uint8_t *, const uint8_t *)) {
    for (size_t width; n; src += width, n -= width) {
        uint64_t mask = special(dst, src);
        size_t done = 0;
        width = n < 64 ? n : 64;
        for (mask &= ~(uint64_t)0 >> (64 - width); mask; mask &= mask - 1) {
            size_t at = fc_lowest_bit(mask);
            dst = fc_put_escape(dst + (at - done), src[at]);
            done = at + 1;
            special(dst, src + done); /* for its copy */
        }
        dst += width - done;
    }
    return dst;
}

/* Copy whole blocks of a JSON string's text for as long as it is canonical as written, and
 * return how many bytes that was. It never stops inside an escape. `high` becomes non-zero if
 * those bytes may need a UTF-8 check. The escaped bytes are found without branches, by the carry
 * method of Langdale and Lemire, "Parsing Gigabytes of JSON per Second" (2019). */
FC_INLINE size_t fc_copy_loop(uint8_t *dst, const uint8_t *src, size_t n, uint64_t *high,
                              fc_masks (*classify)(uint8_t *, const uint8_t *)) {
    const uint64_t odd = 0xAAAAAAAAAAAAAAAAu;
    uint64_t open = 0, seen = 0; /* open: the block before ended with an escape's backslash */
    size_t i = 0;
    for (; n - i >= 64; i += 64) {
        fc_masks m = classify(dst + i, src + i);
        uint64_t runs = m.backslash & ~open;
        uint64_t parity = ((runs << 1 | odd) - runs) ^ odd;
        uint64_t escaped = parity ^ (m.backslash | open);
        uint64_t stop = m.control | (m.quote & ~escaped) | (escaped & ~(m.quote | m.backslash | m.letter));
        seen |= m.high;
        if (stop) {
            i += fc_lowest_bit(stop);
            open = escaped >> fc_lowest_bit(stop) & 1;
            break;
        }
        open = (parity & m.backslash) >> 63;
    }
    *high |= seen;
    return i - open;
}

/* Return the length of a run of valid numbers, each followed by its comma. It may stop early.
 * A marker bit starts at each number, and all of them step through the grammar together: adding a
 * class's mask to the markers carries each one past its run of that class, as in Cameron and others,
 * "Parallel Scanning with Bitstream Addition" (2011). */
#define fc_past(markers, run) (((markers) + (run)) & ~(run))
FC_INLINE size_t fc_numbers_loop(const uint8_t *src, size_t n, fc_numerals (*classify)(const uint8_t *)) {
    size_t i = 0;
    while (n - i >= 64) {
        fc_numerals m = classify(src + i);
        if (!m.comma) break;
        unsigned last = fc_highest_bit(m.comma);
        uint64_t at = fc_past((m.comma << 1 | 1) & ~(uint64_t)0 >> (63 - last), m.space), next;
        at += at & m.minus;
        uint64_t bad = (at & ~m.digit) | ((at & m.zero) << 1 & m.digit);
        at = fc_past(at, m.digit);
        next = (at & m.point) << 1;
        bad |= next & ~m.digit;
        at = (at & ~m.point) | fc_past(next, m.digit);
        next = (at & m.exponent) << 1;
        next += next & (m.minus | m.plus);
        bad |= next & ~m.digit;
        at = (at & ~m.exponent) | fc_past(next, m.digit);
        if (bad || at != m.comma) break;
        i += last + 1;
    }
    return i;
}

#ifdef FC_AVX2
FC_AVX2 size_t fc_numbers_avx2(const uint8_t *src, size_t n) {
    return fc_numbers_loop(src, n, fc_numerals64_avx2);
}

FC_AVX2 uint8_t *fc_escape_avx2(uint8_t *dst, const uint8_t *src, size_t n) {
    return fc_escape_loop(dst, src, n, fc_special64_avx2);
}

/* With no branch for each escape: put a backslash before every byte, then keep the wanted ones. */
static inline __attribute__((target("avx512vbmi2,avx512bw,avx512vl,bmi2,popcnt")))
uint8_t *fc_escape_avx512(uint8_t *dst, const uint8_t *src, size_t n) {
    const __m256i letters = _mm256_broadcastsi128_si256(_mm_set_epi64x('b' | 't' << 8 | 'n' << 16 | (int64_t)'f' << 32 | (int64_t)'r' << 40, 0));
    for (size_t at = 0; at < n; at += 32) {
        unsigned width = n - at < 32 ? (unsigned)(n - at) : 32;
        __m256i v = _mm256_loadu_si256((const __m256i *)(src + at));
        __mmask32 control = _mm256_cmplt_epu8_mask(v, _mm256_set1_epi8(32));
        __mmask32 quoted = _mm256_cmpeq_epi8_mask(v, _mm256_set1_epi8('"')) | _mm256_cmpeq_epi8_mask(v, _mm256_set1_epi8('\\'));
        v = _mm256_mask_shuffle_epi8(v, control, letters, _mm256_min_epu8(v, _mm256_set1_epi8(15)));
        if (_bzhi_u32(_mm256_testn_epi8_mask(v, v), width)) { /* a control character with no letter */
            dst = fc_escape_avx2(dst, src + at, width);
            continue;
        }
        uint64_t keep = _bzhi_u64(_pdep_u64(control | quoted, 0x5555555555555555u) | 0xAAAAAAAAAAAAAAAAu, 2 * width);
        __m512i pairs = _mm512_slli_epi16(_mm512_cvtepu8_epi16(v), 8) | _mm512_set1_epi16('\\');
        _mm512_storeu_si512(dst, _mm512_mask_compress_epi8(pairs, keep, pairs));
        dst += __builtin_popcountll(keep);
    }
    return dst;
}

FC_AVX2 size_t fc_copy_avx2(uint8_t *dst, const uint8_t *src, size_t n, uint64_t *high) {
    return fc_copy_loop(dst, src, n, high, fc_classify64_avx2);
}
#endif

/* `sparse` is a hint that there is little to escape, where branches are cheaper than none. */
static inline uint8_t *fc_escape(uint8_t *dst, const uint8_t *src, size_t n, int sparse) {
#ifdef FC_AVX2
    if (!sparse && __builtin_cpu_supports("avx512vbmi2")) return fc_escape_avx512(dst, src, n);
    if (__builtin_cpu_supports("avx2")) return fc_escape_avx2(dst, src, n);
#endif
    return fc_escape_loop(dst, src, n, fc_special64);
}

static inline size_t fc_copy_canonical(uint8_t *dst, const uint8_t *src, size_t n, uint64_t *high) {
#ifdef FC_AVX2
    if (__builtin_cpu_supports("avx2")) return fc_copy_avx2(dst, src, n, high);
#endif
    return fc_copy_loop(dst, src, n, high, fc_classify64);
}

static inline size_t fc_numbers(const uint8_t *src, size_t n) {
#ifdef FC_AVX2
    if (__builtin_cpu_supports("avx2")) return fc_numbers_avx2(src, n);
#endif
    return fc_numbers_loop(src, n, fc_numerals64);
}

#endif
