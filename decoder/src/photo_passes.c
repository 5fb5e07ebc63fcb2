/* A level's second stage: the flags of its skipped blocks, and its six passes. */
#include <stdlib.h>

#include "photo_parts.h"

#define RUN 16384
#define STRETCH 512
#define SITES_A_TASK 512
#define SKIP_SIDE 8
#define SHARE \
    5 /* Among a colour's outputs. Luma's weights for the taps follow, or chroma's for luma. */

/* For each band: the plane, the rows down and the columns right. */
static const int8_t TAPS[3][8][3] = {{{BEND_X, -1, 0},
                                      {BEND_X, -1, 1},
                                      {BEND_X, 0, 0},
                                      {BEND_X, 0, 1},
                                      {BEND_X, 1, 0},
                                      {BEND_X, 1, 1},
                                      {BEND_Y, 0, 0},
                                      {BEND_Y, 0, 1}},
                                     {{BEND_X, 0, 0},
                                      {BEND_X, 1, 0},
                                      {BEND_Y, 0, 0},
                                      {BEND_Y, 1, 0},
                                      {ACROSS, 0, 0},
                                      {ACROSS, 0, -1},
                                      {ACROSS, 1, 0},
                                      {ACROSS, 1, -1}},
                                     {{ACROSS, -1, 0},
                                      {ACROSS, 0, 0},
                                      {ACROSS, 1, 0},
                                      {DOWN, 0, -1},
                                      {DOWN, 0, 0},
                                      {DOWN, 0, 1},
                                      {BEND_X, 0, 0},
                                      {BEND_X, 1, 1}}};

typedef struct {
    double guided[3], chroma_trust;
    float mean[3], offset[3];
    uint8_t quantiser[3];
} Site;

typedef struct {
    const Level *level;
    const PassNetworks *networks;
    int band, tap_count, luma_width;
    ptrdiff_t taps[12]; /* Into all the planes' values. */
    int count, inside;  /* The places within the band come first. */
    int32_t *places;
    Site *sites;
    int16_t *luma, *chroma, *news;
} Run;

static void run_on_state(const Run *run, const Network *network, int64_t first, int64_t stop,
                         const int16_t *extra, int16_t *outputs) {
    const Level *level = run->level;
    Call call = {.source = level->state,
                 .places = run->places + first,
                 .near = level->cross,
                 .extra = extra,
                 .target = outputs};
    if (!outputs) call.added = call.target = level->state, call.to_places = true;
    kernels()->run(network, &call, stop - first);
}

static void weigh_taps(const Run *run, const float *at, const int16_t *head, double sums[3]) {
    sums[0] = sums[1] = sums[2] = 0;
    for (int tap = 0; tap < run->tap_count; tap++) {
        for (int colour = 0; colour < 3; colour++) {
            sums[colour] += head[SHARE + 1 + tap] / 8.0 * at[run->taps[tap] + colour];
        }
    }
}

static void predict_luma(Work *work, void *context, int64_t first, int64_t stop) {
    const Run *run = context;
    const Level *level = run->level;
    const Photo *photo = level->photo;
    int16_t *rows = ALLOCATE(int16_t, 16 * (stop - first)), *row = rows;
    for (int64_t n = first; level->known && n < stop; n++, row += 16) {
        ptrdiff_t at = 3 * (ptrdiff_t)run->places[n];
        const float *known = plane_at(level, level->known, run->band, run->places[n]);
        row[0] = squash(photo, known[0]);
        for (int colour = 0; colour < 3; colour++) {
            row[1 + colour] = squash(photo, fabsf(known[colour]));
        }
        for (int tap = 0; tap < run->tap_count; tap++) {
            row[4 + tap] = squash(photo, fabsf(level->planes[at + run->taps[tap]] -
                                               level->known[at + run->taps[tap]]));
        }
    }
    if (level->known) run_on_state(run, &run->networks->refer, first, stop, rows, NULL);
    for (int64_t n = first; n < stop; n++) {
        for (int tap = 0; tap < run->tap_count; tap++) {
            rows[16 * (n - first) + tap] =
                squash(photo, level->planes[3 * (ptrdiff_t)run->places[n] + run->taps[tap]]);
        }
    }
    run_on_state(run, &run->networks->block, first, stop, rows, NULL);
    run_on_state(run, &run->networks->luma, first, stop, NULL, run->luma + first * run->luma_width);
    if (level->known) run_on_state(run, &run->networks->trust, first, stop, NULL, rows);
    for (int64_t n = first; n < stop; n++) {
        const int16_t *head = run->luma + n * run->luma_width;
        Site *site = memset(&run->sites[n], 0, sizeof *site);
        weigh_taps(run, level->planes + 3 * (ptrdiff_t)run->places[n], head, site->guided);
        if (level->known) {
            double guided[3];
            weigh_taps(run, level->known + 3 * (ptrdiff_t)run->places[n], head, guided);
            for (int colour = 0; colour < 3; colour++) {
                site->chroma_trust = probability_of(photo, rows[16 * (n - first) + (colour > 0)]) /
                                     (double)PROBABILITY_ONE;
                double known = plane_at(level, level->known, run->band, run->places[n])[colour];
                site->guided[colour] += site->chroma_trust * (UNIT * known - guided[colour]);
            }
        }
        site->mean[0] =
            on_grid((site->guided[0] + head[SHARE] * photo->scales[head[0] + LIMIT]) / UNIT);
    }
}

