/* Decodes codes by the fast method: "Lanes" in docs/format-exact.md. `decode_lanes`, at the end, is
 * the way in, and exact_lanes.h explains the words.
 *
 * Each step is a loop over one wavefront with no branch in it, so that the compiler makes it vector
 * code. Vectors run across the codes and never along a sum, so every width gives the same bits.
 * On x86 this file is also compiled for AVX2 and for AVX-512. */
#include "exact_lanes.h"

#include "vectors.h"

#define SLOPE 2
#define MARGIN 3 /* No neighbour lies more rows away than this. */
#define REACH 6  /* No neighbour lies more wavefronts away than this. */
#define SOURCE_COUNT (1 + MAX_REFERENCES)

#define MAX_INPUTS 26
#define WEIGHT_UNIT 256
#define MAX_WEIGHT (1 << 13)
#define MAX_THRESHOLD (1 << 24)

#define SEGMENT_CODES (1 << 18)
/* After so many of a tile's codes, only every third wavefront is counted. */
#define ALL_COUNTED (1 << 16)
#define COUNTED_STRIDE 3

#define IMPOSSIBLE_PREDICTORS "its predictors are impossible"

/* A neighbour's offset. */
typedef struct {
    int down;
    int right;
} Tap;

static const Tap HERE = {0, 0};
static const Tap LEFT = {0, -1};
static const Tap ABOVE = {-1, 0};
static const Tap CORNER = {-1, -1};
static const Tap ABOVE_RIGHT = {-1, 1};
static const Tap FAR_LEFT = {0, -2};
static const Tap FAR_ABOVE = {-2, 0};

static const Tap PLANE_TAPS[] = {{-1, 0},  {-1, -1}, {-1, 1},  {0, -2}, {-2, 0}, {-2, 1},
                                 {-1, -2}, {-2, -1}, {-2, -2}, {0, -3}, {-3, 0}};
static const Tap REFERENCE_TAPS[] = {{0, -1}, {-1, 0}, {-1, -1}, {-1, 1},
                                     {0, -2}, {-2, 0}, {0, 1},   {1, 0}};
/* The three rings of errors that make the spread have 2, 4 and 8 of these. */
static const Tap ERROR_TAPS[] = {{0, -1},  {-1, 0}, {-1, -1}, {-1, 1}, {0, -2}, {-2, 0},  {-1, -2},
                                 {-2, -1}, {-2, 1}, {-2, 2},  {0, -3}, {-3, 0}, {-2, -2}, {-2, 3}};
static const int INPUTS_BY_REFERENCES[SOURCE_COUNT] = {11, 19, 23, MAX_INPUTS};

/* The weights and settings that some planes are predicted with. */
typedef struct {
    int reference_count;
    bool has_copies;
    float threshold; /* The second set of weights is for activities above this. */
    float weights[2][MAX_INPUTS];
} Predictor;

/* What is known of each code of the wavefront that is being decoded, from its top row down. */
typedef struct {
    float *activities;
    float *means;
    float *spreads;
    float *values; /* These two are then copied into the plane. */
    float *errors;
    int32_t *patterns;
    int32_t *copies;
    int32_t *contexts;
    int32_t *tokens;
    int32_t *folded;
} Front;

/* A tile, as it is being decoded. */
typedef struct {
    const Codes *codes;
    int rows;
    int columns;
    int wavefront_count;
    int64_t *origins; /* Row y of wavefront t lies at origins[t] + y in a slot. */
    int64_t slot_size;
    int64_t slot_count;
    float *slots; /* Each has a plane's values and then its errors. A new plane takes the oldest. */
    /* Whether each row has yet differed from the one above, and each column from the one before. */
    bool *changed_rows;
    bool *changed_columns;
    int64_t decoded_count;
    Front front;
    SymbolReader reader;
} Tile;

/* One wavefront of one plane. Source 0 is the plane itself, and the others are its references. */
typedef struct {
    const Predictor *predictor;
    float *sources[SOURCE_COUNT];
    int number;
    int first_row;
    int length;
} Wavefront;

