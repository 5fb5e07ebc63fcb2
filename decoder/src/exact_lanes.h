/* What the files of the fast method share: "Lanes" in docs/format-exact.md.
 *
 * - A plane is decoded by *wavefronts* of equal x + 2y, of which no code is another's neighbour.
 * - A plane is also held by wavefronts, each from its top row down, with a margin at both ends. So
 *   one neighbour of all a wavefront's codes is an array, and loops over them become vector code.
 * - A prediction's error is *folded* into a number from 0 up. A *token* names a range of those, and
 *   some bits place it within the range. */
#ifndef EXACT_LANES_H
#define EXACT_LANES_H

#include "exact_parts.h"

#define TOKEN_COUNT 31
#define CANDIDATE_COUNT 4 /* As a symbol, this says that a code copies no candidate. */
#define MAX_STATES 32

/* The dark contexts come first, by level and quarter. The other contexts of tokens are numbered by
 * level and fraction, and the patterns of copies follow. */
#define LEVEL_COUNT 96
#define FINE_LEVELS 22
#define FRACTION_COUNT 4
#define DARK_QUARTERS 8
#define FIRST_LEVEL (FINE_LEVELS * DARK_QUARTERS)
#define FIRST_PATTERN (FIRST_LEVEL + LEVEL_COUNT * FRACTION_COUNT)
#define PATTERN_COUNT 2048
#define NO_CONTEXT (-1) /* A copy has this in place of its token's context. */

/* How often each symbol has occurred in one context. */
typedef struct {
    uint16_t edges[TOKEN_COUNT + 1]; /* Symbol n has the slots from edge n up to edge n + 1. */
    uint32_t counts[TOKEN_COUNT];
    uint32_t countdown; /* The edges are refreshed after so many more symbols. */
} Frequencies;

/* The entropy decoder of one segment: states of rANS that take their words from one stream. */
typedef struct {
    Frequencies *contexts;
    int state_count; /* It is a power of two. */
    int max_bits;    /* No token is followed by more bits. */
    uint32_t states[MAX_STATES];
    Bytes words;
    size_t position; /* This counts bytes. It may pass the end, where every word is 0. */
} SymbolReader;

/* Returns all the contexts as a tile starts. There are patterns only if it `has_copies`. */
Frequencies *new_contexts(Work *work, bool has_copies);

/* Reads a segment's first states and its words, from the front of `*input`. */
void start_segment(Work *work, SymbolReader *reader, Bytes *input);

/* Fails unless the segment's words have all been read, and its states have run out with them. */
void finish_segment(Work *work, const SymbolReader *reader);

/* Reads a wavefront's symbols, each in its context. One that has NO_CONTEXT is 0. */
void read_symbols(SymbolReader *reader, const int32_t *contexts, int32_t *symbols, int count);

/* Reads the bits that follow a wavefront's tokens, and sets its folded errors. It fails if the
 * stream has ended. */
void read_folded(Work *work, SymbolReader *reader, const int32_t *contexts, const int32_t *tokens,
                 int32_t *folded, int count);

/* Counts a wavefront's symbols, each in its context, but for those that have NO_CONTEXT. */
void count_symbols(Frequencies *all, const int32_t *contexts, const int32_t *symbols, int count);

#endif
