/* Builds a `jpeg` prior's model, and moves it by a sample of a posterior: "The prior" in
 * docs/format-jpeg-coefficients.md. */
#include <stdlib.h>

#include "jpeg_parts.h"
#include "message.h"

#define NETWORK_KEYS "first_hidden second_hidden directions "
#define HIDDEN_MULTIPLE 16
#define MAX_DIRECTIONS 32

/* A stored weight stands for itself over this. */
#define WEIGHT_ONE 2048
#define MAX_WEIGHT 8191

#define MAX_TAP 16
#define MAX_EXPERT_FACTOR 1024
#define MIN_EXPERT_ODDS 0x1p-14f
#define MAX_INHERITANCE 0.49f
#define MIN_DAMPING 0.01f

#define POSTERIOR_STATE_BITS 10

/* A sample's values are rounded to so many parts of 1, which hides any library's last bits. */
#define SAMPLE_GRID 256

/* A message's width stands for itself over this. */
#define WIDTH_ONE 16

/* The position of each vertical and horizontal frequency. */
typedef struct {
    uint8_t positions[BLOCK_SIDE][BLOCK_SIDE];
} Zigzag;

/* Returns the zigzag order, which runs along each diagonal in turn, up and down by turns. */
static Zigzag make_zigzag(void) {
    Zigzag zigzag;
    uint8_t position = 0;
    for (int diagonal = 0; diagonal < 2 * BLOCK_SIDE - 1; diagonal++) {
        for (int n = 0; n <= diagonal; n++) {
            int v = diagonal % 2 ? n : diagonal - n;
            int u = diagonal - v;
            if (v >= BLOCK_SIDE || u >= BLOCK_SIDE) continue;
            zigzag.positions[v][u] = position;
            position++;
        }
    }
    return zigzag;
}

/* Returns the position of two frequencies, or NO_POSITION if they lie outside a block. */
static uint8_t position_at(const Zigzag *zigzag, int v, int u) {
    bool is_inside = v >= 0 && v < BLOCK_SIDE && u >= 0 && u < BLOCK_SIDE;
    return is_inside ? zigzag->positions[v][u] : NO_POSITION;
}

/* Returns the lists of the positions that lie near these frequencies. */
static Position describe_position(const Zigzag *zigzag, int v, int u) {
    int back = (v + u) % 2 ? -1 : 1; /* The position before is so many rows down its diagonal. */
    Position position = {
        .frequencies = {v, u},
        .earlier = {position_at(zigzag, v - 1, u), position_at(zigzag, v, u - 1),
                    position_at(zigzag, v - 1, u - 1), position_at(zigzag, v - 2, u),
                    position_at(zigzag, v, u - 2), position_at(zigzag, v + back, u - back)},
        .further = {position_at(zigzag, v - 2, u - 1), position_at(zigzag, v - 1, u - 2),
                    position_at(zigzag, v - 2, u + 1), position_at(zigzag, v + 1, u - 2)},
        .around = {position_at(zigzag, v - 1, u), position_at(zigzag, v, u - 1),
                   position_at(zigzag, v + 1, u), position_at(zigzag, v, u + 1)},
        .higher = {{position_at(zigzag, v + 1, u), position_at(zigzag, v + 2, u)},
                   {position_at(zigzag, v, u + 1), position_at(zigzag, v, u + 2)}},
    };
    for (int n = 0; n < BLOCK_SIDE; n++) {
        position.lines[ABOVE][n] = zigzag->positions[n][u];
        position.lines[LEFT][n] = zigzag->positions[v][n];
    }
    return position;
}

/* Returns the width of a hidden layer. */
static int hidden_width(Work *work, const PriorFile *prior, const char *key, int fallback) {
    int width = network_setting(work, prior, key, fallback, HIDDEN_MULTIPLE, MAX_HIDDEN);
    if (width % HIDDEN_MULTIPLE) fail_damaged_prior(work, "a setting is out of range");
    return width;
}

/* Sets one layer of all the networks from its stored weights, which are (NETWORK_COUNT, inputs + 1,
 * width) with the bias last. A hidden layer's results are on the scale of integer activations. */
