/* Decodes a Zstandard frame, as RFC 8878 specifies it. It is method 7 of docs/format-exact.md. The
 * names here are the RFC's. `decode_zstd`, at the end, is the way in.
 *
 * - A block is some *literals*, and then *sequences*. Each sequence copies some of the literals,
 *   and then a match from earlier output.
 * - Literals have a Huffman code. Sequences use finite state entropy (FSE), in which a state gives
 *   a symbol, and says how many bits to read for the next state. Both are read from their end.
 * - The whole output is in memory, so the window's size is ignored. So is any checksum, and a
 *   dictionary is refused. */
#include "bytes.h"
#include "unpack.h"

#define MAX_BLOCK_BYTES (1 << 17)

/* The fields of a frame's first byte. Its top two bits give the width of the content's size. */
#define FRAME_DICTIONARY_MASK 3
#define FRAME_RESERVED 8
#define FRAME_SINGLE_SEGMENT 32

enum { BLOCK_RAW, BLOCK_RLE, BLOCK_COMPRESSED };
enum { LITERALS_RAW, LITERALS_RLE, LITERALS_COMPRESSED, LITERALS_TREELESS };
enum { MODE_PREDEFINED, MODE_RLE, MODE_COMPRESSED, MODE_REPEAT };

/* The three numbers of a sequence, in the order that their tables and first states come. */
enum { LITERAL_LENGTH, OFFSET, MATCH_LENGTH, SEQUENCE_FIELDS };

/* An FSE table has 2^accuracy states. */
#define MIN_ACCURACY 5
#define MAX_ACCURACY 9
#define MAX_WEIGHT_ACCURACY 6
#define MAX_FSE_SYMBOLS 64

#define MAX_HUFFMAN_BITS 11

/* The weights of at most 255 literals are stored, and that of the last is implied. */
#define LITERAL_COUNT 256

#define MIN_MATCH 3
#define REPEAT_OFFSETS 3

/* A count that stands for a probability of less than one state's worth. It still gets one state. */
#define LESS_THAN_ONE (-1)

/* A stream of bits that is read from its end. Bits before its start are zeros. */
typedef struct {
    Bytes data;
    int64_t bits_left; /* This is negative if the stream has been overrun. */
} BackwardReader;

/* An FSE decoding table. Each array has an entry for each state. */
typedef struct {
    bool is_set;
    int accuracy;
    uint8_t symbols[1 << MAX_ACCURACY];
    uint8_t bit_counts[1 << MAX_ACCURACY]; /* So many bits are read for the next state. */
    uint16_t baselines[1 << MAX_ACCURACY]; /* Those bits are added to this. */
} FseTable;

/* A Huffman decoding table, with an entry for each value of the next `max_bits` bits. */
typedef struct {
    int max_bits; /* This is 0 until a block has given a code. */
    uint8_t symbols[1 << MAX_HUFFMAN_BITS];
    uint8_t lengths[1 << MAX_HUFFMAN_BITS];
} HuffmanTable;

/* The output, and all that one block may take over from the blocks before it. */
typedef struct {
    HuffmanTable huffman;
    FseTable tables[SEQUENCE_FIELDS];
    uint64_t recent_offsets[REPEAT_OFFSETS];
    uint8_t literals[MAX_BLOCK_BYTES];
    uint8_t *output;
    size_t size;
    size_t capacity;
} Frame;

/* What the RFC fixes for one of a sequence's numbers. */
typedef struct {
    int symbol_count;
    int max_accuracy;
    int predefined_accuracy;
    int16_t predefined_counts[MAX_FSE_SYMBOLS];
} SequenceField;

