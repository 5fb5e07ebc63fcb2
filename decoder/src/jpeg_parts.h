/* What the files of the `jpeg` codec share: docs/format-jpeg-coefficients.md.
 *
 * - Each coefficient is coded under a distribution that a small network gives. Every position of a
 *   block has its own network, and those of the first component differ from the others'.
 * - Sixteen blocks of different rows, the *lanes*, are decoded side by side, a position at a time.
 *   That makes each layer one matrix product.
 * - Every float steers the range coder, so each expression keeps the order that the format gives.
 *   Where the format's name for a number is short, a comment here gives it. */
#ifndef JPEG_PARTS_H
#define JPEG_PARTS_H

#include "jpeg.h"
#include "range.h"

#define LANE_COUNT 16

/* The first component has one set of networks, and the others share a second. */
#define NETWORK_SETS 2
#define NETWORK_COUNT (NETWORK_SETS * POSITIONS)
#define LAYER_COUNT 3
#define MAX_HIDDEN 128

/* The first component has no guides, so its networks read only the inputs before theirs. */
#define INPUT_COUNT 68
#define UNGUIDED_INPUT_COUNT 58

/* A *guide* is the same place in an earlier component: the first one, and the one before this. */
#define GUIDE_COUNT 2

/* The mean is a weighted sum of *terms*. Each is a number that is known already, its *regressor*,
 * and all but the first two are scaled by a slope that is learned from the blocks nearby. */
enum {
    TERM_EDGES,            /* This is the prediction from the edges above and to the left. */
    TERM_EDGES_DIFFERENCE, /* This is the one from above less the one from the left. */
    TERM_EARLIER,          /* Six terms are the innovations at earlier positions. */
    TERM_ABOVE = 8,
    TERM_LEFT,
    TERM_GUIDES,
    TERM_COUNT = TERM_GUIDES + GUIDE_COUNT
};

/* A network's outputs. All but the weights of the terms are logarithms. */
enum {
    OUTPUT_LIGHT_SCALE,
    OUTPUT_HEAVY_RATIO,
    OUTPUT_HEAVY_ODDS,
    OUTPUT_ZERO_FACTOR,
    OUTPUT_GOING_ON_ODDS,
    OUTPUT_TERM_WEIGHTS,
    OUTPUT_COUNT = OUTPUT_TERM_WEIGHTS + TERM_COUNT
};

/* The two neighbours of a block. */
enum { ABOVE, LEFT, SIDE_COUNT };

/* The two distributions that are mixed, and the size of the table of each one's tail. */
enum { LIGHT, HEAVY, TAIL_COUNT };
#define TAIL_ENTRIES 770

/* A list of positions has this for one that does not exist. Every array of positions has one more
 * entry, which stays 0. */
#define NO_POSITION POSITIONS
#define PLANE_SIZE (POSITIONS + 1)

#define EARLIER_COUNT 6
#define FURTHER_COUNT 4
#define AROUND_COUNT 4

/* The position of each vertical and horizontal frequency. */
typedef struct {
    uint8_t positions[BLOCK_SIDE][BLOCK_SIDE];
} Zigzag;

/* A position's frequencies, and the positions that lie near it. */
typedef struct {
    int frequencies[SIDE_COUNT]; /* They are the vertical one, and the horizontal one. */
    uint8_t earlier[EARLIER_COUNT];
    uint8_t further[FURTHER_COUNT];
    uint8_t around[AROUND_COUNT];
    uint8_t lines[SIDE_COUNT][BLOCK_SIDE]; /* These are its column of frequencies, and its row. */
} Position;

/* One layer of all the networks. */
typedef struct {
    int rows;       /* The first is the bias, and each other is an input. */
    int width;      /* This counts the outputs, with their padding. */
    float *weights; /* They are (NETWORK_COUNT, rows, width). */
} JpegLayer;

/* A `jpeg` prior. */
struct Jpeg {
    Zigzag zigzag;
    Position positions[POSITIONS];
    JpegLayer layers[LAYER_COUNT];

    /* A network's edge prediction weighs a line of the neighbour, and then this block's own. */
    float (*taps)[SIDE_COUNT][2 * BLOCK_SIDE];
    float (*blend)[SIDE_COUNT];
    float (*inheritance)[SIDE_COUNT]; /* A term takes these shares of its neighbours' sums. */
    float *damping;                   /* Each term's slope is drawn toward 0 by this. */
    /* Each of two adjoining blocks' 16 frequencies adds this to each of one block of half the size.
     */
    float halving[2 * BLOCK_SIDE][BLOCK_SIDE];
    float (*tails)[TAIL_ENTRIES];

