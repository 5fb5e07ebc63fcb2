/* Loads a `photo` prior: "The tensors" and "Arithmetic" in docs/format-photo.md. `load_photo`, at
 * the end, is the way in.
 *
 * - The prior holds floats. The context model's are rounded to integers here, each row with a scale
 *   of its own, chosen so that no sum can leave the integers that a float32 holds exactly. That is
 *   what lets every decoder get the same bits, in any order of adding.
 * - Weights are transposed and padded into the layout that the kernels read.
 * - The tables of the format's `exp` and `log` are made here too. */
#include "photo_model.h"

#include <stdio.h>

/* A row's weights are rounded to multiples of 1 over a power of two, which is at most this. */
#define MAX_WEIGHT_FACTOR 65536

/* A float32 holds every integer below this. */
#define MAX_EXACT_SUM (1 << 24)

/* The limits of the network's settings. */
#define MIN_WIDTH 4
#define MAX_CHANNELS 256
#define MAX_SIREN_HIDDEN 128

#define CHROMA_HIDDEN 32
#define TRUST_OUTPUTS 2

/* The SIREN has two sine layers and a linear one. Its prior's means are those and the skip. */
#define SIREN_LAYERS 3
#define SIREN_W0 30

/* A log scale is clamped to -4 and 12, in 128ths. A scale is at least a half, in 64ths. */
#define MIN_LOG_SCALE (-512)
#define MAX_LOG_SCALE 1536
#define MIN_SCALE 0.5
#define SCALE_DIVISIONS 64

#define MAX_NAME_BYTES 40

/* Where one family of networks is loaded from. */
typedef struct {
    Work *work;
    const PriorFile *prior;
    const char *prefix; /* Its tensors' names start with this and a dot. */
    bool is_integer;
} Loader;

/* The size of a layer. Its inputs are some channels of a state, and then some extra features. */
typedef struct {
    int channels;
    int extras;
    int outputs;
} LayerShape;

/* The sizes of one tier of the context model. */
typedef struct {
    int channels;
    int hidden;
    int inherited_channels; /* The next coarser level's state has this many. */
    int opening_count;
    bool has_corrections;
} TierShape;

/* Returns whether a row's sums would be exact, if it were multiplied by `factor` and rounded. Each
 * weight must then be within the limit. */
static bool sums_are_exact(const float *row, int count, float bias, float factor) {
    int32_t total = 0;
    for (int n = 0; n < count; n++) {
        total += (int32_t)round_evenf(fabsf(row[n]) * factor);
    }
    return (double)total * ACTIVATION_LIMIT + fabs(round_even((double)bias * factor)) <
           MAX_EXACT_SUM;
}

/* Replaces a row of weights with integers, as finely as keeps its sums exact, and rounds its bias
 * to match. Returns the scale that turns the integers back. A row that is too large becomes zeros.
 */
static float quantise_row(float *row, int count, float *bias) {
    float largest = 0;
    for (int n = 0; n < count; n++) {
        if (fabsf(row[n]) > largest) largest = fabsf(row[n]);
    }
    for (float factor = MAX_WEIGHT_FACTOR; factor >= 1; factor /= 2) {
        bool weights_fit = largest * factor < ACTIVATION_LIMIT + 0.5f;
        if (weights_fit && sums_are_exact(row, count, *bias, factor)) {
            for (int n = 0; n < count; n++) {
                row[n] = round_evenf(row[n] * factor);
            }
            *bias = (float)(round_even((double)*bias * factor) / factor);
            return 1 / factor;
        }
    }
    memset(row, 0, sizeof(float) * (size_t)count);
    *bias = 0;
    return 0;
}

/* Returns a layer for the kernels, from weights of (outputs, channels + extras) and their biases.
 * It frees both of those. In the kernels' inputs, the channels are padded before the extras start.
 */
static Layer pack_layer(const Loader *loader, float *weights, float *biases, LayerShape shape) {
    Work *work = loader->work;
    int row_size = shape.channels + shape.extras;
    int first_extra = pad_to_16(shape.channels);
    int inputs = shape.extras ? first_extra + shape.extras : shape.channels;
    int width = pad_to_16(shape.outputs);
    Layer layer = {.inputs = inputs + inputs % 2, .width = width};
    layer.weights = allocate(work, (uint64_t)(layer.inputs * width),
                             loader->is_integer ? sizeof(int16_t) : sizeof(float));
    layer.scale = ALLOCATE(float, width);
    layer.bias = ALLOCATE(float, width);

    for (int output = 0; output < shape.outputs; output++) {
        float *row = weights + output * row_size;
        layer.bias[output] = biases[output];
        layer.scale[output] = 1;
        if (loader->is_integer) {
            layer.bias[output] *= ACTIVATION_ONE;
            layer.scale[output] = quantise_row(row, row_size, &layer.bias[output]);
        }
        for (int n = 0; n < row_size; n++) {
            int input = n < shape.channels ? n : first_extra + n - shape.channels;
            if (loader->is_integer) {
                ((int16_t *)layer.weights)[(input / 2 * width + output) * 2 + input % 2] =
                    (int16_t)row[n];
            } else {
                ((float *)layer.weights)[input * width + output] = row[n];
            }
        }
    }
    release(work, weights);
    release(work, biases);
    return layer;
}

