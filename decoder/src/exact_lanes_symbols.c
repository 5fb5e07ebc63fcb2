/* The fast method's entropy decoder, and the tables that it learns: "Symbols" and "Contexts" under
 * "Lanes" in docs/format-exact.md.
 *
 * Code n of a wavefront uses state n modulo their number. So a symbol need not wait for the one
 * before it, and the processor works on several at once. */
#include "exact_lanes.h"

#define SLOT_BITS 15
#define SLOT_COUNT (1 << SLOT_BITS)
#define WORD_BITS 16
#define WORD_BYTES 2
#define MIN_STATE (UINT32_C(1) << WORD_BITS)

#define PLAIN_TOKENS 16 /* These stand for themselves, and the next for half an octave each. */
#define ESCAPE_TOKEN (TOKEN_COUNT - 1)
#define FIRST_WIDE_LEVEL 21
/* This is the first context that has a low bit. */
#define FIRST_WIDE_CONTEXT (FIRST_LEVEL + (FIRST_WIDE_LEVEL + 4) * FRACTION_COUNT)

#define INCREMENT 256 /* A symbol adds this to its count. */
#define TOKEN_PRIOR (96 * INCREMENT)
#define COPY_PRIOR (INCREMENT / 8)
#define MAX_TOTAL (2048 * INCREMENT)
#define MAX_INTERVAL 256

#define IMPOSSIBLE_STREAM "its coded samples are impossible"

/* Returns how many low bits of a folded error a context leaves out of its token. */
static inline int low_bits_of(int context) {
    int wide_levels = (context - FIRST_LEVEL) / FRACTION_COUNT - FIRST_WIDE_LEVEL;
    return wide_levels > 0 ? wide_levels / 4 : 0;
}

/* Returns the base 2 logarithm of the size of a token's range. */
static inline int range_bits(int token, int low_bits) {
    return (token < PLAIN_TOKENS ? 0 : token / 2 - 5) + low_bits;
}

/* Returns the least folded error in a token's range. */
static inline int32_t range_start(int token, int low_bits) {
    return (token < PLAIN_TOKENS ? token : 2 + token % 2) << range_bits(token, low_bits);
}

/* Sets a context's edges and its countdown from its counts, and halves those if they are many. */
static void refresh(Frequencies *context, int symbol_count) {
    uint64_t total = 0;
    for (int symbol = 0; symbol < symbol_count; symbol++) {
        total += context->counts[symbol];
    }
    uint64_t scale = ((uint64_t)(SLOT_COUNT - symbol_count) << 32) / total;
    uint64_t below = 0;
    for (int symbol = 0; symbol < symbol_count; symbol++) {
        context->edges[symbol] = (uint16_t)((uint64_t)symbol + (below * scale >> 32));
        below += context->counts[symbol];
        if (total > MAX_TOTAL) context->counts[symbol] /= 2;
    }
    for (int symbol = symbol_count; symbol <= TOKEN_COUNT; symbol++) {
        context->edges[symbol] = SLOT_COUNT;
    }
    context->countdown = (uint32_t)min64((int64_t)total / (4 * INCREMENT) + 1, MAX_INTERVAL);
}

/* Sets the first counts of the context of this number, which follow Student's t distribution. */
static void set_prior(Frequencies *context, int number) {
    bool is_dark = number < FIRST_LEVEL;
    int level = is_dark ? number / DARK_QUARTERS : (number - FIRST_LEVEL) / FRACTION_COUNT;
    int fraction = is_dark ? 1 : (number - FIRST_LEVEL) % FRACTION_COUNT;
    int low_bits = low_bits_of(number);
    double spread = (double)((4 + level % 4) << (level / 4)) / 64;
    double masses[ESCAPE_TOKEN];
    double total = 0;
    for (int token = 0; token < ESCAPE_TOKEN; token++) {
        int32_t start = range_start(token, low_bits);
        double width = 1 << range_bits(token, low_bits);
        double shift = 0;
        if (level < FINE_LEVELS && width == 1) shift = (3 - 2 * fraction) / 16.0;
        double distance = ((2.0 * start + width) / 4 + (start % 2 ? shift : -shift)) / spread;
        double fall = distance * distance + 7;
        double square = fall * fall;
        masses[token] = width / (square * square);
        total += masses[token];
    }
    for (int token = 0; token < ESCAPE_TOKEN; token++) {
        context->counts[token] = (uint32_t)(masses[token] / total * TOKEN_PRIOR);
    }
}

/* Returns all the contexts as a tile starts. There are patterns only if it `has_copies`. */
Frequencies *new_contexts(Work *work, bool has_copies) {
    int count = FIRST_PATTERN + (has_copies ? PATTERN_COUNT : 0);
    Frequencies *contexts = ALLOCATE(Frequencies, count);
    for (int number = 0; number < FIRST_PATTERN; number++) {
        set_prior(&contexts[number], number);
        refresh(&contexts[number], TOKEN_COUNT);
    }
    for (int number = FIRST_PATTERN; number < count; number++) {
        for (int symbol = 0; symbol <= CANDIDATE_COUNT; symbol++) {
            contexts[number].counts[symbol] = COPY_PRIOR;
        }
        refresh(&contexts[number], CANDIDATE_COUNT + 1);
    }
    return contexts;
}

