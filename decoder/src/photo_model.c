/* A `photo` prior's tensors, rounded and packed for the kernels. */
#include <stdio.h>

#include "photo_parts.h"

/* The largest power of two that keeps the row's sums exact, or 0. The row is then whole numbers. */
static float rounded_row(float *row, int count, float *bias) {
    float largest = 0;
    for (int n = 0; n < count; n++) {
        largest = fmaxf(largest, fabsf(row[n]));
    }
    for (float factor = 65536; factor >= 1; factor /= 2) {
        if (largest * factor >= LIMIT + 0.5f) continue;
        double whole_bias = round_even((double)*bias * factor);
        float total = 0;
        for (int n = 0; n < count; n++) {
            total += fabsf(round_evenf(row[n] * factor));
        }
        if ((double)total * LIMIT + fabs(whole_bias) >= 1 << 24) continue;
        for (int n = 0; n < count; n++) {
            row[n] = round_evenf(row[n] * factor);
        }
        *bias = (float)(whole_bias / factor);
        return 1 / factor;
    }
    memset(row, 0, sizeof(float) * (size_t)count);
    return *bias = 0;
}

/* `weights` is (outputs, channels + extras), and both it and `bias` are used up. */
static Layer layer_of(Work *work, float *weights, float *bias, int channels, int extras,
                      int outputs, bool is_whole) {
    int count = channels + extras, width = pad_to_16(outputs);
    Layer layer = {.inputs = ((extras ? pad_to_16(channels) + extras : channels) + 1) & ~1,
                   .width = width};
    layer.weights = allocate(work, (uint64_t)(layer.inputs * width), is_whole ? 2 : 4);
    layer.scale = ALLOCATE(float, width), layer.bias = ALLOCATE(float, width);
    for (int row = 0; row < outputs; row++) {
        float *own = weights + row * count;
        layer.bias[row] = bias[row] * (is_whole ? UNIT : 1);
        layer.scale[row] = is_whole ? rounded_row(own, count, &layer.bias[row]) : 1;
        for (int n = 0; n < count; n++) {
            int k = n < channels ? n : n - channels + pad_to_16(channels);
            if (is_whole) {
                ((int16_t *)layer.weights)[(k / 2 * width + row) * 2 + k % 2] = (int16_t)own[n];
            } else {
                ((float *)layer.weights)[k * width + row] = own[n];
            }
        }
    }
    release(work, weights), release(work, bias);
    return layer;
}

typedef struct {
    Work *work;
    const PriorFile *prior;
    const char *prefix;
    bool is_whole;
} Maker;

static Layer named_layer(const Maker *maker, const char *name, const char *part, int channels,
                         int extras, int outputs) {
    Work *work = maker->work;
    const PriorFile *prior = maker->prior;
    float *weights =
        LOAD_FLOATS(outputs * (channels + extras), "%s.%s%s.weight", maker->prefix, name, part);
    float *bias = LOAD_FLOATS(outputs, "%s.%s%s.bias", maker->prefix, name, part);
    return layer_of(work, weights, bias, channels, extras, outputs, maker->is_whole);
}

static Network dense(const Maker *maker, const char *name, const char *part, int channels,
                     int extras, int outputs) {
    return (Network){.is_whole = maker->is_whole,
                     .channels = pad_to_16(channels),
                     .extras = pad_to_16(extras),
                     .depth = 1,
                     .layers = {named_layer(maker, name, part, channels, extras, outputs)}};
}

static Network with_layer(const Maker *maker, Network network, const char *name, const char *part,
                          int hidden, int outputs) {
    network.layers[network.depth++] = named_layer(maker, name, part, hidden, 0, outputs);
    return network;
}

/* With no taps it has no mix. */
static Network block(const Maker *maker, const char *name, int channels, int extras, int hidden,
                     int taps) {
    Work *work = maker->work;
    const PriorFile *prior = maker->prior;
    Network network = with_layer(maker, dense(maker, name, ".expand", channels, extras, hidden),
                                 name, ".project", hidden, channels);
    if (!(network.taps = taps)) return network;
    float *filters = LOAD_FLOATS(channels * taps, "%s.%s.%s", maker->prefix, name,
                                 taps == 5 ? "cross" : "mix.weight");
    network.mix = ALLOCATE(float, taps *network.channels);
    for (int channel = 0; channel < channels; channel++) {
        float none = 0, *own = filters + channel * taps,
              scale = maker->is_whole ? rounded_row(own, taps, &none) : 1;
        for (int tap = 0; tap < taps; tap++) {
            network.mix[tap * network.channels + channel] = own[tap] * scale;
        }
    }
    release(work, filters);
    return network;
}