/* Sets the rows that a wavefront has, from its number. */
static void set_rows(const Tile *tile, Wavefront *wavefront) {
    int number = wavefront->number;
    wavefront->first_row = (int)max64(floor_div(number - tile->columns, SLOPE) + 1, 0);
    wavefront->length = (int)min64(number / SLOPE + 1, tile->rows) - wavefront->first_row;
}

/* Returns the values of one neighbour of all a wavefront's codes, in one source. */
INLINE float *values_at(const Tile *tile, const Wavefront *wavefront, int source, Tap tap) {
    int64_t origin = tile->origins[wavefront->number + tap.right + SLOPE * tap.down];
    return wavefront->sources[source] + (origin + wavefront->first_row + tap.down);
}

/* Returns the errors of one neighbour of all a wavefront's codes, in one source. */
INLINE float *errors_at(const Tile *tile, const Wavefront *wavefront, int source, Tap tap) {
    return values_at(tile, wavefront, source, tap) + tile->slot_size;
}

/* Sets each activity, which is how much the nearest neighbours differ. */
static void set_activities(const Tile *tile, const Wavefront *wavefront,
                           float *restrict activities) {
    const float *left = values_at(tile, wavefront, 0, LEFT);
    const float *above = values_at(tile, wavefront, 0, ABOVE);
    const float *corner = values_at(tile, wavefront, 0, CORNER);
    const float *above_right = values_at(tile, wavefront, 0, ABOVE_RIGHT);
    const float *far_left = values_at(tile, wavefront, 0, FAR_LEFT);
    const float *far_above = values_at(tile, wavefront, 0, FAR_ABOVE);
    for (int n = 0; n < wavefront->length; n++) {
        activities[n] = fabsf(left[n] - corner[n]) + fabsf(above[n] - corner[n]) +
                        fabsf(above[n] - above_right[n]) + fabsf(left[n] - far_left[n]) +
                        fabsf(above[n] - far_above[n]);
    }
}

/* Adds one source's weighted inputs to the means, which for source 0 start as the base. It is
 * inlined with `source` as a constant, so that its loop over the taps is unrolled. */
INLINE void add_source(const Tile *tile, const Wavefront *wavefront, int source,
                       float *restrict means) {
    const Predictor *predictor = wavefront->predictor;
    int first_input = source ? INPUTS_BY_REFERENCES[source - 1] : 0;
    int tap_count = INPUTS_BY_REFERENCES[source] - first_input;
    const float *neighbours[MAX_INPUTS];
    float calm_weights[MAX_INPUTS];
    float active_weights[MAX_INPUTS];
    for (int tap = 0; tap < tap_count; tap++) {
        Tap offset = source ? REFERENCE_TAPS[tap] : PLANE_TAPS[tap];
        neighbours[tap] = values_at(tile, wavefront, source, offset);
        calm_weights[tap] = predictor->weights[0][first_input + tap];
        active_weights[tap] = predictor->weights[1][first_input + tap];
    }
    const float *here = values_at(tile, wavefront, source, HERE);
    const float *left = values_at(tile, wavefront, 0, LEFT);
    const float *above = values_at(tile, wavefront, 0, ABOVE);
    const float *activities = tile->front.activities;
    float threshold = predictor->threshold;
    for (int n = 0; n < wavefront->length; n++) {
        float base = source ? here[n] : (left[n] + above[n]) * 0.5f;
        float calm_sum = 0;
        float active_sum = 0;
        for (int tap = 0; tap < tap_count; tap++) {
            float input = neighbours[tap][n] - base;
            calm_sum += calm_weights[tap] * input;
            active_sum += active_weights[tap] * input;
        }
        means[n] = (source ? means[n] : base) + (activities[n] > threshold ? active_sum : calm_sum);
    }
}

/* Sets each mean, which is not yet clamped. */
static void set_means(const Tile *tile, const Wavefront *wavefront, float *restrict means) {
    int reference_count = wavefront->predictor->reference_count;
    add_source(tile, wavefront, 0, means);
    if (reference_count >= 1) add_source(tile, wavefront, 1, means);
    if (reference_count >= 2) add_source(tile, wavefront, 2, means);
    if (reference_count >= 3) add_source(tile, wavefront, 3, means);
}

