/* The loops that do nearly all the arithmetic: small networks at many places, matrix products, and
 * SIRENs. "Arithmetic" in docs/format-photo.md specifies the integer networks.
 *
 * - On x86 this file is also compiled for AVX2 and for AVX-512, and then only exports a table.
 * - Vectors run across a layer's outputs, and never along a sum. So each sum keeps its order, and
 *   every width of vector gives the same bits.
 * - The code for integer and float networks is written once. It is inlined with `is_integer` as a
 *   constant, so that each gets loops of its own with no branches. */
#include "kernels.h"

#include "vectors.h"

/* A tile of sums stays in registers, so it is at most this many vectors across. A network's tile
 * has this many rows, and any other has TILE_ROWS. AVX-512 has 32 registers, and the others 16. */
#if VECTOR_LANES == 16
#define TILE_VECTORS 3
#define NETWORK_TILE_ROWS 8
#else
#define TILE_VECTORS 2
#define NETWORK_TILE_ROWS 4
#endif

/* A network works on this many places at once, so that their activations stay in the cache. Their
 * rows lie a little more than a power of two apart, so that they fall in different sets of it. */
#define PLACES_AT_ONCE 16
#define INPUT_STRIDE (MAX_LAYER_WIDTH + 32)

/* Every row is padded to a multiple of 16, so a loop over one takes this many vectors a turn. */
#define ROW_STEP 16
#define VECTORS_PER_STEP (ROW_STEP / VECTOR_LANES)

/* `round_evenf` is right for any magnitude up to this. */
#define MAX_ROUNDED (1 << 21)

/* A check of each load in a matrix product would take most of a fuzzer's time. So in its build the
 * operands are checked whole, once, and the product's loops are not. */
#ifdef FUZZING_BUILD_MODE_UNSAFE_FOR_PRODUCTION
#include <sanitizer/asan_interface.h>
#define UNCHECKED __attribute__((no_sanitize("address", "undefined"), noinline))
#define UNCHECKED_INLINE INLINE __attribute__((no_sanitize("address", "undefined")))
#define CHECK_OPERAND(start, count)                                                    \
    if (__asan_region_is_poisoned((void *)(start), sizeof *(start) * (size_t)(count))) \
    __builtin_trap()
#else
#define UNCHECKED __attribute__((noinline))
#define UNCHECKED_INLINE INLINE
#define CHECK_OPERAND(start, count)
#endif

/* Writes an integer layer's weighted sums, as floats, for one tile of rows and `vectors` vectors of
 * outputs. Each pointer is to the tile's first value. */
UNCHECKED_INLINE void multiply_integer_tile(const int16_t *inputs, int input_count,
                                            const int16_t *weights, int width, int vectors,
                                            float *sums) {
    IntVector totals[NETWORK_TILE_ROWS][TILE_VECTORS];
    UNROLLED for (int row = 0; row < NETWORK_TILE_ROWS; row++) {
        UNROLLED for (int n = 0; n < vectors; n++) {
            totals[row][n] = (IntVector){0};
        }
    }
    const int16_t *end = inputs + input_count;
    do {
        UNROLLED for (int row = 0; row < NETWORK_TILE_ROWS; row++) {
            int32_t pair;
            memcpy(&pair, inputs + row * INPUT_STRIDE, sizeof pair);
            UNROLLED for (int n = 0; n < vectors; n++) {
                totals[row][n] = add_pair_products(totals[row][n], (IntVector){0} + pair,
                                                   ((const IntVector *)weights)[n]);
            }
        }
        inputs += 2;
        weights += 2 * width;
    } while (inputs != end);
    UNROLLED for (int row = 0; row < NETWORK_TILE_ROWS; row++) {
        UNROLLED for (int n = 0; n < vectors; n++) {
            store_floats(sums + row * width + n * VECTOR_LANES, to_floats(totals[row][n]));
        }
    }
}

/* Returns how many vectors across the tile is that starts at a column. With fewer than 16 lanes,
 * every width is a whole number of tiles. */
