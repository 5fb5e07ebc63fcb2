/* Relative entropy coding: from bits to whitened weights, and from those to a SIREN. */
#ifndef MESSAGE_H
#define MESSAGE_H

#include "kernels.h"
#include "prior.h"

#define QUANTILES 16384

typedef struct {
    int features, hidden, depth, skipped, size;
    double w0;
    float *mean, *deviations;
    int32_t *shares;
    double *quantiles; /* Of the normal distribution. */
} SirenPrior;

/* The highest bit of each byte comes first. */
typedef struct {
    const uint8_t *data;
    int64_t first, count;
} Stream;

/* All but its mean. `depth` counts its layers but the skip, and is at least 2. */
SirenPrior siren_prior_of(Work *work, const PriorFile *prior, int features, int hidden, int depth,
                          int skipped, double w0);

/* Each of `count` weights, in its prior's deviations. */
float *from_message(Work *work, const double *quantiles, const int32_t *shares, int64_t count,
                    Stream stream, int state_bits, bool has_heavy_tails);
float *from_blocks(Work *work, const SirenPrior *prior, Bytes blocks);

Siren siren_of(Work *work, const SirenPrior *prior, const float *whitened);

#endif
