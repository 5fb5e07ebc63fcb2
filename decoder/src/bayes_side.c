/* Decodes a `bayes` payload as far as its weights: "Side information" and "The field's weights" in
 * docs/format-bayes.md. `decode_field`, at the end, is the way in.
 *
 * - The side information is range coded. All it does is give each weight a log variance, which is
 *   both its prior and its share of the bits.
 * - No length marks the end of the side information. The range decoder's own state says at which
 *   bit it ended, and the messages start at the very next.
 * - The field's message takes whatever bits are left. */
#include "bayes_parts.h"

/* The first fields have these many bits. The field's message has a state of 10 to 20 bits. */
#define NOISE_INDEX_BITS 8
#define STATE_LENGTH_BITS 4
#define MIN_STATE_BITS 10
#define MAX_STATE_BITS 20

/* A symbol's count gains this much each time that it is decoded. */
#define COUNT_INCREMENT 256

/* The depths from this one on share their counts of scales. */
#define LAST_DISTINCT_DEPTH 2

/* A plane's average has a fixed scale. */
#define LUMA_AVERAGE_SCALE 25
#define CHROMA_AVERAGE_SCALE 21

/* A log variance rises by 8 when the variance doubles, and a raise of 1 doubles the deviation. */
#define DOUBLED_VARIANCE 8
#define DOUBLED_DEVIATION 16

/* A coarse weight's log variance falls by this much each time that its squared frequency doubles.
 */
#define FREQUENCY_SLOPE 9

/* The first place of a coarse block has no weight, since the next depth holds its mean. */
#define NO_WEIGHT INT16_MIN

/* A spike raises one weight that is far larger than its tile's profile expects. */
#define MAX_SPIKES_PER_BYTE 4
#define SPIKE_ORDER_BITS 5
#define MIN_SPIKE_RAISE 2
#define MAX_SPIKE_RAISE 32

/* The tiles' weights are cut into messages of this many slots. */
#define SEGMENT_SLOTS (1 << 18)

/* Decodes a symbol bit by bit, from its highest, with the probabilities that its values' counts
 * give. It then adds to the count of the value that it found. */
static int decode_counted_symbol(RangeDecoder *coder, int64_t *counts, int value_count) {
    int symbol = 0;
    int bit_count = bit_length((uint64_t)value_count - 1);
    for (int bit = (1 << bit_count) / 2; bit > 0; bit /= 2) {
        int middle = symbol + bit;
        if (middle >= value_count) continue;
        int stop = (int)min64(middle + bit, value_count);
        int64_t zeros = 0;
        int64_t ones = 0;
        for (int value = symbol; value < middle; value++) {
            zeros += counts[value];
        }
        for (int value = middle; value < stop; value++) {
            ones += counts[value];
        }
        if (decode_weighted_bit(coder, ones, zeros + ones)) symbol = middle;
    }
    counts[symbol] += COUNT_INCREMENT;
    return symbol;
}

/* Returns the mean rank of the symbols to the left of (y, x) and above it, rounded up. A missing
 * one takes the other's. If `ranks` is NULL, a symbol is its own rank. */
static int mean_rank_of_neighbours(const uint16_t *grid, int columns, int y, int x,
                                   const uint8_t *ranks) {
    if (y == 0 && x == 0) return 0;
    const uint16_t *here = grid + y * columns + x;
    int left = x > 0 ? here[-1] : here[-columns];
    int above = y > 0 ? here[-columns] : left;
    if (ranks) return (ranks[left] + ranks[above] + 1) / 2;
    return (left + above + 1) / 2;
}

/* Decodes a grid of symbols with a fresh copy of a table's counts, and returns it in new memory.
 * `givens` has the table's first index for each cell, or is NULL if that is always 0. */
