/* Relative entropy coding: from the bits of a *message* to a sample of a posterior over weights,
 * and from that to a SIREN. See "A SIREN and its blocks" and "A message" in docs/format.md.
 *
 * A message does not hold the weights. It steers a pseudo-random sample of their prior, which the
 * encoder searched until it was a good sample of the posterior too. The decoded values are
 * *whitened*: each counts its prior's deviations from its prior's mean. */
#ifndef MESSAGE_H
#define MESSAGE_H

#include "kernels.h"
#include "prior.h"

/* The message of a SIREN's weights has a state of this many bits. */
#define SIREN_STATE_BITS 16

/* The sizes of a SIREN, which has three outputs. */
typedef struct {
    int features;
    int hidden;
    int layer_count; /* It is at least 2, and does not count the skip. */
    int skipped;     /* The skip reads this many of the last features. */
    double w0;       /* Each sine layer's sums are multiplied by this. */
} SirenShape;

/* The prior over a SIREN's weights: an independent normal distribution for each. */
typedef struct {
    SirenShape shape;
    int weight_count;
    float *means;
    float *deviations;
    int32_t *shares;   /* A message's bits are divided among the weights in these proportions. */
    double *quantiles; /* These are the normal distribution's, from which a message picks values. */
} SirenPrior;

/* Some bits of a payload, of which the highest in each byte comes first. */
typedef struct {
    const uint8_t *data;
    int64_t first_bit;
    int64_t bit_count;
    int state_bits;       /* Each value depends on this many of the latest bits. */
    bool has_heavy_tails; /* This picks how the normal values are warped. */
} Message;

/* Returns the normal distribution's quantiles, from which a message picks its values. */
double *message_quantiles(Work *work);

/* Loads a prior's `count` shares of a message's bits, and checks their range. */
int32_t *load_shares(Work *work, const PriorFile *prior, int count);

/* Loads a SIREN's prior, except for its means, which each codec stores in its own way. */
SirenPrior load_siren_prior(Work *work, const PriorFile *prior, SirenShape shape);

/* Returns the whitened values of `count` weights, given each one's share of the message's bits. */
float *decode_message(Work *work, Message message, const double *quantiles, const int32_t *shares,
                      int64_t count);

/* Returns a SIREN's whitened weights from its message, which is `bit_count` bits from `first_bit`.
 */
float *decode_siren_message(Work *work, const SirenPrior *prior, const uint8_t *data,
                            int64_t first_bit, int64_t bit_count);

/* Returns a SIREN's whitened weights from blocks, the older coding, of 16 bits each. */
float *decode_siren_blocks(Work *work, const SirenPrior *prior, Bytes blocks);

/* Returns the SIREN that has these whitened weights, laid out for the kernels. */
Siren build_siren(Work *work, const SirenPrior *prior, const float *whitened);

#endif
