/* Turns the network's outputs into distributions, and reads values under them: "The network" and
 * "Reading the values" in docs/format-jpeg-coefficients.md.
 *
 * The values of all lanes are read together, in *rounds*. Each round puts one *question* to some of
 * the lanes: whether a block ends, whether its value is 0, whether that is negative, and then
 * whether its magnitude reaches a *split*. The odds are the masses on the two sides of a split. */
#ifndef JPEG_VALUES_H
#define JPEG_VALUES_H

#include "jpeg_records.h"

#define MAX_OUTPUT 10
#define MAX_MEAN 65536
#define SQUARINGS 8

/* The search stops past this magnitude, where no coefficient fits int16. */
#define MAX_MAGNITUDE 65535
#define MAX_FIRST_STRIDE 4096

/* A distribution is flat from so many scales from its mean, and its log odds are limited too. */
#define TAIL_REACH 12
#define MAX_LOG_ODDS 20

/* This is added to each side's mass, so that neither is impossible. */
#define LEAST_MASS 0x1p-22f

/* The two distributions that are mixed. */
enum { LIGHT, HEAVY, TAIL_COUNT };

/* The distributions of one group's values, and the chances that their blocks end instead. */
typedef struct {
    FloatVector mean;
    FloatVector spread;
    FloatVector inverse_scales[TAIL_COUNT];
    FloatVector light_share;
    FloatVector zero_factor;
    FloatVector end_chance;
} Forecast;

/* The rounds of one group's lanes. A magnitude is at least its `low`, and less than its `high` once
 * that is not 0. */
typedef struct {
    Forecast forecast;
    IntVector is_asked; /* These two are masks. A lane that is not asked has the answer no. */
    IntVector answers;
    IntVector probabilities; /* These are of a yes, as the range coder takes them. */
    IntVector has_value;
    FloatVector positive_mass;
    FloatVector negative_mass;
    FloatVector sign;
    FloatVector low;
    FloatVector high;
    FloatVector split;
    FloatVector stride;
    FloatVector mass_from_low;
    FloatVector mass_from_high;
    FloatVector mass_from_split;
} Questions;

/* Returns `(1 + x / 256)^256`, which is near `exp(x)`, and the same on every machine. */
INLINE FloatVector exponential(FloatVector x) {
    FloatVector power = x * (1.0f / (1 << SQUARINGS)) + 1;
    UNROLLED for (int n = 0; n < SQUARINGS; n++) {
        power *= power;
    }
    return power;
}

/* Returns the forecast for some blocks, given a row of outputs for each that has not ended. */
static Forecast forecast_of(const Blocks *blocks, const float *rows) {
    const float *lane_rows[VECTOR_LANES]; /* A lane that has no block reads the first. */
    int count = 0;
    UNROLLED for (int lane = 0; lane < VECTOR_LANES; lane++) {
        lane_rows[lane] = rows + (count & blocks->has_block[lane]) * OUTPUT_COUNT;
        count -= blocks->has_block[lane];
    }
    FloatVector outputs[OUTPUT_COUNT];
    for (int n = 0; n < OUTPUT_COUNT; n++) {
        FloatVector output = {0};
        UNROLLED for (int lane = 0; lane < VECTOR_LANES; lane++) {
            output[lane] = lane_rows[lane][n];
        }
        outputs[n] = clamp_lanes(output, -MAX_OUTPUT, MAX_OUTPUT);
    }

    FloatVector mean = blocks->terms[TERM_EDGES];
    for (int term = 0; term < TERM_COUNT; term++) {
        mean += outputs[OUTPUT_GATES + term] * blocks->terms[term];
    }
    FloatVector light_scale = exponential(outputs[OUTPUT_LIGHT_SCALE]);
    FloatVector heavy_scale = light_scale * exponential(outputs[OUTPUT_HEAVY_RATIO]);
    FloatVector light_share = 1 / (exponential(outputs[OUTPUT_HEAVY_ODDS]) + 1);
    return (Forecast){
        .mean = clamp_lanes(mean, -MAX_MEAN, MAX_MEAN),
        .spread = heavy_scale + (light_scale - heavy_scale) * light_share,
        .inverse_scales = {[LIGHT] = 1 / light_scale, [HEAVY] = 1 / heavy_scale},
        .light_share = light_share,
        .zero_factor = exponential(outputs[OUTPUT_ZERO_FACTOR]),
        .end_chance = 1 / (exponential(outputs[OUTPUT_GOING_ON_ODDS]) + 1),
    };
}

/* Returns the mass of one of the two distributions that is more than so many scales up. */
INLINE FloatVector tail(FloatVector scales, float linear, float cubic) {
    scales = clamp_lanes(scales, -TAIL_REACH, TAIL_REACH);
    FloatVector log_odds = scales * (scales * scales * cubic + linear);
    return 1 / (exponential(clamp_lanes(log_odds, -MAX_LOG_ODDS, MAX_LOG_ODDS)) + 1);
}