static Tier tier_of(const Maker *maker, const Photo *photo, int channels, int hidden, int above,
                    int openings, bool corrects) {
    Work *work = maker->work;
    const PriorFile *prior = maker->prior;
    Tier tier = {.width = pad_to_16(channels), .opening_count = openings};
    char name[40];
    const float *levels = LOAD_FLOATS(LEVEL_KINDS * channels, "%s.levels", maker->prefix);
    tier.levels = ALLOCATE(float, LEVEL_KINDS *tier.width);
    for (int n = 0; n < LEVEL_KINDS * channels; n++) {
        tier.levels[n / channels * tier.width + n % channels] = round_evenf(levels[n] * UNIT);
    }
    tier.inherit = dense(maker, "inherit", "", above, 0, channels);
    tier.enter = dense(maker, "enter", "", 0, photo->has_map ? 61 : 57, channels);
    if (photo->has_references) tier.refer = dense(maker, "refer", "", 0, 42, channels);
    if (photo->has_skips) {
        tier.flag = dense(maker, "skip.flag", "", channels, 0, 3);
        tier.skip = block(maker, "skip", channels, 0, channels, 0);
    }
    for (int n = 0; n < openings; n++) {
        snprintf(name, sizeof name, "opening.%d", n);
        tier.openings[n] = block(maker, n ? name : "opening", channels, 0, hidden, 5);
    }
    for (int n = 0; corrects && n < 2; n++) {
        tier.closing[n] = block(maker, n ? "closing.1" : "closing.0", channels, 0, hidden, 5);
        tier.correct[n] = dense(maker, n ? "correct.1" : "correct.0", "", channels, 0, 12);
    }
    for (int n = 0; n < PASSES; n++) {
        PassNetworks *pass = &tier.passes[n];
        snprintf(name, sizeof name, "passes.%d.block", n);
        pass->block = block(maker, name, channels, taps_of(n), hidden, 5);
        snprintf(name, sizeof name, "passes.%d.", n);
        pass->luma = dense(maker, name, "luma", channels, 0, 6 + taps_of(n));
        pass->chroma = with_layer(maker, dense(maker, name, "chroma_hidden", channels, 5, 32), name,
                                  "chroma", 32, 16);
        pass->chroma.extras = NEWS; /* It reads the start of what `absorb` does. */
        pass->absorb = dense(maker, name, "absorb", 0, 17, channels);
        if (!photo->has_references) continue;
        pass->refer = dense(maker, name, "refer", 0, 4 + taps_of(n), channels);
        pass->trust = dense(maker, name, "trust", channels, 0, 2);
    }
    return tier;
}

static void make_synthesis(const Maker *maker, Photo *photo, int channels, int hidden) {
    Work *work = maker->work;
    const PriorFile *prior = maker->prior;
    const float *state = LOAD_FLOATS(channels * channels, "synthesis.from_state.weight");
    const float *picture = LOAD_FLOATS(channels * 48, "synthesis.from_picture.weight");
    float *both = ALLOCATE(float, channels *(channels + 48)),
          *bias = LOAD_FLOATS(channels, "synthesis.from_state.bias");
    for (int row = 0; row < channels; row++) {
        float *own = both + row * (channels + 48);
        memcpy(own, state + row * channels, sizeof(float) * (size_t)channels);
        for (int n = 0; n < 48; n++) {
            own[channels + n % 16 * 3 + n / 16] = picture[row * 48 + n];
        }
    }
    photo->stem =
        (Network){.is_whole = maker->is_whole,
                  .channels = pad_to_16(channels),
                  .extras = 48,
                  .depth = 1,
                  .layers = {layer_of(work, both, bias, channels, 48, channels, maker->is_whole)}};
    for (int n = 0; n < photo->block_count; n++) {
        char name[24];
        snprintf(name, sizeof name, "blocks.%d", n);
        photo->blocks[n] = block(maker, name, channels, 0, hidden, 9);
    }
    photo->head = dense(maker, "head", "", channels, 0, 4 * (3 + LEARNED));
}

