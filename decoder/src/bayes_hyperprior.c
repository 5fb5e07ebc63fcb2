/* Decodes the symbols of a `bayes` picture's tiles by a small network: "The hyperprior" in
 * docs/format-bayes.md.
 *
 * - The network has one hidden layer, which is a sum of *embeddings*: one row for the noise, some
 *   for each neighbouring tile, and one for each symbol of this tile that is known so far. A *head*
 *   turns that into the logit of one value of the next symbol.
 * - Each value also has a bias that adapts to the picture as it is decoded.
 * - It steers the range decoder, so everything is in integers. */
#include "bayes_parts.h"

/* The noise's row is its index, within these limits, over 8. */
#define MIN_NOISE_INDEX 96
#define MAX_NOISE_INDEX 175
#define NOISE_INDEX_SHIFT 3

/* A hidden unit is rectified, and stands for itself over 1,024. */
#define HIDDEN_ONE 1024
#define MAX_HIDDEN INT16_MAX

/* A head's sum is shifted down by this to give a logit, which counts 64ths. A value whose logit is
 * further below the largest than the table reaches is as likely as its last entry. */
#define LOGIT_SHIFT 14
#define LOGIT_ONE 64.0
#define LIKELIHOOD_ENTRIES 768

/* A bias moves by this much times the error in its value's probability. */
#define BIAS_RATE 24576

/* The runs of rows that describe one neighbour. Each starts with a row for "outside the picture".
 * The first two are added before a tile's first symbol, and the rest before its chroma. */
enum {
    RUN_BASIS_AND_TURN,
    RUN_ACTIVITY,
    RUN_CHROMA_U,
    RUN_CHROMA_V,
    RUN_TILT_U,
    RUN_TILT_V,
    RUN_COUNT
};

/* The neighbours, as (down, right). */
static const int NEIGHBOURS[HYPERPRIOR_NEIGHBOURS][2] = {{0, -1}, {-1, 0}, {-1, -1},
                                                         {-1, 1}, {0, -2}, {-2, 0}};

/* The network's layout, and its state while it decodes one picture. */
typedef struct {
    const Field *field;
    int first_heads[SYMBOL_KINDS]; /* Each kind of symbol's heads start at this row. */
    int first_neighbour_row;       /* The neighbours' embeddings start at this row. */
    int rows_per_neighbour;
    int run_starts[RUN_COUNT];               /* Each run starts here within a neighbour's rows. */
    int64_t likelihoods[LIKELIHOOD_ENTRIES]; /* They are by a logit's distance below the largest. */
    int64_t hidden[MAX_HYPERPRIOR_HIDDEN];   /* This is the sum of the current tile's embeddings. */
    int64_t biases[SYMBOL_KINDS][MAX_SYMBOL_VALUES];
} Hyperprior;

/* Returns whether a kind of symbol has separate rows for each basis. */
static bool depends_on_basis(int kind) {
    return kind == TURN || kind == PROFILE || kind == CHROMA_U || kind == CHROMA_V;
}

/* Returns the first row of heads for a kind of symbol, which is the number that earlier kinds have.
 */
static int first_head_row(const Bayes *bayes, int kind) {
    int rows = 0;
    for (int earlier = 0; earlier < kind; earlier++) {
        int sets = depends_on_basis(earlier) ? bayes->value_counts[BASIS] : 1;
        rows += sets * bayes->value_counts[earlier];
    }
    return rows;
}

/* Returns the kind of symbol that one of the last four runs describes. */
static int symbol_kind_of_run(int run) {
    return CHROMA_U + run - RUN_CHROMA_U;
}

/* Returns where a run starts within a neighbour's rows, which is the number that earlier runs have.
 */
static int first_row_of_run(const Bayes *bayes, int run) {
    int rows = 0;
    for (int earlier = 0; earlier < run; earlier++) {
        if (earlier == RUN_BASIS_AND_TURN) {
            rows += 1 + bayes->value_counts[BASIS] * TURN_COUNT;
        } else if (earlier == RUN_ACTIVITY) {
            rows += 1 + ACTIVITY_COUNT;
        } else {
            rows += 1 + bayes->value_counts[symbol_kind_of_run(earlier)];
        }
    }
    return rows;
}

/* Returns how many rows the heads have. */
int hyperprior_head_rows(const Bayes *bayes) {
    return first_head_row(bayes, SYMBOL_KINDS);
}

/* Returns how many rows the embeddings have: the noise's, one for each head, and the neighbours'.
 */
int hyperprior_embedding_rows(const Bayes *bayes) {
    return NOISE_ROWS + hyperprior_head_rows(bayes) +
           HYPERPRIOR_NEIGHBOURS * first_row_of_run(bayes, RUN_COUNT);
}

/* Returns a hyperprior for one picture, whose biases are all 0. */
static Hyperprior *new_hyperprior(Work *work, const Field *field) {
    const Bayes *bayes = field->bayes;
    Hyperprior *model = ALLOCATE(Hyperprior, 1);
    model->field = field;
    for (int kind = 0; kind < SYMBOL_KINDS; kind++) {
        model->first_heads[kind] = first_head_row(bayes, kind);
    }
    model->first_neighbour_row = NOISE_ROWS + hyperprior_head_rows(bayes);
    model->rows_per_neighbour = first_row_of_run(bayes, RUN_COUNT);
    for (int run = 0; run < RUN_COUNT; run++) {
        model->run_starts[run] = first_row_of_run(bayes, run);
    }
    for (int n = 0; n < LIKELIHOOD_ENTRIES; n++) {
        model->likelihoods[n] =
            max64((int64_t)round_even(PROBABILITY_ONE * exp(-n / LOGIT_ONE)), 1);
    }
    return model;
}