/* Luma's or chroma's decoded coefficients: into their band, and as `absorb` reads them. */
static void take_in(const Run *run, int64_t first, int64_t stop, bool is_chroma) {
    const Level *level = run->level;
    for (int64_t n = first; n < min64(stop, run->inside); n++) {
        for (int colours = 1 + is_chroma, own = 0; own < colours; own++) {
            const Site *site = &run->sites[n];
            int colour = is_chroma + own;
            float value = on_grid(site->mean[colour] + site->offset[colour]);
            int16_t *news = run->news + n * NEWS, *seen = news + 5 * is_chroma + own;
            plane_at(level, level->planes, run->band, run->places[n])[colour] = value;
            seen[0] = squash(level->photo, value),
            seen[colours] = squash(level->photo, site->offset[colour]);
            seen[2 * colours] = (int16_t)abs(seen[0]),
                     seen[3 * colours] = (int16_t)abs(seen[colours]);
            seen[4 * colours] = site->quantiser[colour] ? UNIT / 2 : 0;
            if (is_chroma) news[15 + own] = activation(news[0] * seen[0] / 256.0);
        }
    }
}

static void predict_chroma(Work *work, void *context, int64_t first, int64_t stop) {
    const Run *run = context;
    const Level *level = run->level;
    (void)work;
    take_in(run, first, stop, false);
    run_on_state(run, &run->networks->chroma, first, stop, run->news + first * NEWS,
                 run->chroma + first * 16);
    for (int64_t n = first; n < min64(stop, run->inside); n++) {
        Site *site = &run->sites[n];
        double luma = plane_at(level, level->planes, run->band, run->places[n])[0];
        if (level->known) {
            luma =
                on_grid((float)(luma - site->chroma_trust * plane_at(level, level->known, run->band,
                                                                     run->places[n])[0]));
        }
        for (int colour = 1; colour < 3; colour++) {
            const int16_t *head = run->chroma + 16 * n + 8 * (colour - 1);
            double led = head[SHARE + 1] * luma + head[SHARE + 2] * (double)site->offset[0];
            site->mean[colour] =
                on_grid((site->guided[colour] +
                         head[SHARE] * level->photo->scales[head[0] + LIMIT] + led / 4) /
                        UNIT);
        }
    }
}

static void absorb(Work *work, void *context, int64_t first, int64_t stop) {
    const Run *run = context;
    (void)work;
    take_in(run, first, stop, run->level->has_colour);
    run_on_state(run, &run->networks->absorb, first, stop, run->news + first * NEWS, NULL);
}

static int64_t read_size(const Photo *photo, RangeDecoder *coder, const int16_t *head,
                         int quantiser) {
    if (decode_bit(coder, probability_of(photo, head[3 + quantiser]))) return 1;
    int64_t scale = clamp64((head[0] + 520) >> 4, 0, SCALE_ROWS - 1), group = 0;
    while (group < GROUPS && decode_bit(coder, photo->further[scale][quantiser][group])) {
        group++;
    }
    if (group == GROUPS) group += decode_golomb(coder);
    return 2 + (group << photo->group_bits[scale]) + decode_bits(coder, photo->group_bits[scale]);
}

static void read_colour(Work *work, const Run *run, int colour, const int16_t *head, int stride) {
    static const int checks[5][2] = {{0, 0}, {013, 04}, {045, 010}, {0515, 0362}, {02327, 01162}};
    const Level *level = run->level;
    const int *check = checks[level->states];
    for (int n = 0, state = 0; n < run->inside; n++, head += stride) {
        state = n % STRETCH ? state : 0;
        int quantiser = state % 2;
        int64_t size = 0, offset = 0;
        if (!decode_bit(level->coder, probability_of(level->photo, head[1 + quantiser]))) {
            int sign = decode_bit(level->coder, PROBABILITY_ONE / 2) ? -1 : 1;
            size = read_size(level->photo, level->coder, head, quantiser);
            offset = sign * (2 * size - quantiser);
        }
        if (has_run_out(level->coder)) break;
        run->sites[n].offset[colour] = (float)offset,
        run->sites[n].quantiser[colour] = (uint8_t)quantiser;
        state = state >> 1 ^ (quantiser ? check[0] >> 1 : 0) ^ (size % 2 ? check[1] >> 1 : 0);
    }
    check_range_decoder(work, level->coder);
}

