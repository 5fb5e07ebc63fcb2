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

#define ROWS 4 /* Of a tile of sums. With two vectors across, they stay in registers. */
#define SITES 16
#define INLINE static inline __attribute__((always_inline))

typedef float Floats __attribute__((vector_size(4 * LANES), aligned(4), may_alias));
typedef int32_t Wholes __attribute__((vector_size(4 * LANES), aligned(2), may_alias));

/* A check of each load in a matrix product would take most of a fuzzer's time. So there its
 * operands are checked whole, once, and its loops are not. */
#ifdef FUZZING_BUILD_MODE_UNSAFE_FOR_PRODUCTION
#include <sanitizer/asan_interface.h>
#define PRODUCT __attribute__((no_sanitize("address", "undefined"), noinline))
#define REACHES(start, count)                                                          \
    if (__asan_region_is_poisoned((void *)(start), sizeof *(start) * (size_t)(count))) \
    __builtin_trap()
#else
#define PRODUCT
#define REACHES(start, count)
#endif

/* Each lane holds two int16. */
INLINE Wholes pair_products(Wholes a, Wholes b) {
#if defined(__AVX2__)
    return (Wholes)_mm256_madd_epi16((__m256i)a, (__m256i)b);
#elif defined(__SSE2__)
    return (Wholes)_mm_madd_epi16((__m128i)a, (__m128i)b);
#elif defined(__wasm_simd128__)
    return (Wholes)wasm_i32x4_dot_i16x8((v128_t)a, (v128_t)b);
#else
    Wholes low_a = ((a & 0xFFFF) ^ 0x8000) - 0x8000, low_b = ((b & 0xFFFF) ^ 0x8000) - 0x8000;
    return low_a * low_b + (a >> 16) * (b >> 16);
#endif
}

INLINE int whole_tiles(int rows) {
    return (rows + ROWS - 1) / ROWS * ROWS;
}

PRODUCT static void multiply_wholes(const int16_t *left, int rows, const Layer *layer,
                                    float *sums) {
    int width = layer->width;
    REACHES(left, (whole_tiles(rows) - 1) * WIDEST + layer->inputs);
    REACHES((const int16_t *)layer->weights, (layer->inputs + 1) / 2 * 2 * pad_to_16(width));
    REACHES(sums, whole_tiles(rows) * pad_to_16(width));
    for (int column = 0; column < width; column += 2 * LANES) {
        for (int top = 0; top < rows; top += ROWS) {
            Wholes totals[ROWS][2] = {0};
            const int16_t *right = (const int16_t *)layer->weights + 2 * column;
            for (int k = 0; k < layer->inputs; k += 2, right += 2 * width) {
                for (int row = 0; row < ROWS; row++) {
                    int32_t pair;
                    memcpy(&pair, left + (top + row) * WIDEST + k, 4);
                    for (int n = 0; n < 2; n++) {
                        totals[row][n] +=
                            pair_products((Wholes){0} + pair, ((const Wholes *)right)[n]);
                    }
                }
            }
            for (int row = 0; row < ROWS; row++) {
                for (int n = 0; n < 2; n++) {
                    ((Floats *)(sums + (top + row) * width + column))[n] =
                        __builtin_convertvector(totals[row][n], Floats);
                }
            }
        }
    }
}

PRODUCT static void multiply(const float *left, ptrdiff_t row_stride, ptrdiff_t inner_stride,
                             int rows, int inner, const float *right, int width, float *sums) {
    REACHES(left, (whole_tiles(rows) - 1) * row_stride + (inner - 1) * inner_stride + 1);
    REACHES(right, inner * pad_to_16(width));
    REACHES(sums, whole_tiles(rows) * pad_to_16(width));
    for (int column = 0; column < width; column += 2 * LANES) {
        for (int top = 0; top < rows; top += ROWS) {
            Floats totals[ROWS][2] = {0};
            for (int k = 0; k < inner; k++) {
                for (int row = 0; row < ROWS; row++) {
                    for (int n = 0; n < 2; n++) {
                        totals[row][n] += left[(top + row) * row_stride + k * inner_stride] *
                                          ((const Floats *)(right + k * width + column))[n];
                    }
                }
            }
            for (int row = 0; row < ROWS; row++) {
                for (int n = 0; n < 2; n++) {
                    ((Floats *)(sums + (top + row) * width + column))[n] = totals[row][n];
                }
            }
        }
    }
}