/* Adds one row of the embeddings to the hidden layer. */
static void add_embedding(Hyperprior *model, int64_t row) {
    const Bayes *bayes = model->field->bayes;
    int width = bayes->hyperprior_hidden;
    const int16_t *embedding = bayes->embeddings + row * width;
    for (int n = 0; n < width; n++) {
        model->hidden[n] += embedding[n];
    }
}

/* Returns the value that a decoded tile has in one of a neighbour's runs. */
static int value_in_run(const Field *field, int tile, int run) {
    if (run == RUN_BASIS_AND_TURN) {
        return TURN_COUNT * field->symbols[BASIS][tile] + field->symbols[TURN][tile];
    }
    if (run == RUN_ACTIVITY) return field->bayes->activities[class_of_tile(field, tile)];
    return field->symbols[symbol_kind_of_run(run)][tile];
}

/* Adds each neighbour's embeddings for the tile at (y, x), in the runs from `first_run` to
 * `last_run`. */
static void add_neighbours(Hyperprior *model, int y, int x, int first_run, int last_run) {
    const Field *field = model->field;
    for (int n = 0; n < HYPERPRIOR_NEIGHBOURS; n++) {
        int row = y + NEIGHBOURS[n][0];
        int column = x + NEIGHBOURS[n][1];
        bool is_inside = row >= 0 && column >= 0 && column < field->tile_columns;
        for (int run = first_run; run <= last_run; run++) {
            int embedding =
                model->first_neighbour_row + n * model->rows_per_neighbour + model->run_starts[run];
            if (is_inside) {
                embedding += 1 + value_in_run(field, row * field->tile_columns + column, run);
            }
            add_embedding(model, embedding);
        }
    }
}

/* Writes the running totals of the likelihoods of a symbol's values, from 0 before the first. Its
 * heads start at `first_head`. */
static void predict_symbol(const Hyperprior *model, int kind, int64_t first_head,
                           int64_t *cumulative) {
    const Bayes *bayes = model->field->bayes;
    int count = bayes->value_counts[kind];
    int width = bayes->hyperprior_hidden;
    int16_t rectified[MAX_HYPERPRIOR_HIDDEN];
    for (int n = 0; n < width; n++) {
        rectified[n] = (int16_t)clamp64(model->hidden[n], 0, MAX_HIDDEN);
    }

    int64_t logits[MAX_SYMBOL_VALUES];
    int64_t largest = INT64_MIN;
    for (int value = 0; value < count; value++) {
        const int16_t *head = bayes->heads + (first_head + value) * (width + 1);
        int64_t sum = model->biases[kind][value] + HIDDEN_ONE * head[width];
        for (int n = 0; n < width; n++) {
            sum += head[n] * rectified[n];
        }
        logits[value] = sum >> LOGIT_SHIFT;
        largest = max64(largest, logits[value]);
    }
    cumulative[0] = 0;
    for (int value = 0; value < count; value++) {
        int64_t distance = min64(largest - logits[value], LIKELIHOOD_ENTRIES - 1);
        cumulative[value + 1] = cumulative[value] + model->likelihoods[distance];
    }
}

/* Decodes one of `count` values by bisection, given the running totals of their likelihoods. */
static int decode_by_bisection(RangeDecoder *coder, const int64_t *cumulative, int count) {
    int low = 0;
    int high = count;
    while (high - low > 1) {
        int middle = (low + high) / 2;
        if (decode_weighted_bit(coder, cumulative[high] - cumulative[middle],
                                cumulative[high] - cumulative[low])) {
            low = middle;
        } else {
            high = middle;
        }
    }
    return low;
}

/* Decodes one symbol of a tile that has this basis. It then adapts the biases, and adds the
 * symbol's embedding for the tile's later symbols. */
static int decode_tile_symbol(Hyperprior *model, RangeDecoder *coder, int kind, int basis) {
    int count = model->field->bayes->value_counts[kind];
    int64_t first_head = model->first_heads[kind] + (depends_on_basis(kind) ? basis * count : 0);
    int64_t cumulative[MAX_SYMBOL_VALUES + 1];
    predict_symbol(model, kind, first_head, cumulative);
    int symbol = decode_by_bisection(coder, cumulative, count);

    int64_t *biases = model->biases[kind];
    for (int value = 0; value < count; value++) {
        biases[value] -=
            BIAS_RATE * (cumulative[value + 1] - cumulative[value]) / cumulative[count];
    }
    biases[symbol] += BIAS_RATE;
    add_embedding(model, NOISE_ROWS + first_head + symbol);
    return symbol;
}

/* Fills in the symbols of the field's tiles, row by row. */
void decode_symbols_by_hyperprior(Work *work, RangeDecoder *coder, const Field *field) {
    Hyperprior *model = new_hyperprior(work, field);
    int64_t noise_row =
        clamp64(field->noise_index, MIN_NOISE_INDEX, MAX_NOISE_INDEX) >> NOISE_INDEX_SHIFT;
    for (int y = 0; y < field->tile_rows; y++) {
        for (int x = 0; x < field->tile_columns; x++) {
            int tile = y * field->tile_columns + x;
            memset(model->hidden, 0, sizeof model->hidden);
            add_embedding(model, noise_row);
            add_neighbours(model, y, x, RUN_BASIS_AND_TURN, RUN_ACTIVITY);
            for (int kind = 0; kind < coded_symbol_kinds(field); kind++) {
                if (kind == CHROMA_U) add_neighbours(model, y, x, RUN_CHROMA_U, RUN_TILT_V);
                int basis = field->symbols[BASIS][tile];
                field->symbols[kind][tile] =
                    (uint16_t)decode_tile_symbol(model, coder, kind, basis);
            }
            check_range_decoder(work, coder);
        }
    }
}