/* Loads the layer whose name, after the loader's prefix, is `name` and then `suffix`. */
static Layer load_layer(const Loader *loader, const char *name, const char *suffix,
                        LayerShape shape) {
    Work *work = loader->work;
    const PriorFile *prior = loader->prior;
    int count = shape.outputs * (shape.channels + shape.extras);
    float *weights = LOAD_FLOATS(count, "%s.%s%s.weight", loader->prefix, name, suffix);
    float *biases = LOAD_FLOATS(shape.outputs, "%s.%s%s.bias", loader->prefix, name, suffix);
    return pack_layer(loader, weights, biases, shape);
}

/* Returns a network of one layer, which has this shape. */
static Network network_of_layer(const Loader *loader, Layer layer, LayerShape shape) {
    return (Network){
        .is_integer = loader->is_integer,
        .channels = pad_to_16(shape.channels),
        .extras = pad_to_16(shape.extras),
        .layer_count = 1,
        .layers = {layer},
    };
}

/* Loads a network of one layer. */
static Network load_linear(const Loader *loader, const char *name, const char *suffix,
                           LayerShape shape) {
    return network_of_layer(loader, load_layer(loader, name, suffix, shape), shape);
}

/* Loads a network that expands its inputs to a hidden layer, and projects that back to its
 * channels. The shape is that of the first layer. */
static Network load_two_layers(const Loader *loader, const char *name, LayerShape shape) {
    Network network = load_linear(loader, name, ".expand", shape);
    LayerShape projection = {.channels = shape.outputs, .outputs = shape.channels};
    network.layers[1] = load_layer(loader, name, ".project", projection);
    network.layer_count = 2;
    return network;
}

/* Loads a block: a depthwise filter of a cross or a square, and then two layers. */
static Network load_block(const Loader *loader, const char *name, LayerShape shape, int tap_count) {
    Work *work = loader->work;
    const PriorFile *prior = loader->prior;
    Network network = load_two_layers(loader, name, shape);
    const char *filter_name = tap_count == CROSS_TAPS ? "cross" : "mix.weight";
    float *filters =
        LOAD_FLOATS(shape.channels * tap_count, "%s.%s.%s", loader->prefix, name, filter_name);
    network.tap_count = tap_count;
    network.filter = allocate(work, (uint64_t)(network.channels * tap_count), sizeof(float));
    network.filter_scale = ALLOCATE(float, network.channels);
    for (int channel = 0; channel < shape.channels; channel++) {
        float *taps = filters + channel * tap_count;
        float no_bias = 0;
        if (loader->is_integer) {
            network.filter_scale[channel] = quantise_row(taps, tap_count, &no_bias);
        }
        for (int tap = 0; tap < tap_count; tap++) {
            if (loader->is_integer) {
                ((int16_t *)network.filter)[(tap / 2 * network.channels + channel) * 2 + tap % 2] =
                    (int16_t)taps[tap];
            } else {
                ((float *)network.filter)[tap * network.channels + channel] = taps[tap];
            }
        }
    }
    release(work, filters);
    return network;
}

/* Loads the networks of one pass. */
static PassNetworks load_pass(const Loader *loader, const Photo *photo, TierShape tier, int pass) {
    int channels = tier.channels;
    int taps = tap_count_of_pass(pass);
    PassNetworks networks = {0};
    char name[MAX_NAME_BYTES];
    snprintf(name, sizeof name, "passes.%d.block", pass);
    networks.block =
        load_block(loader, name, (LayerShape){channels, taps, tier.hidden}, CROSS_TAPS);

    snprintf(name, sizeof name, "passes.%d", pass);
    networks.luma =
        load_linear(loader, name, ".luma", (LayerShape){channels, 0, HEAD_WEIGHTS + taps});
    networks.chroma = load_linear(loader, name, ".chroma_hidden",
                                  (LayerShape){channels, SEEN_FEATURES, CHROMA_HIDDEN});
    networks.chroma.layers[1] =
        load_layer(loader, name, ".chroma", (LayerShape){CHROMA_HIDDEN, 0, 2 * CHROMA_HEAD_SIZE});
    networks.chroma.layer_count = 2;
    networks.absorb =
        load_linear(loader, name, ".absorb", (LayerShape){0, ABSORB_FEATURES, channels});
    /* The chroma's extras are the start of the same rows that `absorb` reads. */
    networks.chroma.extras = networks.absorb.extras;

    if (photo->allows_references) {
        networks.refer = load_linear(loader, name, ".refer",
                                     (LayerShape){0, REFERENCE_PASS_FEATURES + taps, channels});
        networks.trust =
            load_linear(loader, name, ".trust", (LayerShape){channels, 0, TRUST_OUTPUTS});
    }
    return networks;
}

