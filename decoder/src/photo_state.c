/* The stages of a `photo` level that come before and after its coefficients are decoded: "1. Enter"
 * and "3. Correct" in docs/format-photo.md.
 *
 * - Entering builds the context model's state at each place, from the coarser level's state, the
 *   low band, and any reference. Correcting reads the final state for small changes to the bands.
 * - A block that mixes neighbouring states runs on one half of a chequerboard, and reads only the
 *   other half. So it can work in place, and threads can take rows in any order.
 * - The order of the features is that of the networks' inputs, and is part of the format. */
#include <stdlib.h>

#include "photo_level.h"

/* A thread is only worth starting for this many rows. */
#define ROWS_PER_TASK 8
#define INHERITED_ROWS_PER_TASK 16

/* A low band's first and second differences, across and down. */
enum { SLOPE_ACROSS, BEND_ACROSS, SLOPE_DOWN, BEND_DOWN, DIFFERENCE_KINDS };

/* The feature for the local step is its index less this, within these limits, and halved. */
#define MIDDLE_STEP_INDEX 1024
#define MIN_STEP_FEATURE (-576)
#define MAX_STEP_FEATURE 704

/* The step's index counts 128ths of a doubling, and so has four for each shift. */
#define INDICES_PER_SHIFT 4

/* A product of two activations is divided by this, and so is a correction. */
#define PRODUCT_DIVISOR 512.0
#define CORRECTION_DIVISOR 512.0f

/* The squashed differences of a low band at one place. */
typedef struct {
    int16_t values[DIFFERENCE_KINDS][COLOURS];
} Differences;

/* What the threads share while one level inherits from another. */
typedef struct {
    const Level *level;
    const Level *coarser;
} InheritJob;

/* What the threads share while they add features to a level's state. */
typedef struct {
    const Level *level;
    const Differences *low_band; /* These are the low band's, for each place. */
    const Differences *changes;  /* These are of the low band less the reference's, or NULL. */
    float levels_per_unit;
} EnterJob;

/* What the threads share while they run a block on one half of the chequerboard. */
typedef struct {
    const Level *level;
    int phase;
    const Network *block;
    const Network *correct; /* If this is not NULL, its corrections are then added to the bands. */
} MixJob;

/* Hands on some rows of the coarser level's state, each place to the 2 by 2 that it covers. */
static void inherit_rows_task(Work *work, void *context, int64_t first, int64_t stop) {
    const InheritJob *job = context;
    const Level *level = job->level;
    const Level *coarser = job->coarser;
    size_t width = (size_t)level->tier->width;
    int16_t *inherited = ALLOCATE(int16_t, (size_t)coarser->columns * width);
    for (int row = (int)first; row < stop; row++) {
        NetworkCall call = {.source = state_at(coarser, place_at(coarser, row, 0)),
                            .target = inherited};
        kernels()->run_network(&level->tier->inherit, &call, coarser->columns);
        for (int y = 2 * row; y < min64(2 * row + 2, level->rows); y++) {
            for (int x = 0; x < level->columns; x++) {
                memcpy(state_at(level, place_at(level, y, x)), inherited + (size_t)x / 2 * width,
                       sizeof *inherited * width);
            }
        }
    }
}

/* Starts a level's state from that of the next coarser level. */
void inherit_state(Work *work, const Level *level, const Level *coarser) {
    InheritJob job = {.level = level, .coarser = coarser};
    run_in_parallel(work, coarser->rows, INHERITED_ROWS_PER_TASK, inherit_rows_task, &job);
}

/* Converts a difference from the file's steps to local ones, on the grid of coefficients. */
static inline float to_local_steps(float difference, float ratio) {
    return rintf(difference / ratio * GRID_DIVISIONS) / GRID_DIVISIONS;
}

/* Finds a low band's slopes and bends along one axis at one place, which is at `position` of the
 * `length` along it. It writes both squashed, and the bends as they are. */
static inline void differentiate_place(const Level *level, const float *low_band, int place,
                                       ptrdiff_t stride, int position, int length,
                                       int16_t *squashed_slopes, int16_t *squashed_bends,
                                       float *bends) {
    for (int colour = 0; colour < COLOURS; colour++) {
        const float *sample = low_band + COLOURS * (ptrdiff_t)place + colour;
        float slope = position + 1 < length ? sample[stride] - sample[0] : 0;
        float slope_before = position > 0 ? sample[0] - sample[-stride] : 0;
        float bend = slope - slope_before;
        if (level->map->cells) {
            slope = to_local_steps(slope, ratio_at(level, place, colour));
            bend = to_local_steps(bend, ratio_at(level, place, colour));
        }
        squashed_slopes[colour] = squash(level->photo, slope);
        squashed_bends[colour] = squash(level->photo, bend);
        bends[colour] = bend;
    }
}

/* Returns a low band's squashed differences at every place. It also writes its bends to those
 * planes of `planes`. */
