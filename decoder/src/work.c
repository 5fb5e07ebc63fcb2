/* Failure, pooled memory and threads. This file implements no part of the format.
 *
 * - A failure is a `longjmp`. WebAssembly has none, so there the page throws an exception instead.
 * - Each allocation has a header just before it, which links it into a pool in order of age. A mark
 *   is simply an allocation of no bytes.
 * - WebAssembly has no threads either, and runs each task whole. */
#include "work.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#ifndef __wasm__
#include <pthread.h>
#endif

#define CACHE_LINE 64

/* Each allocation is charged this much more than its size, for its header and its alignment. */
#define OVERHEAD_BYTES (2 * CACHE_LINE)

/* A smaller allocation is not aligned. It then ends where its use does, so that AddressSanitizer
 * sees any overrun. */
#define MIN_ALIGNED_BYTES 4096

#define MAX_THREADS 64

/* The header that lies just before the memory that `allocate` returns. */
struct Allocation {
    Allocation *older;
    Allocation *newer;
    void *start;           /* This is the pointer that `calloc` returned. */
    int64_t charged_bytes; /* This much was taken from the budget. */
};

#ifdef __wasm__
/* Calls the page's JavaScript, which throws, and so unwinds the stack. */
__attribute__((import_module("page"), import_name("fail"))) _Noreturn void page_fail(void);
#endif

/* Records the status and the message, and jumps back to where the work began. */
void fail(Work *work, bayesinr_status status, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(work->message, sizeof work->message, format, arguments);
    va_end(arguments);
    work->status = status;
#ifdef __wasm__
    page_fail();
#else
    longjmp(work->on_failure, 1);
#endif
}

/* Fails with the message that the file is damaged, and why. */
void fail_damaged(Work *work, const char *cause) {
    fail(work, BAYESINR_DAMAGED, "the file is damaged: %s; get another copy", cause);
}

/* Adds an allocation to a pool, as its newest. */
static void add_to_pool(Pool *pool, Allocation *allocation) {
    allocation->older = pool->newest;
    allocation->newer = NULL;
    if (pool->newest) pool->newest->newer = allocation;
    pool->newest = allocation;
}

/* Takes an allocation out of its pool, without freeing it. */
static void remove_from_pool(Pool *pool, Allocation *allocation) {
    if (allocation->older) allocation->older->newer = allocation->newer;
    if (allocation->newer) {
        allocation->newer->older = allocation->older;
    } else {
        pool->newest = allocation->older;
    }
}

/* Returns the header of some memory that `allocate` returned. */
static Allocation *header_of(void *memory) {
    return (Allocation *)memory - 1;
}

/* Returns zeroed memory that is charged to the budget and listed in the work's pool. */
void *allocate(Work *work, uint64_t count, size_t size) {
    uint64_t bytes;
    bool overflows = __builtin_mul_overflow(count, (uint64_t)size, &bytes);
    if (overflows || bytes > SIZE_MAX / 2 || (int64_t)bytes > *work->bytes_left - OVERHEAD_BYTES) {
        fail(work, BAYESINR_LIMIT, "it needs more memory than the limit allows");
    }

    bool is_aligned = bytes >= MIN_ALIGNED_BYTES;
    uint8_t *start = calloc((size_t)bytes + sizeof(Allocation) + (is_aligned ? CACHE_LINE : 0), 1);
    if (!start) fail(work, BAYESINR_LIMIT, "out of memory");
    uint8_t *memory = start + sizeof(Allocation);
    if (is_aligned) memory += (CACHE_LINE - (uintptr_t)memory % CACHE_LINE) % CACHE_LINE;

    Allocation *allocation = header_of(memory);
    allocation->start = start;
    allocation->charged_bytes = (int64_t)bytes + OVERHEAD_BYTES;
    *work->bytes_left -= allocation->charged_bytes;
    add_to_pool(&work->pool, allocation);
    return memory;
}

