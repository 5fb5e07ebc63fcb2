/* What the files of the exact decoder share: docs/format-exact.md.
 *
 * The two methods that compress best do not decode samples, but *codes*: small whole numbers that
 * are predicted from their neighbours, by a linear filter or by a network. A mapping then turns the
 * codes into samples of any type. */
#ifndef EXACT_PARTS_H
#define EXACT_PARTS_H

#include "bytes.h"
#include "exact.h"
#include "range.h"

#define MAX_CODE (1 << 22)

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

/* Decodes a volume that has only two different pixels (method 6). */
void decode_two_colours(Work *work, Bytes data, const Volume *volume);

/* Fills in the codes' values by the linear filter (methods 5 and 8). */
void decode_linear(Work *work, RangeDecoder *coder, const Codes *codes);

/* Fills in the codes' values by the network (method 9). */
void decode_learned(Work *work, const Exact *exact, RangeDecoder *coder, const Codes *codes);

/* Fills in the volume's samples from their codes, as the bytes of `mapping` say. */
void map_codes_to_samples(Work *work, Bytes mapping, const Codes *codes, const Volume *volume);

#endif
