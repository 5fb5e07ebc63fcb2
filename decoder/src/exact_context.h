/* The adaptive contexts through which two of the exact methods code their bits.
 * docs/format-exact.md defines them in its opening section.
 *
 * A context holds its probability less one half. So memory that is all zeros is a set of fresh
 * contexts, and a large set costs nothing to start. */
#ifndef EXACT_CONTEXT_H
#define EXACT_CONTEXT_H

#include "range.h"

/* A context's probability has eight more bits than the range coder's, so that it can adapt slowly.
 */
#define CONTEXT_EXTRA_BITS 8
#define CONTEXT_HALF ((PROBABILITY_ONE / 2) << CONTEXT_EXTRA_BITS)

/* No bit is coded as less likely than this many in 65,536. */
#define MIN_CONTEXT_PROBABILITY 2

/* What has been learned about the bits that occur in one situation. */
typedef struct {
    int32_t bias;  /* This is the probability of a 1 less a half, times 2^24. */
    int32_t count; /* It has seen this many bits, up to a limit. */
} Context;

/* Moves a context's probability toward a bit. It is the mean of the bits so far until there have
 * been `max_count`, and from then on forgets old ones at a steady rate. */
static inline void adapt_context(Context *context, int bit, int max_count) {
    context->count += context->count < max_count;
    int32_t target = bit ? CONTEXT_HALF : -CONTEXT_HALF;
    context->bias += (int32_t)floor_div(2 * (target - context->bias), 2 * context->count + 1);
}

/* Decodes a bit with a context's probability, and adapts the context to it. */
static inline int decode_in_context(RangeDecoder *coder, Context *context, int max_count) {
    int32_t probability = (CONTEXT_HALF + context->bias) >> CONTEXT_EXTRA_BITS;
    int bit = decode_bit(coder, clamp64(probability, MIN_CONTEXT_PROBABILITY,
                                        PROBABILITY_ONE - MIN_CONTEXT_PROBABILITY));
    adapt_context(context, bit, max_count);
    return bit;
}

#endif
