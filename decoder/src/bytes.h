/* Reading the fields that docs/format.md defines in its opening paragraph, and streams of bits.
 *
 * Each `read_` function takes its field off the front of `*input`, so a `Bytes` serves as a cursor.
 * Reading past the end fails, with the message that the file is damaged. */
#ifndef BYTES_H
#define BYTES_H

#include "work.h"

#if __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "Samples and tensors are read in place, which needs a little-endian machine."
#endif

/* Each byte of a varint holds seven bits, and has its top bit set if another follows. */
#define VARINT_BITS 7
#define VARINT_CONTINUES 0x80
#define MAX_VARINT_BYTES 8

/* Returns the number that up to eight bytes hold, with the lowest byte first. */
static inline uint64_t little_endian(const uint8_t *data, size_t count) {
    uint64_t number = 0;
    for (size_t n = count; n > 0; n--) {
        number = number << 8 | data[n - 1];
    }
    return number;
}

/* Returns the number that up to eight bytes hold, with the highest byte first. */
static inline uint64_t big_endian(const uint8_t *data, size_t count) {
    uint64_t number = 0;
    for (size_t n = 0; n < count; n++) {
        number = number << 8 | data[n];
    }
    return number;
}

/* Returns whether the data starts with the `count` bytes of `prefix`. */
static inline bool starts_with(Bytes data, const char *prefix, size_t count) {
    return data.size >= count && memcmp(data.data, prefix, count) == 0;
}

/* Reads `count` bytes, and returns a view of them. */
static inline Bytes read_bytes(Work *work, Bytes *input, uint64_t count) {
    if (count > input->size) fail_damaged(work, "it ends too soon");
    Bytes front = {input->data, (size_t)count};
    /* An empty input may be NULL, to which C does not allow even 0 to be added. */
    if (count > 0) {
        input->data += count;
        input->size -= (size_t)count;
    }
    return front;
}

/* Reads a little-endian number of `count` bytes, at most eight. */
static inline uint64_t read_little_endian(Work *work, Bytes *input, size_t count) {
    return little_endian(read_bytes(work, input, count).data, count);
}

/* Reads one byte. */
static inline int read_byte(Work *work, Bytes *input) {
    return (int)read_little_endian(work, input, 1);
}

/* Reads a float64. */
static inline double read_double(Work *work, Bytes *input) {
    double number;
    memcpy(&number, read_bytes(work, input, sizeof number).data, sizeof number);
    return number;
}

/* Reads a varint, whose lowest bits come first. The result is below 2^56. */
static inline int64_t read_varint(Work *work, Bytes *input) {
    int64_t number = 0;
    for (int n = 0; n < MAX_VARINT_BYTES; n++) {
        int64_t byte = read_byte(work, input);
        number |= (byte & ~VARINT_CONTINUES) << (VARINT_BITS * n);
        if (!(byte & VARINT_CONTINUES)) return number;
    }
    fail_damaged(work, "a number in it is too long");
}

/* Reads a varint, and fails if it is more than `limit`. */
static inline int read_varint_up_to(Work *work, Bytes *input, int limit) {
    int64_t number = read_varint(work, input);
    if (number > limit) fail_damaged(work, "a number in it is impossible");
    return (int)number;
}

/* Reads a varint length and then that many bytes, and returns a view of the bytes. */
static inline Bytes read_framed(Work *work, Bytes *input) {
    int64_t length = read_varint(work, input);
    return read_bytes(work, input, (uint64_t)length);
}

/* Reads an amount: a varint of twice a whole number, or the byte 1 and then a float64. */
static inline double read_amount(Work *work, Bytes *input) {
    int64_t number = read_varint(work, input);
    return number == 1 ? read_double(work, input) : (double)(number / 2);
}

/* A cursor in a stream of bits, of which the lowest in each byte comes first. */
typedef struct {
    Bytes data;
    uint64_t position; /* This counts bits. */
} BitReader;

/* Returns the next `count` bits, at most 56, without moving on. Bits past the end are zeros. */
static inline uint64_t peek_bits(const BitReader *reader, int count) {
    uint64_t offset = reader->position / 8;
    uint64_t word = 0;
    if (offset + sizeof word <= reader->data.size) {
        memcpy(&word, reader->data.data + offset, sizeof word);
    } else if (offset < reader->data.size) {
        word = little_endian(reader->data.data + offset, reader->data.size - (size_t)offset);
    }
    return (word >> (reader->position % 8)) & ((UINT64_C(1) << count) - 1);
}

/* Reads `count` bits, at most 56, and returns them with the first as the lowest. */
static inline uint64_t read_bits(Work *work, BitReader *reader, int count) {
    uint64_t number = peek_bits(reader, count);
    reader->position += (uint64_t)count;
    if (reader->position > 8 * (uint64_t)reader->data.size) fail_damaged(work, "it ends too soon");
    return number;
}

/* Reads a field of at most 31 bits, as an int. */
static inline int read_field(Work *work, BitReader *reader, int count) {
    return (int)read_bits(work, reader, count);
}

/* Takes off the front of `*input` the bytes that a reader which started there has touched. */
static inline void skip_bits_read(Work *work, Bytes *input, const BitReader *reader) {
    read_bytes(work, input, (reader->position + 7) / 8);
}

#endif
