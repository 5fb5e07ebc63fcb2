/* Builds a `jpeg` prior's model, and moves it by a sample of a posterior: "The prior" in
 * docs/format-jpeg-coefficients.md.
 *
 * A layer is stored with its bias last, but its sums start with the bias. So the bias is moved to
 * the first row here, where a matrix product meets it first. */
#include "jpeg_parts.h"
#include "message.h"

#define NETWORK_KEYS "first_hidden second_hidden directions "
#define HIDDEN_MULTIPLE 8
#define MAX_DIRECTIONS 32

/* A stored weight stands for itself over this. */
#define WEIGHT_ONE 2048

#define MAX_TAP 16
#define MAX_INHERITANCE 0.49f
#define MIN_DAMPING 0.01f

#define POSTERIOR_STATE_BITS 12

/* A sample's values are rounded to so many parts of 1, which hides any library's last bits. */
#define SAMPLE_GRID 256

/* A message's width stands for itself over this. */
#define WIDTH_ONE 16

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

/* Returns the weights of one network's row in a layer, by the row's number as it is stored. */
static float *stored_row(const JpegLayer *layer, int network, int row) {
    return layer->weights + (network * layer->rows + (row + 1) % layer->rows) * layer->width;
}

/* Loads one layer of all the networks. */
static JpegLayer load_layer(Work *work, const PriorFile *prior, int number, int inputs,
                            int outputs) {
    JpegLayer layer = {.rows = inputs + 1, .width = pad_to_16(outputs)};
    int16_t *stored =
        load_tensor(work, prior, "I16", NETWORK_COUNT * layer.rows * outputs, "layers.%d", number);
    layer.weights = ALLOCATE(float, NETWORK_COUNT *layer.rows *layer.width);
    for (int network = 0; network < NETWORK_COUNT; network++) {
        for (int row = 0; row < layer.rows; row++) {
            const int16_t *source = stored + (network * layer.rows + row) * outputs;
            float *target = stored_row(&layer, network, row);
            for (int n = 0; n < outputs; n++) {
                target[n] = (float)source[n] / WEIGHT_ONE;
            }
        }
    }
    release(work, stored);
    return layer;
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
        load_bounded(work, prior, "inheritance", TERM_COUNT * SIDE_COUNT, 0, MAX_INHERITANCE);
    model->damping = load_bounded(work, prior, "damping", TERM_COUNT, MIN_DAMPING, INFINITY);
    float(*halving)[2 * BLOCK_SIDE] = load_bounded(work, prior, "halving", 2 * POSITIONS, -1, 1);
    for (int source = 0; source < 2 * BLOCK_SIDE; source++) {
        for (int target = 0; target < BLOCK_SIDE; target++) {
            model->halving[source][target] = halving[target][source];
        }
    }
}

/* Returns how many values a sample of the posterior has. */
static int sample_size(const Jpeg *model) {
    return NETWORK_COUNT * model->direction_count * OUTPUT_COUNT;
}

/* Builds the model in a `jpeg` prior. */
const Jpeg *load_jpeg(Work *work, const PriorFile *prior) {
    check_network_keys(work, prior, NETWORK_KEYS);
    int first_hidden = hidden_width(work, prior, "first_hidden", 48);
    int second_hidden = hidden_width(work, prior, "second_hidden", 32);
    Jpeg *model = ALLOCATE(Jpeg, 1);
    model->direction_count = network_setting(work, prior, "directions", 8, 1, MAX_DIRECTIONS);

    model->zigzag = make_zigzag();
    const Zigzag *zigzag = &model->zigzag;
    for (int v = 0; v < BLOCK_SIDE; v++) {
        for (int u = 0; u < BLOCK_SIDE; u++) {
            model->positions[zigzag->positions[v][u]] = describe_position(zigzag, v, u);
        }
    }
    model->layers[0] = load_layer(work, prior, 0, INPUT_COUNT, first_hidden);
    model->layers[1] = load_layer(work, prior, 1, first_hidden, second_hidden);
    model->layers[2] = load_layer(work, prior, 2, second_hidden, OUTPUT_COUNT);
    load_predictors(work, prior, model);
    model->tails = load_bounded(work, prior, "tails", TAIL_COUNT * TAIL_ENTRIES, 0, 1);

    model->directions =
        LOAD_FLOATS(NETWORK_COUNT * (second_hidden + 1) * model->direction_count, "directions");
    model->deviations = LOAD_FLOATS(sample_size(model), "prior_std");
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
    float *sample = decode_message(work, message, model->quantiles, model->shares, count);
    for (int n = 0; n < count; n++) {
        float rounded = round_evenf(sample[n] * SAMPLE_GRID) / SAMPLE_GRID;
        sample[n] = rounded * (model->deviations[n] * ((float)width / WIDTH_ONE));
    }
    return sample;
}

/* Returns a copy of the model whose last layer is moved by the sample that a message codes. It
 * shares all else with the model. */
const Jpeg *apply_posterior(Work *work, const Jpeg *model, Bytes message, int width) {
    Jpeg *moved = ALLOCATE(Jpeg, 1);
    *moved = *model;
    JpegLayer *layer = &moved->layers[LAYER_COUNT - 1];
    size_t weight_count = (size_t)(NETWORK_COUNT * layer->rows * layer->width);
    float *weights = ALLOCATE(float, weight_count);
    memcpy(weights, layer->weights, weight_count * sizeof *weights);
    layer->weights = weights;

    int count = model->direction_count;
    const float *sample = decode_sample(work, model, message, width);
    for (int network = 0; network < NETWORK_COUNT; network++) {
        for (int row = 0; row < layer->rows; row++) {
            const float *directions = model->directions + (network * layer->rows + row) * count;
            float *target = stored_row(layer, network, row);
            for (int direction = 0; direction < count; direction++) {
                const float *distances = sample + (network * count + direction) * OUTPUT_COUNT;
                for (int output = 0; output < OUTPUT_COUNT; output++) {
                    target[output] += directions[direction] * distances[output];
                }
            }
        }
    }
    return moved;
}
