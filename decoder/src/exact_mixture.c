/* Decodes one code under the distribution that the network predicts for it, and finds the gradient
 * of its cost: "The mixture" and "Learning" in docs/format-exact.md.
 *
 * - The distribution is three logistics, and six point masses on values from the neighbourhood.
 * - The encoder must have had the same bits. So each operation's order and its precision, float or
 *   double, are part of the format, and `exp` is a rough one made of products.
 * - What is decoded is an *index* among the codes that the bound on the error allows. With no
 *   error, that is the code itself.
 * - There may be millions of indices, so one is found by choosing among 16 bins, again and
 *   again. */
#include "exact_network.h"

#define LOGISTIC_COUNT 3
#define COMPONENT_COUNT (LOGISTIC_COUNT + CANDIDATE_COUNT)

/* The network's outputs start with the log weight of each component. Then come each logistic's log
 * scale and its offset, in spreads, and last a shift of them all, in sizes. */
#define FIRST_SCALE_OUTPUT COMPONENT_COUNT
#define FIRST_OFFSET_OUTPUT (FIRST_SCALE_OUTPUT + LOGISTIC_COUNT)
#define SHIFT_OUTPUT (FIRST_OFFSET_OUTPUT + LOGISTIC_COUNT)

/* Outputs and the arguments of a logistic are clamped to these, so that no power overflows. */
#define MAX_OUTPUT 12
#define MAX_LOGIT 17

/* The whole probability is divided into this many counts. */
#define TOTAL_COUNT (1 << 22)
#define BIN_COUNT 16

/* The first bins are 1, 16 or 256 indices wide. They widen as the logistics' mean scale passes each
 * of these. */
#define WIDE_SCALE 2.5
#define VERY_WIDE_SCALE 40
#define BIN_BITS 4

/* This is added to a code's probability before its gradient divides by that. */
#define PROBABILITY_FLOOR 1e-7

/* A residual is measured from the mean rounded down to a multiple of 1 over this. */
#define RESIDUAL_GRID 256

/* The distribution of one index. */
typedef struct {
    int32_t middle; /* This is the index nearest to the mean. */
    int32_t last;   /* Indices run from 0 to this. */
    float weights[COMPONENT_COUNT];
    float inverse_scales[LOGISTIC_COUNT];
    float offsets[LOGISTIC_COUNT]; /* Each logistic's centre lies this far from `middle`. */
    Neighbourhood neighbourhood;   /* It is measured in indices here. */
} Mixture;

/* Approximates exp(x) as the 64th power of three terms of the series for exp(x / 64). */
static inline float rough_expf(float x) {
    x = x * (1.0f / 64);
    x = x * (x * 0.5f + 1) + 1;
    for (int n = 0; n < 6; n++) {
        x *= x;
    }
    return x;
}

/* Approximates exp(x) in the same way, in double precision. */
static inline double rough_exp(double x) {
    x = x * (1.0 / 64);
    x = x * (x * 0.5 + 1) + 1;
    for (int n = 0; n < 6; n++) {
        x *= x;
    }
    return x;
}

/* Writes, for each of 16 edges, how many counts belong to the indices below it. */
static void count_below_edges(const Mixture *mixture, const int32_t *edges, uint32_t *counts) {
    float masses[BIN_COUNT] = {0};
    for (int j = 0; j < LOGISTIC_COUNT; j++) {
        for (int n = 0; n < BIN_COUNT; n++) {
            float distance = mixture->offsets[j] - ((float)(edges[n] - mixture->middle) - 0.5f);
            float logit = clampf(distance * mixture->inverse_scales[j], -MAX_LOGIT, MAX_LOGIT);
            masses[n] += mixture->weights[j] / (rough_expf(logit) + 1);
        }
    }
    for (int k = 0; k < CANDIDATE_COUNT; k++) {
        for (int n = 0; n < BIN_COUNT; n++) {
            bool is_below = mixture->neighbourhood.candidates[k] < (float)edges[n];
            masses[n] += is_below ? mixture->weights[LOGISTIC_COUNT + k] : 0;
        }
    }
    /* The tails belong to the first index and the last. */
    for (int n = 0; n < BIN_COUNT; n++) {
        uint32_t count = (uint32_t)(int32_t)(clampf(masses[n], 0, 1) * TOTAL_COUNT);
        count = edges[n] > mixture->last ? TOTAL_COUNT : count;
        counts[n] = edges[n] <= 0 ? 0 : count;
    }
}

