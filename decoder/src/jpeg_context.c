/* Keeps each block's record, and makes the network's inputs from the records around it: "A block's
 * record" in docs/format-jpeg-coefficients.md. The file follows a block from its start to its end.
 *
 * - Most inputs are the *level* of a size: about half the log2 of the size plus 0.25.
 * - The numbers in these formulas are the format's, and the priors were fitted with them. Each only
 *   brings an input near 1, or sets how fast an average forgets. */
#include "jpeg_parts.h"

#define MAX_SLOPE 4
#define MAX_BRIGHTNESS 4
#define MAX_SURPRISE 4
#define MAX_RATIO 8

/* This is added to a size, so that 0 has a logarithm and may be divided by. */
#define SIZE_FLOOR 0.25f

/* A guide's innovations are multiplied by these. The first component's are the larger. */
static const float GUIDE_GAINS[GUIDE_COUNT] = {0.125f, 0.5f};

/* Rounds a number coarsely enough that an average which fades never becomes denormal. */
static inline float snap(float x) {
    return (x + 256) - 256;
}

/* Returns about half the log2 of a positive number, by reading its bits as an integer. */
static inline float half_log2(float x) {
    int32_t bits;
    memcpy(&bits, &x, sizeof bits);
    return (float)bits * 0x1p-24f - 63.5f;
}

/* Returns the level of a size. */
static inline float level(float size) {
    return half_log2(size + SIZE_FLOOR);
}

/* Returns a dequantised DC as an input. */
static inline float brightness(float dc) {
    return clampf(dc / 512, -MAX_BRIGHTNESS, MAX_BRIGHTNESS);
}

/* Returns the slope that a record has learned for a term. */
static inline float slope(const Jpeg *model, const Record *record, int term) {
    float damped_squares = record->squares[term] + model->damping[term];
    return clampf(record->products[term] / damped_squares, -MAX_SLOPE, MAX_SLOPE);
}

/* Returns the mean of two numbers. */
static inline float midway(float above, float left) {
    return (above + left) * 0.5f;
}

/* Returns an average that has moved toward the latest number by this share of the way. */
static inline float follow(float average, float latest, float rate) {
    return average + (latest - average) * rate;
}

/* Returns the sum of a plane at some positions, added in their order. */
static inline float sum_at(const float *plane, const uint8_t *positions, int count) {
    float sum = plane[positions[0]];
    for (int n = 1; n < count; n++) {
        sum += plane[positions[n]];
    }
    return sum;
}

/* Returns the sum of a plane's magnitudes at some positions, added in their order. */
static inline float magnitudes_at(const float *plane, const uint8_t *positions, int count) {
    float sum = fabsf(plane[positions[0]]);
    for (int n = 1; n < count; n++) {
        sum += fabsf(plane[positions[n]]);
    }
    return sum;
}

/* Returns a position's prediction from one side: from a line of that neighbour's plane, and from
 * the lower frequencies of the same line in the block's own. */
static inline float predict_from_side(const Coding *coding, int position, int side,
                                      const float *neighbours_plane, const float *plane) {
    const Position *place = &coding->model->positions[position];
    const uint8_t *line = place->lines[side];
    const float *taps = coding->model->taps[coding->first_network + position][side];
    float sum = neighbours_plane[line[0]] * taps[0];
    for (int n = 1; n < BLOCK_SIDE; n++) {
        sum += neighbours_plane[line[n]] * taps[n];
    }
    for (int n = 0; n < place->frequencies[side]; n++) {
        sum += plane[line[n]] * taps[BLOCK_SIDE + n];
    }
    return sum;
}

/* Returns a position's edge prediction, given its predictions from the two sides. */
static inline float blend_sides(const Coding *coding, int position, float above, float left) {
    const float *blend = coding->model->blend[coding->first_network + position];
    return above * blend[ABOVE] + left * blend[LEFT];
}

/* Writes one row of the guide's blocks that lie under a block, dequantised and brought to the width
 * of one block. `first` is the first of those `across` blocks, and there are one or two. */