/* Counts a wavefront's symbols, each in its context, but for those that have NO_CONTEXT. */
void count_symbols(Frequencies *all, const int32_t *contexts, const int32_t *symbols, int count) {
    for (int n = 0; n < count; n++) {
        if (contexts[n] == NO_CONTEXT) continue;
        Frequencies *context = &all[contexts[n]];
        context->counts[symbols[n]] += INCREMENT;
        context->countdown--;
        if (context->countdown == 0) {
            refresh(context, contexts[n] < FIRST_PATTERN ? TOKEN_COUNT : CANDIDATE_COUNT + 1);
        }
    }
}

/* Reads a segment's first states and its words, from the front of `*input`. */
void start_segment(Work *work, SymbolReader *reader, Bytes *input) {
    for (int n = 0; n < reader->state_count; n++) {
        reader->states[n] = (uint32_t)read_little_endian(work, input, sizeof(uint32_t));
        if (reader->states[n] < MIN_STATE) fail_damaged(work, IMPOSSIBLE_STREAM);
    }
    uint64_t word_count = (uint64_t)read_varint(work, input);
    reader->words = read_bytes(work, input, WORD_BYTES * word_count);
    reader->position = 0;
}

/* Fails unless the segment's words have all been read, and its states have run out with them. */
void finish_segment(Work *work, const SymbolReader *reader) {
    if (reader->position != reader->words.size) fail_damaged(work, IMPOSSIBLE_STREAM);
    for (int n = 0; n < reader->state_count; n++) {
        if (reader->states[n] != MIN_STATE) fail_damaged(work, IMPOSSIBLE_STREAM);
    }
}

/* Returns a state, which has taken in the word at `*position` if it was too small. Whether it was
 * cannot be predicted, so a mask takes the place of a branch. */
static inline uint32_t refilled(uint32_t state, Bytes words, size_t *position) {
    uint16_t word = 0;
    if (*position < words.size) memcpy(&word, words.data + *position, WORD_BYTES);
    uint32_t low_mask = -(uint32_t)(state < MIN_STATE);
    *position += WORD_BYTES & low_mask;
    return state << (WORD_BITS & low_mask) | (word & low_mask);
}

/* Returns the symbol that has a slot. It counts the edges up to the slot, which is vector code. */
static inline int symbol_at(const uint16_t *edges, uint16_t slot) {
    typedef uint16_t Octet __attribute__((vector_size(16), aligned(2), may_alias));
    typedef uint64_t Pair __attribute__((vector_size(16)));
    const Octet *octets = (const Octet *)edges;
    /* An edge is at most 2^15, so a slot less an edge has its top bit just if the edge is above. */
    Octet above = {0};
    for (int n = 0; n < (TOKEN_COUNT + 1) / 8; n++) {
        above += (slot - octets[n]) >> 15;
    }
    /* The product adds four sums of 16 bits, in its highest 16. */
    uint64_t sums = ((Pair)above)[0] + ((Pair)above)[1];
    return TOKEN_COUNT - (int)(sums * UINT64_C(0x0001000100010001) >> 48);
}

/* Reads a wavefront's symbols, each in its context. One that has NO_CONTEXT is 0. */
void read_symbols(SymbolReader *reader, const int32_t *contexts, int32_t *symbols, int count) {
    const Frequencies *all = reader->contexts;
    Bytes words = reader->words;
    size_t position = reader->position;
    int state_mask = reader->state_count - 1;
    for (int n = 0; n < count; n++) {
        if (contexts[n] == NO_CONTEXT) {
            symbols[n] = 0;
            continue;
        }
        const uint16_t *edges = all[contexts[n]].edges;
        uint32_t state = reader->states[n & state_mask];
        uint32_t slot = state % SLOT_COUNT;
        int symbol = symbol_at(edges, (uint16_t)slot);
        uint32_t start = edges[symbol];
        state = (edges[symbol + 1] - start) * (state >> SLOT_BITS) + slot - start;
        reader->states[n & state_mask] = refilled(state, words, &position);
        symbols[n] = symbol;
    }
    reader->position = position;
}

/* Returns the width of the bits that follow a token in a context. */
static inline int width_of(int token, int context, int max_bits) {
    int width = range_bits(token, low_bits_of(context));
    return token == ESCAPE_TOKEN || width > max_bits ? max_bits : width;
}

/* Reads the bits that follow a wavefront's tokens, and sets its folded errors. It fails if the
 * stream has ended. */
void read_folded(Work *work, SymbolReader *reader, const int32_t *contexts, const int32_t *tokens,
                 int32_t *folded, int count) {
    memcpy(folded, tokens, sizeof *tokens * (size_t)count);
    Bytes words = reader->words;
    size_t position = reader->position;
    int state_mask = reader->state_count - 1;
    int max_bits = reader->max_bits;
    int widest = 1;
    for (int shift = 0; shift < widest; shift += WORD_BITS) {
        for (int n = 0; n < count; n++) {
            int token = tokens[n];
            /* Most tokens are their own folded errors. */
            if ((token < PLAIN_TOKENS) & (contexts[n] < FIRST_WIDE_CONTEXT)) continue;
            if (shift == 0) {
                folded[n] =
                    token == ESCAPE_TOKEN ? 0 : range_start(token, low_bits_of(contexts[n]));
            }
            int width = width_of(token, contexts[n], max_bits);
            widest = width > widest ? width : widest;
            width = (int)clamp64(width - shift, 0, WORD_BITS);
            uint32_t state = reader->states[n & state_mask];
            folded[n] += (int32_t)((state & ((UINT32_C(1) << width) - 1)) << shift);
            reader->states[n & state_mask] = refilled(state >> width, words, &position);
        }
    }
    reader->position = position;
    if (position > words.size) fail_damaged(work, IMPOSSIBLE_STREAM);
}