/* Sets each spread, which is the size that the error is expected to have. */
static void set_spreads(const Tile *tile, const Wavefront *wavefront, float *restrict spreads) {
    const float *r[sizeof ERROR_TAPS / sizeof *ERROR_TAPS];
    for (size_t tap = 0; tap < sizeof ERROR_TAPS / sizeof *ERROR_TAPS; tap++) {
        r[tap] = errors_at(tile, wavefront, 0, ERROR_TAPS[tap]);
    }
    const float *activities = tile->front.activities;
    for (int n = 0; n < wavefront->length; n++) {
        float near = r[0][n] + r[1][n];
        float middle = r[2][n] + r[3][n] + r[4][n] + r[5][n];
        float far =
            r[6][n] + r[7][n] + r[8][n] + r[9][n] + r[10][n] + r[11][n] + r[12][n] + r[13][n];
        spreads[n] =
            activities[n] * (1.0f / 128) + near * 0.25f + middle * 0.125f + far * 0.046875f;
    }
    if (wavefront->predictor->reference_count == 0) return;
    const float *in_reference = errors_at(tile, wavefront, 1, HERE);
    for (int n = 0; n < wavefront->length; n++) {
        spreads[n] = spreads[n] * 0.8125f + in_reference[n] * 0.125f;
    }
}

/* Rounds a mean to the nearest integer, and a tie to the even one. It may be as large as 2^22. */
static inline float centre_of(float mean) {
    return (mean + 0x1p23f) - 0x1p23f;
}

/* Clamps each mean to the codes' range, and sets the context of its token. */
static void set_contexts(const Tile *tile, int length, float *restrict means,
                         int32_t *restrict contexts) {
    const float *spreads = tile->front.spreads;
    float top = (float)tile->codes->max_code;
    float per_step = 1.0f / (float)code_step(tile->codes);
    for (int n = 0; n < length; n++) {
        float mean = clampf(means[n], 0, top);
        float in_sixteenths = spreads[n] * per_step * 16 + 1;
        int32_t float_bits;
        memcpy(&float_bits, &in_sixteenths, sizeof float_bits);
        int32_t level = (float_bits >> 21) - 4 * 127; /* It is the exponent and two more bits. */
        level = level < LEVEL_COUNT ? level : LEVEL_COUNT - 1;
        int32_t fraction = (int32_t)(fabsf(mean - centre_of(mean)) * per_step * 8);
        fraction = fraction < FRACTION_COUNT ? fraction : FRACTION_COUNT - 1;
        means[n] = mean;
        int32_t quarters = (int32_t)(mean * 4);
        int32_t coarse = FIRST_LEVEL + level * FRACTION_COUNT;
        int32_t fine =
            quarters < DARK_QUARTERS ? level * DARK_QUARTERS + quarters : coarse + fraction;
        contexts[n] = level < FINE_LEVELS ? fine : coarse;
    }
}

/* Adds `bit` to each pattern whose two neighbours are equal. */
static void add_equality(int32_t *restrict patterns, int length, const float *first,
                         const float *second, int bit) {
    for (int n = 0; n < length; n++) {
        patterns[n] += first[n] == second[n] ? bit : 0;
    }
}

/* Sets each pattern, which is the context of a copy. */
static void set_patterns(const Tile *tile, const Wavefront *wavefront, int32_t *patterns) {
    const Tap pairs[][2] = {{LEFT, CORNER},     {ABOVE, CORNER},    {ABOVE, ABOVE_RIGHT},
                            {LEFT, FAR_LEFT},   {ABOVE, FAR_ABOVE}, {LEFT, ABOVE},
                            {CORNER, {-1, -2}}, {CORNER, {-2, -1}}, {ABOVE_RIGHT, {-2, 1}}};
    int length = wavefront->length;
    bool has_reference = wavefront->predictor->reference_count > 0;
    for (int n = 0; n < length; n++) {
        int y = wavefront->first_row + n;
        int has_changed =
            tile->changed_rows[y] & tile->changed_columns[wavefront->number - SLOPE * y];
        patterns[n] = FIRST_PATTERN + 512 * has_reference + 1024 * has_changed;
    }
    for (int pair = 0; pair < (has_reference ? 6 : 9); pair++) {
        add_equality(patterns, length, values_at(tile, wavefront, 0, pairs[pair][0]),
                     values_at(tile, wavefront, 0, pairs[pair][1]), 1 << pair);
    }
    if (!has_reference) return;
    const float *here = values_at(tile, wavefront, 1, HERE);
    const float *left = values_at(tile, wavefront, 1, LEFT);
    add_equality(patterns, length, here, left, 64);
    add_equality(patterns, length, here, values_at(tile, wavefront, 1, ABOVE), 128);
    add_equality(patterns, length, values_at(tile, wavefront, 0, LEFT), left, 256);
}