static const SequenceField FIELDS[SEQUENCE_FIELDS] = {
    [LITERAL_LENGTH] = {.symbol_count = 36,
                        .max_accuracy = 9,
                        .predefined_accuracy = 6,
                        .predefined_counts = {4, 3, 2, 2, 2, 2, 2, 2, 2,  2,  2,  2,
                                              2, 1, 1, 1, 2, 2, 2, 2, 2,  2,  2,  2,
                                              2, 3, 2, 1, 1, 1, 1, 1, -1, -1, -1, -1}},
    [OFFSET] = {.symbol_count = 32,
                .max_accuracy = 8,
                .predefined_accuracy = 5,
                .predefined_counts = {1, 1, 1, 1, 1, 1, 2, 2, 2, 1,  1,  1,  1,  1, 1,
                                      1, 1, 1, 1, 1, 1, 1, 1, 1, -1, -1, -1, -1, -1}},
    [MATCH_LENGTH] = {.symbol_count = 53,
                      .max_accuracy = 9,
                      .predefined_accuracy = 6,
                      .predefined_counts = {1, 4, 3, 2, 2,  2,  2,  2,  2,  1,  1, 1, 1, 1,
                                            1, 1, 1, 1, 1,  1,  1,  1,  1,  1,  1, 1, 1, 1,
                                            1, 1, 1, 1, 1,  1,  1,  1,  1,  1,  1, 1, 1, 1,
                                            1, 1, 1, 1, -1, -1, -1, -1, -1, -1, -1}},
};

/* The first symbols of a length stand for themselves. Each later one has so many extra bits. */
#define PLAIN_LITERAL_LENGTHS 16
#define PLAIN_MATCH_LENGTHS 32
static const uint8_t LITERAL_LENGTH_BITS[] = {1, 1, 1, 1,  2,  2,  3,  3,  4,  6,
                                              7, 8, 9, 10, 11, 12, 13, 14, 15, 16};
static const uint8_t MATCH_LENGTH_BITS[] = {1, 1, 1, 1,  2,  2,  3,  3,  4,  4, 5,
                                            7, 8, 9, 10, 11, 12, 13, 14, 15, 16};

/* Fails because the frame breaks the RFC, or does not have the size that was expected. */
_Noreturn static void fail_invalid(Work *work) {
    fail_damaged(work, "its Zstandard data is impossible");
}

/* Returns a reader at the end of a stream. The highest 1 of the last byte marks where that is. */
static BackwardReader start_backward(Work *work, Bytes data) {
    if (data.size == 0 || data.data[data.size - 1] == 0) fail_invalid(work);
    int bits_in_last_byte = bit_length(data.data[data.size - 1]) - 1;
    return (BackwardReader){data, 8 * ((int64_t)data.size - 1) + bits_in_last_byte};
}

/* Returns the next `count` bits, at most 32, without moving on. */
static uint32_t peek_backward(const BackwardReader *reader, int count) {
    if (reader->bits_left <= 0) return 0;
    int available = (int)min64(count, reader->bits_left);
    BitReader forward = {reader->data, (uint64_t)(reader->bits_left - available)};
    return (uint32_t)(peek_bits(&forward, available) << (count - available));
}

/* Reads `count` bits, at most 32. */
static uint32_t read_backward(BackwardReader *reader, int count) {
    uint32_t number = peek_backward(reader, count);
    reader->bits_left -= count;
    return number;
}

/* Builds an FSE table from the number of states that each symbol has. They must fill it exactly. */
static void build_fse_table(FseTable *table, int accuracy, const int16_t *counts,
                            int symbol_count) {
    int size = 1 << accuracy;
    table->is_set = true;
    table->accuracy = accuracy;

    /* The rarest symbols take the last states. */
    int free_states = size;
    int next_ranks[MAX_FSE_SYMBOLS];
    for (int symbol = 0; symbol < symbol_count; symbol++) {
        next_ranks[symbol] = counts[symbol];
        if (counts[symbol] == LESS_THAN_ONE) {
            next_ranks[symbol] = 1;
            free_states--;
            table->symbols[free_states] = (uint8_t)symbol;
        }
    }

    /* The others are scattered over the rest, by a stride that visits every state. */
    int stride = size / 2 + size / 8 + 3;
    int position = 0;
    for (int symbol = 0; symbol < symbol_count; symbol++) {
        for (int n = 0; n < counts[symbol]; n++) {
            table->symbols[position] = (uint8_t)symbol;
            do {
                position = (position + stride) % size;
            } while (position >= free_states);
        }
    }

    /* Between them, a symbol's states lead to every state exactly once. */
    for (int state = 0; state < size; state++) {
        int rank = next_ranks[table->symbols[state]];
        next_ranks[table->symbols[state]]++;
        int bit_count = accuracy + 1 - bit_length((uint64_t)rank);
        table->bit_counts[state] = (uint8_t)bit_count;
        table->baselines[state] = (uint16_t)((rank << bit_count) - size);
    }
}