/* Loads each kind of level's embedding, as a padded row of integer activations. */
static float *load_level_embeddings(const Loader *loader, int channels) {
    Work *work = loader->work;
    const PriorFile *prior = loader->prior;
    int width = pad_to_16(channels);
    const float *stored = LOAD_FLOATS(LEVEL_KINDS * channels, "%s.levels", loader->prefix);
    float *embeddings = ALLOCATE(float, width *LEVEL_KINDS);
    for (int kind = 0; kind < LEVEL_KINDS; kind++) {
        for (int n = 0; n < channels; n++) {
            embeddings[kind * width + n] =
                round_evenf(stored[kind * channels + n] * ACTIVATION_ONE);
        }
    }
    return embeddings;
}

/* Loads one tier of the context model. */
static Tier load_tier(const Loader *loader, const Photo *photo, TierShape shape) {
    int channels = shape.channels;
    LayerShape block = {.channels = channels, .outputs = shape.hidden};
    Tier tier = {.width = pad_to_16(channels), .opening_count = shape.opening_count};
    tier.level_embeddings = load_level_embeddings(loader, channels);
    tier.inherit =
        load_linear(loader, "inherit", "", (LayerShape){shape.inherited_channels, 0, channels});
    int entry_features = photo->allows_step_map ? ENTRY_FEATURES_WITH_MAP : ENTRY_FEATURES;
    tier.enter = load_linear(loader, "enter", "", (LayerShape){0, entry_features, channels});
    if (photo->allows_references) {
        tier.refer =
            load_linear(loader, "refer", "", (LayerShape){0, REFERENCE_ENTRY_FEATURES, channels});
    }
    if (photo->has_skip_flags) {
        tier.skip_flag =
            load_linear(loader, "skip.flag", "", (LayerShape){channels, 0, SKIP_LOGITS});
        tier.skip = load_two_layers(loader, "skip", (LayerShape){channels, 0, channels});
    }

    char name[MAX_NAME_BYTES];
    tier.openings[0] = load_block(loader, "opening", block, CROSS_TAPS);
    for (int n = 1; n < shape.opening_count; n++) {
        snprintf(name, sizeof name, "opening.%d", n);
        tier.openings[n] = load_block(loader, name, block, CROSS_TAPS);
    }
    if (shape.has_corrections) {
        for (int phase = 0; phase < PHASES; phase++) {
            snprintf(name, sizeof name, "closing.%d", phase);
            tier.closing[phase] = load_block(loader, name, block, CROSS_TAPS);
            snprintf(name, sizeof name, "correct.%d", phase);
            tier.correct[phase] =
                load_linear(loader, name, "", (LayerShape){channels, 0, CORRECTIONS});
        }
    }
    for (int pass = 0; pass < PASS_COUNT; pass++) {
        tier.passes[pass] = load_pass(loader, photo, shape, pass);
    }
    return tier;
}

/* Loads the context model. If the prior has no coarse tier, the fine one serves every level. */
static void load_context_model(Work *work, const PriorFile *prior, Photo *photo, int channels,
                               int hidden) {
    int coarse_channels = network_setting(work, prior, "coarse_channels", 0, 0, MAX_CHANNELS);
    bool has_coarse_tier = coarse_channels > 0;
    Loader loader = {.work = work, .prior = prior, .prefix = "context", .is_integer = true};
    TierShape fine = {.channels = channels,
                      .hidden = hidden,
                      .inherited_channels = has_coarse_tier ? coarse_channels : channels,
                      .opening_count = 1,
                      .has_corrections = !has_coarse_tier};
    photo->fine = load_tier(&loader, photo, fine);
    if (!has_coarse_tier) {
        photo->coarse = photo->fine;
        return;
    }
    TierShape coarse = {.channels = coarse_channels,
                        .inherited_channels = coarse_channels,
                        .has_corrections = true};
    coarse.hidden = network_setting(work, prior, "coarse_hidden", 192, MIN_WIDTH, MAX_LAYER_WIDTH);
    coarse.opening_count = network_setting(work, prior, "coarse_openings", 1, 1, MAX_OPENINGS);
    loader.prefix = "coarse";
    photo->coarse = load_tier(&loader, photo, coarse);
}