/* Sets each value and its error, from its mean and its folded error. */
static void unfold(const Tile *tile, int length, float *restrict values, float *restrict errors) {
    const float *means = tile->front.means;
    const int32_t *folded = tile->front.folded;
    float top = (float)tile->codes->max_code;
    float step = (float)code_step(tile->codes);
    for (int n = 0; n < length; n++) {
        float centre = centre_of(means[n]);
        float size = (float)((folded[n] + 1) >> 1) * step;
        float distance = folded[n] & 1 ? size : -size;
        values[n] = clampf(centre + (means[n] < centre ? -distance : distance), 0, top);
        errors[n] = fabsf(values[n] - means[n]);
    }
}

/* Gives each copy its candidate's value and error, and notes the rows and columns that change. */
static void take_copies(Tile *tile, const Wavefront *wavefront) {
    const Front *front = &tile->front;
    bool has_reference = wavefront->predictor->reference_count > 0;
    const float *left = values_at(tile, wavefront, 0, LEFT);
    const float *above = values_at(tile, wavefront, 0, ABOVE);
    const float *candidates[CANDIDATE_COUNT] = {
        left, above, values_at(tile, wavefront, 0, ABOVE_RIGHT),
        has_reference ? values_at(tile, wavefront, 1, HERE)
                      : values_at(tile, wavefront, 0, CORNER)};
    for (int n = 0; n < wavefront->length; n++) {
        if (front->copies[n] < CANDIDATE_COUNT) {
            front->values[n] = candidates[front->copies[n]][n];
            front->errors[n] = candidates[front->copies[n]][n + tile->slot_size];
        }
        int y = wavefront->first_row + n;
        tile->changed_rows[y] |= front->values[n] != above[n];
        tile->changed_columns[wavefront->number - SLOPE * y] |= front->values[n] != left[n];
    }
}

/* Copies a wavefront's values or errors into their plane, and repeats their ends in its margins. */
static void hold(float *held, const float *numbers, int length) {
    memcpy(held, numbers, sizeof *numbers * (size_t)length);
    for (int distance = 1; distance <= MARGIN; distance++) {
        held[-distance] = numbers[0];
        held[length - 1 + distance] = numbers[length - 1];
    }
}

/* Decodes one wavefront into its plane's slot. */
static void decode_wavefront(Work *work, Tile *tile, const Wavefront *wavefront) {
    const Front *front = &tile->front;
    SymbolReader *reader = &tile->reader;
    int length = wavefront->length;
    bool has_copies = wavefront->predictor->has_copies;
    set_activities(tile, wavefront, front->activities);
    set_means(tile, wavefront, front->means);
    set_spreads(tile, wavefront, front->spreads);
    set_contexts(tile, length, front->means, front->contexts);
    if (has_copies) {
        set_patterns(tile, wavefront, front->patterns);
        read_symbols(reader, front->patterns, front->copies, length);
        for (int n = 0; n < length; n++) {
            if (front->copies[n] < CANDIDATE_COUNT) front->contexts[n] = NO_CONTEXT;
        }
    }
    read_symbols(reader, front->contexts, front->tokens, length);
    if (tile->decoded_count < ALL_COUNTED || wavefront->number % COUNTED_STRIDE == 0) {
        if (has_copies) count_symbols(reader->contexts, front->patterns, front->copies, length);
        count_symbols(reader->contexts, front->contexts, front->tokens, length);
    }
    read_folded(work, reader, front->contexts, front->tokens, front->folded, length);
    unfold(tile, length, front->values, front->errors);
    if (has_copies) take_copies(tile, wavefront);
    hold(values_at(tile, wavefront, 0, HERE), front->values, length);
    hold(errors_at(tile, wavefront, 0, HERE), front->errors, length);
    tile->decoded_count += length;
}

