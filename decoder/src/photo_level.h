/* One level of a `photo` picture's wavelet pyramid, and the steps that decode it: "The pyramid" and
 * "The walk" in docs/format-photo.md.
 *
 * - A level splits a picture into four bands of half its size. They share one *grid*, and a *place*
 *   is a position on that. The low band is the next coarser level's picture.
 * - The grid is stored as one line of places with zeros all round, so a neighbour is an offset and
 *   needs no test for the edge. Its pitch is odd, so even and odd places make a chequerboard.
 * - Coefficients count local steps, which a step map may make differ from the file's. */
#ifndef PHOTO_LEVEL_H
#define PHOTO_LEVEL_H

#include "photo_model.h"

/* A side of 65,535 pixels takes 16 levels to come down to 1. */
#define MAX_LEVELS 16

/* The planes of a level: its four bands, and the low band's second differences across and down. */
enum { LOW, ACROSS, DOWN, DIAGONAL, BEND_X, BEND_Y, PLANE_COUNT };

/* The sizes of all the levels. Level 0 is the finest. */
typedef struct {
    int level_count;
    int heights[MAX_LEVELS +
                1]; /* Each level splits a picture of this size. The next is its grid's. */
    int widths[MAX_LEVELS + 1];
    double gains[MAX_LEVELS]; /* A flat picture's low band is about this many times its value. */
} PyramidShape;

/* A shift counts 32nds of a doubling of the step, a weight eighths, and a cell quarters. */
#define SHIFTS_PER_WEIGHT 4
#define SHIFTS_PER_CELL_UNIT 8

/* How the step varies over a picture. */
typedef struct {
    int cell_bits; /* A cell's side is 2 to this power, in pixels. */
    int rows;
    int columns;
    int16_t
        *cells; /* Each makes the step 2^(cell / 4) times the file's. With no map this is NULL. */
    /* For each kind of level, these make the steps of luma and of chroma 2^(weight / 8) times that.
     */
    int weights[LEVEL_KINDS][2];
} StepMap;

/* A level that is being decoded. */
typedef struct {
    /* These are the same for all of a picture's levels. */
    const Photo *photo;
    const StepMap *map;
    RangeDecoder *coder;
    int step_index;
    int trellis;
    bool has_colour;

    int index; /* This is 0 for the finest level. */
    const Tier *tier;
    int height; /* The picture that it splits has this size. */
    int width;
    int rows; /* Its grid has this size. */
    int columns;
    int pitch;       /* The place below is this many further on. */
    int origin;      /* This is the place of the grid's first row and column. */
    int place_count; /* This includes the zeros around the grid. */
    ptrdiff_t
        cross_offsets[CROSS_TAPS]; /* They lead to a place itself, and up, left, right, down. */

    int16_t *shifts;            /* The step at each place is 2^(shift / 32) times the file's. */
    int colour_shifts[COLOURS]; /* Each colour adds this to every place's shift. */
    int16_t *state;             /* It is (places, the tier's width). */
    float *planes;              /* They are (PLANE_COUNT, places, COLOURS). */
    float *reference_planes; /* These are the same for the reference, or NULL if there is none. */
    uint8_t *is_skipped;     /* This marks the places that the passes leave out. */
} Level;

/* Returns the place at a row and a column of the grid. */
static inline int place_at(const Level *level, int y, int x) {
    return level->origin + y * level->pitch + x;
}

/* Returns the context model's state at a place. */
static inline int16_t *state_at(const Level *level, int place) {
    return level->state + (ptrdiff_t)place * level->tier->width;
}

/* Returns the offset of a place's three colours in one of the planes. */
static inline ptrdiff_t plane_offset(const Level *level, int plane, int place) {
    return COLOURS * ((ptrdiff_t)plane * level->place_count + place);
}

/* Returns the three colours of a place in one of the level's planes. */
static inline float *coefficients_at(const Level *level, int plane, int place) {
    return level->planes + plane_offset(level, plane, place);
}

/* Returns the three colours of a place in one of the reference's planes. */
static inline float *reference_at(const Level *level, int plane, int place) {
    return level->reference_planes + plane_offset(level, plane, place);
}

/* Returns the ratio of a colour's step at a place to the file's step. */
static inline float ratio_at(const Level *level, int place, int colour) {
    return ratio_of_shift(level->photo, level->shifts[place] + level->colour_shifts[colour]);
}

