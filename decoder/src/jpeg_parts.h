/* What the files of the `jpeg` codec share: docs/format-jpeg-coefficients.md.
 *
 * - Each coefficient is coded under a distribution that a small network gives. Every position of a
 *   block has its own network, and those of the first component differ from the others'.
 * - Sixteen blocks of different rows, the *lanes*, are decoded side by side, a position at a time.
 *   That makes each layer one matrix product.
 * - Every float steers the range coder, so each expression keeps the order that the format gives.
 *   The names here are the format's. */
#ifndef JPEG_PARTS_H
#define JPEG_PARTS_H

#include "jpeg.h"
#include "kernels.h"
#include "range.h"

#define LANE_COUNT 16

/* The first component has one set of networks, and the others share a second. */
#define NETWORK_SETS 2
#define NETWORK_COUNT (NETWORK_SETS * POSITIONS)
#define LAYER_COUNT 3
#define MAX_HIDDEN 128

/* The first component has no guides, so its networks read only the inputs before theirs. */
#define INPUT_COUNT 80
#define UNGUIDED_INPUT_COUNT 64

/* A *guide* is the same place in an earlier component: the first one, and the one before this. */
#define GUIDE_COUNT 2

/* The *experts* predict a list of *entries*: some summaries of the four blocks around, which are
 * the *border*, and then the block's first values. */
#define EXPERT_COUNT 16
#define BORDER_BLOCKS 4
#define BORDER_SIZE 31
#define EXPERT_POSITIONS 36
#define ENTRY_COUNT (BORDER_SIZE + EXPERT_POSITIONS)

/* The mean is a weighted sum of *terms*, which are numbers that are known already. The first ones
 * each have a *regression*, which learns a slope from the blocks nearby. From TERM_EARLIER on, such
 * a term is its *regressor* times that slope. The *plain* terms have none. */
#define PLAIN_TERMS_PER_SIDE 6
enum {
    TERM_EDGES,            /* This is the prediction from the edges above and to the left. */
    TERM_EDGES_DIFFERENCE, /* This is the one from above less the one from the left. */
    TERM_EXPERTS,          /* This is the experts' prediction less that from the edges. */
    TERM_EARLIER,          /* Six terms are the innovations at earlier positions. */
    TERM_ABOVE = 9,
    TERM_LEFT,
    TERM_GUIDES,
    REGRESSION_COUNT = TERM_GUIDES + GUIDE_COUNT,
    TERM_PLAIN = REGRESSION_COUNT,
    TERM_PLAIN_GUIDE = TERM_PLAIN + 2 * PLAIN_TERMS_PER_SIDE,
    TERM_CONSTANT,
    TERM_COUNT
};

/* A network's outputs. All but the *gates*, which weigh the terms, are logarithms. */
enum {
    OUTPUT_LIGHT_SCALE,
    OUTPUT_HEAVY_RATIO,
    OUTPUT_HEAVY_ODDS,
    OUTPUT_ZERO_FACTOR,
    OUTPUT_GOING_ON_ODDS,
    OUTPUT_GATES,
    OUTPUT_COUNT = OUTPUT_GATES + TERM_COUNT
};

/* The two neighbours of a block. */
enum { ABOVE, LEFT, SIDE_COUNT };

/* A list of positions has this for one that does not exist. Every array of positions has one more
 * entry, which stays 0. */
#define NO_POSITION POSITIONS
#define PLANE_SIZE (POSITIONS + 1)

#define EARLIER_COUNT 6
#define FURTHER_COUNT 4
#define AROUND_COUNT 4

/* A position's frequencies, and the positions that lie near it. */
typedef struct {
    int frequencies[SIDE_COUNT]; /* They are the vertical one, and the horizontal one. */
    uint8_t earlier[EARLIER_COUNT];
    uint8_t further[FURTHER_COUNT];
    uint8_t around[AROUND_COUNT];
    uint8_t higher[SIDE_COUNT][2];         /* These are the next two frequencies along each line. */
    uint8_t lines[SIDE_COUNT][BLOCK_SIDE]; /* These are its column of frequencies, and its row. */
} Position;

/* The experts of one set of networks. */
typedef struct {
    const float *border; /* It is (BORDER_SIZE + 1, BORDER_BLOCKS * POSITIONS). The last is a DC. */
    const float *taps;   /* They are (ENTRY_COUNT, EXPERT_COUNT, ENTRY_COUNT). */
    float (*gains)[EXPERT_COUNT]; /* A miss of each entry is multiplied by these. */
    float (*odds)[EXPERT_COUNT];  /* These and the variances have a row for each position. */
    float (*variances)[EXPERT_COUNT];
} ExpertWeights;

/* A `jpeg` prior. */
struct Jpeg {
    Position positions[POSITIONS];
    Network networks[NETWORK_COUNT];
    ExpertWeights experts[NETWORK_SETS];

    /* A network's edge prediction weighs a line of the neighbour, and then this block's own. */
    float (*taps)[SIDE_COUNT][2 * BLOCK_SIDE];
    float (*blend)[SIDE_COUNT];
    float (*inheritance)[SIDE_COUNT]; /* A term takes these shares of its neighbours' sums. */
    float *damping;                   /* Each term's slope is drawn toward 0 by this. */
    float (*halving)[2 * BLOCK_SIDE]; /* It takes two adjoining blocks' frequencies to one's. */

    /* A sample of the posterior moves each network's last layer along some directions. */
    int16_t *last_layer; /* As it is stored: (NETWORK_COUNT, rows, OUTPUT_COUNT), the bias last. */
    int direction_count;
    float *directions; /* They are (NETWORK_SETS, last layer's rows, directions), the bias last. */
    float *deviations; /* These and the shares are (NETWORK_COUNT, directions, OUTPUT_COUNT). */
    int32_t *shares;
    double *quantiles;
};

/* What is the same for all the blocks of one component. */
typedef struct {
    const Jpeg *model;
    int first_network; /* This is the number of its network for position 0. */
    const ExpertWeights *experts;
    float steps[POSITIONS];
    float inverse_steps[POSITIONS];
    const Component *component;
    const Component *guides[GUIDE_COUNT]; /* One that is not used is NULL. */
} Coding;

/* jpeg_model.c */

/* Returns a copy of the model whose last layer is moved by the sample that a message codes. */
const Jpeg *apply_posterior(Work *work, const Jpeg *model, Bytes message, int width);

/* jpeg_wavefront.c */

/* Decodes all the blocks of one component of a strip. */
void decode_component(Work *work, RangeDecoder *coder, Coding coding);

#endif