static void gather_guide_row(const Jpeg *model, const Component *guide, const int16_t *first,
                             int across, float rows[BLOCK_SIDE][BLOCK_SIDE]) {
    float wide[BLOCK_SIDE][2 * BLOCK_SIDE];
    for (int n = 0; n < across; n++) {
        for (int position = 0; position < POSITIONS; position++) {
            const int *frequencies = model->positions[position].frequencies;
            float value = (float)first[n * POSITIONS + position] * (float)guide->steps[position];
            wide[frequencies[ABOVE]][n * BLOCK_SIDE + frequencies[LEFT]] = value;
        }
    }
    for (int v = 0; v < BLOCK_SIDE; v++) {
        float halved[BLOCK_SIDE] = {0};
        for (int source = 0; across == 2 && source < 2 * BLOCK_SIDE; source++) {
            for (int u = 0; u < BLOCK_SIDE; u++) {
                halved[u] += wide[v][source] * model->halving[source][u];
            }
        }
        memcpy(rows[v], across == 2 ? halved : wide[v], sizeof halved);
    }
}

/* Writes the values of a guide at a block, on the grid of the block's own component. */
static void gather_guide(const Coding *coding, const Component *guide, const Block *block,
                         float *values) {
    const Jpeg *model = coding->model;
    int down = guide->rows / coding->component->rows;
    int across = guide->columns / coding->component->columns;
    float tall[2 * BLOCK_SIDE][BLOCK_SIDE];
    for (int n = 0; n < down; n++) {
        int64_t first = (int64_t)(block->row * down + n) * guide->columns + block->column * across;
        gather_guide_row(model, guide, guide->coefficients + first * POSITIONS, across,
                         &tall[n * BLOCK_SIDE]);
    }
    for (int v = 0; v < BLOCK_SIDE; v++) {
        float halved[BLOCK_SIDE] = {0};
        for (int source = 0; down == 2 && source < 2 * BLOCK_SIDE; source++) {
            for (int u = 0; u < BLOCK_SIDE; u++) {
                halved[u] += tall[source][u] * model->halving[source][v];
            }
        }
        const float *row = down == 2 ? halved : tall[v];
        const uint8_t *positions = model->zigzag.positions[v];
        for (int u = 0; u < BLOCK_SIDE; u++) {
            values[positions[u]] = row[u];
        }
    }
}

/* Gives a block one guide's values and innovations. */
static void start_guide(const Coding *coding, Block *block, int guide) {
    float *values = block->record->guide_values[guide];
    gather_guide(coding, coding->guides[guide], block, values);
    const float *values_above = block->neighbours[ABOVE]->guide_values[guide];
    const float *values_left = block->neighbours[LEFT]->guide_values[guide];
    float size = 0;
    for (int position = 0; position < POSITIONS; position++) {
        float above = predict_from_side(coding, position, ABOVE, values_above, values);
        float left = predict_from_side(coding, position, LEFT, values_left, values);
        float innovation = values[position] - blend_sides(coding, position, above, left);
        block->guide_innovations[guide][position] = innovation;
        size += fabsf(innovation);
    }
    block->record->guide_sizes[guide] = size;
}

/* Starts the record of a block, with what it inherits from its neighbours and with its guides. The
 * innovations of a guide that is not used must be zeros already. */
void start_block(const Coding *coding, Block *block) {
    Record *record = block->record;
    const Record *above = block->neighbours[ABOVE];
    const Record *left = block->neighbours[LEFT];
    *record = (Record){0};
    block->running = (Running){0};
    for (int term = 0; term < TERM_COUNT; term++) {
        const float *shares = coding->model->inheritance[term];
        record->products[term] =
            snap(above->products[term] * shares[ABOVE] + left->products[term] * shares[LEFT]);
        record->squares[term] =
            snap(above->squares[term] * shares[ABOVE] + left->squares[term] * shares[LEFT]);
    }
    for (int guide = 0; guide < GUIDE_COUNT; guide++) {
        if (coding->guides[guide]) start_guide(coding, block, guide);
    }
}