/* Frees one allocation, if `memory` is not NULL, and returns its bytes to the budget. */
void release(Work *work, void *memory) {
    if (!memory) return;
    Allocation *allocation = header_of(memory);
    remove_from_pool(&work->pool, allocation);
    *work->bytes_left += allocation->charged_bytes;
    free(allocation->start);
}

/* Returns a mark: an empty allocation that divides the older ones from the newer. */
void *mark_memory(Work *work) {
    return allocate(work, 0, 1);
}

/* Frees the mark, and everything that was allocated after it. */
void release_since(Work *work, void *mark) {
    while (work->pool.newest != header_of(mark)) {
        release(work, work->pool.newest + 1);
    }
    release(work, mark);
}

/* Frees the mark, and moves everything that was allocated after it to another pool. */
void keep_since(Work *work, void *mark, Pool *pool) {
    while (work->pool.newest != header_of(mark)) {
        Allocation *allocation = work->pool.newest;
        remove_from_pool(&work->pool, allocation);
        *work->bytes_left += allocation->charged_bytes;
        add_to_pool(pool, allocation);
    }
    release(work, mark);
}

/* Frees every allocation in a pool. No budget is credited. */
void free_pool(Pool *pool) {
    while (pool->newest) {
        Allocation *allocation = pool->newest;
        remove_from_pool(pool, allocation);
        free(allocation->start);
    }
}

/* Runs a task on the calling thread, and then frees what it allocated. */
static void run_task(Work *work, Task task, void *context, int64_t first, int64_t stop) {
    void *mark = mark_memory(work);
    task(work, context, first, stop);
    release_since(work, mark);
}

#ifdef __wasm__

/* Runs the task on all the items, since there is only one thread. */
void run_in_parallel(Work *work, int64_t count, int64_t grain, Task task, void *context) {
    (void)grain;
    run_task(work, task, context, 0, count);
}

#else

/* One thread's share of a task. */
typedef struct {
    Work work; /* Its failure is recorded here, and passed on when all threads have ended. */
    Task task;
    void *context;
    int64_t first;
    int64_t stop;
    pthread_t thread;
    bool has_thread; /* Otherwise the calling thread runs it. */
} Worker;

/* Runs one worker's share, and catches its failure. This is a thread's entry point. */
static void *run_worker(void *argument) {
    Worker *worker = argument;
    if (!setjmp(worker->work.on_failure)) {
        run_task(&worker->work, worker->task, worker->context, worker->first, worker->stop);
    }
    free_pool(&worker->work.pool);
    return NULL;
}

/* Runs the task on equal shares of the items side by side, and waits for them all. The calling
 * thread takes the first share, and any for which no thread could be started. */
void run_in_parallel(Work *work, int64_t count, int64_t grain, Task task, void *context) {
    int64_t threads = min64(min64(work->threads, MAX_THREADS), count / grain);
    if (threads < 2) {
        run_task(work, task, context, 0, count);
        return;
    }
    Worker *workers = ALLOCATE(Worker, threads);
    for (int64_t n = threads - 1; n >= 0; n--) {
        Worker *worker = &workers[n];
        worker->work.bytes_left = work->bytes_left;
        worker->task = task;
        worker->context = context;
        worker->first = count * n / threads;
        worker->stop = count * (n + 1) / threads;
        if (n > 0) {
            worker->has_thread = pthread_create(&worker->thread, NULL, run_worker, worker) == 0;
        }
        if (!worker->has_thread) run_worker(worker);
    }
    for (int64_t n = 0; n < threads; n++) {
        if (workers[n].has_thread) pthread_join(workers[n].thread, NULL);
    }
    for (int64_t n = 0; n < threads; n++) {
        if (workers[n].work.status != BAYESINR_OK) {
            fail(work, workers[n].work.status, "%s", workers[n].work.message);
        }
    }
    release(work, workers);
}

#endif
