/* Vectors of floats and of integers, as wide as the processor that a file is compiled for.
 *
 * - The compiler's own vector types give the arithmetic. The functions here are the few operations
 *   that C cannot spell, each with one instruction for x86 and WebAssembly, and a portable form.
 * - Every function works on each lane alone, and so gives the same bits at every width. */
#ifndef VECTORS_H
#define VECTORS_H

#include "work.h"

#if defined(__AVX512VNNI__)
#include <immintrin.h>
#define VECTOR_LANES 16
#define X86(operation) _mm512_##operation
typedef __m512i X86Integers;
#elif defined(__AVX2__)
#include <immintrin.h>
#define VECTOR_LANES 8
#define X86(operation) _mm256_##operation
typedef __m256i X86Integers;
#elif defined(__SSE2__)
#include <emmintrin.h>
#define VECTOR_LANES 4
#define X86(operation) _mm_##operation
typedef __m128i X86Integers;
#elif defined(__wasm_simd128__)
#include <wasm_simd128.h>
#define VECTOR_LANES 4
#else
#define VECTOR_LANES 4
#endif

/* On x86, the Makefile compiles some files again with WIDE_KERNELS, for AVX2 and for AVX-512. This
 * gives what each build exports a name of its own. */
#if !defined(WIDE_KERNELS)
#define FOR_THIS_BUILD(name) baseline_##name
#elif WIDE_KERNELS == 512
#define FOR_THIS_BUILD(name) avx512_##name
#else
#define FOR_THIS_BUILD(name) avx2_##name
#endif

#ifdef HAS_WIDE_KERNELS
/* Returns whether the processor can run the build for AVX-512. The tests turn that build off, to
 * reach the one for AVX2. */
static inline bool has_avx512(void) {
#ifdef NO_AVX512
    return false;
#else
    return __builtin_cpu_supports("avx512vnni") && __builtin_cpu_supports("avx512bw") &&
           __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
#endif
}

/* The baseline build declares what the others export, and then takes the address of the widest that
 * the processor can run. */
#define DECLARE_WIDE_BUILDS(name) extern __typeof__(baseline_##name) avx2_##name, avx512_##name
#define WIDEST_BUILD(name) (has_avx512() ? &avx512_##name : AVX2_OR_BASELINE(name))
#define AVX2_OR_BASELINE(name) (__builtin_cpu_supports("avx2") ? &avx2_##name : &baseline_##name)
#else
#define DECLARE_WIDE_BUILDS(name)
#define WIDEST_BUILD(name) (&baseline_##name)
#endif

#define INLINE static inline __attribute__((always_inline))

/* A loop that follows this is unrolled whole, so that what it indexes can stay in registers. */
#define UNROLLED _Pragma("GCC unroll 32")

typedef float FloatVector __attribute__((vector_size(4 * VECTOR_LANES), aligned(4), may_alias));
typedef int32_t IntVector __attribute__((vector_size(4 * VECTOR_LANES), aligned(2), may_alias));

/* Returns a number in every lane. */
INLINE FloatVector in_every_lane(float x) {
    return x - (FloatVector){0};
}

/* Returns the floats that start at an address. */
INLINE FloatVector load_floats(const float *source) {
    return *(const FloatVector *)source;
}

/* Stores floats from an address on. */
INLINE void store_floats(float *target, FloatVector x) {
    *(FloatVector *)target = x;
}

/* Returns the int16 that start at an address, one in each lane. */
INLINE IntVector load_shorts(const int16_t *source) {
#if VECTOR_LANES == 16
    return (IntVector)_mm512_cvtepi16_epi32(_mm256_loadu_si256((const void *)source));
#elif VECTOR_LANES == 8
    return (IntVector)_mm256_cvtepi16_epi32(_mm_loadu_si128((const void *)source));
#elif defined(X86)
    __m128i shorts = _mm_loadl_epi64((const void *)source);
    return (IntVector)_mm_unpacklo_epi16(shorts, shorts) >> 16;
#elif defined(__wasm_simd128__)
    return (IntVector)wasm_i32x4_load16x4(source);
#else
    return (IntVector){source[0], source[1], source[2], source[3]};
#endif
}

/* Loads sixteen int16 from each of two addresses. Each lane of `pairs` gets one from the first in
 * its low half, and one from the second in its high half. */
INLINE void load_short_pairs(const int16_t *first, const int16_t *second,
                             IntVector pairs[16 / VECTOR_LANES]) {
#if VECTOR_LANES == 4 && defined(X86)
    for (int half = 0; half < 2; half++) {
        __m128i lows = _mm_loadu_si128((const void *)(first + 8 * half));
        __m128i highs = _mm_loadu_si128((const void *)(second + 8 * half));
        pairs[2 * half] = (IntVector)_mm_unpacklo_epi16(lows, highs);
        pairs[2 * half + 1] = (IntVector)_mm_unpackhi_epi16(lows, highs);
    }
#elif defined(__wasm_simd128__)
    for (int half = 0; half < 2; half++) {
        v128_t lows = wasm_v128_load(first + 8 * half);
        v128_t highs = wasm_v128_load(second + 8 * half);
        pairs[2 * half] = (IntVector)wasm_i16x8_shuffle(lows, highs, 0, 8, 1, 9, 2, 10, 3, 11);
        pairs[2 * half + 1] =
            (IntVector)wasm_i16x8_shuffle(lows, highs, 4, 12, 5, 13, 6, 14, 7, 15);
    }
#else
    for (int n = 0; n < 16 / VECTOR_LANES; n++) {
        IntVector lows = load_shorts(first + n * VECTOR_LANES) & 0xFFFF;
        pairs[n] = lows | load_shorts(second + n * VECTOR_LANES) * 0x10000;
    }
#endif
}

