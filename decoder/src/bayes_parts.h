/* What the files of the `bayes` decoder share: docs/format-bayes.md.
 *
 * - A tile's plane has a *slot* for each of its pixels. Every slot but the first holds the weight
 *   of one function of the tile's *basis*. The first stands for the tile's mean, and is unused.
 * - The tiles' means are coded apart, as the *coarse field*: a pyramid of 8 by 8 DCTs.
 * - Each weight has a *log variance*, which is 8 times the log2 of its prior's variance. Weights
 *   and planes count in units of the file's *noise*, so a variance near 1 is not worth coding. */
#ifndef BAYES_PARTS_H
#define BAYES_PARTS_H

#include "bayes.h"
#include "message.h"
#include "range.h"

/* The colours are Y, U and V. Three more planes tell the SIREN how uncertain the field is. */
#define COLOURS 3
enum { LUMA_UNCERTAINTY = COLOURS, CHROMA_UNCERTAINTY, LUMA_ENERGY, FIELD_PLANES };

#define MAX_TILE_SIDE 32

/* The coarse field's blocks have this side. 65,535 pixels in tiles of 8 take five depths. */
#define COARSE_SIDE 8
#define MAX_DEPTHS 5

/* A weight whose log variance is below the least is 0, and takes no bits. */
#define MIN_CODED_LOG_VARIANCE 3
#define MAX_LOG_VARIANCE 640

/* A prior stores each log variance plus this, in a byte. */
#define LOG_VARIANCE_OFFSET 96

/* The symbols that a tile's side information has, in the hyperprior's order. */
typedef enum {
    BASIS,    /* This picks its set of functions. */
    TURN,     /* This mirrors and transposes them. */
    PROFILE,  /* This picks the log variances of Y's weights. With the basis it makes a *class*. */
    BOOST,    /* This raises all its log variances. */
    CHROMA_U, /* These two pick the log variances of U's weights and V's. A grey tile stops before
                 them. */
    CHROMA_V,
    TILT_U, /* These two rotate its colours, so that U and V follow Y. */
    TILT_V,
    SYMBOL_KINDS
} SymbolKind;

/* How many values some of the symbols have. */
#define TURN_COUNT 8
#define BOOST_COUNT 16
#define TILT_COUNT 15
#define MAX_SYMBOL_VALUES 256

/* A class's *activity* ranks how many bits its tiles take. */
#define ACTIVITY_COUNT 16

/* A tile's weights are predicted from the means of the eight tiles around it. */
#define NEIGHBOUR_MEANS 8

/* The SIREN reads this many features of a pixel. Its skip reads the last of them. */
#define SIREN_FEATURES 82
#define SIREN_SKIPPED_FEATURES 56

/* The hyperprior's embeddings start with some rows for the noise. It reads six neighbouring tiles.
 */
#define NOISE_ROWS 32
#define HYPERPRIOR_NEIGHBOURS 6
#define MAX_HYPERPRIOR_HIDDEN 256

/* The starting counts for a grid of symbols, as (givens, nears, values). A symbol is coded with the
 * row that another symbol of its tile *gives*, and that the *near* ones in the grid pick. */
typedef struct {
    int givens;
    int nears;
    int values;
    const uint16_t *counts;
} CountTable;

/* A loaded prior. */
struct Bayes {
    int tile_side;
    int function_count; /* A basis has this many, which is one less than a tile's pixels. */
    int overlap;        /* The filter across a border reaches this far into each tile. */
    int value_counts[SYMBOL_KINDS];

    const float *lap;           /* That filter is (2 * overlap, 2 * overlap). */
    const int8_t *functions;    /* They are (bases, functions, pixels), not yet normalised. */
    const uint16_t *predictors; /* They are (bases, 8 neighbours, functions), in float16. */
    const uint8_t *luma_log_variances;   /* They are (bases, profiles, functions). */
    const uint8_t *chroma_log_variances; /* They are (bases, chroma profiles, functions). */
    uint8_t *activities;                 /* Each class has one. */