static uint16_t *decode_grid(Work *work, RangeDecoder *coder, const CountTable *table, int rows,
                             int columns, const uint16_t *givens, const uint8_t *ranks) {
    uint16_t *grid = ALLOCATE(uint16_t, rows * columns);
    int64_t table_size = (int64_t)table->givens * table->nears * table->values;
    int64_t *counts = ALLOCATE(int64_t, table_size);
    for (int64_t n = 0; n < table_size; n++) {
        counts[n] = max64(table->counts[n], 1);
    }
    for (int y = 0; y < rows; y++) {
        for (int x = 0; x < columns; x++) {
            int cell = y * columns + x;
            int64_t given = givens ? givens[cell] : 0;
            int near = table->nears > 1 ? mean_rank_of_neighbours(grid, columns, y, x, ranks) : 0;
            int64_t *row = counts + (given * table->nears + near) * table->values;
            grid[cell] = (uint16_t)decode_counted_symbol(coder, row, table->values);
        }
        check_range_decoder(work, coder);
    }
    release(work, counts);
    return grid;
}

/* Decodes one kind of symbol for all the field's tiles, by its counts. */
static void decode_tile_grid(Work *work, RangeDecoder *coder, Field *field, SymbolKind kind,
                             const uint16_t *givens) {
    const CountTable *table = &field->bayes->symbol_counts[kind];
    field->symbols[kind] =
        decode_grid(work, coder, table, field->tile_rows, field->tile_columns, givens, NULL);
}

/* Decodes the tiles' symbols by adaptive counts, a whole grid of each kind at a time. */
static void decode_symbols_by_counts(Work *work, RangeDecoder *coder, Field *field) {
    const Bayes *bayes = field->bayes;
    const uint16_t *classes = decode_grid(work, coder, &bayes->class_counts, field->tile_rows,
                                          field->tile_columns, NULL, bayes->activities);
    uint16_t *half_activities = ALLOCATE(uint16_t, tile_count(field));
    for (int tile = 0; tile < tile_count(field); tile++) {
        field->symbols[BASIS][tile] = (uint16_t)(classes[tile] / bayes->value_counts[PROFILE]);
        field->symbols[PROFILE][tile] = (uint16_t)(classes[tile] % bayes->value_counts[PROFILE]);
        half_activities[tile] = bayes->activities[classes[tile]] / 2;
    }
    decode_tile_grid(work, coder, field, TURN, classes);
    decode_tile_grid(work, coder, field, BOOST, NULL);
    if (field->plane_count == 1) return;
    decode_tile_grid(work, coder, field, CHROMA_U, half_activities);
    decode_tile_grid(work, coder, field, CHROMA_V, field->symbols[CHROMA_U]);
    decode_tile_grid(work, coder, field, TILT_U, half_activities);
    decode_tile_grid(work, coder, field, TILT_V, field->symbols[TILT_U]);
}

/* Returns the depth that has one mean for each block of this one. It has no scales yet. */
static Depth next_depth(const Depth *depth, int plane_count) {
    return (Depth){
        .rows = (int)ceil_div(depth->rows, COARSE_SIDE),
        .columns = (int)ceil_div(depth->columns, COARSE_SIDE),
        .area = depth->area * min64(depth->rows, COARSE_SIDE) * min64(depth->columns, COARSE_SIDE),
        .first_weight = depth->first_weight + plane_count * depth->rows * depth->columns,
    };
}

/* Lays out the coarse field's depths, and decodes the scales of their blocks. */
static void decode_depths(Work *work, RangeDecoder *coder, Field *field) {
    int side = field->bayes->tile_side;
    Depth *depth = &field->depths[0];
    *depth = (Depth){.rows = field->tile_rows, .columns = field->tile_columns, .area = side * side};
    while (depth->rows * depth->columns > 1) {
        Depth *next = depth + 1;
        *next = next_depth(depth, field->plane_count);
        int blocks = next->rows * next->columns;
        uint16_t *givens = ALLOCATE(uint16_t, field->plane_count * blocks);
        for (int n = 0; n < field->plane_count * blocks; n++) {
            bool is_chroma = n >= blocks;
            givens[n] = (uint16_t)(2 * min64(field->depth_count, LAST_DISTINCT_DEPTH) + is_chroma);
        }
        depth->scales = decode_grid(work, coder, &field->bayes->scale_counts, field->plane_count,
                                    blocks, givens, NULL);
        field->depth_count++;
        depth = next;
    }
    field->first_tile_weight = depth->first_weight + field->plane_count;
}

