/* Makes the network's inputs and the mean's terms from the records, and notes each value in them:
 * "The terms", "The inputs" and "Noting a value" in docs/format-jpeg-coefficients.md.
 *
 * - Most inputs are the *level* of a size: about half the log2 of the size plus 0.25.
 * - The numbers in these formulas are the format's, and the priors were fitted with them. Each only
 *   brings an input near 1, or sets how fast an average forgets. */
#ifndef JPEG_INPUTS_H
#define JPEG_INPUTS_H

#include "jpeg_experts.h"

#define MAX_SLOPE 4
#define MAX_BRIGHTNESS 4
#define MAX_SURPRISE 4
#define MAX_RATIO 8

/* This is added to a size, so that 0 has a logarithm and may be divided by. */
#define SIZE_FLOOR 0.25f

/* The plain terms are multiplied by this. */
#define PLAIN_GAIN 0.25f

/* A position's earlier ones have the frequencies two lower from here, and one lower from 0. */
#define TWO_LOWER 3

/* A guide's innovations are multiplied by these. The first component's are the larger. */
static const float GUIDE_GAINS[GUIDE_COUNT] = {0.125f, 0.5f};

/* Returns about half the log2 of a positive number, by reading its bits as an integer. */
INLINE FloatVector half_log2(FloatVector x) {
    return to_floats((IntVector)x) * 0x1p-24f - 63.5f;
}

/* Returns the level of a size. */
INLINE FloatVector level(FloatVector size) {
    return half_log2(size + SIZE_FLOOR);
}

/* Returns a dequantised DC as an input. */
INLINE FloatVector brightness(FloatVector dc) {
    return clamp_lanes(dc / 512, -MAX_BRIGHTNESS, MAX_BRIGHTNESS);
}

/* Returns an input that is positive if two terms point the same way. */
INLINE FloatVector agreement(FloatVector one, FloatVector other) {
    return select_lanes(one * other > 0x1p-20f, in_every_lane(0.5f), in_every_lane(-0.5f));
}

/* Returns the slope that a record has learned for a term. */
INLINE FloatVector slope(const Jpeg *model, const Record *record, int term) {
    FloatVector damped_squares = record->squares[term] + model->damping[term];
    return clamp_lanes(record->products[term] / damped_squares, -MAX_SLOPE, MAX_SLOPE);
}

/* Returns the sum of a plane at some positions, added in their order. */
INLINE FloatVector sum_at(const FloatVector *plane, const uint8_t *positions, int count) {
    FloatVector sum = plane[positions[0]];
    for (int n = 1; n < count; n++) {
        sum += plane[positions[n]];
    }
    return sum;
}

/* Returns the sum of a plane's magnitudes at some positions, added in their order. */
INLINE FloatVector magnitudes_at(const FloatVector *plane, const uint8_t *positions, int count) {
    FloatVector sum = magnitude_of_lanes(plane[positions[0]]);
    for (int n = 1; n < count; n++) {
        sum += magnitude_of_lanes(plane[positions[n]]);
    }
    return sum;
}

/* Sets the blocks' bases and regressors for a position. */
static void find_regressors(const Coding *coding, Blocks *blocks, int position,
                            const Mixture *mixture) {
    const Record *record = blocks->record;
    const Record *above = &blocks->neighbours[ABOVE];
    const Record *left = &blocks->neighbours[LEFT];
    float per_step = coding->inverse_steps[position];
    FloatVector from_above =
        predict_from_side(coding, position, ABOVE, above->values, record->values);
    FloatVector from_left = predict_from_side(coding, position, LEFT, left->values, record->values);
    FloatVector edges = blend_sides(coding, position, from_above, from_left);
    FloatVector correction = {0};
    if (position < EXPERT_POSITIONS) correction = mixture->prediction - edges;
    edges *= per_step;
    blocks->base =
        position == 0 ? round_lanes(clamp_lanes(edges, INT16_MIN, INT16_MAX)) : in_every_lane(0);

    FloatVector *regressors = blocks->regressors;
    regressors[TERM_EDGES] = edges - blocks->base;
    regressors[TERM_EDGES_DIFFERENCE] = (from_above - from_left) * per_step;
    regressors[TERM_EXPERTS] = correction * per_step;
    const uint8_t *earlier = coding->model->positions[position].earlier;
    for (int n = 0; n < EARLIER_COUNT; n++) {
        regressors[TERM_EARLIER + n] = record->innovations[earlier[n]] * per_step;
    }
    regressors[TERM_ABOVE] = above->innovations[position] * per_step;
    regressors[TERM_LEFT] = left->innovations[position] * per_step;
    for (int guide = 0; guide < GUIDE_COUNT; guide++) {
        FloatVector innovation = blocks->guide_innovations[guide][position];
        regressors[TERM_GUIDES + guide] = innovation * GUIDE_GAINS[guide] * per_step;
    }
}