static void set_layers(Work *work, Jpeg *model, int number, const int16_t *stored, int inputs,
                       int width) {
    float unit = number == LAYER_COUNT - 1 ? 1 : ACTIVATION_ONE;
    float *scale = ALLOCATE(float, width);
    for (int n = 0; n < width; n++) {
        scale[n] = unit / (WEIGHT_ONE * ACTIVATION_ONE);
    }
    int16_t *weights = ALLOCATE(int16_t, NETWORK_COUNT * inputs * width);
    float *bias = ALLOCATE(float, NETWORK_COUNT *width);
    for (Network *network = model->networks; network < model->networks + NETWORK_COUNT; network++) {
        network->layers[number] = (Layer){.inputs = number == 0 ? network->extras : inputs,
                                          .width = width,
                                          .weights = weights,
                                          .scale = scale,
                                          .bias = bias};
        for (int input = 0; input < inputs; input += 2) {
            for (int n = 0; n < width; n++) {
                weights[2 * n] = stored[n];
                weights[2 * n + 1] = stored[width + n];
            }
            weights += 2 * width;
            stored += 2 * width;
        }
        for (int n = 0; n < width; n++) {
            bias[n] = (float)stored[n] * (unit / WEIGHT_ONE);
        }
        bias += width;
        stored += width;
    }
}

/* Loads one layer of all the networks, and returns its weights as they are stored. */
static int16_t *load_layers(Work *work, const PriorFile *prior, Jpeg *model, int number, int inputs,
                            int width) {
    int count = NETWORK_COUNT * (inputs + 1) * width;
    int16_t *stored = load_tensor(work, prior, "I16", count, "layers.%d", number);
    for (int n = 0; n < count; n++) {
        if (abs(stored[n]) > MAX_WEIGHT) fail_damaged_prior(work, "a value is out of range");
    }
    set_layers(work, model, number, stored, inputs, width);
    return stored;
}

/* Loads a float32 tensor, and fails unless each of its values is from `low` to `high`. */
static void *load_bounded(Work *work, const PriorFile *prior, const char *name, int count,
                          float low, float high) {
    float *values = LOAD_FLOATS(count, "%s", name);
    for (int n = 0; n < count; n++) {
        if (values[n] < low || values[n] > high)
            fail_damaged_prior(work, "a value is out of range");
    }
    return values;
}

/* Loads the tensors that turn a block's neighbours and guides into its terms. */
static void load_predictors(Work *work, const PriorFile *prior, Jpeg *model) {
    int sides = NETWORK_COUNT * SIDE_COUNT;
    model->taps = load_bounded(work, prior, "taps", sides * 2 * BLOCK_SIDE, -MAX_TAP, MAX_TAP);
    model->blend = load_bounded(work, prior, "blend", sides, -MAX_TAP, MAX_TAP);
    model->inheritance =
        load_bounded(work, prior, "inheritance", REGRESSION_COUNT * SIDE_COUNT, 0, MAX_INHERITANCE);
    model->damping = load_bounded(work, prior, "damping", REGRESSION_COUNT, MIN_DAMPING, INFINITY);
    model->halving = load_bounded(work, prior, "halving", 2 * POSITIONS, -1, 1);
}

/* Loads the experts of both sets of networks. */
static void load_experts(Work *work, const PriorFile *prior, Jpeg *model) {
    int border_count = (BORDER_SIZE + 1) * BORDER_BLOCKS * POSITIONS;
    int gain_count = ENTRY_COUNT * EXPERT_COUNT;
    int tap_count = gain_count * ENTRY_COUNT;
    int odds_count = EXPERT_POSITIONS * EXPERT_COUNT;
    float most = MAX_EXPERT_FACTOR;
    ExpertWeights first = {
        .border =
            load_bounded(work, prior, "border", NETWORK_SETS * border_count, -MAX_TAP, MAX_TAP),
        .taps = load_bounded(work, prior, "expert_taps", NETWORK_SETS * tap_count, -most, most),
        .gains = load_bounded(work, prior, "expert_gains", NETWORK_SETS * gain_count, 0, most),
        .odds =
            load_bounded(work, prior, "expert_odds", NETWORK_SETS * odds_count, MIN_EXPERT_ODDS, 1),
        .variances =
            load_bounded(work, prior, "expert_variances", NETWORK_SETS * odds_count, 0, most),
    };
    model->experts[0] = first;
    model->experts[1] = (ExpertWeights){.border = first.border + border_count,
                                        .taps = first.taps + tap_count,
                                        .gains = first.gains + ENTRY_COUNT,
                                        .odds = first.odds + EXPERT_POSITIONS,
                                        .variances = first.variances + EXPERT_POSITIONS};
}

/* Returns how many values a sample of the posterior has. */
static int sample_size(const Jpeg *model) {
    return NETWORK_COUNT * model->direction_count * OUTPUT_COUNT;
}

