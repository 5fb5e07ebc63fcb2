/* A level's first and last stages: starting its state, and correcting its coefficients. */
#include <stdlib.h>

#include "photo_parts.h"

#define ROWS_A_TASK 8

/* A low band's squashed differences, (size, 4 kinds, 3 colours). Its bends go into `planes`. */
static int16_t *described(Work *work, const Level *level, const float *low, float *planes) {
    int16_t *result = ALLOCATE(int16_t, 12 * (int64_t)level->size);
    for (int y = 0; y < level->rows; y++) {
        for (int x = 0, place = level->origin + y * level->pitch; x < level->columns;
             x++, place++) {
            for (int n = 0; n < 6; n++) {
                int axis = n / 3, colour = n % 3, at = axis ? y : x,
                    count = axis ? level->rows : level->columns;
                const float *own = low + 3 * (ptrdiff_t)place + colour;
                ptrdiff_t stride = axis ? 3 * level->pitch : 3;
                float slope = at + 1 < count ? own[stride] - own[0] : 0,
                      bend = slope - (at ? own[0] - own[-stride] : 0);
                if (level->map->cells) {
                    slope = rintf(slope / ratio_at(level, place, colour) * 32) / 32;
                    bend = rintf(bend / ratio_at(level, place, colour) * 32) / 32;
                }
                int16_t *kinds = result + 12 * (ptrdiff_t)place + 6 * axis + colour;
                kinds[0] = squash(level->photo, slope), kinds[3] = squash(level->photo, bend);
                plane_at(level, planes, BEND_X + axis, place)[colour] = bend;
            }
        }
    }
    return result;
}

typedef struct {
    const Level *level;
    const int16_t *own, *changes;
    float to_colour;
} Entering;

static void entry_features(const Entering *entering, int y, int place, int16_t *out) {
    const Level *level = entering->level;
    const int16_t *own = entering->own + 12 * (ptrdiff_t)place;
    const int *above = level->map->weights[min64(level->index + 1, LEVEL_KINDS - 1)],
              *shifts = level->colour_shifts;
    for (int down = -1; down <= 1; down++) {
        for (int n = 0; n < 12; n++) {
            *out++ = own[12 * (down * level->pitch - 1) + 3 * n];
        }
    }
    for (int n = 0; n < 8; n++) {
        *out++ = own[n / 2 * 3 + 1 + n % 2];
    }
    for (int n = 0; n < 6; n++) {
        *out++ = (int16_t)abs(own[3 + n / 3 * 6 + n % 3]);
    }
    for (int n = 1; n < 3; n++) {
        *out++ = activation((own[0] * own[n] + own[6] * own[6 + n]) / 512.0);
    }
    for (int n = 0; n < 3; n++) {
        *out++ = activation(plane_at(level, level->planes, LOW, place)[n] * entering->to_colour);
    }
    *out++ = activation(
        (double)clamp64(level->step_index + 4 * (level->shifts[place] + shifts[0]) - 1024, -576,
                        704) /
        2);
    *out++ = y % 2 ? UNIT : 0;
    *out++ = activation(4 * level->shifts[place]);
    *out++ = activation(4 * shifts[0] - 16 * above[0]);
    *out++ = activation(4 * shifts[1] - 16 * above[1]);
    *out++ = activation(4 * (shifts[1] - shifts[0]));
}

static void reference_features(const Entering *entering, int place, int16_t *out) {
    const Level *level = entering->level;
    memcpy(out, entering->changes + 12 * (ptrdiff_t)place, 12 * sizeof *out);
    for (int n = 0; n < 9; n++) {
        out[12 + n] =
            squash(level->photo, plane_at(level, level->known, ACROSS + n / 3, place)[n % 3]);
    }
    for (int n = 0; n < 21; n++) {
        out[21 + n] = (int16_t)abs(out[n]);
    }
}

