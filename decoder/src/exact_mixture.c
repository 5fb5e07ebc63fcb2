/* Three logistics and six point masses: decoding a code under them, and its gradient. */
#include "exact_parts.h"

#define WHOLE (1 << 22)
#define BINS 16

#define ROUGH_EXP(x) \
    x = x * (1.0f / 64), x = x * (x * 0.5f + 1) + 1, x *= x, x *= x, x *= x, x *= x, x *= x, x *= x

static inline float rough_expf(float x) {
    return ROUGH_EXP(x);
}
static inline double rough_exp(double x) {
    return ROUGH_EXP(x);
}

typedef struct {
    int32_t middle, last;
    float weights[3 + CANDIDATES], inverses[3], offsets[3];
    Surroundings around; /* Counted in indices. */
} Mixture;

static void count_below(const Mixture *own, const int32_t *edges, uint32_t *counts) {
    float masses[BINS] = {0};
    for (int j = 0; j < 3; j++) {
        for (int n = 0; n < BINS; n++) {
            float distance = own->offsets[j] - ((float)(edges[n] - own->middle) - 0.5f);
            masses[n] +=
                own->weights[j] / (rough_expf(clampf(distance * own->inverses[j], -17, 17)) + 1);
        }
    }
    for (int k = 0; k < CANDIDATES; k++) {
        for (int n = 0; n < BINS; n++) {
            masses[n] += own->around.candidates[k] < (float)edges[n] ? own->weights[3 + k] : 0;
        }
    }
    for (int n = 0; n < BINS; n++) {
        counts[n] = edges[n] <= 0          ? 0
                    : edges[n] > own->last ? WHOLE
                                           : (uint32_t)(int32_t)(clampf(masses[n], 0, 1) * WHOLE);
    }
}

static int32_t read_index(Work *work, Range *coder, const Mixture *own) {
    double weight = 0, sharpness = 0;
    for (int j = 0; j < 3; j++) {
        weight += own->weights[j], sharpness += (double)own->weights[j] * own->inverses[j];
    }
    int shift = 4 * (weight > 2.5 * sharpness) + 4 * (weight > 40 * sharpness);
    int32_t low = 0, high = own->last + 1, first = own->middle - (7 << shift) - (1 << shift >> 1),
            edges[BINS + 1];
    uint32_t below = 0, above = WHOLE, sums[BINS + 1], totals[BINS + 1];
    while (high - low > 1) {
        for (int n = 1; n < BINS; n++) {
            edges[n] = (int32_t)clamp64(first + ((n - 1) << shift), low, high);
        }
        edges[0] = low, edges[BINS] = high;
        count_below(own, edges, sums);
        sums[0] = below, sums[BINS] = above;
        for (int n = 1; n < BINS; n++) {
            sums[n] = (uint32_t)clamp64(sums[n], sums[n - 1], above);
        }
        for (uint32_t n = 0; n <= BINS; n++) {
            totals[n] = sums[n] - below + n;
        }
        int bin = decode_symbol(coder, totals, BINS);
        low = edges[bin], high = edges[bin + 1], below = sums[bin], above = sums[bin + 1];
        if (low == high) fail_damaged(work, "its payload does not fit its header");
        for (shift = 0; high - low > BINS << shift;) {
            shift++;
        }
        first = low + (1 << shift);
    }
    return low;
}

static double logistic(double x) {
    return 1 / (rough_exp(clampd(-x, -17, 17)) + 1);
}

static void find_gradient(const Mixture *own, int32_t index, float *gradient) {
    double shares[OUTPUTS], pull = 0, total = 1e-7;
    for (int j = 0; j < 3; j++) {
        double distance = (double)(index - own->middle) - own->offsets[j], weight = own->weights[j];
        double a = (distance - 0.5) * own->inverses[j], b = (distance + 0.5) * own->inverses[j];
        double lower = index ? logistic(a) : 0, upper = index < own->last ? logistic(b) : 1;
        shares[j] = weight * (upper - lower);
        lower = weight * lower * (1 - lower), upper = weight * upper * (1 - upper);
        double slope = (upper - lower) * own->inverses[j];
        shares[9 + j] = b * upper - a * lower, shares[12 + j] = slope * own->around.spread;
        pull += slope;
    }
    for (int k = 0; k < CANDIDATES; k++) {
        shares[3 + k] = own->around.candidates[k] == (float)index ? own->weights[3 + k] : 0;
    }
    shares[15] = pull * own->around.size;
    for (int k = 0; k < 9; k++) {
        total += shares[k];
    }
    total = 1 / total;
    for (int k = 0; k < OUTPUTS; k++) {
        gradient[k] =
            snapped((float)(k < 9 ? own->weights[k] - shares[k] * total : shares[k] * total));
    }
}

int read_code(Work *work, Range *coder, const Codes *codes, Surroundings around, const float *given,
              float *residual, float *gradient) {
    float outputs[OUTPUTS], powers[OUTPUTS];
    for (int n = 0; n < OUTPUTS; n++) {
        powers[n] = rough_expf(outputs[n] = clampf(given[n], -12, 12));
    }
    double total = 0, lead = 0;
    for (int j = 0; j < 3; j++) {
        total += powers[j], lead += (double)powers[j] * outputs[12 + j];
    }
    double mean =
        clampd(around.base + (double)around.size * outputs[15] + around.spread * lead / total, 0,
               codes->top);
    int32_t centre = (int32_t)(mean + 0.5), span = 2 * codes->error + 1;
    Mixture own = {.middle = centre, .last = codes->top};
    if (codes->error) {
        double inverse = 1.0 / span;
        own.middle = (centre + codes->error) / span,
        own.last = own.middle + (codes->top - centre + codes->error) / span;
        around.base = (float)(own.middle + ((double)around.base - centre) * inverse);
        around.size = (float)(around.size * inverse),
        around.spread = (float)(around.spread * inverse);
        for (int k = 0; k < CANDIDATES; k++) {
            around.candidates[k] =
                (float)(own.middle +
                        floor(((double)around.candidates[k] - centre) * inverse + 0.5));
        }
    }
    own.around = around;
    for (int k = 3; k < 9; k++) {
        total += powers[k];
    }
    for (int k = 0; k < 9; k++) {
        own.weights[k] = (float)(powers[k] * (1 / total));
    }
    for (int j = 0; j < 3; j++) {
        own.inverses[j] = (float)(1 / ((double)around.spread * powers[9 + j]));
        own.offsets[j] = (float)(around.base + (double)around.size * outputs[15] - own.middle +
                                 (double)around.spread * outputs[12 + j]);
    }
    int32_t index = read_index(work, coder, &own);
    int code = (int)clamp64(centre + (int64_t)(index - own.middle) * span, 0, codes->top);
    *residual = (float)(code - floor(256 * mean) / 256);
    if (gradient) find_gradient(&own, index, gradient);
    return code;
}