/* Returns the log2 of the width of the first bins, from how wide the logistics are. */
static int first_bin_shift(const Mixture *mixture) {
    double weight = 0;
    double sharpness = 0;
    for (int j = 0; j < LOGISTIC_COUNT; j++) {
        weight += mixture->weights[j];
        sharpness += (double)mixture->weights[j] * mixture->inverse_scales[j];
    }
    int shift = 0;
    if (weight > WIDE_SCALE * sharpness) shift += BIN_BITS;
    if (weight > VERY_WIDE_SCALE * sharpness) shift += BIN_BITS;
    return shift;
}

/* Decodes an index, by narrowing the indices from `low` up to `high` to one of 16 bins until only
 * one is left. The first bins are centred on the middle, and the two outer ones take the tails. */
static int32_t decode_index(Work *work, RangeDecoder *coder, const Mixture *mixture) {
    int32_t low = 0;
    int32_t high = mixture->last + 1;
    uint32_t count_below_low = 0;
    uint32_t count_below_high = TOTAL_COUNT;
    int shift = first_bin_shift(mixture);
    int32_t first_edge = mixture->middle - ((BIN_COUNT / 2 - 1) << shift) - (1 << shift) / 2;
    while (high - low > 1) {
        int32_t edges[BIN_COUNT + 1];
        for (int n = 1; n < BIN_COUNT; n++) {
            edges[n] = (int32_t)clamp64(first_edge + ((n - 1) << shift), low, high);
        }
        edges[0] = low;
        edges[BIN_COUNT] = high;

        /* Rounding could make the counts fall, so they are forced to rise. */
        uint32_t counts[BIN_COUNT + 1];
        count_below_edges(mixture, edges, counts);
        counts[0] = count_below_low;
        counts[BIN_COUNT] = count_below_high;
        for (int n = 1; n < BIN_COUNT; n++) {
            counts[n] = (uint32_t)clamp64(counts[n], counts[n - 1], count_below_high);
        }

        /* Each bin gets one more count, so that none is impossible. */
        uint32_t cumulative[BIN_COUNT + 1];
        for (uint32_t n = 0; n <= BIN_COUNT; n++) {
            cumulative[n] = counts[n] - count_below_low + n;
        }
        int bin = decode_symbol(coder, cumulative, BIN_COUNT);

        low = edges[bin];
        high = edges[bin + 1];
        count_below_low = counts[bin];
        count_below_high = counts[bin + 1];
        if (low == high) fail_damaged(work, "its payload does not fit its header");
        shift = 0;
        while (high - low > BIN_COUNT << shift) {
            shift++;
        }
        first_edge = low + (1 << shift);
    }
    return low;
}

/* Returns the logistic function of `x`. */
static double sigmoid(double x) {
    return 1 / (rough_exp(clampd(-x, -MAX_LOGIT, MAX_LOGIT)) + 1);
}

/* Writes the gradient, by the network's outputs, of minus the log of the index's probability. */
static void find_gradient(const Mixture *mixture, int32_t index, float *gradient) {
    const Neighbourhood *neighbourhood = &mixture->neighbourhood;

    /* For a weight's output, the term is its component's part of the probability. For any other, it
     * is minus the derivative of the probability. */
    double terms[OUTPUT_COUNT];
    double total_slope = 0;
    for (int j = 0; j < LOGISTIC_COUNT; j++) {
        double weight = mixture->weights[j];
        double distance = (double)(index - mixture->middle) - mixture->offsets[j];
        double lower_logit = (distance - 0.5) * mixture->inverse_scales[j];
        double upper_logit = (distance + 0.5) * mixture->inverse_scales[j];
        double lower_mass = index > 0 ? sigmoid(lower_logit) : 0;
        double upper_mass = index < mixture->last ? sigmoid(upper_logit) : 1;
        double lower_density = weight * lower_mass * (1 - lower_mass);
        double upper_density = weight * upper_mass * (1 - upper_mass);
        double slope = (upper_density - lower_density) * mixture->inverse_scales[j];
        terms[j] = weight * (upper_mass - lower_mass);
        terms[FIRST_SCALE_OUTPUT + j] = upper_logit * upper_density - lower_logit * lower_density;
        terms[FIRST_OFFSET_OUTPUT + j] = slope * neighbourhood->spread;
        total_slope += slope;
    }
    for (int k = 0; k < CANDIDATE_COUNT; k++) {
        bool is_hit = neighbourhood->candidates[k] == (float)index;
        terms[LOGISTIC_COUNT + k] = is_hit ? mixture->weights[LOGISTIC_COUNT + k] : 0;
    }
    terms[SHIFT_OUTPUT] = total_slope * neighbourhood->size;

    double probability = PROBABILITY_FLOOR;
    for (int k = 0; k < COMPONENT_COUNT; k++) {
        probability += terms[k];
    }
    double inverse = 1 / probability;
    for (int k = 0; k < OUTPUT_COUNT; k++) {
        terms[k] *= inverse;
    }
    for (int k = 0; k < COMPONENT_COUNT; k++) {
        terms[k] = mixture->weights[k] - terms[k];
    }
    for (int k = 0; k < OUTPUT_COUNT; k++) {
        gradient[k] = snap_gradient((float)terms[k]);
    }
}

