/* Reading a `bayes` payload: its side information, and from that its weights. */
#include "bayes_parts.h"
#include "range.h"

#define SEGMENT (1 << 18)
#define NOISE_ROWS 32
#define NEIGHBOURS 6
#define NO_WEIGHT INT16_MIN /* The log variance at a coarse block's first place. */

static int64_t chance(int64_t ones, int64_t all) {
    return clamp64(PROBABILITY_ONE * ones / all, 16, PROBABILITY_ONE - 16);
}

static int read_counted(RangeDecoder *coder, int64_t *counts, int symbols) {
    int symbol = 0;
    for (int bit = 1 << bit_length((uint64_t)symbols - 1) >> 1; bit; bit /= 2) {
        int64_t sums[2] = {0};
        for (int n = symbol; n < min64(symbol + 2 * bit, symbols); n++) {
            sums[n >= symbol + bit] += counts[n];
        }
        if (sums[1] && decode_bit(coder, chance(sums[1], sums[0] + sums[1]))) symbol += bit;
    }
    counts[symbol] += 256;
    return symbol;
}

/* `given` has each cell's, or else it is 0. `weights` has each symbol's, or it is its own. */
static uint16_t *read_grid(Work *work, RangeDecoder *coder, const Counts *table, int rows,
                           int columns, const uint16_t *given, const uint8_t *weights) {
    uint16_t *grid = ALLOCATE(uint16_t, rows * columns);
    int64_t size = (int64_t)table->givens * table->nears * table->symbols,
            *counts = ALLOCATE(int64_t, size);
    for (int64_t n = 0; n < size; n++) {
        counts[n] = max64(table->counts[n], 1);
    }
    for (int y = 0, at = 0; y < rows; y++, check_range_decoder(work, coder)) {
        for (int x = 0; x < columns; x++, at++) {
            int near = 0;
            if (at && table->nears > 1) {
                int left = grid[x ? at - 1 : at - columns], above = grid[y ? at - columns : at - 1];
                near = (weights ? weights[left] + weights[above] + 1 : left + above + 1) / 2;
            }
            int64_t row = (int64_t)(given ? given[at] : 0) * table->nears + near;
            grid[at] = (uint16_t)read_counted(coder, counts + row * table->symbols, table->symbols);
        }
    }
    release(work, counts);
    return grid;
}

static void read_by_counts(Work *work, RangeDecoder *coder, Field *field) {
    const Bayes *bayes = field->bayes;
    int rows = field->rows, columns = field->columns;
    uint16_t *classes =
        read_grid(work, coder, &bayes->classes, rows, columns, NULL, bayes->activities);
    uint16_t *halves = ALLOCATE(uint16_t, rows * columns), **symbols = field->symbols;
    for (int n = 0; n < rows * columns; n++) {
        symbols[BASIS][n] = (uint16_t)(classes[n] / bayes->profiles);
        symbols[PROFILE][n] = (uint16_t)(classes[n] % bayes->profiles);
        halves[n] = bayes->activities[classes[n]] / 2;
    }
    for (int kind = TURN; kind < (field->planes > 1 ? SYMBOLS : CHROMA_U);
         kind += 1 + (kind == TURN)) {
        const uint16_t *given = kind == TURN    ? classes
                                : kind == BOOST ? NULL
                                : kind % 2      ? symbols[kind - 1]
                                                : halves;
        symbols[kind] = read_grid(work, coder, &bayes->grids[kind], rows, columns, given, NULL);
    }
}

typedef struct {
    const Bayes *bayes;
    int starts[SYMBOLS + 1], neighbour_rows;
    int64_t sums[256], biases[SYMBOLS][256], weights[768];
} Hyperprior;

static bool is_by_basis(int kind) {
    return kind == TURN || kind == PROFILE || kind == CHROMA_U || kind == CHROMA_V;
}

static void add_row(Hyperprior *own, int64_t row) {
    for (int n = 0, hidden = own->bayes->hidden; n < hidden; n++) {
        own->sums[n] += own->bayes->embeddings[row * hidden + n];
    }
}

