/* Decodes a run's codes under the distributions that the network predicts for them, and finds the
 * gradients of their costs: "The mixture" and "Learning" in docs/format-exact.md.
 *
 * - A distribution is three logistics, and six point masses on values from the neighbourhood.
 * - The encoder must have had the same bits. So each operation's order and its precision, float or
 *   double, are part of the format, and `exp` is a rough one made of products.
 * - What is decoded is an *index* among the codes that the bound on the error allows. With no
 *   error, that is the code itself.
 * - There may be millions of indices, so one is found by choosing among 16 bins, again and
 *   again.
 * - Only the range decoding is serial. Every other step is a loop over the run, which vectorises.
 */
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

/* This is added to a code's probability before its gradient divides by that. */
#define PROBABILITY_FLOOR 1e-7

/* A residual is measured from the mean rounded down to a multiple of 1 over this. */
#define RESIDUAL_GRID 256

/* The distributions of a run's indices. The run's neighbourhoods are then measured in indices too.
 */
struct Mixtures {
    float outputs[OUTPUT_COUNT][RUN_LENGTH];       /* These are the network's, clamped. */
    float powers[FIRST_OFFSET_OUTPUT][RUN_LENGTH]; /* Each is the exponential of an output. */
    double means[RUN_LENGTH];                      /* These are in codes. */
    int32_t centres[RUN_LENGTH];                   /* Each is the code nearest to the mean. */
    int32_t middles[RUN_LENGTH];                   /* Each is that code's index. */
    int32_t lasts[RUN_LENGTH];                     /* Indices run from 0 to this. */
    float weights[COMPONENT_COUNT][RUN_LENGTH];
    float inverse_scales[LOGISTIC_COUNT][RUN_LENGTH];
    float offsets[LOGISTIC_COUNT]
                 [RUN_LENGTH]; /* A logistic's centre lies so far from the middle. */

    int32_t first_bin_widths[RUN_LENGTH];
    int32_t first_edges[BIN_COUNT + 1][RUN_LENGTH];
    int32_t first_counts[BIN_COUNT + 1][RUN_LENGTH];
    int32_t indices[RUN_LENGTH];

    /* For a weight's output, the term is its component's part of the probability. For any other, it
     * is minus the derivative of the probability. */
    double terms[OUTPUT_COUNT][RUN_LENGTH];
    float gradients[OUTPUT_COUNT][RUN_LENGTH];
};

/* Sixteen bins that divide the indices from the first edge up to the last. */
typedef struct {
    int32_t edges[BIN_COUNT + 1];
    int32_t counts[BIN_COUNT + 1]; /* So many belong to the indices below each edge. They rise. */
} Bins;

/* Returns room for the distributions of one run at a time. */
Mixtures *new_mixtures(Work *work) {
    return ALLOCATE(Mixtures, 1);
}

/* Returns the integer from `low` to `high` that is nearest to `x`. */
INLINE int32_t clamp32(int32_t x, int32_t low, int32_t high) {
    x = x > low ? x : low;
    return x < high ? x : high;
}

/* Approximates exp(x) as the 64th power of three terms of the series for exp(x / 64). */
INLINE float rough_expf(float x) {
    x = x * (1.0f / 64);
    x = x * (x * 0.5f + 1) + 1;
    UNROLLED for (int n = 0; n < 6; n++) {
        x *= x;
    }
    return x;
}

/* Approximates exp(x) in the same way, in double precision. */
INLINE double rough_exp(double x) {
    x = x * (1.0 / 64);
    x = x * (x * 0.5 + 1) + 1;
    UNROLLED for (int n = 0; n < 6; n++) {
        x *= x;
    }
    return x;
}

/* Takes in the network's outputs, which are (codes, OUTPUT_COUNT), and finds their powers. */
static void read_outputs(Mixtures *restrict mixtures, const Run *run, const float *outputs) {
    for (int n = 0; n < run->padded_count; n++) {
        const float *row = outputs + min64(n, run->count - 1) * OUTPUT_COUNT;
        UNROLLED for (int k = 0; k < OUTPUT_COUNT; k++) {
            mixtures->outputs[k][n] = row[k];
        }
    }
    for (int k = 0; k < OUTPUT_COUNT; k++) {
        for (int n = 0; n < run->padded_count; n++) {
            mixtures->outputs[k][n] = clampf(mixtures->outputs[k][n], -MAX_OUTPUT, MAX_OUTPUT);
        }
    }
    for (int k = 0; k < FIRST_OFFSET_OUTPUT; k++) {
        for (int n = 0; n < run->padded_count; n++) {
            mixtures->powers[k][n] = rough_expf(mixtures->outputs[k][n]);
        }
    }
}