/* Sets a block's base, regressors and terms for a position, and writes the terms' slopes. */
static inline void find_terms(const Coding *coding, Block *block, int position, float *slopes) {
    const Record *record = block->record;
    const Record *above = block->neighbours[ABOVE];
    const Record *left = block->neighbours[LEFT];
    float per_step = coding->inverse_steps[position];
    float from_above = predict_from_side(coding, position, ABOVE, above->values, record->values);
    float from_left = predict_from_side(coding, position, LEFT, left->values, record->values);
    float edges = blend_sides(coding, position, from_above, from_left) * per_step;
    block->base = position == 0 ? round_evenf(clampf(edges, INT16_MIN, INT16_MAX)) : 0;

    float *regressors = block->regressors;
    regressors[TERM_EDGES] = edges - block->base;
    regressors[TERM_EDGES_DIFFERENCE] = (from_above - from_left) * per_step;
    const uint8_t *earlier = coding->model->positions[position].earlier;
    for (int n = 0; n < EARLIER_COUNT; n++) {
        regressors[TERM_EARLIER + n] = record->innovations[earlier[n]] * per_step;
    }
    regressors[TERM_ABOVE] = above->innovations[position] * per_step;
    regressors[TERM_LEFT] = left->innovations[position] * per_step;
    for (int guide = 0; guide < GUIDE_COUNT; guide++) {
        float innovation = block->guide_innovations[guide][position];
        regressors[TERM_GUIDES + guide] = innovation * GUIDE_GAINS[guide] * per_step;
    }

    for (int term = 0; term < TERM_COUNT; term++) {
        slopes[term] = slope(coding->model, record, term);
    }
    for (int term = 0; term < TERM_COUNT; term++) {
        block->terms[term] = regressors[term] * (term < TERM_EARLIER ? 1 : slopes[term]);
    }
}

/* Writes the 20 inputs that come from the block's own earlier positions. */
static inline void write_block_inputs(const Coding *coding, const Block *block, int position,
                                      float *inputs) {
    const Position *place = &coding->model->positions[position];
    const Record *record = block->record;
    const Running *running = &block->running;
    float per_step = coding->inverse_steps[position];
    for (int n = 0; n < EARLIER_COUNT; n++) {
        inputs[n] = level(record->misses[place->earlier[n]] * per_step);
    }
    const float *innovations = record->innovations;
    inputs[6] = level(sum_at(record->misses, place->earlier, EARLIER_COUNT) / 4 * per_step);
    inputs[7] = level(magnitudes_at(innovations, place->earlier, EARLIER_COUNT) / 4 * per_step);
    inputs[8] = level(magnitudes_at(innovations, place->earlier, 2) / 2 * per_step);
    inputs[9] = level(running->miss * per_step);
    inputs[10] = level(running->fast_ratio) * 2;
    inputs[11] = level(running->slow_ratio) * 2;
    inputs[12] = level(running->column_ratios[place->frequencies[LEFT]] / 4);
    inputs[13] = level(running->row_ratios[place->frequencies[ABOVE]] / 4);
    inputs[14] = running->surprise * 2;
    inputs[15] = level(running->zeros);
    inputs[16] = level(running->count / 8);
    inputs[17] = level(sum_at(record->misses, place->further, FURTHER_COUNT) / 4 * per_step);
    inputs[18] = level(record->total_miss / 32);
    inputs[19] = running->lean * 4;
}

/* Writes the 9 inputs that come from the neighbour on one side. */
static inline void write_neighbour_inputs(const Coding *coding, const Block *block, int position,
                                          int side, float *inputs) {
    const Position *place = &coding->model->positions[position];
    const Record *neighbour = block->neighbours[side];
    float per_step = coding->inverse_steps[position];
    inputs[0] = level(neighbour->misses[position] * per_step);
    inputs[1] = level(fabsf(neighbour->innovations[position]) * per_step);
    inputs[2] = level(sum_at(neighbour->misses, place->around, AROUND_COUNT) / 4 * per_step);
    inputs[3] = level(neighbour->remaining[position] / 2);
    inputs[4] = level(neighbour->total_miss / 32);
    inputs[5] = level(sum_at(neighbour->misses, place->lines[side], BLOCK_SIDE) / 8 * per_step);
    inputs[6] = level(block->running.neighbour_misses[side] * per_step);
    /* These two earlier positions lie one and two frequencies away, toward that side. */
    inputs[7] = slope(coding->model, neighbour, TERM_EARLIER + side) * 4;
    inputs[8] = slope(coding->model, neighbour, TERM_EARLIER + 3 + side) * 4;
}

