/* Decodes the three detail bands of a `photo` level: "2. Six passes" in docs/format-photo.md.
 * `decode_passes`, at the end, is the way in.
 *
 * - A level of the wavelet pyramid has four bands on one grid: LOW, which is known, then ACROSS,
 *   DOWN and DIAGONAL. A *place* is a position on the grid. The planes BEND_X and BEND_Y hold the
 *   low band's second differences, across and down. A *reference* is an earlier picture.
 * - The context model keeps a *state* at each place: integer activations, in which 128 stands for
 *   1. Its networks read a *head* from that state, which is their outputs for one colour.
 * - Each band takes two passes, one for each *phase*, or half of a chequerboard. No place in a pass
 *   depends on another, so the networks run on a whole *run* of places at once, on many threads.
 *   Only the range decoding between them is serial.
 * - A run goes: predict Y, decode Y, predict U and V, decode them, and update the states.
 * - A coefficient is a predicted mean plus a decoded offset, in quantiser steps. The offsets are
 *   trellis-coded: the current *node* of a trellis picks one of two quantisers. One has the even
 *   numbers, and the other has the odd numbers and zero. An offset's *size* is its rank from zero.
 * - `round_to_grid` rounds to a 32nd of a step, so that every machine holds the same coefficient.
 *   `squash` turns one into a network's input: log(1 + |x|) with its sign, as an activation.
 * - A band may be a row or a column smaller than the grid. The places beyond it have no
 *   coefficient, but their states are still updated. */
#include <stdlib.h>

#include "photo_level.h"

/* A run covers this many places of one phase, counting those between the grid's rows. */
#define RUN_LENGTH 16384

/* The trellis starts afresh after this many coefficients, so that the encoder can search in parts.
 */
#define TRELLIS_LENGTH 512

/* A thread is only worth starting for this many places. */
#define PLACES_PER_TASK 512

/* The lengths of a place's row in each array, which are padded to multiples of 16. */
#define SCRATCH_STRIDE 16
#define MAX_LUMA_STRIDE 32
#define CHROMA_STRIDE (2 * CHROMA_HEAD_SIZE)
#define SEEN_STRIDE 32

/* The format fixes these widths. No prior can change them, so they need no check at run time. */
_Static_assert(HEAD_WEIGHTS + MAX_TAPS <= MAX_LUMA_STRIDE, "Y's head must fit its row");
_Static_assert(REFERENCE_PASS_FEATURES + MAX_TAPS <= SCRATCH_STRIDE, "features must fit their row");

/* The networks give a tap's weight in eighths of an activation's unit, and Y's weights in quarters.
 */
#define TAP_WEIGHT_DIVISOR 8.0
#define LUMA_WEIGHT_DIVISOR 4

/* The product of two squashed values is divided by this. */
#define PRODUCT_DIVISOR 256.0

/* A class of scale covers 16 values of the log scale. The first is centred on -512. */
#define SCALE_CLASS_BITS 4
#define SCALE_CLASS_OFFSET 520

/* A known value near a place, from which its coefficient is predicted. */
typedef struct {
    int8_t plane;
    int8_t down;
    int8_t right;
} Tap;

/* The taps of each band, in both its phases. */
static const Tap TAPS[DIAGONAL + 1][FIRST_PHASE_TAPS] = {
    [ACROSS] = {{BEND_X, -1, 0},
                {BEND_X, -1, 1},
                {BEND_X, 0, 0},
                {BEND_X, 0, 1},
                {BEND_X, 1, 0},
                {BEND_X, 1, 1},
                {BEND_Y, 0, 0},
                {BEND_Y, 0, 1}},
    [DOWN] = {{BEND_X, 0, 0},
              {BEND_X, 1, 0},
              {BEND_Y, 0, 0},
              {BEND_Y, 1, 0},
              {ACROSS, 0, 0},
              {ACROSS, 0, -1},
              {ACROSS, 1, 0},
              {ACROSS, 1, -1}},
    [DIAGONAL] = {{ACROSS, -1, 0},
                  {ACROSS, 0, 0},
                  {ACROSS, 1, 0},
                  {DOWN, 0, -1},
                  {DOWN, 0, 0},
                  {DOWN, 0, 1},
                  {BEND_X, 0, 0},
                  {BEND_X, 1, 1}},
};

/* A trellis, by Ungerboeck's two parity-check polynomials. */
typedef struct {
    int node_check; /* It is XORed into the node if the node is odd. */
    int size_check; /* It is XORed into the node if the offset's size is odd. */
} Trellis;

