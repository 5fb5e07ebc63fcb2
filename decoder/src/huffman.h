/* Canonical prefix codes, as Deflate and WebP have them. */
#ifndef HUFFMAN_H
#define HUFFMAN_H

#include "bytes.h"

#define LONGEST_CODE 15
#define QUICK_BITS 8

typedef struct {
    uint16_t counts[LONGEST_CODE + 1]; /* Of the codes of each length. */
    uint16_t quick[1 << QUICK_BITS];   /* 16 times a short code's symbol, plus its length. */
    uint16_t *symbols;                 /* In the order of their codes. */
    int used;
} Huffman;

/* `symbols` has room for `count`, which is below 4,096. */
void huffman_of(Work *work, Huffman *code, const uint8_t *lengths, int count, uint16_t *symbols);
int huffman_symbol(Work *work, const Huffman *code, BitReader *bits);

#endif