/* Returns the log variance of a depth's weights at a scale, before any fall with their frequency.
 */
static int log_variance_of_scale(const Field *field, const Depth *depth, int scale) {
    int log2_area = bit_length((uint64_t)depth->area) - 1;
    return DOUBLED_VARIANCE * (scale - 2 + log2_area) - field->noise_index;
}

/* Returns the log variance of the coarse weight at a row and a column of a depth, in a block of
 * this scale. Frequencies are counted as if the block were of the full size. */
static int16_t coarse_log_variance(const Field *field, const Depth *depth, int row, int column,
                                   int scale) {
    if (row % COARSE_SIDE == 0 && column % COARSE_SIDE == 0) return NO_WEIGHT;
    int down = COARSE_SIDE * (row % COARSE_SIDE) / coarse_block_side(row, depth->rows);
    int across = COARSE_SIDE * (column % COARSE_SIDE) / coarse_block_side(column, depth->columns);
    int fall = (int)round_even(FREQUENCY_SLOPE * log2(down * down + across * across));
    return (int16_t)min64(log_variance_of_scale(field, depth, scale) - fall, MAX_LOG_VARIANCE);
}

/* Fills in the log variances of the coarse field: each depth's, and then the averages'. */
static void set_coarse_log_variances(const Field *field) {
    int16_t *output = field->log_variances;
    for (int number = 0; number < field->depth_count; number++) {
        const Depth *depth = &field->depths[number];
        const Depth *blocks = depth + 1;
        for (int plane = 0; plane < field->plane_count; plane++) {
            for (int row = 0; row < depth->rows; row++) {
                const uint16_t *scales =
                    depth->scales + (plane * blocks->rows + row / COARSE_SIDE) * blocks->columns;
                for (int column = 0; column < depth->columns; column++) {
                    *output++ = coarse_log_variance(field, depth, row, column,
                                                    scales[column / COARSE_SIDE]);
                }
            }
        }
    }
    const Depth *averages = &field->depths[field->depth_count];
    for (int plane = 0; plane < field->plane_count; plane++) {
        int scale = plane == 0 ? LUMA_AVERAGE_SCALE : CHROMA_AVERAGE_SCALE;
        output[plane] =
            (int16_t)min64(log_variance_of_scale(field, averages, scale), MAX_LOG_VARIANCE);
    }
}

/* Returns a log variance with its deviation doubled some times. One too low to be coded starts at
 * 0. */
static int16_t raise_log_variance(int log_variance, int64_t doublings) {
    if (log_variance < MIN_CODED_LOG_VARIANCE) log_variance = 0;
    return (int16_t)min64(log_variance + DOUBLED_DEVIATION * doublings, MAX_LOG_VARIANCE);
}

/* Returns the prior's row of log variances, plus their offset, that a tile's symbols pick for a
 * plane. */
static const uint8_t *stored_profile(const Field *field, int tile, int plane) {
    const Bayes *bayes = field->bayes;
    if (plane == 0) {
        return bayes->luma_log_variances +
               (ptrdiff_t)class_of_tile(field, tile) * bayes->function_count;
    }
    SymbolKind kind = plane == 1 ? CHROMA_U : CHROMA_V;
    ptrdiff_t row =
        field->symbols[BASIS][tile] * bayes->value_counts[kind] + field->symbols[kind][tile];
    return bayes->chroma_log_variances + row * bayes->function_count;
}