/* From each neighbour's first two runs, or from its other four. */
static void add_neighbours(Hyperprior *own, const Field *field, int y, int x, bool is_chroma) {
    static const int offsets[NEIGHBOURS][2] = {{0, -1}, {-1, 0}, {-1, -1},
                                               {-1, 1}, {0, -2}, {-2, 0}};
    const Bayes *bayes = own->bayes;
    uint16_t *const *symbols = field->symbols;
    for (int n = 0; n < NEIGHBOURS; n++) {
        int down = y + offsets[n][0], right = x + offsets[n][1], at = down * field->columns + right;
        int64_t row = NOISE_ROWS + own->starts[SYMBOLS] + n * own->neighbour_rows;
        for (int run = 0; run < 6; row += 1 + (run > 1 ? bayes->values[run + 2]
                                               : run   ? 16
                                                       : 8 * bayes->bases),
                 run++) {
            if ((run > 1) != is_chroma) continue;
            if (down < 0 || right < 0 || right >= field->columns) {
                add_row(own, row);
            } else if (run > 1) {
                add_row(own, row + 1 + symbols[run + 2][at]);
            } else if (run) {
                add_row(own, row + 1 +
                                 bayes->activities[symbols[BASIS][at] * bayes->profiles +
                                                   symbols[PROFILE][at]]);
            } else {
                add_row(own, row + 1 + 8 * symbols[BASIS][at] + symbols[TURN][at]);
            }
        }
    }
}

static int read_predicted(Hyperprior *own, RangeDecoder *coder, int kind, int basis) {
    int count = own->bayes->values[kind], hidden = own->bayes->hidden, low = 0;
    int64_t first = own->starts[kind] + (is_by_basis(kind) ? basis * count : 0), logits[256],
            totals[257] = {0}, largest = INT64_MIN;
    for (int k = 0; k < count; k++) {
        const int16_t *head = own->bayes->heads + (first + k) * (hidden + 1);
        int64_t sum = own->biases[kind][k] + 1024 * head[hidden];
        for (int n = 0; n < hidden; n++) {
            sum += head[n] * clamp64(own->sums[n], 0, 32767);
        }
        largest = max64(largest, logits[k] = sum >> 14);
    }
    for (int k = 0; k < count; k++) {
        totals[k + 1] = totals[k] + own->weights[min64(largest - logits[k], 767)];
    }
    for (int high = count, middle; high - low > 1;) {
        middle = (low + high) / 2;
        if (decode_bit(coder, chance(totals[high] - totals[middle], totals[high] - totals[low]))) {
            low = middle;
        } else {
            high = middle;
        }
    }
    for (int k = 0; k < count; k++) {
        own->biases[kind][k] +=
            24576 * (k == low) - 24576 * (totals[k + 1] - totals[k]) / totals[count];
    }
    add_row(own, NOISE_ROWS + first + low);
    return low;
}

static void read_by_hyperprior(Work *work, RangeDecoder *coder, Field *field) {
    Hyperprior *own = ALLOCATE(Hyperprior, 1);
    const Bayes *bayes = own->bayes = field->bayes;
    for (int kind = 0; kind < SYMBOLS; kind++) {
        own->starts[kind + 1] =
            own->starts[kind] + bayes->values[kind] * (is_by_basis(kind) ? bayes->bases : 1);
    }
    own->neighbour_rows = 6 + 8 * bayes->bases + 16 + 2 * bayes->chroma_profiles + 30;
    for (int n = 0; n < 768; n++) {
        own->weights[n] = max64((int64_t)round_even(PROBABILITY_ONE * exp(-n / 64.0)), 1);
    }
    for (int y = 0, at = 0; y < field->rows; y++) {
        for (int x = 0; x < field->columns; x++, at++, check_range_decoder(work, coder)) {
            memset(own->sums, 0, sizeof own->sums);
            add_row(own, clamp64(field->noise_index, 96, 175) >> 3);
            for (int kind = 0; kind < (field->planes > 1 ? SYMBOLS : CHROMA_U); kind++) {
                if (kind == BASIS || kind == CHROMA_U) add_neighbours(own, field, y, x, kind);
                field->symbols[kind][at] =
                    (uint16_t)read_predicted(own, coder, kind, field->symbols[BASIS][at]);
            }
        }
    }
}