/* Returns code n's base, moved by the shift that the network gives all its logistics. */
INLINE double shifted_base(const Mixtures *mixtures, const Run *run, int n) {
    return run->bases[n] + (double)run->sizes[n] * mixtures->outputs[SHIFT_OUTPUT][n];
}

/* Finds each code's mean, which is that of its logistics' centres by weight, and its centre. Until
 * an error is allowed for, each index is its code. */
static void find_means(Mixtures *restrict mixtures, const Run *run, int32_t max_code) {
    for (int n = 0; n < run->padded_count; n++) {
        double total = 0;
        double weighted_offsets = 0;
        UNROLLED for (int j = 0; j < LOGISTIC_COUNT; j++) {
            double power = mixtures->powers[j][n];
            total += power;
            weighted_offsets += power * mixtures->outputs[FIRST_OFFSET_OUTPUT + j][n];
        }
        double mean = shifted_base(mixtures, run, n) + run->spreads[n] * weighted_offsets / total;
        mixtures->means[n] = clampd(mean, 0, max_code);
        mixtures->centres[n] = (int32_t)(mixtures->means[n] + 0.5);
        mixtures->middles[n] = mixtures->centres[n];
        mixtures->lasts[n] = max_code;
    }
}

/* Allows for an error. Only every `step`th code from the centre can then be coded, so the middles,
 * the last indices and the run's neighbourhoods are measured in those steps. */
static void measure_in_steps(Mixtures *restrict mixtures, Run *restrict run, const Codes *codes) {
    int32_t step = code_step(codes);
    double inverse = 1.0 / step;
    for (int n = 0; n < run->padded_count; n++) {
        int32_t centre = mixtures->centres[n];
        int32_t middle = (centre + codes->max_error) / step;
        mixtures->middles[n] = middle;
        mixtures->lasts[n] = middle + (codes->max_code - centre + codes->max_error) / step;
        run->bases[n] = (float)(middle + ((double)run->bases[n] - centre) * inverse);
        run->sizes[n] = (float)(run->sizes[n] * inverse);
        run->spreads[n] = (float)(run->spreads[n] * inverse);
        for (int k = 0; k < CANDIDATE_COUNT; k++) {
            double steps = floor(((double)run->candidates[k][n] - centre) * inverse + 0.5);
            run->candidates[k][n] = (float)(middle + steps);
        }
    }
}

/* Gives the mixtures their weights, scales and offsets. */
static void set_components(Mixtures *restrict mixtures, const Run *run) {
    for (int n = 0; n < run->padded_count; n++) {
        double total = 0;
        UNROLLED for (int k = 0; k < COMPONENT_COUNT; k++) {
            total += mixtures->powers[k][n];
        }
        UNROLLED for (int k = 0; k < COMPONENT_COUNT; k++) {
            mixtures->weights[k][n] = (float)(mixtures->powers[k][n] * (1 / total));
        }

        double spread = run->spreads[n];
        double from_middle = shifted_base(mixtures, run, n) - mixtures->middles[n];
        UNROLLED for (int j = 0; j < LOGISTIC_COUNT; j++) {
            mixtures->inverse_scales[j][n] =
                (float)(1 / (spread * mixtures->powers[FIRST_SCALE_OUTPUT + j][n]));
            mixtures->offsets[j][n] =
                (float)(from_middle + spread * mixtures->outputs[FIRST_OFFSET_OUTPUT + j][n]);
        }
    }
}

/* Returns how many counts belong to code n's indices below an edge. */
INLINE int32_t count_below(const Mixtures *mixtures, const Run *run, int n, int32_t edge) {
    float mass = 0;
    float from_middle = (float)(edge - mixtures->middles[n]) - 0.5f;
    UNROLLED for (int j = 0; j < LOGISTIC_COUNT; j++) {
        float distance = mixtures->offsets[j][n] - from_middle;
        float logit = clampf(distance * mixtures->inverse_scales[j][n], -MAX_LOGIT, MAX_LOGIT);
        mass += mixtures->weights[j][n] / (rough_expf(logit) + 1);
    }
    UNROLLED for (int k = 0; k < CANDIDATE_COUNT; k++) {
        float weight = mixtures->weights[LOGISTIC_COUNT + k][n];
        mass += run->candidates[k][n] < (float)edge ? weight : 0;
    }
    /* The tails belong to the first index and the last. */
    int32_t count = (int32_t)(clampf(mass, 0, 1) * TOTAL_COUNT);
    count = edge > mixtures->lasts[n] ? TOTAL_COUNT : count;
    return edge <= 0 ? 0 : count;
}

