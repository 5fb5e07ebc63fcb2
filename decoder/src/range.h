/* The decoder of "The range coder" in docs/format.md.
 *
 * - Decoding never fails. Bytes past the end read as zeros, and an impossible code only sets a
 *   flag. So a caller calls `check_range_decoder` now and then, and `finish_range_decoder` at the
 *   end.
 * - The decoder reads ahead. A whole stream ends when exactly three bytes past its end have been
 *   read.
 * - The range is between 2^24 and 2^32, and is held in 64 bits so that no product overflows. */
#ifndef RANGE_H
#define RANGE_H

#include "work.h"

/* A probability is a whole number that stands for itself over 2^16. */
#define PROBABILITY_BITS 16
#define PROBABILITY_ONE (1 << PROBABILITY_BITS)

/* A range that is narrower than this is widened by reading another byte. */
#define MIN_RANGE (1 << 24)
#define LOOKAHEAD_BYTES 3
#define MAX_GOLOMB_LENGTH 26

/* A cursor in a range-coded stream. */
typedef struct {
    Bytes data;
    uint64_t value; /* This is the code's offset within the range. */
    uint64_t range;
    uint64_t position; /* This many bytes have been read, counting those past the end. */
    bool is_cut;       /* The data may be only the start of the stream. */
    bool is_faulty;    /* An impossible code has been met. */
} RangeDecoder;

/* Shifts the stream's next byte into the value, or a zero if it has ended. */
static inline void shift_in_byte(RangeDecoder *coder) {
    uint8_t byte = coder->position < coder->data.size ? coder->data.data[coder->position] : 0;
    coder->position++;
    coder->value = coder->value << 8 | byte;
}

/* Returns a decoder at the start of a stream. */
static inline RangeDecoder start_range_decoder(Bytes data, bool is_cut) {
    RangeDecoder coder = {.data = data, .range = UINT64_C(1) << 32, .is_cut = is_cut};
    for (int n = 0; n < 4; n++) {
        shift_in_byte(&coder);
    }
    return coder;
}

/* Narrows the range to the `width` values from `start`, and reads bytes until it is wide again. */
static inline void narrow_range(RangeDecoder *coder, uint64_t start, uint64_t width) {
    coder->value -= start;
    for (; width < MIN_RANGE; width <<= 8) {
        shift_in_byte(coder);
    }
    coder->range = width;
}

/* Decodes one bit, given the probability that it is 1, from 1 to 65,535. */
static inline int decode_bit(RangeDecoder *coder, int64_t probability) {
    uint64_t split = coder->range * (uint64_t)probability >> PROBABILITY_BITS;
    bool is_one = coder->value < split;
    narrow_range(coder, is_one ? 0 : split, is_one ? split : coder->range - split);
    return is_one;
}

/* Decodes a number of `count` equally likely bits, the highest first. */
static inline int64_t decode_bits(RangeDecoder *coder, int count) {
    int64_t number = 0;
    for (int n = 0; n < count; n++) {
        number = 2 * number + decode_bit(coder, PROBABILITY_ONE / 2);
    }
    return number;
}

/* Decodes an Exp-Golomb code. One that is too long marks the decoder as faulty, and gives 0. */
static inline int64_t decode_golomb(RangeDecoder *coder) {
    int length = 0;
    while (decode_bit(coder, PROBABILITY_ONE / 2)) {
        length++;
        if (length > MAX_GOLOMB_LENGTH) {
            coder->is_faulty = true;
            return 0;
        }
    }
    return (INT64_C(1) << length) + decode_bits(coder, length) - 1;
}

/* Decodes a number whose lowest `order` bits, at most 32, follow an Exp-Golomb code of the rest. */
static inline int64_t decode_number(RangeDecoder *coder, int order) {
    int64_t high_bits = decode_golomb(coder);
    return high_bits << order | decode_bits(coder, order);
}

/* Decodes a number as `decode_number` does, and unfolds 0, 1, 2, 3, ... to 0, -1, 1, -2, ... */
static inline int64_t decode_signed(RangeDecoder *coder, int order) {
    int64_t folded = decode_number(coder, order);
    return folded % 2 ? -(folded + 1) / 2 : folded / 2;
}

/* Decodes one of `count` symbols. `cumulative[s]` is the total frequency of those before `s`. It
 * has `count + 1` entries, and rises strictly. */
static inline int decode_symbol(RangeDecoder *coder, const uint32_t *cumulative, int count) {
    uint64_t total = cumulative[count];
    /* This is the largest cumulative frequency whose share of the range is at most the value. */
    uint64_t reached = ((coder->value + 1) * total - 1) / coder->range;
    int symbol = 0;
    for (int n = 1; n < count; n++) {
        symbol += cumulative[n] <= reached;
    }
    uint64_t start = coder->range * cumulative[symbol] / total;
    uint64_t stop = coder->range * cumulative[symbol + 1] / total;
    narrow_range(coder, start, stop - start);
    return symbol;
}

/* Returns whether what was last decoded may rest on bytes that were cut off, or on a faulty code.
 */
static inline bool has_run_out(const RangeDecoder *coder) {
    return coder->is_faulty || (coder->is_cut && coder->position > coder->data.size);
}

/* Fails if a stream that should be whole has been overrun, or has held an impossible code. */
static inline void check_range_decoder(Work *work, const RangeDecoder *coder) {
    if (!coder->is_cut &&
        (coder->is_faulty || coder->position > coder->data.size + LOOKAHEAD_BYTES)) {
        fail_damaged(work, "its payload does not fit its header");
    }
}

/* Fails unless a stream that should be whole has been used up exactly. */
static inline void finish_range_decoder(Work *work, const RangeDecoder *coder) {
    check_range_decoder(work, coder);
    if (!coder->is_cut && coder->position != coder->data.size + LOOKAHEAD_BYTES) {
        fail_damaged(work, "its payload has bytes left over");
    }
}

#endif
