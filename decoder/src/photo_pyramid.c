/* The CDF 9/7 wavelet, by lifting. A signal is `count` samples of `lanes` values each, end to end.
 */
#include "photo_parts.h"

static const float LIFTS[4] = {-1.586134342f, -0.052980118f, 0.882911075f, 0.443506852f};
static const float GAIN = 1.149604398f, INVERSE_GAIN = (float)(1 / 1.149604398);

/* Even steps change the odd samples, and odd steps the even ones. */
static inline void lift(float *signal, int count, ptrdiff_t lanes, int step, float factor) {
    for (int at = 1 - step % 2; at < count; at += 2) {
        float *restrict own = signal + at * lanes;
        const float *before = at ? own - lanes : own + lanes,
                    *after = at + 1 < count ? own + lanes : own - lanes;
        for (ptrdiff_t n = 0; n < lanes; n++) {
            own[n] += (before[n] + after[n]) * factor;
        }
    }
}

static inline void scale(float *signal, int count, ptrdiff_t lanes, float even, float odd) {
    for (int at = 0; at < count; at++) {
        for (ptrdiff_t n = 0; n < lanes; n++) {
            signal[at * lanes + n] *= at % 2 ? odd : even;
        }
    }
}

static inline void split(float *signal, int count, ptrdiff_t lanes) {
    if (count < 2) return;
    for (int step = 0; step < 4; step++) {
        lift(signal, count, lanes, step, LIFTS[step]);
    }
    scale(signal, count, lanes, GAIN, INVERSE_GAIN);
}

static inline void merge(float *signal, int count, ptrdiff_t lanes) {
    if (count < 2) return;
    scale(signal, count, lanes, INVERSE_GAIN, GAIN);
    for (int step = 3; step >= 0; step--) {
        lift(signal, count, lanes, step, -LIFTS[step]);
    }
}

void split_level(float *planes, int height, int width) {
    split(planes, height, 3 * width);
    for (ptrdiff_t y = 0; y < height; y++) {
        split(planes + 3 * y * width, width, 3);
    }
}

void merge_level(float *planes, int height, int width) {
    for (ptrdiff_t y = 0; y < height; y++) {
        merge(planes + 3 * y * width, width, 3);
    }
    merge(planes, height, 3 * width);
}
