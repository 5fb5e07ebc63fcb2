/* The loops that do nearly all the arithmetic: small networks at many places, matrix products, and
 * SIRENs. "Arithmetic" in docs/format-photo.md specifies the integer networks.
 *
 * - On x86 this file is compiled twice. With WIDE_KERNELS it uses AVX2, and only exports a table.
 * - Vectors run across a layer's outputs, and never along a sum. So each sum keeps its order, and
 *   every width of vector gives the same bits.
 * - The code for integer and float networks is written once. It is inlined with `is_integer` as a
 *   constant, so that each gets loops of its own with no branches. */
#include "kernels.h"

#if defined(__AVX2__)
#include <immintrin.h>
#define LANES 8
#elif defined(__SSE2__)
#include <emmintrin.h>
#elif defined(__wasm_simd128__)
#include <wasm_simd128.h>
#endif
#ifndef LANES
#define LANES 4
#endif

/* A tile of sums is TILE_ROWS down and this many vectors across, so that it stays in registers. */
#define TILE_VECTORS 2

/* A network works on this many places at once, so that their activations stay in the cache. */
#define PLACES_AT_ONCE 16

/* The depthwise filter works on this many channels at once, which is what they are padded to. */
#define FILTER_LANES 16

/* `round_evenf` is right for any magnitude up to this. */
#define MAX_ROUNDED (1 << 21)

#define INLINE static inline __attribute__((always_inline))

typedef float FloatVector __attribute__((vector_size(4 * LANES), aligned(4), may_alias));
typedef int32_t IntVector __attribute__((vector_size(4 * LANES), aligned(2), may_alias));

/* A check of each load in a matrix product would take most of a fuzzer's time. So in its build the
 * operands are checked whole, once, and the product's loops are not. */
#ifdef FUZZING_BUILD_MODE_UNSAFE_FOR_PRODUCTION
#include <sanitizer/asan_interface.h>
#define UNCHECKED __attribute__((no_sanitize("address", "undefined"), noinline))
#define CHECK_OPERAND(start, count)                                                    \
    if (__asan_region_is_poisoned((void *)(start), sizeof *(start) * (size_t)(count))) \
    __builtin_trap()
#else
#define UNCHECKED
#define CHECK_OPERAND(start, count)
#endif

/* Takes each lane as two int16, multiplies those of `a` by those of `b`, and adds the two products.
 */
INLINE IntVector multiply_pairs(IntVector a, IntVector b) {
#if defined(__AVX2__)
    return (IntVector)_mm256_madd_epi16((__m256i)a, (__m256i)b);
#elif defined(__SSE2__)
    return (IntVector)_mm_madd_epi16((__m128i)a, (__m128i)b);
#elif defined(__wasm_simd128__)
    return (IntVector)wasm_i32x4_dot_i16x8((v128_t)a, (v128_t)b);
#else
    IntVector low_a = ((a & 0xFFFF) ^ 0x8000) - 0x8000;
    IntVector low_b = ((b & 0xFFFF) ^ 0x8000) - 0x8000;
    return low_a * low_b + (a >> 16) * (b >> 16);
#endif
}

/* Writes an integer layer's weighted sums, as floats, for some rows of inputs. Those lie
 * MAX_LAYER_WIDTH apart. */
