/* Loads a `bayes` prior: "The tensors" in docs/format-bayes.md.
 *
 * The tensors are kept as they are stored. The functions of a basis are large, and a picture uses
 * only some bases, so they are converted to floats later, as each is needed. */
#include "bayes_parts.h"

/* The limits of the network's settings. A tile's side is a multiple of 4, so that its pixels are a
 * multiple of the 16 that a matrix product works on. */
#define MIN_TILE_SIDE 8
#define TILE_SIDE_MULTIPLE 4
#define MAX_BASES 128
#define MAX_CHROMA_PROFILES 64
#define MAX_SIREN_HIDDEN 128
#define MAX_SIREN_DEPTH 8

/* A coarse block's scale is one of 40. Luma and chroma have counts for each of three depths. */
#define SCALE_VALUES 40
#define SCALE_GIVENS 6

/* A weight's log variance is 16 for each bit that it takes. */
#define LOG_VARIANCE_PER_BIT 16

/* Loads the starting counts for one grid of symbols. */
static CountTable load_counts(Work *work, const PriorFile *prior, const char *name, int givens,
                              int nears, int values) {
    CountTable table = {.givens = givens, .nears = nears, .values = values};
    table.counts =
        load_tensor(work, prior, "U16", (int64_t)givens * nears * values, "counts.%s", name);
    return table;
}

/* Returns a class's activity: the rank of the number of bits that its log variances call for. */
static uint8_t activity_of_class(const uint8_t *stored_log_variances, int count) {
    static const int thresholds[ACTIVITY_COUNT - 1] = {1,  2,  4,  7,   11,  16,  24, 34,
                                                       48, 66, 92, 128, 180, 260, 400};
    int sum = 0;
    for (int n = 0; n < count; n++) {
        int log_variance = stored_log_variances[n] - LOG_VARIANCE_OFFSET;
        sum += log_variance < MIN_CODED_LOG_VARIANCE ? 0 : log_variance;
    }
    uint8_t activity = 0;
    while (activity < ACTIVITY_COUNT - 1 && thresholds[activity] <= sum / LOG_VARIANCE_PER_BIT) {
        activity++;
    }
    return activity;
}

/* Reads the settings for the tiles: their size, their overlap, and how many values each symbol has.
 */
static void read_tile_settings(Work *work, const PriorFile *prior, Bayes *bayes) {
    int side = network_setting(work, prior, "tile", 16, MIN_TILE_SIDE, MAX_TILE_SIDE);
    if (side % TILE_SIDE_MULTIPLE) fail_damaged_prior(work, "a setting is out of range");
    bayes->tile_side = side;
    bayes->function_count = side * side - 1;
    bayes->overlap = network_setting(work, prior, "overlap", 3, 1, side / 2);

    int *counts = bayes->value_counts;
    counts[BASIS] = network_setting(work, prior, "bases", 24, 1, MAX_BASES);
    counts[TURN] = TURN_COUNT;
    counts[PROFILE] = network_setting(work, prior, "profiles", 32, 2, MAX_SYMBOL_VALUES);
    counts[BOOST] = BOOST_COUNT;
    counts[CHROMA_U] = network_setting(work, prior, "chroma_profiles", 12, 2, MAX_CHROMA_PROFILES);
    counts[CHROMA_V] = counts[CHROMA_U];
    counts[TILT_U] = TILT_COUNT;
    counts[TILT_V] = TILT_COUNT;
}