INLINE int vectors_in_tile(int column, int width) {
    if (VECTOR_LANES < ROW_STEP) return TILE_VECTORS;
    int remaining = (width - column) / VECTOR_LANES;
    return remaining == TILE_VECTORS + 1 ? 2 : (int)min64(remaining, TILE_VECTORS);
}

/* Writes an integer layer's weighted sums, as floats, for some rows of inputs. Those lie
 * INPUT_STRIDE apart, and their number is a multiple of NETWORK_TILE_ROWS. */
UNCHECKED static void multiply_integers(const int16_t *inputs, int rows, Layer layer, float *sums) {
    int width = layer.width;
    int count = layer.inputs;
    CHECK_OPERAND(inputs, (rows - 1) * INPUT_STRIDE + count);
    CHECK_OPERAND((const int16_t *)layer.weights, (count + 1) / 2 * 2 * pad_to_16(width));
    CHECK_OPERAND(sums, rows * pad_to_16(width));
    for (int column = 0; column < width;) {
        int vectors = vectors_in_tile(column, width);
        const int16_t *weights = (const int16_t *)layer.weights + 2 * column;
        for (int top = 0; top < rows; top += NETWORK_TILE_ROWS) {
            const int16_t *tile_inputs = inputs + top * INPUT_STRIDE;
            float *tile_sums = sums + top * width + column;
            /* Each call has a constant, and so gets a loop of its own. */
            if (vectors == TILE_VECTORS) {
                multiply_integer_tile(tile_inputs, count, weights, width, TILE_VECTORS, tile_sums);
            } else if (vectors == 2) {
                multiply_integer_tile(tile_inputs, count, weights, width, 2, tile_sums);
            } else {
                multiply_integer_tile(tile_inputs, count, weights, width, 1, tile_sums);
            }
        }
        column += vectors * VECTOR_LANES;
    }
}

/* The operands of a product of floats. `left` is (rows, inner) by its two strides, and `right` is
 * (inner, width). */
typedef struct {
    const float *left;
    ptrdiff_t row_stride;
    ptrdiff_t inner_stride;
    int inner;
    const float *right;
    int width;
} Factors;

/* Writes the tile of a product that starts at a row and a column, and is `vectors` across. */
UNCHECKED_INLINE void multiply_tile(Factors factors, int top, int column, int vectors,
                                    float *product) {
    FloatVector totals[TILE_ROWS][TILE_VECTORS];
    UNROLLED for (int row = 0; row < TILE_ROWS; row++) {
        UNROLLED for (int n = 0; n < vectors; n++) {
            totals[row][n] = (FloatVector){0};
        }
    }
    const float *left = factors.left + top * factors.row_stride;
    const float *right = factors.right + column;
    for (int k = 0; k < factors.inner; k++) {
        UNROLLED for (int row = 0; row < TILE_ROWS; row++) {
            float factor = left[row * factors.row_stride + k * factors.inner_stride];
            UNROLLED for (int n = 0; n < vectors; n++) {
                totals[row][n] += factor * ((const FloatVector *)(right + k * factors.width))[n];
            }
        }
    }
    UNROLLED for (int row = 0; row < TILE_ROWS; row++) {
        float *output = product + (top + row) * factors.width + column;
        UNROLLED for (int n = 0; n < vectors; n++) {
            store_floats(output + n * VECTOR_LANES, totals[row][n]);
        }
    }
}

/* Writes the product of `left`, which is (rows, inner) by the given strides, and `right`, which is
 * (inner, width). */