/* Loads the synthesis's stem. The prior's layer from the state and its convolution of the picture
 * become one layer, whose extras are a patch with its colours interleaved. */
static Network load_stem(const Loader *loader, int channels) {
    Work *work = loader->work;
    const PriorFile *prior = loader->prior;
    const float *from_state = LOAD_FLOATS(channels * channels, "synthesis.from_state.weight");
    const float *from_picture = LOAD_FLOATS(channels * PATCH_SIZE, "synthesis.from_picture.weight");
    float *biases = LOAD_FLOATS(channels, "synthesis.from_state.bias");
    int row_size = channels + PATCH_SIZE;
    int patch_pixels = PATCH_SIDE * PATCH_SIDE;
    float *weights = ALLOCATE(float, (int64_t)channels *row_size);
    for (int output = 0; output < channels; output++) {
        float *row = weights + output * row_size;
        memcpy(row, from_state + output * channels, sizeof(float) * (size_t)channels);
        const float *kernel = from_picture + output * PATCH_SIZE;
        for (int colour = 0; colour < COLOURS; colour++) {
            for (int pixel = 0; pixel < patch_pixels; pixel++) {
                row[channels + COLOURS * pixel + colour] = kernel[colour * patch_pixels + pixel];
            }
        }
    }
    LayerShape shape = {.channels = channels, .extras = PATCH_SIZE, .outputs = channels};
    return network_of_layer(loader, pack_layer(loader, weights, biases, shape), shape);
}

/* Loads the synthesis's stem, blocks and head. */
static void load_synthesis(Work *work, const PriorFile *prior, Photo *photo, int channels,
                           int hidden) {
    Loader loader = {.work = work, .prior = prior, .prefix = "synthesis"};
    loader.is_integer = network_flag(work, prior, "integer_synthesis");
    photo->block_count =
        network_setting(work, prior, "synthesis_blocks", 3, 0, MAX_SYNTHESIS_BLOCKS);
    photo->stem = load_stem(&loader, channels);
    for (int n = 0; n < photo->block_count; n++) {
        char name[MAX_NAME_BYTES];
        snprintf(name, sizeof name, "blocks.%d", n);
        photo->blocks[n] =
            load_block(&loader, name, (LayerShape){channels, 0, hidden}, SQUARE_TAPS);
    }
    photo->head = load_linear(&loader, "head", "", (LayerShape){channels, 0, SYNTHESIS_OUTPUTS});
}

/* Loads the prior over the SIREN. Its means are stored a layer at a time, each at a scale of its
 * own. */
static SirenPrior load_photo_siren(Work *work, const PriorFile *prior) {
    static const float scales[SIREN_LAYERS + 1] = {1.0f / SIREN_W0, 1.0f / SIREN_W0, 1.0f / 4,
                                                   1.0f / 20};
    int hidden = network_setting(work, prior, "siren_hidden", 24, 1, MAX_SIREN_HIDDEN);
    SirenShape shape = {.features = LEARNED_FEATURES + LOCAL_FEATURES,
                        .hidden = hidden,
                        .layer_count = SIREN_LAYERS,
                        .skipped = LOCAL_FEATURES,
                        .w0 = SIREN_W0};
    SirenPrior siren = load_siren_prior(work, prior, shape);
    const int sizes[SIREN_LAYERS + 1] = {(shape.features + 1) * hidden, (hidden + 1) * hidden,
                                         (hidden + 1) * SIREN_OUTPUTS,
                                         (shape.skipped + 1) * SIREN_OUTPUTS};
    siren.means = ALLOCATE(float, siren.weight_count);
    float *means = siren.means;
    for (int layer = 0; layer <= SIREN_LAYERS; layer++) {
        const float *stored = LOAD_FLOATS(sizes[layer], "siren.%d", layer);
        for (int n = 0; n < sizes[layer]; n++) {
            means[n] = stored[n] * scales[layer];
        }
        means += sizes[layer];
    }
    return siren;
}

/* Returns the range coder's nearest probability to one from 0 to 1. It is never certain. */
static uint16_t to_coder_probability(double probability) {
    return (uint16_t)clampd(round_even(PROBABILITY_ONE * probability), 1, PROBABILITY_ONE - 1);
}

