/* Canonical Huffman codes, as Deflate (RFC 1951) and lossless WebP (RFC 9649) have them.
 *
 * Such a code is given only by the length of each symbol's codeword. Shorter codewords come first,
 * and those of one length are in the order of their symbols. */
#ifndef HUFFMAN_H
#define HUFFMAN_H

#include "bytes.h"

#define MAX_CODEWORD_BITS 15

/* A codeword of at most this many bits is decoded by one look-up. */
#define LOOKUP_BITS 8

/* Both formats send a code's lengths through a small code of their own. Its symbols are the lengths
 * from 0 to 15, and these three kinds of run. */
enum { REPEAT_LENGTH = 16, SHORT_RUN_OF_ZEROS, LONG_RUN_OF_ZEROS, LENGTH_SYMBOL_COUNT };

/* A code, arranged for decoding. */
typedef struct {
    uint16_t counts[MAX_CODEWORD_BITS + 1]; /* There are so many codewords of each length. */
    /* For each value of the next bits, this has 16 times the symbol plus its codeword's length, or
     * 0 if the codeword is longer. */
    uint16_t lookup[1 << LOOKUP_BITS];
    uint16_t *symbols; /* They are in the order of their codewords. */
    int symbol_count;  /* This counts only those that have a codeword. */
} Huffman;

/* Builds a code from the lengths of `count` symbols, fewer than 4,096. A length of 0 means that the
 * symbol is unused. The code keeps `symbols`, which has room for all that are used. */
void build_huffman(Work *work, Huffman *code, const uint8_t *lengths, int count, uint16_t *symbols);

/* Reads one codeword, and returns its symbol. */
int read_huffman_symbol(Work *work, const Huffman *code, BitReader *reader);

/* Reads a count and then that many 3-bit lengths, which belong to the symbols in `order`. From
 * those it builds the small code through which a code's lengths are sent. */
void read_length_code(Work *work, BitReader *reader, const uint8_t order[LENGTH_SYMBOL_COUNT],
                      Huffman *code, uint16_t symbols[LENGTH_SYMBOL_COUNT]);

/* Returns how many lengths a symbol of that small code stands for, and reads any bits that say so.
 */
int read_run_length(Work *work, BitReader *reader, int symbol);

#endif