UNCHECKED static void multiply(const float *left, ptrdiff_t row_stride, ptrdiff_t inner_stride,
                               int rows, int inner, const float *right, int width, float *product) {
    CHECK_OPERAND(left, (pad_to_tile_rows(rows) - 1) * row_stride + (inner - 1) * inner_stride + 1);
    CHECK_OPERAND(right, inner * pad_to_16(width));
    CHECK_OPERAND(product, pad_to_tile_rows(rows) * pad_to_16(width));
    Factors factors = {left, row_stride, inner_stride, inner, right, width};
    for (int column = 0; column < width;) {
        int vectors = vectors_in_tile(column, width);
        for (int top = 0; top < rows; top += TILE_ROWS) {
            if (vectors == TILE_VECTORS) {
                multiply_tile(factors, top, column, TILE_VECTORS, product);
            } else if (vectors == 2) {
                multiply_tile(factors, top, column, 2, product);
            } else {
                multiply_tile(factors, top, column, 1, product);
            }
        }
        column += vectors * VECTOR_LANES;
    }
}

/* Returns the size of one activation. */
INLINE size_t activation_bytes(bool is_integer) {
    return is_integer ? sizeof(int16_t) : sizeof(float);
}

/* Returns a vector of activations from an array of int16 or of floats. */
INLINE FloatVector load(const void *array, ptrdiff_t index, bool is_integer) {
    if (is_integer) return to_floats(load_shorts((const int16_t *)array + index));
    return load_floats((const float *)array + index);
}

/* Stores a vector of activations. Integer ones are clamped, from `low` up to the limit, and
 * rounded.
 */
INLINE void store(void *array, ptrdiff_t index, FloatVector values, float low, bool is_integer) {
    if (is_integer) {
        store_shorts((int16_t *)array + index,
                     round_to_integers(clamp_lanes(values, low, ACTIVATION_LIMIT)));
    } else {
        store_floats((float *)array + index, values);
    }
}

/* Copies a padded row of activations. A call of `memcpy` costs more than so short a copy. */
INLINE void copy_row(char *target, const char *source, int count, bool is_integer) {
    size_t step_bytes = ROW_STEP * activation_bytes(is_integer);
    for (int n = 0; n < count; n += ROW_STEP) {
        memcpy(target, source, step_bytes);
        target += step_bytes;
        source += step_bytes;
    }
}

/* Returns the place of one entry in a call's list. */
INLINE ptrdiff_t place_of(const NetworkCall *call, int64_t entry) {
    return call->places ? call->places[entry] : (ptrdiff_t)entry;
}

/* The places that a network is working on. Each has a row of inputs, and then one of sums. */
typedef struct {
    int count;
    int64_t first_entry;
    char *inputs; /* Its rows lie INPUT_STRIDE activations apart. */
    float *sums;  /* Its rows are as wide as the layer. */
} Batch;

/* Returns a batch's row of inputs. */
INLINE char *input_row(Batch batch, int row, bool is_integer) {
    return batch.inputs + (size_t)row * INPUT_STRIDE * activation_bytes(is_integer);
}

/* Writes the channels that an integer network's depthwise filter gives, from the rows of its taps.
 * Their number is odd, so the last is paired with itself, under a weight of 0. */
INLINE void filter_integers(const Network *network, const int16_t *source,
                            const ptrdiff_t *tap_starts, int tap_count, int16_t *row) {
    int channels = network->channels;
    for (int first = 0; first < channels; first += ROW_STEP) {
        IntVector totals[VECTORS_PER_STEP] = {0};
        UNROLLED for (int tap = 0; tap < tap_count; tap += 2) {
            int partner = tap + 1 < tap_count ? tap + 1 : tap;
            IntVector pairs[VECTORS_PER_STEP];
            load_short_pairs(source + tap_starts[tap] + first, source + tap_starts[partner] + first,
                             pairs);
            const int16_t *weights = (const int16_t *)network->filter + tap * channels + 2 * first;
            UNROLLED for (int n = 0; n < VECTORS_PER_STEP; n++) {
                totals[n] = add_pair_products(totals[n], pairs[n], ((const IntVector *)weights)[n]);
            }
        }
        UNROLLED for (int n = 0; n < VECTORS_PER_STEP; n++) {
            int channel = first + n * VECTOR_LANES;
            FloatVector scales = load_floats(network->filter_scale + channel);
            store(row, channel, to_floats(totals[n]) * scales, -ACTIVATION_LIMIT, true);
        }
    }
}

