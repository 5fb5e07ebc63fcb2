/* Describes the neighbourhoods of some codes to the exact codec's network: "Inputs" in
 * docs/format-exact.md, which gives each formula and weight here.
 *
 * - The network sees no code itself. It sees *gaps* between neighbouring codes, and the *errors*
 *   with which neighbours were predicted, each divided by their usual size there. So one network
 *   serves every depth and contrast.
 * - The encoder must have had the same bits. Every operation is in float32, in the order written.
 * - In the current plane only earlier neighbours are known. In a reference plane all of them
 *   are.
 * - Each lane of a vector is one code. The codes lie along a slant, so their neighbours are first
 *   copied into *windows*. */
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

/* The neighbours of a vector of codes, within MARGIN rows and columns of each. */
#define WINDOW_SIDE (2 * MARGIN + 1)
typedef struct {
    float values[WINDOW_SIDE][WINDOW_SIDE][VECTOR_LANES];
} Window;

/* The windows of one plane's codes, and of its residuals. */
typedef struct {
    Window values;
    Window residuals;
} Windows;

/* The scales of a vector of neighbourhoods, as a Run has them. */
typedef struct {
    FloatVector base;
    FloatVector size;
    FloatVector spread;
} Scales;

/* Returns the neighbours at an offset. */
INLINE FloatVector neighbour(const Window *window, Offset offset) {
    return load_floats(window->values[MARGIN + offset.down][MARGIN + offset.right]);
}

/* Returns the neighbours so many rows down and columns to the right. */
INLINE FloatVector at(const Window *window, int8_t down, int8_t right) {
    return neighbour(window, (Offset){down, right});
}

/* Returns the difference between a pair of neighbours. */
INLINE FloatVector gap(const Window *window, const Offset pair[2]) {
    return neighbour(window, pair[0]) - neighbour(window, pair[1]);
}

/* Copies into one lane of a window the neighbours of `here` that lie within `reach` columns, from
 * `reach` rows above down to `last_row` below. */
INLINE void fill_lane(Window *window, int lane, const float *here, ptrdiff_t pitch, int reach,
                      int last_row) {
    UNROLLED for (int down = -reach; down <= last_row; down++) {
        UNROLLED for (int right = -reach; right <= reach; right++) {
            window->values[MARGIN + down][MARGIN + right][lane] = here[down * pitch + right];
        }
    }
}

/* Fills the windows of the current plane and then of each reference, for the vector of a run's
 * codes that starts at `first`. */
static void fill_windows(const Planes *planes, const Run *run, int first, Windows *windows) {
    ptrdiff_t pitch = planes->pitch;
    for (int lane = 0; lane < VECTOR_LANES; lane++) {
        ptrdiff_t number = (ptrdiff_t)min64(first + lane, run->count - 1);
        ptrdiff_t offset = (run->top + number) * pitch + run->left - MARGIN * number;
        fill_lane(&windows->values, lane, planes->current.values + offset, pitch, MARGIN, 0);
        fill_lane(&windows->residuals, lane, planes->current.residuals + offset, pitch, MARGIN, 0);
        for (int n = 0; n < planes->reference_count; n++) {
            Plane reference = planes->references[n];
            fill_lane(&windows[1 + n].values, lane, reference.values + offset, pitch, 2, 2);
            fill_lane(&windows[1 + n].residuals, lane, reference.residuals + offset, pitch, 1, 1);
        }
    }
}

/* Approximates half the logarithm of `x` by square roots, which every machine rounds alike. */
INLINE FloatVector rough_log(FloatVector x) {
    return (root_of_lanes(root_of_lanes(root_of_lanes(x))) - 1) * 4;
}

/* Returns 1 where a difference between codes is zero, and otherwise 0. */
INLINE FloatVector is_zero(FloatVector x) {
    return select_lanes(magnitude_of_lanes(x) < 0.5f, in_every_lane(1), in_every_lane(0));
}

/* Returns a half where a number is odd, and minus a half where it is even. The number is `first` in
 * the first lane, and goes up or down by an odd step with each. */