static void read_scales(Work *work, RangeDecoder *coder, Field *field) {
    Depth depth = {field->rows, field->columns, field->bayes->tile * field->bayes->tile, 0, NULL};
    for (; depth.rows * depth.columns > 1; field->depth_count++) {
        int rows = (int)ceil_div(depth.rows, COARSE_SIDE),
            columns = (int)ceil_div(depth.columns, COARSE_SIDE), blocks = rows * columns;
        uint16_t *given = ALLOCATE(uint16_t, field->planes * blocks);
        for (int n = 0; n < field->planes * blocks; n++) {
            given[n] = (uint16_t)(2 * min64(field->depth_count, 2) + (n >= blocks));
        }
        depth.scales =
            read_grid(work, coder, &field->bayes->scale, field->planes, blocks, given, NULL);
        field->depths[field->depth_count] = depth;
        depth =
            (Depth){rows, columns,
                    depth.area * min64(depth.rows, COARSE_SIDE) * min64(depth.columns, COARSE_SIDE),
                    depth.start + field->planes * depth.rows * depth.columns, NULL};
    }
    field->depths[field->depth_count] = depth;
    field->tiles_start = depth.start + field->planes;
}

static int16_t raised(int log_variance, int64_t times) {
    return (int16_t)min64((log_variance < LEAST_CODED ? 0 : log_variance) + 16 * times,
                          MOST_LOG_VARIANCE);
}

static void set_log_variances(Work *work, Field *field) {
    const Bayes *bayes = field->bayes;
    int slots = bayes->tile * bayes->tile, tiles = field->rows * field->columns;
    field->count = field->tiles_start + (int64_t)tiles * field->planes * slots;
    int16_t *out = field->log_variances = ALLOCATE(int16_t, field->count);
    for (int number = 0; number <= field->depth_count; number++) {
        const Depth *depth = &field->depths[number];
        int base = 8 * (bit_length((uint64_t)depth->area) - 1) - 16 - field->noise_index;
        int across = (int)ceil_div(depth->columns, COARSE_SIDE),
            blocks = across * (int)ceil_div(depth->rows, COARSE_SIDE);
        for (int plane = 0; plane < field->planes; plane++) {
            for (int n = 0; n < depth->rows * depth->columns; n++) {
                int row = n / depth->columns, column = n % depth->columns, y = row % COARSE_SIDE,
                    x = column % COARSE_SIDE;
                int64_t down = 8 * y / min64(depth->rows - row + y, 8),
                        right = 8 * x / min64(depth->columns - column + x, 8);
                int64_t own =
                    base + 8 * (depth->scales
                                    ? depth->scales[plane * blocks + row / 8 * across + column / 8]
                                : plane ? 21
                                        : 25);
                if (depth->scales) {
                    own = y || x ? own - (int64_t)round_even(
                                             9 * log2((double)(down * down + right * right)))
                                 : NO_WEIGHT;
                }
                *out++ = (int16_t)min64(own, MOST_LOG_VARIANCE);
            }
        }
    }
    for (int tile = 0; tile < tiles; tile++) {
        for (int plane = 0, boost = field->symbols[BOOST][tile]; plane < field->planes; plane++) {
            int row =
                field->symbols[BASIS][tile] * (plane ? bayes->chroma_profiles : bayes->profiles) +
                field->symbols[plane ? BOOST + plane : PROFILE][tile];
            const uint8_t *levels =
                (plane ? bayes->chroma_levels : bayes->luma_levels) + (ptrdiff_t)row * (slots - 1);
            *out++ = -LOG_VARIANCE_ZERO;
            for (int n = 0; n < slots - 1; n++) {
                *out++ = boost ? raised(levels[n] - LOG_VARIANCE_ZERO, boost)
                               : (int16_t)(levels[n] - LOG_VARIANCE_ZERO);
            }
        }
    }
}