/* The trellises of 1, 8, 32, 256 and 1,024 nodes, in octal as is usual. */
static const Trellis TRELLISES[] = {{0, 0}, {013, 04}, {045, 010}, {0515, 0362}, {02327, 01162}};

/* What is known of the three coefficients at one place. */
typedef struct {
    double linear_prediction[COLOURS]; /* This is from the taps and any reference, in 128ths. */
    double chroma_trust;               /* U and V follow the reference this far, from 0 to 1. */
    float mean[COLOURS];
    float offset[COLOURS];
    uint8_t quantiser[COLOURS];
} Prediction;

/* The features by which the networks are told of one decoded coefficient. */
enum { SEEN_VALUE, SEEN_OFFSET, SEEN_VALUE_MAGNITUDE, SEEN_OFFSET_MAGNITUDE, SEEN_QUANTISER };

/* Some places of one pass. Each has an entry in `places`, and in the arrays that follow it. */
typedef struct {
    const Level *level;
    const PassNetworks *networks;
    int band;
    int tap_count;
    ptrdiff_t tap_offsets[MAX_TAPS]; /* Each leads from a place's low band to a tap, in floats. */
    int luma_stride;

    int count;
    int coded_count; /* This many come first, and lie within the band. */
    int32_t *places;
    Prediction *predictions;
    int16_t *luma_heads;   /* These are the network's outputs for Y. */
    int16_t *chroma_heads; /* These are its outputs for U, and then for V. */
    int16_t *seen;         /* These are the features of what has been decoded. */
} Run;

/* Updates the states of some of a run's places with how the reference differs there: its own
 * coefficient, and how far its taps are from the level's. */
static void tell_reference(const Run *run, int64_t first, int64_t stop, int16_t *scratch) {
    const Level *level = run->level;
    const Photo *photo = level->photo;
    for (int64_t n = first; n < stop; n++) {
        int place = run->places[n];
        int16_t *features = scratch + SCRATCH_STRIDE * (n - first);
        const float *reference = reference_at(level, run->band, place);
        features[0] = squash(photo, reference[0]);
        for (int colour = 0; colour < COLOURS; colour++) {
            features[1 + colour] = squash(photo, fabsf(reference[colour]));
        }
        const float *base = coefficients_at(level, LOW, place);
        const float *reference_base = reference_at(level, LOW, place);
        for (int tap = 0; tap < run->tap_count; tap++) {
            ptrdiff_t offset = run->tap_offsets[tap];
            features[REFERENCE_PASS_FEATURES + tap] =
                squash(photo, fabsf(base[offset] - reference_base[offset]));
        }
    }
    update_states(level, &run->networks->refer, run->places + first, stop - first, scratch);
}

/* Updates the states of some of a run's places from their neighbours' states and their taps' Y. The
 * rest of a row of `scratch` may hold older features, since the network reads only the taps. */
static void tell_taps(const Run *run, int64_t first, int64_t stop, int16_t *scratch) {
    const Level *level = run->level;
    for (int64_t n = first; n < stop; n++) {
        int16_t *features = scratch + SCRATCH_STRIDE * (n - first);
        const float *base = coefficients_at(level, LOW, run->places[n]);
        for (int tap = 0; tap < run->tap_count; tap++) {
            features[tap] = squash(level->photo, base[run->tap_offsets[tap]]);
        }
    }
    update_states(level, &run->networks->block, run->places + first, stop - first, scratch);
}

/* Writes the weighted sum of a place's taps, for each colour. All three use the weights in Y's
 * head. `base` points to the place's low band, in the level's planes or the reference's. */
static inline void weigh_taps(const Run *run, const float *base, const int16_t *luma_head,
                              double sums[COLOURS]) {
    for (int colour = 0; colour < COLOURS; colour++) {
        sums[colour] = 0;
    }
    for (int tap = 0; tap < run->tap_count; tap++) {
        double weight = luma_head[HEAD_WEIGHTS + tap] / TAP_WEIGHT_DIVISOR;
        for (int colour = 0; colour < COLOURS; colour++) {
            sums[colour] += weight * base[run->tap_offsets[tap] + colour];
        }
    }
}

/* Adds to a place's linear prediction the error that the same weights make on the reference, as far
 * as that is trusted. There is one logit of trust for Y, and one for U and V. */
