/* The mixture of linear predictors: "The experts" in docs/format-jpeg-coefficients.md.
 *
 * Each *expert* predicts every *entry* of a list from the entries before. The list has a block's
 * border, and then its first values. An expert's *energy* is the sum of its squared misses, and
 * those with the least get the most weight. */
#ifndef JPEG_EXPERTS_H
#define JPEG_EXPERTS_H

#include "jpeg_records.h"

#define MAX_ENTRY 32768
#define LEAST_ENERGY_RATIO (1.0f / 64)
#define ENERGY_SQUARINGS 3

/* So many sums are kept in registers at once. */
#define SUMS_AT_ONCE 8

/* What the experts together say of a position. All three are dequantised. */
typedef struct {
    FloatVector prediction;
    FloatVector deviation;
    FloatVector disagreement;
} Mixture;

/* The experts' state in one group's blocks. */
typedef struct {
    FloatVector entries[ENTRY_COUNT];
    FloatVector border_dc; /* A flat block as bright as the adjoining pixels would have this DC. */
    FloatVector predictions[EXPERT_COUNT];
    FloatVector energies[EXPERT_COUNT];
} Experts;

/* Writes `count` weighted sums of some values. The sums' weights lie `stride` apart. */
INLINE void weighted_sums(const FloatVector *values, int value_count, const float *weights,
                          int stride, FloatVector *sums, int count) {
    for (int first = 0; first < count; first += SUMS_AT_ONCE) {
        FloatVector totals[SUMS_AT_ONCE] = {0};
        for (int n = 0; n < value_count; n++) {
            for (int sum = 0; sum < SUMS_AT_ONCE; sum++) {
                totals[sum] += values[n] * weights[(first + sum) * stride + n];
            }
        }
        for (int sum = 0; sum < SUMS_AT_ONCE; sum++) {
            sums[first + sum] = totals[sum];
        }
    }
}

/* Sets each expert's prediction of an entry. */
static void predict_entry(const Coding *coding, Experts *experts, int entry) {
    const float *taps = coding->experts->taps + entry * EXPERT_COUNT * ENTRY_COUNT;
    weighted_sums(experts->entries, entry, taps, ENTRY_COUNT, experts->predictions, EXPERT_COUNT);
}

/* Sets an entry, and adds each expert's miss of it to its energy. */
static void note_entry(const Coding *coding, Experts *experts, int entry, FloatVector value) {
    value = clamp_lanes(value, -MAX_ENTRY, MAX_ENTRY);
    experts->entries[entry] = value;
    for (int expert = 0; expert < EXPERT_COUNT; expert++) {
        FloatVector miss =
            (value - experts->predictions[expert]) * coding->experts->gains[entry][expert];
        experts->energies[expert] += miss * miss;
    }
}

/* Finds the blocks' borders, and the experts' energies on them. */
static void start_experts(const Coding *coding, const Blocks *blocks, Experts *experts) {
    const FloatVector *planes[BORDER_BLOCKS] = {
        blocks->neighbours[ABOVE].values, blocks->neighbours[LEFT].values,
        blocks->corners[UPPER_LEFT].values, blocks->corners[UPPER_RIGHT].values};
    FloatVector values[BORDER_BLOCKS * POSITIONS];
    for (int n = 0; n < BORDER_BLOCKS; n++) {
        memcpy(values + n * POSITIONS, planes[n], POSITIONS * sizeof(FloatVector));
    }
    int value_count = BORDER_BLOCKS * POSITIONS;
    FloatVector border[BORDER_SIZE + 1];
    weighted_sums(values, value_count, coding->experts->border, value_count, border,
                  BORDER_SIZE + 1);
    experts->border_dc = border[BORDER_SIZE];
    for (int expert = 0; expert < EXPERT_COUNT; expert++) {
        experts->energies[expert] = in_every_lane(1);
    }
    for (int entry = 0; entry < BORDER_SIZE; entry++) {
        predict_entry(coding, experts, entry);
        note_entry(coding, experts, entry, border[entry]);
    }
}

/* Returns the sum of a number of each expert, by adding the second half to the first until one is
 * left. It overwrites the numbers. */
INLINE FloatVector sum_by_halves(FloatVector *numbers) {
    for (int half = EXPERT_COUNT / 2; half > 0; half /= 2) {
        for (int n = 0; n < half; n++) {
            numbers[n] += numbers[half + n];
        }
    }
    return numbers[0];
}

/* Returns the mixture at one of the positions that the experts predict. */
static Mixture mix_experts(const Coding *coding, Experts *experts, int position) {
    predict_entry(coding, experts, BORDER_SIZE + position);
    const FloatVector *energies = experts->energies;
    FloatVector least_energy = energies[0];
    for (int expert = 1; expert < EXPERT_COUNT; expert++) {
        least_energy = smaller_lanes(least_energy, energies[expert]);
    }
    FloatVector odds[EXPERT_COUNT];
    FloatVector summands[3][EXPERT_COUNT];
    for (int expert = 0; expert < EXPERT_COUNT; expert++) {
        FloatVector ratio = clamp_lanes(least_energy / energies[expert], LEAST_ENERGY_RATIO, 1);
        for (int n = 0; n < ENERGY_SQUARINGS; n++) {
            ratio *= ratio;
        }
        odds[expert] = ratio * coding->experts->odds[position][expert];
        FloatVector variance = energies[expert] * coding->experts->variances[position][expert];
        summands[0][expert] = odds[expert];
        summands[1][expert] = odds[expert] * experts->predictions[expert];
        summands[2][expert] = odds[expert] * variance;
    }
    FloatVector per_odds = 1 / sum_by_halves(summands[0]);
    FloatVector mean = sum_by_halves(summands[1]) * per_odds;
    FloatVector variance = sum_by_halves(summands[2]) * per_odds;

    FloatVector squares[EXPERT_COUNT];
    for (int expert = 0; expert < EXPERT_COUNT; expert++) {
        FloatVector distance = experts->predictions[expert] - mean;
        squares[expert] = odds[expert] * (distance * distance);
    }
    if (position == 0) mean += experts->border_dc;
    return (Mixture){.prediction = mean,
                     .deviation = root_of_lanes(variance),
                     .disagreement = root_of_lanes(sum_by_halves(squares) * per_odds)};
}

/* Tells the experts the dequantised values at one of the positions that they predict. */
static void note_for_experts(const Coding *coding, Experts *experts, int position,
                             FloatVector values) {
    if (position == 0) values -= experts->border_dc;
    note_entry(coding, experts, BORDER_SIZE + position, values);
}

#endif