/* Loads the bases, with their predictors and log variances, and finds each class's activity. */
static void load_bases(Work *work, const PriorFile *prior, Bayes *bayes) {
    int bases = bayes->value_counts[BASIS];
    int classes = bases * bayes->value_counts[PROFILE];
    int chroma_classes = bases * bayes->value_counts[CHROMA_U];
    int functions = bayes->function_count;
    int pixels = bayes->tile_side * bayes->tile_side;
    bayes->lap = LOAD_FLOATS(4 * bayes->overlap * bayes->overlap, "lap");
    bayes->functions = load_tensor(work, prior, "I8", (int64_t)bases * functions * pixels, "bases");
    bayes->predictors =
        load_tensor(work, prior, "F16", bases * NEIGHBOUR_MEANS * functions, "predictors");
    bayes->luma_log_variances = load_tensor(work, prior, "U8", classes * functions, "luma_levels");
    bayes->chroma_log_variances =
        load_tensor(work, prior, "U8", chroma_classes * functions, "chroma_levels");
    bayes->activities = ALLOCATE(uint8_t, classes);
    for (int n = 0; n < classes; n++) {
        bayes->activities[n] =
            activity_of_class(bayes->luma_log_variances + n * functions, functions);
    }
}

/* Loads the starting counts for every grid of the side information. */
static void load_all_counts(Work *work, const PriorFile *prior, Bayes *bayes) {
    int classes = bayes->value_counts[BASIS] * bayes->value_counts[PROFILE];
    int chromas = bayes->value_counts[CHROMA_U];
    int half_activities = ACTIVITY_COUNT / 2;
    CountTable *tables = bayes->symbol_counts;
    bayes->scale_counts = load_counts(work, prior, "scale", SCALE_GIVENS, 1, SCALE_VALUES);
    bayes->class_counts = load_counts(work, prior, "class", 1, ACTIVITY_COUNT, classes);
    tables[TURN] = load_counts(work, prior, "turn", classes, 1, TURN_COUNT);
    tables[BOOST] = load_counts(work, prior, "boost", 1, BOOST_COUNT, BOOST_COUNT);
    tables[CHROMA_U] = load_counts(work, prior, "u", half_activities, chromas, chromas);
    tables[CHROMA_V] = load_counts(work, prior, "v", chromas, chromas, chromas);
    tables[TILT_U] = load_counts(work, prior, "tilt_u", half_activities, TILT_COUNT, TILT_COUNT);
    tables[TILT_V] = load_counts(work, prior, "tilt_v", TILT_COUNT, TILT_COUNT, TILT_COUNT);
}

/* Loads the hyperprior, if the prior has one. */
static void load_hyperprior(Work *work, const PriorFile *prior, Bayes *bayes) {
    int hidden = network_setting(work, prior, "hyperprior_hidden", 0, 0, MAX_HYPERPRIOR_HIDDEN);
    bayes->hyperprior_hidden = hidden;
    if (hidden == 0) return;
    bayes->heads = load_tensor(work, prior, "I16", hyperprior_head_rows(bayes) * (hidden + 1),
                               "hyperprior.heads");
    bayes->embeddings = load_tensor(work, prior, "I16", hyperprior_embedding_rows(bayes) * hidden,
                                    "hyperprior.embeddings");
}

/* Loads the prior over the SIREN. */
static SirenPrior load_bayes_siren(Work *work, const PriorFile *prior) {
    SirenShape shape = {.features = SIREN_FEATURES, .skipped = SIREN_SKIPPED_FEATURES, .w0 = 1};
    shape.hidden = network_setting(work, prior, "siren_hidden", 64, 1, MAX_SIREN_HIDDEN);
    shape.layer_count = network_setting(work, prior, "siren_layers", 4, 2, MAX_SIREN_DEPTH);
    SirenPrior siren = load_siren_prior(work, prior, shape);
    siren.means = LOAD_FLOATS(siren.weight_count, "prior_mu");
    return siren;
}

/* Loads a `bayes` prior. */
const Bayes *load_bayes(Work *work, const PriorFile *prior) {
    check_network_keys(
        work, prior,
        "tile overlap bases profiles chroma_profiles siren_hidden siren_layers hyperprior_hidden ");
    Bayes *bayes = ALLOCATE(Bayes, 1);
    read_tile_settings(work, prior, bayes);
    load_bases(work, prior, bayes);
    load_all_counts(work, prior, bayes);
    load_hyperprior(work, prior, bayes);
    bayes->siren = load_bayes_siren(work, prior);
    return bayes;
}