    CountTable scale_counts;
    CountTable class_counts;
    CountTable symbol_counts[SYMBOL_KINDS]; /* The basis and the profile have none of their own. */

    int hyperprior_hidden; /* If this is 0 there is no hyperprior, and the counts code the tiles. */
    const int16_t *embeddings; /* They are (rows, hidden). */
    const int16_t *heads;      /* They are (rows, hidden + 1), with the bias last. */

    SirenPrior siren;
};

/* One depth of the coarse field: a grid of means. Depth 0 has one for each tile, and each later
 * depth has one for each block of the depth before. */
typedef struct {
    int rows;
    int columns;
    int64_t area;         /* A mean stands for this many pixels. */
    int64_t first_weight; /* Its weights, (planes, rows, columns), start here among the field's. */
    uint16_t *scales;     /* They are (planes, blocks), and set the blocks' log variances. */
} Depth;

/* All that a payload says. */
typedef struct {
    const Bayes *bayes;
    int noise_index;
    int plane_count; /* It is 3, or 1 for a grey picture. */
    int tile_rows;
    int tile_columns;
    uint16_t *symbols[SYMBOL_KINDS]; /* Each kind has one for each tile. */

    int depth_count;
    Depth
        depths[MAX_DEPTHS + 1]; /* After the depths comes a grid of 1 by 1: each plane's average. */

    /* The coarse field's weights come first. Then come the tiles', as (tiles, planes, slots). */
    int64_t first_tile_weight;
    int64_t weight_count;
    int16_t *log_variances;
    float *weights;

    float *siren_weights; /* They are whitened. */
} Field;

/* Returns how many tiles cover the picture. */
static inline int tile_count(const Field *field) {
    return field->tile_rows * field->tile_columns;
}

/* Returns the width of the field's planes, which are of whole tiles. */
static inline ptrdiff_t field_pitch(const Field *field) {
    return (ptrdiff_t)field->tile_columns * field->bayes->tile_side;
}

/* Returns the number of pixels in one of the field's planes. */
static inline int64_t field_plane_size(const Field *field) {
    return (int64_t)field->tile_rows * field->bayes->tile_side * field_pitch(field);
}

/* Returns how many kinds of symbol the field's tiles have. */
static inline int coded_symbol_kinds(const Field *field) {
    return field->plane_count > 1 ? SYMBOL_KINDS : CHROMA_U;
}

/* Returns a tile's class, which numbers its basis and its profile together. */
static inline int class_of_tile(const Field *field, int tile) {
    return field->symbols[BASIS][tile] * field->bayes->value_counts[PROFILE] +
           field->symbols[PROFILE][tile];
}

/* Returns the side of the coarse block that holds `position`, of the `length` along a depth. */
static inline int coarse_block_side(int position, int length) {
    int block_start = position - position % COARSE_SIDE;
    return (int)min64(length - block_start, COARSE_SIDE);
}

/* Decodes a bit of side information, which is 1 for `ones` of `total` outcomes. No bit is coded as
 * less likely than 16 in 65,536. */
static inline int decode_weighted_bit(RangeDecoder *coder, int64_t ones, int64_t total) {
    return decode_bit(coder, clamp64(PROBABILITY_ONE * ones / total, 16, PROBABILITY_ONE - 16));
}

/* bayes_hyperprior.c */

/* Returns how many rows the hyperprior's heads have. */
int hyperprior_head_rows(const Bayes *bayes);

/* Returns how many rows the hyperprior's embeddings have. */
int hyperprior_embedding_rows(const Bayes *bayes);

/* Fills in the symbols of the field's tiles by the hyperprior. */
void decode_symbols_by_hyperprior(Work *work, RangeDecoder *coder, const Field *field);

/* bayes_side.c */

/* Decodes a payload's side information, and then the weights of its field and its SIREN. */
Field decode_field(Work *work, const Bayes *bayes, Bytes payload, const Canvas *canvas);

/* bayes_field.c */

/* Returns the field's six planes, each of whole tiles. Only the canvas's size is used. */
float *render_field(Work *work, const Field *field, const Canvas *canvas);

#endif