INLINE float load(const void *array, ptrdiff_t at, bool is_whole) {
    return is_whole ? ((const int16_t *)array)[at] : ((const float *)array)[at];
}

/* In int16 it is rounded, and clamped from `low`. */
INLINE void store(void *array, ptrdiff_t at, float value, float low, bool is_whole) {
    if (is_whole) {
        ((int16_t *)array)[at] = (int16_t)(int32_t)round_evenf(clampf(value, low, LIMIT));
    } else {
        ((float *)array)[at] = value;
    }
}

INLINE void gather(const Network *network, const Call *call, int64_t site, void *restrict row,
                   bool is_whole) {
    size_t size = is_whole ? 2 : 4, channels = (size_t)network->channels,
           extras = (size_t)network->extras;
    ptrdiff_t place = call->places ? call->places[site] : (ptrdiff_t)site;
    if (extras) {
        memcpy((char *)row + size * channels,
               (const char *)call->extra + size * extras * (size_t)site, size * extras);
    }
    if (channels && !network->mix) {
        memcpy(row, (const char *)call->source + size * channels * (size_t)place, size * channels);
    }
    for (int block = 0; network->mix && block < network->channels; block += 16) {
        float totals[16] = {0};
        for (int tap = 0; tap < network->taps; tap++) {
            ptrdiff_t at = (place + call->near[tap]) * network->channels + block;
            const float *weights = network->mix + tap * network->channels + block;
#pragma GCC unroll 1
            for (int n = 0; n < 16; n++) {
                totals[n] += load(call->source, at + n, is_whole) * weights[n];
            }
        }
#pragma GCC unroll 1
        for (int n = 0; n < 16; n++) {
            store(row, block + n, totals[n], -LIMIT, is_whole);
        }
    }
}

INLINE void deliver(const Layer *layer, const Call *call, int64_t site, float *restrict sums,
                    bool is_whole) {
    int width = layer->width;
    ptrdiff_t place = call->places ? call->places[site] : (ptrdiff_t)site;
    ptrdiff_t at = (call->to_places ? place : (ptrdiff_t)site) * width;
    const float *scale = layer->scale, *bias = layer->bias, *offset = call->offset;
    const void *added = call->added;
    void *target = call->target;
    for (int n = 0; n < width; n++) {
        sums[n] = sums[n] * scale[n] + bias[n];
    }
    if (is_whole && (added || offset)) {
        for (int n = 0; n < width; n++) {
            sums[n] = round_evenf(clampf(sums[n], -(1 << 21), 1 << 21));
        }
    }
    if (offset) {
        for (int n = 0; n < width; n++) {
            sums[n] += offset[n];
        }
    }
    if (added) {
        for (int n = 0; n < width; n++) {
            sums[n] += load(added, place * width + n, is_whole);
        }
    }
    if (call->to_floats) {
        memcpy((float *)target + at, sums, sizeof(float) * (size_t)width);
    } else {
        for (int n = 0; n < width; n++) {
            store(target, at + n, sums[n], -LIMIT, is_whole);
        }
    }
}

