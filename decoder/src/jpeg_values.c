/* Reads one coefficient from the range coder, given its network's outputs: "The network" and
 * "Reading a value" in docs/format-jpeg-coefficients.md.
 *
 * A value is read as a few bits: whether it is 0, its sign, and then a search for its magnitude.
 * Each bit's odds are the masses that the distribution gives to the two sides of a split. */
#include "jpeg_parts.h"

#define MAX_MEAN 65536
#define MAX_MAGNITUDE 65535
#define MAX_FIRST_STRIDE 4096

/* A table of a tail covers so many scales on either side of the mean, with so many entries each. */
#define TAIL_REACH 12
#define ENTRIES_PER_SCALE 32

/* This is added to each side's mass, so that neither is impossible. */
#define LEAST_MASS 0x1p-22

#define SQUARINGS 8

/* Returns `(1 + x / 256)^256`, which is near `exp(x)`, and the same on every machine. */
static inline float exponential(float x) {
    float power = x * (1.0f / (1 << SQUARINGS)) + 1;
    for (int n = 0; n < SQUARINGS; n++) {
        power *= power;
    }
    return power;
}

/* Decodes a bit that is 1 with this chance. */
static inline bool read_chance(RangeDecoder *coder, double chance) {
    return decode_bit(coder, (int64_t)clampd(chance * PROBABILITY_ONE, 1, PROBABILITY_ONE - 1));
}

/* Decodes a bit, given the masses of its being 1 and of its being 0. */
static inline bool read_odds(RangeDecoder *coder, double yes, double no) {
    yes = (yes > 0 ? yes : 0) + LEAST_MASS;
    no = (no > 0 ? no : 0) + LEAST_MASS;
    return read_chance(coder, yes / (yes + no));
}

/* Decodes whether a block has only zeros from here on. */
bool read_block_end(RangeDecoder *coder, const float *outputs) {
    return read_chance(coder, 1 / (exponential(outputs[OUTPUT_GOING_ON_ODDS]) + 1));
}

/* Returns the distribution that a network's outputs and a block's terms give. */
Distribution distribution_of(const float *outputs, const float *terms) {
    float mean = terms[TERM_EDGES];
    for (int term = 0; term < TERM_COUNT; term++) {
        mean += outputs[OUTPUT_TERM_WEIGHTS + term] * terms[term];
    }
    float factors[OUTPUT_GOING_ON_ODDS];
    for (int n = 0; n < OUTPUT_GOING_ON_ODDS; n++) {
        factors[n] = exponential(outputs[n]);
    }
    float light_scale = factors[OUTPUT_LIGHT_SCALE];
    float heavy_scale = light_scale * factors[OUTPUT_HEAVY_RATIO];
    float light_share = 1 / (factors[OUTPUT_HEAVY_ODDS] + 1);
    return (Distribution){
        .mean = clampf(mean, -MAX_MEAN, MAX_MEAN),
        .spread = heavy_scale + (light_scale - heavy_scale) * light_share,
        .inverse_scales = {[LIGHT] = 1 / light_scale, [HEAVY] = 1 / heavy_scale},
        .light_share = light_share,
        .zero_factor = factors[OUTPUT_ZERO_FACTOR],
    };
}

/* Returns the mass that lies more than `distance` above a distribution's mean. */
static inline double mass_beyond(const Jpeg *model, const Distribution *distribution,
                                 double distance) {
    double masses[TAIL_COUNT];
    for (int tail = 0; tail < TAIL_COUNT; tail++) {
        double scales = distance * distribution->inverse_scales[tail];
        double place = (clampd(scales, -TAIL_REACH, TAIL_REACH) + TAIL_REACH) * ENTRIES_PER_SCALE;
        int entry = (int)place;
        double before = model->tails[tail][entry];
        double after = model->tails[tail][entry + 1];
        masses[tail] = before + (after - before) * (place - entry);
    }
    return masses[HEAVY] + (masses[LIGHT] - masses[HEAVY]) * distribution->light_share;
}

/* Decodes a magnitude of at least 1, which has this `mass` in all. `mean` is on the value's side of
 * 0 if it is positive. The search strides ever further until it overshoots, and then halves. */
static int read_magnitude(RangeDecoder *coder, const Jpeg *model, const Distribution *distribution,
                          double mean, double mass) {
    int low = 1;
    int high = 0; /* The magnitude is less than this, unless it is still 0. */
    double mass_from_low = mass;
    double mass_from_high = 0;
    double expected = (mean > 0 ? mean : 0) + distribution->spread * 0.5;
    int stride = 1 + (int)clampd(expected, 0, MAX_FIRST_STRIDE);
    while (high != low + 1) {
        if (low > MAX_MAGNITUDE) {
            coder->is_faulty = true;
            return 0;
        }
        int split = (low + high) / 2;
        if (high == 0) {
            split = low + stride;
            stride *= 2;
        }
        double mass_from_split = mass_beyond(model, distribution, split - 0.5 - mean);
        if (read_odds(coder, mass_from_split - mass_from_high, mass_from_low - mass_from_split)) {
            low = split;
            mass_from_low = mass_from_split;
        } else {
            high = split;
            mass_from_high = mass_from_split;
        }
    }
    return low;
}

/* Decodes one value. One that is too large marks the range decoder as faulty. */
int read_value(RangeDecoder *coder, const Jpeg *model, const Distribution *distribution) {
    double mean = distribution->mean;
    double positive = mass_beyond(model, distribution, 0.5 - mean);
    double negative = mass_beyond(model, distribution, 0.5 + mean);
    double not_zero = positive + negative;
    if (read_odds(coder, (1 - not_zero) * distribution->zero_factor, not_zero)) return 0;
    if (read_odds(coder, negative, positive)) {
        return -read_magnitude(coder, model, distribution, -mean, negative);
    }
    return read_magnitude(coder, model, distribution, mean, positive);
}