/* Reads one symbol's count, from -1 to the number of states that are left. The lowest counts take
 * one bit less than the others. */
static int read_fse_count(Work *work, BitReader *reader, int states_left) {
    int bits = bit_length((uint64_t)states_left + 1);
    int short_values = (1 << bits) - 2 - states_left;
    int value = read_field(work, reader, bits - 1);
    if (value >= short_values && read_field(work, reader, 1)) {
        value += (1 << (bits - 1)) - short_values;
    }
    return value - 1;
}

/* Reads the description of an FSE table, and builds the table. */
static void read_fse_table(Work *work, Bytes *input, FseTable *table, int max_accuracy,
                           int max_symbols) {
    BitReader reader = {.data = *input};
    int accuracy = MIN_ACCURACY + read_field(work, &reader, 4);
    if (accuracy > max_accuracy) fail_invalid(work);
    int16_t counts[MAX_FSE_SYMBOLS] = {0};
    int symbol_count = 0;
    int states_left = 1 << accuracy;
    while (states_left > 0) {
        if (symbol_count >= max_symbols) fail_invalid(work);
        int count = read_fse_count(work, &reader, states_left);
        counts[symbol_count] = (int16_t)count;
        symbol_count++;
        states_left -= count == LESS_THAN_ONE ? 1 : count;

        /* After a zero, two bits count further zeros, and a 3 means that two more bits follow. */
        bool has_more_zeros = count == 0;
        while (has_more_zeros && symbol_count < max_symbols) {
            int zeros = read_field(work, &reader, 2);
            symbol_count += zeros;
            has_more_zeros = zeros == 3;
        }
    }
    skip_bits_read(work, input, &reader);
    build_fse_table(table, accuracy, counts, symbol_count);
}

/* Reads the state that follows this one. */
static uint32_t next_state(const FseTable *table, uint32_t state, BackwardReader *reader) {
    return table->baselines[state] + read_backward(reader, table->bit_counts[state]);
}

/* Decodes the literals' weights from an FSE stream, and returns how many there are. Two states take
 * turns, and the stream ends when it is overrun. */
static int decode_fse_weights(Work *work, Bytes data, uint8_t weights[LITERAL_COUNT]) {
    FseTable table;
    read_fse_table(work, &data, &table, MAX_WEIGHT_ACCURACY, MAX_HUFFMAN_BITS + 2);
    BackwardReader reader = start_backward(work, data);
    uint32_t states[2];
    states[0] = read_backward(&reader, table.accuracy);
    states[1] = read_backward(&reader, table.accuracy);
    int count = 0;
    do {
        /* Room is needed for this weight, the other state's last, and the implied one. */
        if (count + 3 > LITERAL_COUNT) fail_invalid(work);
        uint32_t *state = &states[count % 2];
        weights[count] = table.symbols[*state];
        *state = next_state(&table, *state, &reader);
        count++;
    } while (reader.bits_left >= 0);
    weights[count] = table.symbols[states[count % 2]];
    return count + 1;
}

/* Reads the stored weights of the literals, and returns how many there are. A first byte below 128
 * is the size of an FSE stream. Any other counts weights of four bits each. */
static int read_weights(Work *work, Bytes *input, uint8_t weights[LITERAL_COUNT]) {
    int header = read_byte(work, input);
    if (header < 128) {
        return decode_fse_weights(work, read_bytes(work, input, (uint64_t)header), weights);
    }
    int count = header - 127;
    const uint8_t *pairs = read_bytes(work, input, (uint64_t)ceil_div(count, 2)).data;
    for (int n = 0; n < count; n++) {
        weights[n] = n % 2 ? pairs[n / 2] & 15 : pairs[n / 2] >> 4;
    }
    return count;
}

/* Reads the literals' Huffman code. A literal of weight w has 2^(w - 1) entries in the table, and
 * the last literal has as many as bring their number to a power of two. */