/* Returns the mass that lies more than `distance` above a forecast's mean. */
INLINE FloatVector mass_beyond(const Forecast *forecast, FloatVector distance) {
    FloatVector light = tail(distance * forecast->inverse_scales[LIGHT], 1.5976f, 0.0706f);
    FloatVector heavy = tail(distance * forecast->inverse_scales[HEAVY], 1.7f, 0);
    return heavy + (light - heavy) * forecast->light_share;
}

/* Returns the chance of a yes, given the masses of a yes and of a no. */
INLINE FloatVector chance_of(FloatVector yes, FloatVector no) {
    yes = only_in(yes > 0, yes) + LEAST_MASS;
    no = only_in(no > 0, no) + LEAST_MASS;
    return yes / (yes + no);
}

/* Sets a round's question. */
INLINE void ask(Questions *questions, IntVector is_asked, FloatVector chance) {
    FloatVector probabilities = clamp_lanes(chance * PROBABILITY_ONE, 1, PROBABILITY_ONE - 1);
    questions->probabilities = __builtin_convertvector(probabilities, IntVector);
    questions->is_asked = is_asked;
}

/* Reads the answers of the lanes that were asked, in order. Returns whether there were any. */
static bool read_answers(RangeDecoder *coder, Questions *questions) {
    unsigned asked = 0;
    UNROLLED for (int lane = 0; lane < VECTOR_LANES; lane++) {
        asked |= questions->is_asked[lane] & (1 << lane);
    }
    RangeDecoder cursor = *coder; /* A copy can stay in registers. */
    int answers = 0;
    for (unsigned rest = asked; rest; rest &= rest - 1) {
        int lane = __builtin_ctz(rest);
        answers |= decode_bit(&cursor, questions->probabilities[lane]) << lane;
    }
    *coder = cursor;
    questions->answers = (lane_bits() & answers) != 0;
    return asked;
}

/* Takes the ends of these lanes' blocks, and asks whether the value of each other one is 0. */
static void ask_zeros(Questions *questions, IntVector has_block) {
    const Forecast *forecast = &questions->forecast;
    questions->has_value = has_block & ~questions->answers;
    questions->positive_mass = mass_beyond(forecast, 0.5f - forecast->mean);
    questions->negative_mass = mass_beyond(forecast, 0.5f + forecast->mean);
    FloatVector not_zero = questions->positive_mass + questions->negative_mass;
    ask(questions, questions->has_value,
        chance_of((1 - not_zero) * forecast->zero_factor, not_zero));
}

/* Takes the zeros, and asks whether each other value is negative. */
static void ask_signs(Questions *questions) {
    IntVector is_not_zero = questions->has_value & ~questions->answers;
    questions->low = only_in(is_not_zero, in_every_lane(1));
    ask(questions, is_not_zero, chance_of(questions->negative_mass, questions->positive_mass));
}

/* Asks whether each magnitude that is not yet known reaches a split. The search strides ever
 * further until it overshoots, and then halves. */
static void ask_split(Questions *questions) {
    const Forecast *forecast = &questions->forecast;
    FloatVector low = questions->low;
    FloatVector high = questions->high;
    FloatVector halfway = round_lanes((low + high) * 0.5f - 0.25f);
    questions->split = select_lanes(high > 0, halfway, low + questions->stride);
    FloatVector mass =
        mass_beyond(forecast, questions->split - 0.5f - forecast->mean * questions->sign);
    questions->mass_from_split = mass;
    FloatVector chance =
        chance_of(mass - questions->mass_from_high, questions->mass_from_low - mass);
    ask(questions, (high != low + 1) & (low <= MAX_MAGNITUDE), chance);
}

/* Takes the signs, and asks the first question about the magnitudes. */
static void start_search(Questions *questions) {
    IntVector is_negative = questions->answers;
    questions->sign = select_lanes(is_negative, in_every_lane(-1), in_every_lane(1));
    FloatVector mean = questions->forecast.mean * questions->sign;
    FloatVector expected = only_in(mean > 0, mean) + questions->forecast.spread * 0.5f;
    questions->high = 1 - questions->low; /* A value of 0 is known already. */
    questions->stride = round_lanes(clamp_lanes(expected - 0.5f, 0, MAX_FIRST_STRIDE)) + 1;
    questions->mass_from_low =
        select_lanes(is_negative, questions->negative_mass, questions->positive_mass);
    questions->mass_from_high = in_every_lane(0);
    ask_split(questions);
}

/* Takes the answers about the magnitudes, and asks the next question. */
static void continue_search(Questions *questions) {
    IntVector reaches = questions->answers;
    IntVector falls_short = questions->is_asked & ~reaches;
    FloatVector mass = questions->mass_from_split;
    questions->low = select_lanes(reaches, questions->split, questions->low);
    questions->high = select_lanes(falls_short, questions->split, questions->high);
    questions->mass_from_low = select_lanes(reaches, mass, questions->mass_from_low);
    questions->mass_from_high = select_lanes(falls_short, mass, questions->mass_from_high);
    questions->stride *= 2;
    ask_split(questions);
}

#endif
