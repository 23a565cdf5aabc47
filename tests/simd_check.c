/* Compares ext/simd.h with byte-at-a-time code, on random strings. scripts/check-simd runs it. */
#include <assert.h>
#include <stdio.h>
#include <stdlib.h>

#include "simd.h"

static uint8_t in[1024], out[8192], expected[8192];

static int is_special(uint8_t c) { return c < 32 || c == '"' || c == '\\'; }

static void check_masks(void) {
    uint64_t special = 0, high = 0, quotes = 0;
    for (int i = 0; i < 16; i++) {
        special |= is_special(in[i]) << i;
        high |= (in[i] >> 7) << i;
        quotes |= (in[i] == '"') << i;
    }
    assert(fc_special16(out, in) == special && !memcmp(out, in, 16));
    assert(fc_high16(in) == high && fc_quotes16(in) == quotes);
}

static void check_escape(size_t n) {
    uint8_t *end = expected;
    for (size_t i = 0; i < n; i++) {
        if (is_special(in[i])) end = fc_put_escape(end, in[i]);
        else *end++ = in[i];
    }
    assert(fc_escape(out, in, n, rand() % 2) - out == end - expected && !memcmp(out, expected, end - expected));
}

static void check_copy(size_t n) {
    size_t i = 0, blocks = n / 64 * 64;
    uint64_t high = 0, any_high = 0;
    while (i < blocks && in[i] >= 32 && in[i] != '"') {
        if (in[i] == '\\' && (i + 1 == blocks || !memchr("\"\\nrt", in[i + 1], 5))) break;
        any_high |= in[i] >> 7;
        i += 1 + (in[i] == '\\');
    }
    assert(fc_copy_canonical(out, in, n, &high) == i && !memcmp(out, in, i) && (high || !any_high));
}

static const char *past_digits(const char *at) { return strspn(at, "0123456789") ? at + strspn(at, "0123456789") : NULL; }

/* The end of a valid number and its comma, or NULL. */
static const char *past_number(const char *at) {
    at += strspn(at, " \n");
    at += *at == '-';
    at = *at == '0' ? at + 1 : past_digits(at);
    if (at && *at == '.') at = past_digits(at + 1);
    if (at && *at == 'e') at = past_digits(at + 1 + (at[1] == '-' || at[1] == '+'));
    return at && *at == ',' ? at + 1 : NULL;
}

static void check_numbers(void) {
    static const char *numbers[] = {"0,", "-0.0123456,", "\n  12,", "1e-05,", "-10.5e+20,", "0e0,"};
    char *text = (char *)in;
    for (*text = 0; strlen(text) < 400;) strcat(text, numbers[rand() % 6]);
    for (int i = rand() % 3; i; i--) text[rand() % 400] = rand() % 9 ? "09-+.e, /:"[rand() % 10] : rand();
    size_t length = fc_numbers(in, 400);
    const char *at = text;
    while (at && at < text + length) at = past_number(at);
    assert(at == text + length);
    while (past_number(at)) at = past_number(at);
    assert(at < text + length + 64 || length + 64 > 400); /* it stops only near a fault */
}

int main(int argc, char **argv) {
    static const char *pieces[] = {"\\n", "\\\\", "\\\"", "\\t", "\\u", "\\", "\"", "\n", "\x01", "\xc3\xa9"};
    for (int round = 0; round < 100000; round++) {
        size_t n = rand() % 400, kinds = 1 + rand() % 10, rarity = 1 + rand() % 60;
        for (size_t i = 0; i < n + 128; i++) {
            const char *piece = rand() % rarity ? "" : pieces[rand() % kinds];
            in[i] = rand() % 500 ? 'a' + rand() % 26 : rand();
            if (*piece) memcpy(in + i, piece, strlen(piece)), i += strlen(piece) - 1;
        }
        check_masks();
        check_escape(n);
        check_copy(n);
        check_numbers();
    }
    printf("%s (baseline %s): ok\n", argc > 1 ? argv[1] : "", FC_BASELINE);
}