/* Returns the slot that holds a plane. */
static float *slot_of(const Tile *tile, int64_t plane) {
    return tile->slots + 2 * (plane % tile->slot_count) * tile->slot_size;
}

/* Decodes one plane into its slot, and then copies it into the codes. */
static void decode_plane(Work *work, Tile *tile, int64_t plane, const Predictor *predictor) {
    const Codes *codes = tile->codes;
    float *slot = slot_of(tile, plane);
    Wavefront wavefront = {.predictor = predictor, .sources = {slot}};
    References references = references_of(codes, plane);
    for (int n = 0; n < MAX_REFERENCES; n++) {
        /* The first reference stands in for any that is lacking. The first plane reads none. */
        int64_t distance = references.distances[n < references.count ? n : 0];
        wavefront.sources[1 + n] = slot_of(tile, plane - distance);
    }
    for (int n = 0; n <= 2 * MARGIN; n++) {
        slot[n] = (float)(codes->max_code / 2);
        slot[tile->slot_size + n] = (float)(codes->max_code / 4);
    }
    memset(tile->changed_rows, 0, (size_t)tile->rows);
    memset(tile->changed_columns, 0, (size_t)tile->columns);

    for (; wavefront.number < tile->wavefront_count; wavefront.number++) {
        set_rows(tile, &wavefront);
        decode_wavefront(work, tile, &wavefront);
    }

    int32_t *output = plane_start(codes, plane);
    for (int64_t y = 0; y < tile->rows; y++) {
        const int64_t *origins = tile->origins + SLOPE * y;
        for (int64_t x = 0; x < tile->columns; x++) {
            output[(y * tile->columns + x) * codes->channels] = (int32_t)slot[origins[x] + y];
        }
    }
}

/* Returns the number of a plane's predictor, which its channel keeps for `span` cycles. */
static int64_t predictor_number(const Codes *codes, int64_t plane, int64_t span) {
    int64_t cycle = cycle_length(codes);
    return ceil_div(plane / cycle, span) * cycle + plane % cycle;
}

/* Reads one predictor from the front of `*input`. */
static void read_predictor(Work *work, Bytes *input, Predictor *predictor) {
    int header = read_varint_up_to(work, input, 8 * MAX_THRESHOLD + 7);
    predictor->reference_count = header % 4;
    predictor->has_copies = header & 4;
    predictor->threshold = (float)(header / 8);
    for (int set = 0; set < (header / 8 ? 2 : 1); set++) {
        for (int input_number = 0; input_number < INPUTS_BY_REFERENCES[header % 4];
             input_number++) {
            int folded = read_varint_up_to(work, input, 2 * MAX_WEIGHT);
            float weight = (float)(folded % 2 ? (folded + 1) / 2 : -folded / 2) / WEIGHT_UNIT;
            /* The first set is the second too, unless that follows. */
            predictor->weights[set][input_number] = weight;
            predictor->weights[1][input_number] = weight;
        }
    }
}

/* Returns the `count` predictors that are all of `data`. */
static const Predictor *read_predictors(Work *work, Bytes data, int64_t count) {
    /* This refuses a few bytes that ask for room for millions of predictors. */
    if ((uint64_t)count > data.size / (size_t)INPUTS_BY_REFERENCES[0]) {
        fail_damaged(work, IMPOSSIBLE_PREDICTORS);
    }
    Predictor *predictors = ALLOCATE(Predictor, count);
    for (int64_t n = 0; n < count; n++) {
        read_predictor(work, &data, &predictors[n]);
    }
    if (data.size || predictors[0].reference_count) fail_damaged(work, IMPOSSIBLE_PREDICTORS);
    return predictors;
}

/* Returns room for wavefronts of up to this length. */
static Front new_front(Work *work, int64_t length) {
    return (Front){
        .activities = ALLOCATE(float, length),
        .means = ALLOCATE(float, length),
        .spreads = ALLOCATE(float, length),
        .values = ALLOCATE(float, length),
        .errors = ALLOCATE(float, length),
        .patterns = ALLOCATE(int32_t, length),
        .copies = ALLOCATE(int32_t, length),
        .contexts = ALLOCATE(int32_t, length),
        .tokens = ALLOCATE(int32_t, length),
        .folded = ALLOCATE(int32_t, length),
    };
}