static void follow_reference(const Run *run, int place, const int16_t *luma_head,
                             const int16_t *trust_logits, Prediction *prediction) {
    const Level *level = run->level;
    double luma_trust =
        probability_of_logit(level->photo, trust_logits[0]) / (double)PROBABILITY_ONE;
    prediction->chroma_trust =
        probability_of_logit(level->photo, trust_logits[1]) / (double)PROBABILITY_ONE;
    double predicted[COLOURS];
    weigh_taps(run, reference_at(level, LOW, place), luma_head, predicted);
    const float *reference = reference_at(level, run->band, place);
    for (int colour = 0; colour < COLOURS; colour++) {
        double trust = colour == 0 ? luma_trust : prediction->chroma_trust;
        prediction->linear_prediction[colour] +=
            trust * (ACTIVATION_ONE * (double)reference[colour] - predicted[colour]);
    }
}

/* Returns the part of a mean that a colour's head gives directly, in 128ths of a step. The head
 * gives it as a multiple of the scale (the width) of the distribution that it predicts, so that one
 * range of outputs suits both flat and busy places. */
static inline double direct_mean(const Photo *photo, const int16_t *head) {
    return head[HEAD_SHARE] * scale_of_activation(photo, head[HEAD_SCALE]);
}

/* Finds Y's head and mean, and every colour's linear prediction, for some places of a Run. */
static void predict_luma_task(Work *work, void *context, int64_t first, int64_t stop) {
    const Run *run = context;
    const Level *level = run->level;
    const int32_t *places = run->places + first;
    bool has_reference = level->reference_planes != NULL;
    int16_t *scratch = ALLOCATE(int16_t, SCRATCH_STRIDE * (stop - first));
    if (has_reference) tell_reference(run, first, stop, scratch);
    tell_taps(run, first, stop, scratch);
    read_states(level, &run->networks->luma, places, stop - first, NULL,
                run->luma_heads + first * run->luma_stride);
    if (has_reference) {
        read_states(level, &run->networks->trust, places, stop - first, NULL, scratch);
    }

    for (int64_t n = first; n < stop; n++) {
        const int16_t *head = run->luma_heads + n * run->luma_stride;
        Prediction *prediction = &run->predictions[n];
        *prediction = (Prediction){0};
        weigh_taps(run, coefficients_at(level, LOW, run->places[n]), head,
                   prediction->linear_prediction);
        if (has_reference) {
            follow_reference(run, run->places[n], head, scratch + SCRATCH_STRIDE * (n - first),
                             prediction);
        }
        double mean = prediction->linear_prediction[0] + direct_mean(level->photo, head);
        prediction->mean[0] = round_to_grid(mean / ACTIVATION_ONE);
    }
}

/* Stores one decoded coefficient of a run's entry `n` in its band, and writes its five features,
 * `stride` apart. */
static inline void store_coefficient(const Run *run, int64_t n, int colour, int16_t *features,
                                     int stride) {
    const Level *level = run->level;
    const Prediction *prediction = &run->predictions[n];
    float value = round_to_grid(prediction->mean[colour] + prediction->offset[colour]);
    coefficients_at(level, run->band, run->places[n])[colour] = value;
    int16_t squashed_value = squash(level->photo, value);
    int16_t squashed_offset = squash(level->photo, prediction->offset[colour]);
    features[SEEN_VALUE * stride] = squashed_value;
    features[SEEN_OFFSET * stride] = squashed_offset;
    features[SEEN_VALUE_MAGNITUDE * stride] = (int16_t)abs(squashed_value);
    features[SEEN_OFFSET_MAGNITUDE * stride] = (int16_t)abs(squashed_offset);
    features[SEEN_QUANTISER * stride] = prediction->quantiser[colour] ? ACTIVATION_ONE / 2 : 0;
}

/* Stores the decoded Y of some of a run's places, and writes its features. */
static void store_luma(const Run *run, int64_t first, int64_t stop) {
    for (int64_t n = first; n < min64(stop, run->coded_count); n++) {
        store_coefficient(run, n, 0, run->seen + n * SEEN_STRIDE, 1);
    }
}

/* Stores the decoded U and V of some of a run's places. Their features follow Y's, interleaved, and
 * then come their products with Y. */