/* Writes the channels that a float network's depthwise filter gives, from the rows of its taps. */
INLINE void filter_floats(const Network *network, const float *source, const ptrdiff_t *tap_starts,
                          int tap_count, float *row) {
    const float *weights = network->filter;
    for (int channel = 0; channel < network->channels; channel += VECTOR_LANES) {
        FloatVector total = {0};
        for (int tap = 0; tap < tap_count; tap++) {
            total += load_floats(source + tap_starts[tap] + channel) *
                     load_floats(weights + tap * network->channels + channel);
        }
        store_floats(row + channel, total);
    }
}

/* Writes the channels that the network's depthwise filter gives at one place. */
INLINE void apply_filter(const Network *network, const NetworkCall *call, ptrdiff_t place,
                         int tap_count, void *row, bool is_integer) {
    ptrdiff_t tap_starts[SQUARE_TAPS];
    UNROLLED for (int tap = 0; tap < tap_count; tap++) {
        tap_starts[tap] = (place + call->tap_offsets[tap]) * network->channels;
    }
    if (is_integer) {
        filter_integers(network, call->source, tap_starts, tap_count, row);
    } else {
        filter_floats(network, call->source, tap_starts, tap_count, row);
    }
}

/* Writes the first layer's inputs for each place of a batch: its channels, and then its extras. */
INLINE void gather_inputs(const Network *network, const NetworkCall *call, Batch batch,
                          bool is_integer) {
    size_t channel_bytes = activation_bytes(is_integer) * (size_t)network->channels;
    size_t extra_bytes = activation_bytes(is_integer) * (size_t)network->extras;
    for (int row = 0; row < batch.count; row++) {
        int64_t entry = batch.first_entry + row;
        ptrdiff_t place = place_of(call, entry);
        char *inputs = input_row(batch, row, is_integer);
        if (network->filter && network->tap_count == CROSS_TAPS) {
            apply_filter(network, call, place, CROSS_TAPS, inputs, is_integer);
        } else if (network->filter) {
            apply_filter(network, call, place, SQUARE_TAPS, inputs, is_integer);
        } else if (channel_bytes) {
            copy_row(inputs, (const char *)call->source + channel_bytes * (size_t)place,
                     network->channels, is_integer);
        }
        if (extra_bytes) {
            copy_row(inputs + channel_bytes,
                     (const char *)call->extras + extra_bytes * (size_t)entry, network->extras,
                     is_integer);
        }
    }
}

/* Turns a hidden layer's sums into the next layer's inputs, through a ReLU. */
INLINE void rectify(Layer layer, Batch batch, bool is_integer) {
    for (int first = 0; first < layer.width; first += ROW_STEP) {
        FloatVector scales[VECTORS_PER_STEP];
        FloatVector biases[VECTORS_PER_STEP];
        UNROLLED for (int n = 0; n < VECTORS_PER_STEP; n++) {
            scales[n] = load_floats(layer.scale + first + n * VECTOR_LANES);
            biases[n] = load_floats(layer.bias + first + n * VECTOR_LANES);
        }
        for (int row = 0; row < batch.count; row++) {
            const FloatVector *sums = (const FloatVector *)(batch.sums + row * layer.width + first);
            UNROLLED for (int n = 0; n < VECTORS_PER_STEP; n++) {
                FloatVector values = sums[n] * scales[n] + biases[n];
                if (!is_integer) values = larger_lanes(values, in_every_lane(0));
                store(input_row(batch, row, is_integer), first + n * VECTOR_LANES, values, 0,
                      is_integer);
            }
        }
    }
}

/* What is done to the last layer's outputs. As constants, these leave a loop with no branches. */
typedef struct {
    bool is_integer;
    bool adds_offset;
    bool adds_residual;
    bool writes_floats;
} Finish;

/* Turns the last layer's sums into outputs, adds any offset and residual, and writes them to the
 * target. An integer network's outputs are rounded before anything is added. */