/* Sets the blocks' terms from their regressors and records, and writes the regressions' slopes. */
static void find_terms(const Coding *coding, Blocks *blocks, int position, FloatVector *slopes) {
    const Position *place = &coding->model->positions[position];
    const Record *record = blocks->record;
    FloatVector *terms = blocks->terms;
    for (int term = 0; term < REGRESSION_COUNT; term++) {
        slopes[term] = slope(coding->model, record, term);
        terms[term] = blocks->regressors[term];
        if (term >= TERM_EARLIER) terms[term] *= slopes[term];
    }
    float gain = coding->inverse_steps[position] * PLAIN_GAIN;
    for (int side = 0; side < SIDE_COUNT; side++) {
        const Record *neighbour = &blocks->neighbours[side];
        FloatVector *plain = terms + TERM_PLAIN + side * PLAIN_TERMS_PER_SIDE;
        plain[0] = record->residuals[place->earlier[side]] * gain;
        plain[1] = record->residuals[place->earlier[TWO_LOWER + side]] * gain;
        plain[2] = neighbour->residuals[position] * gain;
        plain[3] = neighbour->residuals[place->higher[side][0]] * gain;
        plain[4] = neighbour->residuals[place->higher[side][1]] * gain;
        plain[5] = neighbour->innovations[position] * gain;
    }
    terms[TERM_PLAIN_GUIDE] = blocks->guide_innovations[GUIDE_COUNT - 1][position] * gain;
    terms[TERM_CONSTANT] = in_every_lane(PLAIN_GAIN);
}