/* Fills in the log variances of the tiles' slots, from their profiles and their boosts. */
static void set_tile_log_variances(const Field *field) {
    int count = field->bayes->function_count;
    int16_t *slots = field->log_variances + field->first_tile_weight;
    for (int tile = 0; tile < tile_count(field); tile++) {
        int boost = field->symbols[BOOST][tile];
        for (int plane = 0; plane < field->plane_count; plane++) {
            const uint8_t *profile = stored_profile(field, tile, plane);
            slots[0] = -LOG_VARIANCE_OFFSET;
            for (int n = 0; n < count; n++) {
                int log_variance = profile[n] - LOG_VARIANCE_OFFSET;
                slots[1 + n] =
                    boost ? raise_log_variance(log_variance, boost) : (int16_t)log_variance;
            }
            slots += 1 + count;
        }
    }
}

/* Returns the position that lies `distance` weights after another. The coarse field's places that
 * have no weight are not counted. */
static int64_t advance_by_weights(const Field *field, int64_t position, int64_t distance) {
    while (distance > 0 && position < field->first_tile_weight) {
        position++;
        if (field->log_variances[position] != NO_WEIGHT) distance--;
    }
    return position + distance;
}

/* Decodes the spikes, first all their positions and then their heights, and raises their weights.
 */
static void decode_spikes(Work *work, RangeDecoder *coder, const Field *field) {
    int64_t count = decode_number(coder, 0);
    if (count > MAX_SPIKES_PER_BYTE * (int64_t)coder->data.size) {
        fail_damaged(work, "it has too many spikes");
    }
    int64_t *positions = ALLOCATE(int64_t, count);
    int order = count > 0 ? (int)decode_bits(coder, SPIKE_ORDER_BITS) : 0;
    int64_t position = -1;
    for (int64_t n = 0; n < count; n++) {
        position = advance_by_weights(field, position, decode_number(coder, order) + 1);
        if (position >= field->weight_count) fail_damaged(work, "a spike lies outside its weights");
        positions[n] = position;
    }
    for (int64_t n = 0; n < count; n++) {
        int64_t doublings = MIN_SPIKE_RAISE + decode_number(coder, 0);
        if (doublings > MAX_SPIKE_RAISE) fail_damaged(work, "a spike is too high");
        int16_t *log_variance = &field->log_variances[positions[n]];
        *log_variance = raise_log_variance(*log_variance, doublings);
    }
    check_range_decoder(work, coder);
}

/* Divides the field's bits among its segments, in proportion to the sums of their log variances. */
typedef struct {
    const Field *field;
    Message message; /* This has all the field's bits. */
    int64_t total_shares;
    int64_t used_shares;
    int64_t used_bits;
    int32_t *shares;                        /* It has room for those of any one segment. */
    float deviations[MAX_LOG_VARIANCE + 1]; /* These are of a weight, by its log variance. */
} SegmentDecoder;

/* Decodes the next segment, which has the coded weights from `first` up to `stop`. */
static void decode_segment(Work *work, SegmentDecoder *decoder, int64_t first, int64_t stop) {
    const Field *field = decoder->field;
    const int16_t *log_variances = field->log_variances;
    int64_t count = 0;
    for (int64_t n = first; n < stop; n++) {
        if (log_variances[n] >= MIN_CODED_LOG_VARIANCE) {
            decoder->shares[count] = log_variances[n];
            decoder->used_shares += log_variances[n];
            count++;
        }
    }

    Message message = decoder->message;
    message.first_bit += decoder->used_bits;
    message.bit_count =
        message.bit_count * decoder->used_shares / decoder->total_shares - decoder->used_bits;
    decoder->used_bits += message.bit_count;
    float *whitened =
        decode_message(work, message, field->bayes->siren.quantiles, decoder->shares, count);

    const float *next = whitened;
    for (int64_t n = first; n < stop; n++) {
        if (log_variances[n] >= MIN_CODED_LOG_VARIANCE) {
            field->weights[n] = *next * decoder->deviations[log_variances[n]];
            next++;
        }
    }
    release(work, whitened);
}