INLINE void finish_outputs(Layer layer, const NetworkCall *call, Batch batch, Finish finish) {
    bool rounds_first = finish.is_integer && (finish.adds_residual || finish.adds_offset);
    for (int row = 0; row < batch.count; row++) {
        int64_t entry = batch.first_entry + row;
        ptrdiff_t place = place_of(call, entry);
        ptrdiff_t start = (call->writes_at_places ? place : (ptrdiff_t)entry) * layer.width;
        for (int first = 0; first < layer.width; first += ROW_STEP) {
            FloatVector outputs[VECTORS_PER_STEP];
            UNROLLED for (int n = 0; n < VECTORS_PER_STEP; n++) {
                int unit = first + n * VECTOR_LANES;
                FloatVector sums = load_floats(batch.sums + row * layer.width + unit);
                outputs[n] =
                    sums * load_floats(layer.scale + unit) + load_floats(layer.bias + unit);
                if (rounds_first) {
                    outputs[n] = round_lanes(clamp_lanes(outputs[n], -MAX_ROUNDED, MAX_ROUNDED));
                }
                if (finish.adds_offset) outputs[n] += load_floats(call->offset + unit);
                if (finish.adds_residual) {
                    outputs[n] +=
                        load(call->residual, place * layer.width + unit, finish.is_integer);
                }
            }
            UNROLLED for (int n = 0; n < VECTORS_PER_STEP; n++) {
                store(call->target, start + first + n * VECTOR_LANES, outputs[n], -ACTIVATION_LIMIT,
                      finish.is_integer && !finish.writes_floats);
            }
        }
    }
}

/* Writes a batch's outputs as the call asks. The two commonest ways have loops of their own. */
INLINE void write_outputs(Layer layer, const NetworkCall *call, Batch batch, bool is_integer) {
    bool is_common = is_integer && !call->offset && !call->writes_floats;
    if (is_common && call->residual) {
        finish_outputs(layer, call, batch, (Finish){.is_integer = true, .adds_residual = true});
    } else if (is_common) {
        finish_outputs(layer, call, batch, (Finish){.is_integer = true});
    } else {
        Finish finish = {is_integer, call->offset != NULL, call->residual != NULL,
                         call->writes_floats};
        finish_outputs(layer, call, batch, finish);
    }
}

/* Runs a network of one type at `count` places, a few at a time. It takes copies of its arguments,
 * since the compiler must assume that storing a vector changes anything that a pointer leads to. */
INLINE void run_typed_network(Network network, NetworkCall call, int64_t count, bool is_integer) {
    _Alignas(64) union {
        int16_t integers[PLACES_AT_ONCE * INPUT_STRIDE];
        float floats[PLACES_AT_ONCE * INPUT_STRIDE];
    } inputs;
    _Alignas(64) float sums[PLACES_AT_ONCE * MAX_LAYER_WIDTH];

    for (int64_t first = 0; first < count; first += PLACES_AT_ONCE) {
        Batch batch = {(int)min64(count - first, PLACES_AT_ONCE), first, (char *)&inputs, sums};
        gather_inputs(&network, &call, batch, is_integer);
        int rows = (int)ceil_div(batch.count, NETWORK_TILE_ROWS) * NETWORK_TILE_ROWS;
        for (int row = batch.count; row < rows; row++) {
            memset(input_row(batch, row, is_integer), 0,
                   MAX_LAYER_WIDTH * activation_bytes(is_integer));
        }

        for (int number = 0; number < network.layer_count; number++) {
            Layer layer = network.layers[number];
            if (is_integer) {
                multiply_integers(inputs.integers, rows, layer, sums);
            } else {
                multiply(inputs.floats, INPUT_STRIDE, 1, rows, layer.inputs, layer.weights,
                         layer.width, sums);
            }
            if (number + 1 < network.layer_count) {
                rectify(layer, batch, is_integer);
            } else {
                write_outputs(layer, &call, batch, is_integer);
            }
        }
    }
}

