/* The range coder of docs/format.md. */
#ifndef RANGE_H
#define RANGE_H

#include "work.h"

#define CERTAIN 65536
#define LOOKAHEAD 3

typedef struct {
    Bytes data;
    uint64_t value, range, place;
    bool is_cut, is_faulty;
} Range;

static inline uint64_t next_byte(Range *coder) {
    return coder->place++ < coder->data.size ? coder->data.data[coder->place - 1] : 0;
}

static inline Range range_of(Bytes data, bool is_cut) {
    Range coder = {.data = data, .range = UINT64_C(1) << 32, .is_cut = is_cut};
    for (int n = 0; n < 4; n++) {
        coder.value = coder.value << 8 | next_byte(&coder);
    }
    return coder;
}

static inline void narrow(Range *coder, uint64_t start, uint64_t width) {
    coder->value -= start;
    for (; width < 1 << 24; width <<= 8) {
        coder->value = coder->value << 8 | next_byte(coder);
    }
    coder->range = width;
}

static inline int decode_bit(Range *coder, int64_t probability) {
    uint64_t split = coder->range * (uint64_t)probability >> 16;
    bool yes = coder->value < split;
    narrow(coder, yes ? 0 : split, yes ? split : coder->range - split);
    return yes;
}

static inline int64_t decode_bits(Range *coder, int count) {
    int64_t number = 0;
    while (count--) {
        number = 2 * number + decode_bit(coder, CERTAIN / 2);
    }
    return number;
}

static inline int64_t decode_golomb(Range *coder) {
    int length = 0;
    while (decode_bit(coder, CERTAIN / 2)) {
        if (++length > 26) return coder->is_faulty = true, 0;
    }
    return (INT64_C(1) << length) + decode_bits(coder, length) - 1;
}

/* `order` is at most 32. */
static inline int64_t decode_number(Range *coder, int order) {
    int64_t high = decode_golomb(coder);
    return high << order | decode_bits(coder, order);
}

static inline int64_t decode_signed(Range *coder, int order) {
    int64_t folded = decode_number(coder, order);
    return folded % 2 ? -(folded + 1) / 2 : folded / 2;
}

/* `totals` rises, and has `count + 1` entries. */
static inline int decode_symbol(Range *coder, const uint32_t *totals, int count) {
    uint64_t total = totals[count], reached = ((coder->value + 1) * total - 1) / coder->range;
    int symbol = 0;
    for (int n = 1; n < count; n++) {
        symbol += totals[n] <= reached;
    }
    uint64_t start = coder->range * totals[symbol] / total;
    narrow(coder, start, coder->range * totals[symbol + 1] / total - start);
    return symbol;
}

/* Whether the bits so far may rest on bytes that were cut off. */
static inline bool has_run_out(const Range *coder) {
    return coder->is_faulty || (coder->is_cut && coder->place > coder->data.size);
}

static inline void check_range(Work *work, const Range *coder) {
    if (!coder->is_cut && (coder->is_faulty || coder->place > coder->data.size + LOOKAHEAD)) {
        fail_damaged(work, "its payload does not fit its header");
    }
}

static inline void end_range(Work *work, const Range *coder) {
    check_range(work, coder);
    if (!coder->is_cut && coder->place != coder->data.size + LOOKAHEAD) {
        fail_damaged(work, "its payload has bytes left over");
    }
}

#endif
