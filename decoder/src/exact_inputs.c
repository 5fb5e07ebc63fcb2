/* The exact network's inputs. Every operation is in float32, in the order that it is written. */
#include "exact_parts.h"

typedef struct {
    int8_t down, right;
} Offset;

#define L \
    { 0, -1 }
#define A \
    { -1, 0 }
#define H \
    { 0, 0 }

static const Offset GAPS[17][2] = {{L, A},
                                   {{-1, -1}, L},
                                   {{-1, 1}, A},
                                   {{0, -2}, L},
                                   {{-2, 0}, A},
                                   {{-1, -2}, {-1, -1}},
                                   {{-2, -1}, {-1, -1}},
                                   {{-1, 2}, {-1, 1}},
                                   {{-2, 1}, {-1, 1}},
                                   {{-2, -2}, {-2, -1}},
                                   {{-2, 2}, {-2, 1}},
                                   {{0, -3}, {0, -2}},
                                   {{-3, 0}, {-2, 0}},
                                   {{-1, -3}, {-1, -2}},
                                   {{-3, -1}, {-2, -1}},
                                   {{-3, 1}, {-2, 1}},
                                   {{-2, 3}, {-2, 2}}};
static const Offset ERRORS[14] = {L,       A,        {-1, -1}, {-1, 1}, {0, -2}, {-2, 0},  {-1, -2},
                                  {-1, 2}, {-2, -1}, {-2, 1},  {0, -3}, {-3, 0}, {-2, -2}, {-2, 2}};
/* A reference's, after its first. */
static const Offset KNOWN_GAPS[15][2] = {{L, A},
                                         {{0, 1}, H},
                                         {{1, 0}, H},
                                         {{-1, -1}, L},
                                         {{-1, 1}, A},
                                         {{1, -1}, L},
                                         {{1, 1}, H},
                                         {{0, -2}, L},
                                         {{-2, 0}, A},
                                         {{0, 2}, {0, 1}},
                                         {{2, 0}, {1, 0}},
                                         {{-1, -2}, {-1, -1}},
                                         {{-1, 2}, {-1, 1}},
                                         {{-2, -1}, {-1, -1}},
                                         {{-2, 1}, {-1, 1}}};
static const Offset KNOWN_ERRORS[5] = {H, L, A, {0, 1}, {1, 0}};

static inline float at(const float *here, ptrdiff_t pitch, Offset offset) {
    return here[offset.down * pitch + offset.right];
}
static inline float rough_log(float x) {
    return (sqrtf(sqrtf(sqrtf(x))) - 1) * 4;
}
static inline float is_zero(float x) {
    return fabsf(x) < 0.5f;
}
static inline float larger(float a, float b) {
    return a > b ? a : b;
}

static inline float sum_of_sizes(const float *values, int count) {
    float sum = 0;
    for (int n = 0; n < count; n++) {
        sum += fabsf(values[n]);
    }
    return sum;
}

static float *known_inputs(const float *v, const float *r, ptrdiff_t pitch, int number, float span,
                           const Surroundings *own, float *out) {
    float base = (v[-1] + v[-pitch]) * 0.5f, gaps[16] = {v[0] - base}, errors[5];
    for (int n = 0; n < 15; n++) {
        gaps[1 + n] = at(v, pitch, KNOWN_GAPS[n][0]) - at(v, pitch, KNOWN_GAPS[n][1]);
    }
    for (int n = 0; n < 5; n++) {
        errors[n] = at(r, pitch, KNOWN_ERRORS[n]);
    }
    float size = sum_of_sizes(gaps, 4) * 0.25f + span * 0.5f,
          spread = sum_of_sizes(errors, 5) * 0.1875f + span * 0.125f;
    float by_size = 1 / larger(own->size, size * 0.375f),
          by_spread = 1 / larger(own->spread, spread * 0.5f);
    for (int n = 0; n < (4 - number) * (4 - number); n++) {
        *out++ = gaps[n] * by_size;
    }
    for (int n = 0; n < (number ? 1 : 5); n++) {
        *out++ = errors[n] * by_spread;
    }
    *out++ = rough_log(size / own->size), *out++ = rough_log(spread / own->spread);
    *out++ = (base - own->base) / (fabsf(base - own->base) * 0.25f + own->size);
    *out++ = is_zero(v[0] - v[-1]), *out++ = is_zero(v[0] - v[-pitch]);
    return out;
}

Surroundings read_inputs(const Plane *planes, int references, ptrdiff_t pitch, int y, int x,
                         const Codes *codes, float *inputs) {
    ptrdiff_t place = y * pitch + x;
    const float *v = planes[0].values + place, *r = planes[0].residuals + place;
    float gaps[17], errors[14], span = (float)(2 * codes->error + 1), floor = span * 0.125f,
                                *out = inputs;
    for (int n = 0; n < 17; n++) {
        gaps[n] = at(v, pitch, GAPS[n][0]) - at(v, pitch, GAPS[n][1]);
    }
    for (int n = 0; n < 14; n++) {
        errors[n] = at(r, pitch, ERRORS[n]);
    }
    float near = sum_of_sizes(errors, 2), middle = sum_of_sizes(errors + 2, 4),
          far = sum_of_sizes(errors + 6, 8);
    Surroundings own = {.base = (v[-1] + v[-pitch]) * 0.5f,
                        .size = sum_of_sizes(gaps, 9) * 0.125f + span * 0.5f,
                        .spread = near * 0.125f + middle * 0.09375f + far * 0.046875f + floor,
                        .candidates = {v[-1], v[-pitch], v[1 - pitch],
                                       v[-1] + v[-pitch] - v[-pitch - 1], v[-2], v[-2 * pitch]}};
    float by_size = 1 / own.size, by_spread = 1 / own.spread;
    for (int n = 0; n < 17; n++) {
        *out++ = gaps[n] * by_size;
    }
    for (int n = 0; n < 6; n++) {
        *out++ = errors[n] * by_spread;
    }
    for (int n = 0; n < 5; n++) {
        *out++ = is_zero(gaps[n]);
    }
    *out++ = is_zero(v[-pitch - 1] - v[-pitch]);
    const float ratios[5] = {own.size * by_spread, own.spread / span,
                             (near * 0.5f + floor) * by_spread, (far * 0.125f + floor) * by_spread,
                             (own.base + span) * by_size * 0.125f};
    for (int n = 0; n < 5; n++) {
        *out++ = rough_log(ratios[n]);
    }
    *out++ = 1, *out++ = x % 2 ? 0.5f : -0.5f, *out++ = y % 2 ? 0.5f : -0.5f;
    for (int number = 0; number < references; number++) {
        const float *known = planes[1 + number].values + place;
        out = known_inputs(known, planes[1 + number].residuals + place, pitch, number, span, &own,
                           out);
        if (number < 2) own.candidates[2 + number] = known[0];
        if (!number) {
            own.candidates[4] = known[0] + v[-1] - known[-1],
            own.candidates[5] = known[0] + v[-pitch] - known[-pitch];
        }
    }
    for (int n = 0; n < out - inputs; n++) {
        inputs[n] = clampf(inputs[n], -8, 8);
    }
    for (int n = 0; n < CANDIDATES; n++) {
        own.candidates[n] = clampf(own.candidates[n], 0, (float)codes->top);
    }
    return own;
}