static void read_huffman_table(Work *work, Bytes *input, HuffmanTable *table) {
    uint8_t weights[LITERAL_COUNT];
    int count = read_weights(work, input, weights);
    int entries = 0;
    for (int symbol = 0; symbol < count; symbol++) {
        entries += (1 << weights[symbol]) / 2;
    }
    int max_bits = bit_length((uint64_t)entries);
    int last_entries = (1 << max_bits) - entries;
    bool is_power_of_two = (last_entries & (last_entries - 1)) == 0;
    if (entries == 0 || max_bits > MAX_HUFFMAN_BITS || !is_power_of_two) fail_invalid(work);
    weights[count] = (uint8_t)bit_length((uint64_t)last_entries);
    count++;

    table->max_bits = max_bits;
    size_t position = 0;
    for (int weight = 1; weight <= max_bits; weight++) {
        size_t run = (size_t)1 << (weight - 1);
        for (int symbol = 0; symbol < count; symbol++) {
            if (weights[symbol] != weight) continue;
            memset(table->symbols + position, symbol, run);
            memset(table->lengths + position, max_bits + 1 - weight, run);
            position += run;
        }
    }
}

/* Decodes `count` literals from one Huffman stream, which they must use up exactly. */
static void decode_huffman_stream(Work *work, const HuffmanTable *table, Bytes data,
                                  uint8_t *literals, int64_t count) {
    BackwardReader reader = start_backward(work, data);
    for (int64_t n = 0; n < count; n++) {
        uint32_t next_bits = peek_backward(&reader, table->max_bits);
        literals[n] = table->symbols[next_bits];
        reader.bits_left -= table->lengths[next_bits];
    }
    if (reader.bits_left != 0) fail_invalid(work);
}

/* Reads a byte, and returns `count` copies of it in the frame's buffer of literals. */
static Bytes read_repeated_byte(Work *work, Frame *frame, Bytes *input, size_t count) {
    memset(frame->literals, read_byte(work, input), count);
    return (Bytes){frame->literals, count};
}

/* Reads literals that are stored as they are, or as one repeated byte. `header` is their first
 * byte. Their count has 5, 12 or 20 bits. */
static Bytes read_plain_literals(Work *work, Frame *frame, Bytes *input, int header) {
    int size_format = header >> 2 & 3;
    uint64_t count = (uint64_t)header >> 3;
    if (size_format % 2 == 1) {
        count = (uint64_t)header >> 4 | read_little_endian(work, input, size_format == 1 ? 1 : 2)
                                            << 4;
    }
    if (count > MAX_BLOCK_BYTES) fail_invalid(work);
    if ((header & 3) == LITERALS_RAW) return read_bytes(work, input, count);
    return read_repeated_byte(work, frame, input, (size_t)count);
}

/* Reads Huffman-coded literals, in one stream or four. `header` is their first byte. */
static Bytes read_coded_literals(Work *work, Frame *frame, Bytes *input, int header) {
    static const int size_bits_by_format[] = {10, 10, 14, 18};
    int size_format = header >> 2 & 3;
    int size_bits = size_bits_by_format[size_format];
    int stream_count = size_format == 0 ? 1 : 4;

    /* The count of literals and the size of their data follow each other, from bit 4 on. */
    uint64_t sizes = (uint64_t)header >> 4 | read_little_endian(work, input, (size_t)size_bits / 4)
                                                 << 4;
    int64_t count = (int64_t)(sizes % (UINT64_C(1) << size_bits));
    Bytes data = read_bytes(work, input, sizes >> size_bits);
    if ((header & 3) == LITERALS_COMPRESSED) read_huffman_table(work, &data, &frame->huffman);
    if (frame->huffman.max_bits == 0 || count > MAX_BLOCK_BYTES) fail_invalid(work);

    /* Every stream but the last has its size in a jump table. */
    Bytes jump_table = read_bytes(work, &data, 2 * (uint64_t)(stream_count - 1));
    int64_t per_stream = ceil_div(count, stream_count);
    for (int n = 0; n < stream_count; n++) {
        uint64_t size = jump_table.size ? read_little_endian(work, &jump_table, 2) : data.size;
        int64_t first = min64(n * per_stream, count);
        int64_t stop = min64(first + per_stream, count);
        decode_huffman_stream(work, &frame->huffman, read_bytes(work, &data, size),
                              frame->literals + first, stop - first);
    }
    return (Bytes){frame->literals, (size_t)count};
}

