/* Canonical Huffman codes, as Deflate (RFC 1951) and lossless WebP (RFC 9649) have them.
 *
 * - A stream's bits come lowest first, but a codeword's come highest first. So the table that
 *   decodes short codewords is indexed by their bits in reverse.
 * - Longer codewords are rare, and are decoded a bit at a time.
 * - A code need not use every codeword. Meeting one that it does not use is damage. */
#include "huffman.h"

/* An entry of the table keeps its codeword's length in this many low bits. */
#define ENTRY_LENGTH_BITS 4

/* Returns the lowest `count` bits of a number in reverse order. */
static int reverse_bits(int number, int count) {
    int reversed = 0;
    for (int bit = 0; bit < count; bit++) {
        reversed = reversed << 1 | (number >> bit & 1);
    }
    return reversed;
}

/* Enters a short codeword in the table, under every value of the bits that may follow it. */
static void add_to_lookup(Huffman *code, int symbol, int codeword, int length) {
    for (int index = reverse_bits(codeword, length); index < 1 << LOOKUP_BITS;
         index += 1 << length) {
        code->lookup[index] = (uint16_t)(symbol << ENTRY_LENGTH_BITS | length);
    }
}

/* Builds a code from each symbol's length. It fails if there are more codewords than can exist. */
void build_huffman(Work *work, Huffman *code, const uint8_t *lengths, int count,
                   uint16_t *symbols) {
    *code = (Huffman){.symbols = symbols};
    for (int symbol = 0; symbol < count; symbol++) {
        code->counts[lengths[symbol]]++;
    }

    /* For each length, find its first codeword, and where its symbols start in the list. */
    int next_codewords[MAX_CODEWORD_BITS + 1];
    int next_slots[MAX_CODEWORD_BITS + 1];
    int codeword = 0;
    for (int length = 1; length <= MAX_CODEWORD_BITS; length++) {
        codeword *= 2;
        next_codewords[length] = codeword;
        next_slots[length] = code->symbol_count;
        codeword += code->counts[length];
        code->symbol_count += code->counts[length];
        if (codeword > 1 << length) fail_damaged(work, "a prefix code is impossible");
    }

    for (int symbol = 0; symbol < count; symbol++) {
        int length = lengths[symbol];
        if (length == 0) continue;
        symbols[next_slots[length]] = (uint16_t)symbol;
        if (length <= LOOKUP_BITS) add_to_lookup(code, symbol, next_codewords[length], length);
        next_slots[length]++;
        next_codewords[length]++;
    }
}

/* Reads one codeword, and returns its symbol. */
int read_huffman_symbol(Work *work, const Huffman *code, BitReader *reader) {
    int next_bits = (int)peek_bits(reader, MAX_CODEWORD_BITS);
    int entry = code->lookup[next_bits % (1 << LOOKUP_BITS)];
    if (entry) {
        read_bits(work, reader, entry % (1 << ENTRY_LENGTH_BITS));
        return entry >> ENTRY_LENGTH_BITS;
    }

    /* `rank` is how far the bits so far lie past the first codeword of their length. */
    int rank = 0;
    int first_slot = 0;
    for (int length = 1; length <= MAX_CODEWORD_BITS; length++) {
        rank = 2 * rank + (next_bits & 1);
        next_bits >>= 1;
        if (rank < code->counts[length]) {
            read_bits(work, reader, length);
            return code->symbols[first_slot + rank];
        }
        rank -= code->counts[length];
        first_slot += code->counts[length];
    }
    fail_damaged(work, "it holds a code that stands for nothing");
}

/* Reads the small code through which a code's lengths are sent. At least four of its own lengths
 * are given, and the symbols that come later in `order` are unused. */
void read_length_code(Work *work, BitReader *reader, const uint8_t order[LENGTH_SYMBOL_COUNT],
                      Huffman *code, uint16_t symbols[LENGTH_SYMBOL_COUNT]) {
    uint8_t lengths[LENGTH_SYMBOL_COUNT] = {0};
    int count = 4 + read_field(work, reader, 4);
    for (int n = 0; n < count; n++) {
        lengths[order[n]] = (uint8_t)read_field(work, reader, 3);
    }
    build_huffman(work, code, lengths, LENGTH_SYMBOL_COUNT, symbols);
}

/* Returns how many lengths a symbol of that small code stands for, and reads any bits that say so.
 */
int read_run_length(Work *work, BitReader *reader, int symbol) {
    switch (symbol) {
    case REPEAT_LENGTH:
        return 3 + read_field(work, reader, 2);
    case SHORT_RUN_OF_ZEROS:
        return 3 + read_field(work, reader, 3);
    case LONG_RUN_OF_ZEROS:
        return 11 + read_field(work, reader, 7);
    default:
        return 1;
    }
}
