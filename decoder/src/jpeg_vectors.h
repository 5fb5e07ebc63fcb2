/* What jpeg_wavefront.c adds to vectors.h. Its vectors have one block in each lane.
 *
 * A vector is as wide as the processor's own, so the sixteen lanes form one or a few *groups*. A
 * *mask* is what a comparison gives: each of its lanes has all of its bits set, or none. */
#ifndef JPEG_VECTORS_H
#define JPEG_VECTORS_H

#include "jpeg_parts.h"
#include "vectors.h"

#define GROUP_COUNT (LANE_COUNT / VECTOR_LANES)

/* Returns `x` in the lanes of the mask, and 0 in the others. */
INLINE FloatVector only_in(IntVector mask, FloatVector x) {
    return (FloatVector)(mask & (IntVector)x);
}

/* Returns the values moved up by one lane, with `first` below them. */
INLINE FloatVector shifted(FloatVector x, float first) {
#if VECTOR_LANES == 16
    return (FloatVector){first, x[0], x[1], x[2],  x[3],  x[4],  x[5],  x[6],
                         x[7],  x[8], x[9], x[10], x[11], x[12], x[13], x[14]};
#elif VECTOR_LANES == 8
    return (FloatVector){first, x[0], x[1], x[2], x[3], x[4], x[5], x[6]};
#else
    return (FloatVector){first, x[0], x[1], x[2]};
#endif
}

/* Returns 1 in the first lane, 2 in the second, 4 in the third, and so on. */
INLINE IntVector lane_bits(void) {
    IntVector bits = {0};
    UNROLLED for (int lane = 0; lane < VECTOR_LANES; lane++) {
        bits[lane] = 1 << lane;
    }
    return bits;
}

/* Returns how many lanes a mask has. */
INLINE int count_of(IntVector mask) {
    int count = 0;
    UNROLLED for (int lane = 0; lane < VECTOR_LANES; lane++) {
        count -= mask[lane];
    }
    return count;
}

/* Returns the mean of two numbers. */
INLINE FloatVector midway(FloatVector above, FloatVector left) {
    return (above + left) * 0.5f;
}

/* Returns an average that has moved toward the latest number by this share of the way. */
INLINE FloatVector follow(FloatVector average, FloatVector latest, float rate) {
    return average + (latest - average) * rate;
}

#endif
