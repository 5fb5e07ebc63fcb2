/* Zstandard, as RFC 8878 specifies it, with no dictionary. */
#include "bytes.h"
#include "unpack.h"

#define BLOCK_BYTES (1 << 17)
#define MOST_STATE_BITS 9
#define MOST_CODE_BITS 11
#define MOST_SYMBOLS 64

_Noreturn static void wrong(Work *work) {
    fail_damaged(work, "its Zstandard data is impossible");
}

/* BitReader that are read from the end. Those before the start are zeros. */
typedef struct {
    Bytes data;
    int64_t left;
} Backward;

static Backward backward_of(Work *work, Bytes data) {
    if (!data.size || !data.data[data.size - 1]) wrong(work);
    return (Backward){data, 8 * (int64_t)data.size - 9 + bit_length(data.data[data.size - 1])};
}

static uint32_t peek_back(const Backward *stream, int count) {
    int64_t start = stream->left - count;
    if (stream->left <= 0) return 0;
    BitReader bits = {stream->data, (uint64_t)max64(start, 0)};
    return (uint32_t)(peek_bits(&bits, (int)min64(count, stream->left)) << max64(-start, 0));
}

static uint32_t read_back(Backward *stream, int count) {
    uint32_t number = peek_back(stream, count);
    stream->left -= count;
    return number;
}

/* Finite state entropy. */
typedef struct {
    bool is_set;
    int bits;
    uint8_t symbols[1 << MOST_STATE_BITS], widths[1 << MOST_STATE_BITS];
    uint16_t bases[1 << MOST_STATE_BITS];
} States;

/* A count of -1 stands for less than one. The counts fill the table. */
static void spread(States *states, int bits, const int16_t *counts, int symbols) {
    int size = 1 << bits, end = size, at = 0, next[MOST_SYMBOLS];
    states->is_set = true;
    states->bits = bits;
    for (int n = 0; n < symbols; n++) {
        next[n] = counts[n] < 0 ? 1 : counts[n];
        if (counts[n] < 0) states->symbols[--end] = (uint8_t)n;
    }
    for (int n = 0; n < symbols; n++) {
        for (int copy = 0; copy < counts[n]; copy++) {
            states->symbols[at] = (uint8_t)n;
            do {
                at = (at + size / 2 + size / 8 + 3) % size;
            } while (at >= end);
        }
    }
    for (int n = 0; n < size; n++) {
        int rank = next[states->symbols[n]]++, width = bits + 1 - bit_length((uint64_t)rank);
        states->widths[n] = (uint8_t)width;
        states->bases[n] = (uint16_t)((rank << width) - size);
    }
}

static void read_states(Work *work, Bytes *from, States *states, int most_bits, int most_symbols) {
    BitReader stream = {*from, 0};
    int bits = 5 + (int)read_bits(work, &stream, 4), symbols = 0;
    int16_t counts[MOST_SYMBOLS] = {0};
    if (bits > most_bits) wrong(work);
    for (int left = 1 << bits; left;) {
        if (symbols >= most_symbols) wrong(work);
        int width = bit_length((uint64_t)left + 1), short_ones = (1 << width) - 2 - left;
        int value = (int)read_bits(work, &stream, width - 1);
        if (value >= short_ones && read_bits(work, &stream, 1)) {
            value += (1 << (width - 1)) - short_ones;
        }
        counts[symbols++] = (int16_t)(value - 1);
        left -= value ? value - 1 : 1;
        for (int more = 3; value == 1 && more == 3 && symbols < most_symbols; symbols += more) {
            more = (int)read_bits(work, &stream, 2);
        }
    }
    read_bytes(work, from, (stream.position + 7) / 8);
    spread(states, bits, counts, symbols);
}

static void advance(const States *states, uint32_t *state, Backward *stream) {
    *state = states->bases[*state] + read_back(stream, states->widths[*state]);
}

typedef struct {
    int code_bits; /* 0 until there is a code for the literals. */
    uint8_t code_symbols[1 << MOST_CODE_BITS], code_lengths[1 << MOST_CODE_BITS];
    States states[3]; /* Of literals' lengths, offsets and matches' lengths. */
    uint64_t recent[3];
    uint8_t literals[BLOCK_BYTES], *out;
    size_t done, size;
} Frame;