/* Stores each lane as an int16, which it must fit. */
INLINE void store_shorts(int16_t *target, IntVector x) {
#if VECTOR_LANES == 16
    _mm256_storeu_si256((void *)target, _mm512_cvtepi32_epi16((__m512i)x));
#elif VECTOR_LANES == 8
    __m128i high = _mm256_extracti128_si256((__m256i)x, 1);
    _mm_storeu_si128((void *)target, _mm_packs_epi32(_mm256_castsi256_si128((__m256i)x), high));
#elif defined(X86)
    _mm_storel_epi64((void *)target, _mm_packs_epi32((__m128i)x, (__m128i)x));
#elif defined(__wasm_simd128__)
    wasm_v128_store64_lane(target, wasm_i16x8_narrow_i32x4((v128_t)x, (v128_t)x), 0);
#else
    for (int lane = 0; lane < VECTOR_LANES; lane++) {
        target[lane] = (int16_t)x[lane];
    }
#endif
}

/* Converts integers to floats. */
INLINE FloatVector to_floats(IntVector x) {
    return __builtin_convertvector(x, FloatVector);
}

/* Returns `yes` in the lanes where a comparison came out true, and `no` in the others. */
INLINE FloatVector select_lanes(IntVector comparison, FloatVector yes, FloatVector no) {
    return (FloatVector)((comparison & (IntVector)yes) | (~comparison & (IntVector)no));
}

/* Returns each lane's magnitude. */
INLINE FloatVector magnitude_of_lanes(FloatVector x) {
    return (FloatVector)((IntVector)x & INT32_MAX);
}

/* Returns `a > b ? a : b` in each lane. */
INLINE FloatVector larger_lanes(FloatVector a, FloatVector b) {
#if defined(X86)
    return X86(max_ps)(a, b);
#elif defined(__wasm_simd128__)
    return (FloatVector)wasm_f32x4_pmax((v128_t)b, (v128_t)a);
#else
    return select_lanes(a > b, a, b);
#endif
}

/* Returns `a < b ? a : b` in each lane. */
INLINE FloatVector smaller_lanes(FloatVector a, FloatVector b) {
#if defined(X86)
    return X86(min_ps)(a, b);
#elif defined(__wasm_simd128__)
    return (FloatVector)wasm_f32x4_pmin((v128_t)b, (v128_t)a);
#else
    return select_lanes(a < b, a, b);
#endif
}

/* Returns each lane's square root. */
INLINE FloatVector root_of_lanes(FloatVector x) {
#if defined(X86)
    return X86(sqrt_ps)(x);
#elif defined(__wasm_simd128__)
    return (FloatVector)wasm_f32x4_sqrt((v128_t)x);
#else
    return (FloatVector){sqrtf(x[0]), sqrtf(x[1]), sqrtf(x[2]), sqrtf(x[3])};
#endif
}

/* Clamps each lane as `clampf` does. */
INLINE FloatVector clamp_lanes(FloatVector x, float low, float high) {
    return smaller_lanes(larger_lanes(x, in_every_lane(low)), in_every_lane(high));
}

/* Rounds each lane as `round_evenf` does. */
INLINE FloatVector round_lanes(FloatVector x) {
    return (x + 0x1.8p23f) - 0x1.8p23f;
}

/* Rounds each lane as `round_evenf` does, to an integer. That is left in the sum's lowest bits. */
INLINE IntVector round_to_integers(FloatVector x) {
    return (IntVector)(x + 0x1.8p23f) - (IntVector)in_every_lane(0x1.8p23f);
}

/* Takes each lane of `a` and of `b` as two int16, and adds both of their products to the totals. */
INLINE IntVector add_pair_products(IntVector totals, IntVector a, IntVector b) {
#if VECTOR_LANES == 16
    return (IntVector)_mm512_dpwssd_epi32((__m512i)totals, (__m512i)a, (__m512i)b);
#elif defined(X86)
    return totals + (IntVector)X86(madd_epi16)((X86Integers)a, (X86Integers)b);
#elif defined(__wasm_simd128__)
    return totals + (IntVector)wasm_i32x4_dot_i16x8((v128_t)a, (v128_t)b);
#else
    IntVector low_a = ((a & 0xFFFF) ^ 0x8000) - 0x8000;
    IntVector low_b = ((b & 0xFFFF) ^ 0x8000) - 0x8000;
    return totals + low_a * low_b + (a >> 16) * (b >> 16);
#endif
}

#endif