static Differences *differentiate(Work *work, const Level *level, const float *low_band,
                                  float *planes) {
    Differences *differences = ALLOCATE(Differences, level->place_count);
    for (int y = 0; y < level->rows; y++) {
        for (int x = 0; x < level->columns; x++) {
            int place = place_at(level, y, x);
            Differences *here = &differences[place];
            differentiate_place(level, low_band, place, COLOURS, x, level->columns,
                                here->values[SLOPE_ACROSS], here->values[BEND_ACROSS],
                                planes + plane_offset(level, BEND_X, place));
            differentiate_place(level, low_band, place, COLOURS * level->pitch, y, level->rows,
                                here->values[SLOPE_DOWN], here->values[BEND_DOWN],
                                planes + plane_offset(level, BEND_Y, place));
        }
    }
    return differences;
}

/* Returns the squashed differences of the low band less the reference's. It also fills in the
 * reference's planes of bends, as the level's own less those of that difference. */
static Differences *differentiate_changes(Work *work, const Level *level) {
    ptrdiff_t plane_size = COLOURS * (ptrdiff_t)level->place_count;
    const float *planes = level->planes;
    float *reference = level->reference_planes;
    float *change = ALLOCATE(float, plane_size);
    for (ptrdiff_t n = 0; n < plane_size; n++) {
        change[n] = planes[n] - reference[n];
    }
    Differences *differences = differentiate(work, level, change, reference);
    for (ptrdiff_t n = BEND_X * plane_size; n < PLANE_COUNT * plane_size; n++) {
        reference[n] = planes[n] - reference[n];
    }
    return differences;
}

/* Writes the 52 features of the low band's shape around one place. Returns where the next goes. */
static inline int16_t *write_shape_features(const Differences *here, ptrdiff_t pitch,
                                            int16_t *output) {
    /* Luma's differences are given for the whole 3 by 3 window, and chroma's for its middle. */
    for (int down = -1; down <= 1; down++) {
        for (int right = -1; right <= 1; right++) {
            for (int kind = 0; kind < DIFFERENCE_KINDS; kind++) {
                *output++ = here[down * pitch + right].values[kind][0];
            }
        }
    }
    for (int kind = 0; kind < DIFFERENCE_KINDS; kind++) {
        for (int colour = 1; colour < COLOURS; colour++) {
            *output++ = here->values[kind][colour];
        }
    }
    for (int colour = 0; colour < COLOURS; colour++) {
        *output++ = (int16_t)abs(here->values[BEND_ACROSS][colour]);
    }
    for (int colour = 0; colour < COLOURS; colour++) {
        *output++ = (int16_t)abs(here->values[BEND_DOWN][colour]);
    }

    /* These say whether each chroma rises with luma, or against it. */
    const int16_t *across = here->values[SLOPE_ACROSS];
    const int16_t *down = here->values[SLOPE_DOWN];
    for (int colour = 1; colour < COLOURS; colour++) {
        *output++ =
            to_activation((across[0] * across[colour] + down[0] * down[colour]) / PRODUCT_DIVISOR);
    }
    return output;
}

/* Writes all the features that the network `enter` reads at one place of row `y`. A prior that
 * allows no step map has no weights for the last four. */
static void write_entry_features(const EnterJob *job, int y, int place, int16_t *output) {
    const Level *level = job->level;
    output = write_shape_features(&job->low_band[place], level->pitch, output);
    const float *low = coefficients_at(level, LOW, place);
    for (int colour = 0; colour < COLOURS; colour++) {
        *output++ = to_activation(low[colour] * job->levels_per_unit);
    }

    int shift = level->shifts[place];
    int luma_shift = level->colour_shifts[0];
    int chroma_shift = level->colour_shifts[1];
    int local_step_index = level->step_index + INDICES_PER_SHIFT * (shift + luma_shift);
    int64_t step_feature =
        clamp64(local_step_index - MIDDLE_STEP_INDEX, MIN_STEP_FEATURE, MAX_STEP_FEATURE);
    *output++ = to_activation((double)step_feature / 2);
    *output++ = y % 2 ? ACTIVATION_ONE : 0;

    const int *coarser_weights = level->map->weights[kind_of_level(level->index + 1)];
    *output++ = to_activation(INDICES_PER_SHIFT * shift);
    *output++ =
        to_activation(INDICES_PER_SHIFT * (luma_shift - SHIFTS_PER_WEIGHT * coarser_weights[0]));
    *output++ =
        to_activation(INDICES_PER_SHIFT * (chroma_shift - SHIFTS_PER_WEIGHT * coarser_weights[1]));
    *output++ = to_activation(INDICES_PER_SHIFT * (chroma_shift - luma_shift));
}

/* Writes the features that the network `refer` reads at one place: how the low band has changed,
 * the reference's three other bands, and then the magnitudes of all those. */