static int read_weights(Work *work, Bytes *from, uint8_t weights[258]) {
    int head = read_byte(work, from), count = 0;
    if (head >= 128) {
        Bytes pairs = read_bytes(work, from, (uint64_t)(head - 126) / 2);
        for (; count < head - 127; count++) {
            weights[count] = pairs.data[count / 2] >> (count % 2 ? 0 : 4) & 15;
        }
        return count;
    }
    Bytes own = read_bytes(work, from, (uint64_t)head);
    States states;
    read_states(work, &own, &states, 6, MOST_CODE_BITS + 2);
    Backward stream = backward_of(work, own);
    uint32_t both[2];
    for (int n = 0; n < 2; n++) {
        both[n] = read_back(&stream, states.bits);
    }
    do {
        if (count > 253) wrong(work);
        weights[count] = states.symbols[both[count % 2]];
        advance(&states, &both[count++ % 2], &stream);
    } while (stream.left >= 0);
    weights[count] = states.symbols[both[count % 2]];
    return count + 1;
}

static void read_code(Work *work, Frame *frame, Bytes *from) {
    uint8_t weights[258];
    int count = read_weights(work, from, weights), total = 0, at = 0;
    for (int n = 0; n < count; n++) {
        total += 1 << weights[n] >> 1;
    }
    int bits = bit_length((uint64_t)total), rest = (1 << bits) - total;
    if (!total || bits > MOST_CODE_BITS || rest & (rest - 1)) wrong(work);
    weights[count++] = (uint8_t)bit_length((uint64_t)rest);
    frame->code_bits = bits;
    for (int weight = 1; weight <= bits; weight++) {
        for (int n = 0; n < count; n++) {
            for (int copy = 0; weights[n] == weight && copy < 1 << (weight - 1); copy++, at++) {
                frame->code_symbols[at] = (uint8_t)n;
                frame->code_lengths[at] = (uint8_t)(bits + 1 - weight);
            }
        }
    }
}

static Bytes read_literals(Work *work, Frame *frame, Bytes *from) {
    int head = read_byte(work, from), kind = head & 3, form = head >> 2 & 3;
    uint64_t size = (uint64_t)head >> 3;
    if (kind < 2) {
        if (form & 1) size = size >> 1 | read_little_endian(work, from, form == 1 ? 1 : 2) << 4;
        if (size > BLOCK_BYTES) wrong(work);
        if (!kind) return read_bytes(work, from, size);
        return (Bytes){memset(frame->literals, read_byte(work, from), (size_t)size), (size_t)size};
    }
    int width = form < 2 ? 10 : 6 + 4 * form, streams = form ? 4 : 1;
    uint64_t sizes = size >> 1 | read_little_endian(work, from, (size_t)width / 4) << 4;
    size = sizes & ((UINT64_C(1) << width) - 1);
    Bytes own = read_bytes(work, from, sizes >> width);
    if (kind == 2) read_code(work, frame, &own);
    if (!frame->code_bits || size > BLOCK_BYTES) wrong(work);
    Bytes jumps = read_bytes(work, &own, form ? 6 : 0);
    for (int64_t n = 0, at = 0, each = ceil_div((int64_t)size, streams); n < streams; n++) {
        Bytes part =
            n < streams - 1 ? read_bytes(work, &own, read_little_endian(work, &jumps, 2)) : own;
        Backward stream = backward_of(work, part);
        for (; at < min64((n + 1) * each, (int64_t)size); at++) {
            uint32_t ahead = peek_back(&stream, frame->code_bits);
            frame->literals[at] = frame->code_symbols[ahead];
            stream.left -= frame->code_lengths[ahead];
        }
        if (stream.left) wrong(work);
    }
    return (Bytes){frame->literals, (size_t)size};
}

static void choose_states(Work *work, States *states, Bytes *from, int which, int mode) {
    static const int16_t usual[3][53] = {
        {4, 3, 2, 2, 2, 2, 2, 2, 2, 2, 2, 2, 2, 1, 1,  1,  2,  2,
         2, 2, 2, 2, 2, 2, 2, 3, 2, 1, 1, 1, 1, 1, -1, -1, -1, -1},
        {1, 1, 1, 1, 1, 1, 2, 2, 2, 1,  1,  1,  1,  1, 1,
         1, 1, 1, 1, 1, 1, 1, 1, 1, -1, -1, -1, -1, -1},
        {1, 4, 3, 2, 2, 2, 2, 2, 2, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1,  1,  1,  1,  1,  1,  1, 1,
         1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, -1, -1, -1, -1, -1, -1, -1}};
    static const int symbols[3] = {36, 32, 53};
    if (mode == 0) spread(states, which == 1 ? 5 : 6, usual[which], symbols[which]);
    if (mode == 1) *states = (States){.is_set = true, .symbols = {(uint8_t)read_byte(work, from)}};
    if (mode == 2) read_states(work, from, states, which == 1 ? 8 : 9, symbols[which]);
    if (!states->is_set || states->symbols[0] >= symbols[which]) wrong(work);
}

