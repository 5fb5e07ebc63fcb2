#include "huffman.h"
#include "unpack.h"

#define LITERALS 288
#define DISTANCES 32
#define END 256
#define MOST_RATIO 1032 /* No stream inflates to more than this many times its size. */

static void read_lengths(Work *work, BitReader *bits, uint8_t lengths[LITERALS + DISTANCES]) {
    static const uint8_t order[19] = {16, 17, 18, 0, 8,  7, 9,  6, 10, 5,
                                      11, 4,  12, 3, 13, 2, 14, 1, 15};
    int literals = 257 + (int)read_bits(work, bits, 5),
        distances = 1 + (int)read_bits(work, bits, 5);
    uint8_t own[19] = {0}, both[LITERALS + DISTANCES];
    for (int n = 0, count = 4 + (int)read_bits(work, bits, 4); n < count; n++) {
        own[order[n]] = (uint8_t)read_bits(work, bits, 3);
    }
    Huffman code;
    uint16_t symbols[19];
    huffman_of(work, &code, own, 19, symbols);
    for (int done = 0; done < literals + distances;) {
        int symbol = huffman_symbol(work, &code, bits), count = 1;
        if (symbol >= 16) {
            count = (symbol == 18 ? 11 : 3) +
                    (int)read_bits(work, bits, symbol == 18 ? 7 : symbol - 14);
        }
        if (done + count > literals + distances || (symbol == 16 && !done)) {
            fail_damaged(work, "a prefix code is impossible");
        }
        memset(both + done,
               symbol < 16    ? symbol
               : symbol == 16 ? both[done - 1]
                              : 0,
               (size_t)count);
        done += count;
    }
    memcpy(lengths, both, (size_t)literals);
    memcpy(lengths + LITERALS, both + literals, (size_t)distances);
}

/* Each `1 << group_bits` symbols cover twice the numbers that the group before does. */
static size_t number_of(Work *work, BitReader *bits, int symbol, int group_bits) {
    int extra = (symbol >> group_bits) - 1, group = 1 << group_bits;
    if (extra <= 0) return (size_t)symbol;
    return ((size_t)(group + symbol % group) << extra) + (size_t)read_bits(work, bits, extra);
}

static size_t coded_block(Work *work, BitReader *bits, bool is_fixed, uint8_t *out, size_t done,
                          size_t room) {
    uint8_t lengths[LITERALS + DISTANCES] = {0};
    for (int n = 0; is_fixed && n < LITERALS + DISTANCES; n++) {
        lengths[n] = n < 144 ? 8 : n < 256 ? 9 : n < 280 ? 7 : n < LITERALS ? 8 : 5;
    }
    if (!is_fixed) read_lengths(work, bits, lengths);
    Huffman literals, distances;
    uint16_t symbols[LITERALS + DISTANCES];
    huffman_of(work, &literals, lengths, LITERALS, symbols);
    huffman_of(work, &distances, lengths + LITERALS, DISTANCES, symbols + LITERALS);
    for (int symbol; (symbol = huffman_symbol(work, &literals, bits)) != END;) {
        size_t length = 1, distance = 0;
        if (symbol > END) {
            length = symbol == 285 ? 258 : 3 + number_of(work, bits, symbol - 257, 2);
            distance = 1 + number_of(work, bits, huffman_symbol(work, &distances, bits), 1);
        }
        if (length > room - done || distance > done) {
            fail_damaged(work, "its deflated data does not fit");
        }
        for (; length--; done++) {
            out[done] = distance ? out[done - distance] : (uint8_t)symbol;
        }
    }
    return done;
}

Bytes inflate_up_to(Work *work, Bytes data, uint64_t limit) {
    uint64_t room =
        MOST_RATIO * (uint64_t)data.size < limit ? MOST_RATIO * (uint64_t)data.size : limit;
    uint8_t *out = ALLOCATE(uint8_t, room);
    BitReader bits = {data, 0};
    size_t done = 0;
    for (bool is_last = false; !is_last;) {
        is_last = read_bits(work, &bits, 1);
        uint64_t kind = read_bits(work, &bits, 2);
        if (kind) {
            if (kind == 3) fail_damaged(work, "its deflated data is impossible");
            done = coded_block(work, &bits, kind == 1, out, done, (size_t)room);
            continue;
        }
        read_bits(work, &bits, (int)(-bits.position & 7));
        uint64_t length = read_bits(work, &bits, 16);
        if ((length ^ read_bits(work, &bits, 16)) != 0xFFFF || length > room - done) {
            fail_damaged(work, "its deflated data does not fit");
        }
        while (length--) {
            out[done++] = (uint8_t)read_bits(work, &bits, 8);
        }
    }
    return (Bytes){out, done};
}

uint8_t *inflate_exactly(Work *work, Bytes data, uint64_t size) {
    Bytes whole = inflate_up_to(work, data, size);
    if (whole.size != size) fail_damaged(work, "its deflated data does not fit");
    return (uint8_t *)whole.data;
}