    /* A sample of the posterior moves each network's last layer along some directions. */
    int direction_count;
    float *directions; /* They are (NETWORK_COUNT, last layer's rows, directions), the bias last. */
    float *deviations; /* These and the shares are (NETWORK_COUNT, directions, OUTPUT_COUNT). */
    int32_t *shares;
    double *quantiles;
};

/* What a block leaves for the blocks below it and to its right. A coefficient's *innovation* is its
 * value less its edge prediction, and its *miss* is its distance from the network's mean. Both are
 * dequantised, as the values are. */
typedef struct {
    float values[PLANE_SIZE];                    /* V */
    float guide_values[GUIDE_COUNT][PLANE_SIZE]; /* G */
    float innovations[PLANE_SIZE];               /* D */
    float misses[PLANE_SIZE];                    /* M */
    float near_misses[PLANE_SIZE];               /* Near: the average of a few blocks. */
    float far_misses[PLANE_SIZE];                /* Far: the average of many blocks. */
    float surprises[PLANE_SIZE];    /* Sur: by how much misses were larger than foreseen. */
    float remaining[PLANE_SIZE];    /* Rem: the count of values other than 0 from here on. */
    float products[TERM_COUNT];     /* Sxy: the sum of a regressor times the innovation. */
    float squares[TERM_COUNT];      /* Sxx: the sum of a regressor's squares. */
    float guide_sizes[GUIDE_COUNT]; /* Gsize: the sum of a guide's innovations' magnitudes. */
    float total_miss;               /* All: it counts steps. */
    float near_count;               /* Count: a few blocks' average of values other than 0. */
} Record;

/* The numbers that follow a block's positions so far. A *ratio* is a miss over the near misses. */
typedef struct {
    float miss;
    float fast_ratio;
    float slow_ratio;
    float surprise;
    float zeros; /* So many values in a row have been 0. */
    float count; /* So many values have not been 0. */
    float lean;  /* It is positive if the misses are more like those to the left than above. */
    float neighbour_misses[SIDE_COUNT];
    float column_ratios[BLOCK_SIDE];
    float row_ratios[BLOCK_SIDE];
} Running;

/* What is the same for all the blocks of one component. */
typedef struct {
    const Jpeg *model;
    int first_network; /* This is the number of its network for position 0. */
    int input_count;
    float steps[POSITIONS];
    float inverse_steps[POSITIONS];
    const Component *component;
    const Component *guides[GUIDE_COUNT]; /* One that is not used is NULL. */
} Coding;

/* A block that is being decoded. */
typedef struct {
    int row; /* Both count the component's blocks. */
    int column;
    Record *record;
    const Record *neighbours[SIDE_COUNT];
    const Record *upper_left; /* A neighbour that does not exist has been replaced. */
    const Record *upper_right;
    float guide_innovations[GUIDE_COUNT][PLANE_SIZE]; /* GD */
    Running running;

    /* These are of the present position. The floats count steps. */
    float base; /* The coefficient is this whole number plus the value that is coded. */
    float regressors[TERM_COUNT];
    float terms[TERM_COUNT];
} Block;

/* The distribution of one value: a mixture of a light-tailed one and a heavy-tailed one. */
typedef struct {
    float mean;
    float spread; /* This is the average of the two scales. */
    float inverse_scales[TAIL_COUNT];
    float light_share;
    float zero_factor; /* The odds of 0 are multiplied by this. */
} Distribution;

/* jpeg_model.c */

/* Returns a copy of the model whose last layer is moved by the sample that a message codes. */
const Jpeg *apply_posterior(Work *work, const Jpeg *model, Bytes message, int width);

/* jpeg_context.c */

/* Starts the record of a block whose place and neighbours have been set. */
void start_block(const Coding *coding, Block *block);

/* Writes the network's inputs for a block's next position, and sets the block's terms. */
void find_inputs(const Coding *coding, Block *block, int position, float *inputs);

/* Adds a position's value, which was read under this distribution, to a block's record. */
void note_value(const Coding *coding, Block *block, int position, int value,
                const Distribution *distribution);

/* Completes a block's record, for its later neighbours. */
void finish_block(Block *block);

/* jpeg_values.c */

/* Decodes whether a block has only zeros from here on, given its network's outputs. */
bool read_block_end(RangeDecoder *coder, const float *outputs);

/* Returns the distribution that a network's outputs and a block's terms give. */
Distribution distribution_of(const float *outputs, const float *terms);

/* Decodes one value. One that is too large marks the range decoder as faulty. */
int read_value(RangeDecoder *coder, const Jpeg *model, const Distribution *distribution);

#endif