/* Decodes the field's weights from its bits. The coarse field is the first segment. */
static void decode_weights(Work *work, Field *field, Message message) {
    field->weights = ALLOCATE(float, field->weight_count);
    int64_t total_shares = 0;
    for (int64_t n = 0; n < field->weight_count; n++) {
        total_shares +=
            field->log_variances[n] < MIN_CODED_LOG_VARIANCE ? 0 : field->log_variances[n];
    }
    int64_t largest_product;
    if (__builtin_mul_overflow(total_shares, message.bit_count, &largest_product)) {
        fail_damaged(work, "it has too many bits");
    }
    if (total_shares == 0) return;

    /* What is decoded is a posterior's mean, whose variance is the prior's less that of the noise.
     */
    SegmentDecoder decoder = {.field = field, .message = message, .total_shares = total_shares};
    for (int n = 0; n <= MAX_LOG_VARIANCE; n++) {
        decoder.deviations[n] = (float)sqrt(exp2(n / (double)DOUBLED_VARIANCE) - 1);
    }
    int64_t largest_segment =
        max64(field->first_tile_weight, min64(SEGMENT_SLOTS, field->weight_count));
    decoder.shares = ALLOCATE(int32_t, largest_segment);

    decode_segment(work, &decoder, 0, field->first_tile_weight);
    for (int64_t first = field->first_tile_weight; first < field->weight_count;
         first += SEGMENT_SLOTS) {
        decode_segment(work, &decoder, first, min64(first + SEGMENT_SLOTS, field->weight_count));
    }
    release(work, decoder.shares);
}

/* Decodes the scales, the tiles' symbols and the spikes, and from them every weight's log variance.
 */
static void decode_log_variances(Work *work, RangeDecoder *coder, Field *field) {
    const Bayes *bayes = field->bayes;
    decode_depths(work, coder, field);
    for (int kind = 0; kind < SYMBOL_KINDS; kind++) {
        field->symbols[kind] = ALLOCATE(uint16_t, tile_count(field));
    }
    if (bayes->hyperprior_hidden > 0) {
        decode_symbols_by_hyperprior(work, coder, field);
    } else {
        decode_symbols_by_counts(work, coder, field);
    }

    field->weight_count = field->first_tile_weight + field->plane_count * field_plane_size(field);
    field->log_variances = ALLOCATE(int16_t, field->weight_count);
    set_coarse_log_variances(field);
    set_tile_log_variances(field);
    decode_spikes(work, coder, field);
}

/* Decodes a payload's side information, and then the weights of its SIREN and its field. */
Field decode_field(Work *work, const Bayes *bayes, Bytes payload, const Canvas *canvas) {
    Field field = {.bayes = bayes,
                   .plane_count = canvas->has_colour ? COLOURS : 1,
                   .tile_rows = (int)ceil_div(canvas->height, bayes->tile_side),
                   .tile_columns = (int)ceil_div(canvas->width, bayes->tile_side)};
    RangeDecoder coder = start_range_decoder(payload, false);
    field.noise_index = (int)decode_bits(&coder, NOISE_INDEX_BITS);
    int state_bits = MIN_STATE_BITS + (int)decode_bits(&coder, STATE_LENGTH_BITS);
    int64_t siren_bits = 8 * decode_number(&coder, 0);
    decode_log_variances(work, &coder, &field);

    /* The range decoder has read ahead by all but two of the bits that its range spans. */
    int64_t side_bits = 8 * (int64_t)coder.position + 2 - bit_length(coder.range);
    int64_t field_bits = 8 * (int64_t)payload.size - side_bits - siren_bits;
    if (state_bits > MAX_STATE_BITS || field_bits < 0) {
        fail_damaged(work, "its payload does not fit its header");
    }
    field.siren_weights =
        decode_siren_message(work, &bayes->siren, payload.data, side_bits, siren_bits);
    Message message = {.data = payload.data,
                       .first_bit = side_bits + siren_bits,
                       .bit_count = field_bits,
                       .state_bits = state_bits,
                       .has_heavy_tails = true};
    decode_weights(work, &field, message);
    return field;
}