INLINE FloatVector parity(int first) {
    float halves[VECTOR_LANES];
    for (int lane = 0; lane < VECTOR_LANES; lane++) {
        halves[lane] = (first + lane) & 1 ? 0.5f : -0.5f;
    }
    return load_floats(halves);
}

/* Returns the sum of some values' magnitudes, added in order. */
INLINE FloatVector sum_of_magnitudes(const FloatVector *values, int count) {
    FloatVector sum = {0};
    UNROLLED for (int n = 0; n < count; n++) {
        sum += magnitude_of_lanes(values[n]);
    }
    return sum;
}

/* Clamps and writes an input, and moves the cursor on to the next one's row. */
INLINE void write_input(float **cursor, FloatVector input) {
    store_floats(*cursor, clamp_lanes(input, -MAX_INPUT, MAX_INPUT));
    *cursor += BATCH_CAPACITY;
}

/* Writes the 34 inputs that come from the current plane, and returns the neighbourhoods' scales. */
INLINE Scales write_current_inputs(const Windows *windows, float step, float **cursor) {
    const Window *values = &windows->values;
    FloatVector gaps[GAP_COUNT];
    UNROLLED for (int n = 0; n < GAP_COUNT; n++) {
        gaps[n] = gap(values, GAPS[n]);
    }
    FloatVector errors[ERROR_COUNT];
    UNROLLED for (int n = 0; n < ERROR_COUNT; n++) {
        errors[n] = neighbour(&windows->residuals, ERRORS[n]);
    }
    FloatVector near = sum_of_magnitudes(errors, NEAR_ERRORS);
    FloatVector middle = sum_of_magnitudes(errors + NEAR_ERRORS, MIDDLE_ERRORS);
    FloatVector far = sum_of_magnitudes(errors + NEAR_ERRORS + MIDDLE_ERRORS, FAR_ERRORS);

    /* A fraction of the step keeps the size and the spread above zero. */
    float min_spread = step * 0.125f;
    FloatVector base = (at(values, 0, -1) + at(values, -1, 0)) * 0.5f;
    FloatVector size = sum_of_magnitudes(gaps, SIZING_GAPS) * 0.125f + step * 0.5f;
    FloatVector spread = near * 0.125f + middle * 0.09375f + far * 0.046875f + min_spread;

    FloatVector inverse_size = 1 / size;
    FloatVector inverse_spread = 1 / spread;
    for (int n = 0; n < GAP_COUNT; n++) {
        write_input(cursor, gaps[n] * inverse_size);
    }
    for (int n = 0; n < NEAR_ERRORS + MIDDLE_ERRORS; n++) {
        write_input(cursor, errors[n] * inverse_spread);
    }
    for (int n = 0; n < TESTED_GAPS; n++) {
        write_input(cursor, is_zero(gaps[n]));
    }
    write_input(cursor, is_zero(at(values, -1, -1) - at(values, -1, 0)));
    write_input(cursor, rough_log(size * inverse_spread));
    write_input(cursor, rough_log(spread / step));
    write_input(cursor, rough_log((near * 0.5f + min_spread) * inverse_spread));
    write_input(cursor, rough_log((far * 0.125f + min_spread) * inverse_spread));
    write_input(cursor, rough_log((base + step) * inverse_size * 0.125f));
    return (Scales){base, size, spread};
}