/* The first `plain` codes stand for themselves, and each later one for a span of extra bits. */
static uint32_t length_of(Backward *stream, int code, int plain, const uint8_t *extra) {
    uint32_t base = (uint32_t)min64(code, plain);
    for (int n = plain; n < code; n++) {
        base += 1u << extra[n - plain];
    }
    return base + (code < plain ? 0 : read_back(stream, extra[code - plain]));
}

static void append(Work *work, Frame *frame, Bytes bytes) {
    if (bytes.size > frame->size - frame->done) wrong(work);
    if (bytes.size) memcpy(frame->out + frame->done, bytes.data, bytes.size);
    frame->done += bytes.size;
}

static uint64_t distance_of(Frame *frame, uint64_t value, bool has_literals) {
    uint64_t *recent = frame->recent, rank = value > 3 ? 3 : value - has_literals;
    uint64_t distance = value > 3 ? value - 3 : rank == 3 ? recent[0] - 1 : recent[rank];
    if (rank > 1) recent[2] = recent[1];
    if (rank) recent[1] = recent[0];
    return recent[0] = distance;
}

static void coded_block(Work *work, Frame *frame, Bytes block) {
    static const uint8_t literal_bits[] = {1, 1, 1, 1,  2,  2,  3,  3,  4,  6,
                                           7, 8, 9, 10, 11, 12, 13, 14, 15, 16};
    static const uint8_t match_bits[] = {1, 1, 1, 1,  2,  2,  3,  3,  4,  4, 5,
                                         7, 8, 9, 10, 11, 12, 13, 14, 15, 16};
    Bytes literals = read_literals(work, frame, &block);
    int count = read_byte(work, &block);
    if (count == 255) {
        count = 0x7F00 + (int)read_little_endian(work, &block, 2);
    } else if (count >= 128) {
        count = (count - 128) << 8 | read_byte(work, &block);
    }
    if (count) {
        States *states = frame->states;
        int modes = read_byte(work, &block);
        for (int n = 0; n < 3; n++) {
            choose_states(work, &states[n], &block, n, modes >> (6 - 2 * n) & 3);
        }
        Backward stream = backward_of(work, block);
        uint32_t at[3];
        for (int n = 0; n < 3; n++) {
            at[n] = read_back(&stream, states[n].bits);
        }
        while (count--) {
            int offset_bits = states[1].symbols[at[1]];
            uint64_t value = (UINT64_C(1) << offset_bits) + read_back(&stream, offset_bits);
            size_t match = 3 + length_of(&stream, states[2].symbols[at[2]], 32, match_bits);
            size_t plain = length_of(&stream, states[0].symbols[at[0]], 16, literal_bits);
            uint64_t distance = distance_of(frame, value, plain);
            append(work, frame, read_bytes(work, &literals, plain));
            if (!distance || distance > frame->done || match > frame->size - frame->done) {
                wrong(work);
            }
            for (; match--; frame->done++) {
                frame->out[frame->done] = frame->out[frame->done - distance];
            }
            static const int turns[3] = {0, 2, 1};
            for (int n = 0; count && n < 3; n++) {
                advance(&states[turns[n]], &at[turns[n]], &stream);
            }
        }
        if (stream.left) wrong(work);
    }
    append(work, frame, literals);
}

uint8_t *decode_zstd(Work *work, Bytes data, uint64_t size) {
    int flags = read_byte(work, &data), is_single = flags >> 5 & 1;
    if (flags & 0x0B) wrong(work);
    read_bytes(work, &data, (uint64_t)(!is_single + (flags >> 6 ? 1 << (flags >> 6) : is_single)));
    uint8_t *out = ALLOCATE(uint8_t, size);
    Frame *frame = ALLOCATE(Frame, 1);
    frame->out = out, frame->size = (size_t)size;
    frame->recent[0] = 1, frame->recent[1] = 4, frame->recent[2] = 8;
    for (uint64_t head = 0; !(head & 1);) {
        head = read_little_endian(work, &data, 3);
        size_t kind = head >> 1 & 3, length = (size_t)head >> 3;
        if (kind == 3 || length > BLOCK_BYTES) wrong(work);
        if (kind == 2) {
            coded_block(work, frame, read_bytes(work, &data, length));
        } else if (kind == 0) {
            append(work, frame, read_bytes(work, &data, length));
        } else {
            append(work, frame,
                   (Bytes){memset(frame->literals, read_byte(work, &data), length), length});
        }
    }
    if (frame->done != size) wrong(work);
    release(work, frame);
    return out;
}
