/* Describes the neighbourhood of one code to the exact codec's network: "Inputs" in
 * docs/format-exact.md, which gives each formula and weight here.
 *
 * - The network sees no code itself. It sees *gaps* between neighbouring codes, and the *errors*
 *   with which neighbours were predicted, each divided by their usual size there. So one network
 *   serves every depth and contrast.
 * - The encoder must have had the same bits. Every operation is in float32, in the order written.
 * - In the current plane only earlier neighbours are known. In a reference plane all of them
 *   are. */
#include "exact_network.h"

#define MAX_INPUT 8

/* Where a neighbour lies. */
typedef struct {
    int8_t down;
    int8_t right;
} Offset;

// clang-format off
#define LEFT {0, -1}
#define ABOVE {-1, 0}
#define HERE {0, 0}
// clang-format on

/* Each gap in the current plane is its first neighbour's code less its second's. The first nine
 * give the neighbourhood its size, and the first five are also tested for being zero. */
#define GAP_COUNT 17
#define SIZING_GAPS 9
#define TESTED_GAPS 5
static const Offset GAPS[GAP_COUNT][2] = {
    {LEFT, ABOVE},      {{-1, -1}, LEFT},     {{-1, 1}, ABOVE},     {{0, -2}, LEFT},
    {{-2, 0}, ABOVE},   {{-1, -2}, {-1, -1}}, {{-2, -1}, {-1, -1}}, {{-1, 2}, {-1, 1}},
    {{-2, 1}, {-1, 1}}, {{-2, -2}, {-2, -1}}, {{-2, 2}, {-2, 1}},   {{0, -3}, {0, -2}},
    {{-3, 0}, {-2, 0}}, {{-1, -3}, {-1, -2}}, {{-3, -1}, {-2, -1}}, {{-3, 1}, {-2, 1}},
    {{-2, 3}, {-2, 2}},
};

/* The current plane's errors lie in three rings. All give the neighbourhood its spread, and those
 * of the inner two are inputs. */
#define NEAR_ERRORS 2
#define MIDDLE_ERRORS 4
#define FAR_ERRORS 8
#define ERROR_COUNT (NEAR_ERRORS + MIDDLE_ERRORS + FAR_ERRORS)
static const Offset ERRORS[ERROR_COUNT] = {LEFT,    ABOVE,    {-1, -1}, {-1, 1},  {0, -2},
                                           {-2, 0}, {-1, -2}, {-1, 2},  {-2, -1}, {-2, 1},
                                           {0, -3}, {-3, 0},  {-2, -2}, {-2, 2}};

/* A reference plane's first gap is from its base to its code here. These are the rest. */
#define REFERENCE_GAP_COUNT 16
#define REFERENCE_SIZING_GAPS 4
static const Offset LATER_REFERENCE_GAPS[REFERENCE_GAP_COUNT - 1][2] = {
    {LEFT, ABOVE},      {{0, 1}, HERE},       {{1, 0}, HERE},     {{-1, -1}, LEFT},
    {{-1, 1}, ABOVE},   {{1, -1}, LEFT},      {{1, 1}, HERE},     {{0, -2}, LEFT},
    {{-2, 0}, ABOVE},   {{0, 2}, {0, 1}},     {{2, 0}, {1, 0}},   {{-1, -2}, {-1, -1}},
    {{-1, 2}, {-1, 1}}, {{-2, -1}, {-1, -1}}, {{-2, 1}, {-1, 1}},
};

#define REFERENCE_ERROR_COUNT 5
static const Offset REFERENCE_ERRORS[REFERENCE_ERROR_COUNT] = {HERE, LEFT, ABOVE, {0, 1}, {1, 0}};

/* Each later reference matters less, and gives fewer of its gaps and errors as inputs. */
static const int GAP_INPUTS_OF_REFERENCE[MAX_REFERENCES] = {16, 9, 4};
static const int ERROR_INPUTS_OF_REFERENCE[MAX_REFERENCES] = {5, 1, 1};

/* Returns the neighbour at an offset from `here`. */
static inline float neighbour(const float *here, ptrdiff_t pitch, Offset offset) {
    return here[offset.down * pitch + offset.right];
}