/* Writes the 20 inputs that come from the block's own earlier positions. */
static void write_block_inputs(const Coding *coding, const Blocks *blocks, int position,
                               FloatVector *inputs) {
    const Position *place = &coding->model->positions[position];
    const Record *record = blocks->record;
    const Running *running = &blocks->running;
    float per_step = coding->inverse_steps[position];
    for (int n = 0; n < EARLIER_COUNT; n++) {
        inputs[n] = level(record->misses[place->earlier[n]] * per_step);
    }
    const FloatVector *innovations = record->innovations;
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
static void write_neighbour_inputs(const Coding *coding, const Blocks *blocks, int position,
                                   int side, FloatVector *inputs) {
    const Position *place = &coding->model->positions[position];
    const Record *neighbour = &blocks->neighbours[side];
    float per_step = coding->inverse_steps[position];
    inputs[0] = level(neighbour->misses[position] * per_step);
    inputs[1] = level(magnitude_of_lanes(neighbour->innovations[position]) * per_step);
    inputs[2] = level(sum_at(neighbour->misses, place->around, AROUND_COUNT) / 4 * per_step);
    inputs[3] = level(neighbour->remaining[position] / 2);
    inputs[4] = level(neighbour->total_miss / 32);
    inputs[5] = level(sum_at(neighbour->misses, place->lines[side], BLOCK_SIDE) / 8 * per_step);
    inputs[6] = level(blocks->running.neighbour_misses[side] * per_step);
    inputs[7] = slope(coding->model, neighbour, TERM_EARLIER + side) * 4;
    inputs[8] = slope(coding->model, neighbour, TERM_EARLIER + TWO_LOWER + side) * 4;
}

/* Writes the 10 inputs that come from the blocks further away, and from the quantisation table. */
static void write_area_inputs(const Coding *coding, const Blocks *blocks, int position,
                              FloatVector *inputs) {
    const Record *above = &blocks->neighbours[ABOVE];
    const Record *left = &blocks->neighbours[LEFT];
    float per_step = coding->inverse_steps[position];
    FloatVector near_around = {0};
    for (int n = 0; n < AROUND_COUNT; n++) {
        int other = coding->model->positions[position].around[n];
        near_around += midway(above->near_misses[other], left->near_misses[other]);
    }
    const Corner *corners = blocks->corners;
    FloatVector in_corners =
        corners[UPPER_LEFT].misses[position] + corners[UPPER_RIGHT].misses[position];
    inputs[0] = level(in_corners / 2 * per_step);
    inputs[1] = level(midway(above->near_misses[position], left->near_misses[position]) * per_step);
    inputs[2] = level(near_around / 4 * per_step);
    inputs[3] = level(midway(above->far_misses[position], left->far_misses[position]) * per_step);
    inputs[4] = midway(above->surprises[position], left->surprises[position]) * 8;
    inputs[5] = level(midway(above->near_count, left->near_count) / 8);
    inputs[6] = half_log2(in_every_lane(coding->steps[position])) - 1;
    inputs[7] = half_log2(in_every_lane(coding->steps[0])) - 1;
    inputs[8] = half_log2(in_every_lane(coding->steps[POSITIONS / 2])) - 1;
    FloatVector dc_beside = midway(above->values[0], left->values[0]);
    inputs[9] = brightness(position == 0 ? dc_beside : blocks->record->values[0]);
}

/* Writes the 16 inputs that come from the terms, their slopes and the experts. */
static void write_term_inputs(const FloatVector *terms, const FloatVector *slopes,
                              const Mixture *mixture, float per_step, FloatVector *inputs) {
    FloatVector earlier_terms = {0};
    FloatVector earlier_slopes = {0};
    for (int term = TERM_EARLIER; term < TERM_EARLIER + EARLIER_COUNT; term++) {
        earlier_terms += terms[term];
        earlier_slopes += magnitude_of_lanes(slopes[term]);
    }
    inputs[0] = level(magnitude_of_lanes(terms[TERM_EDGES]));
    inputs[1] = level(magnitude_of_lanes(terms[TERM_EDGES_DIFFERENCE]));
    inputs[2] = level(magnitude_of_lanes(earlier_terms));
    inputs[3] = level(magnitude_of_lanes(terms[TERM_ABOVE] + terms[TERM_LEFT]));
    inputs[4] = slopes[TERM_EDGES] * 2;
    inputs[5] = slopes[TERM_EDGES_DIFFERENCE] * 2;
    inputs[6] = earlier_slopes;
    inputs[7] = slopes[TERM_ABOVE] * 2;
    inputs[8] = slopes[TERM_LEFT] * 2;
    inputs[9] = agreement(terms[TERM_EDGES], earlier_terms);
    inputs[10] = level(mixture->deviation * per_step);
    inputs[11] = level(mixture->disagreement * per_step);
    inputs[12] = level(magnitude_of_lanes(terms[TERM_EXPERTS]));
    inputs[13] = level(magnitude_of_lanes(terms[TERM_EDGES] + terms[TERM_EXPERTS]));
    inputs[14] = slopes[TERM_EXPERTS] * 2;
    inputs[15] = agreement(terms[TERM_EXPERTS], earlier_terms);
}

/* Writes the 8 inputs that come from one guide. */
static void write_guide_inputs(const Coding *coding, const Blocks *blocks, int position, int guide,
                               const FloatVector *slopes, FloatVector *inputs) {
    const uint8_t *around = coding->model->positions[position].around;
    const FloatVector *innovations = blocks->guide_innovations[guide];
    const FloatVector *values = blocks->record->guide_values[guide];
    float per_step = coding->inverse_steps[position];
    float gain = GUIDE_GAINS[guide];
    FloatVector size_beside = midway(blocks->neighbours[ABOVE].guide_sizes[guide],
                                     blocks->neighbours[LEFT].guide_sizes[guide]);
    inputs[0] = level(magnitude_of_lanes(innovations[position]) * gain * per_step);
    inputs[1] = level(magnitudes_at(innovations, around, AROUND_COUNT) / 4 * gain * per_step);
    inputs[2] = level(magnitude_of_lanes(values[position]) * gain * per_step);
    inputs[3] = level(blocks->record->guide_sizes[guide] / 128);
    inputs[4] = level(size_beside / 128);
    inputs[5] = brightness(values[0]);
    inputs[6] = level(magnitude_of_lanes(blocks->terms[TERM_GUIDES + guide]));
    inputs[7] = slopes[TERM_GUIDES + guide] * 2;
}

/* Writes the network's inputs for the blocks' next position, and sets their terms. */
static void find_inputs(const Coding *coding, Blocks *blocks, Experts *experts, int position,
                        FloatVector *inputs) {
    Mixture mixture = {0};
    if (position < EXPERT_POSITIONS) mixture = mix_experts(coding, experts, position);
    FloatVector slopes[REGRESSION_COUNT];
    find_regressors(coding, blocks, position, &mixture);
    find_terms(coding, blocks, position, slopes);
    write_block_inputs(coding, blocks, position, inputs);
    write_neighbour_inputs(coding, blocks, position, ABOVE, inputs + 20);
    write_neighbour_inputs(coding, blocks, position, LEFT, inputs + 29);
    write_area_inputs(coding, blocks, position, inputs + 38);
    write_term_inputs(blocks->terms, slopes, &mixture, coding->inverse_steps[position],
                      inputs + 48);
    for (int guide = 0; coding->first_network > 0 && guide < GUIDE_COUNT; guide++) {
        FloatVector *guide_inputs = inputs + UNGUIDED_INPUT_COUNT + 8 * guide;
        write_guide_inputs(coding, blocks, position, guide, slopes, guide_inputs);
    }
}

/* Adds an innovation, in steps, to the sums from which each term's slope is learned. A large
 * innovation or regressor counts for less, so that one edge does not decide the slope. */
static void learn_slopes(Blocks *blocks, IntVector has_value, FloatVector innovation,
                         FloatVector spread) {
    Record *record = blocks->record;
    FloatVector variance = spread * spread + innovation * innovation / 4 + 0.125f;
    for (int term = 0; term < REGRESSION_COUNT; term++) {
        FloatVector regressor = blocks->regressors[term];
        FloatVector weighted =
            only_in(has_value, regressor / (variance + regressor * regressor / 4));
        record->products[term] += weighted * innovation;
        record->squares[term] += weighted * regressor;
    }
}

/* Compares a position's miss, in steps, with the neighbours', and moves the running numbers. */
static void compare_with_neighbours(const Coding *coding, Blocks *blocks, int position,
                                    FloatVector miss) {
    const Record *above = &blocks->neighbours[ABOVE];
    const Record *left = &blocks->neighbours[LEFT];
    const int *frequencies = coding->model->positions[position].frequencies;
    float per_step = coding->inverse_steps[position];
    Running *running = &blocks->running;

    FloatVector near_miss =
        midway(above->near_misses[position], left->near_misses[position]) * per_step;
    FloatVector ratio = clamp_lanes((miss + SIZE_FLOOR) / (near_miss + SIZE_FLOOR), 0, MAX_RATIO);
    running->column_ratios[frequencies[LEFT]] += ratio;
    running->row_ratios[frequencies[ABOVE]] += ratio;
    running->fast_ratio = follow(running->fast_ratio, ratio, 1.0f / 4);
    running->slow_ratio = follow(running->slow_ratio, ratio, 1.0f / 16);

    FloatVector distances[SIDE_COUNT];
    for (int side = 0; side < SIDE_COUNT; side++) {
        FloatVector theirs = blocks->neighbours[side].misses[position];
        running->neighbour_misses[side] = follow(running->neighbour_misses[side], theirs, 1.0f / 8);
        distances[side] = magnitude_of_lanes(level(miss) - level(theirs * per_step));
    }
    running->lean = follow(running->lean, distances[ABOVE] - distances[LEFT], 1.0f / 16);
}

/* Adds a position's values, which were read under this mean and spread, to the records. A lane that
 * has no value must have 0 in its place, and adds nothing to its record. */
static void note_values(const Coding *coding, Blocks *blocks, int position, IntVector has_value,
                        FloatVector value, FloatVector mean, FloatVector spread) {
    Record *record = blocks->record;
    Running *running = &blocks->running;
    float step = coding->steps[position];
    FloatVector innovation = only_in(has_value, value - blocks->regressors[TERM_EDGES]);
    FloatVector residual = only_in(has_value, value - mean);
    FloatVector miss = magnitude_of_lanes(residual);
    FloatVector ratio =
        clamp_lanes((miss + SIZE_FLOOR) / (spread * 0.75f + SIZE_FLOOR), 0, MAX_SURPRISE);
    FloatVector surprise = only_in(has_value, ratio - 1);

    record->values[position] = (value + blocks->base) * step;
    record->innovations[position] = innovation * step;
    record->residuals[position] = residual * step;
    record->misses[position] = miss * step;
    record->surprises[position] = surprise;
    record->remaining[position] = only_in(value != 0, in_every_lane(1));
    record->total_miss += miss;

    running->count += record->remaining[position];
    running->zeros = only_in(value == 0, running->zeros + 1);
    running->miss = follow(running->miss, record->misses[position], 1.0f / 8);
    running->surprise = follow(running->surprise, surprise, 1.0f / 8);
    learn_slopes(blocks, has_value, innovation, spread);
    compare_with_neighbours(coding, blocks, position, miss);
}

#endif