UNCHECKED static void multiply_integers(const int16_t *inputs, int rows, const Layer *layer,
                                        float *sums) {
    int width = layer->width;
    CHECK_OPERAND(inputs, (pad_to_tile_rows(rows) - 1) * MAX_LAYER_WIDTH + layer->inputs);
    CHECK_OPERAND((const int16_t *)layer->weights, (layer->inputs + 1) / 2 * 2 * pad_to_16(width));
    CHECK_OPERAND(sums, pad_to_tile_rows(rows) * pad_to_16(width));
    for (int column = 0; column < width; column += TILE_VECTORS * LANES) {
        for (int top = 0; top < rows; top += TILE_ROWS) {
            IntVector totals[TILE_ROWS][TILE_VECTORS] = {0};
            const int16_t *weights = (const int16_t *)layer->weights + 2 * column;
            for (int k = 0; k < layer->inputs; k += 2) {
                for (int row = 0; row < TILE_ROWS; row++) {
                    int32_t pair;
                    memcpy(&pair, inputs + (top + row) * MAX_LAYER_WIDTH + k, sizeof pair);
                    IntVector pair_in_every_lane = (IntVector){0} + pair;
                    for (int n = 0; n < TILE_VECTORS; n++) {
                        totals[row][n] +=
                            multiply_pairs(pair_in_every_lane, ((const IntVector *)weights)[n]);
                    }
                }
                weights += 2 * width;
            }
            for (int row = 0; row < TILE_ROWS; row++) {
                FloatVector *output = (FloatVector *)(sums + (top + row) * width + column);
                for (int n = 0; n < TILE_VECTORS; n++) {
                    output[n] = __builtin_convertvector(totals[row][n], FloatVector);
                }
            }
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
    for (int column = 0; column < width; column += TILE_VECTORS * LANES) {
        for (int top = 0; top < rows; top += TILE_ROWS) {
            FloatVector totals[TILE_ROWS][TILE_VECTORS] = {0};
            for (int k = 0; k < inner; k++) {
                const FloatVector *right_row = (const FloatVector *)(right + k * width + column);
                for (int row = 0; row < TILE_ROWS; row++) {
                    float factor = left[(top + row) * row_stride + k * inner_stride];
                    for (int n = 0; n < TILE_VECTORS; n++) {
                        totals[row][n] += factor * right_row[n];
                    }
                }
            }
            for (int row = 0; row < TILE_ROWS; row++) {
                FloatVector *output = (FloatVector *)(product + (top + row) * width + column);
                for (int n = 0; n < TILE_VECTORS; n++) {
                    output[n] = totals[row][n];
                }
            }
        }
    }
}

/* Returns the size of one activation. */
INLINE size_t activation_bytes(bool is_integer) {
    return is_integer ? sizeof(int16_t) : sizeof(float);
}

/* Returns one activation from an array of int16 or of floats. */
INLINE float load(const void *array, ptrdiff_t index, bool is_integer) {
    return is_integer ? ((const int16_t *)array)[index] : ((const float *)array)[index];
}

/* Stores one activation. An integer one is clamped, from `low` up to the limit, and rounded. */
INLINE void store(void *array, ptrdiff_t index, float value, float low, bool is_integer) {
    if (is_integer) {
        ((int16_t *)array)[index] =
            (int16_t)(int32_t)round_evenf(clampf(value, low, ACTIVATION_LIMIT));
    } else {
        ((float *)array)[index] = value;
    }
}

/* Returns the place of one entry in a call's list. */
INLINE ptrdiff_t place_of(const NetworkCall *call, int64_t entry) {
    return call->places ? call->places[entry] : (ptrdiff_t)entry;
}

/* Writes the channels that the network's depthwise filter gives at one place. */
INLINE void apply_filter(const Network *network, const NetworkCall *call, ptrdiff_t place,
                         void *restrict row, bool is_integer) {
    for (int first = 0; first < network->channels; first += FILTER_LANES) {
        float totals[FILTER_LANES] = {0};
        for (int tap = 0; tap < network->tap_count; tap++) {
            ptrdiff_t start = (place + call->tap_offsets[tap]) * network->channels + first;
            const float *weights = network->filter + tap * network->channels + first;
            /* GCC does not vectorise these loops once it has unrolled them. */
#pragma GCC unroll 1
            for (int n = 0; n < FILTER_LANES; n++) {
                totals[n] += load(call->source, start + n, is_integer) * weights[n];
            }
        }
#pragma GCC unroll 1
        for (int n = 0; n < FILTER_LANES; n++) {
            store(row, first + n, totals[n], -ACTIVATION_LIMIT, is_integer);
        }
    }
}

/* Writes the first layer's inputs for one entry in the list: its channels, and then its extras. */
INLINE void gather_row(const Network *network, const NetworkCall *call, int64_t entry,
                       void *restrict row, bool is_integer) {
    size_t channel_bytes = activation_bytes(is_integer) * (size_t)network->channels;
    size_t extra_bytes = activation_bytes(is_integer) * (size_t)network->extras;
    ptrdiff_t place = place_of(call, entry);
    if (extra_bytes) {
        memcpy((char *)row + channel_bytes,
               (const char *)call->extras + extra_bytes * (size_t)entry, extra_bytes);
    }
    if (network->filter) {
        apply_filter(network, call, place, row, is_integer);
    } else if (channel_bytes) {
        memcpy(row, (const char *)call->source + channel_bytes * (size_t)place, channel_bytes);
    }
}

/* Turns a hidden layer's sums for one place into the next layer's inputs, through a ReLU. */
INLINE void rectify_row(const Layer *layer, const float *restrict sums, void *restrict row,
                        bool is_integer) {
    const float *scale = layer->scale;
    const float *bias = layer->bias;
    int width = layer->width;
    for (int n = 0; n < width; n++) {
        float value = sums[n] * scale[n] + bias[n];
        store(row, n, value > 0 ? value : 0, 0, is_integer);
    }
}

/* Turns the last layer's sums for one entry into outputs, adds any offset and residual, and writes
 * them to the target. An integer network's outputs are rounded before anything is added. */
INLINE void write_row(const Layer *layer, const NetworkCall *call, int64_t entry,
                      float *restrict sums, bool is_integer) {
    int width = layer->width;
    const float *scale = layer->scale;
    const float *bias = layer->bias;
    const float *offset = call->offset;
    const void *residual = call->residual;
    void *target = call->target;
    ptrdiff_t place = place_of(call, entry);
    ptrdiff_t start = (call->writes_at_places ? place : (ptrdiff_t)entry) * width;

    for (int n = 0; n < width; n++) {
        sums[n] = sums[n] * scale[n] + bias[n];
    }
    if (is_integer && (residual || offset)) {
        for (int n = 0; n < width; n++) {
            sums[n] = round_evenf(clampf(sums[n], -MAX_ROUNDED, MAX_ROUNDED));
        }
    }
    if (offset) {
        for (int n = 0; n < width; n++) {
            sums[n] += offset[n];
        }
    }
    if (residual) {
        for (int n = 0; n < width; n++) {
            sums[n] += load(residual, place * width + n, is_integer);
        }
    }
    if (call->writes_floats) {
        memcpy((float *)target + start, sums, sizeof(float) * (size_t)width);
    } else {
        for (int n = 0; n < width; n++) {
            store(target, start + n, sums[n], -ACTIVATION_LIMIT, is_integer);
        }
    }
}

/* Runs a network of one type at `count` places, a few at a time. */
INLINE void run_typed_network(const Network *network, const NetworkCall *call, int64_t count,
                              bool is_integer) {
    _Alignas(64) union {
        int16_t integers[PLACES_AT_ONCE * MAX_LAYER_WIDTH];
        float floats[PLACES_AT_ONCE * MAX_LAYER_WIDTH];
    } inputs;
    _Alignas(64) float sums[PLACES_AT_ONCE * MAX_LAYER_WIDTH];
    char *input_rows = (char *)&inputs;
    size_t row_bytes = MAX_LAYER_WIDTH * activation_bytes(is_integer);

    for (int64_t first = 0; first < count; first += PLACES_AT_ONCE) {
        int rows = (int)min64(count - first, PLACES_AT_ONCE);
        int padded_rows = pad_to_tile_rows(rows);
        for (int row = 0; row < rows; row++) {
            gather_row(network, call, first + row, input_rows + (size_t)row * row_bytes,
                       is_integer);
        }
        memset(input_rows + (size_t)rows * row_bytes, 0, (size_t)(padded_rows - rows) * row_bytes);

        for (int number = 0; number < network->layer_count; number++) {
            const Layer *layer = &network->layers[number];
            int width = layer->width;
            if (is_integer) {
                multiply_integers(inputs.integers, padded_rows, layer, sums);
            } else {
                multiply(inputs.floats, MAX_LAYER_WIDTH, 1, padded_rows, layer->inputs,
                         layer->weights, width, sums);
            }
            if (number + 1 < network->layer_count) {
                for (int row = 0; row < rows; row++) {
                    rectify_row(layer, sums + row * width, input_rows + (size_t)row * row_bytes,
                                is_integer);
                }
            } else {
                for (int row = 0; row < rows; row++) {
                    write_row(layer, call, first + row, sums + row * width, is_integer);
                }
            }
        }
    }
}

/* Runs a network at `count` places. */
static void run_network(const Network *network, const NetworkCall *call, int64_t count) {
    if (network->is_integer) {
        run_typed_network(network, call, count, true);
    } else {
        run_typed_network(network, call, count, false);
    }
}

/* Returns sin(2 pi turns). Unlike `sinf` it vectorises: it folds the angle to within a quarter of a
 * turn of zero, and sums Taylor's series up to the eleventh power. */
INLINE float sine_of_turns(float turns) {
    float fraction = turns - round_evenf(clampf(turns, -MAX_ROUNDED, MAX_ROUNDED));
    fraction = fraction < 0.5f - fraction ? fraction : 0.5f - fraction;
    fraction = fraction > -0.5f - fraction ? fraction : -0.5f - fraction;
    float x = (float)(2 * M_PI) * fraction;
    float square = x * x;
    float series = -1.0f / 39916800;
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
        for (int n = 0; n < SIREN_BATCH; n++) {
            row[n] = is_sine ? sine_of_turns(row[n] + bias) : row[n] + bias;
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

#ifdef WIDE_KERNELS

const Kernels wide_kernels = {run_network, multiply, run_siren};

#else

/* Returns the kernels for AVX2 if they were built and the processor has it, or else these. */
const Kernels *kernels(void) {
    static const Kernels baseline_kernels = {run_network, multiply, run_siren};
#ifdef HAS_WIDE_KERNELS
    extern const Kernels wide_kernels;
    if (__builtin_cpu_supports("avx2")) return &wide_kernels;
#endif
    return &baseline_kernels;
}

#endif
