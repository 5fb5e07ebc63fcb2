#include "huffman.h"

void huffman_of(Work *work, Huffman *code, const uint8_t *lengths, int count, uint16_t *symbols) {
    *code = (Huffman){.symbols = symbols};
    for (int n = 0; n < count; n++) {
        code->counts[lengths[n]]++;
    }
    int starts[LONGEST_CODE + 1], firsts[LONGEST_CODE + 1], next = 0;
    for (int length = 1; length <= LONGEST_CODE; length++) {
        starts[length] = code->used;
        firsts[length] = next *= 2;
        code->used += code->counts[length];
        if ((next += code->counts[length]) > 1 << length) {
            fail_damaged(work, "a prefix code is impossible");
        }
    }
    for (int n = 0; n < count; n++) {
        int length = lengths[n], reversed = 0;
        if (!length) continue;
        symbols[starts[length]++] = (uint16_t)n;
        for (int bit = 0; bit < length; bit++) {
            reversed = reversed << 1 | (firsts[length] >> bit & 1);
        }
        firsts[length]++;
        for (int at = reversed; length <= QUICK_BITS && at < 1 << QUICK_BITS; at += 1 << length) {
            code->quick[at] = (uint16_t)(n << 4 | length);
        }
    }
}

int huffman_symbol(Work *work, const Huffman *code, BitReader *bits) {
    int ahead = (int)peek_bits(bits, LONGEST_CODE), quick = code->quick[ahead % (1 << QUICK_BITS)];
    if (quick) {
        read_bits(work, bits, quick & 15);
        return quick >> 4;
    }
    for (int length = 1, rank = 0, start = 0; length <= LONGEST_CODE; length++, ahead >>= 1) {
        rank = 2 * rank + (ahead & 1);
        if (rank < code->counts[length]) {
            read_bits(work, bits, length);
            return code->symbols[start + rank];
        }
        rank -= code->counts[length];
        start += code->counts[length];
    }
    fail_damaged(work, "it holds a code that stands for nothing");
}