/* Returns the difference between a pair of neighbours. */
static inline float gap(const float *here, ptrdiff_t pitch, const Offset pair[2]) {
    return neighbour(here, pitch, pair[0]) - neighbour(here, pitch, pair[1]);
}

/* Approximates half the logarithm of `x` by square roots, which every machine rounds alike. */
static inline float rough_log(float x) {
    return (sqrtf(sqrtf(sqrtf(x))) - 1) * 4;
}

/* Returns 1 if a difference between codes is zero, and otherwise 0. */
static inline float is_zero(float x) {
    return fabsf(x) < 0.5f;
}

/* Returns the larger of two floats. */
static inline float larger(float a, float b) {
    return a > b ? a : b;
}

/* Returns the sum of some values' magnitudes, added in order. */
static inline float sum_of_magnitudes(const float *values, int count) {
    float sum = 0;
    for (int n = 0; n < count; n++) {
        sum += fabsf(values[n]);
    }
    return sum;
}

/* Writes the 37 inputs that come from the current plane, and sets the neighbourhood's base, size
 * and spread. `here` points to the code at (y, x). Returns where the next input goes. */
static inline float *write_current_inputs(Plane here, ptrdiff_t pitch, int y, int x, float step,
                                          Neighbourhood *neighbourhood, float *output) {
    const float *values = here.values;
    float gaps[GAP_COUNT];
    for (int n = 0; n < GAP_COUNT; n++) {
        gaps[n] = gap(values, pitch, GAPS[n]);
    }
    float errors[ERROR_COUNT];
    for (int n = 0; n < ERROR_COUNT; n++) {
        errors[n] = neighbour(here.residuals, pitch, ERRORS[n]);
    }
    float near = sum_of_magnitudes(errors, NEAR_ERRORS);
    float middle = sum_of_magnitudes(errors + NEAR_ERRORS, MIDDLE_ERRORS);
    float far = sum_of_magnitudes(errors + NEAR_ERRORS + MIDDLE_ERRORS, FAR_ERRORS);

    /* A fraction of the step keeps the size and the spread above zero. */
    float min_spread = step * 0.125f;
    float base = (values[-1] + values[-pitch]) * 0.5f;
    float size = sum_of_magnitudes(gaps, SIZING_GAPS) * 0.125f + step * 0.5f;
    float spread = near * 0.125f + middle * 0.09375f + far * 0.046875f + min_spread;
    neighbourhood->base = base;
    neighbourhood->size = size;
    neighbourhood->spread = spread;

    float inverse_size = 1 / size;
    float inverse_spread = 1 / spread;
    for (int n = 0; n < GAP_COUNT; n++) {
        *output++ = gaps[n] * inverse_size;
    }
    for (int n = 0; n < NEAR_ERRORS + MIDDLE_ERRORS; n++) {
        *output++ = errors[n] * inverse_spread;
    }
    for (int n = 0; n < TESTED_GAPS; n++) {
        *output++ = is_zero(gaps[n]);
    }
    *output++ = is_zero(values[-pitch - 1] - values[-pitch]);
    const float ratios[] = {
        size * inverse_spread,
        spread / step,
        (near * 0.5f + min_spread) * inverse_spread,
        (far * 0.125f + min_spread) * inverse_spread,
        (base + step) * inverse_size * 0.125f,
    };
    for (size_t n = 0; n < sizeof ratios / sizeof *ratios; n++) {
        *output++ = rough_log(ratios[n]);
    }

    /* The constant serves as a bias. The parities let the network learn a camera's mosaic. */
    *output++ = 1;
    *output++ = x % 2 ? 0.5f : -0.5f;
    *output++ = y % 2 ? 0.5f : -0.5f;
    return output;
}

/* Writes the inputs that come from the first, second or third reference plane. `here` points to the
 * code at the same place in it. Returns where the next input goes. */
