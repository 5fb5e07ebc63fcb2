/* What the files of the exact decoder share: docs/format-exact.md.
 *
 * The methods that compress best do not decode samples, but *codes*: small whole numbers that
 * are predicted from their neighbours, by linear weights or by a network. A mapping then turns the
 * codes into samples of any type. */
#ifndef EXACT_PARTS_H
#define EXACT_PARTS_H

#include "bytes.h"
#include "exact.h"
#include "range.h"

#define MAX_CODE (1 << 22)
#define MAX_REFERENCES 3

#define UNSUITABLE_METHOD "its method does not suit its samples"

/* The codes of a volume, which are (slices, rows, columns, channels) as its samples are. */
typedef struct {
    int64_t slices;
    int64_t rows;
    int64_t columns;
    int64_t channels;
    int max_code;  /* Codes run from 0 to this, which the format calls `top`. */
    int max_error; /* The encoder may have moved a code by this much. */
    int period;    /* Each so many slices are the channels of one moment or depth. */
    int32_t *values;
} Codes;

/* Returns the distance between the codes that a residual can reach, which the format calls `s`. */
static inline int code_step(const Codes *codes) {
    return 2 * codes->max_error + 1;
}

/* Returns whether the codes are taken to be RGB or RGBA. */
static inline bool is_colour(const Codes *codes) {
    return codes->channels == 3 || codes->channels == 4;
}

/* Returns the first code of a plane, which is one channel of one slice. Planes are numbered in the
 * order that they are coded, in which green comes before red. */
static inline int32_t *plane_start(const Codes *codes, int64_t plane) {
    int64_t slice = plane / codes->channels;
    int64_t channel = plane % codes->channels;
    if (is_colour(codes) && channel < 2) channel = 1 - channel;
    return codes->values + slice * codes->rows * codes->columns * codes->channels + channel;
}

/* Returns how many planes it takes to come back to the same channel. */
static inline int64_t cycle_length(const Codes *codes) {
    return codes->channels * codes->period;
}

/* How many planes before a plane each of its references lies, the most useful first. */
typedef struct {
    int count;
    int64_t distances[MAX_REFERENCES];
} References;

/* Returns the references that a plane would have, if enough planes came before it. */
static inline References preferred_references(const Codes *codes, int64_t plane) {
    int64_t cycle = cycle_length(codes);
    if (cycle == 1 || plane < cycle) return (References){3, {1, 2, 3}};
    if (plane % cycle == 0) return (References){2, {cycle, 2 * cycle}};
    if (codes->channels == 1) return (References){3, {cycle, 1, cycle + 1}};
    return (References){3, {1, cycle, cycle + 1}};
}

/* Returns the references that a plane has. The distances after their count are 0. */
static inline References references_of(const Codes *codes, int64_t plane) {
    References preferred = preferred_references(codes, plane);
    References references = {0};
    for (int n = 0; n < preferred.count; n++) {
        if (preferred.distances[n] > plane) continue;
        references.distances[references.count] = preferred.distances[n];
        references.count++;
    }
    return references;
}

/* Returns how many planes are enough to hold one and all its references. Those lie at most two
 * cycles back, or three planes if the cycle is 1. */
static inline int64_t held_plane_count(const Codes *codes) {
    return 2 * cycle_length(codes) + 2;
}

/* Decodes a volume that has only two different pixels (method 6). */
void decode_two_colours(Work *work, Bytes data, const Volume *volume);

/* Fills in the codes' values by the linear filter (methods 5 and 8). */
void decode_linear(Work *work, RangeDecoder *coder, const Codes *codes);

/* Fills in the codes' values by the network (method 9). */
void decode_learned(Work *work, const Exact *exact, RangeDecoder *coder, const Codes *codes);

/* Fills in the codes' values by fitted weights, from all of `data` (method 11). */
void decode_lanes(Work *work, Bytes data, const Codes *codes);

/* Fills in the volume's samples from their codes, as the bytes of `mapping` say. */
void map_codes_to_samples(Work *work, Bytes mapping, const Codes *codes, const Volume *volume);

#endif
