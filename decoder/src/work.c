#include "work.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#ifndef __wasm__
#include <pthread.h>
#endif

#define LINE 64
#define MOST_THREADS 64

struct Block {
    Block *before, *after;
    void *start;
    int64_t size;
};

#ifdef __wasm__
/* The page throws, which unwinds the stack. */
__attribute__((import_module("page"), import_name("fail"))) _Noreturn void page_fail(void);
#endif

void fail(Work *work, bayesinr_status status, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(work->message, sizeof work->message, format, arguments);
    va_end(arguments);
    work->status = status;
#ifdef __wasm__
    page_fail();
#else
    longjmp(work->failed, 1);
#endif
}

void damaged(Work *work, const char *cause) {
    fail(work, BAYESINR_DAMAGED, "the file is damaged: %s; get another copy", cause);
}

static void link_block(Pool *pool, Block *block) {
    block->before = pool->last;
    block->after = NULL;
    if (pool->last) pool->last->after = block;
    pool->last = block;
}

static void unlink_block(Pool *pool, Block *block) {
    if (block->before) block->before->after = block->after;
    if (block->after) block->after->before = block->before;
    else pool->last = block->before;
}

void *take(Work *work, uint64_t count, size_t size) {
    uint64_t bytes;
    if (__builtin_mul_overflow(count, (uint64_t)size, &bytes) || bytes > SIZE_MAX / 2 ||
        (int64_t)bytes > *work->room - 2 * LINE)
        fail(work, BAYESINR_LIMIT, "it needs more memory than the limit allows");
    /* The sanitizer sees an overrun only if the memory ends where its use does. */
    uint8_t *start = calloc((size_t)bytes + sizeof(Block) + (bytes < 4096 ? 0 : LINE), 1);
    if (!start) fail(work, BAYESINR_LIMIT, "out of memory");
    uint8_t *memory = start + sizeof(Block);
    memory += bytes < 4096 ? 0 : (LINE - (uintptr_t)memory % LINE) % LINE;
    Block *block = (Block *)memory - 1;
    block->start = start;
    *work->room -= block->size = (int64_t)bytes + 2 * LINE;
    link_block(&work->pool, block);
    return memory;
}

void give(Work *work, void *memory) {
    if (!memory) return;
    Block *block = (Block *)memory - 1;
    unlink_block(&work->pool, block);
    *work->room += block->size;
    free(block->start);
}

void *mark(Work *work) { return take(work, 0, 1); }

void give_since(Work *work, void *mark) {
    while (work->pool.last + 1 != mark) give(work, work->pool.last + 1);
    give(work, mark);
}

void keep_since(Work *work, void *mark, Pool *pool) {
    while (work->pool.last + 1 != mark) {
        Block *block = work->pool.last;
        unlink_block(&work->pool, block);
        *work->room += block->size;
        link_block(pool, block);
    }
    give(work, mark);
}

void empty(Pool *pool) {
    while (pool->last) {
        Block *block = pool->last;
        unlink_block(pool, block);
        free(block->start);
    }
}

static void alone(Work *work, Task task, void *context, int64_t first, int64_t stop) {
    void *start = mark(work);
    task(work, context, first, stop);
    give_since(work, start);
}

#ifdef __wasm__
void share(Work *work, int64_t count, int64_t grain, Task task, void *context) {
    (void)grain;
    alone(work, task, context, 0, count);
}
#else
typedef struct {
    Work work;
    Task task;
    void *context;
    int64_t first, stop;
    pthread_t thread;
    bool is_started;
} Worker;

static void *serve(void *given) {
    Worker *worker = given;
    if (!setjmp(worker->work.failed))
        alone(&worker->work, worker->task, worker->context, worker->first, worker->stop);
    empty(&worker->work.pool);
    return NULL;
}

void share(Work *work, int64_t count, int64_t grain, Task task, void *context) {
    int64_t threads = least(least(work->threads, MOST_THREADS), count / grain);
    if (threads < 2) {
        alone(work, task, context, 0, count);
        return;
    }
    Worker *workers = TAKE(Worker, threads);
    for (int64_t n = threads - 1; n >= 0; n--) {
        Worker *own = &workers[n];
        own->work.room = work->room;
        own->task = task;
        own->context = context;
        own->first = count * n / threads;
        own->stop = count * (n + 1) / threads;
        own->is_started = n && !pthread_create(&own->thread, NULL, serve, own);
        if (!own->is_started) serve(own);
    }
    for (int64_t n = 0; n < threads; n++)
        if (workers[n].is_started) pthread_join(workers[n].thread, NULL);
    for (int64_t n = 0; n < threads; n++)
        if (workers[n].work.status)
            fail(work, workers[n].work.status, "%s", workers[n].work.message);
    give(work, workers);
}
#endif
