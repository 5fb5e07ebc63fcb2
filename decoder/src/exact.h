/* Volumes of samples, and the codec that stores them exactly or within a bound on their error.
 * docs/format-exact.md specifies it.
 *
 * Samples of every type are handled as their *bits*: the bytes that they have in memory, read as an
 * unsigned number. So a float or a negative integer is copied without being converted. */
#ifndef EXACT_H
#define EXACT_H

#include "prior.h"

#define MAX_TILE_SAMPLES (1 << 26)

/* A volume has fewer samples than this, so that its size in bytes cannot overflow. */
#define MAX_VOLUME_SAMPLES (INT64_C(1) << 56)

/* The axes of a volume, from the slowest to the fastest. */
enum { SLICES, ROWS, COLUMNS, CHANNELS, AXIS_COUNT };

/* An array of (slices, rows, columns, channels). One whose samples are NULL only gives a shape. */
typedef struct {
    int64_t sides[AXIS_COUNT];
    Type type;
    uint8_t *samples;
} Volume;

/* The network of an `exact` prior. */
typedef struct Exact Exact;

/* Returns the number of samples in a volume. */
static inline int64_t sample_count(const Volume *volume) {
    return volume->sides[SLICES] * volume->sides[ROWS] * volume->sides[COLUMNS] *
           volume->sides[CHANNELS];
}

/* Returns the bits of one sample, in an array whose samples have 1, 2, 4 or 8 bytes. Each size has
 * its own branch, so that each copy compiles to one load. */
static inline uint64_t sample_at(const uint8_t *samples, int bytes, int64_t index) {
    uint64_t bits = 0;
    if (bytes == 1) return samples[index];
    if (bytes == 2) {
        memcpy(&bits, samples + 2 * index, 2);
    } else if (bytes == 4) {
        memcpy(&bits, samples + 4 * index, 4);
    } else {
        memcpy(&bits, samples + 8 * index, 8);
    }
    return bits;
}

/* Stores the lowest `bytes` bytes of `bits` as one sample of an array. */
static inline void set_sample(uint8_t *samples, int bytes, int64_t index, uint64_t bits) {
    if (bytes == 1) {
        samples[index] = (uint8_t)bits;
    } else if (bytes == 2) {
        memcpy(samples + 2 * index, &bits, 2);
    } else if (bytes == 4) {
        memcpy(samples + 4 * index, &bits, 4);
    } else {
        memcpy(samples + 8 * index, &bits, 8);
    }
}

/* Returns the bits of the sample of this type that is nearest to a value. */
uint64_t bits_of_value(Type type, double value);

/* Returns the value of the sample of this type that has these bits. */
double value_of_bits(Type type, uint64_t bits);

/* Loads the network of an `exact` prior. */
const Exact *load_exact(Work *work, const PriorFile *prior);

/* Returns whether these coded samples can only be decoded with a prior's network. */
bool needs_network(Bytes data);

/* Decodes into the volume's samples, which the caller has allocated. `exact` may be NULL unless the
 * data `needs_network`. */
void decode_exact(Work *work, const Exact *exact, Bytes data, const Volume *volume);

#endif