static SirenPrior siren_of_photo(Work *work, const PriorFile *prior, int hidden) {
    SirenPrior siren = siren_prior_of(work, prior, LEARNED + LOCAL, hidden, 3, LOCAL, 30);
    const int sizes[4] = {60 * hidden, (hidden + 1) * hidden, 3 * (hidden + 1), 3 * (LOCAL + 1)};
    static const float scales[4] = {1.0f / 30, 1.0f / 30, 0.25f, 0.05f};
    float *mean = siren.mean = ALLOCATE(float, siren.size);
    for (int number = 0; number < 4; number++) {
        const float *own = LOAD_FLOATS(sizes[number], "siren.%d", number);
        for (int n = 0; n < sizes[number]; n++) {
            *mean++ = own[n] * scales[number];
        }
    }
    return siren;
}

static uint16_t as_probability(double share) {
    return (uint16_t)clampd(round_even(PROBABILITY_ONE * share), 1, PROBABILITY_ONE - 1);
}

static double tail_root(double u) {
    return 1 + 3 * u / 16 + 3 * u * u / 32;
}

static void make_tables(Photo *photo) {
    for (int n = 0; n < 65536; n++) {
        photo->squashed[n] = (int16_t)round_even(UNIT * log1p(n / 32.0));
    }
    for (int n = -LIMIT; n <= LIMIT; n++) {
        photo->scales[n + LIMIT] = round_even(64 * (0.5 + exp(clampd(n, -512, 1536) / UNIT))) / 64;
    }
    for (int n = 0; n < 512; n++) {
        photo->yes[n] = as_probability(1 / (1 + exp(16 - (n + 0.5) / 16)));
    }
    for (int row = 0; row < SCALE_ROWS; row++) {
        double scale = 0.5 + exp(row / 8.0 - 4);
        int bits = photo->group_bits[row] = (uint8_t)round_even(fmax(log2(scale / 6) - 0.5, 0));
        for (int n = 0; n < 2 * GROUPS; n++) {
            double edge = 2 * (2 + ((n / 2) << bits)) - 1 - n % 2;
            photo->further[row][n % 2][n / 2] = as_probability(
                pow(tail_root(edge / scale) / tail_root((edge + (2 << bits)) / scale), 4));
        }
    }
    for (int n = 0; n <= 2 * MOST_SHIFT; n++) {
        photo->ratios[n] = (float)ldexp(round_even(4096 * exp2(n % 32 / 32.0)),
                                        (n - MOST_SHIFT - n % 32) / 32 - 12);
    }
}

const Photo *load_photo(Work *work, const PriorFile *prior) {
    check_network_keys(
        work, prior,
        "channels hidden synthesis_blocks siren_hidden coarse_channels coarse_hidden "
        "coarse_openings step_map error_hidden weight_trellis references skip_blocks "
        "integer_synthesis lookahead_hidden ");
    Photo *photo = ALLOCATE(Photo, 1);
    int channels = network_setting(work, prior, "channels", 48, 4, 256),
        hidden = network_setting(work, prior, "hidden", 96, 4, WIDEST);
    int coarse = network_setting(work, prior, "coarse_channels", 0, 0, 256);
    photo->block_count = network_setting(work, prior, "synthesis_blocks", 3, 0, 16);
    photo->has_map = network_setting(work, prior, "step_map", 0, 0, 1);
    photo->has_errors = network_setting(work, prior, "error_hidden", 0, 0, 256);
    photo->has_trellis = network_setting(work, prior, "weight_trellis", 0, 0, 1);
    photo->has_references = network_setting(work, prior, "references", 0, 0, 1);
    photo->has_skips = network_setting(work, prior, "skip_blocks", 0, 0, 1);
    Maker maker = {work, prior, "context", true};
    photo->coarse = photo->fine =
        tier_of(&maker, photo, channels, hidden, coarse ? coarse : channels, 1, !coarse);
    maker.prefix = "coarse";
    if (coarse) {
        photo->coarse = tier_of(
            &maker, photo, coarse, network_setting(work, prior, "coarse_hidden", 192, 4, WIDEST),
            coarse, network_setting(work, prior, "coarse_openings", 1, 1, 8), true);
    }
    maker = (Maker){work, prior, "synthesis",
                    network_setting(work, prior, "integer_synthesis", 0, 0, 1)};
    make_synthesis(&maker, photo, channels, hidden);
    photo->siren =
        siren_of_photo(work, prior, network_setting(work, prior, "siren_hidden", 24, 1, 128));
    make_tables(photo);
    return photo;
}