static void read_spikes(Work *work, RangeDecoder *coder, Field *field) {
    int64_t count = decode_number(coder, 0);
    if (count > 4 * (int64_t)coder->data.size) fail_damaged(work, "it has too many spikes");
    int64_t *places = ALLOCATE(int64_t, count);
    int order = count ? (int)decode_bits(coder, 5) : 0;
    for (int64_t n = 0, place = -1; n < count; places[n++] = place) {
        int64_t left = decode_number(coder, order) + 1;
        while (left && place < field->tiles_start) {
            left -= field->log_variances[++place] != NO_WEIGHT;
        }
        if ((place += left) >= field->count) fail_damaged(work, "a spike lies outside its weights");
    }
    for (int64_t n = 0; n < count; n++) {
        int64_t times = 2 + decode_number(coder, 0);
        if (times > 32) fail_damaged(work, "a spike is too high");
        field->log_variances[places[n]] = raised(field->log_variances[places[n]], times);
    }
    check_range_decoder(work, coder);
}

static void read_weights(Work *work, Field *field, Stream stream, int state_bits) {
    const int16_t *levels = field->log_variances;
    int64_t total = 0, sum = 0, used = 0, product;
    float *weights = field->weights = ALLOCATE(float, field->count),
          deviations[MOST_LOG_VARIANCE + 1];
    for (int n = 0; n <= MOST_LOG_VARIANCE; n++) {
        deviations[n] = (float)sqrt(exp2(n / 8.0) - 1);
    }
    for (int64_t n = 0; n < field->count; n++) {
        total += levels[n] < LEAST_CODED ? 0 : levels[n];
    }
    if (__builtin_mul_overflow(total, stream.count, &product)) {
        fail_damaged(work, "it has too many bits");
    }
    int32_t *shares = ALLOCATE(int32_t, max64(field->tiles_start, min64(SEGMENT, field->count)));
    for (int64_t first = 0, stop = field->tiles_start; total && first < field->count;
         first = stop, stop = min64(stop + SEGMENT, field->count)) {
        int64_t count = 0;
        for (int64_t n = first; n < stop; n++) {
            if (levels[n] >= LEAST_CODED) sum += shares[count++] = levels[n];
        }
        Stream own = {stream.data, stream.first + used, stream.count * sum / total - used};
        float *values = from_message(work, field->bayes->siren.quantiles, shares, count, own,
                                     state_bits, true),
              *value = values;
        for (int64_t n = first; n < stop; n++) {
            if (levels[n] >= LEAST_CODED) weights[n] = *value++ * deviations[levels[n]];
        }
        used += own.count;
        release(work, values);
    }
    release(work, shares);
}

Field read_field(Work *work, const Bayes *bayes, Bytes payload, const Canvas *canvas) {
    RangeDecoder coder = start_range_decoder(payload, false);
    Field field = {.bayes = bayes,
                   .noise_index = (int)decode_bits(&coder, 8),
                   .planes = canvas->has_colour ? 3 : 1};
    field.rows = (int)ceil_div(canvas->height, bayes->tile),
    field.columns = (int)ceil_div(canvas->width, bayes->tile);
    int state_bits = 10 + (int)decode_bits(&coder, 4);
    int64_t siren_bits = 8 * decode_number(&coder, 0);
    read_scales(work, &coder, &field);
    for (int kind = 0; kind < SYMBOLS; kind++) {
        field.symbols[kind] = ALLOCATE(uint16_t, field.rows * field.columns);
    }
    (bayes->hidden ? read_by_hyperprior : read_by_counts)(work, &coder, &field);
    set_log_variances(work, &field);
    read_spikes(work, &coder, &field);
    int64_t first = 8 * (int64_t)coder.position + 2 - bit_length(coder.range),
            rest = 8 * (int64_t)payload.size - first - siren_bits;
    if (state_bits > 20 || rest < 0) fail_damaged(work, "its payload does not fit its header");
    const SirenPrior *siren = &bayes->siren;
    field.siren_weights = from_message(work, siren->quantiles, siren->shares, siren->size,
                                       (Stream){payload.data, first, siren_bits}, 16, false);
    read_weights(work, &field, (Stream){payload.data, first + siren_bits, rest}, state_bits);
    return field;
}