/* Finds the width of each code's first bins, from how wide its logistics are. */
static void find_first_bin_widths(Mixtures *restrict mixtures, const Run *run) {
    for (int n = 0; n < run->padded_count; n++) {
        double weight = 0;
        double sharpness = 0;
        UNROLLED for (int j = 0; j < LOGISTIC_COUNT; j++) {
            weight += mixtures->weights[j][n];
            sharpness += (double)mixtures->weights[j][n] * mixtures->inverse_scales[j][n];
        }
        double width = weight > WIDE_SCALE * sharpness ? BIN_COUNT : 1;
        if (weight > VERY_WIDE_SCALE * sharpness) width *= BIN_COUNT;
        mixtures->first_bin_widths[n] = (int32_t)width;
    }
}

/* Finds each code's first bins. They are centred on its middle, and the outer two take the tails.
 * Rounding could make the counts fall, so they are forced to rise. */
static void find_first_bins(Mixtures *restrict mixtures, const Run *run) {
    for (int n = 0; n < run->padded_count; n++) {
        mixtures->first_edges[BIN_COUNT][n] = mixtures->lasts[n] + 1;
        mixtures->first_counts[BIN_COUNT][n] = TOTAL_COUNT;
    }
    for (int bin = 1; bin < BIN_COUNT; bin++) {
        for (int n = 0; n < run->padded_count; n++) {
            int32_t width = mixtures->first_bin_widths[n];
            int32_t edge = mixtures->middles[n] + (bin - BIN_COUNT / 2) * width - (width >> 1);
            edge = clamp32(edge, 0, mixtures->lasts[n] + 1);
            mixtures->first_edges[bin][n] = edge;
            mixtures->first_counts[bin][n] =
                clamp32(count_below(mixtures, run, n, edge), mixtures->first_counts[bin - 1][n],
                        TOTAL_COUNT);
        }
    }
}

/* Replaces code n's bins with sixteen that divide one of them. */
static void divide_bin(const Mixtures *mixtures, const Run *run, int n, int chosen,
                       Bins *restrict bins) {
    int32_t low = bins->edges[chosen];
    int32_t high = bins->edges[chosen + 1];
    int32_t count_below_low = bins->counts[chosen];
    int32_t count_below_high = bins->counts[chosen + 1];
    int32_t width = 1;
    while (high - low > BIN_COUNT * width) {
        width *= 2;
    }
    /* GCC does not vectorise this loop once it has unrolled it. */
#pragma GCC unroll 1
    for (int bin = 0; bin < BIN_COUNT; bin++) {
        bins->edges[bin] = clamp32(low + bin * width, low, high);
        bins->counts[bin] = count_below(mixtures, run, n, bins->edges[bin]);
    }
    bins->edges[BIN_COUNT] = high;
    bins->counts[0] = count_below_low;
    bins->counts[BIN_COUNT] = count_below_high;
    for (int bin = 1; bin < BIN_COUNT; bin++) {
        bins->counts[bin] = clamp32(bins->counts[bin], bins->counts[bin - 1], count_below_high);
    }
}

/* Decodes code n's index, by choosing among its bins until the chosen one has only one index. */
static int32_t decode_index(Work *work, RangeDecoder *coder, const Mixtures *mixtures,
                            const Run *run, int n) {
    if (mixtures->lasts[n] == 0) return 0;
    Bins bins;
    for (int bin = 0; bin <= BIN_COUNT; bin++) {
        bins.edges[bin] = mixtures->first_edges[bin][n];
        bins.counts[bin] = mixtures->first_counts[bin][n];
    }
    while (true) {
        /* Each bin gets one more count, so that none is impossible. */
        uint32_t cumulative[BIN_COUNT + 1];
        for (int bin = 0; bin <= BIN_COUNT; bin++) {
            cumulative[bin] = (uint32_t)(bins.counts[bin] - bins.counts[0] + bin);
        }
        int chosen = decode_symbol(coder, cumulative, BIN_COUNT);
        int32_t index_count = bins.edges[chosen + 1] - bins.edges[chosen];
        if (index_count == 1) return bins.edges[chosen];
        if (index_count == 0) fail_damaged(work, "its payload does not fit its header");
        divide_bin(mixtures, run, n, chosen, &bins);
    }
}