static void enter_rows(Work *work, void *context, int64_t first, int64_t stop) {
    const Entering *entering = context;
    const Level *level = entering->level;
    const Tier *tier = level->tier;
    int16_t *features = ALLOCATE(int16_t, ENTRY_FEATURES * level->columns);
    for (int y = (int)first; y < stop; y++) {
        int start = level->origin + y * level->pitch;
        int16_t *state = level->state + (ptrdiff_t)start * tier->width;
        Call call = {.extra = features,
                     .added = state,
                     .target = state,
                     .offset = tier->levels + min64(level->index, LEVEL_KINDS - 1) * tier->width};
        for (int x = 0; x < level->columns; x++) {
            entry_features(entering, y, start + x, features + x * ENTRY_FEATURES);
        }
        kernels()->run(&tier->enter, &call, level->columns);
        if (!level->known) continue;
        for (int x = 0; x < level->columns; x++) {
            reference_features(entering, start + x, features + x * REFERENCE_FEATURES);
        }
        call.offset = NULL;
        kernels()->run(&tier->refer, &call, level->columns);
    }
}

typedef struct {
    const Level *level;
    const Network *block, *correct;
    int phase;
} Advancing;

static void add_changes(const Level *level, int y, int place, const int16_t *changes) {
    int x = place - level->origin - y * level->pitch;
    for (int band = LOW; band <= DIAGONAL; band++) {
        for (int colour = 0; colour < (level->has_colour ? 3 : 1); colour++) {
            float change = changes[3 * band + colour] / 512.0f *
                           (band == LOW ? ratio_at(level, place, colour) : 1);
            if (y < band_rows(level, band) && x < band_columns(level, band)) {
                plane_at(level, level->planes, band, place)[colour] += change;
            }
        }
    }
}

static void advance_rows(Work *work, void *context, int64_t first, int64_t stop) {
    const Advancing *own = context;
    const Level *level = own->level;
    int32_t *places = ALLOCATE(int32_t, level->columns);
    int16_t *changes = ALLOCATE(int16_t, 16 * level->columns);
    for (int y = (int)first; y < stop; y++) {
        int count = 0;
        for (int x = (y + own->phase) % 2; x < level->columns; x += 2) {
            places[count++] = level->origin + y * level->pitch + x;
        }
        Call call = {.source = level->state,
                     .places = places,
                     .near = level->cross,
                     .added = level->state,
                     .target = level->state,
                     .to_places = true};
        kernels()->run(own->block, &call, count);
        if (!own->correct) continue;
        kernels()->run(own->correct,
                       &(Call){.source = level->state, .places = places, .target = changes}, count);
        for (int n = 0; n < count; n++) {
            add_changes(level, y, places[n], changes + 16 * n);
        }
    }
}

void enter_level(Work *work, Level *level, float to_colour) {
    void *start = mark_memory(work);
    Entering entering = {level, described(work, level, level->planes, level->planes), NULL,
                         to_colour};
    if (level->known) {
        ptrdiff_t count = 3 * (ptrdiff_t)level->size;
        float *change = ALLOCATE(float, count);
        for (ptrdiff_t n = 0; n < count; n++) {
            change[n] = level->planes[n] - level->known[n];
        }
        entering.changes = described(work, level, change, level->known);
        for (ptrdiff_t n = BEND_X * count; n < PLANES * count; n++) {
            level->known[n] = level->planes[n] - level->known[n];
        }
    }
    run_in_parallel(work, level->rows, ROWS_A_TASK, enter_rows, &entering);
    release_since(work, start);
    for (int n = 0; n < level->tier->opening_count; n++) {
        run_in_parallel(work, level->rows, ROWS_A_TASK, advance_rows,
                        &(Advancing){level, &level->tier->openings[n], NULL, 1 - n % 2});
    }
}

void correct_level(Work *work, Level *level) {
    for (int phase = 0; phase < 2; phase++) {
        run_in_parallel(
            work, level->rows, ROWS_A_TASK, advance_rows,
            &(Advancing){level, &level->tier->closing[phase], &level->tier->correct[phase], phase});
    }
}
