/* What every part works within: a budget of memory, some threads, and one way to fail.
 *
 * A failure jumps back to the caller of the library, and frees all that the work took. So nothing
 * here returns an error, and nothing leaks on the way out. */
#ifndef WORK_H
#define WORK_H

#include <math.h>
#include <stdatomic.h>
#include <string.h>
#ifndef __wasm__
#include <setjmp.h>
#endif

#include "bayesinr.h"

typedef bayesinr_bytes Bytes;
typedef bayesinr_type Type;

typedef struct Block Block;
typedef struct {
    Block *last;
} Pool;

typedef struct {
    Pool pool;
    _Atomic int64_t *room; /* The bytes that may still be taken. */
    int threads;
    bayesinr_status status;
    char message[256];
#ifndef __wasm__
    jmp_buf failed;
#endif
} Work;

_Noreturn void fail(Work *work, bayesinr_status status, const char *format, ...)
    __attribute__((format(printf, 3, 4)));
_Noreturn void damaged(Work *work, const char *cause);

/* Zeros, on a cache line. */
void *take(Work *work, uint64_t count, size_t size);
#define TAKE(type, count) ((type *)take(work, (uint64_t)(count), sizeof(type)))
void give(Work *work, void *memory);

/* All that was taken after a mark is freed, or moves to a pool that outlives the work. */
void *mark(Work *work);
void give_since(Work *work, void *mark);
void keep_since(Work *work, void *mark, Pool *pool);
void empty(Pool *pool);

/* Calls `task` on parts of 0 to `count` side by side, each of at least `grain`. What a task takes
 * is freed when it returns. */
typedef void (*Task)(Work *work, void *context, int64_t first, int64_t stop);
void share(Work *work, int64_t count, int64_t grain, Task task, void *context);

static inline int64_t least(int64_t a, int64_t b) { return a < b ? a : b; }
static inline int64_t most(int64_t a, int64_t b) { return a > b ? a : b; }
static inline int64_t within(int64_t x, int64_t low, int64_t high) {
    return least(most(x, low), high);
}
static inline int64_t parts_of(int64_t length, int64_t part) { return (length + part - 1) / part; }
static inline int padded(int count) { return (count + 15) & ~15; }
static inline int64_t floor_div(int64_t a, int64_t b) { return a / b - (a % b < 0); }
static inline int bit_length(uint64_t x) { return x ? 64 - __builtin_clzll(x) : 0; }

/* A NaN becomes `low`, so that the result can be made an integer. */
static inline float clampf(float x, float low, float high) {
    x = x > low ? x : low;
    return x < high ? x : high;
}
static inline double clampd(double x, double low, double high) {
    x = x > low ? x : low;
    return x < high ? x : high;
}

/* To the nearest integer, and a tie to the even one, for sizes below 2^22 and 2^51. */
static inline float nearestf(float x) { return (x + 12582912.0f) - 12582912.0f; }
static inline double nearest(double x) { return (x + 6755399441055744.0) - 6755399441055744.0; }

#endif
