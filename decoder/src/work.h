/* The services that every part of the decoder runs on: a budget of memory, some threads, and one
 * way to fail. A little arithmetic that all parts use comes last.
 *
 * Three things will surprise a reader.
 *
 * - No function returns an error. `fail` jumps back to the library's entry point.
 * - Memory need not be released. Every allocation is listed in a pool, which is freed after a
 *   failure and before the next file. Code releases memory only to keep the peak low.
 * - `ALLOCATE` uses the variable named `work` in the function that calls it. */
#ifndef WORK_H
#define WORK_H

#include <math.h>
#include <stdatomic.h>
#include <string.h>
#ifndef __wasm__
#include <setjmp.h>
#endif

#include "bayesinr.h"

/* A view of some bytes that it does not own. An absent value has NULL for its data. */
typedef bayesinr_bytes Bytes;

/* The kind of number that a sample is, and its size in bytes. */
typedef bayesinr_type Type;

typedef struct Allocation Allocation;

/* A list of allocations that are freed together. */
typedef struct {
    Allocation *newest;
} Pool;

/* What one thread needs to allocate and to fail. Each thread has its own. */
typedef struct {
    Pool pool;
    _Atomic int64_t *bytes_left; /* All threads allocate from this one budget. */
    int threads;                 /* `run_in_parallel` uses at most this many. */
    bayesinr_status status;      /* `fail` sets this and the message. */
    char message[256];
#ifndef __wasm__
    jmp_buf on_failure; /* `fail` jumps here. */
#endif
} Work;

/* Records a status and a one-line message, and abandons the decoding. */
_Noreturn void fail(Work *work, bayesinr_status status, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

/* Fails with the message that the file is damaged. `cause` is a clause such as "it ends too soon".
 */
_Noreturn void fail_damaged(Work *work, const char *cause);

/* Returns `count` items of `size` bytes, all zero, or fails if they exceed the budget. An
 * allocation of 4 KiB or more starts on a cache line. */
void *allocate(Work *work, uint64_t count, size_t size);
#define ALLOCATE(type, count) ((type *)allocate(work, (uint64_t)(count), sizeof(type)))

/* Frees one allocation, and returns its bytes to the budget. `memory` may be NULL. */
void release(Work *work, void *memory);

/* Returns a mark, which must later be passed to `release_since` or to `keep_since`. */
void *mark_memory(Work *work);

/* Frees everything that was allocated after the mark. */
void release_since(Work *work, void *mark);

/* Moves everything that was allocated after the mark to a pool that outlives the work. It no longer
 * counts against the budget. */
void keep_since(Work *work, void *mark, Pool *pool);

/* Frees every allocation in a pool. */
void free_pool(Pool *pool);

/* A task handles the items from `first` up to, but not including, `stop`. */
typedef void (*Task)(Work *work, void *context, int64_t first, int64_t stop);

/* Divides `count` items among threads, at least `grain` to each, and runs the task on each share.
 * What a task allocates is freed when it returns. If any task fails, so does this call. */
void run_in_parallel(Work *work, int64_t count, int64_t grain, Task task, void *context);

/* Returns the smaller of two integers. */
static inline int64_t min64(int64_t a, int64_t b) {
    return a < b ? a : b;
}

/* Returns the larger of two integers. */
static inline int64_t max64(int64_t a, int64_t b) {
    return a > b ? a : b;
}

/* Returns the integer from `low` to `high` that is nearest to `x`. */
static inline int64_t clamp64(int64_t x, int64_t low, int64_t high) {
    return min64(max64(x, low), high);
}

/* Divides and rounds up. `a` is at least 0, and `b` is positive. */
static inline int64_t ceil_div(int64_t a, int64_t b) {
    return (a + b - 1) / b;
}

/* Divides and rounds down, where C would round toward zero. `b` is positive. */
static inline int64_t floor_div(int64_t a, int64_t b) {
    return a / b - (a % b < 0);
}

/* Rounds up to a multiple of 16, which is how many columns the matrix kernels take at once. */
static inline int pad_to_16(int count) {
    return (count + 15) & ~15;
}

/* Returns the number of bits that `x` needs, which is 0 for 0. */
static inline int bit_length(uint64_t x) {
    return x ? 64 - __builtin_clzll(x) : 0;
}

/* Clamps a float. A NaN becomes `low`, so that the result can safely be made an integer. */
static inline float clampf(float x, float low, float high) {
    x = x > low ? x : low;
    return x < high ? x : high;
}

/* Clamps a double. A NaN becomes `low`, so that the result can safely be made an integer. */
static inline double clampd(double x, double low, double high) {
    x = x > low ? x : low;
    return x < high ? x : high;
}

/* Rounds to the nearest integer, and a tie to the even one, for magnitudes below 2^22. Adding 1.5 *
 * 2^23 leaves no bits for a fraction, and unlike `rintf` it vectorises on every machine. */
static inline float round_evenf(float x) {
    const float shifter = 0x1.8p23f;
    return (x + shifter) - shifter;
}

/* Rounds a double in the same way, for magnitudes below 2^51. */
static inline double round_even(double x) {
    const double shifter = 0x1.8p52;
    return (x + shifter) - shifter;
}

#endif