static void store_chroma(const Run *run, int64_t first, int64_t stop) {
    for (int64_t n = first; n < min64(stop, run->coded_count); n++) {
        int16_t *luma_features = run->seen + n * SEEN_STRIDE;
        int16_t *products = luma_features + COLOURS * SEEN_FEATURES;
        for (int chroma = 0; chroma < 2; chroma++) {
            int16_t *features = luma_features + SEEN_FEATURES + chroma;
            store_coefficient(run, n, 1 + chroma, features, 2);
            products[chroma] =
                to_activation(luma_features[SEEN_VALUE] * features[SEEN_VALUE] / PRODUCT_DIVISOR);
        }
    }
}

/* Stores Y, and finds the heads and the means of U and V, for some places of a Run. */
static void predict_chroma_task(Work *work, void *context, int64_t first, int64_t stop) {
    (void)work;
    const Run *run = context;
    const Level *level = run->level;
    store_luma(run, first, stop);
    read_states(level, &run->networks->chroma, run->places + first, stop - first,
                run->seen + first * SEEN_STRIDE, run->chroma_heads + first * CHROMA_STRIDE);

    for (int64_t n = first; n < min64(stop, run->coded_count); n++) {
        Prediction *prediction = &run->predictions[n];
        /* As far as chroma follows the reference, it only follows how Y differs from that. */
        double luma = coefficients_at(level, run->band, run->places[n])[0];
        if (level->reference_planes) {
            float reference_luma = reference_at(level, run->band, run->places[n])[0];
            luma = round_to_grid((float)(luma - prediction->chroma_trust * reference_luma));
        }
        for (int colour = 1; colour < COLOURS; colour++) {
            const int16_t *head =
                run->chroma_heads + n * CHROMA_STRIDE + (colour - 1) * CHROMA_HEAD_SIZE;
            double from_luma =
                head[HEAD_WEIGHTS] * luma + head[HEAD_WEIGHTS + 1] * (double)prediction->offset[0];
            double mean = prediction->linear_prediction[colour] + direct_mean(level->photo, head) +
                          from_luma / LUMA_WEIGHT_DIVISOR;
            prediction->mean[colour] = round_to_grid(mean / ACTIVATION_ONE);
        }
    }
}

/* Stores the colours that were decoded last, and tells the states of some places of a Run all that
 * was decoded there. */
static void absorb_task(Work *work, void *context, int64_t first, int64_t stop) {
    (void)work;
    const Run *run = context;
    if (run->level->has_colour) {
        store_chroma(run, first, stop);
    } else {
        store_luma(run, first, stop);
    }
    update_states(run->level, &run->networks->absorb, run->places + first, stop - first,
                  run->seen + first * SEEN_STRIDE);
}

/* Decodes the size of an offset that is not 0: whether it is 1, and if not, a group of sizes in
 * unary and then a size within that. */
static int64_t decode_size(const Photo *photo, RangeDecoder *coder, const int16_t *head,
                           int quantiser) {
    if (decode_bit(coder, probability_of_logit(photo, head[HEAD_ONE_LOGITS + quantiser]))) return 1;
    int64_t scale_class =
        clamp64((head[HEAD_SCALE] + SCALE_CLASS_OFFSET) >> SCALE_CLASS_BITS, 0, SCALE_CLASSES - 1);
    const uint16_t *beyond_group = photo->beyond_group[scale_class][quantiser];
    int group_bits = photo->group_bits[scale_class];
    int64_t group = 0;
    while (group < UNARY_GROUPS && decode_bit(coder, beyond_group[group])) {
        group++;
    }
    if (group == UNARY_GROUPS) group += decode_golomb(coder);
    return 2 + (group << group_bits) + decode_bits(coder, group_bits);
}

/* Decodes one colour's offsets at all a run's places within the band. Its heads lie `stride` apart.
 * From where a cut stream runs out, the offsets stay 0. */
static void decode_offsets(Work *work, const Run *run, int colour, const int16_t *heads,
                           int stride) {
    const Photo *photo = run->level->photo;
    RangeDecoder *coder = run->level->coder;
    Trellis trellis = TRELLISES[run->level->trellis];
    int node = 0;
    for (int n = 0; n < run->coded_count; n++) {
        const int16_t *head = heads + n * stride;
        if (n % TRELLIS_LENGTH == 0) node = 0;
        int quantiser = node & 1;
        int64_t size = 0;
        int64_t offset = 0;
        bool is_zero =
            decode_bit(coder, probability_of_logit(photo, head[HEAD_ZERO_LOGITS + quantiser]));
        if (!is_zero) {
            bool is_negative = decode_bit(coder, PROBABILITY_ONE / 2);
            size = decode_size(photo, coder, head, quantiser);
            offset = is_negative ? quantiser - 2 * size : 2 * size - quantiser;
        }
        if (has_run_out(coder)) break;
        run->predictions[n].offset[colour] = (float)offset;
        run->predictions[n].quantiser[colour] = (uint8_t)quantiser;

        if (quantiser) node ^= trellis.node_check;
        if (size & 1) node ^= trellis.size_check;
        node >>= 1;
    }
    check_range_decoder(work, coder);
}

