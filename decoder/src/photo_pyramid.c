/* The CDF 9/7 wavelet, by lifting: "The pyramid" in docs/format-photo.md.
 *
 * - It works in place, so the bands stay interleaved: the low one is at even positions, and the
 *   high one at odd positions.
 * - A *signal* here is `count` samples end to end, each of `lanes` floats. A row is a signal of
 *   pixels, and a whole picture is a signal of rows, so one function serves for both directions.
 * - Every decoder must get the same bits, so each constant is a float32, and the order is fixed. */
#include "photo_level.h"

/* The four lifting steps predict the odd samples and update the even ones, by turns. */
#define LIFTING_STEPS 4
static const float LIFTING_FACTORS[LIFTING_STEPS] = {-1.586134342f, -0.052980118f, 0.882911075f,
                                                     0.443506852f};

/* These make the transform nearly orthonormal. The inverse must be found in float64. */
static const float GAIN = 1.149604398f;
static const float INVERSE_GAIN = (float)(1 / 1.149604398);

/* The format's value for the square root of 2 has few bits, so that products with it are exact. */
#define ROUGH_SQRT_2 1.4140625

/* Returns the sizes of the levels for a picture. Both sides are halved, rounding up, until they are
 * 1, and at least once. Each side that is halved multiplies the gain by the square root of 2. */
PyramidShape pyramid_shape(int height, int width) {
    PyramidShape shape = {.heights = {height}, .widths = {width}};
    int halvings = 0;
    do {
        if (height > 1) halvings++;
        if (width > 1) halvings++;
        height = (height + 1) / 2;
        width = (width + 1) / 2;
        shape.gains[shape.level_count] = ldexp(halvings % 2 ? ROUGH_SQRT_2 : 1, halvings / 2);
        shape.level_count++;
        shape.heights[shape.level_count] = height;
        shape.widths[shape.level_count] = width;
    } while (height > 1 || width > 1);
    return shape;
}

/* Adds to every second sample its two neighbours times a factor. Even steps change the odd samples,
 * and odd steps the even ones. The signal is mirrored at its ends. */
static inline void lift(float *signal, int count, ptrdiff_t lanes, int step, float factor) {
    for (int position = 1 - step % 2; position < count; position += 2) {
        float *restrict sample = signal + position * lanes;
        const float *before = position > 0 ? sample - lanes : sample + lanes;
        const float *after = position + 1 < count ? sample + lanes : sample - lanes;
        for (ptrdiff_t n = 0; n < lanes; n++) {
            sample[n] += (before[n] + after[n]) * factor;
        }
    }
}

/* Multiplies the even samples by one factor, and the odd ones by another. */
static inline void scale_bands(float *signal, int count, ptrdiff_t lanes, float even_factor,
                               float odd_factor) {
    for (int position = 0; position < count; position++) {
        float factor = position % 2 ? odd_factor : even_factor;
        for (ptrdiff_t n = 0; n < lanes; n++) {
            signal[position * lanes + n] *= factor;
        }
    }
}

/* Splits a signal into a low and a high band. A signal of one sample is left as it is. */
static inline void split_signal(float *signal, int count, ptrdiff_t lanes) {
    if (count < 2) return;
    for (int step = 0; step < LIFTING_STEPS; step++) {
        lift(signal, count, lanes, step, LIFTING_FACTORS[step]);
    }
    scale_bands(signal, count, lanes, GAIN, INVERSE_GAIN);
}

/* Merges a low and a high band into a signal, which undoes `split_signal`. */
static inline void merge_signal(float *signal, int count, ptrdiff_t lanes) {
    if (count < 2) return;
    scale_bands(signal, count, lanes, INVERSE_GAIN, GAIN);
    for (int step = LIFTING_STEPS - 1; step >= 0; step--) {
        lift(signal, count, lanes, step, -LIFTING_FACTORS[step]);
    }
}

/* Splits a picture of (height, width, 3) into four bands: down its columns, and then along its
 * rows. */
void split_level(float *picture, int height, int width) {
    ptrdiff_t row_size = COLOURS * width;
    split_signal(picture, height, row_size);
    for (int y = 0; y < height; y++) {
        split_signal(picture + y * row_size, width, COLOURS);
    }
}

/* Merges four bands into a picture of (height, width, 3): along its rows, and then down its
 * columns. */
void merge_level(float *picture, int height, int width) {
    ptrdiff_t row_size = COLOURS * width;
    for (int y = 0; y < height; y++) {
        merge_signal(picture + y * row_size, width, COLOURS);
    }
    merge_signal(picture, height, row_size);
}
