/* Inflates raw Deflate, as RFC 1951 specifies it. docs/format.md uses it for metadata, priors and
 * some exact samples.
 *
 * The whole output is allocated first, at the caller's limit or the most that the input could hold.
 * So there is no window to slide, and a short input cannot claim much memory. */
#include "huffman.h"
#include "unpack.h"

enum { BLOCK_STORED, BLOCK_FIXED_CODES, BLOCK_DYNAMIC_CODES };

/* One code has the 256 bytes, the end of the block, and then the lengths of matches. The other has
 * their distances. */
#define LITERAL_SYMBOLS 288
#define DISTANCE_SYMBOLS 32
#define END_OF_BLOCK 256
#define FIRST_LENGTH_SYMBOL 257
#define MIN_MATCH 3

/* The longest match has a symbol to itself, outside the pattern of the others. */
#define LONGEST_MATCH_SYMBOL 285
#define LONGEST_MATCH 258

/* No stream inflates to more than this many times its size: a longest match takes two bits. */
#define MAX_RATIO (4 * LONGEST_MATCH)

#define MISFIT "its deflated data does not fit"

/* The bytes that have been inflated so far. */
typedef struct {
    uint8_t *data;
    size_t size;
    size_t capacity;
    size_t enough; /* Inflating stops early once there are this many. */
} Output;

/* The lengths of the codewords in a block's two codes. */
typedef struct {
    uint8_t literals[LITERAL_SYMBOLS];
    uint8_t distances[DISTANCE_SYMBOLS];
} CodeLengths;

/* Returns the lengths of the codes that RFC 1951 fixes, in its section 3.2.6. */
static CodeLengths fixed_code_lengths(void) {
    CodeLengths lengths;
    memset(lengths.literals, 8, LITERAL_SYMBOLS);
    memset(lengths.literals + 144, 9, 256 - 144);
    memset(lengths.literals + 256, 7, 280 - 256);
    memset(lengths.distances, 5, DISTANCE_SYMBOLS);
    return lengths;
}

/* Reads the lengths of a block's own codes. They are one sequence, so a run may span both codes. */
static CodeLengths read_code_lengths(Work *work, BitReader *reader) {
    static const uint8_t order[LENGTH_SYMBOL_COUNT] = {16, 17, 18, 0, 8,  7, 9,  6, 10, 5,
                                                       11, 4,  12, 3, 13, 2, 14, 1, 15};
    int literal_count = FIRST_LENGTH_SYMBOL + read_field(work, reader, 5);
    int distance_count = 1 + read_field(work, reader, 5);
    Huffman length_code;
    uint16_t length_symbols[LENGTH_SYMBOL_COUNT];
    read_length_code(work, reader, order, &length_code, length_symbols);

    uint8_t sequence[LITERAL_SYMBOLS + DISTANCE_SYMBOLS];
    int total = literal_count + distance_count;
    int done = 0;
    while (done < total) {
        int symbol = read_huffman_symbol(work, &length_code, reader);
        int run = read_run_length(work, reader, symbol);
        if (done + run > total || (symbol == REPEAT_LENGTH && done == 0)) {
            fail_damaged(work, "a prefix code is impossible");
        }
        int length = 0;
        if (symbol < REPEAT_LENGTH) {
            length = symbol;
        } else if (symbol == REPEAT_LENGTH) {
            length = sequence[done - 1];
        }
        memset(sequence + done, length, (size_t)run);
        done += run;
    }

    CodeLengths lengths = {0};
    memcpy(lengths.literals, sequence, (size_t)literal_count);
    memcpy(lengths.distances, sequence + literal_count, (size_t)distance_count);
    return lengths;
}

/* Returns the number that a symbol and its extra bits stand for. The symbols come in groups of
 * 2^group_bits. The first two groups have no extra bits, and each later one has one more. */
static size_t read_extra_bits(Work *work, BitReader *reader, int symbol, int group_bits) {
    int group_size = 1 << group_bits;
    int extra_bits = (symbol >> group_bits) - 1;
    if (extra_bits <= 0) return (size_t)symbol;
    size_t first_number = (size_t)(group_size + symbol % group_size) << extra_bits;
    return first_number + (size_t)read_bits(work, reader, extra_bits);
}