/* Appends to a run the places that it covers and that are not skipped: either those within the
 * band, or those beyond it. It covers every second place from `start`, which counts from the grid's
 * origin. The pitch, or distance from one row to the next, is always odd, so those places are one
 * phase of the chequerboard. */
static void list_places(Run *run, int start, bool within_band) {
    const Level *level = run->level;
    int rows = band_rows(level, run->band);
    int columns = band_columns(level, run->band);
    int stop = start + 2 * RUN_LENGTH;
    int count = run->count;
    for (int y = start / level->pitch; y < level->rows && y * level->pitch < stop; y++) {
        int row_start = y * level->pitch;
        int first_x = start > row_start ? start - row_start : (row_start - start) % 2;
        int stop_x = (int)min64(level->columns, stop - row_start);
        for (int x = first_x; x < stop_x; x += 2) {
            int place = place_at(level, y, x);
            bool is_within = y < rows && x < columns;
            if (is_within == within_band && !level->is_skipped[place]) {
                run->places[count] = place;
                count++;
            }
        }
    }
    run->count = count;
}

/* Decodes all three colours of the run that covers every second place from `start`. */
static void decode_run(Work *work, Run *run, int start) {
    run->count = 0;
    list_places(run, start, true);
    run->coded_count = run->count;
    list_places(run, start, false);
    memset(run->seen, 0, sizeof *run->seen * SEEN_STRIDE * (size_t)run->count);

    run_in_parallel(work, run->count, PLACES_PER_TASK, predict_luma_task, run);
    decode_offsets(work, run, 0, run->luma_heads, run->luma_stride);
    if (run->level->has_colour) {
        run_in_parallel(work, run->count, PLACES_PER_TASK, predict_chroma_task, run);
        decode_offsets(work, run, 1, run->chroma_heads, CHROMA_STRIDE);
        decode_offsets(work, run, 2, run->chroma_heads + CHROMA_HEAD_SIZE, CHROMA_STRIDE);
    }
    run_in_parallel(work, run->count, PLACES_PER_TASK, absorb_task, run);
}

/* Gives a run the band, the networks and the taps of a pass. */
static void start_pass(Run *run, int pass) {
    const Level *level = run->level;
    run->networks = &level->tier->passes[pass];
    run->band = ACROSS + pass / PHASES;
    run->tap_count = tap_count_of_pass(pass);
    run->luma_stride = run->networks->luma.layers[0].width;
    for (int n = 0; n < FIRST_PHASE_TAPS; n++) {
        Tap tap = TAPS[run->band][n];
        run->tap_offsets[n] = plane_offset(level, tap.plane, tap.down * level->pitch + tap.right);
    }
    /* The other taps are the four neighbours in the band itself, which the first phase decoded. */
    for (int n = FIRST_PHASE_TAPS; n < MAX_TAPS; n++) {
        int neighbour = (int)level->cross_offsets[1 + n - FIRST_PHASE_TAPS];
        run->tap_offsets[n] = plane_offset(level, run->band, neighbour);
    }
}

/* Decodes a level's three detail bands, at the places that are not skipped. */
void decode_passes(Work *work, const Level *level) {
    void *mark = mark_memory(work);
    int64_t capacity = min64(RUN_LENGTH, level->place_count / 2);
    Run run = {.level = level};
    run.places = ALLOCATE(int32_t, capacity);
    run.predictions = ALLOCATE(Prediction, capacity);
    run.luma_heads = ALLOCATE(int16_t, MAX_LUMA_STRIDE * capacity);
    run.chroma_heads = ALLOCATE(int16_t, CHROMA_STRIDE * capacity);
    run.seen = ALLOCATE(int16_t, SEEN_STRIDE * capacity);
    for (int pass = 0; pass < PASS_COUNT; pass++) {
        start_pass(&run, pass);
        for (int start = pass % PHASES; start < level->rows * level->pitch;
             start += 2 * RUN_LENGTH) {
            decode_run(work, &run, start);
        }
    }
    release_since(work, mark);
}