/* Returns the band that a pixel of a split picture belongs to. Its place is at half its position.
 */
static inline int band_of_pixel(int y, int x) {
    return 2 * (y & 1) + (x & 1);
}

/* Returns how many rows a band has. One that takes the odd rows may have one less than the grid. */
static inline int band_rows(const Level *level, int band) {
    return (level->height + 1 - band / 2) / 2;
}

/* Returns how many columns a band has. One that takes the odd columns may have one less. */
static inline int band_columns(const Level *level, int band) {
    return (level->width + 1 - band % 2) / 2;
}

/* Returns how many colours are coded. In a grey picture, U and V stay 0. */
static inline int coded_colours(const Level *level) {
    return level->has_colour ? COLOURS : 1;
}

/* Returns which embedding and which of the map's weights a level uses. */
static inline int kind_of_level(int index) {
    return (int)min64(index, LEVEL_KINDS - 1);
}

/* Runs a network at some places, and adds its outputs to their states. `extras` may be NULL. */
static inline void update_states(const Level *level, const Network *network, const int32_t *places,
                                 int64_t count, const int16_t *extras) {
    NetworkCall call = {.source = level->state,
                        .places = places,
                        .tap_offsets = level->cross_offsets,
                        .extras = extras,
                        .residual = level->state,
                        .target = level->state,
                        .writes_at_places = true};
    kernels()->run_network(network, &call, count);
}

/* Runs a network on the states at some places, and writes a row of outputs for each. */
static inline void read_states(const Level *level, const Network *network, const int32_t *places,
                               int64_t count, const int16_t *extras, int16_t *outputs) {
    NetworkCall call = {
        .source = level->state, .places = places, .extras = extras, .target = outputs};
    kernels()->run_network(network, &call, count);
}

/* photo_pyramid.c */

/* Returns the sizes of the levels for a picture. */
PyramidShape pyramid_shape(int height, int width);

/* Splits a picture of (height, width, 3) into four interleaved bands, in place. */
void split_level(float *picture, int height, int width);

/* Merges four interleaved bands into a picture of (height, width, 3), in place. */
void merge_level(float *picture, int height, int width);

/* photo_step_map.c */

/* Decodes the step map of a picture. */
StepMap decode_step_map(Work *work, RangeDecoder *coder, int height, int width);

/* Decodes a number from `low` to `high` for each of the map's cells, and writes them to `cells`. */
void decode_cells(Work *work, RangeDecoder *coder, const StepMap *map, int16_t *cells, int low,
                  int high);

/* Fills in a level's shifts from its step map. */
void fill_shifts(Work *work, const Level *level);

/* photo_reference.c */

/* Decodes a reference's gain, and writes the reference's split picture for each level. */
void split_reference(Work *work, RangeDecoder *coder, const float *reference,
                     const PyramidShape *shape, bool has_colour, float *split_pictures[MAX_LEVELS]);

/* Gives a level its reference's bands, in its own steps, from that level's split picture. */
void set_reference_bands(Work *work, Level *level, const float *split_picture);

/* Gives a picture's exact planes the reference's values, wherever the two hardly differ. */
void restore_unchanged_blocks(float *planes, const float *reference, const Canvas *canvas,
                              float step);

/* The stages of a level, in order: photo_state.c, photo_skip.c and photo_passes.c */

/* Starts a level's state from that of the next coarser level. */
void inherit_state(Work *work, const Level *level, const Level *coarser);

/* Adds the low band and any reference to a level's state, and fills in its planes of bends.
 * `levels_per_unit` turns the low band into levels of an 8-bit picture. */
void enter_level(Work *work, const Level *level, float levels_per_unit);

/* Decodes which blocks of a level are skipped, and finishes the places in those. */
void decode_skipped_blocks(Work *work, const Level *level);

/* Decodes a level's three other bands, at the places that are not skipped. */
void decode_passes(Work *work, const Level *level);

/* Adds the context model's corrections to all four bands of a level. */
void correct_level(Work *work, const Level *level);

/* photo_synthesis.c */

/* Paints the canvas from the finest level's state and its merged picture, which counts steps. */
void synthesise(Work *work, const Level *level, const float *picture, const Siren *siren,
                const Canvas *canvas);

#endif