static void code_run(Work *work, Run *run, int first) {
    const Level *level = run->level;
    int rows = band_rows(level, run->band), columns = band_columns(level, run->band);
    run->count = 0;
    for (int is_outside = 0; is_outside < 2; is_outside++) {
        run->inside = run->count;
        for (int at = first, y = first / level->pitch, x = first % level->pitch;
             at < first + 2 * RUN && y < level->rows; at += 2) {
            if (x < level->columns && (y >= rows || x >= columns) == is_outside &&
                !level->is_skipped[level->origin + at]) {
                run->places[run->count++] = level->origin + at;
            }
            if ((x += 2) >= level->pitch) x -= level->pitch, y++;
        }
    }
    memset(run->news, 0, sizeof(int16_t) * NEWS * (size_t)run->count);
    run_in_parallel(work, run->count, SITES_A_TASK, predict_luma, run);
    read_colour(work, run, 0, run->luma, run->luma_width);
    if (level->has_colour) {
        run_in_parallel(work, run->count, SITES_A_TASK, predict_chroma, run);
        for (int colour = 1; colour < 3; colour++) {
            read_colour(work, run, colour, run->chroma + 8 * (colour - 1), 16);
        }
    }
    run_in_parallel(work, run->count, SITES_A_TASK, absorb, run);
}

static void block_logits(const Level *level, int top, int left, int64_t logits[3]) {
    int32_t places[SKIP_SIDE * SKIP_SIDE / 4];
    int16_t outputs[SKIP_SIDE * SKIP_SIDE / 4][16];
    int count = 0;
    for (int y = top; y < min64(top + SKIP_SIDE, level->rows); y += 2) {
        for (int x = left; x < min64(left + SKIP_SIDE, level->columns); x += 2) {
            places[count++] = level->origin + y * level->pitch + x;
        }
    }
    kernels()->run(&level->tier->flag,
                   &(Call){.source = level->state, .places = places, .target = outputs}, count);
    for (int own = 0; own < 3; own++) {
        logits[own] = 0;
        for (int n = 0; n < count; n++) {
            logits[own] += outputs[n][own];
        }
        logits[own] = floor_div(logits[own], count);
    }
}

static void skip_rows(Work *work, void *context, int64_t first, int64_t stop) {
    const Level *level = context;
    int32_t *places = ALLOCATE(int32_t, level->columns);
    for (int y = (int)first; y < stop; y++) {
        int count = 0;
        for (int x = 0, place = level->origin + y * level->pitch; x < level->columns;
             x++, place++) {
            if (level->is_skipped[place]) places[count++] = place;
        }
        Call call = {.source = level->state,
                     .places = places,
                     .added = level->state,
                     .target = level->state,
                     .to_places = true};
        kernels()->run(&level->tier->skip, &call, count);
        for (int n = 0; level->known && n < count; n++) {
            for (int band = ACROSS; band <= DIAGONAL; band++) {
                memcpy(plane_at(level, level->planes, band, places[n]),
                       plane_at(level, level->known, band, places[n]), 3 * sizeof(float));
            }
        }
    }
}

static void skip_blocks(Work *work, Level *level) {
    for (int top = 0; top < level->rows; top += SKIP_SIDE) {
        for (int left = 0; left < level->columns && !has_run_out(level->coder); left += SKIP_SIDE) {
            uint8_t *corner = level->is_skipped + level->origin + top * level->pitch + left;
            int64_t logits[3];
            block_logits(level, top, left, logits);
            int64_t logit = logits[0] + logits[1] * corner[-1] + logits[2] * corner[-level->pitch];
            bool is_skipped = decode_bit(level->coder, probability_of(level->photo, logit)) &&
                              !has_run_out(level->coder);
            for (int y = 0; y < min64(SKIP_SIDE, level->rows - top); y++) {
                memset(corner + y * level->pitch, is_skipped,
                       (size_t)min64(SKIP_SIDE, level->columns - left));
            }
        }
    }
    check_range_decoder(work, level->coder);
    run_in_parallel(work, level->rows, SKIP_SIDE, skip_rows, level);
}

void code_level(Work *work, Level *level) {
    void *start = mark_memory(work);
    level->is_skipped = ALLOCATE(uint8_t, level->size);
    if (level->photo->has_skips && level->index < 2) skip_blocks(work, level);
    int64_t room = min64(RUN, level->size / 2);
    Run run = {.level = level, .places = ALLOCATE(int32_t, room), .sites = ALLOCATE(Site, room)};
    run.luma = ALLOCATE(int16_t, 32 * room), run.chroma = ALLOCATE(int16_t, 16 * room),
    run.news = ALLOCATE(int16_t, NEWS * room);
    for (int number = 0; number < PASSES; number++) {
        run.networks = &level->tier->passes[number];
        run.band = ACROSS + number / 2, run.tap_count = taps_of(number),
        run.luma_width = run.networks->luma.layers[0].width;
        for (int n = 0; n < 8; n++) {
            const int8_t *tap = TAPS[number / 2][n];
            run.taps[n] = 3 * ((ptrdiff_t)tap[0] * level->size + tap[1] * level->pitch + tap[2]);
        }
        for (int n = 0; n < 4; n++) {
            run.taps[8 + n] = 3 * ((ptrdiff_t)run.band * level->size + level->cross[1 + n]);
        }
        for (int first = number % 2; first < level->rows * level->pitch; first += 2 * RUN) {
            code_run(work, &run, first);
        }
    }
    release_since(work, start);
}
