/* Where a lossy codec draws. */
#ifndef CANVAS_H
#define CANVAS_H

#include "work.h"

typedef struct {
    int height, width, channels;
    bool has_colour;
    int low, high; /* The samples that the levels 0 and 255 stand for. */
    uint16_t *samples;
    int linear_peak; /* The depth's largest sample if the levels lie on the sRGB curve, or else 0. */
} Canvas;

static inline double step_of(int index) {
    return ldexp(nearest(4096 * exp2(index % 128 / 128.0)), index / 128 - 16);
}

/* Returns the sRGB signal of linear light. Both run from 0 to 1. */
static inline double to_srgb_curve(double light) {
    return light <= 0.0031308 ? 12.92 * light : 1.055 * pow(light, 1 / 2.4) - 0.055;
}

/* Returns the linear light of an sRGB signal. */
static inline double from_srgb_curve(double signal) {
    return signal <= 12.92 * 0.0031308 ? signal / 12.92 : pow((signal + 0.055) / 1.055, 2.4);
}

/* Some pixels of a row. `planes` has `stride` values of Y, of U and of V, in levels. */
static inline void paint(const Canvas *canvas, int row, int left, int count, const float *planes,
                         int stride) {
    static const float mixes[3][3] = {{0.57735027f, 0.70710678f, -0.40824829f},
                                      {0.57735027f, 0, 0.81649658f},
                                      {0.57735027f, -0.70710678f, -0.40824829f}};
    float low = (float)canvas->low, high = (float)canvas->high;
    float scale = (float)((double)most(canvas->high - canvas->low, 1) / 255);
    double peak = canvas->linear_peak;
    double darkest = peak ? to_srgb_curve(low / peak) : 0;
    double brightest = peak ? to_srgb_curve(high / peak) : 0;
    uint16_t *samples = canvas->samples + ((size_t)row * (size_t)canvas->width + (size_t)left) *
                                              (size_t)canvas->channels;
    for (int channel = 0; channel < canvas->channels; channel++)
        for (int x = 0; x < count; x++) {
            const float *mix = mixes[channel];
            float level = mix[0] * planes[x];
            if (canvas->has_colour)
                level = level + mix[1] * planes[stride + x] + mix[2] * planes[2 * stride + x];
            level = clampf(level + 128, 0, 255);
            float sample = nearestf(level * scale + low);
            if (canvas->linear_peak) {
                double signal = darkest + level / 255.0 * (brightest - darkest);
                sample = (float)rint(peak * from_srgb_curve(signal));
            }
            samples[x * canvas->channels + channel] = (uint16_t)clampf(sample, low, high);
        }
}

#endif
