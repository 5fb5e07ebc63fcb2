/* Reading fields and bits from the front of some bytes. Reading past their end is damage. */
#ifndef BYTES_H
#define BYTES_H

#include "work.h"

#if __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "Samples and tensors are read in place, which needs a little-endian machine."
#endif

static inline Bytes bytes_of(Work *work, Bytes *from, uint64_t count) {
    if (count > from->size) damaged(work, "it ends too soon");
    Bytes front = {from->data, (size_t)count};
    if (count) *from = (Bytes){from->data + count, from->size - (size_t)count};
    return front;
}

/* Of up to eight bytes, the lowest first. */
static inline uint64_t little(const uint8_t *data, size_t count) {
    uint64_t number = 0;
    while (count--) number = number << 8 | data[count];
    return number;
}

static inline uint64_t big(const uint8_t *data, size_t count) {
    uint64_t number = 0;
    for (size_t n = 0; n < count; n++) number = number << 8 | data[n];
    return number;
}

static inline uint64_t little_of(Work *work, Bytes *from, size_t count) {
    return little(bytes_of(work, from, count).data, count);
}

static inline int byte_of(Work *work, Bytes *from) { return (int)little_of(work, from, 1); }

static inline double double_of(Work *work, Bytes *from) {
    double number;
    memcpy(&number, bytes_of(work, from, 8).data, 8);
    return number;
}

static inline int64_t varint_of(Work *work, Bytes *from) {
    int64_t number = 0;
    for (int shift = 0; shift < 56; shift += 7) {
        int64_t byte = byte_of(work, from);
        number |= (byte & 127) << shift;
        if (byte < 128) return number;
    }
    damaged(work, "a number in it is too long");
}

static inline int varint_up_to(Work *work, Bytes *from, int limit) {
    int64_t number = varint_of(work, from);
    if (number > limit) damaged(work, "a number in it is impossible");
    return (int)number;
}

static inline Bytes framed_of(Work *work, Bytes *from) {
    return bytes_of(work, from, (uint64_t)varint_of(work, from));
}

static inline double amount_of(Work *work, Bytes *from) {
    int64_t number = varint_of(work, from);
    return number == 1 ? double_of(work, from) : (double)(number / 2);
}

static inline bool starts_with(Bytes data, const char *start, size_t count) {
    return data.size >= count && !memcmp(data.data, start, count);
}

/* The lowest bit of each byte comes first. */
typedef struct {
    Bytes data;
    uint64_t place;
} Bits;

/* Up to 56, with zeros past the end. */
static inline uint64_t peek_bits(const Bits *bits, int count) {
    uint64_t at = bits->place >> 3, word = 0;
    if (at + 8 <= bits->data.size) memcpy(&word, bits->data.data + at, 8);
    else if (at < bits->data.size)
        word = little(bits->data.data + at, bits->data.size - (size_t)at);
    return word >> (bits->place & 7) & ((UINT64_C(1) << count) - 1);
}

static inline uint64_t bits_of(Work *work, Bits *bits, int count) {
    uint64_t number = peek_bits(bits, count);
    if ((bits->place += (uint64_t)count) > 8 * (uint64_t)bits->data.size)
        damaged(work, "it ends too soon");
    return number;
}

#endif