/* Sets where each wavefront lies in a slot, and the slots' size. A wavefront before the first or
 * after the last is that nearest one. */
static void lay_out_slots(Work *work, Tile *tile) {
    int last = tile->wavefront_count - 1;
    tile->origins = ALLOCATE(int64_t, tile->wavefront_count + 2 * REACH) + REACH;
    for (Wavefront wavefront = {0}; wavefront.number <= last; wavefront.number++) {
        set_rows(tile, &wavefront);
        tile->origins[wavefront.number] = tile->slot_size + MARGIN - wavefront.first_row;
        tile->slot_size += wavefront.length + 2 * MARGIN;
    }
    for (int outside = 1; outside <= REACH; outside++) {
        tile->origins[-outside] = tile->origins[0];
        tile->origins[last + outside] = tile->origins[last];
    }
}

/* Returns a tile of which nothing is decoded, without its entropy decoder. */
static Tile new_tile(Work *work, const Codes *codes) {
    if (max64(codes->rows, codes->columns) > MAX_TILE_SAMPLES) {
        fail_damaged(work, UNSUITABLE_METHOD);
    }
    bool is_one_column = codes->columns == 1; /* It is decoded as one row. */
    Tile tile = {
        .codes = codes,
        .rows = is_one_column ? 1 : (int)codes->rows,
        .columns = (int)(is_one_column ? codes->rows : codes->columns),
        .slot_count = min64(codes->slices * codes->channels, held_plane_count(codes)),
    };
    tile.wavefront_count = tile.columns + SLOPE * (tile.rows - 1);
    lay_out_slots(work, &tile);
    tile.slots = ALLOCATE(float, 2 * tile.slot_count * tile.slot_size);
    tile.changed_rows = ALLOCATE(bool, tile.rows);
    tile.changed_columns = ALLOCATE(bool, tile.columns);
    tile.front = new_front(work, min64(tile.rows, tile.columns));
    return tile;
}

/* Fills in the codes' values, segment by segment. */
void FOR_THIS_BUILD(decode_wavefronts)(Work *work, Bytes data, const Codes *codes) {
    int64_t header = read_varint(work, &data);
    int64_t span = header / 8 + 1;
    int state_count = 1 << (header % 8);
    if (state_count > MAX_STATES) fail_damaged(work, "its coded samples are impossible");

    /* The last cycle may be short, and the one before it may then have the highest number. */
    int64_t plane_count = codes->slices * codes->channels;
    int64_t predictor_count = 0;
    for (int64_t plane = max64(plane_count - cycle_length(codes), 0); plane < plane_count;
         plane++) {
        predictor_count = max64(predictor_count, predictor_number(codes, plane, span) + 1);
    }
    const Predictor *predictors = read_predictors(work, read_framed(work, &data), predictor_count);
    bool has_copies = false;
    for (int64_t n = 0; n < predictor_count; n++) {
        has_copies |= predictors[n].has_copies;
    }

    Tile tile = new_tile(work, codes);
    int max_index = (codes->max_code + codes->max_error) / code_step(codes);
    tile.reader = (SymbolReader){
        .contexts = new_contexts(work, has_copies),
        .state_count = state_count,
        .max_bits = bit_length(2 * (uint64_t)max_index),
    };
    int64_t segment_planes = ceil_div(SEGMENT_CODES, codes->rows * codes->columns);
    for (int64_t first = 0; first < plane_count; first += segment_planes) {
        start_segment(work, &tile.reader, &data);
        for (int64_t plane = first; plane < min64(first + segment_planes, plane_count); plane++) {
            decode_plane(work, &tile, plane, &predictors[predictor_number(codes, plane, span)]);
        }
        finish_segment(work, &tile.reader);
    }
    if (data.size) fail_damaged(work, "it has bytes left over");
}

#ifndef WIDE_KERNELS

/* Fills in the codes' values, with the widest build that the processor can run. */
void decode_lanes(Work *work, Bytes data, const Codes *codes) {
    DECLARE_WIDE_BUILDS(decode_wavefronts);
    (*WIDEST_BUILD(decode_wavefronts))(work, data, codes);
}

#endif