/* Writes the inputs that come from the first, second or third reference plane. */
INLINE void write_reference_inputs(const Windows *windows, int reference, float step,
                                   const Scales *current, float **cursor) {
    const Window *values = &windows->values;
    FloatVector here = at(values, 0, 0);
    FloatVector base = (at(values, 0, -1) + at(values, -1, 0)) * 0.5f;
    FloatVector gaps[REFERENCE_GAP_COUNT];
    gaps[0] = here - base;
    UNROLLED for (int n = 1; n < REFERENCE_GAP_COUNT; n++) {
        gaps[n] = gap(values, LATER_REFERENCE_GAPS[n - 1]);
    }
    FloatVector errors[REFERENCE_ERROR_COUNT];
    UNROLLED for (int n = 0; n < REFERENCE_ERROR_COUNT; n++) {
        errors[n] = neighbour(&windows->residuals, REFERENCE_ERRORS[n]);
    }
    FloatVector size = sum_of_magnitudes(gaps, REFERENCE_SIZING_GAPS) * 0.25f + step * 0.5f;
    FloatVector spread = sum_of_magnitudes(errors, REFERENCE_ERROR_COUNT) * 0.1875f + step * 0.125f;

    /* The current plane's scales are used, unless the reference is far rougher. */
    FloatVector inverse_size = 1 / larger_lanes(current->size, size * 0.375f);
    FloatVector inverse_spread = 1 / larger_lanes(current->spread, spread * 0.5f);
    for (int n = 0; n < GAP_INPUTS_OF_REFERENCE[reference]; n++) {
        write_input(cursor, gaps[n] * inverse_size);
    }
    for (int n = 0; n < ERROR_INPUTS_OF_REFERENCE[reference]; n++) {
        write_input(cursor, errors[n] * inverse_spread);
    }
    FloatVector base_difference = base - current->base;
    write_input(cursor, rough_log(size / current->size));
    write_input(cursor, rough_log(spread / current->spread));
    write_input(cursor,
                base_difference / (magnitude_of_lanes(base_difference) * 0.25f + current->size));
    write_input(cursor, is_zero(here - at(values, 0, -1)));
    write_input(cursor, is_zero(here - at(values, -1, 0)));
}

/* Writes the six values that each code is most likely to equal exactly. Guesses from the first two
 * references replace the weaker ones from the current plane. */
INLINE void find_candidates(const Windows *windows, int reference_count, FloatVector *candidates) {
    const Window *values = &windows[0].values;
    FloatVector left = at(values, 0, -1);
    FloatVector above = at(values, -1, 0);
    candidates[0] = left;
    candidates[1] = above;
    if (reference_count >= 1) {
        const Window *reference = &windows[1].values;
        candidates[2] = at(reference, 0, 0);
        candidates[4] = at(reference, 0, 0) + left - at(reference, 0, -1);
        candidates[5] = at(reference, 0, 0) + above - at(reference, -1, 0);
    } else {
        candidates[2] = at(values, -1, 1);
        candidates[4] = at(values, 0, -2);
        candidates[5] = at(values, -2, 0);
    }
    if (reference_count >= 2) {
        candidates[3] = at(&windows[2].values, 0, 0);
    } else {
        candidates[3] = left + above - at(values, -1, -1);
    }
}

/* Writes the network's 37, 63, 78 or 88 inputs for each of a run's codes, as its plane has from 0
 * to 3 references. It also fills in what is known around each. */
void gather_inputs(const Planes *planes, const Codes *codes, Run *run, float *inputs) {
    float step = (float)code_step(codes);
    for (int first = 0; first < run->padded_count; first += VECTOR_LANES) {
        _Alignas(64) Windows windows[1 + MAX_REFERENCES];
        fill_windows(planes, run, first, windows);
        float *cursor = inputs + first;
        Scales scales = write_current_inputs(windows, step, &cursor);

        /* The constant serves as a bias. The parities let the network learn a camera's mosaic. */
        write_input(&cursor, in_every_lane(1));
        write_input(&cursor, parity(run->left + first));
        write_input(&cursor, parity(run->top + first));
        for (int n = 0; n < planes->reference_count; n++) {
            write_reference_inputs(&windows[1 + n], n, step, &scales, &cursor);
        }

        store_floats(run->bases + first, scales.base);
        store_floats(run->sizes + first, scales.size);
        store_floats(run->spreads + first, scales.spread);
        FloatVector candidates[CANDIDATE_COUNT];
        find_candidates(windows, planes->reference_count, candidates);
        for (int n = 0; n < CANDIDATE_COUNT; n++) {
            store_floats(run->candidates[n] + first,
                         clamp_lanes(candidates[n], 0, (float)codes->max_code));
        }
    }
}