/* Builds the model in a `jpeg` prior. */
const Jpeg *load_jpeg(Work *work, const PriorFile *prior) {
    check_network_keys(work, prior, NETWORK_KEYS);
    int first_hidden = hidden_width(work, prior, "first_hidden", 80);
    int second_hidden = hidden_width(work, prior, "second_hidden", 32);
    Jpeg *model = ALLOCATE(Jpeg, 1);
    model->direction_count = network_setting(work, prior, "directions", 16, 1, MAX_DIRECTIONS);

    Zigzag zigzag = make_zigzag();
    for (int v = 0; v < BLOCK_SIDE; v++) {
        for (int u = 0; u < BLOCK_SIDE; u++) {
            model->positions[zigzag.positions[v][u]] = describe_position(&zigzag, v, u);
        }
    }
    for (int number = 0; number < NETWORK_COUNT; number++) {
        int inputs = number < POSITIONS ? UNGUIDED_INPUT_COUNT : INPUT_COUNT;
        model->networks[number] =
            (Network){.is_integer = true, .extras = inputs, .layer_count = LAYER_COUNT};
    }
    release(work, load_layers(work, prior, model, 0, INPUT_COUNT, first_hidden));
    release(work, load_layers(work, prior, model, 1, first_hidden, second_hidden));
    model->last_layer = load_layers(work, prior, model, 2, second_hidden, OUTPUT_COUNT);
    load_predictors(work, prior, model);
    load_experts(work, prior, model);

    int direction_size = NETWORK_SETS * (second_hidden + 1) * model->direction_count;
    model->directions = LOAD_FLOATS(direction_size, "directions");
    model->deviations = load_bounded(work, prior, "prior_std", sample_size(model), 0, INFINITY);
    model->shares = load_shares(work, prior, sample_size(model));
    model->quantiles = message_quantiles(work);
    return model;
}

/* Returns how far a message moves each output along each direction of each network. */
static float *decode_sample(Work *work, const Jpeg *model, Bytes bytes, int width) {
    Message message = {.data = bytes.data,
                       .bit_count = 8 * (int64_t)bytes.size,
                       .state_bits = POSTERIOR_STATE_BITS};
    int count = sample_size(model);
    /* The message has only the weights that have a deviation. */
    int32_t *shares = ALLOCATE(int32_t, count);
    int sent_count = 0;
    for (int n = 0; n < count; n++) {
        shares[sent_count] = model->shares[n];
        sent_count += model->deviations[n] > 0;
    }
    float *sample = ALLOCATE(float, count);
    if (sent_count == 0) return sample;
    const float *value = decode_message(work, message, model->quantiles, shares, sent_count);
    for (int n = 0; n < count; n++) {
        if (!(model->deviations[n] > 0)) continue;
        float rounded = round_evenf(*value * SAMPLE_GRID) / SAMPLE_GRID;
        sample[n] = rounded * (model->deviations[n] * ((float)width / WIDTH_ONE));
        value++;
    }
    return sample;
}

/* Returns a copy of the model whose last layer is moved by the sample that a message codes. It
 * shares all else with the model. */
const Jpeg *apply_posterior(Work *work, const Jpeg *model, Bytes message, int width) {
    Jpeg *moved = ALLOCATE(Jpeg, 1);
    *moved = *model;
    int inputs = model->networks[0].layers[LAYER_COUNT - 1].inputs;
    int rows = NETWORK_COUNT * (inputs + 1);
    int count = model->direction_count;
    const float *sample = decode_sample(work, model, message, width);
    int16_t *stored = ALLOCATE(int16_t, rows * OUTPUT_COUNT);
    for (int row = 0; row < rows; row++) {
        int network = row / (inputs + 1);
        int unit = network / POSITIONS * (inputs + 1) + row % (inputs + 1);
        const float *directions = model->directions + unit * count;
        const float *distances = sample + network * count * OUTPUT_COUNT;
        float weights[OUTPUT_COUNT];
        for (int output = 0; output < OUTPUT_COUNT; output++) {
            weights[output] = (float)model->last_layer[row * OUTPUT_COUNT + output] / WEIGHT_ONE;
        }
        for (int direction = 0; direction < count; direction++) {
            for (int output = 0; output < OUTPUT_COUNT; output++) {
                weights[output] +=
                    directions[direction] * distances[direction * OUTPUT_COUNT + output];
            }
        }
        for (int output = 0; output < OUTPUT_COUNT; output++) {
            float weight = clampf(weights[output] * WEIGHT_ONE, -MAX_WEIGHT, MAX_WEIGHT);
            stored[row * OUTPUT_COUNT + output] = (int16_t)round_evenf(weight);
        }
    }
    set_layers(work, moved, LAYER_COUNT - 1, stored, inputs, OUTPUT_COUNT);
    return moved;
}