/* Reads a block's literals. */
static Bytes read_literals(Work *work, Frame *frame, Bytes *input) {
    int header = read_byte(work, input);
    if ((header & 3) < LITERALS_COMPRESSED) return read_plain_literals(work, frame, input, header);
    return read_coded_literals(work, frame, input, header);
}

/* Sets the table for one of a sequence's numbers. In the repeat mode, the last block's is kept. */
static void choose_table(Work *work, Bytes *input, FseTable *table, const SequenceField *field,
                         int mode) {
    if (mode == MODE_PREDEFINED) {
        build_fse_table(table, field->predefined_accuracy, field->predefined_counts,
                        field->symbol_count);
    } else if (mode == MODE_RLE) {
        *table = (FseTable){.is_set = true, .symbols = {(uint8_t)read_byte(work, input)}};
    } else if (mode == MODE_COMPRESSED) {
        read_fse_table(work, input, table, field->max_accuracy, field->symbol_count);
    }
    if (!table->is_set || table->symbols[0] >= field->symbol_count) fail_invalid(work);
}

/* Returns the length that a symbol and its extra bits stand for. The first `plain_count` symbols
 * have none, and each later one starts where the one before it ended. */
static uint32_t read_length(BackwardReader *reader, int symbol, int plain_count,
                            const uint8_t *extra_bits) {
    if (symbol < plain_count) return (uint32_t)symbol;
    uint32_t baseline = (uint32_t)plain_count;
    for (int n = 0; n < symbol - plain_count; n++) {
        baseline += 1u << extra_bits[n];
    }
    return baseline + read_backward(reader, extra_bits[symbol - plain_count]);
}

/* Returns the offset that a sequence's value stands for, and makes it the most recent. The values 1
 * to 3 name recent offsets. With no literals before the match they each name the next one, and the
 * last then means the most recent less 1. */
static uint64_t resolve_offset(uint64_t recent[REPEAT_OFFSETS], uint64_t value, bool has_literals) {
    uint64_t rank = REPEAT_OFFSETS;
    uint64_t offset;
    if (value > REPEAT_OFFSETS) {
        offset = value - REPEAT_OFFSETS;
    } else {
        rank = has_literals ? value - 1 : value;
        offset = rank == REPEAT_OFFSETS ? recent[0] - 1 : recent[rank];
    }
    if (rank > 1) recent[2] = recent[1];
    if (rank > 0) recent[1] = recent[0];
    recent[0] = offset;
    return offset;
}

/* Appends bytes to the output. */
static void append(Work *work, Frame *frame, Bytes bytes) {
    if (bytes.size > frame->capacity - frame->size) fail_invalid(work);
    if (bytes.size) memcpy(frame->output + frame->size, bytes.data, bytes.size);
    frame->size += bytes.size;
}

/* Appends a copy of earlier output. It may overlap itself, so it is copied a byte at a time. */
static void append_match(Work *work, Frame *frame, uint64_t offset, size_t length) {
    if (offset == 0 || offset > frame->size || length > frame->capacity - frame->size) {
        fail_invalid(work);
    }
    uint8_t *target = frame->output + frame->size;
    const uint8_t *source = target - offset;
    for (size_t n = 0; n < length; n++) {
        target[n] = source[n];
    }
    frame->size += length;
}

/* Decodes `count` sequences and carries them out, taking their literals off the front of
 * `*literals`. */
