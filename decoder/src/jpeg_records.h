/* Starts and finishes the records of a group of blocks: "A block's record" in
 * docs/format-jpeg-coefficients.md. jpeg_inputs.h reads them and fills them. */
#ifndef JPEG_RECORDS_H
#define JPEG_RECORDS_H

#include "jpeg_vectors.h"

/* What a block leaves for the blocks below it and to its right. A coefficient's *innovation* is its
 * value less its edge prediction. Its *residual* is its value less the network's mean, and its
 * *miss* is the size of that. All are dequantised, as the values are. */
typedef struct {
    FloatVector values[PLANE_SIZE];
    FloatVector misses[PLANE_SIZE];
    FloatVector guide_values[GUIDE_COUNT][PLANE_SIZE];
    FloatVector innovations[PLANE_SIZE];
    FloatVector residuals[PLANE_SIZE];
    FloatVector near_misses[PLANE_SIZE];    /* This is the average of a few blocks. */
    FloatVector far_misses[PLANE_SIZE];     /* This is the average of many blocks. */
    FloatVector surprises[PLANE_SIZE];      /* Misses were larger than foreseen by so much. */
    FloatVector remaining[PLANE_SIZE];      /* So many values from here on are not 0. */
    FloatVector products[REGRESSION_COUNT]; /* Each sums a regressor times the innovation. */
    FloatVector squares[REGRESSION_COUNT];  /* Each sums a regressor's squares. */
    FloatVector guide_sizes[GUIDE_COUNT];   /* Each sums the magnitudes of a guide's innovations. */
    FloatVector total_miss;                 /* It counts steps. */
    FloatVector near_count;                 /* A few blocks have so many values that are not 0. */
} Record;

/* A record is also read as an array of this many vectors. */
#define RECORD_SIZE ((int)(sizeof(Record) / sizeof(FloatVector)))

/* The blocks to the upper left and the upper right give only the first planes of their records. */
typedef struct {
    FloatVector values[PLANE_SIZE];
    FloatVector misses[PLANE_SIZE];
} Corner;

enum { UPPER_LEFT, UPPER_RIGHT, CORNER_COUNT };

/* The numbers that follow a block's positions so far. A *ratio* is a miss over the near misses. */
typedef struct {
    FloatVector miss;
    FloatVector fast_ratio;
    FloatVector slow_ratio;
    FloatVector surprise;
    FloatVector zeros; /* So many values in a row have been 0. */
    FloatVector count; /* So many values have not been 0. */
    FloatVector lean; /* It is positive if the misses are more like those to the left than above. */
    FloatVector neighbour_misses[SIDE_COUNT];
    FloatVector column_ratios[BLOCK_SIDE];
    FloatVector row_ratios[BLOCK_SIDE];
} Running;

/* One group's blocks, as they are being decoded. */
typedef struct {
    IntVector has_block;    /* This mask leaves out a block that has ended. */
    int rows[VECTOR_LANES]; /* Both count the component's blocks. */
    int columns[VECTOR_LANES];
    Record *record;
    Record neighbours[SIDE_COUNT]; /* A neighbour that does not exist has been replaced. */
    Corner corners[CORNER_COUNT];
    FloatVector guide_innovations[GUIDE_COUNT][PLANE_SIZE];
    Running running;
    FloatVector coefficients[POSITIONS]; /* These are as they are read, and not dequantised. */

    /* These are of the present position, and count steps. */
    FloatVector base; /* The coefficient is this whole number plus the value that is coded. */
    FloatVector regressors[REGRESSION_COUNT];
    FloatVector terms[TERM_COUNT];
} Blocks;

/* Rounds a number coarsely enough that an average which fades never becomes denormal. */
INLINE FloatVector snap(FloatVector x) {
    return (x + 256) - 256;
}

/* Returns a position's prediction from one side: from a line of that neighbour's plane, and from
 * the lower frequencies of the same line in the block's own. */
INLINE FloatVector predict_from_side(const Coding *coding, int position, int side,
                                     const FloatVector *neighbours_plane,
                                     const FloatVector *plane) {
    const Position *place = &coding->model->positions[position];
    const uint8_t *line = place->lines[side];
    const float *taps = coding->model->taps[coding->first_network + position][side];
    FloatVector sum = neighbours_plane[line[0]] * taps[0];
    for (int n = 1; n < BLOCK_SIDE; n++) {
        sum += neighbours_plane[line[n]] * taps[n];
    }
    for (int n = 0; n < place->frequencies[side]; n++) {
        sum += plane[line[n]] * taps[BLOCK_SIDE + n];
    }
    return sum;
}

/* Returns a position's edge prediction, given its predictions from the two sides. */
INLINE FloatVector blend_sides(const Coding *coding, int position, FloatVector above,
                               FloatVector left) {
    const float *blend = coding->model->blend[coding->first_network + position];
    return above * blend[ABOVE] + left * blend[LEFT];
}

/* Replaces the 16 frequencies of two adjoining blocks, which lie `stride` apart, by the 8 of one
 * block of half the size. */
static void halve(const Jpeg *model, FloatVector *frequencies, int stride) {
    FloatVector halved[BLOCK_SIDE] = {0};
    for (int source = 0; source < 2 * BLOCK_SIDE; source++) {
        for (int target = 0; target < BLOCK_SIDE; target++) {
            halved[target] += frequencies[source * stride] * model->halving[target][source];
        }
    }
    for (int target = 0; target < BLOCK_SIDE; target++) {
        frequencies[target * stride] = halved[target];
    }
}