/* Reads the rest of a match whose length has this symbol, and copies it from earlier output. */
static void copy_match(Work *work, BitReader *reader, int length_symbol,
                       const Huffman *distance_code, Output *output) {
    size_t length = LONGEST_MATCH;
    if (length_symbol != LONGEST_MATCH_SYMBOL) {
        length = MIN_MATCH + read_extra_bits(work, reader, length_symbol - FIRST_LENGTH_SYMBOL, 2);
    }
    int distance_symbol = read_huffman_symbol(work, distance_code, reader);
    size_t distance = 1 + read_extra_bits(work, reader, distance_symbol, 1);
    if (length > output->capacity - output->size || distance > output->size) {
        fail_damaged(work, MISFIT);
    }

    /* A match may overlap itself, so it is copied a byte at a time. */
    uint8_t *target = output->data + output->size;
    const uint8_t *source = target - distance;
    for (size_t n = 0; n < length; n++) {
        target[n] = source[n];
    }
    output->size += length;
}

/* Inflates a block of literals and matches, whose codes have these lengths. */
static void inflate_coded_block(Work *work, BitReader *reader, const CodeLengths *lengths,
                                Output *output) {
    Huffman literal_code;
    uint16_t literal_symbols[LITERAL_SYMBOLS];
    build_huffman(work, &literal_code, lengths->literals, LITERAL_SYMBOLS, literal_symbols);
    Huffman distance_code;
    uint16_t distance_symbols[DISTANCE_SYMBOLS];
    build_huffman(work, &distance_code, lengths->distances, DISTANCE_SYMBOLS, distance_symbols);

    while (output->size < output->enough) {
        int symbol = read_huffman_symbol(work, &literal_code, reader);
        if (symbol == END_OF_BLOCK) return;
        if (symbol > END_OF_BLOCK) {
            copy_match(work, reader, symbol, &distance_code, output);
        } else {
            if (output->size == output->capacity) fail_damaged(work, MISFIT);
            output->data[output->size] = (uint8_t)symbol;
            output->size++;
        }
    }
}

/* Copies a stored block. It starts on a whole byte, with its length and that length's complement.
 */
static void copy_stored_block(Work *work, BitReader *reader, Output *output) {
    read_bits(work, reader, (int)(-reader->position % 8));
    size_t length = (size_t)read_bits(work, reader, 16);
    size_t complement = (size_t)read_bits(work, reader, 16);
    if ((length ^ complement) != UINT16_MAX || length > output->capacity - output->size) {
        fail_damaged(work, MISFIT);
    }
    for (size_t n = 0; n < length; n++) {
        output->data[output->size + n] = (uint8_t)read_bits(work, reader, 8);
    }
    output->size += length;
}

/* Inflates at most `limit` bytes into new memory, and stops early once it has `enough`. */
static Bytes inflate_blocks(Work *work, Bytes data, uint64_t limit, size_t enough) {
    uint64_t capacity = MAX_RATIO * (uint64_t)data.size;
    if (capacity > limit) capacity = limit;
    Output output = {
        .data = ALLOCATE(uint8_t, capacity), .capacity = (size_t)capacity, .enough = enough};
    BitReader reader = {.data = data};
    bool is_last = false;
    while (!is_last && output.size < enough) {
        is_last = read_field(work, &reader, 1);
        int kind = read_field(work, &reader, 2);
        if (kind == BLOCK_STORED) {
            copy_stored_block(work, &reader, &output);
        } else if (kind == BLOCK_FIXED_CODES || kind == BLOCK_DYNAMIC_CODES) {
            CodeLengths lengths =
                kind == BLOCK_FIXED_CODES ? fixed_code_lengths() : read_code_lengths(work, &reader);
            inflate_coded_block(work, &reader, &lengths, &output);
        } else {
            fail_damaged(work, "its deflated data is impossible");
        }
    }
    return (Bytes){output.data, output.size};
}

/* Inflates data that holds at most `limit` bytes, and returns them in new memory. */
Bytes inflate_up_to(Work *work, Bytes data, uint64_t limit) {
    return inflate_blocks(work, data, limit, SIZE_MAX);
}

/* Inflates at least the first `count` bytes of some data. A stored block is copied whole, so there
 * is room for the largest. */
Bytes inflate_start(Work *work, Bytes data, size_t count) {
    return inflate_blocks(work, data, count + UINT16_MAX, count);
}

/* Inflates data that holds exactly `size` bytes, and returns them in new memory. */
uint8_t *inflate_exactly(Work *work, Bytes data, uint64_t size) {
    Bytes inflated = inflate_up_to(work, data, size);
    if (inflated.size != size) fail_damaged(work, MISFIT);
    return (uint8_t *)inflated.data;
}