static void write_reference_features(const EnterJob *job, int place, int16_t *features) {
    const Level *level = job->level;
    memcpy(features, &job->changes[place], sizeof(Differences));
    int16_t *output = features + DIFFERENCE_KINDS * COLOURS;
    for (int band = ACROSS; band <= DIAGONAL; band++) {
        for (int colour = 0; colour < COLOURS; colour++) {
            *output++ = squash(level->photo, reference_at(level, band, place)[colour]);
        }
    }
    for (int n = 0; n < REFERENCE_ENTRY_FEATURES / 2; n++) {
        output[n] = (int16_t)abs(features[n]);
    }
}

/* Adds to some rows of the state the level's embedding, and what the networks make of the features.
 */
static void enter_rows_task(Work *work, void *context, int64_t first, int64_t stop) {
    const EnterJob *job = context;
    const Level *level = job->level;
    const Tier *tier = level->tier;
    const float *embedding = tier->level_embeddings + kind_of_level(level->index) * tier->width;
    int entry_stride = pad_to_16(ENTRY_FEATURES_WITH_MAP);
    int reference_stride = pad_to_16(REFERENCE_ENTRY_FEATURES);
    int16_t *features = ALLOCATE(int16_t, entry_stride * level->columns);
    for (int y = (int)first; y < stop; y++) {
        int first_place = place_at(level, y, 0);
        int16_t *state = state_at(level, first_place);
        for (int x = 0; x < level->columns; x++) {
            write_entry_features(job, y, first_place + x, features + x * entry_stride);
        }
        NetworkCall enter = {
            .extras = features, .residual = state, .offset = embedding, .target = state};
        kernels()->run_network(&tier->enter, &enter, level->columns);

        if (job->changes) {
            for (int x = 0; x < level->columns; x++) {
                write_reference_features(job, first_place + x, features + x * reference_stride);
            }
            NetworkCall refer = {.extras = features, .residual = state, .target = state};
            kernels()->run_network(&tier->refer, &refer, level->columns);
        }
    }
}

/* Adds one place's corrections, (4 bands, 3 colours), to those of the bands that reach that far.
 * The low band counts the file's steps, so its correction is converted from local ones. */
static void add_corrections(const Level *level, int y, int x, const int16_t *corrections) {
    int place = place_at(level, y, x);
    for (int band = LOW; band <= DIAGONAL; band++) {
        if (y >= band_rows(level, band) || x >= band_columns(level, band)) continue;
        float *coefficients = coefficients_at(level, band, place);
        for (int colour = 0; colour < coded_colours(level); colour++) {
            float correction = corrections[COLOURS * band + colour] / CORRECTION_DIVISOR;
            if (band == LOW) correction *= ratio_at(level, place, colour);
            coefficients[colour] += correction;
        }
    }
}

/* Runs the job's block at the places of its phase in some rows, and applies any corrections. */
static void mix_rows_task(Work *work, void *context, int64_t first, int64_t stop) {
    const MixJob *job = context;
    const Level *level = job->level;
    int correction_stride = pad_to_16(CORRECTIONS);
    int32_t *places = ALLOCATE(int32_t, level->columns);
    int16_t *corrections = ALLOCATE(int16_t, correction_stride * level->columns);
    for (int y = (int)first; y < stop; y++) {
        int first_x = (y + job->phase) % 2;
        int count = (level->columns - first_x + 1) / 2;
        for (int n = 0; n < count; n++) {
            places[n] = place_at(level, y, first_x + 2 * n);
        }
        update_states(level, job->block, places, count, NULL);
        if (job->correct) {
            read_states(level, job->correct, places, count, NULL, corrections);
            for (int n = 0; n < count; n++) {
                add_corrections(level, y, first_x + 2 * n, corrections + n * correction_stride);
            }
        }
    }
}

/* Adds the low band and any reference to a level's state, and fills in its planes of bends. The
 * opening blocks then mix neighbouring states, in phase 1 and phase 0 by turns. */
void enter_level(Work *work, const Level *level, float levels_per_unit) {
    void *mark = mark_memory(work);
    EnterJob job = {.level = level, .levels_per_unit = levels_per_unit};
    job.low_band = differentiate(work, level, coefficients_at(level, LOW, 0), level->planes);
    if (level->reference_planes) job.changes = differentiate_changes(work, level);
    run_in_parallel(work, level->rows, ROWS_PER_TASK, enter_rows_task, &job);
    release_since(work, mark);

    for (int n = 0; n < level->tier->opening_count; n++) {
        MixJob opening = {
            .level = level, .phase = 1 - n % PHASES, .block = &level->tier->openings[n]};
        run_in_parallel(work, level->rows, ROWS_PER_TASK, mix_rows_task, &opening);
    }
}

/* Mixes the state once more in each phase, and adds the corrections that it then gives. */
void correct_level(Work *work, const Level *level) {
    for (int phase = 0; phase < PHASES; phase++) {
        MixJob closing = {.level = level,
                          .phase = phase,
                          .block = &level->tier->closing[phase],
                          .correct = &level->tier->correct[phase]};
        run_in_parallel(work, level->rows, ROWS_PER_TASK, mix_rows_task, &closing);
    }
}
