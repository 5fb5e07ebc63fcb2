/* What the two lossy codecs share: the step size, and the canvas that they paint their pictures on.
 * This implements "From planes to samples" in docs/format.md.
 *
 * A codec works in planes Y, U and V, whose unit is one *level* of an 8-bit picture, with 0 for
 * middle grey. A deeper picture is coded on the same scale, and is stretched only as it is painted.
 */
#ifndef CANVAS_H
#define CANVAS_H

#include "work.h"

#define MIDDLE_LEVEL 128
#define MAX_LEVEL 255

typedef struct Canvas Canvas;

/* Takes a smaller picture that a codec came to on its way. Its samples last only for the call. */
typedef void (*PreviewSink)(Work *work, const Canvas *preview);

/* The samples of one lossy picture or tile, and how levels map to them. */
struct Canvas {
    int height;
    int width;
    int channels;    /* It is 1 or 3. */
    bool has_colour; /* Otherwise only Y was coded, even if there are three channels. */
    int low;         /* Level 0 stands for this sample. */
    int high;        /* Level 255 stands for this sample. */
    /* If the samples are linear light whose levels lie on the sRGB curve, this is the largest
     * sample of their depth. Otherwise it is 0. */
    int linear_peak;
    uint16_t *samples;        /* They are (height, width, channels). */
    PreviewSink show_preview; /* It may be NULL. */
};

/* Returns the quantiser's step, in levels, for a payload's step index. It doubles every 128
 * indices. Its mantissa is rounded to 12 bits, so that all machines' `exp2` give the same result.
 */
static inline double step_size(int index) {
    double mantissa = round_even(4096 * exp2(index % 128 / 128.0));
    return ldexp(mantissa, index / 128 - 16);
}

/* The sRGB curve is a straight line up to this much light, and a power law above it. */
#define SRGB_KNEE 0.0031308
#define SRGB_SLOPE 12.92

/* Returns the sRGB signal of linear light. Both run from 0 to 1. */
static inline double to_srgb_curve(double light) {
    return light <= SRGB_KNEE ? SRGB_SLOPE * light : 1.055 * pow(light, 1 / 2.4) - 0.055;
}

/* Returns the linear light of an sRGB signal. */
static inline double from_srgb_curve(double signal) {
    return signal <= SRGB_SLOPE * SRGB_KNEE ? signal / SRGB_SLOPE
                                            : pow((signal + 0.055) / 1.055, 2.4);
}

/* Converts `count` pixels to samples, and writes them to a row of the canvas from column `left` on.
 * `planes` holds the pixels' Y, then their U, then their V, each `stride` after the last. */
static inline void paint_row(const Canvas *canvas, int row, int left, int count,
                             const float *planes, int stride) {
    /* The transform is orthonormal: its entries are 1/sqrt(3), 1/sqrt(2), and 1 or 2 over sqrt(6).
     */
    static const float rgb_from_yuv[3][3] = {{0.57735027f, 0.70710678f, -0.40824829f},
                                             {0.57735027f, 0, 0.81649658f},
                                             {0.57735027f, -0.70710678f, -0.40824829f}};
    float low = (float)canvas->low;
    float high = (float)canvas->high;
    float samples_per_level = (float)((double)max64(canvas->high - canvas->low, 1) / MAX_LEVEL);
    double peak = canvas->linear_peak;
    double darkest = peak > 0 ? to_srgb_curve(low / peak) : 0;
    double brightest = peak > 0 ? to_srgb_curve(high / peak) : 0;
    size_t first_pixel = (size_t)row * (size_t)canvas->width + (size_t)left;
    uint16_t *samples = canvas->samples + first_pixel * (size_t)canvas->channels;
    for (int channel = 0; channel < canvas->channels; channel++) {
        const float *weights = rgb_from_yuv[channel];
        for (int x = 0; x < count; x++) {
            float level = weights[0] * planes[x];
            if (canvas->has_colour) {
                level =
                    level + weights[1] * planes[stride + x] + weights[2] * planes[2 * stride + x];
            }
            level = clampf(level + MIDDLE_LEVEL, 0, MAX_LEVEL);
            float sample = round_evenf(level * samples_per_level + low);
            if (canvas->linear_peak) {
                double signal = darkest + (double)level / MAX_LEVEL * (brightest - darkest);
                sample = (float)rint(peak * from_srgb_curve(signal));
            }
            samples[x * canvas->channels + channel] = (uint16_t)clampf(sample, low, high);
        }
    }
}

#endif