INLINE void run_as(const Network *network, const Call *call, int64_t count, bool is_whole) {
    _Alignas(64) union {
        int16_t wholes[SITES * WIDEST];
        float floats[SITES * WIDEST];
    } inputs;
    _Alignas(64) float sums[SITES * WIDEST];
    size_t row_bytes = WIDEST * (is_whole ? 2 : 4);
    for (int64_t first = 0; first < count; first += SITES) {
        int sites = (int)min64(count - first, SITES), rows = whole_tiles(sites);
        for (int row = 0; row < sites; row++) {
            gather(network, call, first + row, (char *)&inputs + (size_t)row * row_bytes, is_whole);
        }
        memset((char *)&inputs + (size_t)sites * row_bytes, 0, (size_t)(rows - sites) * row_bytes);
        for (int number = 0; number < network->depth; number++) {
            const Layer *layer = &network->layers[number];
            const float *scale = layer->scale, *bias = layer->bias;
            int width = layer->width;
            if (is_whole) {
                multiply_wholes(inputs.wholes, rows, layer, sums);
            } else {
                multiply(inputs.floats, WIDEST, 1, rows, layer->inputs, layer->weights, width,
                         sums);
            }
            for (int row = 0; row < sites; row++) {
                if (number + 1 == network->depth) {
                    deliver(layer, call, first + row, sums + row * width, is_whole);
                    continue;
                }
                for (int n = 0; n < width; n++) {
                    float value = sums[row * width + n] * scale[n] + bias[n];
                    store(&inputs, row * WIDEST + n, value > 0 ? value : 0, 0, is_whole);
                }
            }
        }
    }
}

static void run(const Network *network, const Call *call, int64_t count) {
    if (network->is_whole) {
        run_as(network, call, count, true);
    } else {
        run_as(network, call, count, false);
    }
}

/* sin(2 pi turns), by Taylor's series over a quarter turn each way. */
INLINE float sine(float turns) {
    float part = turns - round_evenf(clampf(turns, -(1 << 21), 1 << 21));
    part = part < 0.5f - part ? part : 0.5f - part;
    part = part > -0.5f - part ? part : -0.5f - part;
    float x = 6.28318531f * part, square = x * x, total = -1.0f / 39916800;
    total = total * square + 1.0f / 362880;
    total = total * square - 1.0f / 5040;
    total = total * square + 1.0f / 120;
    total = total * square - 1.0f / 6;
    return x + x * square * total;
}

static const float *run_siren(const Siren *siren, float *stack) {
    int room = (pad_to_16(siren->hidden) + siren->skipped) * SIREN_POINTS, count = siren->features;
    float *from = stack, *spare = stack + siren->features * SIREN_POINTS;
    for (int number = 0;; number++) {
        bool is_last = number + 1 == siren->depth;
        float *to = spare + (is_last ? 2 : number % 2) * room;
        int rows = is_last ? 3 : siren->hidden, inputs = count + (is_last ? siren->skipped : 0);
        if (is_last) {
            memmove(from + count * SIREN_POINTS, spare - siren->skipped * SIREN_POINTS,
                    sizeof(float) * (size_t)siren->skipped * SIREN_POINTS);
        }
        multiply(siren->layers[number], inputs + 1, 1, (rows + 3) & ~3, inputs, from, SIREN_POINTS,
                 to);
        for (int row = 0; row < rows; row++) {
            float bias = siren->layers[number][row * (inputs + 1) + inputs],
                  *own = to + row * SIREN_POINTS;
            for (int n = 0; is_last && n < SIREN_POINTS; n++) {
                own[n] += bias;
            }
            if (!is_last) {
                for (int n = 0; n < SIREN_POINTS; n++) {
                    own[n] = sine(own[n] + bias);
                }
            }
        }
        if (is_last) return to;
        from = to, count = rows;
    }
}

#ifdef WIDE_KERNELS
const Kernels wide_kernels = {run, multiply, run_siren};
#else
const Kernels *kernels(void) {
    static const Kernels usual = {run, multiply, run_siren};
#ifdef HAS_WIDE_KERNELS
    extern const Kernels wide_kernels;
    if (__builtin_cpu_supports("avx2")) return &wide_kernels;
#endif
    return &usual;
}
#endif