/* Decodes a run's codes, given the network's outputs for them, and finds their residuals. */
void decode_from_mixtures(Work *work, RangeDecoder *coder, const Codes *codes, const float *outputs,
                          Mixtures *mixtures, Run *run) {
    read_outputs(mixtures, run, outputs);
    find_means(mixtures, run, codes->max_code);
    if (codes->max_error > 0) measure_in_steps(mixtures, run, codes);
    set_components(mixtures, run);
    find_first_bin_widths(mixtures, run);
    find_first_bins(mixtures, run);

    for (int n = 0; n < run->count; n++) {
        mixtures->indices[n] = decode_index(work, coder, mixtures, run, n);
        int64_t steps = mixtures->indices[n] - mixtures->middles[n];
        int64_t code = mixtures->centres[n] + steps * code_step(codes);
        run->codes[n] = (int32_t)clamp64(code, 0, codes->max_code);
        /* The mean is not negative, so making it an integer rounds it down. */
        double rounded_mean = (double)(int64_t)(RESIDUAL_GRID * mixtures->means[n]) / RESIDUAL_GRID;
        run->residuals[n] = (float)(run->codes[n] - rounded_mean);
    }
}

/* Returns the logistic function of `x`. */
INLINE double sigmoid(double x) {
    return 1 / (rough_exp(clampd(-x, -MAX_LOGIT, MAX_LOGIT)) + 1);
}

/* Finds the terms of logistic j's three outputs, and adds its slope to those of the shift. */
INLINE void find_logistic_terms(Mixtures *restrict mixtures, const Run *run, int j) {
    for (int n = 0; n < run->padded_count; n++) {
        double index = mixtures->indices[n];
        double weight = mixtures->weights[j][n];
        double inverse_scale = mixtures->inverse_scales[j][n];
        double distance = (index - mixtures->middles[n]) - mixtures->offsets[j][n];
        double lower_logit = (distance - 0.5) * inverse_scale;
        double upper_logit = (distance + 0.5) * inverse_scale;
        double lower_mass = sigmoid(lower_logit);
        double upper_mass = sigmoid(upper_logit);
        if (index <= 0) lower_mass = 0;
        if (index >= mixtures->lasts[n]) upper_mass = 1;
        double lower_density = weight * lower_mass * (1 - lower_mass);
        double upper_density = weight * upper_mass * (1 - upper_mass);
        double slope = (upper_density - lower_density) * inverse_scale;
        mixtures->terms[j][n] = weight * (upper_mass - lower_mass);
        mixtures->terms[FIRST_SCALE_OUTPUT + j][n] =
            upper_logit * upper_density - lower_logit * lower_density;
        mixtures->terms[FIRST_OFFSET_OUTPUT + j][n] = slope * run->spreads[n];
        mixtures->terms[SHIFT_OUTPUT][n] += slope;
    }
}

/* Finds the terms of all the outputs. */
static void find_terms(Mixtures *restrict mixtures, const Run *run) {
    memset(mixtures->terms[SHIFT_OUTPUT], 0, sizeof mixtures->terms[SHIFT_OUTPUT]);
    UNROLLED for (int j = 0; j < LOGISTIC_COUNT; j++) {
        find_logistic_terms(mixtures, run, j);
    }
    for (int n = 0; n < run->padded_count; n++) {
        mixtures->terms[SHIFT_OUTPUT][n] *= run->sizes[n];
    }
    for (int k = 0; k < CANDIDATE_COUNT; k++) {
        for (int n = 0; n < run->padded_count; n++) {
            float weight = mixtures->weights[LOGISTIC_COUNT + k][n];
            float term = run->candidates[k][n] == (float)mixtures->indices[n] ? weight : 0;
            mixtures->terms[LOGISTIC_COUNT + k][n] = term;
        }
    }
}

/* Writes the gradients, by the network's outputs, of minus the log of each index's probability. */
void find_gradients(Mixtures *restrict mixtures, const Run *run, float *restrict gradients) {
    find_terms(mixtures, run);
    for (int n = 0; n < run->padded_count; n++) {
        double probability = PROBABILITY_FLOOR;
        UNROLLED for (int k = 0; k < COMPONENT_COUNT; k++) {
            probability += mixtures->terms[k][n];
        }
        double inverse = 1 / probability;
        UNROLLED for (int k = 0; k < OUTPUT_COUNT; k++) {
            double gradient = mixtures->terms[k][n] * inverse;
            if (k < COMPONENT_COUNT) gradient = mixtures->weights[k][n] - gradient;
            mixtures->gradients[k][n] = snap_gradient((float)gradient);
        }
    }
    for (int n = 0; n < run->count; n++) {
        UNROLLED for (int k = 0; k < OUTPUT_COUNT; k++) {
            gradients[n * OUTPUT_COUNT + k] = mixtures->gradients[k][n];
        }
    }
}