static void run_sequences(Work *work, Frame *frame, Bytes data, int count, Bytes *literals) {
    FseTable *tables = frame->tables;
    int modes = read_byte(work, &data);
    for (int field = 0; field < SEQUENCE_FIELDS; field++) {
        int mode = modes >> (6 - 2 * field) & 3;
        choose_table(work, &data, &tables[field], &FIELDS[field], mode);
    }
    BackwardReader reader = start_backward(work, data);
    uint32_t states[SEQUENCE_FIELDS];
    for (int field = 0; field < SEQUENCE_FIELDS; field++) {
        states[field] = read_backward(&reader, tables[field].accuracy);
    }

    /* The extra bits come in one order, and the bits of the next states in another. */
    for (int n = 0; n < count; n++) {
        int offset_bits = tables[OFFSET].symbols[states[OFFSET]];
        int match_symbol = tables[MATCH_LENGTH].symbols[states[MATCH_LENGTH]];
        int literal_symbol = tables[LITERAL_LENGTH].symbols[states[LITERAL_LENGTH]];
        uint64_t offset_value = (UINT64_C(1) << offset_bits) + read_backward(&reader, offset_bits);
        size_t match_length =
            MIN_MATCH + read_length(&reader, match_symbol, PLAIN_MATCH_LENGTHS, MATCH_LENGTH_BITS);
        size_t literal_length =
            read_length(&reader, literal_symbol, PLAIN_LITERAL_LENGTHS, LITERAL_LENGTH_BITS);

        uint64_t offset = resolve_offset(frame->recent_offsets, offset_value, literal_length > 0);
        append(work, frame, read_bytes(work, literals, literal_length));
        append_match(work, frame, offset, match_length);

        if (n + 1 < count) {
            states[LITERAL_LENGTH] =
                next_state(&tables[LITERAL_LENGTH], states[LITERAL_LENGTH], &reader);
            states[MATCH_LENGTH] = next_state(&tables[MATCH_LENGTH], states[MATCH_LENGTH], &reader);
            states[OFFSET] = next_state(&tables[OFFSET], states[OFFSET], &reader);
        }
    }
    if (reader.bits_left != 0) fail_invalid(work);
}

/* Reads a block's count of sequences, which takes one, two or three bytes. */
static int read_sequence_count(Work *work, Bytes *input) {
    int first_byte = read_byte(work, input);
    if (first_byte < 128) return first_byte;
    if (first_byte < 255) return (first_byte - 128) << 8 | read_byte(work, input);
    return 0x7F00 + (int)read_little_endian(work, input, 2);
}

/* Decodes a compressed block. The literals that no sequence takes come last. */
static void decode_compressed_block(Work *work, Frame *frame, Bytes block) {
    Bytes literals = read_literals(work, frame, &block);
    int count = read_sequence_count(work, &block);
    if (count > 0) run_sequences(work, frame, block, count, &literals);
    append(work, frame, literals);
}

/* Skips a frame's header: its flags, any size of its window, and any size of its content. */
static void skip_frame_header(Work *work, Bytes *input) {
    int flags = read_byte(work, input);
    if (flags & (FRAME_DICTIONARY_MASK | FRAME_RESERVED)) fail_invalid(work);
    bool is_single_segment = flags & FRAME_SINGLE_SEGMENT;
    if (!is_single_segment) read_byte(work, input);
    int size_format = flags >> 6;
    if (size_format > 0 || is_single_segment) read_bytes(work, input, UINT64_C(1) << size_format);
}

/* Decodes a frame, without its magic, that holds exactly `size` bytes. Returns them in new memory.
 */
uint8_t *decode_zstd(Work *work, Bytes data, uint64_t size) {
    static const uint64_t first_offsets[REPEAT_OFFSETS] = {1, 4, 8};
    skip_frame_header(work, &data);
    uint8_t *output = ALLOCATE(uint8_t, size);
    Frame *frame = ALLOCATE(Frame, 1);
    frame->output = output;
    frame->capacity = (size_t)size;
    memcpy(frame->recent_offsets, first_offsets, sizeof first_offsets);

    bool is_last = false;
    while (!is_last) {
        size_t header = (size_t)read_little_endian(work, &data, 3);
        is_last = header & 1;
        size_t type = header >> 1 & 3;
        size_t length = header >> 3;
        if (type > BLOCK_COMPRESSED || length > MAX_BLOCK_BYTES) fail_invalid(work);
        if (type == BLOCK_RAW) {
            append(work, frame, read_bytes(work, &data, length));
        } else if (type == BLOCK_RLE) {
            append(work, frame, read_repeated_byte(work, frame, &data, length));
        } else {
            decode_compressed_block(work, frame, read_bytes(work, &data, length));
        }
    }
    if (frame->size != size) fail_invalid(work);
    release(work, frame);
    return output;
}
