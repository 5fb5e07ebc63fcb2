/* Exact samples: docs/format-exact.md. */
#ifndef EXACT_H
#define EXACT_H

#include "prior.h"

#define MOST_TILE_SAMPLES (1 << 26)

typedef struct Exact Exact;

/* Its samples are (slices, rows, columns, channels). */
typedef struct {
    int64_t sides[4];
    Type type;
    uint8_t *samples;
} Volume;

enum { SLICES, ROWS, COLUMNS, CHANNELS };

static inline int64_t count_of(const Volume *volume) {
    return volume->sides[SLICES] * volume->sides[ROWS] * volume->sides[COLUMNS] *
           volume->sides[CHANNELS];
}

/* A sample's bits. */
static inline uint64_t sample_at(const uint8_t *samples, int bytes, int64_t at) {
    uint64_t bits = 0;
    if (bytes == 1) return samples[at];
    if (bytes == 2) memcpy(&bits, samples + 2 * at, 2);
    else if (bytes == 4) memcpy(&bits, samples + 4 * at, 4);
    else memcpy(&bits, samples + 8 * at, 8);
    return bits;
}

static inline void set_sample(uint8_t *samples, int bytes, int64_t at, uint64_t bits) {
    if (bytes == 1) samples[at] = (uint8_t)bits;
    else if (bytes == 2) memcpy(samples + 2 * at, &bits, 2);
    else if (bytes == 4) memcpy(samples + 4 * at, &bits, 4);
    else memcpy(samples + 8 * at, &bits, 8);
}

/* Of the nearest value that the type has. */
uint64_t bits_of_value(Type type, double value);
double value_of_bits(Type type, uint64_t bits);

const Exact *exact_of(Work *work, const PriorFile *prior);
bool needs_network(Bytes data);

/* Fills the volume's samples. `exact` may be NULL unless it `needs_network`. */
void decode_exact(Work *work, const Exact *exact, Bytes data, const Volume *volume);

#endif