/* Runs a network at `count` places. */
static void run_network(const Network *network, const NetworkCall *call, int64_t count) {
    if (network->is_integer) {
        run_typed_network(*network, *call, count, true);
    } else {
        run_typed_network(*network, *call, count, false);
    }
}

/* Returns sin(2 pi turns) in each lane. It folds the angle to within a quarter of a turn of zero,
 * and sums Taylor's series up to the eleventh power. */
INLINE FloatVector sine_of_turns(FloatVector turns) {
    FloatVector fraction = turns - round_lanes(clamp_lanes(turns, -MAX_ROUNDED, MAX_ROUNDED));
    fraction = smaller_lanes(fraction, 0.5f - fraction);
    fraction = larger_lanes(fraction, -0.5f - fraction);
    FloatVector x = (float)(2 * M_PI) * fraction;
    FloatVector square = x * x;
    FloatVector series = in_every_lane(-1.0f / 39916800);
    series = series * square + 1.0f / 362880;
    series = series * square - 1.0f / 5040;
    series = series * square + 1.0f / 120;
    series = series * square - 1.0f / 6;
    return x + x * square * series;
}

/* Runs one layer of a SIREN on a batch. Its inputs and outputs have a row for each unit. */
INLINE void run_siren_layer(const float *weights, const float *inputs, int input_count,
                            float *outputs, int output_count, bool is_sine) {
    int stride = input_count + 1;
    multiply(weights, stride, 1, pad_to_tile_rows(output_count), input_count, inputs, SIREN_BATCH,
             outputs);
    for (int unit = 0; unit < output_count; unit++) {
        float bias = weights[unit * stride + input_count];
        float *row = outputs + unit * SIREN_BATCH;
        for (int n = 0; n < SIREN_BATCH; n += VECTOR_LANES) {
            FloatVector sums = load_floats(row + n) + bias;
            store_floats(row + n, is_sine ? sine_of_turns(sums) : sums);
        }
    }
}

/* Runs a SIREN on the features at the start of the workspace, and returns its outputs. The hidden
 * layers take turns in the two buffers that follow the features. */
static const float *run_siren(const Siren *siren, float *workspace) {
    int buffer_size = (pad_to_16(siren->hidden) + siren->skipped) * SIREN_BATCH;
    float *buffers = workspace + siren->features * SIREN_BATCH;
    float *inputs = workspace;
    int input_count = siren->features;
    int last = siren->layer_count - 1;
    for (int number = 0; number < last; number++) {
        float *hidden = buffers + number % 2 * buffer_size;
        run_siren_layer(siren->layers[number], inputs, input_count, hidden, siren->hidden, true);
        inputs = hidden;
        input_count = siren->hidden;
    }

    /* The skipped features are put after the hidden units, so that one product serves for both. */
    int skipped_size = siren->skipped * SIREN_BATCH;
    memcpy(inputs + input_count * SIREN_BATCH, buffers - skipped_size,
           sizeof(float) * (size_t)skipped_size);
    float *outputs = buffers + 2 * buffer_size;
    run_siren_layer(siren->layers[last], inputs, input_count + siren->skipped, outputs,
                    SIREN_OUTPUTS, false);
    return outputs;
}

/* Writes each neighbour's difference from its pixel, times a factor, softly limited to +-2. */
static void soften_differences(const float *neighbours, const float *pixels, const float *factors,
                               float *output) {
    for (int n = 0; n < SIREN_BATCH; n += VECTOR_LANES) {
        FloatVector difference =
            (load_floats(neighbours + n) - load_floats(pixels + n)) * load_floats(factors + n);
        store_floats(output + n, difference / root_of_lanes(1 + difference * difference * 0.25f));
    }
}

const Kernels FOR_THIS_BUILD(kernel_table) = {run_network, multiply, run_siren, soften_differences};

#ifndef WIDE_KERNELS

/* Returns the widest kernels that were built and that the processor can run. */
const Kernels *kernels(void) {
    DECLARE_WIDE_BUILDS(kernel_table);
    return WIDEST_BUILD(kernel_table);
}

#endif