static inline float *write_reference_inputs(Plane here, ptrdiff_t pitch, int reference, float step,
                                            const Neighbourhood *current, float *output) {
    const float *values = here.values;
    float base = (values[-1] + values[-pitch]) * 0.5f;
    float gaps[REFERENCE_GAP_COUNT];
    gaps[0] = values[0] - base;
    for (int n = 1; n < REFERENCE_GAP_COUNT; n++) {
        gaps[n] = gap(values, pitch, LATER_REFERENCE_GAPS[n - 1]);
    }
    float errors[REFERENCE_ERROR_COUNT];
    for (int n = 0; n < REFERENCE_ERROR_COUNT; n++) {
        errors[n] = neighbour(here.residuals, pitch, REFERENCE_ERRORS[n]);
    }
    float size = sum_of_magnitudes(gaps, REFERENCE_SIZING_GAPS) * 0.25f + step * 0.5f;
    float spread = sum_of_magnitudes(errors, REFERENCE_ERROR_COUNT) * 0.1875f + step * 0.125f;

    /* The current plane's scales are used, unless the reference is far rougher. */
    float inverse_size = 1 / larger(current->size, size * 0.375f);
    float inverse_spread = 1 / larger(current->spread, spread * 0.5f);
    for (int n = 0; n < GAP_INPUTS_OF_REFERENCE[reference]; n++) {
        *output++ = gaps[n] * inverse_size;
    }
    for (int n = 0; n < ERROR_INPUTS_OF_REFERENCE[reference]; n++) {
        *output++ = errors[n] * inverse_spread;
    }
    float base_difference = base - current->base;
    *output++ = rough_log(size / current->size);
    *output++ = rough_log(spread / current->spread);
    *output++ = base_difference / (fabsf(base_difference) * 0.25f + current->size);
    *output++ = is_zero(values[0] - values[-1]);
    *output++ = is_zero(values[0] - values[-pitch]);
    return output;
}

/* Writes the six values that the code at `offset` is most likely to equal exactly. Guesses from the
 * first two references replace the weaker ones from the current plane. */
static inline void find_candidates(const Planes *planes, ptrdiff_t offset, float *candidates) {
    ptrdiff_t pitch = planes->pitch;
    const float *values = planes->current.values + offset;
    float left = values[-1];
    float above = values[-pitch];
    candidates[0] = left;
    candidates[1] = above;
    if (planes->reference_count >= 1) {
        const float *reference = planes->references[0].values + offset;
        candidates[2] = reference[0];
        candidates[4] = reference[0] + left - reference[-1];
        candidates[5] = reference[0] + above - reference[-pitch];
    } else {
        candidates[2] = values[1 - pitch];
        candidates[4] = values[-2];
        candidates[5] = values[-2 * pitch];
    }
    if (planes->reference_count >= 2) {
        candidates[3] = planes->references[1].values[offset];
    } else {
        candidates[3] = left + above - values[-pitch - 1];
    }
}

/* Returns a plane's pointers, moved on by an offset. */
static inline Plane plane_at(Plane plane, ptrdiff_t offset) {
    return (Plane){plane.values + offset, plane.residuals + offset};
}

/* Writes the network's 37, 63, 78 or 88 inputs for the code at (y, x), as its plane has from 0 to 3
 * references. Returns the code's neighbourhood. */
Neighbourhood gather_inputs(const Planes *planes, const Codes *codes, int y, int x, float *inputs) {
    ptrdiff_t pitch = planes->pitch;
    ptrdiff_t offset = y * pitch + x;
    float step = (float)code_step(codes);
    Neighbourhood neighbourhood;
    float *end = write_current_inputs(plane_at(planes->current, offset), pitch, y, x, step,
                                      &neighbourhood, inputs);
    for (int n = 0; n < planes->reference_count; n++) {
        end = write_reference_inputs(plane_at(planes->references[n], offset), pitch, n, step,
                                     &neighbourhood, end);
    }
    for (int n = 0; n < end - inputs; n++) {
        inputs[n] = clampf(inputs[n], -MAX_INPUT, MAX_INPUT);
    }

    find_candidates(planes, offset, neighbourhood.candidates);
    for (int n = 0; n < CANDIDATE_COUNT; n++) {
        neighbourhood.candidates[n] =
            clampf(neighbourhood.candidates[n], 0, (float)codes->max_code);
    }
    return neighbourhood;
}