/* Returns a polynomial whose inverse fourth power is the chance that an offset exceeds `u` scales.
 */
static double tail_polynomial(double u) {
    return 1 + 3 * u / 16 + 3 * u * u / 32;
}

/* Fills in the tables for sizes of 2 or more, for one class of scale. The larger the scale, the
 * more sizes share a group, so that the unary code stays short. */
static void fill_group_tables(Photo *photo, int scale_class) {
    double scale = MIN_SCALE + exp(scale_class / 8.0 + MIN_LOG_SCALE / ACTIVATION_ONE);
    int bits = (int)round_even(fmax(log2(scale / 6) - 0.5, 0));
    photo->group_bits[scale_class] = (uint8_t)bits;
    for (int quantiser = 0; quantiser < QUANTISERS; quantiser++) {
        for (int group = 0; group < UNARY_GROUPS; group++) {
            /* A size stands for an offset of twice itself less the quantiser, give or take 1. */
            int first_size = 2 + (group << bits);
            double lower_edge = 2 * first_size - quantiser - 1;
            double upper_edge = lower_edge + (2 << bits);
            double beyond =
                pow(tail_polynomial(lower_edge / scale) / tail_polynomial(upper_edge / scale), 4);
            photo->beyond_group[scale_class][quantiser][group] = to_coder_probability(beyond);
        }
    }
}

/* Fills in the table of `squash`. It has under a thousand different values, so this finds where
 * each ends, and takes no logarithm for an entry. No end lies near a whole number. */
static void fill_squash_table(int16_t *squashed) {
    int entry = 0;
    for (int16_t value = 0; entry < SQUASH_ENTRIES; value++) {
        double end = GRID_DIVISIONS * expm1((value + 0.5) / ACTIVATION_ONE);
        for (; entry < end && entry < SQUASH_ENTRIES; entry++) {
            squashed[entry] = value;
        }
    }
}

/* Fills in the tables of the format's arithmetic. Each entry is rounded so coarsely that every
 * machine's `exp` and `log` give the same. */
static void fill_tables(Photo *photo) {
    fill_squash_table(photo->squashed);
    for (int n = -ACTIVATION_LIMIT; n <= ACTIVATION_LIMIT; n++) {
        double scale = MIN_SCALE + exp(clampd(n, MIN_LOG_SCALE, MAX_LOG_SCALE) / ACTIVATION_ONE);
        photo->scales[n + ACTIVATION_LIMIT] = round_even(SCALE_DIVISIONS * scale) / SCALE_DIVISIONS;
    }
    for (int n = 0; n < LOGIT_ENTRIES; n++) {
        double logit = (n - LOGIT_ENTRIES / 2 + 0.5) / 16;
        photo->probabilities[n] = to_coder_probability(1 / (1 + exp(-logit)));
    }
    for (int scale_class = 0; scale_class < SCALE_CLASSES; scale_class++) {
        fill_group_tables(photo, scale_class);
    }
    for (int shift = -MAX_STEP_SHIFT; shift <= MAX_STEP_SHIFT; shift++) {
        int doublings = (int)floor_div(shift, 32);
        double mantissa = round_even(4096 * exp2((shift - 32 * doublings) / 32.0));
        photo->ratios[MAX_STEP_SHIFT + shift] = (float)ldexp(mantissa, doublings - 12);
    }
}

/* Loads the networks of a `photo` prior. Those for texture, and the encoder's own, are not read. */
const Photo *load_photo(Work *work, const PriorFile *prior) {
    check_network_keys(
        work, prior,
        "channels hidden synthesis_blocks siren_hidden coarse_channels coarse_hidden "
        "coarse_openings step_map error_hidden weight_trellis references skip_blocks "
        "integer_synthesis lookahead_hidden ");
    int channels = network_setting(work, prior, "channels", 48, MIN_WIDTH, MAX_CHANNELS);
    int hidden = network_setting(work, prior, "hidden", 96, MIN_WIDTH, MAX_LAYER_WIDTH);
    Photo *photo = ALLOCATE(Photo, 1);
    photo->allows_step_map = network_flag(work, prior, "step_map");
    photo->allows_texture = network_setting(work, prior, "error_hidden", 0, 0, MAX_CHANNELS) > 0;
    photo->allows_references = network_flag(work, prior, "references");
    photo->has_skip_flags = network_flag(work, prior, "skip_blocks");
    photo->has_siren_message = network_flag(work, prior, "weight_trellis");
    load_context_model(work, prior, photo, channels, hidden);
    load_synthesis(work, prior, photo, channels, hidden);
    photo->siren = load_photo_siren(work, prior);
    fill_tables(photo);
    return photo;
}