/* Gives the mixture its middle, its last index and its neighbourhood. If an error is allowed, only
 * every `step`th code from `centre` can be coded, and all are measured in those steps. */
static void measure_in_indices(Mixture *mixture, const Codes *codes, int32_t centre,
                               Neighbourhood neighbourhood) {
    mixture->middle = centre;
    mixture->last = codes->max_code;
    if (codes->max_error > 0) {
        int32_t step = code_step(codes);
        double inverse = 1.0 / step;
        mixture->middle = (centre + codes->max_error) / step;
        mixture->last = mixture->middle + (codes->max_code - centre + codes->max_error) / step;
        neighbourhood.base =
            (float)(mixture->middle + ((double)neighbourhood.base - centre) * inverse);
        neighbourhood.size = (float)(neighbourhood.size * inverse);
        neighbourhood.spread = (float)(neighbourhood.spread * inverse);
        for (int k = 0; k < CANDIDATE_COUNT; k++) {
            double steps = floor(((double)neighbourhood.candidates[k] - centre) * inverse + 0.5);
            neighbourhood.candidates[k] = (float)(mixture->middle + steps);
        }
    }
    mixture->neighbourhood = neighbourhood;
}

/* Gives the mixture its weights, scales and offsets. `powers` has the exponential of each output.
 */
static void set_components(Mixture *mixture, const float *outputs, const float *powers) {
    double total = 0;
    for (int k = 0; k < COMPONENT_COUNT; k++) {
        total += powers[k];
    }
    for (int k = 0; k < COMPONENT_COUNT; k++) {
        mixture->weights[k] = (float)(powers[k] * (1 / total));
    }

    const Neighbourhood *neighbourhood = &mixture->neighbourhood;
    double spread = neighbourhood->spread;
    double shifted_base = neighbourhood->base + (double)neighbourhood->size * outputs[SHIFT_OUTPUT];
    for (int j = 0; j < LOGISTIC_COUNT; j++) {
        mixture->inverse_scales[j] = (float)(1 / (spread * powers[FIRST_SCALE_OUTPUT + j]));
        mixture->offsets[j] =
            (float)(shifted_base - mixture->middle + spread * outputs[FIRST_OFFSET_OUTPUT + j]);
    }
}

/* Returns the weighted mean of the logistics' centres, in codes. */
static double logistic_mean(const Neighbourhood *neighbourhood, const float *outputs,
                            const float *powers) {
    double total = 0;
    double weighted_offsets = 0;
    for (int j = 0; j < LOGISTIC_COUNT; j++) {
        total += powers[j];
        weighted_offsets += (double)powers[j] * outputs[FIRST_OFFSET_OUTPUT + j];
    }
    double shifted_base = neighbourhood->base + (double)neighbourhood->size * outputs[SHIFT_OUTPUT];
    return shifted_base + neighbourhood->spread * weighted_offsets / total;
}

/* Decodes one code, given the network's outputs for it, and writes its residual. Unless `gradient`
 * is NULL, it also writes the gradient of the code's cost by the outputs. */
int decode_from_mixture(Work *work, RangeDecoder *coder, const Codes *codes,
                        Neighbourhood neighbourhood, const float *raw_outputs, float *residual,
                        float *gradient) {
    float outputs[OUTPUT_COUNT];
    float powers[OUTPUT_COUNT];
    for (int n = 0; n < OUTPUT_COUNT; n++) {
        outputs[n] = clampf(raw_outputs[n], -MAX_OUTPUT, MAX_OUTPUT);
        powers[n] = rough_expf(outputs[n]);
    }
    double mean = clampd(logistic_mean(&neighbourhood, outputs, powers), 0, codes->max_code);
    int32_t centre = (int32_t)(mean + 0.5);
    Mixture mixture;
    measure_in_indices(&mixture, codes, centre, neighbourhood);
    set_components(&mixture, outputs, powers);

    int32_t index = decode_index(work, coder, &mixture);
    int64_t steps = index - mixture.middle;
    int code = (int)clamp64(centre + steps * code_step(codes), 0, codes->max_code);
    *residual = (float)(code - floor(RESIDUAL_GRID * mean) / RESIDUAL_GRID);
    if (gradient) find_gradient(&mixture, index, gradient);
    return code;
}