/* Writes the 10 inputs that come from the blocks further away, and from the quantisation table. */
static inline void write_area_inputs(const Coding *coding, const Block *block, int position,
                                     float *inputs) {
    const Record *above = block->neighbours[ABOVE];
    const Record *left = block->neighbours[LEFT];
    float per_step = coding->inverse_steps[position];
    float near_around = 0;
    for (int n = 0; n < AROUND_COUNT; n++) {
        int other = coding->model->positions[position].around[n];
        near_around += midway(above->near_misses[other], left->near_misses[other]);
    }
    float corners = block->upper_left->misses[position] + block->upper_right->misses[position];
    inputs[0] = level(corners / 2 * per_step);
    inputs[1] = level(midway(above->near_misses[position], left->near_misses[position]) * per_step);
    inputs[2] = level(near_around / 4 * per_step);
    inputs[3] = level(midway(above->far_misses[position], left->far_misses[position]) * per_step);
    inputs[4] = midway(above->surprises[position], left->surprises[position]) * 8;
    inputs[5] = level(midway(above->near_count, left->near_count) / 8);
    inputs[6] = half_log2(coding->steps[position]) - 1;
    inputs[7] = half_log2(coding->steps[0]) - 1;
    inputs[8] = half_log2(coding->steps[POSITIONS / 2]) - 1;
    float dc = position == 0 ? midway(above->values[0], left->values[0]) : block->record->values[0];
    inputs[9] = brightness(dc);
}

/* Writes the 10 inputs that come from the terms and their slopes. */
static inline void write_term_inputs(const float *terms, const float *slopes, float *inputs) {
    float earlier_terms = 0;
    float earlier_slopes = 0;
    for (int term = TERM_EARLIER; term < TERM_EARLIER + EARLIER_COUNT; term++) {
        earlier_terms += terms[term];
        earlier_slopes += fabsf(slopes[term]);
    }
    inputs[0] = level(fabsf(terms[TERM_EDGES]));
    inputs[1] = level(fabsf(terms[TERM_EDGES_DIFFERENCE]));
    inputs[2] = level(fabsf(earlier_terms));
    inputs[3] = level(fabsf(terms[TERM_ABOVE] + terms[TERM_LEFT]));
    inputs[4] = slopes[TERM_EDGES] * 2;
    inputs[5] = slopes[TERM_EDGES_DIFFERENCE] * 2;
    inputs[6] = earlier_slopes;
    inputs[7] = slopes[TERM_ABOVE] * 2;
    inputs[8] = slopes[TERM_LEFT] * 2;
    bool do_signs_agree = terms[TERM_EDGES] * earlier_terms > 0x1p-20f;
    inputs[9] = (float)do_signs_agree - 0.5f;
}

/* Writes the 10 inputs that come from the guides. */
static inline void write_guide_inputs(const Coding *coding, const Block *block, int position,
                                      float *inputs) {
    const uint8_t *around = coding->model->positions[position].around;
    float per_step = coding->inverse_steps[position];
    inputs[0] = level(fabsf(block->terms[TERM_GUIDES] + block->terms[TERM_GUIDES + 1]));
    inputs[1] = brightness(block->record->guide_values[0][0]);
    for (int guide = 0; guide < GUIDE_COUNT; guide++) {
        const float *innovations = block->guide_innovations[guide];
        float gain = GUIDE_GAINS[guide];
        float size_beside = midway(block->neighbours[ABOVE]->guide_sizes[guide],
                                   block->neighbours[LEFT]->guide_sizes[guide]);
        float *four = inputs + 2 + 4 * guide;
        four[0] = level(fabsf(innovations[position]) * gain * per_step);
        four[1] = level(magnitudes_at(innovations, around, AROUND_COUNT) / 4 * gain * per_step);
        four[2] = level(block->record->guide_sizes[guide] / 128);
        four[3] = level(size_beside / 128);
    }
}

/* Writes the network's inputs for a block's next position, and sets the block's terms. */
void find_inputs(const Coding *coding, Block *block, int position, float *inputs) {
    float slopes[TERM_COUNT];
    find_terms(coding, block, position, slopes);
    write_block_inputs(coding, block, position, inputs);
    write_neighbour_inputs(coding, block, position, ABOVE, inputs + 20);
    write_neighbour_inputs(coding, block, position, LEFT, inputs + 29);
    write_area_inputs(coding, block, position, inputs + 38);
    write_term_inputs(block->terms, slopes, inputs + 48);
    if (coding->input_count > UNGUIDED_INPUT_COUNT) {
        write_guide_inputs(coding, block, position, inputs + UNGUIDED_INPUT_COUNT);
    }
}

/* Adds an innovation, in steps, to the sums from which each term's slope is learned. A large
 * innovation or regressor counts for less, so that one edge does not decide the slope. */
