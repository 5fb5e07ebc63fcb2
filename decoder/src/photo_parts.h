/* What the parts of the `photo` decoder share. */
#ifndef PHOTO_PARTS_H
#define PHOTO_PARTS_H

#include "message.h"
#include "photo.h"
#include "range.h"

#define PASSES 6
#define LEVEL_KINDS 6
#define MOST_LEVELS 17
#define GROUPS 32
#define SCALE_ROWS 129
#define MOST_SHIFT 256
#define ENTRY_FEATURES 64 /* Padded, as are these. */
#define REFERENCE_FEATURES 48
#define NEWS 32
#define LEARNED 16
#define LOCAL 43

typedef struct {
    Network block, luma, chroma, absorb, refer, trust;
} PassNetworks;

typedef struct {
    int width, opening_count; /* Of its state. */
    float *levels;
    Network inherit, enter, refer, flag, skip, openings[8], closing[2], correct[2];
    PassNetworks passes[PASSES];
} Tier;

struct Photo {
    bool has_map, has_errors, has_trellis, has_references, has_skips;
    Tier fine, coarse;
    int block_count;
    Network stem, blocks[16], head;
    SirenPrior siren;
    /* The tables of its arithmetic. */
    int16_t squashed[65536];
    double scales[2 * LIMIT + 1];
    uint16_t yes[512], further[SCALE_ROWS][2][GROUPS];
    uint8_t group_bits[SCALE_ROWS];
    float ratios[2 * MOST_SHIFT + 1];
};

static inline int taps_of(int pass) {
    return pass % 2 ? 12 : 8;
}

static inline int probability_of(const Photo *photo, int64_t logit) {
    return photo->yes[clamp64((logit + 2048) >> 3, 0, 511)];
}

static inline float on_grid(double x) {
    return (float)(round_even(clampd(x, -(1 << 24), 1 << 24) * 32) / 32);
}

static inline int16_t squash(const Photo *photo, float x) {
    int16_t size = photo->squashed[(int)clampf(fabsf(x) * 32, 0, 65535)];
    return x < 0 ? (int16_t)-size : size;
}

static inline int16_t activation(double x) {
    return (int16_t)round_even(clampd(x, -LIMIT, LIMIT));
}

typedef struct {
    int cell_bits, rows, columns;
    int16_t *cells; /* NULL with no map. */
    int weights[LEVEL_KINDS][2];
} StepMap;

StepMap read_step_map(Work *work, RangeDecoder *coder, int height, int width);
/* Into (rows, columns) of the map's cells. */
void read_cells(Work *work, RangeDecoder *coder, const StepMap *map, int16_t *cells, int low,
                int high);
/* At a level's grid, into rows of this pitch. */
void fill_shifts(Work *work, const StepMap *map, int level, int rows, int columns, int16_t *shifts,
                 int pitch);

/* One level of the pyramid, in place, on a picture (height, width, 3) whose bands are interleaved.
 */
void split_level(float *planes, int height, int width);
void merge_level(float *planes, int height, int width);

enum { LOW, ACROSS, DOWN, DIAGONAL, BEND_X, BEND_Y, PLANES };

/* A level's grid is one line of places, with zeros around it, so that a neighbour is an offset. */
typedef struct {
    const Photo *photo;
    const Tier *tier;
    const StepMap *map;
    RangeDecoder *coder;
    int index, step_index, states;
    bool has_colour;
    int height, width; /* Of the picture that it splits. */
    int rows, columns, pitch, origin, size;
    int colour_shifts[3];
    int16_t *state, *shifts;
    float *planes, *known; /* (PLANES, size, 3). The second is the reference's, or NULL. */
    uint8_t *is_skipped;
    ptrdiff_t cross[5];
} Level;

static inline float ratio_at(const Level *level, int place, int colour) {
    return level->photo->ratios[MOST_SHIFT + level->shifts[place] + level->colour_shifts[colour]];
}

static inline float *plane_at(const Level *level, float *planes, int plane, int place) {
    return planes + 3 * ((ptrdiff_t)plane * level->size + place);
}

static inline int band_rows(const Level *level, int band) {
    return (level->height + 1 - band / 2) / 2;
}
static inline int band_columns(const Level *level, int band) {
    return (level->width + 1 - band % 2) / 2;
}

/* The three stages. `to_colour` is the step over the level's gain. */
void enter_level(Work *work, Level *level, float to_colour);
void code_level(Work *work, Level *level);
void correct_level(Work *work, Level *level);

/* `planes` is the finest level's picture, in steps. */
void synthesise(Work *work, const Level *level, const float *planes, const Siren *siren,
                const Canvas *canvas);

#endif
