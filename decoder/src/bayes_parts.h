/* What the parts of the `bayes` decoder share. */
#ifndef BAYES_PARTS_H
#define BAYES_PARTS_H

#include "bayes.h"
#include "message.h"

#define MOST_DEPTHS 6
#define COARSE_SIDE 8
#define LEAST_CODED 3 /* A weight with a lower log variance is 0. */
#define MOST_LOG_VARIANCE 640
#define LOG_VARIANCE_ZERO 96
#define BAYES_FEATURES 82
#define BAYES_SKIPPED 56

/* A tile's symbols, in the hyperprior's order. */
enum { BASIS, TURN, PROFILE, BOOST, CHROMA_U, CHROMA_V, TILT_U, TILT_V, SYMBOLS };

typedef struct {
    int givens, nears, symbols;
    const uint16_t *counts;
} Counts;

struct Bayes {
    int tile, overlap, bases, profiles, chroma_profiles, hidden;
    int values[SYMBOLS];
    const float *lap;
    const int8_t *functions;
    const uint16_t *predictors; /* In float16. */
    const uint8_t *luma_levels, *chroma_levels;
    uint8_t *activities; /* By class. */
    Counts scale, classes, grids[SYMBOLS];
    const int16_t *embeddings, *heads;
    SirenPrior siren;
};

typedef struct {
    int rows, columns;
    int64_t area, start; /* The pixels that a mean stands for, and its first weight. */
    uint16_t *scales;    /* By plane and block. */
} Depth;

/* All that a payload says. */
typedef struct {
    const Bayes *bayes;
    int noise_index, planes, rows, columns, depth_count;
    Depth depths[MOST_DEPTHS + 1]; /* The last is the average. */
    uint16_t *symbols[SYMBOLS];    /* By tile. */
    int64_t tiles_start, count;    /* Of the weights. */
    int16_t *log_variances;
    float *weights, *siren_weights;
} Field;

Field read_field(Work *work, const Bayes *bayes, Bytes payload, const Canvas *canvas);

/* The picture's three planes and the three further ones, each of whole tiles. */
float *field_planes(Work *work, const Field *field, const Canvas *canvas);

#endif