static inline void learn_slopes(Record *restrict record, const float *restrict regressors,
                                float innovation, float spread) {
    float variance = spread * spread + innovation * innovation / 4 + 0.125f;
    for (int term = 0; term < TERM_COUNT; term++) {
        float regressor = regressors[term];
        float weighted = regressor / (variance + regressor * regressor / 4);
        record->products[term] += weighted * innovation;
        record->squares[term] += weighted * regressor;
    }
}

/* Compares a position's miss, in steps, with the neighbours', and moves the running numbers. */
static inline void compare_with_neighbours(const Coding *coding, Block *block, int position,
                                           float miss) {
    const Record *above = block->neighbours[ABOVE];
    const Record *left = block->neighbours[LEFT];
    const int *frequencies = coding->model->positions[position].frequencies;
    float per_step = coding->inverse_steps[position];
    Running *running = &block->running;

    float near_miss = midway(above->near_misses[position], left->near_misses[position]) * per_step;
    float ratio = clampf((miss + SIZE_FLOOR) / (near_miss + SIZE_FLOOR), 0, MAX_RATIO);
    running->column_ratios[frequencies[LEFT]] += ratio;
    running->row_ratios[frequencies[ABOVE]] += ratio;
    running->fast_ratio = follow(running->fast_ratio, ratio, 1.0f / 4);
    running->slow_ratio = follow(running->slow_ratio, ratio, 1.0f / 16);

    float distances[SIDE_COUNT];
    for (int side = 0; side < SIDE_COUNT; side++) {
        float theirs = block->neighbours[side]->misses[position];
        running->neighbour_misses[side] = follow(running->neighbour_misses[side], theirs, 1.0f / 8);
        distances[side] = fabsf(level(miss) - level(theirs * per_step));
    }
    running->lean = follow(running->lean, distances[ABOVE] - distances[LEFT], 1.0f / 16);
}

/* Adds a position's value, which was read under this distribution, to a block's record. */
void note_value(const Coding *coding, Block *block, int position, int value,
                const Distribution *distribution) {
    Record *record = block->record;
    Running *running = &block->running;
    float step = coding->steps[position];
    float innovation = (float)value - block->regressors[TERM_EDGES];
    float miss = fabsf((float)value - distribution->mean);
    float foreseen_miss = distribution->spread * 0.75f;
    float surprise =
        clampf((miss + SIZE_FLOOR) / (foreseen_miss + SIZE_FLOOR), 0, MAX_SURPRISE) - 1;

    record->values[position] = ((float)value + block->base) * step;
    record->innovations[position] = innovation * step;
    record->misses[position] = miss * step;
    record->surprises[position] = surprise;
    record->remaining[position] = value != 0;
    record->total_miss += miss;

    running->count += record->remaining[position];
    running->zeros = value != 0 ? 0 : running->zeros + 1;
    running->miss = follow(running->miss, record->misses[position], 1.0f / 8);
    running->surprise = follow(running->surprise, surprise, 1.0f / 8);
    learn_slopes(record, block->regressors, innovation, distribution->spread);
    compare_with_neighbours(coding, block, position, miss);
}

/* Returns the mean of the neighbours' averages, moved toward this block's number. */
static inline float spread_average(float above, float left, float latest, float rate) {
    return snap(follow(midway(above, left), latest, rate));
}

/* Completes a block's record: its averages, and its counts of the values that remain. */
void finish_block(Block *block) {
    Record *restrict record = block->record;
    const Record *above = block->neighbours[ABOVE];
    const Record *left = block->neighbours[LEFT];
    for (int n = 0; n < POSITIONS; n++) {
        float miss = record->misses[n];
        record->near_misses[n] =
            spread_average(above->near_misses[n], left->near_misses[n], miss, 1.0f / 4);
        record->far_misses[n] =
            spread_average(above->far_misses[n], left->far_misses[n], miss, 1.0f / 32);
        record->surprises[n] = spread_average(above->surprises[n], left->surprises[n],
                                              record->surprises[n], 1.0f / 128);
    }
    for (int n = POSITIONS - 1; n >= 0; n--) {
        record->remaining[n] += record->remaining[n + 1];
    }
    record->near_count =
        spread_average(above->near_count, left->near_count, record->remaining[0], 1.0f / 4);
}