/* Writes the values of a guide at the blocks, on the grid of the blocks' own component. */
static void gather_guide(const Coding *coding, const Component *guide, const Blocks *blocks,
                         FloatVector *values) {
    const Jpeg *model = coding->model;
    int down = guide->rows / coding->component->rows;
    int across = guide->columns / coding->component->columns;
    FloatVector grid[4 * POSITIONS]; /* It has 16 rows of 16 frequencies. */
    for (int part = 0; part < down * across; part++) {
        /* A lane that has no block reads the guide's first. */
        const int16_t *sources[VECTOR_LANES];
        UNROLLED for (int lane = 0; lane < VECTOR_LANES; lane++) {
            int64_t row = blocks->rows[lane] * down + part / across;
            int64_t number = row * guide->columns + blocks->columns[lane] * across + part % across;
            sources[lane] =
                guide->coefficients + (blocks->has_block[lane] ? number : 0) * POSITIONS;
        }
        FloatVector *corner = grid + (part / across * 2 * BLOCK_SIDE + part % across) * BLOCK_SIDE;
        for (int position = 0; position < POSITIONS; position++) {
            IntVector coefficients = {0};
            UNROLLED for (int lane = 0; lane < VECTOR_LANES; lane++) {
                coefficients[lane] = sources[lane][position];
            }
            const int *frequencies = model->positions[position].frequencies;
            corner[frequencies[ABOVE] * 2 * BLOCK_SIDE + frequencies[LEFT]] =
                to_floats(coefficients) * (float)guide->steps[position];
        }
    }
    for (int row = 0; across == 2 && row < down * BLOCK_SIDE; row++) {
        halve(model, grid + row * 2 * BLOCK_SIDE, 1);
    }
    for (int column = 0; down == 2 && column < BLOCK_SIDE; column++) {
        halve(model, grid + column, 2 * BLOCK_SIDE);
    }
    for (int position = 0; position < POSITIONS; position++) {
        const int *frequencies = model->positions[position].frequencies;
        values[position] = grid[frequencies[ABOVE] * 2 * BLOCK_SIDE + frequencies[LEFT]];
    }
}

/* Sets a guide's values, its innovations and their total size. */
static void start_guide(const Coding *coding, Blocks *blocks, int guide) {
    FloatVector *values = blocks->record->guide_values[guide];
    gather_guide(coding, coding->guides[guide], blocks, values);
    const FloatVector *values_above = blocks->neighbours[ABOVE].guide_values[guide];
    const FloatVector *values_left = blocks->neighbours[LEFT].guide_values[guide];
    FloatVector size = {0};
    for (int position = 0; position < POSITIONS; position++) {
        FloatVector above = predict_from_side(coding, position, ABOVE, values_above, values);
        FloatVector left = predict_from_side(coding, position, LEFT, values_left, values);
        FloatVector innovation = values[position] - blend_sides(coding, position, above, left);
        blocks->guide_innovations[guide][position] = innovation;
        size += magnitude_of_lanes(innovation);
    }
    blocks->record->guide_sizes[guide] = size;
}

/* Starts the records of blocks whose places and neighbours have been set, with what they inherit
 * and with their guides. The innovations of a guide that is not used must be zeros already. */
static void start_records(const Coding *coding, Blocks *blocks) {
    Record *record = blocks->record;
    const Record *above = &blocks->neighbours[ABOVE];
    const Record *left = &blocks->neighbours[LEFT];
    memset(record, 0, sizeof *record);
    memset(blocks->coefficients, 0, sizeof blocks->coefficients);
    memset(&blocks->running, 0, sizeof blocks->running);
    for (int term = 0; term < REGRESSION_COUNT; term++) {
        const float *shares = coding->model->inheritance[term];
        record->products[term] =
            snap(above->products[term] * shares[ABOVE] + left->products[term] * shares[LEFT]);
        record->squares[term] =
            snap(above->squares[term] * shares[ABOVE] + left->squares[term] * shares[LEFT]);
    }
    for (int guide = 0; guide < GUIDE_COUNT; guide++) {
        if (coding->guides[guide]) start_guide(coding, blocks, guide);
    }
}

/* Returns the mean of the neighbours' averages, moved toward this block's number. */
INLINE FloatVector spread_average(FloatVector above, FloatVector left, FloatVector latest,
                                  float rate) {
    return snap(follow(midway(above, left), latest, rate));
}

/* Completes the blocks' records: their averages, and their counts of the values that remain. */
static void finish_records(Blocks *blocks) {
    Record *record = blocks->record;
    const Record *above = &blocks->neighbours[ABOVE];
    const Record *left = &blocks->neighbours[LEFT];
    for (int n = POSITIONS - 1; n >= 0; n--) {
        FloatVector miss = record->misses[n];
        record->near_misses[n] =
            spread_average(above->near_misses[n], left->near_misses[n], miss, 1.0f / 4);
        record->far_misses[n] =
            spread_average(above->far_misses[n], left->far_misses[n], miss, 1.0f / 32);
        record->surprises[n] = spread_average(above->surprises[n], left->surprises[n],
                                              record->surprises[n], 1.0f / 128);
        record->remaining[n] += record->remaining[n + 1];
    }
    record->near_count =
        spread_average(above->near_count, left->near_count, record->remaining[0], 1.0f / 4);
}

#endif
